//! Markup in a name stays text, and names that look alike stay apart.

use std::collections::BTreeSet;

use dynaport_layout::{Table, names};
use dynaport_template::{Error, Format};
use serde_json::{Value, json};

use crate::support::{assert_lints, assert_parses, parsed, rendered, table, tofu};

const MARKUP: [&str; 9] = [
    "${var.auto_scaling}",
    "a$${AWS::Region}",
    "%{ if true }x%{ endif }",
    "a%%{b}",
    "\"] } resource \"x\" \"y\" {",
    "back\\slash\\u0041",
    "two\nlines\r\t\u{1b}[2J\u{7f}\u{85}",
    "*?/index/*",
    "é 雪 🦀",
];
const DYNAMIC_REFERENCE: &str = "{{resolve:ssm:parameter}}";

/// A collection, a GSI and a key field that all have this name.
fn named(name: &str, projection: &[&str]) -> Table {
    let field = format!("f{}", name.replace('.', ""));
    let index = json!({
        "name": name, "definition": json!({ "key": { &field: 1 } }).to_string(), "storage": "gsi",
        "partition_key": [field], "projection": projection,
    });
    let mut plan = table(&names::escaped(name), json!({ "index": [index] })).plan().clone();
    plan.namespace = format!("db.c{name}").parse().unwrap();
    Table::new(&plan).unwrap()
}

fn marked_up() -> Vec<Table> {
    let tables = MARKUP.iter().map(|name| named(name, &[name]));
    tables.chain([named(DYNAMIC_REFERENCE, &[])]).collect()
}

fn projections(tables: &[Table]) -> Value {
    tables.iter().map(|table| json!(table.schema().indexes[0].projection)).collect()
}

fn logical_ids(tables: &[Table]) -> BTreeSet<String> {
    parsed(tables, Format::CloudFormation)["Resources"].as_object().unwrap().keys().cloned().collect()
}

#[test]
fn cloudformation_keeps_markup_as_text() {
    let tables = marked_up();
    let text = rendered(&tables, Format::CloudFormation).unwrap();
    assert!(!text.contains("{{") && text.lines().all(|line| !line.contains(char::is_control)));
    assert_lints(&text);

    let template = parsed(&tables, Format::CloudFormation);
    let found = (template["Resources"].as_object().unwrap().values()).filter_map(|resource| {
        resource.pointer("/Properties/GlobalSecondaryIndexes/0/Projection/NonKeyAttributes")
    });
    assert_eq!(Value::from_iter(found.cloned()), projections(&tables));
}

#[test]
fn cloudformation_refuses_the_markup_that_it_cannot_escape() {
    let tables = [named("orders", &[DYNAMIC_REFERENCE])];
    let refusal = rendered(&tables, Format::CloudFormation).unwrap_err();
    assert!(matches!(refusal, Error::DynamicReference { attribute, .. } if attribute == DYNAMIC_REFERENCE));
    assert_parses(&rendered(&tables, Format::Terraform).unwrap());
}

#[test]
fn terraform_keeps_markup_as_text() {
    let tables = marked_up();
    let module = rendered(&tables, Format::Terraform).unwrap();
    assert!(module.is_ascii());
    assert_parses(&module);

    // An output needs no provider, so OpenTofu itself can say what the literals mean.
    let literals: Vec<_> =
        module.lines().filter_map(|line| line.trim().strip_prefix("non_key_attributes = ")).collect();
    let output = format!(r#"output "names" {{ value = sha256(jsonencode([{}])) }}"#, literals.join(", "));
    let digest = hex::encode(<sha2::Sha256 as sha2::Digest>::digest(projections(&tables).to_string()));
    let planned = tofu(&output, &["plan"]);
    assert!(planned.contains(&digest), "{planned}");
}

#[test]
fn a_policy_has_no_wildcard_or_variable_but_for_new_collections() {
    let tables = marked_up();
    let policy = parsed(&tables, Format::Iam);
    // The quotas belong to no table.
    let statements =
        policy["Statement"].as_array().unwrap().iter().filter(|statement| statement["Sid"] != "Quotas");
    let (later, statements): (Vec<_>, Vec<_>) =
        statements.partition(|statement| statement["Sid"] == "NewCollections");
    assert_eq!(later[0]["Resource"], json!(["arn:aws:dynamodb:*:*:table/db.*"]));
    let arns: Vec<_> =
        statements.iter().flat_map(|statement| statement["Resource"].as_array().unwrap()).collect();
    assert!(arns.len() > 3 * tables.len());
    for arn in arns {
        let name = arn.as_str().unwrap().strip_prefix("arn:aws:dynamodb:*:*:table/").unwrap();
        // A stream's label is its time of creation, which a policy cannot know.
        assert!(!name.trim_end_matches("/stream/*").contains(['*', '?', '$', '{']), "{name}");
    }
}

#[test]
fn names_that_read_alike_get_identifiers_of_their_own() {
    let long = |end| format!("{}{end}", "x".repeat(254));
    let names = [
        "a.b",
        "a_b",
        "a-b",
        "A.B",
        "a.b-side",
        "dynaport.catalog",
        "...",
        "___",
        "9lives",
        &long(1),
        &long(2),
    ];
    let tables = names.map(|name| table(name, json!({})));
    let count = 1 + 2 * tables.len();

    // The catalog is on demand, and so has no scaling resources.
    assert_eq!(logical_ids(&tables).len(), 5 * (count - 1) + 1);
    assert_lints(&rendered(&tables, Format::CloudFormation).unwrap());

    let module = rendered(&tables, Format::Terraform).unwrap();
    let labels: BTreeSet<_> =
        module.lines().filter_map(|line| line.strip_prefix(r#"resource "aws_dynamodb_table""#)).collect();
    assert_eq!(labels.len(), count);
    assert_parses(&module);
}

#[test]
fn an_identifier_does_not_depend_on_the_rest_of_the_plan() {
    let tables = ["a.b", "a_b"].map(|name| table(name, json!({})));
    assert!(logical_ids(&tables[1..]).is_subset(&logical_ids(&tables)));
}
