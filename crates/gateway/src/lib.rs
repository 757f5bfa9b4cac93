//! Serves MongoDB's wire protocol from DynamoDB.
//!
//! A [`Server`] gives each connection one task, which reads a message (`wire`), hands it to `dispatch` and
//! writes the reply. `dispatch` does what all commands share: it checks the user and the options, joins the
//! transaction and keeps the time. Then a module of `commands` turns the command into calls on the store.

mod arguments;
mod auth;
mod batch;
mod client;
mod clock;
mod command;
mod commands;
mod concerns;
mod connection;
mod cursors;
mod dispatch;
mod flags;
mod gateway;
mod interrupt;
mod limits;
mod overload;
mod recorder;
mod request;
mod server;
mod sessions;
mod socket;
mod stable_api;
mod statements;
#[cfg(feature = "testing")]
pub mod testing;
mod tls;
mod wire;

pub use auth::{InvalidUser, Role, User, Users};
pub use command::{Access, Command, InTransaction, Options};
pub use commands::COMMANDS;
pub use flags::name_flags;
pub use limits::Limits;
pub use recorder::Recorder;
pub use server::{Config, Server};
pub use socket::Transport;
pub use tls::{InvalidTls, Tls};

type Result<T, E = dynaport_mql::Error> = std::result::Result<T, E>;
