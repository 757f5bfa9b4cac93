//! Read concerns, read preferences and write concerns, checked as a replica set checks them.

use std::time::Duration;

use super::Result;
use super::arguments::Arguments;
use super::sessions::TransactionRef;
use super::spec::{Access, Category, CommandSpec, InTransaction};
use crate::raw::{Builder, Doc, DocBuf, Kind, Value, View};
use crate::{Code, Error, Number};

/// DynamoDB acknowledges a write once two of its three replicas have made it durable.
const DURABLE_COPIES: i64 = 2;
/// Of a replica set.
const MAX_MEMBERS: i64 = 50;

/// A command's read concern and read preference.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ReadOptions {
    pub level: ReadConcernLevel,
    /// Whether the read concern has an `afterClusterTime`.
    pub is_causal: bool,
    /// The `atClusterTime` of a snapshot.
    pub at: Option<u64>,
    pub mode: ReadPreferenceMode,
    pub max_staleness: Option<Duration>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ReadConcernLevel {
    #[default]
    Local,
    Available,
    Majority,
    Linearizable,
    Snapshot,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ReadPreferenceMode {
    #[default]
    Primary,
    PrimaryPreferred,
    Secondary,
    SecondaryPreferred,
    Nearest,
}

impl ReadOptions {
    /// Whether a read may miss the latest writes. Nothing else decides that.
    /// The read concern `available` says the same as a preference for a secondary.
    pub(super) fn accepts_lag(self, in_transaction: bool, cache_age: Option<Duration>) -> bool {
        use ReadConcernLevel::{Available, Linearizable, Local, Majority, Snapshot};
        let is_too_stale = self.max_staleness.zip(cache_age).is_some_and(|(bound, age)| age >= bound);
        match self.level {
            // A causal session must see its own writes, and only a strongly consistent read promises that.
            _ if self.is_causal || in_transaction => false,
            Available => true,
            Local | Majority => self.mode.allows_secondary() && !is_too_stale,
            Linearizable | Snapshot => false,
        }
    }

    /// Whether MongoDB promises that the read sees all that an earlier read has seen, even of a write that is not yet
    /// acknowledged.
    pub fn is_monotonic(self) -> bool {
        self.level == ReadConcernLevel::Linearizable
            || self.level == ReadConcernLevel::Majority && self.is_causal
    }

    /// `inherited` stands for a concern or a preference that is left out.
    pub(super) fn parse(arguments: Arguments<'_>, inherited: Self) -> Result<Self> {
        let mut options = inherited;
        if let Some(concern) = arguments.document("readConcern")? {
            (options.level, options.is_causal) = read_concern(concern)?;
            options.at = timestamp(concern, "atClusterTime")?;
            if options.at == Some(0) {
                return invalid("atClusterTime cannot be a null timestamp");
            } else if options.at.is_some()
                && (options.level != ReadConcernLevel::Snapshot || options.is_causal)
            {
                return invalid(
                    "atClusterTime can be set only if level is snapshot, and without afterClusterTime",
                );
            }
        }
        if let Some(preference) = arguments.document("$readPreference")? {
            let preference = Arguments::new("readPreference", preference);
            let seconds = preference.integer("maxStalenessSeconds")?.filter(|&seconds| seconds > 0);
            options.max_staleness = seconds.map(|seconds| Duration::from_secs(seconds.unsigned_abs()));
            options.mode = ReadPreferenceMode::named(preference.required("mode", Arguments::text)?)?;
        }
        Ok(options)
    }
}

impl ReadConcernLevel {
    const ALL: [Self; 5] = [Self::Local, Self::Available, Self::Majority, Self::Linearizable, Self::Snapshot];

    pub fn name(self) -> &'static str {
        ["local", "available", "majority", "linearizable", "snapshot"][self as usize]
    }

    fn named(name: &str) -> Result<Self> {
        let found = Self::ALL.into_iter().find(|level| level.name() == name);
        found.ok_or_else(|| Error::new(Code::BadValue, format!("`{name}` is not a read concern")))
    }
}

impl ReadPreferenceMode {
    const ALL: [Self; 5] =
        [Self::Primary, Self::PrimaryPreferred, Self::Secondary, Self::SecondaryPreferred, Self::Nearest];

    pub fn name(self) -> &'static str {
        ["primary", "primaryPreferred", "secondary", "secondaryPreferred", "nearest"][self as usize]
    }

    /// False for `primaryPreferred`, which drivers send to any server that they connect to directly.
    pub fn allows_secondary(self) -> bool {
        !matches!(self, Self::Primary | Self::PrimaryPreferred)
    }

    fn named(name: &str) -> Result<Self> {
        let found = Self::ALL.into_iter().find(|mode| mode.name() == name);
        found.ok_or_else(|| Error::new(Code::BadValue, format!("`{name}` is not a read preference")))
    }
}

/// The level, and whether the read is causal.
fn read_concern(concern: Doc<'_>) -> Result<(ReadConcernLevel, bool)> {
    let level = Arguments::new("readConcern", concern).text("level")?;
    let level = level.map_or(Ok(ReadConcernLevel::Local), ReadConcernLevel::named)?;
    match timestamp(concern, "afterClusterTime")? {
        Some(0) => invalid("afterClusterTime cannot be a null timestamp"),
        Some(_) if matches!(level, ReadConcernLevel::Available | ReadConcernLevel::Linearizable) => {
            invalid("afterClusterTime can be set only if level is majority, local or snapshot")
        }
        after => Ok((level, after.is_some())),
    }
}

