//! Which plan a command follows: the catalog's, then `--plan`, then a fresh one.

use std::path::{Path, PathBuf};

use dynaport_assess::Assessment;
use dynaport_assess::review::{
    ReviewedPlan, completed, extend, given, has, namespaces, retain, reviewed, write_plan,
};
use dynaport_assess::study::{assess, report_of_migration};
use dynaport_catalog::Catalog;
use dynaport_layout::Table;
use dynaport_layout::plan::{CollectionPlan, Plan, ViewPlan};
use dynaport_mongo::Source;
use dynaport_mql::Namespace;
use dynaport_planner::{Blocker, PlanRequest, file};

use crate::blockers::BlockerUpdate;
use crate::{CopyOptions, Error, Observer};

pub(crate) const CATALOG_PLAN: &str = "the plan in the target's catalog";

/// For a plan that was read from the catalog.
pub(crate) fn compile(plan: &CollectionPlan) -> Result<Table, Error> {
    Table::new(plan).map_err(|invalid| Error::InvalidPlan {
        origin: CATALOG_PLAN.into(),
        problems: vec![invalid.to_string()],
    })
}

/// What a copy of one source goes by.
pub(crate) struct Planned {
    pub tables: Vec<Table>,
    pub views: Vec<ViewPlan>,
    pub refused_queries: BlockerUpdate,
    pub file: Option<PathBuf>,
    pub assessment: Option<Assessment>,
}

pub(crate) fn as_copied(source: &Source, cataloged: &Plan) -> Result<ReviewedPlan, Error> {
    let known = namespaces(cataloged);
    if let Some(unknown) =
        source.collections().iter().find(|collection| !known.contains(&collection.namespace))
    {
        return Err(Error::NotCopied(unknown.namespace.clone()));
    }
    let mut planned = reviewed(source, cataloged, &());
    // An option that cannot be enforced does not keep a finished copy from being compared.
    let unenforced =
        Vec::from_iter(cataloged.collections.iter().filter_map(dynaport_planner::unenforced_blocker));
    planned.blockers.retain(|blocker| !unenforced.contains(blocker));
    Ok(planned.unless_invalid(CATALOG_PLAN)?)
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
    let study = async |brief: PlanRequest| match settings {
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
        let ReviewedPlan { tables, views, .. } = reviewed(source, &plan, observer).unless_invalid(&origin)?;
        let (_, assessment) =
            study(PlanRequest { plan, blockers: blockers.clone(), ..PlanRequest::default() }).await?;
        Blocker::merge(
            &mut blockers,
            assessment.iter().flat_map(|found| found.analysis.refused_queries.clone()),
        );
        blockers.iter().filter(|one| !one.accepted).for_each(|one| observer.warn(&one.to_string()));
        let refused_queries = BlockerUpdate { blockers, is_complete: options.plan.is_some() };
        return Ok(Planned { tables, views, refused_queries, file: options.plan.clone(), assessment });
    }

    let (plan, assessment) = study(completed(plan, source)).await?;
    let analysis = assessment.as_ref().map(|assessment| &assessment.analysis);
    let path = write_plan(&plan, analysis, out, observer)?;
    let ReviewedPlan { tables, views, blockers } = reviewed(source, &plan, observer);
    match analysis.map_or(&blockers, |analysis| &analysis.blockers).clone() {
        blockers if blockers.is_empty() => Ok(Planned {
            tables,
            views,
            refused_queries: BlockerUpdate::default(),
            file: Some(path),
            assessment,
        }),
        blockers => Err(Error::Blocked { plan: path, blockers }),
    }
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
