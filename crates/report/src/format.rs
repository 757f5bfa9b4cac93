//! Figures in the short forms that fit tables and charts. Rounding never gives 0 or 100% unless that is exact.

use dynaport_planner::words::{scaled, significant};
use jiff::Timestamp;

/// Stands for a figure that has no value, such as a share of nothing.
const UNKNOWN: &str = "–";
const SMALLEST: f64 = 0.0001;

const MINUTE: f64 = 60.0;
const HOUR: f64 = 60.0 * MINUTE;
const DAY: f64 = 24.0 * HOUR;

/// `0.00042`, `12.3`, `55,000`, `60 billion`.
pub fn number(value: f64) -> String {
    match value {
        _ if !value.is_finite() => UNKNOWN.into(),
        0.0 => "0".into(),
        ..0.0 => format!("−{}", number(-value)),
        ..SMALLEST => format!("<{SMALLEST}"),
        ..1.0 => significant(value, 2),
        ..999_999.5 => significant(value, 3),
        _ => scaled(value / 1e6, 1000.0, &[" million", " billion", " trillion"]),
    }
}

/// An estimate of a whole number.
pub fn count(value: f64) -> String {
    number(value.round())
}

/// `1 partition`, `2,048 partitions`.
pub fn counted(value: f64, noun: &str) -> String {
    let count = count(value);
    format!("{count} {noun}{}", if count == "1" { "" } else { "s" })
}

/// For the little room on an axis: `0.5`, `15k`, `2M`.
pub fn tick(value: f64) -> String {
    if value < 1000.0 { number(value) } else { scaled(value / 1000.0, 1000.0, &["k", "M", "B"]) }
}

/// Per second, minute, hour or day: the first that gives at least 1.
pub fn rate(per_second: f64) -> String {
    let spans = [(1.0, "a second"), (MINUTE, "a minute"), (HOUR, "an hour")];
    let (seconds, span) =
        spans.into_iter().find(|(seconds, _)| per_second * seconds >= 1.0).unwrap_or((DAY, "a day"));
    format!("{} {span}", number(per_second * seconds))
}

pub fn dollars(value: f64) -> String {
    match value {
        _ if !value.is_finite() => UNKNOWN.into(),
        0.0 => "$0".into(),
        ..0.0 => format!("−{}", dollars(-value)),
        ..SMALLEST => format!("<${SMALLEST}"),
        ..0.00995 => format!("${value:.4}"),
        ..0.0995 => format!("${value:.3}"),
        ..99.995 => format!("${value:.2}"),
        _ => format!("${}", number(value)),
    }
}

pub fn percent(share: f64) -> String {
    match share * 100.0 {
        _ if !share.is_finite() => UNKNOWN.into(),
        ..=0.0 => "0%".into(),
        ..0.01 => "<0.01%".into(),
        percent @ ..99.0 => format!("{}%", significant(percent, 2)),
        // Any closer to 100 is the error of adding floats.
        99.9..99.999_999 => ">99.9%".into(),
        percent => format!("{}%", significant(percent, 3)),
    }
}

/// In powers of 1,024, as DynamoDB counts.
pub fn bytes(value: f64) -> String {
    if !value.is_finite() {
        return UNKNOWN.into();
    }
    scaled(value.round(), 1024.0, &[" B", " KB", " MB", " GB", " TB", " PB"])
}

pub fn duration(seconds: f64) -> String {
    let (length, unit) = match seconds {
        _ if !seconds.is_finite() => return UNKNOWN.into(),
        ..120.0 => (1.0, "s"),
        ..7200.0 => (MINUTE, "min"),
        ..172_800.0 => (HOUR, "h"),
        _ => (DAY, "days"),
    };
    format!("{} {unit}", significant(seconds / length, 2))
}

pub fn instant(milliseconds_since_1970: i64) -> String {
    Timestamp::from_millisecond(milliseconds_since_1970)
        .map_or(UNKNOWN.into(), |instant| instant.strftime("%Y-%m-%d %H:%M").to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn check(format: fn(f64) -> String, cases: &[(f64, &str)]) {
        for (value, expected) in cases {
            assert_eq!(format(*value), *expected, "for {value}");
        }
        for value in [f64::NAN, f64::INFINITY, f64::NEG_INFINITY] {
            assert_eq!(format(value), UNKNOWN);
        }
    }

    #[test]
    fn numbers_of_every_magnitude() {
        check(number, &[(-0.0, "0"), (1e-9, "<0.0001"), (0.0001, "0.0001"), (0.004_26, "0.0043")]);
        check(number, &[(0.999, "1"), (12.34, "12.3"), (999.7, "1,000"), (55_000.4, "55,000")]);
        check(number, &[(999_999.7, "1 million"), (999.9e6, "1 billion"), (60e9, "60 billion")]);
        check(count, &[(0.98, "1"), (41.6, "42")]);
        assert_eq!([counted(1.2, "key"), counted(0.0, "key")], ["1 key", "0 keys"]);
        assert_eq!([0.5, 750.0, 1500.0, 2e6].map(tick), ["0.5", "750", "1.5k", "2M"]);
    }

    #[test]
    fn a_small_cost_is_not_free() {
        check(dollars, &[(0.0, "$0"), (1e-7, "<$0.0001"), (0.000_42, "$0.0004"), (0.009_99, "$0.010")]);
        check(dollars, &[(12.5, "$12.50"), (99.999, "$100"), (28_412.3, "$28,412"), (-3.0, "−$3.00")]);
    }

    #[test]
    fn a_share_is_none_or_all_only_when_it_is() {
        check(percent, &[(0.0, "0%"), (1e-6, "<0.01%"), (0.0123, "1.2%"), (0.5, "50%")]);
        check(percent, &[(0.996, "99.6%"), (0.9999, ">99.9%"), (1.0 - 1e-15, "100%"), (1.0, "100%")]);
    }

    #[test]
    fn units_suit_the_size() {
        check(bytes, &[(0.0, "0 B"), (412.4, "412 B"), (1023.9, "1 KB"), (1.1e14, "100 TB")]);
        check(duration, &[(0.0, "0 s"), (0.25, "0.25 s"), (3600.0, "60 min"), (3e6, "35 days")]);
        assert_eq!([1852.0, 0.5, 0.0001].map(rate), ["1,852 a second", "30 a minute", "8.64 a day"]);
        assert_eq!([0, i64::MAX].map(instant), ["1970-01-01 00:00", UNKNOWN]);
    }
}
