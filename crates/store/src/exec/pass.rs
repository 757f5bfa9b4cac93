//! One pass over the ranges of a route: one range after another, or all of them merged.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use dynaport_mql::SortKey;
use futures::future::try_join_all;

use super::batches::Batch;
use super::order::Sorter;
use super::range::{BATCH_GET_KEYS, Range};
use super::row::Row;
use crate::Result;

/// How many ranges are asked for a page side by side.
pub(super) const RANGE_CONCURRENCY: usize = 16;

pub(super) enum Pass {
    Chain(Chain),
    Merge(Merge),
}

impl Pass {
    pub fn chain(ranges: Vec<Range>) -> Self {
        let is_paged = ranges.len() > RANGE_CONCURRENCY;
        Self::Chain(Chain { ranges: ranges.into(), at_once: RANGE_CONCURRENCY, is_paged, ..Chain::default() })
    }

    /// In the order of the sort, which each range has. Without one, in the order of the table's sort key.
    pub fn merge(ranges: Vec<Range>, sorter: Option<Sorter>) -> Self {
        let (due, may_be_behind) = ((0..ranges.len()).collect(), vec![false; ranges.len()]);
        Self::Merge(Merge { ranges, sorter, due, may_be_behind, ..Merge::default() })
    }

    pub async fn next(&mut self) -> Result<Option<Row>> {
        match self {
            Self::Chain(chain) => chain.next().await,
            Self::Merge(merge) => merge.next().await,
        }
    }

    /// No row that was read before this call is given after it.
    pub fn begin(&mut self, batch: Batch) {
        match self {
            Self::Chain(chain) => chain.begin(batch),
            Self::Merge(merge) => merge.begin(batch),
        }
    }

    /// Whether a pass that has ended took more than one round of requests.
    pub fn is_paged(&self) -> bool {
        match self {
            Self::Chain(chain) => chain.is_paged,
            Self::Merge(merge) => {
                merge.ranges.len() > RANGE_CONCURRENCY || merge.ranges.iter().any(Range::is_paged)
            }
        }
    }
}

#[derive(Default)]
pub(super) struct Chain {
    /// Those that have not ended.
    ranges: VecDeque<Range>,
    /// How many at the front have been read from.
    open: usize,
    at_once: usize,
    /// How many ranges have ended since the batch began, and how many items they had.
    ended: (u64, u64),
    is_paged: bool,
}

impl Chain {
    async fn next(&mut self) -> Result<Option<Row>> {
        loop {
            if self.open == 0 {
                self.open = self.at_once.min(self.ranges.len());
                fill_all(self.ranges.iter_mut().take(self.open).collect()).await?;
            }
            let Some(range) = self.ranges.front_mut() else { return Ok(None) };
            range.fill().await?;
            // Strays go last, so that a stale entry does not make the order depend on where pages end.
            let row = if range.strays.len() > BATCH_GET_KEYS { None } else { range.take() };
            if let Some(row) = row.or_else(|| range.strays.pop()) {
                return Ok(Some(row));
            }
            self.is_paged |= range.is_paged();
            self.ended = (self.ended.0 + 1, self.ended.1 + range.used);
            self.ranges.pop_front();
            self.open -= 1;
        }
    }

    fn begin(&mut self, batch: Batch) {
        let (ranges, items) = std::mem::take(&mut self.ended);
        let expected = batch.estimate(items + self.ranges.front().map_or(0, |range| range.used));
        self.ranges.iter_mut().for_each(|range| range.expire(expected));
        // A range that is opened for this batch and not reached would be read twice.
        self.at_once = batch.scaled(ranges).clamp(1, RANGE_CONCURRENCY as u64) as usize;
        self.open = 0;
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Sorted(SortKey),
    Stored(Option<String>),
}

/// No range is read further than the answer needs. Ties go by the ranges' numbers.
#[derive(Default)]
pub(super) struct Merge {
    ranges: Vec<Range>,
    sorter: Option<Sorter>,
    /// The numbers of the ranges whose heads are not known yet.
    due: BTreeSet<usize>,
    /// Those of the others, unless they have ended.
    heads: BTreeSet<(Rank, usize)>,
    strays: BTreeMap<Rank, Vec<Row>>,
    /// That of the last row that was given.
    reached: Option<Rank>,
    /// For each range, whether it has been read again. It may then begin with documents that were written
    /// meanwhile at places that the merge has passed, and that would come out of order.
    may_be_behind: Vec<bool>,
}

impl Merge {
    async fn next(&mut self) -> Result<Option<Row>> {
        loop {
            self.find_heads().await?;
            if let Some(mut strays) = self.strays.first_entry()
                && self.heads.first().is_none_or(|(head, _)| strays.key() < head)
            {
                let stray = strays.get_mut().pop();
                if strays.get().is_empty() {
                    self.reached = Some(strays.remove_entry().0);
                }
                return Ok(stray);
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
            let head = self.ranges[number].head().map(|row| self.rank(row)).transpose()?;
            self.heads.extend(head.map(|rank| (rank, number)));
            for stray in std::mem::take(&mut self.ranges[number].strays) {
                let rank = self.rank(&stray)?;
                if !self.has_passed(&rank) {
                    self.strays.entry(rank).or_default().push(stray);
                }
            }
        }
        Ok(())
    }

    fn rank(&self, row: &Row) -> Result<Rank> {
        match &self.sorter {
            Some(sorter) => sorter.key(row).map(Rank::Sorted),
            None => Ok(Rank::Stored(row.key.sort.clone())),
        }
    }

    fn has_passed(&self, rank: &Rank) -> bool {
        self.reached.as_ref().is_some_and(|reached| rank < reached)
    }

    /// A few ranges are all read again. Of many, each is read again once its old head comes up, so that a
    /// small batch does not cost a request for every range.
    fn begin(&mut self, batch: Batch) {
        self.ranges.iter_mut().for_each(|range| range.expire(batch.estimate(range.used)));
        self.may_be_behind.fill(true);
        self.strays.clear();
        if self.ranges.len() <= RANGE_CONCURRENCY {
            self.heads.clear();
            self.due.extend(0..self.ranges.len());
        }
    }
}

async fn fill_all(mut ranges: Vec<&mut Range>) -> Result<()> {
    for some in ranges.chunks_mut(RANGE_CONCURRENCY) {
        let fills = Vec::from_iter(some.iter_mut().map(|range| range.fill()));
        try_join_all(fills).await?;
    }
    Ok(())
}
