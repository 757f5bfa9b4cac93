//! One pass over the ranges of a route: one range after another, or all of them merged.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use dynaport_dynamo::limits::MAX_BATCH_GET_KEYS;
use dynaport_mql::SortKey;
use futures::future::try_join_all;

use super::batches::CursorBatch;
use super::merged::KeyRank;
use super::range::RangeReader;
use super::row::Row;
use super::sort::Sorter;
use crate::Result;

/// How many ranges are asked for a page side by side.
pub(super) const RANGE_CONCURRENCY: usize = 16;

pub(super) enum Combiner {
    Concatenation(Concatenation),
    Merge(RangeMerge),
}

impl Combiner {
    /// If they `take_turns`, the ranges give a page each, and their next pages are read side by side.
    pub fn concatenate(ranges: Vec<RangeReader>, take_turns: bool) -> Self {
        let is_paged = ranges.len() > RANGE_CONCURRENCY;
        Self::Concatenation(Concatenation {
            ranges: ranges.into(),
            at_once: RANGE_CONCURRENCY,
            is_paged,
            take_turns,
            ..Concatenation::default()
        })
    }

    /// In the order of the sort, which each range has. Without one, in the order of their sort keys.
    pub fn merge(ranges: Vec<RangeReader>, sorter: Option<Sorter>, is_backward: bool) -> Self {
        let (due, may_be_behind) = ((0..ranges.len()).collect(), vec![false; ranges.len()]);
        Self::Merge(RangeMerge { ranges, sorter, is_backward, due, may_be_behind, ..RangeMerge::default() })
    }

    pub async fn next(&mut self) -> Result<Option<Row>> {
        match self {
            Self::Concatenation(concatenation) => concatenation.next().await,
            Self::Merge(merge) => merge.next().await,
        }
    }

    /// No row that was read before this call is given after it.
    pub fn begin(&mut self, batch: CursorBatch) {
        match self {
            Self::Concatenation(concatenation) => concatenation.begin(batch),
            Self::Merge(merge) => merge.begin(batch),
        }
    }

    /// Whether a pass that has ended took more than one round of requests.
    pub fn is_paged(&self) -> bool {
        match self {
            Self::Concatenation(concatenation) => concatenation.is_paged,
            Self::Merge(merge) => {
                merge.ranges.len() > RANGE_CONCURRENCY || merge.ranges.iter().any(RangeReader::is_paged)
            }
        }
    }
}

#[derive(Default)]
pub(super) struct Concatenation {
    /// Those that have not ended.
    ranges: VecDeque<RangeReader>,
    /// How many at the front have been read from.
    open: usize,
    at_once: usize,
    take_turns: bool,
    /// How many ranges have ended since the batch began, and how many items they had.
    ended: (u64, u64),
    is_paged: bool,
}

impl Concatenation {
    async fn next(&mut self) -> Result<Option<Row>> {
        loop {
            if self.open == 0 {
                self.open = self.at_once.min(self.ranges.len());
                fill_all(self.ranges.iter_mut().take(self.open).collect()).await?;
            }
            let Some(range) = self.ranges.front_mut() else { return Ok(None) };
            range.fill().await?;
            // Moved rows go last, so that a stale entry does not make the order depend on where pages end.
            let row = if range.moved_rows.len() > MAX_BATCH_GET_KEYS { None } else { range.take() };
            if let Some(row) = row.or_else(|| range.moved_rows.pop()) {
                if self.take_turns && range.is_drained() {
                    self.ranges.rotate_left(1);
                    self.open -= 1;
                }
                return Ok(Some(row));
            }
            self.is_paged |= range.is_paged();
            self.ended = (self.ended.0 + 1, self.ended.1 + range.used);
            self.ranges.pop_front();
            self.open -= 1;
        }
    }

