//! For a dear shape, the one change that would save most.

use dynaport_layout::Table;
use dynaport_layout::plan::CollectionPlan;
use dynaport_mql::{Operation, Verb};

use super::RankedDesigns;
use super::design::index_in_brief;
use crate::Waiver;
use crate::analysis::Remedy;
use crate::estimate::Estimate;
use crate::search::SearchSpace;
use crate::words::list;
use crate::workload::{Origin, Shape};

/// A shape is dear from this share of its collection's bill, and a change is worth naming from a tenth of that.
const DEAR_SHARE: f64 = 0.1;

/// `at` is the shape's position in the demand. `waived` has the design that each further waiver would lead to.
pub(super) fn best(
    ranked: &RankedDesigns<'_>,
    space: &SearchSpace,
    waived: &[(Waiver, Estimate)],
    at: usize,
) -> Option<Remedy> {
    let (stats, prices, design) = (ranked.stats, ranked.prices, ranked.chosen());
    let shape = &stats.demand.shapes[at];
    let cost = |design: &Estimate| prices.monthly(design.shapes[at].units().times(shape.per_second), 0.0);
    if shape.origin == Origin::Assumed || cost(design) < DEAR_SHARE * design.monthly_dollars {
        return None;
    }

    let mut options = Vec::new();
    let in_application = |change: String, operation: Operation| {
        let mut shapes = stats.demand.shapes.clone();
        shapes[at] = Shape { operation, ..shape.clone() };
        let changed = Estimate::new(design.table.clone(), stats, &shapes, prices);
        (change, design.monthly_dollars - changed.monthly_dollars)
    };
    let operation = &shape.operation;
    if operation.change.is_none() && operation.verb != Verb::Insert && !operation.in_transaction {
        let change =
            "Give it the read preference `secondaryPreferred`, if it may miss the latest writes".into();
        options.push(in_application(change, Operation { accepts_lag: true, ..operation.clone() }));
    }
    if operation.in_transaction {
        options.push(in_application(
            "Send it outside a transaction".into(),
            Operation { in_transaction: false, ..operation.clone() },
        ));
    }
    if let Some(indexed) = space.best_change_for(design, at, stats, prices) {
        let saved = design.monthly_dollars - indexed.monthly_dollars;
        options.push((format!("Use {}", list(new_indexes(design.table.plan(), &indexed.table))), saved));
    }
    // A read needs no waiver to lag. What a waiver saves on other shapes does not count here.
    let by_waiver = waived.iter().filter(|(waiver, _)| {
        *waiver == Waiver::Id || operation.change.is_some() || operation.verb == Verb::Insert
    });
    options.extend(by_waiver.map(|(waiver, other)| {
        (
            format!("Plan with `--waive {waiver}`"),
            (cost(design) - cost(other)).min(design.monthly_dollars - other.monthly_dollars),
        )
    }));

    let (change, monthly_dollars) = options.into_iter().max_by(|a, b| a.1.total_cmp(&b.1))?;
    (monthly_dollars > DEAR_SHARE * cost(design)).then_some(Remedy { change, monthly_dollars })
}

fn new_indexes(before: &CollectionPlan, after: &Table) -> Vec<String> {
    let changed = after.plan().indexes.iter().filter(|index| !before.indexes.contains(index));
    changed.filter_map(|index| index_in_brief(after.index(&index.name)?)).collect()
}
