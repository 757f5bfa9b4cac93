//! Regular expressions in filters. MongoDB runs them with PCRE2 too.

use std::ops::Range;
use std::sync::Arc;

use pcre2::bytes::RegexBuilder;

use crate::operand::{bad_value, text};
use crate::raw::{Value, View};
use crate::{Code, Error};

/// Bounds on the steps, and on the KiB of memory, that one match may spend on backtracking.
const LIMITS: &str = "(*LIMIT_MATCH=10000000)(*LIMIT_HEAP=262144)";

const INVALID_PATTERN: Code = Code(51091);
const INVALID_FLAG: Code = Code(51108);
const MATCH_FAILED: Code = Code(51156);

#[derive(Clone, Debug)]
pub(crate) struct Regex(Arc<Compiled>);

#[derive(Debug)]
struct Compiled {
    pattern: String,
    flags: Box<[u8]>,
    program: pcre2::bytes::Regex,
}

impl Regex {
    pub fn new(pattern: &[u8], flags: &[u8]) -> Result<Self, Error> {
        if pattern.contains(&0) || flags.contains(&0) {
            return Err(bad_value("Regular expression cannot contain an embedded null byte"));
        }
        let mut builder = RegexBuilder::new();
        for flag in flags {
            match flag {
                b'i' => builder.caseless(true),
                b'm' => builder.multi_line(true),
                b's' => builder.dotall(true),
                b'x' => builder.extended(true),
                b'u' => continue,
                _ => {
                    let message = format!("invalid flag in regex options: {}", text(&[*flag]));
                    return Err(Error::new(INVALID_FLAG, message));
                }
            };
        }
        let invalid =
            |why: &str| Error::new(INVALID_PATTERN, format!("Regular expression is invalid: {why}"));
        let pattern = str::from_utf8(pattern).map_err(|_| invalid("it is not UTF-8"))?;
        let program = builder.utf(true).build(&format!("{LIMITS}{pattern}")).map_err(|error| {
            // The offset that comes before the reason counts our limits.
            invalid(error.to_string().splitn(3, ": ").last().unwrap_or_default())
        })?;
        Ok(Self(Arc::new(Compiled { pattern: pattern.into(), flags: flags.into(), program })))
    }

    /// Text must match the expression, and a stored expression must be the same one.
    pub fn matches(&self, value: Value<'_>) -> Result<bool, Error> {
        match value.view() {
            View::String(text) | View::Symbol(text) => self.is_found_in(text),
            View::Regex { pattern, flags } => {
                Ok(pattern == self.0.pattern.as_bytes() && *flags == *self.0.flags)
            }
            _ => Ok(false),
        }
    }

    /// Nothing is found in text that is not UTF-8. Past the limits MongoDB answers "no match", which
    /// may be wrong, and under `$not` would select the document. This fails instead.
    pub fn is_found_in(&self, text: &[u8]) -> Result<bool, Error> {
        if str::from_utf8(text).is_err() {
            return Ok(false);
        }
        self.0.program.is_match(text).map_err(|error| self.gave_up(&error))
    }

    /// Where the first match from `offset` on lies, and then each of its groups. Empty if there is none.
    pub fn groups_from(&self, text: &[u8], offset: usize) -> Result<Vec<Option<Range<usize>>>, Error> {
        let mut groups = self.0.program.capture_locations();
        let found = self
            .0
            .program
            .captures_read_at(&mut groups, text, offset)
            .map_err(|error| self.gave_up(&error))?;
        let count = found.map_or(0, |_| groups.len());
        Ok((0..count).map(|group| groups.get(group).map(|(start, end)| start..end)).collect())
    }

    fn gave_up(&self, error: &pcre2::Error) -> Error {
        Error::new(MATCH_FAILED, format!("/{}/ backtracks too much; simplify it ({error})", self.0.pattern))
    }
}
