//! Files for AWS's managed loaders, and a script that runs them.
//!
//! The catalog is one of the tables, and is loaded last. So a load that has finished is a finished copy to
//! every other command, and one that has not is no copy at all.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use dynaport_catalog::{Contents, CopyInfo, Definition, Expiry, Lifecycle, Origin, Record, Written};
use dynaport_dynamo::{CollectionTables, Host, Segment};
use dynaport_layout::names::Prefix;
use dynaport_layout::plan::ViewPlan;
use dynaport_layout::{Attribute, Item, Observed, Schema, Table};
use dynaport_mongo::{Selection, Source};
use dynaport_mql::Namespace;
use dynaport_template::import::{self, Load};
use futures::{StreamExt, TryStreamExt, stream};
use serde::Serialize;
use serde_json::{Value, json};

use super::folder::DraftFolder;
use super::objects::Objects;
use super::snapshot::Checksum;
use super::{WholeCollection, selected};
use crate::copy::{Destination, Rejects, SourcePosition, changed_since};
use crate::follow::{self, FollowState, starting_at};
use crate::job::{Job, Surveyed};
use crate::observations::Observations;
use crate::state::{Checkpoint, new_copy};
use crate::{Context, CopyOptions, CopyTally, Error, Findings, Observer, Reject, planning};

const FOLDER: &str = "s3";

/// What AWS's loaders take.
const MAX_OBJECTS: u64 = 50_000;
const IMPORT_QUOTA_BYTES: u64 = 1_000_000_000_000;

#[derive(Clone, Debug, Serialize)]
pub struct S3Export {
    pub path: PathBuf,
    pub script: PathBuf,
    /// With the catalog last.
    pub tables: Vec<S3Table>,
    pub rejects: Findings<Reject>,
    /// The collections that were written to while they were read, so that their items may not agree.
    pub changed: Vec<Namespace>,
}

