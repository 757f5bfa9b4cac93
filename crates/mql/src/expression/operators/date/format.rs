//! Reads a date by the `format` of `$dateFromString`.
//!
//! `strptime` would give other answers. MongoDB takes each space literally, wants two digits for minutes and seconds,
//! counts `%j` from zero, and fills in what an ISO week date lacks.

use jiff::SignedDuration;
use jiff::civil::{Date, DateTime, Time};

use crate::Error;
use crate::expression::Result;

#[rustfmt::skip]
const MONTHS: [&str; 12] = [
    "jan january i", "feb february ii", "mar march iii", "apr april iv", "may v", "jun june vi", "jul july vii",
    "aug august viii", "sep sept september ix", "oct october x", "nov november xi", "dec december xii",
];

/// With their hours east of Greenwich. MongoDB knows more, which are refused.
#[rustfmt::skip]
const ZONES: [(&str, i64); 15] = [
    ("z", 0), ("utc", 0), ("gmt", 0), ("edt", -4), ("est", -5), ("cdt", -5), ("cst", -6), ("mdt", -6), ("mst", -7),
    ("pdt", -7), ("pst", -8), ("bst", 1), ("cet", 1), ("cest", 2), ("jst", 9),
];

#[derive(Default)]
struct Reader<'t> {
    rest: &'t str,
    /// The year, the month and the day.
    calendar: [Option<i64>; 3],
    /// The year, the week and the day.
    iso: [Option<i64>; 3],
    /// From hours to milliseconds.
    time: [i64; 4],
    offset: Option<i64>,
    unknown_zone: Option<&'t str>,
}

/// The local time, and the seconds of its offset if the text has one. `None` if the text does not fit the format.
pub(super) fn read(format: &str, text: &str) -> Result<Option<(DateTime, Option<i64>)>> {
    // MongoDB takes both for C strings.
    let [format, text] = [format, text].map(|whole| whole.split('\0').next().unwrap_or_default());
    let mut reader = Reader { rest: text, ..Reader::default() };
    match (reader.follow(format).and_then(|()| reader.local_time()), reader.unknown_zone) {
        (Some(_), Some(zone)) => {
            Err(Error::not_implemented(format_args!("the time zone `{zone}` in a date")))
        }
        (local, _) => Ok(local.map(|local| (local, reader.offset))),
    }
}

impl<'t> Reader<'t> {
    fn follow(&mut self, format: &str) -> Option<()> {
        let mut format = format.chars();
        while let Some(next) = format.next() {
            match if next == '%' { format.next()? } else { '%' } {
                '%' => self.rest = self.rest.strip_prefix(next)?,
                'Y' => self.calendar[0] = Some(self.number(1, 4)?),
                'm' => self.calendar[1] = Some(self.number(1, 2)?),
                'b' | 'B' => self.calendar[1] = Some(self.month()?),
                'd' => self.calendar[2] = Some(self.number(1, 2)?),
                'j' => {
                    let day = days_after(date(self.calendar[0]?, 1, 1)?, self.number(1, 3)?)?;
                    self.calendar = [day.year().into(), day.month().into(), day.day().into()].map(Some);
                }
                'G' => self.iso[0] = Some(self.next_number(4)?),
                'V' => self.iso[1] = Some(self.next_number(2).filter(|week| (1..=53).contains(week))?),
                'u' => self.iso[2] = Some(self.next_number(1).filter(|day| (1..=7).contains(day))?),
                'H' => self.time[0] = self.number(1, 2)?,
                'M' => self.time[1] = self.number(2, 2)?,
                'S' => self.time[2] = self.number(2, 2)?,
                'L' => {
                    let digits =
                        Some(self.take(3, char::is_ascii_digit)).filter(|digits| !digits.is_empty())?;
                    self.time[3] = format!("{digits:0<3}").parse().ok()?;
                }
                'z' => self.offset = Some(self.zone()?),
                'Z' => self.offset = Some(self.sign()? * 60 * self.number(0, 9)?),
                _ => return None,
            }
        }
        self.rest.is_empty().then_some(())
    }

