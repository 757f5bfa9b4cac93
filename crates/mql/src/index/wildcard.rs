//! A wildcard index: one key for each value below some fields. Other fields of a compound one are left to the filter.

use crate::options::{self, Unsupported};
use crate::order::Class;
use crate::raw::{Doc, OwnedValue, Value, View};
use crate::{Comparison, Condition, Path, Test, operand};

#[derive(Debug, PartialEq)]
pub struct WildcardIndex {
    /// Dotted. An empty one is the whole document.
    included: Vec<String>,
    excluded: Vec<String>,
}

impl WildcardIndex {
    pub const KEY_FIELDS: [&str; 2] = ["$path", "$value"];

    /// `field` is the key's, which ends in `$**`.
    pub(super) fn parse(spec: Doc<'_>, field: &str) -> Result<Self, Unsupported> {
        let (mut included, mut excluded) = (Vec::new(), Vec::new());
        let projection = options::document(spec, "wildcardProjection")?.unwrap_or(Doc::EMPTY);
        walk(projection.into(), "", &mut |path, flag| {
            if options::is_true(flag) { &mut included } else { &mut excluded }.push(path.to_owned());
        });
        let names_id = included.iter().any(|path| is_below(path, "_id"));
        if included.is_empty() || included == ["_id"] && !excluded.is_empty() {
            included.push(field.trim_end_matches("$**").trim_end_matches('.').into());
        }
        excluded.extend((!names_id && !is_below(field, "_id")).then(|| "_id".into()));
        Ok(Self { included, excluded })
    }

    pub fn covers(&self, path: &str) -> bool {
        let is_among = |fields: &[String]| fields.iter().any(|field| is_below(path, field));
        is_among(&self.included) && !is_among(&self.excluded)
    }

    pub(super) fn keys(&self, doc: Doc<'_>) -> Vec<Vec<OwnedValue>> {
        let mut keys = Vec::new();
        walk(doc.into(), "", &mut |path, value| {
            keys.extend((is_keyed(value) && self.covers(path)).then(|| vec![path.into(), value.into()]));
        });
        keys
    }

    /// A test of each of its [`KEY_FIELDS`](Self::KEY_FIELDS), for each condition that it can serve.
    pub(super) fn choices(&self, branch: &[&Condition]) -> Vec<Vec<Test>> {
        let is_served = |path: &Path, test: &Test| {
            let has_keys = match test {
                Test::Compare(_, value) => is_keyed(value.as_value()),
                Test::In(values) => values.iter().all(|value| is_keyed(value.as_value())),
                Test::Regex { prefix } => prefix.is_some(),
                _ => false,
            };
            has_keys && !path.has_position() && self.covers(&path.to_string())
        };
        let choice = |condition: &&Condition| match condition {
            Condition::Field(path, test) if is_served(path, test) => {
                Some(vec![Test::Compare(Comparison::Equal, path.to_string().as_str().into()), test.clone()])
            }
            _ => None,
        };
        branch.iter().filter_map(choice).collect()
    }
}

/// A test for any other value can pass where there is no key.
fn is_keyed(value: Value<'_>) -> bool {
    use Class::{Array, Document, MaxKey, MinKey, Null, Undefined};
    !matches!(Class::of(value), Array | Document | MaxKey | MinKey | Null | Undefined)
}

fn is_below(path: &str, field: &str) -> bool {
    field.is_empty() || path.strip_prefix(field).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

fn walk(value: Value<'_>, path: &str, visit: &mut dyn FnMut(&str, Value<'_>)) {
    match value.view() {
        View::Document(doc) => doc.fields().for_each(|(name, value)| {
            let name = operand::text(name);
            walk(value, &if path.is_empty() { name.into() } else { format!("{path}.{name}") }, visit);
        }),
        View::Array(elements) => {
            elements
                .values()
                .filter(|element| element.as_array().is_none())
                .for_each(|element| walk(element, path, visit));
        }
        _ => visit(path, value),
    }
}
