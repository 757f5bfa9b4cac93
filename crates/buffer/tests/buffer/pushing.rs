use bson::rawdoc;
use dynaport_buffer::{Buffer, Depth, Error, Redis};
use dynaport_layout::names::Prefix;
use dynaport_store::{Doc, Namespace};
use dynaport_testkit::Valkey;

use crate::support::*;

#[tokio::test]
async fn the_cap_refuses_a_whole_push_until_a_drain_makes_room() {
    let setup = Setup::new().await;
    let buffer = setup.buffer.clone().with_cap(10);
    assert_eq!(buffer.push(posts(0..8)).await.unwrap(), 8);
    assert!(matches!(buffer.push(posts(8..11)).await, Err(Error::Full { .. })));
    assert_eq!(setup.depth().await, Depth { waiting: 8, taken: 0, dead: 0 });
    // What is there already takes no more room.
    assert_eq!(buffer.push(posts(0..10)).await.unwrap(), 2);
    assert_eq!(buffer.push(posts(0..10)).await.unwrap(), 0);

    setup.empty().await;
    assert_eq!(buffer.push(posts(10..20)).await.unwrap(), 10);
    assert!(matches!(buffer.push(posts(20..31)).await, Err(Error::InvalidDocument { position: 10, .. })));
}

#[tokio::test]
async fn a_redis_that_is_out_of_memory_pushes_back_but_still_drains() {
    let setup = Setup::new().await;
    setup.buffer.push(posts(0..20)).await.unwrap();
    setup.operate(redis::cmd("SADD").arg(WAITING).arg("junk"));
    setup.operate(redis::cmd("CONFIG").arg(&["SET", "maxmemory", "1"]));
    let error = setup.buffer.push(posts(20..21)).await.unwrap_err();
    assert!(matches!(error, Error::Full { .. }), "{error}");
    setup.empty().await;
    assert_eq!(setup.stored().await, posts(0..20));
    assert_eq!(setup.depth().await, Depth { waiting: 0, taken: 0, dead: 1 });
}

#[tokio::test]
async fn a_document_that_has_no_place_refuses_its_whole_push() {
    let setup = Setup::new().await;
    let large = rawdoc! {"text": "x".repeat(Buffer::MAX_DOCUMENT_BYTES)};
    for (document, cause) in
        [(rawdoc! {"user": [1, 2]}, "array"), (rawdoc! {"_id": []}, "_id"), (large, "limit")]
    {
        let message = setup.buffer.push([post(0), document]).await.unwrap_err().to_string();
        assert!(message.starts_with("document 1 ") && message.contains(cause), "{message}");
    }
    assert_eq!(setup.depth().await, Depth::default());
}

#[tokio::test]
async fn a_document_gets_its_id_before_it_is_buffered() {
    let setup = Setup::new().await;
    setup.buffer.push([rawdoc! {"user": 1, "number": 1}]).await.unwrap();
    assert_eq!(setup.empty().await.written, 1);
    assert!(setup.stored().await[0].get("_id").is_some());
}

#[tokio::test]
async fn a_collection_that_is_missing_or_has_another_unique_index_is_refused() {
    let setup = Setup::new().await;
    let users = setup.store.collection(Namespace::new("app", "users"));
    assert!(matches!(Buffer::open(&setup.redis, &users).await, Err(Error::NoCollection(_))));

    setup.store.create(users.namespace(), Doc::EMPTY).await.unwrap();
    users.create_indexes(vec![rawdoc! {"name": "city", "key": {"city": 1}}.into()]).await.unwrap();
    assert!(Buffer::open(&setup.redis, &users).await.is_ok());
    users
        .create_indexes(vec![rawdoc! {"name": "email", "key": {"email": 1}, "unique": true}.into()])
        .await
        .unwrap();
    let refusal = Buffer::open(&setup.redis, &users).await.err().unwrap();
    assert!(matches!(refusal, Error::UniqueIndex { index, .. } if index == "email"));
}

#[tokio::test]
async fn an_outage_is_an_error_and_the_first_push_after_it_gets_through() {
    let mut setup = Setup::new().await;
    setup.buffer.push(posts(0..1)).await.unwrap();
    setup.valkey.restart();
    setup.buffer.push(posts(1..2)).await.unwrap();
    setup.valkey.kill();
    assert!(matches!(setup.buffer.push(posts(9..10)).await, Err(Error::Unavailable { .. })));
    setup.valkey.restart();
    setup.buffer.push(posts(2..3)).await.unwrap();
    assert_eq!(setup.depth().await.waiting, 3);
}

#[tokio::test]
async fn a_password_is_used_and_never_shown() {
    let valkey = Valkey::start_with(&["--requirepass", "sesame"]);
    let with = |password: &str| {
        Redis::new(&valkey.url().replace("//", &format!("//:{password}@")), &Prefix::default()).unwrap()
    };
    assert!(with("sesame").backlogs().await.is_ok());
    let refused = with("secret").backlogs().await.err().unwrap();
    let invalid = Redis::new("http://:secret@127.0.0.1", &Prefix::default()).err().unwrap();
    assert!(!format!("{refused} {refused:?} {invalid} {invalid:?}").contains("secret"));
}

#[tokio::test]
async fn settings_that_can_lose_documents_are_named() {
    let risks = async |arguments| {
        let valkey = Valkey::start_with(arguments);
        Redis::new(&valkey.url(), &Prefix::default()).unwrap().risks().await.unwrap().len()
    };
    assert_eq!(risks(&[]).await, 0);
    assert_eq!(risks(&["--appendonly", "no", "--maxmemory-policy", "allkeys-lru"]).await, 2);
}

#[tokio::test]
async fn a_redis_that_may_lose_documents_is_refused_unless_that_is_allowed() {
    let setup = Setup::new().await;
    for (setting, value) in [("appendonly", "no"), ("maxmemory-policy", "allkeys-lru")] {
        let valkey = Valkey::start_with(&[&format!("--{setting}"), value]);
        let redis = Redis::new(&valkey.url(), &Prefix::default()).unwrap();
        let refusal = Buffer::open(&redis, &setup.posts).await.err().unwrap();
        assert!(
            matches!(refusal, Error::Volatile { .. }) && refusal.to_string().contains(setting),
            "{refusal}"
        );
        let buffer = Buffer::open(&redis.allow_volatile(), &setup.posts).await.unwrap();
        assert_eq!(buffer.push(posts(0..1)).await.unwrap(), 1);
    }
}
