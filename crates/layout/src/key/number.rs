//! Numbers as text that sorts by value: `!a7`, `!a7.5`, `!b42`, `!c100`.
//!
//! The letter counts the digits before the point, so longer numbers sort later.

use std::cmp::Reverse;

use dynaport_mql::{Magnitude, Number};

/// Up to here the letter counts digits; that covers every 64-bit integer.
const MAX_WHOLE_DIGITS: i32 = 20;

/// Fractions with more zeros than this after the point carry an exponent instead.
const MAX_LEADING_ZEROS: i32 = 8;

pub(super) fn push_number(key: &mut String, number: Number) {
    key.push('!');
    match number {
        Number::NaN => key.push_str("*NaN"),
        Number::NegativeInfinity => key.push_str("+-inf"),
        Number::Negative(Reverse(magnitude)) => {
            key.push('-');
            key.extend(spell(magnitude).bytes().map(mirror));
            key.push('~');
        }
        Number::Zero => key.push_str("a0"),
        Number::Positive(magnitude) => key.push_str(&spell(magnitude)),
        Number::Infinity => key.push_str("zinf"),
    }
}

/// The digits in the spelling of zero or of a positive number of everyday size.
pub(crate) fn read_positive(spelling: &str) -> Option<&str> {
    let (count, number) = spelling.strip_prefix('!')?.split_at_checked(1)?;
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let is_spelled_so = (1..=MAX_WHOLE_DIGITS as usize).contains(&whole.len())
        && count.starts_with(letter(whole.len()))
        && whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit());
    is_spelled_so.then_some(number)
}

/// A length, spelled like a whole number.
pub(super) fn push_length(key: &mut String, length: usize) {
    let digits = length.to_string();
    key.push(letter(digits.len()));
    key.push_str(&digits);
}

fn spell(magnitude: Magnitude) -> String {
    let digits = magnitude.digits();
    let width = magnitude.point().unsigned_abs() as usize;
    match magnitude.point() {
        // Exponents stay within ±6,200, so four digits hold them.
        point if point < -MAX_LEADING_ZEROS => format!("a0-{}{digits}", 10_000 + point),
        point if point > MAX_WHOLE_DIGITS => format!("u{point:04}{digits}"),
        ..=0 => format!("a0.{}{digits}", "0".repeat(width)),
        _ if digits.len() <= width => format!("{}{digits:0<width$}", letter(width)),
        _ => format!("{}{}.{}", letter(width), &digits[..width], &digits[width..]),
    }
}

fn letter(digits: usize) -> char {
    char::from(b'a' + digits as u8 - 1)
}

/// Turns the order round among the characters that can stand in one place.
fn mirror(byte: u8) -> char {
    char::from(match byte {
        b'a'..=b'z' => b'z' - (byte - b'a'),
        b'0'..=b'9' => b'9' - (byte - b'0'),
        b'.' => b'-',
        _ => b'.',
    })
}
