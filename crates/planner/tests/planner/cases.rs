//! Each goldenscript in `cases/` has two blocks of TOML, a line to a command: the data, and then the workload, whose
//! output is what the planner makes of them. `UPDATE_GOLDENFILES=1` rewrites that.

use std::error::Error;
use std::fmt::Write;

use dynaport_planner::analysis::{Analysis, DesignSummary, Remedy, Saving};
use dynaport_planner::{PlanResult, Settings, file};
use goldenscript::{Block, Command, Context, Runner};

use crate::support::{Data, Folder};

macro_rules! cases {
    ($($name:ident,)*) => {$(
        #[test]
        fn $name() {
            let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cases/", stringify!($name), ".txt");
            goldenscript::run(&mut CaseRunner::default(), script).unwrap();
        }
    )*};
}

cases! {
    a_queue_gets_an_lsi,
    a_queue_over_10_gb_loses_its_lsi,
    bursts_read_by_day_get_a_bucket,
    slow_posts_read_as_latest_20_get_no_bucket,
    a_cool_key_gets_no_shards,
    a_hot_key_gets_shards,
    a_missing_index_is_proposed_and_an_unused_one_dropped,
    a_rare_field_gets_a_sparse_index,
    reads_that_may_lag_get_a_gsi,
    an_array_gets_entries,
    restating_a_key_does_not_move_the_item,
    paging_by_id_needs_no_index_on_it,
    id_stays_unique_unless_that_is_waived,
    a_dear_scan_hides_no_saving,
    a_key_that_is_read_too_fast_loses,
    one_huge_customer_stays_huge,
    a_field_that_most_documents_lack_is_no_key,
    a_transaction_doubles_its_writes,
    a_long_array_gets_checked_entries,
    a_list_gets_covering_entries,
    a_list_in_no_order_keeps_that_of_insertion,
    unsorted_pages_keep_mongodbs_documents,
    shards_make_room_for_entries,
    a_frequent_count_gets_a_counter,
    a_rare_count_gets_no_counter,
    pins_win,
    expiry_pays_for_the_entries,
    analytics_is_a_poor_fit,
    one_hot_document_is_a_poor_fit,
    text_geo_and_javascript_are_blockers,
    what_the_gateway_refuses_is_a_blocker,
}

#[derive(Default)]
struct CaseRunner {
    /// The lines of this block so far.
    toml: String,
    data: Option<String>,
}

impl Runner for CaseRunner {
    type Command = Command;

    fn run(&mut self, line: &Command, _: &Context) -> Result<String, Box<dyn Error>> {
        writeln!(self.toml, "{}", line.name)?;
        Ok(String::new())
    }

    fn end_block(&mut self, _: &Block) -> Result<String, Box<dyn Error>> {
        let toml = std::mem::take(&mut self.toml);
        let Some(data) = self.data.take() else {
            self.data = Some(toml);
            return Ok(String::new());
        };
        Ok(tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?
            .block_on(plan_and_analyse(&data, &toml)))
    }

    fn end_script(&mut self) -> Result<(), Box<dyn Error>> {
        self.data.is_none().then_some(()).ok_or("the data has no workload".into())
    }
}

async fn plan_and_analyse(described: &str, workload: &str) -> String {
    let data: Data = toml::from_str(described).unwrap();
    let folder = Folder::with(&data);
    let waivers = data.waive.iter().map(|name| name.parse().unwrap()).collect();
    let settings = Settings { scale: data.scale.unwrap_or(1.0), waivers, ..folder.settings(workload) };
    let PlanResult { plan, analysis, .. } = folder.plan_and_analyse(&settings).await.unwrap();

    let written = folder.write("plan.toml", file::render(&plan, Some(&analysis)));
    assert_eq!(file::read(&written).unwrap(), plan, "the plan's file does not say all of it");
    // No guarantee is given up unasked.
    let planned = &plan.collections[0];
    assert!(planned.index_id || data.waive == ["id"]);
    assert!(planned.indexes.iter().all(|index| !index.eventual) || workload.contains("eventual"));
    let is_consistent = analysis.collections[0]
        .shapes
        .iter()
        .all(|shape| shape.is_consistent || shape.shape.contains("secondary"));
    assert!(is_consistent || workload.contains("eventual"));
    transcript(&analysis).unwrap()
}

fn transcript(analysis: &Analysis) -> Result<String, std::fmt::Error> {
    let key =
        |partition: &[String], sort: &[String]| format!(" ({}) ({})", partition.join(", "), sort.join(", "));
    let table_key = |design: &DesignSummary| key(&design.partition_key, &design.sort_key);
    let (collection, mut text) = (&analysis.collections[0], String::new());
    writeln!(text, "{}", analysis.verdict.headline)?;
    for line in analysis.verdict.reasons.iter().chain(&analysis.blockers) {
        writeln!(text, "  {line}")?;
    }
    for Saving { waiver, monthly_dollars, collections, .. } in &analysis.savings {
        writeln!(
            text,
            "  Waiving {waiver} saves ${monthly_dollars:.2}, with key{}",
            table_key(&collections[0].design)
        )?;
    }
    writeln!(text, "key{}", table_key(&collection.design))?;
    collection.reasons.iter().try_for_each(|reason| writeln!(text, "  {reason}"))?;
    for loser in &collection.runners_up {
        writeln!(text, "not{}: {}", table_key(&loser.design), loser.lost_because)?;
    }
    for index in &collection.indexes {
        let keys = key(&index.partition_key, &index.sort_key).replace(" () ()", "");
        writeln!(text, "index {} as {:?}{keys}: {}", index.name, index.storage, index.note)?;
    }
    for shape in &collection.shapes {
        writeln!(text, "{}: {:?}", shape.shape, shape.verdict)?;
        for line in shape.route.lines().chain(shape.arithmetic.split_terminator("; ")) {
            writeln!(text, "  {line}")?;
        }
        if let Some(Remedy { change, monthly_dollars }) = &shape.remedy {
            writeln!(text, "  To save ${monthly_dollars:.2}: {change}")?;
        }
    }
    Ok(text)
}
