//! The filters by which joins and `$merge` look for documents.

use crate::expression::Result;
use crate::raw::{Builder, DocBuf, Kind, OwnedValue, Value};
use crate::{Filter, Scope};

/// `{path: {operator: value}}`
pub(super) fn test(path: &str, operator: &str, value: impl Into<OwnedValue>) -> DocBuf {
    Builder::new().with(path, Builder::new().with(operator, value).finish()).finish()
}

/// A filter for a field that equals one of these, each taken as a value and never as a pattern or an operator.
pub(super) fn one_of<'a>(
    field: &str,
    values: impl Iterator<Item = Value<'a>>,
    scope: &Scope,
) -> Result<Filter> {
    let is_plain = |value: &Value<'_>| {
        value.kind() != Kind::Regex
            && !value.as_document().is_some_and(|doc| doc.fields().any(|(name, _)| name.starts_with(b"$")))
    };
    let values = values.map(|value| if value == Value::UNDEFINED { Value::NULL } else { value });
    let (plain, odd): (Vec<_>, Vec<_>) = values.partition(is_plain);
    let mut tests = Vec::from_iter(odd.into_iter().map(|value| test(field, "$eq", value)));
    if !plain.is_empty() || tests.is_empty() {
        tests.push(test(field, "$in", OwnedValue::array(plain)));
    }
    let filter = match <[_; 1]>::try_from(tests) {
        Ok([only]) => only,
        Err(tests) => Builder::new()
            .with("$or", OwnedValue::array(tests.iter().map(|test| test.as_doc().into())))
            .finish(),
    };
    Filter::parse(filter.as_doc(), scope)
}
