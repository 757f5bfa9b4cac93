//! Query shapes: operations that differ only in their values, with how often they run.

use std::collections::BTreeMap;

use dynaport_layout::plan::Bucket;
use dynaport_mql::raw::View;
use dynaport_mql::{Comparison, Condition, Operation, Path, Test};
use dynaport_query::Hint;

use super::refused::RefusedQuery;
use crate::profile::key_text;
use crate::words::count;

const HOUR_MILLIS: f64 = 3_600_000.0;

#[derive(Clone, Debug)]
pub(crate) struct Shape {
    /// The first of its kind, which stands for all.
    pub operation: Operation,
    /// It can impose an order, and so change the route.
    pub hint: Option<Hint>,
    /// What is planned for. A hand-written rate may rise to it from `per_second_now`.
    pub per_second: f64,
    pub per_second_now: f64,
    /// How many documents one execution returns, matches or inserts, if that is known.
    pub documents: Option<f64>,
    pub upserted: f64,
    pub origin: Origin,
    /// The values that some executions asked for, which show whether a few keys get most of them.
    pub samples: Vec<Asked>,
    /// The share that a hand-written workload says goes to one key.
    pub hottest_share: Option<f64>,
    /// Why the gateway would refuse it.
    pub obstacle: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Origin {
    Observed,
    Written,
    /// It is what a `$lookup` does to the other collection.
    Joined,
    /// It stands in for evidence that is missing.
    Assumed,
}

/// The fields that one execution compared with one value each, and those values as key text.
pub(crate) type Asked = BTreeMap<Path, String>;

impl Shape {
    pub fn new(operation: Operation, per_second: f64, origin: Origin) -> Self {
        let per_second_now = per_second;
        Self {
            operation,
            hint: None,
            per_second,
            per_second_now,
            documents: None,
            upserted: 0.0,
            origin,
            samples: Vec::new(),
            hottest_share: None,
            obstacle: None,
        }
    }

    /// `None` if the gateway would serve it.
    pub fn refused(&self) -> Option<RefusedQuery> {
        let (obstacle, command) = (self.obstacle.clone()?, self.operation.verb.name().into());
        Some(RefusedQuery { command, text: self.to_string(), per_second: self.per_second, obstacle })
    }

    /// Whether it asks for particular values of the field.
    pub fn looks_up(&self, field: &Path) -> bool {
        let leaves = self.operation.filter.leaves();
        leaves.iter().any(
            |leaf| matches!(leaf, Condition::Field(path, test) if path == field && test.values().is_some()),
        )
    }

    /// Whether its answer depends on the order in which MongoDB happens to find the documents.
    pub fn shows_order(&self) -> bool {
        let Operation { sort, ignores_order, change, limit, .. } = &self.operation;
        sort.is_empty() && !ignores_order && (change.is_none() || limit.is_some())
    }

    /// Whether that order also decides which of its matches it gets. A `findOne` is taken to want any.
    pub fn pages_without_sort(&self) -> bool {
        self.shows_order() && self.operation.limit.is_some_and(|limit| limit > 1)
    }

    pub fn counts_everything(&self) -> bool {
        self.operation.only_counts && self.operation.filter.leaves().is_empty()
    }

    pub fn tests(&self, field: &Path) -> bool {
        self.operation
            .filter
            .leaves()
            .iter()
            .any(|leaf| matches!(leaf, Condition::Field(path, _) if path == field))
    }
}

impl std::fmt::Display for Shape {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}", self.operation)?;
        self.hint.iter().try_for_each(|hint| write!(f, ", hint {hint}"))?;
        match (date_ranges(&self.operation.filter).first(), self.documents) {
            _ if self.origin == Origin::Joined => f.write_str(", for a $lookup"),
            (Some(range), _) => write!(f, ", over {range}"),
            (_, Some(documents @ 1.5..)) if self.operation.verb == dynaport_mql::Verb::Insert => {
                write!(f, " {} at once", count(documents.round(), "document"))
            }
            _ => Ok(()),
        }
    }
}

