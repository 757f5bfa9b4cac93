//! The order in which MongoDB would walk a hinted index.
//!
//! A document with one key has one place in the index. A document with an array has several, and comes at the first
//! that lies within the bounds which MongoDB derives from the filter. Those are worked out here only where they are
//! certain. Where they are not, a match with several keys fails the read.

use std::sync::Arc;

use dynaport_mql::order::{Class, compare};
use dynaport_mql::raw::{Doc, OwnedValue, Value};
use dynaport_mql::{
    Collation, Comparison, Condition, Error, IndexField, IndexSpec, Path, Sort, SortKey, Test,
};

use super::{OrderSource, RowOrder};
use crate::route::KeyBounds;

#[derive(Debug)]
pub struct IndexBounds {
    /// For each field of the order, the test that bounds it, if any. Unset if the bounds are not certain.
    tests: Option<Vec<Option<Test>>>,
    /// `min` and `max`, which take the place of the tests.
    key_bounds: Option<Arc<KeyBounds>>,
    collation: Collation,
}

/// What a filter does to one field of an index.
enum FieldBounds {
    Unbounded,
    /// One value, so the field has no bearing on the order.
    Point,
    Test(Test),
    Uncertain,
}

impl IndexBounds {
    /// The place at which the walk first meets the document.
    pub(super) fn first_key(&self, sort: &Sort, doc: Doc<'_>) -> Result<SortKey, Error> {
        match &self.tests {
            _ if let Some(bounds) = &self.key_bounds => sort.key_among(doc, |key| bounds.contains(key)),
            Some(tests) => sort.key_among(doc, |key| {
                key.iter()
                    .zip(tests)
                    .all(|(value, test)| test.as_ref().is_none_or(|test| self.passes(*value, test)))
            }),
            None if sort.has_several_keys(doc) => Err(Error::not_implemented(
                "the order of a hinted index over arrays under this filter; add a sort",
            )),
            None => sort.key(doc),
        }
    }

    fn passes(&self, value: Value<'_>, test: &Test) -> bool {
        let stands_to = |comparison: Comparison, operand: &OwnedValue| {
            Class::of(value) == Class::of(operand.as_value())
                && comparison.admits(compare(value, operand.as_value(), &self.collation))
        };
        match test {
            Test::Compare(comparison, operand) => stands_to(*comparison, operand),
            Test::In(operands) => operands.iter().any(|operand| stands_to(Comparison::Equal, operand)),
            _ => true,
        }
    }
}

pub(super) fn order_within(key_bounds: &Arc<KeyBounds>) -> RowOrder {
    let IndexSpec { fields, collation, .. } = &key_bounds.index;
    let bounds =
        IndexBounds { tests: None, key_bounds: Some(key_bounds.clone()), collation: collation.clone() };
    RowOrder::new(Sort::by(fields.clone(), collation), OrderSource::Index(bounds.into()))
}

/// `None` if the filter leaves each of the index's fields only one value. `collation` is the filter's.
pub(super) fn order_of_index(
    index: &IndexSpec,
    key_pattern: Doc<'_>,
    filter: &Condition,
    collation: &Collation,
) -> Result<Option<RowOrder>, Error> {
    let conjuncts = filter.conjuncts();
    let (mut fields, mut tests, mut is_certain) = (Vec::new(), Vec::new(), true);
    // Whether the first field has bounds. If not, MongoDB walks the whole index, whatever is asked of the others.
    let mut is_bounded = Some(true);
    for (position, field) in index.fields.iter().enumerate() {
        let bounds = match (field_bounds(&field.path, &conjuncts, index.collation == *collation), is_bounded)
        {
            (FieldBounds::Unbounded, _) | (_, Some(false)) => FieldBounds::Unbounded,
            (_, None) => FieldBounds::Uncertain,
            // Bounds on two fields of one array's elements are combined only under `$elemMatch`.
            (FieldBounds::Test(_), _) if shares_prefix(field, &index.fields[..position]) => {
                FieldBounds::Uncertain
            }
            (bounds, Some(true)) => bounds,
        };
        if position == 0 {
            is_bounded = match bounds {
                FieldBounds::Unbounded => Some(false),
                FieldBounds::Point | FieldBounds::Test(_) => Some(true),
                FieldBounds::Uncertain => None,
            };
        }
        is_certain &= !matches!(bounds, FieldBounds::Uncertain);
        match bounds {
            FieldBounds::Point => continue,
            FieldBounds::Test(test) => tests.push(Some(test)),
            FieldBounds::Unbounded | FieldBounds::Uncertain => tests.push(None),
        }
        fields.push(field.clone());
    }
    let is_hashed = |field: &IndexField| {
        key_pattern.get(&field.path.to_string()).and_then(Value::as_str) == Some("hashed")
    };
    if fields.is_empty() {
        return Ok(None);
    } else if fields.iter().any(is_hashed) {
        return Err(Error::not_implemented("the order of a hinted hashed index; add a sort"));
    } else if conjuncts.iter().any(|conjunct| may_walk_by_branch(conjunct, index)) {
        return Err(Error::not_implemented("the order of a hinted index under this $or; add a sort"));
    }
    let bounds = IndexBounds {
        tests: is_certain.then_some(tests),
        key_bounds: None,
        collation: index.collation.clone(),
    };
    Ok(Some(RowOrder::new(Sort::by(fields, &index.collation), OrderSource::Index(Arc::new(bounds)))))
}

