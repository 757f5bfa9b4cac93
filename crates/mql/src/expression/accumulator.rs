//! Folding many values into one, for `$group` and for the expressions of the same names.

use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::sync::Arc;

use indexmap::IndexMap;

use super::build::{self, Array};
use super::{Datum, Percentiles, Result};
use crate::arithmetic::Sum;
use crate::raw::OwnedValue;
use crate::script::Script;
use crate::set::{Collated, Seen};
use crate::{Collation, SortKey, work};

/// What a kept value takes in memory besides its bytes.
const OVERHEAD: usize = 48;

#[derive(Clone, Debug)]
pub struct Accumulator {
    state: AccumulatorState,
    bytes: usize,
}

#[derive(Clone, Debug)]
enum AccumulatorState {
    Sum(Sum),
    Mean(Sum),
    /// Welford's method. A sample's deviation has one degree of freedom less.
    Deviation {
        count: f64,
        mean: f64,
        squares: f64,
        lost_freedom: f64,
    },
    Percentiles(Percentiles, Vec<f64>),
    /// With the arguments of `init`, and those of each call of `accumulate`. They are all run at the end.
    Script(Arc<Script>, OwnedValue, Array),
    Push(Array),
    Set(Seen),
    Merge(IndexMap<Vec<u8>, OwnedValue>),
    /// The last member counts the values that have arrived.
    Select(Selection, BinaryHeap<RankedValue>, usize),
}

/// Which values `$firstN`, `$maxN`, `$top` and the like keep.
#[derive(Clone, Debug)]
pub struct Selection {
    pub end: End,
    /// `None` for one value that is not in an array.
    pub count: Option<usize>,
    pub collation: Collation,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    First,
    Last,
    Least,
    Greatest,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Arrival,
    Value(Collated),
    Key(SortKey),
}

/// A selected value. The greatest is the next to be displaced.
#[derive(Clone, Debug)]
struct RankedValue {
    /// Its rank, and when it arrived.
    rank_and_arrival: (Rank, usize),
    keeps_least: bool,
    value: OwnedValue,
}

impl RankedValue {
    fn size(&self) -> usize {
        let value = self.value.as_value().as_bytes().len() + OVERHEAD;
        value + if let Rank::Key(key) = &self.rank_and_arrival.0 { key.size() } else { value }
    }
}

impl Ord for RankedValue {
    fn cmp(&self, other: &Self) -> Ordering {
        if self.keeps_least {
            self.rank_and_arrival.cmp(&other.rank_and_arrival)
        } else {
            other.rank_and_arrival.cmp(&self.rank_and_arrival)
        }
    }
}

impl PartialOrd for RankedValue {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for RankedValue {
    fn eq(&self, other: &Self) -> bool {
        self.rank_and_arrival == other.rank_and_arrival
    }
}

impl Eq for RankedValue {}

impl Accumulator {
    pub fn depends_on_order(&self) -> bool {
        match &self.state {
            AccumulatorState::Push(_) | AccumulatorState::Merge(_) => true,
            AccumulatorState::Select(selection, ..) => matches!(selection.end, End::First | End::Last),
            _ => false,
        }
    }

    pub fn is_sum(&self) -> bool {
        matches!(self.state, AccumulatorState::Sum(_))
    }

    /// The accumulator with this name, if it is one that takes a single expression.
    pub fn named(name: &str, collation: &Collation) -> Option<Self> {
        let deviation =
            |lost_freedom| AccumulatorState::Deviation { count: 0.0, mean: 0.0, squares: 0.0, lost_freedom };
        let one = |end| Self::selecting(Selection { end, count: None, collation: collation.clone() }).state;
        let state = match name {
            "$sum" => AccumulatorState::Sum(Sum::default()),
            "$avg" => AccumulatorState::Mean(Sum::default()),
            "$stdDevPop" => deviation(0.0),
            "$stdDevSamp" => deviation(1.0),
            "$push" => AccumulatorState::Push(Array::default()),
            "$addToSet" => AccumulatorState::Set(Seen::new(collation)),
            "$mergeObjects" => AccumulatorState::Merge(IndexMap::new()),
            "$first" => one(End::First),
            "$last" => one(End::Last),
            "$min" => one(End::Least),
            "$max" => one(End::Greatest),
            _ => return None,
        };
        Some(Self { state, bytes: 0 })
    }

    pub fn scripted(script: Arc<Script>, first: OwnedValue) -> Self {
        Self { state: AccumulatorState::Script(script, first, Array::default()), bytes: 0 }
    }

    pub fn ranking(percentiles: Percentiles) -> Self {
        Self { state: AccumulatorState::Percentiles(percentiles, Vec::new()), bytes: 0 }
    }

    pub fn selecting(selection: Selection) -> Self {
        Self { state: AccumulatorState::Select(selection, BinaryHeap::new(), 0), bytes: 0 }
    }

    /// The bytes of memory that it takes.
    pub fn size(&self) -> usize {
        size_of::<Self>() + self.bytes
    }

