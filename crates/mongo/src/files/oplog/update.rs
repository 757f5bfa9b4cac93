//! Applies a logged update as a secondary does: the document may already reflect it, or later updates.
//!
//! A change that does not fit the document is skipped, since a later entry must have overwritten it.

use dynaport_mql::raw::{Builder, Doc, DocBuf, MAX_DOCUMENT_BYTES, OwnedValue, Value, View};
use dynaport_mql::{Matcher, Scope, Update};

const DAMAGED: &str = "an update is in no form that MongoDB logs";

pub fn is_replacement(update: Doc<'_>) -> bool {
    update.get("_id").is_some() || update.fields().all(|(name, _)| !name.starts_with(b"$"))
}

pub fn apply(document: Doc<'_>, update: Doc<'_>) -> Result<DocBuf, String> {
    match update.get("diff").and_then(Value::as_document) {
        Some(diff) => Ok(patch_document(document, diff).ok_or(DAMAGED)?),
        None => set_and_unset(document, update),
    }
}

/// The form before MongoDB 5.0. Fields are listed in the order in which they were set.
fn set_and_unset(document: Doc<'_>, update: Doc<'_>) -> Result<DocBuf, String> {
    let (scope, mut document) = (Scope::default(), DocBuf::from(document));
    let matcher = Matcher::parse(Doc::EMPTY, &scope).map_err(|cause| cause.to_string())?;
    for (operator, fields) in update.fields().filter(|(name, _)| *name != b"$v") {
        let fields =
            fields.as_document().filter(|_| matches!(operator, b"$set" | b"$unset")).ok_or(DAMAGED)?;
        for (path, value) in fields.fields() {
            let one = Builder::new().with(operator, Builder::new().with(path, value).finish()).finish();
            let one = Update::parse(one.as_doc().into(), None, &scope).map_err(|cause| cause.to_string())?;
            document = one.apply(document.as_doc(), &matcher).unwrap_or(document);
        }
    }
    Ok(document)
}

/// `d` deletes fields, `u` sets them where they stand, `i` sets them at the end, `b` overwrites part of a
/// binary, and `s<field>` is a diff of that field.
fn patch_document(document: Doc<'_>, diff: Doc<'_>) -> Option<DocBuf> {
    let section = |name| diff.get(name).map_or(Some(Doc::EMPTY), Value::as_document);
    let (deleted, updated, inserted, spliced) = (section("d")?, section("u")?, section("i")?, section("b")?);
    if !diff.fields().all(|(name, _)| matches!(name, b"d" | b"u" | b"i" | b"b" | [b's', ..])) {
        return None;
    }
    let mut patched = Builder::new();
    for (name, value) in
        document.fields().filter(|(name, _)| deleted.field(name).or(inserted.field(name)).is_none())
    {
        match (diff.field(&[b"s", name].concat()), spliced.field(name)) {
            (Some(inner), _) => patched.push(name, patch_value(value, inner.as_document()?)?.as_value()),
            (_, Some(splice)) => patched.push(name, splice_binary(value, splice.as_document()?)?.as_value()),
            _ => patched.push(name, updated.field(name).unwrap_or(value)),
        }
    }
    let lacking = updated.fields().filter(|(name, _)| document.field(name).is_none());
    lacking.chain(inserted.fields()).for_each(|(name, value)| patched.push(name, value));
    Some(patched.finish())
}

fn patch_value(value: Value<'_>, diff: Doc<'_>) -> Option<OwnedValue> {
    match (diff.get("a").is_some(), value.as_array(), value.as_document()) {
        (true, Some(array), _) => patch_array(array, diff),
        (false, _, Some(document)) => patch_document(document, diff).map(Into::into),
        _ => Some(Value::NULL.into()),
    }
}

/// `l` is the new length, `u<position>` an element, and `s<position>` a diff of one.
fn patch_array(array: Doc<'_>, diff: Doc<'_>) -> Option<OwnedValue> {
    // An element takes three bytes at least.
    let is_possible = |length: &usize| *length <= MAX_DOCUMENT_BYTES / 3;
    let mut elements = Vec::from_iter(array.values().map(OwnedValue::from));
    for (name, change) in diff.fields().filter(|(name, _)| !matches!(*name, b"a" | b"l")) {
        let (kind, position) = name.split_first()?;
        let position = str::from_utf8(position).ok()?.parse().ok().filter(is_possible)?;
        elements.resize(elements.len().max(position + 1), Value::NULL.into());
        elements[position] = match kind {
            b'u' => change.into(),
            b's' => patch_value(elements[position].as_value(), change.as_document()?)?,
            _ => return None,
        };
    }
    if let Some(length) = diff.get("l") {
        elements.resize(count(length).filter(is_possible)?, Value::NULL.into());
    }
    Some(OwnedValue::array(elements.iter().map(OwnedValue::as_value)))
}

/// How a time series adds to a compressed column: the bytes `d` go to the offset `o`.
fn splice_binary(value: Value<'_>, splice: Doc<'_>) -> Option<OwnedValue> {
    let (offset, (_, new)) = (count(splice.get("o")?)?, binary(splice.get("d")?)?);
    let Some((subtype, old)) = binary(value).filter(|(_, old)| offset <= old.len()) else {
        return Some(value.into());
    };
    let rest = old.get(offset + new.len()..).unwrap_or_default();
    Some(OwnedValue::binary(subtype, &[&old[..offset], new, rest].concat()))
}

fn binary(value: Value<'_>) -> Option<(u8, &[u8])> {
    match value.view() {
        View::Binary { subtype, data } => Some((subtype, data)),
        _ => None,
    }
}

fn count(value: Value<'_>) -> Option<usize> {
    match value.view() {
        View::Int32(count) => count.try_into().ok(),
        _ => None,
    }
}
