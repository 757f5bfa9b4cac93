//! Numbers read from text, as `$toDouble` and `$toDecimal` read them. Each takes one pass, however long the text.

use decmathlib_rs::d128::d128;

use crate::decimal::{self, Finite};

/// `None` also for a number that is out of a double's range, or that loses digits near zero.
pub fn double(text: &str) -> Option<f64> {
    let (negative, unsigned) = split_sign(text);
    // MongoDB refuses text that starts with `0x`, and leaves other spellings of hexadecimal to `strtod`.
    if let Some(digits) = unsigned.strip_prefix("0x").or(unsigned.strip_prefix("0X")) {
        let magnitude = hexadecimal(digits).filter(|_| !text.starts_with("0x"))?;
        return Some(if negative { -magnitude } else { magnitude });
    }
    let double: f64 = text.parse().ok()?;
    let mantissa = text.split(['e', 'E']).next()?;
    let is_out_of_range = !double.is_normal() && mantissa.contains(|digit| matches!(digit, '1'..='9'));
    (!is_out_of_range).then_some(double)
}

/// Digits past the 34th are cut off, not rounded. `None` also for a number that is out of range.
pub fn decimal(text: &str) -> Option<d128> {
    let (negative, unsigned) = split_sign(text);
    if ["inf", "infinity", "nan"].iter().any(|word| unsigned.eq_ignore_ascii_case(word)) {
        return Some(d128::convert_from_decimal_character(text, None, &mut 0));
    }
    let Digits { leading, dropped, fraction, exponent, is_inexact } =
        Digits::read(unsigned, 10, decimal::DIGITS, ['e', 'E'])?;
    let exponent = (exponent + dropped - fraction).clamp(i32::MIN.into(), i32::MAX.into()) as i32;
    let allowed = exponent.clamp(-decimal::EXPONENT_BIAS, decimal::MAX_EXPONENT);
    if is_inexact && exponent < allowed {
        return None;
    }
    let bytes = Finite { negative, coefficient: leading, exponent }.with_exponent(allowed)?.to_bytes()?;
    Some(u128::from_le_bytes(bytes).into())
}

/// What follows `0x` in `0x1.8p3`.
fn hexadecimal(text: &str) -> Option<f64> {
    let Digits { leading, dropped, fraction, exponent, is_inexact } = Digits::read(text, 16, 30, ['p', 'P'])?;
    // A sticky bit: it is set if any dropped digit was not zero, so that rounding is correct.
    let bits = leading | u128::from(is_inexact);
    let exponent = exponent + 4 * (dropped - fraction);
    // In two steps, since one power of two may be out of range where the product is not.
    let half = (exponent / 2).clamp(-1000, 1000);
    let rest = (exponent - half).clamp(-1000, 1000);
    let double = bits as f64 * 2f64.powi(half as i32) * 2f64.powi(rest as i32);
    let is_exact_near_zero = exponent + i64::from(bits.trailing_zeros()) >= -1074;
    (bits == 0 || double.is_normal() || (double.is_subnormal() && is_exact_near_zero)).then_some(double)
}

fn split_sign(text: &str) -> (bool, &str) {
    (text.starts_with('-'), text.strip_prefix(['+', '-']).unwrap_or(text))
}

/// A number without its sign, such as `12.50e3`.
#[derive(Default)]
struct Digits {
    /// The first significant digits, as a whole number.
    leading: u128,
    /// How many digits came after those, and whether any of them was not zero.
    dropped: i64,
    is_inexact: bool,
    /// How many digits stood after the point.
    fraction: i64,
    exponent: i64,
}

impl Digits {
    fn read(text: &str, radix: u32, most: u32, exponent_marks: [char; 2]) -> Option<Self> {
        let (mantissa, exponent) = text.split_once(exponent_marks).unwrap_or((text, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let (is_negative, exponent) = split_sign(exponent);
        if exponent.is_empty() || (whole.is_empty() && fraction.is_empty()) {
            return None;
        }
        let mut digits = Self { fraction: fraction.len() as i64, ..Self::default() };
        for digit in exponent.chars() {
            digits.exponent = (digits.exponent * 10 + i64::from(digit.to_digit(10)?)).min(i32::MAX.into());
        }
        digits.exponent *= if is_negative { -1 } else { 1 };
        let full = u128::from(radix).pow(most - 1);
        for digit in whole.chars().chain(fraction.chars()) {
            let digit = digit.to_digit(radix)?;
            if digits.leading < full {
                digits.leading = digits.leading * u128::from(radix) + u128::from(digit);
            } else {
                digits.dropped += 1;
                digits.is_inexact |= digit != 0;
            }
        }
        Some(digits)
    }
}
