//! `explain`: its programs are run with boto3, and must do what mongod does with the command.

use std::process::Command;

use bson::Document;
use dynaport_testkit::{Mongod, tool};
use serde_json::{Value, json};

use crate::support::*;

const RUNNER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/explain/run_programs.py");

const PLAN: &str = r#"
format = 1

[[collection]]
namespace = "shop.orders"
table = "shop.orders"
partition_key = ["customer"]
sort_key = ["at"]

[[collection.index]]
name = "by_total"
definition = "{key: {customer: 1, total: 1}}"
storage = "lsi"
sort_key = ["total"]
projection = ["total"]
proposed = true

[[collection.index]]
name = "by_city"
definition = "{key: {'ship.city': 1}}"
storage = "gsi"
partition_key = ["ship.city"]
projection = ["ship"]
eventual = true
proposed = true

[[collection.index]]
name = "by_tag"
definition = "{key: {tags: 1}}"
storage = "entries"
partition_key = ["tags"]
proposed = true

[[collection]]
namespace = "shop.notes"
table = "shop.notes"
partition_key = ["_id"]
"#;

/// Text that would end a Python string, and a line, if it were not escaped.
const AWKWARD: &str = r#""a\"\"\"'\\\n\r\u2028é)#""#;

fn order(id: usize) -> Vec<u8> {
    let (customer, city) = (["ann", "bo#b", "cy"][id % 3], ["Oslo", "Lima"][id % 2]);
    let awkward = format!("note: {AWKWARD},");
    let note = ["", "note: null,", "note: 'Gift',", "note: 7,", &awkward][id % 5];
    bson(&format!(
        "{{_id: {id}, customer: '{customer}', at: ISODate('2030-01-{:02}T00:00:00Z'), total: {}, {note}
          ship: {{city: '{city}'}}, tags: ['t{}', 'u{}'], lines: [{{count: {}}}, {{count: 9}}], views: 0}}",
        id + 1,
        id * 7 % 30,
        id % 4,
        id % 7,
        id % 6,
    ))
}

fn planned() -> Sandbox {
    let sandbox = Sandbox::with("shop.orders", &Vec::from_iter((0..30).map(order)), &[]);
    sandbox.dump("dump", "shop.notes", &numbered(5), &[]);
    sandbox.write("plan.toml", PLAN);
    sandbox
}

fn copied() -> Sandbox {
    let sandbox = planned();
    sandbox.run(&["copy", "dump", "--plan", "plan.toml"]).exits(0);
    sandbox
}

fn command(sandbox: &Sandbox, command: &str, options: &[&str]) -> Command {
    let namespace = if command.contains("'notes'") { "shop.notes" } else { "shop.orders" };
    sandbox.bare(&[&["explain", "--plan", "plan.toml", namespace, command], options].concat())
}

#[track_caller]
fn explain(sandbox: &Sandbox, text: &str, options: &[&str]) -> Value {
    command(sandbox, text, options).arg("--json").finish().json(0)["statements"][0].take()
}

#[track_caller]
fn program(sandbox: &Sandbox, text: &str) -> String {
    command(sandbox, text, &["--boto3"]).finish().exits(0).stdout
}

/// For each program, its `found`, `units` and `error`.
#[track_caller]
fn run_programs(sandbox: &Sandbox, programs: &[String]) -> Vec<Value> {
    sandbox.write("programs.json", json!(programs).to_string());
    let mut python = sandbox.program(tool("python").get_program().to_str().unwrap());
    serde_json::from_str(&python.args([RUNNER, "programs.json"]).finish().exits(0).stdout).unwrap()
}

/// A server with the sandbox's dump, and a way to run commands on it.
fn oracle(sandbox: &Sandbox) -> (Mongod, impl Fn(&str) -> Document + use<>) {
    let server = Mongod::start();
    mongorestore(&server, &sandbox.path("dump"), &[]);
    let shop = client(&server).database("shop");
    (server, move |text| block_on(shop.run_command(Document::from_reader(&bson(text)[..]).unwrap())).unwrap())
}

