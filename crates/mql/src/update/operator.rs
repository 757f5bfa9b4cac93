//! What each update operator makes of one value.

use std::cmp::Ordering;

use super::apply::UpdateTarget;
use super::container::ValueChange;
use super::pull::Pull;
use super::push::{Push, added_to_set, set_members};
use crate::insert::timestamp;
use crate::operand::{bad_value, failed_to_parse, integer, quoted};
use crate::order::{Class, compare};
use crate::raw::{Doc, Kind, OwnedValue, Value, View};
use crate::{Code, Collation, Error, Number, Scope, arithmetic};

#[derive(Debug)]
pub(super) enum UpdateOperator {
    /// `$currentDate` too, since the time is known from the start.
    Set(OwnedValue),
    /// `$currentDate` as a timestamp, which no two documents share.
    Timestamp(OwnedValue),
    SetOnInsert(OwnedValue),
    Unset,
    Add(OwnedValue),
    Multiply(OwnedValue),
    /// `$min` and `$max`: the operand is set if it compares with the old value in this way.
    SetIf(Ordering, OwnedValue),
    Bit(Vec<(Bitwise, OwnedValue)>),
    RenameAway,
    RenameFrom(Box<[u8]>),
    Push(Push),
    AddToSet(Vec<OwnedValue>),
    Pop {
        first: bool,
    },
    Pull(Pull),
}

type Bitwise = fn(i64, i64) -> i64;

impl UpdateOperator {
    pub fn parse(name: &str, operand: Value<'_>, scope: &Scope) -> Result<Self, Error> {
        Ok(match name {
            "$set" => Self::Set(operand.into()),
            "$setOnInsert" => Self::SetOnInsert(operand.into()),
            "$unset" => Self::Unset,
            "$inc" | "$mul" if Class::of(operand) != Class::Number => {
                let message = format!("Cannot apply {name} with non-numeric argument: {}", quoted(operand));
                return Err(Error::new(Code::TypeMismatch, message));
            }
            "$inc" => Self::Add(operand.into()),
            "$mul" => Self::Multiply(operand.into()),
            "$min" => Self::SetIf(Ordering::Less, operand.into()),
            "$max" => Self::SetIf(Ordering::Greater, operand.into()),
            "$currentDate" => current_date(operand, scope)?,
            "$bit" => Self::Bit(bitwise_steps(operand)?),
            "$push" => Self::Push(Push::parse(operand)?),
            "$addToSet" => Self::AddToSet(set_members(operand)?),
            "$pop" => match integer(operand) {
                Some(end @ (1 | -1)) => Self::Pop { first: end < 0 },
                _ => {
                    return Err(failed_to_parse(format!("$pop expects 1 or -1, found: {}", quoted(operand))));
                }
            },
            "$pull" => Self::Pull(Pull::parse(operand, scope)?),
            "$pullAll" => Self::Pull(Pull::parse_all(operand, scope)?),
            _ => return Err(failed_to_parse(format!("Unknown modifier: {name}"))),
        })
    }

    /// Whether it counts as a change when it sets the value that is there. `$inc` and `$mul` get that far
    /// only with NaN.
    pub fn rewrites(&self, old: Value<'_>) -> bool {
        match self {
            Self::Push(push) => old.as_array().is_some_and(|old| push.rewrites(old)),
            other => matches!(other, Self::RenameFrom(_) | Self::Add(_) | Self::Multiply(_)),
        }
    }

    pub fn apply(&self, place: &UpdateTarget<'_>, collation: &Collation) -> Result<ValueChange, Error> {
        let old = place.value();
        let elements = |code| match old {
            None => Ok(Doc::EMPTY),
            Some(old) => old.as_array().ok_or_else(|| wrong_type(code, place, old, "an array")),
        };
        Ok(match self {
            Self::Set(value) | Self::SetOnInsert(value) | Self::Timestamp(value) => {
                ValueChange::Set(value.clone())
            }
            Self::Unset | Self::RenameAway if old.is_some() => ValueChange::Remove,
            Self::Unset | Self::RenameAway | Self::RenameFrom(_) => ValueChange::Keep,
            Self::Add(operand) if old.is_none() => ValueChange::Set(operand.clone()),
            Self::Add(operand) => calculate(place, operand.as_value(), arithmetic::add)?,
            Self::Multiply(operand) => calculate(place, operand.as_value(), arithmetic::multiply)?,
            Self::SetIf(wanted, operand) => match old {
                Some(old) if compare(operand.as_value(), old, collation) != *wanted => ValueChange::Keep,
                _ => ValueChange::Set(operand.clone()),
            },
            Self::Bit(steps) => ValueChange::Set(bitwise(place, steps)?),
            Self::Push(push) => ValueChange::Set(push.apply(elements(Code::BadValue)?, collation)?),
            Self::AddToSet(members) => {
                ValueChange::Set(added_to_set(elements(Code::BadValue)?, members, collation))
            }
            Self::Pop { .. } | Self::Pull(_) if old.is_none() => {
                place.check_viable().map(|()| ValueChange::Keep)?
            }
            Self::Pop { first } => {
                let elements = elements(Code::TypeMismatch)?.values();
                let left = elements.clone().count().saturating_sub(1);
                ValueChange::Set(OwnedValue::array(elements.skip(usize::from(*first)).take(left)))
            }
            Self::Pull(pull) => ValueChange::Set(pull.apply(elements(Code::BadValue)?)?),
        })
    }
}

