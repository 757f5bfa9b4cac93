//! Estimates in words, with no more digits than they deserve.

/// Three significant digits below 100, and whole numbers with separators above.
pub fn number(value: f64) -> String {
    if value >= 100.0 || value == 0.0 {
        let digits = format!("{:.0}", value.abs());
        let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
        return Vec::from_iter(groups).join(",");
    }
    let decimals = (2.0 - value.log10().floor()).clamp(1.0, 9.0) as usize;
    format!("{value:.decimals$}").trim_end_matches('0').trim_end_matches('.').to_owned()
}

pub fn dollars(value: f64) -> String {
    match value {
        100.0.. => format!("${}", number(value)),
        0.005.. | 0.0 => format!("${value:.2}"),
        _ => "under $0.01".into(),
    }
}

/// A part of a whole is never rounded up to all of it.
pub fn percent(share: f64) -> String {
    if (0.995..0.999_999_99).contains(&share) { "over 99%".into() } else { increase(share) }
}

pub fn increase(ratio: f64) -> String {
    match ratio * 100.0 {
        percent @ (1.0.. | 0.0) => format!("{percent:.0}%"),
        _ => "under 1%".into(),
    }
}

pub fn bytes(value: f64) -> String {
    let power = (value.max(1.0).log(1024.0).floor() as usize).min(5);
    format!(
        "{} {}",
        number(value / 1024f64.powi(power as i32)),
        ["bytes", "KB", "MB", "GB", "TB", "PB"][power]
    )
}

pub fn duration(seconds: f64) -> String {
    let units = [(365.25 * 86_400.0, "year"), (86_400.0, "day"), (3600.0, "hour"), (60.0, "minute")];
    let (length, unit) =
        units.into_iter().find(|(length, _)| seconds >= 2.0 * length).unwrap_or((1.0, "second"));
    count((seconds / length).ceil(), unit)
}

/// "1 shape", "2 shapes".
pub fn count(count: f64, noun: &str) -> String {
    let number = number(count);
    format!("{number} {noun}{}", if number == "1" { "" } else { "s" })
}

pub fn list(parts: impl IntoIterator<Item = impl ToString>) -> String {
    Vec::from_iter(parts.into_iter().map(|part| part.to_string())).join(", ")
}

/// "`a`, `b` or `c`".
pub fn quoted(names: impl IntoIterator<Item = impl std::fmt::Display>, last_link: &str) -> String {
    let mut names = Vec::from_iter(names.into_iter().map(|name| format!("`{name}`")));
    let last = names.pop().unwrap_or_default();
    if names.is_empty() { last } else { format!("{} {last_link} {last}", names.join(", ")) }
}

/// A clause with a capital and a full stop.
pub fn sentence(clause: &str) -> String {
    let mut characters = clause.chars();
    characters.next().into_iter().flat_map(char::to_uppercase).chain(characters).chain(['.']).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_the_digits_that_matter() {
        let spelled = [0.0, 0.000_123_4, 0.5, 2.274, 10.0, 99.96, 1234.5, 6e10].map(number);
        assert_eq!(spelled, ["0", "0.000123", "0.5", "2.27", "10", "100", "1,234", "60,000,000,000"]);
        assert_eq!([0.0, 0.001, 0.25, 1234.0].map(dollars), ["$0.00", "under $0.01", "$0.25", "$1,234"]);
        assert_eq!([0.001, 0.996, 1.0].map(percent), ["under 1%", "over 99%", "100%"]);
        assert_eq!([300.0, 1536.0, 1.1e14].map(bytes), ["300 bytes", "1.5 KB", "100 TB"]);
    }
}
