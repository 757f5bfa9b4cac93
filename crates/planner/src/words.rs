//! Figures and lists as they are written in sentences. The report's tables build on the same rounding.

/// In the first of `units` that leaves under four digits, each being `step` times the one before.
pub fn scaled(value: f64, step: f64, units: &[&str]) -> String {
    match units {
        [_, larger @ ..] if value >= step - 0.5 && !larger.is_empty() => scaled(value / step, step, larger),
        _ => format!("{}{}", significant(value, 3), units[0]),
    }
}

/// Keeps every digit before the point, and as many after it as make up `digits`.
pub fn significant(value: f64, digits: u8) -> String {
    match value {
        0.0 => return "0".into(),
        ..0.0 => return format!("-{}", significant(-value, digits)),
        _ => {}
    }
    let decimals = (f64::from(digits - 1) - value.log10().floor()).clamp(0.0, 9.0) as usize;
    let text = format!("{value:.decimals$}");
    let (whole, fraction) = text.split_once('.').unwrap_or((&text, ""));
    match fraction.trim_end_matches('0') {
        "" => grouped(whole),
        fraction => format!("{}.{fraction}", grouped(whole)),
    }
}

fn grouped(digits: &str) -> String {
    match digits.len() {
        ..=3 => digits.into(),
        length => format!("{},{}", grouped(&digits[..length - 3]), &digits[length - 3..]),
    }
}

/// Three significant digits below 100, and whole numbers with separators above.
pub fn number(value: f64) -> String {
    significant(value, 3)
}

pub fn dollars(value: f64) -> String {
    match value {
        100.0.. => format!("${}", number(value)),
        0.005.. | 0.0 => format!("${value:.2}"),
        _ => "under $0.01".into(),
    }
}

/// A share below 100% is never rounded up to 100%.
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
    scaled(value, 1024.0, &[" bytes", " KB", " MB", " GB", " TB", " PB"])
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
