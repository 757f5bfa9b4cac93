//! Estimates in words and figures: everything that goes into an [`Analysis`].

mod comparison;
mod design;
mod doubts;
mod indexes;
mod reasons;
mod savings;
mod shapes;
mod verdict;

use dynaport_layout::plan::Sizing;
use dynaport_query::route::Via;

pub(crate) use comparison::compare;

use crate::analysis::{Analysis, CollectionAnalysis, CollectionSaving, Fit, Rehearsal, RunnerUp};
use crate::cost::{Consumption, Prices};
use crate::estimate::{Breach, Estimate, Facts};
use crate::scenario::Staged;
use crate::search::{Criterion, Found, closest_first, rank};
use crate::workload::Workload;
use crate::{Blocker, Review, Settings, Waiver};

const RUNNERS_UP: usize = 4;

/// Who chose a design.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Basis {
    /// A plan file or the catalog.
    Given,
    /// Nobody, for lack of evidence.
    Default,
    /// The user chose the key, and the search the rest.
    Pinned,
    Searched,
}

/// One collection's designs, ranked.
pub(crate) struct Judged<'a> {
    facts: &'a Facts<'a>,
    prices: &'a Prices,
    basis: Basis,
    found: Found,
    winner: usize,
    fell_on: Vec<Option<Criterion>>,
    /// The design that the user wants to compare with.
    rival: Option<Estimate>,
}

pub(crate) struct Described {
    pub sizing: Sizing,
    pub doubts: Vec<String>,
    analysis: CollectionAnalysis,
    consumption: Consumption,
    blockers: Vec<Blocker>,
    savings: Vec<(Waiver, CollectionSaving)>,
    differences: Vec<String>,
    concerns: Vec<(Fit, String)>,
}

impl<'a> Judged<'a> {
    pub fn new(
        facts: &'a Facts<'a>,
        prices: &'a Prices,
        basis: Basis,
        found: Found,
        rival: Option<Estimate>,
    ) -> Self {
        let (winner, fell_on) = rank(&found.designs);
        Self { facts, prices, basis, found, winner, fell_on, rival }
    }

    pub fn chosen(&self) -> &Estimate {
        &self.found.designs[self.winner]
    }

    /// The first key to be tried that would be hot. It is usually the one that a person would try first too.
    fn hot_design(&self) -> Option<usize> {
        let is_hot = |design: &Estimate| {
            design.breaches.iter().any(|breach| matches!(breach, Breach::HotKey { via: Via::Table, .. }))
        };
        self.found.designs.iter().position(is_hot).filter(|_| !is_hot(self.chosen()))
    }

    /// The closest losers, one for each partition key, and always the default key and a hot one.
    fn runners_up(&self) -> Vec<RunnerUp> {
        let designs = &self.found.designs;
        let key = |at: usize| &designs[at].table.key().partition;
        let mut shown = vec![self.winner];
        let instructive = self.hot_design().into_iter().chain([0]);
        let order = closest_first(designs, &self.fell_on);
        for at in instructive.chain(order.iter().copied()) {
            if shown.len() <= RUNNERS_UP && shown.iter().all(|&other| key(other) != key(at)) {
                shown.push(at);
            }
        }
        let runner_up = |&at: &usize| RunnerUp {
            design: design::summary(&designs[at], self.facts),
            lost_because: reasons::lost(self, &designs[at], self.fell_on[at]),
        };
        order.iter().filter(|at| shown[1..].contains(at)).map(runner_up).collect()
    }
}

/// `waived` has the design that each further waiver would lead to.
pub(crate) fn collection(
    judged: &Judged<'_>,
    waived: &[(Waiver, Estimate)],
    settings: &Settings,
) -> Described {
    let (facts, chosen) = (judged.facts, judged.chosen());
    let rehearse = |design: &Estimate, staged: &Staged<'_>| Rehearsal {
        design: design::summary(design, facts),
        load: staged.load(),
        workload: staged.workload(),
    };
    let contrast = judged.rival.as_ref().or(judged.hot_design().map(|at| &judged.found.designs[at]));
    let staged = Staged::new(chosen, facts, settings);
    let (plan, consumption) = (chosen.table.plan(), staged.consumption());
    let analysis = CollectionAnalysis {
        namespace: plan.namespace.clone(),
        table: plan.table.clone(),
        documents: if facts.is_nominal() { 0.0 } else { facts.documents },
        item_bytes: chosen.item_bytes(facts),
        design: design::summary(chosen, facts),
        reasons: reasons::won(judged),
        designs_tried: judged.found.tried,
        runners_up: judged.runners_up(),
        indexes: indexes::all(judged),
        fields: design::fields(facts),
        shapes: shapes::all(judged),
        cost: judged.prices.cost(&consumption),
        rehearsal: rehearse(chosen, &staged),
        contrast: contrast.map(|design| rehearse(design, &Staged::new(design, facts, settings))),
    };
    let named = |text: String| format!("{}: {text}", plan.namespace);
    Described {
        sizing: staged.sizing(),
        doubts: doubts::all(judged).into_iter().map(named).collect(),
        blockers: facts.demand.refused.iter().map(|refused| Blocker::new(&plan.namespace, refused)).collect(),
        savings: waived
            .iter()
            .filter_map(|(waiver, design)| Some((*waiver, savings::of_collection(judged, design)?)))
            .collect(),
        differences: design::differences(chosen).into_iter().map(named).collect(),
        concerns: verdict::concerns(judged, &analysis)
            .into_iter()
            .map(|(fit, text)| (fit, named(text)))
            .collect(),
        analysis,
        consumption,
    }
}

pub(crate) fn analysis(
    source: &str,
    described: Vec<Described>,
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
        cost: prices.cost(&described.iter().map(|one| one.consumption).sum()),
        savings: savings::all(&described),
        collections: described.into_iter().map(|one| one.analysis).collect(),
    }
}
