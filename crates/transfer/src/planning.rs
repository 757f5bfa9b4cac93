//! Which plan a command follows: the catalog's, then `--plan`, then a fresh one.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use dynaport_catalog::Catalog;
use dynaport_layout::Table;
use dynaport_layout::plan::{CollectionPlan, Plan, ViewPlan};
use dynaport_mongo::Source;
use dynaport_mql::Namespace;
use dynaport_planner::analysis::Analysis;
use dynaport_planner::{Blocker, Brief, Settings, design, file, review};

use crate::assess::{REPORT, assess, report_of_migration};
use crate::blockers::BlockerUpdate;
use crate::job::Job;
use crate::{Assessment, CopyOptions, Error, Observer, PlanReport};

pub(crate) const CATALOG_PLAN: &str = "the plan in the target's catalog";

/// For a plan that was read from the catalog.
pub(crate) fn compile(plan: &CollectionPlan) -> Result<Table, Error> {
    Table::new(plan).map_err(|invalid| Error::InvalidPlan {
        origin: CATALOG_PLAN.into(),
        problems: vec![invalid.to_string()],
    })
}

/// The part of a plan that concerns one source.
pub(crate) struct Planned {
    pub tables: Vec<Table>,
    pub views: Vec<ViewPlan>,
    /// Why the plan cannot be carried out.
    pub blockers: Vec<String>,
    pub refused_queries: BlockerUpdate,
    pub file: Option<PathBuf>,
    pub assessment: Option<Assessment>,
}

/// Designs a plan or takes the given one, reports on it, and tries it on the documents. Needs no target.
///
/// The outcome is compared with `today`, the designs that are in use.
pub async fn plan(
    source: &Source,
    given_plan: Option<&Path>,
    today: Plan,
    settings: &Settings,
    out: &Path,
    observer: &dyn Observer,
) -> Result<PlanReport, Error> {
    let (planned, assessment) = match given_plan {
        Some(path) => {
            let brief = Brief { today, ..given(path, source)? };
            let planned = reviewed(source, &brief.plan, Some(path.into()), observer)
                .unless_invalid(&path.display().to_string())?;
            (planned, assess(source, &brief, settings, out.join(REPORT), observer).await?.1)
        }
        None => {
            let brief = Brief { today, ..completed(Plan::default(), source) };
            let (plan, assessment) = assess(source, &brief, settings, out.join(REPORT), observer).await?;
            let path = write(&plan, Some(&assessment.analysis), out, observer)?;
            (reviewed(source, &plan, Some(path), observer), assessment)
        }
    };
    let job = Job::survey(source, planned.tables, out, observer).await?;
    Ok(PlanReport::new(&job, planned.views, planned.file, assessment))
}

pub(crate) fn as_copied(source: &Source, cataloged: &Plan) -> Result<Planned, Error> {
    let known = namespaces(cataloged);
    if let Some(unknown) =
        source.collections().iter().find(|collection| !known.contains(&collection.namespace))
    {
        return Err(Error::NotCopied(unknown.namespace.clone()));
    }
    let mut planned = reviewed(source, cataloged, None, &());
    // An option that cannot be enforced does not keep a finished copy from being compared.
    let unenforced =
        Vec::from_iter(cataloged.collections.iter().filter_map(dynaport_planner::unenforced_blocker));
    planned.blockers.retain(|blocker| !unenforced.contains(blocker));
    planned.unless_invalid(CATALOG_PLAN)
}

/// The catalog decides for the collections that it knows; a target can take more from other sources.
pub(crate) async fn for_copy(
    out: &Path,
    observer: &dyn Observer,
    source: &Source,
    mut plan: Plan,
    options: &CopyOptions,
) -> Result<Planned, Error> {
    if options.start_over {
        retain(&mut plan, |namespace| !has(source, namespace));
    }
    let known = namespaces(&plan);
    let is_resumed = source.collections().iter().all(|collection| known.contains(&collection.namespace));
    // A copy that only goes on is not held up by a reading of the whole source, unless that is asked for.
    let settings = options.study.as_ref().filter(|settings| !is_resumed || !settings.workloads.is_empty());
    let study = async |brief: Brief| match settings {
        Some(settings) => {
            let report = report_of_migration(out, !brief.open.is_empty())?;
            let (plan, assessment) = assess(source, &brief, settings, report, observer).await?;
            Ok::<_, Error>((plan, Some(assessment)))
        }
        None => Ok((brief.plan, None)),
    };

    if is_resumed || options.plan.is_some() {
        let (mut origin, mut blockers) = (CATALOG_PLAN.to_owned(), Vec::new());
        if let Some(path) = &options.plan {
            let given = given(path, source)?;
            adopt(&mut plan, given.plan)
                .map_err(|namespace| Error::OtherPlan { namespace, path: path.clone() })?;
            (origin, blockers) = (path.display().to_string(), given.blockers);
        }
        let planned = reviewed(source, &plan, options.plan.clone(), observer).unless_invalid(&origin)?;
        let (_, assessment) = study(Brief { plan, blockers: blockers.clone(), ..Brief::default() }).await?;
        Blocker::merge(
            &mut blockers,
            assessment.iter().flat_map(|found| found.analysis.refused_queries.clone()),
        );
        blockers.iter().filter(|one| !one.accepted).for_each(|one| observer.warn(&one.to_string()));
        let refused_queries = BlockerUpdate { blockers, is_complete: options.plan.is_some() };
        return Ok(Planned { assessment, refused_queries, ..planned });
    }

    let (plan, assessment) = study(completed(plan, source)).await?;
    let analysis = assessment.as_ref().map(|assessment| &assessment.analysis);
    let path = write(&plan, analysis, out, observer)?;
    let planned = reviewed(source, &plan, Some(path.clone()), observer);
    match analysis.map_or(&planned.blockers, |analysis| &analysis.blockers).clone() {
        blockers if blockers.is_empty() => Ok(Planned { assessment, ..planned }),
        blockers => Err(Error::Blocked { plan: path, blockers }),
    }
}

