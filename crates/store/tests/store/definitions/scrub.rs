//! The scrubber, on tables that have been damaged behind the store's back.

use std::num::NonZeroU32;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use dynaport_dynamo::{Consistency, Write};
use dynaport_layout::index::IndexEntry;
use dynaport_layout::names::Prefix;
use dynaport_layout::{ItemKey, Revision};
use dynaport_local::{Fault, Faults, Operation};
use dynaport_store::{Damage, Modification, RepairObserver, RepairOptions, Repaired, Repairer, ScrubTally};

use super::*;

#[derive(Default)]
struct Heard {
    read: AtomicU64,
    damage: Mutex<Vec<String>>,
}

impl RepairObserver for Heard {
    fn advance(&self, count: u64) {
        self.read.fetch_add(count, Relaxed);
    }

    fn damage(&self, damage: Damage) {
        self.damage.lock().unwrap().push(damage.problem);
    }
}

async fn try_repair(
    target: &Target,
    options: &RepairOptions,
    heard: &Heard,
) -> dynaport_store::Result<Repaired> {
    let repairer = Repairer::open(target.dynamo.clone(), Prefix::default(), options.clone()).await.unwrap();
    let repaired = repairer.repair(&things(), heard).await;
    repairer.close().await;
    repaired
}

pub(super) async fn repair(target: &Target, options: &RepairOptions) -> (ScrubTally, Vec<String>) {
    let heard = Heard::default();
    let Ok(Repaired::Scrubbed { tally, .. }) = try_repair(target, options, &heard).await else {
        panic!("not scrubbed")
    };
    (tally, heard.damage.into_inner().unwrap())
}

