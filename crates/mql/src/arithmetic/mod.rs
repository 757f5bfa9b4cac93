//! Arithmetic over MongoDB's four number types. A result has the widest type among its operands.

pub(crate) mod decimal;
pub(crate) mod parse;
mod sum;
pub(crate) mod transcendental;

use decmathlib_rs::d128::d128;
pub(crate) use sum::Sum;

use crate::raw::{OwnedValue, Value, View};

/// `$inc`: an int32 widens when it must. `None` if an int64 overflows or either is not a number.
pub fn add(a: Value<'_>, b: Value<'_>) -> Option<OwnedValue> {
    Numeric::of(a)?.checked(ArithmeticOp::Add, Numeric::of(b)?).map(OwnedValue::from)
}

/// `$mul`, by the rules of [`add`].
pub fn multiply(a: Value<'_>, b: Value<'_>) -> Option<OwnedValue> {
    Numeric::of(a)?.checked(ArithmeticOp::Multiply, Numeric::of(b)?).map(OwnedValue::from)
}

/// A number that remembers its type, which [`Number`](crate::Number) does not.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Numeric {
    Int(i32),
    Long(i64),
    Double(f64),
    Decimal(d128),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Width {
    #[default]
    Int,
    Long,
    Double,
    Decimal,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum ArithmeticOp {
    Add,
    Subtract,
    Multiply,
}

impl Numeric {
    pub fn of(value: Value<'_>) -> Option<Self> {
        Some(match value.view() {
            View::Int32(int) => Self::Int(int),
            View::Int64(long) => Self::Long(long),
            View::Double(double) => Self::Double(double),
            View::Decimal(bytes) => Self::Decimal(u128::from_le_bytes(bytes).into()),
            _ => return None,
        })
    }

    /// An int32 if that is the width and it fits, otherwise an int64.
    pub fn whole(number: i64, width: Width) -> Self {
        i32::try_from(number).ok().filter(|_| width == Width::Int).map_or(Self::Long(number), Self::Int)
    }

    pub fn width(self) -> Width {
        match self {
            Self::Int(_) => Width::Int,
            Self::Long(_) => Width::Long,
            Self::Double(_) => Width::Double,
            Self::Decimal(_) => Width::Decimal,
        }
    }

    pub fn to_double(self) -> f64 {
        match self {
            Self::Int(int) => int.into(),
            Self::Long(long) => long as f64,
            Self::Double(double) => double,
            Self::Decimal(number) => decimal::to_double(number),
        }
    }

    pub fn to_decimal(self) -> d128 {
        match self {
            Self::Int(int) => int.into(),
            Self::Long(long) => long.into(),
            Self::Double(double) => decimal::from_double(double),
            Self::Decimal(number) => number,
        }
    }

    /// The part before the point, if an int64 holds it.
    pub fn truncated(self) -> Option<i64> {
        match self {
            Self::Int(int) => Some(int.into()),
            Self::Long(long) => Some(long),
            Self::Double(double) => {
                (-(2f64.powi(63))..2f64.powi(63)).contains(&double).then_some(double as i64)
            }
            Self::Decimal(number) => {
                decimal::unless_invalid(|flags| number.convert_to_i64_toward_zero(flags))
            }
        }
    }

    /// The nearest int64. A double's halves go away from zero and a decimal's to even, as in MongoDB.
    pub fn rounded(self) -> Option<i64> {
        match self {
            Self::Double(double) => Self::Double(double.round()).truncated(),
            Self::Decimal(number) => {
                decimal::unless_invalid(|flags| number.convert_to_i64_ties_to_even(flags))
            }
            whole => whole.truncated(),
        }
    }

    /// As MongoDB reads a count: a double is truncated, and a decimal is rounded and clamped.
    pub fn coerced(self) -> Option<i64> {
        match self {
            Self::Decimal(number) if number.is_nan() => Some(i64::MIN),
            Self::Decimal(_) => self.rounded().or(Some(self.to_double() as i64)),
            other => other.truncated(),
        }
    }

    /// The number as an int64, if that loses nothing.
    pub fn exact(self) -> Option<i64> {
        self.truncated().filter(|&whole| match self {
            Self::Double(double) => double.fract() == 0.0,
            Self::Decimal(number) => number == whole.into(),
            _ => true,
        })
    }

    pub fn is_zero(self) -> bool {
        self.exact() == Some(0)
    }

    /// `None` if whole numbers give more than an int64 holds.
    pub fn checked(self, operation: ArithmeticOp, other: Self) -> Option<Self> {
        let width = self.width().max(other.width());
        Some(match width {
            Width::Int | Width::Long => {
                let (a, b) = (self.truncated()?, other.truncated()?);
                let result = match operation {
                    ArithmeticOp::Add => a.checked_add(b),
                    ArithmeticOp::Subtract => a.checked_sub(b),
                    ArithmeticOp::Multiply => a.checked_mul(b),
                };
                Self::whole(result?, width)
            }
            Width::Double => Self::Double(operation.apply(self.to_double(), other.to_double())),
            Width::Decimal => Self::Decimal(operation.apply(self.to_decimal(), other.to_decimal())),
        })
    }

    /// A double, unless either is a decimal.
    pub fn over(self, divisor: Self) -> Self {
        match self.width().max(divisor.width()) {
            Width::Decimal => Self::Decimal(self.to_decimal() / divisor.to_decimal()),
            _ => Self::Double(self.to_double() / divisor.to_double()),
        }
    }

    /// As expressions compute: what an int64 cannot hold becomes a double.
    pub fn widening(self, operation: ArithmeticOp, other: Self) -> Self {
        self.checked(operation, other)
            .unwrap_or_else(|| Self::Double(operation.apply(self.to_double(), other.to_double())))
    }
}

impl ArithmeticOp {
    fn apply<T>(self, a: T, b: T) -> T
    where
        T: std::ops::Add<Output = T> + std::ops::Sub<Output = T> + std::ops::Mul<Output = T>,
    {
        match self {
            Self::Add => a + b,
            Self::Subtract => a - b,
            Self::Multiply => a * b,
        }
    }
}

impl From<Numeric> for OwnedValue {
    fn from(number: Numeric) -> Self {
        match number {
            Numeric::Int(int) => int.into(),
            Numeric::Long(long) => long.into(),
            Numeric::Double(double) => double.into(),
            Numeric::Decimal(number) => Self::decimal(decimal::to_bytes(number)),
        }
    }
}
