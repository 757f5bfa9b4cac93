//! Powers, logarithms and trigonometry, which are computed in doubles.

use std::f64::consts::PI;
use std::ops::RangeBounds;

use super::math::unary;
use super::*;
use crate::arithmetic::{Numeric, Width};

const FINITE: RangeInclusive<f64> = f64::MIN..=f64::MAX;

pub const OPERATORS: &[Operator] = &[
    list("$pow", 2..=2, power),
    list("$exp", 1..=1, |call| within(call, .., f64::exp)),
    list("$ln", 1..=1, |call| logarithm(call, 28766, f64::ln)),
    list("$log10", 1..=1, |call| logarithm(call, 28761, f64::log10)),
    list("$log", 2..=2, logarithm_to_base),
    list("$sin", 1..=1, |call| within(call, FINITE, f64::sin)),
    list("$cos", 1..=1, |call| within(call, FINITE, f64::cos)),
    list("$tan", 1..=1, |call| within(call, FINITE, f64::tan)),
    list("$asin", 1..=1, |call| within(call, -1.0..=1.0, f64::asin)),
    list("$acos", 1..=1, |call| within(call, -1.0..=1.0, f64::acos)),
    list("$atan", 1..=1, |call| within(call, .., f64::atan)),
    list("$sinh", 1..=1, |call| within(call, .., f64::sinh)),
    list("$cosh", 1..=1, |call| within(call, .., f64::cosh)),
    list("$tanh", 1..=1, |call| within(call, .., f64::tanh)),
    list("$asinh", 1..=1, |call| within(call, .., libm::asinh)),
    list("$acosh", 1..=1, |call| within(call, 1.0.., libm::acosh)),
    list("$atanh", 1..=1, |call| within(call, -1.0..=1.0, libm::atanh)),
    list("$atan2", 2..=2, angle),
    list("$degreesToRadians", 1..=1, |call| within(call, .., |degrees| degrees * (PI / 180.0))),
    list("$radiansToDegrees", 1..=1, |call| within(call, .., |radians| radians * (180.0 / PI))),
];

/// A decimal would silently lose half its digits, so it is refused.
fn double(call: &Call<'_>, number: Numeric) -> Result<f64> {
    match number.width() {
        Width::Decimal => {
            Err(Error::not_implemented(format_args!("{} of a decimal; apply $toDouble first", call.name)))
        }
        _ => Ok(number.to_double()),
    }
}

fn within(call: &Call<'_>, domain: impl RangeBounds<f64>, compute: fn(f64) -> f64) -> Evaluated {
    unary(call, |number| match double(call, number)? {
        outside if !outside.is_nan() && !domain.contains(&outside) => {
            fail!(50989, "cannot apply {} to {outside}", call.name)
        }
        inside => Ok(Numeric::Double(compute(inside))),
    })
}

fn logarithm(call: &Call<'_>, code: i32, compute: fn(f64) -> f64) -> Evaluated {
    unary(call, |number| match double(call, number)? {
        number if number <= 0.0 => {
            fail!(code, "{}'s argument must be a positive number, but is {number}", call.name)
        }
        number => Ok(Numeric::Double(compute(number))),
    })
}

/// Both arguments as numbers, or `None` if either is null.
fn pair(call: &Call<'_>, codes: [i32; 2]) -> Result<Option<(Numeric, Numeric)>> {
    let [a, b] = call.first()?;
    if a.is_nullish() || b.is_nullish() {
        return Ok(None);
    }
    let number =
        |datum: &Datum<'_>, code: i32| datum.number().ok_or_else(|| call.needs(code, "numbers", datum));
    Ok(Some((number(&a, codes[0])?, number(&b, codes[1])?)))
}

fn logarithm_to_base(call: &Call<'_>) -> Evaluated {
    let Some((number, base)) = pair(call, [28756, 28757])? else { return Ok(Datum::NULL) };
    let (number, base) = (double(call, number)?, double(call, base)?);
    if number <= 0.0 {
        fail!(28758, "$log's argument must be a positive number, but is {number}");
    } else if base <= 0.0 || base == 1.0 {
        fail!(28759, "$log's base must be a positive number not equal to 1, but is {base}");
    }
    Ok((number.ln() / base.ln()).into())
}

fn angle(call: &Call<'_>) -> Evaluated {
    let Some((y, x)) = pair(call, [51044, 51045])? else { return Ok(Datum::NULL) };
    Ok(double(call, y)?.atan2(double(call, x)?).into())
}

fn power(call: &Call<'_>) -> Evaluated {
    let Some((base, exponent)) = pair(call, [28762, 28763])? else { return Ok(Datum::NULL) };
    if base.is_zero() && exponent.to_double() < 0.0 {
        fail!(28764, "$pow cannot take a base of 0 and a negative exponent");
    }
    let width = base.width().max(exponent.width());
    let exact =
        base.exact().zip(exponent.exact()).filter(|_| width <= Width::Long).and_then(|pair| match pair {
            (base @ (1 | -1), exponent) => Some(if exponent % 2 == 0 { 1 } else { base }),
            (0, 1..) => Some(0),
            (base, exponent) => base.checked_pow(exponent.try_into().ok()?),
        });
    match exact {
        Some(exact) => Ok(Numeric::whole(exact, width).into()),
        None => Ok(double(call, base)?.powf(double(call, exponent)?).into()),
    }
}
