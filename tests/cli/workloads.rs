//! `--workload` on `plan`, `rehearse` and `migrate`.

use std::fs;

use bson::doc;
use bson::oid::ObjectId;
use serde_json::{Value, json};

use crate::support::{Finish, SAMPLE, Sandbox, block_on, contents, documents};

const PROFILE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/extend/profile.json");
const TIMEHOP: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/timehop");
const PLAN: &str = "dynaport-out/plan.toml";
const REPORT: &str = "dynaport-out/report.html";

/// Orders of which one customer has half, and a workload with this query beside a lookup by `_id`.
fn shop(query: &str) -> Sandbox {
    let order = |n: i32| {
        doc! { "_id": n, "customer": if n % 2 == 0 { "secret-name".into() } else { format!("c{n}") } }
            .to_vec()
            .unwrap()
    };
    let sandbox = Sandbox::with("shop.orders", &Vec::from_iter((0..400).map(order)), &[]);
    let entry = |filter| format!("[[query]]\nnamespace = 'shop.orders'\nfind = '{filter}'\nper_second = 5\n");
    sandbox.write("work.toml", entry("{_id: 1}") + &entry(query));
    sandbox
}

#[test]
fn the_readmes_first_command_designs_copies_and_reports() {
    let sandbox = Sandbox::new();
    let run = sandbox.bare(&["migrate", SAMPLE, "--workload", PROFILE]).finish().exits(0);
    assert_eq!(run.stderr, "");
    for words in [
        "deployment_key, container",
        "LSI on next_available_at",
        "--waive id would save ",
        "a good fit",
        "report.html",
        "Verified",
    ] {
        assert!(run.stdout.contains(words), "no {words:?} in:\n{}", run.stdout);
    }
    assert!(
        sandbox.read(REPORT).contains("extend.cron_jobs") && sandbox.read(REPORT).contains("would save ")
    );
    assert!(!sandbox.read(PLAN).contains("\nindex_id = false"));
    assert!(!(sandbox.read(REPORT) + &sandbox.read(PLAN)).contains("us-east#"));
    sandbox.bare(&["export", "--format", "dump"]).finish().exits(0);
    assert!(contents(sandbox.path("dynaport-out/dump")) == contents(SAMPLE));
}

#[test]
fn id_is_unique_under_any_key_unless_that_is_waived() {
    let post = |n: u8, user: i32| doc! { "_id": ObjectId::from_bytes([n; 12]), "user": user };
    let posts = Vec::from_iter((0..250).map(|n| post(n, i32::from(n) % 125).to_vec().unwrap()));
    let entry = |query: &str| format!("[[query]]\nnamespace = 'app.posts'\n{query}\nper_second = 50\n");
    for (options, is_refused) in [(&[][..], true), (&["--waive", "id"], false)] {
        let sandbox = Sandbox::with("app.posts", &posts, &[]);
        let pin = "[[collection]]\nnamespace = 'app.posts'\npartition_key = ['user']\n";
        sandbox.write("work.toml", entry("find = '{user: 1}'") + &entry("insert = 1") + pin);
        let result =
            sandbox.run(&[&["migrate", "dump", "--workload", "work.toml"], options].concat()).json(0);
        assert_eq!(result["analysis"]["collections"][0]["design"]["partition_key"], json!(["user"]));
        let gateway = sandbox.serve(&[]);
        let second = block_on(gateway.client().database("app").collection("posts").insert_one(post(0, 7)));
        assert_eq!(second.is_err_and(|error| error.to_string().contains("E11000")), is_refused);
    }
    let unknown = Sandbox::new().run(&["plan", "dump", "--waive", "id,order"]).exits(2);
    assert!(
        unknown.stderr.contains("'order'") && unknown.stderr.contains("only `id` and `consistency`"),
        "{}",
        unknown.stderr
    );
}

#[test]
fn the_reviewed_report_survives_the_migration() {
    let sandbox = shop("{customer: 1}");
    sandbox.run(&["plan", "dump", "--workload", "work.toml"]).exits(0);
    let reviewed = sandbox.read(REPORT);
    assert_eq!(
        sandbox.run(&["migrate", "dump", "--plan", PLAN]).json(0)["report"],
        "dynaport-out/migration.html"
    );
    assert!(sandbox.read(REPORT) == reviewed);
    // A new plan needs that name for its own report.
    sandbox.run(&["migrate", "dump", "--prefix", "other-"]).exits(0);
    assert!(sandbox.read(REPORT) != reviewed && sandbox.read("dynaport-out/report-1.html") == reviewed);
}

