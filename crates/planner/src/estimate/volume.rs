//! How much a shape reads along its route, and whether that grows with the data.

use dynaport_layout::Table;
use dynaport_mql::raw::{Kind, Value};
use dynaport_mql::{Condition, Path, Test, Verb};
use dynaport_query::capacity::Volume;
use dynaport_query::route::{Access, Bound, KeyMerge};
use dynaport_query::{AccessPlan, Sampling};

use super::Statistics;
use crate::profile::FieldGroup;
use crate::workload::{DateRange, Origin, Shape};

/// The textbook guess for a test that statistics say nothing about.
const UNKNOWN_SHARE: f64 = 1.0 / 3.0;

/// `$ne` and its like exclude few documents.
const NEGATION_SHARE: f64 = 0.9;

/// A filter that passes more than this share at most doubles what is read.
const HARMLESS_SHARE: f64 = 0.5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[expect(clippy::enum_variant_names, reason = "the prefix makes each read as a phrase")]
pub(crate) enum Growth {
    /// Reads stay in proportion to the answer, or within one key of many.
    WithAnswer,
    /// Every match is read in order to return the first few.
    WithMatches,
    WithData,
}

pub(crate) fn estimate(
    stats: &Statistics<'_>,
    table: &Table,
    shape: &Shape,
    plan: &AccessPlan,
) -> (Volume, Growth) {
    if shape.operation.verb == Verb::Insert {
        return (
            Volume { inserted: shape.documents.unwrap_or(1.0), ..Volume::default() },
            Growth::WithAnswer,
        );
    }
    let (route, is_sorted) = (&plan.route, plan.sorting.reads_all_first());
    let limit = route.limit.map_or(f64::INFINITY, |limit| limit as f64);
    let answered = answered(stats, shape, limit);
    let mut reads: Vec<_> = route
        .accesses
        .iter()
        .map(|access| {
            read(
                stats,
                table,
                access,
                answered.map(|all| all / route.accesses.len() as f64),
                limit,
                is_sorted,
            )
        })
        .collect();

    for (read, access) in reads.iter_mut().zip(&route.accesses) {
        let shard = (stats.documents / access.fan_out() as f64).max(1.0);
        let items = match plan.sampling {
            Some(Sampling::Window(pool)) => pool as f64,
            Some(Sampling::Shards(pool)) => (pool as f64 / shard).ceil() * shard,
            None => continue,
        };
        let (items, growth) =
            (items.min(stats.documents), if plan.scans() { Growth::WithData } else { Growth::WithAnswer });
        *read = AccessEstimate { items, taken: items, matches: items, growth };
    }

    let matched = answered.unwrap_or_else(|| reads.iter().map(|read| read.matches).sum()).min(limit);
    // With no uncut count, use the logged one even if it reached the limit: that many documents were changed.
    let matched = if answered.is_none() && route.limit.is_some() {
        shape.documents.unwrap_or(1.0).min(limit)
    } else {
        matched
    };
    let volume = Volume {
        read: reads.iter().map(|read| read.items).collect(),
        unfetched_share: 1.0
            - reads.iter().map(|read| read.taken).sum::<f64>().max(f64::MIN_POSITIVE)
                / reads.iter().map(|read| read.items).sum::<f64>().max(f64::MIN_POSITIVE),
        values: shape
            .operation
            .distinct
            .as_ref()
            .map_or(0.0, |path| stats.distinct(&FieldGroup::of_fields([path]))),
        changed: if shape.operation.change.is_some() {
            matched.min(limit - shape.upserted).max(0.0)
        } else {
            0.0
        },
        inserted: shape.upserted,
    };
    (volume, reads.iter().map(|read| read.growth).max().unwrap_or(Growth::WithAnswer))
}

/// How many documents match, where the evidence tells.
fn answered(stats: &Statistics<'_>, shape: &Shape, limit: f64) -> Option<f64> {
    let operation = &shape.operation;
    let counts_matches =
        !matches!(operation.verb, Verb::Count | Verb::Distinct) && operation.stages.is_empty();
    // An answer that the limit cut says only that there were at least so many.
    let documents = shape.documents.filter(|&documents| documents < 0.9 * limit)?;
    if shape.origin == Origin::Written {
        return Some(documents);
    }
    let is_within_one_key = operation.filter.leaves().iter().any(
        |leaf| matches!(leaf, Condition::Field(path, test) if names_values(test) && stats.is_growing(path)),
    );
    counts_matches.then_some(if is_within_one_key { documents } else { documents * stats.growth })
}

struct AccessEstimate {
    items: f64,
    /// Those that are looked at before the limit is reached.
    taken: f64,
    matches: f64,
    growth: Growth,
}

