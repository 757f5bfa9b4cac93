//! The rewrites that MongoDB makes to a filter and that show in its answers.
//!
//! None changes which documents match. But `{$or: [{a: 1}]}` seeds an upsert as `{a: 1}` does, and of two
//! tests on arrays, the one that MongoDB's order puts last decides what `$` means.

use super::{FilterNode, ValueTest};
use crate::raw::{Kind, Value};
use crate::set::ValueSet;
use crate::{Collation, Comparison};

impl FilterNode {
    pub(super) fn simplified(self, collation: &Collation) -> Self {
        match self {
            Self::And(nodes) => conjunction(nodes, collation),
            Self::Or(nodes) => disjunction(nodes, collation),
            Self::Not(node) => match node.simplified(collation) {
                Self::And(all) if all.is_empty() => Self::NEVER,
                Self::Or(any) if any.is_empty() => Self::ALWAYS,
                other => other.negated(),
            },
            Self::Field(path, ValueTest::In(values, patterns)) => match (values.members(), &patterns[..]) {
                ([], []) => Self::NEVER,
                ([only], []) => Self::Field(path, ValueTest::Compare(Comparison::Equal, only.clone())),
                ([], [only]) => Self::Field(path, ValueTest::Regex(only.clone())),
                _ => Self::Field(path, ValueTest::In(values, patterns)),
            },
            Self::Field(_, ValueTest::ElementFields(inner) | ValueTest::ElementValue(inner)) if matches!(inner.clone().simplified(collation), Self::Or(any) if any.is_empty()) => {
                Self::NEVER
            }
            other => other,
        }
    }

    /// MongoDB evaluates conjuncts in this order.
    fn rank(&self) -> (u8, &[u8]) {
        let Self::Field(path, test) = self else { return (u8::MAX, b"") };
        let rank = match test {
            ValueTest::ElementFields(_) => 0,
            ValueTest::ElementValue(_) => 1,
            ValueTest::Size(_) => 2,
            ValueTest::Compare(Comparison::Equal, _) => 3,
            ValueTest::Compare(Comparison::AtMost, _) => 4,
            ValueTest::Compare(Comparison::Less, _) => 5,
            ValueTest::Compare(Comparison::Greater, _) => 6,
            ValueTest::Compare(Comparison::AtLeast, _) => 7,
            ValueTest::Regex(_) => 8,
            ValueTest::Mod { .. } => 9,
            ValueTest::Exists => 10,
            ValueTest::In(..) => 11,
            ValueTest::Bits(_) => 12,
            ValueTest::Type(_) => 13,
            ValueTest::Geo(_) => 14,
        };
        (rank, path)
    }
}

fn conjunction(nodes: Vec<FilterNode>, collation: &Collation) -> FilterNode {
    let mut all = Vec::new();
    for node in nodes {
        match node.simplified(collation) {
            FilterNode::And(inner) => all.extend(inner),
            FilterNode::Or(any) if any.is_empty() => return FilterNode::NEVER,
            other => all.push(other),
        }
    }
    all.sort_by(|a, b| a.rank().cmp(&b.rank()));
    <[FilterNode; 1]>::try_from(all).map_or_else(FilterNode::And, |[only]| only)
}

fn disjunction(nodes: Vec<FilterNode>, collation: &Collation) -> FilterNode {
    let mut any = Vec::new();
    for node in nodes {
        match node.simplified(collation) {
            FilterNode::Or(inner) => any.extend(inner),
            FilterNode::And(all) if all.is_empty() => return FilterNode::ALWAYS,
            other => any.push(other),
        }
    }
    <[FilterNode; 1]>::try_from(any)
        .map_or_else(|any| as_list(&any, collation).unwrap_or(FilterNode::Or(any)), |[only]| only)
}

/// Alternatives that are all values or patterns for one path are an `$in`.
fn as_list(alternatives: &[FilterNode], collation: &Collation) -> Option<FilterNode> {
    let FilterNode::Field(shared, _) = alternatives.first()? else { return None };
    let (mut values, mut patterns) = (Vec::<Value<'_>>::new(), Vec::new());
    for alternative in alternatives {
        match alternative {
            FilterNode::Field(path, _) if path != shared => return None,
            FilterNode::Field(_, ValueTest::Compare(Comparison::Equal, value))
                if value.as_value().kind() != Kind::Regex =>
            {
                values.push(value.as_value());
            }
            FilterNode::Field(_, ValueTest::Regex(pattern)) => patterns.push(pattern.clone()),
            _ => return None,
        }
    }
    Some(
        FilterNode::Field(shared.clone(), ValueTest::In(ValueSet::new(values, collation), patterns))
            .simplified(collation),
    )
}
