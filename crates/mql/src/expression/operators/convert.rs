//! Types, and conversions between them.

use std::borrow::Cow;

use super::binary::{self, Format};
use super::date::{self, Zone};
use super::*;
use crate::arithmetic::{Numeric, parse};
use crate::raw::{Kind, OwnedValue, View};

const CONVERT: NamedArguments = NamedArguments::new(
    9,
    9,
    &[("input", 9), ("to", 9), ("onError", OPTIONAL), ("onNull", OPTIONAL), ("format", OPTIONAL)],
);

pub const OPERATORS: &[Operator] = &[
    list("$type", 1..=1, |call| Ok(call.argument(0)?.type_name().into())),
    list("$isNumber", 1..=1, |call| Ok(call.argument(0)?.number().is_some().into())),
    named("$convert", CONVERT, convert),
    own("$toBool", parse_one, |call| to(call, Kind::Bool)),
    own("$toDate", parse_one, |call| to(call, Kind::Date)),
    own("$toDecimal", parse_one, |call| to(call, Kind::Decimal)),
    own("$toDouble", parse_one, |call| to(call, Kind::Double)),
    own("$toInt", parse_one, |call| to(call, Kind::Int32)),
    own("$toLong", parse_one, |call| to(call, Kind::Int64)),
    own("$toObjectId", parse_one, |call| to(call, Kind::ObjectId)),
    own("$toString", parse_one, |call| to(call, Kind::String)),
    own("$toUUID", parse_one, |call| {
        let input = call.argument(0)?;
        null_if_nullish!(input);
        binary::from(&input, binary::UUID, Some(Format::Uuid))
    }),
    list("$tsSecond", 1..=1, |call| timestamp_part(call, 5687301, |bits| bits >> 32)),
    list("$tsIncrement", 1..=1, |call| timestamp_part(call, 5687302, |bits| bits & 0xffff_ffff)),
];

fn timestamp_part(call: &Call<'_>, code: i32, part: fn(u64) -> u64) -> Evaluated {
    let input = call.argument(0)?;
    null_if_nullish!(input);
    let View::Timestamp(bits) = input.view() else { return Err(call.needs(code, "a timestamp", &input)) };
    Ok(part(bits).cast_signed().into())
}

fn parse_one(parser: &mut Parser<'_>, name: &str, argument: Value<'_>) -> Result<Vec<Node>> {
    let operands = parser.list(argument)?;
    if operands.len() != 1 {
        fail!(50723, "{name} requires a single argument, got {}", operands.len());
    }
    Ok(operands)
}

fn to(call: &Call<'_>, kind: Kind) -> Evaluated {
    let input = call.argument(0)?;
    null_if_nullish!(input);
    match input.view() {
        View::Binary { subtype, data } if kind == Kind::String => {
            binary::to_text(subtype, data, Some(Format::Auto))
        }
        _ => converted(&input, kind),
    }
}

fn convert(call: &Call<'_>) -> Evaluated {
    let (target, input) = (call.argument(1)?, call.argument(0)?);
    let kind = (!target.is_nullish()).then(|| target_kind(call, &target)).transpose()?;
    if input.is_nullish() {
        return Ok(call.optional(3)?.map_or(Datum::NULL, Datum::into_owned));
    }
    let outcome = match kind {
        None => Ok(Datum::NULL),
        Some(None) => {
            Err(Error::new(Code::ConversionFailure, "nothing converts to missing, and there is no onError"))
        }
        Some(Some(kind)) => match (kind, input.view(), Format::named(call.optional(4)?)?) {
            (Kind::Binary, _, format) => binary::from(&input, binary::subtype(&target)?, format),
            (Kind::String, View::Binary { subtype, data }, format) => binary::to_text(subtype, data, format),
            _ => converted(&input, kind),
        },
    };
    call.or_on_error(2, outcome)
}

/// `None` for type 0, `missing`, which MongoDB knows by name though no value has it.
fn target_kind(call: &Call<'_>, target: &Datum<'_>) -> Result<Option<Kind>> {
    if let Some(described) = target.document().and_then(|target| target.get("type")) {
        return target_kind(call, &described.into());
    }
    if target.int() == Some(0) || target.value().as_str() == Some("missing") {
        return Ok(None);
    }
    if let Some(name) = target.value().as_str() {
        return Kind::from_alias(name)
            .map(Some)
            .ok_or_else(|| Error::new(Code::BadValue, format!("Unknown type name: {name}")));
    }
    let kind = target.int().and_then(|number| Kind::from_byte(i8::try_from(number).ok()? as u8));
    kind.map(Some).ok_or_else(|| call.needs(Code::FailedToParse, "a type's name or number for 'to'", target))
}

