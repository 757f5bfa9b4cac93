//! What a real AWS account does and demands, put in by a proxy.

use std::time::{Duration, SystemTime};

use aws_sdk_dynamodb::types::PointInTimeRecoveryStatus;
use bson::{Document, doc};
use dynaport_testkit::Mongod;
use serde_json::Value;

use crate::support::{Finish, Proxy, SAMPLE, Sandbox, Verdict, block_on, client, numbered};

fn once(proxy: &Proxy, wanted: &'static str, verdict: Verdict) {
    let mut verdict = Some(verdict);
    proxy.set_rule(move |operation, request| {
        let is_it = operation == wanted && !request.to_string().contains("dynaport-");
        verdict.take_if(|_| is_it).unwrap_or(Verdict::Forward)
    });
}

#[test]
fn an_expired_token_a_stale_signature_a_408_and_a_silence_are_retried() {
    let mut sandbox = Sandbox::with("app.items", &numbered(3), &[]);
    let proxy = sandbox.proxied();
    let expired = || Verdict::Refuse(400, "ExpiredTokenException", "expired");
    once(&proxy, "BatchWriteItem", expired());
    sandbox.run(&["migrate", "dump"]).json(0);

    let gateway = sandbox.serve(&[]);
    let uri = format!("{}/?retryReads=false&retryWrites=false", gateway.uri);
    let items =
        block_on(mongodb::Client::with_uri_str(uri)).unwrap().database("app").collection::<Document>("items");
    let stale =
        Verdict::Refuse(400, "InvalidSignatureException", "Signature expired: it is now earlier than …");
    for verdict in
        [expired(), stale, Verdict::Refuse(408, "RequestTimeoutException", "late"), Verdict::NeverAnswer]
    {
        once(&proxy, "GetItem", verdict);
        // The limit is far above the first attempt's, and far below that of the HTTP client.
        let found = items.find_one(doc! { "_id": 1 }).max_time(Duration::from_secs(30));
        assert!(block_on(found).unwrap().is_some());
    }
}

#[test]
fn a_wrong_clock_and_a_full_account_are_named() {
    let mut sandbox = Sandbox::with("app.items", &numbered(3), &[]);
    let proxy = sandbox.proxied();
    proxy.set_rule(|_, _| Verdict::Refuse(400, "InvalidSignatureException", "Signature expired"));
    sandbox.run(&["status"]).fails(1, &["set its clock"]);
    proxy.set_rule(|operation, _| match operation {
        "CreateTable" => {
            Verdict::Refuse(400, "LimitExceededException", "There is a limit of 2500 tables per subscriber")
        }
        _ => Verdict::Forward,
    });
    sandbox.run(&["copy", "dump"]).fails(1, &["quota"]);
}

#[test]
fn every_table_has_backups_and_the_users_tags_and_key_and_from_the_cut_over_protection() {
    let (server, sandbox) = (Mongod::replica_set(&[]), Sandbox::new());
    block_on(client(&server).database("app").collection("items").insert_one(doc! { "_id": 1 })).unwrap();
    let (uri, key) = (server.uri(), "arn:aws:kms:us-east-1:000000000000:key/1");
    sandbox.run(&["migrate", &uri, "--follow", "--once", "--tag", "team=orders", "--kms-key", key]).json(0);
    let sdk = &sandbox.dynamo.sdk;
    let described =
        |table: &str| block_on(sdk.describe_table().table_name(table).send()).unwrap().table.unwrap();
    assert_ne!(described("app.items").deletion_protection_enabled, Some(true));
    sandbox.run(&["cutover", &uri, "--quiet-for", "0s"]).json(0);

    // This gateway is told nothing of the tags or the key.
    let gateway = sandbox.serve(&[]);
    block_on(gateway.client().database("app").collection("later").insert_one(doc! {})).unwrap();
    assert_eq!(sandbox.dynamo.tables().len(), 6);
    for table in sandbox.dynamo.tables() {
        let found = described(&table);
        assert_eq!(found.deletion_protection_enabled, Some(true), "{table}");
        assert_eq!(found.sse_description.unwrap().kms_master_key_arn.unwrap(), key, "{table}");
        let tags = block_on(sdk.list_tags_of_resource().set_resource_arn(found.table_arn).send()).unwrap();
        assert!(tags.tags().iter().any(|tag| (tag.key(), tag.value()) == ("team", "orders")), "{table}");
        let backups = block_on(sdk.describe_continuous_backups().table_name(&table).send()).unwrap();
        let recovery =
            backups.continuous_backups_description.unwrap().point_in_time_recovery_description.unwrap();
        assert_eq!(
            recovery.point_in_time_recovery_status,
            Some(PointInTimeRecoveryStatus::Enabled),
            "{table}"
        );
    }
}

fn policy(sandbox: &Sandbox, format: &str, options: &[&str]) -> Value {
    let arguments = [&["template", "--plan", "dynaport-out/plan.toml", "--format", format], options].concat();
    serde_json::from_str(&sandbox.bare(&arguments).finish().exits(0).stdout).unwrap()
}

