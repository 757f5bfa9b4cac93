//! A message taken apart, in place.

use crc::{CRC_32_ISCSI, Crc, Table};
use dynaport_mql::command::Sequence;
use dynaport_mql::raw::{Doc, MAX_DOCUMENT_BYTES, Malformed, Value};
use dynaport_mql::{Code, Error};

use crate::{Header, OP_MSG, OP_QUERY, Result, violation};

pub(crate) const CHECKSUM_PRESENT: u32 = 1;
pub(crate) const MORE_TO_COME: u32 = 1 << 1;
const EXHAUST_ALLOWED: u32 = 1 << 16;
/// A receiver must understand each of these bits that is set.
const REQUIRED_FLAGS: u32 = 0xFFFF;

/// A command may be this much larger than the largest document, to have room for its own fields.
const COMMAND_ALLOWANCE: usize = 16 * 1024;
/// No command has more than two.
const MAX_SEQUENCES: usize = 8;

pub(crate) static CRC_32C: Crc<u32, Table<16>> = Crc::<u32, Table<16>>::new(&CRC_32_ISCSI);

#[derive(Debug)]
pub struct Message<'a> {
    pub body: Doc<'a>,
    pub sequences: Vec<Sequence<'a>>,
    /// Empty if the message names none.
    pub database: &'a str,
    /// Whether it came as OP_QUERY.
    pub is_legacy: bool,
    /// Whether the client takes further replies without asking for each.
    pub allows_exhaust: bool,
}

impl<'a> Message<'a> {
    /// After a [`Code::ProtocolError`] the connection cannot go on. Any other error concerns one document.
    pub fn parse(header: Header, payload: &'a [u8]) -> Result<Self> {
        match header.opcode() {
            OP_MSG => Self::parse_sections(header, Input(payload)),
            OP_QUERY => Self::parse_query(Input(payload)),
            other => Err(violation(format!("opcode {other} is not supported; send OP_MSG"))),
        }
    }

    /// False for a write with `w: 0`. It can be told even of a message that does not parse.
    pub fn wants_reply(header: Header, payload: &[u8]) -> bool {
        header.opcode() != OP_MSG || !Input(payload).integer().is_ok_and(|flags| flags & MORE_TO_COME != 0)
    }

    fn parse_sections(header: Header, mut input: Input<'a>) -> Result<Self> {
        let payload = input.0;
        let flags = input.integer()?;
        if flags & REQUIRED_FLAGS & !(CHECKSUM_PRESENT | MORE_TO_COME) != 0 {
            return Err(violation(format!("the message has flags that are not known: {flags:#x}")));
        }
        if flags & CHECKSUM_PRESENT != 0 {
            let (sections, checksum) = input.0.split_last_chunk().ok_or_else(cut_short)?;
            let mut digest = CRC_32C.digest();
            digest.update(&header.0);
            digest.update(&payload[..payload.len() - checksum.len()]);
            if digest.finalize() != u32::from_le_bytes(*checksum) {
                return Err(violation("the message does not match its checksum"));
            }
            input = Input(sections);
        }

        let (mut body, mut sequences) = (None, Vec::new());
        while !input.0.is_empty() {
            match input.take(1)?[0] {
                0 if body.is_none() => body = Some(input.document()?),
                0 => return Err(violation("the message has two bodies")),
                1 if sequences.len() < MAX_SEQUENCES => sequences.push(input.sequence()?),
                1 => return Err(violation(format!("the message has over {MAX_SEQUENCES} sequences"))),
                kind => return Err(violation(format!("there is no section of kind {kind}"))),
            }
        }
        let body = body.ok_or_else(|| violation("the message has no body"))?;
        let database = body.get("$db").and_then(Value::as_str).unwrap_or_default();
        Ok(Self { body, sequences, database, is_legacy: false, allows_exhaust: flags & EXHAUST_ALLOWED != 0 })
    }

    fn parse_query(mut input: Input<'a>) -> Result<Self> {
        let _flags = input.integer()?;
        let database = input.name()?.strip_suffix(".$cmd").unwrap_or_default();
        let _skip_and_limit = input.take(8)?;
        let query = input.document()?;
        // With a read preference, the command is wrapped.
        let body = query.get("$query").and_then(Value::as_document).unwrap_or(query);
        Ok(Self { body, sequences: Vec::new(), database, is_legacy: true, allows_exhaust: false })
    }
}

/// What is left to read.
#[derive(Clone, Copy)]
struct Input<'a>(&'a [u8]);

impl<'a> Input<'a> {
    fn take(&mut self, length: usize) -> Result<&'a [u8]> {
        self.0.split_off(..length).ok_or_else(cut_short)
    }

    fn integer(&mut self) -> Result<u32> {
        let (bytes, rest) = self.0.split_first_chunk().ok_or_else(cut_short)?;
        self.0 = rest;
        Ok(u32::from_le_bytes(*bytes))
    }

    /// Something that starts with its own length.
    fn sized(&mut self) -> Result<&'a [u8]> {
        let length = { *self }.integer()?;
        self.take(length as usize)
    }

    fn name(&mut self) -> Result<&'a str> {
        let length = self.0.iter().position(|&byte| byte == 0).ok_or_else(cut_short)?;
        str::from_utf8(&self.take(length + 1)?[..length]).map_err(|_| violation("a name is not UTF-8"))
    }

    fn document(&mut self) -> Result<Doc<'a>> {
        let bytes = self.sized()?;
        if bytes.len() > MAX_DOCUMENT_BYTES + COMMAND_ALLOWANCE {
            let message = format!("a document has {} bytes; the limit is {MAX_DOCUMENT_BYTES}", bytes.len());
            return Err(Error::new(Code::BSONObjectTooLarge, message));
        }
        Doc::parse(bytes).map_err(|fault| {
            let code = if fault == Malformed::TooDeep { Code::Overflow } else { Code::InvalidBSON };
            Error::new(code, format!("a document is {fault}"))
        })
    }

    fn sequence(&mut self) -> Result<Sequence<'a>> {
        let mut section = Input(self.sized()?);
        let _length = section.integer()?;
        let mut sequence = Sequence { name: section.name()?, documents: Vec::new() };
        while !section.0.is_empty() {
            sequence.push(section.document()?)?;
        }
        Ok(sequence)
    }
}

fn cut_short() -> Error {
    violation("the message ends in the middle of a part")
}
