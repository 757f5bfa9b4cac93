//! The change log: one entry for each commit to a watched collection, written in that commit.

use std::time::Duration;

use dynaport_dynamo::{Action, Query, Write};
use dynaport_layout::{Attribute, Expression, Item, ItemKey, KeyRange, Scalar, SortRange, WireItem};
use dynaport_mql::raw::DocBuf;
use futures::future::try_join_all;

use super::blobs::{DATA, compress, unpack};
use super::{Blob, DAY, Log, ONLY};
use crate::{Error, item};

/// For how long a change can be read.
pub const RETENTION: Duration = DAY;
/// The rest allows for clocks that disagree.
const LIFETIME: Duration = RETENTION.saturating_add(Duration::from_secs(3600));

/// How many commits one writer may have under way. Transactions that check the same fence item conflict.
pub const FENCE_SLOTS: usize = 64;
/// Each takes 500 small entries a second.
const SHARDS: usize = 8;
/// Longer lists of events go into a blob.
const INLINE_BYTES: usize = 128 * 1024;
const PAGE_ENTRIES: u32 = 500;

const BLOB: &str = "blob";
const GENERATION: &str = "generation";
const TIME: &str = "time";

/// An entry's place in the one order that all readers see.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    /// In microseconds since 1970, by the writer's hybrid clock.
    pub time: u64,
    pub writer: u64,
}

#[derive(Debug)]
pub struct Entry {
    pub position: Position,
    pub events: Vec<DocBuf>,
}

/// The events of an entry that is yet to be written.
#[derive(Clone, Debug)]
pub enum Payload {
    Inline(Vec<u8>),
    Stored(Blob),
}

/// What a commit is conditional on, so that it can be kept from landing behind the readers.
#[derive(Clone, Copy, Debug)]
pub struct Fence {
    pub writer: u64,
    pub slot: usize,
    pub generation: u64,
}

impl Position {
    /// After every entry of this time.
    pub fn through(time: u64) -> Self {
        Self { time, writer: u64::MAX }
    }

    fn sort_key(self) -> String {
        format!("{:016x}/{:016x}", self.time, self.writer)
    }

    fn of(entry: &Item) -> Option<Self> {
        let (time, writer) = item::name(entry).split_once('/')?;
        Some(Self {
            time: u64::from_str_radix(time, 16).ok()?,
            writer: u64::from_str_radix(writer, 16).ok()?,
        })
    }
}

impl Fence {
    fn key(self) -> ItemKey {
        item::key(&format!("fence/{:016x}/{}", self.writer, self.slot), ONLY)
    }

    /// A slot that was never closed has no item.
    fn is_open(self) -> Expression {
        Expression::default().and_below(GENERATION, Attribute::integer(self.generation + 1))
    }
}

impl Log {
    pub async fn pack_events(&self, events: &[DocBuf]) -> Result<Payload, Error> {
        if events.iter().map(|event| event.as_bytes().len()).sum::<usize>() > INLINE_BYTES {
            return Box::pin(self.put_blob(&mut events.iter().cloned(), LIFETIME)).await.map(Payload::Stored);
        }
        Ok(Payload::Inline(compress(&Vec::from_iter(events.iter().map(DocBuf::as_bytes)).concat())))
    }

    /// The actions that add an entry. Only the fence's can be refused.
    pub fn append(&self, fence: Fence, time: u64, payload: &Payload) -> [Action; 2] {
        // A writer takes its lowest free slot, so a light load stays in the first shard.
        let key = item::key(
            &shard(fence.slot * SHARDS / FENCE_SLOTS),
            Position { time, writer: fence.writer }.sort_key(),
        );
        let entry = self.item_with(key, LIFETIME, &[], payload);
        [
            Action::put(&self.table, entry, Expression::default()),
            Action::check(&self.table, fence.key(), fence.is_open()),
        ]
    }

