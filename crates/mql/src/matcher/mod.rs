//! Which documents a filter matches.
//!
//! A filter is parsed into a tree of [`FilterNode`]s and simplified as MongoDB simplifies it, because the
//! simplified tree decides what `$` means and what an upsert starts from. [`walk`] finds the values
//! that a path reaches, and a [`ValueTest`] judges each.

mod bits;
mod condition;
mod explain;
mod node;
mod parse;
mod regex;
mod schema;
mod simplify;
mod test;
mod walk;

pub use explain::explain_failure;
pub(crate) use node::{FilterNode, all, any};
pub(crate) use parse::{Parser, is_field_operator, operators_in};
pub(crate) use regex::{Groups, Regex};
use schema::Schema;
pub(crate) use test::ValueTest;

use crate::raw::{Doc, Value};
use crate::{Collation, Comparison, Error, Scope};

/// A filter, ready to be tried on documents. The default matches all.
///
/// ```
/// # use dynaport_mql::{Matcher, Scope, json, raw::Doc};
/// let filter = json::parse_document("{'lines.count': {$gt: 2}}")?;
/// let order = json::parse_document("{lines: [{count: 1}, {count: 3}]}")?;
/// let matcher = Matcher::parse(Doc::parse(&filter)?, &Scope::default())?;
/// assert!(matcher.matches(Doc::parse(&order)?)?);
/// assert_eq!(matcher.position(Doc::parse(&order)?)?, Some(1));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Matcher {
    root: FilterNode,
    collation: Collation,
    has_expression: bool,
}

impl Matcher {
    pub fn parse(filter: Doc<'_>, scope: &Scope) -> Result<Self, Error> {
        Parser::new(scope).matcher(filter)
    }

    pub(crate) fn new(root: FilterNode, scope: &Scope) -> Self {
        let has_expression = root.leaves().iter().any(|leaf| matches!(leaf, FilterNode::Expression(_)));
        Self { root: root.simplified(&scope.collation), collation: scope.collation.clone(), has_expression }
    }

    /// They share one collation.
    pub(crate) fn all(matchers: &[&Self]) -> Self {
        let collation = matchers.first().map(|first| first.collation.clone()).unwrap_or_default();
        Self {
            root: FilterNode::And(matchers.iter().map(|matcher| matcher.root.clone()).collect())
                .simplified(&collation),
            has_expression: matchers.iter().any(|matcher| matcher.has_expression),
            collation,
        }
    }

    pub(crate) fn collation(&self) -> &Collation {
        &self.collation
    }

    /// Whether `$expr` stands anywhere in the filter.
    pub(crate) fn has_expression(&self) -> bool {
        self.has_expression
    }

    pub fn matches(&self, doc: Doc<'_>) -> Result<bool, Error> {
        self.root.matches(doc, &self.collation, &mut None)
    }

    /// The array element through which the document matches: the one that `$` means.
    pub fn position(&self, doc: Doc<'_>) -> Result<Option<usize>, Error> {
        let mut position = None;
        let matches = self.root.matches(doc, &self.collation, &mut position)?;
        Ok(position.filter(|_| matches))
    }

    /// The dotted paths that the filter holds to one value each.
    pub(crate) fn equalities(&self) -> impl Iterator<Item = (&[u8], Value<'_>)> {
        let conjuncts = match &self.root {
            FilterNode::And(all) => all,
            only => std::slice::from_ref(only),
        };
        conjuncts.iter().filter_map(|node| match node {
            FilterNode::Field(path, ValueTest::Compare(Comparison::Equal, value)) => {
                Some((&path[..], value.as_value()))
            }
            _ => None,
        })
    }
}
