//! A filter, taken apart as far as keys and indexes can make use of it.

use std::cmp::Ordering;
use std::sync::Arc;

use crate::raw::{Doc, Kind, OwnedValue, Value, View};
use crate::{Path, matcher, options};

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

impl Condition {
    pub(crate) const ALWAYS: Self = Self::All(Vec::new());

    pub fn parse(filter: Doc<'_>) -> Self {
        Self::All(parse_fields(filter, None))
    }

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

/// A field whose tests could take more than this for their paths is left to the matcher.
const MAX_PATH_BYTES: usize = 256 * 1024 * 1024;

fn parse_fields(filter: Doc<'_>, parent: Option<&Path>) -> Vec<Condition> {
    let mut conditions = Vec::new();
    for (name, value) in filter.fields() {
        let name = String::from_utf8_lossy(name);
        let list = || {
            let list = value.as_array().filter(|list| !list.is_empty())?;
            list.values()
                .map(|branch| Some(Condition::All(parse_fields(branch.as_document()?, parent))))
                .collect()
        };
        let path =
            || Path::parse(&parent.map_or_else(|| name.to_string(), |parent| format!("{parent}.{name}")));
        // Each test keeps a copy of its path, and an operand can hold a test in every few bytes.
        let path_bytes =
            name.len() + parent.iter().flat_map(|path| path.names()).map(String::len).sum::<usize>();
        let is_affordable = path_bytes.saturating_mul(value.as_bytes().len() / 8) <= MAX_PATH_BYTES;
        match &*name {
            "$comment" => {}
            "$and" if let Some(all) = list() => conditions.push(Condition::All(all)),
            "$or" if let Some(any) = list() => conditions.push(Condition::Any(any)),
            field
                if !field.starts_with('$')
                    && is_affordable
                    && let Ok(path) = path() =>
            {
                parse_tests(&path, value, &mut conditions);
            }
            other => conditions.push(Condition::Other(other.into())),
        }
    }
    conditions
}

fn operators_in(value: Value<'_>) -> Option<Doc<'_>> {
    let is_operator = |name: &[u8]| {
        name.starts_with(b"$") && !matches!(name, b"$ref" | b"$id" | b"$db" | b"$and" | b"$or" | b"$nor")
    };
    matcher::operators_in(value).filter(|doc| doc.fields().next().is_some_and(|(name, _)| is_operator(name)))
}

fn parse_tests(path: &Path, value: Value<'_>, conditions: &mut Vec<Condition>) {
    let field = |test| Condition::Field(path.clone(), test);
    let Some(operators) = operators_in(value) else {
        return conditions.push(field(match value.view() {
            View::Regex { pattern, flags } => regex(pattern, flags),
            _ => Test::Compare(Comparison::Equal, value.into()),
        }));
    };
    let options = operators.get("$options").and_then(Value::as_str).map(str::as_bytes);
    for (name, operand) in operators.fields() {
        let operator = String::from_utf8_lossy(name);
        let literals =
            operand.as_array().filter(|list| list.values().all(|value| value.kind() != Kind::Regex));
        let test = match &*operator {
            "$options" => continue,
            "$in" if let Some(list) = literals => Test::In(list.values().map(OwnedValue::from).collect()),
            "$exists" => Test::Exists(options::is_true(operand)),
            "$type" if let Ok(kinds) = matcher::types(operand) => Test::Type(kinds),
            "$regex" => match operand.view() {
                View::Regex { pattern, flags } => regex(pattern, options.unwrap_or(flags)),
                View::String(pattern) => regex(pattern, options.unwrap_or_default()),
                _ => Test::Regex { prefix: None },
            },
            "$all" if let Some(list) = operand.as_array().filter(|list| !list.is_empty()) => {
                list.values().for_each(|value| parse_tests(path, value, conditions));
                continue;
            }
            "$elemMatch" => {
                conditions.extend(implied_by_element(path, operand));
                Test::Other(operator.into())
            }
            other => match Comparison::named(other) {
                Some(comparison) => Test::Compare(comparison, operand.into()),
                None => Test::Other(operator.into()),
            },
        };
        conditions.push(field(test));
    }
}

/// If one element passes all of some comparisons, then the array passes each of them.
fn implied_by_element(path: &Path, element: Value<'_>) -> Vec<Condition> {
    let mut implied = Vec::new();
    match (operators_in(element), element.as_document()) {
        (Some(operators), _) if operators.get("$elemMatch").is_none() => {
            parse_tests(path, element, &mut implied)
        }
        (None, Some(fields)) => implied = parse_fields(fields, Some(path)),
        _ => {}
    }
    // A null also matches elements that are arrays, which a dotted path does not look into.
    let is_not_null = |value: &OwnedValue| value.as_value() != Value::NULL;
    implied.retain(|condition| match condition {
        // A position in an element is not that position in the array.
        Condition::Field(inner, _) if inner != path && inner.has_position() => false,
        Condition::Field(_, Test::Compare(_, value)) => is_not_null(value),
        Condition::Field(_, Test::In(values)) => values.iter().all(is_not_null),
        _ => false,
    });
    implied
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
