//! A filter, taken apart as far as keys and indexes can make use of it. `matcher/condition.rs` derives it.

use std::cmp::Ordering;
use std::sync::Arc;

use crate::Path;
use crate::raw::{Kind, OwnedValue, Value};

/// Any filter has this form. What it does not break down is kept by its operator's name.
#[derive(Clone, Debug, PartialEq)]
pub enum Condition {
    All(Vec<Condition>),
    Any(Vec<Condition>),
    Field(Path, Test),
    /// Such as `$expr`, `$nor` or `$text`.
    Other(String),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Test {
    Compare(Comparison, OwnedValue),
    /// Shared, as each branch of an `$or` has its own copy of the conditions around it.
    In(Arc<[OwnedValue]>),
    Exists(bool),
    Type(Vec<Kind>),
    /// With the text that every match starts with, if the pattern says so.
    Regex {
        prefix: Option<String>,
    },
    /// Such as `$ne`, `$size` or `$near`.
    Other(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    Equal,
    Greater,
    AtLeast,
    Less,
    AtMost,
}

impl Comparison {
    const OPERATORS: [(Self, &'static str); 5] = [
        (Self::Equal, "$eq"),
        (Self::Greater, "$gt"),
        (Self::AtLeast, "$gte"),
        (Self::Less, "$lt"),
        (Self::AtMost, "$lte"),
    ];

    pub fn named(operator: &str) -> Option<Self> {
        Self::OPERATORS.iter().find(|(_, name)| *name == operator).map(|(comparison, _)| *comparison)
    }

    pub fn operator(self) -> &'static str {
        Self::OPERATORS[self as usize].1
    }

    /// Whether a value that stands so to the operand passes.
    pub fn admits(self, ordering: Ordering) -> bool {
        match self {
            Self::Equal => ordering.is_eq(),
            Self::Greater => ordering.is_gt(),
            Self::AtLeast => ordering.is_ge(),
            Self::Less => ordering.is_lt(),
            Self::AtMost => ordering.is_le(),
        }
    }
}

impl Test {
    /// The test for a regular expression.
    pub fn regex(pattern: &[u8], flags: &[u8]) -> Self {
        regex(pattern, flags)
    }

    /// The values that the field must equal one of, if that is what the test asks.
    pub fn values(&self) -> Option<Vec<Value<'_>>> {
        match self {
            Self::Compare(Comparison::Equal, value) => Some(vec![value.as_value()]),
            Self::In(values) => Some(values.iter().map(OwnedValue::as_value).collect()),
            // An index holds a missing field as null.
            Self::Exists(false) => Some(vec![Value::NULL]),
            _ => None,
        }
    }
}

impl Default for Condition {
    fn default() -> Self {
        Self::ALWAYS
    }
}

impl Condition {
    pub(crate) const ALWAYS: Self = Self::All(Vec::new());

    /// The conditions that must all hold, with nested `$and`s and one-branch `$or`s opened.
    pub fn conjuncts(&self) -> Vec<&Self> {
        match self {
            Self::All(all) => all.iter().flat_map(Self::conjuncts).collect(),
            Self::Any(any) if any.len() == 1 => any[0].conjuncts(),
            other => vec![other],
        }
    }

    /// Every field test and every `Other`, at any depth.
    pub fn leaves(&self) -> Vec<&Self> {
        match self {
            Self::All(children) | Self::Any(children) => children.iter().flat_map(Self::leaves).collect(),
            leaf => vec![leaf],
        }
    }

    /// The same condition as alternatives that have no `$or` in them. One that would make more than
    /// `most` alternatives is left whole.
    pub fn branches(&self, most: usize) -> Vec<Vec<&Self>> {
        let mut branches = vec![Vec::new()];
        for conjunct in self.conjuncts() {
            let alternatives = match conjunct {
                Self::Any(any) if any.len() <= most => {
                    any.iter().flat_map(|branch| branch.branches(most)).collect()
                }
                _ => Vec::new(),
            };
            if alternatives.is_empty() || alternatives.len() * branches.len() > most {
                branches.iter_mut().for_each(|branch| branch.push(conjunct));
            } else {
                let extended =
                    |branch: Vec<_>| alternatives.iter().map(move |more| [&branch[..], more].concat());
                branches = branches.into_iter().flat_map(extended).collect();
            }
        }
        branches
    }
}

pub(crate) fn regex(pattern: &[u8], flags: &[u8]) -> Test {
    let pattern = str::from_utf8(pattern).ok().filter(|_| flags.iter().all(|flag| b"su".contains(flag)));
    Test::Regex { prefix: pattern.and_then(literal_prefix) }
}

fn literal_prefix(pattern: &str) -> Option<String> {
    let mut rest =
        pattern.strip_prefix('^').or(pattern.strip_prefix(r"\A")).filter(|rest| !rest.contains('|'))?;
    let mut prefix = String::new();
    loop {
        let mut characters = rest.chars();
        prefix.push(match characters.next() {
            Some('\\') if let Some(escaped) = characters.next().filter(|c| !c.is_alphanumeric()) => escaped,
            Some(plain) if !r"\^$.[]()?*+{".contains(plain) => plain,
            _ => break,
        });
        rest = characters.as_str();
    }
    // The last character is optional if a quantifier follows it, even past a comment or an empty quotation.
    if ["?", "*", "{", "(?#", r"\E", r"\Q"].iter().any(|opening| rest.starts_with(opening)) {
        prefix.pop();
    }
    Some(prefix).filter(|prefix| !prefix.is_empty())
}
