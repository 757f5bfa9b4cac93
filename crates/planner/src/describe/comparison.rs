//! Compares the design in use with the best that new indexes can give, and with the best on new tables.

use dynaport_layout::capacity::{READ_UNIT_BYTES, WRITE_UNIT_BYTES};
use dynaport_layout::plan::IndexPlan;
use dynaport_query::capacity::Sizes;

use super::{CollectionDescription, RankedDesigns, design};
use crate::analysis::{Alternative, Comparison};
use crate::cost::Units;
use crate::estimate::{Estimate, Growth, ItemSizes, Statistics};
use crate::search::{SearchSpace, additions, is_improvement};
use crate::words::{dollars, number};

/// `space` is that of today's plan.
pub(crate) fn compare(
    ranked: &RankedDesigns<'_>,
    described: &CollectionDescription,
    today: &Estimate,
    space: &SearchSpace,
) -> Comparison {
    let (stats, prices, best) = (ranked.stats, ranked.prices, ranked.chosen());
    let alternative = |design: &Estimate, dollars_once| {
        let shapes = stats.demand.shapes.iter().zip(&design.shapes);
        let growing = shapes.filter(|(_, routed)| routed.growth == Growth::WithData);
        Alternative {
            design: design::summary(design, stats),
            growing_shapes: growing.map(|(shape, _)| shape.to_string()).collect(),
            broken_limits: design.violations.len(),
            dollars_once,
        }
    };
    // Queries that were only assumed are no reason to change a design that is in use.
    let has_evidence = stats.demand.has_evidence();
    let extended = if has_evidence { space.extend(today, stats, prices) } else { today.clone() };
    let new_indexes = additions(today.table.plan(), extended.table.plan()).unwrap_or_default();
    let reading = Units { reads: stats.documents * today.item_bytes(stats) / READ_UNIT_BYTES, writes: 0.0 };
    let new_counters = extended.table.plan().counters[today.table.plan().counters.len()..].to_vec();
    let counting = if new_counters.is_empty() { 0.0 } else { extended.counting_units(stats) };
    let building = Units { writes: build_units(stats, &extended, &new_indexes) + counting, ..reading };
    let (namespace, in_use) = (today.table.plan().namespace.clone(), alternative(today, 0.0));
    // A re-key's writes are fenced, which doubles them. It scans twice, and gets each item and entry twice.
    let entries: f64 = best.table.entry_indexes().map(|index| stats.entries(index)).sum();
    let verifying =
        Units { reads: 3.0 * reading.reads + 2.0 * stats.documents * (1.0 + entries), writes: 0.0 };
    let rebuilt = (has_evidence && is_improvement(best, &extended))
        .then(|| alternative(best, prices.of(verifying) + 2.0 * described.analysis.cost.load.dollars));
    Comparison {
        payback: rebuilt.as_ref().map(|rebuilt| format!("{namespace}: {}.", payback(&in_use, rebuilt))),
        namespace,
        today: in_use,
        online: (!new_indexes.is_empty() || !new_counters.is_empty())
            .then(|| alternative(&extended, prices.of(building))),
        rebuilt,
        new_indexes,
        new_counters,
    }
}

fn payback(today: &Alternative, rebuilt: &Alternative) -> String {
    let (once, saved) = (rebuilt.dollars_once, today.design.monthly_dollars - rebuilt.design.monthly_dollars);
    let days = once / saved * 30.4;
    let time = match days {
        _ if saved <= 0.0 => {
            return format!(
                "a re-key costs {} and saves nothing; it is for the limits that today's key meets",
                dollars(once)
            );
        }
        ..=1.0 => "within a day".into(),
        _ => format!("in {} days", number(days.ceil())),
    };
    format!(
        "a re-key costs {} and saves {} a month, so it pays for itself {time}",
        dollars(once),
        dollars(saved)
    )
}

/// A document's entries are written in one transaction with a check of its item, which is billed as a write.
fn build_units(stats: &Statistics<'_>, design: &Estimate, added: &[IndexPlan]) -> f64 {
    let indexes =
        design.table.indexes().iter().filter(|index| added.iter().any(|new| new.name == *index.name));
    let entries: f64 = indexes.map(|index| stats.entries(index)).sum();
    let item_units = ItemSizes::new(stats, &design.table).item_units(WRITE_UNIT_BYTES);
    2.0 * stats.documents * (entries + entries.min(1.0) * item_units)
}
