//! MongoDB's commands, parsed once into typed values.
//!
//! ```text
//! message ─> CommandSpec::named ─> Envelope::parse ─> Envelope::open ─> Command { options, body }
//! ```
//!
//! The gateway stops after each step: to check the user, and to join the transaction that a failure must abort.
//! `dynaport explain` and the planner take the same steps, so they refuse what it refuses.
//!
//! Each module here has the [`CommandSpec`] of its commands, which says what becomes of every option, and the
//! types that they are parsed into.

mod administration;
mod arguments;
mod body;
mod change_stream;
mod concerns;
mod connection;
mod cursors;
mod definitions;
mod envelope;
mod listings;
mod map_reduce;
mod parser;
mod reads;
mod reports;
mod sessions;
mod shorthand;
mod spec;
mod stable_api;
mod table;
#[cfg(test)]
mod tests;
mod types;
mod writes;

pub use administration::{Administration, ProfileChange};
pub use arguments::{MAX_WRITE_BATCH, Sequence};
pub use body::{Body, Command, CommonOptions};
pub use change_stream::{Image, Watch, WatchOptions, WatchStart};
pub use concerns::{ReadConcernLevel, ReadOptions, ReadPreferenceMode};
pub use connection::{Diagnostic, Hello, SaslStart};
pub use cursors::GetMore;
pub use definitions::{CreateIndexes, Rename};
pub use envelope::Envelope;
pub use listings::Listing;
pub use map_reduce::MapReduce;
pub use reads::{Aggregate, Explain, Find, Tailing, Verbosity};
pub use reports::{Activities, REPORT_STAGES, Report};
pub use sessions::{SessionSet, SessionUuid, TransactionRef};
pub use shorthand::complete;
pub use spec::{Access, Category, CommandSpec, InTransaction, Options};
pub use table::{COMMANDS, REFUSED_COMMANDS};
pub use writes::{BulkOperation, BulkWrite, DeleteStatement, FindAndModify, UpdateStatement, WriteBatch};

type Result<T> = std::result::Result<T, crate::Error>;
