//! Change streams.
//!
//! A write to a `watch`ed collection adds its `event`s to the log in its own commit, at a time from a hybrid clock.
//! Each `writer` publishes a time below which it will add nothing, and the `reader` goes up to the least of those, so
//! all readers see one order. A `stream` turns the log into MongoDB's events, each with a resume `token`.

mod event;
mod opening;
mod reader;
mod stream;
mod token;
mod watch;
mod writer;

use std::sync::Arc;

pub(crate) use event::{Event, definition_event, document_event, transaction_header};
pub(crate) use opening::OpeningStreams;
pub use stream::ChangeStream;
pub use token::{micros_of_timestamp, timestamp_of_micros};

use crate::catalog_cache::Target;

/// One store's end of the log. It sends nothing until it is used.
pub(crate) struct ChangeLog {
    writer: Arc<writer::LogWriter>,
    tail: tokio::sync::Mutex<reader::Tail>,
}

impl ChangeLog {
    pub fn new(target: &Target) -> Self {
        Self { writer: writer::LogWriter::new(target).into(), tail: Default::default() }
    }
}
