//! The operators with which `find` returns part of an array: `$slice`, `$elemMatch` and `$`.

use crate::expression::build::{self, Array};
use crate::expression::{Datum, FieldPath, Result, fail};
use crate::raw::{Doc, DocBuf, Value, View};
use crate::{Matcher, work};

#[derive(Clone, Copy, Debug)]
pub struct Slice {
    /// From the end, if negative.
    pub skip: i64,
    pub limit: usize,
}

impl Slice {
    /// The first so many, or the last if negative.
    pub fn end(count: i64) -> Self {
        Self { skip: count.min(0), limit: count.unsigned_abs() as usize }
    }

    pub fn of(self, elements: Doc<'_>) -> Result<Datum<'static>> {
        let distance = self.skip.unsigned_abs() as usize;
        let skip = if self.skip < 0 { elements.values().count().saturating_sub(distance) } else { distance };
        build::array(elements.values().skip(skip).take(self.limit))
    }

    /// Slices every array at the path.
    pub(super) fn at(self, path: &[String], doc: Doc<'_>) -> Result<DocBuf> {
        let [name, rest @ ..] = path else { return Ok(doc.into()) };
        work::charge(doc.as_bytes().len())?;
        let sliced = match doc.get(name).map(Value::view) {
            Some(View::Array(elements)) if rest.is_empty() => self.of(elements)?,
            Some(View::Array(elements)) => {
                let mut output = Array::default();
                for element in elements.values() {
                    match element.as_document() {
                        Some(child) => output.push(self.at(rest, child)?.as_doc().into())?,
                        None => output.push(element)?,
                    }
                }
                output.finish()?.into()
            }
            Some(View::Document(child)) => self.at(rest, child)?.into(),
            _ => return Ok(doc.into()),
        };
        build::with_field(doc, name.as_bytes(), sliced.get())
    }
}

pub(super) fn first_match(matcher: &Matcher, name: &[u8], doc: Doc<'_>) -> Result<Datum<'static>> {
    let elements = doc.field(name).and_then(Value::as_array);
    let found = elements.zip(matcher.position(doc)?).and_then(|(elements, at)| elements.values().nth(at));
    found.map_or(Ok(Datum::Missing), |element| build::array([element]))
}

/// Cuts the first array on the path down to the element that the filter matched.
pub(super) fn positional(path: &FieldPath, projected: DocBuf, position: Option<usize>) -> Result<DocBuf> {
    let doc = projected.as_doc();
    for length in 1..=path.0.len() {
        let prefix = FieldPath(path.0[..length].into());
        let Some(elements) = prefix.get(doc).and_then(Value::as_array) else { continue };
        let Some(position) = position else {
            fail!(51246, "positional operator '.$' couldn't find a matching element in the array");
        };
        let Some(element) = elements.values().nth(position) else {
            fail!(51247, "positional operator '.$' element mismatch");
        };
        return prefix.set(doc, build::array([element])?.get());
    }
    Ok(projected)
}
