//! What an application asks of its database, read from profiles, logs, a server's counters and recordings.
//!
//! ```text
//! profile ──┐
//! JSON log ─┼─> LogEntry ─> today's command ─> not seen before? ─┐
//! text log ─┘                                                    ├─> Observed
//! $queryStats, recording ────────────────────────────────────────┘
//! ```
//!
//! An [`Interpretation`] then says what the gateway would make of each. Whatever is left out along the way is counted in that input's [`Evidence`].
//!
//! This crate opens no file and no connection, so the gateway can write a [`recording`] without linking a MongoDB
//! driver. `dynaport_mongo::workload` opens dumps and servers, and feeds them to a [`Reader`].

mod action;
mod body;
mod command;
mod entry;
mod envelope;
mod evidence;
mod format;
mod gaps;
mod index_stats;
mod interpret;
mod json_log;
mod line_header;
mod lines;
mod notation;
mod observed;
mod query_stats;
mod reader;
pub mod recording;
mod repeats;
mod tally;
mod text_log;

pub use evidence::{Evidence, EvidenceKind, Location};
pub use format::{Format, HEAD_BYTES, TextError, TextFormat, skip_hole};
pub use index_stats::IndexStats;
pub use interpret::Interpretation;
pub use observed::{IndexUse, Observed, Reading};
pub use query_stats::{QueryStats, QueryStatsRows};
pub use reader::Reader;
