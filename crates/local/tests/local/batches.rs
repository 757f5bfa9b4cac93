//! Batches skip most of dynoxide, so they are compared with single requests, which do not.

use std::collections::BTreeMap;

use aws_sdk_dynamodb::primitives::Blob;
use aws_sdk_dynamodb::types::AttributeValue::{B, Bool, Bs, L, M, Ns, Null, Ss};
use aws_sdk_dynamodb::types::ReturnConsumedCapacity::{Indexes, Total};
use aws_sdk_dynamodb::types::{ConsumedCapacity, ProjectionType, StreamSpecification, StreamViewType};

use crate::support::*;

on_both_transports! {
    a_batch_stores_every_type_as_put_item_does,
    batches_leave_the_rows_and_cost_what_single_writes_do,
    a_batch_is_one_commit,
    a_batch_get_charges_for_each_key,
    a_batch_get_stops_at_16_mb,
}

async fn a_batch_stores_every_type_as_put_item_does(db: &Db) {
    db.create("things").await;
    let values = M(map([
        ("text", s("\"\\\0é\u{1F600}")),
        ("numbers", L(["1.500", "-0", "1E+3", "007"].map(n).to_vec())),
        ("binary", L(vec![B(Blob::new([0, 255])), B(Blob::new([]))])),
        ("flags", L(vec![Bool(false), Null(true), L(vec![]), M(map([]))])),
        ("texts", Ss(vec!["b".into(), "a".into()])),
        ("amounts", Ns(vec!["10".into(), "9.0".into()])),
        ("blobs", Bs(vec![Blob::new([2]), Blob::new([1])])),
    ]));
    db.put("things", item(1, [("v", values.clone())])).send().await.unwrap();
    let expected = db.get("things", key(1)).await.unwrap();

    db.load("things", &[item(1, [("v", values)])]).await;
    let got = db.client.batch_get_item().request_items("things", wanted(&keys(3))).send().await.unwrap();
    assert_eq!(db.get("things", key(1)).await.unwrap(), expected);
    assert_eq!(db.all("things", None).await, got.responses().unwrap()["things"]);
    assert_eq!(db.all("things", None).await, [expected]);
}

fn add_units(totals: &mut BTreeMap<String, f64>, consumed: &ConsumedCapacity) {
    let indexes = consumed.global_secondary_indexes.iter().chain(&consumed.local_secondary_indexes).flatten();
    for (name, capacity) in indexes {
        *totals.entry(name.clone()).or_default() += capacity.capacity_units.unwrap();
    }
    *totals.entry("total".into()).or_default() += consumed.capacity_units.unwrap();
}

/// The given columns, as a JSON array, and the parsed JSON column of each row.
fn rows(db: &Db, columns: &str, json: &str, from: &str) -> Vec<[serde_json::Value; 2]> {
    let sql = db.sql();
    let select = format!("SELECT json_array({columns}), coalesce({json}, 'null') FROM {from}");
    let mut select = sql.prepare(&select).unwrap();
    let rows = select.query_map([], |row| <(String, String)>::try_from(row)).unwrap().map(Result::unwrap);
    rows.map(|(columns, json)| [columns, json].map(|text| serde_json::from_str(&text).unwrap())).collect()
}

