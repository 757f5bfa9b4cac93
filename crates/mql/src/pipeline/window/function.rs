//! The functions of `$setWindowFields`.

use std::ops::Range;

use super::bounds::{Bounds, sorted_value};
use crate::arithmetic::{ArithmeticOp, Numeric, Sum, Width};
use crate::expression::{Datum, Result, TimeUnit, fail};
use crate::operand::text;
use crate::pipeline::group::{ACCUMULATORS, GroupField};
use crate::raw::{Builder, Doc, DocBuf, Value, View};
use crate::{Code, Expression, Scope, Sort, work};

/// Those beyond the accumulators.
#[rustfmt::skip]
pub const WINDOW_FUNCTIONS: &[&str] = &[
    "$covariancePop", "$covarianceSamp", "$denseRank", "$derivative", "$documentNumber", "$expMovingAvg", "$integral",
    "$linearFill", "$locf", "$rank", "$shift",
];

#[derive(Debug)]
pub enum WindowFunction {
    Accumulate(GroupField, Bounds),
    /// A sum whose window's start moves. MongoDB gives it as an int32 if it fits one, whatever was added.
    SlidingSum(GroupField, Bounds),
    /// A sample's has one degree of freedom less.
    Covariance {
        pair: Expression,
        lost_freedom: usize,
        bounds: Bounds,
    },
    /// With the milliseconds of its unit, if it goes by dates.
    Calculus {
        is_integral: bool,
        input: Expression,
        unit: Option<i64>,
        bounds: Bounds,
    },
    DocumentNumber,
    Rank {
        is_dense: bool,
    },
    Shift {
        output: Expression,
        by: i32,
        default: Datum<'static>,
    },
    MovingAverage {
        input: Expression,
        alpha: Numeric,
    },
    LastObserved(Expression),
    LinearFill(Expression),
}

/// Takes the value for the document at a position.
type Emit<'e> = dyn FnMut(usize, Datum<'_>) -> Result<()> + 'e;

