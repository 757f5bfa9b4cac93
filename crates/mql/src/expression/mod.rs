//! Aggregation expressions: parsed once into a tree, then evaluated against each document.

/// Returns an error with one of MongoDB's codes, given by name or by number.
macro_rules! fail {
    ($code:expr, $($message:tt)+) => {
        return Err($crate::Error::new($crate::Code::from($code), format!($($message)+)))
    };
}
pub(crate) use fail;

pub(crate) mod accumulator;
pub(crate) mod build;
mod datum;
mod evaluate;
mod field_path;
mod operators;
mod parse;

use std::sync::Arc;

pub(crate) use datum::Datum;
use evaluate::{Context, Node};
pub(crate) use field_path::{FieldPath, check_field_name};
pub(crate) use operators::{BY_ARRIVAL, BY_VALUE, NamedArguments, OPTIONAL, Percentiles, TimeUnit};
pub(crate) use parse::{REFUSED_VARIABLES, check_variable_name, refused_variable};

use crate::raw::{Doc, OwnedValue, Value};
use crate::{Code, Error, Scope, Variable};

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug)]
pub struct Expression {
    root: Arc<Node>,
    context: Arc<Context>,
}

impl Expression {
    /// The operators that MongoDB has and dynaport refuses with `NotImplemented`.
    pub const REFUSED: &[&str] = operators::REFUSED;

    /// Folds constants while parsing, so their errors come now, as in MongoDB.
    pub fn parse(expression: Value<'_>, scope: &Scope) -> Result<Self> {
        let context = Context::new(scope);
        let root = parse::Parser::new(scope, &context).operand(expression)?;
        Ok(Self { root: root.into(), context: context.into() })
    }

    /// The names of the supported operators.
    pub fn operators() -> impl Iterator<Item = &'static str> {
        operators::all().map(|operator| operator.name).chain(["$function", "$meta"])
    }

    pub fn is_true(&self, doc: Doc<'_>) -> Result<bool> {
        Ok(self.evaluate(doc)?.is_true())
    }

    pub(crate) fn evaluate<'a>(&'a self, doc: Doc<'a>) -> Result<Datum<'a>> {
        self.evaluate_within(doc, doc)
    }

    /// Fields are read from `current`, which is a part of `$$ROOT`.
    pub(crate) fn evaluate_within<'a>(&'a self, root: Doc<'a>, current: Doc<'a>) -> Result<Datum<'a>> {
        self.context.evaluate(&self.root, root, current)
    }

    pub(crate) fn reads_document(&self) -> bool {
        self.root.reads_document()
    }

    /// Dotted paths, each with a constant that it equals in every document for which this is true.
    pub(crate) fn required_equalities(&self) -> Vec<(String, OwnedValue)> {
        self.root.required_equalities()
    }

    /// The value, if it is the same for every document.
    pub(crate) fn constant(&self) -> Option<Datum<'_>> {
        self.root.constant()
    }
}

impl Scope {
    /// Evaluates a command's `let`. Each variable may use those before it.
    pub fn bind(&mut self, variables: Doc<'_>) -> Result<()> {
        for (name, definition) in variables.fields() {
            let name = check_variable_name(name)?;
            let expression = Expression::parse(definition, self)?;
            if expression.reads_document() {
                fail!(4890500, "the variable `{name}` of a command's `let` cannot use a field");
            }
            self.variables.push((name.into(), expression.evaluate(Doc::EMPTY)?.into()));
        }
        Ok(())
    }
}

impl From<Datum<'_>> for Variable {
    fn from(datum: Datum<'_>) -> Self {
        datum.into_value().map_or(Self::Missing, Self::Value)
    }
}

impl Error {
    /// Replaces the error code `common` with the operator's `own` code for the same mistake.
    pub(crate) fn recoded(self, common: i32, own: i32) -> Self {
        if self.code == Code(common) { Self { code: Code(own), ..self } } else { self }
    }
}

impl From<i32> for Code {
    fn from(number: i32) -> Self {
        Self(number)
    }
}
