//! Tells from a file's first bytes what kind of workload it is, if any.

use std::io::Read;

use dynaport_mql::json;
use dynaport_mql::raw::Doc;
use dynaport_mql::recording::Recording;

use super::entry::Entry;
use super::{EvidenceKind, json_log, text_log};
use crate::files::input::decode;

/// Enough for many records, in case the first few are damaged.
pub const HEAD_BYTES: u64 = 1024 * 1024;

pub enum Format {
    /// A dumped profile.
    Bson,
    Lines(EvidenceKind),
    /// JSON in an array, or spread over several lines.
    Documents(EvidenceKind),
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
            return Some(Self::Lines(kind));
        }
        let mut documents = json::Documents::new(text.as_bytes());
        loop {
            match documents.next()? {
                Ok(parsed) => return kind_of_document(&parsed.bson).map(Self::Documents),
                Err(_) => _ = documents.resume(),
            }
        }
    }
}

fn kind_of_line(line: &str) -> Option<EvidenceKind> {
    if text_log::Line::parse(line).is_some() {
        return Some(EvidenceKind::TextLog);
    }
    kind_of_document(&json::parse_document(json_log::record_in(line.trim_end())?).ok()?)
}

fn kind_of_document(bson: &[u8]) -> Option<EvidenceKind> {
    match Doc::parse(bson).ok()? {
        document if Entry::of_profile(document).is_some() => Some(EvidenceKind::Profile),
        document if json_log::is_record(document) => Some(EvidenceKind::JsonLog),
        document if Recording::is_first_line(document) => Some(EvidenceKind::Recording),
        _ => None,
    }
}
