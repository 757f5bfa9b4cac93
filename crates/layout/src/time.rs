//! Dates as ISO 8601 text, whose byte order is their order in time.

use jiff::SignedDuration;
use jiff::civil::{DateTime, datetime};
use jiff::fmt::temporal::Pieces;

use crate::plan::Bucket;

const HOUR: i64 = 3_600_000;
const EPOCH: DateTime = datetime(1970, 1, 1, 0, 0, 0, 0);

/// `2024-01-02T03:04:05.678Z`.
pub(crate) struct Iso([u8; 24]);

impl Iso {
    /// Only the years 0 to 9999 have this form.
    pub fn new(millis: i64) -> Option<Self> {
        let at = civil(millis)?;
        // By hand, because `format!` would be most of the cost of encoding a date.
        let mut text = *b"0000-00-00T00:00:00.000Z";
        let mut put = |digits: std::ops::Range<usize>, mut number: i16| {
            for digit in text[digits].iter_mut().rev() {
                *digit += (number % 10) as u8;
                number /= 10;
            }
        };
        put(0..4, at.year());
        put(5..7, at.month().into());
        put(8..10, at.day().into());
        put(11..13, at.hour().into());
        put(14..16, at.minute().into());
        put(17..19, at.second().into());
        put(20..23, at.millisecond());
        Some(Self(text))
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn as_str(&self) -> &str {
        str::from_utf8(&self.0).expect("digits and punctuation are ASCII")
    }
}

/// Milliseconds since 1970, from the ISO spellings that SDKs write; no offset means UTC.
///
/// Bare digits are more likely a code than a date, and the name of a time zone does not fix an instant.
pub(crate) fn parse_iso(text: &str) -> Option<i64> {
    let pieces = Pieces::parse(text).ok().filter(|pieces| {
        text.as_bytes().get(4) == Some(&b'-')
            && (pieces.offset().is_some() || pieces.time_zone_annotation().is_none())
    })?;
    let offset = pieces.to_numeric_offset().map_or(0, |offset| offset.seconds());
    let local = pieces.date().to_datetime(pieces.time().unwrap_or_default()).duration_since(EPOCH);
    i64::try_from(local.as_nanos().div_euclid(1_000_000) - i128::from(offset) * 1000).ok()
}

pub(crate) fn bucket_number(millis: i64, bucket: Bucket) -> Option<i64> {
    let at = civil(millis)?;
    Some(match bucket {
        Bucket::Hour => millis.div_euclid(HOUR),
        Bucket::Day => millis.div_euclid(24 * HOUR),
        Bucket::Month => i64::from(at.year()) * 12 + i64::from(at.month()) - 1,
        Bucket::Year => at.year().into(),
    })
}

/// The first millisecond of the bucket with that number.
pub(crate) fn bucket_start(number: i64, bucket: Bucket) -> i64 {
    let of_month = |year: i64, month: i64| {
        datetime(year as i16, month as i8, 1, 0, 0, 0, 0).duration_since(EPOCH).as_millis() as i64
    };
    match bucket {
        Bucket::Hour => number * HOUR,
        Bucket::Day => number * 24 * HOUR,
        Bucket::Month => of_month(number / 12, number % 12 + 1),
        Bucket::Year => of_month(number, 1),
    }
}

fn civil(millis: i64) -> Option<DateTime> {
    EPOCH.checked_add(SignedDuration::from_millis(millis)).ok().filter(|at| at.year() >= 0)
}
