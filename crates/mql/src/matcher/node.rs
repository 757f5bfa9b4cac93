//! A parsed filter, and how it is evaluated.

use std::sync::Arc;

use super::walk::Walk;
use super::{Schema, ValueTest};
use crate::geo::Near;
use crate::raw::{Doc, Value};
use crate::text::TextSearch;
use crate::{Collation, Error, Expression, work};

#[derive(Clone, Debug)]
pub(crate) enum FilterNode {
    And(Vec<FilterNode>),
    Or(Vec<FilterNode>),
    Not(Box<FilterNode>),
    /// A dotted path, and what one of the values there must pass.
    Field(Box<[u8]>, ValueTest),
    Expression(Expression),
    Schema(Schema),
    Text(Arc<TextSearch>),
    Near(Arc<Near>),
    Where(Arc<crate::script::Script>),
    /// A filter that was refused, and is kept only for its shape.
    Invalid(Box<Error>),
}

impl Default for FilterNode {
    fn default() -> Self {
        Self::ALWAYS
    }
}

impl FilterNode {
    pub const ALWAYS: Self = Self::And(Vec::new());
    pub const NEVER: Self = Self::Or(Vec::new());

    pub fn negated(self) -> Self {
        Self::Not(Box::new(self))
    }

    /// What must all hold.
    pub fn conjuncts(&self) -> Vec<&Self> {
        match self {
            Self::And(nodes) => nodes.iter().flat_map(Self::conjuncts).collect(),
            Self::Or(nodes) if nodes.len() == 1 => nodes[0].conjuncts(),
            other => vec![other],
        }
    }

    /// Its fields and expressions, but not what is inside `$elemMatch`.
    pub fn leaves(&self) -> Vec<&Self> {
        match self {
            Self::And(nodes) | Self::Or(nodes) => nodes.iter().flat_map(Self::leaves).collect(),
            Self::Not(node) => node.leaves(),
            _ => vec![self],
        }
    }

    /// Sets `position` to the array element that matched. The last test to find one decides, and those
    /// under `$or` and `$not` have no say.
    pub fn matches(
        &self,
        doc: Doc<'_>,
        collation: &Collation,
        position: &mut Option<usize>,
    ) -> Result<bool, Error> {
        match self {
            Self::And(nodes) => all(nodes, |node| node.matches(doc, collation, position)),
            Self::Or(nodes) => any(nodes, |node| node.matches(doc, collation, &mut None)),
            Self::Not(node) => Ok(!node.matches(doc, collation, &mut None)?),
            Self::Expression(expression) => expression.is_true(doc),
            Self::Invalid(error) => Err(Error::clone(error)),
            Self::Schema(schema) => schema.accepts(doc.into()),
            Self::Where(script) => Ok(script.call([doc.into()])?.is_true()),
            Self::Text(search) => search.matches(doc),
            Self::Near(near) => Ok(near.nearest(doc).is_some()),
            Self::Field(path, test) => {
                let visit = |value: Option<Value<'_>>, element: Option<usize>| {
                    let passes = test.passes(value, collation, position)?;
                    if passes && element.is_some() {
                        *position = element;
                    }
                    Ok(passes)
                };
                Walk { visit, enters_last_array: !test.is_about_arrays() }.any(doc, path)
            }
        }
    }

    /// Tries the tests on the value itself, whatever their paths, as `$elemMatch: {$gt: 1}` does.
    pub fn accepts(&self, value: Value<'_>, collation: &Collation) -> Result<bool, Error> {
        match self {
            Self::And(nodes) => all(nodes, |node| node.accepts(value, collation)),
            Self::Or(nodes) => any(nodes, |node| node.accepts(value, collation)),
            Self::Not(node) => Ok(!node.accepts(value, collation)?),
            Self::Expression(_)
            | Self::Schema(_)
            | Self::Text(_)
            | Self::Near(_)
            | Self::Where(_)
            | Self::Invalid(_) => {
                unreachable!("it is not among the operators of a field")
            }
            Self::Field(_, test) => test.passes(Some(value), collation, &mut None),
        }
    }
}

/// [`Iterator::any`] for a question that can fail.
pub(crate) fn any<T>(
    items: impl IntoIterator<Item = T>,
    mut holds: impl FnMut(T) -> Result<bool, Error>,
) -> Result<bool, Error> {
    for item in items {
        work::charge(0)?;
        if holds(item)? {
            return Ok(true);
        }
    }
    Ok(false)
}

pub(crate) fn all<T>(
    items: impl IntoIterator<Item = T>,
    mut holds: impl FnMut(T) -> Result<bool, Error>,
) -> Result<bool, Error> {
    Ok(!any(items, |item| Ok(!holds(item)?))?)
}
