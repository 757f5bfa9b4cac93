//! What each waiver would save.

use super::{CollectionDescription, RankedDesigns, design};
use crate::Waiver;
use crate::analysis::{CollectionSaving, Saving};
use crate::estimate::Estimate;

/// Less than this rounds to nothing.
const MIN_DOLLARS: f64 = 0.005;

/// `None` if the design with the waiver is no cheaper.
pub(super) fn of_collection(ranked: &RankedDesigns<'_>, waived: &Estimate) -> Option<CollectionSaving> {
    let monthly_dollars = ranked.chosen().monthly_dollars - waived.monthly_dollars;
    (monthly_dollars >= MIN_DOLLARS).then(|| CollectionSaving {
        namespace: waived.table.plan().namespace.clone(),
        monthly_dollars,
        design: design::summary(waived, ranked.stats),
    })
}

pub(super) fn all(described: &[CollectionDescription]) -> Vec<Saving> {
    let total = |waiver: Waiver| {
        let savings = described.iter().flat_map(|one| &one.savings).filter(|(other, _)| *other == waiver);
        let collections = Vec::from_iter(savings.map(|(_, saving)| saving.clone()));
        (!collections.is_empty()).then(|| Saving {
            waiver,
            consequence: waiver.consequence().into(),
            monthly_dollars: collections.iter().map(|saving| saving.monthly_dollars).sum(),
            collections,
        })
    };
    Waiver::ALL.into_iter().filter_map(total).collect()
}
