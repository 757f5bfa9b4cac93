//! Whether DynamoDB suits the application, and what speaks against it.

use super::{CollectionDescription, RankedDesigns, reasons};
use crate::analysis::{CollectionAnalysis, Fit, ShapeAnalysis, ShapeVerdict, Verdict};
use crate::words::{bytes, count, dollars, percent};

/// A scan of a few kilobytes, such as of a list of settings, is no dearer than a query.
const HARMLESS_SCAN_UNITS: f64 = 4.0;

/// The fit is poor if scans are this share of all operations and their cost is not trivial, or if they are most of
/// a large bill.
const POOR_SCAN_SHARE: f64 = 0.25;
const POCKET_DOLLARS: f64 = 10.0;
const MATERIAL_DOLLARS: f64 = 100.0;

/// Every write is billed for the whole item, so one write of this size takes a tenth of a partition's write
/// capacity.
const LARGE_ITEM_BYTES: f64 = 100.0 * 1024.0;

/// A smaller throttled share is not reported: even uniform traffic loses about 1% to random peaks.
const MIN_REPORTED_THROTTLED_SHARE: f64 = 0.05;

const SHOWN_CONCERNS: usize = 8;

pub(super) fn concerns(ranked: &RankedDesigns<'_>, collection: &CollectionAnalysis) -> Vec<(Fit, String)> {
    let design = ranked.chosen();
    // A concern that rests only on assumed queries is a caveat, and never makes the fit poor.
    let grave = if ranked.stats.demand.has_evidence() { Fit::Poor } else { Fit::Fair };
    let mut concerns: Vec<_> =
        design.violations.iter().map(|broken| (grave, reasons::violation(design, broken))).collect();
    let throttled = collection.rehearsal.workload[0].throttled_share;
    if throttled > MIN_REPORTED_THROTTLED_SHARE && design.violations.is_empty() {
        concerns.push((
            Fit::Fair,
            format!("{} of the workload is throttled in the simulation", percent(throttled)),
        ));
    }
    if collection.item_bytes > LARGE_ITEM_BYTES {
        let fit = if collection.cost.on_demand.dollars > MATERIAL_DOLLARS { grave } else { Fit::Fair };
        concerns.push((
            fit,
            format!(
                "items average {}, and every write is billed for all of one; large values are cheaper in S3",
                bytes(collection.item_bytes)
            ),
        ));
    }
    let scans: Vec<_> = collection.shapes.iter().filter(|shape| is_wasteful(shape)).collect();
    if let Some(dearest) = scans.iter().max_by(|a, b| a.monthly_dollars.total_cmp(&b.monthly_dollars)) {
        let others = if scans.len() > 1 {
            format!(", as do those of {}", count(scans.len() as f64 - 1.0, "other shape"))
        } else {
            String::new()
        };
        concerns.push((Fit::Fair, format!("the reads of `{}` grow with the data{others}", dearest.shape)));
    }
    concerns
}

pub(super) fn overall(described: &[CollectionDescription], blockers: usize) -> Verdict {
    let shapes = described.iter().flat_map(|one| &one.analysis.shapes);
    let seen: Vec<_> = shapes.filter(|shape| !shape.is_assumed).collect();
    let bill = described.iter().map(|one| one.analysis.cost.on_demand.dollars).sum();
    let mut concerns = Vec::from_iter(reliance_on_scans(&seen, bill).map(|text| (Fit::Poor, text)));
    concerns.extend(described.iter().flat_map(|one| one.concerns.clone()));
    concerns.sort_by_key(|(fit, _)| std::cmp::Reverse(*fit));

    let worst = concerns.first().map_or(Fit::Good, |(fit, _)| *fit);
    let (fit, headline) = match worst {
        _ if blockers > 0 => (
            Fit::Blocked,
            format!("{} must be cleared before the application can move.", count(blockers as f64, "blocker")),
        ),
        Fit::Poor => (worst, "DynamoDB is a poor fit for this workload.".into()),
        _ if seen.is_empty() => {
            (Fit::Fair, "The data fits DynamoDB, but no workload shows how it is used.".into())
        }
        Fit::Good => (worst, "DynamoDB is a good fit for this workload.".into()),
        _ => (worst, "DynamoDB fits this workload, with reservations.".into()),
    };
    let direct = seen.iter().filter(|shape| shape.verdict == ShapeVerdict::Direct).count();
    let coverage = match seen.len() {
        0 => {
            "Rates and bills are assumed. With --workload, the keys are designed for the real queries.".into()
        }
        all if all == direct => "Every query shape reads about as much as it answers.".into(),
        all => format!("Query shapes that read about as much as they answer: {direct} of {all}."),
    };
    let mut reasons =
        Vec::from_iter(concerns.iter().take(SHOWN_CONCERNS).map(|(_, text)| format!("{text}.")));
    reasons.extend((concerns.len() > SHOWN_CONCERNS).then(|| {
        format!(
            "There are {} more; plan one collection with --ns to see all of its own.",
            concerns.len() - SHOWN_CONCERNS
        )
    }));
    reasons.push(coverage);
    Verdict { fit, headline, reasons }
}

fn reliance_on_scans(seen: &[&ShapeAnalysis], bill: f64) -> Option<String> {
    let scans = || seen.iter().filter(|shape| is_wasteful(shape));
    let share = scans().map(|shape| shape.per_second).sum::<f64>()
        / seen.iter().map(|shape| shape.per_second).sum::<f64>();
    let cost: f64 = scans().map(|shape| shape.monthly_dollars).sum();
    ((share >= POOR_SCAN_SHARE && cost > POCKET_DOLLARS) || cost > MATERIAL_DOLLARS.max(bill / 2.0)).then(|| {
        format!(
            "Queries that no key can narrow are {} of the operations and {} of the bill, or {} a month. DynamoDB charges for every item read, so they belong in an analytics or search engine",
            percent(share),
            percent(cost / bill),
            dollars(cost)
        )
    })
}

fn is_wasteful(shape: &ShapeAnalysis) -> bool {
    matches!(shape.verdict, ShapeVerdict::Scan | ShapeVerdict::Grows)
        && !shape.is_assumed
        && shape.read_units > HARMLESS_SCAN_UNITS
}
