//! Writes the target back out as a mongodump folder.

use std::fs;
use std::path::{Path, PathBuf};

use dynaport_dynamo::Segment;
use dynaport_layout::ItemKey;
use dynaport_layout::plan::CollectionPlan;
use dynaport_mongo::{Collection, CollectionKind, DumpWriter, Selection};
use dynaport_mql::{Namespace, json};
use futures::{StreamExt, TryStreamExt, stream};
use serde::Serialize;

use crate::journal::Journal;
use crate::planning::retain;
use crate::state::{CopyState, Stage};
use crate::{Context, Error, Findings};

/// Marks a folder as an export, and so as safe to replace. `mongorestore` skips it.
const MARKER: &str = ".dynaport-export";

#[derive(Clone, Debug, Serialize)]
pub struct Export {
    pub path: PathBuf,
    pub collections: Vec<Exported>,
    pub views: Vec<Namespace>,
    /// Items that gave no document, each with the reason.
    pub unreadable: Findings<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Exported {
    pub namespace: Namespace,
    pub documents: u64,
    pub bson_bytes: u64,
}

/// Writes `dump` in the output folder. It appears under that name only once it is whole.
pub async fn export_dump(context: &Context, selection: &Selection) -> Result<Export, Error> {
    let catalog = context.catalog().await?;
    let (mut plan, states) = (catalog.plan().await?, catalog.all::<CopyState>().await?);
    retain(&mut plan, |namespace| selection.includes(namespace));
    if plan.collections.is_empty() && plan.views.is_empty() {
        return Err(Error::NothingSelected);
    }
    let mut sizes = Vec::new();
    for collection in &plan.collections {
        let state =
            states.get(&collection.namespace).filter(|state| !matches!(state.stage, Stage::Copying { .. }));
        let state = state.ok_or_else(|| Error::Unfinished(collection.namespace.clone()))?;
        warn_of_gaps(context, &collection.namespace, state);
        sizes.push(state.tally.documents);
        context.require(&collection.namespace, &context.tables(collection)).await?;
    }

    let (path, draft) = (context.out.join("dump"), context.out.join("dump.partial"));
    require_ours(&path)?;
    remove(&draft)?;
    fs::create_dir_all(&draft)
        .and_then(|()| fs::write(draft.join(MARKER), ""))
        .map_err(Error::output(&draft))?;
    let writer = DumpWriter::create(&draft)?;

    context.observer.begin("Exporting", Some(sizes.iter().sum()), 0);
    let mut export =
        Export { path, collections: Vec::new(), views: Vec::new(), unreadable: Findings::default() };
    let mut journal = Journal::replacing(context.out.join("unreadable.jsonl"))?;
    for (collection, size) in plan.collections.iter().zip(sizes) {
        let unreadable = |item| journal.append(&item).map(|()| export.unreadable.note(item));
        export.collections.push(export_collection(context, &writer, collection, size, unreadable).await?);
    }
    journal.sync()?;
    export.unreadable.file = (export.unreadable.count > 0).then_some(journal.path);
    for view in plan.views {
        let options = parse(&view.namespace, &view.options)?;
        writer.collection(&describe(&view.namespace, CollectionKind::View, options, Vec::new()))?.finish()?;
        export.views.push(view.namespace);
    }

    // Two renames, so that a crash leaves no half-deleted dump under the real name.
    let outdated = context.out.join("dump.outdated");
    remove(&outdated)?;
    if export.path.exists() {
        fs::rename(&export.path, &outdated).map_err(Error::output(&export.path))?;
    }
    fs::rename(&draft, &export.path).map_err(Error::output(&export.path))?;
    remove(&outdated).map(|()| export)
}

/// An export may be taken for a backup of the source, so it says where it is known not to be one.
fn warn_of_gaps(context: &Context, namespace: &Namespace, state: &CopyState) {
    let warn = |gap: String| context.observer.warn(&format!("{namespace}: {gap}"));
    if let rejected @ 1.. = state.tally.rejected {
        warn(format!("the copy rejected {rejected} of the source's documents, so the export lacks them"));
    }
    if let Stage::Verified { at, differences: 1.. } = &state.stage {
        warn(format!("it differed from the source when it was verified at {at}"));
    }
}

async fn export_collection(
    context: &Context,
    writer: &DumpWriter,
    plan: &CollectionPlan,
    size: u64,
    mut unreadable: impl FnMut(String) -> Result<(), Error>,
) -> Result<Exported, Error> {
    let namespace = &plan.namespace;
    let options = parse(namespace, plan.options.as_deref().unwrap_or("{}"))?;
    let mut indexes = Vec::new();
    for index in plan.indexes.iter().filter(|index| !index.proposed) {
        let mut spec = parse(namespace, &index.definition)?;
        spec.insert("name", &index.name);
        indexes.push(spec);
    }
    let kind = if options.contains_key("timeseries") {
        CollectionKind::TimeSeries
    } else {
        CollectionKind::Ordinary
    };
    let collection = describe(namespace, kind, options, indexes);
    writer.notes(&collection).iter().for_each(|note| context.observer.warn(note));

    let mut file = writer.collection(&collection)?;
    let mut exported = Exported { namespace: namespace.clone(), documents: 0, bson_bytes: 0 };
    let tables = context.tables(plan);
    let scans = Segment::covering(size).map(|segment| context.dynamo.scan(&tables.main, segment));
    let mut pages = stream::iter(scans).flatten_unordered(None);
    while let Some(page) = pages.try_next().await? {
        for item in &page {
            match context.dynamo.document(&tables, item).await? {
                Some(Ok(bson)) => {
                    file.write(&bson)?;
                    exported.documents += 1;
                    exported.bson_bytes += bson.len() as u64;
                }
                Some(Err(cause)) => {
                    let key = ItemKey::of(item).map(|key| key.to_string()).unwrap_or_default();
                    unreadable(format!("{namespace} ({key}): {cause}"))?;
                }
                None => {}
            }
        }
        context.observer.advance(page.len() as u64);
    }
    file.finish()?;
    Ok(exported)
}

fn describe(
    namespace: &Namespace,
    kind: CollectionKind,
    options: bson::Document,
    indexes: Vec<bson::Document>,
) -> Collection {
    Collection { namespace: namespace.clone(), kind, options, indexes, estimated_documents: None, uuid: None }
}

fn parse(namespace: &Namespace, definition: &str) -> Result<bson::Document, Error> {
    let invalid = |cause: &dyn std::fmt::Display| Error::InvalidPlan {
        origin: crate::planning::CATALOG_PLAN.into(),
        problems: vec![format!("{namespace}: {cause}")],
    };
    let bson = json::parse_document(definition).map_err(|cause| invalid(&cause))?;
    let raw = bson::RawDocumentBuf::from_bytes(bson).map_err(|cause| invalid(&cause))?;
    raw.try_into().map_err(|cause: bson::error::Error| invalid(&cause))
}

/// The folder could be anything, even the dump that the copy was made from.
fn require_ours(folder: &Path) -> Result<(), Error> {
    let is_empty = || fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_none());
    if !folder.exists() || folder.join(MARKER).exists() || is_empty() {
        Ok(())
    } else {
        Err(Error::ForeignFolder(folder.into()))
    }
}

/// Empties the folder before its marker goes, so that a crash cannot make it look like a stranger's.
fn remove(folder: &Path) -> Result<(), Error> {
    require_ours(folder)?;
    if !folder.exists() {
        return Ok(());
    }
    let remove = || {
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            if entry.file_type()?.is_dir() {
                fs::remove_dir_all(entry.path())?;
            }
        }
        fs::remove_dir_all(folder)
    };
    remove().map_err(Error::output(folder))
}
