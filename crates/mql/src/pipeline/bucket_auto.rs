//! `$bucketAuto`: so many ranges of a value, with about as many documents in each. It holds its input in memory.

use std::sync::Arc;

use super::shorthand::is_computed;
use super::{Documents, Group, MemoryReservation};
use crate::arithmetic::{ArithmeticOp, Numeric, Width};
use crate::expression::{Datum, NamedArguments, OPTIONAL, Result, fail};
use crate::order::compare;
use crate::raw::{Builder, OwnedValue, Value};
use crate::{Code, Expression, Scope, work};

#[derive(Debug)]
pub struct BucketAuto {
    buckets: usize,
    key: Expression,
    fields: Group,
    granularity: Option<Granularity>,
}

#[derive(Debug)]
enum Granularity {
    PowersOfTwo,
    /// Preferred numbers of one decade.
    Series(Vec<f64>),
}

impl BucketAuto {
    pub(super) fn parse(argument: Value<'_>, scope: &Scope) -> Result<Self> {
        #[rustfmt::skip]
        const OPTIONS: NamedArguments = NamedArguments::new(40240, 40245, &[
            ("groupBy", 40246), ("buckets", 40246), ("output", OPTIONAL), ("granularity", OPTIONAL),
        ]);
        let given = OPTIONS.read("$bucketAuto", argument)?;
        let Some(key) = given[0].filter(|key| is_computed(*key)) else {
            fail!(
                40239,
                "The $bucketAuto 'groupBy' field must be defined as a $-prefixed path or an expression"
            )
        };
        let buckets = match (Datum::from(given[1]).number(), Datum::from(given[1]).int()) {
            (None, _) => fail!(40241, "The $bucketAuto 'buckets' field must be a numeric value"),
            (_, None) => {
                fail!(40242, "The $bucketAuto 'buckets' field must be representable as a 32-bit integer")
            }
            (_, Some(..=0)) => fail!(40243, "The $bucketAuto 'buckets' field must be greater than 0"),
            (_, Some(buckets)) => buckets as usize,
        };
        let mut fields = Builder::new().with("_id", Value::NULL);
        match given[2].map(Value::as_document) {
            Some(None) => fail!(40244, "The $bucketAuto 'output' field must be an object"),
            Some(Some(output)) if !output.is_empty() => fields.extend(output),
            _ => fields = fields.with("count", Builder::new().with("$sum", 1).finish()),
        }
        let granularity = given[3].map(|name| match name.as_str() {
            None => fail!(40261, "The $bucketAuto 'granularity' field must be a string"),
            Some(name) if let Some(granularity) = Granularity::named(name) => Ok(granularity),
            Some(name) => fail!(40257, "Unknown rounding granularity '{name:.50}'"),
        });
        let (key, fields) = (Expression::parse(key, scope)?, Group::parse(fields.finish().as_doc(), scope)?);
        Ok(Self { buckets, key, fields, granularity: granularity.transpose()? })
    }

    pub(super) async fn run(
        self: Arc<Self>,
        input: Documents,
        mut held: MemoryReservation,
    ) -> Result<Documents> {
        let documents = held.collect(input).await?;
        let key = |doc: &crate::raw::DocBuf| Ok(OwnedValue::from(self.key.evaluate(doc.as_doc())?.or_null()));
        let keys = documents.iter().map(key).collect::<Result<Vec<_>>>()?;
        let order =
            |a: &OwnedValue, b: &OwnedValue| compare(a.as_value(), b.as_value(), self.fields.collation());
        let mut rows = Vec::from_iter(keys.iter().zip(&documents));
        work::sort_by(&mut rows, &|a, b| order(a.0, b.0))?;

        let size = ((rows.len() as f64 / self.buckets as f64).round() as usize).max(1);
        let (mut buckets, mut rest, mut last_max) = (Vec::new(), &rows[..], None::<OwnedValue>);
        while let Some((first, _)) = rest.first() {
            let mut taken = if buckets.len() + 1 == self.buckets { rest.len() } else { size.min(rest.len()) };
            let greatest = rest[taken - 1].0;
            let (min, max) = match &self.granularity {
                None => {
                    taken = rest.partition_point(|row| order(row.0, greatest).is_le());
                    (OwnedValue::clone(first), rest.get(taken).map_or(greatest, |next| next.0).clone())
                }
                Some(granularity) => {
                    let min = last_max.take().map_or_else(|| granularity.round(first, false), Ok)?;
                    let mut max = granularity.round(greatest, true)?;
                    taken = rest.partition_point(|row| order(row.0, &max).is_lt()).max(taken);
                    // Zero has no next number of a series.
                    if let Some((next, _)) =
                        rest.get(taken).filter(|_| Datum::from(max.as_value()).int() == Some(0))
                    {
                        max = granularity.round(next, false)?;
                    }
                    (min, last_max.insert(max).clone())
                }
            };
            let mut accumulators = self.fields.start(Value::NULL)?;
            rest[..taken].iter().try_for_each(|(_, doc)| self.fields.add(doc.as_doc(), &mut accumulators))?;
            let range = Builder::new().with("min", min).with("max", max).finish();
            buckets.push(self.fields.finish(range.into(), accumulators)?);
            rest = &rest[taken..];
        }
        Ok(held.release(buckets))
    }
}

