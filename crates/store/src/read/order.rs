//! Putting rows in order: merging ranges that have it, and sorting those that do not.

use std::collections::BTreeMap;
use std::sync::Arc;

use dynaport_mql::{Code, Error, Sort, SortKey};
use futures::{StreamExt, TryStreamExt, stream};

use super::row::{Row, Rows};
use crate::Result;

/// How many ranges are asked for their first page side by side.
pub(super) const RANGES_AT_ONCE: usize = 16;

/// What a row takes in memory beside its document and its keys.
const ROW_OVERHEAD: usize = 256;

#[derive(Clone)]
pub(super) struct Sorter {
    pub sort: Arc<Sort>,
    pub most_bytes: usize,
}

/// One range after another.
pub(super) fn chain(mut ranges: Vec<Rows>) -> Rows {
    if ranges.len() == 1 {
        return ranges.remove(0);
    }
    let begun = stream::iter(ranges).map(StreamExt::into_future).buffered(RANGES_AT_ONCE);
    begun
        .flat_map(|(first, rest)| {
            stream::iter(first.map(|first| stream::iter([first]).chain(rest))).flatten()
        })
        .boxed()
}

impl Sorter {
    /// Reads everything, and keeps the first `keep` rows. Ties stay in the order in which they came.
    pub fn sort(&self, rows: Rows, keep: Option<u64>) -> Rows {
        let sorter = self.clone();
        let sorted = async move {
            Ok::<_, Error>(stream::iter(sorter.collect(rows, keep).await?.into_values().map(Ok)))
        };
        stream::once(sorted).try_flatten().boxed()
    }

    async fn collect(
        &self,
        mut rows: impl futures::Stream<Item = Result<Row>> + Unpin,
        keep: Option<u64>,
    ) -> Result<BTreeMap<(SortKey, u64), Row>> {
        let size = |key: &SortKey, row: &Row| key.size() + row.doc.as_bytes().len() + ROW_OVERHEAD;
        let (mut sorted, mut bytes, mut arrival) = (BTreeMap::new(), 0, 0);
        while let Some(row) = rows.try_next().await? {
            let key = self.sort.key(row.doc.as_doc())?;
            bytes += size(&key, &row);
            arrival += 1;
            sorted.insert((key, arrival), row);
            if keep.is_some_and(|keep| arrival > keep)
                && let Some(((key, _), row)) = sorted.pop_last()
            {
                bytes -= size(&key, &row);
            }
            if bytes > self.most_bytes {
                let message = format!(
                    "the sort needs more than {} bytes of memory; add a limit, or an index that gives its order",
                    self.most_bytes
                );
                return Err(Error::new(Code::QueryExceededMemoryLimitNoDiskUseAllowed, message));
            }
        }
        Ok(sorted)
    }

    /// Sorts each run of rows whose keys were cut at the same place.
    pub fn mend(&self, rows: Rows) -> Rows {
        let runs = stream::try_unfold((self.clone(), rows.peekable()), async |(sorter, mut rows)| {
            let Some(first) = rows.try_next().await? else { return Ok::<_, Error>(None) };
            let run = match first.stem.clone() {
                None => vec![first],
                stem => {
                    let alike = stream::unfold((&mut rows, &stem), async |(rows, stem)| {
                        let is_alike =
                            |row: &Result<Row>| row.as_ref().ok().is_none_or(|row| row.stem == *stem);
                        Some((std::pin::Pin::new(&mut *rows).next_if(is_alike).await?, (rows, stem)))
                    });
                    sorter
                        .collect(stream::iter([Ok(first)]).chain(alike).boxed(), None)
                        .await?
                        .into_values()
                        .collect()
                }
            };
            Ok(Some((stream::iter(run.into_iter().map(Ok)), (sorter, rows))))
        });
        runs.try_flatten().boxed()
    }

    /// Merges ranges that are each in order. None is read further than the answer needs.
    pub fn merge(&self, mut ranges: Vec<Rows>) -> Rows {
        if ranges.len() == 1 {
            return ranges.remove(0);
        }
        let merge = Merge {
            sort: self.sort.clone(),
            due: ranges.into_iter().enumerate().collect(),
            waiting: BTreeMap::new(),
        };
        stream::try_unfold(merge, async |mut merge| Ok(merge.next().await?.map(|row| (row, merge)))).boxed()
    }
}

struct Merge {
    sort: Arc<Sort>,
    /// The ranges whose next row is not known yet.
    due: Vec<(usize, Rows)>,
    /// The others, each with its next row.
    waiting: BTreeMap<(SortKey, usize), (Row, Rows)>,
}

impl Merge {
    async fn next(&mut self) -> Result<Option<Row>> {
        let (numbers, heads): (Vec<_>, Vec<_>) =
            self.due.drain(..).map(|(number, range)| (number, range.into_future())).unzip();
        let mut heads = stream::iter(heads).buffered(RANGES_AT_ONCE).zip(stream::iter(numbers));
        while let Some(((head, rest), number)) = heads.next().await {
            if let Some(row) = head.transpose()? {
                self.waiting.insert((self.sort.key(row.doc.as_doc())?, number), (row, rest));
            }
        }
        let Some(((_, number), (row, rest))) = self.waiting.pop_first() else { return Ok(None) };
        self.due.push((number, rest));
        Ok(Some(row))
    }
}
