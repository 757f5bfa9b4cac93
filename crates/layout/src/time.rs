//! Dates as ISO 8601 text, whose byte order is their order in time.

use jiff::SignedDuration;
use jiff::civil::{DateTime, datetime};
use jiff::fmt::temporal::Pieces;

const EPOCH: DateTime = datetime(1970, 1, 1, 0, 0, 0, 0);

/// `2024-01-02T03:04:05.678Z`.
pub(crate) struct Iso([u8; 24]);

impl Iso {
    /// Only the years 0 to 9999 have this form.
    pub fn new(millis: i64) -> Option<Self> {
        let at = EPOCH.checked_add(SignedDuration::from_millis(millis)).ok().filter(|at| at.year() >= 0)?;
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

    pub fn as_str(&self) -> &str {
        str::from_utf8(&self.0).expect("digits and punctuation are ASCII")
    }
}

/// Milliseconds since 1970. It takes any ISO spelling that an SDK may have written; no offset means UTC.
pub(crate) fn parse_iso(text: &str) -> Option<i64> {
    let pieces = Pieces::parse(text).ok()?;
    let offset = pieces.to_numeric_offset().map_or(0, |offset| offset.seconds());
    let local = pieces.date().to_datetime(pieces.time().unwrap_or_default()).duration_since(EPOCH);
    i64::try_from(local.as_nanos().div_euclid(1_000_000) - i128::from(offset) * 1000).ok()
}