    fn begin(&mut self, batch: CursorBatch) {
        let (ranges, items) = std::mem::take(&mut self.ended);
        let expected = batch.estimate(items + self.ranges.front().map_or(0, |range| range.used));
        self.ranges.iter_mut().for_each(|range| range.expire(expected));
        // A range that is opened for this batch and not reached would be read twice.
        self.at_once = batch.scaled(ranges).clamp(1, RANGE_CONCURRENCY as u64) as usize;
        self.open = 0;
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum MergeKey {
    Sorted(SortKey),
    Stored(KeyRank),
    /// A document that has moved, and so has no key in the range that it was found in.
    Last,
}

/// No range is read further than the answer needs. Ties go by the ranges' numbers.
#[derive(Default)]
pub(super) struct RangeMerge {
    ranges: Vec<RangeReader>,
    sorter: Option<Sorter>,
    is_backward: bool,
    /// The numbers of the ranges whose heads are not known yet.
    due: BTreeSet<usize>,
    /// Those of the others, unless they have ended.
    heads: BTreeSet<(MergeKey, usize)>,
    moved_rows: BTreeMap<MergeKey, Vec<Row>>,
    /// That of the last row that was given.
    reached: Option<MergeKey>,
    /// For each range, whether it has been read again. It may then begin with documents that were written
    /// meanwhile at places that the merge has passed, and that would come out of order.
    may_be_behind: Vec<bool>,
}

impl RangeMerge {
    async fn next(&mut self) -> Result<Option<Row>> {
        loop {
            self.find_heads().await?;
            if let Some(mut moved_rows) = self.moved_rows.first_entry()
                && self.heads.first().is_none_or(|(head, _)| moved_rows.key() < head)
            {
                let moved_row = moved_rows.get_mut().pop();
                if moved_rows.get().is_empty() {
                    self.reached = Some(moved_rows.remove_entry().0);
                }
                return Ok(moved_row);
            }
            let Some((rank, number)) = self.heads.pop_first() else { return Ok(None) };
            self.due.insert(number);
            if self.ranges[number].is_expired() {
                continue;
            }
            let row = self.ranges[number].take();
            self.may_be_behind[number] = self.may_be_behind[number] && self.has_passed(&rank);
            if !self.may_be_behind[number] {
                self.reached = Some(rank);
                return Ok(row);
            }
        }
    }

    async fn find_heads(&mut self) -> Result<()> {
        let due = std::mem::take(&mut self.due);
        match due.first() {
            Some(&only) if due.len() == 1 => self.ranges[only].fill().await?,
            Some(_) => {
                let ranges = self.ranges.iter_mut().enumerate().filter(|(number, _)| due.contains(number));
                let ranges = ranges.map(|(_, range)| range).collect();
                fill_all(ranges).await?;
            }
            None => {}
        }
        for number in due {
            let range = &self.ranges[number];
            let head = range.head().map(|row| self.rank(row, range.head_key())).transpose()?;
            self.heads.extend(head.map(|rank| (rank, number)));
            for moved_row in std::mem::take(&mut self.ranges[number].moved_rows) {
                let rank = self.rank(&moved_row, None)?;
                if !self.has_passed(&rank) {
                    self.moved_rows.entry(rank).or_default().push(moved_row);
                }
            }
        }
        Ok(())
    }

    fn rank(&self, row: &Row, sort_key: Option<&str>) -> Result<MergeKey> {
        match &self.sorter {
            Some(sorter) => sorter.key(row).map(MergeKey::Sorted),
            None => Ok(sort_key.map_or(MergeKey::Last, |key| {
                MergeKey::Stored(KeyRank::new(key.as_bytes(), self.is_backward))
            })),
        }
    }

    fn has_passed(&self, rank: &MergeKey) -> bool {
        self.reached.as_ref().is_some_and(|reached| rank < reached)
    }

    /// A few ranges are all read again. Of many, each is read again once its old head comes up, so that a
    /// small batch does not cost a request for every range.
    fn begin(&mut self, batch: CursorBatch) {
        self.ranges.iter_mut().for_each(|range| range.expire(batch.estimate(range.used)));
        self.may_be_behind.fill(true);
        self.moved_rows.clear();
        if self.ranges.len() <= RANGE_CONCURRENCY {
            self.heads.clear();
            self.due.extend(0..self.ranges.len());
        }
    }
}

async fn fill_all(mut ranges: Vec<&mut RangeReader>) -> Result<()> {
    for some in ranges.chunks_mut(RANGE_CONCURRENCY) {
        let fills = Vec::from_iter(some.iter_mut().map(|range| range.fill()));
        try_join_all(fills).await?;
    }
    Ok(())
}
