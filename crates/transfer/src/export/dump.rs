//! Writes the target back out as a mongodump folder.

use std::path::PathBuf;

use dynaport_dynamo::Segment;
use dynaport_layout::ItemKey;
use dynaport_layout::plan::CollectionPlan;
use dynaport_mongo::{Collection, CollectionKind, DumpWriter, Selection};
use dynaport_mql::{Namespace, json};
use futures::{StreamExt, TryStreamExt, stream};
use serde::Serialize;

use super::folder::DraftFolder;
use super::snapshot::Checksum;
use super::{WholeCollection, selected};
use crate::journal::Journal;
use crate::{Context, Error, Findings};

#[derive(Clone, Debug, Serialize)]
pub struct Export {
    pub path: PathBuf,
    pub collections: Vec<Exported>,
    pub views: Vec<Namespace>,
    /// Items that gave no document, each with the reason.
    pub unreadable: Findings<String>,
    /// The collections that were written to meanwhile. Their files may lack a document, or have it twice.
    pub changed: Vec<Namespace>,
}

impl Export {
    pub fn is_clean(&self) -> bool {
        self.unreadable.count == 0 && self.changed.is_empty()
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Exported {
    pub namespace: Namespace,
    pub documents: u64,
    pub bson_bytes: u64,
}

/// Writes `dump` in the output folder. With a selection, an earlier export's other collections stay.
pub async fn export_dump(context: &Context, selection: &Selection) -> Result<Export, Error> {
    let (whole, views) = selected(context, &context.catalog().await?, selection).await?;
    Box::pin(context.finish_transactions()).await?;
    let draft = DraftFolder::begin(context.out.join("dump"))?;
    let writer = DumpWriter::create(&draft.path)?;

    context.observer.begin("Exporting", Some(whole.iter().map(|whole| whole.size).sum()), 0);
    let (mut collections, mut unreadable) = (Vec::new(), Findings::default());
    let mut journal = Journal::replacing(context.out.join("unreadable.jsonl"))?;
    let mut checksums = vec![Checksum::default(); whole.len()];
    for (WholeCollection { plan, size, .. }, checksum) in whole.iter().zip(&mut checksums) {
        let note = |item| journal.append(&item).map(|()| unreadable.note(item));
        collections.push(export_collection(context, &writer, plan, *size, checksum, note).await?);
    }
    // Only now, so that all the collections are shown to have been as exported at one moment.
    context.observer.begin("Checking for writes", Some(whole.iter().map(|whole| whole.size).sum()), 0);
    let mut changed = Vec::new();
    for (WholeCollection { plan, size, .. }, checksum) in whole.iter().zip(checksums) {
        if !checksum.holds(context, &context.tables(plan).main, *size).await? {
            changed.push(plan.namespace.clone());
        }
    }
    journal.sync()?;
    unreadable.file = (unreadable.count > 0).then_some(journal.path);
    for view in &views {
        let options = parse(&view.namespace, &view.options)?;
        writer.collection(&describe(&view.namespace, CollectionKind::View, options, Vec::new()))?.finish()?;
    }
    let views = views.into_iter().map(|view| view.namespace).collect();
    if !selection.globs().is_empty() {
        draft.keep_other_collections()?;
    }
    Ok(Export { path: draft.publish()?, collections, views, unreadable, changed })
}

async fn export_collection(
    context: &Context,
    writer: &DumpWriter,
    plan: &CollectionPlan,
    size: u64,
    checksum: &mut Checksum,
    mut unreadable: impl FnMut(String) -> Result<(), Error>,
) -> Result<Exported, Error> {
    let namespace = &plan.namespace;
    let collection = as_in_mongodb(plan)?;
    writer.notes(&collection).iter().for_each(|note| context.observer.warn(note));

    let mut file = writer.collection(&collection)?;
    let mut exported = Exported { namespace: namespace.clone(), documents: 0, bson_bytes: 0 };
    let tables = context.tables(plan);
    let scans = Segment::covering(size).map(|segment| context.dynamo.scan(&tables.main, segment));
    let mut pages = stream::iter(scans).flatten_unordered(None);
    while let Some(page) = pages.try_next().await? {
        checksum.add(&page);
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

/// A collection with its options and declared indexes.
pub(crate) fn as_in_mongodb(plan: &CollectionPlan) -> Result<Collection, Error> {
    let namespace = &plan.namespace;
    let options = parse(namespace, plan.options.as_deref().unwrap_or("{}"))?;
    let mut indexes = Vec::new();
    for index in plan.declared_indexes() {
        let mut spec = parse(namespace, index.definition.as_in_mongodb().as_str())?;
        spec.insert("name", &index.name);
        indexes.push(spec);
    }
    let kind = if options.contains_key("timeseries") {
        CollectionKind::TimeSeries
    } else {
        CollectionKind::Ordinary
    };
    Ok(describe(namespace, kind, options, indexes))
}
