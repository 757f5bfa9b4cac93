//! What earlier releases stored opens whole. `tests/released` has a sample that each format's release wrote.

use std::process::Command;

use bson::{Document, doc};
use dynaport_local::Local;
use dynaport_testkit::Mongod;
use futures::TryStreamExt;
use mongodb::error::{ErrorKind, WriteFailure};
use mongodb::options::{Collation, CollationStrength};
use mongodb::{Client, Database};

use crate::support::*;

const FORMAT_1: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/released/format-1.tar.gz");

/// The sample's files, with one of its databases as the target.
fn unpacked(database: &str) -> Sandbox {
    let mut sandbox = Sandbox::new();
    Command::new("tar")
        .args(["-xzf", FORMAT_1, "--strip-components=1", "-C"])
        .arg(sandbox.path(""))
        .finish()
        .exits(0);
    sandbox.dynamo = Endpoint::serving(Local::open(&sandbox.path(database)).unwrap());
    sandbox
}

#[test]
fn every_document_reads_back_before_and_after_the_upgrade() {
    let sandbox = unpacked("served.db");
    let (expected, catalog) =
        (contents(sandbox.path("served-dump")), sandbox.dynamo.items("dynaport-catalog"));
    assert_eq!(sandbox.exported(), expected);
    sandbox.run(&["repair", "--dry-run"]).json(0);
    assert_eq!(
        sandbox.dynamo.items("dynaport-catalog"),
        catalog,
        "a command that only reads has upgraded it"
    );

    sandbox.run(&["repair"]).json(0);
    assert_eq!(sandbox.dynamo.item("dynaport-catalog", "$sk", "#format")["format"], text("2"));
    assert_eq!(sandbox.exported(), expected);
}

#[test]
fn its_tables_can_be_rekeyed_to_the_default_design() {
    let sandbox = unpacked("served.db");
    let expected = contents(sandbox.path("served-dump"));
    let moved = sandbox.run(&["rekey", "--default-design"]).json(0)["collections"].take();
    assert!(moved.as_array().unwrap().len() > 2, "{moved}");
    sandbox.run(&["rekey", "--finish"]).json(0);
    sandbox.run(&["repair", "--dry-run"]).json(0);
    assert_eq!(sandbox.exported(), expected);
    assert_eq!(sandbox.run(&["rekey", "--default-design"]).json(0)["collections"], serde_json::json!([]));
}

async fn answers(db: Database) -> Vec<String> {
    let on = |name: &str| db.collection::<Document>(name);
    let found = async |name, filter, order: &str| {
        let cursor = on(name).find(filter).sort(doc! {order: 1, "_id": 1}).await.unwrap();
        format!("{name}: {:?}", cursor.try_collect::<Vec<_>>().await.unwrap())
    };
    let inserted =
        async |name, document| match on(name).insert_one(document).await.map_err(|error| *error.kind) {
            Err(ErrorKind::Write(WriteFailure::WriteError(error))) => format!("{name}: code {}", error.code),
            outcome => format!("{name}: {:?}", outcome.unwrap().inserted_id),
        };
    let updated = async |name, filter, set: Document| {
        format!("{name}: {}", on(name).update_many(filter, doc! {"$set": set}).await.unwrap().modified_count)
    };
    let day = |day: i64| bson::DateTime::from_millis(1_704_067_200_000 + day * 86_400_000);
    let folded = Collation::builder().locale("en").strength(CollationStrength::Secondary).build();
    let mut names = db.list_collection_names().await.unwrap();
    names.retain(|name| !name.starts_with("system."));
    names.sort();
    vec![
        names.join(" "),
        found("orders", doc! {"customer": "c1"}, "at").await,
        found("orders", doc! {"customer": "c9"}, "total").await,
        found("orders", doc! {"tags": "late"}, "_id").await,
        found("orders", doc! {"state": "paid"}, "_id").await,
        found("orders", doc! {"code": {"$gte": "o190"}}, "code").await,
        found("open_orders", doc! {}, "_id").await,
        found("posts", doc! {"user": 1, "at": {"$gte": day(0), "$lt": day(9)}}, "_id").await,
        found("events", doc! {"topic": "a"}, "at").await,
        found("renamed", doc! {"g": 1}, "r").await,
        found("sessions", doc! {}, "_id").await,
        found("log", doc! {}, "_id").await,
        on("people").count_documents(doc! {"name": "ADA"}).collation(folded).await.unwrap().to_string(),
        inserted("orders", doc! {"customer": "x", "code": "o1"}).await,
        inserted("renamed", doc! {"email": "e1"}).await,
        inserted("checked", doc! {"n": -1}).await,
        inserted("gone", doc! {"_id": 1}).await,
        updated("orders", doc! {"tags": "u1"}, doc! {"tags": ["new"]}).await,
        updated("odd", doc! {"_id": 2}, doc! {"z": 1}).await,
        found("orders", doc! {"tags": "new"}, "_id").await,
        found("orders", doc! {"tags": "u1"}, "_id").await,
    ]
}

#[test]
fn its_keys_and_indexes_answer_as_mongodb_does_and_its_users_log_in() {
    let (sandbox, mongod) = (unpacked("served.db"), Mongod::start());
    mongorestore(&mongod, &sandbox.path("served-dump"), &[]);
    let gateway = sandbox.serve(&["--users", "users"]);
    let user =
        block_on(Client::with_uri_str(gateway.uri.replace("://", "://app:example-password@"))).unwrap();
    let [expected, found] = [client(&mongod), user].map(|client| block_on(answers(client.database("shop"))));
    expected.iter().zip(&found).for_each(|(expected, found)| assert_eq!(found, expected));
    sandbox.run(&["repair", "--dry-run"]).json(0);
}

#[test]
fn its_plan_is_still_the_plan() {
    let sandbox = unpacked("served.db");
    sandbox.run(&["template", "--plan", "plan.toml", "--format", "terraform"]).json(0);
    let explain =
        ["explain", "--plan", "plan.toml", "shop.orders", r#"{find: "orders", filter: {code: "o1"}}"#];
    let explained = sandbox.bare(&explain).finish().exits(0).stdout;
    let requests = explained.split("Capacity").next().unwrap();
    assert!(requests.contains("GetItem") && !requests.contains("Scan"), "{explained}");
}

#[test]
fn its_unfinished_copy_goes_on() {
    let sandbox = unpacked("half.db");
    sandbox.run(&["migrate", "half-dump"]).json(0);
    assert_eq!(sandbox.exported(), contents(sandbox.path("half-dump")));
}
