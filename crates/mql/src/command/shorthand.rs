//! Commands as people write them and as logs keep them, without the fields that only a driver would add.

use super::Result;
use super::body::Command;
use crate::raw::{Builder, Doc, DocBuf, OwnedValue};

const UUID_SUBTYPE: u8 = 4;

/// Adds whichever of these is missing: the `cursor` of an `aggregate`, a document for an `insert`, and the session
/// and number of a transaction, which `autocommit: false` then stands for.
pub fn complete(shorthand: Doc<'_>) -> DocBuf {
    let mut command = Builder::new();
    command.extend(shorthand);
    let mut supply = |name: &str, value: OwnedValue| {
        if shorthand.get(name).is_none() {
            command.push(name, value.as_value());
        }
    };
    match shorthand.fields().next() {
        Some((b"aggregate", _)) => supply("cursor", DocBuf::default().into()),
        Some((b"insert", _)) => supply("documents", OwnedValue::array([Doc::EMPTY.into()])),
        _ => {}
    }
    if shorthand.get("autocommit").is_some() {
        supply("lsid", Builder::new().with("id", OwnedValue::binary(UUID_SUBTYPE, &[0; 16])).finish().into());
        supply("txnNumber", 1_i64.into());
        supply("startTransaction", true.into());
    }
    command.finish()
}

impl Command {
    /// Parses what [`complete`] makes of it.
    pub fn parse_shorthand(database: &str, shorthand: Doc<'_>) -> Result<Self> {
        Self::parse(database, complete(shorthand).as_doc())
    }
}
