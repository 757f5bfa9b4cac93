//! Tells from a file's first bytes what kind of workload it is, if any, and reads those that are text.

use std::io::{self, Read};

use dynaport_mql::json::{self, Documents, ReadError};
use dynaport_mql::raw::Doc;
use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::entry::LogEntry;
use crate::evidence::{EvidenceKind, Location};
use crate::reader::Reader;
use crate::recording::{self, Recording};
use crate::{json_log, lines, text_log};

/// Enough for many records, in case the first few are damaged.
pub const HEAD_BYTES: u64 = 1024 * 1024;

pub enum Format {
    /// A dumped profile.
    Bson,
    Text(TextFormat),
}

pub struct TextFormat {
    kind: EvidenceKind,
    /// False for JSON in an array, or spread over several lines.
    has_record_per_line: bool,
}

/// Why a text could not be read. Damage is no error, except in a recording: it is counted in the evidence.
#[derive(Debug)]
pub enum TextError {
    Io { line: u64, cause: io::Error },
    Recording(String),
}

impl Format {
    pub fn of(head: &[u8]) -> Option<Self> {
        let first = head.first_chunk().and_then(|length| head.get(..u32::from_le_bytes(*length) as usize));
        if first.and_then(kind_of_document) == Some(EvidenceKind::Profile) {
            return Some(Self::Bson);
        }
        let mut text = Vec::new();
        decode(head).read_to_end(&mut text).ok()?;
        let text = String::from_utf8_lossy(&text);
        let is_array =
            text.trim_start().strip_prefix('[').is_some_and(|rest| rest.trim_start().starts_with('{'));
        if !is_array && let Some(kind) = text.lines().find_map(kind_of_line) {
            return Some(Self::Text(TextFormat { kind, has_record_per_line: true }));
        }
        let mut documents = Documents::new(text.as_bytes());
        loop {
            match documents.next()? {
                Ok(parsed) => {
                    return kind_of_document(&parsed.bson)
                        .map(|kind| Self::Text(TextFormat { kind, has_record_per_line: false }));
                }
                Err(_) => _ = documents.resume(),
            }
        }
    }
}

impl TextFormat {
    /// Reads as far as it can. `name` is what the evidence is to be called.
    pub fn read(self, name: &str, bytes: &mut dyn Read, reader: &mut Reader) -> Result<(), TextError> {
        let text = decode(bytes);
        if self.kind == EvidenceKind::Recording {
            return recording::read(text, name.into(), reader).map_err(TextError::Recording);
        }
        let source = reader.begin(name.into(), self.kind);
        let outcome = match self.has_record_per_line {
            true => lines::read(text, source, reader),
            false => read_documents(text, source, reader),
        };
        match outcome {
            Ok(()) => {}
            Err((line, cause)) if cause.raw_os_error().is_some() => {
                return Err(TextError::Io { line, cause });
            }
            Err((line, _)) => reader.cut_off(source, Location::Line(line)),
        }
        Ok(())
    }
}

/// Takes UTF-16 too, which PowerShell writes when output is redirected.
fn decode(bytes: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes)
}

fn read_documents(text: impl Read, source: usize, reader: &mut Reader) -> Result<(), (u64, io::Error)> {
    let is_profile = reader.tally(source).evidence.kind == EvidenceKind::Profile;
    let mut documents = Documents::new(text);
    let mut line = 1;
    while let Some(parsed) = documents.next() {
        match parsed {
            Ok(parsed) => {
                line = parsed.line;
                if is_profile {
                    reader.take_profiled(source, &parsed.bson, Location::Line(line));
                } else {
                    json_log::take_record(&parsed.bson, source, Location::Line(line), reader);
                }
            }
            Err(ReadError::Io(cause)) => return Err((line, cause)),
            Err(ReadError::Syntax(error)) if documents.resume() => {
                reader
                    .tally(source)
                    .unreadable(Location::Line(error.line), "it is not a whole JSON document");
            }
            Err(ReadError::Syntax(error)) => reader.tally(source).cut_off(Location::Line(error.line)),
        }
    }
    Ok(())
}

fn kind_of_line(line: &str) -> Option<EvidenceKind> {
    if text_log::Line::parse(line).is_some() {
        return Some(EvidenceKind::TextLog);
    }
    kind_of_document(&json::parse_document(json_log::record_in(line.trim_end())?).ok()?)
}

fn kind_of_document(bson: &[u8]) -> Option<EvidenceKind> {
    match Doc::parse(bson).ok()? {
        document if LogEntry::of_profile(document).is_some() => Some(EvidenceKind::Profile),
        document if json_log::is_record(document) => Some(EvidenceKind::JsonLog),
        document if Recording::is_first_line(document) => Some(EvidenceKind::Recording),
        _ => None,
    }
}
