//! Bare numbers, typed as mongoimport types them: an integer is the first of int32, int64 and double that
//! holds it, and anything with a point or an exponent is a double.

use std::io::Read;

use super::input::TextInput;
use super::typed::excerpt;
use super::{Approximation, Error};
use crate::raw::Kind;

enum BareNumber {
    Integer(i64),
    Double(f64),
    /// The nearest to an integer that no type holds.
    Rounded(f64),
}

/// Appends the number that comes next.
pub fn read<R: Read>(input: &mut TextInput<R>, out: &mut Vec<u8>) -> Result<Kind, Error> {
    let start = input.offset();
    let token = input.take_while(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'+' | b'-'));
    let number = parse(str::from_utf8(token).expect("the token is ASCII"));
    match number.map_err(|cause| input.error_at(start, cause))? {
        BareNumber::Integer(integer) if let Ok(small) = i32::try_from(integer) => {
            out.extend_from_slice(&small.to_le_bytes());
            Ok(Kind::Int32)
        }
        BareNumber::Integer(integer) => {
            out.extend_from_slice(&integer.to_le_bytes());
            Ok(Kind::Int64)
        }
        BareNumber::Double(double) => {
            out.extend_from_slice(&double.to_le_bytes());
            Ok(Kind::Double)
        }
        BareNumber::Rounded(double) => {
            let refusal = format!(
                "{} is too large for an int64, and a double would round it; write it as a $numberDecimal to keep \
                 every digit, or add `.0` to accept the nearest double",
                excerpt(&String::from_utf8_lossy(input.since(start)))
            );
            input.approximate(start, Approximation::HugeInteger, refusal)?;
            out.extend_from_slice(&double.to_le_bytes());
            Ok(Kind::Double)
        }
    }
}

fn parse(text: &str) -> Result<BareNumber, String> {
    let (sign, digits) = text.split_at(usize::from(text.starts_with(['-', '+'])));
    match digits.as_bytes() {
        [b'0', b'0'..=b'9', ..] => Err(format!("{} has a leading zero, so it may be octal", excerpt(text))),
        [b'0', b'x' | b'X', first, ..] if first.is_ascii_hexdigit() => {
            i64::from_str_radix(&format!("{sign}{}", &digits[2..]), 16)
                .map(BareNumber::Integer)
                .map_err(|_| format!("{} is not a hexadecimal int64", excerpt(text)))
        }
        digits if !digits.is_empty() && digits.iter().all(u8::is_ascii_digit) => {
            text.parse().map(BareNumber::Integer).or_else(|_| huge_integer(text))
        }
        _ => parse_double(text).map(BareNumber::Double),
    }
}

fn huge_integer(text: &str) -> Result<BareNumber, String> {
    let double = parse_double(text)?;
    let is_exact = format!("{double:.0}") == text.trim_start_matches('+');
    Ok(if is_exact { BareNumber::Double(double) } else { BareNumber::Rounded(double) })
}

/// The nearest double, unless that is an infinity or a zero that the text does not spell.
pub fn parse_double(text: &str) -> Result<f64, String> {
    let double: f64 = text.parse().map_err(|_| format!("{} is not a number", excerpt(text)))?;
    let mantissa = || text.bytes().take_while(|byte| !matches!(byte, b'e' | b'E'));
    if (double.is_infinite() || double == 0.0) && mantissa().any(|byte| matches!(byte, b'1'..=b'9')) {
        return Err(format!("{} is outside a double's range; write it as a $numberDecimal", excerpt(text)));
    }
    Ok(double)
}