#[test]
fn programs_find_what_mongod_finds_by_every_kind_of_route() {
    let awkward = format!("filter: {{note: {AWKWARD}}}");
    let finds = [
        ("GetItem entries _id_", "filter: {_id: 7}"),
        ("BatchGetItem entries _id_", "filter: {_id: {$in: [1, 2.0, 29, 99]}}, sort: {total: 1}"),
        ("Query table ", "filter: {customer: 'bo#b'}, sort: {at: -1}, skip: 1, limit: 3"),
        (
            "Query table ",
            "filter: {customer: 'ann', at: {$gt: ISODate('2030-01-07'), $lte: ISODate('2030-01-19')}}",
        ),
        ("Merge in order", "filter: {customer: {$in: ['ann', 'cy']}}, sort: {at: 1}, limit: 5"),
        ("Query LSI", "filter: {customer: 'cy', total: {$lt: 20}}, sort: {total: -1}"),
        ("Query GSI", "filter: {'ship.city': 'Oslo', total: {$gte: 10}}"),
        ("Query entries by_tag", "filter: {tags: {$in: ['t1', 'u2']}}, sort: {total: 1}, limit: 6"),
        ("Query entries by_tag", "filter: {tags: {$all: ['t1', 'u2']}}"),
        ("Merge\n", "filter: {$or: [{customer: 'ann'}, {tags: 't0'}]}"),
        ("Scan", "filter: {note: null}"),
        ("Scan", "filter: {note: {$exists: true, $ne: 7}}, sort: {note: -1, _id: 1}"),
        ("Scan", "filter: {note: /^g/i}"),
        ("Scan", "filter: {'lines.count': {$lt: 2}, $nor: [{total: {$not: {$gt: 6}}}]}"),
        ("Scan", "filter: {tags: {$nin: ['t0', /u[12]/]}}"),
        ("Scan", &awkward),
    ];
    let mut commands =
        Vec::from_iter(finds.map(|(route, rest)| (route, format!("{{find: 'orders', {rest}}}"))));
    let stages = "[{$match: {customer: 'ann'}}, {$sort: {at: -1}}, {$skip: 2}, {$limit: 2}]";
    commands.extend([
        ("GetItem table", "{find: 'notes', filter: {_id: 3}}".into()),
        ("BatchGetItem table", "{find: 'notes', filter: {_id: {$in: [3, 4]}, name: 'n4'}}".into()),
        ("backwards", format!("{{aggregate: 'orders', pipeline: {stages}, cursor: {{}}}}")),
    ]);

    let sandbox = copied();
    let (_server, ask) = oracle(&sandbox);
    let programs = Vec::from_iter(commands.iter().map(|(route, text)| {
        let explained = explain(&sandbox, text, &[]);
        assert!(explained["route"].as_str().unwrap().contains(route), "{text}\n{}", explained["route"]);
        explained["boto3"].as_str().unwrap().to_owned()
    }));
    for (((_, text), program), mut ran) in
        commands.iter().zip(&programs).zip(run_programs(&sandbox, &programs))
    {
        assert!(ran["error"].is_null(), "{ran}\n{program}");
        let reply = json!(ask(text));
        let batch = reply["cursor"]["firstBatch"].as_array().unwrap();
        let mut expected = Vec::from_iter(batch.iter().map(|doc| doc["_id"].as_i64().unwrap()));
        let mut found: Vec<i64> = serde_json::from_value(ran["found"].take()).unwrap();
        if !text.contains("sort") {
            expected.sort();
            found.sort();
        }
        assert!(!expected.is_empty() && found == expected, "{text}: {found:?} for {expected:?}\n{program}");
    }
}