#[test]
fn every_command_runs_under_the_generated_policies() {
    let (server, mut sandbox) = (Mongod::replica_set(&[]), Sandbox::new());
    let (source, uri) = (client(&server).database("app"), server.uri());
    block_on(source.collection("items").insert_many((0..20).map(|n| doc! { "_id": n, "n": n }))).unwrap();
    sandbox.bare(&["plan", &uri]).finish().exits(0);
    let (mut migrating, serving) = (policy(&sandbox, "iam", &[]), policy(&sandbox, "iam-serving", &[]));
    // A restore needs the policies of both prefixes.
    let restored = policy(&sandbox, "iam", &["--prefix", "again."]);
    migrating["Statement"].as_array_mut().unwrap().extend(restored["Statement"].as_array().unwrap().clone());

    let direct = sandbox.dynamo.url.clone();
    let for_gateways = sandbox.proxied();
    sandbox.dynamo.url = direct;
    let proxy = sandbox.proxied();
    proxy.enforce(migrating);
    for_gateways.enforce(serving);
    let run = |arguments: &[&str]| drop(sandbox.run(&[arguments, &["--emulator"]].concat()).json(0));
    let plan = ["--plan", "dynaport-out/plan.toml"];
    run(&[&["doctor", &uri, "--follow"], &plan[..]].concat());
    run(&[&["migrate", &uri, "--follow", "--once", "--warm-wcu", "5000"], &plan[..]].concat());
    block_on(source.collection("gained").insert_one(doc! {})).unwrap();
    run(&["follow", &uri, "--once"]);
    block_on(source.collection::<Document>("gained").drop()).unwrap();
    run(&["follow", &uri, "--once", "--allow-drop"]);
    run(&["verify", &uri]);
    run(&["cutover", &uri, "--quiet-for", "0s"]);

    sandbox.dynamo.url.clone_from(&for_gateways.url);
    let gateway = sandbox.serve(&["--allow-drop", "--emulator"]);
    sandbox.dynamo.url.clone_from(&proxy.url);
    let (driver, run) = (gateway.client(), |arguments: &[&str]| {
        drop(sandbox.run(&[arguments, &["--emulator"]].concat()).json(0))
    });
    block_on(async {
        let (app, mut session) = (driver.database("app"), driver.start_session().await?);
        let [items, later] = ["items", "later"].map(|name| app.collection::<Document>(name));
        later.insert_one(doc! {}).await?;
        app.run_command(doc! { "createIndexes": "items", "indexes": [{ "key": { "n": 1 }, "name": "n" }] })
            .await?;
        drop(items.watch().await?);
        session.start_transaction().await?;
        items.insert_many((100..250).map(|n| doc! { "_id": n })).session(&mut session).await?;
        session.commit_transaction().await?;
        later.drop().await
    })
    .unwrap();
    let before = jiff::Timestamp::try_from(SystemTime::now()).unwrap();
    run(&["follow", &uri, "--reverse", "--once"]);
    sandbox.write(
        "new.toml",
        "format = 2\n[[collection]]\nnamespace = 'app.items'\ntable = 'app.items'\npartition_key = ['_id']",
    );
    for arguments in
        [&["status"][..], &["repair"], &["export", "--format", "dump"], &["rekey", "--plan", "new.toml"]]
    {
        run(arguments);
    }
    std::thread::sleep(Duration::from_secs(2));
    run(&["restore", "--to", &before.to_string(), "--prefix", "again."]);
    run(&["rekey", "--finish"]);

    // Any answer to this shows that the endpoint of Streams is there.
    assert_eq!(
        Vec::from_iter(proxy.denied().iter().filter(|denied| !denied.starts_with("ListStreams"))),
        [""; 0]
    );
    assert_eq!(for_gateways.denied(), [""; 0]);
    let deleted =
        sandbox.bare(&["rekey", "--default-design", "--target", &for_gateways.url, "--json"]).finish();
    deleted.fails(1, &["AccessDenied"]);
}

#[test]
fn doctor_names_what_is_missing_and_migrate_then_creates_nothing() {
    let mut sandbox = Sandbox::new();
    sandbox.bare(&["plan", SAMPLE]).finish().exits(0);
    let (proxy, plan) = (sandbox.proxied(), ["--plan", "dynaport-out/plan.toml"]);
    let verdicts = |options: &[&str], code, verdict: &str| {
        let checks = sandbox.run(&[&["doctor"], &plan[..], options].concat()).json(code)["checks"].take();
        let chosen = checks.as_array().unwrap().iter().filter(|check| check["verdict"] == verdict);
        Vec::from_iter(
            chosen.map(|check| format!("{} {} {}", check["name"], check["finding"], check["remedy"])),
        )
    };
    assert_eq!(verdicts(&[], 0, "pass").len(), 6);

    let lacking = policy(&sandbox, "iam", &[]).to_string().replace("dynamodb:BatchWriteItem", "none");
    proxy.enforce(serde_json::from_str(&lacking).unwrap());
    let [failure] = &verdicts(&[], 3, "fail")[..] else { panic!() };
    assert!(
        failure.contains("dynamodb:BatchWriteItem is denied") && failure.contains("--format iam"),
        "{failure}"
    );
    sandbox.run(&[&["migrate", SAMPLE], &plan[..]].concat()).fails(1, &["dynamodb:BatchWriteItem"]);
    assert_eq!(sandbox.dynamo.tables(), [""; 0]);

    proxy.enforce(policy(&sandbox, "iam", &[]));
    let closed =
        format!("http://{}", std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap());
    let [failure] = &verdicts(&["--follow", "--streams-endpoint", &closed], 3, "fail")[..] else { panic!() };
    assert!(failure.contains("--streams-endpoint"), "{failure}");

    proxy.set_rule(|_, _| Verdict::Refuse(400, "UnrecognizedClientException", "no"));
    let [failure] = &verdicts(&[], 3, "fail")[..] else { panic!() };
    assert!(failure.starts_with(r#""credentials""#), "{failure}");
}
