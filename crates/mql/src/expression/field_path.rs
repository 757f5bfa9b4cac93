//! Dotted paths as aggregation reads them: a number is a field's name, never an array's index.

use std::fmt;

use super::build::{self, Array};
use super::{Datum, Result};
use crate::raw::{Doc, DocBuf, MAX_DEPTH, Value, View};
use crate::{Code, work};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FieldPath(pub Vec<String>);

pub fn check_field_name(name: &[u8]) -> Result<String> {
    let name = String::from_utf8_lossy(name);
    match &*name {
        "" => fail!(15998, "FieldPath field names may not be empty strings."),
        "$id" | "$ref" | "$db" => {}
        _ if name.starts_with('$') => fail!(16410, "FieldPath field names may not start with '$': `{name}`"),
        _ if name.contains('\0') => fail!(16411, "FieldPath field names may not contain a zero byte."),
        _ if name.contains('.') => fail!(16412, "FieldPath field names may not contain '.': `{name}`"),
        _ => {}
    }
    Ok(name.into())
}

impl FieldPath {
    pub fn parse(dotted: &[u8]) -> Result<Self> {
        match dotted {
            [] => fail!(40352, "FieldPath cannot be constructed with empty string"),
            [.., b'.'] => fail!(40353, "FieldPath must not end with a '.'."),
            _ => {}
        }
        let names = dotted.split(|&byte| byte == b'.');
        if names.clone().count() > MAX_DEPTH {
            fail!(Code::Overflow, "FieldPath is too long");
        }
        names.map(check_field_name).collect::<Result<_>>().map(Self)
    }

    /// As `$a.b` reads it: an array on the way gives an array of what its documents hold.
    pub fn read<'a>(&self, start: Value<'a>) -> Result<Datum<'a>> {
        work::charge(start.as_bytes().len())?;
        read(start, &self.0)
    }

    /// The value that is reached through documents alone.
    pub fn get<'a>(&self, doc: Doc<'a>) -> Option<Value<'a>> {
        work::count(doc.as_bytes().len());
        self.0.iter().try_fold(Value::from(doc), |value, name| value.as_document()?.get(name))
    }

    /// Sets or removes the value. Whatever is on the way and is not a document becomes one.
    pub fn set(&self, doc: Doc<'_>, value: Option<Value<'_>>) -> Result<DocBuf> {
        set(doc, &self.0, value)
    }
}

fn read<'a>(mut value: Value<'a>, names: &[String]) -> Result<Datum<'a>> {
    for (depth, name) in names.iter().enumerate() {
        match value.view() {
            View::Document(doc) => match doc.get(name) {
                Some(child) => value = child,
                None => return Ok(Datum::Missing),
            },
            View::Array(elements) => {
                let mut found = Array::default();
                for element in elements.values().filter(|element| element.as_document().is_some()) {
                    read(element, &names[depth..])?.get().map(|value| found.push(value)).transpose()?;
                }
                return found.finish().map(Datum::Owned);
            }
            _ => return Ok(Datum::Missing),
        }
    }
    Ok(value.into())
}

fn set(doc: Doc<'_>, names: &[String], value: Option<Value<'_>>) -> Result<DocBuf> {
    match names {
        [] => Ok(doc.into()),
        [name] => build::with_field(doc, name.as_bytes(), value),
        [name, rest @ ..] => {
            let child = set(doc.get(name).and_then(Value::as_document).unwrap_or(Doc::EMPTY), rest, value)?;
            build::with_field(doc, name.as_bytes(), Some(child.as_doc().into()))
        }
    }
}

impl fmt::Display for FieldPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.join("."))
    }
}