    fn local_time(&self) -> Option<DateTime> {
        let day = match (self.calendar, self.iso) {
            ([Some(year), Some(month), Some(day)], [None, None, None]) => date(year, month, day)?,
            ([None, None, None], [Some(year), week, day]) => {
                // The fourth of January is always in the first week.
                let fourth = date(year, 1, 4)?;
                let days = 7 * (week.unwrap_or(1) - 1) + day.unwrap_or(1);
                days_after(fourth, days - i64::from(fourth.weekday().to_monday_one_offset()))?
            }
            _ => return None,
        };
        let [hour, minute, second, millis] = self.time;
        Some(
            day.to_datetime(
                Time::new(hour as i8, minute as i8, second as i8, millis as i32 * 1_000_000).ok()?,
            ),
        )
    }

    /// Up to `most` characters that pass the test.
    fn take(&mut self, most: usize, test: fn(&char) -> bool) -> &'t str {
        let taken;
        (taken, self.rest) =
            self.rest.split_at(self.rest.chars().take(most).take_while(test).map(char::len_utf8).sum());
        taken
    }

    fn number(&mut self, fewest: usize, most: usize) -> Option<i64> {
        Some(self.take(most, char::is_ascii_digit))
            .filter(|digits| digits.len() >= fewest)
            .map(leading_number)
    }

    /// MongoDB passes over whatever comes before a part of an ISO week date.
    fn next_number(&mut self, most: usize) -> Option<i64> {
        self.take(usize::MAX, |next| !next.is_ascii_digit());
        self.number(1, most)
    }

    fn sign(&mut self) -> Option<i64> {
        match self.take(1, |next| matches!(next, '+' | '-')) {
            "" => None,
            sign => Some(if sign == "-" { -1 } else { 1 }),
        }
    }

    fn month(&mut self) -> Option<i64> {
        let word = self.take(usize::MAX, char::is_ascii_alphabetic);
        let is_named = |names: &&str| names.split(' ').any(|name| name.eq_ignore_ascii_case(word));
        MONTHS.iter().position(is_named).map(|position| position as i64 + 1)
    }

    fn zone(&mut self) -> Option<i64> {
        self.rest = self.rest.trim_start_matches([' ', '\t', '(']);
        self.rest =
            self.rest.strip_prefix("GMT").filter(|rest| rest.starts_with(['+', '-'])).unwrap_or(self.rest);
        let seconds = match self.sign() {
            Some(sign) => sign * offset_seconds(self.take(9, |next| next.is_ascii_digit() || *next == ':'))?,
            None => {
                let word =
                    self.take(usize::MAX, |next| next.is_ascii_alphanumeric() || "/_+-".contains(*next));
                let known = ZONES.iter().find(|(name, _)| name.eq_ignore_ascii_case(word));
                if !(1..=6).contains(&word.len()) || !word.chars().all(|letter| letter.is_ascii_alphabetic())
                {
                    return None;
                }
                self.unknown_zone = self.unknown_zone.or(known.is_none().then_some(word));
                known.map_or(0, |(_, hours)| hours * 3600)
            }
        };
        self.rest = self.rest.trim_start_matches(')');
        Some(seconds)
    }
}

/// `h`, `hhmm`, `hh:mm`, `hhmmss` and the like.
fn offset_seconds(text: &str) -> Option<i64> {
    let (whole, from) = (leading_number(text), |start: usize| leading_number(&text[start..]));
    let [hours, minutes, seconds] = match text.as_bytes() {
        [_] | [_, _] => [whole, 0, 0],
        [_, b':', _] | [_, b':', _, _] => [whole, from(2), 0],
        [_, _, b':', _] | [_, _, b':', _, _] => [whole, from(3), 0],
        [_, _, _] | [_, _, _, _] => [whole / 100, whole % 100, 0],
        [_, _, _, _, _, _] => [whole / 10_000, whole / 100 % 100, whole % 100],
        [_, _, b':', _, _, b':', _, _] => [whole, from(3), from(6)],
        _ => return None,
    };
    Some(hours * 3600 + minutes * 60 + seconds)
}

fn leading_number(text: &str) -> i64 {
    text.split(':').next().and_then(|digits| digits.parse().ok()).unwrap_or(0)
}

/// No number that was read has more than four digits, nor a month or a day more than two.
fn date(year: i64, month: i64, day: i64) -> Option<Date> {
    Date::new(year as i16, month as i8, day as i8).ok()
}

fn days_after(start: Date, days: i64) -> Option<Date> {
    start.checked_add(SignedDuration::from_hours(24 * days)).ok()
}
