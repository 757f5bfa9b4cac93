//! Arithmetic that is exact, or rounds as IEEE 754 says.

use decmathlib_rs::d128::{RoundingMode, d128};

use super::*;
use crate::arithmetic::Numeric::{self, Decimal, Double, Int, Long};
use crate::arithmetic::{ArithmeticOp, Width, decimal};
use crate::raw::{OwnedValue, View};

pub const OPERATORS: &[Operator] = &[
    list("$add", ANY, add),
    list("$subtract", 2..=2, subtract),
    list("$multiply", ANY, multiply),
    list("$divide", 2..=2, divide),
    list("$mod", 2..=2, remainder),
    list("$abs", 1..=1, |call| unary(call, absolute)),
    list("$ceil", 1..=1, |call| unary(call, |number| Ok(whole(number, f64::ceil, RoundingMode::Upward)))),
    list("$floor", 1..=1, |call| unary(call, |number| Ok(whole(number, f64::floor, RoundingMode::Downward)))),
    list("$round", 1..=2, |call| round(call, RoundingMode::NearestEven)),
    list("$trunc", 1..=2, |call| round(call, RoundingMode::TowardZero)),
    list("$sqrt", 1..=1, |call| unary(call, square_root)),
    own("$bitAnd", parse_commutative, |call| bitwise(call, -1, |a, b| a & b)),
    own("$bitOr", parse_commutative, |call| bitwise(call, 0, |a, b| a | b)),
    own("$bitXor", parse_commutative, |call| bitwise(call, 0, |a, b| a ^ b)),
    list("$bitNot", 1..=1, |call| unary(call, complement)),
    deferred("$rand", parse_rand, |call| Ok(call.context().random_fraction().into())),
];

pub fn unary(call: &Call<'_>, compute: impl Fn(Numeric) -> Result<Numeric>) -> Evaluated {
    let argument = call.argument(0)?;
    null_if_nullish!(argument);
    compute(argument.number().ok_or_else(|| call.needs(28765, "a number", &argument))?).map(Datum::from)
}

/// A total that left int32's range on the way, and came back, is an int32.
fn narrowed(total: Numeric, widest: Width) -> Datum<'static> {
    if let Long(long) = total { Numeric::whole(long, widest) } else { total }.into()
}

fn shifted(date: i64, millis: Option<i64>) -> Result<i64> {
    millis.and_then(|millis| date.checked_add(millis)).ok_or_else(date_overflow)
}

fn date_overflow() -> Error {
    Error::new(Code::Overflow, "date overflow")
}

fn add(call: &Call<'_>) -> Evaluated {
    let (mut total, mut widest, mut date) = (Int(0), Width::Int, None);
    for operand in call.each() {
        let operand = operand?;
        null_if_nullish!(operand);
        match (operand.view(), operand.number(), date) {
            (View::Date(_), _, Some(_)) => fail!(16612, "only one date allowed in an $add expression"),
            (View::Date(millis), _, None) => date = Some(shifted(millis, total.rounded())?),
            (_, Some(number), Some(millis)) => date = Some(shifted(millis, number.rounded())?),
            (_, Some(number), None) => {
                (total, widest) = (total.widening(ArithmeticOp::Add, number), widest.max(number.width()));
            }
            _ => return Err(call.needs(Code::TypeMismatch, "numbers or a date", &operand)),
        }
    }
    Ok(date.map_or_else(|| narrowed(total, widest), |millis| OwnedValue::date(millis).into()))
}

fn subtract(call: &Call<'_>) -> Evaluated {
    let [a, b] = call.first()?;
    null_if_nullish!(a, b);
    Ok(match (a.view(), b.view(), a.number(), b.number()) {
        (_, _, Some(a), Some(b)) => a.widening(ArithmeticOp::Subtract, b).into(),
        (View::Date(a), View::Date(b), ..) => a.wrapping_sub(b).into(),
        (View::Date(date), _, _, Some(millis)) => OwnedValue::date(
            millis.rounded().and_then(|millis| date.checked_sub(millis)).ok_or_else(date_overflow)?,
        )
        .into(),
        _ => fail!(Code::TypeMismatch, "can't $subtract {} from {}", b.type_name(), a.type_name()),
    })
}

fn multiply(call: &Call<'_>) -> Evaluated {
    let (mut product, mut widest, mut approximate) = (Int(1), Width::Int, 1.0);
    for operand in call.each() {
        let operand = operand?;
        null_if_nullish!(operand);
        let number = operand.number().ok_or_else(|| call.needs(Code::TypeMismatch, "numbers", &operand))?;
        widest = widest.max(number.width());
        // MongoDB also keeps the product as a double, and uses that if the exact product overflows.
        approximate *= number.to_double();
        product = match product.widening(ArithmeticOp::Multiply, number) {
            Double(_) => Double(approximate),
            exact => exact,
        };
    }
    Ok(narrowed(product, widest))
}

fn divide(call: &Call<'_>) -> Evaluated {
    let [a, b] = call.first()?;
    null_if_nullish!(a, b);
    let (Some(dividend), Some(divisor)) = (a.number(), b.number()) else {
        fail!(
            Code::TypeMismatch,
            "$divide only supports numeric types, not {} and {}",
            a.type_name(),
            b.type_name()
        );
    };
    if divisor.is_zero() {
        fail!(Code::BadValue, "can't $divide by zero");
    }
    Ok(match dividend.width().max(divisor.width()) {
        Width::Decimal => Decimal(dividend.to_decimal() / divisor.to_decimal()).into(),
        _ => (dividend.to_double() / divisor.to_double()).into(),
    })
}

