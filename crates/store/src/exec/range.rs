//! The rows of one Query, Scan or list of keys, or of several Queries that are merged by their keys, in DynamoDB's
//! order.
//!
//! A range knows the place of the last row that was taken from it, so it can forget what it has read beyond
//! that and read it again.

use std::collections::VecDeque;
use std::sync::Arc;

use dynaport_dynamo::limits::MAX_BATCH_GET_KEYS;
use dynaport_layout::{Index, Item, ItemKey, names, side};

use super::entries::{StaleEntries, has_entry};
use super::pages::ItemPosition;
use super::row::{Reader, Row};
use super::sort::Sorter;
use super::source::ItemSource;
use crate::Result;

/// What has to be fetched for each item that the source gives.
#[derive(Clone)]
pub(super) enum ItemFetch {
    Nothing,
    /// The source is a GSI that lacks attributes, or may be behind.
    WholeItem,
    /// The source gives the entries of this index.
    Owner(Arc<Index>),
    /// The same, but most of those carry all that is needed.
    Uncarried(Arc<Index>),
}

enum FetchedItem {
    Whole(Row),
    /// Of a large document. Those are fetched one at a time, as they are reached.
    Preview(Row),
    /// It may have a successor at another key, which others have seen.
    Moving(Row),
    /// The item at this key is gone, or is no longer where the index had it.
    Outdated(ItemKey),
}

pub(super) struct RangeReader {
    reader: Reader,
    source: ItemSource,
    lookup: ItemFetch,
    /// Puts rows whose keys were cut back in order, if their order matters.
    pub sorter: Option<Sorter>,
    pub stale_entries: Option<StaleEntries>,
    /// Whether an item that is marked as moving is read again.
    pub follows_marks: bool,
    unfetched: VecDeque<(ItemPosition, Item)>,
    fetched: VecDeque<(ItemPosition, FetchedItem)>,
    /// Rows that `sorter` has put in order. They come before `fetched`, and have been passed.
    sorted: VecDeque<Row>,
    /// How many of those, from the last, were read for an earlier batch. Each is read again as it is reached.
    outdated: usize,
    /// Documents that an entry led to, but whose key in the index has changed since. Their new key may have been
    /// read before they were written there, so they are given from here, and deduplicated.
    pub moved_rows: Vec<Row>,
    /// The last item that was given or discarded. Reading again starts after it.
    passed: Option<ItemPosition>,
    /// How many items have been passed since the batch began.
    pub used: u64,
    /// Set if what it holds was read for an earlier batch, to how many items this one should take.
    expired: Option<u64>,
    has_started_over: bool,
}

impl RangeReader {
    pub fn new(reader: Reader, source: ItemSource, lookup: ItemFetch) -> Self {
        Self {
            reader,
            source,
            lookup,
            sorter: None,
            stale_entries: None,
            follows_marks: false,
            unfetched: VecDeque::new(),
            fetched: VecDeque::new(),
            sorted: VecDeque::new(),
            outdated: 0,
            moved_rows: Vec::new(),
            passed: None,
            used: 0,
            expired: None,
            has_started_over: false,
        }
    }

    /// Reads until it has a [`head`](Self::head), or has ended.
    pub async fn fill(&mut self) -> Result<()> {
        if let Some(expected) = self.expired.take() {
            self.rewind();
            self.source.expect(expected);
            self.outdated = self.sorted.len();
        }
        while self.outdated == self.sorted.len()
            && let Some(Row { key, stem, .. }) = self.sorted.pop_front()
        {
            self.outdated -= 1;
            if let Some(row) = Box::pin(self.reader.get(&key)).await? {
                self.sorted.push_front(Row { stem, ..row });
            }
        }
        if !self.sorted.is_empty() {
            return Ok(());
        }
        self.fetch_head().await?;
        if let Some(stem) = self.head().and_then(|row| row.stem.clone())
            && let Some(sorter) = self.sorter.clone()
        {
            let (mut run, mut held) = (Vec::new(), sorter.budget.hold("a sort by very long keys"));
            while self.head().is_some_and(|row| row.stem.as_ref() == Some(&stem)) {
                let row = self.take().expect("it has a head");
                held.grow(row.doc.as_bytes().len())?;
                run.push((sorter.key(&row)?, row));
                self.fetch_head().await?;
            }
            run.sort_by(|(a, _), (b, _)| a.cmp(b));
            self.sorted = run.into_iter().map(|(_, row)| row).collect();
        }
        Ok(())
    }

