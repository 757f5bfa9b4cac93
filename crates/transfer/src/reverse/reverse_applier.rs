//! Makes MongoDB's documents what some items are now.

use std::collections::{BTreeMap, BTreeSet};

use dynaport_assess::id::value_text;
use dynaport_dynamo::limits::MAX_BATCH_GET_KEYS;
use dynaport_dynamo::{CollectionTables, Segment, StreamRecord};
use dynaport_layout::codec::decode;
use dynaport_layout::{Item, ItemKey, Table};
use dynaport_mongo::{Cluster, Edit, LiveSource, Range, Replica, Selection, Slice};
use dynaport_mql::Namespace;
use dynaport_mql::raw::{Doc, DocBuf, OwnedValue, Value};
use futures::TryStreamExt;

use crate::job::id_in;
use crate::{Context, Error, Findings};

/// Documents are written once so many, or so much of them, have been read.
const ROUND_KEYS: usize = 1000;
const ROUND_BYTES: usize = 32 * 1024 * 1024;

/// A duplicate key that remains after so many rounds is real, and not caused by a document that is out of date.
const MAX_ROUNDS: usize = 20;

/// Items' keys, each with the `_id`s of the documents that it has held.
type Named = BTreeMap<ItemKey, Vec<OwnedValue>>;

pub(super) struct ReverseApplier<'a> {
    context: &'a Context,
    replica: &'a Cluster,
    /// With its id map, which is not stored but tells which `_id`s are one.
    table: Table,
    tables: CollectionTables,
    pub written: u64,
    pub deleted: u64,
    /// Set while it only compares. It takes the `_id`s of the documents that it would have written.
    unequal: Option<Findings<String>>,
}

/// One `_id`, on both sides.
struct BothSides {
    id: OwnedValue,
    ours: Option<(ItemKey, DocBuf)>,
    theirs: Option<DocBuf>,
}

impl<'a> ReverseApplier<'a> {
    pub fn new(context: &'a Context, replica: &'a Cluster, table: &Table) -> Self {
        let tables = context.tables(table.plan());
        Self { context, replica, table: table.with_id_map(), tables, written: 0, deleted: 0, unequal: None }
    }

    pub fn namespace(&self) -> &Namespace {
        &self.table.plan().namespace
    }

    /// The plan's name for the table that it reads.
    pub fn table_name(&self) -> &str {
        &self.table.plan().table
    }

    /// False if some old item did not show its `_id`, so that only a sweep can find its document.
    pub async fn apply_records(&mut self, records: Vec<StreamRecord>) -> Result<bool, Error> {
        let (mut named, mut is_whole) = (Named::new(), true);
        for StreamRecord { key, before, .. } in records {
            let ids = named.entry(key).or_default();
            match before.map(|item| id_in(&decode(&item).ok()?)) {
                Some(Some(id)) if !ids.contains(&id) => ids.push(id),
                Some(None) => is_whole = false,
                _ => {}
            }
        }
        self.carry(named).await.map(|()| is_whole)
    }

    /// Fails unless a sweep would have nothing to do. It writes nothing, since the difference may be MongoDB's own.
    pub async fn require_equal(&mut self) -> Result<(), Error> {
        self.unequal = Some(Findings::default());
        let compared = self.sweep().await;
        let example = self.unequal.take().and_then(|unequal| unequal.first.into_iter().next());
        compared?;
        example.map_or(Ok(()), |example| {
            Err(Error::NotCarriedBack { namespace: self.namespace().clone(), example })
        })
    }