fn converted(input: &Datum<'_>, kind: Kind) -> Evaluated {
    let from = input.value().kind();
    let output = match (kind, input.view()) {
        (Kind::Bool, _) => Some(input.is_true().into()),
        (Kind::String | Kind::ObjectId | Kind::Date, _) if kind == from => Some(input.clone().into_owned()),
        (Kind::String, View::Bool(flag)) => Some(flag.to_string().as_str().into()),
        (Kind::String, View::ObjectId(id)) => Some(hex::encode(id).as_str().into()),
        (Kind::String, View::Double(double)) => Some(double_to_text(double).as_str().into()),
        (Kind::String, View::Int32(_) | View::Int64(_) | View::Decimal(_) | View::Date(_)) => {
            Some(OwnedValue::string(&coerce_to_text(input)?).into())
        }
        (Kind::ObjectId, View::String(text)) => {
            hex::FromHex::from_hex(text).ok().map(|id| OwnedValue::object_id(id).into())
        }
        (Kind::Date, View::String(text)) => Some(OwnedValue::date(date::parse(text, None, None)?).into()),
        (Kind::Date, View::Int32(_)) => None,
        (Kind::Date, _) => date::millis(input)
            .or_else(|| input.number()?.truncated())
            .map(|millis| OwnedValue::date(millis).into()),
        (_, View::String(text)) => {
            str::from_utf8(text).ok().and_then(|text| parse_number(text, kind)).map(Datum::from)
        }
        (_, View::Bool(flag)) => cast(Numeric::Int(flag.into()), kind).map(Datum::from),
        (Kind::Int32, View::Date(_)) => None,
        (_, View::Date(millis)) => cast(Numeric::Long(millis), kind).map(Datum::from),
        _ => input.number().and_then(|number| cast(number, kind)).map(Datum::from),
    };
    output.ok_or_else(|| {
        let value = crate::operand::quoted(input.value());
        let message = format!(
            "cannot convert the {} {value} to {}, and there is no onError",
            from.alias(),
            kind.alias()
        );
        Error::new(Code::ConversionFailure, message)
    })
}

fn cast(number: Numeric, kind: Kind) -> Option<Numeric> {
    match (kind, number) {
        (Kind::Int32, _) => number.truncated()?.try_into().ok().map(Numeric::Int),
        (Kind::Int64, _) => number.truncated().map(Numeric::Long),
        (Kind::Double, Numeric::Decimal(decimal)) => {
            let double = number.to_double();
            (double.is_normal() || decimal.is_zero() || !decimal.is_finite())
                .then_some(Numeric::Double(double))
        }
        (Kind::Double, _) => Some(Numeric::Double(number.to_double())),
        (Kind::Decimal, _) => Some(Numeric::Decimal(number.to_decimal())),
        _ => None,
    }
}

fn parse_number(text: &str, kind: Kind) -> Option<Numeric> {
    match kind {
        Kind::Int32 => text.parse().ok().map(Numeric::Int),
        Kind::Int64 => text.parse().ok().map(Numeric::Long),
        Kind::Double => parse::double(text).map(Numeric::Double),
        Kind::Decimal => parse::decimal(text).map(Numeric::Decimal),
        _ => None,
    }
}

/// The fewest digits that read back as the same double.
fn double_to_text(double: f64) -> String {
    match double {
        f64::INFINITY => "Infinity".into(),
        f64::NEG_INFINITY => "-Infinity".into(),
        _ if double.is_nan() => "NaN".into(),
        _ => positioned(&format!("{double:e}"), 16),
    }
}

/// Rewrites `1.5e3` as C's `%g` would: with an exponent only below 1e-4 and from 10^`limit` up.
fn positioned(scientific: &str, limit: i32) -> String {
    let Some((mantissa, exponent)) = scientific.split_once('e') else { return scientific.to_lowercase() };
    let plain = |text: &str| text.parse::<f64>().unwrap_or_default().to_string();
    match exponent.parse().unwrap_or(0) {
        exponent if (-4..limit).contains(&exponent) => plain(scientific),
        exponent => format!("{}e{exponent:+03}", mantissa.trim_end_matches('0').trim_end_matches('.')),
    }
}

/// The looser reading of the older string operators, for which null is the empty string.
pub fn coerce_to_text<'a>(datum: &'a Datum<'_>) -> Result<Cow<'a, [u8]>> {
    let text = match datum.view() {
        View::String(text) | View::Symbol(text) | View::Code(text) => return Ok(text.into()),
        View::Null | View::Undefined => String::new(),
        View::Int32(int) => int.to_string(),
        View::Int64(long) => long.to_string(),
        View::Double(double) => positioned(&format!("{double:.5e}"), 6),
        View::Decimal(bytes) => bson::Decimal128::from_bytes(bytes).to_string(),
        View::Date(millis) => date::iso(millis)?,
        View::Timestamp(bits) => {
            format!("{}:{}", Zone::UTC.at((bits >> 32) as i64 * 1000)?.near.strftime("%b %e %T"), bits as u32)
        }
        _ => fail!(16007, "can't convert from BSON type {} to String", datum.type_name()),
    };
    Ok(text.into_bytes().into())
}
