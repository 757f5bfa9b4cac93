//! A command's fields by type, with MongoDB's errors for the wrong one. Null counts as left out.

use std::time::Duration;

use super::Result;
use crate::raw::{Doc, DocBuf, Fields, Kind, OwnedValue, Value, View};
use crate::{Code, Error, Number, locales};

/// The statements of one `insert`, `update`, `delete` or `bulkWrite`. Drivers learn it from `hello`.
pub const MAX_WRITE_BATCH: usize = 100_000;

/// An array of a command that was sent beside it, so that it can be longer than a document.
#[derive(Debug)]
pub struct Sequence<'a> {
    pub name: &'a str,
    pub documents: Vec<Doc<'a>>,
}

impl<'a> Sequence<'a> {
    /// Fails past the size of a batch. A list of tiny documents would take several times its message's size.
    pub fn push(&mut self, document: Doc<'a>) -> Result<()> {
        if self.documents.len() == MAX_WRITE_BATCH {
            return Err(bad_batch_size());
        }
        self.documents.push(document);
        Ok(())
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Arguments<'a> {
    /// What errors call the document, such as `find` or `update.updates`.
    owner: &'static str,
    body: Doc<'a>,
    sequences: &'a [Sequence<'a>],
}

impl<'a> Arguments<'a> {
    pub fn new(owner: &'static str, body: Doc<'a>) -> Self {
        Self { owner, body, sequences: &[] }
    }

