//! Accumulators used as expressions, over their arguments or over one array.

use super::*;
use crate::arithmetic::Sum;
use crate::expression::accumulator::{Accumulator, End, Selection};
use crate::work;

const N_FIELDS: &[(&str, i32)] = &[("n", 5787906), ("input", 5787907)];
pub const BY_ARRIVAL: NamedArguments = NamedArguments::new(5787801, 5787901, N_FIELDS);
pub const BY_VALUE: NamedArguments = NamedArguments::new(5787900, 5787901, N_FIELDS);

pub const OPERATORS: &[Operator] = &[
    list("$sum", ANY, accumulate),
    list("$avg", ANY, mean),
    own("$min", parse_commutative, accumulate),
    own("$max", parse_commutative, accumulate),
    list("$stdDevPop", ANY, accumulate),
    list("$stdDevSamp", ANY, accumulate),
    list("$mergeObjects", ANY, accumulate),
    named("$firstN", BY_ARRIVAL, |call| select(call, End::First)),
    named("$lastN", BY_ARRIVAL, |call| select(call, End::Last)),
    named("$minN", BY_VALUE, |call| select(call, End::Least)),
    named("$maxN", BY_VALUE, |call| select(call, End::Greatest)),
];

/// Visits the arguments, or the elements of the only one.
fn each_term(call: &Call<'_>, mut visit: impl FnMut(&Datum<'_>) -> Result<()>) -> Result<()> {
    for operand in call.each() {
        let operand = operand?;
        match operand.array().filter(|_| call.count() == 1) {
            Some(elements) => elements.values().try_for_each(|element| visit(&element.into()))?,
            None => visit(&operand)?,
        }
    }
    Ok(())
}

fn accumulate(call: &Call<'_>) -> Evaluated {
    let mut accumulator =
        Accumulator::named(call.name, call.collation()).expect("each of these is an accumulator");
    each_term(call, |term| accumulator.add(term))?;
    accumulator.finish()
}

fn mean(call: &Call<'_>) -> Evaluated {
    let mut sum = Sum::default();
    each_term(call, |term| {
        work::charge(0).map(|()| term.number().into_iter().for_each(|term| sum.add(term)))
    })?;
    Ok(sum.mean_of_expression().map_or(Datum::NULL, Datum::from))
}

fn select(call: &Call<'_>, end: End) -> Evaluated {
    let mut accumulator = Accumulator::selecting(Selection::of(end, &call.argument(0)?, call.collation())?);
    let input = call.argument(1)?;
    call.elements(5788200, &input)?.try_for_each(|element| accumulator.add(&element.into()))?;
    accumulator.finish()
}
