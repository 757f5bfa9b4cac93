//! Global tables, and the epoch table beside them.

use dynaport_layout::names::Prefix;
use dynaport_template::{Format, Regions, render_in};
use serde_json::{Value, json};

use crate::golden::tables;
use crate::support::{assert_lints, assert_parses, parsed};

const TWO: &str = "us-east-1,us-west-2";
const THREE: &str = "us-east-1,us-west-2,us-east-2";

fn global(format: Format, regions: &str) -> String {
    render_in(&tables(), &Prefix::default(), format, Some(&regions.parse().unwrap())).unwrap()
}

#[test]
fn every_table_has_two_tagged_replicas_and_only_the_epoch_is_strongly_consistent() {
    let regional = parsed(&tables(), Format::CloudFormation);
    for (regions, witness) in [(TWO, json!({ "Ref": "WitnessRegion" })), (THREE, json!("us-east-2"))] {
        let text = global(Format::CloudFormation, regions);
        assert_lints(&text);
        let stack: Value = serde_json::from_str(&text).unwrap();
        let resources = stack["Resources"].as_object().unwrap();
        assert_eq!(resources.len(), 3 + 2 * tables().len());
        for (id, resource) in resources {
            let table = &resource["Properties"];
            assert_eq!(table["StreamSpecification"]["StreamViewType"], "NEW_AND_OLD_IMAGES");
            for (at, region) in TWO.split(',').enumerate() {
                let replica = &table["Replicas"][at];
                assert_eq!(replica["Region"], region);
                assert_eq!(
                    replica["Tags"],
                    json!([{ "Key": "dynaport:catalog", "Value": "dynaport-catalog" }])
                );
            }
            if table["TableName"] == Prefix::default().epoch() {
                assert_eq!(table["MultiRegionConsistency"], "STRONG");
                assert_eq!(table["GlobalTableWitnesses"], json!([{ "Region": witness }]));
                assert_eq!(table["KeySchema"], json!([{ "AttributeName": "$pk", "KeyType": "HASH" }]));
                continue;
            }
            // In one Region, gateways create it.
            if table["TableName"] == Prefix::default().log() {
                assert!(table["MultiRegionConsistency"].is_null());
                continue;
            }
            for alike in ["TableName", "KeySchema", "LocalSecondaryIndexes", "MultiRegionConsistency"] {
                assert_eq!(table[alike], regional["Resources"][id]["Properties"][alike], "{id} {alike}");
            }
        }
    }
}

#[test]
fn terraform_replicates_every_table_with_its_tag() {
    for (regions, witness) in [(TWO, "var.witness_region"), (THREE, "\"us-east-2\"")] {
        let module = global(Format::Terraform, regions);
        assert_parses(&module);
        let words = Vec::from_iter(module.split_whitespace()).join(" ");
        let count = |text: &str| words.matches(text).count();
        let replica = |mode| {
            count(&format!(r#"region_name = "us-west-2" consistency_mode = "{mode}" propagate_tags = true"#))
        };
        assert_eq!((replica("EVENTUAL"), replica("STRONG")), (2 + 2 * tables().len(), 1));
        assert_eq!(count(&format!("global_table_witness {{ region_name = {witness} }}")), 1);
        assert_eq!(
            (count("auto_scaling"), count("variable \"witness_region\"")),
            (0, (regions == TWO).into())
        );
    }
}

#[test]
fn only_the_policy_for_two_regions_changes_the_epoch_and_reads_every_stream() {
    let statement = |policy: &Value, id: &str| {
        policy["Statement"]
            .as_array()
            .unwrap()
            .iter()
            .find(|statement| statement["Sid"] == id)
            .unwrap()
            .clone()
    };
    let streams = |policy| statement(policy, "Streams")["Resource"].as_array().unwrap().len();
    let (one, two): (Value, Value) =
        (parsed(&tables(), Format::Iam), serde_json::from_str(&global(Format::Iam, TWO)).unwrap());
    assert_eq!((streams(&one), streams(&two)), (tables().len(), 2 + 2 * tables().len()));
    assert_eq!(statement(&one, "Epoch")["Action"], json!(["dynamodb:GetItem"]));
    assert!(statement(&two, "Epoch")["Action"].as_array().unwrap().contains(&json!("dynamodb:PutItem")));
}

#[test]
fn regions_are_two_or_three_different_names() {
    assert!("us-gov-west-1, us-gov-east-1".parse::<Regions>().is_ok());
    for wrong in [
        "",
        "us-east-1",
        "us-east-1,",
        "us-east-1,us-east-1",
        "us-east-1,us-west-2,us-west-2",
        "us-east-1,us-west-2,us-east-2,eu-west-1",
        "us-east-1,${x}-a-1",
    ] {
        assert!(wrong.parse::<Regions>().is_err(), "{wrong}");
    }
}
