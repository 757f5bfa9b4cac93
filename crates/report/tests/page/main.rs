//! The page's text, for analyses that a planner run cannot easily be made to give. `tests/cli/report.rs`
//! opens real reports in a browser.

mod sample;

use dynaport_planner::analysis::{Analysis, Fit, ShapeVerdict};
use dynaport_report::render;

use crate::sample::Sample;

fn ordinary() -> Analysis {
    Sample { mark: "", factor: 1.0 }.analysis(1)
}

#[track_caller]
fn assert_in_order(page: &str, phrases: &[&str]) {
    let mut rest = page;
    for phrase in phrases {
        rest = rest.split_once(phrase).unwrap_or_else(|| panic!("no {phrase:?} after what came before")).1;
    }
}

#[test]
fn the_page_reads_from_the_verdict_down_to_the_evidence() {
    let page = render(&ordinary());
    let summary = ["Fair fit", "<h1>It fits", "$1,200", "60 billion", "day(at)", "Blockers", "Cost"];
    let design = ["of 40 designs tried", "One key takes a burst", "A GSI would save $12.00 a month"];
    let shape = ["find {user: ?}", "└─ then filter", "2 items × 1 KB", "30 a minute", "strong"];
    let rest = ["Rehearsal of the bulk load", "gain new values", "500 operations", "It covers an hour"];
    assert_in_order(&page, &[&summary[..], &design, &shape, &rest].concat());
}

#[test]
fn the_contrast_stands_beside_the_chosen_key_on_each_model() {
    let row = |model| ["Chosen key", model, "simulated", ">0%<", "Runner-up", model, "simulated", ">40%<"];
    assert_in_order(&render(&ordinary()), &[row("Today&#x27;s model"), row("Classic model")].concat());
}

#[test]
fn every_verdict_is_given_in_words() {
    let cases = [
        (Fit::Good, "Good fit", ShapeVerdict::SortsInMemory, "1 sorted in memory"),
        (Fit::Fair, "Fair fit", ShapeVerdict::Scan, "1 full scan"),
        (Fit::Poor, "Poor fit", ShapeVerdict::Grows, "1 growing with the data"),
        (Fit::Blocked, "Blocked", ShapeVerdict::Unsupported, "1 unsupported"),
    ];
    for (fit, fit_in_words, verdict, verdict_in_words) in cases {
        let mut analysis = ordinary();
        analysis.verdict.fit = fit;
        analysis.collections[0].shapes[0].verdict = verdict;
        assert_in_order(&render(&analysis), &["<body>", fit_in_words, verdict_in_words, "<nav"]);
    }
}

#[test]
fn markup_in_any_text_stays_text_and_out_of_attributes() {
    let page = render(&Sample { mark: "\"'`<hostile>`{{ 1 }}", factor: 1.0 }.analysis(1));
    assert!(page.contains("&quot;&#x27;`&lt;hostile&gt;`{{ 1 }}"));
    let mut tags = page.split('<').skip(1).map(|rest| rest.split_once('>').unwrap().0);
    assert_eq!(tags.find(|tag| tag.contains("hostile")), None);
}

#[test]
fn figures_without_a_value_are_never_printed_as_such() {
    for factor in [0.0, -1.0, 1e-300, 1e30, f64::NAN, f64::INFINITY] {
        let page = render(&Sample { mark: "", factor }.analysis(2));
        let mut words = page.split(|letter: char| !letter.is_ascii_alphabetic());
        assert_eq!(words.find(|word| word.contains("NaN") || *word == "inf"), None, "at {factor}");
    }
}

#[test]
fn nothing_is_drawn_for_an_empty_collection_with_no_workload() {
    let mut analysis = Sample { mark: "", factor: 0.0 }.analysis(1);
    analysis.evidence.clear();
    analysis.written_workloads.clear();
    let page = render(&analysis);
    assert_in_order(&page, &["No documents yet", "no traffic to rehearse", "no workload"]);
    assert!(!page.contains("<figure"));

    analysis.collections.clear();
    assert!(render(&analysis).contains("in 0 collections"));
}

#[test]
fn of_many_collections_those_that_need_attention_come_first_and_only_some_are_drawn() {
    let mut analysis = Sample { mark: "", factor: 1.0 }.analysis(300);
    analysis.collections[250].shapes[0].verdict = ShapeVerdict::Grows;
    analysis.collections[100].cost.on_demand.dollars *= 2.0;
    let page = render(&analysis);

    assert_in_order(
        &page,
        &["<h3>app.posts250<", "<h3>app.posts100<", "<h3>app.posts0<", "<h3>app.posts299<"],
    );
    let sections = page.split("<details class=\"collection\"").skip(1);
    let drawn: Vec<bool> = sections.map(|section| section.contains("<figure")).collect();
    assert_eq!(drawn, [vec![true; 12], vec![false; 288]].concat());
    assert!(page.len() < 4_000_000, "{} bytes", page.len());
}
