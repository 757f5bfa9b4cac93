//! `$regexMatch`, `$regexFind` and `$regexFindAll`.

use std::sync::Mutex;

use super::text::characters;
use super::*;
use crate::expression::build::{self, Array, Object};
use crate::matcher::Regex;
use crate::raw::{DocBuf, OwnedValue, View};

const REGEX: Named = Named::new(51103, 31024, &[("input", 31022), ("regex", 31023), ("options", OPTIONAL)]);

pub const OPERATORS: &[Operator] = &[
    named("$regexMatch", REGEX, |call| {
        Ok(search(call, |regex, text| regex.is_found_in(text))?.unwrap_or(false).into())
    }),
    named("$regexFind", REGEX, |call| {
        let found = search(call, |regex, text| Matches::new(regex, text).next())?;
        Ok(found.flatten().map_or(Datum::NULL, Datum::from))
    }),
    named("$regexFindAll", REGEX, |call| search(call, find_all)?.map_or_else(|| build::array([]), Ok)),
];

/// The expressions that were compiled last, by pattern and flags, so that a constant one is compiled once.
#[derive(Debug, Default)]
pub struct RegexCache(Mutex<Vec<([Vec<u8>; 2], Regex)>>);

impl RegexCache {
    const CAPACITY: usize = 16;

    fn compile(&self, pattern: &[u8], flags: &[u8]) -> Result<Regex> {
        let mut known = self.0.lock().unwrap_or_else(std::sync::PoisonError::into_inner);
        if let Some((_, regex)) = known.iter().find(|(source, _)| *source == [pattern, flags]) {
            return Ok(regex.clone());
        }
        let regex = Regex::new(pattern, flags).map_err(|error| error.recoded(51091, 51111))?;
        known.truncate(Self::CAPACITY - 1);
        known.insert(0, ([pattern.into(), flags.into()], regex.clone()));
        Ok(regex)
    }
}

/// `None` if the input or the expression is null.
fn search<T>(call: &Call<'_>, run: impl Fn(&Regex, &[u8]) -> Result<T>) -> Result<Option<T>> {
    let [input, regex, options] = call.first()?;
    let (pattern, own_flags) = match regex.view() {
        View::Regex { pattern, flags } => (Some(pattern), flags),
        View::String(pattern) => (Some(pattern), &[][..]),
        View::Null | View::Undefined => (None, &[][..]),
        _ => return Err(call.needs(51105, "a string or a regular expression for 'regex'", &regex)),
    };
    let flags = if options.is_nullish() { own_flags } else { call.text(51106, &options)? };
    if !options.is_nullish() && !own_flags.is_empty() {
        fail!(51107, "{}: found regex options in both 'regex' and 'options'", call.name);
    } else if pattern.is_some_and(|pattern| pattern.contains(&0)) {
        fail!(51109, "{}: a regular expression cannot contain a zero byte", call.name);
    } else if flags.contains(&0) {
        fail!(51110, "{}: the options cannot contain a zero byte", call.name);
    }
    let regex = pattern.map(|pattern| call.context().regexes.compile(pattern, flags)).transpose()?;
    let text = (!input.is_nullish()).then(|| call.text(51104, &input)).transpose()?;
    regex.zip(text).map(|(regex, text)| run(&regex, text)).transpose()
}

fn find_all(regex: &Regex, text: &[u8]) -> Outcome {
    let (mut matches, mut all) = (Matches::new(regex, text), Array::default());
    while let Some(found) = matches.next()? {
        all.push(found.as_doc().into())?;
        if matches.offset >= text.len() {
            break;
        }
    }
    all.finish().map(Datum::from)
}

struct Matches<'a> {
    regex: &'a Regex,
    text: &'a [u8],
    offset: usize,
    /// How many characters come before `offset`.
    index: usize,
}

impl<'a> Matches<'a> {
    fn new(regex: &'a Regex, text: &'a [u8]) -> Self {
        Self { regex, text, offset: 0, index: 0 }
    }

    fn next(&mut self) -> Result<Option<DocBuf>> {
        let groups = self.regex.groups_from(self.text, self.offset)?;
        let Some((Some(whole), groups)) = groups.split_first() else { return Ok(None) };
        let part = |range: &std::ops::Range<usize>| self.text.get(range.clone()).unwrap_or_default();
        let mut captures = Array::default();
        for group in groups {
            let capture = group.as_ref().map_or(Datum::NULL, |range| OwnedValue::string(part(range)).into());
            captures.push(capture.value())?;
        }
        let mut found = Object::default();
        found.push("match", OwnedValue::string(part(whole)))?;
        found.push("idx", count(self.index + characters(part(&(self.offset..whole.start))).count()))?;
        found.push("captures", captures.finish()?)?;
        // An empty match must not be found again.
        let step =
            characters(&self.text[whole.end..]).next().filter(|_| whole.is_empty()).map_or(0, <[u8]>::len);
        self.index += characters(part(&(self.offset..whole.end + step))).count();
        self.offset = whole.end + step;
        found.finish().map(Some)
    }
}