/// Values that an item spells alike, and that MongoDB tells apart. Each has a twin of another type.
const LOOKALIKES: [&str; 34] = [
    "ISODate('2030-01-02')",
    "'2030-01-02T00:00:00.000Z'",
    "ISODate('2030-01-02T23:59:59.999Z')",
    "ISODate('2030-01-03')",
    "ISODate('0000-06-01')",
    "new Date(253402300800000)",
    "new Date(-70000000000000)",
    "NumberLong(253402300800000)",
    "ObjectId('66b100000000000000000001')",
    "'66b100000000000000000001'",
    "NaN",
    "'NaN'",
    "Infinity",
    "-0.0",
    "0",
    "1e300",
    "0.1",
    "NumberDecimal('0.1')",
    "9007199254740993",
    "9007199254740992.0",
    "Timestamp(1, 2)",
    "4294967298",
    "BinData(0, 'AQI=')",
    "BinData(128, 'AQI=')",
    "true",
    "1",
    "null",
    "[]",
    "[ISODate('2030-01-02'), 'é', 'é', 3]",
    "{a: 1, b: ISODate('2030-01-02')}",
    "{b: ISODate('2030-01-02'), a: 1}",
    "{a: 1, b: '2030-01-02T00:00:00.000Z'}",
    "[{b: ISODate('2030-01-02')}, {c: 1}]",
    "'é'",
];

#[test]
fn programs_tell_dates_and_every_other_type_apart_in_filters_keys_buckets_and_sorts() {
    let document = |(id, value): (usize, &&str)| {
        let at = if value.starts_with('[') { "null" } else { value };
        bson(&format!("{{_id: {id}, user: 1, at: {at}, v: {value}}}"))
    };
    let documents = Vec::from_iter(LOOKALIKES.iter().enumerate().map(document));
    let sandbox = Sandbox::with("shop.orders", &documents, &[]);
    sandbox.dump("dump", "shop.notes", &documents, &[]);
    let keyed = |name: &str, key: &str| {
        format!(
            "[[collection]]\nnamespace = 'shop.{name}'\ntable = '{name}'\npartition_key = {key}\nsort_key = ['at']\n"
        )
    };
    let plan = keyed("orders", "['user']") + &keyed("notes", "['user', {field = 'at', bucket = 'day'}]");
    sandbox.write("plan.toml", format!("format = 1\n{plan}"));
    sandbox.run(&["copy", "dump", "--plan", "plan.toml"]).exits(0);

    let mut finds = Vec::new();
    for value in LOOKALIKES {
        finds.push(format!("'orders', filter: {{v: {value}}}"));
        if !value.starts_with('[') {
            finds.push(format!("'orders', filter: {{v: {{$lte: {value}}}}}"));
        }
    }
    let day = "{$gte: ISODate('2030-01-02'), $lt: ISODate('2030-01-03')}";
    for (collection, filter) in ["orders", "notes"].into_iter().flat_map(|collection| {
        [
            day,
            "ISODate('2030-01-02')",
            "'2030-01-02T00:00:00.000Z'",
            "{$gt: ISODate('2030-01-02')}",
            "{$ne: NaN}",
        ]
        .map(|filter| (collection, filter))
    }) {
        finds.push(format!("'{collection}', filter: {{user: 1, at: {filter}}}, sort: {{at: -1, _id: 1}}"));
    }
    finds.extend(
        [
            "filter: {'v.b': ISODate('2030-01-02')}",
            "filter: {v: /^(20|66|N)/}",
            "filter: {v: /^\\W$/}",
            "sort: {v: 1, _id: 1}",
            "sort: {v: -1, _id: 1}",
            "sort: {'v.b': 1, _id: 1}",
        ]
        .map(|rest| format!("'orders', {rest}")),
    );

    let commands = Vec::from_iter(finds.iter().map(|find| format!("{{find: {find}}}")));
    let programs = Vec::from_iter(commands.iter().map(|text| program(&sandbox, text)));
    let (_server, ask) = oracle(&sandbox);
    for (text, ran) in commands.iter().zip(run_programs(&sandbox, &programs)) {
        assert!(ran["error"].is_null(), "{text}: {ran}");
        let reply = ask(text);
        let batch = reply.get_document("cursor").unwrap().get_array("firstBatch").unwrap();
        let mut expected =
            Vec::from_iter(batch.iter().map(|found| found.as_document().unwrap().get_i32("_id").unwrap()));
        let mut found: Vec<i32> = serde_json::from_value(ran["found"].clone()).unwrap();
        if !text.contains("sort") {
            expected.sort();
            found.sort();
        }
        assert_eq!(found, expected, "{text}");
    }
}

