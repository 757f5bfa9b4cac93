//! Creating and deleting tables, when replies are lost and descriptions lag.

use dynaport_dynamo::{Error, Presence};
use dynaport_layout::Schema;
use dynaport_layout::names::Prefix;
use dynaport_local::Operation::{
    CreateTable, DeleteTable, DescribeTable, ListTagsOfResource, UpdateTimeToLive,
};
use dynaport_local::{Fault, Faults};

use crate::support::*;

fn not_found() -> Fault {
    Fault::refuse("ResourceNotFoundException", "Requested resource not found")
}

#[tokio::test]
async fn a_new_table_is_recognised_through_a_lost_reply_and_lagging_metadata() {
    let (local, dynamo) = empty_target();
    local.set_faults(
        Faults::default().on(CreateTable, 1, Fault::LoseReply).on(DescribeTable, 1, not_found()).on(
            ListTagsOfResource,
            1,
            not_found(),
        ),
    );
    dynamo.tables().create(TABLE, &Schema::SORTED, &Prefix::default()).await.unwrap();
    assert_eq!(local.counters().faults_injected, 3);
    assert_eq!(
        dynamo.tables().inspect(TABLE, &Prefix::default()).await.unwrap(),
        Presence::Ours(Schema::SORTED)
    );
}

#[tokio::test]
async fn deleting_outlasts_a_busy_table_and_a_lost_reply() {
    let (local, dynamo) = target_with_table().await;
    let busy = Fault::refuse("ResourceInUseException", "Table is being updated");
    local.set_faults(Faults::default().on(DeleteTable, 1, busy).on(DeleteTable, 2, Fault::LoseReply));
    dynamo.tables().delete(TABLE, &Prefix::default()).await.unwrap();
    assert_eq!(dynamo.tables().inspect(TABLE, &Prefix::default()).await.unwrap(), Presence::Absent);
}

#[tokio::test]
async fn a_table_of_another_installation_is_neither_adopted_nor_deleted() {
    let (local, dynamo) = target_with_table().await;
    let other: Prefix = "th".parse().unwrap();
    let created = dynamo.tables().create(TABLE, &Schema::SORTED, &other).await;
    assert!(matches!(created, Err(Error::ForeignTable(_))), "{created:?}");
    let deleted = dynamo.tables().delete(TABLE, &other).await;
    assert!(matches!(deleted, Err(Error::ForeignTable(_))), "{deleted:?}");
    assert_eq!(local.counters().requests_of(DeleteTable), 0);
}

#[tokio::test]
async fn a_table_with_other_keys_is_not_adopted() {
    let (_local, dynamo) = target_with_table().await;
    let unsorted = Schema { has_sort_key: false, indexes: Vec::new() };
    let created = dynamo.tables().create(TABLE, &unsorted, &Prefix::default()).await;
    assert!(matches!(created, Err(Error::OtherSchema(_))), "{created:?}");
}

#[tokio::test]
async fn expiry_can_be_started_twice_but_a_true_refusal_shows() {
    let (local, dynamo) = target_with_table().await;
    let denied = Fault::refuse("AccessDeniedException", "no");
    local.set_faults(Faults::default().on(UpdateTimeToLive, 1, denied).on(
        UpdateTimeToLive,
        2,
        Fault::LoseReply,
    ));
    assert!(dynamo.tables().start_expiry(TABLE).await.is_err());
    dynamo.tables().start_expiry(TABLE).await.unwrap();
    dynamo.tables().start_expiry(TABLE).await.unwrap();
}
