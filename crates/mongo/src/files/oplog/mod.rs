//! The writes that `mongodump --oplog` recorded while it ran. Applying them gives a snapshot at the dump's end.
//!
//! They are applied to the documents as these are read, and not to the target afterwards. So a plan, a copy and a
//! verification all see the same source, and a unique value that moved between documents is not seen twice.

mod commands;
mod update;

use std::collections::HashMap;

use bytes::Bytes;
use dynaport_mql::Namespace;
use dynaport_mql::raw::{Builder, Doc, DocBuf, Value};

use super::frames::DocumentReader;
use super::input::Input;
use crate::catalog::CollectionList;
use crate::timeseries::BUCKETS_PREFIX;
use crate::{Error, Id, RecordLocation};

/// The limit on the oplog entries of the selected collections, which are held in memory.
const MAX_BYTES: usize = 2 << 30;

/// Roughly what an entry takes beside its BSON.
const BYTES_PER_CHANGE: usize = 150;

#[derive(Default)]
pub struct Oplog {
    input: Option<Input>,
    collections: HashMap<Namespace, Overlay>,
}

/// The oplog's changes to one collection's documents.
#[derive(Default)]
pub struct Overlay {
    /// Set if the collection was dropped, so that all it holds now is in the oplog.
    hides_dump: bool,
    documents: HashMap<Id, DocumentChange>,
}

enum DocumentChange {
    /// The updates to apply. The dump may have read the document before, between or after them.
    Updated(Vec<DocBuf>),
    /// The whole document, and the byte offset of the oplog entry that wrote it.
    Written(DocBuf, u64),
    Deleted,
}

/// Reads entries in order.
pub struct OplogReader<'a> {
    input: &'a Input,
    catalog: &'a mut CollectionList,
    collections: HashMap<Namespace, Overlay>,
    /// The entries of transactions that are not committed yet, by session and number.
    undecided: HashMap<Vec<u8>, Vec<DocBuf>>,
    byte: u64,
    bytes_held: usize,
}

impl Oplog {
    /// Reads an `oplog.bson`, and enters in the catalog what it does to collections and indexes.
    pub fn read(input: &Input, catalog: &mut CollectionList) -> Result<Self, Error> {
        let (mut frames, mut replay) = (DocumentReader::open(input)?, OplogReader::new(input, catalog));
        while let Some((entry, location)) = frames.next_document()? {
            replay.take(&entry, location)?;
        }
        Ok(replay.finish())
    }

    pub fn overlay(&self, namespace: &Namespace) -> Option<&Overlay> {
        self.collections.get(namespace)
    }

    pub fn locate(&self, byte: u64) -> Option<String> {
        Some(self.input.as_ref()?.locate(RecordLocation::Byte(byte)))
    }
}

impl Overlay {
    /// A dumped document with its updates applied. `None` if it was deleted, or if the oplog has it whole: then it
    /// comes from [`Self::written`].
    pub fn revise(&self, dumped: Bytes) -> Result<Option<Bytes>, String> {
        // A malformed document is passed on, so that the copy rejects it with a reason.
        let document = Doc::parse(&dumped).ok();
        let fate = document.and_then(|document| self.documents.get(&document.get("_id")?.into()));
        match (fate, document) {
            _ if self.hides_dump => Ok(None),
            (Some(DocumentChange::Updated(updates)), Some(document)) => {
                let apply =
                    |document: DocBuf, change: &DocBuf| update::apply(document.as_doc(), change.as_doc());
                Ok(Some(updates.iter().try_fold(document.into(), apply)?.into_bytes().into()))
            }
            (Some(_), _) => Ok(None),
            (None, _) => Ok(Some(dumped)),
        }
    }

    /// The documents that the oplog has whole, in the same order every time.
    pub fn written(&self) -> impl Iterator<Item = (Bytes, RecordLocation)> {
        let mut written = Vec::from_iter(self.documents.values().filter_map(|fate| match fate {
            DocumentChange::Written(document, byte) => Some((*byte, document.as_bytes())),
            _ => None,
        }));
        written.sort_unstable();
        written.into_iter().map(|(byte, bson)| (Bytes::copy_from_slice(bson), RecordLocation::Oplog(byte)))
    }
}

impl<'a> OplogReader<'a> {
    pub fn new(input: &'a Input, catalog: &'a mut CollectionList) -> Self {
        Self {
            input,
            catalog,
            collections: HashMap::new(),
            undecided: HashMap::new(),
            byte: 0,
            bytes_held: 0,
        }
    }

