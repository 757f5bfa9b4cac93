//! Proves, by reading again, that all of a transaction's reads held at one instant.
//!
//! 1. Each query whose answer implies that other matches are absent is run again, and must give the same.
//! 2. Then every item is read with TransactGetItems, and must be in the state that was seen.
//!
//! A revision never comes back, so an item that passes step 2 had that revision all the time since it was
//! first read, step 1 included. TransactGetItems is cancelled by a write that is under way, so no item
//! passes that a half-committed transaction has yet to reach.
//!
//! An absence has no revision: a key can be taken and freed again unseen. So the keys that must be absent, and the
//! documents that a filter rejected and that are being written, go first in step 2: up to 100 of them share one
//! request, and so one instant.
//!
//! A Query has no such request, and cannot see an item that a half-committed transaction has yet to insert.
//! Step 1 therefore waits for [`COMMIT_SPREAD`]. What remains is in docs/reference/replica-set.md.

use std::collections::{BTreeMap, HashSet};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use dynaport_catalog::log::CommitState;
use dynaport_dynamo::Action;
use dynaport_layout::{Item, Mark};
use dynaport_mql::Code;
use futures::{StreamExt, TryStreamExt, stream};

use super::read_set::{ItemState, QueryRead, RequiredCheck, digest};
use super::snapshot::Snapshot;
use super::write_set::unique_addresses;
use super::{Lock, Transaction, conflict};
use crate::Result;
use crate::catalog_cache::NamespaceEntry;
use crate::error::{from_target, unstorable};
use crate::exec::{Reader, Row, Selection};
use crate::write::{Address, Edit};

/// How long DynamoDB is given between committing the first item of a transaction and the last.
const COMMIT_SPREAD: Duration = Duration::from_millis(100);
const CONCURRENCY: usize = 16;
/// Running a query again takes about as long as checking so many items.
const QUERY_COST: usize = 25;
/// This many items fit in the 4 MB of one TransactGetItems, whatever their size.
const LARGE_ITEMS: usize = 10;

/// What must be true of the item at one address.
#[derive(Default)]
struct Expected {
    state: Option<ItemState>,
    /// The ranges, by number, that found no entry of a unique index here.
    missed_by: Vec<usize>,
    /// The queries that it must not match.
    rejected_by: Vec<Selection>,
}

impl Transaction {
    /// Sends nothing unless the transaction has learned something since it was last validated.
    pub(crate) async fn validate(&self) -> Result<()> {
        if self.snapshot.initialized() || self.reads().is_validated() {
            Ok(())
        } else {
            self.validate_all().await
        }
    }

    /// A transaction that writes nothing needs only its snapshot. One that writes is checked once more,
    /// unless the commit's own conditions cover all that it read, or it is large and has been validated.
    pub(super) async fn validate_for_commit(&self, edits: &[Edit]) -> Result<()> {
        if self.snapshot.initialized()
            || self.reads().is_validated() && !(1..=Action::MAX_TRANSACT_ITEMS).contains(&edits.len())
        {
            return if edits.is_empty() { Ok(()) } else { self.check_collections() };
        } else if edits.is_empty() {
            return self.validate_all().await;
        }
        let (mut guarded, mut claimed) = (HashSet::new(), HashSet::new());
        for edit @ Edit { meta, before, after, stamp, .. } in edits {
            guarded.extend(before.iter().map(|row| (meta.tables.main.clone(), row.key.clone())));
            let after = after.as_ref().zip(edit.key_after()?);
            claimed.extend(
                after
                    .into_iter()
                    .flat_map(|(doc, key)| unique_addresses(meta, doc.as_doc(), &key, *stamp))
                    .map(|(address, _)| address),
            );
        }
        // What a document had before is not required to be absent.
        for Edit { meta, before, stamp, .. } in edits {
            let had =
                before.iter().flat_map(|row| unique_addresses(meta, row.doc.as_doc(), &row.key, *stamp));
            had.for_each(|(address, _)| _ = claimed.remove(&address));
        }
        let is_covered = {
            let reads = self.reads();
            let covers_range = |range: &QueryRead| match range.required_check() {
                RequiredCheck::Nothing => true,
                RequiredCheck::NoMatch(addresses) | RequiredCheck::NoEntry(addresses) => {
                    addresses.iter().all(|address| claimed.contains(address))
                }
                RequiredCheck::Rerun => false,
            };
            let covers_item = |(address, state): (&Address, &ItemState)| {
                let conditions = if *state == ItemState::Absent { &claimed } else { &guarded };
                conditions.contains(address)
            };
            reads.items.iter().all(covers_item) && reads.ranges.iter().all(covers_range)
        };
        if is_covered { self.check_collections() } else { self.validate_all().await }
    }

