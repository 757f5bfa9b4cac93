//! What a projection does to each field, and doing it.

use indexmap::IndexMap;

use crate::expression::build::{Array, Object};
use crate::expression::{Datum, Result, fail};
use crate::raw::{Doc, DocBuf, MAX_DEPTH, Value, View};
use crate::{Code, Expression, Matcher};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Keeps only the named fields. Computed ones follow them.
    Include,
    /// Keeps the fields that are not named. A computed one takes the place of the one it replaces.
    Amend,
}

#[derive(Clone, Debug)]
pub enum Rule {
    Keep,
    Drop,
    Compute(Expression),
    /// `$elemMatch`: the first element that matches.
    FirstMatch(Matcher),
    Nested(Tree),
}

#[derive(Clone, Debug, Default)]
pub struct Tree(IndexMap<Vec<u8>, Rule>);

/// One rule's path is the same as another's, or leads through it.
pub enum Collision {
    AtTheEnd,
    OnTheWay,
}

impl Rule {
    fn computes(&self) -> bool {
        match self {
            Self::Keep | Self::Drop => false,
            Self::Compute(_) | Self::FirstMatch(_) => true,
            Self::Nested(tree) => tree.computes(),
        }
    }
}

impl Tree {
    pub fn insert(&mut self, path: &[String], rule: Rule) -> Result<Option<Collision>> {
        if path.len() > MAX_DEPTH {
            fail!(Code::Overflow, "FieldPath is too long");
        }
        let Some((last, parents)) = path.split_last() else { return Ok(None) };
        let mut tree = self;
        for name in parents {
            match tree.0.entry(name.clone().into()).or_insert_with(|| Rule::Nested(Self::default())) {
                Rule::Nested(child) => tree = child,
                _ => return Ok(Some(Collision::OnTheWay)),
            }
        }
        Ok(tree.0.insert(last.clone().into(), rule).map(|_| Collision::AtTheEnd))
    }

    /// Whether a rule has exactly this path.
    pub fn ends_at(&self, path: &[String]) -> bool {
        let Some((name, rest)) = path.split_first() else { return false };
        match self.0.get(name.as_bytes()) {
            Some(Rule::Nested(child)) => child.ends_at(rest),
            rule => rule.is_some() && rest.is_empty(),
        }
    }

    pub fn names(&self, field: &str) -> bool {
        self.0.contains_key(field.as_bytes())
    }

    pub fn apply(&self, mode: Mode, doc: Doc<'_>) -> Result<DocBuf> {
        self.document(mode, doc, doc)
    }

    fn computes(&self) -> bool {
        self.0.values().any(Rule::computes)
    }

    fn document(&self, mode: Mode, doc: Doc<'_>, root: Doc<'_>) -> Result<DocBuf> {
        let (mut output, mut is_placed) = (Object::default(), vec![false; self.0.len()]);
        for (name, value) in doc.fields() {
            match self.0.get_full(name) {
                None if mode == Mode::Amend => output.push(name, value)?,
                None => {}
                Some((_, _, Rule::Compute(_) | Rule::FirstMatch(_))) if mode == Mode::Include => {}
                Some((index, _, rule)) => {
                    is_placed[index] = true;
                    output.push(name, rule.apply(mode, name, Some(value), root)?)?;
                }
            }
        }
        for ((name, rule), _) in self.0.iter().zip(is_placed).filter(|(_, is_placed)| !is_placed) {
            output.push(name, rule.apply(mode, name, None, root)?)?;
        }
        output.finish()
    }

    fn value<'a>(&self, mode: Mode, value: Option<Value<'a>>, root: Doc<'_>) -> Result<Datum<'a>> {
        Ok(match value.map(Value::view) {
            Some(View::Document(doc)) => self.document(mode, doc, root)?.into(),
            Some(View::Array(elements)) => {
                let mut output = Array::default();
                for element in elements.values() {
                    self.value(mode, Some(element), root)?.get().map(|kept| output.push(kept)).transpose()?;
                }
                output.finish()?.into()
            }
            _ if self.computes() => self.document(mode, Doc::EMPTY, root)?.into(),
            _ => value.filter(|_| mode == Mode::Amend).into(),
        })
    }
}

impl Rule {
    fn apply<'a>(
        &'a self,
        mode: Mode,
        name: &[u8],
        value: Option<Value<'a>>,
        root: Doc<'a>,
    ) -> Result<Datum<'a>> {
        match self {
            Self::Keep => Ok(value.into()),
            Self::Drop => Ok(Datum::Missing),
            Self::Compute(expression) => expression.evaluate(root),
            Self::Nested(tree) => tree.value(mode, value, root),
            Self::FirstMatch(matcher) => super::arrays::first_match(matcher, name, root),
        }
    }
}
