use std::collections::HashMap;
use std::time::Duration;

use aws_sdk_dynamodb::error::SdkError;
use aws_sdk_dynamodb::operation::put_item::PutItemError;
use dynaport_local::Operation::{BatchGetItem, BatchWriteItem, ListTables, PutItem, TransactWriteItems};
use dynaport_local::{Conditions, Fault, Faults, Hold, ManualClock};

use crate::support::*;

on_both_transports! {
    a_script_gives_each_call_its_fault,
    unprocessed_writes_come_back_unwritten,
    unprocessed_keys_come_back_unread,
    a_token_makes_a_transaction_safe_to_resend,
    random_faults_follow_their_shares_and_their_seed,
    a_held_request_lands_after_its_sender_has_gone,
    a_share_of_requests_lands_late,
}

async fn a_script_gives_each_call_its_fault(db: &Db) {
    db.create("things").await;
    db.local.set_faults(
        Faults::default()
            .on(PutItem, 1, Fault::Throttle)
            .on(PutItem, 2, Fault::Error)
            .on(PutItem, 3, Fault::LoseReply)
            .starting_at(ListTables, 2, Fault::refuse("UnrecognizedClientException", "Who are you?")),
    );
    let put = |number| db.put("things", key(number)).send();

    let PutItemError::ProvisionedThroughputExceededException(throttled) =
        put(1).await.unwrap_err().into_service_error()
    else {
        panic!("not throttled");
    };
    assert_eq!(throttled.throttling_reasons()[0].reason(), Some("TableWriteKeyRangeThroughputExceeded"));
    assert!(throttled.throttling_reasons()[0].resource().unwrap().ends_with("table/things"));
    assert_eq!(put(2).await.unwrap_err().raw_response().unwrap().status().as_u16(), 500);
    assert!(matches!(put(3).await, Err(SdkError::DispatchFailure(_))));
    put(4).await.unwrap();
    assert_eq!(db.all("things", None).await, [key(3), key(4)]);

    db.client.list_tables().send().await.unwrap();
    for _ in 0..2 {
        assert_eq!(
            refusal(db.client.list_tables().send().await),
            "UnrecognizedClientException: Who are you?"
        );
    }
    let counters = db.local.counters();
    assert_eq!((counters.items_written, counters.faults_injected, counters.requests_of(PutItem)), (2, 5, 4));
}

async fn unprocessed_writes_come_back_unwritten(db: &Db) {
    db.create("Things").await;
    db.local.set_faults(Faults::default().starting_at(BatchWriteItem, 1, Fault::Unprocessed(10)));

    let mut left = db.batch("Things", &keys(25)).send().await.unwrap().unprocessed_items;
    let last_ten = Vec::from_iter((15..25).map(key).map(put_request));
    assert_eq!(left, Some(HashMap::from([("Things".to_owned(), last_ten)])));
    assert_eq!(db.all("Things", None).await, keys(15));

    left = db.client.batch_write_item().set_request_items(left).send().await.unwrap().unprocessed_items;
    assert_eq!(left.unwrap()["Things"].len(), 9);
    assert!(refusal(db.batch("Things", &keys(1)).send().await).starts_with("ProvisionedThroughputExceeded"));
    assert_invalid(&refusal(db.batch("Things", &keys(26)).send().await), "25");
    assert_eq!(db.local.counters().items_written, 16);
}

async fn unprocessed_keys_come_back_unread(db: &Db) {
    db.create("things").await;
    db.load("things", &keys(5)).await;
    db.local.set_faults(Faults::default().on(BatchGetItem, 1, Fault::Unprocessed(2)));
    let got = db.client.batch_get_item().request_items("things", wanted(&keys(5))).send().await.unwrap();
    assert_eq!(by_sort_key(got.responses().unwrap()["things"].clone()), keys(3));
    assert_eq!(got.unprocessed_keys().unwrap()["things"], wanted(&[key(3), key(4)]));
}

