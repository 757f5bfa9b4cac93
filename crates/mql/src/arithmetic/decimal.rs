//! Conversions to and from `decmathlib`, a port of the decimal library that MongoDB uses.

use std::hash::{Hash, Hasher};

use decmathlib_rs::d128::{StatusFlags, d128};

use crate::decimal::{Decimal, Finite};

/// The library exposes a number's bits only through `Hash`. Going through text is no option: printing a negative
/// exponent panics wherever overflow is checked.
pub fn to_bytes(number: d128) -> [u8; 16] {
    struct Words(u128);
    impl Hasher for Words {
        fn write_u64(&mut self, word: u64) {
            self.0 = self.0 >> 64 | u128::from(word) << 64;
        }
        fn write(&mut self, _: &[u8]) {
            unreachable!("a decimal hashes as two words, the low one first")
        }
        fn finish(&self) -> u64 {
            self.0 as u64
        }
    }
    let mut words = Words(0);
    number.hash(&mut words);
    words.0.to_le_bytes()
}

/// Rounds to 15 significant digits, as MongoDB does: 2.5 becomes 2.50000000000000.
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
    let magnitude = match Decimal::from_bytes(to_bytes(number)) {
        Decimal::NaN => return f64::NAN,
        Decimal::Infinite { .. } => f64::INFINITY,
        Decimal::Finite(Finite { coefficient, exponent, .. }) => {
            format!("{coefficient}e{exponent}").parse().expect("digits and an exponent")
        }
    };
    if number.is_sign_minus() { -magnitude } else { magnitude }
}

/// The result of an operation, or `None` if it raises the invalid flag.
pub fn unless_invalid<T>(operation: impl FnOnce(&mut u32) -> T) -> Option<T> {
    let mut flags = 0;
    let result = operation(&mut flags);
    (flags & StatusFlags::BID_INVALID_EXCEPTION == 0).then_some(result)
}
