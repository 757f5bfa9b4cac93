//! Regular expressions in filters. MongoDB runs them with PCRE2 too.
//!
//! PCRE2 cannot be interrupted, and its limits hold for each position in the text, not for the whole. So only a
//! search of a short text under a low limit runs in place. Any other is [`work::detached`].

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use pcre2::bytes::{Regex as Program, RegexBuilder};

use crate::expression::build::check_size;
use crate::operand::{bad_value, text};
use crate::raw::{Value, View};
use crate::{Code, Error, work};

/// Bounds on the steps, and on the KiB of memory, that a match at one position may spend on backtracking.
const LIMITS: &str = "(*LIMIT_MATCH=10000000)(*LIMIT_HEAP=262144)";
const QUICK_LIMITS: &str = "(*LIMIT_MATCH=2000)(*LIMIT_HEAP=262144)";
const QUICK_TEXT_BYTES: usize = 4096;

const INVALID_PATTERN: Code = Code(51091);
const INVALID_FLAG: Code = Code(51108);
const MATCH_FAILED: Code = Code(51156);

/// Where a match lies, and then each of its groups.
pub(crate) type Groups = Vec<Option<Range<usize>>>;

#[derive(Clone, Debug)]
pub(crate) struct Regex(Arc<Compiled>);

#[derive(Debug)]
struct Compiled {
    pattern: String,
    flags: Box<[u8]>,
    builder: RegexBuilder,
    quick: Program,
    full: OnceLock<Result<Program, Error>>,
    /// Without UTF-8, which PCRE2 validates anew for each match, up to the end of the text. Unset if the pattern
    /// needs it even for ASCII text.
    for_ascii: OnceLock<Option<Program>>,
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
        work::checkpoint()?;
        let pattern = str::from_utf8(pattern).map_err(|_| invalid("it is not UTF-8"))?;
        let quick = compile(builder.utf(true), QUICK_LIMITS, pattern)?;
        let (full, for_ascii) = Default::default();
        let (pattern, flags) = (pattern.into(), flags.into());
        Ok(Self(Arc::new(Compiled { pattern, flags, builder, quick, full, for_ascii })))
    }

    pub fn pattern(&self) -> &str {
        &self.0.pattern
    }

    pub fn flags(&self) -> &[u8] {
        &self.0.flags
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
        self.search(text, |program, text| program.is_match(text).map_err(gave_up))
    }

    /// The first so many matches that do not overlap.
    pub fn find(&self, text: &[u8], most: usize) -> Result<Vec<Groups>, Error> {
        self.search(text, move |program, text| {
            let (mut found, mut groups, mut offset) = (Vec::<Groups>::new(), program.capture_locations(), 0);
            while let Some(whole) = program.captures_read_at(&mut groups, text, offset).map_err(gave_up)? {
                found.push(
                    (0..groups.len()).map(|at| groups.get(at).map(|(start, end)| start..end)).collect(),
                );
                // A match takes more than this in the operator's result.
                check_size(found.len() * (32 + 3 * groups.len()))?;
                work::checkpoint()?;
                // An empty match must not be found again.
                let next = text.get(whole.end()).map_or(0, |lead| lead.leading_ones().max(1) as usize);
                offset = whole.end() + if whole.start() >= whole.end() { next } else { 0 };
                if found.len() == most || offset >= text.len() {
                    break;
                }
            }
            Ok(found)
        })
    }

    fn search<T: Send + 'static>(
        &self,
        text: &[u8],
        run: impl Fn(&Program, &[u8]) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        work::checkpoint()?;
        if text.len() <= QUICK_TEXT_BYTES {
            match run(&self.0.quick, text) {
                Err(error) if error.code == MATCH_FAILED => {}
                outcome => return outcome,
            }
        }
        let (compiled, text) = (self.0.clone(), text.to_vec());
        work::detached(move || run(compiled.program_for(&text)?, &text)).map_err(|error| match error.code {
            MATCH_FAILED => Error { message: format!("/{}/ {error}", self.0.pattern), ..error },
            _ => error,
        })
    }
}

impl Compiled {
    fn program_for(&self, text: &[u8]) -> Result<&Program, Error> {
        let for_ascii = || {
            let program = compile(self.builder.clone().utf(false), LIMITS, &self.pattern);
            program.ok().filter(|_| self.pattern.is_ascii())
        };
        match text.is_ascii().then(|| self.for_ascii.get_or_init(for_ascii)) {
            Some(Some(program)) => Ok(program),
            _ => self
                .full
                .get_or_init(|| compile(&self.builder, LIMITS, &self.pattern))
                .as_ref()
                .map_err(Error::clone),
        }
    }
}

fn compile(builder: &RegexBuilder, limits: &str, pattern: &str) -> Result<Program, Error> {
    builder.build(&format!("{limits}{pattern}")).map_err(|error| {
        // The offset that comes before the reason counts our limits.
        invalid(error.to_string().splitn(3, ": ").last().unwrap_or_default())
    })
}

fn invalid(why: &str) -> Error {
    Error::new(INVALID_PATTERN, format!("Regular expression is invalid: {why}"))
}

fn gave_up(error: pcre2::Error) -> Error {
    Error::new(MATCH_FAILED, format!("backtracks too much; simplify it ({error})"))
}
