//! `template`, and `copy` into the tables that it describes.

use std::collections::BTreeSet;

use dynaport_local::Operation;
use serde_json::{Value, json};

use crate::support::{Finish, Run, Sandbox, block_on, contents, documents, text};

/// Has every feature. The template crate keeps its output as golden files.
const PLAN: &str = include_str!("../../crates/template/tests/templates/golden/plan.toml");

const CATALOG: &str = "dynaport-catalog";
const ORDERS: &str = "shop.orders";
const SESSIONS: &str = "shop.sessions";

fn shop() -> Sandbox {
    let orders = documents(&[
        "{_id: 1, customer: 'ann', placed_at: ISODate('2100-01-01T00:00:00Z'), total: 5, status: 'open'}",
        "{_id: 2, customer: 'bob', placed_at: ISODate('2100-01-02T00:00:00Z'), total: 7, coupon: 'x'}",
    ]);
    let sandbox = Sandbox::with(ORDERS, &orders, &[]);
    let sessions = documents(&["{_id: 's', user: 'ann', expires_at: ISODate('2100-01-01T00:00:00Z')}"]);
    sandbox.dump("dump", SESSIONS, &sessions, &[]);
    sandbox.write("plan.toml", PLAN);
    sandbox
}

fn template(sandbox: &Sandbox, format: &str, options: &[&str]) -> Value {
    let arguments = [&["template", "--plan", "plan.toml", "--format", format], options].concat();
    serde_json::from_str(&sandbox.bare(&arguments).finish().exits(0).stdout).unwrap()
}

/// The properties of the tables that a stack would create, with these conditions true.
fn tables(template: &Value, conditions: &[&str]) -> Vec<Value> {
    let holds = |condition: &Value| condition.as_str().is_none_or(|name| conditions.contains(&name));
    (template["Resources"].as_object().unwrap().values())
        .filter(|resource| resource["Type"] == "AWS::DynamoDB::Table" && holds(&resource["Condition"]))
        .filter_map(|resource| evaluate(&resource["Properties"], &holds))
        .collect()
}

/// `None` is `AWS::NoValue`.
fn evaluate(value: &Value, holds: &dyn Fn(&Value) -> bool) -> Option<Value> {
    match value {
        _ if value["Ref"] == "AWS::NoValue" => None,
        Value::Object(members) => match members.get("Fn::If") {
            Some(choice) => evaluate(&choice[if holds(&choice[0]) { 1 } else { 2 }], holds),
            None => {
                Some(members.iter().filter_map(|(name, it)| Some((name, evaluate(it, holds)?))).collect())
            }
        },
        Value::Array(items) => Some(items.iter().filter_map(|item| evaluate(item, holds)).collect()),
        _ => Some(value.clone()),
    }
}

fn default_tables(sandbox: &Sandbox) -> Vec<Value> {
    tables(&template(sandbox, "cloudformation", &[]), &["IfCreateCatalog"])
}

/// A table's properties are a CreateTable request, but for two that take requests of their own.
fn deploy(sandbox: &Sandbox, tables: Vec<Value>) {
    macro_rules! send {
        ($operation:ident, $body:expr) => {{
            let (name, body) = ($body["TableName"].as_str().unwrap().to_owned(), $body.to_string());
            let request =
                sandbox.dynamo.sdk.$operation().table_name(name).customize().mutate_request(move |http| {
                    http.headers_mut().insert("content-length", body.len().to_string());
                    *http.body_mut() = body.as_str().into();
                });
            block_on(request.send()).unwrap();
        }};
    }
    for mut table in tables {
        let properties = table.as_object_mut().unwrap();
        properties.remove("PointInTimeRecoverySpecification");
        let ttl = properties.remove("TimeToLiveSpecification");
        send!(create_table, table);
        if let Some(ttl) = ttl {
            send!(
                update_time_to_live,
                json!({ "TableName": table["TableName"], "TimeToLiveSpecification": ttl })
            );
        }
    }
}

fn ttl_attribute(sandbox: &Sandbox, table: &str) -> Option<String> {
    let reply = block_on(sandbox.dynamo.sdk.describe_time_to_live().table_name(table).send()).unwrap();
    reply.time_to_live_description?.attribute_name
}

fn migrate(sandbox: &Sandbox) -> Run {
    sandbox.run(&["migrate", "dump", "--plan", "plan.toml"])
}

#[test]
fn copy_accepts_the_tables_on_demand_or_provisioned() {
    for conditions in [&["IfCreateCatalog"][..], &["IfCreateCatalog", "IfAutoScaling"]] {
        let sandbox = shop();
        deploy(&sandbox, tables(&template(&sandbox, "cloudformation", &[]), conditions));
        let deployed = sandbox.dynamo.tables();
        assert_eq!(ttl_attribute(&sandbox, SESSIONS), None);

        migrate(&sandbox).exits(0);
        assert_eq!(sandbox.dynamo.tables(), deployed);
        assert_eq!(sandbox.exported(), contents(sandbox.path("dump")));
        for table in [SESSIONS, ORDERS] {
            assert_eq!(ttl_attribute(&sandbox, table).as_deref(), Some("$ttl"));
        }
    }
}

