//! An access as requests of DynamoDB's API.

use serde::Serialize;
use serde_json::{Value, json};

use super::statement::PlannedStatement;
use crate::route::{Access, Method, Via};
use dynaport_layout::{ItemKey, KeyRange, SortRange, names};

/// `input` is in DynamoDB's JSON, as the AWS CLI and the low-level client of any SDK take it.
#[derive(Clone, Debug, Serialize)]
pub struct DynamoRequest {
    pub operation: &'static str,
    pub input: Value,
}

impl PlannedStatement<'_> {
    pub fn requests(&self, access: &Access) -> Vec<DynamoRequest> {
        let table = if matches!(access.via, Via::Entries(_)) { &self.side_name } else { &self.table_name };
        let is_consistent = access.is_consistent;
        let batch = |keys: &[ItemKey]| DynamoRequest {
            operation: "BatchGetItem",
            input: json!({"RequestItems": {table: {
                "Keys": Vec::from_iter(keys.iter().map(key)),
                "ConsistentRead": is_consistent,
            }}}),
        };
        let paged = |operation, mut input: Value| {
            input["ConsistentRead"] = is_consistent.into();
            if let Some(limit) = self.page_limit(access) {
                input["Limit"] = limit.min(i32::MAX as u64).into();
            }
            DynamoRequest { operation, input }
        };
        match &access.method {
            Method::Get(keys) if let [only] = &keys[..] => vec![DynamoRequest {
                operation: "GetItem",
                input: json!({"TableName": table, "Key": key(only), "ConsistentRead": is_consistent}),
            }],
            Method::Get(keys) => keys.chunks(crate::capacity::BATCH_GET_KEYS as usize).map(batch).collect(),
            Method::Query(ranges) => {
                ranges.iter().map(|range| paged("Query", self.query(table, access, range))).collect()
            }
            Method::Scan => vec![paged("Scan", json!({"TableName": table}))],
        }
    }

    fn query(&self, table: &str, access: &Access, range: &KeyRange) -> Value {
        let native = self.index(access).and_then(|index| index.native.as_ref());
        let mut input = json!({"TableName": table});
        if let Some(native) = native {
            input["IndexName"] = json!(native.name);
        }
        let (on_sort, ends) = match &range.sort {
            SortRange::All => ("", vec![]),
            SortRange::BeginsWith(prefix) => (" AND begins_with(#sk, :prefix)", vec![(":prefix", prefix)]),
            SortRange::Between(low, high) => {
                (" AND #sk BETWEEN :low AND :high", vec![(":low", low), (":high", high)])
            }
        };
        input["KeyConditionExpression"] = format!("#pk = :pk{on_sort}").into();
        let attributes = &mut input["ExpressionAttributeNames"];
        attributes["#pk"] = native.map_or(names::PARTITION_KEY, |native| &native.partition_attribute).into();
        if !ends.is_empty() {
            let sort = native.and_then(|native| native.sort_attribute.as_deref());
            attributes["#sk"] = sort.unwrap_or(names::SORT_KEY).into();
        }
        let values = [(":pk", &range.partition)].into_iter().chain(ends);
        input["ExpressionAttributeValues"] = values.map(|(name, text)| (name, json!({"S": text}))).collect();
        if access.is_backward {
            input["ScanIndexForward"] = false.into();
        }
        if access.fetches && matches!(access.via, Via::Lsi(_)) {
            input["Select"] = "ALL_ATTRIBUTES".into();
        }
        input
    }
}

fn key(key: &ItemKey) -> Value {
    key.attributes().map(|(name, text)| (name, json!({"S": text}))).collect()
}
