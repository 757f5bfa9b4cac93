//! Errors as HTTP replies: a status, and `{"error": cause}`.

use axum::Json;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde_json::json;

pub enum Failure {
    BadRequest(String),
    /// The same request can succeed later.
    Unavailable(String),
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        match self {
            Self::BadRequest(cause) => {
                (StatusCode::BAD_REQUEST, Json(json!({"error": cause}))).into_response()
            }
            Self::Unavailable(cause) => {
                (StatusCode::SERVICE_UNAVAILABLE, [(header::RETRY_AFTER, "1")], Json(json!({"error": cause})))
                    .into_response()
            }
        }
    }
}

/// Posts are checked before they reach the store, so what fails there is the target.
impl From<dynaport_store::Error> for Failure {
    fn from(error: dynaport_store::Error) -> Self {
        Self::Unavailable(error.message)
    }
}

impl From<dynaport_buffer::Error> for Failure {
    fn from(error: dynaport_buffer::Error) -> Self {
        match error {
            dynaport_buffer::Error::InvalidDocument { .. } => Self::BadRequest(error.to_string()),
            _ => Self::Unavailable(error.to_string()),
        }
    }
}
