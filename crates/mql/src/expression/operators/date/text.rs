//! Dates written as text, and read from it.

use jiff::civil::Time;
use jiff::fmt::strtime;
use jiff::fmt::temporal::Pieces;

use super::parts::part;
use super::*;
use crate::expression::build;

const ISO_FORMAT: &[u8] = b"%Y-%m-%dT%H:%M:%S.%LZ";
const WRITTEN: &[u8] = b"%bBdGHjLmMSuUVwYzZ";
const READ: &[u8] = b"%bBdGHjLmMSuVYzZ";

/// What MongoDB skips around a date. It reads no other character beyond ASCII.
const SPACES: [char; 9] = ['\0', ' ', '\t', '\n', '\x0B', '\x0C', '\r', '\u{A0}', '\u{202F}'];

/// The forms besides ISO 8601 that are read without a `format`.
#[rustfmt::skip]
const COMMON_FORMATS: &[&str] = &[
    "%Y/%m/%d", "%Y/%m/%d %H:%M:%S", "%m/%d/%Y", "%m/%d/%Y %H:%M:%S", "%B %d, %Y", "%b %d, %Y", "%d %B %Y", "%d %b %Y",
    "%B %d %Y", "%b %d %Y", "%d-%b-%Y", "%d.%m.%Y", "%Y/%m/%d %H:%M", "%m/%d/%Y %H:%M", "%B %d, %Y %H:%M:%S",
    "%b %d, %Y %H:%M:%S", "%b %d %Y %H:%M:%S", "%d %b %Y %H:%M:%S", "%d %b %Y %H:%M:%S %z", "%a, %d %b %Y %H:%M:%S %z",
    "%a %b %d %Y %H:%M:%S GMT%z", "%Y-%m-%d %H:%M:%S%.f %z", "%Y-%m-%d %H:%M:%S%.f %:z",
    "%a %b %d %H:%M:%S %Y", "%a %b %d %H:%M:%S %z %Y", "%a %b %d %H:%M:%S %:z %Y",
];

const TO_STRING: NamedArguments = NamedArguments::new(
    18629,
    18534,
    &[("date", 18628), ("format", OPTIONAL), ("timezone", OPTIONAL), ("onNull", OPTIONAL)],
);
#[rustfmt::skip]
const FROM_STRING: NamedArguments = NamedArguments::new(40540, 40541, &[
    ("dateString", 40542), ("format", OPTIONAL), ("timezone", OPTIONAL), ("onNull", OPTIONAL), ("onError", OPTIONAL),
]);

pub const OPERATORS: &[Operator] =
    &[named("$dateToString", TO_STRING, to_string), named("$dateFromString", FROM_STRING, from_string)];

/// The `format` argument, checked unless it is null.
fn checked_format<'a>(call: &Call<'a>, code: i32, specifiers: &[u8]) -> Result<Option<Datum<'a>>> {
    let format = call.optional(1)?;
    if let Some(format) = format.as_ref().filter(|format| !format.is_nullish()) {
        let mut bytes = call.text(code, format)?.iter();
        while bytes.any(|&byte| byte == b'%') {
            match bytes.next() {
                None => fail!(18535, "Unmatched '%' at end of format string"),
                Some(known) if specifiers.contains(known) => {}
                Some(other) => {
                    fail!(18536, "Invalid format character '%{}' in format string", other.escape_ascii())
                }
            }
        }
    }
    Ok(format)
}

fn on_null(call: &Call<'_>) -> Evaluated {
    Ok(call.optional(3)?.map_or(Datum::NULL, Datum::into_owned))
}

fn to_string(call: &Call<'_>) -> Evaluated {
    let (date, pattern, zone) =
        (call.argument(0)?, checked_format(call, 18533, WRITTEN)?, Zone::of(call, 2)?);
    if date.is_nullish() {
        return on_null(call);
    }
    let Some(zone) = zone else { return Ok(Datum::NULL) };
    let is_utc = zone.days == 0 && zone.rules.iana_name() == Some("UTC");
    let default = if is_utc { ISO_FORMAT } else { &ISO_FORMAT[..ISO_FORMAT.len() - 1] };
    let Some(pattern) = pattern.as_ref().map_or(Some(default), Datum::text) else { return Ok(Datum::NULL) };
    build::string(&format(pattern, &zone, call.date(16006, &date)?)?)
}

/// A date as `$toString` writes it.
pub fn iso(millis: i64) -> Result<String> {
    let time = DateTime::constant(1970, 1, 1, 0, 0, 0, 0).checked_add(SignedDuration::from_millis(millis));
    match time {
        Ok(time) if time.year() >= 0 => Ok(format!("{time:.3}Z")),
        _ => fail!(18537, "Could not convert date to string: the year is outside the range 0-9999"),
    }
}