#[test]
fn timehops_two_keys_side_by_side_at_their_real_size() {
    let sandbox = Sandbox::new();
    let [dump, workload, by_day, by_user] = ["dump", "workload.toml", "by-user-and-day.toml", "by-user.toml"]
        .map(|name| format!("{TIMEHOP}/{name}"));
    let arguments = ["rehearse", &dump, "--workload", &workload, "--plan", &by_day, "--versus", &by_user];
    let rehearsed = &sandbox.run(&arguments).json(0)["analysis"]["collections"][0];
    let (good, bad) = (&rehearsed["rehearsal"], &rehearsed["contrast"]);
    let figure = |value: &Value| value.as_f64().unwrap();
    assert_eq!(rehearsed["documents"], 6e10);
    assert!((2.0..2.5).contains(&figure(&good["design"]["items_per_key"])));
    assert!(figure(&good["design"]["partition_keys"]) > 2000.0 * figure(&bad["design"]["partition_keys"]));
    for model in 0..2 {
        let [good, bad] = [good, bad].map(|rehearsal| &rehearsal["workload"][model]);
        assert!(figure(&bad["usable_share"]) < 0.2 && figure(&good["usable_share"]) > 0.9);
        assert_eq!(
            [good, bad].map(|outcome| &outcome["resources"][0]["hottest_keys"][0]["is_hot"]),
            [false, true]
        );
    }
    let text = sandbox.bare(&arguments).finish().exits(0).stdout;
    assert!(text.starts_with("Simulated") && text.contains("user_id, day(created_at)"), "{text}");

    // The planner finds the one key and sets the other beside it, unasked.
    let planned = &sandbox.run(&["plan", &dump, "--workload", &workload, "--waive", "id"]).json(0)["analysis"]
        ["collections"][0];
    assert_eq!((&planned["design"], &planned["contrast"]["design"]), (&good["design"], &bad["design"]));
}

#[test]
fn a_proposed_index_is_built_but_neither_counted_nor_exported() {
    let sandbox = shop("{customer: 1}");
    sandbox.write("pin.toml", "[[collection]]\nnamespace = 'shop.orders'\npartition_key = ['_id']");
    let result =
        sandbox.run(&["migrate", "dump", "--workload", "work.toml", "--workload", "pin.toml"]).json(0);
    assert!(sandbox.read(PLAN).contains("proposed = true"));
    assert_eq!(
        (&result["collections"][0]["indexes"], &result["collections"][0]["entries"]),
        (&json!(1), &json!(400))
    );
    sandbox.exported();
    assert!(!sandbox.read("dynaport-out/dump/shop/orders.metadata.json").contains("customer"));
}

