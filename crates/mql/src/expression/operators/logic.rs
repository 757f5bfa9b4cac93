//! Comparisons, booleans, conditions and variables.

use std::cmp::Ordering;

use super::*;
use crate::expression::check_variable_name;
use crate::raw::{Doc, OwnedValue};

pub const OPERATORS: &[Operator] = &[
    list("$cmp", 2..=2, |call| Ok((compare(call)? as i32).into())),
    list("$eq", 2..=2, |call| Ok(compare(call)?.is_eq().into())),
    list("$ne", 2..=2, |call| Ok(compare(call)?.is_ne().into())),
    list("$gt", 2..=2, |call| Ok(compare(call)?.is_gt().into())),
    list("$gte", 2..=2, |call| Ok(compare(call)?.is_ge().into())),
    list("$lt", 2..=2, |call| Ok(compare(call)?.is_lt().into())),
    list("$lte", 2..=2, |call| Ok(compare(call)?.is_le().into())),
    own("$and", |parser, _, list| parse_junction(parser, list, false), |call| junction(call, false)),
    own("$or", |parser, _, list| parse_junction(parser, list, true), |call| junction(call, true)),
    list("$not", 1..=1, |call| Ok((!call.argument(0)?.is_true()).into())),
    own("$cond", parse_cond, branch),
    own("$switch", parse_switch, branch),
    own("$ifNull", parse_if_null, if_null),
    own("$literal", parse_literal, |call| Ok(call.argument(0)?.into_owned())),
    own("$const", parse_literal, |call| Ok(call.argument(0)?.into_owned())),
    deferred("$let", parse_let, |call| call.with(call.count() - 1, &call.hold(0..call.count() - 1)?)),
];

fn compare(call: &Call<'_>) -> Result<Ordering> {
    let [a, b] = call.first()?;
    Ok(a.compare(&b, call.collation()))
}

/// As in MongoDB's optimizer, a constant that decides an `$and` or `$or` drops the other operands, and so their
/// errors, whatever its position.
fn parse_junction(parser: &mut Parser<'_>, list: Value<'_>, decisive: bool) -> Result<Vec<Node>> {
    let operands = parser.list(list)?;
    let is_settled = operands.iter().filter_map(Node::constant).any(|value| value.is_true() == decisive);
    Ok(if is_settled && parser.optimizes() { vec![Node::Constant(decisive.into())] } else { operands })
}

fn junction(call: &Call<'_>, decisive: bool) -> Evaluated {
    for operand in call.each() {
        if operand?.is_true() == decisive {
            return Ok(decisive.into());
        }
    }
    Ok((!decisive).into())
}

fn parse_cond(parser: &mut Parser<'_>, name: &str, argument: Value<'_>) -> Result<Vec<Node>> {
    const NAMED: NamedArguments =
        NamedArguments::new(16020, 17083, &[("if", 17080), ("then", 17081), ("else", 17082)]);
    if argument.as_document().is_some() {
        return parser.named(name, &NAMED, argument);
    }
    let operands = parser.list(argument)?;
    if operands.len() != 3 {
        fail!(16020, "Expression $cond takes exactly 3 arguments. {} were passed in.", operands.len());
    }
    Ok(operands)
}

fn parse_switch(parser: &mut Parser<'_>, name: &str, argument: Value<'_>) -> Result<Vec<Node>> {
    const SWITCH: NamedArguments =
        NamedArguments::new(40060, 40067, &[("branches", 40068), ("default", OPTIONAL)]);
    const BRANCH: NamedArguments = NamedArguments::new(40062, 40063, &[("case", 40064), ("then", 40065)]);
    let given = SWITCH.read(name, argument)?;
    let Some(branches) = given[0].and_then(Value::as_array) else {
        fail!(40061, "$switch expected an array for 'branches'");
    };
    let (mut operands, mut is_open) = (Vec::new(), true);
    for branch in branches.values() {
        let given = BRANCH.read("a branch of $switch", branch)?;
        let case = parser.optional_if(is_open, given[0])?;
        let outcome = case.constant().map(|case| case.is_true());
        operands.extend([case, parser.optional_if(is_open && outcome != Some(false), given[1])?]);
        is_open &= outcome != Some(true);
    }
    if operands.is_empty() {
        fail!(40068, "$switch requires at least one branch");
    }
    let never = |branch: &[Node]| branch[0].constant().is_some_and(|case| !case.is_true());
    if parser.optimizes() && given[1].is_none() && operands.chunks(2).all(never) {
        fail!(
            40069,
            "Cannot execute a switch statement where all the cases evaluate to false without a default"
        );
    }
    operands.push(parser.optional(given[1])?);
    Ok(operands)
}

/// Pairs of a condition and its result, then the result when none holds.
fn branch(call: &Call<'_>) -> Evaluated {
    let last = call.count() - 1;
    for case in (0..last).step_by(2) {
        if call.argument(case)?.is_true() {
            return Ok(call.argument(case + 1)?.into_owned());
        }
    }
    match call.optional(last)? {
        Some(default) => Ok(default.into_owned()),
        None => fail!(
            40066,
            "$switch could not find a matching branch for an input, and no default was specified."
        ),
    }
}

fn parse_if_null(parser: &mut Parser<'_>, _: &str, argument: Value<'_>) -> Result<Vec<Node>> {
    let operands = parser.list(argument)?;
    if operands.len() < 2 {
        fail!(1257300, "$ifNull needs at least two arguments, had: {}", operands.len());
    }
    Ok(operands)
}

fn if_null(call: &Call<'_>) -> Evaluated {
    let mut value = Datum::Missing;
    for operand in call.each() {
        value = operand?;
        if !value.is_nullish() {
            break;
        }
    }
    Ok(value.into_owned())
}

fn parse_literal(_: &mut Parser<'_>, _: &str, value: Value<'_>) -> Result<Vec<Node>> {
    Ok(vec![Node::Constant(OwnedValue::from(value).into())])
}

/// The variables' definitions, then the body.
fn parse_let(parser: &mut Parser<'_>, name: &str, argument: Value<'_>) -> Result<Vec<Node>> {
    let given = NamedArguments::new(16874, 16875, &[("vars", 16876), ("in", 16877)]).read(name, argument)?;
    let variables: Option<Doc<'_>> = given[0].and_then(|vars| vars.as_document().or(vars.as_array()));
    let Some(variables) = variables else { fail!(10065, "the 'vars' of $let must be an object") };
    let (mut names, mut operands) = (Vec::new(), Vec::new());
    for (name, definition) in variables.fields() {
        names.push(check_variable_name(name)?.into());
        operands.push(parser.operand(definition)?);
    }
    operands.push(parser.with(names, given[1])?);
    Ok(operands)
}
