//! The rows of one Query, Scan or list of keys, in DynamoDB's order.
//!
//! A range knows the place of the last row that was taken from it, so it can forget what it has read beyond
//! that and read it again.

use std::collections::VecDeque;
use std::sync::Arc;

use dynaport_dynamo::ExclusiveStartKey;
use dynaport_dynamo::limits::MAX_BATCH_GET_KEYS;
use dynaport_layout::{Attribute, Index, Item, ItemKey, key, side};

use super::entries::has_entry;
use super::pages::{PageSizes, Pages};
use super::row::{Reader, Row};
use super::sort::Sorter;
use crate::Result;

pub(super) enum ItemSource {
    Pages(Box<Pages>),
    Keys { table: Arc<str>, keys: Vec<ItemKey>, asked: usize, sizes: PageSizes },
}

/// What has to be fetched for each item that the source gives.
#[derive(Clone)]
pub(super) enum ItemFetch {
    Nothing,
    /// The source is a GSI that lacks attributes, or may be behind.
    WholeItem,
    /// The source gives the entries of this index.
    Owner(Arc<Index>),
}

/// Where an item lies in its source.
struct ItemPosition {
    key: ItemKey,
    /// Its sort key in an LSI or a GSI.
    index_key: Option<String>,
}

enum FetchedItem {
    Whole(Row),
    /// Of a large document. Those are fetched one at a time, as they are reached.
    Preview(Row),
    /// The item at this key is gone, or is no longer where the index had it.
    Outdated(ItemKey),
}

pub(super) struct RangeReader {
    reader: Reader,
    source: ItemSource,
    lookup: ItemFetch,
    /// Puts rows whose keys were cut back in order, if their order matters.
    pub sorter: Option<Sorter>,
    unfetched: VecDeque<Item>,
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
            self.source.sizes().expect(expected);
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
            let mut run = sorter.buffer();
            while self.head().is_some_and(|row| row.stem.as_ref() == Some(&stem)) {
                self.take().into_iter().try_for_each(|row| run.insert(row))?;
                run.check_size()?;
                self.fetch_head().await?;
            }
            self.sorted = run.into_rows().collect();
        }
        Ok(())
    }

    pub fn head(&self) -> Option<&Row> {
        match self.fetched.front() {
            Some((_, FetchedItem::Whole(row))) if self.sorted.is_empty() => Some(row),
            _ => self.sorted.front(),
        }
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

    pub fn is_expired(&self) -> bool {
        self.expired.is_some()
    }

    /// Whether it has taken more than one request to list its items.
    pub fn is_paged(&self) -> bool {
        match &self.source {
            ItemSource::Pages(pages) => pages.count > 1,
            ItemSource::Keys { keys, .. } => keys.len() > MAX_BATCH_GET_KEYS,
        }
    }

    fn pass(&mut self, at: ItemPosition) {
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
            (FetchedItem::Outdated(owner), ItemFetch::Owner(index)) => {
                let row = self.reader.new_owner(&index, &at.key, owner).await?;
                row.map(|row| self.checked(at, row)).filter(|hit| matches!(hit, FetchedItem::Whole(_)))
            }
            (FetchedItem::Outdated(_), _) => None,
            (whole, _) => Some(whole),
        })
    }

    fn checked(&mut self, at: &ItemPosition, row: Row) -> FetchedItem {
        match &self.lookup {
            ItemFetch::Owner(index) if !has_entry(index, &row, &at.key) => self.note_moved(row),
            _ => {
                let sort_key = at.index_key.as_deref().or(at.key.sort.as_deref());
                FetchedItem::Whole(Row { stem: sort_key.and_then(key::stem).map(String::from), ..row })
            }
        }
    }

    fn note_moved(&mut self, row: Row) -> FetchedItem {
        let hit = FetchedItem::Outdated(row.key.clone());
        self.moved_rows.push(row);
        hit
    }

    fn hit(&mut self, at: &ItemPosition, item: Item) -> Result<FetchedItem> {
        let row = self.reader.preview(item)?;
        Ok(if row.pointer.is_some() { FetchedItem::Preview(row) } else { self.checked(at, row) })
    }

    /// Fetches the next hundred items at most. False at the end.
    async fn fetch(&mut self) -> Result<bool> {
        while self.unfetched.is_empty() {
            let Some(items) = self.source.next(&self.reader).await? else { return Ok(false) };
            self.unfetched = items.into();
        }
        let listed = Vec::from_iter(self.unfetched.drain(..MAX_BATCH_GET_KEYS.min(self.unfetched.len())));
        let owner_of: fn(&Item) -> Option<ItemKey> = match self.lookup {
            ItemFetch::Owner(_) => side::owner,
            ItemFetch::WholeItem => ItemKey::of,
            ItemFetch::Nothing => {
                for item in listed {
                    let at = self.source.position(&item);
                    let hit = self.hit(&at, item)?;
                    self.fetched.push_back((at, hit));
                }
                return Ok(true);
            }
        };
        let listed = Vec::from_iter(
            listed.iter().filter_map(|item| Some((self.source.position(item), owner_of(item)?))),
        );
        let owners = listed.iter().map(|(_, owner)| owner).collect();
        let items = self.reader.items(&self.reader.meta.tables.main, owners).await?;
        // If the table's key and the index's have both changed, the entry leads nowhere. So list the entries again, once.
        if self.reader.meta.read.key().can_move()
            && listed.iter().any(|(_, owner)| !items.contains_key(owner))
            && !std::mem::replace(&mut self.has_started_over, true)
        {
            self.rewind();
            return Ok(true);
        }
        for (at, owner) in listed {
            let hit = match items.get(&owner).cloned() {
                Some(item) if self.source.position(&item).index_key == at.index_key => self.hit(&at, item)?,
                item => self
                    .reader
                    .row(item)
                    .await?
                    .map_or(FetchedItem::Outdated(owner), |row| self.note_moved(row)),
            };
            self.fetched.push_back((at, hit));
        }
        Ok(true)
    }
}