    pub(super) fn item_with(
        &self,
        key: ItemKey,
        lifetime: Duration,
        attributes: &[(&str, Scalar<'_>)],
        payload: &Payload,
    ) -> WireItem {
        let with = |payload| self.item(key, lifetime, &[attributes, &[payload]].concat());
        let name;
        with(match payload {
            Payload::Inline(data) => (DATA, Scalar::Binary(data)),
            Payload::Stored(blob) => {
                name = item::to_json(blob);
                (BLOB, Scalar::Text(&name))
            }
        })
    }

    /// The documents of an item's payload. `None` if it has none.
    pub(super) async fn payload_of(&self, found: &Item) -> Result<Option<Vec<DocBuf>>, Error> {
        let damaged = || Error::damaged("change", item::name(found), "it is unreadable");
        if found.contains_key(BLOB) {
            let blob = serde_json::from_str(item::text(found, BLOB)).map_err(|_| damaged())?;
            return self.read_blob(&blob).await.map(Some);
        }
        let mut documents = Vec::new();
        let is_whole = found.contains_key(DATA).then(|| unpack(found, &mut Vec::new(), &mut documents));
        is_whole.map(|is_whole| is_whole.map(|()| documents).ok_or_else(damaged)).transpose()
    }

    /// Part of a commit that several processes may make. It is refused in all but the first.
    pub fn note_once(&self, nonce: &str) -> Action {
        Action::put(
            &self.table,
            self.item(item::key(&format!("once/{nonce}"), ONLY), DAY, &[]),
            Expression::absent(),
        )
    }

    /// When this returns, the commit behind the fence has landed whole, or never will.
    pub async fn close_fence(&self, fence: Fence) -> Result<(), Error> {
        self.write(Action::put(&self.table, self.closed(fence), fence.is_open())).await.map(drop)
    }

    /// The same for all of a writer's commits, for good.
    pub async fn close_fences(&self, writer: u64) -> Result<(), Error> {
        let close = |slot| {
            let closed = self.closed(Fence { writer, slot, generation: u64::MAX - 1 });
            Action::put(&self.table, closed, Expression::default())
        };
        Box::pin(self.dynamo.unmetered().transact(&Vec::from_iter((0..FENCE_SLOTS).map(close)))).await?;
        Ok(())
    }

    fn closed(&self, fence: Fence) -> WireItem {
        self.item(fence.key(), DAY, &[(GENERATION, Scalar::Integer(fence.generation + 1))])
    }

    /// The next entries up to a time, and the position up to which that is all of them.
    pub async fn entries(&self, after: Position, until: u64) -> Result<(Vec<Entry>, Position), Error> {
        let mut reached = Position::through(until);
        let sort = SortRange::Between(after.sort_key() + "+", reached.sort_key());
        let mut found = Vec::new();
        for page in self.query_shards(sort, false, PAGE_ENTRIES).await? {
            if page.next.is_some() {
                reached = reached.min(page.items.last().and_then(Position::of).unwrap_or(after));
            }
            found.extend(page.items.into_iter().filter_map(|entry| Some((Position::of(&entry)?, entry))));
        }
        found.sort_by_key(|(position, _)| *position);
        let mut entries = Vec::new();
        for (position, entry) in found.into_iter().take_while(|(position, _)| *position <= reached) {
            entries.push(Entry { position, events: self.payload_of(&entry).await?.unwrap_or_default() });
            // One such entry at a time bounds the memory.
            if entry.contains_key(BLOB) {
                return Ok((entries, position));
            }
        }
        Ok((entries, reached))
    }

    /// That of the latest entry, or zero.
    pub async fn latest_time(&self) -> Result<u64, Error> {
        let pages = self.query_shards(SortRange::All, true, 1).await?;
        let positions = pages.iter().flat_map(|page| &page.items).filter_map(Position::of);
        Ok(positions.max().unwrap_or_default().time)
    }

    async fn query_shards(
        &self,
        sort: SortRange,
        is_backward: bool,
        limit: u32,
    ) -> Result<Vec<dynaport_dynamo::Page>, Error> {
        let query = |number| {
            let range = KeyRange { partition: shard(number), sort: sort.clone() };
            Query { is_backward, ..Query::new(&self.table, Some(range)) }
        };
        let queries = Vec::from_iter((0..SHARDS).map(query));
        Ok(try_join_all(Vec::from_iter(queries.iter().map(|query| self.dynamo.query(query, None, limit))))
            .await?)
    }

    /// Part of a commit that frees a key or a unique value. No item is left to carry its time, so this does.
    pub fn note_freed(&self, table: &str, key: &ItemKey, time: u64) -> Action {
        Action::put(&self.table, self.freed(table, key, time), Expression::default())
    }

    /// The same, ahead of the write that frees them.
    pub async fn note_all_freed(&self, addresses: &[(&str, &ItemKey)], time: u64) -> Result<(), Error> {
        let put = |&(table, key)| Write::put(&self.table, self.freed(table, key, time));
        Ok(Box::pin(self.dynamo.write_all(&Vec::from_iter(addresses.iter().map(put)))).await?)
    }

    /// Part of a commit that takes one. It is refused if the commit's time is not the later.
    pub fn require_freed_before(&self, table: &str, key: &ItemKey, time: u64) -> Action {
        let is_earlier = Expression::default().and_below(TIME, Attribute::integer(time));
        Action::check(&self.table, freed_key(table, key), is_earlier)
    }

    /// When the last of these was freed, or zero.
    pub async fn last_freed(&self, addresses: &[(&str, &ItemKey)]) -> Result<u64, Error> {
        let keys = Vec::from_iter(addresses.iter().map(|(table, key)| freed_key(table, key)));
        Ok(self.dynamo.get_all(&self.table, &keys).await?.values().map(Self::time_freed).max().unwrap_or(0))
    }

    /// The time in the item that a refusal has found, or zero.
    pub fn time_freed(found: &Item) -> u64 {
        item::number(found, TIME)
    }

    fn freed(&self, table: &str, key: &ItemKey, time: u64) -> WireItem {
        self.item(freed_key(table, key), DAY, &[(TIME, Scalar::Integer(time))])
    }
}

fn shard(number: usize) -> String {
    format!("changes/{number}")
}

fn freed_key(table: &str, key: &ItemKey) -> ItemKey {
    item::key(&format!("freed/{:032x}", key.digest()), table)
}
