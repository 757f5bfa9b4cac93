//! The pages of a Query, a Scan or a list of keys. They start as small as the answer may be, and grow.

use dynaport_dynamo::{Dynamo, ExclusiveStartKey, Query, Segment};
use dynaport_layout::{Attribute, Item, ItemKey};
use dynaport_mql::{Code, Error};

use crate::Result;
use crate::error::from_target;

const GROWTH: u64 = 4;
/// The least that is asked for once an estimate has proved too low.
const MIN_TOP_UP: u64 = 8;

/// How many items to ask for. DynamoDB ends a page at 1 MB in any case.
#[derive(Clone, Copy, Debug)]
pub(super) struct PageSizes {
    next: u64,
    max: u64,
    /// How many items the cursor's batch is expected to take, and how many have been read for it.
    budget: Option<(u64, u64)>,
}

impl PageSizes {
    pub fn new(first: u64, max: u64) -> Self {
        Self { next: first, max, budget: None }
    }

    pub fn size(&self) -> u32 {
        let size = match self.budget {
            None => self.next,
            Some((expected, read)) if read < expected => expected - read,
            // What a batch leaves over is read again for the next, so the pages grow slowly.
            Some((_, read)) => (read / 2).max(MIN_TOP_UP),
        };
        size.clamp(1, self.max) as u32
    }

    pub fn note_page(&mut self, items: u64) {
        self.next = self.next.clamp(1, self.max) * GROWTH;
        self.budget.iter_mut().for_each(|(_, read)| *read += items);
    }

    pub fn expect(&mut self, items: u64) {
        self.budget = Some((items, 0));
    }
}

/// Where an item lies in its source.
#[derive(Clone)]
pub(super) struct ItemPosition {
    pub key: ItemKey,
    /// Its sort key in an LSI or a GSI.
    pub index_key: Option<String>,
    /// The number of its range, among those that are merged.
    pub range: usize,
}

impl ItemPosition {
    pub fn sort_key(&self) -> &str {
        self.index_key.as_deref().or(self.key.sort.as_deref()).unwrap_or_default()
    }
}

pub(super) struct Pages {
    dynamo: Dynamo,
    pub query: Query,
    pub sizes: PageSizes,
    /// How many have been read.
    pub count: u64,
    after: Option<ExclusiveStartKey>,
    has_ended: bool,
    /// Where the last page came from, if there are two Regions and that matters.
    region: Option<String>,
}

impl Pages {
    pub fn new(dynamo: &Dynamo, query: Query, sizes: PageSizes) -> Self {
        Self { dynamo: dynamo.clone(), query, sizes, count: 0, after: None, has_ended: false, region: None }
    }

    /// The next items, and how many there are even if the query only counts them.
    pub async fn next(&mut self) -> Result<Option<(Vec<Item>, u64)>> {
        if self.has_ended {
            return Ok(None);
        }
        let page = loop {
            let region = self.binding_region();
            if self.after.is_some() && region != self.region {
                let message =
                    format!("reads changed Region during a scan of {}; run it again", self.query.table);
                return Err(Error::new(Code::QueryPlanKilled, message));
            }
            let page = self.dynamo.query(&self.query, self.after.as_ref(), self.sizes.size()).await;
            // Otherwise there is no telling which Region answered.
            if region == self.binding_region() {
                self.region = region;
                break page.map_err(from_target)?;
            }
        };
        self.count += 1;
        self.sizes.note_page(page.count);
        self.has_ended = page.next.is_none();
        self.after = page.next;
        Ok(Some((page.items, page.count)))
    }

    /// The next items, each with its position in the range that has this number.
    pub async fn next_placed(&mut self, range: usize) -> Result<Option<Vec<(ItemPosition, Item)>>> {
        let Some((items, _)) = self.next().await? else { return Ok(None) };
        let placed = |item: Item| {
            (
                ItemPosition {
                    key: ItemKey::of(&item).unwrap_or_default(),
                    index_key: self.index_key(&item),
                    range,
                },
                item,
            )
        };
        Ok(Some(items.into_iter().map(placed).collect()))
    }

    pub fn index_key(&self, item: &Item) -> Option<String> {
        let attribute = self.query.index.as_ref()?.sort_attribute.as_deref()?;
        item.get(attribute).and_then(Attribute::as_text).map(String::from)
    }

    /// Whether other requests than one have read its Query or Scan.
    pub fn is_paged(&self) -> bool {
        self.count > 1 || self.query.segment != Segment::WHOLE
    }

    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    /// Reads again from just after a place, or from the start.
    pub fn rewind(&mut self, after: Option<&ItemPosition>) {
        self.after = after.map(|at| ExclusiveStartKey::within(&self.query, &at.key, at.index_key.as_deref()));
        self.has_ended = false;
    }

    /// A place in a table's Query means the same in any Region. The order of a Scan, and of equal keys in an
    /// LSI or a GSI, is each replica's own, so going on in another Region would miss or repeat items.
    fn binding_region(&self) -> Option<String> {
        let is_portable = self.query.range.is_some() && self.query.index.is_none();
        if is_portable { None } else { self.dynamo.routing().map(|routing| routing.reads_from) }
    }
}