    /// Compares everything: first what MongoDB has, which frees unique values, and then what the table has.
    pub async fn sweep(&mut self) -> Result<(), Error> {
        let namespace = self.namespace().clone();
        let source = Replica::new(self.replica.clone()).source(&Selection::of([namespace.clone()])).await?;
        if !source.collections().is_empty() {
            let mut batches = source.read(vec![Slice { namespace, range: Range::default(), after: None }]);
            while let Some(batch) = batches.recv().await.transpose()? {
                let (mut named, mut placeless) = (Named::new(), Vec::new());
                for document in batch.records.iter().filter_map(|record| Doc::parse(&record.bson).ok()) {
                    match self.table.key_of(document) {
                        Ok(key) => {
                            named.entry(key).or_default().extend(document.get("_id").map(OwnedValue::from))
                        }
                        Err(_) => placeless.push(Edit { before: Some(document), after: None }),
                    }
                }
                self.edit(&placeless).await?;
                self.carry(named).await?;
            }
        }
        let mut pages = self.context.dynamo.scan_keys(&self.tables.main, Segment::WHOLE);
        while let Some(page) = pages.try_next().await? {
            self.carry(page.iter().filter_map(ItemKey::of).map(|key| (key, Vec::new())).collect()).await?;
        }
        Ok(())
    }

    async fn carry(&mut self, mut pending: Named) -> Result<(), Error> {
        let mut attempts = BTreeMap::<ItemKey, usize>::new();
        while !pending.is_empty() {
            let (keys, mut pairs) = self.read_ours(&mut pending).await?;
            self.read_theirs(&mut pairs).await?;
            // A document whose key was not read has moved there, and MongoDB already has that version.
            let was_here = |theirs: &DocBuf| {
                self.table.key_of(theirs.as_doc()).ok().is_none_or(|key| keys.contains(&key))
            };
            let mut pairs = Vec::from_iter(pairs.into_values());
            pairs.retain(|pair| match &pair.ours {
                Some((_, ours)) => pair.theirs.as_ref() != Some(ours),
                None => pair.theirs.as_ref().is_some_and(was_here),
            });
            let edits = Vec::from_iter(pairs.iter().map(|pair| Edit {
                before: pair.theirs.as_ref().map(DocBuf::as_doc),
                after: pair.ours.as_ref().map(|(_, ours)| ours.as_doc()),
            }));
            for duplicate in self.edit(&edits).await? {
                let BothSides { id, ours: Some((key, ours)), .. } = &pairs[duplicate] else { continue };
                let attempts = attempts.entry(key.clone()).or_default();
                *attempts += 1;
                if *attempts == MAX_ROUNDS {
                    return Err(self.refused(
                        id,
                        "a unique index that the target does not have; drop that from MongoDB",
                    ));
                }
                self.clear_the_way(ours.as_doc(), &mut pending).await?;
                pending.entry(key.clone()).or_default().push(id.clone());
            }
        }
        Ok(())
    }

    /// Takes some of the pending keys. Gives them, and the documents that they hold or have held.
    async fn read_ours(
        &self,
        pending: &mut Named,
    ) -> Result<(BTreeSet<ItemKey>, BTreeMap<ItemKey, BothSides>), Error> {
        let (mut keys, mut pairs, mut bytes) = (BTreeSet::new(), BTreeMap::new(), 0);
        while !pending.is_empty() && keys.len() < ROUND_KEYS && bytes < ROUND_BYTES {
            let items = self
                .context
                .dynamo
                .get_all(&self.tables.main, pending.keys().take(MAX_BATCH_GET_KEYS))
                .await?;
            for _ in 0..MAX_BATCH_GET_KEYS {
                let Some((key, ids)) = (bytes < ROUND_BYTES).then(|| pending.pop_first()).flatten() else {
                    break;
                };
                for id in ids {
                    if let Some(locator) = self.table.locator(id.as_value()) {
                        pairs.entry(locator).or_insert(BothSides { id, ours: None, theirs: None });
                    }
                }
                if let Some((locator, id, document)) = self.document(&key, items.get(&key)).await? {
                    bytes += document.as_bytes().len();
                    pairs
                        .insert(locator, BothSides { id, ours: Some((key.clone(), document)), theirs: None });
                }
                keys.insert(key);
            }
        }
        Ok((keys, pairs))
    }

