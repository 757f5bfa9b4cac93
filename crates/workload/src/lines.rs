//! Files with one record to a line: both kinds of log, and most exports of a profile.

use std::io::{self, BufRead, BufReader, Read};

use dynaport_mql::json;

use crate::evidence::{EvidenceKind, Location};
use crate::json_log;
use crate::reader::Reader;
use crate::text_log;

/// The server cuts a log line at 10 KB and a profiled command at 50 KB, unless it is told otherwise.
const MAX_LINE: usize = 16 * 1024 * 1024;
const BUFFER_BYTES: usize = 256 * 1024;

/// What stands between two runs in a log that is appended to.
const RESTART_BANNER: &str = "***** SERVER RESTARTED *****";

/// An error comes with the line that it interrupted.
pub fn read(text: impl Read, source: usize, reader: &mut Reader) -> Result<(), (u64, io::Error)> {
    let is_profile = reader.tally(source).evidence.kind == EvidenceKind::Profile;
    let mut text = BufReader::with_capacity(BUFFER_BYTES, text);
    let mut bytes = Vec::new();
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
        // The server logs strings as they are stored, UTF-8 or not.
        let line = str::from_utf8(&bytes).map_or_else(|_| String::from_utf8_lossy(&bytes), Into::into);
        match line.trim() {
            "" | RESTART_BANNER => {}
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

fn take_profile_line(line: &str, source: usize, location: Location, reader: &mut Reader) {
    match json::parse_document(line.trim_end_matches(',')) {
        Ok(bson) => reader.take_profiled(source, &bson, location),
        Err(_) => reader.tally(source).unreadable(location, "the line is not a whole JSON document"),
    }
}
