//! Operations written out with `?` for their values. Two with one pattern cost about the same.

use std::fmt::{self, Display, Formatter};

use crate::raw::{Kind, Value};
use crate::{Change, Comparison, Condition, Operation, Test};

impl Display for Operation {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(self.verb.name())?;
        if self.verb != crate::Verb::Insert {
            write!(f, " {{{}}}", self.filter)?;
        }
        if !self.sort.is_empty() {
            let fields = self
                .sort
                .iter()
                .map(|field| format!("{}: {}", field.path, if field.descending { -1 } else { 1 }));
            write!(f, " sort {{{}}}", joined(fields))?;
        }
        match (&self.change, self.limit) {
            (None, Some(limit)) => write!(f, " limit {limit}")?,
            (Some(_), None) => f.write_str(" many")?,
            _ => {}
        }
        if let Some(fields) = self.returns.as_ref().filter(|fields| !fields.is_empty()) {
            write!(f, " returning {}", joined(fields))?;
        }
        match &self.change {
            Some(Change::Fields { paths, .. }) if !paths.is_empty() => {
                write!(f, " changing {}", joined(paths))?
            }
            Some(Change::Whole) => f.write_str(" replacing")?,
            Some(Change::Remove) if self.verb != crate::Verb::Delete => f.write_str(" removing")?,
            _ => {}
        }
        if !self.stages.is_empty() {
            write!(f, " then {}", joined(&self.stages))?;
        }
        let notes = [
            (self.upserts, " or insert"),
            (self.collation.is_some(), " with a collation"),
            (self.accepts_lag, " from a secondary"),
            (self.in_transaction, " in a transaction"),
        ];
        notes.iter().filter(|(applies, _)| *applies).try_for_each(|(_, note)| f.write_str(note))
    }
}

/// Conjuncts stand in the order of their text, and branches that read alike are counted, not repeated.
impl Display for Condition {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let sorted = |mut texts: Vec<String>| {
            texts.sort();
            texts
        };
        match self {
            Self::All(_) => {
                let mut conjuncts = sorted(self.conjuncts().iter().map(ToString::to_string).collect());
                conjuncts.dedup();
                f.write_str(&conjuncts.join(", "))
            }
            Self::Any(any) => {
                let branches = sorted(any.iter().map(|branch| format!("{{{branch}}}")).collect());
                let counted = branches.chunk_by(PartialEq::eq).map(|alike| match alike.len() {
                    1 => alike[0].clone(),
                    count => format!("{} ×{count}", alike[0]),
                });
                write!(f, "$or [{}]", joined(counted))
            }
            Self::Field(path, test) => write!(f, "{path} {test}"),
            Self::Other(operator) => f.write_str(operator),
        }
    }
}

impl Display for Test {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Compare(comparison, value) => {
                let sign = match comparison {
                    Comparison::Equal => "=",
                    Comparison::Greater => ">",
                    Comparison::AtLeast => ">=",
                    Comparison::Less => "<",
                    Comparison::AtMost => "<=",
                };
                write!(f, "{sign} {}", placeholder(value.as_value()))
            }
            Self::In(values) => {
                let null = if values.iter().any(|value| value.as_value() == Value::NULL) {
                    ", null among them"
                } else {
                    ""
                };
                write!(f, "in [? ×{}{null}]", values.len())
            }
            Self::Exists(true) => f.write_str("exists"),
            Self::Exists(false) => f.write_str("is missing"),
            Self::Type(kinds) => {
                write!(f, "is {}", Vec::from_iter(kinds.iter().map(|kind| kind.alias())).join(" or "))
            }
            Self::Regex { prefix: Some(_) } => f.write_str("starts with ?"),
            Self::Regex { prefix: None } => f.write_str("matches ?"),
            Self::Other(operator) => write!(f, "{operator} ?"),
        }
    }
}

/// Null and arrays stay visible: they reveal no data, and they decide whether a key can be used.
fn placeholder(value: Value<'_>) -> &'static str {
    match value.kind() {
        Kind::Null => "null",
        Kind::Array => "[?]",
        _ => "?",
    }
}

fn joined(parts: impl IntoIterator<Item = impl ToString>) -> String {
    Vec::from_iter(parts.into_iter().map(|part| part.to_string())).join(", ")
}
