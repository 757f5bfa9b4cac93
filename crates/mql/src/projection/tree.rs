//! What a projection does to each field, and doing it.

use indexmap::IndexMap;

use crate::expression::build::{Array, Object};
use crate::expression::{Datum, Result, fail};
use crate::raw::{Doc, DocBuf, MAX_DEPTH, Value, View};
use crate::{Code, Expression, Matcher, work};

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
pub struct Tree {
    rules: IndexMap<Vec<u8>, Rule>,
    /// Whether any rule computes a value, at any depth.
    computes: bool,
}

/// One application of a projection to one document.
#[derive(Clone, Copy)]
pub struct Application<'a> {
    pub mode: Mode,
    /// What expressions read.
    pub root: Doc<'a>,
    /// What stands for a computed value that is missing. Unset leaves the field out.
    pub placeholder: Option<Value<'a>>,
}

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
            Self::Nested(tree) => tree.computes,
        }
    }
}

impl Tree {
    /// The rule for a field at this level.
    pub fn rule(&self, name: &[u8]) -> Option<&Rule> {
        self.rules.get(name)
    }

    /// The names at this level, each with its rule.
    pub fn rules(&self) -> impl Iterator<Item = (&[u8], &Rule)> {
        self.rules.iter().map(|(name, rule)| (&name[..], rule))
    }

    pub fn computes(&self) -> bool {
        self.computes
    }

    pub fn insert(&mut self, path: &[String], rule: Rule) -> Result<Option<Collision>> {
        if path.len() > MAX_DEPTH {
            fail!(Code::Overflow, "FieldPath is too long");
        }
        let Some((last, parents)) = path.split_last() else { return Ok(None) };
        work::charge(path.iter().map(String::len).sum())?;
        let mut tree = self;
        tree.computes |= rule.computes();
        for name in parents {
            match tree.rules.entry(name.clone().into()).or_insert_with(|| Rule::Nested(Self::default())) {
                Rule::Nested(child) => tree = child,
                _ => return Ok(Some(Collision::OnTheWay)),
            }
            tree.computes |= rule.computes();
        }
        Ok(tree.rules.insert(last.clone().into(), rule).map(|_| Collision::AtTheEnd))
    }

    /// Whether a rule has exactly this path.
    pub fn ends_at(&self, path: &[String]) -> bool {
        let Some((name, rest)) = path.split_first() else { return false };
        match self.rules.get(name.as_bytes()) {
            Some(Rule::Nested(child)) => child.ends_at(rest),
            rule => rule.is_some() && rest.is_empty(),
        }
    }

    pub fn names(&self, field: &str) -> bool {
        self.rules.contains_key(field.as_bytes())
    }

    /// The fields whose values it computes, or computes something within.
    pub fn computed(&self) -> impl Iterator<Item = &[u8]> {
        self.rules.iter().filter(|(_, rule)| rule.computes()).map(|(name, _)| &name[..])
    }

    pub fn document(&self, doc: Doc<'_>, application: Application<'_>) -> Result<DocBuf> {
        work::charge(doc.as_bytes().len())?;
        let mode = application.mode;
        let (mut output, mut is_placed) = (Object::default(), vec![false; self.rules.len()]);
        for (name, value) in doc.fields() {
            match self.rules.get_full(name) {
                None if mode == Mode::Amend => output.push(name, value)?,
                None => {}
                Some((_, _, Rule::Compute(_) | Rule::FirstMatch(_))) if mode == Mode::Include => {}
                Some((index, _, rule)) => {
                    is_placed[index] = true;
                    output.push(name, rule.apply(name, Some(value), application)?)?;
                }
            }
        }
        for ((name, rule), _) in self.rules.iter().zip(is_placed).filter(|(_, is_placed)| !is_placed) {
            output.push(name, rule.apply(name, None, application)?)?;
        }
        output.finish()
    }

    fn value<'a>(&self, value: Option<Value<'a>>, application: Application<'_>) -> Result<Datum<'a>> {
        Ok(match value.map(Value::view) {
            Some(View::Document(doc)) => self.document(doc, application)?.into(),
            Some(View::Array(elements)) => {
                let mut output = Array::default();
                for element in elements.values() {
                    self.value(Some(element), application)?
                        .get()
                        .map(|kept| output.push(kept))
                        .transpose()?;
                }
                output.finish()?.into()
            }
            _ if self.computes => self.document(Doc::EMPTY, application)?.into(),
            _ => value.filter(|_| application.mode == Mode::Amend).into(),
        })
    }
}

impl Rule {
    fn apply<'a>(
        &'a self,
        name: &[u8],
        value: Option<Value<'a>>,
        application: Application<'a>,
    ) -> Result<Datum<'a>> {
        match self {
            Self::Keep => Ok(value.into()),
            Self::Drop => Ok(Datum::Missing),
            Self::Compute(expression) => Ok(match expression.evaluate(application.root)? {
                Datum::Missing => application.placeholder.into(),
                computed => computed,
            }),
            Self::Nested(tree) => tree.value(value, application),
            Self::FirstMatch(matcher) => super::arrays::first_match(matcher, name, application.root),
        }
    }
}
