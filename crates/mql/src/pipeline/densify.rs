//! `$densify`: adds a document wherever a sequence of numbers or dates lacks a step. It holds its input in memory.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::sync::Arc;

use super::memory::footprint;
use super::{Documents, MemoryReservation, fill, stage};
use crate::arithmetic::{ArithmeticOp, Numeric};
use crate::expression::{FieldPath, NamedArguments, OPTIONAL, Result, TimeUnit, fail};
use crate::order::compare;
use crate::raw::{Doc, DocBuf, Kind, OwnedValue, Value, View};
use crate::{Code, Collation, Scope, SortKey, work};

/// MongoDB's limit on the documents that one stage adds.
const MAX_ADDED: usize = 500_000;

#[derive(Debug)]
pub struct Densify {
    field: FieldPath,
    partition: Vec<FieldPath>,
    step: Numeric,
    unit: Option<TimeUnit>,
    bounds: Bounds,
    collation: Collation,
}

#[derive(Debug)]
enum Bounds {
    Full,
    Partition,
    /// The upper one is left out.
    Given([OwnedValue; 2]),
}

impl Densify {
    pub(super) fn parse(argument: Value<'_>, scope: &Scope) -> Result<Self> {
        const DENSIFY: NamedArguments = NamedArguments::new(
            9,
            40415,
            &[("field", 40414), ("partitionByFields", OPTIONAL), ("range", 40414)],
        );
        const RANGE: NamedArguments =
            NamedArguments::new(14, 40415, &[("step", 40414), ("unit", OPTIONAL), ("bounds", 40414)]);
        let given = DENSIFY.read("$densify", argument)?;
        let field = stage::path(given[0].unwrap_or(Value::NULL), 14, "field")?;
        let partition = given[1].map(fill::names).transpose()?.unwrap_or_default();
        let partition = partition
            .into_iter()
            .map(|name| FieldPath::parse(name.as_bytes()))
            .collect::<Result<Vec<_>>>()?;
        if partition.iter().any(|other| other.0.starts_with(&field.0) || field.0.starts_with(&other.0)) {
            fail!(8993000, "the field that is densified cannot be among 'partitionByFields'");
        }
        let range = RANGE.read("$densify's range", given[2].unwrap_or(Value::NULL))?;
        let unit =
            range[1].map(|unit| TimeUnit::named(unit.as_str().unwrap_or_default().as_bytes())).transpose()?;
        let step = match range[0].and_then(Numeric::of) {
            Some(step) if unit.is_some() && step.exact().is_none() => {
                fail!(6586400, "with a unit, 'step' must be whole")
            }
            Some(step) if step.to_double() > 0.0 => step,
            _ => fail!(
                5733401,
                "The step parameter in a range statement must be a strictly positive numeric value"
            ),
        };
        let bounds = range[2].unwrap_or(Value::NULL);
        let bounds =
            match (bounds.as_str(), bounds.as_array().map(|list| Vec::from_iter(list.values())).as_deref()) {
                (Some("full"), _) => Bounds::Full,
                (Some("partition"), _) if partition.is_empty() => {
                    fail!(5733408, "'partition' needs 'partitionByFields'")
                }
                (Some("partition"), _) => Bounds::Partition,
                (Some(_), _) => fail!(5946802, "Bounds string must either be 'full' or 'partition'"),
                (_, Some(&[low, high])) => {
                    match [low, high].map(|end| (Numeric::of(end).is_some(), end.kind() == Kind::Date)) {
                        _ if order(low, high).is_gt() => fail!(5733402, "A bounding array must be ascending"),
                        [(true, _), (true, _)] if unit.is_some() => {
                            fail!(5733409, "Numeric bounds may not have unit parameter")
                        }
                        [(_, true), (_, true)] if unit.is_none() => {
                            fail!(5733410, "A bounding array of dates must specify a unit")
                        }
                        [(true, _), (true, _)] | [(_, true), (_, true)] => {
                            Bounds::Given([low.into(), high.into()])
                        }
                        _ => fail!(
                            5733406,
                            "A bounding array must contain either both dates or both numeric types"
                        ),
                    }
                }
                (_, Some(_)) => {
                    fail!(5733403, "A bounding array in a range statement must have exactly two elements")
                }
                _ => {
                    fail!(5733404, "The bounds in a range statement must be 'full', 'partition' or an array")
                }
            };
        Ok(Self { field, partition, step, unit, bounds, collation: scope.collation.clone() })
    }

