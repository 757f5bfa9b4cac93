//! The planner on real applications, recorded on a real MongoDB.

use std::fs;

use bson::doc;
use dynaport_layout::{ItemKey, Stamp, Table};
use dynaport_mql::Command;
use dynaport_mql::raw::Doc;
use dynaport_query::route::Method;
use dynaport_query::{plan_shape, shape_of};
use dynaport_testkit::{app, tool};
use serde_json::Value;

use crate::support::{Recording, Sandbox, contents};

/// Every name that the designs turn on. The new ones sort the other way round, and mislead.
const RENAMED: [(&str, &str); 20] = [
    ("webtasks", "w"),
    ("cron_jobs", "x"),
    ("modules", "v"),
    ("deployment_key", "name2"),
    ("container", "user"),
    ("name", "day"),
    ("next_available_at", "alpha"),
    ("version", "beta"),
    ("run_count", "zeta"),
    ("environment", "omega"),
    ("state", "id"),
    ("queued_at", "color"),
    ("code", "f1"),
    ("results", "f2"),
    ("posts", "a"),
    ("user_id", "date"),
    ("created_at", "owner"),
    ("source", "f3"),
    ("text", "f4"),
    ("likes", "f5"),
];

/// Records a Python application after renaming its fields and collections, and migrates it with `_id`
/// waived, as it was in the published designs.
fn migrated(
    file: &str,
    database: &str,
    arguments: &[&str],
    names: &[(&str, &str)],
) -> (Sandbox, Recording, Value) {
    let sandbox = Sandbox::new();
    let source = fs::read_to_string(format!("{}/tests/apps/{file}", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let rename = |source: String, (old, new): &(&str, &str)| {
        source
            .replace(&format!("\"{old}\""), &format!("\"{new}\""))
            .replace(&format!("db.{old}"), &format!("db.{new}"))
    };
    sandbox.write(file, names.iter().fold(source, rename));
    let recording = Recording::of(database, |uri| {
        let mut python = tool("python");
        python.arg(sandbox.path(file)).arg(uri).args(arguments);
        python
    });
    let result =
        sandbox.run(&["migrate", &recording.dump, "--workload", &recording.profile, "--waive", "id"]).json(0);
    assert_eq!(result["differences"]["count"], 0);
    (sandbox, recording, result)
}

fn planned(recording: &Recording, options: &[&str]) -> (Sandbox, Value) {
    let sandbox = Sandbox::new();
    let result = sandbox
        .run(&[&["plan", &recording.dump, "--workload", &recording.profile], options].concat())
        .json(0);
    (sandbox, result)
}

fn collection<'r>(result: &'r Value, namespace: &str) -> &'r Value {
    let all = result["analysis"]["collections"].as_array().unwrap();
    all.iter().find(|collection| collection["namespace"] == namespace).unwrap()
}

/// The partition key, the sort key and the indexes.
fn design(result: &Value, namespace: &str) -> [String; 3] {
    let list =
        |parts: &Value| Vec::from_iter(parts.as_array().unwrap().iter().filter_map(Value::as_str)).join(", ");
    ["partition_key", "sort_key", "indexes"].map(|part| list(&collection(result, namespace)["design"][part]))
}

/// Each shape, with its verdict. All were seen, and all have a route and a price.
fn verdicts(result: &Value, namespace: &str) -> Vec<(String, String)> {
    let verdict = |shape: &Value| {
        let text = |name: &str| shape[name].as_str().unwrap().to_owned();
        assert!(
            shape["is_assumed"] == false && !text("route").is_empty() && !text("arithmetic").is_empty(),
            "{shape}"
        );
        (text("shape"), text("verdict"))
    };
    collection(result, namespace)["shapes"].as_array().unwrap().iter().map(verdict).collect()
}

/// The shapes that read the whole collection or more than they need.
fn scans(result: &Value, namespace: &str) -> Vec<String> {
    let scans = verdicts(result, namespace)
        .into_iter()
        .filter(|(_, verdict)| verdict == "scan" || verdict == "grows");
    let mut scans = Vec::from_iter(scans.map(|(shape, _)| shape));
    scans.sort();
    scans
}

#[test]
fn extend_gets_its_published_keys_until_a_deployment_outgrows_an_lsi() {
    let (sandbox, recording, result) = migrated("webtasks.py", "extend", &[], &[]);
    assert_eq!(design(&result, "extend.webtasks"), ["deployment_key, container", "name", ""]);
    assert_eq!(
        design(&result, "extend.cron_jobs"),
        ["deployment_key", "container, name", "LSI on next_available_at"]
    );
    assert!(sandbox.exported() == contents(&recording.dump));

    sandbox.write("larger.toml", "[[collection]]\nnamespace = 'extend.cron_jobs'\ndocuments = 500_000_000");
    let larger = sandbox.path("larger.toml").display().to_string();
    // With the traffic of a million such deployments, no index is cool. A scan would still be worse.
    for options in [["--workload", &larger], ["--scale", "1000000"]] {
        let (_, larger) =
            planned(&recording, &[&["--ns", "extend.cron_jobs", "--waive", "id"], &options[..]].concat());
        let design = design(&larger, "extend.cron_jobs").join(" | ");
        assert!(!design.contains("LSI") && design.contains("next_available_at"), "{design}");
        assert_eq!(scans(&larger, "extend.cron_jobs"), [""; 0]);
    }
}