async fn a_token_makes_a_transaction_safe_to_resend(db: &Db) {
    db.create("things").await;
    db.local.set_faults(Faults::default().on(TransactWriteItems, 1, Fault::LoseReply));
    let send = |version: u8| {
        let put = transact_put("things", item(1, [("a", n(version)), ("b", n(0)), ("c", n(0))]));
        db.client.transact_write_items().client_request_token("once").transact_items(put).send()
    };
    send(1).await.unwrap_err();
    db.put("things", key(1)).send().await.unwrap();
    send(1).await.unwrap();
    assert_eq!(db.all("things", None).await, [key(1)]);
    assert!(refusal(send(2).await).starts_with("IdempotentParameterMismatchException"));
    assert_eq!(db.local.counters().items_written, 2);
}

async fn random_faults_follow_their_shares_and_their_seed(db: &Db) {
    db.create("things").await;
    let outcomes = async |spec: &str| {
        db.local.set_faults(spec.parse().unwrap());
        let mut outcomes = String::new();
        for _ in 0..100 {
            outcomes.push(match db.batch("things", &keys(2)).send().await {
                Ok(reply) if reply.unprocessed_items().unwrap().is_empty() => '.',
                Ok(_) => 'u',
                Err(SdkError::ServiceError(error)) if error.err().is_internal_server_error() => 'e',
                Err(SdkError::ServiceError(_)) => 't',
                Err(_) => 'l',
            });
        }
        outcomes
    };
    let spec = "throttle=0.2,unprocessed=0.2,error=0.2,lost=0.2,seed=7";
    let first = outcomes(spec).await;
    assert!(".uetl".chars().all(|kind| (10..=30).contains(&first.matches(kind).count())), "{first}");
    assert_eq!(outcomes(spec).await, first);
    assert_ne!(outcomes(&spec.replace('7', "8")).await, first);

    for (spec, reads_succeed) in [("error=1", true), ("error=1,reads=true", false)] {
        db.local.set_faults(spec.parse().unwrap());
        assert_eq!(db.client.scan().table_name("things").send().await.is_ok(), reads_succeed);
        db.client.describe_table().table_name("things").send().await.unwrap();
    }
}

async fn a_held_request_lands_after_its_sender_has_gone(db: &Db) {
    db.create("things").await;
    db.create("others").await;
    let hold = Hold::default();
    db.local.set_faults(Faults::default().on(PutItem, 1, Fault::Hold(hold.clone())).in_table("things"));
    db.put("others", key(1)).send().await.unwrap();

    let [stale, newer] = ["stale", "newer"].map(|value| item(1, [("v", s(value))]));
    let sender = tokio::spawn(db.put("things", stale.clone()).send());
    hold.wait_for(1).await;
    sender.abort();
    assert!(sender.await.unwrap_err().is_cancelled());
    db.put("things", newer.clone()).send().await.unwrap();
    assert_eq!(db.get("things", key(1)).await, Some(newer));

    hold.release().await;
    assert_eq!((db.get("things", key(1)).await, hold.arrived()), (Some(stale), 1));
}

#[tokio::test]
async fn each_connection_has_its_own_faults() {
    let db = Db::in_process();
    db.create("things").await;
    let other = client_of(&db.local.connect());
    db.local.set_faults(Faults::always(Fault::Error));
    db.put("things", key(1)).send().await.unwrap_err();
    other.put_item().table_name("things").set_item(Some(key(2))).send().await.unwrap();
    db.local.set_faults(Faults::default());
    assert_eq!(db.all("things", None).await, [key(2)]);
}

async fn a_share_of_requests_lands_late(db: &Db) {
    db.create("things").await;
    let time = ManualClock::default();
    db.local.set_conditions(Conditions { clock: time.clock(), ..Conditions::default() }).unwrap();
    db.local.set_faults("held=0.5,hold=1h,seed=7".parse().unwrap());

    let senders = Vec::from_iter(keys(40).into_iter().map(|key| tokio::spawn(db.put("things", key).send())));
    until(|| db.local.counters().items_written + db.local.counters().faults_injected == 40).await;
    senders.iter().for_each(|sender| sender.abort());
    assert!((10..=30).contains(&db.all("things", None).await.len()));

    time.advance(Duration::from_secs(3600));
    until(|| db.local.counters().items_written == 40).await;
}
