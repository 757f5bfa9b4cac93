//! Where a page ends: at `Limit` items, or before the item that would take it past 1 MB.

const PAGE_BYTES: usize = 1024 * 1024;

pub(in crate::engine) struct Budget {
    limit: Option<usize>,
    items: usize,
    bytes: usize,
    full: bool,
}

impl Budget {
    pub fn new(limit: Option<usize>) -> Budget {
        Budget { limit, items: 0, bytes: 0, full: false }
    }

    /// Counts an item into the page, if there is room for it.
    pub fn admit(&mut self, size: usize) -> bool {
        let fits = self.bytes + size <= PAGE_BYTES;
        if fits {
            self.items += 1;
            self.bytes += size;
        }
        self.full = !fits || Some(self.items) == self.limit;
        fits
    }

    /// A full page has a `LastEvaluatedKey`.
    pub fn is_full(&self) -> bool {
        self.full
    }

    pub fn items(&self) -> usize {
        self.items
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The `Limit` that makes dynoxide read this page. It takes a page that falls short for the last.
    pub fn as_limit(&self) -> usize {
        self.items + usize::from(!self.full)
    }
}
