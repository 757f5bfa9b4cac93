//! Arrays, read by position and put together.

use super::*;
use crate::expression::build::{self, Array};
use crate::projection::Slice;
use crate::raw::{Doc, OwnedValue, View};
use crate::work;

pub const OPERATORS: &[Operator] = &[
    list("$size", 1..=1, |call| Ok(count(call.elements(17124, &call.argument(0)?)?.count()))),
    list("$isArray", 1..=1, |call| Ok(call.argument(0)?.array().is_some().into())),
    list("$arrayElemAt", 2..=2, |call| element(call, &call.argument(0)?, &call.argument(1)?)),
    list("$first", 1..=1, |call| element(call, &call.argument(0)?, &0.into())),
    list("$last", 1..=1, |call| element(call, &call.argument(0)?, &(-1).into())),
    list("$in", 2..=2, contains),
    list("$indexOfArray", 2..=4, index_of),
    list("$concatArrays", ANY, concat),
    list("$reverseArray", 1..=1, reverse),
    list("$slice", 2..=3, slice),
    list("$range", 2..=3, range),
    deferred("$zip", parse_zip, zip),
];

fn element(call: &Call<'_>, array: &Datum<'_>, index: &Datum<'_>) -> Evaluated {
    null_if_nullish!(array, index);
    let (mut elements, index) = (call.elements(28689, array)?, call.int([28690, 28691], index)?);
    let distance = index.unsigned_abs() as usize;
    let position = if index < 0 { elements.clone().count().checked_sub(distance) } else { Some(distance) };
    Ok(Datum::from(position.and_then(|position| elements.nth(position))).into_owned())
}

fn contains(call: &Call<'_>) -> Evaluated {
    let [sought, array] = call.first()?;
    let found = call
        .elements(40081, &array)?
        .any(|element| sought.compare(&element.into(), call.collation()).is_eq());
    Ok(found.into())
}

fn index_of(call: &Call<'_>) -> Evaluated {
    let array = call.argument(0)?;
    null_if_nullish!(array);
    let elements = call.elements(40090, &array)?;
    let (range, sought) = (call.search_range()?, call.argument(1)?);
    let mut searched = elements.enumerate().take(range.end).skip(range.start);
    let found = searched.find(|(_, element)| sought.compare(&(*element).into(), call.collation()).is_eq());
    Ok(found.map_or((-1).into(), |(position, _)| count(position)))
}

fn concat(call: &Call<'_>) -> Evaluated {
    let mut joined = Array::default();
    for part in call.each() {
        let part = part?;
        null_if_nullish!(part);
        call.elements(28664, &part)?.try_for_each(|element| joined.push(element))?;
    }
    joined.finish().map(Datum::from)
}

fn reverse(call: &Call<'_>) -> Evaluated {
    let array = call.argument(0)?;
    null_if_nullish!(array);
    build::array(Vec::from_iter(call.elements(34435, &array)?).into_iter().rev())
}

fn slice(call: &Call<'_>) -> Evaluated {
    let [array, second] = call.first()?;
    null_if_nullish!(array, second);
    let elements = array.array().ok_or_else(|| call.needs(28724, "an array", &array))?;
    let second = call.int([28725, 28726], &second)?.into();
    let Some(third) = call.optional(2)? else { return Slice::end(second).of(elements) };
    null_if_nullish!(third);
    match call.int([28727, 28728], &third)? {
        limit @ 1.. => Slice { skip: second, limit: limit as usize }.of(elements),
        _ => Err(call.needs(28729, "a positive count", &third)),
    }
}

fn range(call: &Call<'_>) -> Evaluated {
    let [start, end] = call.first()?;
    let (start, end) = (call.int([34443, 34444], &start)?, call.int([34445, 34446], &end)?);
    let step = call.optional(2)?.map_or(Ok(1), |step| call.int([34447, 34448], &step))?;
    if step == 0 {
        fail!(34449, "$range requires a non-zero step value");
    }
    let length = (i64::from(end) - i64::from(start)) / i64::from(step);
    // An element takes its four bytes, a type and a name of several digits.
    build::check_size(usize::try_from(length).unwrap_or(0) * 12)?;
    let mut numbers = Array::default();
    let all = std::iter::successors(Some(start), |number| number.checked_add(step));
    for number in all.take_while(|number| end.cmp(number) == step.cmp(&0)) {
        numbers.push(OwnedValue::from(number).as_value())?;
    }
    numbers.finish().map(Datum::from)
}

/// The operands are `useLongestLength`, then the inputs, then a default for each input.
fn parse_zip(parser: &mut Parser<'_>, name: &str, argument: Value<'_>) -> Result<Vec<Node>> {
    const ZIP: NamedArguments = NamedArguments::new(
        34460,
        34464,
        &[("inputs", 34465), ("useLongestLength", OPTIONAL), ("defaults", OPTIONAL)],
    );
    let given = ZIP.read(name, argument)?;
    let mut operands = |index: usize, code: i32| match given[index].map_or(Some(Doc::EMPTY), Value::as_array)
    {
        Some(list) => parser.operands(list),
        None => fail!(code, "the '{}' of $zip must be an array of expressions", ZIP.fields[index].0),
    };
    let (inputs, mut defaults) = (operands(0, 34461)?, operands(2, 34462)?);
    let View::Bool(longest) = given[1].map_or(View::Bool(false), Value::view) else {
        fail!(34463, "useLongestLength must be a bool");
    };
    if inputs.is_empty() {
        fail!(34465, "$zip requires at least one input array");
    } else if !defaults.is_empty() && !longest {
        fail!(34466, "cannot specify defaults unless useLongestLength is true");
    } else if !defaults.is_empty() && defaults.len() != inputs.len() {
        fail!(34467, "defaults and inputs must have the same length");
    }
    defaults.resize_with(inputs.len(), || Node::Constant(Datum::NULL));
    Ok([Node::Constant(longest.into())].into_iter().chain(inputs).chain(defaults).collect())
}

fn zip(call: &Call<'_>) -> Evaluated {
    let width = call.count() / 2;
    let (inputs, mut columns) = (call.hold(1..1 + width)?, Vec::new());
    for input in &inputs {
        null_if_nullish!(input);
        columns.push(call.elements(34468, input)?);
    }
    let lengths = columns.iter().map(|column| column.clone().count());
    let length = if call.argument(0)?.is_true() { lengths.max() } else { lengths.min() };
    let (defaults, mut rows) = (call.hold(1 + width..call.count())?, Array::default());
    for _ in 0..length.unwrap_or(0) {
        work::charge(width)?;
        let row =
            columns.iter_mut().zip(&defaults).filter_map(|(column, default)| column.next().or(default.get()));
        rows.push(build::array(row)?.value())?;
    }
    rows.finish().map(Datum::from)
}
