//! The commands by name.

use super::spec::CommandSpec;
use super::{
    Result, administration, connection, cursors, definitions, listings, map_reduce, reads, sessions, writes,
};
use crate::raw::Doc;
use crate::{Code, Error, Verb};

/// Every command that the gateway answers, the most frequent first.
pub static COMMANDS: &[&CommandSpec] = &[
    &reads::FIND,
    &writes::INSERT,
    &writes::UPDATE,
    &writes::DELETE,
    &writes::FIND_AND_MODIFY,
    &reads::AGGREGATE,
    &cursors::GET_MORE,
    &cursors::KILL_CURSORS,
    &reads::COUNT,
    &reads::EXPLAIN,
    &reads::DISTINCT,
    &writes::BULK_WRITE,
    &definitions::CREATE_INDEXES,
    &definitions::DROP_INDEXES,
    &listings::LIST_INDEXES,
    &definitions::CREATE,
    &definitions::COLL_MOD,
    &definitions::CONVERT_TO_CAPPED,
    &definitions::CLONE_AS_CAPPED,
    &definitions::RENAME,
    &definitions::DROP,
    &definitions::DROP_DATABASE,
    &listings::LIST_COLLECTIONS,
    &listings::LIST_DATABASES,
    &listings::COLL_STATS,
    &listings::DB_STATS,
    &map_reduce::MAP_REDUCE,
    &administration::VALIDATE,
    &administration::DATA_SIZE,
    &administration::DB_HASH,
    &administration::VALIDATE_METADATA,
    &administration::PROFILE,
    &administration::CURRENT_OP,
    &administration::KILL_OP,
    &administration::DEFAULT_CONCERNS,
    &administration::COMPACT,
    &administration::PLAN_CACHE_CLEAR,
    &administration::PLAN_CACHE_CLEAR_FILTERS,
    &administration::PLAN_CACHE_FILTERS,
    &administration::SEARCH_INDEXES,
    &sessions::COMMIT,
    &sessions::ABORT,
    &sessions::START,
    &sessions::REFRESH,
    &sessions::END,
    &sessions::KILL_ALL,
    &connection::HELLO,
    &connection::SASL_START,
    &connection::SASL_CONTINUE,
    &connection::PING,
    &connection::BUILD_INFO,
    &connection::CONNECTION_STATUS,
    &connection::GET_PARAMETER,
    &connection::GET_LOG,
    &connection::GET_CMD_LINE_OPTS,
    &connection::HOST_INFO,
    &connection::SERVER_STATUS,
    &connection::LIST_COMMANDS,
    &connection::WHATS_MY_URI,
    &connection::REPL_SET_GET_STATUS,
];

/// The commands by which applications read or write their data in some version of MongoDB, and which the gateway
/// lacks. It answers them as it does any unknown command. The list tells them from an administrator's commands, which
/// a workload leaves out.
#[rustfmt::skip]
pub const REFUSED_COMMANDS: &[&str] = &[
    "group", "geoNear", "geoSearch", "parallelCollectionScan", "eval", "$eval", "filemd5",
];

impl CommandSpec {
    /// The command that a document's first field names.
    pub fn named(body: Doc<'_>) -> Result<&'static Self> {
        let name = body.fields().next().map_or(&b""[..], |(name, _)| name);
        let found = COMMANDS.iter().find(|spec| spec.names.iter().any(|known| known.as_bytes() == name));
        found.copied().ok_or_else(|| {
            Error::new(Code::CommandNotFound, format!("no such command: '{}'", String::from_utf8_lossy(name)))
        })
    }

    pub fn of(verb: Verb) -> &'static Self {
        match verb {
            Verb::Find => &reads::FIND,
            Verb::Count => &reads::COUNT,
            Verb::Distinct => &reads::DISTINCT,
            Verb::Aggregate => &reads::AGGREGATE,
            Verb::Insert => &writes::INSERT,
            Verb::Update => &writes::UPDATE,
            Verb::Delete => &writes::DELETE,
            Verb::FindAndModify => &writes::FIND_AND_MODIFY,
        }
    }

    /// Whether it is the one command that may come as an OP_QUERY.
    pub fn is_handshake(&self) -> bool {
        self.name() == connection::HELLO.name()
    }
}
