//! A write whose request is held on its way while its store loses its lease, and the collection is redefined.

use std::time::Duration;

use dynaport_catalog::{Catalog, PendingScrub};
use dynaport_dynamo::Dynamo;
use dynaport_layout::names::Prefix;
use dynaport_local::{Fault, Faults, Hold, Local, Operation};
use dynaport_store::{Modification, Result, Store};
use tempfile::TempDir;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use super::*;

const LEASE: Duration = Duration::from_millis(600);
const UNIQUE: &str = r#"{"key": {"u": 1}, "unique": true}"#;

/// Two stores on one database. Only the requests of the stalled one meet faults.
struct Race {
    target: Target,
    store: Store,
    things: Collection,
    stalled: Target,
    _folder: TempDir,
}

impl Race {
    /// With `{_id: 1, u: 1}` and `{_id: 2, u: 2}`.
    async fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let connect = async || {
            let local = Local::open(&folder.path().join("db")).unwrap();
            let dynamo = Dynamo::embedded(&local).with_lease_length(LEASE);
            Target { catalog: Catalog::create(&dynamo, &Prefix::default()).await.unwrap(), local, dynamo }
        };
        let (target, stalled) = (connect().await, connect().await);
        let (store, things) = target.open().await;
        // With an index, writes are transactions or updates, and only a renewal is a PutItem.
        index(&things, r#"{"key": {"other": 1}}"#).await.unwrap();
        target.without_insertion_entries().await;
        for id in [1, 2] {
            insert(&things, &format!(r#"{{"_id": {id}, "u": {id}}}"#)).await.unwrap();
        }
        Self { target, store, things, stalled, _folder: folder }
    }

    /// Starts a write through the stalled store, and returns once its request is held.
    async fn hold<Write>(
        &self,
        operation: Operation,
        write: impl FnOnce(Collection) -> Write,
    ) -> (Hold, JoinHandle<Result<()>>)
    where
        Write: Future<Output = Result<()>> + Send + 'static,
    {
        let (hold, (_, things)) = (Hold::default(), self.stalled.open().await);
        // An update in place needs a document's shape.
        things.find_one(matching(r#"{"_id": 1}"#)).await.unwrap();
        let faults = Faults::default().on(operation, 1, Fault::Hold(hold.clone()));
        self.stalled.local.set_faults(faults.starting_at(Operation::PutItem, 1, Fault::Throttle));
        let write = tokio::spawn(write(things));
        hold.wait_for(1).await;
        (hold, write)
    }

    async fn land(&self, (hold, write): (Hold, JoinHandle<Result<()>>)) -> Option<Code> {
        hold.release().await;
        self.stalled.local.set_faults(Faults::default());
        code(write.await.unwrap())
    }

    async fn hold_insert(&self, document: &'static str) -> (Hold, JoinHandle<Result<()>>) {
        self.hold(Operation::TransactWriteItems, async move |things| insert(&things, document).await).await
    }
}

async fn set(things: &Collection, fields: &str) -> Result<()> {
    let update = Modification::new(doc(&format!(r#"{{"$set": {fields}}}"#)));
    things.update_one(matching(r#"{"_id": 1}"#), update).await.map(drop)
}

#[tokio::test]
async fn a_store_that_cannot_renew_stops_before_others_go_on() {
    let race = Race::new().await;
    let (_, things) = race.stalled.open().await;
    race.stalled.local.set_faults(Faults::default().starting_at(Operation::PutItem, 1, Fault::Throttle));
    race.target.catalog.publish().await.unwrap();

    let mut write = Box::pin(insert(&things, "{}"));
    assert!(timeout(LEASE, &mut write).await.is_err());
    assert_eq!(count(&race.things, "{}").await, 2);
    race.stalled.local.set_faults(Faults::default());
    write.await.unwrap();
}

#[tokio::test]
async fn it_is_in_the_new_index_before_it_is_acknowledged() {
    let race = Race::new().await;
    let held = race.hold_insert(r#"{"_id": 3, "u": 3}"#).await;
    index(&race.things, UNIQUE).await.unwrap();
    assert_eq!(race.land(held).await, None);
    assert_eq!((count(&race.things, r#"{"u": 3}"#).await, race.target.audit().await), (1, 6));
}

#[tokio::test]
async fn it_is_undone_if_the_new_index_cannot_hold_it() {
    let race = Race::new().await;
    let update = async |things: Collection| set(&things, r#"{"u": 2, "other": 5}"#).await;
    let held = race.hold(Operation::TransactWriteItems, update).await;
    index(&race.things, UNIQUE).await.unwrap();
    assert_eq!(race.land(held).await, Some(Code::DuplicateKey));
    assert_eq!((count(&race.things, r#"{"u": 1, "other": null}"#).await, race.target.audit().await), (1, 4));
}

#[tokio::test]
async fn an_update_in_place_gets_its_entry_and_frees_its_old_value() {
    let race = Race::new().await;
    let held = race.hold(Operation::UpdateItem, async |things| set(&things, r#"{"u": 7}"#).await).await;
    index(&race.things, UNIQUE).await.unwrap();
    assert_eq!(race.land(held).await, None);
    assert_eq!(code(insert(&race.things, r#"{"u": 7}"#).await), Some(Code::DuplicateKey));
    insert(&race.things, r#"{"u": 1}"#).await.unwrap();
    assert_eq!(race.target.audit().await, 6);
}

#[tokio::test]
async fn a_commit_is_mended_in_every_collection_that_it_wrote() {
    let race = Race::new().await;
    let first = Namespace::new("shop", "a");
    insert(&race.store.collection(first.clone()), "{}").await.unwrap();
    let (hold, (stalled, things)) = (Hold::default(), race.stalled.open().await);
    let transaction = stalled.begin();
    insert(&stalled.collection(first).within(&transaction), "{}").await.unwrap();
    insert(&things.within(&transaction), r#"{"_id": 3, "u": 3}"#).await.unwrap();
    let faults = Faults::default().on(Operation::TransactWriteItems, 1, Fault::Hold(hold.clone()));
    race.stalled.local.set_faults(faults.starting_at(Operation::PutItem, 1, Fault::Throttle));
    let commit = tokio::spawn(async move { transaction.commit().await });
    hold.wait_for(1).await;

    index(&race.things, UNIQUE).await.unwrap();
    assert_eq!((race.land((hold, commit)).await, race.target.audit().await), (None, 6));
}

#[tokio::test]
async fn it_does_not_outlive_a_drop() {
    let race = Race::new().await;
    let held = race.hold_insert(r#"{"_id": 3}"#).await;
    race.store.drop(&things()).await.unwrap();
    assert_eq!(race.land(held).await, None);
    insert(&race.things, "{}").await.unwrap();
    assert_eq!(count(&race.things, "{}").await, 1);
}

#[tokio::test]
async fn a_write_that_is_still_being_retried_is_made_under_the_new_definition() {
    let race = Race::new().await;
    let (_, things) = race.stalled.open().await;
    race.stalled.local.set_faults(Faults::always(Fault::Throttle));
    let write = tokio::spawn(async move { insert(&things, r#"{"_id": 3, "u": 2}"#).await });
    index(&race.things, UNIQUE).await.unwrap();
    assert_eq!(race.land((Hold::default(), write)).await, Some(Code::DuplicateKey));
    assert_eq!(race.target.audit().await, 4);
}

#[tokio::test]
async fn the_write_of_a_store_that_never_returns_is_found_by_the_last_scheduled_scrub() {
    let race = Race::new().await;
    let (hold, write) = race.hold_insert(r#"{"_id": 3, "u": 3}"#).await;
    write.abort();
    index(&race.things, UNIQUE).await.unwrap();
    hold.release().await;

    let catalog = &race.target.catalog;
    let pending = catalog.list::<PendingScrub>("gateway/").await.unwrap();
    assert!(!pending.is_empty());
    for slot in pending {
        let scrub = slot.value.unwrap();
        assert_eq!(scrub.seconds, 15 * 60);
        PendingScrub { seconds: 0, noted_at: 1, ..scrub }.schedule(catalog, &slot.name).await.unwrap();
    }
    while catalog
        .list::<PendingScrub>("")
        .await
        .unwrap()
        .iter()
        .any(|slot| slot.value.as_ref().unwrap().seconds == 0)
    {
        sleep(LEASE / 10).await;
    }
    assert_eq!(race.target.audit().await, 6);
}
