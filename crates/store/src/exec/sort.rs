//! Sorting rows that no key has in order.

use std::collections::BTreeMap;
use std::pin::Pin;

use dynaport_mql::{Code, Error, SortKey};
use dynaport_query::RowOrder;
use futures::{StreamExt, TryStreamExt, stream};

use super::row::{Row, Rows};
use crate::Result;

/// What a row takes in memory beside its document and its keys.
const ROW_OVERHEAD: usize = 256;
/// A sort in passes may read this many times what it can hold.
const MAX_PASSES: usize = 32;

#[derive(Clone)]
pub(super) struct Sorter {
    pub order: RowOrder,
    pub max_bytes: usize,
}

/// Rows in order. Ties stay in the order in which they came.
pub(super) struct SortBuffer {
    sorter: Sorter,
    rows: BTreeMap<(SortKey, u64), Row>,
    bytes: usize,
    arrivals: u64,
}

impl Sorter {
    pub fn key(&self, row: &Row) -> Result<SortKey> {
        self.order.key(row.doc.as_doc())
    }

    pub fn buffer(&self) -> SortBuffer {
        SortBuffer { sorter: self.clone(), rows: BTreeMap::new(), bytes: 0, arrivals: 0 }
    }

    /// Reads everything, and keeps the first `keep` rows.
    pub fn sort(&self, mut rows: Rows, keep: Option<u64>) -> Rows {
        let mut buffer = self.buffer();
        let sorted = async move {
            while let Some(row) = rows.try_next().await? {
                buffer.insert(row)?;
                if keep.is_some_and(|keep| buffer.arrivals > keep) {
                    buffer.pop_last();
                }
                buffer.check_size()?;
            }
            Ok::<_, Error>(stream::iter(buffer.into_rows().map(Ok)))
        };
        stream::once(sorted).try_flatten().boxed()
    }

    /// Sorts more than fits in memory, by reading it all again for each share that does fit. No write may be
    /// able to change a row's key, or the row could fall into two shares or into none.
    pub fn sort_in_passes(&self, read: impl Fn() -> Rows + Send + 'static) -> Rows {
        let sorter = self.clone();
        let share = move |floor: Option<Option<SortKey>>| {
            let work = floor.map(|floor| sorter.buffer().least_from(floor, read()));
            async move {
                let Some(work) = work else { return Ok::<_, Error>(None) };
                let (buffer, ceiling) = work.await?;
                Ok(Some((stream::iter(buffer.into_rows().map(Ok)), ceiling.map(Some))))
            }
        };
        stream::try_unfold(Some(None), share).try_flatten().boxed()
    }

    /// Merges two streams that are each in order. Of two that tie, the first stream's goes first.
    pub fn merge(&self, first: Rows, second: Rows) -> Rows {
        let state = (self.clone(), first.peekable(), second.peekable());
        let merged = stream::try_unfold(state, async |(sorter, mut first, mut second)| {
            let heads = (Pin::new(&mut first).peek().await, Pin::new(&mut second).peek().await);
            let is_first = match heads {
                (Some(Ok(a)), Some(Ok(b))) => sorter.key(a)? <= sorter.key(b)?,
                (Some(Err(_)), _) | (_, None) => true,
                _ => false,
            };
            let row = if is_first { first.try_next().await? } else { second.try_next().await? };
            Ok(row.map(|row| (row, (sorter, first, second))))
        });
        merged.boxed()
    }

    fn out_of_memory(&self) -> Error {
        let message = format!(
            "the sort needs more than {} bytes of memory; add a limit, or an index that gives its order",
            self.max_bytes
        );
        Error::new(Code::QueryExceededMemoryLimitNoDiskUseAllowed, message)
    }
}

impl SortBuffer {
    pub fn insert(&mut self, row: Row) -> Result<()> {
        self.sorter.key(&row).map(|key| self.insert_at(key, row))
    }

    pub fn check_size(&self) -> Result<()> {
        if self.bytes > self.sorter.max_bytes { Err(self.sorter.out_of_memory()) } else { Ok(()) }
    }

    pub fn into_rows(self) -> impl Iterator<Item = Row> {
        self.rows.into_values()
    }

    fn insert_at(&mut self, key: SortKey, row: Row) {
        self.bytes += size(&key, &row);
        self.arrivals += 1;
        self.rows.insert((key, self.arrivals), row);
    }

    fn pop_last(&mut self) -> Option<SortKey> {
        let ((key, _), row) = self.rows.pop_last()?;
        self.bytes -= size(&key, &row);
        Some(key)
    }

    /// Takes in as many of the least rows from `floor` on as fit. Also gives the least key that was left out.
    async fn least_from(mut self, floor: Option<SortKey>, mut rows: Rows) -> Result<(Self, Option<SortKey>)> {
        let (mut ceiling, mut total) = (None::<SortKey>, 0);
        while let Some(row) = rows.try_next().await? {
            let key = self.sorter.key(&row)?;
            total += size(&key, &row);
            if floor.as_ref().is_none_or(|floor| key >= *floor) && ceiling.as_ref().is_none_or(|it| key < *it)
            {
                self.insert_at(key, row);
            }
            while self.check_size().is_err() || self.ends_with(ceiling.as_ref()) {
                ceiling = self.pop_last();
            }
            if total / MAX_PASSES > self.sorter.max_bytes || (ceiling.is_some() && self.rows.is_empty()) {
                return Err(self.sorter.out_of_memory());
            }
        }
        Ok((self, ceiling))
    }

    fn ends_with(&self, key: Option<&SortKey>) -> bool {
        self.rows.last_key_value().is_some_and(|((last, _), _)| Some(last) == key)
    }
}

fn size(key: &SortKey, row: &Row) -> usize {
    key.size() + row.doc.as_bytes().len() + ROW_OVERHEAD
}