#[test]
fn several_stacks_share_one_catalog() {
    let sandbox = shop();
    for (namespace, conditions) in [("*.orders", &["IfCreateCatalog"][..]), ("*.sessions", &[])] {
        let stack = template(&sandbox, "cloudformation", &["--ns", namespace, "--prefix", "prod-"]);
        deploy(&sandbox, tables(&stack, conditions));
    }
    let deployed = sandbox.dynamo.tables();
    sandbox.run(&["migrate", "dump", "--plan", "plan.toml", "--prefix", "prod-"]).exits(0);
    assert_eq!((deployed.len(), sandbox.dynamo.tables()), (5, deployed));
}

#[test]
fn tables_that_differ_from_the_plan_are_refused_untouched() {
    const FOREIGN: &str = "dynaport did not create it";
    const OTHER: &str = "other keys or indexes";
    fn pop(table: &mut Value, lists: &[&str]) {
        lists.iter().for_each(|list| drop(table.pointer_mut(list).unwrap().as_array_mut().unwrap().pop()));
    }
    fn retype(table: &mut Value, attribute: usize) {
        table["AttributeDefinitions"][attribute]["AttributeType"] = json!("N");
    }
    fn rename(table: &mut Value, from: &str, to: &str) {
        *table = serde_json::from_str(&table.to_string().replace(&format!("{from:?}"), &format!("{to:?}")))
            .unwrap();
    }
    type Change = fn(&mut Value);
    let cases: [(&str, &str, Change); 12] = [
        (SESSIONS, FOREIGN, |table| rename(table, "$pk", "id")),
        (ORDERS, FOREIGN, |table| rename(table, "$sk", "time")),
        (SESSIONS, FOREIGN, |table| retype(table, 0)),
        (ORDERS, FOREIGN, |table| retype(table, 3)),
        (ORDERS, FOREIGN, |table| table["Tags"] = json!([])),
        (ORDERS, FOREIGN, |table| table["Tags"][0]["Value"] = json!("another-catalog")),
        (CATALOG, FOREIGN, |table| pop(table, &["/KeySchema", "/AttributeDefinitions"])),
        ("shop.orders--side", OTHER, |table| pop(table, &["/KeySchema", "/AttributeDefinitions"])),
        (ORDERS, OTHER, |table| {
            pop(table, &["/GlobalSecondaryIndexes", "/AttributeDefinitions", "/AttributeDefinitions"])
        }),
        (ORDERS, OTHER, |table| pop(table, &["/LocalSecondaryIndexes/0/Projection/NonKeyAttributes"])),
        (SESSIONS, OTHER, |table| {
            table["GlobalSecondaryIndexes"][0]["Projection"]["ProjectionType"] = json!("KEYS_ONLY")
        }),
        (SESSIONS, OTHER, |table| rename(table, "$pk_by_user", "user")),
    ];
    for (name, reason, change) in cases {
        let sandbox = shop();
        let mut tables = default_tables(&sandbox);
        change(tables.iter_mut().find(|table| table["TableName"] == name).unwrap());
        deploy(&sandbox, tables);
        assert_refused_untouched(&sandbox, &[&format!("table {name} "), reason]);
    }
}

#[test]
fn a_table_whose_ttl_is_on_before_the_copy_is_refused() {
    let sandbox = shop();
    deploy(
        &sandbox,
        tables(&template(&sandbox, "cloudformation", &[]), &["IfCreateCatalog", "IfDeclareTtl"]),
    );
    assert_refused_untouched(&sandbox, &[SESSIONS, "TTL on"]);
}

#[track_caller]
fn assert_refused_untouched(sandbox: &Sandbox, words: &[&str]) {
    use Operation::*;
    let before = sandbox.dynamo.local.counters();
    let run = migrate(sandbox);
    assert!(
        matches!(run.code, Some(1 | 2)) && words.iter().all(|word| run.stderr.contains(word)),
        "{words:?}: {run:?}"
    );

    let mut sent = sandbox.dynamo.local.counters().requests;
    sent.retain(|&operation, count| *count > before.requests_of(operation));
    let looks = [DescribeTable, DescribeTimeToLive, ListTagsOfResource, GetItem, Query, Scan, PutItem];
    assert!(sent.keys().all(|operation| looks.contains(operation)), "{sent:?}");
    // The lease under which it looked is all that it wrote.
    let written = sandbox.dynamo.tables().into_iter().flat_map(|table| sandbox.dynamo.items(&table));
    assert!(written.into_iter().all(|item| item["$pk"] == text("lease")));
}

