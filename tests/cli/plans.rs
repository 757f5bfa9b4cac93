//! Edited plans: honoured as an SDK sees it, refused if they cannot work, and never overwritten.

use std::collections::BTreeSet;

use dynaport_testkit::Mongod;

use crate::support::*;

const POSTS: &str = "blog.posts";
const MIGRATE: [&str; 4] = ["migrate", "dump", "--plan", "plan.toml"];

fn posts() -> Vec<Vec<u8>> {
    let post = |id: usize| {
        let (user, day, hour, likes) = (["ann", "bob"][id % 2], 1 + id / 6, 10 + id, id * 7 % 12 * 10);
        bson(&format!(
            "{{_id: 'p{id}', site: 'eu', user: '{user}', at: ISODate('2030-01-0{day}T{hour}:00:00Z'),
              likes: {likes}, body: 'text'}}"
        ))
    };
    (0..12).map(post).collect()
}

fn write_plan(sandbox: &Sandbox, settings: &str) {
    let heading = "format = 1\n[[collection]]\nnamespace = 'blog.posts'\ntable = 'blog.posts'";
    sandbox.write("plan.toml", format!("{heading}\n{settings}"));
}

#[track_caller]
fn migrated(settings: &str) -> Sandbox {
    let sandbox = Sandbox::with(POSTS, &posts(), &[]);
    write_plan(&sandbox, settings);
    sandbox.run(&MIGRATE).json(0);
    assert_same(&sandbox.exported()[POSTS], &posts());
    sandbox
}

/// The items under one partition key of the table or of an index, in DynamoDB's order.
fn query(sandbox: &Sandbox, index: Option<&str>, attribute: &str, key: &str) -> Vec<Item> {
    let query = (sandbox.dynamo.sdk.query().table_name(POSTS).set_index_name(index.map(String::from)))
        .key_condition_expression("#key = :key")
        .expression_attribute_names("#key", attribute)
        .expression_attribute_values(":key", text(key));
    block_on(query.send()).unwrap().items.unwrap()
}

fn texts<'a>(items: &'a [Item], attribute: &str) -> Vec<&'a str> {
    items.iter().map(|item| item[attribute].as_s().unwrap().as_str()).collect()
}

#[test]
fn a_composite_key_with_a_bucket_and_a_descending_part() {
    let sandbox = migrated(
        "partition_key = ['site', 'user', { field = 'at', bucket = 'day' }]
        sort_key = [{ field = 'at', descending = true }]",
    );
    let key = sandbox.dynamo.item(POSTS, "_id", "p6")["$pk"].as_s().unwrap().clone();
    assert!(key.starts_with("eu#ann#") && key.ends_with("2030-01-02"), "{key}");
    assert_eq!(texts(&query(&sandbox, None, "$pk", &key), "_id"), ["p10", "p8", "p6"]);
    assert_eq!(sandbox.dynamo.item("blog.posts--side", "$pk", "_id_#p6")["$owner_pk"], text(&key));
}

#[test]
fn shards_spread_one_value_and_the_id_index_can_be_left_out() {
    let sandbox = migrated("partition_key = ['site', { shards = 3 }]\nsort_key = ['at']\nindex_id = false");
    let items = sandbox.dynamo.items(POSTS);
    assert_eq!(BTreeSet::from_iter(texts(&items, "$pk")), BTreeSet::from(["eu#0", "eu#1", "eu#2"]));
    assert_eq!(sandbox.dynamo.items("blog.posts--side"), []);
}

#[test]
fn native_indexes_answer_in_order_with_their_projections() {
    let sandbox = migrated(
        "partition_key = ['user']
        sort_key = ['at']
        [[collection.index]]
        name = 'popular'
        definition = '{key: {user: 1, likes: -1}}'
        storage = 'lsi'
        sort_key = [{ field = 'likes', descending = true }]
        [[collection.index]]
        name = 'liked'
        definition = '{key: {site: 1, likes: 1}, partialFilterExpression: {likes: {$gte: 90}}}'
        storage = 'gsi'
        partition_key = ['site']
        sort_key = ['likes']
        projection = ['likes']",
    );
    let popular = query(&sandbox, Some("popular"), "$pk", "ann");
    assert_eq!(texts(&popular, "_id"), ["p10", "p8", "p6", "p4", "p2", "p0"]);
    assert_eq!(texts(&popular, "body"), ["text"; 6]);

    let liked = query(&sandbox, Some("liked"), "$pk_liked", "eu");
    assert_eq!(texts(&liked, "_id"), ["p3", "p10", "p5"]);
    assert!(liked.iter().all(|item| item.contains_key("likes") && !item.contains_key("body")));

    sandbox.dynamo.put(POSTS, &sandbox.dynamo.item(POSTS, "_id", "p3"), [("$pk_liked", text("us"))]);
    assert_eq!(sandbox.run(&["verify", "dump"]).json(3)["differences"]["first"][0]["field"], "$pk_liked");
}

