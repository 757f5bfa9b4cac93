use std::collections::HashSet;
use std::future::pending;
use std::time::Duration;

use bson::rawdoc;
use dynaport_buffer::{Buffer, Depth, Drain, DrainTotals, Error, Redis};
use dynaport_local::{Fault, Faults, Local, Operation};
use dynaport_store::{Doc, DocBuf, Modification, Namespace, Query};
use futures::future::try_join_all;

use crate::support::*;

const SHORT_HOLD: Duration = Duration::from_millis(300);

#[tokio::test]
async fn several_drains_share_the_work_and_write_each_document_once() {
    let setup = Setup::new().await;
    setup.buffer.push(posts(0..300)).await.unwrap();
    assert!(setup.stored().await.is_empty());

    let drains =
        [(); 3].map(|()| setup.drain().with_window(8).with_hold(Duration::from_secs(600)).until_empty());
    let tallies = try_join_all(drains.iter().map(|drain| drain.run(pending()))).await.unwrap();
    assert!(tallies.iter().all(|totals| totals.written > 0 && totals.repeated == 0), "{tallies:?}");
    assert_eq!(tallies.iter().map(|totals| totals.written).sum::<u64>(), 300);
    assert_eq!(setup.stored().await, posts(0..300));
    assert_eq!(setup.depth().await, Depth::default());
}

#[tokio::test]
async fn the_first_writes_are_drawn_from_all_of_the_buffer_and_a_stop_gives_the_rest_back() {
    let setup = Setup::new().await;
    setup.buffer.push(posts(0..2000)).await.unwrap();
    let drain = setup.drain().with_window(16);
    let mut totals = drain.tally();
    let totals =
        drain.run(async { drop(totals.wait_for(|totals| totals.written >= 60).await) }).await.unwrap();

    // In the order of arrival they would be one user's. Sixty draws miss half of twenty once in 10^12.
    let stored = setup.stored().await;
    let users: HashSet<_> = stored.iter().map(|post| post.get("user").unwrap().as_bytes()).collect();
    assert!(users.len() > 10, "{} users", users.len());
    assert_eq!(setup.depth().await.unwritten(), 2000 - totals.written);
}

#[tokio::test]
async fn a_drain_that_dies_among_throttled_writes_loses_nothing() {
    let setup = Setup::new().await;
    setup.buffer.push(posts(0..20)).await.unwrap();
    setup.local.set_faults(Faults::default().starting_at(Operation::TransactWriteItems, 1, Fault::Throttle));
    let doomed = setup.drain().with_window(5).with_hold(SHORT_HOLD);
    tokio::select! {
        _ = doomed.run(pending()) => unreachable!(),
        () = until(async || setup.local.counters().faults_injected > 10) => {}
    }
    assert_eq!(setup.depth().await.unwritten(), 20);
    setup.local.set_faults(Faults::default());
    setup.empty().await;
    assert_eq!(setup.stored().await, posts(0..20));
}

#[tokio::test]
async fn throttling_errors_and_lost_replies_lose_nothing() {
    let setup = Setup::new().await;
    setup.buffer.push(posts(0..150)).await.unwrap();
    setup.local.set_faults("throttle=0.1,error=0.05,lost=0.1,seed=3".parse().unwrap());
    let totals = setup.drain().with_hold(SHORT_HOLD).until_empty().run(pending()).await.unwrap();
    assert!(setup.local.counters().faults_injected > 10);
    assert_eq!((totals.dead, setup.stored().await), (0, posts(0..150)));
}

#[tokio::test]
async fn a_running_drain_finds_a_new_buffer_and_outlives_a_restart_of_valkey() {
    let Setup { mut valkey, store, redis, posts: collection, buffer, .. } = Setup::new().await;
    let drain = Drain::new(&redis, &store).with_window(4).with_hold(SHORT_HOLD);
    let mut totals = drain.tally();
    let events = async {
        buffer.push(posts(0..200)).await.unwrap();
        totals.wait_for(|totals| totals.written >= 30).await.unwrap();
        valkey.kill();
        assert!(buffer.backlog().depth().await.is_err());
        valkey.restart();
        until(async || buffer.backlog().depth().await.is_ok_and(|depth| depth == Depth::default())).await;
    };
    drain.run(events).await.unwrap();
    assert_eq!(collection.count(Query::default()).await.unwrap(), 200);
}

