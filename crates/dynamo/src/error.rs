//! What can go wrong with a target, in words that say what to do.

use crate::Remedy;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The embedded DynamoDB could not be opened.
    #[error(transparent)]
    Local(Box<dyn std::error::Error + Send + Sync>),

    #[error("no AWS Region is configured; {}", Remedy::NameRegion)]
    NoRegion,

    #[error(
        "{target}: found no usable AWS credentials ({cause}); set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
    )]
    NoCredentials { target: String, cause: String },

    /// DynamoDB's own message is left out: for a bad signature, it quotes the session token.
    #[error(
        "{target} does not accept the AWS credentials ({code}); check the access key, its secret and their expiry"
    )]
    WrongCredentials { target: String, code: String },

    #[error("{0} refuses the time of this machine's signatures; set its clock, as with NTP")]
    ClockSkew(String),

    #[error(
        "the account has as many tables as its quota allows in this Region; delete some, or raise it in Service Quotas"
    )]
    TableQuota,

    #[error("cannot reach {target}: {cause}; {}", Remedy::CheckNetwork)]
    Unreachable { target: String, cause: String },

    #[error("{target} does not answer like DynamoDB (HTTP {status}); {}", Remedy::CheckEndpoint)]
    NotDynamoDb { target: String, status: u16 },

    /// A final error: the same request would get it again.
    #[error("{request} failed: {code}: {message}")]
    Refused { request: String, code: String, message: String },

    /// Nothing was applied.
    #[error("{request} kept meeting other transactions on its items")]
    Conflict { request: String },

    #[error("{request} kept failing for {seconds} s: {cause}; run the same command again to go on")]
    GaveUp { request: String, seconds: u64, cause: String },

    #[error(
        "table {0} exists, and dynaport did not create it, so it was left alone; {remedy}", remedy = Remedy::ChoosePrefix
    )]
    ForeignTable(String),

    #[error(
        "table {0} has other keys or indexes than the plan asks for; {remedy}", remedy = Remedy::ReplaceTable
    )]
    OtherSchema(String),

    #[error("table {0} has deletion protection, so nothing was deleted; {remedy}", remedy = Remedy::Unprotect)]
    Protected(String),

    #[error("table {table} is {state}, not ACTIVE; run the same command again once it is")]
    NotActive { table: String, state: String },

    /// Nothing was applied.
    #[error("{0}")]
    NoActiveRegion(String),

    #[error("{request} may or may not have been applied: {cause}")]
    InDoubt { request: String, cause: String },

    /// Nothing was applied.
    #[error("{request} was not sent, because its deadline had passed")]
    Expired { request: String },

    /// Nothing was applied.
    #[error("{request} was throttled for {seconds} s, and not applied: {cause}")]
    Overloaded { request: String, seconds: u64, cause: String },

    #[error("{0}")]
    Regions(String),

    #[error("the stream of table {0} no longer holds the changes since the saved position")]
    StreamLost(String),

    #[error("the stream of table {0} has no old images; switch it off, or to NEW_AND_OLD_IMAGES")]
    StreamTooThin(String),
}

impl Error {
    /// Whether the command was wrong, rather than the target at fault.
    pub fn is_bad_usage(&self) -> bool {
        matches!(self, Self::NoRegion | Self::OtherSchema(_) | Self::Protected(_) | Self::StreamTooThin(_))
    }

    /// Whether the credentials lack the right, as those that may only read do for a write.
    pub fn is_denied(&self) -> bool {
        self.has_code("AccessDeniedException")
    }

    pub(crate) fn may_pass_with_a_new_signature(&self) -> bool {
        matches!(self, Self::ClockSkew(_))
            || matches!(self, Self::WrongCredentials { code, .. } if code == "ExpiredTokenException")
    }

    /// Whether DynamoDB refused the request with this error.
    pub fn has_code(&self, wanted: &str) -> bool {
        matches!(self, Self::Refused { code, .. } if code == wanted)
    }
}
