//! The values that a filter's path reaches in a document.

use crate::path::split_first;
use crate::raw::{Doc, Value, View};
use crate::{Error, work};

pub(super) struct Walk<V> {
    /// Is given each value, `None` for a missing one, with its place in the outermost array on the way.
    pub visit: V,
    /// Whether the elements of an array at the end of the path are visited, before the array itself.
    pub enters_last_array: bool,
}

impl<V: FnMut(Option<Value<'_>>, Option<usize>) -> Result<bool, Error>> Walk<V> {
    /// Stops at the first value that the visitor accepts.
    pub fn any(mut self, doc: Doc<'_>, path: &[u8]) -> Result<bool, Error> {
        self.document(doc, path, None)
    }

    fn document(&mut self, doc: Doc<'_>, path: &[u8], outer: Option<usize>) -> Result<bool, Error> {
        work::charge(doc.as_bytes().len() + path.len())?;
        let (name, rest) = split_first(path);
        let value = doc.field(name);
        match (value.map(Value::view), rest) {
            (Some(View::Document(child)), Some(rest)) => self.document(child, rest, outer),
            (Some(View::Array(elements)), Some(rest)) => self.array(elements, rest, outer),
            (_, Some(_)) => (self.visit)(None, outer),
            (Some(View::Array(elements)), None) if self.enters_last_array => {
                for (position, element) in elements.values().enumerate() {
                    if (self.visit)(Some(element), outer.or(Some(position)))? {
                        return Ok(true);
                    }
                }
                (self.visit)(value, outer)
            }
            (_, None) => (self.visit)(value, outer),
        }
    }

    /// Inside an array, a name is both a field of each element and, if it is a number, a position.
    fn array(&mut self, elements: Doc<'_>, path: &[u8], outer: Option<usize>) -> Result<bool, Error> {
        work::charge(elements.as_bytes().len() + path.len())?;
        let (name, rest) = split_first(path);
        for (position, (key, element)) in elements.fields().enumerate() {
            let here = outer.or(Some(position));
            if let Some(doc) = element.as_document()
                && self.document(doc, path, here)?
            {
                return Ok(true);
            }
            let is_found = key == name
                && match (element.view(), rest) {
                    (_, None) => (self.visit)(Some(element), here)?,
                    (View::Document(doc), Some(rest)) => self.document(doc, rest, outer)?,
                    (View::Array(inner), Some(rest)) => self.array(inner, rest, outer)?,
                    _ => false,
                };
            if is_found {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
