//! Inserts.

use std::collections::HashSet;
use std::sync::OnceLock;

use dynaport_dynamo::Action;
use dynaport_layout::Stamp;
use dynaport_layout::counter::counts_of;
use dynaport_mql::raw::{Doc, DocBuf, OwnedValue, Value};
use dynaport_mql::{Error, Operation, Scope, Verb, prepare_insert};
use futures::{StreamExt, stream};

use super::WRITE_CONCURRENCY;
use super::commit::{Commit, Edit};
use super::send::CommitOutcome;
use crate::catalog_cache::CollectionMeta;
use crate::exec::plain_scope;
use crate::{Activity, Collection, Inserted, Result};

/// Leaves room under DynamoDB's 4 MB for items to be larger than their BSON.
const TRANSACTION_BYTES: usize = 512 * 1024;

/// An ordered insert of at least so many documents goes as transactions even if none of them needs one. That doubles
/// its price, but nothing else lets them overlap and still leaves only the first ones behind after a failure.
const MIN_BATCHED_DOCUMENTS: usize = 16;

struct NewDocument {
    doc: DocBuf,
    stamp: Stamp,
    /// Among the documents of its command.
    position: usize,
}

impl Collection {
    /// Gives the document's `_id`, which is a new ObjectId if it had none.
    pub async fn insert_one(&self, doc: impl Into<DocBuf>) -> Result<OwnedValue> {
        self.describe_insert();
        let doc = self.prepare(doc.into().as_doc())?;
        self.insert(&doc).await.map(|()| doc.get("_id").unwrap_or(Value::NULL).into())
    }

    /// If `ordered`, nothing after the first failure is inserted. Otherwise several are written at once.
    pub async fn insert_many(&self, docs: Vec<DocBuf>, ordered: bool) -> Result<Inserted> {
        self.describe_insert();
        // Documents that are written side by side still take their places in the order in which they were given.
        let prepare = |(position, doc): (usize, DocBuf)| {
            Ok(NewDocument {
                doc: self.prepare(doc.as_doc())?,
                stamp: Stamp(self.store.host().next_micros()),
                position,
            })
        };
        let docs: Vec<Result<_>> = docs.into_iter().enumerate().map(prepare).collect();
        let creates = docs.iter().take(if ordered { 1 } else { usize::MAX }).any(Result::is_ok);
        let creates = creates && self.transaction.is_none();
        let permit = self.store.0.catalog_cache.writable(&self.namespace, creates).await?;
        let meta =
            permit.map(|permit| permit.meta().clone()).filter(|meta| docs.len() > 1 && meta.cap.is_none());
        if let Some((transaction, meta)) = self.transaction.as_ref().zip(meta.as_ref()) {
            let docs = Vec::from_iter(docs.iter().flatten().map(|new| new.doc.as_doc()));
            Box::pin(transaction.read_claims(meta, &docs)).await?;
        }
        let meta = meta.filter(|_| self.transaction.is_none());
        let mut outcomes = match meta {
            Some(meta) if !ordered => self.insert_in_any_order(&meta, &docs).await,
            meta => self.insert_in_order(meta.as_deref(), &docs, ordered).await,
        };
        outcomes.sort_by_key(|(position, _)| *position);
        let count = outcomes.iter().filter(|(_, outcome)| outcome.is_ok()).count() as u64;
        let failures =
            outcomes.into_iter().filter_map(|(position, outcome)| Some((position, outcome.err()?)));
        Ok(Inserted { count, failures: failures.collect() })
    }

    fn describe_insert(&self) {
        Activity::describe(|| Operation::new(Verb::Insert).shape(&self.namespace));
    }

    async fn insert(&self, doc: &DocBuf) -> Result<()> {
        match Box::pin(self.write(None, Some(doc), None)).await? {
            CommitOutcome::Duplicate(duplicate) => Err(duplicate.error),
            _ => Ok(()),
        }
    }

    async fn insert_in_order(
        &self,
        meta: Option<&CollectionMeta>,
        docs: &[Result<NewDocument>],
        stops: bool,
    ) -> Vec<(usize, Result<()>)> {
        let mut outcomes = Vec::with_capacity(docs.len());
        while outcomes.len() < docs.len() {
            let (start, rest) = (outcomes.len(), &docs[outcomes.len()..]);
            let batch = meta
                .map(|meta| next_transaction(meta, rest, docs.len() >= MIN_BATCHED_DOCUMENTS))
                .unwrap_or_default();
            match self.insert_together(&batch).await {
                Ok(true) => outcomes.extend((start..start + batch.len()).map(|position| (position, Ok(())))),
                Ok(false) => {
                    for doc in &rest[..batch.len().max(1)] {
                        let outcome = self.insert_prepared(doc).await;
                        let has_failed = outcome.is_err();
                        outcomes.push((outcomes.len(), outcome));
                        if has_failed && stops {
                            return outcomes;
                        }
                    }
                }
                Err(error) => {
                    outcomes.push((start, Err(error)));
                    break;
                }
            }
        }
        outcomes
    }

