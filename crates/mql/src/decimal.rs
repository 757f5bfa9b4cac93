//! Decimal128 taken apart and put together again. The `bson` crate offers only its text.

pub(crate) const EXPONENT_BIAS: i32 = 6176;
pub(crate) const MAX_EXPONENT: i32 = 6111;
const COEFFICIENT_BITS: u32 = 113;

/// How many digits a coefficient can have.
pub const DIGITS: u32 = 34;

/// The meaning of a Decimal128's bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decimal {
    NaN,
    Infinite { negative: bool },
    Finite(Finite),
}

/// `coefficient` × 10^`exponent`. 1.5 and 1.50 differ here, though they are the same number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Finite {
    pub negative: bool,
    pub coefficient: u128,
    pub exponent: i32,
}

impl Decimal {
    pub fn from_bytes(bytes: [u8; 16]) -> Self {
        let bits = u128::from_le_bytes(bytes);
        let negative = bits >> 127 == 1;
        let exponent_at = |shift: u32| ((bits >> shift) & 0x3FFF) as i32 - EXPONENT_BIAS;
        // IEEE 754 reads a coefficient of more than 34 digits as zero.
        let (coefficient, exponent) = match (bits >> 122) & 0b11111 {
            0b11111 => return Self::NaN,
            0b11110 => return Self::Infinite { negative },
            0b11000.. => (0, exponent_at(COEFFICIENT_BITS - 2)),
            _ => (bits & ((1 << COEFFICIENT_BITS) - 1), exponent_at(COEFFICIENT_BITS)),
        };
        let coefficient = if coefficient < 10u128.pow(DIGITS) { coefficient } else { 0 };
        Self::Finite(Finite { negative, coefficient, exponent })
    }
}

impl Finite {
    /// The canonical bits, if a Decimal128 can hold this coefficient and exponent.
    pub fn to_bytes(self) -> Option<[u8; 16]> {
        let fits =
            self.coefficient < 10u128.pow(DIGITS) && (-EXPONENT_BIAS..=MAX_EXPONENT).contains(&self.exponent);
        fits.then(|| {
            let biased = u128::from((self.exponent + EXPONENT_BIAS).unsigned_abs());
            (u128::from(self.negative) << 127 | biased << COEFFICIENT_BITS | self.coefficient).to_le_bytes()
        })
    }

    /// The same number with the given exponent, if no digit is lost.
    pub fn with_exponent(self, exponent: i32) -> Option<Self> {
        if self.coefficient == 0 {
            return Some(Self { exponent, ..self });
        }
        let scale = 10u128.checked_pow(self.exponent.abs_diff(exponent))?;
        let coefficient = if exponent <= self.exponent {
            self.coefficient.checked_mul(scale)?
        } else {
            self.coefficient.is_multiple_of(scale).then(|| self.coefficient / scale)?
        };
        Some(Self { coefficient, exponent, ..self })
    }

    /// How many digits the coefficient has; none for zero.
    pub fn digits(self) -> u32 {
        self.coefficient.checked_ilog10().map_or(0, |log| log + 1)
    }
}
