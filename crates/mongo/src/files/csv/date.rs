//! The three notations in which mongoimport takes a date's layout, translated to strftime's.

use jiff::fmt::strtime;
use jiff::tz::Offset;

/// In each table, a token comes before those that it begins with.
#[rustfmt::skip]
const GO: &[(&str, &str)] = &[
    ("January", "%B"), ("Jan", "%b"), ("Monday", "%A"), ("Mon", "%a"), ("MST", "%Z"), ("2006", "%Y"),
    ("Z07:00", "%:z"), ("Z0700", "%z"), ("-07:00", "%:z"), ("-0700", "%z"), ("_2", "%e"), ("002", "%j"),
    ("01", "%m"), ("02", "%d"), ("03", "%I"), ("04", "%M"), ("05", SECONDS), ("06", "%y"), ("15", "%H"),
    ("1", "%m"), ("2", "%d"), ("3", "%I"), ("4", "%M"), ("5", SECONDS), ("PM", "%p"), ("pm", "%p"),
];
#[rustfmt::skip]
const MICROSOFT: &[(&str, &str)] = &[
    ("dddd", "%A"), ("ddd", "%a"), ("dd", "%d"), ("d", "%d"), ("MMMM", "%B"), ("MMM", "%b"), ("MM", "%m"),
    ("M", "%m"), ("hh", "%I"), ("h", "%I"), ("HH", "%H"), ("H", "%H"), ("mm", "%M"), ("m", "%M"),
    ("ss", SECONDS), ("s", SECONDS), ("tt", "%p"), ("yyyy", "%Y"), ("yyy", "%Y"), ("yy", "%y"), ("zzz", "%:z"),
];
#[rustfmt::skip]
const ORACLE: &[(&str, &str)] = &[
    ("AM", "%p"), ("PM", "%p"), ("DAY", "%A"), ("DY", "%a"), ("DD", "%d"), ("HH12", "%I"), ("HH24", "%H"),
    ("HH", "%I"), ("MI", "%M"), ("MONTH", "%B"), ("MON", "%b"), ("MM", "%m"), ("SS", SECONDS), ("TZD", "%Z"),
    ("TZH:TZM", "%:z"), ("TZHTZM", "%z"), ("YYYY", "%Y"), ("YY", "%y"),
];

/// A fraction may follow the seconds, whether or not the layout shows one.
const SECONDS: &str = "%S%.f";

pub struct DateLayout {
    /// As the user wrote it.
    pub text: String,
    format: String,
}

impl DateLayout {
    pub fn go(layout: &str) -> Result<Self, String> {
        Self::translate(layout, GO, "2006-01-02 15:04:05")
    }

    pub fn microsoft(layout: &str) -> Result<Self, String> {
        Self::translate(layout, MICROSOFT, "yyyy-MM-dd HH:mm:ss")
    }

    pub fn oracle(layout: &str) -> Result<Self, String> {
        Self::translate(&layout.to_ascii_uppercase(), ORACLE, "YYYY-MM-DD HH24:MI:SS")
    }

    fn translate(layout: &str, tokens: &[(&str, &str)], example: &str) -> Result<Self, String> {
        let (mut format, mut rest) = (String::new(), layout);
        while let Some(next) = rest.chars().next() {
            if let Some((token, directive)) = tokens.iter().find(|(token, _)| rest.starts_with(token)) {
                format.push_str(directive);
                rest = &rest[token.len()..];
            } else if next == '.' && format.ends_with(SECONDS) && rest[1..].starts_with(['0', '9', 'f', 'F'])
            {
                rest = rest[1..].trim_start_matches(['0', '9', 'f', 'F']);
            } else {
                format.extend((next == '%').then_some('%').into_iter().chain([next]));
                rest = &rest[next.len_utf8()..];
            }
        }
        if format.contains("%Z") {
            return Err(
                "a time zone's abbreviation is ambiguous; export the dates in UTC or with an offset".into()
            );
        }
        if !format.contains("%Y") && !format.contains("%y") {
            return Err(format!("the layout has no year; write it like {example}"));
        }
        Ok(Self { text: layout.into(), format })
    }

    /// Milliseconds since 1970. A date with no offset is in UTC.
    pub fn millis(&self, cell: &str) -> Option<i64> {
        let zero =
            [("%:z", "+00:00"), ("%z", "+0000")].into_iter().find(|(end, _)| self.format.ends_with(end));
        let spelled_out = cell.strip_suffix('Z').zip(zero).map(|(time, (_, zero))| format!("{time}{zero}"));
        let mut parts = strtime::parse(&self.format, spelled_out.as_deref().unwrap_or(cell)).ok()?;
        if parts.day_of_year().is_none() {
            parts.set_month(parts.month().or(Some(1))).ok()?;
            parts.set_day(parts.day().or(Some(1))).ok()?;
        }
        let time = parts.to_datetime().ok().filter(|time| time.subsec_nanosecond() % 1_000_000 == 0)?;
        Some(parts.offset().unwrap_or(Offset::UTC).to_timestamp(time).ok()?.as_millisecond())
    }
}