#[tokio::test]
async fn a_second_sending_adds_nothing_and_undoes_no_edit() {
    let setup = Setup::new().await;
    setup.buffer.push(posts(0..3)).await.unwrap();
    setup.empty().await;
    let edit = Modification::new(rawdoc! {"$set": {"text": "edited"}});
    setup.posts.update_one(Query::matching(rawdoc! {"user": 0, "number": 2}), edit).await.unwrap();
    let edited = setup.stored().await;

    setup.buffer.push(posts(0..3)).await.unwrap();
    assert_eq!(setup.empty().await, DrainTotals { written: 0, repeated: 2, dead: 1 });
    assert_eq!(setup.stored().await, edited);
    let letters = setup.buffer.backlog().dead_letters(10).await.unwrap();
    assert!(letters[0].bson == post(2).as_bytes() && letters[0].cause.contains("E11000"), "{letters:?}");
}

#[tokio::test]
async fn what_can_never_be_written_is_kept_with_its_cause_and_holds_up_nothing() {
    let setup = Setup::new().await;
    let members = [
        (b"\xFF junk".to_vec(), "not BSON"),
        (Vec::new(), "not BSON"),
        (rawdoc! {"user": 1}.into_bytes(), "no `_id`"),
        (rawdoc! {"_id": 99, "user": [1]}.into_bytes(), "array"),
    ];
    members.iter().for_each(|(member, _)| setup.operate(redis::cmd("SADD").arg(WAITING).arg(member)));
    setup.buffer.push(posts(0..10)).await.unwrap();

    assert_eq!(setup.empty().await, DrainTotals { written: 10, repeated: 0, dead: 4 });
    assert_eq!(setup.depth().await, Depth { waiting: 0, taken: 0, dead: 4 });
    let letters = setup.buffer.backlog().dead_letters(10).await.unwrap();
    for (member, cause) in members {
        assert!(
            letters.iter().any(|letter| letter.bson == member && letter.cause.contains(cause)),
            "{letters:?}"
        );
    }
}

#[tokio::test]
async fn a_unique_index_made_later_is_enforced_and_its_victims_can_be_revived() {
    let setup = Setup::new().await;
    setup.buffer.push(posts(0..3)).await.unwrap();
    let index = rawdoc! {"name": "text", "key": {"text": 1}, "unique": true};
    setup.posts.create_indexes(vec![index.into()]).await.unwrap();
    assert_eq!(setup.empty().await, DrainTotals { written: 1, repeated: 0, dead: 2 });

    let name = DocBuf::from(rawdoc! {"index": "text"});
    setup.posts.drop_indexes(name.get("index").unwrap()).await.unwrap();
    assert_eq!(setup.buffer.backlog().revive().await.unwrap(), 2);
    setup.empty().await;
    assert_eq!((setup.stored().await, setup.depth().await), (posts(0..3), Depth::default()));
}

#[tokio::test]
async fn a_target_that_refuses_writes_makes_no_dead_letters() {
    let setup = Setup::new().await;
    setup.buffer.push(posts(0..5)).await.unwrap();
    let denial = Fault::refuse("AccessDeniedException", "Not allowed");
    setup.local.set_faults(Faults::default().starting_at(Operation::TransactWriteItems, 1, denial));
    let error = setup.drain().until_empty().run(pending()).await.unwrap_err();
    assert!(error.to_string().contains("AccessDenied"), "{error}");
    let depth = setup.depth().await;
    assert_eq!((depth.unwritten(), depth.dead), (5, 0));
}