impl S3Export {
    pub fn is_clean(&self) -> bool {
        self.rejects.count == 0 && self.changed.is_empty()
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct S3Table {
    pub name: String,
    pub load: Load,
    pub items: u64,
    pub objects: u64,
    pub json_bytes: u64,
    pub gzip_bytes: u64,
}

/// Writes `s3` in the output folder, from the items that the target holds.
pub async fn export_s3(context: &Context, selection: &Selection) -> Result<S3Export, Error> {
    let catalog = context.catalog().await?;
    let (whole, views) = selected(context, &catalog, selection).await?;
    let mut writer = S3Writer::begin(&context.out, &context.prefix, &*context.observer)?;
    context.observer.begin("Exporting", Some(whole.iter().map(|whole| whole.size).sum()), 0);
    let mut scanned = Vec::new();
    for WholeCollection { plan, lifecycle, size } in whole {
        let table = planning::compile(&plan)?;
        let (tables, mut both) = (context.tables(&plan), writer.objects(&table));
        for (name, objects) in tables.both().into_iter().zip(&mut both) {
            let scans = Segment::covering(size).map(|segment| context.dynamo.scan(name, segment));
            let (mut pages, mut checksum) =
                (stream::iter(scans).flatten_unordered(None), Checksum::default());
            while let Some(page) = pages.try_next().await? {
                checksum.add(&page);
                page.iter().try_for_each(|item| objects.push(item_json(item).to_string().as_bytes()))?;
                context.observer.advance(if *name == tables.main { page.len() as u64 } else { 0 });
            }
            scanned.push((plan.namespace.clone(), name.clone(), size, checksum));
        }
        if catalog.get::<Written>(&plan.namespace).await?.is_some() {
            writer.record(&plan.namespace, &Written {})?;
        }
        // Read after the items, so that it covers them all.
        let observed =
            catalog.definition(&plan.namespace).await?.map(|found| found.observed).unwrap_or_default();
        writer.add(Definition { observed, ..Definition::new(plan, as_loaded(lifecycle)) }, both)?;
    }
    context.observer.begin("Checking for writes", None, 0);
    let mut changed = Vec::new();
    for (namespace, table, size, checksum) in scanned {
        if !changed.contains(&namespace) && !checksum.holds(context, &table, size).await? {
            changed.push(namespace);
        }
    }
    Ok(S3Export { changed, ..writer.finish(&views, Findings::default())? })
}

/// Writes `s3` in the output folder, with the items that a copy would write. Needs no target.
///
/// With a selection to follow, the catalog also notes where in the server's history `follow` is to begin.
pub async fn export_source_to_s3(
    source: &Source,
    plan: Option<&Path>,
    following: Option<&Selection>,
    prefix: &Prefix,
    out: &Path,
    observer: &dyn Observer,
) -> Result<S3Export, Error> {
    let (source, start) = match following {
        Some(selection) => {
            let replica = source.replica().await?;
            let start = starting_at(&replica, selection, replica.position().await?);
            // Listed again now that the position is noted, so that nothing can change unseen.
            (&replica.source(selection).await?, Some(start))
        }
        None => (source, None),
    };
    let is_plain_copy = source.is_live() && start.is_none();
    let start_position = if is_plain_copy { SourcePosition::of(source).await } else { None };
    let options = CopyOptions { plan: plan.map(PathBuf::from), ..CopyOptions::default() };
    let planned = planning::for_copy(out, observer, source, Default::default(), &options).await?;
    let mut writer = S3Writer::begin(out, prefix, observer)?;
    let tables = match &start {
        Some(start) => {
            writer.record(FollowState::NAME, start)?;
            follow::laid_out(source, planned.tables)?
        }
        None => planned.tables,
    };
    let job = Job::survey(source, tables, out, observer).await?;
    let states = job.collections.iter().map(|collection| new_copy(&job, collection, &Host::system().random));
    let states = Vec::from_iter(states);
    let destination = |(collection, state): (&Arc<Surveyed>, &CopyInfo)| Destination {
        target: FOLDER.into(),
        table: prefix.main(&collection.table.plan().table),
        copy: state.id.clone(),
    };
    let mut rejects = Rejects::open(out, job.collections.iter().zip(&states).map(destination).collect())?;

    observer.begin("Exporting", job.expected_documents(), 0);
    let mut rejected = 0;
    for (number, (collection, state)) in job.collections.iter().zip(states).enumerate() {
        let mut both = writer.objects(&collection.table);
        let (tally, observed) = lay_out(&job, number, &mut both, &mut rejects, observer).await?;
        rejected += tally.rejected;
        if let Some(blockers) = planned.refused_queries.of(collection.namespace()) {
            writer.record(collection.namespace(), &blockers)?;
        }
        let copy = CopyInfo { tally, ..state };
        let lifecycle = match start {
            Some(_) => Lifecycle::Following { copy, building: None },
            None => Lifecycle::serving(Origin::Copied(copy)),
        };
        writer.add(
            Definition { observed, ..Definition::new(collection.table.plan().clone(), lifecycle) },
            both,
        )?;
    }
    let mut export = writer.finish(&planned.views, rejects.finish(rejected, observer)?)?;
    if is_plain_copy {
        let exported = Selection::of(job.collections.iter().map(|collection| collection.namespace().clone()));
        export.changed = changed_since(start_position, &exported, true, observer).await;
    }
    Ok(export)
}

/// Where a collection stands in the tables that are loaded from its export. No work is under way on those, no batch
/// can land in them, and DynamoDB's TTL is off.
fn as_loaded(lifecycle: Lifecycle) -> Lifecycle {
    let Some(copy) = lifecycle.copy().cloned() else { return Lifecycle::serving(Origin::Created) };
    // Expiry stays allowed: the application may have written since, so the copy could not be verified again.
    let copy =
        CopyInfo { verification: None, expiry: copy.expiry.min(Expiry::Swept), stalled_until: None, ..copy };
    match lifecycle {
        Lifecycle::Following { .. } => Lifecycle::Following { copy, building: None },
        _ if lifecycle.is_cut_over() => Lifecycle::serving(Origin::CutOver(copy)),
        _ => Lifecycle::serving(Origin::Copied(copy)),
    }
}

async fn lay_out(
    job: &Job,
    number: usize,
    [main, side]: &mut [Objects; 2],
    rejects: &mut Rejects,
    observer: &dyn Observer,
) -> Result<(CopyTally, Observed), Error> {
    let (collection, mut tally) = (&job.collections[number], CopyTally::default());
    let slices = job
        .ranges(collection)
        .await?
        .into_iter()
        .map(|range| collection.slice(Checkpoint { range, after: None }));
    let (mut batches, mut observations) =
        (job.source.read(slices.collect()), Observations::new(&collection.table));
    while let Some(batch) = batches.recv().await.transpose()? {
        for record in &batch.records {
            match collection.store(record) {
                Ok(stored) => {
                    tally += CopyTally::of(&record.bson, &stored);
                    observations.look_at(&collection.table, &record.bson);
                    main.push(stored.item.json())?;
                    crate::job::side_items(&stored).try_for_each(|item| side.push(item.json()))?;
                }
                Err(reason) => {
                    tally += CopyTally::REJECT;
                    let reject = Reject::new(&job.source, collection.namespace(), record, reason);
                    rejects.add(number, &reject, record)?;
                }
            }
        }
        observer.advance(batch.records.len() as u64);
    }
    Ok((tally, observations.seen))
}

/// The export while it is being written.
struct S3Writer<'a> {
    draft: DraftFolder,
    prefix: &'a Prefix,
    observer: &'a dyn Observer,
    tables: Vec<S3Table>,
    catalog: Objects,
}

impl<'a> S3Writer<'a> {
    fn begin(out: &Path, prefix: &'a Prefix, observer: &'a dyn Observer) -> Result<Self, Error> {
        let draft = DraftFolder::begin(out.join(FOLDER))?;
        let catalog = Objects::new(&draft.path, &prefix.catalog(), Schema::SORTED);
        Ok(Self { draft, prefix, observer, tables: Vec::new(), catalog })
    }

