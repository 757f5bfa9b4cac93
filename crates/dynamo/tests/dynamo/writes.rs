//! Batches: nothing is dropped, and nothing is retried that cannot succeed.

use std::collections::BTreeMap;

use dynaport_dynamo::{BulkOptions, BulkWriter, RetryCounts, Settled};
use dynaport_local::Operation::{BatchGetItem, BatchWriteItem};
use dynaport_local::{Conditions, Fault, Faults, ManualClock, Model};

use crate::support::*;

#[tokio::test]
async fn of_several_writes_to_one_key_the_last_wins() {
    let (_local, dynamo) = target_with_table().await;
    let writes = [
        put(key("x", "y"), "first"),
        put(key("gone", "#"), "first"),
        delete(key("x", "y")),
        put(key("y", "x"), "mirrored"),
        put(key("x", "y"), "last"),
        delete(key("gone", "#")),
    ];
    dynamo.write_all(&writes).await.unwrap();
    let expected = [(key("x", "y"), "last".into()), (key("y", "x"), "mirrored".into())];
    assert_eq!(values(&dynamo).await, BTreeMap::from(expected));
}

#[tokio::test]
async fn only_what_was_left_unprocessed_is_sent_again() {
    let (local, dynamo) = target_with_table().await;
    local.set_faults(Faults::default().on(BatchWriteItem, 1, Fault::Unprocessed(10)).on(
        BatchWriteItem,
        2,
        Fault::Unprocessed(10),
    ));
    dynamo.write_all(&Vec::from_iter((0..25).map(|number| put(numbered(number), "v")))).await.unwrap();

    assert_eq!(values(&dynamo).await.len(), 25);
    let counters = local.counters();
    assert_eq!((counters.items_written, counters.requests_of(BatchWriteItem)), (25, 3));
}

#[tokio::test]
async fn throttles_and_server_errors_are_retried_and_final_errors_are_not() {
    let (local, dynamo) = target_with_table().await;
    let script = [
        Fault::Throttle,
        Fault::refuse("ThrottlingException", "slow down"),
        Fault::refuse("RequestLimitExceeded", "slow down"),
        Fault::refuse("TransactionConflictException", "busy"),
        Fault::Error,
        Fault::LoseReply,
    ];
    let faults = (1..)
        .zip(script)
        .fold(Faults::default(), |faults, (call, fault)| faults.on(BatchWriteItem, call, fault));
    local.set_faults(faults);
    dynamo.write_all([&put(numbered(1), "v")]).await.unwrap();
    assert_eq!(dynamo.retry_counts(), RetryCounts { throttled: 3, failed: 3 });

    for code in ["AccessDeniedException", "ResourceNotFoundException", "ValidationException"] {
        local.set_faults(Faults::default().on(BatchWriteItem, 1, Fault::refuse(code, "no")));
        let error = dynamo.write_all([&put(numbered(2), "v")]).await.unwrap_err();
        assert_eq!(error.to_string(), format!("BatchWriteItem on things failed: {code}: no"));
    }
    assert_eq!(values(&dynamo).await.len(), 1);
}

#[tokio::test]
async fn keys_left_unprocessed_are_not_taken_for_missing_items() {
    let (local, dynamo) = target_with_table().await;
    dynamo.write_all(&Vec::from_iter((0..150).map(|number| put(numbered(number), "v")))).await.unwrap();
    local.set_faults(Faults::default().on(BatchGetItem, 1, Fault::Unprocessed(40)).on(
        BatchGetItem,
        2,
        Fault::LoseReply,
    ));
    let keys: Vec<_> = (0..160).chain(0..10).map(numbered).collect();
    assert_eq!(dynamo.get_all(TABLE, &keys).await.unwrap().len(), 150);
}

#[tokio::test]
async fn a_refused_item_takes_no_other_with_it() {
    let (_local, dynamo) = target_with_table().await;
    let too_large = "x".repeat(401 * 1024);
    let mut writer = BulkWriter::new(&dynamo, BulkOptions { concurrency: 2, shuffle_length: 100, seed: 1 });
    for number in 0..60 {
        let first = Vec::from_iter((number == 20).then(|| put(key("part", "#"), &too_large)));
        writer.push(number, first, put(numbered(number), if number == 7 { &too_large } else { "v" }));
    }
    writer.flush();
    let mut refusals = BTreeMap::new();
    while writer.dispatch() {
        for Settled { ticket, refusal } in writer.settled().await.unwrap() {
            assert!(refusals.insert(ticket, refusal).is_none(), "{ticket} was settled twice");
        }
    }

    assert_eq!(refusals.len(), 60);
    refusals.retain(|_, refusal| refusal.is_some());
    assert_eq!(Vec::from_iter(refusals.into_keys()), [7, 20]);
    let written = (0..60).filter(|number| ![7, 20].contains(number)).map(numbered);
    assert!(values(&dynamo).await.into_keys().eq(written));
}

#[tokio::test]
async fn a_hot_key_holds_back_no_other_and_is_only_probed() {
    let (local, dynamo) = target_with_table().await;
    // The clock stands still, so each partition takes 301 writes and no more.
    let (model, clock) = (Some(Model::Classic), ManualClock::default().clock());
    let conditions =
        Conditions { model, clock, partitions: 10_000, write_capacity: 10_000, ..Conditions::default() };
    local.set_conditions(conditions).unwrap();
    let mut writer = BulkWriter::new(&dynamo, BulkOptions { concurrency: 2, shuffle_length: 100, seed: 1 });
    let hot = (0..1000).map(|number| (false, numbered(number)));
    let mut writes = hot.chain((0..500).map(|number| (true, key(&format!("cool {number}"), "#")))).peekable();
    let mut cool_ones = 0;
    while cool_ones < 500 {
        while let Some((is_cool, key)) = writes.next_if(|_| writer.has_room()) {
            writer.push(is_cool, Vec::new(), put(key, "v"));
        }
        writer.dispatch();
        cool_ones += writer.settled().await.unwrap().iter().filter(|settled| settled.ticket).count();
    }
    assert_eq!(values(&dynamo).await.len(), 801);
    assert!(local.counters().throttled < 300, "{:?}", local.counters());
    assert_eq!(writer.report().1.unwrap().to_string(), "throttled: a hot key in things");
}