    pub fn take(&mut self, entry: &[u8], location: RecordLocation) -> Result<(), Error> {
        if let RecordLocation::Byte(byte) = location {
            self.byte = byte;
        }
        let entry = Doc::parse(entry).map_err(|cause| self.input.damaged(location, cause))?;
        self.apply(entry).map_err(|problem| {
            let remedy = "load the dump with `mongorestore --oplogReplay`, and migrate from that server";
            self.input.error(location, format!("the oplog cannot be replayed: {problem}; {remedy}"))
        })
    }

    /// Drops the transactions that had not committed by the end of the dump.
    pub fn finish(self) -> Oplog {
        Oplog { input: Some(self.input.clone()), collections: self.collections }
    }

    fn apply(&mut self, entry: Doc<'_>) -> Result<(), String> {
        let operation = entry.get("op").and_then(Value::as_str).ok_or("an entry has no `op`")?;
        if operation == "n" || operation == "db" {
            return Ok(());
        }
        let namespace = namespace_in(entry, "ns")?;
        let object = entry.get("o").and_then(Value::as_document).ok_or("an entry has no `o`")?;
        match (operation, namespace.collection.as_str()) {
            ("c", _) => self.command(&namespace.database, object, entry),
            ("i", "system.indexes") => self.add_indexes(&namespace_in(object, "ns")?, [object]),
            (_, "system.views") => self.change_view(operation, object),
            _ => self.write(operation, of_buckets(namespace), object, entry),
        }
    }

    fn write(
        &mut self,
        operation: &str,
        namespace: Namespace,
        object: Doc<'_>,
        entry: Doc<'_>,
    ) -> Result<(), String> {
        if !self.catalog.wants(&namespace) {
            return Ok(());
        }
        self.bytes_held += object.as_bytes().len() + BYTES_PER_CHANGE;
        if self.bytes_held > MAX_BYTES {
            return Err("it has over 2 GB of changes to the selected collections".into());
        }
        let named_in =
            if operation == "u" { entry.get("o2").and_then(Value::as_document) } else { Some(object) };
        let id = named_in.and_then(|document| document.get("_id")).ok_or("a write names no `_id`")?;
        // Before 3.2, creating a collection was not logged, so its first insert stands for that.
        if operation == "i" && !self.catalog.has(&namespace) {
            self.catalog.add(namespace.clone(), Default::default());
        }
        let documents = &mut self.collections.entry(namespace).or_default().documents;
        let fate = match (operation, documents.remove(&id.into())) {
            ("d", _) => DocumentChange::Deleted,
            ("i", _) => DocumentChange::Written(object.into(), self.byte),
            ("u", _) if update::is_replacement(object) => {
                DocumentChange::Written(with_id(object, id), self.byte)
            }
            ("u", None) => DocumentChange::Updated(vec![object.into()]),
            ("u", Some(DocumentChange::Updated(mut updates))) => {
                updates.push(object.into());
                DocumentChange::Updated(updates)
            }
            ("u", Some(DocumentChange::Written(document, byte))) => {
                DocumentChange::Written(update::apply(document.as_doc(), object)?, byte)
            }
            ("u", Some(DocumentChange::Deleted)) => DocumentChange::Deleted,
            _ => return Err(format!("the operation `{operation}` is not known")),
        };
        documents.insert(id.into(), fate);
        Ok(())
    }
}

fn namespace_in(document: Doc<'_>, field: &str) -> Result<Namespace, String> {
    let name = document.get(field).and_then(Value::as_str).and_then(|name| name.split_once('.'));
    name.map(|(database, collection)| Namespace::new(database, collection))
        .ok_or_else(|| format!("an entry's `{field}` names no collection"))
}

/// The oplog names a time series by its buckets collection.
fn of_buckets(namespace: Namespace) -> Namespace {
    match namespace.collection.strip_prefix(BUCKETS_PREFIX) {
        Some(series) => Namespace::new(&namespace.database, series),
        None => namespace,
    }
}

/// Old servers logged a replacement as it was sent, perhaps without its `_id`.
fn with_id(document: Doc<'_>, id: Value<'_>) -> DocBuf {
    if document.get("_id").is_some() {
        return document.into();
    }
    let mut whole = Builder::new().with("_id", id);
    whole.extend(document);
    whole.finish()
}
