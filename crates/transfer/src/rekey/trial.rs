//! `rekey --dry-run`: the cost, the documents in the way, and a rehearsal of the new key beside the old.

use std::path::{Path, PathBuf};

use dynaport_assess::Assessment;
use dynaport_layout::plan::Plan;
use dynaport_mongo::{DumpWriter, Selection, Source};
use dynaport_mql::Namespace;
use dynaport_mql::raw::Doc;
use dynaport_store::rekey::{Rekeyer, Survey, Unfit};
use serde::Serialize;

use super::{Design, FOLDER, RekeyOptions, destinations, of, open_store, write_plan};
use crate::export::as_in_mongodb;
use crate::journal::Journal;
use crate::{Context, Error, Findings};

/// What a new on-demand table takes without warming.
const NEW_TABLE_WRITE_UNITS: u32 = 4000;
/// The rehearsal is of at most so many bytes of each collection. A scan gives whole partition keys.
const REHEARSED_BYTES: usize = 2 << 30;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Trial {
    pub collections: Vec<CollectionTrial>,
    pub unchanged: Vec<Namespace>,
    pub unfit: Findings<UnfitDocument>,
    /// The plan of all the tables that would be in use.
    pub plan: PathBuf,
    pub rehearsal: Option<Assessment>,
}

#[derive(Clone, Debug, Serialize)]
pub struct CollectionTrial {
    pub namespace: Namespace,
    pub table: String,
    #[serde(flatten)]
    pub survey: Survey,
    pub dollars: f64,
    /// Of the copy, at the rate that was given or that a new table takes.
    pub seconds: u64,
}

#[derive(Clone, Debug, Serialize)]
pub struct UnfitDocument {
    pub namespace: Namespace,
    #[serde(flatten)]
    pub unfit: Unfit,
}

impl std::fmt::Display for UnfitDocument {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}: {}", self.namespace, self.unfit.id, self.unfit.reason)
    }
}

/// Reads the collections that would move, and writes nothing to the target.
pub async fn try_rekey(
    context: &Context,
    design: Design<'_>,
    selection: &Selection,
    options: RekeyOptions,
    settings: &dynaport_planner::Settings,
) -> Result<Trial, Error> {
    let (contents, store) = (context.catalog().await?.contents().await?, open_store(context).await?);
    let rate = options.write_units.or(options.warm_write_units).map_or(NEW_TABLE_WRITE_UNITS, u32::from);
    let rekeyer = Rekeyer::new(&store, options, context);
    let (plans, unchanged) = destinations(&rekeyer, &contents, design, selection).await?;
    let (today, mut after) = (contents.existing_plan(), contents.existing_plan());
    for plan in &mut after.collections {
        if let Some(new) = plans.iter().find(|new| new.namespace == plan.namespace) {
            plan.clone_from(new);
        }
    }
    let mut trial = Trial { unchanged, plan: write_plan(context, "new.toml", &after)?, ..Trial::default() };
    let folder = context.out.join(FOLDER);
    let dump = tempfile::tempdir_in(&folder).map_err(Error::output(&folder))?;
    let writer = DumpWriter::create(dump.path())?;
    let mut journal = Journal::replacing(folder.join("unfit.jsonl"))?;
    for plan in &plans {
        let (namespace, mut sample) = (&plan.namespace, writer.collection(&as_in_mongodb(plan)?)?);
        let (mut noted, mut sampled, mut bytes) = (Ok(()), Ok(()), 0);
        let mut each = |found: Result<Doc<'_>, Unfit>| match found {
            Ok(doc) => {
                bytes += doc.as_bytes().len();
                if bytes <= REHEARSED_BYTES && sampled.is_ok() {
                    sampled = sample.write(doc.as_bytes());
                }
            }
            Err(unfit) => {
                let document = UnfitDocument { namespace: namespace.clone(), unfit };
                if noted.is_ok() {
                    noted = journal.append(&document);
                }
                trial.unfit.file = Some(journal.path.clone());
                trial.unfit.note(document);
            }
        };
        let survey = Box::pin(rekeyer.survey(plan, &mut each)).await.map_err(of(namespace))?;
        noted?;
        sampled?;
        sample.finish()?;
        trial.collections.push(CollectionTrial {
            namespace: namespace.clone(),
            table: context.prefix.main(&plan.table),
            dollars: dynaport_planner::price_of_units(settings, survey.read_units, survey.write_units)?,
            seconds: survey.write_units.div_ceil(rate.into()),
            survey,
        });
    }
    journal.sync()?;
    if !plans.is_empty() {
        trial.rehearsal = Some(rehearse(context, dump.path(), (&trial.plan, &today), settings).await?);
    }
    Ok(trial)
}

async fn rehearse(
    context: &Context,
    dump: &Path,
    (new, today): (&Path, &Plan),
    settings: &dynaport_planner::Settings,
) -> Result<Assessment, Error> {
    let source = Source::open(&dump.to_string_lossy(), &Selection::new(&[])).await?;
    let (today, out) = (write_plan(context, "today.toml", today)?, context.out.join(FOLDER));
    Ok(dynaport_assess::rehearse(&source, new, Some(&today), settings, &out, &*context.observer).await?)
}
