//! Dumps and exports that others published: into DynamoDB, out again, and into a real MongoDB.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use bson::{Document, doc};
use dynaport_testkit::{Mongod, shared_data};
use mongodb::Client;
use serde_json::Value;

use crate::support::*;

#[test]
#[ignore = "needs DYNAPORT_TEST_DATA"]
fn every_data_set_comes_back() {
    round_trip_inputs(|input| input.starts_with("datasets/"));
}

#[test]
#[ignore = "needs DYNAPORT_TEST_DATA"]
fn every_dump_format_comes_back() {
    round_trip_inputs(|input| !input.starts_with("datasets/"));
}

fn round_trip_inputs(is_chosen: fn(&str) -> bool) {
    let data = shared_data();
    let expected: Value = serde_json::from_slice(&fs::read(data.join("expected.json")).unwrap()).unwrap();
    let inputs =
        Vec::from_iter(expected["inputs"].as_object().unwrap().iter().filter(|(input, _)| is_chosen(input)));
    assert!(!inputs.is_empty());

    let server = Mongod::start();
    let client = client(&server);
    for (input, expected) in inputs {
        println!("{input}");
        let (sandbox, source) = (Sandbox::new(), data.join(input));
        let report = sandbox.run(&["migrate", source.to_str().unwrap()]).json(0);
        assert_counts(&report, expected);

        let (exported, original) = (sandbox.exported(), contents(&source));
        assert!(exported.keys().eq(original.keys()), "{:?}", exported.keys());
        original.iter().for_each(|(namespace, documents)| assert_same(&exported[namespace], documents));

        mongorestore(&server, &sandbox.path("dynaport-out/dump"), &[]);
        assert_eq!(block_on(count_and_drop(&client)), counts(expected));
    }
}

/// Documents and indexes, by namespace.
type Counts = BTreeMap<String, [u64; 2]>;

fn namespaces(expected: &Value) -> &serde_json::Map<String, Value> {
    expected.get("namespaces_after_oplog_replay").unwrap_or(&expected["namespaces"]).as_object().unwrap()
}

fn counts(expected: &Value) -> Counts {
    let of = |counts: &Value| ["documents", "indexes"].map(|name| counts[name].as_u64().unwrap());
    let namespaces = namespaces(expected);
    namespaces.iter().map(|(namespace, counts)| (namespace.clone(), of(counts))).collect()
}

fn assert_counts(report: &Value, expected: &Value) {
    let namespaces = namespaces(expected);
    let (views, stored): (Vec<_>, Vec<_>) =
        namespaces.iter().partition(|(_, counts)| counts["type"] == "view");
    assert_eq!(report["views"], Value::from_iter(views.iter().map(|(name, _)| name.as_str())));

    let rows = report["collections"].as_array().unwrap();
    assert_eq!(rows.len(), stored.len());
    for row in rows {
        let counts = &namespaces[row["namespace"].as_str().unwrap()];
        assert_eq!([&row["documents"], &row["verified"]], [&counts["documents"]; 2], "{row}");
        // The plan records even an index that today's MongoDB could not restore.
        if expected.get("error_without_noIndexRestore").is_none() {
            assert_eq!(row["indexes"], counts["indexes"], "{row}");
        }
    }
}

async fn count_and_drop(client: &Client) -> Counts {
    let servers_own = BTreeSet::from(["admin", "config", "local"]);
    let mut counts = Counts::new();
    for name in
        client.list_database_names().await.unwrap().iter().filter(|name| !servers_own.contains(name.as_str()))
    {
        let database = client.database(name);
        let views = database.list_collection_names().filter(doc! { "type": "view" }).await.unwrap();
        for name in
            database.list_collection_names().await.unwrap().iter().filter(|name| !name.starts_with("system."))
        {
            let collection = database.collection::<Document>(name);
            let indexes =
                if views.contains(name) { 0 } else { collection.list_index_names().await.unwrap().len() };
            let documents = collection.count_documents(doc! {}).await.unwrap();
            counts.insert(collection.namespace().to_string(), [documents, indexes as u64]);
        }
        database.drop().await.unwrap();
    }
    counts
}
