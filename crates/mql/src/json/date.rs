//! Dates as ISO 8601 text.

use jiff::SignedDuration;
use jiff::civil::{DateTime, Time};
use jiff::fmt::temporal::Pieces;

use super::typed::excerpt;

const EPOCH: DateTime = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);
/// The calendar repeats itself every 400 years.
const MILLIS_IN_400_YEARS: i64 = 146_097 * 86_400_000;

/// Milliseconds since 1970, and whether finer digits were dropped. A date with no offset is in UTC, as it is in the
/// shell.
pub fn parse(text: &str) -> Result<(i64, bool), String> {
    let millis = match split_long_year(text) {
        // JavaScript prints years that jiff does not reach, so parse the same day of a nearer cycle.
        Some((year, rest)) => parse_nearby(&format!("{}{rest}", 2000 + year.rem_euclid(400)))
            .map(|(millis, is_cut)| (millis + (year - 2000).div_euclid(400) * MILLIS_IN_400_YEARS, is_cut)),
        None => parse_nearby(text),
    };
    millis.map_err(|cause| format!("{} {cause}", excerpt(text)))
}

/// Extended JSON gives text only to the years 1970 to 9999.
pub fn format(millis: i64) -> Option<String> {
    let time = EPOCH.checked_add(SignedDuration::from_millis(millis)).ok().filter(|time| *time >= EPOCH)?;
    Some(if time.millisecond() == 0 { format!("{time}Z") } else { format!("{time:.3}Z") })
}

/// Splits after a year that is written as a sign and six digits.
fn split_long_year(text: &str) -> Option<(i64, &str)> {
    let (year, rest) = text.split_at_checked(7).filter(|_| text.starts_with(['+', '-']))?;
    Some((year.parse().ok()?, rest))
}

fn parse_nearby(text: &str) -> Result<(i64, bool), &'static str> {
    let pieces = Pieces::parse(text).map_err(|_| "is not an ISO 8601 date, such as 2024-02-01T09:30:00Z")?;
    let time = pieces.time().unwrap_or(Time::midnight());
    // jiff reads second 60 as 59.
    if text.contains(":60") {
        return Err("is a leap second, which a BSON date cannot hold");
    }
    let offset = match pieces.to_numeric_offset() {
        Some(offset) => SignedDuration::from_secs(offset.seconds().into()),
        None if pieces.time_zone_annotation().is_some() => {
            return Err("names a time zone but not its offset");
        }
        None => SignedDuration::ZERO,
    };
    let nanos = (pieces.date().to_datetime(time).duration_since(EPOCH) - offset).as_nanos();
    Ok((nanos.div_euclid(1_000_000) as i64, nanos % 1_000_000 != 0))
}
