//! Reading options the lenient way that MongoDB does.

use crate::Number;
use crate::raw::{Doc, View};

/// A specification that MongoDB would refuse, or that dynaport cannot follow.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Unsupported(pub String);

/// Whether the option is present and is neither false, null nor zero.
pub fn flag(options: Doc<'_>, name: &str) -> bool {
    options.get(name).is_some_and(is_true)
}

pub fn is_true(value: crate::raw::Value<'_>) -> bool {
    match value.view() {
        View::Bool(flag) => flag,
        View::Null | View::Undefined => false,
        other => Number::of(other) != Some(Number::Zero),
    }
}

pub fn integer(options: Doc<'_>, name: &str) -> Result<Option<i64>, Unsupported> {
    typed(options, name, "a number", Number::whole)
}

pub fn text<'a>(options: Doc<'a>, name: &str) -> Result<Option<&'a str>, Unsupported> {
    typed(options, name, "a string", |value| value.as_str())
}

pub fn document<'a>(options: Doc<'a>, name: &str) -> Result<Option<Doc<'a>>, Unsupported> {
    typed(options, name, "a document", |value| value.as_document())
}

fn typed<'a, T>(
    options: Doc<'a>,
    name: &str,
    expected: &str,
    read: impl Fn(crate::raw::Value<'a>) -> Option<T>,
) -> Result<Option<T>, Unsupported> {
    let read = |value| read(value).ok_or_else(|| Unsupported(format!("`{name}` must be {expected}")));
    options.get(name).map(read).transpose()
}

/// A number of any type.
pub fn double(value: crate::raw::Value<'_>) -> Option<f64> {
    crate::arithmetic::Numeric::of(value).map(|number| number.to_double())
}
