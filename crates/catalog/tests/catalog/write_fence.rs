//! A fenced write that arrives late is refused by DynamoDB itself.

use std::sync::Arc;

use dynaport_catalog::{Catalog, Error, Lease, Written};
use dynaport_dynamo::{Consistency, Dynamo, Segment, Write};
use dynaport_layout::names::Prefix;
use dynaport_layout::{ItemKey, Schema, WireItem};
use dynaport_local::Operation::TransactWriteItems;
use dynaport_local::{Fault, Faults, Hold, Local};
use dynaport_mql::Namespace;
use futures::TryStreamExt;

const TABLE: &str = "things";

struct Target {
    local: Local,
    dynamo: Dynamo,
    catalog: Catalog,
    lease: Lease,
}

impl Target {
    async fn new() -> Self {
        let (local, prefix) = (Local::in_memory().unwrap(), Prefix::default());
        // No renewal falls among the writes that a test counts.
        let dynamo = Dynamo::embedded(&local).with_lease_length(std::time::Duration::from_secs(3600));
        let catalog = Catalog::create(&dynamo, &prefix).await.unwrap();
        dynamo.tables().create(TABLE, &Schema::SORTED, &prefix).await.unwrap();
        let lease = Lease::acquire(&catalog, "turn").await.unwrap();
        Self { local, dynamo, catalog, lease }
    }

    async fn raise(&self) -> Catalog {
        self.catalog.raise_fence(&self.lease).await.unwrap()
    }

    /// Gives up on a write while its request is on its way.
    async fn abandon(&self, catalog: &Catalog, value: &str) -> Hold {
        let hold = Hold::default();
        self.local.set_faults(Faults::default().on(TransactWriteItems, 1, Fault::Hold(hold.clone())));
        tokio::select! {
            outcome = set(catalog, value) => panic!("it was not held: {outcome:?}"),
            () = hold.wait_for(1) => hold,
        }
    }

    async fn value(&self) -> String {
        let item = self.dynamo.get(TABLE, &key(0), Consistency::Strong).await.unwrap().unwrap();
        item["value"].as_text().unwrap().into()
    }
}

fn key(number: usize) -> ItemKey {
    ItemKey { partition: number.to_string(), sort: Some("#".into()) }
}

fn put(number: usize, value: &str) -> Write {
    Write::put(&Arc::from(TABLE), WireItem::of_text(key(number), &[("value", value)]))
}

async fn set(catalog: &Catalog, value: &str) -> Result<(), Error> {
    catalog.fence().unwrap().write(&[put(0, value)]).await
}

#[tokio::test]
async fn an_earlier_holders_writes_are_refused() {
    let target = Target::new().await;
    let first = target.raise().await;
    let hold = target.abandon(&first, "late").await;
    let second = target.raise().await;
    set(&second, "newer").await.unwrap();
    hold.release().await;

    target.raise().await;
    assert!(matches!(set(&second, "replaced").await, Err(Error::LeaseLost(_))));
    assert_eq!(target.value().await, "newer");
}

#[tokio::test]
async fn a_holder_writes_nothing_that_its_own_abandoned_request_could_undo() {
    let target = Target::new().await;
    let catalog = target.raise().await;
    let hold = target.abandon(&catalog, "late").await;
    assert!(matches!(
        set(&catalog, "newer").await,
        Err(Error::Dynamo(dynaport_dynamo::Error::InDoubt { .. }))
    ));
    hold.release().await;
    assert_eq!(target.value().await, "late");
}

#[tokio::test]
async fn many_writes_get_through_faults_and_cost_one_fence_item_a_transaction() {
    let target = Target::new().await;
    let catalog = target.raise().await;
    let large = "x".repeat(390_000);
    let writes = Vec::from_iter((0..980).map(|number| put(number, "small")));
    let before = target.local.counters();
    catalog.fence().unwrap().write(&writes).await.unwrap();
    let after = target.local.counters();
    assert_eq!(after.requests_of(TransactWriteItems) - before.requests_of(TransactWriteItems), 10);
    assert_eq!(after.items_written - before.items_written, 990);

    target.local.set_faults("throttle=0.1,error=0.1,lost=0.2,seed=1".parse().unwrap());
    let writes = Vec::from_iter((0..12).map(|number| put(number, &large)).chain([put(0, "last")]));
    catalog.fence().unwrap().write(&writes).await.unwrap();
    assert_eq!(target.value().await, "last");
    let items = target.dynamo.scan(TABLE, Segment::WHOLE).try_concat().await.unwrap();
    assert_eq!(items.iter().filter(|item| item["value"].as_text() == Some(&large)).count(), 11);
}

#[tokio::test]
async fn a_repair_stops_when_the_application_begins_to_write() {
    let (target, namespace) = (Target::new().await, Namespace::new("app", "things"));
    let catalog = target.raise().await.while_unwritten(&namespace);
    set(&catalog, "repaired").await.unwrap();
    target.catalog.update(&namespace, |_| Some(Written {})).await.unwrap();
    assert!(set(&catalog, "too late").await.unwrap_err().to_string().contains("has begun to write"));
    assert_eq!(target.value().await, "repaired");
}
