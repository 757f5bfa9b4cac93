//! Powers, logarithms and trigonometry, which are computed in doubles unless an argument is a decimal.

use std::f64::consts::PI;
use std::ops::RangeBounds;

use decmathlib_rs::d128::d128;
use dfp_number_sys::bid128_000 as intel;

use super::math::unary;
use super::*;
use crate::arithmetic::transcendental::{self, Function, pi};
use crate::arithmetic::{Numeric, Width};

const FINITE: RangeInclusive<f64> = f64::MIN..=f64::MAX;

pub const OPERATORS: &[Operator] = &[
    list("$pow", 2..=2, power),
    list("$exp", 1..=1, |call| within(call, .., f64::exp, intel::bid128_exp)),
    list("$ln", 1..=1, |call| logarithm(call, 28766, f64::ln, intel::bid128_log)),
    list("$log10", 1..=1, |call| logarithm(call, 28761, f64::log10, intel::bid128_log10)),
    list("$log", 2..=2, logarithm_to_base),
    list("$sin", 1..=1, |call| within(call, FINITE, f64::sin, intel::bid128_sin)),
    list("$cos", 1..=1, |call| within(call, FINITE, f64::cos, intel::bid128_cos)),
    list("$tan", 1..=1, |call| within(call, FINITE, f64::tan, intel::bid128_tan)),
    list("$asin", 1..=1, |call| within(call, -1.0..=1.0, f64::asin, intel::bid128_asin)),
    list("$acos", 1..=1, |call| within(call, -1.0..=1.0, f64::acos, intel::bid128_acos)),
    list("$atan", 1..=1, |call| within(call, .., f64::atan, intel::bid128_atan)),
    list("$sinh", 1..=1, |call| within(call, .., f64::sinh, intel::bid128_sinh)),
    list("$cosh", 1..=1, |call| within(call, .., f64::cosh, intel::bid128_cosh)),
    list("$tanh", 1..=1, |call| within(call, .., f64::tanh, intel::bid128_tanh)),
    list("$asinh", 1..=1, |call| {
        within(call, .., |x| inverse_hyperbolic(x, 1.0, libm::asinh), intel::bid128_asinh)
    }),
    list("$acosh", 1..=1, |call| {
        within(call, 1.0.., |x| inverse_hyperbolic(x, -1.0, libm::acosh), intel::bid128_acosh)
    }),
    list("$atanh", 1..=1, |call| within(call, -1.0..=1.0, libm::atanh, intel::bid128_atanh)),
    list("$atan2", 2..=2, angle),
    list("$degreesToRadians", 1..=1, |call| scaled(call, PI / 180.0, pi() / d128::from(180))),
    list("$radiansToDegrees", 1..=1, |call| scaled(call, 180.0 / PI, d128::from(180) / pi())),
];

/// `libm` turns to an approximation at 2²⁶, and glibc, which MongoDB uses, only at 2²⁸.
fn inverse_hyperbolic(x: f64, one: f64, usual: fn(f64) -> f64) -> f64 {
    match x.abs() {
        size @ 67_108_864.0..268_435_456.0 => {
            (2.0 * size + one / (size + (size * size + one).sqrt())).ln().copysign(x)
        }
        _ => usual(x),
    }
}

fn computed(number: Numeric, of_double: fn(f64) -> f64, of_decimal: Function) -> Numeric {
    match number {
        Numeric::Decimal(decimal) => Numeric::Decimal(transcendental::apply(of_decimal, decimal)),
        other => Numeric::Double(of_double(other.to_double())),
    }
}

/// A double on the same side of -1, 0, 1 and the infinities. The nearest one need not be.
fn stand_in(number: Numeric) -> f64 {
    match number {
        Numeric::Decimal(decimal) if !decimal.is_nan() && !decimal.is_infinite() => {
            let side =
                |edge: i32| decimal.partial_cmp(&edge.into()).map_or(0.0, |side| f64::from(side as i8));
            (side(-1) + side(0) + side(1)) / 2.0
        }
        other => other.to_double(),
    }
}

fn within(
    call: &Call<'_>,
    domain: impl RangeBounds<f64>,
    of_double: fn(f64) -> f64,
    of_decimal: Function,
) -> Evaluated {
    unary(call, |number| match stand_in(number) {
        nan if nan.is_nan() => Ok(number),
        outside if !domain.contains(&outside) => {
            fail!(50989, "cannot apply {} to {}", call.name, number.to_double())
        }
        _ => Ok(computed(number, of_double, of_decimal)),
    })
}

fn scaled(call: &Call<'_>, as_double: f64, as_decimal: d128) -> Evaluated {
    unary(call, |number| match number {
        Numeric::Decimal(decimal) => Ok(Numeric::Decimal(decimal * as_decimal)),
        other => Ok(Numeric::Double(other.to_double() * as_double)),
    })
}

/// That of a decimal NaN is a double, as in MongoDB.
fn logarithm(call: &Call<'_>, code: i32, of_double: fn(f64) -> f64, of_decimal: Function) -> Evaluated {
    unary(call, |number| match stand_in(number) {
        nan if nan.is_nan() => Ok(Numeric::Double(nan)),
        ..=0.0 => {
            fail!(code, "{}'s argument must be a positive number, but is {}", call.name, number.to_double())
        }
        _ => Ok(computed(number, of_double, of_decimal)),
    })
}

fn has_decimal(a: Numeric, b: Numeric) -> bool {
    a.width().max(b.width()) == Width::Decimal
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
    if has_decimal(number, base) && stand_in(number) > 0.0 && stand_in(base) > 0.0 && stand_in(base) != 1.0 {
        return Ok(Numeric::Decimal(transcendental::logarithm(number.to_decimal(), base.to_decimal())).into());
    }
    let (number, base) = (number.to_double(), base.to_double());
    if number <= 0.0 {
        fail!(28758, "$log's argument must be a positive number, but is {number}");
    } else if base <= 0.0 || base == 1.0 {
        fail!(28759, "$log's base must be a positive number not equal to 1, but is {base}");
    }
    Ok((number.ln() / base.ln()).into())
}

fn angle(call: &Call<'_>) -> Evaluated {
    let Some((y, x)) = pair(call, [51044, 51045])? else { return Ok(Datum::NULL) };
    Ok(match has_decimal(y, x) {
        true => Numeric::Decimal(transcendental::apply_to_pair(
            intel::bid128_atan2,
            y.to_decimal(),
            x.to_decimal(),
        ))
        .into(),
        false => y.to_double().atan2(x.to_double()).into(),
    })
}

fn power(call: &Call<'_>) -> Evaluated {
    let Some((base, exponent)) = pair(call, [28762, 28763])? else { return Ok(Datum::NULL) };
    // MongoDB goes by the sign of a decimal, even of a zero.
    let is_negative = if has_decimal(base, exponent) {
        exponent.to_decimal().is_sign_minus()
    } else {
        exponent.to_double() < 0.0
    };
    if base.is_zero() && is_negative {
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
        None if width == Width::Decimal => {
            Ok(Numeric::Decimal(transcendental::power(base.to_decimal(), exponent.to_decimal())).into())
        }
        None => Ok(base.to_double().powf(exponent.to_double()).into()),
    }
}
