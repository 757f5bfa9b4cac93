//! A module for each command. Each opens with its [`Command`]: who may run it, and what becomes of each option.

mod aggregate;
mod bulk_write;
mod collections;
mod count;
mod delete;
mod diagnostics;
mod distinct;
mod explain;
mod find;
mod find_and_modify;
mod get_more;
mod hello;
mod indexes;
mod insert;
mod kill_cursors;
mod listings;
mod sasl;
mod session;
mod update;

use dynaport_mql::raw::Doc;
use dynaport_mql::{Code, Error};

use crate::{Command, Result};

/// Every command that the gateway answers, the most frequent first.
pub static COMMANDS: &[&Command] = &[
    &find::COMMAND,
    &insert::COMMAND,
    &update::COMMAND,
    &delete::COMMAND,
    &find_and_modify::COMMAND,
    &aggregate::COMMAND,
    &get_more::COMMAND,
    &kill_cursors::COMMAND,
    &count::COMMAND,
    &explain::COMMAND,
    &distinct::COMMAND,
    &bulk_write::COMMAND,
    &indexes::CREATE,
    &indexes::DROP,
    &indexes::LIST,
    &collections::CREATE,
    &collections::COLL_MOD,
    &collections::RENAME,
    &collections::DROP,
    &collections::DROP_DATABASE,
    &listings::LIST_COLLECTIONS,
    &listings::LIST_DATABASES,
    &listings::COLL_STATS,
    &listings::DB_STATS,
    &session::COMMIT,
    &session::ABORT,
    &session::START,
    &session::REFRESH,
    &session::END,
    &session::KILL_ALL,
    &hello::COMMAND,
    &sasl::START,
    &sasl::CONTINUE,
    &diagnostics::PING,
    &diagnostics::BUILD_INFO,
    &diagnostics::CONNECTION_STATUS,
    &diagnostics::GET_PARAMETER,
    &diagnostics::GET_LOG,
    &diagnostics::GET_CMD_LINE_OPTS,
    &diagnostics::HOST_INFO,
    &diagnostics::SERVER_STATUS,
    &diagnostics::LIST_COMMANDS,
    &diagnostics::WHATS_MY_URI,
    &diagnostics::REPL_SET_GET_STATUS,
];

/// The command that a document's first field names.
pub fn named(body: Doc<'_>) -> Result<&'static Command> {
    let name = body.fields().next().map_or(&b""[..], |(name, _)| name);
    let found = COMMANDS.iter().find(|command| command.names.iter().any(|known| known.as_bytes() == name));
    found.copied().ok_or_else(|| {
        Error::new(Code::CommandNotFound, format!("no such command: '{}'", String::from_utf8_lossy(name)))
    })
}

pub fn is_handshake(command: &Command) -> bool {
    command.name() == hello::COMMAND.name()
}
