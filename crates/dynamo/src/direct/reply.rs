//! What DynamoDB answers to BatchWriteItem.

use std::collections::BTreeMap;

use aws_sdk_dynamodb::error::ErrorMetadata;
use aws_sdk_dynamodb::operation::batch_write_item::BatchWriteItemOutput;
use aws_smithy_runtime_api::client::orchestrator::HttpResponse;
use dynaport_layout::{Item, ItemKey};
use serde::Deserialize;

use crate::read::from_sdk;
use crate::throttling::{self, Throttling};

#[derive(Debug, PartialEq)]
pub(crate) enum BatchReply {
    Taken {
        /// The table and key of each write that was throttled.
        unprocessed: Vec<(String, Option<ItemKey>)>,
        units: f64,
    },
    /// No write was applied.
    Throttled(Option<Throttling>),
}

impl From<BatchWriteItemOutput> for BatchReply {
    fn from(output: BatchWriteItemOutput) -> Self {
        let units = output.consumed_capacity().iter().filter_map(|capacity| capacity.capacity_units).sum();
        let mut unprocessed = Vec::new();
        for (table, writes) in BTreeMap::from_iter(output.unprocessed_items.unwrap_or_default()) {
            for write in writes {
                let item =
                    write.put_request.map(|put| put.item).or(write.delete_request.map(|delete| delete.key));
                unprocessed.push((table.clone(), item.and_then(|item| ItemKey::of(&from_sdk(item)))));
            }
        }
        Self::Taken { unprocessed, units }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Success {
    unprocessed_items: Option<BTreeMap<String, Vec<Leftover>>>,
    consumed_capacity: Option<Vec<Capacity>>,
}

#[derive(Deserialize)]
struct Leftover {
    #[serde(rename = "PutRequest")]
    put: Option<Named>,
    #[serde(rename = "DeleteRequest")]
    delete: Option<Named>,
}

#[derive(Deserialize)]
struct Named {
    #[serde(rename = "Key", alias = "Item")]
    attributes: Item,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Capacity {
    capacity_units: Option<f64>,
}

/// A response that is neither a success nor an error of DynamoDB's gives an error without a code.
pub(super) fn read(response: &HttpResponse) -> Result<BatchReply, ErrorMetadata> {
    let body = response.body().bytes().unwrap_or_default();
    if response.status().is_success() {
        return serde_json::from_slice(body).map(taken).map_err(|_| ErrorMetadata::default());
    }

    // The first letter of a member's name differs from one error to the next.
    let error: serde_json::Value = serde_json::from_slice(body).unwrap_or_default();
    let member = |name: &str| error.as_object()?.iter().find(|(found, _)| found.eq_ignore_ascii_case(name));
    let text = |name| member(name)?.1.as_str();
    let code = response.headers().get("x-amzn-errortype").or_else(|| text("__type"));
    let code = code.map(bare).ok_or_else(ErrorMetadata::default)?;
    if throttling::CODES.contains(&code) {
        return Ok(BatchReply::Throttled(Throttling::of(&error)));
    }
    Err(ErrorMetadata::builder().code(code).message(text("message").unwrap_or_default()).build())
}

fn taken(success: Success) -> BatchReply {
    let mut unprocessed = Vec::new();
    for (table, leftovers) in success.unprocessed_items.unwrap_or_default() {
        let key = |left: Leftover| ItemKey::of(&left.put.or(left.delete)?.attributes);
        unprocessed.extend(leftovers.into_iter().map(|left| (table.clone(), key(left))));
    }
    let capacities = success.consumed_capacity.into_iter().flatten();
    BatchReply::Taken { unprocessed, units: capacities.filter_map(|capacity| capacity.capacity_units).sum() }
}

/// From `NAMESPACE#CODE:URL`, of which only the code is always there.
fn bare(code: &str) -> &str {
    let code = code.split_once(':').map_or(code, |(code, _)| code);
    code.split_once('#').map_or(code, |(_, code)| code)
}
