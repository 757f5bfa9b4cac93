//! Reading through index entries.
//!
//! An entry and its item are read one after the other, so a write can come between them. Each entry is
//! therefore worked out again from the item. If the item no longer has it, the entries are read anew.

use std::collections::VecDeque;
use std::sync::Arc;

use dynaport_dynamo::Bookmark;
use dynaport_layout::{Index, Item, ItemKey, key, side};
use futures::{StreamExt, stream};

use super::pages::Pages;
use super::row::{Reader, Row, Rows};
use crate::Result;

/// What one BatchGetItem takes.
pub(super) const BATCH: usize = 100;

#[derive(Clone, PartialEq)]
struct Entry {
    key: ItemKey,
    owner: ItemKey,
}

/// Where entries come from.
pub(super) enum Entries {
    Range(Box<Pages>),
    /// With how many of them have been asked for.
    Keys(Vec<ItemKey>, usize),
}

struct Walk {
    reader: Reader,
    index: Arc<Index>,
    source: Entries,
    unfetched: VecDeque<Entry>,
    fetched: VecDeque<(Entry, Option<Item>)>,
    /// The last entry that has been dealt with.
    passed: Option<ItemKey>,
    /// The last entry that did not match its item. If it is found so again, it is stale.
    doubted: Option<Entry>,
}

pub(super) fn walk(reader: &Reader, index: &Arc<Index>, source: Entries) -> Rows {
    let (reader, index, unfetched, fetched) =
        (reader.clone(), index.clone(), VecDeque::new(), VecDeque::new());
    let walk = Walk { reader, index, source, unfetched, fetched, passed: None, doubted: None };
    stream::try_unfold(walk, async |mut walk| Ok(walk.next().await?.map(|row| (row, walk)))).boxed()
}

impl Walk {
    async fn next(&mut self) -> Result<Option<Row>> {
        loop {
            let Some((entry, item)) = self.fetched.pop_front() else {
                if self.fetch().await? { continue } else { return Ok(None) }
            };
            let has_entry =
                |row: &Row| self.index.entries(row.doc.as_doc()).is_ok_and(|keys| keys.contains(&entry.key));
            match self.reader.row(item).await?.filter(has_entry) {
                Some(row) => {
                    let stem = entry.key.sort.as_deref().and_then(key::stem).map(String::from);
                    self.passed = Some(entry.key);
                    return Ok(Some(Row { stem, ..row }));
                }
                None if self.doubted.as_ref() == Some(&entry) => self.passed = Some(entry.key),
                None => self.doubt(entry),
            }
        }
    }

    fn doubt(&mut self, entry: Entry) {
        self.unfetched.clear();
        self.fetched.clear();
        match &mut self.source {
            Entries::Range(pages) => pages.rewind(self.passed.as_ref().map(Bookmark::at)),
            Entries::Keys(keys, asked) => *asked = keys.iter().position(|key| *key == entry.key).unwrap_or(0),
        }
        self.doubted = Some(entry);
    }

    /// Fetches the items of the next entries. False at the end.
    async fn fetch(&mut self) -> Result<bool> {
        while self.unfetched.is_empty() {
            let Some(items) = self.read_entries().await? else { return Ok(false) };
            let entry = |item: &Item| Some(Entry { key: ItemKey::of(item)?, owner: side::owner(item)? });
            self.unfetched.extend(items.iter().filter_map(entry));
        }
        let entries: Vec<_> = self.unfetched.drain(..BATCH.min(self.unfetched.len())).collect();
        let owners = entries.iter().map(|entry| &entry.owner).collect();
        let items = self.reader.items(&self.reader.layout.tables.main, owners).await?;
        self.fetched.extend(entries.into_iter().map(|entry| {
            let item = items.get(&entry.owner).cloned();
            (entry, item)
        }));
        Ok(true)
    }

    async fn read_entries(&mut self) -> Result<Option<Vec<Item>>> {
        match &mut self.source {
            Entries::Range(pages) => Ok(pages.next().await?.map(|(items, _)| items)),
            Entries::Keys(keys, asked) => {
                let Some(batch) = keys[*asked..].chunks(BATCH).next() else { return Ok(None) };
                *asked += batch.len();
                let mut found =
                    self.reader.items(&self.reader.layout.tables.side, batch.iter().collect()).await?;
                Ok(Some(batch.iter().filter_map(|key| found.remove(key)).collect()))
            }
        }
    }
}
