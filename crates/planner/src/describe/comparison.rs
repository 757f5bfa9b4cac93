//! The design that is in use, what new indexes would make of it, and what only new tables would.

use dynaport_layout::capacity::{READ_UNIT_BYTES, WRITE_UNIT_BYTES};
use dynaport_layout::plan::IndexPlan;
use dynaport_query::capacity::Sizes;

use super::{Described, Judged, design};
use crate::analysis::{Alternative, Comparison};
use crate::cost::Units;
use crate::estimate::{Estimate, Facts, Growth, Measures};
use crate::search::{Space, additions, is_gain};

/// `space` is that of today's plan.
pub(crate) fn compare(
    judged: &Judged<'_>,
    described: &Described,
    today: &Estimate,
    space: &Space,
) -> Comparison {
    let (facts, prices, best) = (judged.facts, judged.prices, judged.chosen());
    let alternative = |design: &Estimate, dollars_once| {
        let shapes = facts.demand.shapes.iter().zip(&design.shapes);
        let growing = shapes.filter(|(_, routed)| routed.growth == Growth::WithData);
        Alternative {
            design: design::summary(design, facts),
            growing_shapes: growing.map(|(shape, _)| shape.to_string()).collect(),
            broken_limits: design.breaches.len(),
            dollars_once,
        }
    };
    // Queries that were only assumed are no reason to change a design that is in use.
    let has_grounds = facts.demand.has_evidence();
    let extended = if has_grounds { space.extend(today, facts, prices) } else { today.clone() };
    let new_indexes = additions(today.table.plan(), extended.table.plan()).unwrap_or_default();
    let reading = Units { reads: facts.documents * today.item_bytes(facts) / READ_UNIT_BYTES, writes: 0.0 };
    let building = Units { writes: build_units(facts, &extended, &new_indexes), ..reading };
    Comparison {
        namespace: today.table.plan().namespace.clone(),
        today: alternative(today, 0.0),
        online: (!new_indexes.is_empty()).then(|| alternative(&extended, prices.of(building))),
        rebuilt: (has_grounds && is_gain(best, &extended))
            .then(|| alternative(best, prices.of(reading) + described.analysis.cost.load.dollars)),
        new_indexes,
    }
}

/// A document's entries are written in one transaction with a check of its item, which is billed as a write.
fn build_units(facts: &Facts<'_>, design: &Estimate, added: &[IndexPlan]) -> f64 {
    let indexes =
        design.table.indexes().iter().filter(|index| added.iter().any(|new| new.name == *index.name));
    let entries: f64 = indexes.map(|index| facts.entries(index)).sum();
    let item_units = Measures::new(facts, &design.table).item_units(WRITE_UNIT_BYTES);
    2.0 * facts.documents * (entries + entries.min(1.0) * item_units)
}
