//! A catalog of format 1, with processes of that format at work on it.

use std::time::{Duration, SystemTime};

use dynaport_catalog::Catalog;
use dynaport_dynamo::{Action, Consistency, Dynamo, Outcome, Write};
use dynaport_layout::names::Prefix;
use dynaport_layout::{Attribute, Expression, WireItem};
use tokio::time::timeout;

use crate::support::*;

const OLD_LEASE: &str = r#"{"fence":3,"tenure":{"token":7,"renewals":2,"millis":10000}}"#;

async fn store_old(dynamo: &Dynamo, kind: &str, name: &str, value: &str) {
    let item = WireItem::of_text(key(kind, name), &[("format", "1"), ("value", value)]);
    dynamo.write_all([&Write::put(&Prefix::default().catalog().into(), item)]).await.unwrap();
}

#[tokio::test]
async fn the_old_format_meets_a_view_that_it_refuses_and_loses_its_leases() {
    let (_local, dynamo) = empty_target();
    let (catalog, table) =
        (Catalog::create(&dynamo, &Prefix::default()).await.unwrap(), Prefix::default().catalog());
    store_old(&dynamo, "lease", "follow", OLD_LEASE).await;
    catalog.upgrade().await.unwrap();

    let marker = dynamo.get(&table, &key("view", "#format"), Consistency::Strong).await.unwrap().unwrap();
    assert_eq!(marker["format"].as_text(), Some("2"));
    assert_eq!(catalog.plan().await.unwrap().views.len(), 0);
    let renewal = WireItem::of_text(key("lease", "follow"), &[("value", "renewed")]);
    let renewal =
        Action::put(&table.into(), renewal, Expression::default().and_text("value", Some(OLD_LEASE)));
    assert!(matches!(dynamo.apply(&[renewal]).await.unwrap(), Outcome::Refused(_)));
    // Its holder may work for the rest of its length, so it still counts.
    assert_eq!(catalog.holders("follow").await.unwrap().len(), 1);
}

#[tokio::test]
async fn an_upgrade_outwaits_an_old_gateway_even_if_it_is_interrupted() {
    let (_local, dynamo) = empty_target();
    let catalog = Catalog::create(&dynamo, &Prefix::default()).await.unwrap();
    let mut lease = Expression::default();
    let now = Attribute::Number(SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis().to_string());
    let (name, now) = (lease.name("expires"), lease.value(now));
    lease.set(&name, &now);
    dynamo
        .apply(&[Action::update(&Prefix::default().catalog().into(), key("gateway", "old"), lease)])
        .await
        .unwrap();

    for raised in [1, 2] {
        let told = async { while catalog.version().await.unwrap() < raised {} };
        let upgrade = async { tokio::join!(told, timeout(Duration::from_secs(2), catalog.upgrade())).1 };
        assert!(upgrade.await.is_err());
    }
}

#[tokio::test]
async fn a_record_of_the_old_format_can_be_swapped_though_it_is_now_spelled_otherwise() {
    let (_local, dynamo) = empty_target();
    let catalog = Catalog::create(&dynamo, &Prefix::default()).await.unwrap();
    store_old(&dynamo, "lease", "job", &OLD_LEASE.replace("10000", "1")).await;
    assert_eq!(dynaport_catalog::Lease::acquire(&catalog, "job").await.unwrap().fence(), 4);
}
