//! The options of reads and writes that dynaport refuses. The gateway, the planner, the recorder and
//! `explain` all go by these lists, so that what the gateway would refuse is known before the move.

use crate::raw::{Doc, Value, View};
use crate::{Error, Verb};

pub const OF_FIND: &[&str] = &["tailable", "awaitData", "min", "max", "returnKey", "showRecordId"];
pub const OF_UPDATE_STATEMENT: &[&str] = &["c", "upsertSupplied"];
const OF_READ_CONCERN: &[&str] = &["atClusterTime"];

/// Those of one statement. A command that has no list of statements is one itself.
pub fn of_statement(verb: Verb) -> &'static [&'static str] {
    match verb {
        Verb::Find => OF_FIND,
        Verb::Update => OF_UPDATE_STATEMENT,
        _ => &[],
    }
}

/// The error for the first refused option that the statement has. One that is false or null asks for nothing.
pub fn first_in(verb: Verb, statement: Doc<'_>) -> Option<Error> {
    let first = |owner: &str, options: Doc<'_>, names: &[&str]| {
        let is_set = |value: Value<'_>| !matches!(value.view(), View::Bool(false) | View::Null);
        let name = names.iter().find(|name| options.get(name).is_some_and(is_set))?;
        Some(Error::not_implemented(format_args!("the option `{name}` of `{owner}`")))
    };
    first(verb.name(), statement, of_statement(verb)).or_else(|| {
        // In a transaction a snapshot is served, and a shard's log shows the time that its router chose.
        let concern =
            statement.get("readConcern")?.as_document().filter(|_| statement.get("autocommit").is_none())?;
        let is_snapshot = concern.get("level").and_then(Value::as_str) == Some("snapshot");
        let snapshot = is_snapshot.then(|| Error::not_implemented("snapshot reads outside a transaction"));
        snapshot.or_else(|| first("readConcern", concern, OF_READ_CONCERN))
    })
}
