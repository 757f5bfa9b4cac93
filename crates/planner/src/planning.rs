//! From a source and its workload to a plan and its analysis, with one pass over the data.

use std::collections::HashSet;
use std::path::PathBuf;

use dynaport_layout::Table;
use dynaport_layout::plan::{CollectionPlan, Plan};
use dynaport_mongo::{Range, Slice, Source};
use dynaport_mql::Namespace;

use crate::analysis::{Analysis, Comparison};
use crate::cost::Prices;
use crate::describe::{self, DesignOrigin, RankedDesigns};
use crate::design::with_shards;
use crate::estimate::{Estimate, Statistics};
use crate::profile::{Bursts, Profile, Profiler};
use crate::search::{SearchResult, SearchSpace, can_waive_id};
use crate::workload::{Demand, Workload};
use crate::{Blocker, Error, Waiver, review};

/// What the user says about the application, and about how to report on it.
#[derive(Clone, Debug)]
pub struct Settings {
    /// Paths and URIs.
    pub workloads: Vec<String>,
    /// Multiplies the data and the sustained rates.
    pub scale: f64,
    pub prices: Option<PathBuf>,
    /// Whether hot keys are named by their values.
    pub shows_values: bool,
    pub seed: u64,
    /// The guarantees that a design may go without.
    pub waivers: Vec<Waiver>,
    /// Whether the bill includes a second Region.
    pub has_standby: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            workloads: Vec::new(),
            scale: 1.0,
            prices: None,
            has_standby: false,
            shows_values: false,
            seed: 0,
            waivers: Vec::new(),
        }
    }
}

/// What is decided already, and what is left to the planner.
#[derive(Clone, Debug, Default)]
pub struct PlanRequest {
    pub plan: Plan,
    /// The collections for which `plan` is only the default.
    pub open: HashSet<Namespace>,
    /// Another plan, to be rehearsed beside it.
    pub versus: Plan,
    /// The designs that are in use, to be compared with the outcome.
    pub today: Plan,
    /// The blockers that came with `plan`.
    pub blockers: Vec<Blocker>,
}

#[derive(Debug)]
pub struct PlanResult {
    pub plan: Plan,
    pub analysis: Analysis,
    /// For the collections in the request's `today`.
    pub comparisons: Vec<Comparison>,
    /// What looks like a mistake in the inputs. The analysis has these among its assumptions.
    pub doubts: Vec<String>,
}

/// One collection, as far as it is known before its data is read.
struct CollectionInput<'a> {
    base: &'a CollectionPlan,
    is_open: bool,
    versus: Option<&'a CollectionPlan>,
    today: Option<(Table, SearchSpace)>,
    demand: &'a Demand,
    space: SearchSpace,
}

/// Designs the open collections, and analyses all of the source's. `advance` is told how many documents were read.
pub async fn plan_and_analyse(
    source: &Source,
    request: &PlanRequest,
    settings: &Settings,
    advance: &dyn Fn(u64),
) -> Result<PlanResult, Error> {
    let mut prices = Prices::read(settings.prices.as_deref())?;
    prices.has_standby = settings.has_standby;
    let present: HashSet<_> = source.collections().iter().map(|collection| &collection.namespace).collect();
    let mut in_source = request.plan.clone();
    in_source.collections.retain(|collection| present.contains(&collection.namespace));
    let assumed =
        present.iter().copied().filter(|namespace| source.assumes_database(namespace)).cloned().collect();
    let mut workload = Workload::read(&settings.workloads, &in_source, &assumed, settings.scale).await?;
    let inputs: Vec<_> =
        in_source.collections.iter().map(|base| CollectionInput::new(base, request, &workload)).collect();
    let profiles = profile(source, &inputs, advance).await?;

    let mut plan = request.plan.clone();
    let (mut described, mut comparisons) = (Vec::new(), Vec::new());
    for (input, profile) in inputs.iter().zip(&profiles) {
        let stats = Statistics::new(profile, input.demand, input.space.unique_fields(), settings.scale);
        let Some(ranked) = input.rank_designs(&stats, &prices, &settings.waivers)? else { continue };
        let waived = input.with_each_waiver(&ranked, &stats, &prices, &settings.waivers)?;
        let description = describe::collection(&ranked, &input.space, &waived, settings);
        if let Some((table, space)) = &input.today {
            let today = Estimate::new(table.clone(), &stats, &input.demand.shapes, &prices);
            comparisons.push(describe::compare(&ranked, &description, &today, space));
        }
        if input.is_open
            && let Some(planned) =
                plan.collections.iter_mut().find(|planned| planned.namespace == input.base.namespace)
        {
            *planned = CollectionPlan {
                sizing: Some(description.sizing.clone()),
                ..ranked.chosen().table.plan().clone()
            };
        }
        described.push(description);
    }
    workload.doubts.extend(described.iter().flat_map(|one| one.doubts.clone()));
    let review = review(&plan, source.collections());
    let analysis = describe::analysis(
        source.describe(),
        described,
        &request.blockers,
        &review,
        &workload,
        &prices,
        settings,
    );
    let mut analysis = analysis;
    analysis.verdict.reasons.splice(0..0, comparisons.iter().filter_map(|one| one.payback.clone()));
    Ok(PlanResult { plan, analysis, comparisons, doubts: workload.doubts })
}