#[test]
fn a_blocker_stops_migrate_before_any_table_unless_a_plan_is_given() {
    let sandbox = shop(r#"{$expr: {$toHashedIndexKey: "$x"}}"#);
    let result = sandbox.run(&["plan", "dump", "--workload", "work.toml"]).json(3);
    assert_eq!(result["analysis"]["verdict"]["fit"], "blocked");
    sandbox
        .run(&["migrate", "dump", "--workload", "work.toml"])
        .fails(3, &["shop.orders", "$toHashedIndexKey", "--plan"]);
    assert_eq!(sandbox.dynamo.tables(), [""; 0]);
    assert!(sandbox.read(REPORT).contains("$toHashedIndexKey"));
    let copied = sandbox.run(&["migrate", "dump", "--plan", PLAN]).warns("$toHashedIndexKey").json(3);
    assert!(copied["blockers"][0].as_str().unwrap().contains("$toHashedIndexKey"), "{copied}");
    assert_eq!(sandbox.dynamo.items("shop.orders").len(), 400);
    sandbox.write(PLAN, sandbox.read(PLAN).replace("accepted = false", "accepted = true"));
    sandbox.run(&["migrate", "dump", "--plan", PLAN]).exits(0);
}

/// A profile with each of these entries, on `shop.orders`, once a second for two minutes.
fn profile(entries: &[Value]) -> String {
    let line = |second: i64, entry: &Value| {
        let mut entry = entry.clone();
        (entry["ns"], entry["millis"]) = (json!("shop.orders"), json!(0));
        entry["ts"] = json!({ "$date": second * 1000 });
        format!("{entry}\n")
    };
    (0..120).flat_map(|second| entries.iter().map(move |entry| line(second, entry))).collect()
}

#[test]
fn a_change_stream_makes_writes_dearer() {
    let sandbox = shop("{_id: 1}");
    let watch = json!({ "aggregate": "orders", "pipeline": [{ "$changeStream": {} }] });
    let entries = [
        json!({ "op": "insert", "command": { "insert": "orders" }, "ninserted": 1 }),
        // The stream was opened long before the recording began.
        json!({ "op": "getmore", "command": { "getMore": 1, "collection": "orders" }, "originatingCommand": watch }),
    ];
    let [plain, watched] = [&entries[..1], &entries[..]].map(|entries| {
        sandbox.write("profile.json", profile(entries));
        let analysis = &sandbox.run(&["plan", "dump", "--workload", "profile.json"]).json(0)["analysis"];
        let shapes = analysis["collections"][0]["shapes"].as_array().unwrap();
        shapes.iter().filter_map(|shape| shape["write_units"].as_f64()).fold(0.0, f64::max)
    });
    assert!(plain >= 1.0 && watched >= 3.0 * plain, "{plain} and {watched}");
}

#[test]
fn what_the_gateway_refuses_is_a_blocker_though_a_query_of_the_same_shape_is_served() {
    let sandbox = shop("{_id: 1}");
    let gateway = sandbox.serve(&["--record", "recorded.jsonl"]);
    let find = dynaport_mql::command::COMMANDS.iter().find(|command| command.name() == "find").unwrap();
    let with = |option: &str, value: bson::Bson| {
        doc! { "find": "orders", option: value }
    };
    let group =
        |total| doc! { "aggregate": "orders", "pipeline": [{ "$addFields": { "a": total } }], "cursor": {} };
    let served = [with("returnKey", false.into()), group(doc! { "$abs": 1 })];
    let mut refused = Vec::from_iter(find.options.refused.iter().map(|option| with(option, true.into())));
    refused.push(group(doc! { "$toHashedIndexKey": 1 }));

    let shop = gateway.client().database("shop");
    for command in served.iter().chain(&refused) {
        assert_eq!(
            block_on(shop.run_command(command.clone())).is_ok(),
            served.contains(command),
            "{command}"
        );
    }
    assert_eq!(gateway.terminate(), Some(0));
    let entries = served.iter().chain(&refused).map(|command| json!({ "op": "query", "command": command }));
    sandbox.write("profile.json", profile(&Vec::from_iter(entries)));
    for workload in ["profile.json", "recorded.jsonl"] {
        let blockers = sandbox.run(&["plan", "dump", "--workload", workload]).json(3)["blockers"].take();
        assert_eq!(blockers.as_array().unwrap().len(), refused.len(), "{workload}: {blockers}");
    }
}

#[test]
fn a_counter_gets_hotter_with_scale() {
    let sandbox = Sandbox::with("shop.orders", &[doc! { "_id": "serial", "n": 1 }.to_vec().unwrap()], &[]);
    let update = json!({ "q": { "_id": "serial" }, "u": { "$inc": { "n": 1 } } });
    sandbox.write("profile.json", profile(&[json!({ "op": "update", "command": update, "nMatched": 1 })]));
    for (scale, fit) in [("100", "good"), ("5000", "poor")] {
        let result = sandbox.run(&["plan", "dump", "--workload", "profile.json", "--scale", scale]).json(0);
        assert_eq!(result["analysis"]["verdict"]["fit"], fit, "{}", result["analysis"]["verdict"]);
    }
}

#[test]
fn a_workload_of_another_database_is_warned_of() {
    let sandbox = shop("{_id: 1}");
    sandbox.run(&["plan", "dump", "--workload", PROFILE]).warns("extend.webtasks").exits(0);
}

#[test]
fn what_is_no_workload_is_refused_by_name_and_a_damaged_line_is_counted() {
    let sandbox = Sandbox::new();
    sandbox.write("notes.txt", "buy milk\n");
    for name in ["notes.txt", "absent.log", "absent.toml", &format!("{SAMPLE}/extend/logs.bson")] {
        sandbox.run(&["migrate", SAMPLE, "--workload", name]).fails(2, &[name]);
    }
    assert!(sandbox.dynamo.tables().is_empty() && !sandbox.path(PLAN).exists());
    for scale in ["0", "-1", "nan", "many"] {
        sandbox.run(&["plan", SAMPLE, &format!("--scale={scale}")]).exits(2);
    }

    sandbox.write("damaged.json", fs::read_to_string(PROFILE).unwrap().replacen('\n', "\n{\"op\": \n", 1));
    let run = sandbox.run(&["plan", SAMPLE, "--ns", "extend.logs", "--workload", "damaged.json"]);
    let evidence = &run.warns("damaged.json").json(0)["analysis"]["evidence"][0];
    assert_eq!((&evidence["operations"], &evidence["unreadable"]), (&json!(600), &json!(1)));
}

#[test]
fn values_are_masked_unless_asked_for_and_the_same_input_gives_the_same_files() {
    let sandbox = shop(r#"{customer: "secret-name"}"#);
    let outputs = |options: &[&str]| {
        let run = sandbox.run(&[&["plan", "dump", "--workload", "work.toml"], options].concat()).exits(0);
        [sandbox.read(PLAN), sandbox.read(REPORT), run.stdout]
    };
    let masked = outputs(&[]);
    assert!(masked == outputs(&[]) && !masked.concat().contains("secret"));
    assert_eq!(outputs(&["--show-values"]).map(|text| text.contains("secret-name")), [false, true, true]);
}

#[test]
fn markup_in_names_stays_text() {
    let (collection, field) = ("<img src=x onerror=alert(1)>", "<script>\"'\n&");
    let documents = Vec::from_iter((0..200).map(|n| doc! { "_id": n, field: n }.to_vec().unwrap()));
    let sandbox = Sandbox::with(&format!("shop.{collection}"), &documents, &[]);
    let filter = json!(json!({ field: 1 }).to_string());
    sandbox.write(
        "work.toml",
        format!("[[query]]\nnamespace = 'shop.{collection}'\nfind = {filter}\nper_second = 5"),
    );
    sandbox.run(&["plan", "dump", "--workload", "work.toml"]).exits(0);
    let page = sandbox.read(REPORT);
    assert!(
        page.contains("&lt;img")
            && page.contains("&lt;script")
            && !page.contains("<img")
            && !page.contains("<script")
    );
    let again = sandbox.run(&["plan", "dump", "--plan", PLAN]).json(0);
    let design = &again["analysis"]["collections"][0]["design"];
    assert!(design["indexes"][0].as_str().is_some_and(|index| index.ends_with(field)), "{design}");
}

#[test]
fn only_a_workload_changes_the_default_and_sizing_changes_no_plan() {
    let sandbox = shop("{customer: 1}");
    sandbox.run(&["copy", "dump"]).exits(0);
    assert!(!sandbox.path(REPORT).exists());
    let copied = sandbox.read(PLAN);
    sandbox.run(&["plan", "dump", "--scale", "1000"]).exits(0);
    assert!(sandbox.read(PLAN) != copied && sandbox.read(PLAN).contains("\nsizing.table"));
    sandbox.run(&["migrate", "dump", "--plan", PLAN]).exits(0);

    // The catalog's plan wins, and the report says how the workload fares on it.
    let result = sandbox.run(&["migrate", "dump", "--workload", "work.toml"]).json(0);
    let shapes = result["analysis"]["collections"][0]["shapes"].as_array().unwrap();
    assert!(shapes.iter().any(|shape| shape["verdict"] == "grows"), "{shapes:?}");
}

#[test]
fn a_collection_whose_only_id_is_null_is_planned() {
    let sandbox = Sandbox::with("app.totals", &documents(&["{_id: null, sum: 5}"]), &[]);
    sandbox.write("workload.toml", "[[query]]\nnamespace = 'app.totals'\nfind = '{}'\nper_second = 1\n");
    sandbox.run(&["migrate", "dump", "--workload", "workload.toml"]).json(0);
    assert_eq!(sandbox.dynamo.items("app.totals").len(), 1);
}