    /// False if none was inserted, and they have to be tried one by one.
    async fn insert_together(&self, docs: &[&NewDocument]) -> Result<bool> {
        while docs.len() > 1
            && let Some(permit) = self.store.0.catalog_cache.writable(&self.namespace, true).await?
        {
            let edit = |new: &&NewDocument| self.for_document(new).edit(permit.meta(), None, Some(&new.doc));
            let Ok(edits) = docs.iter().map(edit).collect::<Result<Vec<Edit>>>() else { break };
            let takes_one_request = |commit: Commit| commit.fits() || !commit.news.is_empty();
            if !Commit::new(&edits, &self.store.host().random).is_ok_and(takes_one_request) {
                break;
            }
            if let Some(outcome) = self.attempt(permit, &edits, None, None).await? {
                return Ok(matches!(outcome, CommitOutcome::Applied));
            }
        }
        Ok(false)
    }

    async fn insert_in_any_order(
        &self,
        meta: &CollectionMeta,
        docs: &[Result<NewDocument>],
    ) -> Vec<(usize, Result<()>)> {
        // Once DynamoDB is out of reach, the rest need not each wait to find that out.
        let outage = OnceLock::<Error>::new();
        let insert = async |position: usize| {
            let outcome = match outage.get() {
                Some(error) => Err(error.clone()),
                None => self.insert_prepared(&docs[position]).await,
            };
            if let Err(error) = &outcome
                && error.is_outage()
            {
                outage.get_or_init(|| error.clone());
            }
            (position, outcome)
        };
        let mut outcomes = Vec::with_capacity(docs.len());
        while outcomes.len() < docs.len() {
            let (free, contested) = next_round(meta, docs, outcomes.len());
            let at_once = stream::iter(free).map(&insert).buffer_unordered(WRITE_CONCURRENCY);
            outcomes.extend(at_once.collect::<Vec<_>>().await);
            for position in contested {
                outcomes.push(insert(position).await);
            }
        }
        outcomes
    }

    async fn insert_prepared(&self, doc: &Result<NewDocument>) -> Result<()> {
        let new = doc.as_ref().map_err(Error::clone)?;
        self.for_document(new).insert(&new.doc).await
    }

    fn for_document(&self, new: &NewDocument) -> Self {
        Self { reserved_place: Some((new.stamp, [0; 12])), ..self.clone() }.for_statement(new.position)
    }

    pub(super) fn new_object_id(&self) -> [u8; 12] {
        self.reserved_place.map_or_else(|| self.store.host().object_id(), |(_, id)| id)
    }

    fn prepare(&self, doc: Doc<'_>) -> Result<DocBuf> {
        prepare_insert(
            doc,
            self.new_object_id(),
            &Scope { keeps_empty_timestamps: self.keeps_empty_timestamps, ..plain_scope(self.store.host()) },
        )
    }
}

/// Splits the next documents into those that may be written concurrently, and those that must follow one by one
/// because they share a unique value with an earlier one, which has to win.
///
/// A document whose unique values cannot be worked out ends the round. MongoDB may refuse it as a duplicate of an
/// earlier document, but never of a later one.
fn next_round(meta: &CollectionMeta, docs: &[Result<NewDocument>], start: usize) -> (Vec<usize>, Vec<usize>) {
    let (mut claimed, mut free, mut contested) = (HashSet::new(), Vec::new(), Vec::new());
    for (position, doc) in docs.iter().enumerate().skip(start) {
        let Ok(claims) =
            doc.as_ref().map_or(Ok(Vec::new()), |new| meta.write.unique_values(new.doc.as_bytes()))
        else {
            contested.push(position);
            break;
        };
        match claims.iter().filter(|claim| !claimed.insert(claim.digest)).count() {
            0 => free.push(position),
            _ => contested.push(position),
        }
    }
    (free, contested)
}

/// The first documents, as many as fit in one transaction. Unless it `takes_any`, only those that would each need a
/// transaction anyway, so that sending them together costs no more capacity.
fn next_transaction<'d>(
    meta: &CollectionMeta,
    docs: &'d [Result<NewDocument>],
    takes_any: bool,
) -> Vec<&'d NewDocument> {
    // In a watched collection, the entry in the log takes two actions, and each key or unique value one more.
    let (mut actions, mut bytes, factor) = if meta.is_watched { (2, 0, 2) } else { (0, 0, 1) };
    let fits = |NewDocument { doc, .. }: &&NewDocument| {
        let indexes = meta.write.entry_indexes().filter(|index| index.adds_atomically());
        let entries: usize =
            indexes.map(|index| index.spec.keys(doc.as_doc()).map_or(0, |keys| keys.len())).sum();
        let entries = entries + counts_of(meta.write.counters(), doc.as_doc()).unwrap_or(0);
        (actions, bytes) = (actions + factor * (1 + entries), bytes + doc.as_bytes().len());
        (takes_any || meta.is_watched || entries > 0)
            && actions <= Action::MAX_TRANSACT_ITEMS
            && bytes <= TRANSACTION_BYTES
    };
    docs.iter().map_while(|doc| doc.as_ref().ok()).take_while(fits).collect()
}