fn wrong_type(code: Code, place: &UpdateTarget<'_>, value: Value<'_>, needed: &str) -> Error {
    Error::new(code, format!("The field '{place}' must be {needed} but is of type {}", value.kind().alias()))
}

fn calculate(
    place: &UpdateTarget<'_>,
    operand: Value<'_>,
    operation: fn(Value<'_>, Value<'_>) -> Option<OwnedValue>,
) -> Result<ValueChange, Error> {
    let zero = OwnedValue::from(0);
    let old = place.value().unwrap_or(zero.as_value());
    if Class::of(old) != Class::Number {
        return Err(wrong_type(Code::TypeMismatch, place, old, "a number"));
    }
    let new = operation(operand, old).ok_or_else(|| {
        bad_value(format!("The field '{place}' would overflow from its current value {}", quoted(old)))
    })?;
    // -0.0 stays when it would become 0.0, and so does decimal 1.0 when it would become 1.00.
    let is_same = |old: Value<'_>| {
        old.kind() == new.as_value().kind()
            && compare(old, new.as_value(), &Collation::SIMPLE).is_eq()
            && Number::of(old.view()) != Some(Number::NaN)
    };
    Ok(if place.value().is_some_and(is_same) { ValueChange::Keep } else { ValueChange::Set(new) })
}

fn current_date(operand: Value<'_>, scope: &Scope) -> Result<UpdateOperator, Error> {
    let options = operand.as_document().filter(|options| options.fields().all(|(name, _)| name == b"$type"));
    match (operand.kind(), options.and_then(|options| options.values().last()?.as_str())) {
        (Kind::Bool, _) | (_, Some("date")) => Ok(UpdateOperator::Set(OwnedValue::date(scope.now))),
        (_, Some("timestamp")) => Ok(UpdateOperator::Timestamp(timestamp(scope))),
        _ => Err(bad_value("$currentDate takes true, {$type: 'date'} or {$type: 'timestamp'}")),
    }
}

fn bitwise_steps(operand: Value<'_>) -> Result<Vec<(Bitwise, OwnedValue)>, Error> {
    let invalid = || bad_value(format!("$bit takes {{and, or or xor: integer}}, not {}", quoted(operand)));
    let step = |(name, bits): (&[u8], Value<'_>)| {
        let operation: Bitwise = match name {
            b"and" => |a, b| a & b,
            b"or" => |a, b| a | b,
            b"xor" => |a, b| a ^ b,
            _ => return Err(invalid()),
        };
        bits_of(bits).map(|_| (operation, bits.into())).ok_or_else(invalid)
    };
    operand.as_document().filter(|steps| !steps.is_empty()).ok_or_else(invalid)?.fields().map(step).collect()
}

/// The result is an int64 if anything that went into it is.
fn bitwise(place: &UpdateTarget<'_>, steps: &[(Bitwise, OwnedValue)]) -> Result<OwnedValue, Error> {
    let start = match place.value() {
        Some(old) => bits_of(old).ok_or_else(|| wrong_type(Code::BadValue, place, old, "an integer"))?,
        None => 0,
    };
    let operands = steps.iter().map(|(_, operand)| operand.as_value());
    let is_long = operands.chain(place.value()).any(|value| value.kind() == Kind::Int64);
    let result = steps.iter().fold(start, |bits, (operation, operand)| {
        operation(bits, bits_of(operand.as_value()).unwrap_or_default())
    });
    Ok(if is_long { result.into() } else { (result as i32).into() })
}

fn bits_of(value: Value<'_>) -> Option<i64> {
    match value.view() {
        View::Int32(bits) => Some(bits.into()),
        View::Int64(bits) => Some(bits),
        _ => None,
    }
}
