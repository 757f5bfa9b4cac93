//! The in-place BSON reader.

use bson::RawDocumentBuf;
use dynaport_mql::raw::{Doc, MAX_DEPTH, Malformed, Value, View};
use dynaport_testkit::{arbitrary, config};
use proptest::prelude::*;
use proptest::sample::Index;

/// The bytes that the fields account for, with every value taken apart on the way.
fn walked_length(doc: Doc<'_>) -> usize {
    let field_length = |(name, value): (&[u8], Value<'_>)| {
        let length = match value.view() {
            View::Document(inner) | View::Array(inner) => walked_length(inner),
            View::CodeWithScope { code, scope } => 9 + code.len() + walked_length(scope),
            _ => value.as_bytes().len(),
        };
        2 + name.len() + length
    };
    5 + doc.fields().map(field_length).sum::<usize>()
}

#[test]
fn nesting_is_read_up_to_mongodbs_limit() {
    let wrap =
        |inner: Vec<u8>, _| [&(inner.len() as u32 + 8).to_le_bytes()[..], b"\x03a\0", &inner, b"\0"].concat();
    let nested = |levels| (1..levels).fold(Doc::EMPTY.as_bytes().to_vec(), wrap);
    assert!(Doc::parse(&nested(MAX_DEPTH)).is_ok());
    assert_eq!(Doc::parse(&nested(MAX_DEPTH + 1)), Err(Malformed::TooDeep));
}

proptest! {
    #![proptest_config(config(1000))]

    #[test]
    fn whatever_is_accepted_can_be_walked_to_its_end(
        doc in arbitrary::document(),
        at: Index,
        byte in 0..24_u8,
    ) {
        let mut bytes = RawDocumentBuf::try_from(&doc).unwrap().into_bytes();
        prop_assert_eq!(walked_length(Doc::parse(&bytes).unwrap()), bytes.len());
        prop_assert!(Doc::parse(&bytes[..at.index(bytes.len())]).is_err());

        *at.get_mut(&mut bytes) = byte;
        if let Ok(damaged) = Doc::parse(&bytes) {
            prop_assert_eq!(walked_length(damaged), bytes.len());
        }
    }
}