    /// Even a lone read of one item is checked: others may have seen the rest of a transaction that had yet to reach it.
    pub(super) async fn validate_all(&self) -> Result<()> {
        self.noting_loss(self.read_again().await)
    }

    async fn read_again(&self) -> Result<()> {
        let learned_at = self.reads().learned_at;
        loop {
            let (mut expected, ranges) = self.expectations();
            self.reads().revalidated += expected.len() + QUERY_COST * ranges.len();
            let is_stored = |range: &QueryRead| range.selection.meta.is_some();
            if let Some(learned_at) = learned_at.filter(|_| ranges.iter().any(is_stored)) {
                tokio::time::sleep_until(learned_at + COMMIT_SPREAD).await;
            }
            let mut again = stream::iter(ranges).map(|range| self.rerun(range)).buffered(CONCURRENCY);
            while let Some((selection, changing)) = again.try_next().await? {
                for address in changing {
                    expected.entry(address).or_default().rejected_by.push(selection.clone());
                }
            }
            let mut expected = Vec::from_iter(expected);
            expected.sort_by_key(|(_, expected)| matches!(expected.state, Some(ItemState::Document(_))));
            let checks = stream::iter(expected)
                .chunks(Action::MAX_TRANSACT_ITEMS)
                .map(|chunk| self.check_items(chunk));
            let occupied: Vec<usize> = checks.buffered(CONCURRENCY).try_concat().await?;
            if occupied.is_empty() {
                break;
            }
            // An entry has appeared. Its document need not match the whole filter, so run the query again to find out.
            let mut reads = self.reads();
            occupied.into_iter().for_each(|number| reads.ranges[number].lookup = None);
        }
        self.check_collections()?;
        let mut reads = self.reads();
        reads.validated_at = reads.validated_at.max(learned_at);
        Ok(())
    }

    /// Fails if a document that has changed since a new snapshot was then where the transaction has found none.
    pub(super) async fn confirm_absences(&self, snapshot: &Snapshot) -> Result<()> {
        let (changed, catalog) =
            (snapshot.old_versions(&self.store).await?, self.store.0.catalog_cache.snapshot());
        let reads = self.reads();
        for (namespace, doc, stamp) in changed {
            let meta = catalog.meta(&namespace)?.ok_or_else(conflict)?;
            let key = meta.write.key_of(doc.as_doc()).map_err(unstorable)?;
            let mut held = unique_addresses(&meta, doc.as_doc(), &key, stamp).into_iter();
            let mut queries = reads
                .ranges
                .iter()
                .map(|range| &range.selection.plan)
                .filter(|plan| plan.namespace == namespace);
            if held.any(|(address, _)| reads.items.get(&address) == Some(&ItemState::Absent))
                || queries.any(|plan| plan.matches(doc.as_doc()).unwrap_or(true))
            {
                return Err(conflict());
            }
        }
        Ok(())
    }

    /// The items to check, and the ranges to read again.
    fn expectations(&self) -> (BTreeMap<Address, Expected>, Vec<QueryRead>) {
        let (reads, mut expected, mut ranges) = (self.reads(), BTreeMap::new(), Vec::new());
        for (address, state) in &reads.items {
            expected.insert(address.clone(), Expected { state: Some(state.clone()), ..Expected::default() });
        }
        for (number, range) in reads.ranges.iter().enumerate() {
            match range.required_check() {
                RequiredCheck::Nothing => {}
                RequiredCheck::NoMatch(addresses) => {
                    for address in addresses {
                        expected.entry(address).or_default().rejected_by.push(range.selection.clone());
                    }
                }
                RequiredCheck::NoEntry(addresses) => {
                    for address in addresses {
                        expected.entry(address).or_default().missed_by.push(number);
                    }
                }
                RequiredCheck::Rerun => ranges.push(range.clone()),
            }
        }
        (expected, ranges)
    }

