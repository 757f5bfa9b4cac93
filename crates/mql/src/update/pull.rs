//! `$pull` and `$pullAll`.

use crate::matcher::{Parser, is_field_operator};
use crate::operand::{bad_value, first_name, quoted};
use crate::raw::{Builder, Doc, OwnedValue, Value, View};
use crate::set::ValueSet;
use crate::{Error, Matcher, Scope, work};

/// Which elements are removed.
#[derive(Debug)]
pub(super) enum Pull {
    Equal(ValueSet),
    /// The documents that match a filter.
    Documents(Matcher),
    /// The elements that pass some operators, as the value of a field with an empty name.
    Passing(Matcher),
}

impl Pull {
    pub fn parse(operand: Value<'_>, scope: &Scope) -> Result<Self, Error> {
        let parser = Parser::for_elements(scope);
        Ok(match operand.view() {
            View::Document(filter) if !first_name(filter).is_some_and(is_field_operator) => {
                Self::Documents(parser.matcher(filter)?)
            }
            View::Document(_) | View::Regex { .. } => {
                Self::Passing(Matcher::new(parser.field(b"", operand)?, scope))
            }
            _ => Self::Equal(ValueSet::new([operand], &scope.collation)),
        })
    }

    pub fn parse_all(operand: Value<'_>, scope: &Scope) -> Result<Self, Error> {
        let list = operand.as_array();
        let list =
            list.ok_or_else(|| bad_value(format!("$pullAll requires an array, not {}", quoted(operand))))?;
        Ok(Self::Equal(ValueSet::new(list.values(), &scope.collation)))
    }

    pub fn apply(&self, old: Doc<'_>) -> Result<OwnedValue, Error> {
        let mut kept = Vec::new();
        for element in old.values() {
            work::charge(element.as_bytes().len())?;
            let goes = match self {
                Self::Equal(values) => values.contains(element),
                Self::Documents(filter) => {
                    element.as_document().map_or(Ok(false), |doc| filter.matches(doc))?
                }
                Self::Passing(tests) => tests.matches(Builder::new().with("", element).finish().as_doc())?,
            };
            kept.extend((!goes).then_some(element));
        }
        Ok(OwnedValue::array(kept))
    }
}
