//! Hand-written workloads and prices, and the arithmetic that follows from them.

use dynaport_planner::analysis::Analysis;
use dynaport_planner::{PlanResult, Settings, Waiver};

use crate::support::{Data, Folder};

const READS: &str = "[[query]]\nnamespace = 'app.things'\nfind = '{owner: 1}'\nper_second = 100\n";
const WRITES: &str = "[[query]]\nnamespace = 'app.things'\ninsert = 1\nper_minute = 600\n";

fn folder() -> Folder {
    let fields = "owner: 'owner-<n%200>'".into();
    Folder::with(&Data {
        documents: 400,
        seconds_apart: 60.0,
        fields,
        indexes: Vec::new(),
        scale: None,
        waive: Vec::new(),
    })
}

fn assert_near(found: f64, expected: f64) {
    assert!((found - expected).abs() < 0.001 * expected, "{found} is not {expected}");
}

#[tokio::test]
async fn bills_follow_the_rates_the_scale_and_the_prices() {
    let folder = folder();
    let settings = Settings { waivers: vec![Waiver::Id], ..folder.settings([READS, WRITES].concat()) };
    let cost = folder.plan_and_analyse(&settings).await.unwrap().analysis.cost;
    // A month has 2.628 million seconds, or 730 hours. Each operation takes one unit.
    let lease = 2.628 * (2.0 * 0.125 + 0.5 * 0.625);
    assert_near(cost.on_demand.dollars, lease + 2.628 * (100.0 * 0.125 + 10.0 * 0.625));
    assert_near(cost.provisioned.dollars, lease + 730.0 * (143.0 * 0.00013 + 15.0 * 0.00065));
    assert_near(cost.load.lines[0].dollars, 400.0 * 0.625e-6);

    let prices = Some(folder.write("prices.toml", "write_units_per_million = 2"));
    let analysis =
        folder.plan_and_analyse(&Settings { scale: 10.0, prices, ..settings }).await.unwrap().analysis;
    assert_near(analysis.cost.on_demand.dollars, 2.628 * (1002.0 * 0.125 + 100.5 * 2.0));
    assert_eq!(analysis.collections[0].documents, 4000.0);
    assert!(analysis.prices.contains("prices.toml"), "{}", analysis.prices);
}

#[tokio::test]
async fn a_waiver_saves_what_was_said_and_a_pin_outranks_it() {
    let folder = folder();
    let plan_and_analyse = async |pin: &str, waivers: &[Waiver]| {
        let workload = format!("{READS}{WRITES}[[collection]]\nnamespace = 'app.things'\n{pin}");
        let settings = Settings { waivers: waivers.into(), ..folder.settings(workload) };
        let PlanResult { plan, analysis, .. } = folder.plan_and_analyse(&settings).await.unwrap();
        (plan.collections[0].index_id, analysis)
    };
    let ((is_checked, kept), (is_still_checked, waived)) =
        (plan_and_analyse("", &[]).await, plan_and_analyse("", &[Waiver::Id]).await);
    let offers_id = |analysis: &Analysis| analysis.savings.iter().any(|saving| saving.waiver == Waiver::Id);
    assert!(is_checked && !is_still_checked && offers_id(&kept) && !offers_id(&waived));
    assert_near(kept.savings[0].monthly_dollars, kept.cost.on_demand.dollars - waived.cost.on_demand.dollars);

    assert!(!plan_and_analyse("index_id = false", &[]).await.0);
    let (is_checked, pinned) = plan_and_analyse("index_id = true", &[Waiver::Id]).await;
    assert!(is_checked && !offers_id(&pinned));

    let (_, lagging) = plan_and_analyse("", &[Waiver::Consistency]).await;
    assert_near(
        kept.savings[1].monthly_dollars,
        kept.cost.on_demand.dollars - lagging.cost.on_demand.dollars,
    );
    let is_consistent =
        |analysis: &Analysis| analysis.collections[0].shapes.iter().all(|shape| shape.is_consistent);
    assert!(is_consistent(&kept) && !is_consistent(&lagging));
}

#[tokio::test]
async fn a_workload_reads_the_same_however_it_was_saved() {
    let folder = folder();
    let text = [READS, WRITES].concat();
    let plan = folder.plan_and_analyse(&folder.settings(&text)).await.unwrap().plan;
    let utf16 = format!("\u{FEFF}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for saved in [format!("\u{FEFF}\r\n{}", text.replace('\n', "\r\n\r\n")).into_bytes(), utf16] {
        assert_eq!(folder.plan_and_analyse(&folder.settings(saved)).await.unwrap().plan, plan);
    }
}

