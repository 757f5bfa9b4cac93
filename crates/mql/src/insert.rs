//! What MongoDB checks and changes in a document before it stores it.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::operand::{bad_value, text};
use crate::raw::{Builder, Doc, DocBuf, Kind, MAX_DOCUMENT_BYTES, OwnedValue, Value, View};
use crate::{Code, Error, Scope};

/// The deepest nesting that MongoDB stores. The document itself is the first level.
pub const MAX_STORED_DEPTH: usize = 180;

/// The document as MongoDB would store it: `_id` first, `new_id` if it has none, and the time in place
/// of any empty timestamp at the top level.
pub fn prepare_insert(doc: Doc<'_>, new_id: [u8; 12], scope: &Scope) -> Result<DocBuf, Error> {
    let too_large = |size: usize| {
        let message =
            format!("object to insert too large. size in bytes: {size}, max size: {MAX_DOCUMENT_BYTES}");
        Error::new(Code::BSONObjectTooLarge, message)
    };
    check_depth(doc)?;
    let mut ids = doc.fields().filter(|(name, _)| *name == b"_id").map(|(_, id)| id);
    let new_id = OwnedValue::object_id(new_id);
    let id = ids.next().unwrap_or(new_id.as_value());
    check_id(id)?;
    if ids.next().is_some() {
        return Err(bad_value("can't have multiple _id fields in one document"));
    }
    let stored = with_id_first(stamped(doc, scope).as_doc(), id);
    match stored.as_bytes().len() {
        ..=MAX_DOCUMENT_BYTES => Ok(stored),
        size => Err(too_large(size)),
    }
}

pub(crate) fn with_id_first(doc: Doc<'_>, id: Value<'_>) -> DocBuf {
    let mut moved = Builder::new();
    moved.push("_id", id);
    doc.fields().filter(|(name, _)| *name != b"_id").for_each(|(name, value)| moved.push(name, value));
    moved.finish()
}

/// The document with the time in place of empty timestamps.
pub(crate) fn stamped(doc: Doc<'_>, scope: &Scope) -> DocBuf {
    let mut stamped = Builder::new();
    for (name, value) in doc.fields() {
        match value.view() {
            View::Timestamp(0) if name != b"_id" && !scope.keeps_empty_timestamps => {
                stamped.push(name, timestamp(scope).as_value())
            }
            _ => stamped.push(name, value),
        }
    }
    stamped.finish()
}

/// Greater than every one that this process has made before.
///
/// MongoDB counts writes within the second. Gateways share no counter, so the count is the millisecond, which
/// orders their timestamps, followed by random bits, which keep them apart.
pub(crate) fn timestamp(scope: &Scope) -> OwnedValue {
    const RANDOM_BITS: u32 = 21;
    static LATEST: AtomicU64 = AtomicU64::new(0);
    let millis = scope.now.max(0).cast_unsigned();
    let proposed = (millis / 1000) << 32 | (millis % 1000) << RANDOM_BITS | scope.seed >> (64 - RANDOM_BITS);
    let next = |latest: u64| proposed.max(latest + 1);
    OwnedValue::timestamp(next(LATEST.update(Relaxed, Relaxed, next)))
}

pub(crate) fn check_id(id: Value<'_>) -> Result<(), Error> {
    match id.kind() {
        Kind::Array | Kind::Regex | Kind::Undefined => Err(Error::new(
            Code::InvalidIdField,
            format!("The '_id' value cannot be of type {}", id.kind().alias()),
        )),
        _ => check_names_in_id(id),
    }
}

/// Inside an `_id`, only the fields of a DBRef may start with `$`.
fn check_names_in_id(value: Value<'_>) -> Result<(), Error> {
    let (View::Document(doc) | View::Array(doc)) = value.view() else { return Ok(()) };
    let fields = Vec::from_iter(doc.fields().map(|(name, value)| (name, value.kind())));
    let reference = match fields[..] {
        [(b"$ref", Kind::String), (b"$id", _), (b"$db", Kind::String), ..] => 3,
        [(b"$ref", Kind::String), (b"$id", _), ..] => 2,
        _ => 0,
    };
    if let Some((name, _)) = fields[reference..].iter().find(|(name, _)| name.starts_with(b"$")) {
        let message = format!(
            "_id fields may not contain '$'-prefixed fields: {} is not valid for storage.",
            text(name)
        );
        return Err(Error::new(Code::DollarPrefixedFieldName, message));
    }
    doc.values().try_for_each(check_names_in_id)
}

pub(crate) fn check_depth(doc: Doc<'_>) -> Result<(), Error> {
    fn fits(doc: Doc<'_>, levels: usize) -> bool {
        // Each level takes at least seven bytes, so a small document cannot be too deep. An empty one adds no
        // level.
        doc.is_empty()
            || doc.as_bytes().len() / 7 < levels
            || levels > 0
                && doc.values().all(|value| match value.view() {
                    View::Document(inner) | View::Array(inner) => fits(inner, levels - 1),
                    _ => true,
                })
    }
    if fits(doc, MAX_STORED_DEPTH) { Ok(()) } else { Err(too_deep()) }
}

pub(crate) fn too_deep() -> Error {
    Error::new(Code::Overflow, format!("Document exceeds maximum nesting depth of {MAX_STORED_DEPTH}"))
}
