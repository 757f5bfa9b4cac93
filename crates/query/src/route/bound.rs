//! What one branch of a filter says about one field, in the terms that a key can use.

use dynaport_mql::raw::{Kind, Value};
use dynaport_mql::{Comparison, Condition, Path, Test};

#[derive(Clone, Debug)]
pub(super) enum FieldConstraint<'c> {
    Values(Vec<Value<'c>>),
    /// At least one end is set.
    Range {
        low: Option<RangeEnd<'c>>,
        high: Option<RangeEnd<'c>>,
    },
    Prefix(&'c str),
}

#[derive(Clone, Copy, Debug)]
pub(super) struct RangeEnd<'c> {
    pub value: Value<'c>,
    pub is_included: bool,
}

/// A constraint, and the tests that it came from.
#[derive(Clone, Debug)]
pub(super) struct ConstrainedField<'c> {
    pub path: &'c Path,
    pub constraint: FieldConstraint<'c>,
    pub tests: Vec<&'c Test>,
}

/// What is known of the key or index that would do the narrowing.
#[derive(Clone, Copy)]
pub(super) struct KeyProperties {
    /// Whether the field is never an array. In an array, one element can pass `> 3` and another `< 5`.
    pub is_scalar: bool,
    /// Whether it compares strings as the operation does.
    pub has_same_collation: bool,
    pub has_byte_order: bool,
    /// A sparse index skips an element that lacks the field, even if another element has it.
    pub holds_every_null: bool,
}

pub(super) fn narrow<'c>(
    branch: &[&'c Condition],
    field: &Path,
    properties: KeyProperties,
) -> Option<ConstrainedField<'c>> {
    let tests = || {
        branch.iter().filter_map(move |&condition| match condition {
            Condition::Field(path, test) if path == field => Some((path, test)),
            _ => None,
        })
    };
    let is_usable = |value: &Value<'_>| match value.kind() {
        // An index holds an array's elements, not the array.
        Kind::Array | Kind::Undefined => false,
        Kind::Null => properties.holds_every_null,
        Kind::String | Kind::Symbol | Kind::Document => properties.has_same_collation,
        _ => true,
    };
    let listed = tests().filter_map(|(path, test)| {
        Some((path, test, test.values().filter(|values| values.iter().all(is_usable))?))
    });
    if let Some((path, test, values)) = listed.min_by_key(|(.., values)| values.len()) {
        return Some(ConstrainedField {
            path,
            constraint: FieldConstraint::Values(values),
            tests: vec![test],
        });
    }

    let end = |excluding, including| {
        tests().find_map(|(path, test)| match test {
            Test::Compare(comparison, value) if [excluding, including].contains(comparison) => {
                // MinKey and MaxKey reach across types, so they bound nothing.
                let value = Some(value.as_value()).filter(|value| {
                    is_usable(value) && !matches!(value.kind(), Kind::MinKey | Kind::MaxKey)
                })?;
                Some((path, test, RangeEnd { value, is_included: *comparison == including }))
            }
            _ => None,
        })
    };
    let low = end(Comparison::Greater, Comparison::AtLeast);
    let high = end(Comparison::Less, Comparison::AtMost).filter(|_| properties.is_scalar || low.is_none());
    if let Some((path, ..)) = low.or(high) {
        let constraint =
            FieldConstraint::Range { low: low.map(|(.., end)| end), high: high.map(|(.., end)| end) };
        return Some(ConstrainedField {
            path,
            constraint,
            tests: low.iter().chain(&high).map(|(_, test, _)| *test).collect(),
        });
    }

    tests().find_map(|(path, test)| match test {
        Test::Regex { prefix: Some(prefix) } if properties.has_byte_order => {
            Some(ConstrainedField { path, constraint: FieldConstraint::Prefix(prefix), tests: vec![test] })
        }
        _ => None,
    })
}

impl<'c> ConstrainedField<'c> {
    pub fn values(&self) -> Option<&[Value<'c>]> {
        match &self.constraint {
            FieldConstraint::Values(values) => Some(values),
            _ => None,
        }
    }

    /// How much it is likely to exclude. Null and booleans are what most documents have.
    pub fn weight(&self) -> u32 {
        let is_common = |value: &Value<'_>| matches!(value.kind(), Kind::Null | Kind::Bool);
        match &self.constraint {
            FieldConstraint::Values(values) if values.iter().any(is_common) => 1,
            FieldConstraint::Values(_) => 4,
            FieldConstraint::Range { low: Some(_), high: Some(_) } | FieldConstraint::Prefix(_) => 3,
            FieldConstraint::Range { .. } => 2,
        }
    }
}
