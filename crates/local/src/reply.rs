//! An HTTP response in DynamoDB's form, whichever transport carries it.

use axum::http::Response;
use dynoxide::DynoxideError;
use serde_json::{Value, json};

const REQUEST_ID_LENGTH: usize = 52;

pub(crate) struct Reply {
    status: u16,
    body: String,
}

impl Reply {
    pub fn error(status: u16, code: &str, message: &str) -> Reply {
        let body = json!({"__type": format!("com.amazonaws.dynamodb.v20120810#{code}"), "message": message});
        Reply { status, body: body.to_string() }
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
        Reply { status: 400, body: members.to_string() }
    }

    pub fn body(&self) -> &str {
        &self.body
    }

    pub fn map_body(self, edit: impl FnOnce(String) -> String) -> Reply {
        Reply { body: edit(self.body), ..self }
    }

    pub fn is_success(&self) -> bool {
        self.status == 200
    }

    pub fn into_http<B: From<String>>(self) -> Response<B> {
        let request_id: String =
            (0..REQUEST_ID_LENGTH).map(|_| fastrand::alphanumeric().to_ascii_uppercase()).collect();
        Response::builder()
            .status(self.status)
            .header("content-type", "application/x-amz-json-1.0")
            .header("x-amzn-requestid", request_id)
            .header("x-amz-crc32", crc32fast::hash(self.body.as_bytes()))
            .body(self.body.into())
            .expect("the status and the headers are well formed")
    }
}

impl From<dynoxide::Result<String>> for Reply {
    fn from(outcome: dynoxide::Result<String>) -> Reply {
        outcome.map_or_else(Reply::from, |body| Reply { status: 200, body })
    }
}

impl From<DynoxideError> for Reply {
    fn from(error: DynoxideError) -> Reply {
        Reply { status: error.status_code(), body: error.to_json() }
    }
}