#[test]
fn extend_gets_them_under_other_names_too() {
    let (.., result) = migrated("webtasks.py", "extend", &[], &RENAMED);
    assert_eq!(design(&result, "extend.w"), ["name2, user", "day", ""]);
    assert_eq!(design(&result, "extend.x"), ["name2", "user, day", "LSI on alpha"]);
}

#[test]
fn a_timeline_is_keyed_by_user_and_day() {
    let (.., result) = migrated("timeline.py", "timeline", &["2"], &[]);
    assert_eq!(design(&result, "timeline.posts"), ["user_id, day(created_at)", "created_at, _id", ""]);
}

#[test]
fn a_timeline_is_so_keyed_under_other_names_too() {
    let (.., result) = migrated("timeline.py", "timeline", &["2"], &RENAMED);
    assert_eq!(design(&result, "timeline.a"), ["date, day(owner)", "owner, _id", ""]);
}

#[test]
fn agendas_poll_reads_no_finished_job_and_finds_an_abandoned_one() {
    let (sandbox, result) = planned(&Recording::of("agenda_app", |uri| app("agenda.mjs", uri)), &[]);
    assert_eq!(scans(&result, "agenda_app.agendaJobs"), ["aggregate {} then $group"]);
    let plan = dynaport_planner::file::read(&sandbox.path("dynaport-out/plan.toml")).unwrap();
    let jobs = plan.collections.iter().find(|planned| planned.namespace.collection == "agendaJobs").unwrap();
    let table = Table::new(jobs).unwrap();

    let at = |minutes: i64| bson::DateTime::from_millis(1_800_000_000_000 + minutes * 60_000);
    let due = doc! { "lockedAt": { "$eq": null }, "nextRunAt": { "$lte": at(0) } };
    let filter = doc! { "name": "email", "disabled": { "$ne": true }, "$or": [due, { "lockedAt": { "$lte": at(-10) } }] };
    let poll = doc! { "find": "agendaJobs", "filter": filter, "sort": { "nextRunAt": 1, "priority": -1 }, "limit": 1 };
    let command =
        Command::parse("extend", Doc::parse(&poll.to_vec().unwrap()).unwrap()).unwrap().statements();
    let plan = plan_shape(&table, &shape_of(&command[0].1, false), None);
    let route = &plan.route;
    let is_read = |state: bson::Document| {
        let mut job =
            doc! { "_id": bson::oid::ObjectId::new(), "name": "email", "type": "normal", "priority": 0 };
        job.extend(state);
        let keys = keys(&table, &job.to_vec().unwrap());
        route.accesses.iter().any(|access| {
            let Method::Query(ranges) = &access.method else { panic!("{plan}") };
            let mut there = keys.iter().filter(|(index, _)| index.as_deref() == access.via.index());
            there.any(|(_, key)| ranges.iter().any(|range| range.contains(key)))
        })
    };
    assert!(is_read(doc! { "nextRunAt": at(-1) }), "a due job");
    assert!(is_read(doc! { "lockedAt": at(-60), "nextRunAt": null }), "an abandoned job");
    assert!(
        !is_read(doc! { "lockedAt": null, "nextRunAt": null, "lastFinishedAt": at(-5) }),
        "a finished job"
    );
    assert!(!is_read(doc! { "nextRunAt": at(60) }), "a job for later");
}

/// A document's key in the table, and in each index that holds it.
fn keys(table: &Table, bson: &[u8]) -> Vec<(Option<String>, ItemKey)> {
    let stored = table.store(bson, Stamp::default()).unwrap();
    let item = stored.item.to_item();
    let text = |attribute: &String| Some(item.get(attribute)?.as_text()?.to_owned());
    let native = table.indexes().iter().filter_map(|index| {
        let native = index.native.as_ref()?;
        let key = ItemKey {
            partition: text(&native.partition_attribute)?,
            sort: Some(text(native.sort_attribute.as_ref()?)?),
        };
        Some((Some(index.name.to_string()), key))
    });
    let entries = stored.entries.iter().map(|entry| (Some(entry.index.to_string()), entry.key.clone()));
    native.chain(entries).chain([(None, stored.item.key.clone())]).collect()
}

#[test]
fn sessions_stay_keyed_by_id_and_expire_natively() {
    let (_, result) = planned(&Recording::of("sessions_app", |uri| app("sessions.mjs", uri)), &[]);
    // Listing all sessions shows the order of insertion.
    assert_eq!(
        design(&result, "sessions_app.sessions"),
        ["shard(8)", "_id", "entries in the order of insertion"]
    );
    assert!(result["analysis"].to_string().contains("DynamoDB's own TTL does its work"));
    for (shape, verdict) in verdicts(&result, "sessions_app.sessions") {
        assert_eq!(verdict, if shape.contains("_id = ?") { "direct" } else { "scan" }, "{shape}");
    }
}

#[test]
fn a_blog_scans_only_where_it_asks_for_everything() {
    let (_, result) = planned(&Recording::of("blog_app", |uri| app("blog.mjs", uri)), &[]);
    assert!(verdicts(&result, "blog_app.posts").len() >= 15);
    assert_eq!(
        scans(&result, "blog_app.posts"),
        ["aggregate {} then $unwind, $group, $sort, $limit", "count {}"]
    );
    assert_eq!(scans(&result, "blog_app.users"), ["aggregate {} then $group"]);
}
