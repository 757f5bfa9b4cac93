//! MongoDB's wire protocol, without I/O: a header, and then a command in one of two forms.
//!
//! Every command comes as OP_MSG, but for the first `hello` of older drivers and of the database tools, which
//! is an OP_QUERY. Either may be wrapped in an OP_COMPRESSED.

mod compression;
mod message;
#[cfg(test)]
mod tests;

use dynaport_mql::{Code, Error};

pub use compression::Compressor;
pub use message::Message;

type Result<T> = std::result::Result<T, Error>;

const OP_REPLY: i32 = 1;
const OP_QUERY: i32 = 2004;
const OP_COMPRESSED: i32 = 2012;
const OP_MSG: i32 = 2013;

/// Four little-endian integers: the length, the message's id, the id that it answers, and the opcode.
#[derive(Clone, Copy, Debug, Default)]
pub struct Header(pub [u8; Header::BYTES]);

impl Header {
    pub const BYTES: usize = 16;

    /// How many bytes follow.
    pub fn payload_length(self, limit: usize) -> Result<usize> {
        let length = self.integer(0);
        let fitting = usize::try_from(length).ok().filter(|&length| length <= limit);
        fitting.and_then(|length| length.checked_sub(Self::BYTES)).ok_or_else(|| {
            violation(format!("a message of {length} bytes is outside this connection's limit of {limit}"))
        })
    }

    /// All that goes before a document of this length, to make it the reply to this message.
    ///
    /// If `has_more`, the next reply follows without being asked for.
    pub fn reply(self, document_length: usize, has_more: bool) -> Vec<u8> {
        let (opcode, fields): (_, &[u8]) = match self.opcode() {
            // No flags, no cursor, from position 0, one document.
            OP_QUERY => (OP_REPLY, &[0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0]),
            // The flags, and a body section.
            _ if has_more => (OP_MSG, &[message::MORE_TO_COME as u8, 0, 0, 0, 0]),
            _ => (OP_MSG, &[0; 5]),
        };
        let length = (Self::BYTES + fields.len() + document_length) as i32;
        // It shares its request's id, so each reply of an exhaust cursor also answers the one before.
        let id = self.integer(1);
        [[length, id, id, opcode].map(i32::to_le_bytes).as_flattened(), fields].concat()
    }

    /// The same ids, for another form of the message.
    fn rewrapped(self, opcode: i32, payload_length: usize) -> Self {
        let integers = [(Self::BYTES + payload_length) as i32, self.integer(1), self.integer(2), opcode];
        Self(integers.map(i32::to_le_bytes).as_flattened().try_into().expect("there are four"))
    }

    fn opcode(self) -> i32 {
        self.integer(3)
    }

    fn integer(self, position: usize) -> i32 {
        i32::from_le_bytes(self.0.as_chunks().0[position])
    }
}

fn violation(message: impl Into<String>) -> Error {
    Error::new(Code::ProtocolError, message)
}
