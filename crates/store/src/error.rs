//! What goes wrong below the store, as the errors that a MongoDB application expects.

use dynaport_dynamo::Error as TargetError;
use dynaport_layout::Unstorable;
use dynaport_mql::raw::Malformed;
use dynaport_mql::{Code, Error};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// For `map_err` on anything from `dynaport_dynamo` or `dynaport_catalog`.
pub(crate) fn from_target(error: impl Into<dynaport_catalog::Error>) -> Error {
    let error = match error.into() {
        dynaport_catalog::Error::Dynamo(error) => error,
        other => return Error::new(Code::OperationFailed, other.to_string()),
    };
    match error {
        TargetError::Unreachable { target, cause } => {
            Error::new(Code::HostUnreachable, format!("cannot reach DynamoDB at {target}: {cause}"))
        }
        TargetError::GaveUp { request, seconds, cause } => {
            Error::new(Code::ExceededTimeLimit, format!("{request} kept failing for {seconds} s: {cause}"))
        }
        conflict @ TargetError::Conflict { .. } => {
            Error::new(Code::WriteConflict, format!("{conflict}; run the transaction again"))
        }
        expired @ TargetError::Expired { .. } => Error::new(Code::HostUnreachable, expired.to_string()),
        shed @ TargetError::Overloaded { .. } => {
            Error::new(Code::IngressRequestRateLimitExceeded, shed.to_string())
        }
        TargetError::NoActiveRegion(reason) => Error::new(Code::OperationFailed, reason),
        doubt @ TargetError::InDoubt { .. } => in_doubt(&doubt.to_string()),
        other => Error::new(Code::OperationFailed, other.to_string()),
    }
}

/// It is logged too, since the client that gets it may tell nobody.
pub(crate) fn in_doubt(cause: &str) -> Error {
    let message = format!("the write may or may not have been applied, and was not repeated: {cause}");
    tracing::warn!("{message}");
    Error::new(Code::NetworkTimeout, message)
}

pub(crate) fn unstorable(cause: Unstorable) -> Error {
    let code = match cause {
        Unstorable::Malformed(Malformed::TooDeep) => Code::Overflow,
        Unstorable::Malformed(_) => Code::InvalidBSON,
        Unstorable::TooLarge(_) => Code::BSONObjectTooLarge,
        Unstorable::InvalidId => Code::InvalidIdField,
        Unstorable::ArrayInKey { .. } => Code::NotSingleValueField,
        Unstorable::ParallelArrays { .. } => Code::CannotIndexParallelArrays,
    };
    Error::new(code, format!("the document cannot be stored: {cause}"))
}
