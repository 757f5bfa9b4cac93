//! `export --format s3`: what its files load is a finished copy.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use aws_sdk_dynamodb::types::AttributeValue;
use bson::{Document, doc};
use dynaport_testkit::{Mongod, tool};
use serde_json::{Value, json};

use crate::support::*;

const POSTS: &str = "blog.posts";
const EXPORT: [&str; 3] = ["export", "--format", "s3"];

const PLAN: &str = "format = 1
    [[collection]]
    namespace = 'blog.posts'
    table = 'blog.posts'
    partition_key = ['user']
    sort_key = ['_id']
    [[collection.index]]
    name = 'popular'
    definition = '{key: {user: 1, likes: -1}}'
    storage = 'lsi'
    sort_key = [{ field = 'likes', descending = true }]
    [[collection.index]]
    name = 'liked'
    definition = '{key: {likes: 1}}'
    storage = 'gsi'
    partition_key = ['likes']";

/// Runs an export's script against the sandbox's endpoint, with `support/aws.py` for the AWS CLI.
fn import(sandbox: &Sandbox, failing_table: &str) -> Run {
    let stand_in = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/support/aws.py");
    sandbox.write("bin/aws", "#!/bin/sh\nexec \"$PYTHON\" \"$STAND_IN\" \"$@\"\n");
    fs::set_permissions(sandbox.path("bin/aws"), PermissionsExt::from_mode(0o755)).unwrap();
    (sandbox.program("/bin/sh").args(["dynaport-out/s3/import.sh", "bucket"]))
        .env("PATH", format!("{}:/usr/bin:/bin", sandbox.path("bin").display()))
        .env("PYTHON", tool("python").get_program())
        .envs([("STAND_IN", stand_in), ("FAILING_TABLE", failing_table), ("POLL_SECONDS", "0")])
        .finish()
}

fn items(folder: &Path) -> Vec<Value> {
    let objects = fs::read_dir(folder.join("items")).unwrap().map(|entry| File::open(entry.unwrap().path()));
    let text = String::from_iter(
        objects.map(|file| std::io::read_to_string(flate2::read::GzDecoder::new(file.unwrap())).unwrap()),
    );
    text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["Item"].take()).collect()
}

#[test]
fn the_script_loads_a_source_that_then_verifies_and_it_resumes_after_a_failure() {
    let post = |id: usize| bson(&format!("{{_id: {id}, user: 'u{}', likes: {id}, note: 'a\\nb'}}", id / 50));
    let mut posts = Vec::from_iter((0..200).map(post));
    posts.push(bson(&format!("{{_id: 200, user: 'long', likes: 0, text: '{}'}}", "x".repeat(500_000))));
    let sandbox = Sandbox::with(POSTS, &[&posts[..], &posts[..1]].concat(), &[]);
    sandbox.write("plan.toml", PLAN);

    let export = sandbox.run(&[&EXPORT[..], &["dump", "--plan", "plan.toml"]].concat());
    let export = export.warns("blog.posts has an LSI, which rules out ImportTable").json(3);
    let loads = Vec::from_iter(export["tables"].as_array().unwrap().iter().map(|table| &table["load"]));
    assert_eq!(loads, ["bulk_put", "import", "import"]);
    assert_eq!((sandbox.journal("rejects.jsonl").len(), sandbox.dynamo.tables().len()), (1, 0));
    let order = items(&sandbox.path("dynaport-out/s3/tables/blog.posts"));
    assert!(order.windows(2).filter(|pair| pair[0]["$pk"] != pair[1]["$pk"]).count() > 100);

    assert!(import(&sandbox, "blog.posts--side").exits(1).stderr.contains("ended as FAILED"));
    sandbox.run(&["verify", "dump"]).fails(2, &["nothing has been copied"]);
    import(&sandbox, "").exits(0);
    let report = sandbox.run(&["migrate", "dump"]).json(3);
    let (row, differences) = (&report["collections"][0], &report["differences"]["count"]);
    assert_eq!([&row["written"], &row["verified"], differences], [0, 201, 0]);
    assert_same(&sandbox.exported()[POSTS], &posts);
}

