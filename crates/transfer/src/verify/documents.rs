//! From the source to the target: is each document there, with the same bytes and all of its entries?

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use dynaport_assess::id::id_text;
use dynaport_dynamo::limits::MAX_BATCH_GET_KEYS;
use dynaport_dynamo::{Clock, CollectionTables, Dynamo};
use dynaport_layout::codec::decode;
use dynaport_layout::index::{EntryChange, EntrySet, IndexEntry, diff};
use dynaport_layout::side::Overflow;
use dynaport_layout::{Attribute, Item, ItemKey, Revision, Stored, Table, WireItem, names};
use dynaport_mongo::Record;
use dynaport_mql::raw::Doc;
use futures::future::try_join_all;

use super::difference::{Difference, Problem, changed_fields};
use super::extras::Side;
use crate::job::Surveyed;
use crate::{CopyTally, Error, VerifyTally};

/// As many as one BatchGetItem takes.
pub(super) const CHUNK_DOCUMENTS: usize = MAX_BATCH_GET_KEYS;

/// One collection, on both sides.
pub(super) struct VerifiedCollection {
    pub collection: Arc<Surveyed>,
    pub tables: CollectionTables,
    /// Whether DynamoDB's TTL may have deleted documents.
    pub is_expiring: bool,
    /// With what the catalog has observed, such as entries that have become checked ones.
    pub table: Table,
}

/// What came of checking some documents.
#[derive(Default)]
pub(super) struct Checked {
    pub tally: CopyTally,
    /// Counts only the documents that are as they should be.
    pub verdict: VerifyTally,
    pub differing: Vec<(Record, Vec<Problem>)>,
    pub rejects: Vec<(Record, String)>,
    /// The digest of every key that these documents account for.
    pub keys: Vec<(Side, u128)>,
}

/// How the target holds one document.
pub(crate) struct Compared {
    pub problems: Vec<Problem>,
    has_item: bool,
    /// Those that it should have.
    entries: EntrySet,
    /// A gateway names its parts otherwise than a copy does.
    overflow: Option<Overflow>,
}

impl VerifiedCollection {
    pub async fn check(&self, dynamo: &Dynamo, records: Vec<Record>) -> Result<Checked, Error> {
        let mut checked = Checked::default();
        let mut expected = Vec::with_capacity(records.len());
        for record in records {
            match self.collection.store(&record) {
                Ok(stored) => expected.push((record, stored)),
                Err(reason) => {
                    checked.tally += CopyTally::REJECT;
                    checked.rejects.push((record, reason));
                }
            }
        }
        let documents: Vec<_> = expected.iter().map(|(record, stored)| (&record.bson[..], stored)).collect();
        let compared = compare_all(dynamo, &self.table, &self.tables, &documents).await?;
        for ((record, stored), compared) in expected.into_iter().zip(compared) {
            checked.tally += CopyTally::of(&record.bson, &stored);
            checked.keys.extend(keys_of(&stored.item.key, compared.entries.iter()));
            checked.keys.extend(
                compared.overflow.iter().flat_map(Overflow::keys).map(|key| (Side::Side, key.digest())),
            );
            if compared.problems.is_empty() {
                checked.verdict.verified += 1;
            } else if !compared.has_item
                && self.is_expiring
                && has_expired(&stored.item.to_item(), dynamo.clock())
            {
                checked.verdict.expired += 1;
            } else {
                checked.differing.push((record, compared.problems));
            }
        }
        Ok(checked)
    }

    pub fn difference(&self, bson: &[u8], problem: Problem) -> Difference {
        Difference { namespace: self.collection.namespace().clone(), id: id_text(bson), problem }
    }
}

/// The digests of the keys of a document's item and entries.
pub(super) fn keys_of<'e>(
    item: &ItemKey,
    entries: impl Iterator<Item = &'e IndexEntry>,
) -> impl Iterator<Item = (Side, u128)> {
    entries.map(|entry| (Side::Side, entry.key.digest())).chain([(Side::Main, item.digest())])
}

/// Compares each document's bytes, and the items that it should have, with what the tables hold.
pub(crate) async fn compare_all(
    dynamo: &Dynamo,
    table: &Table,
    tables: &CollectionTables,
    documents: &[(&[u8], &Stored)],
) -> Result<Vec<Compared>, Error> {
    let chunks: Vec<_> =
        documents.chunks(CHUNK_DOCUMENTS).map(|chunk| compare_chunk(dynamo, table, tables, chunk)).collect();
    Ok(try_join_all(chunks).await?.into_iter().flatten().collect())
}

