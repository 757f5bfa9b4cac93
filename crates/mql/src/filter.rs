//! Matching documents against a filter, for the operators that a partial index may use.

use std::cmp::Ordering;

use crate::options::Unsupported;
use crate::order::{Class, compare};
use crate::raw::{Doc, Kind, OwnedValue, Value};
use crate::{Collation, Comparison, Condition, Number, Test};

/// A condition that can be evaluated. Operators that it does not know are refused by name, never skipped.
#[derive(Clone, Debug, PartialEq)]
pub struct Filter(Condition);

impl Filter {
    pub fn parse(filter: Doc<'_>) -> Result<Self, Unsupported> {
        let condition = Condition::parse(filter);
        let unknown = condition.leaves().into_iter().find_map(|leaf| match leaf {
            Condition::Other(operator) | Condition::Field(_, Test::Other(operator)) => {
                Some(format!("this use of `{operator}`"))
            }
            Condition::Field(_, Test::Regex { .. }) => Some("a regular expression".into()),
            _ => None,
        });
        match unknown {
            Some(what) => Err(Unsupported(format!("{what} is not supported in a filter"))),
            None => Ok(Self(condition)),
        }
    }

    pub fn condition(&self) -> &Condition {
        &self.0
    }

    pub fn matches(&self, doc: Doc<'_>, collation: &Collation) -> bool {
        matches(&self.0, doc, collation)
    }
}

fn matches(condition: &Condition, doc: Doc<'_>, collation: &Collation) -> bool {
    match condition {
        Condition::All(all) => all.iter().all(|condition| matches(condition, doc, collation)),
        Condition::Any(any) => any.iter().any(|condition| matches(condition, doc, collation)),
        Condition::Field(path, test) => {
            let is_negated = *test == Test::Exists(false);
            any_at(Some(doc.into()), path.names(), &|value| passes(test, value, collation)) != is_negated
        }
        Condition::Other(_) => unreachable!("`Filter::parse` refuses it"),
    }
}

/// Whether any value that the path reaches passes. `None` stands for a missing field.
fn any_at(value: Option<Value<'_>>, path: &[String], passes: &dyn Fn(Option<Value<'_>>) -> bool) -> bool {
    let elements = value.and_then(Value::as_array);
    let Some((name, rest)) = path.split_first() else {
        return passes(value)
            || elements.is_some_and(|list| list.values().any(|element| passes(Some(element))));
    };
    let Some(elements) = elements else {
        return any_at(value.and_then(Value::as_document).and_then(|doc| doc.get(name)), rest, passes);
    };
    // Inside an array, a name is both a field of each element and, if it is a number, a position.
    elements.fields().any(|(position, element)| {
        let by_position = || match rest {
            [] => passes(Some(element)),
            _ => {
                matches!(element.kind(), Kind::Document | Kind::Array) && any_at(Some(element), rest, passes)
            }
        };
        (element.kind() == Kind::Document && any_at(Some(element), path, passes))
            || (position == name.as_bytes() && by_position())
    })
}

fn passes(test: &Test, value: Option<Value<'_>>, collation: &Collation) -> bool {
    let stands = |comparison: Comparison, operand: &OwnedValue| {
        relation(value.unwrap_or(Value::NULL), operand.as_value(), collation)
            .is_some_and(|is| comparison.admits(is))
    };
    match test {
        Test::Compare(comparison, operand) => stands(*comparison, operand),
        Test::In(operands) => operands.iter().any(|operand| stands(Comparison::Equal, operand)),
        Test::Exists(_) => value.is_some(),
        Test::Type(kinds) => value.is_some_and(|value| kinds.contains(&value.kind())),
        Test::Regex { .. } | Test::Other(_) => unreachable!("`Filter::parse` refuses them"),
    }
}

/// Unlike a sort, a filter relates only values of one class, and NaN only to NaN.
fn relation(value: Value<'_>, operand: Value<'_>, collation: &Collation) -> Option<Ordering> {
    let is_nan = |value: Value<'_>| Number::of(value.view()) == Some(Number::NaN);
    let related = match Class::of(operand) {
        Class::MinKey | Class::MaxKey => true,
        class => class == Class::of(value) && is_nan(value) == is_nan(operand),
    };
    related.then(|| compare(value, operand, collation))
}
