//! Which of several designs is best, and what decided it.

use dynaport_query::route::Via;

use dynaport_layout::partition::PARTITION_WRITE_UNITS;

use crate::estimate::{Estimate, Growth, LimitViolation};

/// Costs that differ by less than this share are a tie.
pub(super) const COST_TIE: f64 = 0.05;

/// In order of importance. Each decides only among the designs that tie on all before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Criterion {
    Limits,
    Pages,
    GrowsWithData,
    GrowsWithMatches,
    Order,
    Cost,
    Requests,
    HeaviestKey,
    DistinctKeys,
    Simplicity,
}

impl Criterion {
    const ALL: [Self; 10] = [
        Self::Limits,
        Self::Pages,
        Self::GrowsWithData,
        Self::GrowsWithMatches,
        Self::Order,
        Self::Cost,
        Self::Requests,
        Self::HeaviestKey,
        Self::DistinctKeys,
        Self::Simplicity,
    ];

    /// Less is better.
    pub(super) fn measure(self, design: &Estimate) -> f64 {
        match self {
            Self::Limits => design.violations.iter().map(LimitViolation::severity).sum(),
            Self::Pages => design.shapes.iter().filter(|shape| shape.changes_pages).count() as f64,
            Self::GrowsWithData => design.count(Growth::WithData) as f64,
            Self::GrowsWithMatches => design.count(Growth::WithMatches) as f64,
            Self::Order => design.shapes.iter().filter(|shape| shape.loses_order).count() as f64,
            Self::Cost => design.monthly_dollars,
            Self::Requests => design.requests_per_second,
            // Below 1% of a partition's capacity, all keys count as equally cool.
            Self::HeaviestKey => design.peak_key_writes().max(PARTITION_WRITE_UNITS / 100.0),
            Self::DistinctKeys => 1.0 / design.key_spaces[0].keys,
            Self::Simplicity => {
                design.table.indexes().iter().filter(|index| Via::of(index) != Via::Table).count() as f64
            }
        }
    }

    /// The largest measure that still ties with this design's. Sketches are not exact.
    pub(super) fn tie_with(self, best: &Estimate) -> f64 {
        let measure = self.measure(best);
        measure
            + match self {
                Self::Cost => COST_TIE * best.keyed_dollars(),
                Self::DistinctKeys => COST_TIE * measure,
                Self::Requests => 0.01 * measure,
                Self::HeaviestKey => 0.25 * measure,
                _ => 0.0,
            }
    }
}

impl LimitViolation {
    /// The weight of a broken limit. A hot key only throttles, so it weighs less than scans beyond the table's
    /// quota. The other limits refuse writes, and weigh most.
    fn severity(&self) -> f64 {
        match self {
            Self::HotKey { write_units, .. } => (write_units / PARTITION_WRITE_UNITS).log2().ceil(),
            Self::HotReads(_) => 1.0,
            Self::ExcessiveScans(_) => 1e3,
            _ => 1e6,
        }
    }
}

/// The position of the winner, and for every design the criterion that eliminated it.
///
/// Of designs that tie on everything, the first wins; the others have no criterion.
pub(crate) fn rank(designs: &[Estimate]) -> (usize, Vec<Option<Criterion>>) {
    let mut eliminated_by = vec![None; designs.len()];
    for criterion in Criterion::ALL {
        let running = || (0..designs.len()).filter(|&at| eliminated_by[at].is_none());
        let by_measure = |a: &&Estimate, b: &&Estimate| criterion.measure(a).total_cmp(&criterion.measure(b));
        let best = running().map(|at| &designs[at]).min_by(by_measure);
        let tie = best.map_or(f64::INFINITY, |best| criterion.tie_with(best));
        let fallen: Vec<_> = running().filter(|&at| criterion.measure(&designs[at]) > tie).collect();
        fallen.into_iter().for_each(|at| eliminated_by[at] = Some(criterion));
    }
    (eliminated_by.iter().position(Option::is_none).unwrap_or(0), eliminated_by)
}

/// The positions of the designs: the winner, and then those that were eliminated last.
pub(crate) fn closest_first(designs: &[Estimate], eliminated_by: &[Option<Criterion>]) -> Vec<usize> {
    let measure = |at: usize| eliminated_by[at].map_or(0.0, |criterion| criterion.measure(&designs[at]));
    let stage = |at: usize| (eliminated_by[at].is_some(), std::cmp::Reverse(eliminated_by[at]));
    let mut order = Vec::from_iter(0..designs.len());
    order.sort_by(|&a, &b| stage(a).cmp(&stage(b)).then(measure(a).total_cmp(&measure(b))));
    order
}

/// The design's measures on the criteria that outrank cost. Less is better.
pub(super) fn penalties(design: &Estimate) -> [f64; 5] {
    [
        Criterion::Limits,
        Criterion::Pages,
        Criterion::GrowsWithData,
        Criterion::GrowsWithMatches,
        Criterion::Order,
    ]
    .map(|criterion| criterion.measure(design))
}
