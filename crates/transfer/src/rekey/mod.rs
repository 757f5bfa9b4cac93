//! `rekey`: the store's [`Rekeyer`], run over the collections of a plan.

mod trial;

use std::path::{Path, PathBuf};
use std::time::Duration;

use dynaport_catalog::{Catalog, Contents, Definition, RekeyProgress, Shadow, WayBack, share};
use dynaport_layout::plan::{CollectionPlan, Plan};
use dynaport_mongo::Selection;
use dynaport_mql::Namespace;
pub use dynaport_store::rekey::RekeyOptions;
use dynaport_store::rekey::{RekeyError, RekeyObserver, Rekeyer};
use dynaport_store::{Settings, Store};
use serde::Serialize;
pub use trial::{Trial, try_rekey};

use crate::{Context, Error};

const FOLDER: &str = "rekey";

/// Where the new keys come from.
#[derive(Clone, Copy, Debug)]
pub enum Design<'a> {
    Plan(&'a Path),
    /// That of a collection with no known workload.
    Default,
    /// Those of the re-keys that have been begun, or that a dropped index calls for.
    Begun,
}

/// The result of `rekey`.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Rekey {
    pub collections: Vec<Rekeyed>,
    /// Those that have the wanted key already, or are capped.
    pub unchanged: Vec<Namespace>,
    /// The plan of all the tables in use.
    pub plan: PathBuf,
}

#[derive(Clone, Debug, Serialize)]
pub struct Rekeyed {
    pub namespace: Namespace,
    /// The table that it is in now, and the other.
    pub table: String,
    pub other_table: String,
    /// For how long writes waited, if this process made a switch.
    pub pause_seconds: Option<f64>,
}

