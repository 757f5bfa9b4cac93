//! The document that an upsert starts from: the fields that the filter tests for equality.
//!
//! MongoDB puts these fields in the order of a hash table, which differs from one run to the next. Here they are in
//! the order of their paths.

use std::collections::BTreeMap;

use crate::insert::too_deep;
use crate::operand::text;
use crate::path::split_first;
use crate::raw::{Builder, DocBuf, MAX_DEPTH, Value};
use crate::{Code, Error, Matcher};

const NOT_EXACT_VALUE_FIELD: Code = Code(111);

type Equality<'a> = (&'a [u8], Value<'a>);

pub(super) fn fields(matcher: &Matcher) -> Result<DocBuf, Error> {
    document(matcher.equalities())
}

/// A replacement takes only `_id` from the filter.
pub(super) fn id(matcher: &Matcher) -> Result<DocBuf, Error> {
    if matcher.equalities().any(|(path, _)| path.starts_with(b"_id.")) {
        let message = "field at '_id' must be exactly specified, but a field inside it was found";
        return Err(Error::new(NOT_EXACT_VALUE_FIELD, message));
    }
    document(matcher.equalities().filter(|(path, _)| *path == b"_id"))
}

fn document<'a>(equalities: impl Iterator<Item = Equality<'a>>) -> Result<DocBuf, Error> {
    let twice = |path| {
        let message = format!("cannot infer query fields to set, path '{}' is matched twice", text(path));
        Error::new(Code::NotSingleValueField, message)
    };
    let mut sorted = BTreeMap::new();
    for (path, value) in equalities {
        if path.is_empty() {
            return Err(Error::new(
                Code::IllegalOperation,
                "an upsert cannot take a field with an empty name from the filter",
            ));
        } else if sorted.insert(path, value).is_some() {
            return Err(twice(path));
        }
    }
    for path in sorted.keys() {
        if memchr::memchr_iter(b'.', path).count() >= MAX_DEPTH {
            return Err(too_deep());
        }
        let mut parents = memchr::memchr_iter(b'.', path).map(|dot| &path[..dot]);
        if let Some(parent) = parents.find(|parent| sorted.contains_key(parent)) {
            return Err(twice(parent));
        }
    }
    Ok(nested(&Vec::from_iter(sorted)))
}

/// The paths are sorted, so those that start with one name stand together.
fn nested(equalities: &[Equality<'_>]) -> DocBuf {
    let mut doc = Builder::new();
    for group in equalities.chunk_by(|(a, _), (b, _)| split_first(a).0 == split_first(b).0) {
        let (path, value) = group[0];
        let below =
            Vec::from_iter(group.iter().filter_map(|(path, value)| Some((split_first(path).1?, *value))));
        match below[..] {
            [] => doc.push(path, value),
            _ => doc.push(split_first(path).0, nested(&below).as_doc().into()),
        }
    }
    doc.finish()
}
