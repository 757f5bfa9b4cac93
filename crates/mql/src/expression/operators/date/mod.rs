//! Dates, in any time zone.
//!
//! jiff ends at the years -9999 and 9999. The calendar repeats itself every 400 years, so a date beyond those is moved
//! nearer by whole cycles, which are counted beside it.

mod arithmetic;
mod format;
mod parts;
mod text;

pub use arithmetic::TimeUnit;
use jiff::civil::DateTime;
use jiff::tz::{Offset, TimeZone};
use jiff::{SignedDuration, Span, Timestamp, ZonedDateTime};
pub use text::{iso, parse};

use super::*;
use crate::raw::{OwnedValue, View};

const DAY_SECONDS: i32 = 86_400;
const CYCLE_YEARS: i64 = 400;
const CYCLE_DAYS: i64 = 146_097;
const CYCLE_MILLIS: i64 = CYCLE_DAYS * 86_400_000;
/// How many cycles from 1970 a date may stay. That leaves room to add two more.
const NEAR_CYCLES: i64 = 17;

pub struct LocalTime {
    pub near: ZonedDateTime,
    cycles: i64,
}

pub const ARITHMETIC: &[Operator] = arithmetic::OPERATORS;
pub const PARTS: &[Operator] = parts::OPERATORS;
pub const TEXT: &[Operator] = text::OPERATORS;

#[derive(Clone, Debug)]
pub struct Zone {
    rules: TimeZone,
    /// The whole days of an offset such as `+99:99`, which MongoDB takes and jiff does not.
    days: i32,
}

impl Zone {
    pub const UTC: Self = Self::new(TimeZone::UTC);

    const fn new(rules: TimeZone) -> Self {
        Self { rules, days: 0 }
    }

    fn is_utc(&self) -> bool {
        self.days == 0 && self.rules == TimeZone::UTC
    }

    fn days_in_millis(&self) -> i64 {
        i64::from(self.days * DAY_SECONDS) * 1000
    }

    /// The zone in an optional argument, or `None` if that is null.
    fn of(call: &Call<'_>, index: usize) -> Result<Option<Self>> {
        let Some(name) = call.optional(index)? else { return Ok(Some(Self::UTC)) };
        if name.is_nullish() {
            return Ok(None);
        }
        let name = String::from_utf8_lossy(call.text(40517, &name)?);
        let named = || TimeZone::get(&name).ok().filter(|zone| zone.iana_name() == Some(&name));
        match parse_offset(&name).or_else(|| named().map(Self::new)) {
            Some(zone) => Ok(Some(zone)),
            None => fail!(40485, "unrecognized time zone identifier: \"{name}\""),
        }
    }

    /// The local time in the zone. Its offset leaves out the zone's whole days.
    pub fn at(&self, millis: i64) -> Result<LocalTime> {
        let cycles = millis / CYCLE_MILLIS - (millis / CYCLE_MILLIS).clamp(-NEAR_CYCLES, NEAR_CYCLES);
        let millis = millis - cycles * CYCLE_MILLIS + self.days_in_millis();
        // Whole seconds first, so that the fraction counts forwards before 1970 too.
        let time = Timestamp::from_millisecond(millis).map_err(out_of_range)?;
        let second = Timestamp::from_second(millis.div_euclid(1000)).map_err(out_of_range)?;
        let offset = self.rules.to_offset(second);
        Ok(LocalTime { near: time.to_zoned_datetime(TimeZone::fixed(offset)), cycles })
    }

    /// A time that the clocks skipped, or repeated, is read as after the change.
    fn millis(&self, local: DateTime) -> Result<i64> {
        self.millis_after(local, 0, None)
    }

    /// Of the local time so many days later. If that is repeated, it keeps the offset if it can.
    fn millis_after(&self, local: DateTime, days: i64, offset: Option<Offset>) -> Result<i64> {
        let epoch = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);
        let far = (local.duration_since(epoch).as_hours() / 24).saturating_add(days) / CYCLE_DAYS;
        let cycles = far - far.clamp(-NEAR_CYCLES, NEAR_CYCLES);
        let later = SignedDuration::from_hours((days - cycles * CYCLE_DAYS) * 24);
        let local = local.checked_add(later).map_err(out_of_range)?;
        let kept = offset
            .and_then(|offset| offset.to_timestamp(local).ok())
            .filter(|kept| Some(self.rules.to_offset(*kept)) == offset);
        let time = kept
            .map_or_else(|| self.rules.to_ambiguous_timestamp(local).later(), Ok)
            .map_err(out_of_range)?;
        let near = i128::from(time.as_millisecond() - self.days_in_millis());
        i64::try_from(near + i128::from(cycles) * i128::from(CYCLE_MILLIS)).map_err(out_of_range)
    }
}

/// A time so many months later, as a near one and the days to add to that.
fn add_months(start: DateTime, months: i64) -> Result<(DateTime, i64)> {
    let near = start.checked_add(Span::new().months(months % (12 * CYCLE_YEARS))).map_err(out_of_range)?;
    Ok((near, months / (12 * CYCLE_YEARS) * CYCLE_DAYS))
}

fn out_of_range<E>(_: E) -> Error {
    Error::new(Code(5166406), "the date overflowed")
}

/// `+hh`, `+hhmm` or `+hh:mm`.
fn parse_offset(text: &str) -> Option<Zone> {
    let (sign, hours, minutes) = match text.as_bytes() {
        [sign, a, b] => (sign, [*a, *b], *b"00"),
        [sign, a, b, c, d] | [sign, a, b, b':', c, d] => (sign, [*a, *b], [*c, *d]),
        _ => return None,
    };
    let number = |digits: [u8; 2]| {
        digits.iter().try_fold(0, |sum, &digit| Some(sum * 10 + char::from(digit).to_digit(10)?))
    };
    let seconds = (number(hours)? * 3600 + number(minutes)? * 60) as i32;
    let sign = [(b'+', 1), (b'-', -1)].into_iter().find(|(symbol, _)| symbol == sign)?.1;
    let rest = Offset::from_seconds(sign * (seconds % DAY_SECONDS)).ok()?;
    Some(Zone { rules: TimeZone::fixed(rest), days: sign * (seconds / DAY_SECONDS) })
}

/// The time in a date, a timestamp or an ObjectId, whose seconds MongoDB reads as signed.
pub fn millis(datum: &Datum<'_>) -> Option<i64> {
    match datum.view() {
        View::Date(millis) => Some(millis),
        View::Timestamp(bits) => Some((bits >> 32) as i64 * 1000),
        View::ObjectId([a, b, c, d, ..]) => Some(i64::from(i32::from_be_bytes([a, b, c, d])) * 1000),
        _ => None,
    }
}

fn date(millis: i64) -> Datum<'static> {
    OwnedValue::date(millis).into()
}

impl Call<'_> {
    fn date(&self, code: i32, datum: &Datum<'_>) -> Result<i64> {
        millis(datum).ok_or_else(|| self.needs(code, "a date", datum))
    }
}
