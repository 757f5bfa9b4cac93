//! From the matcher's tree to the [`Condition`] that the router reads.
//!
//! Invariant: every document that the tree matches meets the condition. An operator that keys cannot use is kept
//! by its name, so that nothing takes the condition for the whole filter.

use super::{FilterNode, Parser, ValueTest, operators_in};
use crate::condition::{self, Condition, Test};
use crate::operand::text;
use crate::raw::{Doc, OwnedValue, Value};
use crate::{Comparison, Path, Scope};

/// Each test that `$elemMatch` implies keeps a copy of the array's path. Past this many bytes none is kept.
const MAX_PATH_BYTES: usize = 64 * 1024 * 1024;

impl FilterNode {
    pub(crate) fn condition(&self) -> Condition {
        let mut conjuncts = Vec::new();
        self.push_conjuncts(&mut conjuncts);
        Condition::All(conjuncts)
    }

    fn push_conjuncts(&self, conjuncts: &mut Vec<Condition>) {
        let conjunct = match self {
            Self::And(nodes) => return nodes.iter().for_each(|node| node.push_conjuncts(conjuncts)),
            Self::Or(nodes) if nodes.is_empty() => Condition::Other("$alwaysFalse".into()),
            Self::Or(nodes) => Condition::Any(nodes.iter().map(Self::condition).collect()),
            Self::Not(node) => negation(node),
            Self::Field(path, test) => {
                conjuncts.extend(implied_by_element(path, test));
                on_field(path, test.summary())
            }
            Self::Expression(_) => Condition::Other("$expr".into()),
            Self::Schema(_) => Condition::Other("$jsonSchema".into()),
            Self::Where(_) => Condition::Other("$where".into()),
            Self::Text(_) => Condition::Other("$text".into()),
            Self::Near(near) => match near.path() {
                Some(path) => Condition::Field(path.clone(), other("$near")),
                None => Condition::Other("$near".into()),
            },
            Self::Invalid(error) => Condition::Other(error.message.clone()),
        };
        conjuncts.push(conjunct);
    }

    /// The tests on fields that must all pass.
    fn required_tests(&self) -> Vec<(&[u8], &ValueTest)> {
        match self {
            Self::And(nodes) => nodes.iter().flat_map(Self::required_tests).collect(),
            Self::Field(path, test) => vec![(path, test)],
            _ => Vec::new(),
        }
    }
}

impl ValueTest {
    fn summary(&self) -> Test {
        match self {
            Self::Compare(comparison, operand) => Test::Compare(*comparison, operand.clone()),
            Self::In(values, patterns) if patterns.is_empty() => Test::In(values.given().cloned().collect()),
            Self::In(..) => other("$in"),
            Self::Regex(regex) => condition::regex(regex.pattern().as_bytes(), regex.flags()),
            Self::Exists => Test::Exists(true),
            Self::Type(kinds) => Test::Type(kinds.clone()),
            Self::Mod { .. } => other("$mod"),
            Self::Bits(bits) => other(bits.operator()),
            Self::Geo(test) => other(test.operator()),
            Self::Size(_) => other("$size"),
            Self::ElementFields(_) | Self::ElementValue(_) => other("$elemMatch"),
        }
    }
}

impl Condition {
    /// The condition of a filter that need not be valid, such as one in a workload whose values were masked.
    /// What the matcher refuses is kept by its operator's name. A query that runs uses [`crate::Filter`].
    pub fn parse(filter: Doc<'_>) -> Self {
        let scope = Scope::default();
        parse_leniently(Parser::for_query(&scope), filter)
    }
}

fn parse_leniently(parser: Parser<'_>, filter: Doc<'_>) -> Condition {
    let mut conjuncts = Vec::new();
    for (name, value) in filter.fields() {
        let branches = || -> Option<Vec<_>> {
            let list = value.as_array().filter(|list| !list.is_empty())?;
            list.values().map(|branch| Some(parse_leniently(parser, branch.as_document()?))).collect()
        };
        match (name, operators_in(value)) {
            (b"$and", _) if let Some(all) = branches() => conjuncts.extend(all),
            (b"$or", _) if let Some(any) = branches() => conjuncts.push(Condition::Any(any)),
            _ if let Ok(node) = parser.conjunct(name, value) => node.push_conjuncts(&mut conjuncts),
            (path, Some(operators))
                if !path.starts_with(b"$") && is_affordable(path, operators.fields().count()) =>
            {
                for (operator, operand) in operators.fields() {
                    match parser.operator(path, &text(operator), operand, operators) {
                        Ok(node) => node.push_conjuncts(&mut conjuncts),
                        Err(_) => conjuncts.push(on_field(path, other(&text(operator)))),
                    }
                }
            }
            _ => conjuncts.push(Condition::Other(text(name).into())),
        }
    }
    Condition::All(conjuncts)
}

fn negation(node: &FilterNode) -> Condition {
    match node {
        FilterNode::Field(path, ValueTest::Exists) => on_field(path, Test::Exists(false)),
        FilterNode::Field(path, ValueTest::Compare(Comparison::Equal, _)) => on_field(path, other("$ne")),
        FilterNode::Field(path, ValueTest::In(..)) => on_field(path, other("$nin")),
        FilterNode::Or(_) => Condition::Other("$nor".into()),
        // The operators under one `$not` share their path.
        _ => match node.leaves().first() {
            Some(FilterNode::Field(path, _)) => on_field(path, other("$not")),
            _ => Condition::Other("$not".into()),
        },
    }
}

/// If one element passes all of some comparisons, then the array passes each of them.
fn implied_by_element(array: &[u8], test: &ValueTest) -> Vec<Condition> {
    let (ValueTest::ElementFields(element) | ValueTest::ElementValue(element)) = test else {
        return Vec::new();
    };
    let tests = element.required_tests();
    if !is_affordable(array, tests.len()) {
        return Vec::new();
    }
    // A null also matches elements that are arrays, which a dotted path does not look into.
    let is_not_null = |value: &OwnedValue| value.as_value() != Value::NULL;
    let mut implied = Vec::new();
    for (field, inner) in tests {
        let is_about_field = matches!(test, ValueTest::ElementFields(_));
        let dotted = if is_about_field { [array, field].join(&b'.') } else { array.to_vec() };
        // A position in an element is not that position in the array.
        let Some(path) = field_path(&dotted).filter(|path| !(is_about_field && path.has_position())) else {
            continue;
        };
        match inner {
            ValueTest::Compare(_, value) if is_not_null(value) => {
                implied.push(Condition::Field(path, inner.summary()))
            }
            ValueTest::In(values, patterns)
                if patterns.is_empty() && values.members().iter().all(is_not_null) =>
            {
                implied.push(Condition::Field(path, inner.summary()));
            }
            _ if is_about_field => implied.extend(implied_by_element(&dotted, inner)),
            _ => {}
        }
    }
    implied
}

fn is_affordable(path: &[u8], tests: usize) -> bool {
    path.len().saturating_mul(tests) <= MAX_PATH_BYTES
}

fn on_field(dotted: &[u8], test: Test) -> Condition {
    match field_path(dotted) {
        Some(path) => Condition::Field(path, test),
        None => Condition::Other(text(dotted).into()),
    }
}

/// `None` if no index can have such a field.
fn field_path(dotted: &[u8]) -> Option<Path> {
    Path::parse(str::from_utf8(dotted).ok().filter(|dotted| !dotted.starts_with('$'))?).ok()
}

fn other(operator: &str) -> Test {
    Test::Other(operator.into())
}