#[test]
fn starting_over_on_protected_tables_keeps_the_copy() {
    let sandbox = shop();
    deploy(&sandbox, default_tables(&sandbox));
    migrate(&sandbox).exits(0);
    sandbox.run(&["copy", "dump", "--plan", "plan.toml", "--start-over"]).fails(2, &["deletion protection"]);
    assert_eq!(sandbox.exported(), contents(sandbox.path("dump")));
}

#[test]
fn the_policy_allows_all_that_was_sent_on_the_tables_that_were_made_and_those_of_new_collections() {
    let sandbox = shop();
    migrate(&sandbox).exits(0);
    sandbox.run(&["verify", "dump"]).exits(0);
    sandbox.run(&["export", "--format", "dump"]).exits(0);
    sandbox.run(&["status"]).exits(0);
    let sent = sandbox.dynamo.local.counters().requests;
    assert!(sent.contains_key(&Operation::UpdateTimeToLive));

    let policy = template(&sandbox, "iam", &[]);
    let listed = |member: &str| -> BTreeSet<String> {
        let lists = policy["Statement"].as_array().unwrap().iter().map(|statement| &statement[member]);
        lists.flat_map(|list| list.as_array().unwrap()).map(|name| name.as_str().unwrap().into()).collect()
    };
    let actions = listed("Action");
    for operation in sent.keys() {
        let needed = match operation {
            // IAM has no action for a transaction, and checks each of its steps.
            Operation::TransactWriteItems => "PutItem UpdateItem DeleteItem ConditionCheckItem".into(),
            Operation::TransactGetItems => "GetItem".into(),
            other => format!("{other:?}"),
        };
        for action in needed.split(' ') {
            assert!(actions.contains(&format!("dynamodb:{action}")), "{action} is not allowed");
        }
    }
    assert!(!template(&sandbox, "iam-serving", &[]).to_string().contains("DeleteTable"));

    // The quotas belong to no table.
    let mut arns = BTreeSet::from(["*", "arn:aws:dynamodb:*:*:table/dynaport-epoch"].map(String::from));
    arns.extend(["shop.*", "dynaport-log"].map(|name| format!("arn:aws:dynamodb:*:*:table/{name}")));
    for name in sandbox.dynamo.tables() {
        let table =
            block_on(sandbox.dynamo.sdk.describe_table().table_name(&name).send()).unwrap().table.unwrap();
        let lsis = table.local_secondary_indexes().iter().filter_map(|index| index.index_name());
        let gsis = table.global_secondary_indexes().iter().filter_map(|index| index.index_name());
        let arn = format!("arn:aws:dynamodb:*:*:table/{name}");
        arns.extend(lsis.chain(gsis).map(|index| format!("{arn}/index/{index}")));
        arns.insert(arn);
    }
    let (streams, others): (BTreeSet<_>, _) =
        listed("Resource").into_iter().partition(|arn| arn.ends_with("/stream/*"));
    assert_eq!(others, arns);
    assert!(
        !streams.is_empty() && streams.iter().all(|arn| arns.contains(arn.trim_end_matches("/stream/*")))
    );
}

#[test]
fn it_prints_the_same_text_as_json_and_needs_no_target() {
    let sandbox = shop();
    let arguments = ["template", "--plan", "plan.toml", "--format", "Terraform"];
    let text = sandbox.bare(&arguments).finish().exits(0).stdout;
    assert!(text.contains(r#"resource "aws_dynamodb_table""#));
    assert_eq!(sandbox.run(&arguments).json(0)["template"], text);
    assert!(sandbox.dynamo.local.counters().requests.is_empty() && !sandbox.path("dynaport-out").exists());
}

#[test]
fn a_plan_that_has_no_template_is_bad_usage() {
    let sandbox = shop();
    let run = |options: &[&str]| sandbox.run(&[&["template", "--format", "iam", "--plan"], options].concat());
    run(&["absent.toml"]).fails(2, &["absent.toml"]);
    run(&["plan.toml", "--ns", "blog.*"]).fails(2, &["--ns"]);
    for (from, to, complaint) in [
        (r#"partition_key = ["_id"]"#, "partition_key = []", "partition_key"),
        (r#"table = "shop.sessions""#, r#"table = "shop.*""#, "cannot name a table"),
        (r#"table = "shop.sessions""#, r#"table = "shop.Orders""#, "already holds"),
        ("[40, 400]", "[400, 40]", "sizing.table.reads"),
    ] {
        sandbox.write("edited.toml", PLAN.replace(from, to));
        run(&["edited.toml"]).fails(2, &[complaint]);
    }
}