#[test]
fn a_key_that_is_unique_only_in_the_plan_overwrites_nothing_even_from_a_live_server() {
    let users = ["{_id: 1, user: 'ann'}", "{_id: 2, user: 'ann'}", "{_id: 3, user: ['bob']}", "{_id: 4}"];
    let (sandbox, server) = (Sandbox::with(POSTS, &documents(&users), &[]), Mongod::start());
    mongorestore(&server, &sandbox.path("dump"), &[]);
    write_plan(
        &sandbox,
        "partition_key = ['user']
        [[collection.index]]
        name = 'user'
        definition = '{key: {user: 1}, unique: true}'
        storage = 'key'",
    );
    let report = sandbox.run(&["migrate", &server.uri(), "--plan", "plan.toml"]).json(3);
    let reason = |line: usize| report["rejects"]["first"][line]["reason"].as_str().unwrap();
    assert!(reason(0).contains("unique index `user`") && reason(1).contains("array"), "{report}");
    assert_same(&sandbox.exported()[POSTS], &documents(&[users[0], users[3]]));
}

#[test]
fn an_invalid_plan_is_refused_before_any_table() {
    let sandbox = Sandbox::with(POSTS, &posts(), &[]);
    sandbox.run(&MIGRATE).fails(2, &["cannot read plan.toml"]);
    let index =
        |settings| format!("partition_key = ['_id']\n[[collection.index]]\nname = 'by_user'\n{settings}");
    for (settings, words) in [
        ("partition_key = ['user'".into(), ["line 5", "]"]),
        ("partition_key = ['user']\nsortkey = ['at']".into(), ["line 6", "sortkey"]),
        ("partition_key = [{ field = 'at', bucket = 'week' }]".into(), ["line 5", "week"]),
        ("partition_key = []".into(), [POSTS, "partition_key"]),
        ("partition_key = [{ shards = 0 }]".into(), [POSTS, "shards"]),
        (
            index("definition = '{key: {user: 1}}'\nstorage = 'lsi'\nsort_key = ['user']"),
            ["by_user", "sort key"],
        ),
        (index("definition = '{key: {user: 1}, unique: true}'\nstorage = 'gsi'"), ["by_user", "unique"]),
    ] {
        write_plan(&sandbox, &settings);
        sandbox.run(&MIGRATE).fails(2, &[&["plan.toml"][..], &words].concat());
    }

    write_plan(&sandbox, "partition_key = ['_id']");
    sandbox.dump("dump", POSTS, &posts(), &[r#"{"name": "slug", "key": {"at": 1}, "unique": true}"#]);
    sandbox.dump("dump", "blog.drafts", &[], &[]);
    sandbox
        .run(&MIGRATE)
        .fails(2, &["leaves out the unique index `slug`", "blog.drafts: the plan has no such"]);
    assert_eq!(sandbox.dynamo.tables(), [""; 0]);
}

#[test]
fn the_catalogs_plan_wins_until_a_copy_starts_over() {
    let sandbox = migrated("partition_key = ['user']");
    sandbox.run(&MIGRATE).json(0);
    sandbox.run(&["migrate", "dump"]).json(0);
    write_plan(&sandbox, "partition_key = ['site']");
    sandbox.run(&MIGRATE).fails(2, &[POSTS, "plan.toml differs from the plan in the target's catalog"]);
    assert_eq!(query(&sandbox, None, "$pk", "ann").len(), 6);

    sandbox.run(&[&MIGRATE[..], &["--start-over"]].concat()).json(0);
    assert_eq!(["ann", "eu"].map(|key| query(&sandbox, None, "$pk", key).len()), [0, 12]);
}

#[test]
fn an_edited_plan_is_never_overwritten() {
    let sandbox = Sandbox::with(POSTS, &posts(), &[]);
    for _ in 0..2 {
        assert_eq!(sandbox.run(&["plan", "dump"]).json(0)["plan"], "dynaport-out/plan.toml");
    }
    assert!(sandbox.dynamo.local.counters().requests.is_empty());

    let edited =
        sandbox.read("dynaport-out/plan.toml").replace(r#"table = "blog.posts""#, r#"table = "posts""#);
    sandbox.write("dynaport-out/plan.toml", &edited);
    for command in ["plan", "migrate"] {
        let report = sandbox.run(&[command, "dump"]).warns("has your edits").json(0);
        assert_eq!(report["plan"], "dynaport-out/plan-2.toml");
    }
    sandbox.run(&["migrate", "dump", "--plan", "dynaport-out/plan.toml", "--start-over"]).json(0);
    assert_eq!(sandbox.dynamo.tables(), ["dynaport-catalog", "posts", "posts--side"]);
    assert_eq!(sandbox.read("dynaport-out/plan.toml"), edited);
}

#[test]
fn an_index_with_no_equivalent_is_a_warning_unless_it_is_unique() {
    let sami = r#"{"name": "near", "key": {"place": 1}, "collation": {"locale": "se"}}"#;
    let sandbox = Sandbox::with(POSTS, &posts(), &[&sami.replace("}}", r#"}, "unique": true}"#)]);
    sandbox.dump("dump", "blog.drafts", &posts(), &[]);
    assert_eq!(sandbox.run(&["plan", "dump"]).json(3)["blockers"].as_array().unwrap().len(), 1);
    sandbox.run(&["migrate", "dump"]).fails(3, &["no table was created", "index `near`"]);
    assert_eq!(sandbox.dynamo.tables(), [""; 0]);

    sandbox.dump("dump", POSTS, &posts(), &[sami]);
    sandbox.run(&["migrate", "dump"]).warns("index `near` is recorded but not built").json(0);
}
