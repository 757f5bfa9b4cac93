//! Files with one record to a line: both kinds of log, and most exports of a profile.

use std::borrow::Cow;
use std::io::{self, BufRead, BufReader, Read};
use std::mem;

use dynaport_mql::json;

use crate::envelope;
use crate::evidence::{EvidenceKind, Location};
use crate::json_log;
use crate::reader::Reader;
use crate::text_log;

/// The server cuts a log line at 10 KB and a profiled command at 50 KB, unless it is told otherwise.
const MAX_LINE: usize = 16 * 1024 * 1024;
const BUFFER_BYTES: usize = 256 * 1024;

/// What stands between two runs in a log that is appended to.
const RESTART_BANNER: &str = "***** SERVER RESTARTED *****";

/// An error comes with the line that it interrupted. `is_wrapped` says that the records are in envelopes.
pub fn read(
    text: impl Read,
    is_wrapped: bool,
    source: usize,
    reader: &mut Reader,
) -> Result<(), (u64, io::Error)> {
    let is_profile = reader.tally(source).evidence.kind == EvidenceKind::Profile;
    let mut text = BufReader::with_capacity(BUFFER_BYTES, text);
    let (mut bytes, mut joiner) = (Vec::new(), Joiner::default());
    for number in 1.. {
        let location = Location::Line(number);
        bytes.clear();
        let length = text.by_ref().take(MAX_LINE as u64).read_until(b'\n', &mut bytes);
        match length.map_err(|cause| (number, cause))? {
            0 => break,
            MAX_LINE if !bytes.ends_with(b"\n") => {
                text.skip_until(b'\n').map_err(|cause| (number, cause))?;
                reader.tally(source).unreadable(location, "the line is longer than 16 MB");
                continue;
            }
            _ => {}
        }
        let Some(bytes) = joiner.whole(&bytes) else { continue };
        // The server logs strings as they are stored, UTF-8 or not.
        let line = str::from_utf8(&bytes).map_or_else(|_| String::from_utf8_lossy(&bytes), Into::into);
        match line.trim_start_matches(['\0', '\u{FEFF}']).trim() {
            "" | RESTART_BANNER => {}
            line if line.starts_with("... ") && line.trim_end_matches('s').ends_with(" more item") => {
                let gap = "mongosh left lines out of it; print it again with `EJSON.stringify(…)`.";
                let gaps = &mut reader.evidence(source).gaps;
                gaps.extend(gaps.is_empty().then(|| gap.into()));
            }
            line if is_wrapped => {
                envelope::in_line(line, &mut |record| record.take(source, location, reader))
            }
            line if is_profile => take_profile_line(line, source, location, reader),
            // A log that was kept across an upgrade has both kinds of line.
            line => match text_log::Line::parse(line) {
                Some(line) => line.take(source, location, reader),
                None => json_log::take_line(line, source, location, reader),
            },
        }
    }
    Ok(())
}

/// Kubernetes writes `TIME stdout F text`, and a long line as several, with `P` on all but the last.
#[derive(Default)]
pub struct Joiner {
    pieces: Vec<u8>,
}

impl Joiner {
    /// `None` while more of the line is to come.
    pub fn whole<'a>(&mut self, line: &'a [u8]) -> Option<Cow<'a, [u8]>> {
        match container_piece(line) {
            Some((piece, is_partial)) if is_partial || !self.pieces.is_empty() => {
                self.pieces.extend_from_slice(piece);
                (!is_partial || self.pieces.len() >= MAX_LINE).then(|| mem::take(&mut self.pieces).into())
            }
            _ => Some(line.into()),
        }
    }
}

/// The text, and whether more of it follows.
fn container_piece(line: &[u8]) -> Option<(&[u8], bool)> {
    let mut words = line.splitn(4, |&byte| byte == b' ').skip(1);
    let (stream, tag, text) = (words.next()?, words.next()?, words.next()?);
    let text = text.strip_suffix(b"\r\n").or(text.strip_suffix(b"\n")).unwrap_or(text);
    (matches!(stream, b"stdout" | b"stderr") && matches!(tag, b"P" | b"F")).then_some((text, tag == b"P"))
}

fn take_profile_line(line: &str, source: usize, location: Location, reader: &mut Reader) {
    match json::parse_document(line.trim_end_matches(',')) {
        Ok(bson) => reader.take_profiled(source, &bson, location),
        Err(_) => reader.tally(source).unreadable(location, "the line is not a whole JSON document"),
    }
}
