//! The operators that visit each element of an array.

use std::cmp::Ordering;

use super::*;
use crate::expression::build::{self, Array};
use crate::expression::check_variable_name;
use crate::raw::{Doc, OwnedValue};
use crate::work;

pub const OPERATORS: &[Operator] = &[
    deferred("$map", parse_map, map),
    deferred("$filter", parse_filter, filter),
    deferred("$reduce", parse_reduce, reduce),
    own("$sortArray", parse_sort, sort),
    list("$anyElementTrue", 1..=1, |call| {
        Ok(call.elements(17041, &call.argument(0)?)?.any(|element| Datum::from(element).is_true()).into())
    }),
    list("$allElementsTrue", 1..=1, |call| {
        Ok(call.elements(17040, &call.argument(0)?)?.all(|element| Datum::from(element).is_true()).into())
    }),
];

/// The variable that `as` names.
fn element_variable(name: Option<Value<'_>>) -> Result<Vec<String>> {
    let name = name.map_or("this", |name| name.as_str().unwrap_or_default());
    Ok(vec![check_variable_name(name.as_bytes())?.into()])
}

fn parse_map(parser: &mut Parser<'_>, name: &str, argument: Value<'_>) -> Result<Vec<Node>> {
    let given = NamedArguments::new(16878, 16879, &[("input", 16880), ("as", OPTIONAL), ("in", 16882)])
        .read(name, argument)?;
    Ok(vec![parser.optional(given[0])?, parser.with(element_variable(given[1])?, given[2])?])
}

fn map(call: &Call<'_>) -> Evaluated {
    let (input, mut output) = (call.argument(0)?, Array::default());
    null_if_nullish!(input);
    for element in call.elements(16883, &input)? {
        output.push(call.with(1, &[element.into()])?.or_null())?;
    }
    output.finish().map(Datum::from)
}

fn parse_filter(parser: &mut Parser<'_>, name: &str, argument: Value<'_>) -> Result<Vec<Node>> {
    const FILTER: NamedArguments = NamedArguments::new(
        28646,
        28647,
        &[("input", 28648), ("as", OPTIONAL), ("cond", 28650), ("limit", OPTIONAL)],
    );
    let given = FILTER.read(name, argument)?;
    Ok(vec![
        parser.optional(given[0])?,
        parser.with(element_variable(given[1])?, given[2])?,
        parser.optional(given[3])?,
    ])
}

fn filter(call: &Call<'_>) -> Evaluated {
    let (input, mut kept) = (call.argument(0)?, Vec::new());
    null_if_nullish!(input);
    let mut elements = call.elements(28651, &input)?.peekable();
    let limit = if elements.peek().is_some() { call.argument(2)? } else { Datum::Missing };
    let limit = match (!limit.is_nullish()).then(|| call.int([327391; 2], &limit)).transpose()? {
        Some(..=0) => return Err(call.needs(327392, "a limit greater than 0", &limit)),
        limit => limit.map_or(usize::MAX, |limit| limit as usize),
    };
    while let Some(element) = elements.next_if(|_| kept.len() < limit) {
        if call.with(1, &[element.into()])?.is_true() {
            kept.push(element);
        }
    }
    build::array(kept)
}

fn parse_reduce(parser: &mut Parser<'_>, name: &str, argument: Value<'_>) -> Result<Vec<Node>> {
    let given =
        NamedArguments::new(40075, 40076, &[("input", 40077), ("initialValue", 40078), ("in", 40079)])
            .read(name, argument)?;
    let variables = vec!["this".into(), "value".into()];
    Ok(vec![parser.optional(given[0])?, parser.optional(given[1])?, parser.with(variables, given[2])?])
}

fn reduce(call: &Call<'_>) -> Evaluated {
    let input = call.argument(0)?;
    null_if_nullish!(input);
    let mut elements = call.elements(40080, &input)?;
    elements.try_fold(call.argument(1)?.into_owned(), |value, element| call.with(2, &[element.into(), value]))
}

fn direction(value: Value<'_>) -> Option<i64> {
    Datum::from(value).long().filter(|direction| matches!(direction, 1 | -1))
}

fn parse_sort(parser: &mut Parser<'_>, name: &str, argument: Value<'_>) -> Result<Vec<Node>> {
    let given = NamedArguments::new(2942500, 2942501, &[("input", 2942502), ("sortBy", 2942503)])
        .read(name, argument)?;
    let order = given[1].unwrap_or(Value::NULL);
    match order.as_document() {
        Some(fields) => {
            let is_valid = |(path, value): (&[u8], _)| {
                direction(value).is_some() && path.split(|&byte| byte == b'.').all(|name| !name.is_empty())
            };
            if fields.is_empty() || !fields.fields().all(is_valid) {
                fail!(2942505, "the 'sortBy' of $sortArray must give 1 or -1 for one or more fields");
            }
        }
        None if direction(order).is_some() => {}
        None if Datum::from(order).number().is_some() => {
            fail!(2942506, "the 'sortBy' of $sortArray must be 1 or -1")
        }
        None => fail!(2942507, "the 'sortBy' of $sortArray must be 1, -1 or an object"),
    }
    Ok(vec![parser.optional(given[0])?, Node::Constant(OwnedValue::from(order).into())])
}

fn sort(call: &Call<'_>) -> Evaluated {
    let [input, order] = call.first()?;
    null_if_nullish!(input);
    let mut elements = Vec::from_iter(call.elements(2942504, &input)?);
    let compare = |a, b, towards| {
        let ordering = crate::order::compare(a, b, call.collation());
        if direction(towards) == Some(1) { ordering } else { ordering.reverse() }
    };
    work::sort_by(&mut elements, &|a, b| match order.document() {
        None => compare(a, b, order.value()),
        Some(fields) => fields.fields().fold(Ordering::Equal, |ordering, (path, towards)| {
            ordering.then_with(|| compare(sort_value(a, path), sort_value(b, path), towards))
        }),
    })?;
    build::array(elements)
}

/// Unlike `$sort`, this compares arrays whole, and looks into one only by a position.
fn sort_value<'a>(element: Value<'a>, path: &[u8]) -> Value<'a> {
    work::count(element.as_bytes().len());
    let start = Value::from(element.as_document().unwrap_or(Doc::EMPTY));
    let mut names = path.split(|&byte| byte == b'.');
    names
        .try_fold(start, |value, name| value.as_document().or(value.as_array())?.field(name))
        .unwrap_or(Value::NULL)
}
