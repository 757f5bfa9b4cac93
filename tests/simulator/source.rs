//! A source in memory that a test writes to, with a replica set's unique indexes, cluster time and change stream.

use std::cmp::Ordering;
use std::collections::{BTreeMap, HashSet};
use std::num::NonZeroU32;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use bson::{Document, Timestamp};
use dynaport_mongo::{
    Batch, BatchSender, Change, ChangeStream, Changes, ClusterTime, Collection, CollectionKind, Error, Event,
    FoundDocuments, Id, LiveSource, Position, Range, Record, RecordLocation, Replica, Selection, SliceRead,
    Token,
};
use dynaport_mql::raw::{DocBuf, OwnedValue, Value};
use dynaport_mql::{Collation, Namespace, order};
use fastrand::Rng;
use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::time::sleep;

/// Batches are small, so that writes come between those of one scan, and split the events of one transaction.
const MAX_BATCH: usize = 8;
const MAX_LATENCY_MILLIS: u64 = 4;
/// How long a change stream waits for an event before it answers with none.
const IDLE_WAIT: Duration = Duration::from_millis(100);

/// One database. Clones share it.
#[derive(Clone)]
pub struct ScriptedSource {
    database: String,
    contents: Arc<Mutex<Contents>>,
}

struct Contents {
    /// By name, each with its documents in the order of their `_id`s.
    collections: BTreeMap<String, (Collection, Vec<DocBuf>)>,
    /// Each event, and the number of the commit that made it.
    oplog: Vec<(u32, Event)>,
    commits: u32,
    rng: Rng,
}

/// Part of a transaction.
pub enum SourceWrite {
    /// Inserts the document, or replaces the one with its `_id`.
    Put(Document),
    /// Deletes the one with this document's `_id`, if there is one.
    Delete(Document),
}

impl ScriptedSource {
    pub fn new(database: &str, seed: u64) -> Self {
        let contents = Contents {
            collections: BTreeMap::new(),
            oplog: Vec::new(),
            commits: 1,
            rng: Rng::with_seed(seed),
        };
        Self { database: database.into(), contents: Arc::new(contents.into()) }
    }

    pub fn replica(&self) -> Replica {
        Replica::new(self.clone())
    }

    /// Creates the collection if need be, and edits its index specifications.
    pub fn define(&self, name: &str, edit_indexes: impl FnOnce(&mut Vec<Document>)) {
        let (namespace, mut contents) = (Namespace::new(&self.database, name), self.contents());
        let new = Collection {
            namespace: namespace.clone(),
            kind: CollectionKind::Ordinary,
            options: Document::new(),
            indexes: Vec::new(),
            estimated_documents: None,
            uuid: Some(format!("{:032x}", contents.rng.u128(..))),
        };
        let indexes = &mut contents.collections.entry(name.into()).or_insert((new, Vec::new())).0.indexes;
        let before = indexes.clone();
        edit_indexes(indexes);
        let changed =
            before.iter().chain(&*indexes).filter(|index| before.contains(index) != indexes.contains(index));
        let indexes = changed.map(|index| index.get_str("name").unwrap().to_owned()).collect();
        contents.commit(&namespace, vec![Change::Definition { indexes }]);
    }

    /// Applies all of the writes at one moment, or none if a unique index would be violated. Says which.
    pub fn write(&self, name: &str, writes: Vec<SourceWrite>) -> bool {
        let mut contents = self.contents();
        let (collection, stored) = contents.collections.get_mut(name).unwrap();
        let (mut documents, mut changes) = (stored.clone(), Vec::new());
        for write in writes {
            let (SourceWrite::Put(document) | SourceWrite::Delete(document)) = &write;
            let document = DocBuf::parse(document.to_vec().unwrap()).unwrap();
            let found = documents.binary_search_by(|other| compare(id_of(other), id_of(&document)));
            let removed = found.ok().map(|at| documents.remove(at));
            changes.extend(removed.iter().map(|removed| Change::Document(id_of(removed).into())));
            if let SourceWrite::Put(_) = write {
                let is_replacement = removed.is_some_and(|removed| id_of(&removed) == id_of(&document));
                changes.extend((!is_replacement).then(|| Change::Document(id_of(&document).into())));
                documents.insert(found.unwrap_or_else(|at| at), document);
            }
        }
        if collection.indexes.iter().any(|index| violates(index, &documents)) {
            return false;
        }
        *stored = documents;
        let namespace = collection.namespace.clone();
        contents.commit(&namespace, changes);
        true
    }