/// The part of a plan file that concerns the source.
pub(crate) fn given(path: &Path, source: &Source) -> Result<Brief, Error> {
    let wanted: HashSet<_> = source.collections().iter().map(|collection| &collection.namespace).collect();
    let (mut plan, mut blockers) = file::read_with_blockers(path)?;
    retain(&mut plan, |namespace| wanted.contains(namespace));
    blockers.retain(|blocker| wanted.contains(&blocker.namespace));
    Ok(Brief { plan, blockers, ..Brief::default() })
}

/// Once a follower has had the plan, its indexes are the source's, and only the keys must be the file's.
/// The file's blockers replace the catalog's.
pub(crate) async fn resume_with(path: &Path, catalog: &Catalog) -> Result<(), Error> {
    let ((plan, blockers), cataloged) =
        (file::read_with_blockers(path)?, catalog.contents().await?.whole_plan());
    for given in &plan.collections {
        let keys = |plan: &CollectionPlan| {
            (plan.table.clone(), Table::new(plan).ok().map(|table| table.key().clone()))
        };
        if cataloged
            .collections
            .iter()
            .any(|plan| plan.namespace == given.namespace && keys(plan) != keys(given))
        {
            return Err(Error::OtherPlan { namespace: given.namespace.clone(), path: path.into() });
        }
    }
    let namespaces = Vec::from_iter(plan.collections.iter().map(|given| &given.namespace));
    BlockerUpdate { blockers, is_complete: true }.save(catalog, &namespaces).await
}

/// The plan with the default design, left open, for whatever it lacks of the source.
fn completed(mut plan: Plan, source: &Source) -> Brief {
    let known = namespaces(&plan);
    let unknown: Vec<_> =
        source.collections().iter().filter(|collection| !known.contains(&collection.namespace)).collect();
    let fresh = design(&unknown, plan.collections.iter().map(|planned| planned.table.as_str()));
    let open = namespaces(&fresh);
    extend(&mut plan, fresh);
    Brief { plan, open, ..Brief::default() }
}

/// Adds what is new in a given plan. Fails with the first namespace that it would store otherwise.
fn adopt(plan: &mut Plan, mut given: Plan) -> Result<(), Namespace> {
    let known = namespaces(plan);
    let stored = |collection: &CollectionPlan| CollectionPlan { sizing: None, ..collection.clone() };
    let cataloged: Vec<_> = plan.collections.iter().map(stored).collect();
    let tables = given
        .collections
        .iter()
        .filter(|given| !cataloged.contains(&stored(given)))
        .map(|given| &given.namespace);
    let views = given.views.iter().filter(|given| !plan.views.contains(given)).map(|given| &given.namespace);
    if let Some(namespace) = tables.chain(views).find(|namespace| known.contains(namespace)) {
        return Err(namespace.clone());
    }
    retain(&mut given, |namespace| !known.contains(namespace));
    extend(plan, given);
    Ok(())
}

fn has(source: &Source, namespace: &Namespace) -> bool {
    source.collections().iter().any(|collection| collection.namespace == *namespace)
}

impl Planned {
    pub(crate) fn unless_invalid(self, origin: &str) -> Result<Self, Error> {
        if self.blockers.is_empty() {
            Ok(self)
        } else {
            Err(Error::InvalidPlan { origin: origin.into(), problems: self.blockers })
        }
    }
}

pub(crate) fn reviewed(
    source: &Source,
    plan: &Plan,
    file: Option<PathBuf>,
    observer: &dyn Observer,
) -> Planned {
    let review = review(plan, source.collections());
    source.warnings().iter().chain(&review.warnings).for_each(|warning| observer.warn(warning));
    let views = plan.views.iter().filter(|view| has(source, &view.namespace)).cloned().collect();
    Planned {
        tables: review.tables,
        views,
        blockers: review.blockers,
        refused_queries: BlockerUpdate::default(),
        file,
        assessment: None,
    }
}

fn write(
    plan: &Plan,
    analysis: Option<&Analysis>,
    out: &Path,
    observer: &dyn Observer,
) -> Result<PathBuf, Error> {
    let file::Written { path, spared } = file::write(plan, analysis, out)?;
    if let Some(edited) = spared {
        let (edited, fresh) = (edited.display(), path.display());
        observer.warn(&format!(
            "{edited} has your edits, and counts only when passed with --plan; this run's plan is {fresh}"
        ));
    }
    Ok(path)
}

fn namespaces(plan: &Plan) -> HashSet<Namespace> {
    let collections = plan.collections.iter().map(|collection| collection.namespace.clone());
    collections.chain(plan.views.iter().map(|view| view.namespace.clone())).collect()
}

pub(crate) fn retain(plan: &mut Plan, is_kept: impl Fn(&Namespace) -> bool) {
    plan.collections.retain(|collection| is_kept(&collection.namespace));
    plan.views.retain(|view| is_kept(&view.namespace));
}

fn extend(plan: &mut Plan, more: Plan) {
    plan.collections.extend(more.collections);
    plan.views.extend(more.views);
}
