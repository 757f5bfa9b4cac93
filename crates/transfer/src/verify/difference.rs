//! One way in which the target is not the source. It names fields and types, but never values.

use std::collections::HashMap;
use std::fmt;

use dynaport_mql::Namespace;
use dynaport_mql::raw::{Doc, Value};
use serde::Serialize;

#[derive(Clone, Debug, Serialize)]
pub struct Difference {
    pub namespace: Namespace,
    /// As Extended JSON; unset for a stray item that belongs to no document.
    #[serde(rename = "_id")]
    pub id: Option<String>,
    #[serde(flatten)]
    pub problem: Problem,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, thiserror::Error)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Problem {
    #[error("missing from the target")]
    Missing,
    #[error("not in the source ({key})")]
    Extra { key: String },
    #[error("field `{field}` {how}")]
    Changed { field: String, how: String },
    #[error("its item cannot be read: {cause}")]
    Unreadable { cause: String },
    #[error("its entry in index `{index}` is missing")]
    MissingEntry { index: String },
    #[error("its entry in index `{index}` was changed")]
    ChangedEntry { index: String },
    #[error("its part {part} in the side table was changed")]
    ChangedPart { part: usize },
    #[error("the side table has an item that no document accounts for ({key})")]
    ExtraEntry { key: String },
    #[error(
        "a late batch of the copy undid a write to it; the table's stream keeps what it replaced for a day"
    )]
    Overwritten,
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.namespace)?;
        self.id.iter().try_for_each(|id| write!(f, " _id {id}"))?;
        write!(f, ": {}", self.problem)
    }
}

/// The fields in which two documents differ. There is at least one unless their bytes are equal.
pub(super) fn changed_fields(source: &[u8], target: &[u8]) -> Vec<Problem> {
    let mut problems = Vec::new();
    match (source == target, Doc::parse(source), Doc::parse(target)) {
        (true, ..) => {}
        (_, Ok(source), Ok(target)) => compare_documents(source, target, "", &mut problems),
        (_, Err(cause), _) | (_, _, Err(cause)) => {
            problems.push(Problem::Unreadable { cause: cause.to_string() })
        }
    }
    problems
}

fn compare_documents(source: Doc<'_>, target: Doc<'_>, parent: &str, problems: &mut Vec<Problem>) {
    let path = |name: &[u8]| format!("{parent}{}", String::from_utf8_lossy(name));
    let changed = |name, how: &str| Problem::Changed { field: path(name), how: how.into() };
    let known = problems.len();
    let [in_source, in_target] = [source, target].map(|doc| doc.fields().collect::<HashMap<_, _>>());
    for (name, value) in source.fields() {
        match in_target.get(name) {
            None => problems.push(changed(name, "is missing from the target")),
            Some(&other) if other != value && other != in_source[name] => {
                compare_values(value, other, path(name), problems)
            }
            Some(_) => {}
        }
    }
    let added = target.fields().filter(|(name, _)| !in_source.contains_key(name));
    problems.extend(added.map(|(name, _)| changed(name, "is not in the source")));
    if problems.len() == known {
        let moved = source.fields().zip(target.fields()).find(|(ours, theirs)| ours != theirs);
        let (name, _) = moved.map(|(ours, _)| ours).or(source.fields().last()).expect("the documents differ");
        problems.push(changed(name, "stands in another place"));
    }
}

fn compare_values(source: Value<'_>, target: Value<'_>, field: String, problems: &mut Vec<Problem>) {
    let members = |value| Value::as_document(value).or(Value::as_array(value));
    let how = match (members(source), members(target)) {
        _ if source.kind() != target.kind() => {
            format!(
                "has type {} in the source and {} in the target",
                source.kind().alias(),
                target.kind().alias()
            )
        }
        (Some(source), Some(target)) => {
            return compare_documents(source, target, &format!("{field}."), problems);
        }
        _ => "has another value".into(),
    };
    problems.push(Problem::Changed { field, how });
}

#[cfg(test)]
mod tests {
    use dynaport_mql::json::parse_document;

    use super::*;

    fn changes(source: &str, target: &str) -> Vec<String> {
        let [source, target] = [source, target].map(|text| parse_document(text).unwrap());
        changed_fields(&source, &target).iter().map(Problem::to_string).collect()
    }

    #[test]
    fn names_every_changed_field() {
        assert_eq!(
            changes("{a: 1, b: {c: [1, 2], d: 1}, e: 1}", "{a: 1.0, b: {c: [1, 3], d: 1}, f: 1}"),
            [
                "field `a` has type int in the source and double in the target",
                "field `b.c.1` has another value",
                "field `e` is missing from the target",
                "field `f` is not in the source",
            ]
        );
    }

    #[test]
    fn sees_what_equality_would_miss() {
        assert_eq!(
            changes("{a: {x: 1, y: 2}}", "{a: {y: 2, x: 1}}"),
            ["field `a.x` stands in another place"]
        );
        assert_eq!(changes("{a: 0.0}", "{a: -0.0}"), ["field `a` has another value"]);
        assert_eq!(changes("{a: 1, a: 1}", "{a: 1}"), ["field `a` stands in another place"]);
        assert_eq!(changes("{a: NaN}", "{a: NaN}"), [""; 0]);
    }
}
