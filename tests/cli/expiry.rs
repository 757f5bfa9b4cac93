//! TTL indexes: the expiry attribute, and when DynamoDB is allowed to act on it.

use aws_sdk_dynamodb::types::{AttributeValue, TimeToLiveSpecification, TimeToLiveStatus};
use dynaport_local::{Fault, Faults, Operation};

use crate::support::*;

const TABLE: &str = "app.sessions";
const INDEX: &str = r#"{"name": "at", "key": {"at": 1}, "expireAfterSeconds": 3600}"#;
const FUTURE: &str = "{_id: 'future', at: ISODate('2130-01-01T00:00:00Z')}";

/// A dump, and a `plan.toml` whose TTL index keeps no entries.
fn without_entries(sessions: &[&str]) -> Sandbox {
    let sandbox = Sandbox::with(TABLE, &documents(sessions), &[INDEX]);
    sandbox.write(
        "plan.toml",
        r#"format = 1
        [[collection]]
        namespace = "app.sessions"
        table = "app.sessions"
        partition_key = ["_id"]
        [[collection.index]]
        name = "at"
        definition = '{"key": {"at": 1}, "expireAfterSeconds": 3600}'
        storage = "none"
        "#,
    );
    sandbox
}

fn is_expiring(sandbox: &Sandbox) -> bool {
    let reply = block_on(sandbox.dynamo.sdk.describe_time_to_live().table_name(TABLE).send()).unwrap();
    reply.time_to_live_description.unwrap().time_to_live_status == Some(TimeToLiveStatus::Enabled)
}

#[test]
fn expiry_is_in_seconds_and_stays_off_where_its_index_has_entries() {
    let sessions =
        ["{_id: 'date', at: ISODate('2030-01-01T00:00:00Z')}", "{_id: 'text', at: '2030-01-01T00:00:00Z'}"];
    let sandbox = Sandbox::with(TABLE, &documents(&sessions), &[INDEX]);
    sandbox.run(&["migrate", "dump"]).warns("TTL stays off").json(0);
    let expiry = |id| sandbox.dynamo.item(TABLE, "_id", id).remove("$ttl");
    assert_eq!([expiry("date"), expiry("text")], [Some(AttributeValue::N("1893459600".into())), None]);
    assert!(!is_expiring(&sandbox));
}

#[test]
fn nothing_expires_until_a_verification_finds_no_difference() {
    let yesterday = bson::DateTime::now().timestamp_millis() - 86_400_000;
    let sandbox = without_entries(&[FUTURE, &format!("{{_id: 'past', at: new Date({yesterday})}}")]);
    let dynamo = &sandbox.dynamo;
    sandbox.run(&["copy", "dump", "--plan", "plan.toml"]).json(0);
    assert!(!is_expiring(&sandbox));

    let past = dynamo.item(TABLE, "_id", "past");
    dynamo.delete(TABLE, &past);
    sandbox.run(&["verify", "dump"]).json(3);
    assert!(!is_expiring(&sandbox));

    dynamo.put(TABLE, &past, []);
    sandbox.run(&["verify", "dump"]).json(0);
    block_on(dynamo.local.delete_expired()).unwrap();
    let row = &sandbox.run(&["verify", "dump"]).json(0)["collections"][0];
    assert_eq!([&row["verified"], &row["expired"]], [1, 1]);

    dynamo.delete(TABLE, &dynamo.item(TABLE, "_id", "future"));
    assert_eq!(sandbox.run(&["verify", "dump"]).json(3)["differences"]["first"][0]["kind"], "missing");
}

#[test]
fn a_failed_start_is_tried_again_but_an_operators_stop_is_final() {
    let sandbox = without_entries(&[FUTURE]);
    let denied = Fault::refuse("AccessDeniedException", "not allowed");
    sandbox.dynamo.local.set_faults(Faults::default().on(Operation::UpdateTimeToLive, 1, denied));
    sandbox.run(&["migrate", "dump", "--plan", "plan.toml"]).warns("TTL may still be off").json(0);
    sandbox.run(&["verify", "dump"]).json(0);
    assert!(is_expiring(&sandbox));

    let off = TimeToLiveSpecification::builder().attribute_name("$ttl").enabled(false).build().unwrap();
    block_on(
        sandbox.dynamo.sdk.update_time_to_live().table_name(TABLE).time_to_live_specification(off).send(),
    )
    .unwrap();
    sandbox.run(&["verify", "dump"]).json(0);
    assert!(!is_expiring(&sandbox));
}

#[test]
fn the_parts_of_a_document_that_dynamodb_expires_go_too() {
    let large = format!("{{_id: 'large', at: ISODate('2001-01-01'), text: '{}'}}", "x".repeat(500_000));
    let sandbox = without_entries(&[FUTURE, &large]);
    sandbox.run(&["migrate", "dump", "--plan", "plan.toml"]).json(0);
    block_on(sandbox.dynamo.local.delete_expired()).unwrap();
    let parts = || sandbox.dynamo.items(&format!("{TABLE}--side")).len();
    assert_eq!((sandbox.dynamo.items(TABLE).len(), parts()), (1, 2));
    let _gateway = sandbox.serve(&[]);
    wait_until(|| parts() == 0);
}
