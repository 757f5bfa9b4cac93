//! Shapes that no log shows, but that must be planned for all the same.

use std::collections::BTreeMap;

use dynaport_layout::plan::CollectionPlan;
use dynaport_mql::raw::{Kind, Value};
use dynaport_mql::{
    Collation, Comparison, Condition, ID_INDEX, IndexField, IndexSpec, Operation, Path, Test, Verb,
};

use super::shape::{Origin, Shape};
use crate::design::meaning;

/// The rate of a shape of which nothing is known.
pub(super) const UNKNOWN_RATE: f64 = 1.0;

/// A page of results, for a read that an index suggests.
const PAGE: u64 = 20;

/// A read through each index that may be in use although no shape shows it.
///
/// `rates` are the server's own counts for each index. `is_complete` says that the shapes are all there is.
pub(super) fn index_reads(
    plan: &CollectionPlan,
    shapes: &[Shape],
    rates: &BTreeMap<String, f64>,
    is_complete: bool,
    guess: f64,
) -> Vec<Shape> {
    let declared = plan.declared_indexes();
    let declared = declared.filter_map(|index| Some((index.name.as_str(), meaning(index)?)));
    let read = |(name, spec): (&str, IndexSpec)| {
        let is_explained = is_complete && shapes.iter().any(|shape| shape.tests(&spec.fields[0].path));
        let rate = rates.get(name).copied().unwrap_or(if is_complete { 0.0 } else { guess });
        // MongoDB's own expiry is what reads a TTL index.
        (rate > 0.0 && !is_explained && spec.expire_after_seconds.is_none())
            .then(|| Shape::new(through(&spec), rate, Origin::Assumed))
    };
    let by_id = (ID_INDEX, IndexSpec::on_id(Collation::SIMPLE));
    [by_id].into_iter().chain(declared).filter_map(read).collect()
}

pub(super) fn inserts(per_second: f64) -> Shape {
    Shape { documents: Some(1.0), ..Shape::new(Operation::new(Verb::Insert), per_second, Origin::Assumed) }
}

/// What a `$lookup` does to the other collection, for each document that reaches it.
pub(super) fn lookup(field: &Path, per_second: f64) -> Shape {
    Shape::new(
        Operation { filter: Condition::All(vec![equals(field)]), ..Operation::new(Verb::Find) },
        per_second,
        Origin::Joined,
    )
}

/// A unique index suggests a lookup. Any other suggests a page of one value of its first field.
fn through(spec: &IndexSpec) -> Operation {
    let (compared, sorted): (&[IndexField], _) =
        spec.fields.split_at(if spec.unique { spec.fields.len() } else { 1 });
    let partial = spec.partial.iter().map(|filter| filter.condition().clone());
    Operation {
        filter: Condition::All(compared.iter().map(|field| equals(&field.path)).chain(partial).collect()),
        sort: sorted.to_vec(),
        limit: (!spec.unique).then_some(PAGE),
        collation: Some(spec.collation.clone()).filter(|collation| *collation != Collation::SIMPLE),
        ..Operation::new(Verb::Find)
    }
}

fn equals(field: &Path) -> Condition {
    let any_value = Value::parse(Kind::Int32, &[0; 4]).expect("four bytes are an integer");
    Condition::Field(field.clone(), Test::Compare(Comparison::Equal, any_value.into()))
}
