//! Estimates in words and figures: everything that goes into an [`Analysis`].

mod comparison;
mod design;
mod doubts;
mod indexes;
mod reasons;
mod remedies;
mod savings;
mod shapes;
mod verdict;

use dynaport_layout::plan::Sizing;
use dynaport_query::route::Via;

pub(crate) use comparison::compare;

use crate::analysis::{Analysis, CollectionAnalysis, CollectionSaving, Fit, Rehearsal, RunnerUp};
use crate::cost::{Consumption, Prices};
use crate::estimate::{Estimate, LimitViolation, Statistics};
use crate::scenario::DesignScenario;
use crate::search::{Criterion, SearchResult, SearchSpace, closest_first, rank};
use crate::workload::Workload;
use crate::{Blocker, Review, Settings, Waiver};

const RUNNERS_UP: usize = 4;

/// Who chose a design.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum DesignOrigin {
    /// A plan file or the catalog.
    Given,
    /// The default design, used for lack of evidence.
    Default,
    /// The user chose the key, and the search the rest.
    Pinned,
    Searched,
}

/// One collection's designs, ranked.
pub(crate) struct RankedDesigns<'a> {
    stats: &'a Statistics<'a>,
    prices: &'a Prices,
    basis: DesignOrigin,
    found: SearchResult,
    winner: usize,
    eliminated_by: Vec<Option<Criterion>>,
    /// The design that the user wants to compare with.
    versus: Option<Estimate>,
}

pub(crate) struct CollectionDescription {
    pub sizing: Sizing,
    pub doubts: Vec<String>,
    analysis: CollectionAnalysis,
    consumption: Consumption,
    blockers: Vec<Blocker>,
    savings: Vec<(Waiver, CollectionSaving)>,
    differences: Vec<String>,
    concerns: Vec<(Fit, String)>,
}

impl<'a> RankedDesigns<'a> {
    pub fn new(
        stats: &'a Statistics<'a>,
        prices: &'a Prices,
        basis: DesignOrigin,
        found: SearchResult,
        versus: Option<Estimate>,
    ) -> Self {
        let (winner, eliminated_by) = rank(&found.designs);
        Self { stats, prices, basis, found, winner, eliminated_by, versus }
    }

    pub fn chosen(&self) -> &Estimate {
        &self.found.designs[self.winner]
    }

    /// The first design tried whose table key is hot, unless the chosen one is hot too. A person would usually try
    /// it first.
    fn hot_design(&self) -> Option<usize> {
        let is_hot = |design: &Estimate| {
            design
                .violations
                .iter()
                .any(|violation| matches!(violation, LimitViolation::HotKey { via: Via::Table, .. }))
        };
        self.found.designs.iter().position(is_hot).filter(|_| !is_hot(self.chosen()))
    }

    /// The closest losers, one for each partition key, and always the default key and a hot one.
    fn runners_up(&self) -> Vec<RunnerUp> {
        let designs = &self.found.designs;
        let key = |at: usize| &designs[at].table.key().partition;
        let mut shown = vec![self.winner];
        let instructive = self.hot_design().into_iter().chain([0]);
        let order = closest_first(designs, &self.eliminated_by);
        for at in instructive.chain(order.iter().copied()) {
            if shown.len() <= RUNNERS_UP && shown.iter().all(|&other| key(other) != key(at)) {
                shown.push(at);
            }
        }
        let runner_up = |&at: &usize| RunnerUp {
            design: design::summary(&designs[at], self.stats),
            lost_because: reasons::lost(self, &designs[at], self.eliminated_by[at]),
        };
        order.iter().filter(|at| shown[1..].contains(at)).map(runner_up).collect()
    }
}

/// `waived` has the design that each further waiver would lead to.
pub(crate) fn collection(
    ranked: &RankedDesigns<'_>,
    space: &SearchSpace,
    waived: &[(Waiver, Estimate)],
    settings: &Settings,
) -> CollectionDescription {
    let (stats, chosen) = (ranked.stats, ranked.chosen());
    let rehearse = |design: &Estimate, simulation: &DesignScenario<'_>| Rehearsal {
        design: design::summary(design, stats),
        load: simulation.load(),
        workload: simulation.workload(),
    };
    let contrast = ranked.versus.as_ref().or(ranked.hot_design().map(|at| &ranked.found.designs[at]));
    let simulation = DesignScenario::new(chosen, stats, settings);
    let (plan, consumption) = (chosen.table.plan(), simulation.consumption());
    let analysis = CollectionAnalysis {
        namespace: plan.namespace.clone(),
        table: plan.table.clone(),
        documents: if stats.is_nominal() { 0.0 } else { stats.documents },
        item_bytes: chosen.item_bytes(stats),
        design: design::summary(chosen, stats),
        reasons: reasons::won(ranked),
        designs_tried: ranked.found.tried,
        runners_up: ranked.runners_up(),
        indexes: indexes::all(ranked),
        fields: design::fields(stats),
        shapes: shapes::all(ranked, |at| remedies::best(ranked, space, waived, at)),
        cost: ranked.prices.cost(&consumption),
        rehearsal: rehearse(chosen, &simulation),
        contrast: contrast.map(|design| rehearse(design, &DesignScenario::new(design, stats, settings))),
    };
    let named = |text: String| format!("{}: {text}", plan.namespace);
    CollectionDescription {
        sizing: simulation.sizing(),
        doubts: doubts::all(ranked).into_iter().map(named).collect(),
        blockers: stats.demand.refused.iter().map(|refused| Blocker::new(&plan.namespace, refused)).collect(),
        savings: waived
            .iter()
            .filter_map(|(waiver, design)| Some((*waiver, savings::of_collection(ranked, design)?)))
            .collect(),
        differences: design::differences(chosen).into_iter().map(named).collect(),
        concerns: verdict::concerns(ranked, &analysis)
            .into_iter()
            .map(|(fit, text)| (fit, named(text)))
            .collect(),
        analysis,
        consumption,
    }
}

pub(crate) fn analysis(
    source: &str,
    described: Vec<CollectionDescription>,
    listed: &[Blocker],
    review: &Review,
    workload: &Workload,
    prices: &Prices,
    settings: &Settings,
) -> Analysis {
    let mut refused_queries = listed.to_vec();
    Blocker::merge(&mut refused_queries, described.iter().flat_map(|one| one.blockers.clone()));
    let refused = |accepted: bool| {
        refused_queries.iter().filter(move |blocker| blocker.accepted == accepted).map(Blocker::to_string)
    };
    let blockers = Vec::from_iter(review.blockers.iter().cloned().chain(refused(false)));
    let differences = review.warnings.iter().chain(described.iter().flat_map(|one| &one.differences));
    let differences = differences.cloned().chain(refused(true)).collect();
    Analysis {
        source: source.into(),
        scale: settings.scale,
        shows_values: settings.shows_values,
        verdict: verdict::overall(&described, blockers.len()),
        blockers,
        refused_queries,
        differences,
        evidence: workload.evidence.clone(),
        written_workloads: workload.written.clone(),
        assumptions: [&workload.doubts[..], &workload.assumptions].concat(),
        prices: prices.name.clone(),
        cost: prices.cost_with_gateway(&described.iter().map(|one| one.consumption).sum()),
        savings: savings::all(&described),
        collections: described.into_iter().map(|one| one.analysis).collect(),
    }
}