    /// For the main table and the side table.
    fn objects(&self, table: &Table) -> [Objects; 2] {
        let CollectionTables { main, side } = CollectionTables::new(self.prefix, &table.plan().table);
        [(main, table.schema()), (side, Schema::SORTED)]
            .map(|(name, schema)| Objects::new(&self.draft.path, &name, schema))
    }

    fn add(&mut self, definition: Definition, both: [Objects; 2]) -> Result<(), Error> {
        for objects in both {
            self.observer.throttle_reason(&format!("shuffling {}", definition.plan.namespace));
            let table = objects.finish()?;
            caveats(&table).for_each(|caveat| self.observer.warn(&format!("table {} {caveat}", table.name)));
            self.tables.push(table);
        }
        self.observer.throttle_reason("");
        self.catalog.push(definition.to_item().json())
    }

    fn record(&mut self, name: impl std::fmt::Display, record: &impl Record) -> Result<(), Error> {
        self.catalog.push(record.to_item(name).json())
    }

    fn finish(mut self, views: &[ViewPlan], rejects: Findings<Reject>) -> Result<S3Export, Error> {
        views.iter().try_for_each(|view| self.catalog.push(Contents::view_item(view).json()))?;
        let loads = Vec::from_iter(self.tables.iter().map(|table| (&*table.name, table.load)));
        // An export of a source has no client to take a clock from, and its id only names a folder.
        let id = dynaport_dynamo::Clock::system().timestamp().strftime("%Y%m%dT%H%M%S%.3fZ").to_string();
        let script = self.draft.path.join(import::SCRIPT);
        fs::write(&script, import::script(&loads, self.prefix, &id)).map_err(Error::output(&script))?;
        self.tables.push(self.catalog.finish()?);
        let path = self.draft.publish()?;
        Ok(S3Export {
            script: path.join(import::SCRIPT),
            path,
            tables: self.tables,
            rejects,
            changed: Vec::new(),
        })
    }
}

fn caveats(table: &S3Table) -> impl Iterator<Item = &'static str> {
    let caveats = [
        (
            table.load == Load::BulkPut,
            "has an LSI, which rules out ImportTable; the script creates it and fills it with StartBulkPutItems",
        ),
        (
            table.load == Load::Import && table.gzip_bytes > IMPORT_QUOTA_BYTES,
            "is over ImportTable's quota of 1 TB in most Regions; if so, change its `import` in the script to `bulk_put`",
        ),
        (table.objects > MAX_OBJECTS, "has more than the 50,000 objects that one load takes; use `copy`"),
    ];
    caveats.into_iter().filter_map(|(applies, caveat)| applies.then_some(caveat))
}

fn item_json(item: &Item) -> Value {
    item.iter().map(|(name, value)| (name, attribute_json(value))).collect()
}

/// dynaport writes no sets, but an SDK may have added one.
fn attribute_json(attribute: &Attribute) -> Value {
    match attribute {
        Attribute::List(members) => json!({ "L": Value::from_iter(members.iter().map(attribute_json)) }),
        Attribute::Map(members) => json!({ "M": item_json(members) }),
        Attribute::Set(members) => {
            let kind = match members.first() {
                Some(Attribute::Number(_)) => "N",
                Some(Attribute::Binary(_)) => "B",
                _ => "S",
            };
            json!({ format!("{kind}S"): Value::from_iter(members.iter().map(|member| json!(member)[kind].take())) })
        }
        scalar => json!(scalar),
    }
}
