//! A gateway's traffic as a workload: commands without their values, and how often each ran.
//!
//! ```text
//! {"recording": 1, "seconds": 86400.0, "uncounted": 0}
//! {"ns": "shop.orders", "executions": 912, "measured": 912, "documents": 2736, "upserted": 0, "command": {…}}
//! ```
//!
//! The line of a command that the gateway refused also has `"refused"`, with the reason.

mod mask;
mod read;
mod shape;

use std::collections::HashMap;
use std::fmt;
use std::str::FromStr;

use dynaport_mql::raw::{Doc, DocBuf, OwnedValue, Value, View};
use dynaport_mql::{Number, json};
pub(crate) use read::read;
pub use shape::RecordedShape;

const VERSION: i32 = 1;

// An application that builds field names from its data has an unbounded number of shapes.
pub const MAX_SHAPES: usize = 5_000;
const MAX_SHAPE_BYTES: usize = 64 * 1024;
const MAX_BYTES: usize = 4 * 1024 * 1024;

/// No recording's text is longer: JSON spells no byte of BSON with more than a dozen.
pub const MAX_TEXT_BYTES: u64 = 16 * MAX_BYTES as u64;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Recording {
    /// For how long gateways were counting.
    pub seconds: f64,
    /// Operations whose shapes found no room.
    pub uncounted: u64,
    shapes: HashMap<RecordedShape, Counts>,
    bytes: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub executions: u64,
    /// The executions of which it is known how many documents they returned, matched or inserted.
    pub measured: u64,
    /// For those together.
    pub documents: u64,
    pub upserted: u64,
}

#[derive(Debug, thiserror::Error)]
#[error("line {0} is not part of a recording that this version of `dynaport serve --record` would write")]
pub struct InvalidRecording(usize);

impl Recording {
    pub fn add(&mut self, shape: RecordedShape, more: Counts) {
        let bytes = shape.size();
        if let Some(counts) = self.shapes.get_mut(&shape) {
            counts.executions = counts.executions.saturating_add(more.executions);
            counts.measured = counts.measured.saturating_add(more.measured);
            counts.documents = counts.documents.saturating_add(more.documents);
            counts.upserted = counts.upserted.saturating_add(more.upserted);
        } else if self.shapes.len() < MAX_SHAPES && bytes <= MAX_SHAPE_BYTES.min(MAX_BYTES - self.bytes) {
            self.bytes += bytes;
            self.shapes.insert(shape, more);
        } else {
            self.uncounted = self.uncounted.saturating_add(more.executions);
        }
    }

    /// The busiest first.
    pub fn shapes(&self) -> Vec<(&RecordedShape, Counts)> {
        let mut shapes = Vec::from_iter(self.shapes.iter().map(|(shape, counts)| (shape, *counts)));
        shapes.sort_by_key(|&(RecordedShape { namespace, command, refusal }, counts)| {
            (std::cmp::Reverse(counts.executions), namespace, command.as_bytes(), refusal)
        });
        shapes
    }

    pub fn is_first_line(line: Doc<'_>) -> bool {
        line.fields().next().is_some_and(|(name, _)| name == b"recording")
    }

    fn from_first_line(line: Doc<'_>) -> Option<Self> {
        let seconds = match line.get("seconds")?.view() {
            View::Double(seconds) => {
                Some(seconds).filter(|seconds| seconds.is_finite() && *seconds >= 0.0)?
            }
            _ => count(line, "seconds")? as f64,
        };
        let recording = Self { seconds, uncounted: count(line, "uncounted")?, ..Self::default() };
        (count(line, "recording")? == VERSION as u64).then_some(recording)
    }

    fn with_line(mut self, line: Doc<'_>) -> Option<Self> {
        let [executions, measured, documents, upserted] =
            ["executions", "measured", "documents", "upserted"].map(|name| count(line, name));
        let counts = Counts {
            executions: executions?,
            measured: measured?,
            documents: documents?,
            upserted: upserted?,
        };
        let namespace = line.get("ns")?.as_str()?.to_owned().try_into().ok()?;
        let refusal = line.get("refused").and_then(Value::as_str).map(String::from);
        self.add(
            RecordedShape { namespace, command: line.get("command")?.as_document()?.into(), refusal },
            counts,
        );
        Some(self)
    }
}

impl FromStr for Recording {
    type Err = InvalidRecording;

    fn from_str(text: &str) -> Result<Self, InvalidRecording> {
        let mut recording = None;
        for (at, line) in text.lines().enumerate().filter(|(_, line)| !line.trim().is_empty()) {
            let line = json::parse_document(line).ok().and_then(|bson| DocBuf::parse(bson).ok());
            let read = line.and_then(|line| match recording.take() {
                None => Self::from_first_line(line.as_doc()),
                Some(recording) => Self::with_line(recording, line.as_doc()),
            });
            recording = Some(read.ok_or(InvalidRecording(at + 1))?);
        }
        recording.ok_or(InvalidRecording(1))
    }
}

impl fmt::Display for Recording {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Written out, as `json` would wrap each count to say how wide it is.
        let Self { seconds, uncounted, .. } = self;
        writeln!(f, r#"{{"recording": {VERSION}, "seconds": {seconds}, "uncounted": {uncounted}}}"#)?;
        for (shape, Counts { executions, measured, documents, upserted }) in self.shapes() {
            let quoted = |text: &str| json::to_text(OwnedValue::from(text).as_value());
            let (namespace, command) =
                (quoted(&shape.namespace.to_string()), json::to_text(shape.command.as_doc().into()));
            let refused = shape.refusal.as_ref().map(|reason| format!(r#", "refused": {}"#, quoted(reason)));
            let refused = refused.unwrap_or_default();
            let line = format!(
                r#"{{"ns": {namespace}, "executions": {executions}, "measured": {measured}, "documents": {documents}, "upserted": {upserted}, "command": {command}{refused}}}"#
            );
            // A client can send what JSON cannot say, such as a field named `$oid`. It must not spoil the rest.
            if json::parse_document(&line).is_ok() {
                writeln!(f, "{line}")?;
            }
        }
        Ok(())
    }
}

fn count(line: Doc<'_>, name: &str) -> Option<u64> {
    Number::of(line.get(name)?.view())?.truncated().try_into().ok()
}

#[cfg(test)]
mod tests;
