//! The ranges of one access, merged by their sort keys. No range is read further than the answer needs, and no item is
//! fetched for an entry that lies beyond it.

use std::cmp::Reverse;
use std::collections::{BTreeSet, VecDeque};

use dynaport_layout::key::WHOLE_SORT_BYTES;
use dynaport_layout::{Item, SortRange};
use dynaport_query::route::{Access, KeyMerge};
use futures::future::try_join_all;

use super::combine::RANGE_CONCURRENCY;
use super::pages::{ItemPosition, PageSizes, Pages};
use crate::Result;

/// A sort key, or the end of one, in the direction of reading.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum KeyRank {
    Forward(Vec<u8>),
    Backward(Reverse<Vec<u8>>),
}

pub(super) struct MergedRanges {
    ranges: Vec<Range>,
    /// The ranges that have an item at hand, by its rank. Ties go by their numbers.
    heads: BTreeSet<(KeyRank, usize)>,
    /// The others that have not ended, each by the least rank that its next item can have, if that is known.
    unread: BTreeSet<(Option<KeyRank>, usize)>,
    /// That of the last item that was passed before the ranges were read again. What has been written behind it
    /// meanwhile would come out of order.
    reached: Option<KeyRank>,
    /// Past this many bytes, the compared part of a key may have been cut in one of the ranges.
    whole_bytes: usize,
    sizes: PageSizes,

    access: Access,
    rounds: u64,
}

struct Range {
    pages: Pages,
    /// How many bytes of its sort keys are not compared.
    prefix: usize,
    items: VecDeque<(ItemPosition, Item)>,
    passed: Option<ItemPosition>,
    /// How many of its items have been given and not passed.
    in_use: usize,
}

impl KeyRank {
    pub fn new(key: &[u8], is_backward: bool) -> Self {
        if is_backward { Self::Backward(Reverse(key.into())) } else { Self::Forward(key.into()) }
    }
}

impl MergedRanges {
    /// `sizes` are those of the merged pages.
    pub fn new(access: &Access, ranges: Vec<Pages>, sizes: PageSizes) -> Self {
        let is_whole_key = access.merge == KeyMerge::WholeKey;
        let start = |pages: &Pages| match (
            &pages.query.range.as_ref().filter(|_| is_whole_key)?.sort,
            access.is_backward,
        ) {
            (SortRange::All, _) => None,
            (SortRange::BeginsWith(low) | SortRange::Between(low, _), false) => {
                Some(KeyRank::new(low.as_bytes(), false))
            }
            (SortRange::Between(_, high), true) => Some(KeyRank::new(high.as_bytes(), true)),
            // No UTF-8 has this byte.
            (SortRange::BeginsWith(prefix), true) => {
                Some(KeyRank::new(&[prefix.as_bytes(), &[u8::MAX]].concat(), true))
            }
        };
        let unread = ranges.iter().map(start).zip(0..).collect();
        let ranges = Vec::from_iter(ranges.into_iter().zip(&access.prefixes).map(|(pages, &prefix)| Range {
            pages,
            prefix: if is_whole_key { 0 } else { prefix },
            items: VecDeque::new(),
            passed: None,
            in_use: 0,
        }));
        let whole_bytes =
            WHOLE_SORT_BYTES.saturating_sub(ranges.iter().map(|range| range.prefix).max().unwrap_or(0));
        Self {
            ranges,
            heads: BTreeSet::new(),
            unread,
            reached: None,
            whole_bytes,
            sizes,
            access: access.clone(),
            rounds: 0,
        }
    }

    pub async fn next(&mut self) -> Result<Option<Vec<(ItemPosition, Item)>>> {
        let (mut page, size) = (Vec::new(), self.sizes.size() as usize);
        while page.len() < size {
            let head = self.heads.first().map(|(rank, _)| rank);
            if self.unread.first().is_some_and(|(least, _)| head.is_none() || least.as_ref() <= head) {
                // Entries are small, and a full page of them saves requests for their items.
                if !page.is_empty() && !self.access.fetches {
                    break;
                }
                self.read_ranges(size - page.len()).await?;
                continue;
            }
            let Some((rank, number)) = self.heads.pop_first() else { break };
            let item = self.ranges[number].items.pop_front().expect("it is the range's head");
            self.note_head(number);
            if self.reached.as_ref().is_none_or(|reached| rank >= *reached) {
                self.ranges[number].in_use += 1;
                page.push(item);
            }
        }
        self.sizes.note_page(page.len() as u64);
        Ok(Some(page).filter(|page| !page.is_empty()))
    }

