//! Changes to a collection's definition.

use dynaport_catalog::{Amendment, CopyInfo, Lease, Lifecycle, Origin, WriteOwner};
use dynaport_layout::plan::Storage;
use dynaport_local::Operation::TransactWriteItems;
use dynaport_local::{Fault, Faults, Hold};
use dynaport_mql::IndexDefinition;

use crate::support::*;

fn following() -> Lifecycle {
    Lifecycle::Following { copy: CopyInfo::default(), building: None }
}

#[tokio::test]
async fn of_two_amendments_to_one_version_only_the_first_stands() {
    let (local, _, catalog) = empty_catalog().await;
    let create = |number| {
        vec![Amendment::Collection(namespace(number), Some(definition(number, Lifecycle::CREATED).into()))]
    };
    let empty = catalog.contents().await.unwrap();
    local.set_faults(Faults::default().on(TransactWriteItems, 1, Fault::LoseReply));
    let first = catalog.amend(&empty, create(1)).await.unwrap().unwrap();
    assert!(catalog.amend(&empty, create(2)).await.unwrap().is_none());
    let stored = catalog.contents().await.unwrap();
    assert_eq!((stored.version, &stored.collections), (1, &first.collections));
}

#[tokio::test]
async fn a_stalled_process_cannot_change_the_write_owner_after_a_cut_over() {
    let (local, _, catalog) = empty_catalog().await;
    let (names, hold) = ([namespace(0)], Hold::default());
    define(&catalog, 0, Some(Lifecycle::serving(Origin::Copied(CopyInfo::default())))).await;
    local.set_faults(Faults::default().on(TransactWriteItems, 1, Fault::Hold(hold.clone())));
    let others_go_on = async {
        hold.wait_for(1).await;
        catalog.transition(&names, Lifecycle::follow).await.unwrap();
        catalog.transition(&names, Lifecycle::cut_over).await.unwrap();
        hold.release().await;
    };
    // Its request lands late, and it then tries again.
    tokio::join!(catalog.transition(&names, Lifecycle::follow), others_go_on).0.unwrap();
    let lifecycle = catalog.definition(&names[0]).await.unwrap().unwrap().lifecycle;
    assert_eq!(lifecycle.write_owner(), WriteOwner::Target { cut_over: true });
}

#[tokio::test]
async fn an_earlier_turns_change_is_refused_though_nothing_was_defined_since() {
    let (local, _, catalog) = empty_catalog().await;
    let (names, hold) = ([namespace(0)], Hold::default());
    define(&catalog, 0, Some(following())).await;
    let lease = Lease::acquire(&catalog, "turn").await.unwrap();
    let earlier = catalog.raise_fence(&lease).await.unwrap();
    local.set_faults(Faults::default().on(TransactWriteItems, 1, Fault::Hold(hold.clone())));
    let next_turn_begins = async {
        hold.wait_for(1).await;
        catalog.raise_fence(&lease).await.unwrap();
        hold.release().await;
    };
    assert!(tokio::join!(earlier.transition(&names, Lifecycle::delete), next_turn_begins).0.is_err());
    assert_eq!(catalog.definition(&names[0]).await.unwrap().unwrap().lifecycle, following());
}

#[tokio::test]
async fn more_collections_than_a_transaction_holds_are_all_changed() {
    let (local, _, catalog) = empty_catalog().await;
    let names = Vec::from_iter((0..110).map(namespace));
    local.set_faults("error=0.1,lost=0.2,seed=1".parse().unwrap());
    let create = |name: &dynaport_mql::Namespace, _| {
        let number = names.iter().position(|other| other == name).unwrap();
        Ok::<_, dynaport_catalog::Error>(Some(definition(number as u32, following())))
    };
    catalog.redefine(&names, create).await.unwrap();
    catalog.transition(&names, Lifecycle::cut_over).await.unwrap();
    assert_eq!(
        catalog.definitions().await.unwrap().values().filter(|found| found.lifecycle.is_cut_over()).count(),
        110
    );
}

#[tokio::test]
async fn a_name_never_has_the_same_incarnation_twice() {
    let (_local, _, catalog) = empty_catalog().await;
    let mut incarnations = Vec::new();
    for _ in 0..3 {
        define(&catalog, 0, Some(following())).await;
        incarnations.push(catalog.definition(&namespace(0)).await.unwrap().unwrap().incarnation);
        define(&catalog, 0, None).await;
    }
    assert!(incarnations.is_sorted_by(|a, b| a < b), "{incarnations:?}");
}

#[test]
fn a_followed_index_is_read_only_once_it_is_built_and_a_new_lifetime_needs_no_build() {
    let index = |text: &str| text.parse::<IndexDefinition>().unwrap();
    let reconcile = |from: &dynaport_catalog::Definition, text: Option<&str>| {
        from.reconcile_index("i", text.map(index).as_ref()).unwrap().start_building(&from.plan.indexes)
    };
    let mut added = reconcile(&definition(0, following()), Some(r#"{"key": {"a": 1}}"#));
    assert_eq!(
        (added.plan.indexes.len(), added.write_plan().unwrap().indexes[0].storage),
        (0, Storage::Entries)
    );
    assert!(added.finish_building() && added.write_plan().is_none());

    let expiring = reconcile(&added, Some(r#"{"key": {"a": 1}, "expireAfterSeconds": 5}"#));
    assert_eq!(expiring.plan.indexes[0].definition.spec().unwrap().expire_after_seconds, Some(5));
    let replaced = reconcile(&added, Some(r#"{"key": {"b": 1}}"#));
    assert_eq!((replaced.plan.indexes.len(), replaced.write_plan().unwrap().indexes.len()), (0, 1));
    let dropped = reconcile(&added, None);
    assert_eq!((dropped.plan, dropped.lifecycle), (definition(0, following()).plan, following()));
}

#[tokio::test]
async fn no_definition_is_older_than_the_version_though_a_transaction_commits_item_by_item() {
    let (local, _, catalog) = empty_catalog().await;
    let transaction_time = std::time::Duration::from_millis(150);
    local.set_conditions(dynaport_local::Conditions { transaction_time, ..Default::default() }).unwrap();
    let define_all = async {
        for number in 0..8 {
            define(&catalog, number, Some(Lifecycle::CREATED)).await;
        }
    };
    let watch = async {
        let mut seen = 0;
        while seen < 8 {
            let contents = catalog.contents().await.unwrap();
            seen = contents.collections.len() as u64;
            assert!(seen >= contents.version, "{seen} definitions at version {}", contents.version);
        }
    };
    tokio::join!(define_all, watch);
}