fn format(pattern: &[u8], zone: &Zone, millis: i64) -> Result<Vec<u8>> {
    let time = &zone.at(millis)?;
    let (mut text, mut bytes) = (Vec::new(), pattern.iter().copied());
    let padded = |name, width: usize| match part(name, time) {
        number @ 0..=9999 => Ok(format!("{number:0width$}")),
        number => fail!(18537, "Could not convert date to string: {number} is outside the range 0-9999"),
    };
    let minutes = (time.near.offset().seconds() + zone.days * DAY_SECONDS) / 60;
    while let Some(byte) = bytes.next() {
        let Some(specifier) = (byte == b'%').then(|| bytes.next()).flatten() else {
            text.push(byte);
            continue;
        };
        let written = match specifier {
            b'Y' => padded("year", 4)?,
            b'm' => padded("month", 2)?,
            b'd' => padded("day", 2)?,
            b'H' => padded("hour", 2)?,
            b'M' => padded("minute", 2)?,
            b'S' => padded("second", 2)?,
            b'L' => padded("millisecond", 3)?,
            b'j' => padded("dayOfYear", 3)?,
            b'w' => padded("dayOfWeek", 1)?,
            b'U' => padded("week", 2)?,
            b'G' => padded("isoWeekYear", 4)?,
            b'V' => padded("isoWeek", 2)?,
            b'u' => padded("isoDayOfWeek", 1)?,
            b'b' => time.near.strftime("%b").to_string(),
            b'B' => time.near.strftime("%B").to_string(),
            b'z' => format!(
                "{}{:02}{:02}",
                if minutes < 0 { '-' } else { '+' },
                minutes.abs() / 60,
                minutes.abs() % 60
            ),
            b'Z' => minutes.to_string(),
            _ => "%".into(),
        };
        text.extend(written.bytes());
        build::check_string_buffer(text.len())?;
    }
    Ok(text)
}

fn from_string(call: &Call<'_>) -> Evaluated {
    let (text, pattern, zone) = (call.argument(0)?, checked_format(call, 40684, READ)?, Zone::of(call, 2)?);
    if text.is_nullish() {
        return on_null(call);
    }
    let parsed = call.text(Code::ConversionFailure.0, &text).and_then(|text| match &zone {
        Some(zone) if !pattern.as_ref().is_some_and(Datum::is_nullish) => {
            let zone = Some(zone).filter(|zone| !zone.is_utc());
            parse(text, pattern.as_ref().and_then(Datum::text), zone).map(date)
        }
        _ => Ok(Datum::NULL),
    });
    call.or_on_error(4, parsed)
}

/// Without a pattern, MongoDB reads many more forms than this does. Text that may be one of those is
/// refused outright, so that `onError` does not hide the difference.
pub fn parse(text: &[u8], pattern: Option<&[u8]>, zone: Option<&Zone>) -> Result<i64> {
    let text = String::from_utf8_lossy(text);
    let quoted = crate::operand::quoted(OwnedValue::from(&*text).as_value());
    let read = match pattern {
        Some(pattern) => format::read(&String::from_utf8_lossy(pattern), &text)?,
        None if text.contains(|letter: char| !letter.is_ascii() && !SPACES.contains(&letter)) => None,
        None => {
            let text = text.trim_matches(SPACES);
            let text = &Vec::from_iter(text.split([' ', '\t']).filter(|word| !word.is_empty())).join(" ");
            let read = read_common(text);
            if read.is_none()
                && text.contains(|letter: char| letter.is_ascii_digit())
                && !has_impossible_day(text)
            {
                return Err(Error::not_implemented(format_args!(
                    "reading this as a date without a `format`: {quoted}"
                )));
            }
            // jiff takes a leap second for the one before it.
            read.filter(|(time, _)| !text.contains(&format!("{:02}:{:02}:60", time.hour(), time.minute())))
                .map(|(time, offset)| (time, offset.map(|offset| offset.seconds().into())))
        }
    };
    match (read, zone) {
        (None, _) => fail!(Code::ConversionFailure, "Error parsing date string {quoted}"),
        (Some((_, Some(_))), Some(_)) => {
            fail!(
                Code::ConversionFailure,
                "{quoted} has a time zone of its own, so none can be given with it"
            )
        }
        (Some((local, Some(offset))), None) => Ok(Zone::UTC.millis(local)? - offset * 1000),
        (Some((local, None)), zone) => zone.unwrap_or(&Zone::UTC).millis(local),
    }
}

fn read_common(text: &str) -> Option<(DateTime, Option<Offset>)> {
    let in_utc = text.strip_suffix(" GMT").or(text.strip_suffix(" UTC")).map(|time| format!("{time} +0000"));
    let text = in_utc.as_deref().unwrap_or(text);
    let has_full_year = text.split(|letter: char| !letter.is_ascii_digit()).any(|digits| digits.len() == 4);
    let with_zone_joined = || {
        let (time, zone) = text
            .rsplit_once(' ')
            .filter(|(time, zone)| time.contains(':') && zone.starts_with(['Z', '+', '-']))?;
        read_iso(&format!("{time}{zone}"))
    };
    read_iso(text).or_else(with_zone_joined).or_else(|| {
        COMMON_FORMATS.iter().filter(|_| has_full_year).find_map(|pattern| read_with(pattern, text))
    })
}

/// Whether it starts as an ISO date does, with a month or a day that no calendar has.
fn has_impossible_day(text: &str) -> bool {
    let has_the_form = |date: &str| {
        date.bytes().map(|byte| if byte.is_ascii_digit() { b'0' } else { byte }).eq(*b"0000-00-00")
    };
    text.get(..10).is_some_and(|date| has_the_form(date) && read_iso(date).is_none())
}

fn read_iso(text: &str) -> Option<(DateTime, Option<Offset>)> {
    let pieces = Pieces::parse(text).ok().filter(|pieces| pieces.time_zone_annotation().is_none())?;
    Some((
        whole_millis(pieces.date().to_datetime(pieces.time().unwrap_or(Time::MIN)))?,
        pieces.to_numeric_offset(),
    ))
}

fn read_with(pattern: &str, text: &str) -> Option<(DateTime, Option<Offset>)> {
    let parsed = strtime::parse(pattern, text).ok()?;
    Some((whole_millis(parsed.to_datetime().ok()?)?, parsed.offset()))
}

fn whole_millis(time: DateTime) -> Option<DateTime> {
    time.with().microsecond(0).nanosecond(0).build().ok()
}
