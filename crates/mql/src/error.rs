//! Errors as MongoDB reports them. Applications branch on the code, so it must be MongoDB's.

use std::borrow::Cow;

use crate::Unsupported;
use crate::raw::DocBuf;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub code: Code,
    pub message: String,
    /// More fields for the reply, such as a duplicate key's `keyPattern` and `keyValue`.
    pub details: Option<DocBuf>,
}

/// One of MongoDB's error codes. Most of those above 10,000 have no name, and are written as numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Code(pub i32);

macro_rules! named_codes {
    ($($name:ident = $number:literal,)*) => {
        #[allow(non_upper_case_globals, reason = "they are spelled as in a reply's `codeName`")]
        impl Code {
            $(pub const $name: Self = Self($number);)*

            pub fn name(self) -> Cow<'static, str> {
                match self.0 {
                    $($number => stringify!($name).into(),)*
                    number => format!("Location{number}").into(),
                }
            }
        }
    };
}

named_codes! {
    InternalError = 1,
    BadValue = 2,
    NoSuchKey = 4,
    GraphContainsCycle = 5,
    HostUnreachable = 6,
    FailedToParse = 9,
    UserNotFound = 11,
    Unauthorized = 13,
    TypeMismatch = 14,
    Overflow = 15,
    InvalidLength = 16,
    ProtocolError = 17,
    AuthenticationFailed = 18,
    IllegalOperation = 20,
    InvalidBSON = 22,
    NamespaceNotFound = 26,
    IndexNotFound = 27,
    PathNotViable = 28,
    ConflictingUpdateOperators = 40,
    CursorNotFound = 43,
    NoMatchingDocument = 47,
    NamespaceExists = 48,
    MaxTimeMSExpired = 50,
    DollarPrefixedFieldName = 52,
    InvalidIdField = 53,
    NotSingleValueField = 54,
    EmptyFieldName = 56,
    DottedFieldName = 57,
    CommandNotFound = 59,
    ImmutableField = 66,
    CannotCreateIndex = 67,
    IndexAlreadyExists = 68,
    InvalidOptions = 72,
    InvalidNamespace = 73,
    NoReplicationEnabled = 76,
    UnknownReplWriteConcern = 79,
    IndexOptionsConflict = 85,
    IndexKeySpecsConflict = 86,
    NetworkTimeout = 89,
    ShutdownInProgress = 91,
    OperationFailed = 96,
    UnsatisfiableWriteConcern = 100,
    WriteConflict = 112,
    CommandNotSupported = 115,
    ConflictingOperationInProgress = 117,
    DocumentValidationFailure = 121,
    CommandFailed = 125,
    CappedPositionLost = 136,
    JSInterpreterFailure = 139,
    ExceededMemoryLimit = 146,
    ViewDepthLimitExceeded = 165,
    CommandNotSupportedOnView = 166,
    OptionNotSupportedOnView = 167,
    InvalidPipelineOperator = 168,
    CannotIndexParallelArrays = 171,
    QueryPlanKilled = 175,
    AmbiguousIndexKeyPattern = 181,
    InvalidIndexSpecificationOption = 197,
    QueryFeatureNotAllowed = 224,
    TransactionTooOld = 225,
    CursorKilled = 237,
    NotImplemented = 238,
    SnapshotTooOld = 239,
    ConversionFailure = 241,
    SnapshotUnavailable = 246,
    NoSuchTransaction = 251,
    TransactionCommitted = 256,
    TransactionTooLarge = 257,
    InvalidResumeToken = 260,
    TooManyLogicalSessions = 261,
    ExceededTimeLimit = 262,
    OperationNotSupportedInTransaction = 263,
    UnsatisfiableCommitQuorum = 278,
    ClientDisconnect = 279,
    ChangeStreamFatalError = 280,
    ChangeStreamHistoryLost = 286,
    NoQueryExecutionPlans = 291,
    QueryExceededMemoryLimitNoDiskUseAllowed = 292,
    CursorInUse = 293,
    APIVersionError = 322,
    APIStrictError = 323,
    MechanismUnavailable = 334,
    UnsupportedOpQueryCommand = 352,
    IngressRequestRateLimitExceeded = 462,
    NotWritablePrimary = 10107,
    BSONObjectTooLarge = 10334,
    DuplicateKey = 11000,
    InterruptedAtShutdown = 11600,
    Interrupted = 11601,
    MergeStageNoMatchingDocument = 13113,
    SearchNotEnabled = 31082,
    IDLFailedToParse = 40414,
    IDLUnknownField = 40415,
}

impl Error {
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), details: None }
    }

    /// Something that MongoDB does and dynaport does not. `what` names it. Any value that it quotes must come after
    /// a colon, since recordings and plans keep the message up to there.
    pub fn not_implemented(what: impl std::fmt::Display) -> Self {
        Self::new(Code::NotImplemented, format!("dynaport does not support {what}"))
    }

    /// Whether DynamoDB is unreachable or keeps throttling, so that the rest of a batch would wait only to fail
    /// in the same way. A write whose outcome is unknown (`NetworkTimeout`) is no outage: its error would be false
    /// of the writes that were never sent.
    pub fn is_outage(&self) -> bool {
        matches!(
            self.code,
            Code::HostUnreachable | Code::ExceededTimeLimit | Code::IngressRequestRateLimitExceeded
        )
    }

    /// Whether the command was ended from outside, which says nothing about its input.
    pub fn is_interruption(&self) -> bool {
        matches!(
            self.code,
            Code::MaxTimeMSExpired | Code::ClientDisconnect | Code::InterruptedAtShutdown | Code::Interrupted
        )
    }
}

impl From<Unsupported> for Error {
    fn from(Unsupported(message): Unsupported) -> Self {
        Self::new(Code::BadValue, message)
    }
}