    pub fn with_sequences(self, sequences: &'a [Sequence<'a>]) -> Self {
        Self { sequences, ..self }
    }

    pub fn body(self) -> Doc<'a> {
        self.body
    }

    pub fn fields(self) -> Fields<'a> {
        self.body.fields()
    }

    pub fn sequences(self) -> &'a [Sequence<'a>] {
        self.sequences
    }

    /// The value of the first field, whose name is the command's.
    pub fn subject(self) -> Value<'a> {
        self.body.values().next().unwrap_or(Value::NULL)
    }

    pub fn value(self, name: &str) -> Option<Value<'a>> {
        self.body.get(name).filter(|value| value.kind() != Kind::Null)
    }

    /// Fails if the field is left out. `read` is one of the methods below, as in `arguments.required("key", Arguments::text)`.
    pub fn required<T>(self, name: &str, read: fn(Self, &str) -> Result<Option<T>>) -> Result<T> {
        read(self, name)?.ok_or_else(|| self.missing(name))
    }

    pub fn missing(self, name: &str) -> Error {
        let message = format!("BSON field '{}.{name}' is missing but a required field", self.owner);
        Error::new(Code::IDLFailedToParse, message)
    }

    pub fn text(self, name: &str) -> Result<Option<&'a str>> {
        self.typed(name, "string", Value::as_str)
    }

    pub fn document(self, name: &str) -> Result<Option<Doc<'a>>> {
        self.typed(name, "object", Value::as_document)
    }

    /// A copy, which is empty if the field is left out.
    pub fn owned_document(self, name: &str) -> Result<DocBuf> {
        Ok(self.document(name)?.unwrap_or(Doc::EMPTY).into())
    }

    pub fn array(self, name: &str) -> Result<Option<Doc<'a>>> {
        self.typed(name, "array", Value::as_array)
    }

    pub fn binary(self, name: &str) -> Result<Option<&'a [u8]>> {
        self.typed(name, "binData", |value| match value.view() {
            View::Binary { data, .. } => Some(data),
            _ => None,
        })
    }

    pub fn uuid(self, name: &str) -> Result<Option<[u8; 16]>> {
        let data = self.typed(name, "UUID", |value| match value.view() {
            View::Binary { subtype: 4, data } => Some(data),
            _ => None,
        })?;
        let invalid = |_| Error::new(Code(207), format!("the UUID in `{name}` must have 16 bytes"));
        data.map(|data| data.try_into().map_err(invalid)).transpose()
    }

    pub fn boolean(self, name: &str) -> Result<Option<bool>> {
        self.typed(name, "bool", |value| match value.view() {
            View::Bool(flag) => Some(flag),
            other => Number::of(other).map(|number| number != Number::Zero),
        })
    }

    /// For the options that take no number in place of a boolean.
    pub fn strict_boolean(self, name: &str) -> Result<Option<bool>> {
        self.typed(name, "bool", |value| match value.view() {
            View::Bool(flag) => Some(flag),
            _ => None,
        })
    }

    /// False if it is left out.
    pub fn flag(self, name: &str) -> Result<bool> {
        Ok(self.boolean(name)?.unwrap_or(false))
    }

    pub fn integer(self, name: &str) -> Result<Option<i64>> {
        self.typed(name, "long", Number::whole)
    }

    /// For the ids and numbers that MongoDB takes in no other type.
    pub fn long(self, name: &str) -> Result<Option<i64>> {
        self.typed(name, "long", |value| Number::exact(value).filter(|_| value.kind() == Kind::Int64))
    }

    /// For the few options in which MongoDB takes no fraction.
    pub fn exact_integer(self, name: &str) -> Result<Option<i64>> {
        match (self.integer(name)?, self.value(name).and_then(Number::exact)) {
            (Some(_), None) => Err(Error::new(Code::FailedToParse, format!("Expected an integer: {name}"))),
            (_, exact) => Ok(exact),
        }
    }

    /// An integer that is not negative.
    pub fn count(self, name: &str) -> Result<Option<u64>> {
        let negative = |integer| {
            let message = format!("BSON field '{name}' value must be >= 0, actual value '{integer}'");
            Error::new(Code::BadValue, message)
        };
        self.integer(name)?.map(|integer| u64::try_from(integer).map_err(|_| negative(integer))).transpose()
    }

    /// `maxTimeMS`. Zero means no limit.
    pub fn time_limit(self) -> Result<Option<Duration>> {
        let Some(given) = self.body.get("maxTimeMS") else { return Ok(None) };
        self.integer("maxTimeMS")?;
        match Number::exact(given).and_then(|millis| u32::try_from(i32::try_from(millis).ok()?).ok()) {
            Some(millis) => Ok((millis > 0).then(|| Duration::from_millis(millis.into()))),
            None => Err(Error::new(
                Code::BadValue,
                format!("maxTimeMS must be a whole number from 0 to {}", i32::MAX),
            )),
        }
    }

    /// An array of documents, whether it is in the body or was sent beside it.
    pub fn documents(self, name: &str) -> Result<Option<Vec<Doc<'a>>>> {
        let in_body = self.typed(name, "array of objects", |list| {
            list.as_array()?.values().map(Value::as_document).collect()
        })?;
        let beside = self.sequences.iter().filter(|sequence| sequence.name == name);
        let mut lists = in_body.into_iter().chain(beside.map(|sequence| sequence.documents.clone()));
        match (lists.next(), lists.next()) {
            (list, None) => Ok(list),
            _ => Err(Error::new(
                Code(40413),
                format!("BSON field '{}.{name}' is a duplicate field", self.owner),
            )),
        }
    }

    /// The documents or statements of a write.
    pub fn batch(self, name: &str) -> Result<Vec<Doc<'a>>> {
        let batch = self.required(name, Self::documents)?;
        if (1..=MAX_WRITE_BATCH).contains(&batch.len()) { Ok(batch) } else { Err(bad_batch_size()) }
    }

    /// An empty one means none.
    pub fn collation(self) -> Result<Option<DocBuf>> {
        let collation = self.document("collation")?.filter(|collation| !collation.is_empty());
        collation.map(locales::check_fields).transpose()?;
        Ok(collation.map(DocBuf::from))
    }

    /// An index's name or keys. Empty keys mean no hint.
    pub fn hint(self) -> Result<Option<OwnedValue>> {
        match self.body.get("hint").filter(|&hint| hint != Doc::EMPTY.into()) {
            Some(hint) if !matches!(hint.kind(), Kind::String | Kind::Document) => {
                Err(Error::new(Code::FailedToParse, "Hint must be a string or an object"))
            }
            hint => Ok(hint.map(OwnedValue::from)),
        }
    }

    fn typed<T>(self, name: &str, expected: &str, read: fn(Value<'a>) -> Option<T>) -> Result<Option<T>> {
        let mismatch = |value: Value<'_>| {
            let (owner, found) = (self.owner, value.kind().alias());
            let message = format!(
                "BSON field '{owner}.{name}' is the wrong type '{found}', expected type '{expected}'"
            );
            Error::new(Code::TypeMismatch, message)
        };
        self.value(name).map(|value| read(value).ok_or_else(|| mismatch(value))).transpose()
    }
}

fn bad_batch_size() -> Error {
    Error::new(Code::InvalidLength, format!("Write batch sizes must be between 1 and {MAX_WRITE_BATCH}."))
}
