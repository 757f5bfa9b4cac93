//! The counters that would answer a workload's counts and `distinct`s.

use dynaport_layout::counter::MAX_COUNTS;
use dynaport_layout::plan::CounterPlan;
use dynaport_mql::{Change, Path};
use dynaport_query::route::counted_fields;

use crate::estimate::{Estimate, Statistics};
use crate::profile::FieldGroup;
use crate::workload::{Origin, Shape};

/// A transaction holds a counter for some tens of milliseconds. At this many a second, few meet another.
const WRITES_PER_SHARD: f64 = 10.0;
/// A count reads every shard, so past this the keys of an index are as cheap.
const MAX_SHARDS: f64 = 200.0;

/// One for each set of fields, the busiest shape's first.
pub(super) fn candidates(stats: &Statistics<'_>, shapes: &[Shape], design: &Estimate) -> Vec<CounterPlan> {
    let (mut counters, mut room) = (Vec::new(), MAX_COUNTS as u64 / 2);
    if design.table.expires() {
        return counters;
    }
    for shape in shapes.iter().filter(|shape| shape.origin != Origin::Assumed) {
        let Some(wanted) = counted_fields(&shape.operation) else { continue };
        let mut fields = Vec::from_iter(wanted.into_iter().map(|(path, _)| path));
        fields.sort();
        fields.dedup();
        // Half of the limit is left for documents with longer arrays than any so far.
        let most = |path: &&Path| {
            stats.field(path).filter(|_| !path.has_position()).map(|field| field.most_elements.max(1))
        };
        let most = fields.iter().map(most).try_fold(1, |product: u64, most| product.checked_mul(most?));
        let shards = (hottest_count(stats, shapes, design, &fields) / WRITES_PER_SHARD).ceil().max(1.0);
        let counter =
            CounterPlan { fields: fields.iter().map(ToString::to_string).collect(), shards: shards as u32 };
        let is_new =
            !design.table.plan().counters.iter().chain(&counters).any(|other| other.fields == counter.fields);
        if let Some(left) =
            most.and_then(|most| room.checked_sub(most)).filter(|_| is_new && shards <= MAX_SHARDS)
        {
            counters.push(counter);
            room = left;
        }
    }
    counters
}

/// How often a second the busiest count by these fields would change.
fn hottest_count(stats: &Statistics<'_>, shapes: &[Shape], design: &Estimate, fields: &[&Path]) -> f64 {
    let touches =
        |change: &Change| *change == Change::Remove || fields.iter().any(|field| change.touches(field));
    let writes = shapes.iter().zip(&design.shapes).map(|(shape, routed)| {
        let changed =
            if shape.operation.change.as_ref().is_some_and(touches) { routed.volume.changed } else { 0.0 };
        shape.per_second * (routed.volume.inserted + changed)
    });
    let group = FieldGroup::of_fields(fields.iter().copied());
    let share = stats.heaviest(&group).first().map_or(1.0 / stats.distinct(&group), |(_, share)| *share);
    writes.sum::<f64>() * stats.demand.peak_factor * share
}