async fn indexed(documents: u32) -> (Target, Collection) {
    let target = Target::empty().await;
    let (_, things) = target.open().await;
    index(&things, r#"{"key": {"u": 1}, "unique": true}"#).await.unwrap();
    index(&things, r#"{"key": {"tags": 1}}"#).await.unwrap();
    target.without_insertion_entries().await;
    let documents = (0..documents).map(|id| doc(&format!("{{_id: {id}, u: {id}, tags: [1, 2]}}")));
    things.insert_many(documents.collect(), true).await.unwrap();
    (target, things)
}

/// Writes a document's item, and none of its entries.
pub(super) async fn put_item(target: &Target, document: &str) {
    let plan = target.definition().await.plan;
    let (table, document) = (Table::new(&plan).unwrap(), doc(document));
    let key = table.key_of(document.as_doc()).unwrap();
    let before = target.dynamo.get(&tables(&plan).main, &key, Consistency::Strong).await.unwrap();
    let stored = table.store(document.as_bytes(), Revision::of(&before.unwrap_or_default()).stamp).unwrap();
    target.dynamo.write_all([&Write::put(&tables(&plan).main, stored.item)]).await.unwrap();
}

#[tokio::test]
async fn a_dry_run_counts_what_a_repair_then_changes() {
    let (target, things) = indexed(4).await;
    // Two swap their unique values, one changes a tag, and one is new.
    for document in [
        "{_id: 0, u: 1, tags: [1, 2]}",
        "{_id: 1, u: 0, tags: [1, 2]}",
        "{_id: 2, u: 2, tags: [1, 3]}",
        "{_id: 9, u: 9}",
    ] {
        put_item(&target, document).await;
    }
    let side_table = tables(&target.definition().await.plan).side;
    let owner = ItemKey::of(&target.items("shop.things").await[0]).unwrap();
    let key = ItemKey { partition: "dropped_1#x".into(), sort: Some("#".into()) };
    let of_no_index = IndexEntry {
        index: "dropped_1".into(),
        key,
        owner,
        carried: None,
        is_checked: false,
        is_damaged: false,
    }
    .to_wire();
    target.dynamo.write_all([&Write::put(&side_table, of_no_index)]).await.unwrap();

    // Not the endpoint's count of writes, which the open store's lease adds to.
    let contents = async || (target.items("shop.things").await, target.items(&side_table).await);
    let before = contents().await;
    let (foreseen, _) = repair(&target, &RepairOptions { dry_run: true, ..RepairOptions::default() }).await;
    assert_eq!((foreseen.entries_added, contents().await), (5, before));
    let (made, damage) = repair(&target, &RepairOptions::default()).await;
    assert_eq!((made.items, made.entries_added, made.entries_removed, damage.len()), (5, 5, 2, 0));
    assert_eq!((target.audit().await, count(&things, "{u: 9}").await), (14, 1));
    assert_eq!(repair(&target, &RepairOptions::default()).await.0.changes(), 0);
}

#[tokio::test]
async fn two_documents_with_one_unique_value_are_reported_and_kept() {
    let (target, things) = indexed(2).await;
    put_item(&target, "{_id: 9, u: 1, tags: 5}").await;
    let (tally, damage) = repair(&target, &RepairOptions::default()).await;
    assert_eq!(damage, ["_id 9: it shares a unique value with _id 1; change or delete one"]);
    assert_eq!((tally.items_removed, count(&things, "{tags: 5}").await), (0, 1));
}

#[tokio::test]
async fn a_unique_value_whose_owner_is_gone_is_free() {
    let (target, things) = indexed(2).await;
    let main = tables(&target.definition().await.plan).main;
    for item in target.items(&main).await {
        target.dynamo.write_all([&Write::delete(&main, ItemKey::of(&item).unwrap())]).await.unwrap();
    }
    insert(&things, "{_id: 7, u: 0}").await.unwrap();
    assert_eq!(code(insert(&things, "{_id: 8, u: 0}").await), Some(Code::DuplicateKey));
    let (store, _) = target.open().await;
    let transaction = store.begin();
    insert(&store.collection(super::things()).within(&transaction), "{_id: 8, u: 1}").await.unwrap();
    transaction.commit().await.unwrap();
}

#[tokio::test]
async fn an_interrupted_repair_goes_on_from_its_checkpoint() {
    let (target, _things) = indexed(40).await;
    put_item(&target, "{_id: 99, u: 99}").await;
    let options = RepairOptions {
        job: Some("test".into()),
        read_units: NonZeroU32::new(5000),
        ..RepairOptions::default()
    };
    // Eight segments of the items, and then the side table.
    target.local.set_faults(Faults::default().starting_at(
        Operation::Scan,
        9,
        Fault::refuse("AccessDeniedException", "no"),
    ));
    try_repair(&target, &options, &Heard::default()).await.unwrap_err();

    target.local.set_faults(Faults::default());
    for (resumes, read) in [(true, 122), (false, 41 + 122)] {
        let heard = Heard::default();
        let Ok(Repaired::Scrubbed { tally, is_resumed }) = try_repair(&target, &options, &heard).await else {
            panic!()
        };
        assert_eq!((is_resumed, heard.read.into_inner(), tally.items), (resumes, read, 41));
        assert_eq!(tally.entries_added, if resumes { 2 } else { 0 });
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn beside_writers_it_finds_nothing_wrong_with_sound_tables() {
    let ((target, things), is_done) = (indexed(10).await, AtomicBool::new(false));
    let write = async {
        for round in (1..).take_while(|_| !is_done.load(Relaxed)) {
            let update = doc(&format!(r#"{{"$set": {{u: {}, tags: [{}]}}}}"#, 10 + round, round % 3));
            let one = matching(&format!("{{_id: {}}}", round % 10));
            things.update_one(one, Modification::new(update)).await.unwrap();
        }
    };
    let scrub = async {
        for dry_run in [true, false].repeat(5) {
            let (tally, damage) =
                repair(&target, &RepairOptions { dry_run, ..RepairOptions::default() }).await;
            assert_eq!((tally.changes(), damage.len()), (0, 0), "{tally:?}");
        }
        is_done.store(true, Relaxed);
    };
    tokio::join!(write, scrub);
    target.audit().await;
}

#[tokio::test]
async fn what_entries_carried_before_they_became_checked_is_no_damage() {
    let index = serde_json::json!({"name": "k", "definition": "{key: {k: 1}}", "storage": "entries", "partition_key": ["k"], "projection": ["p"]});
    let target = Target::planned(serde_json::json!({"partition_key": ["_id"], "index": [index]})).await;
    let (_store, things) = target.open().await;
    insert(&things, "{_id: 1, k: 1, p: 1}").await.unwrap();
    insert(&things, &format!("{{_id: 2, k: {:?}}}", Vec::from_iter(0..150))).await.unwrap();
    assert!(target.definition().await.observed.checked.contains("k"));
    assert_eq!(repair(&target, &RepairOptions::default()).await.0.changes(), 0);
}
