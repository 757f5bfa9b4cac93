//! Every wait has an end, and progress puts that end off.

use std::time::Duration;

use aws_sdk_dynamodb::config::{Credentials, Region};
use aws_sdk_dynamodb::types::Tag;
use aws_sdk_dynamodb::{Client, Config};
use dynaport_dynamo::{BulkOptions, BulkWriter, Consistency, Dynamo, Error, Presence, RetryPolicy};
use dynaport_layout::Schema;
use dynaport_layout::names::{OWNER_TAG, Prefix};
use dynaport_local::Operation::{BatchWriteItem, GetItem, ListTagsOfResource};
use dynaport_local::{Fault, Faults};

use crate::support::*;

const BRIEF: Duration = Duration::from_millis(50);
const NEVER: Duration = Duration::MAX;
const ENDLESS: RetryPolicy =
    RetryPolicy { throttled: NEVER, failing: NEVER, unknown_target: NEVER, untagged: NEVER };

#[tokio::test]
async fn each_kind_of_retryable_error_is_given_up_on_after_its_own_time() {
    let (local, dynamo) = target_with_table().await;
    let (failing, throttled) =
        (RetryPolicy { failing: BRIEF, ..ENDLESS }, RetryPolicy { throttled: BRIEF, ..ENDLESS });
    for (fault, retry_policy, words) in [
        (Fault::Throttle, throttled, "left unprocessed"),
        (Fault::Error, failing, "InternalServerError"),
        (Fault::refuse("TransactionConflictException", "busy"), failing, "busy"),
        (Fault::LoseReply, failing, "cannot reach"),
    ] {
        local.set_faults(Faults::default().starting_at(BatchWriteItem, 1, fault));
        let error = dynamo
            .clone()
            .with_retry_policy(retry_policy)
            .write_all([&put(numbered(1), "v")])
            .await
            .unwrap_err();
        assert!(error.to_string().contains(words) && !error.is_bad_usage(), "{error}");
    }
}

#[tokio::test]
async fn a_target_that_has_answered_is_waited_for() {
    let (local, known) = target_with_table().await;
    let retry_policy = RetryPolicy { unknown_target: Duration::ZERO, ..ENDLESS };
    for (dynamo, is_waited_for) in [(known, true), (Dynamo::embedded(&local), false)] {
        local.set_faults(Faults::default().on(BatchWriteItem, 1, Fault::LoseReply));
        let outcome = dynamo.with_retry_policy(retry_policy).write_all([&put(numbered(1), "v")]).await;
        assert_eq!(outcome.is_ok(), is_waited_for, "{outcome:?}");
    }
}

#[tokio::test]
async fn a_bulk_writer_gives_up_only_when_nothing_gets_through() {
    let (local, dynamo) = target_with_table().await;
    let dynamo = dynamo.with_retry_policy(RetryPolicy { throttled: Duration::ZERO, ..ENDLESS });
    for (fault, gets_through) in [(Fault::Unprocessed(20), true), (Fault::Throttle, false)] {
        local.set_faults(Faults::default().on(BatchWriteItem, 1, fault));
        let mut writer =
            BulkWriter::new(&dynamo, BulkOptions { concurrency: 1, shuffle_length: 25, seed: 1 });
        (0..25).for_each(|number| writer.push((), Vec::new(), put(numbered(number), "v")));
        writer.dispatch();
        match writer.settled().await {
            Ok(settled) => assert!(gets_through && settled.len() == 5),
            Err(error) => assert!(!gets_through && matches!(error, Error::GaveUp { .. }), "{error}"),
        }
    }
}

#[tokio::test]
async fn tags_that_lag_are_waited_for_but_a_table_that_gets_none_is_a_strangers() {
    let ((local, dynamo), prefix) = (target_with_table().await, Prefix::default());
    let config = (Config::builder().http_client(local.http_client()).endpoint_url("http://localhost"))
        .region(Region::new("us-east-1"))
        .credentials_provider(Credentials::new("test", "test", None, None, "tests"));
    let sdk = Client::from_conf(config.build());
    let arn = sdk.describe_table().table_name(TABLE).send().await.unwrap().table.unwrap().table_arn.unwrap();
    sdk.untag_resource().resource_arn(&arn).tag_keys(OWNER_TAG).send().await.unwrap();

    let hasty = dynamo.clone().with_retry_policy(RetryPolicy { untagged: BRIEF, ..ENDLESS });
    assert!(matches!(hasty.tables().inspect(TABLE, &prefix).await, Err(Error::ForeignTable(_))));

    let asked = || local.counters().requests_of(ListTagsOfResource);
    let (asked_before, patient) = (asked(), dynamo.with_retry_policy(ENDLESS));
    let tag_late = async {
        while asked() < asked_before + 2 {
            tokio::time::sleep(BRIEF).await;
        }
        let tag = Tag::builder().key(OWNER_TAG).value(prefix.catalog()).build().unwrap();
        sdk.tag_resource().resource_arn(&arn).tags(tag).send().await.unwrap();
        Ok(())
    };
    let (found, ()) = tokio::try_join!(patient.tables().inspect(TABLE, &prefix), tag_late).unwrap();
    assert_eq!(found, Presence::Ours(Schema::SORTED));
}

#[tokio::test]
async fn time_that_went_on_waiting_does_not_use_up_the_time_limit_for_errors() {
    let (local, dynamo) = target_with_table().await;
    let throttled_long =
        (1..=6).fold(Faults::default(), |faults, call| faults.on(GetItem, call, Fault::Throttle));
    local.set_faults(throttled_long.on(GetItem, 7, Fault::Error));
    let dynamo = dynamo.with_retry_policy(RetryPolicy { failing: Duration::from_millis(10), ..ENDLESS });
    assert_eq!(dynamo.get(TABLE, &numbered(1), Consistency::Strong).await.unwrap(), None);
    assert_eq!(dynamo.retry_counts().failed, 1);
}
