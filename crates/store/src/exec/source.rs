//! Where the items or entries of one stream come from, before any document is fetched for them.

use std::sync::Arc;

use dynaport_dynamo::limits::MAX_BATCH_GET_KEYS;
use dynaport_layout::{Item, ItemKey, key};

use super::merged::MergedRanges;
use super::pages::{ItemPosition, PageSizes, Pages};
use super::row::Reader;
use crate::Result;

pub(super) enum ItemSource {
    Pages(Box<Pages>),
    Merged(Box<MergedRanges>),
    Keys {
        table: Arc<str>,
        keys: Vec<ItemKey>,
        asked: usize,
        sizes: PageSizes,
        /// Whether a key that is missing may belong to a half-committed insert, whose item others have seen.
        confirms_misses: bool,
    },
}

impl ItemSource {
    /// `None` at the end. A list can be empty before that.
    pub async fn next(&mut self, reader: &Reader) -> Result<Option<Vec<(ItemPosition, Item)>>> {
        match self {
            Self::Pages(pages) => pages.next_placed(0).await,
            Self::Merged(merged) => merged.next().await,
            Self::Keys { table, keys, asked, sizes, confirms_misses } => {
                let Some(batch) = keys[*asked..].chunks(sizes.size() as usize).next() else {
                    return Ok(None);
                };
                let mut found = reader.items(table, batch.iter().collect()).await?;
                if *confirms_misses {
                    let missing = batch.iter().filter(|key| !found.contains_key(key));
                    let missing = Vec::from_iter(missing.map(|key| (&**table, key)));
                    let late = Box::pin(reader.settled(&missing)).await?.into_iter().flatten();
                    found.extend(late.filter_map(|item| Some((ItemKey::of(&item)?, item))));
                }
                *asked += batch.len();
                sizes.note_page(found.len() as u64);
                let placed = |(key, item)| (ItemPosition { key, index_key: None, range: 0 }, item);
                Ok(Some(batch.iter().filter_map(|key| found.remove_entry(key)).map(placed).collect()))
            }
        }
    }

    /// Says how many items a cursor's next batch is likely to take.
    pub fn expect(&mut self, items: u64) {
        match self {
            Self::Pages(pages) => pages.sizes.expect(items),
            Self::Merged(merged) => merged.expect(items),
            Self::Keys { sizes, .. } => sizes.expect(items),
        }
    }

    /// Is told of each item that will not be wanted again, in the order in which they came.
    pub fn pass(&mut self, at: &ItemPosition) {
        if let Self::Merged(merged) = self {
            merged.pass(at);
        }
    }

    /// Reads again from just after the last item that was passed.
    pub fn rewind(&mut self, passed: Option<&ItemPosition>) {
        match self {
            Self::Pages(pages) => pages.rewind(passed),
            Self::Merged(merged) => merged.rewind(passed),
            Self::Keys { keys, asked, .. } => {
                let passed = passed.and_then(|at| keys.iter().position(|key| *key == at.key));
                *asked = passed.map_or(0, |passed| passed + 1);
            }
        }
    }

    /// What an item's key has in common with those that may be out of order with it, because they were cut.
    pub fn stem(&self, at: &ItemPosition) -> Option<String> {
        match self {
            Self::Merged(merged) => merged.stem(at),
            _ => key::stem(at.sort_key()).map(String::from),
        }
    }

    /// Where an item of the table now lies in the LSI or the GSI that is read, if one is.
    pub fn index_key(&self, item: &Item) -> Option<String> {
        match self {
            Self::Pages(pages) => pages.index_key(item),
            Self::Merged(merged) => merged.index_key(item),
            Self::Keys { .. } => None,
        }
    }

    /// Whether it has taken more than one round of requests to list its items.
    pub fn is_paged(&self) -> bool {
        match self {
            Self::Pages(pages) => pages.is_paged(),
            Self::Merged(merged) => merged.is_paged(),
            Self::Keys { keys, .. } => keys.len() > MAX_BATCH_GET_KEYS,
        }
    }
}
