//! Sorting rows that no key has in order.

use std::pin::Pin;

use dynaport_mql::SortKey;
use dynaport_mql::pipeline::{Budget, ExternalSort};
use dynaport_query::RowOrder;
use futures::{StreamExt, TryStreamExt, stream};

use super::row::{Row, Rows};
use crate::Result;

#[derive(Clone)]
pub(crate) struct Sorter {
    pub order: RowOrder,
    pub budget: Budget,
}

impl Sorter {
    pub fn key(&self, row: &Row) -> Result<SortKey> {
        self.order.key(row.doc.as_doc(), row.revision.stamp)
    }

    /// Reads everything, and keeps the first `keep` rows.
    pub fn sort(&self, mut rows: Rows, keep: Option<u64>) -> Rows {
        let (sorter, keep) = (self.clone(), keep.and_then(|keep| keep.try_into().ok()).unwrap_or(usize::MAX));
        let mut sorted = ExternalSort::new(move |row| sorter.key(row), keep, self.budget.hold("the sort"));
        let sorted = async move {
            while let Some(row) = rows.try_next().await? {
                sorted.push(row)?;
            }
            sorted.finish()
        };
        stream::once(sorted).try_flatten().boxed()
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
}
