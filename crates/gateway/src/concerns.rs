//! Read concerns, read preferences and write concerns, checked as a replica set checks them.

use dynaport_mql::raw::{Builder, Doc, DocBuf, Kind, Value, View};
use dynaport_mql::{Code, Error, Number};

use crate::arguments::Arguments;
use crate::request::Request;
use crate::{Access, InTransaction, Result};

/// DynamoDB acknowledges a write once two of its three replicas have made it durable.
const DURABLE_COPIES: i64 = 2;
/// Of a replica set.
const MAX_MEMBERS: i64 = 50;

/// The commands that take a level other than `local` outside a transaction.
const READS: [&str; 6] = ["find", "aggregate", "count", "distinct", "explain", "getMore"];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Level {
    Local,
    Available,
    Majority,
    Linearizable,
    Snapshot,
}

/// Refuses concerns that are malformed or out of place. Gives the `writeConcernError` of one that cannot
/// be met: as in MongoDB, the command runs all the same.
pub fn check(request: &Request<'_>) -> Result<Option<DocBuf>> {
    check_read_concern(request)?;
    accepts_lag(request)?;
    let Some(concern) = request.arguments.body().get("writeConcern") else { return Ok(None) };
    let concern = concern
        .as_document()
        .ok_or_else(|| Error::new(Code::TypeMismatch, "`writeConcern` must be an object"))?;
    let unmet = check_write_concern(concern)?;
    let command = request.command;
    if command.in_transaction != InTransaction::Ends {
        if request.transaction_number.is_some() {
            return invalid("writeConcern is not allowed within a multi-statement transaction");
        } else if command.access != Access::Write && command.name() != "aggregate" {
            return invalid("Command does not support writeConcern");
        }
    }
    Ok(unmet.map(|Error { code, message, .. }| {
        let info = Builder::new().with("writeConcern", DocBuf::from(concern)).finish();
        let error = Builder::new().with("code", code.0).with("codeName", &*code.name());
        error.with("errmsg", &*message).with("errInfo", info).finish()
    }))
}

/// Whether a read may miss the latest writes. Most drivers keep their read preference from a standalone
/// server, so the read concern `available` says the same.
pub fn accepts_lag(request: &Request<'_>) -> Result<bool> {
    let prefers_secondary = prefers_secondary(request)?;
    let concern = read_concern(request)?;
    // A causal session must see its own writes, and only a strongly consistent read promises that.
    let is_causal = concern.value("afterClusterTime").is_some();
    Ok(match level(concern)? {
        _ if is_causal || request.transaction_number.is_some() => false,
        Level::Available => true,
        Level::Local | Level::Majority => prefers_secondary,
        Level::Linearizable | Level::Snapshot => false,
    })
}

pub fn is_linearizable(request: &Request<'_>) -> Result<bool> {
    Ok(level(read_concern(request)?)? == Level::Linearizable)
}

/// Every gateway has a new index before `createIndexes` returns, which meets any quorum that a write can.
pub fn check_commit_quorum(arguments: Arguments<'_>) -> Result<()> {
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

fn prefers_secondary(request: &Request<'_>) -> Result<bool> {
    let Some(preference) = request.arguments.document("$readPreference")? else { return Ok(false) };
    let preference = Arguments::new("readPreference", preference);
    let bound = preference.integer("maxStalenessSeconds")?.and_then(|seconds| u64::try_from(seconds).ok());
    let cache = request.store().settings().cache;
    let is_too_stale =
        bound.zip(cache).is_some_and(|(bound, cache)| bound > 0 && cache.age.as_secs() >= bound);
    match preference.required("mode", Arguments::text)? {
        // Drivers send primaryPreferred to any server that they connect to directly.
        "primary" | "primaryPreferred" => Ok(false),
        "secondary" | "secondaryPreferred" | "nearest" => Ok(!is_too_stale),
        other => Err(Error::new(Code::BadValue, format!("`{other}` is not a read preference"))),
    }
}

fn check_read_concern(request: &Request<'_>) -> Result<()> {
    let concern = read_concern(request)?;
    let level = level(concern)?;
    match concern.body().get("afterClusterTime").map(Value::view) {
        None => {}
        Some(View::Timestamp(0)) => return invalid("afterClusterTime cannot be a null timestamp"),
        Some(View::Timestamp(_)) if matches!(level, Level::Available | Level::Linearizable) => {
            return invalid("afterClusterTime can be set only if level is majority, local or snapshot");
        }
        Some(View::Timestamp(_)) => {}
        Some(_) => return Err(Error::new(Code::TypeMismatch, "`afterClusterTime` must be a timestamp")),
    }
    let name = request.command.name();
    if request.transaction_number.is_some() {
        return match level {
            _ if !concern.body().is_empty() && !request.arguments.flag("startTransaction")? => {
                invalid("Only the first command in a transaction may specify a readConcern")
            }
            Level::Available | Level::Linearizable => {
                invalid("The readConcern level of a transaction must be 'local', 'majority' or 'snapshot'")
            }
            _ => Ok(()),
        };
    }
    match level {
        Level::Local => Ok(()),
        _ if !READS.contains(&name) || (level == Level::Snapshot && name == "count") => {
            invalid(&format!("Command {name} does not support this readConcern level"))
        }
        // Drivers repeat the level of the read that opened the cursor.
        Level::Snapshot if name != "getMore" => {
            Err(Error::not_implemented("snapshot reads outside a transaction"))
        }
        _ => Ok(()),
    }
}

/// Gives the error that the concern ends in, if it is well formed and cannot be met.
fn check_write_concern(concern: Doc<'_>) -> Result<Option<Error>> {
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
        _ if !is_number(w) => malformed("w has to be a number, string, or object"),
        _ => {
            let wanted = members("w", fields.required("w", Arguments::integer)?)?;
            Ok((wanted > DURABLE_COPIES).then(|| too_few_copies(Code::UnsatisfiableWriteConcern)))
        }
    }
}

fn read_concern<'a>(request: &Request<'a>) -> Result<Arguments<'a>> {
    Ok(Arguments::new("readConcern", request.arguments.document("readConcern")?.unwrap_or(Doc::EMPTY)))
}

fn level(concern: Arguments<'_>) -> Result<Level> {
    Ok(match concern.text("level")? {
        None | Some("local") => Level::Local,
        Some("available") => Level::Available,
        Some("majority") => Level::Majority,
        Some("linearizable") => Level::Linearizable,
        Some("snapshot") => Level::Snapshot,
        Some(other) => return Err(Error::new(Code::BadValue, format!("`{other}` is not a read concern"))),
    })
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
