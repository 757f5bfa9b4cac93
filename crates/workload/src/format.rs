//! Tells from a file's first bytes what kind of workload it is, if any, and reads those that are text.

use std::io::{self, BufRead, BufReader, Read};

use dynaport_mql::json::{self, Documents, ReadError};
use dynaport_mql::raw::Doc;
use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::entry::LogEntry;
use crate::envelope::{self, Record, Unwrapper};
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
    has_record_per_line: bool,
    /// Whether something else has put the records into JSON or CSV of its own.
    is_wrapped: bool,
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
        let format = |has_record_per_line, is_wrapped| {
            move |kind| TextFormat { kind, has_record_per_line, is_wrapped }
        };
        let in_lines = || {
            let mut joiner = lines::Joiner::default();
            let mut whole = text.split_inclusive('\n').filter_map(|line| joiner.whole(line.as_bytes()));
            whole
                .find_map(|line| kind_of_line(&String::from_utf8_lossy(&line)))
                .filter(|_| !is_array)
                .map(format(true, false))
        };
        let in_documents = || kind_of_document(&documents_in(&text).next()?).map(format(false, false));
        let in_envelopes = || {
            let mut unwrapper = Unwrapper::default();
            documents_in(&text)
                .find_map(|bson| first_kind(|visit| unwrapper.document(&bson, visit)))
                .map(format(false, true))
        };
        let in_wrapped_lines = || {
            text.lines()
                .find_map(|line| first_kind(|visit| envelope::in_line(line.trim(), visit)))
                .map(format(true, true))
        };
        // An envelope on one line may be longer than the head.
        let in_long_envelope = || {
            let is_so = text.trim_start().starts_with('{') && text.contains(r#""{\"t\":{\"$date\""#);
            is_so.then_some(EvidenceKind::JsonLog).map(format(false, true))
        };
        in_lines()
            .or_else(in_documents)
            .or_else(in_envelopes)
            .or_else(in_wrapped_lines)
            .or_else(in_long_envelope)
            .map(Self::Text)
    }
}

/// Steps over the zeros that begin a log after logrotate's `copytruncate`, where the server has written on at its old
/// offset. Up to three zeros may be part of a BSON document's length, so those stay.
pub fn skip_hole(mut bytes: impl Read) -> io::Result<impl Read> {
    let mut start = Vec::new();
    bytes.by_ref().take(4).read_to_end(&mut start)?;
    let mut rest = BufReader::new(bytes);
    if start == [0; 4] {
        start.clear();
        while let zeros @ 1.. = rest.fill_buf()?.iter().take_while(|&&byte| byte == 0).count() {
            rest.consume(zeros);
        }
    }
    Ok(io::Cursor::new(start).chain(rest))
}

/// Those that are whole.
fn documents_in(text: &str) -> impl Iterator<Item = Vec<u8>> {
    let mut documents = Documents::new(text.as_bytes()).approximating();
    std::iter::from_fn(move || {
        loop {
            match documents.next()? {
                Ok(parsed) => return Some(parsed.bson),
                Err(_) => _ = documents.resume(),
            }
        }
    })
}

fn first_kind(find_records: impl FnOnce(&mut dyn FnMut(Record))) -> Option<EvidenceKind> {
    let mut kind = None;
    find_records(&mut |record| kind = kind.or(record.kind()));
    kind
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
            true => lines::read(text, self.is_wrapped, source, reader),
            false => read_documents(text, self.is_wrapped, source, reader),
        };
        match outcome {
            Ok(()) => {}
            Err((line, cause))
                if cause.raw_os_error().is_some() || cause.kind() == io::ErrorKind::FileTooLarge =>
            {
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

fn read_documents(
    text: impl Read,
    is_wrapped: bool,
    source: usize,
    reader: &mut Reader,
) -> Result<(), (u64, io::Error)> {
    let is_profile = reader.tally(source).evidence.kind == EvidenceKind::Profile;
    // A workload's values are only examples.
    let mut documents = Documents::new(text).approximating();
    let (mut unwrapper, mut line) = (Unwrapper::default(), 1);
    while let Some(parsed) = documents.next() {
        match parsed {
            Ok(parsed) => {
                line = parsed.line;
                if is_wrapped {
                    unwrapper.document(&parsed.bson, &mut |record| {
                        record.take(source, Location::Line(line), reader)
                    });
                } else if is_profile {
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