fn remainder(call: &Call<'_>) -> Evaluated {
    let [a, b] = call.first()?;
    null_if_nullish!(a, b);
    let (Some(dividend), Some(divisor)) = (a.number(), b.number()) else {
        fail!(16611, "$mod only supports numeric types, not {} and {}", a.type_name(), b.type_name());
    };
    let width = dividend.width().max(divisor.width());
    if divisor.is_zero() {
        fail!(if width == Width::Decimal { 5733415 } else { 16610 }, "can't $mod by zero");
    }
    Ok(match (width, dividend.exact().zip(divisor.exact())) {
        (Width::Decimal, _) => Decimal(dividend.to_decimal().fmod(&divisor.to_decimal(), &mut 0)).into(),
        (Width::Int | Width::Long, Some((a, b))) => Numeric::whole(a.wrapping_rem(b), width).into(),
        _ => (dividend.to_double() % divisor.to_double()).into(),
    })
}

fn absolute(number: Numeric) -> Result<Numeric> {
    Ok(match number {
        Int(int) => Numeric::whole(i64::from(int).abs(), Width::Int),
        Long(i64::MIN) => fail!(28680, "can't take $abs of long long min"),
        Long(long) => Long(long.abs()),
        Double(double) => Double(double.abs()),
        Decimal(number) => Decimal(number.abs()),
    })
}

fn whole(number: Numeric, of_double: fn(f64) -> f64, mode: RoundingMode) -> Numeric {
    match number {
        Double(double) => Double(of_double(double)),
        Decimal(number) => Decimal(d128::quantize(&number, &0.into(), Some(mode), &mut 0)),
        whole => whole,
    }
}

fn round(call: &Call<'_>, mode: RoundingMode) -> Evaluated {
    let argument = call.argument(0)?;
    null_if_nullish!(argument);
    let number = argument.number().ok_or_else(|| call.needs(51081, "a number", &argument))?;
    let place = call.optional(1)?.unwrap_or(0.into());
    null_if_nullish!(place);
    let place = match (place.number().map(Numeric::coerced), place.int()) {
        (_, Some(place @ -20..=100)) => place,
        (None, _) => return Err(call.needs(16004, "a number of places", &place)),
        (Some(None), _) => {
            return Err(call.needs(31109, "a number of places", &place));
        }
        (_, None) => return Err(call.needs(51082, "a whole number of places", &place)),
        _ => return Err(call.needs(51083, "from -20 to 100 places", &place)),
    };
    let quantum = d128::from(format!("1E{}", -place).as_str());
    // Quantizing fails if the number is too large to have a digit at that place, and then there is nothing to
    // round.
    let rounded = |exact: d128| {
        Some(d128::quantize(&exact, &quantum, Some(mode), &mut 0)).filter(|rounded| !rounded.is_nan())
    };
    Ok(match number {
        // Adding a zero with that exponent pads the number with as many trailing zeros as fit.
        Decimal(exact) => Decimal(rounded(exact).unwrap_or_else(|| exact + quantum * d128::from(0))),
        Double(double) => {
            rounded(decimal::from_double_exactly(double)).map(decimal::to_double).map_or(number, Double)
        }
        _ if place >= 0 => number,
        _ => match rounded(number.to_decimal()).and_then(|rounded| Decimal(rounded).exact()) {
            Some(rounded) => Numeric::whole(rounded, number.width()),
            None => fail!(51080, "{} gives a number that an int64 cannot hold", call.name),
        },
    }
    .into())
}

fn square_root(number: Numeric) -> Result<Numeric> {
    Ok(match number {
        Decimal(number) if number.is_nan() || number >= 0.into() => Decimal(number.square_root(None, &mut 0)),
        _ if number.width() == Width::Decimal || number.to_double() < 0.0 => {
            fail!(28714, "$sqrt's argument must be greater than or equal to 0")
        }
        _ => Double(number.to_double().sqrt()),
    })
}

fn bitwise(call: &Call<'_>, mut bits: i64, combine: fn(i64, i64) -> i64) -> Evaluated {
    let mut widest = Width::Int;
    for operand in call.each() {
        let operand = operand?;
        null_if_nullish!(operand);
        (bits, widest) = match operand.number() {
            Some(Int(int)) => (combine(bits, int.into()), widest),
            Some(Long(long)) => (combine(bits, long), Width::Long),
            _ => return Err(call.needs(Code::TypeMismatch, "ints or longs", &operand)),
        };
    }
    Ok(Numeric::whole(bits, widest).into())
}

fn complement(number: Numeric) -> Result<Numeric> {
    match number {
        Int(int) => Ok(Int(!int)),
        Long(long) => Ok(Long(!long)),
        _ => fail!(Code::TypeMismatch, "$bitNot only supports int and long"),
    }
}

fn parse_rand(_: &mut Parser<'_>, _: &str, argument: Value<'_>) -> Result<Vec<Node>> {
    match argument.as_document().or(argument.as_array()) {
        Some(arguments) if arguments.is_empty() => Ok(Vec::new()),
        Some(_) => fail!(3040501, "$rand does not accept arguments"),
        None => fail!(10065, "$rand takes an empty object"),
    }
}
