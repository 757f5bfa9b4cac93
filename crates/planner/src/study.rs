//! From a source and its workload to a plan and its analysis, with one pass over the data.

use std::collections::HashSet;
use std::path::PathBuf;

use dynaport_layout::Table;
use dynaport_layout::plan::{CollectionPlan, Plan};
use dynaport_mongo::{Range, Slice, Source};
use dynaport_mql::Namespace;

use crate::analysis::{Analysis, Comparison};
use crate::cost::Prices;
use crate::describe::{self, Basis, Judged};
use crate::estimate::{Estimate, Facts};
use crate::profile::{Bursts, Profile, Profiler};
use crate::search::{Found, Space, can_waive_id};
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
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            workloads: Vec::new(),
            scale: 1.0,
            prices: None,
            shows_values: false,
            seed: 0,
            waivers: Vec::new(),
        }
    }
}

/// What is decided already, and what is left to the planner.
#[derive(Clone, Debug, Default)]
pub struct Brief {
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
pub struct Study {
    pub plan: Plan,
    pub analysis: Analysis,
    /// For the collections of the brief's `today`.
    pub comparisons: Vec<Comparison>,
    /// What looks like a mistake in the inputs. The analysis has these among its assumptions.
    pub doubts: Vec<String>,
}

/// One collection, as far as it is known before its data is read.
struct Subject<'a> {
    base: &'a CollectionPlan,
    is_open: bool,
    rival: Option<&'a CollectionPlan>,
    today: Option<(Table, Space)>,
    demand: &'a Demand,
    space: Space,
}

/// Designs the open collections and judges all of the source's. `advance` hears of the documents read.
pub async fn study(
    source: &Source,
    brief: &Brief,
    settings: &Settings,
    advance: &dyn Fn(u64),
) -> Result<Study, Error> {
    let prices = Prices::read(settings.prices.as_deref())?;
    let present: HashSet<_> = source.collections().iter().map(|collection| &collection.namespace).collect();
    let mut in_source = brief.plan.clone();
    in_source.collections.retain(|collection| present.contains(&collection.namespace));
    let mut workload = Workload::read(&settings.workloads, &in_source, settings.scale).await?;
    let subjects: Vec<_> =
        in_source.collections.iter().map(|base| Subject::new(base, brief, &workload)).collect();
    let profiles = profile(source, &subjects, advance).await?;

    let mut plan = brief.plan.clone();
    let (mut described, mut comparisons) = (Vec::new(), Vec::new());
    for (subject, profile) in subjects.iter().zip(&profiles) {
        let facts = Facts::new(profile, subject.demand, subject.space.unique_fields(), settings.scale);
        let Some(judged) = subject.judge(&facts, &prices, &settings.waivers)? else { continue };
        let waived = subject.with_each_waiver(&judged, &facts, &prices, &settings.waivers)?;
        let description = describe::collection(&judged, &waived, settings);
        if let Some((table, space)) = &subject.today {
            let today = Estimate::new(table.clone(), &facts, &subject.demand.shapes, &prices);
            comparisons.push(describe::compare(&judged, &description, &today, space));
        }
        if subject.is_open
            && let Some(planned) =
                plan.collections.iter_mut().find(|planned| planned.namespace == subject.base.namespace)
        {
            *planned = CollectionPlan {
                sizing: Some(description.sizing.clone()),
                ..judged.chosen().table.plan().clone()
            };
        }
        described.push(description);
    }
    workload.doubts.extend(described.iter().flat_map(|one| one.doubts.clone()));
    let review = review(&plan, source.collections());
    let analysis = describe::analysis(
        source.describe(),
        described,
        &brief.blockers,
        &review,
        &workload,
        &prices,
        settings,
    );
    Ok(Study { plan, analysis, comparisons, doubts: workload.doubts })
}