    /// Fails if a collection that was used has been dropped or replaced, or one that was planned exists.
    pub(crate) fn check_collections(&self) -> Result<()> {
        let (snapshot, reads) = (self.store.0.catalog_cache.snapshot(), self.reads());
        let mut used = reads.ranges.iter().filter_map(|range| range.selection.meta.as_ref());
        let is_unchanged = used.all(|meta| snapshot.still_serves(meta, &[]))
            && reads.planned.keys().all(|namespace| snapshot.existing(namespace).is_none());
        if is_unchanged { Ok(()) } else { Err(conflict()) }
    }

    /// Gives the query, and the documents that it rejects and that were written since it first ran.
    async fn rerun(&self, range: QueryRead) -> Result<(Selection, Vec<Address>)> {
        let QueryRead { mut selection, mut matches, has_ended, rejected, .. } = range;
        if selection.meta.is_none() {
            match selection.collection.entry().await? {
                Some(NamespaceEntry::Collection(meta)) => selection = selection.rerouted(Some(meta), |_| {}),
                Some(NamespaceEntry::View(_)) => return Err(conflict()),
                None => {}
            }
        } else if let Some(meta) = selection.better_informed()? {
            selection = selection.rerouted(Some(meta), |_| {});
        }
        let Some(table) = selection.meta.as_ref().map(|meta| meta.tables.main.clone()) else {
            return Ok((selection, Vec::new()));
        };
        selection.collection.limits_scans = false;
        let changing = Arc::new(Mutex::new(Vec::new()));
        let (mut watched, noted) = (selection.clone(), changing.clone());
        watched.on_rejected = Some(Arc::new(move |row: &Row| {
            if !rejected.contains(&digest(row)) {
                noted.lock().unwrap_or_else(PoisonError::into_inner).push((table.clone(), row.key.clone()));
            }
            Ok(())
        }));

        let wanted = matches.len() + usize::from(has_ended);
        let keys = watched.stored_rows().await?.take(wanted).map_ok(|row| row.key);
        let mut found: Vec<_> = match keys.try_collect().await {
            Err(error) if error.code == Code::QueryPlanKilled => return Err(conflict()),
            found => found?,
        };
        if selection.plan.order.is_empty() {
            found.sort();
            matches.sort();
        }
        if found != matches {
            return Err(conflict());
        }
        let changing = std::mem::take(&mut *changing.lock().unwrap_or_else(PoisonError::into_inner));
        Ok((selection, changing))
    }

    /// Gives the numbers of the ranges that had missed an entry which is there.
    async fn check_items(&self, request: Vec<(Address, Expected)>) -> Result<Vec<usize>> {
        let keys = Vec::from_iter(request.iter().map(|((table, key), _)| (&**table, key)));
        let dynamo = self.store.0.dynamo.clone().showing_placeholders();
        let items = match dynamo.transact_get(&keys).await {
            Err(error) if error.has_code("ValidationException") || error.has_code("ValidationError") => {
                let mut items = Vec::new();
                for keys in keys.chunks(LARGE_ITEMS) {
                    items.extend(dynamo.transact_get(keys).await.map_err(from_target)?);
                }
                items
            }
            items => items.map_err(from_target)?,
        };
        let (mut occupied, mut harmless) = (Vec::new(), HashSet::new());
        for (((table, key), expected), item) in request.into_iter().zip(items) {
            // A large transaction that has not committed comes after this instant, if at all.
            if let Some(mark) = item.as_ref().and_then(Mark::on).filter(|mark| !harmless.contains(mark)) {
                let catalog_cache = &self.store.0.catalog_cache;
                let state = catalog_cache.target.log.commit_state(&mark).await.map_err(from_target)?;
                if !matches!(state, Some(CommitState::Pending | CommitState::Aborted)) {
                    return Lock { table, key, mark }.outwait(catalog_cache).await.and(Err(conflict()));
                }
                harmless.insert(mark);
            }
            let item = item.filter(|item| !Mark::is_placeholder(item));
            if expected.state.is_some_and(|state| !state.is_that_of(item.as_ref())) {
                return Err(conflict());
            }
            let Some(item) = item else { continue };
            occupied.extend(expected.missed_by);
            for selection in expected.rejected_by {
                if self.matches(&selection, item.clone()).await? {
                    return Err(conflict());
                }
            }
        }
        Ok(occupied)
    }

    async fn matches(&self, selection: &Selection, item: Item) -> Result<bool> {
        let Some(meta) = &selection.meta else { return Ok(false) };
        let row = Reader::consistent(&self.store.0.dynamo, meta).row(Some(item)).await?;
        row.map_or(Ok(false), |row| selection.admits(row.doc.as_doc()))
    }
}
