//! A plan with every feature. `UPDATE_GOLDENFILES=1` rewrites the files, so that a change shows as a diff.

use std::fs;

use dynaport_layout::Table;
use dynaport_template::{Format, render};
use goldenfile::Mint;

use crate::support::{assert_lints, assert_parses, rendered};

pub fn tables() -> Vec<Table> {
    let plan: toml::Table = toml::from_str(include_str!("golden/plan.toml")).unwrap();
    let collections = plan["collection"].as_array().unwrap().iter().cloned();
    collections.map(|plan| Table::new(&plan.try_into().unwrap()).unwrap()).collect()
}

fn golden(format: Format, file: &str) -> String {
    let text = render(&tables(), &"prod-".parse().unwrap(), format).unwrap();

    let mut mint = Mint::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/templates/golden"));
    fs::write(mint.new_goldenpath(file).unwrap(), &text).unwrap();
    text
}

#[test]
fn cloudformation_is_as_reviewed_and_passes_cfn_lint() {
    assert_lints(&golden(Format::CloudFormation, "stack.json"));
}

#[test]
fn terraform_is_as_reviewed_and_parses() {
    assert_parses(&golden(Format::Terraform, "main.tf"));
}

#[test]
fn the_policy_is_as_reviewed_and_passes_cfn_lint() {
    let policy = golden(Format::Iam, "policy.json");
    let resource =
        format!(r#"{{"Type": "AWS::IAM::ManagedPolicy", "Properties": {{"PolicyDocument": {policy}}}}}"#);
    assert_lints(&format!(r#"{{"Resources": {{"Policy": {resource}}}}}"#));
}

#[test]
fn a_plan_without_collections_still_has_a_catalog() {
    let template = rendered(&[], Format::CloudFormation).unwrap();
    assert!(template.contains("dynaport-catalog") && !template.contains("DeclareTtl"));
    assert_lints(&template);
    assert_parses(&rendered(&[], Format::Terraform).unwrap());
    assert_eq!(rendered(&[], Format::Iam).unwrap().matches("\"Effect\"").count(), 4);
}
