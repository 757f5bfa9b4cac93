//! A target that is not empty: other people's tables, and earlier copies.

use dynaport_testkit::Mongod;

use crate::support::*;

const USERS: &str = "shop.users";

#[test]
fn a_foreign_table_is_never_touched() {
    for table in [USERS, "shop.users--side", "dynaport-catalog"] {
        let sandbox = Sandbox::with(USERS, &numbered(3), &[]);
        sandbox.dump("dump", "shop.orders", &numbered(3), &[]);
        let dynamo = &sandbox.dynamo;
        dynamo.create_foreign_table(table);
        dynamo.put(table, &Item::new(), [("$pk", text("theirs"))]);
        for arguments in [&["migrate", "dump"][..], &["migrate", "dump", "--start-over"]] {
            sandbox.run(arguments).fails(1, &[&format!("table {table} exists"), "--prefix"]);
        }
        assert_eq!(dynamo.tables(), [table]);

        sandbox.run(&["migrate", "dump", "--prefix", "new-"]).json(0);
        assert_eq!(dynamo.items(table), [Item::from([("$pk".into(), text("theirs"))])]);
    }
}

#[test]
fn a_table_that_was_replaced_since_the_copy_is_foreign() {
    let sandbox = Sandbox::with(USERS, &numbered(3), &[]);
    sandbox.run(&["migrate", "dump"]).json(0);
    block_on(sandbox.dynamo.sdk.delete_table().table_name(USERS).send()).unwrap();
    sandbox.dynamo.create_foreign_table(USERS);
    for arguments in
        [&["verify", "dump"][..], &["export", "--format", "dump"], &["copy", "dump", "--start-over"]]
    {
        sandbox.run(arguments).fails(1, &["dynaport did not create it"]);
    }
    assert_eq!(sandbox.dynamo.tables(), ["dynaport-catalog", USERS, "shop.users--side"]);
}

#[test]
fn running_again_leaves_later_writes_alone() {
    let sandbox = Sandbox::with(USERS, &numbered(3), &[]);
    sandbox.run(&["migrate", "dump"]).json(0);
    sandbox.dynamo.put(USERS, &sandbox.dynamo.item(USERS, "name", "n1"), [("name", text("edited"))]);
    let before = sandbox.dynamo.items(USERS);
    assert_eq!(sandbox.run(&["migrate", "dump"]).json(3)["collections"][0]["written"], 0);
    assert_eq!(sandbox.dynamo.items(USERS), before);
}

#[test]
fn another_source_needs_start_over_which_spares_other_collections() {
    let sandbox = Sandbox::with(USERS, &numbered(3), &[r#"{"name": "name", "key": {"name": 1}}"#]);
    sandbox.dump("dump", "shop.orders", &numbered(2), &[]);
    let newcomers = documents(&["{_id: 'new'}"]);
    sandbox.dump("other", USERS, &newcomers, &[]);
    sandbox.run(&["migrate", "dump"]).json(0);
    sandbox.run(&["migrate", "other"]).fails(2, &[USERS, "made from dump", "--start-over"]);
    assert_same(&sandbox.exported()[USERS], &numbered(3));

    // A source that cannot be read is no reason to delete anything.
    sandbox.write("cut/shop/users.bson", &newcomers[0][..8]);
    sandbox.run(&["migrate", "cut", "--start-over"]).fails(2, &["users.bson"]);
    assert_same(&sandbox.exported()[USERS], &numbered(3));

    sandbox.run(&["migrate", "other", "--start-over"]).json(0);
    let exported = sandbox.exported();
    assert_same(&exported[USERS], &newcomers);
    assert_same(&exported["shop.orders"], &numbered(2));
}

#[test]
fn a_live_collection_that_was_recreated_is_another_source() {
    let (sandbox, server) = (Sandbox::with(USERS, &numbered(3), &[]), Mongod::start());
    mongorestore(&server, &sandbox.path("dump"), &[]);
    sandbox.run(&["migrate", &server.uri()]).json(0);
    mongorestore(&server, &sandbox.path("dump"), &["--drop"]);
    sandbox.run(&["migrate", &server.uri()]).fails(2, &[USERS, "other documents"]);
}

#[test]
fn prefixes_keep_migrations_apart() {
    let sandbox = Sandbox::new();
    for (prefix, count) in [("a-", 1), ("b-", 2)] {
        sandbox.dump(prefix, USERS, &numbered(count), &[]);
        sandbox.run(&["migrate", prefix, "--prefix", prefix, "--start-over"]).json(0);
    }
    assert_eq!(["a-shop.users", "b-shop.users"].map(|table| sandbox.dynamo.items(table).len()), [1, 2]);
    sandbox.run(&["verify", "a-", "--prefix", "a-"]).json(0);
    sandbox.run(&["verify", "a-"]).fails(2, &["nothing has been copied", "--prefix"]);
}

#[test]
fn collections_can_come_one_at_a_time_even_if_they_differ_only_in_case() {
    for steps in [&["shop.*"][..], &["shop.users", "shop.Users"]] {
        // Two files could not be told apart where the file system ignores case.
        let (sandbox, server) = (Sandbox::new(), Mongod::start());
        for (folder, namespace, count) in [("a", USERS, 1), ("b", "shop.Users", 2), ("c", "blog.posts", 3)] {
            sandbox.dump(folder, namespace, &numbered(count), &[]);
            mongorestore(&server, &sandbox.path(folder), &[]);
        }
        for glob in steps {
            sandbox.run(&["migrate", &server.uri(), "--ns", glob]).json(0);
        }
        let status = sandbox.run(&["status"]).json(0);
        let tables =
            status["collections"].as_array().unwrap().iter().map(|row| row["table"].as_str().unwrap());
        let [upper, lower] = Vec::from_iter(tables)[..] else { panic!("{status}") };
        assert!(!upper.eq_ignore_ascii_case(lower));
        assert_eq!([upper, lower].map(|table| sandbox.dynamo.items(table).len()), [2, 1]);
    }
}
