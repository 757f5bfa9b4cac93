//! Everything that the planner found, as the report shows it and `--json` prints it.
//!
//! It holds data values only in the labels of hot keys, and only when they were asked for.

use dynaport_layout::plan::{IndexPlan, Storage};
use dynaport_mql::Namespace;
pub use dynaport_rehearsal::{HotKey, Outcome};
use dynaport_workload::Evidence;
use serde::Serialize;

use crate::{Blocker, Waiver};

#[derive(Clone, Debug, Serialize)]
pub struct Analysis {
    pub source: String,
    pub scale: f64,
    pub shows_values: bool,
    pub verdict: Verdict,
    /// What must change before the application can move.
    pub blockers: Vec<String>,
    /// The queries that the gateway would refuse. Those that are not accepted are among the blockers.
    pub refused_queries: Vec<Blocker>,
    /// What will deliberately not behave as in MongoDB.
    pub differences: Vec<String>,
    /// The logs and profiles that were read. Hand-written files are in `written_workloads`.
    pub evidence: Vec<Evidence>,
    pub written_workloads: Vec<String>,
    /// What the evidence as a whole lacks, and what was assumed in its place.
    pub assumptions: Vec<String>,
    /// Which price list the bills use.
    pub prices: String,
    pub cost: Cost,
    /// For each waiver that would make some collection cheaper.
    pub savings: Vec<Saving>,
    pub collections: Vec<CollectionAnalysis>,
}

/// What giving up one guarantee would save.
#[derive(Clone, Debug, Serialize)]
pub struct Saving {
    pub waiver: Waiver,
    pub consequence: String,
    /// On demand.
    pub monthly_dollars: f64,
    pub collections: Vec<CollectionSaving>,
}

#[derive(Clone, Debug, Serialize)]
pub struct CollectionSaving {
    pub namespace: Namespace,
    pub monthly_dollars: f64,
    /// The design that it would then get.
    pub design: DesignSummary,
}

