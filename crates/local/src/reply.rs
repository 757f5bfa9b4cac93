//! An HTTP response in DynamoDB's form, whichever transport carries it.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use axum::http::Response;
use dynoxide::DynoxideError;
use serde_json::{Value, json};

use crate::Clock;

const REQUEST_ID_LENGTH: usize = 52;

pub(crate) struct Reply {
    status: u16,
    body: String,
    /// The time before which it is not sent.
    due: Option<(Clock, Duration)>,
}

impl Reply {
    pub fn error(status: u16, code: &str, message: &str) -> Reply {
        let body = json!({"__type": format!("com.amazonaws.dynamodb.v20120810#{code}"), "message": message});
        Reply { status, body: body.to_string(), due: None }
    }

    /// The refusal of a partition that has no capacity left.
    pub fn throttled(reason: &str, table_arn: &str) -> Reply {
        let members = json!({
            "message": "Throughput exceeds the capacity of the table (an injected fault)",
            "ThrottlingReasons": [{"reason": reason, "resource": table_arn}],
        });
        Reply::refusal("ProvisionedThroughputExceededException", members)
    }

    /// An error that says more than a message.
    pub fn refusal(code: &str, mut members: Value) -> Reply {
        members["__type"] = format!("com.amazonaws.dynamodb.v20120810#{code}").into();
        Reply { status: 400, body: members.to_string(), due: None }
    }

    /// The refusal of a transaction, with a reason for each of its actions.
    pub fn cancellation(reasons: Vec<Value>) -> Reply {
        let codes: Vec<_> = reasons.iter().filter_map(|reason| reason["Code"].as_str()).collect();
        let message = format!(
            "Transaction cancelled, please refer cancellation reasons for specific reasons [{}]",
            codes.join(", ")
        );
        let members = json!({"Message": message, "CancellationReasons": reasons});
        Reply::refusal("TransactionCanceledException", members)
    }

    pub fn body(&self) -> &str {
        &self.body
    }

    pub fn map_body(self, edit: impl FnOnce(String) -> String) -> Reply {
        Reply { body: edit(self.body), ..self }
    }

    pub fn not_before(self, clock: &Clock, time: Duration) -> Reply {
        Reply { due: Some((clock.clone(), time)), ..self }
    }

    pub async fn when_due(self) -> Reply {
        if let Some((clock, time)) = &self.due {
            clock.sleep_until(*time).await;
        }
        self
    }

    pub fn is_success(&self) -> bool {
        self.status == 200
    }

    pub fn into_http<B: From<String>>(self) -> Response<B> {
        static REPLIES: AtomicU64 = AtomicU64::new(0);
        let request_id = format!("{:0REQUEST_ID_LENGTH$X}", REPLIES.fetch_add(1, Relaxed));
        Response::builder()
            .status(self.status)
            .header("content-type", "application/x-amz-json-1.0")
            .header("x-amzn-requestid", request_id)
            // Tells dynaport's client that this is not AWS.
            .header("x-dynaport-emulator", env!("CARGO_PKG_VERSION"))
            .header("x-amz-crc32", crc32fast::hash(self.body.as_bytes()))
            .body(self.body.into())
            .expect("the status and the headers are well formed")
    }
}

impl From<dynoxide::Result<String>> for Reply {
    fn from(outcome: dynoxide::Result<String>) -> Reply {
        outcome.map_or_else(Reply::from, |body| Reply { status: 200, body, due: None })
    }
}

impl From<DynoxideError> for Reply {
    fn from(error: DynoxideError) -> Reply {
        Reply { status: error.status_code(), body: error.to_json(), due: None }
    }
}
