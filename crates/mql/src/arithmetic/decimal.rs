//! The ways in and out of `decmathlib`, a port of the decimal library that MongoDB uses.

use decmathlib_rs::d128::{StatusFlags, d128};

use crate::decimal::Finite;

const NAN: u128 = 0b11111 << 122;
const INFINITY: u128 = 0b11110 << 122;

/// The library does not show a number's bits, but its text is exact: `-150E-2`.
pub fn to_bytes(number: d128) -> [u8; 16] {
    let negative = number.is_sign_minus();
    let finite = text(number).split_once('E').and_then(|(coefficient, exponent)| {
        let coefficient = coefficient.trim_start_matches(['+', '-']).parse().ok()?;
        Finite { negative, coefficient, exponent: exponent.parse().ok()? }.to_bytes()
    });
    let special = if number.is_infinite() { INFINITY } else { NAN };
    finite.unwrap_or((u128::from(negative) << 127 | special).to_le_bytes())
}

/// With exactly the 15 digits that a double is sure of: 2.5 becomes 2.50000000000000.
pub fn from_double(double: f64) -> d128 {
    if double == 0.0 || !double.is_finite() {
        return from_double_exactly(double);
    }
    format!("{double:.14E}").as_str().into()
}

/// With as many of the double's digits as a decimal holds.
pub fn from_double_exactly(double: f64) -> d128 {
    d128::convert_from_f64(double, None, &mut 0)
}

pub fn to_double(number: d128) -> f64 {
    text(number).parse().unwrap_or(f64::NAN)
}

/// Where overflow is checked, the library panics on printing a zero such as 0.0.
fn text(number: d128) -> String {
    let sign = if number.is_sign_minus() { '-' } else { '+' };
    if number.is_zero() { format!("{sign}0E{}", number.quantexp(&mut 0)) } else { number.to_string() }
}

/// The result of an operation, unless it reports that there is none.
pub fn unless_invalid<T>(operation: impl FnOnce(&mut u32) -> T) -> Option<T> {
    let mut flags = 0;
    let result = operation(&mut flags);
    (flags & StatusFlags::BID_INVALID_EXCEPTION == 0).then_some(result)
}
