//! `rekey`. The history checker has the races.

use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{scope, sleep};
use std::time::Duration;

use aws_sdk_dynamodb::types::AttributeValue;
use bson::{Document, doc};
use dynaport_local::{Fault, Faults, Hold, Operation};
use futures::{StreamExt, TryStreamExt};
use mongodb::{Client, Collection};
use serde_json::json;

use crate::support::{Finish, Gateway, Sandbox, block_on, signal, text, wait_until};

const BY_USER: &str = "format = 2
[[collection]]
namespace = 'app.posts'
table = 'app.posts'
partition_key = ['user']
sort_key = ['_id']";
const REKEY: [&str; 3] = ["rekey", "--plan", "new.toml"];

fn posts(client: &Client) -> Collection<Document> {
    client.database("app").collection("posts")
}

fn all(posts: &Collection<Document>) -> Vec<Document> {
    block_on(async { posts.find(doc! {}).sort(doc! { "$natural": 1 }).await?.try_collect().await }).unwrap()
}

/// Its `_id`s are not in the order of insertion, and one document needs parts.
fn served(documents: i32) -> (Sandbox, Gateway, Collection<Document>) {
    let sandbox = Sandbox::new();
    sandbox.write("new.toml", BY_USER);
    let gateway = sandbox.serve(&[]);
    let client =
        block_on(Client::with_uri_str(format!("{}/?retryReads=false&retryWrites=false", gateway.uri)))
            .unwrap();
    let index = doc! { "createIndexes": "posts", "indexes": [{ "key": { "slug": 1 }, "name": "slug", "unique": true }] };
    block_on(client.database("app").run_command(index)).unwrap();
    let post = |n: i32| doc! { "_id": n * 7 % documents, "user": n % 5, "slug": n, "likes": 0, "text": "x".repeat(if n == 1 { 500_000 } else { 9 }) };
    block_on(posts(&client).insert_many((0..documents).map(post))).unwrap();
    (sandbox, gateway, posts(&client))
}

#[test]
fn documents_order_cursors_and_streams_carry_across_and_an_abort_keeps_every_write() {
    let (sandbox, _gateway, posts) = served(30);
    let (before, tables) = (all(&posts), sandbox.dynamo.tables());
    let mut cursor = block_on(posts.find(doc! {}).sort(doc! { "$natural": 1 }).batch_size(2)).unwrap();
    let mut changes = block_on(posts.watch()).unwrap();
    let first = block_on(cursor.try_next()).unwrap();

    let result = sandbox.run(&REKEY).json(0);
    assert_eq!(result["collections"][0]["table"], "app.posts-k2");
    assert_eq!(sandbox.dynamo.items("app.posts-k2").len(), 30);
    assert_eq!(sandbox.run(&["status"]).json(0)["rekeys"][0]["step"], "switched");
    assert_eq!(all(&posts), before);
    assert_eq!(
        Vec::from_iter(first.into_iter().chain(block_on(cursor.try_collect::<Vec<_>>()).unwrap())),
        before
    );
    assert!(block_on(posts.insert_one(doc! { "slug": 3 })).unwrap_err().to_string().contains("E11000"));
    block_on(posts.update_many(doc! { "user": 1 }, doc! { "$set": { "user": 9 }, "$inc": { "slug": 100 } }))
        .unwrap();
    block_on(posts.delete_many(doc! { "user": 2 })).unwrap();
    block_on(posts.insert_one(doc! { "_id": "new", "user": 2, "slug": 1 })).unwrap();
    let events: Vec<_> = block_on(changes.by_ref().take(13).try_collect()).unwrap();
    assert_eq!(events[12].document_key, Some(doc! { "_id": "new" }));
    sandbox.run(&["repair", "--dry-run"]).json(0);

    let after = all(&posts);
    sandbox.run(&["rekey", "--abort"]).json(0);
    assert_eq!((all(&posts), sandbox.dynamo.tables()), (after, tables));
    sandbox.run(&["repair", "--dry-run"]).json(0);
    sandbox.run(&["rekey", "--abort"]).fails(2, &["no re-key"]);
}

