//! The planner's findings in words: the keys, the verdict and the simulation.

use dynaport_assess::Assessment;
use dynaport_layout::plan::Storage;
use dynaport_planner::analysis::{Analysis, CollectionAnalysis, DesignSummary, HotKey, Rehearsal};
use dynaport_planner::words::{dollars, duration, number, percent};

use super::table::table;
use super::{count, paragraphs, quoted};

/// The keys, the verdict and the bills. Without a workload there is nothing to bill.
pub fn findings(Assessment { analysis, .. }: &Assessment) -> String {
    let Analysis { verdict, cost, .. } = analysis;
    let reasons: String = verdict.reasons.iter().map(|reason| format!("  {reason}\n")).collect();
    let verdict = format!("{}\n{reasons}", verdict.headline);
    if analysis.evidence.is_empty() && analysis.written_workloads.is_empty() {
        return verdict;
    }
    let rows = analysis.collections.iter().map(|CollectionAnalysis { namespace, design, .. }| {
        [
            namespace.to_string(),
            design.partition_key.join(", "),
            design.sort_key.join(", "),
            design.indexes.join("; "),
        ]
    });
    let [on_demand, provisioned, load] =
        [&cost.on_demand, &cost.provisioned, &cost.load].map(|bill| dollars(bill.dollars));
    let differences = match analysis.differences.len() {
        0 => String::new(),
        some => format!("  The report lists {} from MongoDB.\n", count(some as u64, "deliberate difference")),
    };
    let dropped = analysis.collections.iter().flat_map(|collection| {
        let dropped = collection.indexes.iter().filter(|index| index.storage == Storage::None);
        dropped.map(|index| {
            format!("  Not built: `{}` of {}. {}\n", index.name, collection.namespace, index.note)
        })
    });
    let savings = String::from_iter(analysis.savings.iter().map(|saving| {
        let (waiver, saved) = (saving.waiver, dollars(saving.monthly_dollars));
        format!("  --waive {waiver} would save {saved} a month, but {}.\n", saving.consequence)
    }));
    paragraphs([
        table(["Collection", "Partition key", "Sort key", "Indexes"], &[], rows),
        dropped.collect(),
        format!(
            "{verdict}  Estimated: {on_demand} a month on demand or {provisioned} provisioned, and {load} to load.\n{savings}{differences}"
        ),
    ])
}

pub fn rehearsal(Assessment { report, analysis, .. }: &Assessment) -> String {
    let collections = Vec::from_iter(analysis.collections.iter().map(side_by_side)).join("\n");
    paragraphs([
        "Simulated, on today's model of partitions and on the classic one.\n".into(),
        collections,
        blockers(&analysis.blockers),
        format!("The graphs are in {}.\n", quoted(report)),
    ])
}

pub fn blockers(blockers: &[String]) -> String {
    blockers.iter().map(|blocker| format!("Blocker: {blocker}.\n")).collect()
}

fn side_by_side(collection: &CollectionAnalysis) -> String {
    let versus = collection.contrast.as_ref().map(figures).unwrap_or_default();
    let rows = figures(&collection.rehearsal).into_iter().enumerate().map(|(at, (name, figure))| {
        [name.into(), figure, versus.get(at).map(|(_, figure)| figure.clone()).unwrap_or_default()]
    });
    let heading = ["", "--plan", if versus.is_empty() { "" } else { "--versus" }];
    format!("{}: {} items\n{}", collection.namespace, number(collection.documents), table(heading, &[], rows))
}

fn figures(Rehearsal { design, load, workload }: &Rehearsal) -> Vec<(&'static str, String)> {
    let DesignSummary { partition_key, sort_key, partition_keys, items_per_key, .. } = design;
    let both = |[today, classic]: [String; 2]| format!("{today}, classic {classic}");
    let keys = || workload[0].resources.iter().flat_map(|resource| &resource.hottest_keys);
    let peak =
        |units: fn(&HotKey) -> f64| format!("{} units/s", number(keys().map(units).fold(0.0, f64::max)));
    let hot = keys().find(|key| key.is_hot).map_or("none", |key| &key.label);
    vec![
        ("Partition key", partition_key.join(", ")),
        ("Sort key", if sort_key.is_empty() { "none".into() } else { sort_key.join(", ") }),
        ("Partition keys", number(partition_keys.round())),
        ("Items a key", number(*items_per_key)),
        ("Partitions", number(workload[0].resources.iter().map(|resource| resource.partitions as f64).sum())),
        ("Peak writes on a key", peak(|key| key.peak_write_units)),
        ("Peak reads on a key", peak(|key| key.peak_read_units)),
        ("Hot key", format!("{hot:.56}")),
        ("Throttled", both(workload.each_ref().map(|outcome| percent(outcome.throttled_share)))),
        ("Usable capacity", both(workload.each_ref().map(|outcome| percent(outcome.usable_share)))),
        ("Bulk load", both(load.each_ref().map(|outcome| duration(outcome.seconds)))),
    ]
}
