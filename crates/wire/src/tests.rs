use bson::RawDocumentBuf;
use dynaport_mql::Code;
use dynaport_testkit::{arbitrary, config};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;

use super::message::{CHECKSUM_PRESENT, CRC_32C};
use super::{Header, Message, OP_MSG, OP_QUERY};

fn header(opcode: i32, payload_length: usize) -> Header {
    let integers = [(Header::BYTES + payload_length) as i32, 1, 0, opcode];
    Header(integers.map(i32::to_le_bytes).as_flattened().try_into().unwrap())
}

fn document() -> impl Strategy<Value = Vec<u8>> {
    arbitrary::document().prop_map(|doc| RawDocumentBuf::try_from(&doc).unwrap().into_bytes())
}

/// An OP_MSG with a body and one sequence.
#[derive(Clone, Debug)]
struct Sent {
    body: Vec<u8>,
    documents: Vec<Vec<u8>>,
    is_body_first: bool,
}

impl Sent {
    fn any() -> impl Strategy<Value = Self> {
        (document(), vec(document(), 0..3), any::<bool>()).prop_map(|(body, documents, is_body_first)| Self {
            body,
            documents,
            is_body_first,
        })
    }

    fn payload(&self, flags: u32) -> Vec<u8> {
        let contents = [b"documents\0", &self.documents.concat()[..]].concat();
        let length = (4 + contents.len() as u32).to_le_bytes();
        let mut sections = [[&[1][..], &length, &contents].concat(), [&[0][..], &self.body].concat()];
        sections.rotate_left(self.is_body_first.into());
        [&flags.to_le_bytes()[..], &sections.concat()].concat()
    }
}

/// Whatever is accepted must be safe to read to its last value.
fn read_all(opcode: i32, payload: &[u8]) {
    if let Ok(message) = Message::parse(header(opcode, payload.len()), payload) {
        let documents = message.sequences.iter().flat_map(|sequence| &sequence.documents);
        for &document in documents.chain([&message.body]) {
            assert!(dynaport_mql::json::to_text(document.into()).starts_with('{'));
        }
    }
}

#[test]
fn a_length_is_checked_before_anything_is_read() {
    let length_of = |length: i32| {
        let mut header = header(OP_MSG, 0);
        header.0[..4].copy_from_slice(&length.to_le_bytes());
        header.payload_length(100).ok()
    };
    assert_eq!([i32::MIN, -1, 0, 15, 101, i32::MAX].map(length_of), [None; 6]);
    assert_eq!([16, 100].map(length_of), [Some(0), Some(84)]);
}

proptest! {
    #![proptest_config(config(300))]

    #[test]
    fn sections_come_in_either_order(sent in Sent::any()) {
        let payload = sent.payload(0);
        let message = Message::parse(header(OP_MSG, payload.len()), &payload).unwrap();
        prop_assert_eq!(message.body.as_bytes(), &sent.body);
        let documents = message.sequences[0].documents.iter().map(|document| document.as_bytes());
        prop_assert_eq!(Vec::from_iter(documents), sent.documents);
    }

    #[test]
    fn a_checksum_catches_any_changed_byte(sent in Sent::any(), at: Index, change in 1..=u8::MAX) {
        let mut payload = sent.payload(CHECKSUM_PRESENT);
        let header = header(OP_MSG, payload.len() + 4);
        payload.extend(CRC_32C.checksum(&[&header.0[..], &payload].concat()).to_le_bytes());
        prop_assert!(Message::parse(header, &payload).is_ok());

        *at.get_mut(&mut payload[4..]) ^= change;
        prop_assert_eq!(Message::parse(header, &payload).unwrap_err().code, Code::ProtocolError);
    }

    #[test]
    fn damage_never_causes_a_panic(sent in Sent::any(), damage in vec(any::<(Index, u8)>(), 1..4), end: Index) {
        let query = [&[0; 4][..], b"admin.$cmd\0", &[0; 8], &sent.body].concat();
        for (opcode, mut payload) in [(OP_MSG, sent.payload(0)), (OP_QUERY, query)] {
            read_all(opcode, &payload[..end.index(payload.len())]);
            for (at, byte) in &damage {
                *at.get_mut(&mut payload) = *byte;
                read_all(opcode, &payload);
            }
        }
    }

    #[test]
    fn noise_never_causes_a_panic(noise in vec(prop_oneof![0..8_u8, any::<u8>()], 0..64)) {
        [OP_MSG, OP_QUERY].into_iter().for_each(|opcode| read_all(opcode, &[&[0; 4][..], &noise].concat()));
    }
}