/// Equal for operations of one shape. Counts and widths go by order of magnitude, since 20 and 25
/// elements in an `$in` make no different design, but 2 and 200 may.
pub(super) fn signature(operation: &Operation) -> String {
    let text = operation.to_string();
    let mut signature = String::with_capacity(text.len());
    for word in text.split(' ') {
        let digits = word.trim_start_matches('×').trim_end_matches([']', '}', ',']);
        match digits.parse::<u64>() {
            Ok(count) => {
                signature.push_str(&count.saturating_mul(2).saturating_sub(1).max(1).ilog(4).to_string())
            }
            Err(_) => signature.push_str(word),
        }
        signature.push(' ');
    }
    let mut ranges: Vec<_> = date_ranges(&operation.filter)
        .iter()
        .map(|range| (range.hours().log2().round() as i64, range.is_aligned()))
        .collect();
    ranges.sort_unstable();
    ranges.dedup();
    format!("{signature}{ranges:?}")
}

pub(super) fn asked(operation: &Operation) -> Asked {
    let equality = |condition: &Condition| match condition {
        Condition::Field(path, Test::Compare(Comparison::Equal, value)) => {
            Some((path.clone(), key_text(value.as_value())))
        }
        _ => None,
    };
    operation.filter.conjuncts().into_iter().filter_map(equality).collect()
}

/// A range of dates with both ends.
#[derive(Clone, Copy, Debug)]
pub(crate) struct DateRange {
    from: i64,
    until: i64,
}

impl DateRange {
    /// The range that these tests, all on one field, make together.
    pub fn of<'t>(tests: impl Iterator<Item = &'t Test> + Clone) -> Option<Self> {
        let end = |wanted: [Comparison; 2]| {
            tests.clone().find_map(|test| match test {
                Test::Compare(comparison, value) if wanted.contains(comparison) => {
                    match value.as_value().view() {
                        View::Date(millis) => Some(millis),
                        _ => None,
                    }
                }
                _ => None,
            })
        };
        Some(Self {
            from: end([Comparison::Greater, Comparison::AtLeast])?,
            until: end([Comparison::Less, Comparison::AtMost])?,
        })
    }

    pub fn millis(self) -> f64 {
        (self.until as f64 - self.from as f64).max(1.0)
    }

    fn hours(self) -> f64 {
        self.millis() / HOUR_MILLIS
    }

    /// Whether it starts where a bucket of about its width does, and so spills into no second one.
    fn is_aligned(self) -> bool {
        let bucket = match self.hours() {
            ..23.0 => Bucket::Hour,
            ..670.0 => Bucket::Day,
            ..8700.0 => Bucket::Month,
            _ => Bucket::Year,
        };
        bucket.number(self.from) != bucket.number(self.from.saturating_sub(1))
    }
}

impl std::fmt::Display for DateRange {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let width = match self.hours() {
            hours @ ..0.99 => count(hours * 60.0, "minute"),
            hours @ ..23.9 => count(hours, "hour"),
            hours => count(hours / 24.0, "day"),
        };
        write!(f, "{width}{}", if self.is_aligned() { "" } else { " from any moment" })
    }
}

fn date_ranges(filter: &Condition) -> Vec<DateRange> {
    let conjuncts = filter.conjuncts();
    let mut tests = BTreeMap::<_, Vec<_>>::new();
    let mut ranges = Vec::new();
    for conjunct in conjuncts {
        match conjunct {
            Condition::Field(path, test) => tests.entry(path).or_default().push(test),
            Condition::Any(branches) => ranges.extend(branches.iter().flat_map(date_ranges)),
            _ => {}
        }
    }
    ranges.extend(tests.values().filter_map(|tests| DateRange::of(tests.iter().copied())));
    ranges
}
