//! What a filter asks of one value.

use std::cmp::Ordering;

use super::FilterNode;
use super::bits::Bits;
use super::node::any;
use super::regex::Regex;
use crate::geo::GeoTest;
use crate::operand::whole_part;
use crate::order::{Class, compare};
use crate::raw::{Kind, OwnedValue, Value, View};
use crate::set::ValueSet;
use crate::{Collation, Comparison, Error, Number, work};

#[derive(Clone, Debug)]
pub(crate) enum ValueTest {
    Compare(Comparison, OwnedValue),
    In(ValueSet, Vec<Regex>),
    Regex(Regex),
    Exists,
    Type(Vec<Kind>),
    Mod {
        divisor: i64,
        remainder: i64,
    },
    Bits(Bits),
    Size(usize),
    Geo(std::sync::Arc<GeoTest>),
    /// `$elemMatch` with a filter for the element's fields.
    ElementFields(Box<FilterNode>),
    /// `$elemMatch` with operators for the element itself.
    ElementValue(Box<FilterNode>),
}

impl ValueTest {
    /// Whether it judges an array as a whole, where the others judge its elements too.
    pub(super) fn is_about_arrays(&self) -> bool {
        matches!(self, Self::Size(_) | Self::ElementFields(_) | Self::ElementValue(_))
    }

    /// `None` stands for a missing field. `$elemMatch` sets `position` when it passes.
    pub(super) fn passes(
        &self,
        found: Option<Value<'_>>,
        collation: &Collation,
        position: &mut Option<usize>,
    ) -> Result<bool, Error> {
        let value = found.unwrap_or(Value::NULL);
        work::charge(value.as_bytes().len())?;
        let mut any_element = |passes: &dyn Fn(Value<'_>) -> Result<bool, Error>| {
            let elements = value.as_array().into_iter().flat_map(|array| array.values().enumerate());
            any(elements, |(place, element)| {
                let passes = passes(element)?;
                *position = passes.then_some(place).or(*position);
                Ok(passes)
            })
        };
        Ok(match self {
            Self::Compare(comparison, operand) => {
                relation(value, operand.as_value(), collation).is_some_and(|is| comparison.admits(is))
            }
            Self::In(values, patterns) => {
                values.contains(value) || any(patterns, |pattern| pattern.matches(value))?
            }
            Self::Regex(pattern) => pattern.matches(value)?,
            Self::Exists => found.is_some(),
            Self::Type(kinds) => found.is_some() && kinds.contains(&value.kind()),
            Self::Mod { divisor, remainder } => {
                whole_part(value).is_some_and(|dividend| dividend.wrapping_rem(*divisor) == *remainder)
            }
            Self::Geo(test) => test.matches(value)?,
            Self::Bits(bits) => bits.matches(value),
            Self::Size(size) => value.as_array().is_some_and(|array| array.values().count() == *size),
            Self::ElementFields(filter) => any_element(&|element| match element.view() {
                View::Document(doc) | View::Array(doc) => filter.matches(doc, collation, &mut None),
                _ => Ok(false),
            })?,
            Self::ElementValue(tests) => any_element(&|element| tests.accepts(element, collation))?,
        })
    }
}

/// Unlike a sort, a filter relates only values of one class, and NaN only to NaN.
fn relation(value: Value<'_>, operand: Value<'_>, collation: &Collation) -> Option<Ordering> {
    let related = match Class::of(operand) {
        Class::MinKey | Class::MaxKey => true,
        class => class == Class::of(value) && is_nan(value) == is_nan(operand),
    };
    related.then(|| compare(value, operand, collation))
}

fn is_nan(value: Value<'_>) -> bool {
    match value.view() {
        View::Double(double) => double.is_nan(),
        decimal @ View::Decimal(_) => Number::of(decimal) == Some(Number::NaN),
        _ => false,
    }
}
