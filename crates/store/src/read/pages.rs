//! The pages of a Query or a Scan. They start as small as the answer may be, and grow.

use dynaport_dynamo::{Bookmark, Dynamo, Query};
use dynaport_layout::Item;

use crate::Result;
use crate::error::from_target;

const GROWTH: u32 = 4;

/// How many items to ask for at first, and at most. DynamoDB ends a page at 1 MB in any case.
#[derive(Clone, Copy, Debug)]
pub(super) struct PageSizes {
    pub first: u32,
    pub most: u32,
}

pub(super) struct Pages {
    dynamo: Dynamo,
    query: Query,
    sizes: PageSizes,
    after: Option<Bookmark>,
    has_ended: bool,
}

impl Pages {
    pub fn new(dynamo: &Dynamo, query: Query, sizes: PageSizes) -> Self {
        Self { dynamo: dynamo.clone(), query, sizes, after: None, has_ended: false }
    }

    /// The next items, and how many there are even if the query only counts them.
    pub async fn next(&mut self) -> Result<Option<(Vec<Item>, u64)>> {
        if self.has_ended {
            return Ok(None);
        }
        let size = self.sizes.first.clamp(1, self.sizes.most);
        let page = self.dynamo.query(&self.query, self.after.as_ref(), size).await.map_err(from_target)?;
        self.sizes.first = size * GROWTH;
        self.has_ended = page.next.is_none();
        self.after = page.next;
        Ok(Some((page.items, page.count)))
    }

    /// Reads again from just after a place, or from the start.
    pub fn rewind(&mut self, after: Option<Bookmark>) {
        const SMALL: u32 = 16;
        (self.after, self.has_ended, self.sizes.first) = (after, false, self.sizes.first.min(SMALL));
    }
}
