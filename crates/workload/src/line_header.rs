//! What stands before the message in a line of a text log.
//!
//! ```text
//! 2019-06-18T12:00:00.000+0000 I COMMAND  [conn7] …             the default
//! Tue Jun 18 12:00:00.000 I COMMAND  [conn7] …                  timeStampFormat: ctime
//! Jun 18 12:00:00 db1 mongod.27017[812]: [conn7] …              destination: syslog
//! mongo_1  | 2019-06-18T12:00:00.000+0000 I COMMAND  [conn7] …  after any prefix
//! ```

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;

/// Given to the first date that has no year. It is a leap year, so that every day exists in it.
const SOME_YEAR: i16 = 2000;
const MAX_HEADER_BYTES: usize = 400;

#[derive(Clone, Copy)]
pub enum Time {
    Exact(i64),
    /// In [`SOME_YEAR`].
    Yearless(DateTime),
}

/// Dates the lines that have no year. Only the time between them matters, so each goes next to the one before.
#[derive(Default)]
pub struct Calendar(Option<DateTime>);

impl Calendar {
    pub fn millis(&mut self, time: Time) -> Option<i64> {
        let time = match time {
            Time::Exact(millis) => return Some(millis),
            Time::Yearless(time) => time,
        };
        let last = self.0.unwrap_or(time);
        let candidates =
            (last.year() - 1..=last.year() + 1).filter_map(|year| time.with().year(year).build().ok());
        self.0 = candidates.min_by_key(|time| time.duration_since(last).abs());
        Some(Offset::UTC.to_timestamp(self.0?).ok()?.as_millisecond())
    }
}

/// The time, the connection and the message.
pub fn split(line: &str) -> Option<(Time, &str, &str)> {
    // After one of these the line is JSON, or a string in it.
    let header = line.bytes().take(MAX_HEADER_BYTES).take_while(|byte| !matches!(byte, b'{' | b'"' | b'\''));
    header.enumerate().filter(|(_, byte)| *byte == b'[').find_map(|(open, _)| {
        let time = time_in(line[..open].strip_suffix(' ')?)?;
        let (connection, message) = line[open + 1..].split_once(']')?;
        Some((time, connection, message.trim_start()))
    })
}

fn time_in(header: &str) -> Option<Time> {
    let is_severity_or_component =
        |word: &str| word.bytes().all(|byte| matches!(byte, b'A'..=b'Z' | b'0'..=b'9' | b'_' | b'-'));
    let mut words = Vec::from_iter(header.split_whitespace());
    while words.pop_if(|word| is_severity_or_component(word)).is_some() {}
    let exact = |word: &str| Some(Time::Exact(word.parse::<Timestamp>().ok()?.as_millisecond()));
    match words[..] {
        [.., tag] if tag.starts_with("mongo") && tag.ends_with(':') => {
            exact(words[0]).or_else(|| yearless(words.first_chunk()?))
        }
        [.., last] => exact(last).or_else(|| yearless(words.last_chunk()?)),
        [] => None,
    }
}

fn yearless([month, day, time]: &[&str; 3]) -> Option<Time> {
    DateTime::strptime("%Y %b %d %H:%M:%S%.f", format!("{SOME_YEAR} {month} {day} {time}"))
        .ok()
        .map(Time::Yearless)
}