impl WindowFunction {
    pub fn parse(spec: Value<'_>, sort: &Sort, scope: &Scope) -> Result<Self> {
        let Some(spec) = spec.as_document() else {
            fail!(Code::FailedToParse, "a window function must be an object")
        };
        let mut named = spec.fields().filter(|(name, _)| *name != b"window");
        let Some((name, argument)) = named.next() else {
            fail!(Code::FailedToParse, "Expected a $-prefixed window function")
        };
        let (name, has_more) = (&*text(name), named.next().is_some());
        let is_ranking = matches!(name, "$rank" | "$denseRank" | "$documentNumber");
        if is_ranking && spec.fields().count() > 1 && !has_more {
            fail!(5371601, "Rank style window functions take no other arguments");
        } else if has_more
            || matches!(name, "$mergeObjects" | "$accumulator")
            || ![ACCUMULATORS, WINDOW_FUNCTIONS].concat().contains(&name)
        {
            fail!(
                Code::FailedToParse,
                "Expected one window function, and perhaps its 'window', but found {name}"
            );
        }
        let has_window = spec.get("window").is_some();
        let bounds =
            || spec.get("window").map_or(Ok(Bounds::default()), |window| Bounds::parse(window, sort, scope));
        let arguments = |names: &[&str]| match argument.as_document() {
            Some(given) if given.fields().all(|(name, _)| names.contains(&&*text(name))) => Ok(given),
            _ => fail!(Code::FailedToParse, "{name} takes an object with {}", names.join(", ")),
        };
        let required = |given: Doc<'_>, field| match given.get(field) {
            Some(value) => Expression::parse(value, scope),
            None => fail!(Code::FailedToParse, "{name} requires '{field}'"),
        };
        let constant = |given: Doc<'_>, field| {
            let value = required(given, field)?.constant().map(Datum::into_owned);
            value.ok_or_else(|| {
                crate::operand::failed_to_parse(format!("'{field}' of {name} must be a constant"))
            })
        };
        Ok(match (name, sort.fields().len()) {
            _ if is_ranking && argument != Doc::EMPTY.into() => {
                fail!(5371603, "{name} must be specified with '{{}}' as the value")
            }
            (_, 0 | 2..) if is_ranking => {
                fail!(5371602, "{name} must be specified with a sortBy of exactly one element")
            }
            ("$documentNumber", _) => Self::DocumentNumber,
            ("$rank" | "$denseRank", _) => Self::Rank { is_dense: name == "$denseRank" },
            ("$shift" | "$expMovingAvg" | "$locf" | "$linearFill", _) if has_window => {
                fail!(Code::FailedToParse, "{name} does not accept a 'window' field")
            }
            ("$shift" | "$expMovingAvg", 0) => fail!(Code::FailedToParse, "{name} requires a sortBy"),
            ("$linearFill", 0 | 2..) => {
                fail!(605001, "$linearFill must be specified with a sortBy of exactly one element")
            }
            ("$derivative" | "$integral", 0 | 2..) => {
                fail!(Code::FailedToParse, "{name} requires a sortBy of one field")
            }
            ("$derivative", _) if !has_window => {
                fail!(Code::FailedToParse, "$derivative requires explicit window bounds")
            }
            ("$locf", _) => Self::LastObserved(Expression::parse(argument, scope)?),
            ("$linearFill", _) => Self::LinearFill(Expression::parse(argument, scope)?),
            ("$shift", _) => {
                let given = arguments(&["output", "by", "default"])?;
                let Some(by) = constant(given, "by")?.int() else {
                    fail!(Code::FailedToParse, "'$shift:by' must be an integer")
                };
                let default = given.get("default").map_or(Ok(Datum::NULL), |_| constant(given, "default"))?;
                Self::Shift { output: required(given, "output")?, by, default }
            }
            ("$expMovingAvg", _) => {
                let given = arguments(&["input", "N", "alpha"])?;
                let alpha = match ["N", "alpha"].map(|name| given.get(name).map(Numeric::of)) {
                    [Some(Some(n)), None] if let Some(n @ 1..) = n.exact() => Numeric::Decimal(
                        Numeric::Int(2).to_decimal() / Numeric::Long(n.saturating_add(1)).to_decimal(),
                    ),
                    [None, Some(Some(alpha))] if alpha.to_double() > 0.0 && alpha.to_double() < 1.0 => alpha,
                    _ => fail!(
                        Code::FailedToParse,
                        "$expMovingAvg needs either a whole 'N' above 0, or an 'alpha' between 0 and 1"
                    ),
                };
                Self::MovingAverage { input: required(given, "input")?, alpha }
            }
            ("$derivative" | "$integral", _) => {
                let given = arguments(&["input", "unit"])?;
                let unit = given.get("unit").map(|unit| {
                    match TimeUnit::named(unit.as_str().unwrap_or_default().as_bytes())? {
                        TimeUnit::Millis(millis) => Ok(millis),
                        TimeUnit::Days(days) => Ok(days * 86_400_000),
                        TimeUnit::Months(_) => fail!(5490710, "unit must be 'week' or smaller"),
                    }
                });
                let (input, is_integral) = (required(given, "input")?, name == "$integral");
                Self::Calculus { is_integral, input, unit: unit.transpose()?, bounds: bounds()? }
            }
            ("$covariancePop" | "$covarianceSamp", _) => {
                let lost_freedom = usize::from(name == "$covarianceSamp");
                Self::Covariance {
                    pair: Expression::parse(argument, scope)?,
                    lost_freedom,
                    bounds: bounds()?,
                }
            }
            ("$count", _) if argument != Doc::EMPTY.into() => {
                fail!(Code::FailedToParse, "$count only accepts an empty object as input")
            }
            _ => {
                // Here an array is an operand like any other. In `$group` it is refused.
                let wrapped =
                    Builder::new().with("$concatArrays", crate::raw::OwnedValue::array([argument])).finish();
                let argument = if argument.as_array().is_some() { wrapped.as_doc().into() } else { argument };
                let accumulator = Builder::new().with(name, argument).finish();
                match (GroupField::parse("output", accumulator.as_doc().into(), scope)?, bounds()?) {
                    (field, bounds) if name == "$sum" && bounds.slides() => Self::SlidingSum(field, bounds),
                    (field, bounds) => Self::Accumulate(field, bounds),
                }
            }
        })
    }

    pub fn evaluate(&self, partition: &[DocBuf], sort: &Sort, emit: &mut Emit<'_>) -> Result<()> {
        let each = |input: &Expression| -> Result<Vec<Datum<'static>>> {
            partition.iter().map(|doc| input.evaluate(doc.as_doc()).map(Datum::into_owned)).collect()
        };
        let mut emit_all = |values: &mut dyn Iterator<Item = Result<Datum<'static>>>| {
            values.enumerate().try_for_each(|(at, value)| emit(at, value?))
        };
        match self {
            Self::Accumulate(field, bounds) => {
                accumulate(field, partition, bounds.windows(partition, sort)?, sort, emit)
            }
            Self::SlidingSum(field, bounds) => {
                let windows = bounds.windows(partition, sort)?;
                accumulate(field, partition, windows, sort, &mut |at, sum| match sum.number() {
                    Some(Numeric::Long(sum)) => emit(at, Numeric::whole(sum, Width::Int).into()),
                    _ => emit(at, sum),
                })
            }
            Self::Covariance { pair, lost_freedom, bounds } => {
                let pairs = Vec::from_iter(each(pair)?.iter().map(numbers));
                let windows = bounds.windows(partition, sort)?;
                emit_all(&mut once_for_each(windows, |window| covariance(&pairs[window], *lost_freedom)))
            }
            Self::Calculus { is_integral, input, unit, bounds } => {
                let (values, millis) = (each(input)?, Numeric::Long(unit.unwrap_or(1)));
                // As in MongoDB, only the values that a window uses have to be numbers.
                let point =
                    |at: usize| point(sorted_value(&partition[at], sort), &values[at], unit.is_some());
                let points = Vec::from_iter((0..partition.len()).map(point));
                let measure = |window: Range<usize>| match &points[window] {
                    all if *is_integral => {
                        integral(&all.iter().cloned().collect::<Result<Vec<_>>>()?, millis)
                    }
                    [first, .., last] => Ok(derivative(first.clone()?, last.clone()?, millis)),
                    _ => Ok(Datum::NULL),
                };
                emit_all(&mut once_for_each(bounds.windows(partition, sort)?, measure))
            }
            Self::DocumentNumber => {
                emit_all(&mut (1..=partition.len()).map(|number| Ok((number as i32).into())))
            }
            Self::Rank { is_dense } => {
                let (mut rank, mut last) = (0, None);
                emit_all(&mut (1_i32..).zip(partition).map(|(number, doc)| {
                    let key = Some(sort.key(doc.as_doc())?);
                    if key != last {
                        (rank, last) = (if *is_dense { rank + 1 } else { number }, key);
                    }
                    Ok(Datum::from(rank))
                }))
            }
            Self::Shift { output, by, default } => {
                let values = each(output)?;
                let shifted = |at: usize| {
                    let value = at.checked_add_signed(*by as isize).and_then(|at| values.get(at));
                    value.filter(|value| !matches!(value, Datum::Missing)).unwrap_or(default)
                };
                (0..values.len()).try_for_each(|at| emit(at, shifted(at).or_null().into()))
            }
            Self::MovingAverage { input, alpha } => {
                let (alpha, mut mean, mut is_decimal) = (alpha.to_decimal(), None, false);
                emit_all(&mut each(input)?.into_iter().map(|value| {
                    if let Some(number) = value.number() {
                        let (next, rest) = (number.to_decimal(), Numeric::Int(1).to_decimal() - alpha);
                        mean = Some(mean.map_or(next, |mean| next * alpha + mean * rest));
                        is_decimal |= number.width() == Width::Decimal;
                    }
                    Ok(match mean.map(Numeric::Decimal) {
                        None => Datum::NULL,
                        Some(mean) if is_decimal => mean.into(),
                        Some(mean) => mean.to_double().into(),
                    })
                }))
            }
            Self::LastObserved(input) => {
                let mut last = Datum::NULL;
                each(input)?.into_iter().enumerate().try_for_each(|(at, value)| {
                    if !value.is_nullish() {
                        last = value;
                    }
                    emit(at, last.value().into())
                })
            }
            Self::LinearFill(input) => interpolate(partition, &each(input)?, sort, emit),
        }
    }
}