impl ItemSource {
    async fn next(&mut self, reader: &Reader) -> Result<Option<Vec<Item>>> {
        match self {
            Self::Pages(pages) => Ok(pages.next().await?.map(|(items, _)| items)),
            Self::Keys { table, keys, asked, sizes } => {
                let Some(batch) = keys[*asked..].chunks(sizes.size() as usize).next() else {
                    return Ok(None);
                };
                let mut found = reader.items(table, batch.iter().collect()).await?;
                *asked += batch.len();
                sizes.note_page(found.len() as u64);
                Ok(Some(batch.iter().filter_map(|key| found.remove(key)).collect()))
            }
        }
    }

    fn sizes(&mut self) -> &mut PageSizes {
        match self {
            Self::Pages(pages) => &mut pages.sizes,
            Self::Keys { sizes, .. } => sizes,
        }
    }

    fn position(&self, item: &Item) -> ItemPosition {
        let attribute = match self {
            Self::Pages(pages) => {
                pages.query.index.as_ref().and_then(|index| index.sort_attribute.as_deref())
            }
            Self::Keys { .. } => None,
        };
        let index_key = attribute.and_then(|name| item.get(name)).and_then(Attribute::as_text);
        ItemPosition { key: ItemKey::of(item).unwrap_or_default(), index_key: index_key.map(String::from) }
    }

    fn rewind(&mut self, after: Option<&ItemPosition>) {
        match self {
            Self::Pages(pages) => {
                let after =
                    after.map(|at| ExclusiveStartKey::within(&pages.query, &at.key, at.index_key.as_deref()));
                pages.rewind(after);
            }
            Self::Keys { keys, asked, .. } => {
                let passed = after.and_then(|at| keys.iter().position(|key| *key == at.key));
                *asked = passed.map_or(0, |passed| passed + 1);
            }
        }
    }
}