    /// Each collection's documents, in the order of their `_id`s.
    pub fn documents(&self) -> BTreeMap<Namespace, Vec<DocBuf>> {
        let contents = self.contents();
        contents
            .collections
            .values()
            .map(|(collection, documents)| (collection.namespace.clone(), documents.clone()))
            .collect()
    }

    /// The document with the same `_id` as this one.
    pub fn get(&self, name: &str, like: &Document) -> Option<Document> {
        let (like, contents) = (DocBuf::parse(like.to_vec().unwrap()).unwrap(), self.contents());
        let found =
            contents.collections[name].1.iter().find(|it| compare(id_of(it), id_of(&like)).is_eq())?;
        Some(Document::from_reader(found.as_bytes()).unwrap())
    }

    fn contents(&self) -> MutexGuard<'_, Contents> {
        self.contents.lock().unwrap()
    }

    /// A round trip. The answer may be out of date by the time that it arrives.
    async fn ask<T>(&self, answer: impl FnOnce(&mut Contents) -> T) -> Result<T, Error> {
        let [going, returning] = [(); 2].map(|()| self.contents().rng.u64(1..=MAX_LATENCY_MILLIS));
        sleep(Duration::from_millis(going)).await;
        let answer = answer(&mut self.contents());
        sleep(Duration::from_millis(returning)).await;
        Ok(answer)
    }
}

impl Contents {
    fn commit(&mut self, namespace: &Namespace, changes: Vec<Change>) {
        self.commits += 1;
        let events =
            changes.into_iter().map(|change| (self.commits, Event { namespace: namespace.clone(), change }));
        self.oplog.extend(events);
    }

    fn documents(&self, namespace: &Namespace) -> &[DocBuf] {
        self.collections.get(&namespace.collection).map_or(&[], |(_, documents)| documents)
    }

    /// The position after so many events.
    fn token(&self, events: usize) -> Token {
        let commit = if events == self.oplog.len() { self.commits } else { self.oplog[events - 1].0 };
        format!("82{:08X}{commit:08X}{events:08X}", super::START.as_secs()).try_into().unwrap()
    }
}

impl LiveSource for ScriptedSource {
    fn describe(&self) -> &str {
        "a scripted source"
    }

    fn database(&self) -> Option<&str> {
        Some(&self.database)
    }

    fn cap_reads(&self, _: NonZeroU32) {}

    fn collections<'a>(&'a self, selection: &'a Selection) -> BoxFuture<'a, Result<Vec<Collection>, Error>> {
        let counted = |(collection, documents): &(Collection, Vec<DocBuf>)| Collection {
            estimated_documents: Some(documents.len() as u64),
            ..collection.clone()
        };
        let list = move |contents: &mut Contents| {
            contents
                .collections
                .values()
                .map(counted)
                .filter(|it| selection.includes(&it.namespace))
                .collect()
        };
        self.ask(list).boxed()
    }