#[test]
fn a_program_stops_rather_than_change_a_type_or_give_another_answer() {
    let sandbox =
        Sandbox::with("shop.notes", &documents(&["{_id: 1, seen: ISODate('2030-01-01'), code: /a/}"]), &[]);
    sandbox.write("plan.toml", PLAN);
    sandbox.run(&["copy", "dump", "--plan", "plan.toml"]).exits(0);
    let set = |fields: &str| format!("{{update: 'notes', updates: [{{q: {{_id: 1}}, u: {fields}}}]}}");
    let commands = [
        set("{$set: {other: ISODate('2031-01-01')}}"),
        set("{$set: {seen: '2031-01-01'}}"),
        set("{$push: {times: ISODate('2031-01-01')}}"),
        "{find: 'notes', filter: {code: '/a/'}}".into(),
        "{find: 'notes', hint: {_id: 1}}".into(),
        "{find: 'notes', sort: {$natural: -1}}".into(),
        set("{$set: {seen: ISODate('2032-01-01')}}"),
    ];
    let mut ran = run_programs(&sandbox, &commands.each_ref().map(|text| program(&sandbox, text)));
    assert!(ran.pop().unwrap()["error"].is_null());
    assert!(ran.iter().all(|ran| ran["error"].to_string().contains("NotImplementedError")), "{ran:?}");
    assert_eq!(
        sandbox.exported()["shop.notes"],
        documents(&["{_id: 1, seen: ISODate('2032-01-01'), code: /a/}"])
    );
}

#[test]
fn a_program_passes_over_what_has_expired() {
    let sessions = documents(&[
        "{_id: 1, until: ISODate('2001-01-01')}",
        "{_id: 2, until: ISODate('2999-01-01')}",
        "{_id: 3}",
    ]);
    let sandbox = Sandbox::with("shop.notes", &sessions, &[]);
    let expiry = "{name = 'ttl', definition = '{key: {until: 1}, expireAfterSeconds: 0}', storage = 'none'}";
    sandbox.write("plan.toml", format!("{PLAN}index = [{expiry}]"));
    sandbox.run(&["copy", "dump", "--plan", "plan.toml"]).exits(0);
    let ran = run_programs(&sandbox, &[program(&sandbox, "{find: 'notes', sort: {_id: 1}}")]);
    assert_eq!((sandbox.dynamo.items("shop.notes").len(), &ran[0]["found"]), (3, &json!([2, 3])));
}

#[test]
fn a_read_is_said_to_lag_exactly_where_the_gateway_lets_it() {
    let sandbox = planned();
    let secondary = "$readPreference: {mode: 'secondary'}";
    for (options, is_consistent) in [
        ("readConcern: {level: 'available'}".into(), false),
        ("readConcern: {level: 'majority'}".into(), true),
        (format!("readConcern: {{level: 'local'}}, {secondary}"), false),
        (format!("readConcern: {{level: 'linearizable'}}, {secondary}"), true),
        (format!("readConcern: {{afterClusterTime: Timestamp(1, 1)}}, {secondary}"), true),
        (format!("txnNumber: 1, autocommit: false, {secondary}"), true),
    ] {
        let explained = explain(&sandbox, &format!("{{find: 'notes', filter: {{_id: 1}}, {options}}}"), &[]);
        assert_eq!(explained["reads"][0]["input"]["ConsistentRead"], is_consistent, "{options}");
        assert_eq!(explained["consistency"].as_str().unwrap().starts_with("Strong"), is_consistent);
    }
}

#[test]
fn predicted_capacity_is_what_the_endpoint_reports() {
    let sandbox = copied();
    let commands = [
        ("1", "{find: 'notes', filter: {_id: 3}}"),
        ("1", "{find: 'notes', filter: {_id: 3}, $readPreference: {mode: 'secondary'}}"),
        ("1", "{find: 'orders', filter: {_id: {$in: [1, 2, 3]}}}"),
        ("10", "{find: 'orders', filter: {customer: 'ann'}, limit: 4}"),
        ("8", "{find: 'orders', filter: {tags: 't0'}}"),
        ("15", "{find: 'orders', filter: {'ship.city': 'Oslo'}}"),
        ("1", "{insert: 'notes', documents: [{_id: 50}]}"),
        ("1", "{insert: 'orders', documents: [{_id: 50, customer: 'di', total: 1, tags: ['a', 'b']}]}"),
    ];
    let explained =
        commands.map(|(items, text)| explain(&sandbox, text, &["--items", items, "--item-bytes", "250"]));
    let programs = explained.each_ref().map(|explained| explained["boto3"].as_str().unwrap().to_owned());
    for (explained, ran) in explained.iter().zip(run_programs(&sandbox, &programs)) {
        let capacity = &explained["capacity"];
        let units = capacity["read_units"].as_f64().unwrap() + capacity["write_units"].as_f64().unwrap();
        assert_eq!((&ran["error"], &ran["units"]), (&Value::Null, &json!(units)), "{explained:#}");
    }
}

