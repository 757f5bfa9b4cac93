//! A collection's rehearsals, arranged as panels that can be compared.

use dynaport_planner::analysis::{CollectionAnalysis, DesignSummary, Rehearsal};
use dynaport_rehearsal::{HotKey, Model, Outcome, ResourceOutcome};
use serde::Serialize;

use crate::capacity::{self, Graph};
use crate::heat::HeatMap;

/// One design on one model of partitions.
#[derive(Serialize)]
pub struct Panel<'a> {
    model: Model,
    design: &'a DesignSummary,
    is_chosen: bool,
    seconds: f64,
    throttled_share: f64,
    usable_share: f64,
    partitions: u64,
    /// Empty if the collection's graphs are left out.
    resources: Vec<ResourcePanel<'a>>,
}

/// A table or a GSI.
#[derive(Serialize)]
struct ResourcePanel<'a> {
    name: &'a str,
    partitions: u64,
    splits_for_heat: u64,
    throttled_share: f64,
    usable_share: f64,
    back_pressure_share: f64,
    hottest_keys: &'a [HotKey],
    graphs: Vec<Graph>,
    heat: Option<HeatMap>,
}

/// Model by model, the chosen design and then its contrast. None if there was no traffic to rehearse.
pub fn panels<'a>(
    collection: &'a CollectionAnalysis,
    phase: fn(&Rehearsal) -> &[Outcome; 2],
    has_graphs: bool,
) -> Vec<Panel<'a>> {
    if !phase(&collection.rehearsal).iter().any(has_traffic) {
        return Vec::new();
    }
    let panel = |rehearsal: &'a Rehearsal, model: usize, is_chosen| {
        let outcome = &phase(rehearsal)[model];
        let drawn = if has_graphs { &outcome.resources[..] } else { &[] };
        Panel {
            model: outcome.model,
            design: &rehearsal.design,
            is_chosen,
            seconds: outcome.seconds,
            throttled_share: outcome.throttled_share,
            usable_share: outcome.usable_share,
            partitions: outcome.resources.iter().map(|resource| resource.partitions).sum(),
            resources: drawn
                .iter()
                .filter_map(|resource| ResourcePanel::new(resource, outcome.seconds))
                .collect(),
        }
    };
    let row = |model| {
        let contrast = collection.contrast.as_ref().map(|contrast| panel(contrast, model, false));
        [Some(panel(&collection.rehearsal, model, true)), contrast]
    };
    [0, 1].into_iter().flat_map(row).flatten().collect()
}

fn has_traffic(outcome: &Outcome) -> bool {
    let mut moments = outcome.resources.iter().flat_map(|resource| &resource.timeline);
    moments.any(|moment| moment.demanded_writes > 0.0 || moment.demanded_reads > 0.0)
}

impl<'a> ResourcePanel<'a> {
    /// None if nothing was asked of it.
    fn new(outcome: &'a ResourceOutcome, seconds: f64) -> Option<Self> {
        let graphs = capacity::graphs(&outcome.timeline, seconds);
        (!graphs.is_empty()).then(|| Self {
            name: &outcome.name,
            partitions: outcome.partitions,
            splits_for_heat: outcome.splits_for_heat,
            throttled_share: outcome.throttled_share,
            usable_share: outcome.usable_share,
            back_pressure_share: outcome.back_pressure_share,
            hottest_keys: &outcome.hottest_keys,
            graphs,
            heat: HeatMap::new(&outcome.heat),
        })
    }
}
