//! What the routes share: errors, bodies, names, `ETag`s and paging.

use std::convert::Infallible;

use axum::Json;
use axum::body::Bytes;
use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::response::{AppendHeaders, IntoResponse, Response};
use dynaport_queue::{Error as QueueError, Report};
use dynaport_store::Code;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

const MAX_NAME_BYTES: usize = 160;
const MAX_PAGE: u64 = 1000;

pub type Result<T = Response> = std::result::Result<T, Problem>;
pub type Object = serde_json::Map<String, Value>;

#[derive(Debug)]
pub struct Problem(pub StatusCode, pub String);

impl Problem {
    pub fn bad_request(cause: impl ToString) -> Self {
        Self(StatusCode::BAD_REQUEST, cause.to_string())
    }

    pub fn internal(cause: impl ToString) -> Self {
        Self(StatusCode::INTERNAL_SERVER_ERROR, cause.to_string())
    }

    pub fn not_found() -> Self {
        Self(StatusCode::NOT_FOUND, "there is nothing of that name".into())
    }

    pub fn stale() -> Self {
        Self(StatusCode::PRECONDITION_FAILED, "it is not at the version that the request names".into())
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        (self.0, Json(json!({ "error": self.1 }))).into_response()
    }
}

impl From<dynaport_store::Error> for Problem {
    fn from(error: dynaport_store::Error) -> Self {
        match error.code {
            Code::HostUnreachable | Code::ExceededTimeLimit | Code::NetworkTimeout => {
                Self(StatusCode::SERVICE_UNAVAILABLE, error.message)
            }
            _ => Self::internal(error),
        }
    }
}

impl From<QueueError> for Problem {
    fn from(error: QueueError) -> Self {
        match error {
            QueueError::Invalid(cause) => Self::bad_request(cause),
            QueueError::NotFound => Self::not_found(),
            QueueError::ConditionFailed => Self::stale(),
            QueueError::Store(error) => error.into(),
            QueueError::LeaseLost | QueueError::Unreadable(_) => Self::internal(error),
        }
    }
}

/// A JSON body. Unlike axum's own, it answers 400 for any fault in it, and needs no content type.
pub struct Body<T>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for Body<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, state: &S) -> Result<Self> {
        let bytes = Bytes::from_request(request, state)
            .await
            .map_err(|cause| Problem(cause.status(), cause.body_text()))?;
        serde_json::from_slice(&bytes)
            .map(Self)
            .map_err(|cause| Problem::bad_request(format!("bad body: {cause}")))
    }
}

/// `If-Match` and `If-None-Match`, each as its list of tags.
pub struct Precondition([Vec<String>; 2]);

impl Precondition {
    /// `version` is unset for something that does not exist.
    pub fn holds(&self, version: Option<&str>) -> bool {
        let names = |tags: &[String]| {
            version.is_some_and(|version| tags.iter().any(|tag| tag == "*" || *tag == etag(version)))
        };
        let [wanted, unwanted] = &self.0;
        (wanted.is_empty() || names(wanted)) && !names(unwanted)
    }
}

impl<S: Sync> FromRequestParts<S> for Precondition {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> std::result::Result<Self, Infallible> {
        Ok(Self([header::IF_MATCH, header::IF_NONE_MATCH].map(|name| {
            let lists = parts.headers.get_all(name).into_iter().map(|list| list.to_str().unwrap_or_default());
            lists.flat_map(|list| list.split(',')).map(|tag| tag.trim().to_owned()).collect()
        })))
    }
}

fn etag(version: &str) -> String {
    format!("\"{version}\"")
}

pub fn tagged(version: &str, body: Value) -> Response {
    ([(header::ETAG, etag(version))], Json(body)).into_response()
}

/// A container's, a webtask's or an environment's. It has no `/`, so names can be joined with one.
#[derive(Clone, Deserialize)]
#[serde(try_from = "String")]
pub struct Name(pub String);

impl TryFrom<String> for Name {
    type Error = String;

    fn try_from(name: String) -> std::result::Result<Self, String> {
        if (1..=MAX_NAME_BYTES).contains(&name.len()) && !name.contains(['/', '\0']) {
            Ok(Self(name))
        } else {
            Err(format!("a name must have from 1 to {MAX_NAME_BYTES} bytes, and no `/` or NUL"))
        }
    }
}

/// `?limit=N&after=NAME`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Page {
    limit: Option<u64>,
    #[serde(default)]
    pub after: String,
}

impl Page {
    /// One more than the page holds, which tells whether there is another.
    pub fn to_read(&self) -> Result<u64> {
        match self.limit.unwrap_or(100) {
            limit @ 1..=MAX_PAGE => Ok(limit + 1),
            _ => Err(Problem::bad_request(format!("`limit` must be from 1 to {MAX_PAGE}"))),
        }
    }

    /// An array of things that have a `name`, with a `Link` to the next page.
    pub fn reply(&self, mut read: Vec<Value>) -> Result {
        let limit = self.to_read()? as usize - 1;
        let last = read.get(limit).and_then(|_| read[limit - 1]["name"].as_str());
        let link = last.map(|name| {
            format!(r#"<?limit={limit}&after={}>; rel="next""#, utf8_percent_encode(name, NON_ALPHANUMERIC))
        });
        read.truncate(limit);
        Ok((AppendHeaders(link.map(|link| (header::LINK, link))), Json(read)).into_response())
    }
}

pub fn history(reports: &[Report]) -> Value {
    let shown = reports.iter().map(|report| {
        json!({
            "scheduled_at": report.run.scheduled_at.to_string(),
            "started_at": report.run.started_at.to_string(),
            "finished_at": report.finished_at.to_string(),
            "attempt": report.run.attempt,
            "outcome": report.outcome,
            "message": report.message,
        })
    });
    shown.collect()
}
