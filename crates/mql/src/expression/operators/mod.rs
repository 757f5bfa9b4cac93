//! The operators. Each module has a table of its own; a name in none of them is refused.

mod argument;
mod array;
mod binary;
mod convert;
mod date;
mod iterate;
mod logic;
mod math;
mod object;
mod real;
mod regex;
mod set;
mod summary;
mod text;

use std::ops::RangeInclusive;

pub use date::TimeUnit;
pub use regex::RegexCache;
pub use summary::{BY_ARRIVAL, BY_VALUE, Percentiles};

use super::evaluate::{Call, Node};
use super::parse::Parser;
use super::{Datum, Result};
use crate::operand::first_name;
use crate::raw::Value;
use crate::{Code, Error};

const TABLES: &[&[Operator]] = &[
    array::OPERATORS,
    convert::OPERATORS,
    iterate::OPERATORS,
    logic::OPERATORS,
    math::OPERATORS,
    object::OPERATORS,
    real::OPERATORS,
    regex::OPERATORS,
    set::OPERATORS,
    summary::OPERATORS,
    text::OPERATORS,
    date::ARITHMETIC,
    date::PARTS,
    date::TEXT,
];

/// MongoDB has these, and dynaport does not.
pub const REFUSED: &[&str] = &["$toHashedIndexKey"];

#[derive(Debug)]
pub struct Operator {
    pub name: &'static str,
    pub syntax: Syntax,
    pub evaluate: Evaluate,
}

type Evaluated = Result<Datum<'static>>;
type Evaluate = fn(&Call<'_>) -> Evaluated;
type Parse = fn(&mut Parser<'_>, &'static str, Value<'_>) -> Result<Vec<Node>>;

/// How an operator's arguments are written. In every syntax they are parsed into a list, and read by position.
#[derive(Debug)]
pub enum Syntax {
    List(RangeInclusive<usize>),
    NamedArguments(NamedArguments),
    Own(Parse),
    /// Like `Own`, but never constant-folded.
    Deferred(Parse),
}

/// Arguments in a document, with MongoDB's code for each way of getting them wrong.
#[derive(Debug)]
pub struct NamedArguments {
    pub not_a_document: i32,
    pub unknown: i32,
    /// Each name, with the code for leaving it out, or [`OPTIONAL`].
    pub fields: &'static [(&'static str, i32)],
}

pub const OPTIONAL: i32 = 0;
const ANY: RangeInclusive<usize> = 0..=usize::MAX;

impl NamedArguments {
    pub const fn new(not_a_document: i32, unknown: i32, fields: &'static [(&'static str, i32)]) -> Self {
        Self { not_a_document, unknown, fields }
    }

    /// The values, in the order of `fields`.
    pub fn read<'a>(&self, owner: &str, argument: Value<'a>) -> Result<Vec<Option<Value<'a>>>> {
        let Some(given) = argument.as_document() else {
            fail!(self.not_a_document, "{owner} takes an object, not {}", argument.kind().alias());
        };
        let mut values = vec![None; self.fields.len()];
        for (name, value) in given.fields() {
            match self.fields.iter().position(|(known, _)| known.as_bytes() == name) {
                Some(position) => values[position] = Some(value),
                None => fail!(self.unknown, "{owner} has no argument '{}'", name.escape_ascii()),
            }
        }
        for (&(name, code), value) in self.fields.iter().zip(&values) {
            if value.is_none() && code != OPTIONAL {
                fail!(code, "{owner} requires '{name}'");
            }
        }
        Ok(values)
    }
}

const fn list(name: &'static str, counts: RangeInclusive<usize>, evaluate: Evaluate) -> Operator {
    Operator { name, syntax: Syntax::List(counts), evaluate }
}

const fn named(name: &'static str, arguments: NamedArguments, evaluate: Evaluate) -> Operator {
    Operator { name, syntax: Syntax::NamedArguments(arguments), evaluate }
}

const fn own(name: &'static str, parse: Parse, evaluate: Evaluate) -> Operator {
    Operator { name, syntax: Syntax::Own(parse), evaluate }
}

const fn deferred(name: &'static str, parse: Parse, evaluate: Evaluate) -> Operator {
    Operator { name, syntax: Syntax::Deferred(parse), evaluate }
}

pub fn all() -> impl Iterator<Item = &'static Operator> {
    TABLES.iter().copied().flatten()
}

pub fn find(name: &str) -> Result<&'static Operator> {
    match all().find(|operator| operator.name == name) {
        Some(operator) => Ok(operator),
        None if REFUSED.contains(&name) => Err(Error::not_implemented(format_args!("the expression {name}"))),
        None => fail!(Code::InvalidPipelineOperator, "Unrecognized expression '{name}'"),
    }
}

/// MongoDB moves the constants to the end, which decides which of two equal values is kept.
fn parse_commutative(parser: &mut Parser<'_>, _: &str, list: Value<'_>) -> Result<Vec<Node>> {
    let mut operands = parser.list(list)?;
    operands.sort_by_key(|operand| parser.optimizes() && operand.constant().is_some());
    Ok(operands)
}

/// A length or a position. No value is large enough to need an int64.
fn count(count: usize) -> Datum<'static> {
    (count as i32).into()
}

/// Whether it is a document of named arguments, and not an expression that stands for the only one.
fn is_named_arguments(argument: Value<'_>) -> bool {
    argument.as_document().is_some_and(|doc| !first_name(doc).is_some_and(|name| name.starts_with(b"$")))
}

/// Most operators give null as soon as an argument is null or missing.
macro_rules! null_if_nullish {
    ($($datum:expr),+) => {
        if $($datum.is_nullish())||+ {
            return Ok(Datum::NULL);
        }
    };
}
use null_if_nullish;
