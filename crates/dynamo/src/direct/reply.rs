//! What DynamoDB answers to a request for items.

use std::collections::BTreeMap;

use aws_sdk_dynamodb::error::{ErrorMetadata, ProvideErrorMetadata};
use aws_smithy_runtime_api::client::orchestrator::HttpResponse;
use dynaport_layout::{Item, ItemKey};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::Failure;
use crate::throttling::{self, Throttling};

/// Each operation gives some of these members.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Reply<Found = IgnoredAny> {
    #[serde(alias = "Attributes")]
    pub item: Option<Item>,
    pub items: Option<Vec<Item>>,
    pub count: Option<u64>,
    pub last_evaluated_key: Option<Item>,
    pub responses: Option<Found>,
    pub unprocessed_keys: Option<BTreeMap<String, UnprocessedKeys>>,
    unprocessed_items: Option<BTreeMap<String, Vec<Leftover>>>,
    consumed_capacity: Option<Capacities>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct UnprocessedKeys {
    pub keys: Vec<Item>,
}

#[derive(Debug, Deserialize)]
struct Leftover {
    #[serde(rename = "PutRequest")]
    put: Option<Named>,
    #[serde(rename = "DeleteRequest")]
    delete: Option<Named>,
}

#[derive(Debug, Deserialize)]
struct Named {
    #[serde(rename = "Key", alias = "Item")]
    attributes: Item,
}

#[derive(Debug, Deserialize)]
#[serde(untagged)]
enum Capacities {
    ByTable(Vec<Capacity>),
    One(Capacity),
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Capacity {
    capacity_units: Option<f64>,
}

impl<Found> Reply<Found> {
    /// Zero unless the request asked for them.
    pub fn units(&self) -> f64 {
        let reported = match &self.consumed_capacity {
            None => &[],
            Some(Capacities::One(only)) => std::slice::from_ref(only),
            Some(Capacities::ByTable(all)) => &all[..],
        };
        reported.iter().filter_map(|capacity| capacity.capacity_units).fold(0.0, |sum, units| sum + units)
    }
}

/// What an error says beyond its code.
#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct ErrorDetails {
    /// That on which a condition failed.
    pub item: Option<Item>,
    pub cancellation_reasons: Option<Vec<CancellationReason>>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct CancellationReason {
    pub code: Option<String>,
    pub message: Option<String>,
    pub item: Option<Item>,
}

impl ErrorDetails {
    /// Those of a failure that has this code.
    pub fn of(failure: &Failure, code: &str) -> Option<Self> {
        json_of(failure).filter(|_| failure.code() == Some(code))
    }
}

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

impl BatchReply {
    /// A bulk writer waits out throttling in its own way, so that is no failure here.
    #[expect(clippy::result_large_err, reason = "the SDK's type, which the retry loop takes")]
    pub fn of(attempt: Result<Reply, Failure>) -> Result<Self, Failure> {
        let reply = match attempt {
            Err(failure) if failure.code().is_some_and(|code| throttling::CODES.contains(&code)) => {
                return Ok(Self::Throttled(json_of(&failure).as_ref().and_then(Throttling::of)));
            }
            attempt => attempt?,
        };
        let (units, mut unprocessed) = (reply.units(), Vec::new());
        for (table, leftovers) in reply.unprocessed_items.unwrap_or_default() {
            let key = |left: Leftover| ItemKey::of(&left.put.or(left.delete)?.attributes);
            unprocessed.extend(leftovers.into_iter().map(|left| (table.clone(), key(left))));
        }
        Ok(Self::Taken { unprocessed, units })
    }
}

fn json_of<T: DeserializeOwned>(failure: &Failure) -> Option<T> {
    serde_json::from_slice(failure.raw_response()?.body().bytes()?).ok()
}

/// A response that is neither a success nor an error of DynamoDB's gives an error without a code.
pub(super) fn read<Found: DeserializeOwned>(response: &HttpResponse) -> Result<Reply<Found>, ErrorMetadata> {
    let body = response.body().bytes().unwrap_or_default();
    if !response.status().is_success() {
        return Err(error(response, body).unwrap_or_default());
    }
    // Checking the UTF-8 at once is quicker than string by string.
    str::from_utf8(body)
        .ok()
        .and_then(|body| serde_json::from_str(body).ok())
        .ok_or_else(ErrorMetadata::default)
}

fn error(response: &HttpResponse, body: &[u8]) -> Option<ErrorMetadata> {
    #[derive(Default, Deserialize)]
    struct Described {
        #[serde(rename = "__type")]
        code: Option<String>,
        /// Its first letter differs from one error to the next.
        #[serde(alias = "Message")]
        message: Option<String>,
    }
    let Described { code, message } = serde_json::from_slice(body).unwrap_or_default();
    let code = response.headers().get("x-amzn-errortype").or(code.as_deref())?;
    Some(ErrorMetadata::builder().code(bare(code)).message(message.unwrap_or_default()).build())
}

/// From `NAMESPACE#CODE:URL`, of which only the code is always there.
fn bare(code: &str) -> &str {
    let code = code.split_once(':').map_or(code, |(code, _)| code);
    code.split_once('#').map_or(code, |(_, code)| code)
}