async fn batches_leave_the_rows_and_cost_what_single_writes_do(db: &Db) {
    for table in ["batched", "single"] {
        let stream = StreamSpecification::builder()
            .stream_enabled(true)
            .stream_view_type(StreamViewType::NewAndOldImages);
        db.table(table)
            .attribute_definitions(text_attribute("a"))
            .attribute_definitions(text_attribute("b"))
            .local_secondary_indexes(local_index("local", "a", ProjectionType::KeysOnly))
            .global_secondary_indexes(global_index("whole", &["b"], &[], ProjectionType::All))
            .global_secondary_indexes(global_index(
                "multi",
                &["a", "b"],
                &["$sk", "$pk"],
                ProjectionType::KeysOnly,
            ))
            .stream_specification(stream.build().unwrap())
            .send()
            .await
            .unwrap();
    }

    let mut rng = fastrand::Rng::with_seed(11);
    for round in 0..20 {
        let (mut writes, mut single, mut batched) = (vec![], BTreeMap::new(), BTreeMap::new());
        for number in 0..8 {
            let mut item = item(number, [("v", text(rng.usize(..2) * 1500))]);
            for name in ["a", "b"] {
                item.extend(
                    [None, Some("x"), Some("\0\u{1}")][rng.usize(..3)].map(|value| (name.into(), s(value))),
                );
            }
            let consumed = if rng.u8(..4) == 0 {
                writes.push(delete_request(key(number)));
                let delete = db.client.delete_item().table_name("single").set_key(Some(key(number)));
                delete.return_consumed_capacity(Indexes).send().await.unwrap().consumed_capacity
            } else {
                writes.push(put_request(item.clone()));
                db.put("single", item)
                    .return_consumed_capacity(Indexes)
                    .send()
                    .await
                    .unwrap()
                    .consumed_capacity
            };
            add_units(&mut single, &consumed.unwrap());
        }
        let batch =
            db.client.batch_write_item().request_items("batched", writes).return_consumed_capacity(Indexes);
        add_units(&mut batched, &batch.send().await.unwrap().consumed_capacity()[0]);
        assert_eq!(batched, single, "round {round}");

        let global = "gsi_pk, gsi_sk, table_pk, table_sk";
        for (columns, json, from) in [
            ("pk, sk, item_size, hash_prefix", "item_json", "'TABLE' ORDER BY 1"),
            ("pk, sk, base_pk, base_sk", "item_json", "'TABLE::lsi::local' ORDER BY 1"),
            (global, "item_json", "'TABLE::gsi::whole' ORDER BY 1"),
            (global, "item_json", "'TABLE::gsi::multi' ORDER BY 1"),
            (
                "event_name, json(old_image)",
                "new_image",
                "_stream_records WHERE table_name = 'TABLE' ORDER BY id",
            ),
        ] {
            let [batched, single] =
                ["batched", "single"].map(|table| rows(db, columns, json, &from.replace("TABLE", table)));
            assert_eq!(batched, single, "round {round}, {from}");
        }
    }
}

async fn a_batch_is_one_commit(db: &Db) {
    db.create("things").await;
    let fail_last = "CREATE TRIGGER broken BEFORE INSERT ON things WHEN NEW.sk = 'S:00024'
                     BEGIN SELECT RAISE(ABORT, 'disk trouble'); END";
    db.sql().execute_batch(fail_last).unwrap();
    assert!(refusal(db.batch("things", &keys(25)).send().await).starts_with("InternalServerError"));
    assert_eq!(db.all("things", None).await, []);
}

async fn a_batch_get_charges_for_each_key(db: &Db) {
    db.create("first").await;
    db.create("second").await;
    db.load("first", &[item(0, [("v", text(5000))]), key(1)]).await;
    let get = db.client.batch_get_item().request_items("first", wanted(&keys(3)));
    let got =
        get.request_items("second", wanted(&keys(1))).return_consumed_capacity(Total).send().await.unwrap();
    let units: Vec<_> = got.consumed_capacity().iter().map(|table| table.capacity_units.unwrap()).collect();
    assert_eq!(units, [4.0, 1.0]);
    assert_eq!(["first", "second"].map(|table| got.responses().unwrap()[table].len()), [2, 0]);
}

async fn a_batch_get_stops_at_16_mb(db: &Db) {
    db.create("things").await;
    db.load("things", &Vec::from_iter((0..43).map(|number| item(number, [("v", text(400_000))])))).await;
    let got = db.client.batch_get_item().request_items("things", wanted(&keys(43))).send().await.unwrap();
    assert_eq!(got.responses().unwrap()["things"].len(), 41);
    assert_eq!(got.unprocessed_keys().unwrap()["things"].keys(), [key(41), key(42)]);
}