/// An accumulator goes on from the last window for as long as one end stays, so that running totals take linear time.
fn accumulate(
    field: &GroupField,
    partition: &[DocBuf],
    windows: Vec<Range<usize>>,
    sort: &Sort,
    emit: &mut Emit<'_>,
) -> Result<()> {
    let fresh = field.start(&Datum::NULL, sort.collation())?;
    let mut windows = Vec::from_iter(windows.into_iter().enumerate());
    let goes_back =
        !field.depends_on_order() && windows.iter().all(|(_, window)| window.end == partition.len());
    if goes_back {
        windows.reverse();
    }
    let (mut accumulator, mut held, mut result) = (fresh.clone(), 0..0, None);
    for (at, window) in windows {
        let added = match goes_back {
            false if window.start == held.start => held.end..window.end,
            true if window.end == held.end => window.start..held.start,
            _ => {
                (accumulator, result) = (fresh.clone(), None);
                window.clone()
            }
        };
        for doc in partition.get(added).unwrap_or_default() {
            field.add(doc.as_doc(), &mut accumulator)?;
            result = None;
        }
        let value = match &mut result {
            Some(value) => value,
            unset => unset.insert(accumulator.clone().finish()?),
        };
        emit(at, value.value().into())?;
        held = window;
    }
    Ok(())
}

