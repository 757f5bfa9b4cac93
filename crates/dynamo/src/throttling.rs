//! What DynamoDB says when it throttles a whole request.

use aws_smithy_runtime_api::client::orchestrator::HttpResponse;
use serde_json::Value;

pub(crate) const CODES: [&str; 3] =
    ["ProvisionedThroughputExceededException", "ThrottlingException", "RequestLimitExceeded"];

#[derive(Debug, PartialEq)]
pub(crate) struct Throttling {
    /// `TABLE`, or `TABLE/index/INDEX`.
    pub resource: String,
    pub reason: String,
}

impl Throttling {
    /// From an error's JSON, if it names both.
    pub fn of(error: &Value) -> Option<Self> {
        let (_, resource) = given(error, "resource")?.split_once(":table/")?;
        Some(Self { resource: resource.into(), reason: given(error, "reason")?.into() })
    }
}

/// Read from the reply itself: the SDK gives it only in each operation's own type of error.
pub(crate) fn reason_in(response: &HttpResponse) -> Option<String> {
    let error = serde_json::from_slice(response.body().bytes()?).ok()?;
    given(&error, "reason").map(String::from)
}

/// A member of the first reason.
fn given<'e>(error: &'e Value, member: &str) -> Option<&'e str> {
    let reasons = error.get("ThrottlingReasons").or(error.get("throttlingReasons"))?;
    reasons[0][member].as_str()
}