impl<'a> CollectionInput<'a> {
    fn new(base: &'a CollectionPlan, request: &'a PlanRequest, workload: &'a Workload) -> Self {
        let demand = &workload.collections[&base.namespace];
        let today = request.today.collections.iter().find(|today| today.namespace == base.namespace);
        Self {
            base,
            today: today.and_then(|today| Some((Table::new(today).ok()?, SearchSpace::new(today, demand)))),
            is_open: request.open.contains(&base.namespace),
            versus: request.versus.collections.iter().find(|versus| versus.namespace == base.namespace),
            demand,
            space: SearchSpace::new(base, demand),
        }
    }

    fn profiler(&self) -> Profiler {
        let mut groups = self.space.groups(self.demand);
        groups.extend(
            self.versus.iter().flat_map(|versus| SearchSpace::new(versus, self.demand).groups(self.demand)),
        );
        groups.extend(self.today.iter().flat_map(|(_, space)| space.groups(self.demand)));
        Profiler::new(self.base, groups, Bursts::as_hinted(&self.demand.hints))
    }

    /// `None` if no table can be made of it, which the review reports.
    fn rank_designs<'f>(
        &self,
        stats: &'f Statistics<'f>,
        prices: &'f Prices,
        waivers: &[Waiver],
    ) -> Result<Option<RankedDesigns<'f>>, Error> {
        let estimate =
            |plan| Some(Estimate::new(Table::new(plan).ok()?, stats, &stats.demand.shapes, prices));
        let alone = |plan| estimate(plan).map(|design| SearchResult { designs: vec![design], tried: 1 });
        let default = CollectionPlan {
            eventual: waivers.contains(&Waiver::Consistency),
            ..with_shards(self.base.clone(), stats.shards_for_load())
        };
        let hints = &self.demand.hints;
        let (basis, found) = if !self.is_open {
            (DesignOrigin::Given, alone(self.base))
        } else if !self.demand.has_evidence() && !hints.pins_anything() {
            (DesignOrigin::Default, alone(&default))
        } else {
            let found = match self.space.search(stats, prices, waivers) {
                Ok(found) => Some(found),
                Err(first_error) if Table::new(self.base).is_ok() => return Err(Error::Pin(first_error)),
                Err(_) => None,
            };
            (if hints.partition_key.is_some() { DesignOrigin::Pinned } else { DesignOrigin::Searched }, found)
        };
        Ok(found.map(|found| RankedDesigns::new(stats, prices, basis, found, self.versus.and_then(estimate))))
    }

    /// The design that each further waiver would lead to. A plan that was given keeps its keys.
    fn with_each_waiver(
        &self,
        ranked: &RankedDesigns<'_>,
        stats: &Statistics<'_>,
        prices: &Prices,
        waivers: &[Waiver],
    ) -> Result<Vec<(Waiver, Estimate)>, Error> {
        let mut designs = Vec::new();
        for waiver in Waiver::ALL {
            let plan = ranked.chosen().table.plan();
            let waived = match waiver {
                Waiver::Id if !plan.index_id || !can_waive_id(stats) => continue,
                Waiver::Id => CollectionPlan { index_id: false, ..plan.clone() },
                Waiver::Consistency if plan.eventual => continue,
                Waiver::Consistency => CollectionPlan { eventual: true, ..plan.clone() },
            };
            let design = if self.is_open {
                let ranked = self.rank_designs(stats, prices, &[waivers, &[waiver]].concat())?;
                ranked.map(|ranked| ranked.chosen().clone())
            } else {
                Table::new(&waived)
                    .ok()
                    .map(|table| Estimate::new(table, stats, &stats.demand.shapes, prices))
            };
            designs.extend(design.map(|design| (waiver, design)));
        }
        Ok(designs)
    }
}

/// Reads each collection whole and in order, since neighbouring documents reveal bursts and runs of one key.
async fn profile(
    source: &Source,
    inputs: &[CollectionInput<'_>],
    advance: &dyn Fn(u64),
) -> Result<Vec<Profile>, Error> {
    let mut profilers: Vec<_> = inputs.iter().map(CollectionInput::profiler).collect();
    let whole = |input: &CollectionInput<'_>| Slice {
        namespace: input.base.namespace.clone(),
        range: Range::default(),
        after: None,
    };
    let mut batches = source.read(inputs.iter().map(whole).collect());
    while let Some(batch) = batches.recv().await.transpose()? {
        batch.records.iter().for_each(|record| profilers[batch.slice].add(&record.bson));
        advance(batch.records.len() as u64);
    }
    Ok(profilers.into_iter().map(Profiler::finish).collect())
}