impl<'a> Subject<'a> {
    fn new(base: &'a CollectionPlan, brief: &'a Brief, workload: &'a Workload) -> Self {
        let demand = &workload.collections[&base.namespace];
        let today = brief.today.collections.iter().find(|today| today.namespace == base.namespace);
        Self {
            base,
            today: today.and_then(|today| Some((Table::new(today).ok()?, Space::new(today, demand)))),
            is_open: brief.open.contains(&base.namespace),
            rival: brief.versus.collections.iter().find(|rival| rival.namespace == base.namespace),
            demand,
            space: Space::new(base, demand),
        }
    }

    fn profiler(&self) -> Profiler {
        let mut groups = self.space.groups(self.demand);
        groups.extend(self.rival.iter().flat_map(|rival| Space::new(rival, self.demand).groups(self.demand)));
        groups.extend(self.today.iter().flat_map(|(_, space)| space.groups(self.demand)));
        Profiler::new(self.base, groups, Bursts::as_hinted(&self.demand.hints))
    }

    /// `None` if no table can be made of it, which the review reports.
    fn judge<'f>(
        &self,
        facts: &'f Facts<'f>,
        prices: &'f Prices,
        waivers: &[Waiver],
    ) -> Result<Option<Judged<'f>>, Error> {
        let estimate =
            |plan| Some(Estimate::new(Table::new(plan).ok()?, facts, &facts.demand.shapes, prices));
        let as_it_stands = || estimate(self.base).map(|design| Found { designs: vec![design], tried: 1 });
        let hints = &self.demand.hints;
        let (basis, found) = if !self.is_open {
            (Basis::Given, as_it_stands())
        } else if !self.demand.has_evidence() && !hints.pins_anything() {
            (Basis::Default, as_it_stands())
        } else {
            let found = match self.space.search(facts, prices, waivers) {
                Ok(found) => Some(found),
                Err(objection) if Table::new(self.base).is_ok() => return Err(Error::Pin(objection)),
                Err(_) => None,
            };
            (if hints.partition_key.is_some() { Basis::Pinned } else { Basis::Searched }, found)
        };
        Ok(found.map(|found| Judged::new(facts, prices, basis, found, self.rival.and_then(estimate))))
    }

    /// The design that each further waiver would lead to. A plan that was given keeps its keys.
    fn with_each_waiver(
        &self,
        judged: &Judged<'_>,
        facts: &Facts<'_>,
        prices: &Prices,
        waivers: &[Waiver],
    ) -> Result<Vec<(Waiver, Estimate)>, Error> {
        let mut designs = Vec::new();
        for waiver in Waiver::ALL {
            let plan = judged.chosen().table.plan();
            let waived = match waiver {
                Waiver::Id if !plan.index_id || !can_waive_id(facts) => continue,
                Waiver::Id => CollectionPlan { index_id: false, ..plan.clone() },
            };
            let design = if self.is_open {
                let judged = self.judge(facts, prices, &[waivers, &[waiver]].concat())?;
                judged.map(|judged| judged.chosen().clone())
            } else {
                Table::new(&waived)
                    .ok()
                    .map(|table| Estimate::new(table, facts, &facts.demand.shapes, prices))
            };
            designs.extend(design.map(|design| (waiver, design)));
        }
        Ok(designs)
    }
}

/// Reads each collection whole and in order, since neighbours tell of bursts and of the load's locality.
async fn profile(
    source: &Source,
    subjects: &[Subject<'_>],
    advance: &dyn Fn(u64),
) -> Result<Vec<Profile>, Error> {
    let mut profilers: Vec<_> = subjects.iter().map(Subject::profiler).collect();
    let whole = |subject: &Subject<'_>| Slice {
        namespace: subject.base.namespace.clone(),
        range: Range::default(),
        after: None,
    };
    let mut batches = source.read(subjects.iter().map(whole).collect());
    while let Some(batch) = batches.recv().await.transpose()? {
        batch.records.iter().for_each(|record| profilers[batch.slice].add(&record.bson));
        advance(batch.records.len() as u64);
    }
    Ok(profilers.into_iter().map(Profiler::finish).collect())
}