/// Measures each window, but not again where it is the same as the last.
fn once_for_each(
    windows: Vec<Range<usize>>,
    measure: impl Fn(Range<usize>) -> Result<Datum<'static>>,
) -> impl Iterator<Item = Result<Datum<'static>>> {
    let mut last: Option<(Range<usize>, Datum<'static>)> = None;
    windows.into_iter().map(move |window| match last.take().filter(|(last, _)| *last == window) {
        Some(same) => Ok(last.insert(same).1.clone()),
        None => Ok(last.insert((window.clone(), measure(window)?)).1.clone()),
    })
}

fn numbers(pair: &Datum<'_>) -> Option<[Numeric; 2]> {
    pair.array()?.values().map(Numeric::of).collect::<Option<Vec<_>>>()?.try_into().ok()
}

fn minus(a: Numeric, b: Numeric) -> Numeric {
    a.widening(ArithmeticOp::Subtract, b)
}

fn times(a: Numeric, b: Numeric) -> Numeric {
    a.widening(ArithmeticOp::Multiply, b)
}

/// By the one-pass method, whose last digits are MongoDB's.
fn covariance(pairs: &[Option<[Numeric; 2]>], lost_freedom: usize) -> Result<Datum<'static>> {
    work::charge(size_of_val(pairs))?;
    let (mut sums, mut product, mut count) = ([Sum::default(), Sum::default()], Sum::default(), 0);
    let mean = |sum: &Sum| sum.mean_of_expression().unwrap_or(Numeric::Int(0));
    let is_finite = |number| match number {
        Numeric::Decimal(decimal) => !decimal.is_nan() && !decimal.is_infinite(),
        other => other.to_double().is_finite(),
    };
    for &[x, y] in pairs.iter().flatten() {
        // As in MongoDB, such a pair is not counted, and an infinity keeps its sign whatever it is paired with.
        if !is_finite(x) || !is_finite(y) {
            product.add(x.widening(ArithmeticOp::Add, y));
            continue;
        }
        count += 1;
        let from_mean = minus(x, mean(&sums[0]));
        sums.iter_mut().zip([x, y]).for_each(|(sum, value)| sum.add(value));
        product.add(times(from_mean, minus(y, mean(&sums[1]))));
    }
    let divisor = Numeric::Double(count as f64 - lost_freedom as f64);
    Ok(match count {
        _ if count <= lost_freedom => Datum::NULL,
        1 => 0.0.into(),
        _ => product.total().over(divisor).into(),
    })
}