#[test]
fn no_write_fails_or_is_lost_while_it_is_killed_and_frozen() {
    let (sandbox, _gateway, posts) = served(100);
    let second = sandbox.serve(&[]);
    let (is_over, others) = (AtomicBool::new(false), self::posts(&second.client()));
    let write = |posts: &Collection<Document>, is_multi: bool| {
        let like = |n: i32| match is_multi {
            true => block_on(posts.update_many(doc! { "user": n % 5 }, doc! { "$inc": { "likes": 1 } })),
            false => block_on(posts.update_one(doc! { "slug": 2 + n % 98 }, doc! { "$inc": { "likes": 1 } })),
        };
        let counts =
            (0..).take_while(|_| !is_over.load(Relaxed)).map(|n| like(2 + n * 5).unwrap().modified_count);
        counts.inspect(|count| assert_eq!(*count, if is_multi { 20 } else { 1 })).sum::<u64>()
    };
    let local = &sandbox.dynamo.local;
    let liked = scope(|scope| {
        let writers = [scope.spawn(|| write(&posts, false)), scope.spawn(|| write(&others, true))];
        let rekeyed = scope.spawn(|| {
            let scans = local.counters().requests_of(Operation::Scan);
            assert!(
                sandbox
                    .command(&REKEY)
                    .kill_when(|| local.counters().requests_of(Operation::Scan) > scans + 2)
            );
            let mut child = sandbox
                .command(&[&REKEY[..], &["--lease", "1s"]].concat())
                .stdout(Stdio::null())
                .spawn()
                .unwrap();
            let is_switching = |item: &crate::support::Item| {
                item.get("state").is_some_and(|state| state.as_s().unwrap().contains("switching"))
            };
            wait_until(|| {
                sandbox.dynamo.items("dynaport-catalog").iter().any(is_switching)
                    || child.try_wait().unwrap().is_some()
            });
            if child.try_wait().unwrap().is_none() {
                signal(&child, "STOP");
                wait_until(|| !sandbox.dynamo.items("dynaport-catalog").iter().any(is_switching));
                signal(&child, "CONT");
            }
            assert!(child.wait().unwrap().success());
            sandbox.run(&["rekey", "--finish"]).json(0);
        });
        let rekeyed = rekeyed.join();
        is_over.store(true, Relaxed);
        rekeyed.unwrap();
        writers.map(|writer| writer.join().unwrap())
    });
    assert_eq!(
        all(&posts).iter().map(|post| post.get_i32("likes").unwrap() as u64).sum::<u64>(),
        liked[0] + liked[1]
    );
    assert!(!sandbox.dynamo.tables().contains(&"app.posts".into()));
    sandbox.run(&["repair", "--dry-run"]).json(0);
}