impl Granularity {
    /// The Renard series of ISO 3, and the E series of IEC 60063.
    fn named(name: &str) -> Option<Self> {
        #[rustfmt::skip]
        const R80: [u16; 80] = [
            100, 103, 106, 109, 112, 115, 118, 122, 125, 128, 132, 136, 140, 145, 150, 155, 160, 165, 170, 175, 180, 185, 190,
            195, 200, 206, 212, 218, 224, 230, 236, 243, 250, 258, 265, 272, 280, 290, 300, 307, 315, 325, 335, 345, 355, 365,
            375, 387, 400, 412, 425, 437, 450, 462, 475, 487, 500, 515, 530, 545, 560, 580, 600, 615, 630, 650, 670, 690, 710,
            730, 750, 775, 800, 825, 850, 875, 900, 925, 950, 975,
        ];
        const E24: [u16; 24] =
            [10, 11, 12, 13, 15, 16, 18, 20, 22, 24, 27, 30, 33, 36, 39, 43, 47, 51, 56, 62, 68, 75, 82, 91];
        let every = |all: &[u16], count: usize| {
            all.iter().step_by(all.len() / count).copied().map(f64::from).collect()
        };
        // The standard departs from the formula in one place.
        let by_formula = |count: u32| {
            let number = |step: u32| (100.0 * 10_f64.powf(f64::from(step) / f64::from(count))).round();
            (0..count).map(number).map(|number| if number == 919.0 { 920.0 } else { number }).collect()
        };
        Some(Self::Series(match name {
            "POWERSOF2" => return Some(Self::PowersOfTwo),
            "1-2-5" => vec![10.0, 20.0, 50.0],
            "R5" => vec![10.0, 16.0, 25.0, 40.0, 63.0],
            "R10" | "R20" | "R40" | "R80" => every(&R80, name[1..].parse().ok()?),
            "E6" | "E12" | "E24" => every(&E24, name[1..].parse().ok()?),
            "E48" | "E96" | "E192" => by_formula(name[1..].parse().ok()?),
            _ => return None,
        }))
    }

    /// The nearest of its numbers that is greater, or less.
    fn round(&self, value: &OwnedValue, is_up: bool) -> Result<OwnedValue> {
        let Some(number) = Numeric::of(value.as_value()) else {
            fail!(40258, "a 'granularity' needs numbers")
        };
        let magnitude = match number.to_double() {
            magnitude if magnitude.is_nan() => fail!(40259, "a 'granularity' cannot round NaN"),
            ..0.0 => fail!(40260, "a 'granularity' needs numbers that are not negative"),
            magnitude if !magnitude.is_normal() => return Ok(value.clone()),
            magnitude => magnitude,
        };
        let series = match self {
            Self::Series(series) => series,
            Self::PowersOfTwo => {
                let exponent =
                    if is_up { magnitude.log2().floor() + 1.0 } else { magnitude.log2().ceil() - 1.0 };
                let power = Numeric::Double(exponent.exp2());
                return Ok(match (number.width(), power.exact()) {
                    (Width::Decimal, _) => {
                        Numeric::Decimal(power.exact().map_or(power, Numeric::Long).to_decimal())
                    }
                    (Width::Int | Width::Long, Some(whole)) => Numeric::whole(whole, Width::Int),
                    _ => power,
                }
                .into());
            }
        };
        let (ten, is_decimal) = (Numeric::Double(10.0), number.width() == Width::Decimal);
        let mut scale = if is_decimal { Numeric::Decimal(1.into()) } else { Numeric::Double(1.0) };
        let scaled =
            |number: f64, scale: Numeric| Numeric::Double(number).widening(ArithmeticOp::Multiply, scale);
        while scaled(series[0], scale).to_double() < magnitude {
            scale = scale.widening(ArithmeticOp::Multiply, ten);
        }
        while scaled(series[0], scale).to_double() >= magnitude {
            scale = scale.over(ten);
        }
        let next = scale.widening(ArithmeticOp::Multiply, ten);
        let mut near = [scale, next]
            .into_iter()
            .flat_map(|scale| series.iter().map(move |number| scaled(*number, scale)));
        let found = match is_up {
            true => near.find(|bound| bound.to_double() > magnitude),
            false => near.rfind(|bound| bound.to_double() < magnitude),
        };
        found
            .map(OwnedValue::from)
            .ok_or_else(|| crate::Error::new(Code::Overflow, "no number of the series is near"))
    }
}