#[tokio::test]
async fn another_target_prefix_or_selection_takes_nothing() {
    let setup = Setup::new().await;
    setup.buffer.push(posts(0..5)).await.unwrap();
    let elsewhere = open(&Local::in_memory().unwrap()).await;
    let wrong = Drain::new(&setup.redis, &elsewhere).until_empty().run(pending()).await;
    assert!(matches!(wrong, Err(Error::NoCollection(_))), "{wrong:?}");

    let staging = Redis::new(&setup.valkey.url(), &"staging.".parse().unwrap()).unwrap();
    assert!(staging.backlogs().await.unwrap().is_empty());

    let likes = setup.store.collection(Namespace::new("app", "likes"));
    setup.store.create(likes.namespace(), Doc::EMPTY).await.unwrap();
    Buffer::open(&setup.redis, &likes).await.unwrap().push(posts(0..2)).await.unwrap();
    let drain = setup.drain().only(|namespace| namespace.collection == "likes").until_empty();
    assert_eq!(drain.run(pending()).await.unwrap().written, 2);
    assert_eq!(setup.depth().await.waiting, 5);
}

#[tokio::test]
async fn a_document_that_was_deleted_is_not_delivered_again() {
    let setup = Setup::new().await;
    setup.buffer.push(posts(0..1)).await.unwrap();
    // Redis lets no drain free a slot, so this one ends between its insert and settling that.
    let settling = |change: &str| setup.operate(redis::cmd("ACL").arg(&["SETUSER", "default", change]));
    settling("-hdel");
    setup.drain().with_hold(SHORT_HOLD).until_empty().run(pending()).await.unwrap_err();
    settling("+hdel");
    assert_eq!((setup.stored().await, setup.depth().await.unwritten()), (posts(0..1), 1));

    setup.posts.delete_many(Query::default()).await.unwrap();
    assert_eq!(setup.empty().await, DrainTotals { written: 0, repeated: 1, dead: 0 });
    assert_eq!((setup.stored().await, setup.depth().await), (Vec::new(), Depth::default()));

    // A new push of the same bytes is a new insert.
    setup.buffer.push(posts(0..1)).await.unwrap();
    assert_eq!((setup.empty().await.written, setup.stored().await), (1, posts(0..1)));
}

#[tokio::test]
async fn a_write_that_lands_after_another_drain_has_made_it_inserts_nothing() {
    let setup = Setup::new().await;
    setup.buffer.push(posts(9..10)).await.unwrap();
    setup.empty().await;
    setup.buffer.push(posts(0..1)).await.unwrap();
    let late = Fault::Delay(Duration::from_secs(3));
    setup.local.set_faults(Faults::default().on(Operation::TransactWriteItems, 1, late));
    let (slow, before) = (setup.drain().until_empty(), setup.local.counters().faults_injected);
    let overtake = async {
        until(async || setup.local.counters().faults_injected > before).await;
        // Its hold runs out, as if it were frozen.
        setup.operate(redis::cmd("ZADD").arg("dynaport::taken:app.posts").arg(0).arg(post(0).as_bytes()));
        setup.empty().await;
        // The slot goes to another document, so the receipt no longer names the first.
        setup.buffer.push(posts(1..2)).await.unwrap();
        setup.empty().await;
        setup.posts.delete_many(Query::default()).await.unwrap();
    };
    let (slow, ()) = tokio::join!(slow.run(pending()), overtake);
    assert_eq!((slow.unwrap().dead, setup.stored().await), (0, Vec::new()));
}

#[tokio::test]
async fn receipts_do_not_pile_up_and_a_drain_may_go_without() {
    let setup = Setup::new().await;
    let receipts = setup.store.collection(Namespace::new("app", "posts.dynaport_receipts"));
    setup.buffer.push(posts(0..40)).await.unwrap();
    setup.drain().with_window(4).without_receipts().until_empty().run(pending()).await.unwrap();
    assert!(setup.local.counters().requests_of(Operation::PutItem) >= 40);
    assert!(receipts.table().await.unwrap().is_none());

    setup.buffer.push(posts(40..80)).await.unwrap();
    setup.drain().with_window(4).until_empty().run(pending()).await.unwrap();
    assert_eq!(setup.stored().await, posts(0..80));
    assert!((1..=4).contains(&receipts.count(Query::default()).await.unwrap()));
}
