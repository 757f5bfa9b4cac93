//! Arrays read as sets. MongoDB promises no order; these are the orders that it gives.

use super::*;
use crate::expression::accumulator::Accumulator;
use crate::expression::build;
use crate::raw::OwnedValue;
use crate::set::{Seen, ValueSet};

pub const OPERATORS: &[Operator] = &[
    own("$setUnion", parse_commutative, union),
    own("$setIntersection", parse_commutative, intersection),
    list("$setDifference", 2..=2, difference),
    list("$setIsSubset", 2..=2, is_subset),
    own("$setEquals", parse_equals, equals),
];

fn members(call: &Call<'_>, code: i32, array: &Datum<'_>) -> Result<ValueSet> {
    Ok(ValueSet::new(call.elements(code, array)?, call.collation()))
}

fn values(set: &ValueSet) -> impl Iterator<Item = Value<'_>> {
    set.members().iter().map(OwnedValue::as_value)
}

fn union(call: &Call<'_>) -> Evaluated {
    let mut union = Accumulator::named("$addToSet", call.collation()).expect("$addToSet is an accumulator");
    for operand in call.each() {
        let operand = operand?;
        null_if_nullish!(operand);
        call.elements(17043, &operand)?.try_for_each(|element| union.add(&element.into()))?;
        build::check_size(union.size())?;
    }
    union.finish()
}

fn intersection(call: &Call<'_>) -> Evaluated {
    let mut common: Option<ValueSet> = None;
    for operand in call.each() {
        let operand = operand?;
        null_if_nullish!(operand);
        let next = members(call, 17047, &operand)?;
        common = Some(match common {
            Some(common) => {
                let is_larger = common.members().len() > next.members().len();
                let (smaller, larger) = if is_larger { (next, common) } else { (common, next) };
                ValueSet::new(values(&smaller).filter(|value| larger.contains(*value)), call.collation())
            }
            None => next,
        });
    }
    build::array(common.iter().flat_map(values))
}

fn difference(call: &Call<'_>) -> Evaluated {
    let [a, b] = call.first()?;
    null_if_nullish!(a, b);
    let (elements, unwanted) = (call.elements(17048, &a)?, members(call, 17049, &b)?);
    let mut seen = Seen::new(call.collation());
    build::array(elements.filter(|element| !unwanted.contains(*element) && seen.insert(*element)))
}

fn is_subset(call: &Call<'_>) -> Evaluated {
    let [a, b] = call.first()?;
    let (mut elements, all) = (call.elements(17046, &a)?, members(call, 17042, &b)?);
    Ok(elements.all(|element| all.contains(element)).into())
}

fn parse_equals(parser: &mut Parser<'_>, _: &str, argument: Value<'_>) -> Result<Vec<Node>> {
    let operands = parser.list(argument)?;
    if operands.len() < 2 {
        fail!(17045, "$setEquals needs at least two arguments, had: {}", operands.len());
    }
    Ok(operands)
}

fn equals(call: &Call<'_>) -> Evaluated {
    let first = members(call, 17044, &call.argument(0)?)?;
    for index in 1..call.count() {
        let other = members(call, 17044, &call.argument(index)?)?;
        if other.members().len() != first.members().len()
            || !values(&other).all(|value| first.contains(value))
        {
            return Ok(false.into());
        }
    }
    Ok(true.into())
}