#[derive(Clone, Debug, Serialize)]
pub struct Verdict {
    pub fit: Fit,
    pub headline: String,
    pub reasons: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Fit {
    Good,
    /// It works, with caveats.
    Fair,
    Poor,
    Blocked,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Cost {
    /// For a month, storage included.
    pub on_demand: Bill,
    /// For a month, with auto scaling, storage included.
    pub provisioned: Bill,
    /// Once: the copy and its verification.
    pub load: Bill,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Bill {
    pub dollars: f64,
    pub lines: Vec<BillLine>,
}

#[derive(Clone, Debug, Serialize)]
pub struct BillLine {
    pub name: &'static str,
    /// Such as `12.5 units/s × 2,628,000 s × $0.625 per million`.
    pub arithmetic: String,
    pub dollars: f64,
}

#[derive(Clone, Debug, Serialize)]
pub struct CollectionAnalysis {
    pub namespace: Namespace,
    pub table: String,
    /// At the planned scale.
    pub documents: f64,
    pub item_bytes: f64,
    pub design: DesignSummary,
    /// Why the design won, a sentence each.
    pub reasons: Vec<String>,
    pub designs_tried: usize,
    pub runners_up: Vec<RunnerUp>,
    pub indexes: Vec<IndexAnalysis>,
    /// The fields that keys and filters use.
    pub fields: Vec<FieldAnalysis>,
    /// The dearest first.
    pub shapes: Vec<ShapeAnalysis>,
    pub cost: Cost,
    pub rehearsal: Rehearsal,
    /// The same traffic on a runner-up that has a hot key, for comparison.
    pub contrast: Option<Rehearsal>,
}

#[derive(Clone, Debug, Serialize)]
pub struct DesignSummary {
    /// Parts such as `user_id`, `day(created_at)`, `total desc` and `shard(8)`.
    pub partition_key: Vec<String>,
    pub sort_key: Vec<String>,
    /// Such as `LSI on next_available_at`.
    pub indexes: Vec<String>,
    pub monthly_dollars: f64,
    pub partition_keys: f64,
    pub items_per_key: f64,
    /// Write units a second on the busiest key of the table or of any index.
    pub peak_key_writes: f64,
}

#[derive(Clone, Debug, Serialize)]
pub struct RunnerUp {
    pub design: DesignSummary,
    pub lost_because: String,
}

#[derive(Clone, Debug, Serialize)]
pub struct IndexAnalysis {
    pub name: String,
    pub storage: Storage,
    pub partition_key: Vec<String>,
    pub sort_key: Vec<String>,
    /// Why it is stored this way, proposed or dropped.
    pub note: String,
    pub read_units_per_second: f64,
    pub write_units_per_second: f64,
    pub bytes: f64,
    pub monthly_dollars: f64,
    /// For entries or an LSI: what the collection would save each month if the index were a GSI.
    pub saving_as_gsi: Option<f64>,
}

#[derive(Clone, Debug, Serialize)]
pub struct FieldAnalysis {
    pub path: String,
    /// The commonest first.
    pub types: Vec<&'static str>,
    /// In the data that was read.
    pub distinct: f64,
    /// Whether more data is taken to bring new values.
    pub is_growing: bool,
    pub null_or_missing_share: f64,
    pub heaviest_value_share: f64,
    /// The longest array; 0 if it is never one.
    pub most_elements: u64,
}

#[derive(Clone, Debug, Serialize)]
pub struct ShapeAnalysis {
    /// Such as `find {customer: ?, total: {$gt: ?}} sort {total: -1} limit 20`.
    pub shape: String,
    /// The coarser `shape` under which a gateway's metrics count it, to check the estimate against.
    pub metric_label: Option<String>,
    pub per_second: f64,
    /// Whether the planner assumed it, for lack of evidence.
    pub is_assumed: bool,
    pub verdict: ShapeVerdict,
    pub remark: String,
    /// The DynamoDB requests, as a tree of several lines.
    pub route: String,
    pub is_consistent: bool,
    /// This and the next two are for one execution.
    pub requests: f64,
    pub read_units: f64,
    pub write_units: f64,
    pub arithmetic: String,
    pub monthly_dollars: f64,
    /// For a shape that is much of its collection's bill.
    pub remedy: Option<Remedy>,
}

/// The one change that would save most: an index, a waiver, or a line of the application.
#[derive(Clone, Debug, Serialize)]
pub struct Remedy {
    pub change: String,
    pub monthly_dollars: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ShapeVerdict {
    /// It reads about as much as it answers.
    Direct,
    /// It reads every match in order to return the first few.
    SortsInMemory,
    /// It reads the whole collection, and needs to.
    Scan,
    /// Its reads grow with the data rather than with the answer.
    Grows,
    /// DynamoDB has no equivalent.
    Unsupported,
}

/// Simulated traffic. Each pair is on today's model of partitions and then on the classic one.
#[derive(Clone, Debug, Serialize)]
pub struct Rehearsal {
    pub design: DesignSummary,
    pub load: [Outcome; 2],
    pub workload: [Outcome; 2],
}

/// A collection's design in the target, beside the best one for the workload.
#[derive(Clone, Debug, Serialize)]
pub struct Comparison {
    pub namespace: Namespace,
    pub today: Alternative,
    /// Today's with `new_indexes` and `new_counters`, if there are any.
    pub online: Option<Alternative>,
    /// Those that are worth having, and that gateways can build while they serve.
    pub new_indexes: Vec<IndexPlan>,
    pub new_counters: Vec<dynaport_layout::plan::CounterPlan>,
    /// The best design, if it is clearly better still. It needs new tables.
    pub rebuilt: Option<Alternative>,
    /// How long a re-key to that takes to pay for itself, in words.
    pub payback: Option<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Alternative {
    pub design: DesignSummary,
    /// The shapes whose reads grow with the data rather than with the answer.
    pub growing_shapes: Vec<String>,
    /// How many of DynamoDB's limits it would break.
    pub broken_limits: usize,
    /// What it costs to get there from today's design.
    pub dollars_once: f64,
}
