//! `verify --workload`: the application's own reads, put to both sides.

use aws_sdk_dynamodb::types::AttributeValue;
use bson::{Document, doc};
use dynaport_testkit::Mongod;

use crate::support::{Sandbox, block_on, client};

/// A source whose profile holds these commands, copied to the target.
fn copied(commands: &[Document]) -> (Sandbox, Mongod) {
    let (sandbox, server) = (Sandbox::new(), Mongod::start());
    let shop = client(&server).database("shop");
    // MongoDB's natural order is the reverse of that of `_id`.
    let order = |id: i32| doc! { "_id": format!("o{id}"), "total": id, "kind": id % 2 };
    block_on(shop.collection("orders").insert_many((0..10).rev().map(order))).unwrap();
    for command in [&[doc! { "profile": 2 }], commands, &[doc! { "profile": 0 }]].concat() {
        block_on(shop.run_command(command)).unwrap();
    }
    // A hash of `_id` keeps no order.
    let design = "namespace = 'shop.orders'\ntable = 'shop.orders'\npartition_key = ['_id']";
    sandbox.write("plan.toml", format!("format = 1\n[[collection]]\n{design}"));
    sandbox.run(&["copy", &server.uri(), "--plan", "plan.toml"]).json(0);
    (sandbox, server)
}

fn aggregate(stage: Document) -> Document {
    doc! { "aggregate": "orders", "pipeline": [stage], "cursor": {} }
}

#[test]
fn reads_are_replayed_and_an_order_that_mongodb_never_promised_is_no_difference() {
    let (sandbox, server) = copied(&[
        doc! { "find": "orders", "filter": { "total": { "$gt": 3 } }, "sort": { "total": -1 } },
        doc! { "find": "orders", "filter": { "kind": 1 }, "limit": 2 },
        doc! { "count": "orders", "query": { "kind": 0 } },
        doc! { "distinct": "orders", "key": "kind" },
        aggregate(doc! { "$group": { "_id": null, "all": { "$addToSet": "$total" } } }),
        aggregate(doc! { "$sample": { "size": 2 } }),
        doc! { "update": "orders", "updates": [{ "q": { "_id": "o1" }, "u": { "$inc": { "total": 1 } } }] },
    ]);
    let result = sandbox.run(&["verify", &server.uri(), "--workload", &server.uri()]).json(0);
    let answers = &result["answers"];
    assert_eq!([&answers["replayed"], &answers["skipped"], &answers["differences"]["count"]], [5, 1, 0]);
    assert_eq!(answers["unordered"], serde_json::json!({ "find on shop.orders by {kind}": 1 }));
    // No write was replayed on either side.
    sandbox.run(&["verify", &server.uri()]).json(0);
}

#[test]
fn a_wrong_or_refused_answer_is_named() {
    let (sandbox, server) = copied(&[
        doc! { "find": "orders", "filter": { "total": 4 } },
        doc! { "count": "orders", "query": { "total": 4 } },
        doc! { "find": "orders", "returnKey": true },
        doc! { "find": "orders", "filter": { "total": 5 } },
    ]);
    let item = sandbox.dynamo.item("shop.orders", "_id", "o4");
    sandbox.dynamo.put("shop.orders", &item, [("total", AttributeValue::N("40".into()))]);
    sandbox.run(&["verify", &server.uri(), "--workload", &server.uri()]).json(3);
    let problems = sandbox.journal("answers.jsonl");
    let problems = Vec::from_iter(problems.iter().map(|line| line["problem"].as_str().unwrap()));
    assert_eq!(
        problems[..2],
        [r#"only the source gives _id "o4""#, "the source gives a count of 1, the target a count of 0"]
    );
    assert!(problems.len() == 3 && problems[2].contains("returnKey"), "{problems:?}");
}

#[test]
fn a_dump_cannot_answer() {
    let sandbox = Sandbox::with("shop.orders", &[], &[]);
    sandbox.run(&["verify", "dump", "--workload", "dump"]).fails(2, &["--workload", "mongodb://"]);
}

#[test]
fn a_wrong_order_is_a_difference_though_the_answer_hides_what_it_is_sorted_by() {
    let stages = [doc! { "$sort": { "total": 1 } }, doc! { "$project": { "kind": 1 } }];
    let (sandbox, server) = copied(&[
        doc! { "find": "orders", "sort": { "total": 1 }, "projection": { "kind": 1 } },
        doc! { "aggregate": "orders", "pipeline": stages.to_vec(), "cursor": {} },
        doc! { "find": "orders", "sort": { "kind": 1 }, "projection": { "_id": 1 } },
    ]);
    let item = sandbox.dynamo.item("shop.orders", "_id", "o4");
    sandbox.dynamo.put("shop.orders", &item, [("total", AttributeValue::N("40".into()))]);
    let result = sandbox.run(&["verify", &server.uri(), "--workload", &server.uri()]).json(3);
    assert_eq!(result["answers"]["differences"]["count"], 2, "ties in the third are still open");
}

#[test]
fn verify_ends_though_the_workload_tails() {
    let (sandbox, server) = (Sandbox::new(), Mongod::replica_set(&[]));
    block_on(client(&server).database("shop").collection("orders").insert_one(doc! { "_id": 1 })).unwrap();
    sandbox.run(&["copy", &server.uri()]).json(0);
    let commands = [
        aggregate(doc! { "$changeStream": {} }),
        doc! { "find": "orders", "tailable": true, "awaitData": true },
        doc! { "find": "orders", "filter": { "_id": 1 }, "returnKey": true },
    ];
    let entry = |command| serde_json::json!({ "op": "query", "ns": "shop.orders", "millis": 0, "ts": { "$date": 0 }, "command": command });
    sandbox.write("profile.json", commands.map(|command| entry(command).to_string()).join("\n"));
    sandbox.run(&["verify", &server.uri(), "--workload", "profile.json"]).json(3);
    let problems =
        Vec::from_iter(sandbox.journal("answers.jsonl").iter().map(|line| line["problem"].to_string()));
    assert!(problems.len() == 1 && problems[0].contains("returnKey"), "{problems:?}");
}

#[test]
fn a_clustered_collection_comes_in_the_order_of_id() {
    let (sandbox, server) = (Sandbox::new(), Mongod::start());
    let shop = client(&server).database("shop");
    block_on(
        shop.run_command(doc! { "create": "c", "clusteredIndex": { "key": { "_id": 1 }, "unique": true } }),
    )
    .unwrap();
    block_on(shop.collection("c").insert_one(doc! { "_id": 5 })).unwrap();
    sandbox.run(&["migrate", &server.uri()]).json(0);
    let gateway = sandbox.serve(&[]);
    let answers = [shop, gateway.client().database("shop")].map(|shop| {
        block_on(shop.collection("c").insert_many([doc! { "_id": 9 }, doc! { "_id": 1 }])).unwrap();
        [doc! {}, doc! { "$natural": -1 }].map(|sort| {
            let reply = block_on(shop.run_command(doc! { "find": "c", "sort": sort })).unwrap();
            reply.get_document("cursor").unwrap().get_array("firstBatch").unwrap().clone()
        })
    });
    assert_eq!(answers[0], answers[1]);
}
