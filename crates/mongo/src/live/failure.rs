//! Which of the driver's errors are transient, and how to word the others.

use mongodb::error::{Error as DriverError, ErrorKind};

use crate::Error;

const UNAUTHORIZED: i32 = 13;

/// The collection was dropped, renamed or moved while a cursor was open on it.
pub const QUERY_PLAN_KILLED: i32 = 175;

const TRANSIENT_CODES: [i32; 25] = [
    6,     // HostUnreachable
    7,     // HostNotFound
    43,    // CursorNotFound
    63,    // StaleShardVersion
    89,    // NetworkTimeout
    91,    // ShutdownInProgress
    133,   // FailedToSatisfyReadPreference
    134,   // ReadConcernMajorityNotAvailableYet
    150,   // StaleEpoch
    175,   // QueryPlanKilled
    189,   // PrimarySteppedDown
    202,   // NetworkInterfaceExceededTimeLimit
    234,   // RetryChangeStream
    237,   // CursorKilled
    249,   // StaleDbVersion
    262,   // ExceededTimeLimit
    319,   // MovePrimaryInProgress
    343,   // ShardCannotRefreshDueToLocksHeld
    9001,  // SocketException
    10107, // NotWritablePrimary
    11600, // InterruptedAtShutdown
    11602, // InterruptedDueToReplStateChange
    13388, // StaleConfig
    13435, // NotPrimaryNoSecondaryOk
    13436, // NotPrimaryOrSecondary
];

/// Whether a new cursor might succeed where this one failed.
pub fn is_transient(error: &DriverError) -> bool {
    match &*error.kind {
        ErrorKind::Io(_) | ErrorKind::ConnectionPoolCleared { .. } | ErrorKind::ServerSelection { .. } => {
            true
        }
        ErrorKind::Command(refusal) => is_transient_code(refusal.code),
        _ => false,
    }
}

pub fn is_transient_code(code: i32) -> bool {
    TRANSIENT_CODES.contains(&code)
}

/// Whether the server would refuse the same command again.
pub fn is_refusal(error: &DriverError) -> bool {
    matches!(&*error.kind, ErrorKind::Command(_)) && !is_transient(error)
}

pub fn is_unauthorized(error: &DriverError) -> bool {
    has_code(error, UNAUTHORIZED)
}

pub fn has_code(error: &DriverError, code: i32) -> bool {
    matches!(&*error.kind, ErrorKind::Command(refusal) if refusal.code == code)
}

pub fn explain(subject: &str, error: &DriverError) -> Error {
    let problem = match &*error.kind {
        ErrorKind::InvalidArgument { message, .. } | ErrorKind::InvalidTlsConfig { message, .. } => {
            return Error::at(subject, format!("the URI's options cannot be used: {message}"));
        }
        ErrorKind::Authentication { .. } => {
            "authentication failed; check the user name, the password and authSource in the URI, or the AWS \
             credentials if it has authMechanism=MONGODB-AWS"
                .into()
        }
        _ if is_unauthorized(error) => {
            "not authorized; put a user in the URI who has the `read` role on the database".into()
        }
        ErrorKind::Command(refusal) => {
            format!("the server refused: {} (code {})", refusal.message, refusal.code)
        }
        ErrorKind::ServerSelection { message, .. } => format!(
            "cannot reach the server ({}); check the host, the port and the TLS and replica set options",
            root_cause(message)
        ),
        ErrorKind::IncompatibleServer { .. } => {
            "the driver does not support this version of MongoDB; migrate from a mongodump of it".into()
        }
        other => other.to_string(),
    };
    Error::Failed(format!("{subject}: {problem}"))
}

/// The driver gives the reason only as text, inside a description of the whole topology.
fn root_cause(message: &str) -> &str {
    let cause = message.split_once("Error: Kind: ").and_then(|(_, rest)| rest.split_once(", labels: "));
    cause.map_or("no suitable member answered in time", |(cause, _)| cause)
}
