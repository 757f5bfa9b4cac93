//! `arrayFilters`: which elements each `$[id]` stands for.

use std::collections::{BTreeMap, BTreeSet};

use crate::matcher::{FilterNode, Parser};
use crate::operand::{bad_value, failed_to_parse, text};
use crate::path::split_first;
use crate::raw::{Builder, Doc, Value};
use crate::{Code, Error, Matcher, Scope};

#[derive(Clone, Debug)]
pub(super) struct ArrayFilters(BTreeMap<Box<[u8]>, Matcher>);

impl ArrayFilters {
    pub fn parse(list: Doc<'_>, scope: &Scope) -> Result<Self, Error> {
        let mut filters = BTreeMap::new();
        for filter in list.values() {
            let filter = filter.as_document();
            let filter =
                filter.ok_or_else(|| Error::new(Code::TypeMismatch, "an array filter must be an object"))?;
            let root = Parser::for_elements(scope).filter(filter)?;
            let id = Box::from(identifier(&root)?);
            if filters.contains_key(&id) {
                let message = "Found multiple array filters with the same top-level field name";
                return Err(failed_to_parse(format!("{message} {}", text(&id))));
            }
            filters.insert(id, Matcher::new(root, scope));
        }
        Ok(Self(filters))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn require(&self, id: &[u8], path: &[u8]) -> Result<(), Error> {
        if self.0.contains_key(id) {
            return Ok(());
        }
        Err(bad_value(format!(
            "No array filter found for identifier '{}' in path '{}'",
            text(id),
            text(path)
        )))
    }

    pub fn check_used(&self, used: &BTreeSet<&[u8]>) -> Result<(), Error> {
        let Some(unused) = self.0.keys().find(|id| !used.contains(&id[..])) else { return Ok(()) };
        Err(failed_to_parse(format!(
            "The array filter for identifier '{}' was not used in the update",
            text(unused)
        )))
    }

    /// The empty identifier, of `$[]`, has no filter and selects every element.
    pub fn selects(&self, id: &[u8], element: Value<'_>) -> Result<bool, Error> {
        self.0
            .get(id)
            .map_or(Ok(true), |filter| filter.matches(Builder::new().with(id, element).finish().as_doc()))
    }
}

/// The name that all of a filter's paths start with.
fn identifier(root: &FilterNode) -> Result<&[u8], Error> {
    let mut names = root.leaves().into_iter().filter_map(|leaf| match leaf {
        FilterNode::Field(path, _) => Some(split_first(path).0),
        _ => None,
    });
    let id = names.next().ok_or_else(|| {
        failed_to_parse("Cannot use an expression without a top-level field name in arrayFilters")
    })?;
    if let Some(other) = names.find(|name| *name != id) {
        let (id, other) = (text(id), text(other));
        return Err(failed_to_parse(format!(
            "Expected a single top-level field name, found '{id}' and '{other}'"
        )));
    }
    if !(id.first().is_some_and(u8::is_ascii_lowercase) && id.iter().all(u8::is_ascii_alphanumeric)) {
        return Err(bad_value(format!(
            "The top-level field name must be an alphanumeric string beginning with a lowercase letter, found '{}'",
            text(id)
        )));
    }
    Ok(id)
}