    fn split<'a>(
        &'a self,
        collection: &'a Collection,
        max: usize,
    ) -> BoxFuture<'a, Result<Vec<Range>, Error>> {
        let split = move |contents: &mut Contents| {
            let step = contents.rng.usize(MAX_BATCH..4 * MAX_BATCH);
            let cuts = contents.documents(&collection.namespace).iter().step_by(step).skip(1).take(max - 1);
            Range::between(cuts.map(|document| id_of(document).into()).collect())
        };
        self.ask(split).boxed()
    }

    fn read<'a>(
        &'a self,
        reads: Vec<SliceRead<'a>>,
        sender: &'a BatchSender,
    ) -> BoxFuture<'a, Result<(), Error>> {
        Box::pin(async move {
            for SliceRead { index, slice, .. } in reads {
                let (mut after, mut is_last) = (slice.after.clone(), false);
                while !is_last {
                    let next = |contents: &mut Contents| {
                        let limit = contents.rng.usize(1..=MAX_BATCH);
                        let left = contents.documents(&slice.namespace).iter();
                        left.filter(|it| is_unread(id_of(it), &slice.range, after.as_ref()))
                            .take(limit)
                            .map(record)
                            .collect()
                    };
                    let records: Vec<Record> = self.ask(next).await?;
                    (after, is_last) = (records.last().map(|last| last.position.clone()), records.is_empty());
                    // If the receiver is gone, the whole read is being cancelled.
                    let _ = sender.send(Ok(Batch { slice: index, records, is_last })).await;
                }
            }
            Ok(())
        })
    }

    fn lookup<'a>(
        &'a self,
        namespace: &'a Namespace,
        ids: &'a [OwnedValue],
    ) -> BoxFuture<'a, Result<FoundDocuments, Error>> {
        let is_wanted = |it: &&DocBuf| ids.iter().any(|id| compare(id.as_value(), id_of(it)).is_eq());
        let find = move |contents: &mut Contents| FoundDocuments {
            documents: contents.documents(namespace).iter().filter(is_wanted).cloned().collect(),
            is_complete: true,
        };
        self.ask(find).boxed()
    }

    fn now(&self) -> BoxFuture<'_, Result<ClusterTime, Error>> {
        self.ask(|contents| {
            Timestamp { time: super::START.as_secs() as u32, increment: contents.commits }.into()
        })
        .boxed()
    }

    fn position(&self) -> BoxFuture<'_, Result<Token, Error>> {
        self.ask(|contents| contents.token(contents.oplog.len())).boxed()
    }

    fn feed(&self, selection: &Selection, after: &Token) -> Box<dyn ChangeStream> {
        let token = String::from(after.clone());
        let read = usize::from_str_radix(&token[token.len() - 8..], 16).unwrap();
        Box::new(ScriptedStream { source: self.clone(), selection: selection.clone(), read })
    }
}

struct ScriptedStream {
    source: ScriptedSource,
    selection: Selection,
    /// How many events of the oplog it has given.
    read: usize,
}

impl ChangeStream for ScriptedStream {
    fn next(&mut self) -> BoxFuture<'_, Result<Changes, Error>> {
        Box::pin(async {
            if self.read == self.source.contents().oplog.len() {
                sleep(IDLE_WAIT).await;
            }
            let read = self.read;
            let batch = |contents: &mut Contents| {
                let end = contents.oplog.len().min(read + contents.rng.usize(1..=8 * MAX_BATCH));
                let events = Vec::from_iter(contents.oplog[read..end].iter().map(|(_, event)| event.clone()));
                (events, contents.token(end), end < contents.oplog.len())
            };
            let (mut events, position, is_full) = self.source.ask(batch).await?;
            let is_drained = events.is_empty();
            self.read += events.len();
            events.retain(|event| self.selection.includes(&event.namespace));
            Ok(Changes::new(events, position, is_full, is_drained))
        })
    }
}

fn id_of(document: &DocBuf) -> Value<'_> {
    document.as_doc().get("_id").unwrap()
}

fn compare(a: Value<'_>, b: Value<'_>) -> Ordering {
    order::compare(a, b, &Collation::SIMPLE)
}

fn record(document: &DocBuf) -> Record {
    let position = Position::Id(id_of(document).into());
    Record {
        bson: document.as_bytes().to_vec().into(),
        position,
        location: RecordLocation::Server,
        number: 0,
    }
}

fn is_unread(id: Value<'_>, range: &Range, after: Option<&Position>) -> bool {
    let (versus, (min, max)) = (|bound: &Id| compare(id, bound.value().unwrap()), range.ids());
    min.is_none_or(|min| versus(min).is_ge())
        && max.is_none_or(|max| versus(max).is_lt())
        && after.is_none_or(|after| matches!(after, Position::Id(after) if versus(after).is_gt()))
}

/// Unique values are compared by type and bytes, and a document that lacks one is left out, as by a sparse index.
fn violates(index: &Document, documents: &[DocBuf]) -> bool {
    let key = |document: &DocBuf| -> Option<Vec<Id>> {
        index
            .get_document("key")
            .unwrap()
            .keys()
            .map(|field| document.as_doc().get(field).map(Id::from))
            .collect()
    };
    let mut seen = HashSet::new();
    index.get_bool("unique").unwrap_or(false) && !documents.iter().filter_map(key).all(|key| seen.insert(key))
}
