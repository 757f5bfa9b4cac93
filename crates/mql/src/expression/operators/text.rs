//! Strings. They are bytes here, since MongoDB stores some that are not UTF-8.

use std::borrow::Cow;

use memchr::memmem;

use super::convert::coerce_to_text;
use super::*;

use crate::arithmetic::Numeric;
use crate::expression::build::{self, Array};
use crate::raw::{OwnedValue, View};

const TRIM: NamedArguments = NamedArguments::new(50696, 50694, &[("input", 50695), ("chars", OPTIONAL)]);
const REPLACE: NamedArguments =
    NamedArguments::new(51751, 51750, &[("input", 51749), ("find", 51748), ("replacement", 51747)]);
const WHITESPACE: &str = "\0 \t\n\x0B\x0C\r\u{A0}\u{1680}\u{2000}\u{2001}\u{2002}\u{2003}\u{2004}\u{2005}\u{2006}\u{2007}\u{2008}\u{2009}\u{200A}";

pub const OPERATORS: &[Operator] = &[
    list("$concat", ANY, concat),
    list("$toLower", 1..=1, |call| build::string(&coerced(call, 0)?.to_ascii_lowercase())),
    list("$toUpper", 1..=1, |call| build::string(&coerced(call, 0)?.to_ascii_uppercase())),
    list("$strcasecmp", 2..=2, compare_without_case),
    list("$strLenBytes", 1..=1, |call| Ok(count(call.text(34473, &call.argument(0)?)?.len()))),
    list("$strLenCP", 1..=1, |call| Ok(count(characters(call.text(34471, &call.argument(0)?)?).count()))),
    list("$binarySize", 1..=1, binary_size),
    list("$substr", 3..=3, substring_of_bytes),
    list("$substrBytes", 3..=3, substring_of_bytes),
    list("$substrCP", 3..=3, substring_of_characters),
    list("$indexOfBytes", 2..=4, index_of_bytes),
    list("$indexOfCP", 2..=4, index_of_characters),
    list("$split", 2..=2, split),
    named("$trim", TRIM, |call| trim(call, true, true)),
    named("$ltrim", TRIM, |call| trim(call, true, false)),
    named("$rtrim", TRIM, |call| trim(call, false, true)),
    named("$replaceOne", REPLACE, |call| replace(call, 1)),
    named("$replaceAll", REPLACE, |call| replace(call, usize::MAX)),
];

fn continues(byte: u8) -> bool {
    byte & 0b1100_0000 == 0b1000_0000
}

pub fn characters(text: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    text.chunk_by(|_, &next| continues(next))
}

/// Where a character starts, or the end if there are too few.
fn offset(text: &[u8], character: usize) -> usize {
    characters(text).take(character).map(<[u8]>::len).sum()
}

fn coerced(call: &Call<'_>, index: usize) -> Result<Vec<u8>> {
    coerce_to_text(&call.argument(index)?).map(Cow::into_owned)
}

fn concat(call: &Call<'_>) -> Evaluated {
    let mut joined = Vec::new();
    for part in call.each() {
        let part = part?;
        null_if_nullish!(part);
        joined.extend(call.text(16702, &part)?);
        build::check_string_buffer(joined.len())?;
    }
    build::string(&joined)
}

fn compare_without_case(call: &Call<'_>) -> Evaluated {
    Ok((coerced(call, 0)?.to_ascii_uppercase().cmp(&coerced(call, 1)?.to_ascii_uppercase()) as i32).into())
}

fn binary_size(call: &Call<'_>) -> Evaluated {
    let argument = call.argument(0)?;
    null_if_nullish!(argument);
    match argument.view() {
        View::String(data) | View::Binary { data, .. } => Ok(count(data.len())),
        _ => Err(call.needs(51276, "a string or binary data", &argument)),
    }
}

fn substring_of_bytes(call: &Call<'_>) -> Evaluated {
    let [text, start, length] = call.first()?;
    let text = coerce_to_text(&text)?;
    let number =
        |datum: &Datum<'_>, code: i32| datum.number().ok_or_else(|| call.needs(code, "a number", datum));
    let (from, count) = (number(&start, 16034)?, number(&length, 16035)?);
    // To MongoDB a decimal that is too large is the least int64.
    let from =
        if let Numeric::Decimal(_) = from { from.rounded().or(Some(i64::MIN)) } else { from.coerced() };
    let from = from.ok_or_else(|| call.needs(31109, "a start that an int64 holds", &start))?;
    let from =
        usize::try_from(from).map_err(|_| call.needs(50752, "a start that is not negative", &start))?;
    let count = count.coerced().ok_or_else(|| call.needs(31109, "a length that an int64 holds", &length))?;
    let rest = text.get(from..).unwrap_or_default();
    let (part, after) = rest.split_at(usize::try_from(count).unwrap_or(usize::MAX).min(rest.len()));
    for (edge, code) in [(rest, 28656), (after, 28657)] {
        if edge.first().copied().is_some_and(continues) {
            fail!(code, "{}: the range would cut a UTF-8 character in two; use $substrCP", call.name);
        }
    }
    build::string(part)
}

