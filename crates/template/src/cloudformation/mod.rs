//! The CloudFormation template.

mod global;

use dynaport_layout::NativeIndex;
use dynaport_layout::names::{EXPIRY, PARTITION_KEY, Prefix};
use dynaport_layout::plan::Capacity;
use serde_json::{Map, Value, json};

use crate::resource::{Scalable, TARGET_PERCENT, TableResource, switches, words};
use crate::switch::{AUTO_SCALING, CREATE_CATALOG, DECLARE_TTL, Switch};
use crate::{Error, Regions, json};

const MAX_RESOURCES: usize = 500;
const MAX_BYTES: usize = 1_000_000;

const DYNAMIC_REFERENCE: &str = "{{resolve:";

pub(crate) fn render(
    tables: &[TableResource],
    prefix: &Prefix,
    regions: Option<&Regions>,
) -> Result<String, Error> {
    let (mut parameters, mut conditions) = (Map::new(), Map::new());
    for switch in switches(tables) {
        let declaration = json!({
            "Description": switch.description,
            "Type": "String",
            "AllowedValues": ["false", "true"],
            "Default": switch.default.to_string(),
        });
        parameters.insert(switch.parameter.into(), declaration);
        conditions.insert(condition(&switch), json!({ "Fn::Equals": [{ "Ref": switch.parameter }, "true"] }));
    }
    parameters.extend(regions.into_iter().flat_map(global::witness_parameter));

    let (mut resources, mut last_indexed) = (Map::new(), None);
    for table in tables {
        refuse_dynamic_references(table)?;
        let id = logical_id("Table", &table.name);
        // DynamoDB limits how many tables with indexes are being created at once.
        let after = table.indexes().next().and_then(|_| last_indexed.replace(id.clone()));
        if let Some(regions) = regions {
            let properties = global::properties(table, prefix, regions);
            resources.insert(id, table_resource(table, "AWS::DynamoDB::GlobalTable", properties, after));
        } else {
            let properties = regional_properties(table, prefix);
            resources.insert(id.clone(), table_resource(table, "AWS::DynamoDB::Table", properties, after));
            resources.extend(table.scalables().flat_map(|scalable| scaling(table, &id, &scalable)));
        }
    }
    within(resources.len(), MAX_RESOURCES, "resources")?;

    let text = json::print(&json!({
        "AWSTemplateFormatVersion": "2010-09-09",
        "Description": "DynamoDB tables for a dynaport plan",
        "Parameters": parameters,
        "Conditions": conditions,
        "Resources": resources,
    }));
    within(text.len(), MAX_BYTES, "bytes").map(|()| text)
}

fn regional_properties(table: &TableResource, prefix: &Prefix) -> Value {
    let gsis = table.gsis.iter().map(|(gsi, capacity)| {
        let mut gsi = index(gsi);
        gsi["ProvisionedThroughput"] = throughput(capacity);
        gsi
    });
    let mut properties = definition(table, gsis);
    if !table.is_shared() {
        properties["ProvisionedThroughput"] = throughput(&table.capacity);
    }
    if let Some(key) = &table.settings.kms_key {
        properties["SSESpecification"] =
            json!({ "SSEEnabled": true, "SSEType": "KMS", "KMSMasterKeyId": key });
    }
    safeguarded(table, properties, prefix)
}

/// The properties that a table and a global table have in common.
fn definition(table: &TableResource, gsis: impl ExactSizeIterator<Item = Value>) -> Value {
    let ttl = || only_if(DECLARE_TTL, json!({ "AttributeName": EXPIRY, "Enabled": true }));
    without_nulls(json!({
        "TableName": table.name,
        "AttributeDefinitions": attribute_definitions(table),
        "KeySchema": key_schema(PARTITION_KEY, table.sort_key),
        "LocalSecondaryIndexes": unless_empty(table.lsis.iter().map(index)),
        "GlobalSecondaryIndexes": unless_empty(gsis),
        "BillingMode": match table.is_shared() {
            true => json!("PAY_PER_REQUEST"),
            false => json!({ "Fn::If": [condition(&AUTO_SCALING), "PROVISIONED", "PAY_PER_REQUEST"] }),
        },
        "TimeToLiveSpecification": table.may_expire.then(ttl),
    }))
}

/// Adds what a table, or each replica of one, has for itself.
fn safeguarded(table: &TableResource, mut properties: Value, prefix: &Prefix) -> Value {
    properties["PointInTimeRecoverySpecification"] = json!({ "PointInTimeRecoveryEnabled": true });
    properties["DeletionProtectionEnabled"] = json!(true);
    properties["Tags"] =
        table.tags(prefix).into_iter().map(|(key, value)| json!({ "Key": key, "Value": value })).collect();
    properties
}