    pub fn head(&self) -> Option<&Row> {
        match self.fetched.front() {
            Some((_, FetchedItem::Whole(row))) if self.sorted.is_empty() => Some(row),
            _ => self.sorted.front(),
        }
    }

    /// The sort key under which the head was found.
    pub fn head_key(&self) -> Option<&str> {
        self.fetched.front().map(|(at, _)| at.sort_key())
    }

    /// Passes over up to so many entries before any is fetched, and says over how many. It stops at a key that was
    /// cut, since only the documents tell the order of those.
    pub async fn skip(&mut self, most: u64) -> Result<u64> {
        while self.used < most && self.list().await? {
            let Some((at, _)) = self.unfetched.pop_front_if(|(at, _)| self.source.stem(at).is_none()) else {
                break;
            };
            self.pass(at);
        }
        Ok(std::mem::take(&mut self.used))
    }

    /// Takes the head.
    pub fn take(&mut self) -> Option<Row> {
        self.sorted.pop_front().or_else(|| match self.fetched.pop_front()? {
            (at, FetchedItem::Whole(row)) => {
                self.pass(at);
                Some(row)
            }
            _ => unreachable!("the range has been filled"),
        })
    }

    /// Makes the next [`fill`](Self::fill) read again whatever has not been taken.
    pub fn expire(&mut self, expected: u64) {
        (self.expired, self.used) = (Some(expected), 0);
    }

    /// Whether it has given all that it has read.
    pub fn is_drained(&self) -> bool {
        self.sorted.is_empty() && self.fetched.is_empty() && self.unfetched.is_empty()
    }

    pub fn is_expired(&self) -> bool {
        self.expired.is_some()
    }

    /// Whether it has taken more than one request to list its items.
    pub fn is_paged(&self) -> bool {
        self.source.is_paged()
    }

    fn pass(&mut self, at: ItemPosition) {
        self.source.pass(&at);
        self.passed = Some(at);
        self.used += 1;
    }

    fn rewind(&mut self) {
        self.unfetched.clear();
        self.fetched.clear();
        self.moved_rows.clear();
        self.source.rewind(self.passed.as_ref());
    }

    /// Reads until the first fetched item is a whole row, or there are none. What waits for DynamoDB is boxed, so
    /// that it does not weigh on the future of every row.
    async fn fetch_head(&mut self) -> Result<()> {
        loop {
            if let Some((_, FetchedItem::Whole(_))) = self.fetched.front() {
                return Ok(());
            }
            match self.fetched.pop_front() {
                Some((at, hit)) => match Box::pin(self.resolve(&at, hit)).await? {
                    Some(hit) => self.fetched.push_front((at, hit)),
                    None => self.pass(at),
                },
                None if Box::pin(self.fetch()).await? => {}
                None => return Ok(()),
            }
        }
    }

    /// Fetches the parts of a large document, or the new owner of a stale entry. `None` if no document is at this key.
    async fn resolve(&mut self, at: &ItemPosition, hit: FetchedItem) -> Result<Option<FetchedItem>> {
        Ok(match (hit, self.lookup.clone()) {
            (FetchedItem::Preview(preview), _) => {
                let key = preview.key.clone();
                let whole = self.reader.complete(preview).await?;
                Some(whole.map_or(FetchedItem::Outdated(key), |row| self.checked(at, row)))
            }
            (FetchedItem::Moving(old), lookup) => Some(match self.reader.successor(&old).await? {
                Some(row) if row.key != old.key && matches!(lookup, ItemFetch::Nothing) => {
                    self.note_moved(row)
                }
                Some(row) => self.checked(at, row),
                None => FetchedItem::Outdated(old.key),
            }),
            (FetchedItem::Outdated(owner), ItemFetch::Owner(index) | ItemFetch::Uncarried(index)) => {
                let row = self.reader.new_owner(&index, &at.key, owner).await?;
                row.map(|row| self.checked(at, row)).filter(|hit| matches!(hit, FetchedItem::Whole(_)))
            }
            (FetchedItem::Outdated(_), _) => None,
            (whole, _) => Some(whole),
        })
    }