#[test]
fn a_target_gives_the_same_files_as_its_source() {
    let sandbox = Sandbox::new();
    let tables = |arguments: &[&str]| {
        let export = sandbox.run(&[&EXPORT[..], arguments].concat()).json(0);
        let tables = export["tables"].as_array().unwrap().iter().map(|table| {
            let folder = sandbox.path("dynaport-out/s3/tables").join(table["name"].as_str().unwrap());
            let mut items = items(&folder);
            for item in items.iter_mut().filter(|item| item["$pk"]["S"] == "collection") {
                let mut state: serde_json::Value =
                    serde_json::from_str(item["state"]["S"].as_str().unwrap()).unwrap();
                // Each copy has a random id.
                assert!(state["lifecycle"]["serving"]["origin"]["copied"]["id"].take().is_string());
                item["state"] = state;
            }
            items.sort_by_key(|item| [item["$pk"].to_string(), item["$sk"].to_string()]);
            (fs::read_to_string(folder.join("definition.json")).unwrap(), items)
        });
        Vec::from_iter(tables)
    };
    sandbox.run(&["copy", SAMPLE]).json(0);
    let (of_source, of_target) = (tables(&[SAMPLE]), tables(&[]));
    assert!(of_source.len() == 9 && of_source == of_target);
}

#[test]
fn sets_that_an_sdk_added_are_exported_and_no_load_begins_beside_a_catalog() {
    let sandbox = Sandbox::with(POSTS, &numbered(1), &[]);
    sandbox.run(&["copy", "dump"]).json(0);
    let sets = [AttributeValue::Ss(vec!["a".into()]), AttributeValue::Ns(vec!["1".into()])];
    sandbox.dynamo.put(POSTS, &sandbox.dynamo.items(POSTS)[0], [("sets", AttributeValue::L(sets.into()))]);
    sandbox.run(&EXPORT).json(0);
    let item = &items(&sandbox.path("dynaport-out/s3/tables/blog.posts"))[0];
    assert_eq!(item["sets"], json!({ "L": [{ "SS": ["a"] }, { "NS": ["1"] }] }));

    assert!(import(&sandbox, "").exits(1).stderr.contains("another --prefix"));
    sandbox.run(&["export", "--format", "dump", "dump"]).fails(2, &["takes no source"]);
}

#[test]
fn follow_takes_over_from_a_load_with_or_without_a_noted_position() {
    let (sandbox, server) = (Sandbox::new(), Mongod::replica_set(&[]));
    let (uri, posts) = (server.uri(), client(&server).database("blog").collection::<Document>("posts"));
    let post = |id: i32| doc! { "_id": id, "user": format!("u{id}"), "likes": id };
    block_on(posts.insert_many((0..10).map(post))).unwrap();
    sandbox.write("plan.toml", PLAN);

    for (id, prefix, exporting, following) in
        [(0, "a-", &["--follow"][..], &[][..]), (2, "b-", &[], &["--resync"])]
    {
        let run = |parts: &[&[&str]]| sandbox.command(&parts.concat()).args(["--prefix", prefix]).finish();
        run(&[&EXPORT, &[&uri, "--plan", "plan.toml"], exporting]).json(0);
        block_on(posts.delete_one(doc! { "_id": id })).unwrap();
        block_on(posts.update_one(doc! { "_id": id + 1 }, doc! { "$set": { "user": "moved" } })).unwrap();
        block_on(posts.insert_one(post(id + 10))).unwrap();
        import(&sandbox, "").exits(0);

        let followed = run(&[&["follow", &uri, "--once"], following]).json(0);
        assert_eq!(followed["events"], if following.is_empty() { 3 } else { 0 });
        run(&[&["cutover", &uri]]).json(0);
        run(&[&["export", "--format", "dump"]]).json(0);
        assert_same(&contents(sandbox.path("dynaport-out/dump"))[POSTS], &contents(&uri)[POSTS]);
    }
}

#[test]
fn documents_that_were_expiring_in_the_target_will_after_a_load_of_its_export() {
    let sandbox = Sandbox::with("app.a", &numbered(1), &[]);
    sandbox.run(&["migrate", "dump"]).json(0);
    sandbox.run(&EXPORT).json(0);
    let catalog = items(&sandbox.path("dynaport-out/s3/tables/dynaport-catalog"));
    let collection = catalog.iter().find(|item| item["$pk"]["S"] == "collection").unwrap();
    assert!(collection["state"]["S"].as_str().unwrap().contains(r#""expiry":"swept""#), "{collection}");
}
