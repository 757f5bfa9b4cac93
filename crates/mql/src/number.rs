//! Numbers by exact value, whichever of the four types holds them.

use std::cmp::Reverse;

use crate::arithmetic::Numeric;
use crate::decimal::{self, Decimal, Finite};
use crate::raw::{Value, View};

/// One more digit than a decimal has, so that a double can fall strictly between two decimals.
const PRECISION: u32 = decimal::DIGITS + 1;

/// A number's place on MongoDB's number line: 1, 1.0 and decimal 1.00 are equal; the double nearest to
/// 0.1 and decimal 0.1 are not. NaN equals NaN and comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Number {
    NaN,
    NegativeInfinity,
    Negative(Reverse<Magnitude>),
    Zero,
    Positive(Magnitude),
    Infinity,
}

/// 0.`digits` × 10^`point`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Magnitude {
    point: i32,
    /// Padded with zeros to [`PRECISION`] digits, so that they compare as a fraction.
    digits: u128,
}

impl Magnitude {
    /// How many digits stand before the decimal point; zero or less below 1.
    pub fn point(self) -> i32 {
        self.point
    }

    /// The significant digits, with no zero at either end.
    pub fn digits(self) -> String {
        let mut digits = self.digits.to_string();
        digits.truncate(digits.trim_end_matches('0').len());
        digits
    }
}

impl Number {
    pub fn of(value: View<'_>) -> Option<Self> {
        Some(match value {
            View::Int32(integer) => Self::integer(integer.into()),
            View::Int64(integer) => Self::integer(integer),
            View::Double(double) => Self::double(double),
            View::Decimal(bytes) => match Decimal::from_bytes(bytes) {
                Decimal::NaN => Self::NaN,
                Decimal::Infinite { negative: true } => Self::NegativeInfinity,
                Decimal::Infinite { negative: false } => Self::Infinity,
                Decimal::Finite(finite) => Self::finite(finite),
            },
            _ => return None,
        })
    }

    /// How MongoDB reads a count or another numeric option: a double loses its fraction, a decimal is rounded
    /// half to even, NaN is zero, and the result is held to the range of an `i64`.
    pub fn whole(value: Value<'_>) -> Option<i64> {
        Numeric::of(value).map(|number| match number {
            Numeric::Decimal(_) => number.rounded().unwrap_or_else(|| number.to_double() as i64),
            _ => number.truncated().unwrap_or_else(|| number.to_double() as i64),
        })
    }

    /// A number of any type that is exactly an `i64`.
    pub fn exact(value: Value<'_>) -> Option<i64> {
        Numeric::of(value)?.exact()
    }

    /// The whole part, held to the range of an `i64`.
    pub fn truncated(self) -> i64 {
        let whole = |magnitude: Magnitude| match u32::try_from(magnitude.point) {
            Err(_) => 0,
            Ok(point) => {
                let whole = magnitude.digits / 10u128.pow(PRECISION.saturating_sub(point));
                i64::try_from(whole).unwrap_or(i64::MAX)
            }
        };
        match self {
            Self::NaN | Self::Zero => 0,
            Self::NegativeInfinity => i64::MIN,
            Self::Infinity => i64::MAX,
            Self::Negative(Reverse(magnitude)) => -whole(magnitude),
            Self::Positive(magnitude) => whole(magnitude),
        }
    }

    fn integer(integer: i64) -> Self {
        Self::finite(Finite {
            negative: integer < 0,
            coefficient: integer.unsigned_abs().into(),
            exponent: 0,
        })
    }

    fn double(double: f64) -> Self {
        if double.is_nan() {
            return Self::NaN;
        }
        if double.is_infinite() {
            return if double < 0.0 { Self::NegativeInfinity } else { Self::Infinity };
        }
        if double.fract() == 0.0 && double.abs() < 2f64.powi(63) {
            return Self::integer(double as i64);
        }
        // No double has more than 767 significant digits, so this text is exact. Past a decimal's
        // precision, all that matters to the order is whether anything is left.
        let text = format!("{:.766e}", double.abs());
        let (mantissa, exponent) = text.split_once('e').expect("scientific notation has an exponent");
        let mut digits = mantissa.bytes().filter(u8::is_ascii_digit).map(|digit| u128::from(digit - b'0'));
        let head = digits.by_ref().take(decimal::DIGITS as usize).fold(0, |sum, digit| sum * 10 + digit);
        Self::finite(Finite {
            negative: double < 0.0,
            coefficient: head * 10 + u128::from(digits.any(|digit| digit != 0)),
            exponent: exponent.parse::<i32>().expect("an exponent is an integer") - decimal::DIGITS as i32,
        })
    }

    fn finite(finite: Finite) -> Self {
        let count = finite.digits();
        if count == 0 {
            return Self::Zero;
        }
        let digits = finite.coefficient * 10u128.pow(PRECISION - count);
        let magnitude = Magnitude { point: finite.exponent + count as i32, digits };
        if finite.negative { Self::Negative(Reverse(magnitude)) } else { Self::Positive(magnitude) }
    }
}
