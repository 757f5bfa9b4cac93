//! MongoDB's wire protocol, without I/O: a header, and then a command in one of two forms.
//!
//! Every command comes as OP_MSG, but for the first `hello` of older drivers and of the database tools, which
//! is an OP_QUERY. The gateway offers no compression, so none arrives.

mod message;
#[cfg(test)]
mod tests;

use dynaport_mql::{Code, Error};

pub use message::Message;

type Result<T> = std::result::Result<T, Error>;

const OP_REPLY: i32 = 1;
const OP_QUERY: i32 = 2004;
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
    pub fn reply(self, document_length: usize) -> Vec<u8> {
        let (opcode, fields): (_, &[u8]) = match self.opcode() {
            // No flags, no cursor, from position 0, one document.
            OP_QUERY => (OP_REPLY, &[0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0]),
            // No flags, a body section.
            _ => (OP_MSG, &[0; 5]),
        };
        let length = (Self::BYTES + fields.len() + document_length) as i32;
        // Nothing answers a reply, so it can share its request's id.
        let id = self.integer(1);
        [[length, id, id, opcode].map(i32::to_le_bytes).as_flattened(), fields].concat()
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
