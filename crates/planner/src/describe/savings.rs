//! What each waiver would save.

use super::{CollectionDescription, RankedDesigns, design};
use crate::Waiver;
use crate::analysis::{CollectionSaving, Saving};
use crate::estimate::Estimate;

/// Of a collection's bill. A trial's rates are low, so a saving of under a cent may yet matter.
const MIN_SHARE: f64 = 0.01;

/// `None` if the design with the waiver is no cheaper.
pub(super) fn of_collection(ranked: &RankedDesigns<'_>, waived: &Estimate) -> Option<CollectionSaving> {
    let monthly_dollars = ranked.chosen().monthly_dollars - waived.monthly_dollars;
    (monthly_dollars > MIN_SHARE * ranked.chosen().monthly_dollars).then(|| CollectionSaving {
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