async fn compare_chunk(
    dynamo: &Dynamo,
    table: &Table,
    tables: &CollectionTables,
    documents: &[(&[u8], &Stored)],
) -> Result<Vec<Compared>, Error> {
    let item_keys: Vec<_> = documents.iter().map(|(_, stored)| &stored.item.key).collect();
    let entry_keys: Vec<_> =
        documents.iter().flat_map(|(_, stored)| &stored.entries).map(|entry| &entry.key).collect();
    let (items, mut side_items) =
        tokio::try_join!(dynamo.get_all(&tables.main, item_keys), dynamo.get_all(&tables.side, entry_keys))?;

    // An entry's key can hold the item's stamp, and two sources of the same documents number them differently.
    let entries_of = |(bson, stored): &(&[u8], &Stored)| match items
        .get(&stored.item.key)
        .map(|found| Revision::of(found).stamp)
    {
        Some(stamp)
            if stamp != stored.stamp
                && let Ok(doc) = Doc::parse(bson) =>
        {
            table.entries(doc, &stored.item.key, stamp)
        }
        _ => stored.entry_set(),
    };
    let entries = Vec::from_iter(documents.iter().map(entries_of));
    let unseen =
        Vec::from_iter(entries.iter().flat_map(EntrySet::keys).filter(|key| !side_items.contains_key(key)));
    side_items.extend(dynamo.get_all(&tables.side, unseen).await?);

    let mut compared = Vec::with_capacity(documents.len());
    for ((bson, stored), entries) in documents.iter().zip(entries) {
        let (wanted, found) = (stored.item.to_item(), items.get(&stored.item.key));
        let mut problems = match found {
            Some(found) => compare(dynamo, tables, bson, &stored.parts, &wanted, found).await?,
            None => vec![Problem::Missing],
        };
        problems.extend(entry_problems(&entries, &side_items));
        let overflow = Overflow::of(found.unwrap_or(&wanted)).ok().flatten();
        compared.push(Compared { problems, has_item: found.is_some(), entries, overflow });
    }
    Ok(compared)
}

async fn compare(
    dynamo: &Dynamo,
    tables: &CollectionTables,
    source: &[u8],
    parts: &[WireItem],
    wanted: &Item,
    found: &Item,
) -> Result<Vec<Problem>, Error> {
    let mut problems = match dynamo.document(tables, found).await? {
        None => return Ok(vec![Problem::Missing]),
        Some(Err(cause)) => return Ok(vec![Problem::Unreadable { cause: cause.to_string() }]),
        Some(Ok(target)) => changed_fields(source, &target),
    };
    if problems.is_empty() && wanted.get(names::PARTS) == found.get(names::PARTS) {
        problems = changed_parts(dynamo, tables, parts).await?;
    }
    // An SDK sees the fields beside a large document's parts, so an edit there is drift too.
    if problems.is_empty()
        && [wanted, found].iter().all(|item| item.contains_key(names::PARTS))
        && let (Ok(wanted), Ok(found)) = (decode(wanted), decode(found))
    {
        problems = changed_fields(&wanted, &found);
    }
    let derived: BTreeSet<_> =
        wanted.keys().chain(found.keys()).filter(|name| names::is_derived(name)).collect();
    let drifted = derived.into_iter().filter(|name| match name.as_str() {
        names::EXPIRY => !dynaport_layout::expiry::agree(wanted.get(*name), found.get(*name)),
        _ => wanted.get(*name) != found.get(*name),
    });
    problems.extend(
        drifted
            .map(|name| Problem::Changed { field: name.clone(), how: "is not what the plan gives".into() }),
    );
    Ok(problems)
}

/// Parts can give the right bytes and still name the wrong owner, which would pass them off as orphans.
async fn changed_parts(
    dynamo: &Dynamo,
    tables: &CollectionTables,
    parts: &[WireItem],
) -> Result<Vec<Problem>, Error> {
    let keys: Vec<_> = parts.iter().map(|part| &part.key).collect();
    let found = dynamo.get_all(&tables.side, keys).await?;
    let is_changed = |&part: &usize| found.get(&parts[part].key) != Some(&parts[part].to_item());
    Ok((0..parts.len()).filter(is_changed).map(|part| Problem::ChangedPart { part }).collect())
}

fn entry_problems(wanted: &EntrySet, side_items: &BTreeMap<ItemKey, Item>) -> Vec<Problem> {
    let problem = |change| match change {
        EntryChange::Add(new) => Problem::MissingEntry { index: new.index.to_string() },
        EntryChange::Replace { old, .. } | EntryChange::Remove(old) => {
            Problem::ChangedEntry { index: old.index.to_string() }
        }
    };
    diff(&wanted.as_found_in(side_items), wanted).map(problem).collect()
}

fn has_expired(item: &Item, clock: &Clock) -> bool {
    let now = clock.timestamp().as_second();
    matches!(item.get(names::EXPIRY), Some(Attribute::Number(at)) if at.parse().is_ok_and(|at: i64| at <= now))
}
