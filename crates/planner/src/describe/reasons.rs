//! Why a design won, and why the others lost.

use dynaport_layout::key::Part;
use dynaport_layout::partition::{PARTITION_BYTES, PARTITION_READ_UNITS, PARTITION_WRITE_UNITS};
use dynaport_layout::plan::Storage;
use dynaport_query::route::Via;

use super::{DesignOrigin, RankedDesigns};
use crate::estimate::{Estimate, Growth, LimitViolation, ShapeEstimate, TABLE_READ_UNITS};
use crate::search::Criterion;
use crate::words::{bytes, count, dollars, increase, list, number, sentence};

pub(super) fn won(ranked: &RankedDesigns<'_>) -> Vec<String> {
    let (stats, design) = (ranked.stats, ranked.chosen());
    let (table, home) = (&design.table, &design.key_spaces[0]);
    let basis = match ranked.basis {
        DesignOrigin::Given if stats.hints().pins_anything() => {
            Some("The plan was given, so no other key was tried and the workload's pins do not apply.")
        }
        DesignOrigin::Given => Some("The plan was given, so no other key was tried."),
        DesignOrigin::Default => Some(
            "No workload shows how the collection is used, and `_id` is the one key that is always safe.",
        ),
        DesignOrigin::Pinned => Some("The workload file pins this key."),
        DesignOrigin::Searched => None,
    };
    let enforced = table.indexes().iter().find(|index| index.spec.unique && index.storage == Storage::Key);
    let parts = table.key().partition.iter().filter_map(|part| match part {
        Part::Bucket { path, bucket, .. } => Some(format!(
            "Each {} of `{path}` is a partition key of its own, and a read asks only for those in its range.",
            bucket.name()
        )),
        Part::Shard { count, .. } => Some(format!(
            "Writes are spread over {count} shards, and a read that cannot tell the shard asks them all."
        )),
        _ => None,
    });
    let has_lsi = table.indexes().iter().any(|index| index.storage == Storage::Lsi);
    let lsi = has_lsi.then(|| {
        let heaviest = bytes(home.heaviest_key_bytes(stats));
        format!(
            "With an LSI, one partition key may hold {} at most; the heaviest holds about {heaviest}.",
            bytes(PARTITION_BYTES)
        )
    });
    let hottest = design
        .key_spaces
        .iter()
        .find(|key_space| key_space.peak.writes == design.peak_key_writes())
        .unwrap_or(home);
    let heat = (hottest.peak.writes >= 1.0 && stats.demand.has_evidence() && design.violations.is_empty())
        .then(|| {
            let when = if hottest.peaks_in_burst {
                "in the data's largest burst"
            } else {
                "at the workload's rates"
            };
            format!(
                "The busiest key{} takes {} a second {when}; a partition allows {}.",
                within(&hottest.via),
                count(hottest.peak.writes, "write unit"),
                number(PARTITION_WRITE_UNITS)
            )
        });
    let mut reasons = Vec::from_iter(basis.map(String::from));
    reasons.extend(coverage(design).filter(|_| stats.demand.has_evidence()));
    reasons.extend(
        enforced.map(|index| format!("The key enforces the unique index `{}` at no cost.", index.name)),
    );
    reasons.extend(parts.chain(lsi).chain(heat));
    reasons.extend((design.expiry.writes > 0.0).then(|| {
        let work = match design.table.suits_native_ttl() {
            true => "DynamoDB deletes what expires, and the gateway its entries",
            false => "The gateway deletes what expires",
        };
        format!(
            "{work}. At these rates, that takes {} a second, or {} a month.",
            count(design.expiry.writes, "write unit"),
            dollars(ranked.prices.monthly(design.expiry, 0.0))
        )
    }));
    reasons.extend(design.violations.iter().map(|broken| sentence(&violation(design, broken))));
    reasons.extend(stats.is_nominal().then(|| {
        format!(
            "The collection is empty, so it was judged as if it held {}.",
            count(stats.documents, "document")
        )
    }));
    reasons
}

fn coverage(design: &Estimate) -> Option<String> {
    let reading: Vec<_> =
        design.shapes.iter().filter(|routed| !routed.plan.route.accesses.is_empty()).collect();
    let is_by_key = |routed: &ShapeEstimate| {
        !routed.scans() && routed.plan.route.accesses.iter().all(|access| access.via == Via::Table)
    };
    let by_key = reading.iter().filter(|routed| is_by_key(routed)).count();
    let scans = reading.iter().filter(|routed| routed.scans()).count();
    let ways = [("the key alone", by_key), ("an index", reading.len() - by_key - scans), ("a scan", scans)];
    let ways =
        ways.into_iter().filter(|(_, shapes)| *shapes > 0).map(|(way, shapes)| format!("{shapes} by {way}"));
    match reading.len() {
        0 => None,
        all if all == by_key => Some("The key alone serves every query shape.".into()),
        _ => Some(format!("Query shapes served: {}.", list(ways))),
    }
}

