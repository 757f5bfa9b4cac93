//! `report.html`, as a real browser builds and lays it out.

mod browser;

use serde_json::{Value, json};

use self::browser::Browser;
use crate::support::{Finish, SAMPLE, Sandbox, bson, numbered};

const PROFILE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/extend/profile.json");
const REPORT: &str = "dynaport-out/report.html";

const NONE: [Value; 0] = [];

/// Runs `plan` and opens its report.
#[track_caller]
fn plan(sandbox: &Sandbox, browser: &mut Browser, arguments: &[&str]) {
    sandbox.bare(&[&["plan"], arguments].concat()).finish().exits(0);
    browser.open(&sandbox.path(REPORT));
}

fn unfold(browser: &mut Browser) {
    browser.each("details", "e.open = true");
}

fn text(browser: &mut Browser, selector: &str) -> String {
    browser.each(selector, "e.innerText").iter().map(|text| text.as_str().unwrap()).collect()
}

/// The selector must match something, or there would be nothing to fail.
#[track_caller]
fn assert_each(browser: &mut Browser, selector: &str, is_so: &str) {
    let answers = browser.each(selector, is_so);
    assert!(!answers.is_empty() && answers.iter().all(|answer| answer == true), "{selector}: {answers:?}");
}

/// Unfolded, on a phone, a tablet and a desk.
#[track_caller]
fn assert_fits_any_screen(browser: &mut Browser) {
    unfold(browser);
    for width in [320, 768, 1280] {
        browser.resize(width);
        assert_eq!(browser.each("html", "e.scrollWidth - e.clientWidth"), [0], "overflow at {width} px");
    }
}

#[test]
fn the_verdict_comes_first_and_every_graph_is_drawn() {
    let mut browser = Browser::start();
    let sandbox = Sandbox::new();
    browser.resize(1280);
    plan(&sandbox, &mut browser, &[SAMPLE, "--workload", PROFILE]);

    assert_eq!(browser.each("main > :first-child", "e.id"), ["verdict"]);
    assert_eq!(
        browser.each("h1, .headline, .glance", "e.getBoundingClientRect().bottom < innerHeight"),
        [true; 3]
    );
    let verdict = text(&mut browser, "#verdict");
    for words in
        [" fit", "$", "extend.cron_jobs", "LSI on next_available_at", "simulated", "recorded operations"]
    {
        assert!(verdict.contains(words), "no {words:?} in:\n{verdict}");
    }
    assert!(!text(&mut browser, "#differences").contains("TTL stays off"));
    assert!(!text(&mut browser, "#differences").contains("not checked for uniqueness"));
    assert!(text(&mut browser, "#cost").contains("Waiving id would save "));
    assert_each(&mut browser, "a", "!!document.querySelector(e.hash)");

    assert_fits_any_screen(&mut browser);
    for drawing in [".graph .demanded", ".graph .served", ".graph .provisioned", ".heat svg"] {
        let is_drawn = "e.getBBox().width == 480 && e.closest('svg').clientWidth > 200 \
                        && e.closest('svg').clientHeight > 50";
        let drawn = browser.each(drawing, is_drawn);
        assert!(drawn.len() >= 4 && drawn.iter().all(|is_drawn| is_drawn == true), "{drawing}: {drawn:?}");
    }
    assert_each(&mut browser, ".panel h5", "e.innerText.endsWith('simulated')");
}

#[test]
fn it_follows_dark_mode_but_prints_on_white_with_nothing_folded() {
    let mut browser = Browser::start();
    let sandbox = Sandbox::new();
    plan(&sandbox, &mut browser, &[SAMPLE, "--workload", PROFILE]);
    let mut look = |media, scheme| {
        browser.emulate(media, scheme);
        let is_white = browser.each("body", "getComputedStyle(e).backgroundColor") == ["rgb(255, 255, 255)"];
        let shows_all =
            browser.each("figure, table", "e.checkVisibility()").iter().all(|shown| shown == true);
        (is_white, shows_all)
    };
    assert_eq!(look("screen", "light"), (true, false));
    assert_eq!(look("screen", "dark"), (false, false));
    assert_eq!(look("print", "dark"), (true, true));
}

#[test]
fn markup_in_names_stays_text_even_without_the_security_policy() {
    let mut browser = Browser::start();
    let collection = "\"'><img src=x onerror=ran=1 hostile>";
    let field = format!("</title></svg></code>`<script>ran=1</script>`<hostile>{}", "w".repeat(80));
    let document = |id: usize| bson(&json!({"_id": id, &field: format!("<hostile>{id}")}).to_string());
    let index = json!({"name": field, "key": {&field: 1}, "unique": true}).to_string();
    let sandbox = Sandbox::new();
    let documents: Vec<_> = (0..200).map(document).collect();
    sandbox.dump("<hostile>", &format!("app.{collection}"), &documents, &[&index]);

    browser.call("Page.setBypassCSP", json!({"enabled": true}));
    plan(&sandbox, &mut browser, &["<hostile>", "--show-values"]);
    assert_eq!(browser.each("script, img, hostile, [hostile], [onerror]", "e.outerHTML"), NONE);
    assert_eq!(browser.evaluate("typeof ran"), "undefined");
    assert_eq!(text(&mut browser, ".collection h3"), format!("app.{collection}"));
    assert_fits_any_screen(&mut browser);
    assert!(text(&mut browser, ".indexes").contains(&field));
}

#[test]
fn the_security_policy_lets_no_script_run() {
    let mut browser = Browser::start();
    let sandbox = Sandbox::with("app.users", &numbered(3), &[]);
    plan(&sandbox, &mut browser, &["dump"]);
    browser
        .evaluate("document.body.append(Object.assign(document.createElement('script'), {text: 'ran=1'}))");
    assert_eq!(browser.evaluate("typeof ran"), "undefined");
}

#[test]
fn a_hundred_collections_with_no_workload_stay_short_and_small() {
    let mut browser = Browser::start();
    let sandbox = Sandbox::new();
    for number in 0..100 {
        sandbox.dump("dump", &format!("app.c{number}"), &numbered(number % 10), &[]);
    }
    plan(&sandbox, &mut browser, &["dump"]);

    assert!(sandbox.read(REPORT).len() < 1_200_000);
    assert_eq!(browser.each(".collection", "e.open").iter().filter(|open| **open == true).count(), 3);
    browser.evaluate("location.hash = 'collection-100'");
    assert_eq!(browser.each(".collection:last-child", "e.open"), [true]);
    assert!(text(&mut browser, "#verdict").contains("no workload"));

    assert_fits_any_screen(&mut browser);
    let page = text(&mut browser, "body");
    assert!(page.contains("No documents yet") && !page.contains("NaN"));
}
