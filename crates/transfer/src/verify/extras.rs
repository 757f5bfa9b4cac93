//! From the target to the source: does any item belong to no document?
//!
//! The keys that the source accounts for and the keys that a scan finds go into one sorter, as digests.
//! A found key with no expected one beside it is an extra. Only then is its table scanned again, to put
//! a name to it.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use dynaport_assess::Sorter;
use dynaport_dynamo::{Dynamo, Segment, Write};
use dynaport_layout::capped::is_order;
use dynaport_layout::counter::is_counter;
use dynaport_layout::{Item, ItemKey, side};
use dynaport_mongo::{Range, Slice};
use dynaport_mql::raw::Kind;
use futures::{Stream, StreamExt, TryStreamExt, stream};

use super::difference::{Difference, Problem};
use super::documents::{VerifiedCollection, keys_of};
use crate::job::{Job, id_in};
use crate::{Context, CopyTally, Error};

const SCAN_CONCURRENCY: usize = 16;

/// How many extras are named by one more scan. It bounds the memory that they take.
const NAMED_PER_BATCH: usize = 2_000_000;

/// A mark is 24 bits for the table, 103 of the key's digest, and one that is set if a scan found it.
const TABLE_SHIFT: u32 = 104;
const FOUND: u128 = 1;

/// Which of a collection's two tables.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Side {
    Main,
    Side,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct TableId {
    collection: usize,
    side: Side,
}

impl TableId {
    fn mark(self, digest: u128) -> u128 {
        let table = (2 * self.collection + self.side as usize) as u128;
        table << TABLE_SHIFT | digest >> (128 - TABLE_SHIFT) & !FOUND
    }

    fn in_mark(mark: u128) -> Self {
        let table = (mark >> TABLE_SHIFT) as usize;
        Self { collection: table / 2, side: if table.is_multiple_of(2) { Side::Main } else { Side::Side } }
    }
}

pub(super) struct Extras<'a> {
    context: &'a Context,
    compared: &'a [Arc<VerifiedCollection>],
    marks: Sorter,
}

impl<'a> Extras<'a> {
    pub fn new(context: &'a Context, compared: &'a [Arc<VerifiedCollection>]) -> Self {
        Self { context, compared, marks: Sorter::new(&context.out) }
    }

    pub fn expect(&mut self, collection: usize, side: Side, digest: u128) -> Result<(), Error> {
        Ok(self.marks.push(TableId { collection, side }.mark(digest))?)
    }

    /// Reads the source again for the keys that these collections account for. Another worker, or an earlier
    /// run, has seen some of their documents.
    pub async fn expect_again(&mut self, job: &Job, collections: &[usize]) -> Result<(), Error> {
        self.context.observer.begin("Reading", None, 0);
        let whole = |&number: &usize| Slice {
            namespace: job.collections[number].namespace().clone(),
            range: Range::default(),
            after: None,
        };
        let mut batches = job.source.read(collections.iter().map(whole).collect());
        while let Some(batch) = batches.recv().await.transpose()? {
            self.context.observer.advance(batch.records.len() as u64);
            let (number, compared) = (collections[batch.slice], self.compared);
            let (mut keys, mut uncertain) = (Vec::new(), Vec::new());
            for record in batch.records {
                // Only the item knows the keys of its parts, and of entries that go by its stamp.
                let has_object_id =
                    || id_in(&record.bson).is_some_and(|id| id.as_value().kind() == Kind::ObjectId);
                match compared[number].collection.store(&record) {
                    Ok(stored)
                        if stored.parts.is_empty() && (stored.entries.is_empty() || has_object_id()) =>
                    {
                        keys.extend(keys_of(&stored.item.key, stored.entries.iter()))
                    }
                    _ => uncertain.push(record),
                }
            }
            keys.extend(compared[number].check(&self.context.dynamo, uncertain).await?.keys);
            keys.into_iter().try_for_each(|(side, digest)| self.expect(number, side, digest))?;
        }
        Ok(())
    }