#[test]
fn programs_write_what_mongod_writes() {
    let edit = "{$set: {note: 'seen', 'lines2': [1]}, $inc: {views: 2, likes: 1}}";
    let commands = [
        format!(
            "{{update: 'orders', updates: [{{q: {{customer: 'ann'}}, u: {{$set: {{note: {AWKWARD}}}}}, multi: true}}]}}"
        ),
        format!("{{findAndModify: 'notes', query: {{_id: 1}}, update: {}}}", edit.replace("note:", "name:")),
        "{update: 'orders', updates: [{q: {_id: 2}, u: {$unset: {note: 1}, $push: {lines: {count: 1}}}}]}"
            .into(),
        "{insert: 'orders', documents: [{_id: 50, customer: 'di', at: ISODate('2031-01-01'), total: 1.0,
          ship: {city: 'Rome'}, tags: ['a', 'b'], blob: BinData(4, 'AAAAAAAAAAAAAAAAAAAAAA==')}]}"
            .into(),
        "{delete: 'notes', deletes: [{q: {_id: {$gte: 3}}, limit: 0}]}".into(),
    ];
    let sandbox = copied();
    let (server, ask) = oracle(&sandbox);
    let programs = commands.each_ref().map(|text| program(&sandbox, text));
    for ((text, program), ran) in commands.iter().zip(&programs).zip(run_programs(&sandbox, &programs)) {
        assert!(ran["error"].is_null(), "{ran}\n{program}");
        ask(text);
    }
    // Index entries and keys are compared too.
    sandbox.run(&["verify", &server.uri()]).exits(0);
    assert_ne!(sandbox.dynamo.item("shop.notes", "name", "seen")["$rev"], text("0"));
}

#[test]
fn a_program_leaves_the_first_array_in_an_index_to_a_gateway() {
    let plain = documents(&["{_id: 1, customer: 'ann', at: 1, tags: 'a'}"]);
    let sandbox = Sandbox::with("shop.orders", &plain, &[]);
    sandbox.dump("dump", "shop.notes", &numbered(1), &[]);
    sandbox.write("plan.toml", PLAN);
    sandbox.run(&["copy", "dump", "--plan", "plan.toml"]).exits(0);
    let insert = "{insert: 'orders', documents: [{_id: 2, customer: 'cy', at: 1, tags: ['a', 'b']}]}";
    let ran = run_programs(&sandbox, &[program(&sandbox, insert)]);
    assert!(ran[0]["error"].to_string().contains("through a gateway"), "{ran:?}");
    assert_eq!(sandbox.dynamo.items("shop.orders").len(), 1);
}

#[test]
fn a_program_neither_overwrites_a_rival_s_write_nor_repeats_an_insert() {
    let sandbox = copied();
    let rename = |name: &str| {
        program(
            &sandbox,
            &format!("{{findAndModify: 'notes', query: {{_id: 1}}, update: {{$set: {{name: '{name}'}}}}}}"),
        )
    };
    let (slow, rival) = (rename("slow"), json!(rename("rival")));
    let raced = slow.replace("\nfor item in items:", &format!("\nexec({rival}, {{}})\nfor item in items:"));
    let insert = program(&sandbox, "{insert: 'notes', documents: [{_id: 1, name: 'again'}]}");
    for ran in run_programs(&sandbox, &[raced, insert]) {
        assert!(ran["error"].as_str().is_some_and(|error| error.contains("ConditionalCheckFailed")), "{ran}");
    }
    sandbox.dynamo.item("shop.notes", "name", "rival");
}

