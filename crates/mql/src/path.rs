//! Dotted paths into documents.

use std::fmt;

use crate::options::Unsupported;
use crate::raw::{Doc, MAX_DEPTH, Value, View};

/// A field, perhaps inside others: `address.city`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Path(Vec<String>);

/// An array stands where a path was expected to lead to one value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MeetsArray;

impl Path {
    pub fn id() -> Self {
        Self(vec!["_id".into()])
    }

    pub fn parse(dotted: &str) -> Result<Self, Unsupported> {
        let names: Vec<String> = dotted.split('.').map(String::from).collect();
        if names.iter().any(String::is_empty) || names.len() > MAX_DEPTH {
            return Err(Unsupported(format!("`{dotted}` is not a path to a field")));
        }
        Ok(Self(names))
    }

    pub fn names(&self) -> &[String] {
        &self.0
    }

    /// Whether a name after the first is a number, and so may be a position in an array.
    pub fn has_position(&self) -> bool {
        self.0[1..].iter().any(|name| name.bytes().all(|byte| byte.is_ascii_digit()))
    }

    /// Whether a number in it is both a position in one of the document's arrays and a field of an element.
    pub fn is_ambiguous_in(&self, doc: Doc<'_>) -> bool {
        self.has_position() && is_ambiguous(doc.into(), &self.0)
    }

    /// Every value that a filter would find at this path. An array at its end is one value.
    pub(crate) fn values<'a>(&self, doc: Doc<'a>) -> Vec<Value<'a>> {
        let mut found = Vec::new();
        collect(doc.into(), &self.0, &mut found);
        found
    }

    /// The one value at this path, or `None` if it is missing.
    pub fn single<'a>(&self, doc: Doc<'a>) -> Result<Option<Value<'a>>, MeetsArray> {
        let mut value = Value::from(doc);
        for name in &self.0 {
            match value.as_document().and_then(|parent| parent.get(name)) {
                Some(child) if child.as_array().is_some() => return Err(MeetsArray),
                Some(child) => value = child,
                None => return Ok(None),
            }
        }
        Ok(Some(value))
    }
}

fn collect<'a>(value: Value<'a>, path: &[String], found: &mut Vec<Value<'a>>) {
    let [name, rest @ ..] = path else { return found.push(value) };
    let child = value.as_document().or(value.as_array()).and_then(|parent| parent.get(name));
    child.into_iter().for_each(|child| collect(child, rest, found));
    let elements = value.as_array().into_iter().flat_map(Doc::values);
    elements
        .filter(|element| element.as_document().is_some())
        .for_each(|element| collect(element, path, found));
}

fn is_ambiguous(value: Value<'_>, path: &[String]) -> bool {
    let [name, rest @ ..] = path else { return false };
    match value.view() {
        View::Document(doc) => doc.get(name).is_some_and(|child| is_ambiguous(child, rest)),
        View::Array(array) => {
            let mut named = array.values().filter_map(|element| element.as_document()?.get(name));
            match array.get(name) {
                Some(placed) => named.next().is_some() || is_ambiguous(placed, rest),
                None => named.any(|child| is_ambiguous(child, rest)),
            }
        }
        _ => false,
    }
}

/// The first name of a dotted path, and what follows its dot.
pub(crate) fn split_first(dotted: &[u8]) -> (&[u8], Option<&[u8]>) {
    match dotted.iter().position(|&byte| byte == b'.') {
        Some(dot) => (&dotted[..dot], Some(&dotted[dot + 1..])),
        None => (dotted, None),
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.join("."))
    }
}