    pub fn add(&mut self, datum: &Datum<'_>) -> Result<()> {
        work::charge(datum.size())?;
        match (&mut self.state, datum.get()) {
            (AccumulatorState::Sum(sum) | AccumulatorState::Mean(sum), _) => {
                datum.number().into_iter().for_each(|term| sum.add(term))
            }
            (AccumulatorState::Deviation { count, mean, squares, .. }, _) => {
                if let Some(number) = datum.number() {
                    let distance = number.to_double() - *mean;
                    *count += 1.0;
                    if distance != 0.0 {
                        *mean += distance / *count;
                        *squares += distance * (number.to_double() - *mean);
                    }
                }
            }
            (AccumulatorState::Percentiles(_, numbers), _) => {
                numbers.extend(
                    datum.number().map(|number| number.to_double()).filter(|number| !number.is_nan()),
                );
                self.bytes = size_of_val(&numbers[..]);
            }
            (AccumulatorState::Push(array) | AccumulatorState::Script(.., array), Some(value)) => {
                self.bytes += datum.size() + size_of::<usize>();
                array.push(value)?;
            }
            (AccumulatorState::Set(seen), Some(value)) => {
                self.bytes += usize::from(seen.insert(value)) * (datum.size() + OVERHEAD)
            }
            (AccumulatorState::Push(_) | AccumulatorState::Set(_) | AccumulatorState::Script(..), None) => {}
            (AccumulatorState::Select(Selection { end: End::First | End::Last, .. }, ..), _) => {
                self.select(Rank::Arrival, datum)
            }
            _ if datum.is_nullish() => {}
            (AccumulatorState::Select(selection, ..), _) => {
                let rank = Rank::Value(Collated::new(datum.value(), &selection.collation));
                self.select(rank, datum);
            }
            (AccumulatorState::Merge(fields), _) => {
                let Some(doc) = datum.document() else {
                    fail!(40400, "$mergeObjects requires object inputs, but found {}", datum.type_name());
                };
                for (name, value) in doc.fields() {
                    let size = |value: crate::raw::Value<'_>| name.len() + value.as_bytes().len() + OVERHEAD;
                    self.bytes += size(value);
                    self.bytes -=
                        fields.insert(name.into(), value.into()).map_or(0, |old| size(old.as_value()));
                }
                build::check_size(self.bytes)?;
            }
        }
        Ok(())
    }

    /// For `$top` and `$bottom`, which keep the values whose keys are least and greatest.
    pub fn add_ranked(&mut self, key: SortKey, datum: &Datum<'_>) {
        self.select(Rank::Key(key), datum);
    }

    /// Keeps the value if it ranks among the best. Of equal values the earlier stays, except where rank is arrival
    /// order.
    fn select(&mut self, rank: Rank, datum: &Datum<'_>) {
        let AccumulatorState::Select(selection, kept, arrived) = &mut self.state else { return };
        let is_full = kept.len() == selection.count.unwrap_or(1);
        if is_full
            && selection.end == End::Greatest
            && kept.peek().is_some_and(|least| rank <= least.rank_and_arrival.0)
        {
            return;
        }
        *arrived += 1;
        let keeps_least = matches!(selection.end, End::First | End::Least);
        let entry =
            RankedValue { rank_and_arrival: (rank, *arrived), keeps_least, value: datum.or_null().into() };
        self.bytes += entry.size();
        kept.push(entry);
        if is_full {
            self.bytes -= kept.pop().as_ref().map_or(0, RankedValue::size);
        }
    }

    pub fn finish(self) -> Result<Datum<'static>> {
        Ok(match self.state {
            AccumulatorState::Sum(sum) => sum.total().into(),
            AccumulatorState::Mean(sum) => sum.mean().map_or(Datum::NULL, Datum::from),
            AccumulatorState::Deviation { count, lost_freedom, .. } if count <= lost_freedom => Datum::NULL,
            AccumulatorState::Deviation { count, squares, lost_freedom, .. } => {
                (squares / (count - lost_freedom)).sqrt().into()
            }
            AccumulatorState::Percentiles(percentiles, numbers) => percentiles.of(numbers)?,
            AccumulatorState::Script(script, first, each) => {
                script.call([first.as_value(), each.finish()?.as_value()])?
            }
            AccumulatorState::Push(array) => array.finish()?.into(),
            AccumulatorState::Set(seen) => build::array(seen.into_sorted().iter().map(OwnedValue::as_value))?,
            AccumulatorState::Merge(fields) => {
                build::object(fields.iter().map(|(name, value)| (&name[..], value.as_value())))?
            }
            AccumulatorState::Select(Selection { count: None, .. }, mut kept, _) => {
                kept.pop().map_or(Datum::NULL, |only| only.value.into())
            }
            AccumulatorState::Select(Selection { end, .. }, kept, _) => {
                let mut kept = Vec::from_iter(&kept);
                work::sort_by(&mut kept, &|a, b| a.rank_and_arrival.cmp(&b.rank_and_arrival))?;
                if end == End::Greatest
                    && kept.first().is_some_and(|it| matches!(it.rank_and_arrival.0, Rank::Value(_)))
                {
                    kept.reverse();
                }
                build::array(kept.iter().map(|it| it.value.as_value()))?
            }
        })
    }
}

impl Selection {
    /// Reads the `n` of `$firstN` and its like.
    pub fn of(end: End, n: &Datum<'_>, collation: &Collation) -> Result<Self> {
        match n.long() {
            Some(count @ 1..) => Ok(Self { end, count: Some(count as usize), collation: collation.clone() }),
            Some(count) => fail!(5787908, "'n' must be greater than 0, found {count}"),
            None if n.number().is_some_and(|n| n.coerced().is_none()) => {
                fail!(31109, "'n' is out of an int64's range")
            }
            None if n.number().is_some() => fail!(5787903, "Value for 'n' must be a whole number"),
            None => fail!(5787902, "Value for 'n' must be of integral type, but found {}", n.type_name()),
        }
    }
}
