//! Which documents of its partition a window holds.

use std::ops::Range;

use crate::arithmetic::{ArithmeticOp, Numeric};
use crate::expression::{Datum, Result, TimeUnit, fail};
use crate::order::compare;
use crate::raw::{Doc, DocBuf, OwnedValue, Value, View};
use crate::{Code, Collation, Expression, Scope, Sort};

/// Each end is a distance from the current document, or unset if it is unbounded. The default is the whole partition.
#[derive(Debug, Default)]
pub struct Bounds {
    ends: [Option<Numeric>; 2],
    /// Whether distances are in the value that is sorted by, and not in documents.
    is_range: bool,
    unit: Option<TimeUnit>,
}

impl Bounds {
    pub fn parse(window: Value<'_>, sort: &Sort, scope: &Scope) -> Result<Self> {
        let Some(window) = window.as_document() else {
            fail!(Code::FailedToParse, "'window' field must be an object")
        };
        let (list, is_range) = match ["documents", "range", "unit"].map(|name| window.get(name)) {
            given if given.iter().flatten().count() < window.fields().count() => {
                fail!(
                    Code::FailedToParse,
                    "'window' field can only contain 'documents', or 'range' and 'unit'"
                )
            }
            [None, None, None] => return Ok(Self::default()),
            [Some(documents), None, None] => (documents, false),
            [None, Some(range), _] => (range, true),
            _ => fail!(
                Code::FailedToParse,
                "Window bounds can specify either 'documents', or 'range' and its 'unit'"
            ),
        };
        let unit = window
            .get("unit")
            .map(|unit| TimeUnit::named(unit.as_str().unwrap_or_default().as_bytes()))
            .transpose()?;
        let end = |end: Value<'_>| match end.as_str() {
            Some("unbounded") => Ok(None),
            Some("current") => Ok(Some(Numeric::Int(0))),
            _ => match Expression::parse(end, scope)?.constant().and_then(|constant| constant.number()) {
                Some(number)
                    if is_range && unit.is_none()
                        || number.exact().is_some_and(|whole| i32::try_from(whole).is_ok()) =>
                {
                    Ok(Some(number))
                }
                _ => fail!(
                    Code::FailedToParse,
                    "Window bounds must be 'unbounded', 'current', or a whole constant"
                ),
            },
        };
        let ends = match Vec::from_iter(list.as_array().into_iter().flat_map(Doc::values))[..] {
            [lower, upper] => [end(lower)?, end(upper)?],
            _ => fail!(Code::FailedToParse, "Window bounds must be a 2-element array"),
        };
        match (ends, sort.fields()) {
            ([Some(lower), Some(upper)], _) if lower.to_double() > upper.to_double() => {
                fail!(5339900, "Lower bound must not exceed upper bound")
            }
            ([None, None], _) if !is_range => {}
            (_, []) if !is_range => fail!(5339901, "Document-based bounds require a sortBy"),
            (_, [only]) if is_range && only.descending => {
                fail!(8947401, "Range-based bounds require an ascending sortBy")
            }
            (_, [] | [_, _, ..]) if is_range => {
                fail!(5339902, "Range-based bounds require sortBy a single field")
            }
            _ => {}
        }
        Ok(Self { ends, is_range, unit })
    }

    /// Whether documents leave the window as it goes on.
    pub fn slides(&self) -> bool {
        self.ends[0].is_some()
    }

    /// The window of each document. Neither end ever moves back.
    pub fn windows(&self, partition: &[DocBuf], sort: &Sort) -> Result<Vec<Range<usize>>> {
        let count = partition.len();
        if !self.is_range {
            let place = |at: usize, offset: Numeric| {
                (at as i64 + offset.truncated().unwrap_or(0)).clamp(0, count as i64) as usize
            };
            let window = |at| {
                self.ends[0].map_or(0, |lower| place(at, lower))
                    ..self.ends[1].map_or(count, |upper| place(at + 1, upper))
            };
            return Ok((0..count).map(window).collect());
        }
        let keys = Vec::from_iter(partition.iter().map(|doc| sorted_value(doc, sort)));
        let before = |bound: &OwnedValue, includes_equal: bool| {
            keys.partition_point(|key| {
                let order = compare(*key, bound.as_value(), &Collation::SIMPLE);
                order.is_lt() || includes_equal && order.is_eq()
            })
        };
        let window = |key: &Value<'_>| {
            let shifted = |offset: Numeric| match (self.unit, key.view(), Datum::from(*key).number()) {
                (Some(unit), View::Date(millis), _) => {
                    unit.add(millis, offset.truncated().unwrap_or(0)).map(OwnedValue::date)
                }
                (Some(_), ..) => fail!(5429513, "Invalid range: Expected the sortBy field to be a Date"),
                (None, _, Some(number)) => Ok(number.widening(ArithmeticOp::Add, offset).into()),
                (None, View::Date(_), _) => {
                    fail!(5429413, "Invalid range: a window over dates needs a 'unit'")
                }
                (None, ..) => fail!(5429414, "Invalid range: Expected the sortBy field to be a number"),
            };
            shifted(Numeric::Int(0))?;
            let start = self.ends[0].map(shifted).transpose()?.map_or(0, |lower| before(&lower, false));
            Ok(start
                ..self.ends[1]
                    .map(shifted)
                    .transpose()?
                    .map_or(count, |upper| before(&upper, true))
                    .max(start))
        };
        keys.iter().map(window).collect()
    }
}

/// That of a sort by one field.
pub fn sorted_value<'d>(doc: &'d DocBuf, sort: &Sort) -> Value<'d> {
    sort.fields()[0].path.single(doc.as_doc()).ok().flatten().unwrap_or(Value::NULL)
}
