//! Each query shape's verdict, route and arithmetic.

use dynaport_query::CountMethod;
use dynaport_query::capacity::{Charge, WriteMethod};
use dynaport_query::route::Via;

use super::RankedDesigns;
use crate::analysis::{Remedy, ShapeAnalysis, ShapeVerdict};
use crate::estimate::{Growth, ShapeEstimate};
use crate::words::{count, number};
use crate::workload::{Origin, Shape};

pub(super) fn all(
    ranked: &RankedDesigns<'_>,
    remedy: impl Fn(usize) -> Option<Remedy>,
) -> Vec<ShapeAnalysis> {
    let demand = ranked.stats.demand;
    let served =
        demand.shapes.iter().zip(&ranked.chosen().shapes).enumerate().map(|(at, (shape, routed))| {
            let (verdict, units) = (verdict(routed), routed.units());
            ShapeAnalysis {
                metric_label: Some(shape.operation.shape(&ranked.chosen().table.plan().namespace)),
                route: requests(routed),
                is_consistent: routed.plan.is_consistent(),
                requests: routed.usage.requests,
                read_units: units.reads,
                write_units: units.writes,
                arithmetic: Vec::from_iter(routed.usage.charges.iter().map(arithmetic)).join("; "),
                monthly_dollars: ranked.prices.monthly(units.times(shape.per_second), 0.0),
                remedy: remedy(at),
                is_assumed: shape.origin == Origin::Assumed,
                ..unrouted(shape.to_string(), shape.per_second, verdict, remark(shape, routed, verdict))
            }
        });
    let refused = demand.refused.iter().map(|refused| {
        unrouted(
            refused.text.clone(),
            refused.per_second,
            ShapeVerdict::Unsupported,
            format!("{}.", refused.obstacle),
        )
    });
    let mut all: Vec<_> = served.chain(refused).collect();
    all.sort_by(|a, b| {
        b.monthly_dollars.total_cmp(&a.monthly_dollars).then(b.per_second.total_cmp(&a.per_second))
    });
    all
}

fn unrouted(shape: String, per_second: f64, verdict: ShapeVerdict, remark: String) -> ShapeAnalysis {
    ShapeAnalysis {
        shape,
        metric_label: None,
        per_second,
        is_assumed: false,
        verdict,
        remark,
        route: String::new(),
        is_consistent: true,
        requests: 0.0,
        read_units: 0.0,
        write_units: 0.0,
        arithmetic: String::new(),
        monthly_dollars: 0.0,
        remedy: None,
    }
}

fn verdict(routed: &ShapeEstimate) -> ShapeVerdict {
    let route = &routed.plan.route;
    let sorts =
        routed.plan.sorting.reads_all_first() && route.accesses.iter().any(|access| !access.is_unique);
    match (routed.growth, route.limit) {
        (Growth::WithData, _) => ShapeVerdict::Grows,
        (_, Some(_)) if sorts => ShapeVerdict::SortsInMemory,
        (_, None) if routed.scans() => ShapeVerdict::Scan,
        _ => ShapeVerdict::Direct,
    }
}

fn remark(shape: &Shape, routed: &ShapeEstimate, verdict: ShapeVerdict) -> String {
    let read = routed.volume.read.iter().sum::<f64>().round();
    let items = count(read.max(1.0), "item");
    match verdict {
        ShapeVerdict::Grows if routed.scans() => {
            format!("No key narrows it, so it reads about {items}, and more as the collection grows.")
        }
        ShapeVerdict::Grows => {
            format!("It reads about {items} and filters most of them out, and more as the collection grows.")
        }
        ShapeVerdict::Scan => format!("It asks for most of the collection, and reads all {items}."),
        ShapeVerdict::SortsInMemory => {
            format!("It reads every match, about {items}, and sorts them to find the first.")
        }
        _ if routed.plan.counter.is_some() => "Counters answer it, and writes keep them up.".into(),
        _ if routed.plan.count_method != CountMethod::Documents => {
            format!("It counts about {items}, from their keys alone.")
        }
        _ if !shape.operation.stages.is_empty() => {
            format!("The gateway runs {} over about {items}.", shape.operation.stages.join(", "))
        }
        _ if read > 1.0
            && routed.plan.route.accesses.iter().any(|access| access.fetches && !access.lists_values) =>
        {
            format!("It reads about {items} of an index, and fetches each document that it needs.")
        }
        _ if read > 1.0 => format!("It reads about {items}."),
        _ => String::new(),
    }
}

/// The route, and the write that ends it.
fn requests(routed: &ShapeEstimate) -> String {
    let route = routed.plan.to_string();
    let is_by_entry = routed.plan.route.accesses.iter().any(|access| access.fetches);
    let read = if is_by_entry { "get each item" } else { "GetItem" };
    let in_place = |request| route.replacen(read, request, 1).replacen("then filter:", "on condition:", 1);
    match routed.usage.write {
        None => route,
        Some(WriteMethod::UpdateInPlace) => in_place("UpdateItem"),
        Some(WriteMethod::DeleteInPlace) => in_place("DeleteItem"),
        Some(WriteMethod::Put) => route + "PutItem",
        Some(WriteMethod::Rewrite) => route + "PutItem, if the revision is unchanged",
        Some(WriteMethod::Delete) => route + "DeleteItem, if the revision is unchanged",
        Some(WriteMethod::Transaction) => route + "TransactWriteItems: the item and its entries",
    }
}

/// Such as `table, item in a transaction: 3 × 2 = 6 write units`.
fn arithmetic(charge: &Charge) -> String {
    let key_space = match &charge.on {
        Via::Table | Via::Counters | Via::Log => charge.on.to_string(),
        Via::Lsi(name) | Via::Gsi(name) | Via::Entries(name) => format!("`{name}`"),
    };
    let units = count(charge.units(), if charge.is_write { "write unit" } else { "read unit" });
    format!("{key_space}, {}: {} × {} = {units}", charge.what, number(charge.count), number(charge.each))
}
