//! A catalog of format 1, with processes of that format at work on it.

use std::time::{Duration, SystemTime};

use dynaport_catalog::{Expiry, FollowState, Lifecycle, WriteOwner};
use dynaport_dynamo::{Action, Consistency, Dynamo, Outcome};
use dynaport_layout::names::Prefix;
use dynaport_layout::{Attribute, Expression, WireItem};
use tokio::time::{Instant, timeout};

use crate::support::*;

const OLD_LEASE: &str = r#"{"fence":3,"tenure":{"token":7,"renewals":2,"millis":300}}"#;

async fn store_old(dynamo: &Dynamo, kind: &str, name: &str, value: &str) {
    store(dynamo, kind, name, &[("format", "1"), ("value", value)]).await;
}

#[tokio::test]
async fn the_old_format_meets_a_view_that_it_refuses_and_loses_its_leases() {
    let ((_local, dynamo, catalog), table) = (empty_catalog().await, Prefix::default().catalog());
    store_old(&dynamo, "lease", "follow", OLD_LEASE).await;
    let began = Instant::now();
    catalog.upgrade().await.unwrap();
    assert!(began.elapsed() >= Duration::from_millis(300), "its holder may work for the rest of its length");

    let marker = dynamo.get(&table, &key("view", "#format"), Consistency::Strong).await.unwrap().unwrap();
    assert_eq!(marker["format"].as_text(), Some("2"));
    assert_eq!(catalog.contents().await.unwrap().views.len(), 0);
    let renewal = WireItem::of_text(key("lease", "follow"), &[("value", "renewed")]);
    let renewal =
        Action::put(&table.into(), renewal, Expression::default().and_text("value", Some(OLD_LEASE)));
    assert!(matches!(dynamo.apply(&[renewal]).await.unwrap(), Outcome::Refused(_)));
}

#[tokio::test]
async fn an_upgrade_outwaits_an_old_gateway_even_if_it_is_interrupted() {
    let (_local, dynamo, catalog) = empty_catalog().await;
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
    let (_local, dynamo, catalog) = empty_catalog().await;
    store_old(&dynamo, "lease", "job", OLD_LEASE).await;
    assert_eq!(dynaport_catalog::Lease::acquire(&catalog, "job").await.unwrap().holder().fence, 4);
}

#[tokio::test]
async fn each_collections_four_records_read_the_same_before_and_after_they_become_one() {
    let (_local, dynamo, catalog) = empty_catalog().await;
    let (open, cut_over) = (r#"{"target":{"cut_over":false}}"#, r#"{"target":{"cut_over":true}}"#);
    let (copying, verified) =
        (r#"{"copying":{"ranges":[{}]}}"#, r#"{"verified":{"at":"then","differences":0}}"#);
    let created = r#"{"phase":{"clearing":{"indexes":[]}},"version":3,"worker":"w","is_created":true}"#;
    // The custody, the copy's stage, the state, and what must come of them.
    type Case<'a> = (&'a str, Option<&'a str>, Option<&'a str>, fn(&Lifecycle) -> bool);
    let cases: [Case; 9] = [
        (r#""copying""#, None, None, |it| matches!(it, Lifecycle::Preparing { .. })),
        (r#""copying""#, Some(copying), None, |it| !it.is_whole() && it.write_owner() == WriteOwner::Copying),
        (r#""following""#, Some(copying), None, |it| !it.is_whole() && it.is_followed()),
        (r#""following""#, Some(verified), None, |it| {
            it.is_followed() && it.copy().unwrap().verification.is_some()
        }),
        (r#""copying""#, Some(r#""copied""#), None, |it| matches!(it, Lifecycle::Suspended(_))),
        (open, Some(copying), None, |it| matches!(it, Lifecycle::Preparing { .. })),
        (open, Some(verified), None, |it| {
            it.copy().is_some_and(|copy| copy.expiry == Expiry::Swept && copy.has_unrecorded_writes)
        }),
        (cut_over, Some(verified), None, Lifecycle::is_cut_over),
        (open, Some(verified), Some(created), |it| it.is_created() && it.copy().is_none()),
    ];
    for (number, (custody, stage, state, _)) in (0..).zip(cases) {
        let (name, plan) = (namespace(number).to_string(), definition(number, Lifecycle::CREATED).plan);
        let plan = serde_json::to_string(&plan).unwrap();
        let attributes =
            [("format", "1"), ("value", &plan)].into_iter().chain(state.map(|state| ("state", state)));
        store(&dynamo, "collection", &name, &Vec::from_iter(attributes)).await;
        store_old(&dynamo, "custody", &name, custody).await;
        if let Some(stage) = stage {
            let tally = r#"{"documents":1,"rejected":0,"entries":0,"bson_bytes":9,"item_bytes":9}"#;
            let copy = format!(
                r#"{{"id":"1","source":"s","fingerprint":"f","expected_documents":1,"tally":{tally},"stage":{stage},"expiry":"off"}}"#
            );
            store_old(&dynamo, "copy", &name, &copy).await;
        }
        if stage == Some(verified) {
            store_old(&dynamo, "verified", &name, "{}").await;
        }
    }
    let follow = r#"{"source":"s","database":null,"selection":[],"applied":"82","checked":"82","is_adrift":true,"unstorable":[],"cut_over_at":null}"#;
    store_old(&dynamo, "follow", "*.*", follow).await;

    let before = catalog.definitions().await.unwrap();
    for (number, (.., is_right)) in (0..).zip(cases) {
        assert!(is_right(&before[&namespace(number)].lifecycle), "{:?}", before[&namespace(number)]);
    }
    catalog.upgrade().await.unwrap();
    assert_eq!(catalog.definitions().await.unwrap(), before);
    for kind in ["custody", "copy", "verified"] {
        assert_eq!(dynamo.query_metadata(&Prefix::default().catalog(), kind, "").await.unwrap().len(), 0);
    }
    assert!(catalog.get::<FollowState<String, String>>("*.*").await.unwrap().unwrap().needs_resync);
}
