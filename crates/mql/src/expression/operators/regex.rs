//! `$regexMatch`, `$regexFind` and `$regexFindAll`.

use std::sync::Mutex;

use super::text::characters;
use super::*;
use crate::expression::build::{self, Array, Object};
use crate::matcher::{Groups, Regex};
use crate::raw::{DocBuf, OwnedValue, View};

const REGEX: NamedArguments =
    NamedArguments::new(51103, 31024, &[("input", 31022), ("regex", 31023), ("options", OPTIONAL)]);

pub const OPERATORS: &[Operator] = &[
    named("$regexMatch", REGEX, |call| {
        Ok(search(call, |regex, text| regex.is_found_in(text))?.unwrap_or(false).into())
    }),
    named("$regexFind", REGEX, |call| {
        let found = search(call, find_first)?;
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

fn find_first(regex: &Regex, text: &[u8]) -> Result<Option<DocBuf>> {
    regex.find(text, 1)?.first().map(|groups| Matches::of(text).describe(groups)).transpose()
}

fn find_all(regex: &Regex, text: &[u8]) -> Evaluated {
    let (mut matches, mut all) = (Matches::of(text), Array::default());
    for groups in regex.find(text, usize::MAX)? {
        all.push(matches.describe(&groups)?.as_doc().into())?;
    }
    all.finish().map(Datum::from)
}

/// Describes one text's matches, in their order.
struct Matches<'a> {
    text: &'a [u8],
    /// Where the latest match starts, in bytes and in characters.
    offset: usize,
    index: usize,
}

impl<'a> Matches<'a> {
    fn of(text: &'a [u8]) -> Self {
        Self { text, offset: 0, index: 0 }
    }

    fn describe(&mut self, groups: &Groups) -> Result<DocBuf> {
        let text = self.text;
        let part = |range: &std::ops::Range<usize>| text.get(range.clone()).unwrap_or_default();
        let (whole, mut captures) = (groups[0].clone().unwrap_or_default(), Array::default());
        for group in &groups[1..] {
            let capture = group.as_ref().map_or(Datum::NULL, |range| OwnedValue::string(part(range)).into());
            captures.push(capture.value())?;
        }
        self.index += characters(part(&(self.offset..whole.start))).count();
        self.offset = whole.start;
        let mut found = Object::default();
        found.push("match", OwnedValue::string(part(&whole)))?;
        found.push("idx", count(self.index))?;
        found.push("captures", captures.finish()?)?;
        found.finish()
    }
}