fn within(key_space: &Via) -> String {
    key_space.index().map(|name| format!(" of index `{name}`")).unwrap_or_default()
}

pub(super) fn violation(design: &Estimate, violation: &LimitViolation) -> String {
    match violation {
        LimitViolation::ArrayInKey(path) => {
            format!("`{path}` is sometimes an array, which a key cannot hold")
        }
        LimitViolation::LsiTooLarge(size) => format!(
            "one partition key would hold {}, and an LSI allows {}",
            bytes(*size),
            bytes(PARTITION_BYTES)
        ),
        LimitViolation::TooManyEntries(entries) => {
            format!("a document may have {entries} unique keys, and one transaction writes 99 at most")
        }
        LimitViolation::HotReads(units) => format!(
            "one key would take {} read units a second, and a partition allows {}; it needs a cache",
            number(*units),
            number(PARTITION_READ_UNITS)
        ),
        LimitViolation::ExcessiveScans(units) => format!(
            "queries that no key narrows would take {} read units a second, and a table's default quota is {}",
            number(*units),
            number(TABLE_READ_UNITS)
        ),
        LimitViolation::HotKey { via, write_units } => {
            let within = within(via);
            let in_burst =
                design.key_spaces.iter().any(|key_space| key_space.via == *via && key_space.peaks_in_burst);
            let when = if in_burst { "in one burst of inserts" } else { "a second" };
            format!(
                "one key{within} would take {} write units {when}, and a partition allows {} a second",
                number(*write_units),
                number(PARTITION_WRITE_UNITS)
            )
        }
    }
}

pub(super) fn lost(ranked: &RankedDesigns<'_>, loser: &Estimate, criterion: Option<Criterion>) -> String {
    let winner = ranked.chosen();
    let worse = |growth: Growth| {
        let mut shapes = ranked.stats.demand.shapes.iter().zip(loser.shapes.iter().zip(&winner.shapes));
        let shape = shapes.find(|(_, (lost, won))| lost.growth == growth && won.growth != growth);
        shape.map_or_else(|| "a shape".into(), |(shape, _)| format!("`{shape}`"))
    };
    let first = |suffers: fn(&ShapeEstimate) -> bool| {
        let shape = ranked.stats.demand.shapes.iter().zip(&loser.shapes).find(|(_, routed)| suffers(routed));
        shape.map_or_else(|| "a read".into(), |(shape, _)| format!("`{shape}`"))
    };
    let against = |of: fn(&Estimate) -> f64, unit: &str| {
        format!("{} {unit}, against {}", number(of(loser)), number(of(winner)))
    };
    sentence(&match criterion {
        Some(Criterion::Limits) => {
            let new = loser.violations.iter().find(|broken| !winner.violations.contains(broken));
            new.map_or_else(|| "it breaks more limits".into(), |broken| violation(loser, broken))
        }
        Some(Criterion::GrowsWithData) => {
            format!("the reads of {} would grow with the data", worse(Growth::WithData))
        }
        Some(Criterion::GrowsWithMatches) => {
            format!("{} would read every match in order to sort them", worse(Growth::WithMatches))
        }
        Some(Criterion::Pages) => {
            format!(
                "{} has no sort, and would get other documents than in MongoDB",
                first(|shape| shape.changes_pages)
            )
        }
        Some(Criterion::Order) => {
            format!("{} would not come in the order of insertion", first(|shape| shape.loses_order))
        }
        Some(Criterion::Cost) => {
            let more = (loser.monthly_dollars - winner.monthly_dollars).max(0.0);
            format!("it costs {} more, or {} a month", increase(more / winner.monthly_dollars), dollars(more))
        }
        Some(Criterion::Requests) => {
            format!("it needs {}", against(|design| design.requests_per_second, "requests a second"))
        }
        Some(Criterion::HeaviestKey) => {
            format!("its busiest key takes {}", against(Estimate::peak_key_writes, "write units a second"))
        }
        Some(Criterion::DistinctKeys) => {
            format!("it has {}", against(|design| design.key_spaces[0].keys, "partition keys"))
        }
        Some(Criterion::Simplicity) => "it does as well, but needs more indexes".into(),
        None => "it does as well; of equals, the first to be tried is kept".into(),
    })
}
