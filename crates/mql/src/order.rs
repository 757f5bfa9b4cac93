//! MongoDB's total order over values.

use std::cmp::Ordering;

use crate::raw::{Doc, Kind, Value, View};
use crate::{Collation, Number, work};

/// The types whose values compare with each other, in the order that decides between all others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Class {
    MinKey,
    Undefined,
    Null,
    Number,
    Text,
    Document,
    Array,
    Binary,
    ObjectId,
    Bool,
    Date,
    Timestamp,
    Regex,
    DbPointer,
    Code,
    CodeWithScope,
    MaxKey,
}

impl Class {
    pub fn of(value: Value<'_>) -> Self {
        match value.kind() {
            Kind::MinKey => Self::MinKey,
            Kind::Undefined => Self::Undefined,
            Kind::Null => Self::Null,
            Kind::Int32 | Kind::Int64 | Kind::Double | Kind::Decimal => Self::Number,
            Kind::String | Kind::Symbol => Self::Text,
            Kind::Document => Self::Document,
            Kind::Array => Self::Array,
            Kind::Binary => Self::Binary,
            Kind::ObjectId => Self::ObjectId,
            Kind::Bool => Self::Bool,
            Kind::Date => Self::Date,
            Kind::Timestamp => Self::Timestamp,
            Kind::Regex => Self::Regex,
            Kind::DbPointer => Self::DbPointer,
            Kind::Code => Self::Code,
            Kind::CodeWithScope => Self::CodeWithScope,
            Kind::MaxKey => Self::MaxKey,
        }
    }
}

/// Compares as an index does. The collation governs strings at any depth, but never field names.
pub fn compare(a: Value<'_>, b: Value<'_>, collation: &Collation) -> Ordering {
    use View::*;
    work::count(a.as_bytes().len().max(b.as_bytes().len()));
    Class::of(a).cmp(&Class::of(b)).then_with(|| match (a.view(), b.view()) {
        (String(a) | Symbol(a), String(b) | Symbol(b)) => collation.compare(a, b),
        (Document(a), Document(b)) => compare_documents(a, b, collation),
        (Array(a), Array(b)) => compare_in_turn(a.values(), b.values(), |a, b| compare(a, b, collation)),
        (Binary { subtype: a_type, data: a }, Binary { subtype: b_type, data: b }) => {
            (a.len(), a_type, a).cmp(&(b.len(), b_type, b))
        }
        (ObjectId(a), ObjectId(b)) => a.cmp(&b),
        (Bool(a), Bool(b)) => a.cmp(&b),
        (Date(a), Date(b)) => a.cmp(&b),
        (Timestamp(a), Timestamp(b)) => a.cmp(&b),
        (Regex { pattern: a, flags: a_flags }, Regex { pattern: b, flags: b_flags }) => {
            (a, a_flags).cmp(&(b, b_flags))
        }
        (DbPointer { namespace: a, id: a_id }, DbPointer { namespace: b, id: b_id }) => {
            (a.len(), a, a_id).cmp(&(b.len(), b, b_id))
        }
        (Code(a), Code(b)) => a.cmp(b),
        (CodeWithScope { code: a, scope: a_scope }, CodeWithScope { code: b, scope: b_scope }) => {
            a.cmp(b).then_with(|| compare_documents(a_scope, b_scope, &Collation::SIMPLE))
        }
        // The common pairs of numbers need none of `Number`'s exact digits.
        (Int32(a), Int32(b)) => a.cmp(&b),
        (Int64(a), Int64(b)) => a.cmp(&b),
        (Double(a), Double(b)) => compare_doubles(a, b),
        (Double(a), Int32(b)) => compare_doubles(a, b.into()),
        (Int32(a), Double(b)) => compare_doubles(a.into(), b),
        (Int64(a), Int32(b)) => a.cmp(&b.into()),
        (Int32(a), Int64(b)) => i64::from(a).cmp(&b),
        (Double(a), Int64(b)) if is_exact_as_double(b) => compare_doubles(a, b as f64),
        (Int64(a), Double(b)) if is_exact_as_double(a) => compare_doubles(a as f64, b),
        // What is left is two numbers, or two values of a type that has only one.
        (a, b) => Number::of(a).cmp(&Number::of(b)),
    })
}

fn is_exact_as_double(long: i64) -> bool {
    long.unsigned_abs() <= 1 << f64::MANTISSA_DIGITS
}

fn compare_doubles(a: f64, b: f64) -> Ordering {
    a.partial_cmp(&b).unwrap_or_else(|| b.is_nan().cmp(&a.is_nan()))
}

fn compare_documents(a: Doc<'_>, b: Doc<'_>, collation: &Collation) -> Ordering {
    compare_in_turn(a.fields(), b.fields(), |(a_name, a), (b_name, b)| {
        (Class::of(a), a_name).cmp(&(Class::of(b), b_name)).then_with(|| compare(a, b, collation))
    })
}

fn compare_in_turn<T>(
    mut a: impl Iterator<Item = T>,
    mut b: impl Iterator<Item = T>,
    compare: impl Fn(T, T) -> Ordering,
) -> Ordering {
    loop {
        match (a.next(), b.next()) {
            (Some(a), Some(b)) => match compare(a, b) {
                Ordering::Equal => {}
                decided => return decided,
            },
            (a, b) => return a.is_some().cmp(&b.is_some()),
        }
    }
}
