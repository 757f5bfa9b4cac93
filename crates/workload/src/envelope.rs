//! Finds a log's records inside what a container runtime, a cloud's console or `getLog` has wrapped them in.
//!
//! ```text
//! {"log": "{\"t\":…}\n", "stream": "stdout"}            Docker, Fluent Bit
//! {"events": [{"timestamp": 1, "message": "…"}]}        CloudWatch Logs
//! [{"jsonPayload": {"t": …}}]                           Google Cloud Logging
//! { totalLinesWritten: 9, log: ['…', '…'], ok: 1 }      getLog
//! 2024-01-02 03:04:05.000,"{""t"":…}"                   a console's CSV
//! ```
//!
//! Every such tool names its fields differently, so a record is known by its own form, wherever it stands.

use dynaport_mql::json;
use dynaport_mql::raw::{Doc, Value, View};

use crate::entry::{LogEntry, text};
use crate::evidence::{EvidenceKind, Location};
use crate::reader::Reader;
use crate::{json_log, text_log};

/// Docker cuts a longer line into pieces of this size, and only the last ends with a newline.
const DOCKER_PIECE_BYTES: usize = 16 * 1024;
const MAX_JOINED_BYTES: usize = 16 * 1024 * 1024;
/// How many times JSON may have been put into a string, as by Docker and then by CloudWatch.
const MAX_QUOTINGS: usize = 3;

pub enum Record<'a> {
    Json(Doc<'a>),
    Text(text_log::Line<'a>),
    /// Amazon DocumentDB sends its profiler's documents to CloudWatch.
    Profiled(Doc<'a>),
    /// Something that was a record of a slow query.
    Damaged,
}

type Visit<'v> = &'v mut dyn FnMut(Record);

impl Record<'_> {
    pub fn kind(&self) -> Option<EvidenceKind> {
        match self {
            Self::Json(_) => Some(EvidenceKind::JsonLog),
            Self::Text(_) => Some(EvidenceKind::TextLog),
            Self::Profiled(_) => Some(EvidenceKind::Profile),
            Self::Damaged => None,
        }
    }

    pub fn take(self, source: usize, location: Location, reader: &mut Reader) {
        match self {
            Self::Json(record) => json_log::take_record(record.as_bytes(), source, location, reader),
            Self::Text(line) => line.take(source, location, reader),
            Self::Profiled(document) => reader.take_profiled(source, document.as_bytes(), location),
            Self::Damaged => reader.tally(source).unreadable(location, json_log::DAMAGED),
        }
    }
}

#[derive(Default)]
pub struct Unwrapper {
    /// The beginning of a line that Docker has cut.
    pieces: String,
}

impl Unwrapper {
    pub fn document(&mut self, bson: &[u8], visit: Visit) {
        let Ok(document) = Doc::parse(bson) else { return };
        match text(document, "log") {
            Some(piece) if is_unfinished(piece) && self.pieces.len() < MAX_JOINED_BYTES => {
                self.pieces.push_str(piece)
            }
            Some(last) if !self.pieces.is_empty() => {
                in_text(&(std::mem::take(&mut self.pieces) + last), 0, visit)
            }
            _ => in_value(document.into(), 0, visit),
        }
    }
}

fn is_unfinished(piece: &str) -> bool {
    // Fluent Bit joins the pieces itself, and drops the newline.
    (DOCKER_PIECE_BYTES..DOCKER_PIECE_BYTES + 8).contains(&piece.len()) && !piece.ends_with('\n')
}

/// A line of a table, or of JSON that is too long or too damaged to be parsed as a whole.
pub fn in_line(line: &str, visit: Visit) {
    let item = line.trim_end_matches(',');
    match json::parse_value(item).or_else(|_| json::parse_value(&format!("{{{item}}}"))) {
        Ok(value) => in_value(value.as_value(), 0, visit),
        Err(_) if is_csv(line) => {
            // Between the quotes that are not doubled, quoted cells and runs of bare ones alternate.
            for (index, run) in line.replace("\"\"", "\0").split('"').enumerate() {
                run.split(|character| character == ',' && index % 2 == 0)
                    .for_each(|cell| in_text(&cell.replace('\0', "\""), 0, visit));
            }
        }
        Err(_) => in_text(line, 0, visit),
    }
}

/// In a log's own line, the first quote comes after `{` or a space.
fn is_csv(line: &str) -> bool {
    line.split_once('"').is_some_and(|(before, _)| before.is_empty() || before.ends_with([',', ';']))
}

fn in_value(value: Value, quotings: usize, visit: Visit) {
    match value.view() {
        View::Document(record) if json_log::is_record(record) => visit(Record::Json(record)),
        View::Document(record) if LogEntry::of_profile(record).is_some() => visit(Record::Profiled(record)),
        View::Document(inner) | View::Array(inner) => {
            inner.values().for_each(|value| in_value(value, quotings, visit))
        }
        View::String(text) if quotings < MAX_QUOTINGS => {
            in_text(&String::from_utf8_lossy(text), quotings + 1, visit)
        }
        _ => {}
    }
}

fn in_text(text: &str, quotings: usize, visit: Visit) {
    if let Some(line) = text_log::Line::parse(text.trim()) {
        return visit(Record::Text(line));
    }
    let Some(open) = text.find('{') else { return };
    // Other columns may follow the record.
    let parsed = json::Documents::new(&text.as_bytes()[open..]).next().and_then(Result::ok);
    match parsed.as_ref().and_then(|parsed| Doc::parse(&parsed.bson).ok()) {
        Some(document) => in_value(document.into(), quotings, visit),
        _ if text.contains(json_log::SLOW_QUERY) => visit(Record::Damaged),
        _ => {}
    }
}