    fn checked(&mut self, at: &ItemPosition, row: Row) -> FetchedItem {
        match &self.lookup {
            ItemFetch::Owner(index) | ItemFetch::Uncarried(index) if !has_entry(index, &row, &at.key) => {
                self.note_moved(row)
            }
            _ => FetchedItem::Whole(Row { stem: self.source.stem(at), ..row }),
        }
    }

    fn note_moved(&mut self, row: Row) -> FetchedItem {
        let hit = FetchedItem::Outdated(row.key.clone());
        self.moved_rows.push(row);
        hit
    }

    fn hit(&mut self, at: &ItemPosition, item: Item) -> Result<FetchedItem> {
        if self.follows_marks && item.contains_key(names::MOVING) {
            return self.reader.preview(item).map(FetchedItem::Moving);
        }
        let row = self.reader.preview(item)?;
        Ok(if row.pointer.is_some() { FetchedItem::Preview(row) } else { self.checked(at, row) })
    }

    /// Reads until it has an item that is not fetched yet. False at the end.
    async fn list(&mut self) -> Result<bool> {
        while self.unfetched.is_empty() {
            let Some(items) = self.source.next(&self.reader).await? else { return Ok(false) };
            self.unfetched = items.into();
        }
        Ok(true)
    }

    /// The key of the item that has to be fetched for one that the source gave.
    fn owner_of(&self, listed: &Item) -> Option<ItemKey> {
        match self.lookup {
            ItemFetch::Nothing => None,
            ItemFetch::Uncarried(_) if listed.contains_key(names::SHAPE) => None,
            ItemFetch::Owner(_) | ItemFetch::Uncarried(_) => side::owner(listed),
            ItemFetch::WholeItem => ItemKey::of(listed),
        }
    }

    /// Fetches the next hundred items at most. False at the end.
    async fn fetch(&mut self) -> Result<bool> {
        if !self.list().await? {
            return Ok(false);
        }
        let listed = Vec::from_iter(self.unfetched.drain(..MAX_BATCH_GET_KEYS.min(self.unfetched.len())));
        let owners = Vec::from_iter(listed.iter().map(|(_, item)| self.owner_of(item)));
        let items =
            self.reader.items(&self.reader.meta.tables.main, owners.iter().flatten().collect()).await?;
        // If the table's key and the index's have both changed, the entry leads nowhere. So list the entries again,
        // once.
        if self.reader.meta.read.key().can_move()
            && owners.iter().flatten().any(|owner| !items.contains_key(owner))
            && !std::mem::replace(&mut self.has_started_over, true)
        {
            self.rewind();
            return Ok(true);
        }
        for ((at, listed), owner) in listed.into_iter().zip(owners) {
            let hit = match (owner, &self.lookup) {
                (Some(owner), _) => {
                    let hit = match items.get(&owner).cloned() {
                        Some(item) if self.source.index_key(&item) == at.index_key => self.hit(&at, item)?,
                        item => self
                            .reader
                            .row(item)
                            .await?
                            .map_or(FetchedItem::Outdated(owner), |row| self.note_moved(row)),
                    };
                    if let (FetchedItem::Outdated(_), Some(stale_entries)) = (&hit, &mut self.stale_entries) {
                        stale_entries.note(&listed);
                    }
                    hit
                }
                (None, ItemFetch::Nothing) => self.hit(&at, listed)?,
                (None, ItemFetch::Uncarried(_)) if let Some(key) = side::owner(&listed) => {
                    FetchedItem::Whole(Row {
                        key,
                        stem: self.source.stem(&at),
                        ..self.reader.preview(listed)?
                    })
                }
                // It is damaged, and names no item.
                (None, _) => continue,
            };
            self.fetched.push_back((at, hit));
        }
        Ok(true)
    }
}