pub(super) fn timestamp(fields: Doc<'_>, name: &str) -> Result<Option<u64>> {
    match fields.get(name).map(Value::view) {
        None => Ok(None),
        Some(View::Timestamp(time)) => Ok(Some(time)),
        Some(_) => Err(Error::new(Code::TypeMismatch, format!("`{name}` must be a timestamp"))),
    }
}

/// Refuses a concern that this command does not take, or does not take at this point of a transaction.
pub(super) fn check_placement(
    spec: &CommandSpec,
    arguments: Arguments<'_>,
    transaction: Option<TransactionRef>,
) -> Result<()> {
    if let Some(concern) = arguments.document("readConcern")?.filter(|concern| !concern.is_empty()) {
        check_level(spec, read_concern(concern)?.0, transaction)?;
    }
    let has_write_concern = arguments.body().get("writeConcern").and_then(Value::as_document).is_some();
    if !has_write_concern || spec.in_transaction == InTransaction::Ends {
        Ok(())
    } else if transaction.is_some() {
        invalid("writeConcern is not allowed within a multi-statement transaction")
    } else if spec.access != Access::Write && spec.name() != "aggregate" {
        invalid("Command does not support writeConcern")
    } else {
        Ok(())
    }
}

fn check_level(
    spec: &CommandSpec,
    level: ReadConcernLevel,
    transaction: Option<TransactionRef>,
) -> Result<()> {
    use ReadConcernLevel::{Available, Linearizable, Local, Snapshot};
    let name = spec.name();
    match (transaction, level) {
        (Some(TransactionRef { starts: false, .. }), _) => {
            invalid("Only the first command in a transaction may specify a readConcern")
        }
        (Some(_), Available | Linearizable) => {
            invalid("The readConcern level of a transaction must be 'local', 'majority' or 'snapshot'")
        }
        (Some(_), _) | (None, Local) => Ok(()),
        _ if spec.category != Category::Read || (level == Snapshot && name == "count") => {
            invalid(&format!("Command {name} does not support this readConcern level"))
        }
        _ => Ok(()),
    }
}

/// The `writeConcernError` of a write concern that is well formed and cannot be met.
pub(super) fn write_concern_error(arguments: Arguments<'_>) -> Result<Option<Error>> {
    let Some(concern) = arguments.body().get("writeConcern") else { return Ok(None) };
    let concern = concern
        .as_document()
        .ok_or_else(|| Error::new(Code::TypeMismatch, "`writeConcern` must be an object"))?;
    Ok(unmet(concern)?.map(|error| {
        let info = Builder::new().with("writeConcern", DocBuf::from(concern)).finish();
        Error { details: Some(Builder::new().with("errInfo", info).finish()), ..error }
    }))
}

fn unmet(concern: Doc<'_>) -> Result<Option<Error>> {
    let malformed = |message: &str| Err(Error::new(Code::FailedToParse, message));
    let fields = Arguments::new("writeConcern", concern);
    if [fields.flag("j")?, fields.flag("fsync")?] == [true; 2] {
        return malformed("fsync and j options cannot be used together");
    }
    if fields.integer("wtimeout").is_ok_and(|millis| millis.is_some_and(|millis| millis > i32::MAX.into())) {
        return malformed("wtimeout must be a 32-bit integer");
    }
    let Some(w) = concern.get("w") else { return Ok(None) };
    let is_number = |value: Value<'_>| Number::of(value.view()).is_some();
    match (w.as_str(), w.as_document()) {
        (Some("majority"), _) => Ok(None),
        (Some(mode), _) => Ok(Some(unknown_mode(mode))),
        (_, Some(tags)) if tags.is_empty() || !tags.values().all(is_number) => {
            malformed("a tagged write concern needs tags, each with a number")
        }
        (_, Some(_)) => Ok(Some(Error::new(Code::NoSuchKey, "DynamoDB's replicas have no tags"))),
        _ if w.kind() == Kind::Null => Ok(Some(unknown_mode(""))),
        _ if Number::of(w.view()).is_none_or(|number| number == Number::NaN) => {
            malformed("w has to be a number, string, or object")
        }
        _ => {
            let wanted = members("w", fields.required("w", Arguments::integer)?)?;
            Ok((wanted > DURABLE_COPIES).then(|| too_few_copies(Code::UnsatisfiableWriteConcern)))
        }
    }
}

/// Every gateway has a new index before `createIndexes` returns, which meets any quorum that a write can.
pub(super) fn check_commit_quorum(arguments: Arguments<'_>) -> Result<()> {
    let Some(quorum) = arguments.value("commitQuorum") else { return Ok(()) };
    match quorum.as_str() {
        Some("majority" | "votingMembers") => Ok(()),
        Some(mode) => Err(unknown_mode(mode)),
        None if members("commitQuorum", arguments.required("commitQuorum", Arguments::integer)?)?
            > DURABLE_COPIES =>
        {
            Err(too_few_copies(Code::UnsatisfiableCommitQuorum))
        }
        None => Ok(()),
    }
}

fn members(name: &str, count: i64) -> Result<i64> {
    if (0..=MAX_MEMBERS).contains(&count) {
        return Ok(count);
    }
    let message = format!("{name} has to be a non-negative number and not greater than {MAX_MEMBERS}");
    Err(Error::new(Code::FailedToParse, message))
}

fn unknown_mode(mode: &str) -> Error {
    Error::new(Code::UnknownReplWriteConcern, format!("No write concern mode named '{mode:.100}' found"))
}

fn too_few_copies(code: Code) -> Error {
    Error::new(code, format!("Not enough data-bearing nodes: DynamoDB waits for {DURABLE_COPIES} replicas"))
}

fn invalid<T>(message: &str) -> Result<T> {
    Err(Error::new(Code::InvalidOptions, message))
}
