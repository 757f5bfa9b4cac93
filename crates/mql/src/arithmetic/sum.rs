//! The running total behind `$sum` and `$avg`.

use decmathlib_rs::d128::d128;

use super::{Numeric, Width, decimal};

/// Decimals are added as decimals. Other numbers use double-double summation, in which a second double holds the
/// rounding error of the first. That is exact for whole numbers, and gives MongoDB's last digits for the rest.
#[derive(Clone, Debug, Default)]
pub struct Sum {
    width: Width,
    count: i64,
    high: f64,
    low: f64,
    /// The plain sum, which stays meaningful once an infinity has made the other two NaN.
    plain: f64,
    decimals: Option<d128>,
}

impl Sum {
    pub fn add(&mut self, number: Numeric) {
        self.width = self.width.max(number.width());
        self.count += 1;
        match number {
            Numeric::Decimal(number) => self.decimals = Some(self.decimals.unwrap_or(0.into()) + number),
            Numeric::Long(long) => {
                let low = long % (1 << 32);
                self.add_double(low as f64);
                self.add_double((long - low) as f64);
            }
            other => self.add_double(other.to_double()),
        }
    }

    pub fn total(&self) -> Numeric {
        match self.width {
            Width::Decimal => Numeric::Decimal(self.decimal()),
            Width::Double => Numeric::Double(self.double()),
            width => i64::try_from(self.high as i128 + self.low as i128)
                .map_or(Numeric::Double(self.double()), |total| Numeric::whole(total, width)),
        }
    }

    /// The mean in `$group`, which divides the exact total of whole numbers.
    pub fn mean(&self) -> Option<Numeric> {
        match self.total() {
            Numeric::Long(total) => Some(Numeric::Double(total as f64 / self.count as f64)),
            _ => self.mean_of_expression(),
        }
    }

    /// The mean in the expression `$avg`, which ignores the second double.
    pub fn mean_of_expression(&self) -> Option<Numeric> {
        (self.count > 0).then(|| match self.width {
            Width::Decimal => Numeric::Decimal(self.decimal() / d128::from(self.count)),
            _ => Numeric::Double(self.double() / self.count as f64),
        })
    }

    fn add_double(&mut self, double: f64) {
        self.plain += double;
        let addend = double + self.low;
        self.low -= addend - double;
        let sum = self.high + addend;
        let from_high = sum - addend;
        self.low += (self.high - from_high) + (addend - (sum - from_high));
        self.high = sum;
    }

    fn double(&self) -> f64 {
        if self.high.is_nan() { self.plain } else { self.high }
    }

    fn decimal(&self) -> d128 {
        let exact = decimal::from_double_exactly;
        let others =
            if self.high.is_finite() { exact(self.high) + exact(self.low) } else { exact(self.plain) };
        self.decimals.unwrap_or(0.into()) + others
    }
}
