//! The result of evaluating an expression.

use std::cmp::Ordering;

use crate::arithmetic::Numeric;
use crate::raw::{Doc, DocBuf, Kind, OwnedValue, Value, View};
use crate::{Collation, order};

/// A value, or the lack of one, which is not the same as null.
#[derive(Clone, Debug)]
pub(crate) enum Datum<'a> {
    Missing,
    Borrowed(Value<'a>),
    Owned(OwnedValue),
}

impl Datum<'_> {
    pub const NULL: Datum<'static> = Datum::Borrowed(Value::NULL);

    pub fn get(&self) -> Option<Value<'_>> {
        match self {
            Self::Missing => None,
            Self::Borrowed(value) => Some(*value),
            Self::Owned(value) => Some(value.as_value()),
        }
    }

    /// What is missing reads as undefined, which it equals in every comparison.
    pub fn value(&self) -> Value<'_> {
        self.get().unwrap_or(Value::UNDEFINED)
    }

    pub fn or_null(&self) -> Value<'_> {
        self.get().unwrap_or(Value::NULL)
    }

    pub fn view(&self) -> View<'_> {
        self.value().view()
    }

    pub fn size(&self) -> usize {
        self.value().as_bytes().len()
    }

    pub fn into_value(self) -> Option<OwnedValue> {
        match self {
            Self::Missing => None,
            Self::Borrowed(value) => Some(value.into()),
            Self::Owned(value) => Some(value),
        }
    }

    pub fn into_owned(self) -> Datum<'static> {
        self.into_value().map_or(Datum::Missing, Datum::Owned)
    }

    pub fn is_nullish(&self) -> bool {
        matches!(self.value().kind(), Kind::Null | Kind::Undefined)
    }

    pub fn is_true(&self) -> bool {
        match self.view() {
            View::Bool(flag) => flag,
            View::Null | View::Undefined => false,
            _ => !self.number().is_some_and(Numeric::is_zero),
        }
    }

    pub fn type_name(&self) -> &'static str {
        self.get().map_or("missing", |value| value.kind().alias())
    }

    pub fn number(&self) -> Option<Numeric> {
        Numeric::of(self.value())
    }

    /// A number of any type that an int64 holds exactly.
    pub fn long(&self) -> Option<i64> {
        self.number()?.exact()
    }

    /// A number of any type that an int32 holds exactly.
    pub fn int(&self) -> Option<i32> {
        self.long()?.try_into().ok()
    }

    pub fn text(&self) -> Option<&[u8]> {
        if let View::String(text) = self.view() { Some(text) } else { None }
    }

    pub fn array(&self) -> Option<Doc<'_>> {
        self.value().as_array()
    }

    pub fn document(&self) -> Option<Doc<'_>> {
        self.value().as_document()
    }

    pub fn compare(&self, other: &Datum<'_>, collation: &Collation) -> Ordering {
        order::compare(self.value(), other.value(), collation)
    }
}

impl<'a> From<Value<'a>> for Datum<'a> {
    fn from(value: Value<'a>) -> Self {
        Self::Borrowed(value)
    }
}

impl<'a> From<Option<Value<'a>>> for Datum<'a> {
    fn from(value: Option<Value<'a>>) -> Self {
        value.map_or(Self::Missing, Self::Borrowed)
    }
}

macro_rules! owned_from {
    ($($source:ty),*) => {$(
        impl From<$source> for Datum<'_> {
            fn from(value: $source) -> Self {
                Self::Owned(value.into())
            }
        }
    )*};
}

owned_from!(OwnedValue, DocBuf, Numeric, &str, bool, i32, i64, f64);
