//! Records, and the gateways' leases.

use std::collections::BTreeMap;
use std::time::Duration;

use dynaport_catalog::{CatalogItem, KeysMoved, Kind, PendingScrub, Record};
use dynaport_dynamo::Write;
use dynaport_layout::names::Prefix;
use dynaport_local::{Fault, Faults, Hold, Operation};
use futures::future::try_join_all;

use crate::support::*;

#[test]
fn the_format_page_lists_every_kind() {
    let page = include_str!("../../../../docs/reference/format.md");
    let first_cells =
        String::from_iter(page.lines().filter_map(|line| line.strip_prefix("| ")?.split(" |").next()));
    let missing = Kind::ALL.iter().filter(|kind| !first_cells.contains(&format!("`{}`", kind.name())));
    assert_eq!(Vec::from_iter(missing), [] as [&Kind; 0]);
}

#[tokio::test]
async fn the_first_record_stands_even_if_its_reply_is_lost() {
    let (local, _, catalog) = empty_catalog().await;
    local.set_faults(Faults::default().on(Operation::PutItem, 1, Fault::LoseReply));
    for (at, is_stored) in [(1, true), (2, false)] {
        let mut absent = CatalogItem::absent(namespace(0));
        assert_eq!(catalog.swap(&mut absent, Some(KeysMoved { at })).await.unwrap(), is_stored);
    }
    assert_eq!(catalog.get::<KeysMoved>(namespace(0)).await.unwrap().unwrap().at, 1);
}

#[tokio::test]
async fn no_update_is_lost_among_rivals_or_undone_by_a_late_request() {
    let (local, _, catalog) = empty_catalog().await;
    let add = |bit: u64| {
        catalog.update("bits", move |old: Option<KeysMoved>| {
            Some(KeysMoved { at: old.map_or(0, |old| old.at) | 1 << bit })
        })
    };
    let hold = Hold::default();
    local.set_faults(Faults::default().on(Operation::PutItem, 1, Fault::Hold(hold.clone())));
    tokio::select! {
        outcome = add(0) => panic!("it was not held: {outcome:?}"),
        () = hold.wait_for(1) => {}
    }
    try_join_all((1..6).map(add)).await.unwrap();
    hold.release().await;
    assert_eq!(catalog.get::<KeysMoved>("bits").await.unwrap().unwrap().at, 0b111110);
}

#[tokio::test]
async fn records_are_read_past_the_first_page() {
    let (_local, dynamo, catalog) = empty_catalog().await;
    let table = Prefix::default().catalog().into();
    let put = |number| Write::put(&table, KeysMoved { at: 0 }.to_item(namespace(number)));
    dynamo.write_all(&Vec::from_iter((0..1100).map(put))).await.unwrap();
    assert_eq!(catalog.all::<KeysMoved>().await.unwrap().len(), 1100);
}

#[tokio::test]
async fn a_newer_or_damaged_record_is_refused_by_name() {
    let (_local, dynamo, catalog) = empty_catalog().await;
    for (format, value, problem) in [("3", "1", "has format `3`"), ("1", "{", "is damaged")] {
        store(&dynamo, "keys moved", "shop.c0", &[("format", format), ("value", value)]).await;
        let error = catalog.all::<KeysMoved>().await.unwrap_err().to_string();
        assert!(
            error.starts_with(&format!("the catalog's keys moved record for shop.c0 {problem}")),
            "{error}"
        );
    }
}

#[tokio::test]
async fn publishing_waits_for_each_gateway_to_acknowledge_or_leave() {
    let (_local, _, catalog) = empty_catalog().await;
    catalog.publish().await.unwrap();
    let slow = catalog.leases().join_gateways("slow", 1).await.unwrap();
    let leaving = catalog.leases().join_gateways("leaving", 1).await.unwrap();

    let publisher = catalog.clone();
    let mut publishing = tokio::spawn(async move { publisher.publish().await });
    while catalog.version().await.unwrap() < 2 {}
    slow.acknowledge(2).await.unwrap();
    assert!(tokio::time::timeout(Duration::from_millis(200), &mut publishing).await.is_err());
    leaving.remove().await.unwrap();
    publishing.await.unwrap().unwrap();
    assert_eq!(catalog.leases().gateways().await.unwrap(), BTreeMap::from([("slow".into(), 2)]));
    assert_eq!(catalog.list::<PendingScrub>("").await.unwrap().len(), 0);
}

#[tokio::test]
async fn a_gateways_lease_runs_out_by_the_observers_clock_alone() {
    let (_local, dynamo, catalog) = empty_catalog().await;
    for (gateway, renewed_at, millis) in [("far-behind", 1, 3_600_000), ("far-ahead", u64::MAX, 50)] {
        let tenure = format!(
            r#"{{"token":1,"renewals":0,"millis":{millis},"acknowledged":4,"renewed_at":{renewed_at}}}"#
        );
        let value = format!(r#"{{"fence":1,"tenure":{tenure}}}"#);
        store(&dynamo, "lease", &format!("gateway/{gateway}/0"), &[("format", "2"), ("value", &value)]).await;
    }
    catalog.leases().await_gateways(5, Some("far-behind")).await.unwrap();
    assert_eq!(catalog.leases().gateways().await.unwrap(), BTreeMap::from([("far-behind".into(), 4)]));
    let [scrub] = &catalog.list::<PendingScrub>("").await.unwrap()[..] else { panic!("not one scrub") };
    assert_eq!(scrub.value.as_ref().unwrap().after_version, 4);
}
