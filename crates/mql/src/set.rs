//! A set of values, in which those that compare as equal are one.

use std::cmp::Ordering;
use std::collections::BTreeSet;

use crate::Collation;
use crate::order::compare;
use crate::raw::{OwnedValue, Value};

/// A set that is built once and searched often.
#[derive(Clone, Debug)]
pub(crate) struct ValueSet {
    sorted: Vec<OwnedValue>,
    /// Those that were given besides, each equal to one of `sorted`.
    duplicates: Vec<OwnedValue>,
    collation: Collation,
}

impl ValueSet {
    pub fn new<'a>(values: impl IntoIterator<Item = Value<'a>>, collation: &Collation) -> Self {
        let mut values = Vec::from_iter(values);
        values.sort_by(|a, b| compare(*a, *b, collation));
        let mut duplicates = Vec::new();
        values.dedup_by(|later, kept| {
            let is_duplicate = compare(*later, *kept, collation).is_eq();
            duplicates.extend(is_duplicate.then(|| OwnedValue::from(*later)));
            is_duplicate
        });
        Self {
            sorted: values.into_iter().map(OwnedValue::from).collect(),
            duplicates,
            collation: collation.clone(),
        }
    }

    pub fn contains(&self, value: Value<'_>) -> bool {
        self.sorted.binary_search_by(|member| compare(member.as_value(), value, &self.collation)).is_ok()
    }

    /// Every value that it was made from, so that their number does not depend on the collation.
    pub fn given(&self) -> impl Iterator<Item = &OwnedValue> {
        self.sorted.iter().chain(&self.duplicates)
    }

    pub fn members(&self) -> &[OwnedValue] {
        &self.sorted
    }
}

/// Grows one value at a time, and keeps the first of those that are equal.
#[derive(Clone, Debug)]
pub(crate) struct Seen {
    members: BTreeSet<Collated>,
    collation: Collation,
}

impl Seen {
    pub fn new(collation: &Collation) -> Self {
        Self { members: BTreeSet::new(), collation: collation.clone() }
    }

    /// Whether the value is new.
    pub fn insert(&mut self, value: Value<'_>) -> bool {
        self.members.insert(Collated::new(value, &self.collation))
    }

    pub fn into_sorted(self) -> Vec<OwnedValue> {
        self.members.into_iter().map(|member| member.value).collect()
    }
}

/// A value that carries the rules to order it by.
#[derive(Clone, Debug)]
pub(crate) struct Collated {
    pub value: OwnedValue,
    collation: Collation,
}

impl Collated {
    pub fn new(value: Value<'_>, collation: &Collation) -> Self {
        Self { value: value.into(), collation: collation.clone() }
    }
}

impl Ord for Collated {
    fn cmp(&self, other: &Self) -> Ordering {
        compare(self.value.as_value(), other.value.as_value(), &self.collation)
    }
}

impl PartialOrd for Collated {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Collated {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Collated {}