    pub(super) async fn run(
        self: Arc<Self>,
        input: Documents,
        mut held: MemoryReservation,
    ) -> Result<Documents> {
        let documents = held.collect(input).await?;
        let (mut partitions, mut output) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
        for doc in documents {
            match self.field.get(doc.as_doc()).filter(|value| *value != Value::NULL).map(OwnedValue::from) {
                None => output.push(doc),
                Some(value) => {
                    partitions.entry(self.key_of(doc.as_doc())).or_default().push((self.checked(value)?, doc))
                }
            }
        }
        if partitions.is_empty() && self.partition.is_empty() && matches!(self.bounds, Bounds::Given(_)) {
            partitions.insert(SortKey::default(), Vec::new());
        }
        partitions.values_mut().for_each(|rows| rows.sort_by(|a, b| order(a.0.as_value(), b.0.as_value())));
        let ends = |rows: &mut dyn Iterator<Item = &(OwnedValue, DocBuf)>| {
            let values = Vec::from_iter(rows.map(|row| row.0.as_value()));
            let (least, most) = (
                values.iter().min_by(|a, b| order(**a, **b))?,
                values.iter().max_by(|a, b| order(**a, **b))?,
            );
            Some([OwnedValue::from(*least), OwnedValue::from(*most)])
        };
        let (full, mut added) = (ends(&mut partitions.values().flatten()), 0);
        for rows in partitions.into_values() {
            let (bounds, takes_last) = match &self.bounds {
                Bounds::Full => (full.clone(), true),
                Bounds::Partition => (ends(&mut rows.iter()), true),
                Bounds::Given(bounds) => (Some(bounds.clone()), false),
            };
            let Some([mut next, last]) = bounds else { continue };
            let first = self.blank_like(rows.first().map_or(Doc::EMPTY, |row| row.1.as_doc()))?;
            for row in rows.into_iter().map(Some).chain([None]) {
                // Under a collation a partition has several spellings. MongoDB takes that of the next document.
                let model = row.as_ref().map_or(Ok(first.clone()), |row| self.blank_like(row.1.as_doc()))?;
                let place = |next: &OwnedValue| {
                    row.as_ref().map_or(Ordering::Less, |row| order(next.as_value(), row.0.as_value()))
                };
                while place(&next).is_le()
                    && order(next.as_value(), last.as_value())
                        .then(if takes_last { Ordering::Less } else { Ordering::Greater })
                        .is_lt()
                {
                    if place(&next).is_lt() {
                        let doc = self.field.set(model.as_doc(), Some(next.as_value()))?;
                        added += 1;
                        held.grow(footprint(&doc))?;
                        output.push(doc);
                    }
                    let after = self.after(&next)?;
                    if added > MAX_ADDED || order(after.as_value(), next.as_value()).is_le() {
                        fail!(5897900, "$densify may add {MAX_ADDED} documents");
                    }
                    next = after;
                }
                output.extend(row.map(|row| row.1));
            }
        }
        Ok(held.release(output))
    }

    fn key_of(&self, doc: Doc<'_>) -> SortKey {
        let then = |key: SortKey, path: &FieldPath| {
            key.then(path.get(doc).unwrap_or(Value::UNDEFINED), false, &self.collation)
        };
        self.partition.iter().fold(SortKey::default(), then)
    }

    /// With nothing but the fields of its partition.
    fn blank_like(&self, doc: Doc<'_>) -> Result<DocBuf> {
        let mut present = self.partition.iter().filter(|path| path.get(doc).is_some());
        present.try_fold(DocBuf::default(), |blank, path| path.set(blank.as_doc(), path.get(doc)))
    }

    fn checked(&self, value: OwnedValue) -> Result<OwnedValue> {
        match (Numeric::of(value.as_value()), value.as_value().kind(), self.unit) {
            (Some(_), _, None) | (_, Kind::Date, Some(_)) => Ok(value),
            (Some(_), ..) | (_, Kind::Date, _) => {
                fail!(6053600, "$densify needs a unit for dates, and none for numbers")
            }
            _ => fail!(5733201, "Densify field type must be numeric or a date"),
        }
    }

    fn after(&self, value: &OwnedValue) -> Result<OwnedValue> {
        work::charge(0)?;
        match (value.as_value().view(), self.unit, Numeric::of(value.as_value())) {
            (View::Date(millis), Some(unit), _) => {
                unit.add(millis, self.step.truncated().unwrap_or(1)).map(OwnedValue::date)
            }
            (_, _, Some(number)) => Ok(number.widening(ArithmeticOp::Add, self.step).into()),
            _ => fail!(Code::InternalError, "the value was checked"),
        }
    }
}

fn order(a: Value<'_>, b: Value<'_>) -> Ordering {
    compare(a, b, &Collation::SIMPLE)
}
