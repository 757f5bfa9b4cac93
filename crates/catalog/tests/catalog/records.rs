//! The catalog's records.

use std::collections::BTreeMap;
use std::time::Duration;

use dynaport_catalog::{Amendment, Catalog, Definition, PendingScrub, Record, State};
use dynaport_dynamo::Write;
use dynaport_layout::WireItem;
use dynaport_layout::names::Prefix;
use dynaport_layout::plan::CollectionPlan;
use dynaport_local::{Fault, Faults, Operation};
use dynaport_mql::Namespace;
use serde::{Deserialize, Serialize};

use crate::support::*;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Note(u32);

impl Record for Note {
    const KIND: &'static str = "note";
}

fn namespace(number: u32) -> Namespace {
    format!("shop.c{number}").parse().unwrap()
}

#[tokio::test]
async fn the_first_record_stands_even_if_its_reply_is_lost() {
    let (local, dynamo) = empty_target();
    let catalog = Catalog::create(&dynamo, &Prefix::default()).await.unwrap();
    local.set_faults(Faults::default().on(Operation::PutItem, 1, Fault::LoseReply));
    catalog.establish(&namespace(0), &Note(1)).await.unwrap();

    let error = catalog.establish(&namespace(0), &Note(2)).await.unwrap_err();
    assert!(error.to_string().contains("by another process"), "{error}");
    assert_eq!(catalog.all().await.unwrap(), BTreeMap::from([(namespace(0), Note(1))]));
}

#[tokio::test]
async fn records_are_read_past_the_first_page() {
    let (_local, dynamo) = empty_target();
    let catalog = Catalog::create(&dynamo, &Prefix::default()).await.unwrap();
    let notes: BTreeMap<_, _> = (0..1100).map(|number| (namespace(number), Note(number))).collect();
    catalog.save(&notes).await.unwrap();
    assert_eq!(catalog.all().await.unwrap(), notes);
}

#[tokio::test]
async fn a_newer_or_damaged_record_is_refused_by_name() {
    let (_local, dynamo) = empty_target();
    let catalog = Catalog::create(&dynamo, &Prefix::default()).await.unwrap();
    for (format, value, problem) in [("3", "1", "has format `3`"), ("1", "{", "is damaged")] {
        let item = WireItem::of_text(key("note", "shop.c0"), &[("format", format), ("value", value)]);
        dynamo.write_all([&Write::put(&Prefix::default().catalog().into(), item)]).await.unwrap();
        let error = catalog.all::<Note>().await.unwrap_err().to_string();
        assert!(error.starts_with(&format!("the catalog's note record for shop.c0 {problem}")), "{error}");
    }
}

#[tokio::test]
async fn publishing_waits_for_each_gateway_to_acknowledge_or_leave() {
    let (_local, dynamo) = empty_target();
    let catalog = Catalog::create(&dynamo, &Prefix::default()).await.unwrap();
    catalog.publish().await.unwrap();
    let slow = catalog.join_gateways("slow", 1).await.unwrap();
    let leaving = catalog.join_gateways("leaving", 1).await.unwrap();

    let publisher = catalog.clone();
    let mut publishing = tokio::spawn(async move { publisher.publish().await });
    while catalog.version().await.unwrap() < 2 {}
    slow.acknowledge(2).await.unwrap();
    assert!(tokio::time::timeout(Duration::from_millis(200), &mut publishing).await.is_err());
    leaving.remove().await.unwrap();
    publishing.await.unwrap().unwrap();
    assert_eq!(catalog.gateways().await.unwrap(), BTreeMap::from([("slow".into(), 2)]));
    assert_eq!(catalog.slots::<PendingScrub>("").await.unwrap().len(), 0);
}

#[tokio::test]
async fn a_gateways_lease_runs_out_by_the_observers_clock_alone() {
    let (_local, dynamo) = empty_target();
    let catalog = Catalog::create(&dynamo, &Prefix::default()).await.unwrap();
    for (gateway, renewed_at, millis) in [("far-behind", 1, 3_600_000), ("far-ahead", u64::MAX, 50)] {
        let tenure = format!(
            r#"{{"token":1,"renewals":0,"millis":{millis},"acknowledged":4,"renewed_at":{renewed_at}}}"#
        );
        let value = format!(r#"{{"fence":1,"tenure":{tenure}}}"#);
        let item = WireItem::of_text(
            key("lease", &format!("gateway/{gateway}/0")),
            &[("format", "2"), ("value", &value)],
        );
        dynamo.write_all([&Write::put(&Prefix::default().catalog().into(), item)]).await.unwrap();
    }
    catalog.await_gateways(5, Some("far-behind")).await.unwrap();
    assert_eq!(catalog.gateways().await.unwrap(), BTreeMap::from([("far-behind".into(), 4)]));
    let [scrub] = &catalog.slots::<PendingScrub>("").await.unwrap()[..] else { panic!("not one scrub") };
    assert_eq!(scrub.value.as_ref().unwrap().after_version, 4);
}

#[tokio::test]
async fn of_two_amendments_to_one_version_only_the_first_stands() {
    let (local, dynamo) = empty_target();
    let catalog = Catalog::create(&dynamo, &Prefix::default()).await.unwrap();
    let create = |number| {
        let plan = CollectionPlan::by_id(&namespace(number), |_| false);
        vec![Amendment::Collection(
            namespace(number),
            Some(Definition { plan, state: State::default() }.into()),
        )]
    };
    let empty = catalog.contents().await.unwrap();
    local.set_faults(Faults::default().on(Operation::TransactWriteItems, 1, Fault::LoseReply));
    let first = catalog.amend(&empty, create(1)).await.unwrap().unwrap();
    assert!(catalog.amend(&empty, create(2)).await.unwrap().is_none());
    let stored = catalog.contents().await.unwrap();
    assert_eq!((stored.version, &stored.collections), (1, &first.collections));

    // A copy records its plan before it raises the version.
    catalog.establish(&namespace(2), &CollectionPlan::by_id(&namespace(2), |_| false)).await.unwrap();
    assert!(catalog.amend(&first, create(2)).await.unwrap().is_none());
}