fn substring_of_characters(call: &Call<'_>) -> Evaluated {
    let [text, start, length] = call.first()?;
    let text = coerce_to_text(&text)?;
    let (start, length) = (call.int([34450, 34451], &start)?, call.int([34452, 34453], &length)?);
    let Ok(length) = usize::try_from(length) else {
        fail!(34454, "$substrCP: the length cannot be negative")
    };
    let Ok(start) = usize::try_from(start) else { fail!(34455, "$substrCP: the start cannot be negative") };
    let rest = &text[offset(&text, start)..];
    build::string(&rest[..offset(rest, length)])
}

fn index_of_bytes(call: &Call<'_>) -> Evaluated {
    let text = call.argument(0)?;
    null_if_nullish!(text);
    let (text, sought) = (call.text(40091, &text)?, call.argument(1)?);
    let (sought, range) = (call.text(40092, &sought)?, call.search_range()?);
    let found = text.get(range.start..range.end.min(text.len())).and_then(|part| memmem::find(part, sought));
    Ok(found.map_or((-1).into(), |at| count(range.start + at)))
}

fn index_of_characters(call: &Call<'_>) -> Evaluated {
    let text = call.argument(0)?;
    null_if_nullish!(text);
    let (text, sought) = (call.text(40093, &text)?, call.argument(1)?);
    let (sought, range) = (call.text(40094, &sought)?, call.search_range()?);
    if text.is_empty() && sought.is_empty() && range.start == 0 {
        return Ok(0.into());
    }
    // Only the start of the match must lie in the range.
    let rest = &text[offset(text, range.start)..];
    let found = memmem::find(rest, sought).filter(|&at| at < offset(rest, range.len()));
    Ok(found.map_or((-1).into(), |at| count(range.start + characters(&rest[..at]).count())))
}

fn split(call: &Call<'_>) -> Evaluated {
    let [text, separator] = call.first()?;
    null_if_nullish!(text, separator);
    let (text, separator) = (call.text(40085, &text)?, call.text(40086, &separator)?);
    if separator.is_empty() {
        fail!(40087, "$split requires a non-empty separator");
    }
    let (mut parts, mut start) = (Array::default(), 0);
    for end in memmem::find_iter(text, separator).chain([text.len()]) {
        parts.push(OwnedValue::string(&text[start..end]).as_value())?;
        start = end + separator.len();
    }
    parts.finish().map(Datum::from)
}

fn trim(call: &Call<'_>, start: bool, end: bool) -> Evaluated {
    let input = call.argument(0)?;
    null_if_nullish!(input);
    let mut text = call.text(50699, &input)?;
    let unwanted = call.optional(1)?.unwrap_or_else(|| WHITESPACE.into());
    null_if_nullish!(unwanted);
    let unwanted = std::collections::BTreeSet::from_iter(characters(call.text(50700, &unwanted)?));
    while let Some(first) = characters(text).next().filter(|first| start && unwanted.contains(first)) {
        text = &text[first.len()..];
    }
    while let Some(last) = characters(text).next_back().filter(|last| end && unwanted.contains(last)) {
        text = &text[..text.len() - last.len()];
    }
    build::string(text)
}

fn replace(call: &Call<'_>, most: usize) -> Evaluated {
    let arguments: [Datum<'_>; 3] = call.first()?;
    let text = |index: usize, code| {
        (!arguments[index].is_nullish()).then(|| call.text(code, &arguments[index])).transpose()
    };
    let (Some(input), Some(sought), Some(replacement)) = (text(0, 51746)?, text(1, 51745)?, text(2, 51744)?)
    else {
        return Ok(Datum::NULL);
    };
    let (mut output, mut start) = (Vec::new(), 0);
    for at in memmem::find_iter(input, sought).take(most) {
        output.extend(&input[start..at]);
        output.extend(replacement);
        build::check_string_buffer(output.len())?;
        start = at + sought.len();
    }
    output.extend(&input[start..]);
    build::string(&output)
}
