//! Each file in `cases/` has three parts: the data, the workload, and what the planner makes of them.
//! `UPDATE_GOLDEN=1` rewrites the third, so that a change shows as a diff.

use std::fmt::Write;
use std::fs;

use dynaport_planner::analysis::{Analysis, DesignSummary, Saving};
use dynaport_planner::{Settings, Study, file};

use crate::support::{Data, Folder};

const RULE: &str = "\n---\n";

macro_rules! cases {
    ($($name:ident,)*) => {$(
        #[tokio::test]
        async fn $name() {
            check(stringify!($name)).await;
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
    a_long_array_cannot_be_indexed,
    shards_make_room_for_entries,
    pins_win,
    expiry_beside_entries_is_paid_for,
    analytics_is_a_poor_fit,
    one_hot_document_is_a_poor_fit,
    text_geo_and_javascript_are_blockers,
    what_the_gateway_refuses_is_a_blocker,
}

async fn check(name: &str) {
    let path = format!("{}/tests/cases/{name}.txt", env!("CARGO_MANIFEST_DIR"));
    let case = fs::read_to_string(&path).unwrap();
    let [described, workload, expected] = Vec::from_iter(case.split(RULE))[..] else {
        panic!("{path} needs three parts")
    };
    let data: Data = toml::from_str(described).unwrap();
    let folder = Folder::with(&data);
    let waivers = data.waive.iter().map(|name| name.parse().unwrap()).collect();
    let settings = Settings { scale: data.scale.unwrap_or(1.0), waivers, ..folder.settings(workload) };
    let Study { plan, analysis, .. } = folder.study(&settings).await.unwrap();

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
    let found = transcript(&analysis).unwrap();
    if std::env::var_os("UPDATE_GOLDEN").is_some() {
        return fs::write(&path, [described, workload, &found].join(RULE)).unwrap();
    }
    assert!(found == expected, "{path} would change; set UPDATE_GOLDEN=1 to see how. It is now:\n{found}");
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
    writeln!(text, "\nkey{}", table_key(&collection.design))?;
    collection.reasons.iter().try_for_each(|reason| writeln!(text, "  {reason}"))?;
    for loser in &collection.runners_up {
        writeln!(text, "not{}: {}", table_key(&loser.design), loser.lost_because)?;
    }
    for index in &collection.indexes {
        let keys = key(&index.partition_key, &index.sort_key).replace(" () ()", "");
        writeln!(text, "index {} as {:?}{keys}: {}", index.name, index.storage, index.note)?;
    }
    for shape in &collection.shapes {
        writeln!(text, "\n{}: {:?}", shape.shape, shape.verdict)?;
        for line in shape.route.lines().chain(shape.arithmetic.split_terminator("; ")) {
            writeln!(text, "  {line}")?;
        }
    }
    Ok(text)
}