#[test]
fn a_document_that_does_not_fit_is_named_and_stops_only_the_rekey() {
    let (sandbox, _gateway, posts) = served(10);
    let (odd, tables) = (doc! { "_id": "odd", "user": [1, 2] }, sandbox.dynamo.tables());
    block_on(posts.insert_one(&odd)).unwrap();
    let trial = sandbox.run(&[&REKEY[..], &["--dry-run"]].concat()).json(3);
    assert_eq!((&trial["unfit"]["count"], &trial["collections"][0]["documents"]), (&1.into(), &10.into()));
    assert_eq!(sandbox.journal("rekey/unfit.jsonl")[0]["id"], r#""odd""#);
    assert!(sandbox.path("dynaport-out/rekey/rehearsal.html").exists());
    assert_eq!(sandbox.dynamo.tables(), tables);
    block_on(posts.delete_one(doc! { "_id": "odd" })).unwrap();

    // It arrives during the verification.
    let hold = Hold::default();
    let held =
        Faults::default().starting_at(Operation::Scan, 1, Fault::Hold(hold.clone())).in_table("app.posts-k2");
    sandbox.dynamo.local.set_faults(held);
    scope(|scope| {
        let rekey = scope.spawn(|| sandbox.run(&REKEY));
        wait_until(|| hold.arrived() >= 1);
        block_on(posts.insert_one(&odd)).unwrap();
        block_on(hold.release());
        rekey.join().unwrap().fails(3, &[r#""odd""#, "array"]);
    });
    assert_eq!(sandbox.run(&["status"]).json(0)["rekeys"][0]["step"], "stopped");
    sandbox.run(&["rekey", "--finish"]).fails(2, &["has not switched"]);
    block_on(posts.update_one(doc! { "_id": "odd" }, doc! { "$set": { "user": 1 } })).unwrap();
    sandbox.run(&["rekey"]).json(0);
    assert_eq!(block_on(posts.count_documents(doc! { "user": 1 })).unwrap(), 3);
}

#[test]
fn an_sdks_writes_are_followed_until_the_switch_and_noticed_after_it() {
    let (sandbox, _gateway, posts) = served(10);
    let edit = |likes: &str| {
        let items = sandbox.dynamo.items("app.posts");
        let item = items.iter().find(|item| item["slug"] == AttributeValue::N("3".into())).unwrap();
        sandbox.dynamo.put(
            "app.posts",
            item,
            [("likes", AttributeValue::N(likes.into())), ("$rev", text(likes))],
        );
    };
    // The last pass begins once the first has read the old table.
    let hold = Hold::default();
    let held = Faults::default()
        .starting_at(Operation::Scan, 1, Fault::Hold(hold.clone()))
        .in_table("app.posts-k2--side");
    sandbox.dynamo.local.set_faults(held);
    scope(|scope| {
        let rekey = scope.spawn(|| sandbox.run(&REKEY));
        wait_until(|| hold.arrived() >= 2);
        sleep(Duration::from_millis(500));
        edit("7");
        block_on(hold.release());
        rekey.join().unwrap().json(0);
    });
    assert_eq!(block_on(posts.count_documents(doc! { "likes": 7 })).unwrap(), 1);
    sleep(Duration::from_secs(2));
    edit("8");
    sandbox.run(&["rekey", "--finish"]).fails(2, &["has been written since"]);
    sandbox.run(&["rekey", "--finish", "--discard-writes"]).json(0);
}

#[test]
fn dropping_the_index_that_a_key_rests_on_ends_its_constraint() {
    let index = r#"{"v": 2, "key": {"email": 1}, "name": "email_1", "unique": true}"#;
    let sandbox = Sandbox::with("app.users", &crate::support::documents(&["{_id: 1, email: 'a'}"]), &[index]);
    let plan = "format = 2\n[[collection]]\nnamespace = 'app.users'\ntable = 'app.users'\npartition_key = ['email']\n\
        [[collection.index]]\nname = 'email_1'\ndefinition = '{\"key\": {\"email\": 1}, \"unique\": true}'\nstorage = 'key'";
    sandbox.write("plan.toml", plan);
    sandbox.run(&["migrate", "dump", "--plan", "plan.toml"]).json(0);
    let gateway = sandbox.serve(&[]);
    let users = gateway.client().database("app").collection::<Document>("users");
    block_on(users.insert_one(doc! { "email": "a" })).unwrap_err();
    block_on(posts(&gateway.client()).insert_one(doc! {})).unwrap();
    let before = jiff::Timestamp::now().to_string();
    block_on(users.drop_index("email_1")).unwrap();
    block_on(users.insert_one(doc! { "email": "a" })).unwrap();
    assert_eq!(block_on(users.count_documents(doc! { "email": "a" })).unwrap(), 2);

    // Its backups stay until someone says otherwise, and then the rest can still be restored.
    sandbox.run(&["rekey", "--finish"]).json(0);
    assert!(!sandbox.dynamo.tables().contains(&"app.users".into()));
    let restored = sandbox.run(&["restore", "--to", &before, "--prefix", "r."]).json(3);
    assert_eq!((&restored["lost"], &restored["collections"]), (&json!(["app.users"]), &json!(["app.posts"])));
    let chosen = sandbox.run(&["restore", "--to", &before, "--prefix", "s.", "--ns", "app.posts"]).json(0);
    assert_eq!(chosen["collections"], json!(["app.posts"]));
}

#[test]
fn it_adds_no_constraint_that_the_application_lacks() {
    let (sandbox, _gateway, posts) = served(5);
    let by_slug = "format = 2\n[[collection]]\nnamespace = 'app.posts'\ntable = 'app.posts'\npartition_key = ['slug']\n\
        [[collection.index]]\nname = 'slug'\ndefinition = '{\"key\": {\"slug\": 1}, \"unique\": true}'\nstorage = 'key'";
    sandbox.write("new.toml", by_slug);
    let repeat = || block_on(posts.insert_one(doc! { "slug": 3 }));
    sandbox.run(&REKEY).json(0);
    block_on(posts.drop_index("slug")).unwrap();
    assert!(sandbox.run(&["rekey", "--finish"]).exits(0).stderr.contains("re-key once more"));
    repeat().unwrap_err();
    sandbox.run(&["rekey"]).json(0);
    repeat().unwrap();

    // The plan is now older than the indexes.
    sandbox.run(&["rekey", "--finish"]).json(0);
    assert_eq!(sandbox.run(&REKEY).json(0)["unchanged"], json!(["app.posts"]));
    repeat().unwrap();
}

#[test]
fn a_dropped_collection_does_not_block_the_way_back_of_the_others() {
    let sandbox = Sandbox::new();
    let gateway = sandbox.serve(&["--allow-drop"]);
    let collections = ["a", "b"].map(|name| gateway.client().database("app").collection::<Document>(name));
    collections.iter().for_each(|it| drop(block_on(it.insert_one(doc! { "user": 1 })).unwrap()));
    let second = BY_USER.replace("format = 2", "").replace("posts", "b");
    sandbox.write("new.toml", BY_USER.replace("posts", "a") + &second);
    sandbox.run(&REKEY).json(0);
    block_on(collections[0].drop()).unwrap();
    assert_eq!(sandbox.run(&["rekey", "--abort"]).json(0)["collections"][1]["table"], "app.b");
    assert_eq!(all(&collections[1]).len(), 1);
}

#[test]
fn the_ids_of_a_time_series_may_still_repeat() {
    let sandbox = Sandbox::new();
    let gateway = sandbox.serve(&[]);
    let client = gateway.client();
    block_on(
        client.database("app").run_command(doc! { "create": "posts", "timeseries": { "timeField": "at" } }),
    )
    .unwrap();
    let measure = |at| {
        block_on(
            posts(&client).insert_one(doc! { "_id": 1, "user": 1, "at": bson::DateTime::from_millis(at) }),
        )
    };
    measure(1).and(measure(2)).unwrap();
    sandbox.write("new.toml", BY_USER.replace("['_id']", "['at', '_id']"));
    sandbox.run(&REKEY).json(0);
    measure(3).unwrap();
}
