//! Whether a sparse or partial index is sure to hold every document that a branch matches.

use dynaport_mql::order::{Class, compare};
use dynaport_mql::raw::{Kind, Value};
use dynaport_mql::{Collation, Comparison, Condition, IndexSpec, Number, Test};

/// `collation` is the one that the index and the operation share, if they do.
pub(super) fn holds_every_match(
    spec: &IndexSpec,
    branch: &[&Condition],
    collation: Option<&Collation>,
) -> bool {
    let is_present = |field: &dynaport_mql::IndexField| {
        implies(branch, &Condition::Field(field.path.clone(), Test::Exists(true)), collation)
    };
    (!spec.sparse || spec.fields.iter().any(is_present))
        && spec.partial.as_ref().is_none_or(|filter| implies(branch, filter.condition(), collation))
}

/// It may say no where the truth is yes, never the reverse.
fn implies(branch: &[&Condition], wanted: &Condition, collation: Option<&Collation>) -> bool {
    match wanted {
        Condition::All(all) => all.iter().all(|wanted| implies(branch, wanted, collation)),
        Condition::Any(any) => any.iter().any(|wanted| implies(branch, wanted, collation)),
        Condition::Field(field, wanted) => branch.iter().any(|given| {
            matches!(given, Condition::Field(path, given) if path == field && test_implies(given, wanted, collation))
        }),
        Condition::Other(_) => false,
    }
}

fn test_implies(given: &Test, wanted: &Test, collation: Option<&Collation>) -> bool {
    match (given, wanted) {
        (Test::Compare(comparison, value), _) => {
            comparison_implies(*comparison, value.as_value(), wanted, collation)
        }
        (Test::In(values), _) => values
            .iter()
            .all(|value| comparison_implies(Comparison::Equal, value.as_value(), wanted, collation)),
        (Test::Exists(true) | Test::Type(_) | Test::Regex { .. }, Test::Exists(true)) => true,
        (Test::Type(given), Test::Type(wanted)) => given.iter().all(|kind| wanted.contains(kind)),
        _ => false,
    }
}

fn comparison_implies(
    given: Comparison,
    value: Value<'_>,
    wanted: &Test,
    collation: Option<&Collation>,
) -> bool {
    use Comparison::{AtLeast, AtMost, Equal, Greater, Less};
    let class = Class::of(value);
    if matches!(class, Class::MinKey | Class::MaxKey | Class::Array | Class::Undefined) {
        return false;
    }
    let stands_to = |operand: Value<'_>| {
        let is_nan = |value: Value<'_>| Number::of(value.view()) == Some(Number::NaN);
        let collation =
            if matches!(class, Class::Text | Class::Document) { collation? } else { &Collation::SIMPLE };
        (class == Class::of(operand) && is_nan(value) == is_nan(operand))
            .then(|| compare(value, operand, collation))
    };
    match wanted {
        // Null also matches a field that is missing.
        Test::Exists(true) => class != Class::Null,
        Test::Type(kinds) => match class {
            Class::Null => false,
            Class::Number => [Kind::Int32, Kind::Int64, Kind::Double, Kind::Decimal]
                .iter()
                .all(|kind| kinds.contains(kind)),
            // A string also equals a symbol.
            Class::Text => kinds.contains(&Kind::String) && kinds.contains(&Kind::Symbol),
            _ => kinds.contains(&value.kind()),
        },
        Test::In(operands) => {
            given == Equal
                && operands.iter().any(|operand| stands_to(operand.as_value()).is_some_and(|is| is.is_eq()))
        }
        Test::Compare(wanted, operand) => {
            stands_to(operand.as_value()).is_some_and(|is| match (given, *wanted) {
                (Equal, _) | (AtLeast, Greater | AtLeast) | (AtMost, Less | AtMost) => wanted.admits(is),
                (Greater, Greater | AtLeast) => is.is_ge(),
                (Less, Less | AtMost) => is.is_le(),
                _ => false,
            })
        }
        _ => false,
    }
}
