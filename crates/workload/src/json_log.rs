//! The log of MongoDB 4.4 and later.
//!
//! ```text
//! {"t": {"$date": …}, "s": "I", "ctx": "conn7", "msg": "Slow query", "attr": {"type": "command", "ns": …}}
//! ```

use std::sync::LazyLock;

use dynaport_mql::json;
use dynaport_mql::raw::Doc;
use memchr::memmem::Finder;

use crate::entry::{EntryKind, LogEntry, child, count, date, text};
use crate::evidence::Location;
use crate::reader::Reader;

pub const SLOW_QUERY: &str = "Slow query";
pub const DAMAGED: &str = "the line is not a whole log entry";

pub fn is_record(record: Doc) -> bool {
    date(record, "t").is_some() && ["s", "c", "ctx", "msg"].iter().all(|name| text(record, name).is_some())
}

/// A line without what syslog, Docker or `kubectl logs` put before it.
pub fn record_in(line: &str) -> Option<&str> {
    Some(&line[line.find('{')?..]).filter(|record| record.ends_with('}'))
}

pub fn take_line(line: &str, source: usize, location: Location, reader: &mut Reader) {
    static SLOW: LazyLock<Finder> = LazyLock::new(|| Finder::new(SLOW_QUERY));
    match record_in(line) {
        Some(record) if SLOW.find(record.as_bytes()).is_none() => {}
        Some(record) if let Ok(bson) = json::parse_document(record) => {
            take_record(&bson, source, location, reader)
        }
        _ => reader.tally(source).unreadable(location, DAMAGED),
    }
}

pub fn take_record(bson: &[u8], source: usize, location: Location, reader: &mut Reader) {
    match Doc::parse(bson).ok().filter(|record| is_record(*record)) {
        Some(record) if text(record, "msg") != Some(SLOW_QUERY) => {}
        Some(record) if let Some(entry) = entry(record) => reader.take(source, &entry, location),
        _ => reader.tally(source).unreadable(location, DAMAGED),
    }
}

fn entry(record: Doc<'_>) -> Option<LogEntry<'_>> {
    let fields = child(record, "attr")?;
    Some(LogEntry {
        op: text(fields, "type").and_then(EntryKind::parse).unwrap_or(EntryKind::Other),
        namespace: text(fields, "ns").unwrap_or_default(),
        at: date(record, "t"),
        millis: count(fields, "durationMillis"),
        connection: text(record, "ctx"),
        fields,
        shortened: child(record, "truncated").unwrap_or(Doc::EMPTY),
    })
}
