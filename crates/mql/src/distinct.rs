//! The values that the `distinct` command gathers.

use crate::path::split_first;
use crate::raw::{Doc, MAX_DOCUMENT_BYTES, OwnedValue, Value, View};
use crate::set::Seen;
use crate::{Code, Collation, Error};

/// The different values at one path of many documents. An array there counts as its elements.
#[derive(Clone, Debug)]
pub struct Distinct {
    path: String,
    seen: Seen,
    bytes: usize,
}

impl Distinct {
    pub fn new(key: &str, collation: &Collation) -> Result<Self, Error> {
        if key.contains('\0') {
            return Err(Error::new(Code(31032), "Key field cannot contain an embedded null byte"));
        }
        Ok(Self { path: key.into(), seen: Seen::new(collation), bytes: 0 })
    }

    /// Fails once the values could not be sent in one reply.
    pub fn add(&mut self, doc: Doc<'_>) -> Result<(), Error> {
        let mut values = Vec::new();
        each_value(doc, self.path.as_bytes(), &mut |value| values.push(value));
        values.into_iter().try_for_each(|value| self.add_value(value))
    }

    /// Visits the values that one document adds. They may repeat.
    pub fn each_value<'a>(doc: Doc<'a>, path: &crate::Path, visit: &mut impl FnMut(Value<'a>)) {
        each_value(doc, path.to_string().as_bytes(), visit);
    }

    /// Adds a value that is known without its document.
    pub fn add_value(&mut self, value: Value<'_>) -> Result<(), Error> {
        if self.seen.insert(value) {
            // With its type and its position, as an element of the reply's array.
            self.bytes += value.as_bytes().len() + 8;
        }
        if self.bytes > MAX_DOCUMENT_BYTES {
            return Err(Error::new(Code(17217), "distinct too big, 16mb cap"));
        }
        Ok(())
    }

    /// In ascending order. Of values that are equal, the first that was added.
    pub fn finish(self) -> Vec<OwnedValue> {
        self.seen.into_sorted()
    }
}

/// Unlike in a filter, a number that follows an array is only a position, and what is missing is not null.
fn each_value<'a>(doc: Doc<'a>, path: &[u8], visit: &mut impl FnMut(Value<'a>)) {
    let (name, rest) = split_first(path);
    let Some(value) = doc.field(name) else { return };
    let is_position = |name: &[u8]| !name.is_empty() && name.iter().all(u8::is_ascii_digit);
    match (value.view(), rest) {
        (View::Array(elements), None) => elements.values().for_each(visit),
        (_, None) => visit(value),
        (View::Array(elements), Some(rest)) if !is_position(split_first(rest).0) => {
            for element in elements.values() {
                if let View::Document(inner) | View::Array(inner) = element.view() {
                    each_value(inner, rest, visit);
                }
            }
        }
        (View::Document(inner) | View::Array(inner), Some(rest)) => each_value(inner, rest, visit),
        _ => {}
    }
}