fn field_bounds(field: &Path, conjuncts: &[&Condition], shares_collation: bool) -> FieldBounds {
    // An index bounds no strings that it compares otherwise than the filter does.
    let is_plain = |operand: &OwnedValue| match Class::of(operand.as_value()) {
        Class::Array | Class::MinKey | Class::MaxKey => false,
        Class::Text | Class::Document => shares_collation,
        _ => true,
    };
    let (mut plain, mut has_others, mut has_element_match) = (Vec::new(), false, false);
    for &conjunct in conjuncts {
        let listed = listed_alternatives(conjunct);
        match listed.as_ref().unwrap_or(conjunct) {
            Condition::Field(path, Test::Other(operator)) if operator == "$elemMatch" => {
                has_element_match |= field.names().starts_with(path.names());
            }
            Condition::Field(path, test) if path == field => match test {
                Test::Compare(_, operand) if is_plain(operand) => plain.push(test.clone()),
                Test::In(operands) if operands.iter().all(is_plain) => plain.push(test.clone()),
                _ => has_others = true,
            },
            other => has_others |= other.leaves().into_iter().any(|leaf| may_bound(leaf, field)),
        }
    }
    let is_point = |test: &Test| test.values().is_some_and(|values| values.len() <= 1);
    match &plain[..] {
        _ if has_others => FieldBounds::Uncertain,
        [_, ..] if plain.iter().all(is_point) => FieldBounds::Point,
        _ if has_element_match => FieldBounds::Uncertain,
        [] => FieldBounds::Unbounded,
        [only] => FieldBounds::Test(only.clone()),
        // Over arrays MongoDB does not intersect them, but picks one.
        _ => FieldBounds::Uncertain,
    }
}

fn may_bound(leaf: &Condition, field: &Path) -> bool {
    match leaf {
        Condition::Field(path, Test::Other(_)) => field.names().starts_with(path.names()),
        Condition::Field(path, _) => path == field,
        // MongoDB uses `$expr` only for fields that hold no arrays.
        Condition::Other(operator) => operator != "$expr",
        Condition::All(_) | Condition::Any(_) => false,
    }
}

/// The branches of an `$or`, if each is one test of the same field.
fn alternatives(condition: &Condition) -> Option<(&Path, Vec<&Test>)> {
    let Condition::Any(branches) = condition else { return None };
    let (mut shared, mut tests) = (None, Vec::new());
    for branch in branches {
        let [Condition::Field(path, test)] = branch.conjuncts()[..] else { return None };
        if *shared.get_or_insert(path) != path {
            return None;
        }
        tests.push(test);
    }
    Some((shared?, tests))
}

/// The `$in` that MongoDB makes of an `$or` of equalities on one field.
fn listed_alternatives(condition: &Condition) -> Option<Condition> {
    let (path, tests) = alternatives(condition)?;
    let value = |test: &Test| match test {
        Test::Compare(Comparison::Equal, value) => Some(value.clone()),
        _ => None,
    };
    Some(Condition::Field(path.clone(), Test::In(tests.into_iter().map(value).collect::<Option<_>>()?)))
}

/// Whether MongoDB may walk the index once for each branch of an `$or`, in an order of its own choosing. It cannot if
/// a branch asks nothing of the index, and it makes one walk of comparisons on the first field.
fn may_walk_by_branch(condition: &Condition, index: &IndexSpec) -> bool {
    let Condition::Any(branches) = condition else { return false };
    let is_comparison = |test: &&Test| matches!(test, Test::Compare(..) | Test::In(_));
    let is_one_walk = listed_alternatives(condition).is_some()
        || alternatives(condition)
            .is_some_and(|(path, tests)| *path == index.fields[0].path && tests.iter().all(is_comparison));
    let uses_index = |branch: &Condition| {
        branch.leaves().into_iter().any(|leaf| index.fields.iter().any(|field| may_bound(leaf, &field.path)))
    };
    !is_one_walk && branches.iter().all(uses_index)
}

fn shares_prefix(field: &IndexField, earlier: &[IndexField]) -> bool {
    earlier.iter().any(|other| other.path.names()[0] == field.path.names()[0])
}