    async fn document(
        &self,
        key: &ItemKey,
        item: Option<&Item>,
    ) -> Result<Option<(ItemKey, OwnedValue, DocBuf)>, Error> {
        let Some(item) = item else { return Ok(None) };
        let Some(decoded) = self.context.dynamo.document(&self.tables, item).await? else { return Ok(None) };
        let identified = decoded.ok().and_then(|bson| {
            let id = id_in(&bson)?;
            Some((self.table.locator(id.as_value())?, id, DocBuf::parse(bson).ok()?))
        });
        let problem = format!("the item at {key} is no document with an `_id`; mend or delete it");
        identified.map(Some).ok_or_else(|| Error::NoWayBack { namespace: self.namespace().clone(), problem })
    }

    async fn read_theirs(&self, pairs: &mut BTreeMap<ItemKey, BothSides>) -> Result<(), Error> {
        loop {
            let unseen = Vec::from_iter(
                pairs.values().filter(|pair| pair.theirs.is_none()).map(|pair| pair.id.clone()),
            );
            let found = self.replica.lookup(self.namespace(), &unseen).await?;
            let mut has_progressed = false;
            for document in found.documents {
                let locator = document.get("_id").and_then(|id| self.table.locator(id));
                if let Some(pair) = locator.and_then(|locator| pairs.get_mut(&locator)) {
                    has_progressed |= pair.theirs.replace(document).is_none();
                }
            }
            if found.is_complete || !has_progressed {
                return Ok(());
            }
        }
    }

    /// Deletes the outdated documents that hold this one's unique values, and has their keys read again.
    ///
    /// Replacing them would not do, since two may have swapped values. A crash loses nothing: an item that
    /// MongoDB has an outdated version of has a record that no checkpoint has passed.
    async fn clear_the_way(&mut self, document: Doc<'_>, pending: &mut Named) -> Result<(), Error> {
        for rival in self.replica.conflicting(self.namespace(), document).await? {
            let key = self.table.key_of(rival.as_doc()).ok();
            let mut items = self.context.dynamo.get_all(&self.tables.main, &key).await?;
            if let Some(key) = key {
                let ours = self.document(&key, items.remove(&key).as_ref()).await?;
                if ours.is_some_and(|(_, _, ours)| ours == rival) {
                    continue;
                }
                pending.entry(key).or_default();
            }
            self.edit(&[Edit { before: Some(rival.as_doc()), after: None }]).await?;
        }
        Ok(())
    }

    /// Gives the places of the edits that met a duplicate key.
    async fn edit(&mut self, edits: &[Edit<'_>]) -> Result<BTreeSet<usize>, Error> {
        let mut duplicates = BTreeSet::new();
        if let Some(unequal) = &mut self.unequal {
            // Each side deletes expired documents in its own time.
            let now = self.context.dynamo.clock().unix_millis();
            let indexes = self.table.indexes();
            let has_expired =
                |document| indexes.iter().filter_map(|index| index.spec.expiry(document)).any(|at| at <= now);
            for edit in
                edits.iter().filter(|edit| edit.before.is_some() || !edit.after.is_some_and(has_expired))
            {
                let id = edit.after.or(edit.before).and_then(|document| document.get("_id"));
                unequal.note(value_text(id.unwrap_or(Value::NULL)));
            }
            return Ok(duplicates);
        }
        for refusal in self.replica.edit(self.namespace(), edits).await? {
            if !refusal.is_duplicate {
                let Edit { before, after } = edits[refusal.edit];
                let id = after.or(before).and_then(|document| document.get("_id")).unwrap_or(Value::NULL);
                return Err(self.refused(&id.into(), &format!("error {}", refusal.code)));
            }
            duplicates.insert(refusal.edit);
        }
        let puts = edits.iter().filter(|edit| edit.after.is_some()).count();
        self.written += (puts - duplicates.len()) as u64;
        self.deleted += (edits.len() - puts) as u64;
        Ok(duplicates)
    }

    fn refused(&self, id: &OwnedValue, cause: &str) -> Error {
        let problem =
            format!("MongoDB refuses the document with _id {} because of {cause}", value_text(id.as_value()));
        Error::NoWayBack { namespace: self.namespace().clone(), problem }
    }
}
