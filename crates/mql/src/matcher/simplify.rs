//! The rewrites that MongoDB makes to a filter and that show in its answers.
//!
//! None changes which documents match. But `{$or: [{a: 1}]}` seeds an upsert as `{a: 1}` does, and of two
//! tests on arrays, the one that MongoDB's order puts last decides what `$` means.

use super::{Node, Test};
use crate::raw::{Kind, Value};
use crate::set::ValueSet;
use crate::{Collation, Comparison};

impl Node {
    pub(super) fn simplified(self, collation: &Collation) -> Self {
        match self {
            Self::And(nodes) => conjunction(nodes, collation),
            Self::Or(nodes) => disjunction(nodes, collation),
            Self::Not(node) => match node.simplified(collation) {
                Self::And(all) if all.is_empty() => Self::NEVER,
                Self::Or(any) if any.is_empty() => Self::ALWAYS,
                other => other.negated(),
            },
            Self::Field(path, Test::In(values, patterns)) => match (values.members(), &patterns[..]) {
                ([], []) => Self::NEVER,
                ([only], []) => Self::Field(path, Test::Compare(Comparison::Equal, only.clone())),
                ([], [only]) => Self::Field(path, Test::Regex(only.clone())),
                _ => Self::Field(path, Test::In(values, patterns)),
            },
            Self::Field(_, Test::ElementFields(inner) | Test::ElementValue(inner)) if matches!(inner.clone().simplified(collation), Self::Or(any) if any.is_empty()) => {
                Self::NEVER
            }
            other => other,
        }
    }

    /// MongoDB evaluates conjuncts in this order.
    fn rank(&self) -> (u8, &[u8]) {
        let Self::Field(path, test) = self else { return (u8::MAX, b"") };
        let rank = match test {
            Test::ElementFields(_) => 0,
            Test::ElementValue(_) => 1,
            Test::Size(_) => 2,
            Test::Compare(Comparison::Equal, _) => 3,
            Test::Compare(Comparison::AtMost, _) => 4,
            Test::Compare(Comparison::Less, _) => 5,
            Test::Compare(Comparison::Greater, _) => 6,
            Test::Compare(Comparison::AtLeast, _) => 7,
            Test::Regex(_) => 8,
            Test::Mod { .. } => 9,
            Test::Exists => 10,
            Test::In(..) => 11,
            Test::Bits(_) => 12,
            Test::Type(_) => 13,
        };
        (rank, path)
    }
}

fn conjunction(nodes: Vec<Node>, collation: &Collation) -> Node {
    let mut all = Vec::new();
    for node in nodes {
        match node.simplified(collation) {
            Node::And(inner) => all.extend(inner),
            Node::Or(any) if any.is_empty() => return Node::NEVER,
            other => all.push(other),
        }
    }
    all.sort_by(|a, b| a.rank().cmp(&b.rank()));
    <[Node; 1]>::try_from(all).map_or_else(Node::And, |[only]| only)
}

fn disjunction(nodes: Vec<Node>, collation: &Collation) -> Node {
    let mut any = Vec::new();
    for node in nodes {
        match node.simplified(collation) {
            Node::Or(inner) => any.extend(inner),
            Node::And(all) if all.is_empty() => return Node::ALWAYS,
            other => any.push(other),
        }
    }
    <[Node; 1]>::try_from(any)
        .map_or_else(|any| as_list(&any, collation).unwrap_or(Node::Or(any)), |[only]| only)
}

/// Alternatives that are all values or patterns for one path are an `$in`.
fn as_list(alternatives: &[Node], collation: &Collation) -> Option<Node> {
    let Node::Field(shared, _) = alternatives.first()? else { return None };
    let (mut values, mut patterns) = (Vec::<Value<'_>>::new(), Vec::new());
    for alternative in alternatives {
        match alternative {
            Node::Field(path, _) if path != shared => return None,
            Node::Field(_, Test::Compare(Comparison::Equal, value))
                if value.as_value().kind() != Kind::Regex =>
            {
                values.push(value.as_value());
            }
            Node::Field(_, Test::Regex(pattern)) => patterns.push(pattern.clone()),
            _ => return None,
        }
    }
    Some(
        Node::Field(shared.clone(), Test::In(ValueSet::new(values, collation), patterns))
            .simplified(collation),
    )
}