/// A date counts in milliseconds.
fn point(x: Value<'_>, y: &Datum<'_>, has_unit: bool) -> Result<[Numeric; 2]> {
    let number = |value: Value<'_>| {
        if let View::Date(millis) = value.view() { Some(Numeric::Long(millis)) } else { Numeric::of(value) }
    };
    match (x.view(), number(x), number(y.value())) {
        (View::Date(_), ..) if !has_unit => fail!(5624901, "a sortBy of dates requires a 'unit'"),
        (View::Date(_), Some(x), Some(y)) => Ok([x, y]),
        _ if has_unit && !matches!(x.view(), View::Date(_)) => {
            fail!(5624900, "a 'unit' requires a sortBy of dates")
        }
        (_, Some(x), Some(y)) => Ok([x, y]),
        (_, None, _) => fail!(5624902, "the sortBy field must be a number or a date"),
        _ => fail!(5624903, "the input must be a number or a date"),
    }
}

fn derivative([x0, y0]: [Numeric; 2], [x1, y1]: [Numeric; 2], unit: Numeric) -> Datum<'static> {
    let run = minus(x1, x0);
    if run.is_zero() { Datum::NULL } else { times(minus(y1, y0).over(run), unit).into() }
}

/// By trapezoids.
fn integral(points: &[[Numeric; 2]], unit: Numeric) -> Result<Datum<'static>> {
    work::charge(size_of_val(points))?;
    let mut area = Sum::default();
    for (&[x0, y0], &[x1, y1]) in points.iter().zip(points.iter().skip(1)) {
        area.add(times(minus(x1, x0), y0.widening(ArithmeticOp::Add, y1)).over(Numeric::Double(2.0)));
    }
    Ok(match unit {
        _ if points.is_empty() => Datum::NULL,
        Numeric::Long(1) => area.total().into(),
        _ => area.total().over(unit).into(),
    })
}

fn interpolate(partition: &[DocBuf], values: &[Datum<'_>], sort: &Sort, emit: &mut Emit<'_>) -> Result<()> {
    let mut known = Vec::new();
    let place = |at: usize| match sorted_value(&partition[at], sort) {
        key if let View::Date(millis) = key.view() => Ok(Numeric::Long(millis)),
        key if let Some(number) = Numeric::of(key) => Ok(number),
        _ => fail!(Code::TypeMismatch, "the sortBy field of $linearFill must be a number or a date"),
    };
    for (at, value) in values.iter().enumerate() {
        if at > 0 && minus(place(at)?, place(at - 1)?).is_zero() {
            fail!(6050106, "There can be no repeated values in the sort field");
        } else if let Some(number) = value.number() {
            known.push((at, place(at)?, number));
        } else if !value.is_nullish() {
            fail!(Code::TypeMismatch, "Value to be interpolated must be numeric or nullish");
        }
    }
    for (at, value) in values.iter().enumerate() {
        let next = known.partition_point(|(known, ..)| *known < at);
        match (next.checked_sub(1).map(|last| known[last]), known.get(next)) {
            (Some((_, x0, y0)), Some(&(_, x1, y1))) if value.is_nullish() => {
                let rise = times(minus(y1, y0).over(minus(x1, x0)), minus(place(at)?, x0));
                emit(at, rise.widening(ArithmeticOp::Add, y0).into())?
            }
            _ => emit(at, value.or_null().into())?,
        }
    }
    Ok(())
}