#[derive(Clone, Debug, Serialize)]
pub struct RekeyStatus {
    pub namespace: Namespace,
    /// The table that the collection is not in.
    pub other_table: String,
    pub step: Step,
    /// How many have been copied or verified.
    pub documents: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Step {
    Copying,
    /// Copied, and nothing follows the changes: it has yet to begin, or a document has stopped it.
    Stopped,
    Verifying,
    Returning,
    Switched,
    /// Only the other tables are left to delete.
    Ending,
}

/// Moves each selected collection whose key differs from the design's, and keeps its old tables.
pub async fn rekey(
    context: &Context,
    design: Design<'_>,
    selection: &Selection,
    options: RekeyOptions,
) -> Result<Rekey, Error> {
    let (context, store) = &open(context).await?;
    let (rekeyer, catalog) = (Rekeyer::new(store, options, context), context.catalog().await?);
    let (plans, unchanged) = destinations(&rekeyer, &catalog.contents().await?, design, selection).await?;
    for plan in &plans {
        Box::pin(rekeyer.begin(plan)).await.map_err(of(&plan.namespace))?;
    }
    let mut report = Rekey { unchanged, ..Rekey::default() };
    let contents = catalog.contents().await?;
    for (namespace, shadow) in shadows(&contents, selection) {
        let is_planned =
            plans.iter().any(|plan| plan.namespace == namespace) || report.unchanged.contains(&namespace);
        if !is_planned && !matches!(design, Design::Begun) {
            continue;
        } else if report.unchanged.contains(&namespace)
            && !matches!(shadow.as_shadow(), Some(Shadow::Retired { .. }))
        {
            context
                .observer
                .warn(&format!("{namespace} has this key, and a re-key to another is unfinished"));
            continue;
        }
        if !contents.existing().any(|live| live.keying.shadow.as_ref() == Some(&shadow.plan.namespace)) {
            context
                .observer
                .warn(&format!("{namespace} has been dropped or replaced since its re-key began"));
            continue;
        }
        let pause = Box::pin(rekeyer.run(&shadow.plan.namespace)).await.map_err(of(&namespace))?;
        let left = catalog.definition(&shadow.plan.namespace).await?;
        report.unchanged.retain(|other| *other != namespace);
        report
            .collections
            .push(rekeyed(context, &catalog, namespace, &left.as_ref().unwrap_or(shadow).plan, pause).await?);
    }
    if matches!(design, Design::Begun) && report.collections.is_empty() {
        return Err(Error::NoRekey);
    }
    report.plan = write_plan(context, "plan.toml", &catalog.contents().await?.existing_plan())?;
    Ok(report)
}

/// Deletes the tables that the selected collections have left. If it `aborts`, they first return to those that they had.
pub async fn end_rekey(
    context: &Context,
    selection: &Selection,
    options: RekeyOptions,
    aborts: bool,
    discards_writes: bool,
) -> Result<Rekey, Error> {
    let (context, store) = &open(context).await?;
    let (rekeyer, catalog) = (Rekeyer::new(store, options, context), context.catalog().await?);
    let (contents, mut report) = (catalog.contents().await?, Rekey::default());
    for (namespace, shadow) in shadows(&contents, selection) {
        let name = &shadow.plan.namespace;
        let pause = match aborts {
            true => Box::pin(rekeyer.abort(name)).await,
            false => Box::pin(rekeyer.finish(name, discards_writes)).await.map(|()| None),
        };
        let pause = pause.map_err(of(&namespace))?;
        let now = catalog.definition(&namespace).await?;
        if let Some(index) = now.as_ref().and_then(Definition::undeclared_key) {
            context.observer.warn(&format!(
                "{namespace} refuses duplicates in the dropped index {}, until you re-key once more, with no plan",
                index.name
            ));
        }
        let now = now.map(|found| found.plan.table);
        let has_returned = now.as_ref() == Some(&shadow.plan.table);
        let deleted = contents.collections.get(&namespace).filter(|_| has_returned).unwrap_or(shadow);
        report.collections.push(rekeyed(context, &catalog, namespace, &deleted.plan, pause).await?);
    }
    if report.collections.is_empty() {
        return Err(Error::NoRekey);
    }
    report.plan = write_plan(context, "plan.toml", &catalog.contents().await?.existing_plan())?;
    Ok(report)
}

async fn rekeyed(
    context: &Context,
    catalog: &Catalog,
    namespace: Namespace,
    other: &CollectionPlan,
    pause: Option<Duration>,
) -> Result<Rekeyed, Error> {
    if pause.is_some() && catalog.get::<WayBack>(&namespace).await?.is_some() {
        context.observer.warn(&format!(
            "{namespace}: the way back to MongoDB reads another table now, and needs a resync"
        ));
    }
    let table = catalog
        .definition(&namespace)
        .await?
        .filter(Definition::exists)
        .map(|found| context.prefix.main(&found.plan.table));
    Ok(Rekeyed {
        namespace,
        table: table.unwrap_or_default(),
        other_table: context.prefix.main(&other.table),
        pause_seconds: pause.map(|pause| pause.as_secs_f64()),
    })
}

pub(crate) async fn status(
    context: &Context,
    catalog: &Catalog,
    contents: &Contents,
    selection: &Selection,
) -> Result<Vec<RekeyStatus>, Error> {
    let mut all = Vec::new();
    for (namespace, shadow) in shadows(contents, selection) {
        let live = contents.collections.get(&namespace).filter(|live| live.keying.shadow.is_some());
        let step = match (shadow.as_shadow(), live) {
            (Some(Shadow::Filling { is_copied: false, .. }), Some(_)) => Step::Copying,
            (Some(Shadow::Filling { is_return: true, .. }), Some(_)) => Step::Returning,
            (Some(Shadow::Filling { .. }), Some(live)) if live.keying.step.is_none() => Step::Stopped,
            (Some(Shadow::Filling { .. }), Some(_)) => Step::Verifying,
            (Some(Shadow::Retired { is_abandoned: false, .. }), Some(_)) => Step::Switched,
            _ => Step::Ending,
        };
        let parts = share::progress::<RekeyProgress>(catalog, &shadow.plan.namespace).await?;
        let documents = parts.iter().map(|part| part.documents).sum();
        all.push(RekeyStatus {
            namespace,
            other_table: context.prefix.main(&shadow.plan.table),
            step,
            documents,
        });
    }
    Ok(all)
}

/// The store takes no lease among the gateways, so none waits for this process if it stalls.
async fn open(context: &Context) -> Result<(Context, Store), Error> {
    context.catalog().await?;
    let context = context.heeding_epoch().await?;
    context.catalog().await?.upgrade().await?;
    Box::pin(context.finish_transactions()).await?;
    let store = open_store(&context).await?;
    Ok((context, store))
}

async fn open_store(context: &Context) -> Result<Store, Error> {
    let settings = Settings { read_only: true, ..Settings::default() };
    Ok(Store::open(context.dynamo.clone(), context.prefix.clone(), settings).await?)
}

/// The plans of the collections that need new tables, and the names of those that do not.
async fn destinations(
    rekeyer: &Rekeyer<'_>,
    contents: &Contents,
    design: Design<'_>,
    selection: &Selection,
) -> Result<(Vec<CollectionPlan>, Vec<Namespace>), Error> {
    let by_default = |found: &Definition| {
        let CollectionPlan { namespace, table, options, .. } = found.plan.clone();
        CollectionPlan { table, options, ..CollectionPlan::by_id(&namespace, |_| false) }
            .with_default_key()
            .with_implied_expiry()
    };
    let mut wanted = match design {
        Design::Begun => {
            let at_rest = contents.existing().filter(|found| found.keying.shadow.is_none());
            at_rest.filter_map(Definition::freed_plan).collect()
        }
        Design::Default => contents.existing().map(by_default).collect(),
        Design::Plan(path) => {
            let plan = dynaport_planner::file::read(path)?;
            let problems = dynaport_planner::review(&plan, &[]).blockers;
            if !problems.is_empty() {
                return Err(Error::InvalidPlan { origin: path.display().to_string(), problems });
            }
            plan.collections
        }
    };
    wanted.retain(|plan| {
        selection.includes(&plan.namespace)
            && contents.existing().any(|found| found.plan.namespace == plan.namespace)
    });
    if wanted.is_empty() && !matches!(design, Design::Begun) {
        return Err(Error::NothingToRepair);
    }
    let (mut plans, mut unchanged) = (Vec::new(), Vec::new());
    for plan in wanted {
        let options = contents.collections[&plan.namespace].plan.options_document();
        if dynaport_mql::Cap::in_options(options.as_doc()).is_some() {
            unchanged.push(plan.namespace);
            continue;
        }
        match rekeyer.destination(&plan).await.map_err(of(&plan.namespace))? {
            Some(plan) => plans.push(plan),
            None => unchanged.push(plan.namespace),
        }
    }
    Ok((plans, unchanged))
}

/// Each with the name of its collection.
fn shadows<'c>(contents: &'c Contents, selection: &Selection) -> Vec<(Namespace, &'c Definition)> {
    let named =
        contents.collections.values().filter(|found| found.as_shadow().is_some()).filter_map(|shadow| {
            let live =
                contents.existing().find(|live| live.keying.shadow.as_ref() == Some(&shadow.plan.namespace));
            Some((live.map(|live| live.plan.namespace.clone()).or_else(|| shadow.shadowed())?, shadow))
        });
    let mut selected = Vec::from_iter(named.filter(|(namespace, _)| selection.includes(namespace)));
    selected.sort_by(|a, b| a.0.cmp(&b.0));
    selected
}

fn write_plan(context: &Context, name: &str, plan: &Plan) -> Result<PathBuf, Error> {
    let folder = context.out.join(FOLDER);
    let path = folder.join(name);
    let text = dynaport_planner::file::render(plan, None);
    std::fs::create_dir_all(&folder)
        .and_then(|()| std::fs::write(&path, text))
        .map_err(Error::output(&path))?;
    Ok(path)
}

fn of(namespace: &Namespace) -> impl Fn(RekeyError) -> Error {
    |cause| Error::Rekey { namespace: namespace.clone(), cause: cause.into() }
}

impl RekeyObserver for Context {
    fn begin(&self, stage: &'static str, documents: Option<u64>) {
        self.observer.begin(stage, documents, 0);
    }

    fn advance(&self, documents: u64) {
        self.observer.advance(documents);
    }

    fn wait(&self, reason: &str) {
        self.observer.throttle_reason(reason);
    }
}
