//! Accumulators used as expressions, over their arguments or over one array.

use super::*;
use crate::arithmetic::Sum;
use crate::expression::accumulator::{Accumulator, End, Selection};
use crate::expression::build;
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
    own("$median", parse_percentiles, percentiles),
    own("$percentile", parse_percentiles, percentiles),
];

/// The arguments of `$percentile` or `$median`. MongoDB may estimate these; here they are exact.
#[derive(Clone, Debug)]
pub struct Percentiles(
    /// Unset for the median, which is not in an array.
    Option<Vec<f64>>,
);

impl Percentiles {
    /// Also gives the input and the expression for the fractions.
    pub fn arguments<'a>(name: &str, argument: Value<'a>) -> Result<(Value<'a>, Option<Value<'a>>)> {
        const MEDIAN: NamedArguments =
            NamedArguments::new(7436100, 40415, &[("input", 40414), ("method", 40414)]);
        const ANY: NamedArguments =
            NamedArguments::new(7429703, 40415, &[("input", 40414), ("method", 40414), ("p", 40414)]);
        let given = if name == "$median" { MEDIAN } else { ANY }.read(name, argument)?;
        match given[1].and_then(Value::as_str) {
            Some("approximate") => Ok((given[0].unwrap_or(Value::NULL), given.get(2).copied().flatten())),
            Some(_) => {
                fail!(Code::BadValue, "Currently only 'approximate' can be used as percentile 'method'")
            }
            None if given[1] == Some(Value::NULL) => {
                fail!(Code::IDLFailedToParse, "{name} requires 'method'")
            }
            None => fail!(Code::TypeMismatch, "'method' of {name} must be a string"),
        }
    }

    /// The inner option is unset if the fractions are no constant.
    pub(crate) fn new(fractions: Option<Option<Datum<'_>>>) -> Result<Self> {
        let Some(fractions) = fractions else { return Ok(Self(None)) };
        let Some(fractions) = fractions else { fail!(7750300, "'p' must be an array of constants") };
        let Some(list) = fractions.array().filter(|list| !list.is_empty()) else {
            fail!(7750301, "'p' must be an array")
        };
        let fraction = |value: Value<'_>| match Datum::from(value).number().map(|number| number.to_double()) {
            None => fail!(7750302, "'p' must be an array of numbers"),
            Some(fraction @ 0.0..=1.0) => Ok(fraction),
            Some(_) => fail!(7750303, "'p' must be an array of numbers from 0 to 1"),
        };
        list.values().map(fraction).collect::<Result<_>>().map(Some).map(Self)
    }

    pub(crate) fn of(&self, mut numbers: Vec<f64>) -> Result<Datum<'static>> {
        work::charge(16 * size_of_val(&numbers[..]))?;
        numbers.sort_unstable_by(f64::total_cmp);
        let at = |fraction: f64| {
            let rank = ((fraction * numbers.len() as f64).ceil() as usize).saturating_sub(1);
            numbers.get(rank).map_or(Datum::NULL, |number| Datum::from(*number))
        };
        match &self.0 {
            None => Ok(at(0.5)),
            Some(fractions) => {
                build::array(Vec::from_iter(fractions.iter().copied().map(at)).iter().map(Datum::value))
            }
        }
    }
}

fn parse_percentiles(parser: &mut Parser<'_>, name: &str, argument: Value<'_>) -> Result<Vec<Node>> {
    let (input, fractions) = Percentiles::arguments(name, argument)
        .map_err(|error| error.recoded(7436100, 7436201).recoded(7429703, 7436200))?;
    let (input, fractions) =
        (parser.operand(input)?, fractions.map(|list| parser.operand(list)).transpose()?);
    Percentiles::new(fractions.as_ref().map(Node::constant))?;
    Ok([input].into_iter().chain(fractions).collect())
}

fn percentiles(call: &Call<'_>) -> Evaluated {
    let (input, mut accumulator) =
        (call.argument(0)?, Accumulator::ranking(Percentiles::new(call.optional(1)?.map(Some))?));
    match input.array() {
        Some(elements) => elements.values().try_for_each(|element| accumulator.add(&element.into()))?,
        None => accumulator.add(&input)?,
    }
    accumulator.finish()
}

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
