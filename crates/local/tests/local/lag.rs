//! Latency and index lag, on a clock that the tests move.

use std::time::Duration;

use aws_sdk_dynamodb::types::ProjectionType;
use dynaport_local::{Conditions, ManualClock, Operation};

use crate::support::*;

const LAG: Duration = Duration::from_secs(2);
const GSI: &str = "by-name";
const GSI_KEY: &str = "$pk_by-name";

async fn lagging(table: &str) -> (Db, ManualClock) {
    let (db, time) = (Db::in_process(), ManualClock::default());
    db.local
        .set_conditions(Conditions { index_lag: LAG, clock: time.clock(), ..Conditions::default() })
        .unwrap();
    db.create_indexed(table, ProjectionType::All).await;
    (db, time)
}

fn named(number: usize, name: &str) -> Item {
    item(number, [(GSI_KEY, s(name)), ("rank", s(format!("{number:05}")))])
}

async fn named_p(db: &Db, table: &str) -> Vec<Item> {
    let pages = db.query(table, GSI_KEY).index_name(GSI).into_paginator().page_size(7);
    pages.items().send().try_collect().await.unwrap()
}

#[tokio::test]
async fn a_global_index_shows_each_write_one_lag_later() {
    let (db, time) = lagging("Things").await;
    let half = LAG / 2;

    db.put("Things", named(1, "p")).send().await.unwrap();
    assert_eq!(db.get("Things", key(1)).await, Some(named(1, "p")));
    assert_eq!(db.all("Things", Some("by-rank")).await, [named(1, "p")]);
    time.advance(half);
    db.set("Things", key(1), GSI_KEY, s("q")).send().await.unwrap();
    assert_eq!(db.all("Things", Some(GSI)).await, []);

    time.advance(half);
    db.client.delete_item().table_name("Things").set_key(Some(key(1))).send().await.unwrap();
    assert_eq!(db.all("Things", Some("by-rank")).await, []);
    assert_eq!(named_p(&db, "Things").await, [named(1, "p")]);

    time.advance(half);
    assert_eq!(named_p(&db, "Things").await, []);
    assert_eq!(db.all("Things", Some(GSI)).await, [named(1, "q")]);

    time.advance(half);
    assert_eq!(db.all("Things", Some(GSI)).await, []);
}

#[tokio::test]
async fn pages_of_a_lagging_index_keep_their_order_however_it_was_written() {
    let (db, time) = lagging("things").await;
    let before: Vec<_> = (0..60).map(|number| named(number, "p")).collect();
    db.load("things", &before).await;
    time.advance(LAG);

    db.load("things", &(0..60).step_by(3).map(|number| named(number, "q")).collect::<Vec<_>>()).await;
    let insert = db.client.transact_write_items().transact_items(transact_put("things", named(60, "p")));
    insert.send().await.unwrap();
    refusal(db.put("things", named(61, "p")).condition_expression("attribute_exists(nothing)").send().await);
    assert_eq!(named_p(&db, "things").await, before);

    time.advance(LAG);
    let after = (0..=60).filter(|number| number % 3 != 0 || *number == 60).map(|number| named(number, "p"));
    assert_eq!(named_p(&db, "things").await, after.collect::<Vec<_>>());
}

#[tokio::test]
async fn lag_belongs_to_one_process_and_one_table_and_can_be_ended() {
    let (db, time) = lagging("things").await;
    db.put("things", named(1, "p")).send().await.unwrap();
    assert_eq!(named_p(&Db::open(db.path.clone()), "things").await, [named(1, "p")]);

    time.advance(LAG);
    db.put("things", named(1, "q")).send().await.unwrap();
    db.client.delete_table().table_name("things").send().await.unwrap();
    db.create_indexed("things", ProjectionType::All).await;
    db.put("things", named(2, "p")).send().await.unwrap();
    assert_eq!(named_p(&db, "things").await, []);

    db.local.set_conditions(Conditions::default()).unwrap();
    db.put("things", named(3, "p")).send().await.unwrap();
    assert_eq!(named_p(&db, "things").await, [named(2, "p"), named(3, "p")]);
}

#[tokio::test]
async fn requests_wait_out_their_latency_together() {
    let (db, time, latency) = (Db::in_process(), ManualClock::default(), Duration::from_millis(4));
    db.create("things").await;
    db.local.set_conditions(Conditions { latency, clock: time.clock(), ..Conditions::default() }).unwrap();

    let puts = [1, 2].map(|number| tokio::spawn(db.put("things", key(number)).send()));
    while db.local.counters().requests_of(Operation::PutItem) < 2 {
        tokio::task::yield_now().await;
    }
    time.advance(latency / 2);
    assert_eq!(Db::open(db.path.clone()).all("things", None).await, []);

    time.advance(latency / 2);
    for put in puts {
        put.await.unwrap().unwrap();
    }
    assert_eq!(db.local.counters().items_written, 2);
}