    pub fn expect(&mut self, items: u64) {
        self.sizes.expect(items);
        let share = self.access.first_page(items);
        self.ranges.iter_mut().for_each(|range| range.pages.sizes.expect(share));
    }

    pub fn pass(&mut self, at: &ItemPosition) {
        let range = &mut self.ranges[at.range];
        (range.passed, range.in_use) = (Some(at.clone()), range.in_use.saturating_sub(1));
    }

    /// A few ranges are all read again. Of many, each is read again once its old head comes up, so that a small batch
    /// does not cost a request for every range.
    pub fn rewind(&mut self, passed: Option<&ItemPosition>) {
        self.reached = passed.map(|at| self.rank(at));
        let heads = std::mem::take(&mut self.heads).into_iter().map(|(rank, number)| (Some(rank), number));
        let mut unread = Vec::from_iter(std::mem::take(&mut self.unread).into_iter().chain(heads));
        let is_due = |range: &Range| range.in_use > 0 || self.ranges.len() <= RANGE_CONCURRENCY;
        unread.retain(|(_, number)| !is_due(&self.ranges[*number]));
        unread.extend(
            (0..self.ranges.len())
                .filter(|&number| is_due(&self.ranges[number]))
                .map(|number| (None, number)),
        );
        for (_, number) in &unread {
            let range = &mut self.ranges[*number];
            range.pages.rewind(range.passed.as_ref());
            (range.items, range.in_use) = Default::default();
        }
        self.unread = unread.into_iter().collect();
    }

    pub fn stem(&self, at: &ItemPosition) -> Option<String> {
        let compared = self.compared(at);
        (compared.len() >= self.whole_bytes)
            .then(|| String::from_utf8_lossy(&compared[..self.whole_bytes]).into())
    }

    pub fn index_key(&self, item: &Item) -> Option<String> {
        self.ranges.first()?.pages.index_key(item)
    }

    pub fn is_paged(&self) -> bool {
        self.rounds > 1
    }

    /// Reads a page of the ranges that come next. Those that are only likely to be needed are at most `wanted`.
    async fn read_ranges(&mut self, wanted: usize) -> Result<()> {
        let mut numbers = BTreeSet::new();
        while let Some((least, number)) = self.unread.first()
            && numbers.len()
                < if least.is_none() {
                    RANGE_CONCURRENCY
                } else {
                    wanted.max(self.access.shards as usize).min(RANGE_CONCURRENCY)
                }
        {
            numbers.insert(*number);
            self.unread.pop_first();
        }
        self.rounds += 1;
        let ranges = self.ranges.iter_mut().enumerate().filter(|(number, _)| numbers.contains(number));
        try_join_all(Vec::from_iter(ranges.map(|(number, range)| range.read(number)))).await?;
        numbers.into_iter().for_each(|number| self.note_head(number));
        Ok(())
    }

    fn note_head(&mut self, number: usize) {
        let range = &self.ranges[number];
        match range.items.front() {
            Some((at, _)) => _ = self.heads.insert((self.rank(at), number)),
            None if range.pages.has_ended() => {}
            None => _ = self.unread.insert((None, number)),
        }
    }

    fn compared<'p>(&self, at: &'p ItemPosition) -> &'p [u8] {
        at.sort_key().as_bytes().get(self.ranges[at.range].prefix..).unwrap_or_default()
    }

    fn rank(&self, at: &ItemPosition) -> KeyRank {
        KeyRank::new(self.compared(at), self.access.is_backward)
    }
}

impl Range {
    async fn read(&mut self, number: usize) -> Result<()> {
        self.items = self.pages.next_placed(number).await?.unwrap_or_default().into();
        Ok(())
    }
}
