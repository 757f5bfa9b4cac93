//! The stages that begin a pipeline with a report from the gateway, in place of a collection's documents.

use super::Result;
use super::administration::search_not_enabled;
use super::arguments::Arguments;
use super::concerns::ReadConcernLevel;
use super::parser::CommandParser;
use crate::raw::{Doc, Kind, Value};
use crate::{Code, Error, Namespace};

pub const REPORT_STAGES: &[&str] = &[
    "$currentOp",
    "$indexStats",
    "$listClusterCatalog",
    "$listLocalSessions",
    "$listSearchIndexes",
    "$planCacheStats",
];

#[derive(Clone, Debug)]
pub enum Report {
    CurrentOp(Activities),
    IndexStats,
    /// The collections and views of one database, or through `admin` of all.
    Catalog,
    /// Those of these users, if any are named.
    LocalSessions(Option<Vec<String>>),
    PlanCacheStats,
}

/// What `$currentOp` shows beside the commands that are running.
#[derive(Clone, Copy, Debug)]
pub struct Activities {
    pub idle_connections: bool,
    pub idle_cursors: bool,
    /// Those with an open transaction.
    pub idle_sessions: bool,
    /// Whether long commands are cut short.
    pub is_brief: bool,
}

/// `None` if the first stage is of another kind.
pub(super) fn parse(
    parser: &CommandParser<'_>,
    namespace: &Namespace,
    first: Doc<'_>,
) -> Result<Option<Report>> {
    let Some(name) = REPORT_STAGES.iter().copied().find(|name| first.get(name).is_some()) else {
        return Ok(None);
    };
    let fail = |code: i32, problem: &str| Err(Error::new(Code(code), format!("{name} {problem}")));
    let given = first.get(name).and_then(Value::as_document);
    let is_known = |known: &[&str]| {
        given.is_some_and(|given| {
            given.fields().all(|(name, _)| known.iter().any(|known| known.as_bytes() == name))
        })
    };
    let arguments = Arguments::new(name, given.unwrap_or(Doc::EMPTY));
    let are_flags = arguments.fields().all(|(_, flag)| flag.kind() == Kind::Bool);
    let report = match name {
        _ if first.fields().count() > 1 => return fail(40323, "must be the only field of its stage"),
        "$listSearchIndexes" => return Err(search_not_enabled()),
        "$indexStats" if !is_known(&[]) => return fail(28803, "takes an empty object"),
        "$indexStats" => Report::IndexStats,
        "$planCacheStats" if !is_known(&["allHosts"]) => {
            return fail(9, "takes an object with no field but allHosts");
        }
        "$planCacheStats"
            if let Some(flag) = arguments.body().get("allHosts").filter(|flag| flag.kind() != Kind::Bool) =>
        {
            return fail(13111, &format!("takes a boolean for allHosts, not {}", flag.kind().alias()));
        }
        "$planCacheStats" => Report::PlanCacheStats,
        "$listClusterCatalog" if given.is_none() => return fail(9621302, "takes an object"),
        _ if given.is_none() => return fail(14, "takes an object"),
        "$listClusterCatalog" => {
            const FLAGS: [&str; 3] = ["shards", "tracked", "balancingConfiguration"];
            if !is_known(&FLAGS) {
                return fail(40415, "has no such option");
            } else if !are_flags {
                return fail(14, "takes only booleans");
            } else if arguments.flag("shards")? || arguments.flag("tracked")? {
                return Err(Error::not_implemented("the shards of a collection"));
            }
            Report::Catalog
        }
        "$currentOp" => {
            const FLAGS: [&str; 8] = [
                "allUsers",
                "idleConnections",
                "idleCursors",
                "idleSessions",
                "localOps",
                "truncateOps",
                "backtrace",
                "targetAllNodes",
            ];
            if !is_known(&FLAGS) {
                return fail(40415, "has no such option");
            } else if !are_flags {
                return fail(14, "takes only booleans");
            } else if arguments.flag("targetAllNodes")? {
                return fail(9, "reports only this gateway's operations");
            } else if namespace.database != "admin" {
                return fail(73, "must be run against the 'admin' database with {aggregate: 1}");
            }
            Report::CurrentOp(Activities {
                idle_connections: arguments.flag("idleConnections")?,
                idle_cursors: arguments.flag("idleCursors")?,
                idle_sessions: arguments.boolean("idleSessions")?.unwrap_or(true),
                is_brief: arguments.flag("truncateOps")?,
            })
        }
        _ if !is_known(&["allUsers", "users"]) => return fail(40415, "has no option but allUsers and users"),
        _ => {
            let user = |user: Doc<'_>| {
                let fields = Arguments::new("users", user);
                if user.fields().any(|(name, _)| !matches!(name, b"user" | b"db")) {
                    return Err(Error::new(Code::IDLUnknownField, "a user has no field but `user` and `db`"));
                }
                fields
                    .required("db", Arguments::text)
                    .and(fields.required("user", Arguments::text))
                    .map(String::from)
            };
            let users = arguments
                .documents("users")?
                .unwrap_or_default()
                .into_iter()
                .map(user)
                .collect::<Result<Vec<_>>>()?;
            if arguments.strict_boolean("allUsers")? == Some(true) && !users.is_empty() {
                return fail(38, "may not specify {allUsers: true} and {users: [...]} at the same time");
            }
            Report::LocalSessions(Some(users).filter(|users| !users.is_empty()))
        }
    };
    match report {
        _ if namespace.is_database()
            != matches!(report, Report::CurrentOp(_) | Report::LocalSessions(_) | Report::Catalog) =>
        {
            fail(73, "does not go with this value of `aggregate`")
        }
        _ if parser.transaction.is_some() => fail(263, "cannot be used in a transaction"),
        Report::IndexStats => Ok(Some(report)),
        _ if parser.read.level != ReadConcernLevel::Local => fail(72, "takes no read concern but local"),
        _ => Ok(Some(report)),
    }
}
