//! A date's year, month and so on, and a date from those.

use jiff::civil::{Date, ISOWeekDate, Weekday};

use super::*;
use crate::expression::build::Object;

const TO_PARTS: NamedArguments =
    NamedArguments::new(40524, 40520, &[("date", 40522), ("timezone", OPTIONAL), ("iso8601", OPTIONAL)]);
#[rustfmt::skip]
const FROM_PARTS: NamedArguments = NamedArguments::new(40519, 40518, &[
    ("year", OPTIONAL), ("month", OPTIONAL), ("day", OPTIONAL),
    ("isoWeekYear", OPTIONAL), ("isoWeek", OPTIONAL), ("isoDayOfWeek", OPTIONAL),
    ("hour", OPTIONAL), ("minute", OPTIONAL), ("second", OPTIONAL), ("millisecond", OPTIONAL),
    ("timezone", OPTIONAL),
]);

pub const OPERATORS: &[Operator] = &[
    own("$year", parse_part, extract),
    own("$month", parse_part, extract),
    own("$dayOfMonth", parse_part, extract),
    own("$dayOfWeek", parse_part, extract),
    own("$dayOfYear", parse_part, extract),
    own("$week", parse_part, extract),
    own("$isoWeekYear", parse_part, extract),
    own("$isoWeek", parse_part, extract),
    own("$isoDayOfWeek", parse_part, extract),
    own("$hour", parse_part, extract),
    own("$minute", parse_part, extract),
    own("$second", parse_part, extract),
    own("$millisecond", parse_part, extract),
    named("$dateToParts", TO_PARTS, to_parts),
    own("$dateFromParts", parse_from_parts, from_parts),
];

/// A part by the name of its operator, or of its field in `$dateToParts`.
pub fn part(name: &str, local: &LocalTime) -> i32 {
    let (time, years) = (&local.near, (local.cycles * CYCLE_YEARS) as i32);
    match name {
        "year" => i32::from(time.year()) + years,
        "month" => time.month().into(),
        "day" | "dayOfMonth" => time.day().into(),
        "dayOfWeek" => time.weekday().to_sunday_one_offset().into(),
        "dayOfYear" => time.day_of_year().into(),
        "week" => (part("dayOfYear", local) + 7 - part("dayOfWeek", local)) / 7,
        "isoWeekYear" => i32::from(time.date().iso_week_date().year()) + years,
        "isoWeek" => time.date().iso_week_date().week().into(),
        "isoDayOfWeek" => time.weekday().to_monday_one_offset().into(),
        "hour" => time.hour().into(),
        "minute" => time.minute().into(),
        "second" => time.second().into(),
        _ => time.millisecond().into(),
    }
}

fn parse_part(parser: &mut Parser<'_>, name: &str, argument: Value<'_>) -> Result<Vec<Node>> {
    if is_named_arguments(argument) {
        return parser.named(
            name,
            &NamedArguments::new(0, 40535, &[("date", 40539), ("timezone", OPTIONAL)]),
            argument,
        );
    }
    if argument.as_array().is_some_and(|list| list.values().count() != 1) {
        fail!(40536, "{name} accepts exactly one argument if given an array");
    }
    parser.list(argument)
}

fn extract(call: &Call<'_>) -> Evaluated {
    let date = call.argument(0)?;
    null_if_nullish!(date);
    let zone = Zone::of(call, 1).map_err(|error| error.recoded(40517, 40533))?;
    let Some(zone) = zone else { return Ok(Datum::NULL) };
    let part = part(&call.name[1..], &zone.at(call.date(16006, &date)?)?);
    Ok(if call.name == "$isoWeekYear" { i64::from(part).into() } else { part.into() })
}

fn to_parts(call: &Call<'_>) -> Evaluated {
    let date = call.argument(0)?;
    let Some(zone) = Zone::of(call, 1)? else { return Ok(Datum::NULL) };
    let iso = call.optional(2)?.unwrap_or(false.into());
    null_if_nullish!(iso);
    let View::Bool(is_iso) = iso.view() else { return Err(call.needs(40521, "a bool for 'iso8601'", &iso)) };
    null_if_nullish!(date);
    let (time, mut parts) = (zone.at(call.date(16006, &date)?)?, Object::default());
    let fields = FROM_PARTS.fields;
    for (name, _) in fields[if is_iso { 3..6 } else { 0..3 }].iter().chain(&fields[6..10]) {
        parts.push(name, part(name, &time))?;
    }
    parts.finish().map(Datum::from)
}

fn parse_from_parts(parser: &mut Parser<'_>, name: &str, argument: Value<'_>) -> Result<Vec<Node>> {
    let given = FROM_PARTS.read(name, argument)?;
    let any = |range: std::ops::Range<usize>| given[range].iter().any(Option::is_some);
    if !any(0..1) && !any(3..4) {
        fail!(40516, "$dateFromParts requires either 'year' or 'isoWeekYear' to be present");
    } else if any(0..3) && any(3..6) {
        fail!(
            if any(0..1) { 40489 } else { 40525 },
            "$dateFromParts does not allow mixing natural dates with ISO dates"
        );
    }
    parser.named(name, &FROM_PARTS, argument)
}

/// A part beyond its range carries over into the next.
fn from_parts(call: &Call<'_>) -> Evaluated {
    let is_iso = call.optional(0)?.is_none();
    let first = if is_iso { 3 } else { 0 };
    let mut numbers = [0; 7];
    for (number, index) in numbers.iter_mut().zip([6, 7, 8, 9, first, first + 1, first + 2]) {
        if index == first && Zone::of(call, 10)?.is_none() {
            return Ok(Datum::NULL);
        }
        let given = call.optional(index)?.unwrap_or(i32::from(index < 6).into());
        null_if_nullish!(given);
        let name = FROM_PARTS.fields[index].0;
        *number =
            given.long().ok_or_else(|| call.needs(40515, &format!("a whole number for '{name}'"), &given))?;
        let (code, range) = match name {
            "year" => (40523, 1..=9999),
            "isoWeekYear" => (31095, 1..=9999),
            "second" | "millisecond" => continue,
            _ => (31034, -32768..=32767),
        };
        if !range.contains(number) {
            fail!(code, "'{name}' must be from {} to {}, found {number}", range.start(), range.end());
        }
    }
    let [hour, minute, second, millisecond, year, period, day] = numbers;
    // Counted from the same year of the cycle that begins in 2000.
    let (near, cycles) = ((year % CYCLE_YEARS + 2000) as i16, year / CYCLE_YEARS - 2000 / CYCLE_YEARS);
    let (start, days) = match is_iso {
        true => (
            ISOWeekDate::new(near, 1, Weekday::Monday).map_err(out_of_range)?.date().into(),
            7 * (period - 1),
        ),
        false => add_months(Date::constant(near, 1, 1).into(), period - 1)?,
    };
    let seconds = i128::from(second) + i128::from((((day - 1) * 24 + hour) * 60 + minute) * 60);
    let (millis, day_millis) = (seconds * 1000 + i128::from(millisecond), i128::from(DAY_SECONDS) * 1000);
    let local = start
        .checked_add(SignedDuration::from_millis(millis.rem_euclid(day_millis) as i64))
        .map_err(out_of_range)?;
    let days = days + cycles * CYCLE_DAYS + millis.div_euclid(day_millis) as i64;
    Zone::of(call, 10)?.unwrap_or(Zone::UTC).millis_after(local, days, None).map(date)
}