fn table_resource(table: &TableResource, kind: &str, properties: Value, after: Option<String>) -> Value {
    // Outside `Fn::Sub`, `${` is plain text, but cfn-lint reports it as a mistake.
    let mut projected = table.indexes().flat_map(|index| index.projection.iter().flatten());
    let excuse = json!({ "cfn-lint": { "config": { "ignore_checks": ["E1029"] } } });
    without_nulls(json!({
        "Type": kind,
        "Metadata": projected.any(|name| name.contains("${")).then_some(excuse),
        "Condition": table.is_shared().then(|| condition(&CREATE_CATALOG)),
        "DependsOn": after,
        "DeletionPolicy": "Retain",
        "UpdateReplacePolicy": "Retain",
        "Properties": properties,
    }))
}

pub(crate) fn attribute_definitions(table: &TableResource) -> Value {
    table.key_attributes().map(|name| json!({ "AttributeName": name, "AttributeType": "S" })).collect()
}

pub(crate) fn index(index: &NativeIndex) -> Value {
    json!({
        "IndexName": index.name,
        "KeySchema": key_schema(&index.partition_attribute, index.sort_attribute.as_deref()),
        "Projection": match &index.projection {
            Some(attributes) => json!({ "ProjectionType": "INCLUDE", "NonKeyAttributes": attributes }),
            None => json!({ "ProjectionType": "ALL" }),
        },
    })
}

pub(crate) fn key_schema(partition: &str, sort: Option<&str>) -> Value {
    let keys = [(partition, "HASH")].into_iter().chain(sort.map(|sort| (sort, "RANGE")));
    keys.map(|(name, role)| json!({ "AttributeName": name, "KeyType": role })).collect()
}

fn throughput(Capacity { reads: [reads, _], writes: [writes, _] }: &Capacity) -> Value {
    only_if(AUTO_SCALING, json!({ "ReadCapacityUnits": reads, "WriteCapacityUnits": writes }))
}

/// A scalable target and its policy. With no `RoleARN`, AWS uses the service-linked role.
fn scaling(table: &TableResource, table_id: &str, scalable: &Scalable) -> [(String, Value); 2] {
    let condition = condition(&AUTO_SCALING);
    let name = scalable.index.map_or_else(|| table.name.clone(), |index| format!("{}/{index}", table.name));
    let [target_id, policy_id] =
        ["Target", "Policy"].map(|kind| logical_id(&format!("{}{kind}", scalable.access), &name));
    let target = json!({
        "Type": "AWS::ApplicationAutoScaling::ScalableTarget",
        "Condition": condition,
        "Properties": {
            "ServiceNamespace": "dynamodb",
            "ResourceId": { "Fn::Sub": scalable.resource_id(&format!("${{{table_id}}}")) },
            "ScalableDimension": scalable.dimension(),
            "MinCapacity": scalable.bounds[0],
            "MaxCapacity": scalable.bounds[1],
        },
    });
    let policy = json!({
        "Type": "AWS::ApplicationAutoScaling::ScalingPolicy",
        "Condition": condition,
        "Properties": {
            "PolicyName": scalable.metric(),
            "PolicyType": "TargetTrackingScaling",
            "ScalingTargetId": { "Ref": target_id },
            "TargetTrackingScalingPolicyConfiguration": {
                "PredefinedMetricSpecification": { "PredefinedMetricType": scalable.metric() },
                "TargetValue": TARGET_PERCENT,
            },
        },
    });
    [(target_id, target), (policy_id, policy)]
}

/// Dynamic references cannot be escaped: CloudFormation looks for them after evaluating `Fn::Join` and `Fn::Sub`.
fn refuse_dynamic_references(table: &TableResource) -> Result<(), Error> {
    for index in table.indexes() {
        if let Some(attribute) =
            index.projection.iter().flatten().find(|name| name.contains(DYNAMIC_REFERENCE))
        {
            let (table, index) = (table.name.clone(), index.name.clone());
            return Err(Error::DynamicReference { table, index, attribute: attribute.clone() });
        }
    }
    Ok(())
}

fn within(needed: usize, limit: usize, unit: &'static str) -> Result<(), Error> {
    if needed <= limit { Ok(()) } else { Err(Error::StackTooLarge { needed, limit, unit }) }
}

fn logical_id(kind: &str, name: &str) -> String {
    words(name).iter().fold(kind.into(), |id, word| id + &word[..1].to_ascii_uppercase() + &word[1..])
}

fn condition(switch: &Switch) -> String {
    format!("If{}", switch.parameter)
}

fn only_if(switch: Switch, value: Value) -> Value {
    json!({ "Fn::If": [condition(&switch), value, { "Ref": "AWS::NoValue" }] })
}

pub(crate) fn unless_empty(items: impl ExactSizeIterator<Item = Value>) -> Option<Value> {
    (items.len() > 0).then(|| items.collect())
}

pub(crate) fn without_nulls(mut object: Value) -> Value {
    if let Value::Object(members) = &mut object {
        members.retain(|_, member| !member.is_null());
    }
    object
}
