//! A planned design outlasts the collection and its indexes.

use dynaport_layout::plan::{IndexPlan, Storage};
use dynaport_store::{Design, Doc};
use serde_json::json;

use super::*;

const NATURAL: &str = r#"{"key": {"shop": 1, "name": 1}, "unique": true}"#;
const DUE: &str = r#"{"key": {"shop": 1, "due": 1}}"#;
const EMAIL: &str = r#"{"key": {"email": 1}, "unique": true, "sparse": true}"#;

async fn naturally_keyed() -> Target {
    Target::planned(json!({"partition_key": ["shop"], "sort_key": ["name"], "index_id": false, "index": [
        {"name": "shop_1_name_1", "definition": NATURAL, "storage": "key"},
        {"name": "shop_1_due_1", "definition": DUE, "storage": "lsi", "sort_key": ["due"]},
        {"name": "email_1", "definition": EMAIL, "storage": "entries",
         "partition_key": [{"shards": 4, "of": ["email"]}], "sort_key": ["email"]},
    ]}))
    .await
}

#[tokio::test]
async fn a_dropped_collection_comes_back_keyed_by_id_with_its_planned_entries() {
    let target = naturally_keyed().await;
    let places = async || {
        let indexes = target.definition().await.plan.indexes.into_iter();
        Vec::from_iter(indexes.map(|index| IndexPlan { definition: "{}".parse().unwrap(), ..index }))
    };
    let planned = places().await;
    let (store, things) = target.open().await;
    insert(&things, r#"{"shop": 1, "name": "a", "email": "e"}"#).await.unwrap();

    assert_eq!(store.drop(things.namespace()).await.unwrap(), Some(4));
    assert_eq!((count(&things, "{}").await, target.audit().await), (0, 0));
    assert_eq!(store.collections("shop").await.unwrap(), []);
    assert_eq!(code(things.indexes().await), Some(Code::NamespaceNotFound));

    things.create_indexes([NATURAL, DUE, EMAIL].map(doc).into()).await.unwrap();
    let places = places().await;
    assert!(places.iter().all(|index| index.storage == dynaport_layout::plan::Storage::Entries));
    assert_eq!((target.definition().await.plan.is_keyed_by_id(), &places[2]), (true, &planned[2]));
    insert(&things, r#"{"shop": 1, "name": "a"}"#).await.unwrap();
    assert_eq!(code(insert(&things, r#"{"shop": 1, "name": "a"}"#).await), Some(Code::DuplicateKey));
}

#[tokio::test]
async fn a_native_index_that_is_dropped_refuses_nothing_and_frees_its_name() {
    let target = naturally_keyed().await;
    let (_, things) = target.open().await;
    let (listed, due) = (r#"{"shop": 1, "name": "b", "due": [5, 6]}"#, r#"{"shop": 1, "due": 5}"#);
    insert(&things, r#"{"shop": 1, "name": "a", "due": 5}"#).await.unwrap();
    assert_eq!(code(insert(&things, listed).await), Some(Code::NotSingleValueField));
    let schema = Table::new(&target.definition().await.plan).unwrap().schema();

    drop_index(&things, "shop_1_due_1").await;
    insert(&things, listed).await.unwrap();
    assert_eq!(count(&things, due).await, 2, "the LSI lacks one");

    index(&things, r#"{"key": {"x": 1}, "name": "shop_1_due_1"}"#).await.unwrap();
    assert_eq!(count(&things, due).await, 2, "under its new name too");
    drop_index(&things, "shop_1_due_1").await;
    index(&things, DUE).await.unwrap();
    assert_eq!((count(&things, due).await, target.audit().await), (2, 3));
    assert_eq!(Table::new(&target.definition().await.plan).unwrap().schema(), schema);
}

#[tokio::test]
async fn a_key_whose_index_is_dropped_takes_duplicates_until_it_is_declared_again() {
    let target = naturally_keyed().await;
    let (_, things) = target.open().await;
    drop_index(&things, "*").await;
    for name in ["a", "b"] {
        insert(&things, &format!(r#"{{"shop": 1, "name": "{name}", "email": "same"}}"#)).await.unwrap();
    }
    assert_eq!(index_names(&things).await, ["_id_"]);
    let twin = r#"{"shop": 1, "name": "a"}"#;
    insert(&things, r#"{"_id": "twin", "shop": 1, "name": "a"}"#).await.unwrap();
    things.delete_many(dynaport_store::Query::matching(doc(r#"{"_id": "twin"}"#))).await.unwrap();

    // An LSI serves its twin.
    index(&things, r#"{"key": {"name": -1, "shop": 1}, "unique": true, "name": "shop_1_name_1"}"#)
        .await
        .unwrap();
    index(&things, r#"{"key": {"shop": 1, "due": 1}, "name": "due"}"#).await.unwrap();
    let error = insert(&things, twin).await.unwrap_err();
    assert_eq!(
        error.details,
        Some(doc(r#"{"keyPattern": {"name": -1, "shop": 1}, "keyValue": {"name": "a", "shop": 1}}"#))
    );
    assert_eq!(target.audit().await, 2, "the unique index now has entries");
}

#[tokio::test]
async fn no_index_that_comes_or_goes_changes_the_key() {
    let by_shop =
        |indexes| Target::planned(json!({"partition_key": ["shop"], "sort_key": ["name"], "index": indexes}));
    let target = by_shop(json!([])).await;
    let (_, things) = target.open().await;
    insert(&things, r#"{"shop": 1, "name": "a"}"#).await.unwrap();
    index(&things, NATURAL).await.unwrap();
    assert_eq!(
        (target.definition().await.plan.indexes[0].storage, target.audit().await),
        (Storage::Entries, 2)
    );

    let on_name = r#"{"key": {"name": 1}, "unique": true}"#;
    let target = by_shop(
        json!([{"name": "n", "definition": on_name, "storage": "entries", "partition_key": ["name"]}]),
    )
    .await;
    let (_, things) = target.open().await;
    insert(&things, r#"{"shop": 1, "name": "a"}"#).await.unwrap();
    drop_index(&things, "n").await;
    assert_eq!((index_names(&things).await.len(), target.audit().await), (1, 2));
}

#[tokio::test]
async fn a_kept_key_takes_the_new_collections_collation() {
    let target = naturally_keyed().await;
    let (store, things) = target.open().await;
    store.drop(things.namespace()).await.unwrap();
    store
        .create(things.namespace(), doc(r#"{"collation": {"locale": "en", "strength": 2}}"#).as_doc())
        .await
        .unwrap();
    index(&things, NATURAL).await.unwrap();
    insert(&things, r#"{"shop": 1, "name": "a"}"#).await.unwrap();
    assert_eq!(code(insert(&things, r#"{"shop": 1, "name": "A"}"#).await), Some(Code::DuplicateKey));
}

#[tokio::test]
async fn renaming_reuses_tables_and_never_shares_one() {
    let target = Target::empty().await;
    let (store, things) = target.open().await;
    let draft = store.collection(Namespace::new("shop", "draft"));
    for round in 0..3 {
        insert(&draft, &format!(r#"{{"round": {round}}}"#)).await.unwrap();
        store.rename(draft.namespace(), things.namespace(), true).await.unwrap();
        assert_eq!(
            (count(&things, "{}").await, count(&things, &format!(r#"{{"round": {round}}}"#)).await),
            (1, 1)
        );
        assert_eq!(count(&draft, "{}").await, 0);
    }
    assert_eq!(target.local.counters().requests_of(dynaport_local::Operation::CreateTable), 1 + 2 * 2);
}

#[tokio::test]
async fn nothing_that_exists_is_dropped_without_leave() {
    let target = Target::empty().await;
    let (store, things) = target.open_with(Settings::default()).await;
    assert_eq!(store.drop(things.namespace()).await, Ok(None));
    insert(&things, "{}").await.unwrap();
    let other = Namespace::new("shop", "other");
    store.create(&other, Doc::EMPTY).await.unwrap();
    assert_eq!(code(store.drop(things.namespace()).await), Some(Code::Unauthorized));
    assert_eq!(code(store.drop_database("shop").await), Some(Code::Unauthorized));
    assert_eq!(code(store.rename(&other, things.namespace(), true).await), Some(Code::Unauthorized));
    assert_eq!(count(&things, "{}").await, 1);
}

#[tokio::test]
async fn a_migrated_collection_with_encrypted_fields_is_only_read() {
    let target = Target::planned(
        json!({"partition_key": ["_id"], "options": r#"{"encryptedFields": {"fields": []}}"#}),
    )
    .await;
    let (_, things) = target.open().await;
    assert_eq!(code(insert(&things, "{}").await), Some(Code::NotImplemented));
    assert_eq!(count(&things, "{}").await, 0);
}

#[tokio::test]
async fn a_program_chooses_its_keys_and_swaps_what_it_read() {
    let target = Target::empty().await;
    let ((here, _), (there, _)) = (target.open().await, target.open().await);
    let (namespace, design) = (things(), Design::keyed_by(&["shop"], &["name"]).waive_id());
    let (things, _) = tokio::try_join!(
        here.create_designed(&namespace, &design),
        there.create_designed(&namespace, &design)
    )
    .unwrap();
    let named = r#"{"shop": 1, "name": "a"}"#;
    things.insert_one(doc(r#"{"_id": 1, "shop": 1, "name": "a"}"#)).await.unwrap();
    assert_eq!(code(insert(&things, named).await), Some(Code::DuplicateKey));
    assert_eq!((index_names(&things).await[1].as_str(), target.audit().await), ("shop_1_name_1", 0));

    let seen = things.find_versioned(matching(named)).await.unwrap().remove(0);
    let changed = || doc(r#"{"_id": 1, "shop": 1, "name": "a", "n": 2}"#);
    assert_eq!(code(things.replace_if_unchanged(&seen, doc(named)).await), Some(Code::ImmutableField));
    assert_eq!(things.replace_if_unchanged(&seen, changed()).await, Ok(true));
    assert_eq!(things.replace_if_unchanged(&seen, changed()).await, Ok(false));
    assert_eq!(things.delete_if_unchanged(&seen).await, Ok(false));
    let seen = things.find_versioned(matching(named)).await.unwrap().remove(0);
    assert_eq!((seen.document(), things.delete_if_unchanged(&seen).await), (&changed(), Ok(true)));
}

#[tokio::test]
async fn a_stored_option_that_cannot_be_enforced_refuses_writes() {
    let definition = r#"{"key": {"a": 1}, "prepareUnique": true}"#;
    let index = serde_json::json!({"name": "a", "definition": definition, "storage": "none"});
    let target = Target::planned(serde_json::json!({"partition_key": ["_id"], "index": [index]})).await;
    let (_, things) = target.open().await;
    let refusal = insert(&things, "{}").await.unwrap_err();
    assert!(refusal.code == Code::NotImplemented && refusal.message.contains("prepareUnique"), "{refusal}");
    drop_index(&things, "a").await;
    insert(&things, "{}").await.unwrap();
}

#[tokio::test]
async fn a_program_s_design_keeps_id_unique_unless_it_waives_that() {
    let design = Design::keyed_by(&["shop"], &["name"]);
    for (design, second) in [(design.clone(), Some(Code::DuplicateKey)), (design.waive_id(), None)] {
        let target = Target::empty().await;
        let (store, _) = target.open().await;
        let things = store.create_designed(&things(), &design).await.unwrap();
        things.insert_one(doc(r#"{"_id": 1, "shop": 1, "name": "a"}"#)).await.unwrap();
        assert_eq!(code(things.insert_one(doc(r#"{"_id": 1, "shop": 2, "name": "b"}"#)).await), second);
    }
}

/// With one document, and an index on `k` and `j` that the application does not know.
async fn with_proposed_index() -> (Target, dynaport_store::Store, Collection) {
    let index = serde_json::json!({"name": "by_k", "definition": "{key: {k: 1, j: 1}}", "storage": "entries", "partition_key": ["k"], "sort_key": ["j"], "proposed": true});
    let target = Target::planned(serde_json::json!({"partition_key": ["_id"], "index": [index]})).await;
    let (store, things) = target.open().await;
    insert(&things, "{_id: 1, k: 1, j: 2, z: 5}").await.unwrap();
    (target, store, things)
}

#[tokio::test]
async fn an_index_that_the_planner_added_refuses_no_document_and_hides_none() {
    let (target, store, things) = with_proposed_index().await;
    assert_eq!((count(&things, "{k: 1}").await, store.scans().len()), (1, 0));
    insert(&things, "{_id: 2, k: [1, 2], j: [2, 3]}").await.unwrap();
    assert_eq!((count(&things, "{k: 1}").await, store.scans().len(), target.audit().await), (2, 1, 1));

    for name in ["other", "by_k"] {
        let declared = index(&things, &format!("{{name: '{name}', key: {{k: 1, j: 1}}}}")).await;
        assert_eq!(code(declared), Some(Code::CannotIndexParallelArrays));
    }
}

#[tokio::test]
async fn it_gives_way_when_the_application_wants_its_name() {
    let (target, store, things) = with_proposed_index().await;
    index(&things, "{name: 'by_k', key: {z: 1}}").await.unwrap();
    assert_eq!(index_names(&things).await, ["_id_", "by_k"]);
    assert_eq!((count(&things, "{z: 5}").await, store.scans().len(), target.audit().await), (1, 0, 1));
}