#[test]
fn what_an_sdk_cannot_do_safely_is_said_and_not_done() {
    let sandbox = copied();
    let update = |change: &str| format!("{{update: 'orders', updates: [{{q: {{_id: 1}}, u: {change}}}]}}");
    let unsafe_writes = [
        (update("{$set: {customer: 'x'}}"), "the table's key depends"),
        (update("{$set: {ship: {}}}"), "index by_city depends"),
        (update("{$push: {tags: 'x'}}"), "index by_tag depends"),
        (update("{$inc: {views: 0.1}}"), "no exact equivalent of this $inc"),
        (update("{views: 1}"), "a replacement"),
        ("{delete: 'orders', deletes: [{q: {_id: 1}, limit: 1}]}".into(), "index entries must go"),
    ];
    let mut programs = Vec::from_iter(unsafe_writes.iter().map(|(text, reason)| {
        let program = program(&sandbox, text);
        assert!(program.starts_with("# ") && program.contains(reason), "no {reason:?} in:\n{program}");
        program
    }));
    programs.push(program(&sandbox, "{find: 'orders', filter: {'a\\nb': {$size: 2}}}"));

    let mut ran = run_programs(&sandbox, &programs);
    assert_eq!(ran.pop().unwrap()["error"], "NotImplementedError: a\nb $size ?");
    assert!(ran.iter().all(|ran| ran["error"].is_null() && ran["found"] == json!([1])), "{ran:?}");
    sandbox.run(&["verify", "dump"]).exits(0);
}

#[test]
fn the_index_that_is_advised_against_a_scan_can_be_pasted_into_the_plan() {
    let sandbox = planned();
    for filter in ["{name: 'a', age: {$gt: 3}}", "{age: {$gt: 3}}"] {
        sandbox.write("plan.toml", PLAN);
        let find = format!("{{find: 'notes', filter: {filter}}}");
        let scan = explain(&sandbox, &find, &[]);
        let (_, index) = scan["advice"].as_str().unwrap().split_once("\n\n").unwrap();
        sandbox.write("plan.toml", format!("{PLAN}\n{index}"));
        let route = explain(&sandbox, &find, &[])["route"].take();
        assert!(route.as_str().unwrap().contains("Query entries"), "{route}");
    }
}

#[test]
fn what_cannot_be_explained_is_refused_by_name() {
    let sandbox = planned();
    let refusals = [
        ("shop.carts", "{find: 'carts'}", "no collection shop.carts; it has [shop."),
        ("shop.orders", "{find: 'notes'}", "it is for `notes`"),
        ("shop.orders", "{find: 'orders'", "cannot explain"),
        ("shop.orders", "{}", "cannot explain"),
        ("shop.orders", "{ping: 1}", "ping"),
        ("shop.orders", "{find: 'orders', returnKey: true}", "returnKey"),
        ("shop.orders", "{find: 'orders', filter: {a: {$near2: 1}}}", "$near2"),
        ("shop.orders", "{find: 'orders', filter: 7}", "filter"),
    ];
    for (namespace, text, words) in refusals {
        sandbox.run(&["explain", "--plan", "plan.toml", namespace, text]).fails(2, &[words]);
    }
}

#[test]
fn the_page_s_examples_are_what_it_prints() {
    let page = include_str!("../../docs/reference/routing.md");
    let sandbox = Sandbox::new();
    let block = |language: &str| {
        page.split(&format!("```{language}\n"))
            .skip(1)
            .map(|rest| rest.split("```").next().unwrap())
            .collect::<Vec<_>>()
    };
    sandbox.write("plan.toml", block("toml")[0]);
    assert!(!block("console").is_empty());
    for example in block("console") {
        let (line, shown) = example.split_once("'\n").unwrap();
        let words = shell_words::split(&format!("{line}'")).unwrap();
        let printed =
            sandbox.bare(&Vec::from_iter(words[2..].iter().map(String::as_str))).finish().exits(0).stdout;
        assert!(shown.split("…\n").all(|part| printed.contains(part)), "{line}'\n{printed}");
    }
}