/// `is_sorted` if every match is read, and sorted, before the limit applies.
fn read(
    stats: &Statistics<'_>,
    table: &Table,
    access: &Access,
    answered: Option<f64>,
    limit: f64,
    is_sorted: bool,
) -> AccessEstimate {
    let ranges = access.fan_out() as f64;
    let passing = access
        .residual
        .iter()
        .fold(1.0, |passing, condition| passing * share(stats, condition))
        .max(f64::MIN_POSITIVE);
    if access.is_unique {
        let is_found =
            if access.residual.is_empty() { answered.unwrap_or(ranges).min(ranges) } else { ranges };
        return AccessEstimate {
            items: is_found,
            taken: is_found,
            matches: is_found,
            growth: Growth::WithAnswer,
        };
    }
    let (reachable, is_guess) = reachable(stats, table, access);
    let matches = answered.unwrap_or(reachable * passing).min(stats.documents);
    let in_ranges = match answered {
        Some(_) if access.residual.is_empty() && !access.is_scan => matches,
        Some(_) if is_guess => reachable.min(matches.max(1.0) / passing).max(matches),
        _ => reachable.max(matches),
    };
    // Reading stops at the limit, but a merge needs the start of every range.
    let stops_early = !is_sorted && matches > limit;
    let needed = if stops_early { limit * in_ranges / matches } else { in_ranges };
    let first_pages = if stops_early { ranges * access.first_page(limit as u64) as f64 } else { 0.0 };
    let items = in_ranges.min(needed.max(first_pages));
    let taken = if access.merge == KeyMerge::None { items } else { needed.min(items) };
    let is_within_one_key = access
        .bound
        .iter()
        .any(|bound| bound.tests.iter().any(names_values) && stats.is_growing(&bound.path));
    let answers_with_most = answered.is_some() && access.is_scan && matches > HARMLESS_SHARE * reachable;
    let growth = match is_sorted {
        _ if is_within_one_key => Growth::WithAnswer,
        _ if passing <= HARMLESS_SHARE && !answers_with_most => Growth::WithData,
        true if limit.is_finite() && access.is_scan => Growth::WithData,
        true if limit.is_finite() => Growth::WithMatches,
        _ => Growth::WithAnswer,
    };
    AccessEstimate { items, taken, matches, growth }
}

/// How many items lie in the access's ranges, and whether a range of unknown width made that a guess.
fn reachable(stats: &Statistics<'_>, table: &Table, access: &Access) -> (f64, bool) {
    let index = access.via.index().and_then(|name| table.indexes().iter().find(|index| &*index.name == name));
    let entries = index.map_or(1.0, |index| stats.entries(index));
    let (named, ranged): (Vec<&Bound>, Vec<_>) =
        access.bound.iter().partition(|bound| bound.tests.iter().any(names_values));
    let group = FieldGroup::of_fields(named.iter().map(|bound| &bound.path));
    // A lookup by value matches only documents that have values, so a sparse index does not shrink its result.
    let mut items = stats.documents * index.map_or(1.0, |index| stats.coverage(index, &group).with_values);
    if !named.is_empty() {
        let combinations: usize =
            named.iter().map(|bound| bound.tests[0].values().map_or(1, |values| values.len())).product();
        items *= (combinations as f64 * stats.share_of_a_key(&group)).min(1.0);
    }
    let mut is_guess = false;
    for Bound { path, tests } in ranged {
        let of_dates = DateRange::of(tests.iter()).zip(stats.field(path).and_then(|field| field.dates));
        is_guess |= of_dates.is_none() && tests[0].values().is_none();
        items *= match of_dates {
            Some((range, (earliest, latest))) => {
                (range.millis() / (latest as f64 - earliest as f64).max(1.0)).min(1.0)
            }
            // A partial index has already left out the documents that lack the field.
            None => {
                let present = 1.0 - stats.field(path).map_or(0.0, |field| field.null_share());
                (test_share(stats, path, &tests[0]) / present.max(entries).min(1.0)).min(1.0)
            }
        };
    }
    (items, is_guess)
}

/// Whether the test asks for particular values. Null does not count, since it also matches every missing field.
fn names_values(test: &Test) -> bool {
    test.values().is_some_and(|values| !values.contains(&Value::NULL))
}

/// The share of documents that pass.
fn share(stats: &Statistics<'_>, condition: &Condition) -> f64 {
    match condition {
        Condition::All(all) => all.iter().map(|condition| share(stats, condition)).product(),
        // The cap keeps unselective branches from hiding a selective one that needs an index.
        Condition::Any(any) => {
            any.iter().map(|condition| share(stats, condition)).sum::<f64>().min(HARMLESS_SHARE)
        }
        Condition::Field(path, test) => test_share(stats, path, test),
        Condition::Other(_) => UNKNOWN_SHARE,
    }
}

fn test_share(stats: &Statistics<'_>, path: &Path, test: &Test) -> f64 {
    let null_share = stats.field(path).map_or(0.0, |field| field.null_share());
    let of_value = |value: &Value<'_>| match value.kind() {
        Kind::Null => null_share,
        _ => (1.0 / stats.distinct(&FieldGroup::of_fields([path]))).min(HARMLESS_SHARE),
    };
    let share = match (test.values(), test) {
        (Some(values), _) if names_values(test) => {
            values.iter().map(of_value).sum::<f64>().min(HARMLESS_SHARE)
        }
        (Some(values), _) => values.iter().map(of_value).sum(),
        (_, Test::Exists(true) | Test::Type(_)) => 1.0 - null_share,
        (_, Test::Other(operator)) if ["$ne", "$nin", "$not", "$elemMatch"].contains(&operator.as_str()) => {
            NEGATION_SHARE
        }
        _ => UNKNOWN_SHARE * (1.0 - null_share),
    };
    share.clamp(1.0 / stats.documents.max(2.0), 1.0)
}