#[tokio::test]
async fn mistakes_are_refused_with_their_place() {
    let folder = folder();
    let query = |lines: &str| format!("{READS}\n[[query]]\nnamespace = 'app.things'\n{lines}");
    let collection = |lines: &str| format!("{READS}\n[[collection]]\nnamespace = 'app.things'\n{lines}");
    let mistakes = [
        (String::new(), "workload.toml, line 1: this is no workload"),
        (
            "[package]\nname = 'x'".into(),
            "line 1: `package` is not a setting here; there are query, collection",
        ),
        (query("find = '{}'"), "line 6: a query needs one of per_second"),
        (query("per_day = 1"), "line 6: a query needs one of find"),
        (query("find = '{a: }'\nper_day = 1"), "line 8: `find` is not valid JSON"),
        (query("find = '{}'\nper_day = -1"), "line 6: the rate must be a number, zero or more"),
        (query("find = '{}'\nper_day = nan"), "line 6: the rate must be a number, zero or more"),
        (query("find = '{}'\nper_day = 1\nmany = true"), "line 10: `many` does not go with find"),
        (query("update = '{}'\nper_day = 1"), "line 6: update needs a `change`"),
        (query("find = '{}'\nper_week = 1"), "line 9: `per_week` is not a setting here"),
        (query("perSecond = 1"), "line 8: `perSecond` is not a setting here; did you mean `per_second`?"),
        (query("per_day = '5'"), "line 8: `per_day` must be a number without quotes, but is '5'"),
        (query("limit = 2.5"), "line 8: `limit` must be a whole number"),
        (query("many = 1"), "line 8: `many` must be `true` or `false`"),
        (query("many = True"), "line 8: `many` is `True`; write `true` or `false`"),
        (query("per_day = 2,000"), "line 8: `per_day` is `2,000`; write a plain number"),
        (query("hottest_share = 25%"), "line 8: `hottest_share` takes a share from 0 to 1"),
        (query("per_day: 5"), "line 8: write `per_day = …`"),
        (query("find = {a: 1}"), "line 8: put the value of `find` between single quotes"),
        (query("find = “{}”"), "line 8: column 8 has a curly quote"),
        (query("find = \"{\"a\": 1}\""), "line 8: the value of `find` has double quotes"),
        (query("namespace = 'a.b'"), "line 8: `namespace` is given twice"),
        (query("\u{A0}per_day = 1"), "line 8: column 1 has a no-break space"),
        (READS.replace("'app.things'", "app.things"), "line 2: text needs quotes"),
        (READS.replace("[[query]]", "[query]"), "line 1: write `[[query]]`"),
        ("[[query]]\nfind = '{}'".into(), "line 1: `namespace` is missing"),
        (collection("growing = 'a'"), "line 8: `growing` must be a list in square brackets"),
        (collection("growing = ['a']\nfixed = ['a']"), "line 6: `a` cannot be both"),
        (
            collection("partition_key = [{ shards = 0 }]"),
            "cannot be built: app.things: `shards` must be from 1",
        ),
    ];
    for (text, words) in mistakes {
        let error = folder.plan_and_analyse(&folder.settings(text)).await.unwrap_err();
        assert!(error.is_bad_input() && error.to_string().contains(words), "no {words:?} in: {error}");
    }
    for text in ["\nreads = 1", "\nstorage_gb_month = -1", "\nstorage_gb_month = 'free'"] {
        let settings = Settings { prices: Some(folder.write("prices.toml", text)), ..Settings::default() };
        let error = folder.plan_and_analyse(&settings).await.unwrap_err().to_string();
        assert!(error.contains("prices.toml, line 2") && error.contains("is not a price"), "{error}");
    }
}

#[tokio::test]
async fn names_that_match_nothing_are_doubted() {
    let folder = folder();
    let collection = |line: &str| format!("{READS}[[collection]]\nnamespace = 'app.things'\n{line}");
    let slips = [
        (READS.replace("things", "thing") + WRITES, "names app.thing, which the source does not have"),
        (READS.replace("owner", "onwer"), "a value for `onwer`, which the workload file names"),
        (format!("{READS}sort = '{{at: 1}}'"), "a value for `at`, which the workload file names"),
        (collection("growing = ['onwer']"), "a value for `onwer`, which the workload file names"),
        (collection("partition_key = ['onwer']"), "a value for `onwer`, which the key is made of"),
        (collection("eventual = ['owner_1']"), "`owner_1`, and the plan has no such index"),
    ];
    for (text, words) in slips {
        let PlanResult { doubts, analysis, .. } =
            folder.plan_and_analyse(&folder.settings(text)).await.unwrap();
        assert!(doubts.len() == 1 && doubts[0].contains(words), "no {words:?} in: {doubts:?}");
        assert!(analysis.assumptions.contains(&doubts[0]));
    }
    let sound = collection("growing = ['owner']\neventual = ['*']");
    assert_eq!(folder.plan_and_analyse(&folder.settings(sound)).await.unwrap().doubts, [""; 0]);
}

#[tokio::test]
async fn extreme_sizes_and_rates_give_finite_figures() {
    let folder = folder();
    for (rate, documents, scale) in [("0", "0", 1e-6), ("1e18", "1e18", 1e12), ("1e-9", "1e15", 1.0)] {
        let workload = [READS.replace("100", rate), WRITES.replace("600", rate)].concat();
        let workload = format!("{workload}[[collection]]\nnamespace = 'app.things'\ndocuments = {documents}");
        let analysis =
            folder.plan_and_analyse(&Settings { scale, ..folder.settings(workload) }).await.unwrap().analysis;
        let outcomes = &analysis.collections[0].rehearsal.workload;
        assert!(analysis.cost.on_demand.dollars.is_finite() && analysis.cost.provisioned.dollars.is_finite());
        assert!(outcomes.iter().all(|outcome| (0.0..=1.0).contains(&outcome.throttled_share)), "{rate}");
    }
}
