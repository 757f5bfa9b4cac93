//! Plans that no deployment could take are refused, with a remedy.

use dynaport_layout::Table;
use dynaport_template::{Error, Format};
use serde_json::json;

use crate::support::{parsed, rendered, table};

fn tables(count: usize) -> Vec<Table> {
    (0..count).map(|number| table(&format!("shop.orders{number:03}"), json!({}))).collect()
}

#[test]
fn a_stack_takes_500_resources() {
    assert_eq!(parsed(&tables(49), Format::CloudFormation)["Resources"].as_object().unwrap().len(), 491);
    let refusal = rendered(&tables(50), Format::CloudFormation).unwrap_err().to_string();
    assert!(refusal.contains("501 resources") && refusal.contains("--ns"), "{refusal}");
    assert!(rendered(&tables(50), Format::Terraform).is_ok());
}

#[test]
fn a_stack_takes_a_megabyte() {
    let fields: Vec<_> = (0..90).map(|number| format!("{number}{}", "é".repeat(120))).collect();
    let index = json!({
        "name": "wide", "definition": r#"{"key": {"a": 1}}"#, "storage": "gsi", "partition_key": ["a"],
        "projection": fields,
    });
    let tables: Vec<_> =
        (0..20).map(|number| table(&format!("wide{number}"), json!({ "index": [index] }))).collect();
    let refusal = rendered(&tables, Format::CloudFormation).unwrap_err();
    assert!(matches!(refusal, Error::StackTooLarge { unit: "bytes", .. }), "{refusal}");
}

#[test]
fn a_policy_takes_6144_characters_besides_white_space() {
    let largest = rendered(&tables(29), Format::Iam).unwrap();
    assert!((5970..=6144).contains(&largest.split_whitespace().map(str::len).sum::<usize>()));
    let refusal = rendered(&tables(30), Format::Iam).unwrap_err().to_string();
    assert!(refusal.contains("6144") && refusal.contains("--ns"), "{refusal}");
}

#[test]
fn bounds_are_ordered_and_at_least_one() {
    let sized = |reads: [u64; 2]| {
        [table(
            "orders",
            json!({ "sizing": { "item_bytes": 1, "table": { "reads": reads, "writes": [1, 2] } } }),
        )]
    };
    assert!(rendered(&sized([0, 7]), Format::Terraform).unwrap().contains("= [1, 7]"));
    for reads in [[9, 8], [1, 1 << 31]] {
        let refusal = rendered(&sized(reads), Format::Terraform).unwrap_err().to_string();
        assert!(refusal.starts_with("db.orders: `sizing.table.reads`"), "{refusal}");
    }
}

#[test]
fn a_table_is_described_once() {
    let twice = [table("orders", json!({})), table("orders", json!({}))];
    assert!(
        matches!(rendered(&twice, Format::CloudFormation), Err(Error::SharedTable(name)) if name == "orders")
    );
}
