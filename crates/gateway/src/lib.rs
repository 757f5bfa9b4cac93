//! Serves MongoDB's wire protocol from DynamoDB.
//!
//! A [`Server`] gives each connection one task, which reads a message (`wire`), hands it to `dispatch` and
//! writes the reply. `dispatch` checks the user, has [`dynaport_mql::command`] parse the message, joins the
//! transaction and keeps the time limit. Then a module of `commands` turns the parsed command into calls on the store.

#![cfg_attr(not(test), deny(clippy::disallowed_methods))]

mod auth;
mod batch;
mod client;
mod clock;
mod commands;
mod connection;
mod context;
mod cursors;
mod dispatch;
mod flags;
mod gateway;
mod interrupt;
mod limits;
mod operations;
mod overload;
mod private;
mod profiler;
mod recorder;
mod reply;
mod retry;
mod server;
mod sessions;
mod socket;
mod statements;
#[cfg(feature = "testing")]
pub mod testing;
mod tls;
mod topology;

pub use auth::{InvalidUser, Role, User, Users};
pub use flags::name_flags;
pub use limits::Limits;
pub use private::serve_privately;
pub use recorder::Recorder;
pub use server::{Config, Server};
pub use socket::Transport;
pub use tls::{InvalidTls, Tls};
pub use topology::Topology;

type Result<T, E = dynaport_mql::Error> = std::result::Result<T, E>;
