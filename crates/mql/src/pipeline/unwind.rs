//! The stages that take a document apart: `$unwind` and `$redact`.

use futures::{StreamExt, stream};

use super::Documents;
use crate::expression::build::{Array, Object};
use crate::expression::{Datum, FieldPath, NamedArguments, OPTIONAL, Result, fail};
use crate::raw::{Doc, DocBuf, OwnedValue, Value, View};
use crate::{Expression, Scope, Variable};

#[derive(Clone, Debug)]
pub struct Unwind {
    path: FieldPath,
    index: Option<FieldPath>,
    keeps_empty: bool,
}

impl Unwind {
    pub fn parse(argument: Value<'_>) -> Result<Self> {
        const UNWIND: NamedArguments = NamedArguments::new(
            15981,
            28811,
            &[("path", 28812), ("includeArrayIndex", OPTIONAL), ("preserveNullAndEmptyArrays", OPTIONAL)],
        );
        let given = if argument.as_str().is_some() {
            vec![Some(argument), None, None]
        } else {
            UNWIND.read("$unwind", argument)?
        };
        let View::Bool(keeps_empty) = given[2].map_or(View::Bool(false), Value::view) else {
            fail!(28809, "expected a boolean for the preserveNullAndEmptyArrays option to $unwind stage");
        };
        let index = match given[1].map(Value::view) {
            None => None,
            Some(View::String([b'$', ..])) => {
                fail!(28822, "includeArrayIndex should not be prefixed with a '$'")
            }
            Some(View::String(path @ [_, ..])) => Some(FieldPath::parse(path)?),
            Some(_) => {
                fail!(28810, "expected a non-empty string for the includeArrayIndex option to $unwind stage")
            }
        };
        match given[0].map(Value::view) {
            Some(View::String([b'$', path @ ..])) => {
                Ok(Self { path: FieldPath::parse(path)?, index, keeps_empty })
            }
            Some(View::String([])) => fail!(28812, "no path specified to $unwind stage"),
            Some(View::String(_)) => {
                fail!(28818, "path option to $unwind stage should be prefixed with a '$'")
            }
            _ => fail!(28808, "expected a string as the path for $unwind stage"),
        }
    }

    pub(super) fn preserves(&self, name: &[u8]) -> bool {
        self.index.iter().chain([&self.path]).all(|path| path.0[0].as_bytes() != name)
    }

    /// Each document is made only when it is asked for.
    pub fn apply(&self, doc: DocBuf) -> Result<Documents> {
        let found = Datum::from(self.path.get(doc.as_doc()));
        let unwound = match found.array() {
            Some(elements) if !elements.is_empty() => {
                let elements = Vec::from_iter(elements.values().map(OwnedValue::from));
                let (unwind, frame) = (self.clone(), self.path.set(doc.as_doc(), Some(Value::NULL))?);
                let each = elements.into_iter().zip(0i64..).map(move |(element, index)| {
                    unwind.indexed(unwind.path.set(frame.as_doc(), Some(element.as_value()))?, index.into())
                });
                return Ok(stream::iter(each).boxed());
            }
            Some(_) => {
                // An index that goes in the array's field takes its place.
                let is_reused = self.index.as_ref().is_some_and(|index| index.0.starts_with(&self.path.0));
                self.keeps_empty
                    .then(|| self.path.set(doc.as_doc(), is_reused.then_some(Value::NULL)))
                    .transpose()?
            }
            None => (self.keeps_empty || !found.is_nullish()).then_some(doc),
        };
        Ok(stream::iter(unwound.map(|doc| self.indexed(doc, Datum::NULL))).boxed())
    }

    fn indexed(&self, doc: DocBuf, index: Datum<'_>) -> Result<DocBuf> {
        match &self.index {
            Some(path) => path.set(doc.as_doc(), index.get()),
            None => Ok(doc),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Redact(Expression);

impl Redact {
    pub fn parse(argument: Value<'_>, scope: &Scope) -> Result<Self> {
        let mut scope = scope.clone();
        for verdict in ["KEEP", "PRUNE", "DESCEND"] {
            scope.variables.push((verdict.into(), Variable::Value(verdict.to_lowercase().as_str().into())));
        }
        Expression::parse(argument, &scope).map(Self)
    }

    pub fn apply(&self, doc: Doc<'_>) -> Result<Option<DocBuf>> {
        Ok(self.value(doc.into(), doc)?.document().map(DocBuf::from))
    }

    fn value<'a>(&self, value: Value<'a>, root: Doc<'_>) -> Result<Datum<'a>> {
        match value.view() {
            View::Array(elements) => {
                let mut kept = Array::default();
                for element in elements.values() {
                    self.value(element, root)?.get().map(|element| kept.push(element)).transpose()?;
                }
                kept.finish().map(Datum::from)
            }
            View::Document(doc) => match self.0.evaluate_within(root, doc)?.text() {
                Some(b"keep") => Ok(value.into()),
                Some(b"prune") => Ok(Datum::Missing),
                Some(b"descend") => {
                    let mut kept = Object::default();
                    doc.fields().try_for_each(|(name, value)| kept.push(name, self.value(value, root)?))?;
                    kept.finish().map(Datum::from)
                }
                _ => fail!(17053, "$redact's expression should give $$KEEP, $$DESCEND or $$PRUNE"),
            },
            _ => Ok(value.into()),
        }
    }
}