    /// Reports each extra in these collections, with the number of its own, once `remove` has been given the
    /// writes that would delete it. `tallies` say how large the tables are.
    pub async fn find(
        self,
        collections: &[usize],
        tallies: &[CopyTally],
        remove: impl AsyncFn(usize, Vec<Write>) -> Result<(), Error>,
        mut report: impl FnMut(usize, Difference) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let Self { context, compared, mut marks } = self;
        let scanner = Scanner { dynamo: &context.dynamo, compared, tallies };
        context.observer.begin(
            "Checking for extras",
            Some(collections.iter().map(|&number| tallies[number].documents + tallies[number].entries).sum()),
            0,
        );
        let tables = collections
            .iter()
            .flat_map(|&collection| [Side::Main, Side::Side].map(|side| TableId { collection, side }));
        let mut pages = std::pin::pin!(scanner.keys(tables.collect()));
        while let Some((table, keys)) = pages.try_next().await? {
            keys.iter().try_for_each(|key| marks.push(table.mark(key.digest()) | FOUND))?;
            context.observer.advance(keys.len() as u64);
        }

        let (mut previous, mut extras) = (None, HashSet::new());
        for mark in marks.into_sorted()? {
            let mark = mark?;
            if mark & FOUND != 0 && previous != Some(mark & !FOUND) {
                extras.insert(mark & !FOUND);
            }
            previous = Some(mark);
            if extras.len() == NAMED_PER_BATCH {
                scanner.name(std::mem::take(&mut extras), &remove, &mut report).await?;
            }
        }
        scanner.name(extras, &remove, &mut report).await
    }
}

struct Scanner<'a> {
    dynamo: &'a Dynamo,
    compared: &'a [Arc<VerifiedCollection>],
    tallies: &'a [CopyTally],
}

impl Scanner<'_> {
    /// Every key of these tables, a page at a time.
    fn keys(&self, tables: Vec<TableId>) -> impl Stream<Item = Result<(TableId, Vec<ItemKey>), Error>> {
        let scans = tables.into_iter().flat_map(move |table| {
            let (tables, tally) = (&self.compared[table.collection].tables, &self.tallies[table.collection]);
            let (name, items) = match table.side {
                Side::Main => (&tables.main, tally.documents),
                Side::Side => (&tables.side, tally.entries),
            };
            Segment::covering(items).map(move |segment| {
                let keys = move |page: Vec<Item>| {
                    // No document of the source accounts for a counter, or for the order of a capped collection.
                    let is_compared =
                        |key: &ItemKey| table.side == Side::Main || !is_counter(key) && !is_order(key);
                    (table, page.iter().filter_map(ItemKey::of).filter(is_compared).collect())
                };
                self.dynamo.scan_keys(name, segment).map_ok(keys).err_into()
            })
        });
        stream::iter(scans).flatten_unordered(SCAN_CONCURRENCY)
    }

    async fn name(
        &self,
        extras: HashSet<u128>,
        remove: &impl AsyncFn(usize, Vec<Write>) -> Result<(), Error>,
        report: &mut impl FnMut(usize, Difference) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let tables: BTreeSet<_> = extras.iter().copied().map(TableId::in_mark).collect();
        let mut pages = std::pin::pin!(self.keys(tables.into_iter().collect()));
        while let Some((table, mut keys)) = pages.try_next().await? {
            keys.retain(|key| extras.contains(&table.mark(key.digest())));
            for keys in keys.chunks(100) {
                let differences = self.describe(table, keys).await?;
                let name = self.compared[table.collection].tables.both()[table.side as usize];
                remove(table.collection, keys.iter().map(|key| Write::delete(name, key.clone())).collect())
                    .await?;
                differences.into_iter().try_for_each(|difference| report(table.collection, difference))?;
            }
        }
        Ok(())
    }

    /// Finds the document that each item is, or belongs to. A stale checked entry is no difference.
    async fn describe(&self, table: TableId, keys: &[ItemKey]) -> Result<Vec<Difference>, Error> {
        let subject = &self.compared[table.collection];
        let is_checked = |key: &ItemKey| {
            subject.table.entry_indexes().any(|index| index.is_checked && side::is_entry_of(key, &index.name))
        };
        let keys =
            &Vec::from_iter(keys.iter().filter(|key| table.side == Side::Main || !is_checked(key)).cloned());
        let owners: Vec<_> = match table.side {
            Side::Main => keys.iter().cloned().map(Some).collect(),
            Side::Side => {
                let items = self.dynamo.get_all(&subject.tables.side, keys).await?;
                keys.iter().map(|key| items.get(key).and_then(side::owner)).collect()
            }
        };
        let has_sort_key = subject.collection.table.schema().has_sort_key;
        let askable =
            owners.iter().flatten().filter(|owner| owner.is_valid() && owner.sort.is_some() == has_sort_key);
        let items = self.dynamo.get_all(&subject.tables.main, askable).await?;

        let mut differences = Vec::new();
        for (key, owner) in keys.iter().zip(&owners) {
            let document = match owner.as_ref().and_then(|owner| items.get(owner)) {
                Some(item) => self.dynamo.document(&subject.tables, item).await?.and_then(Result::ok),
                None => None,
            };
            let problem = match table.side {
                Side::Main => Problem::Extra { key: key.to_string() },
                Side::Side => Problem::ExtraEntry { key: key.to_string() },
            };
            differences.push(subject.difference(&document.unwrap_or_default(), problem));
        }
        Ok(differences)
    }
}
