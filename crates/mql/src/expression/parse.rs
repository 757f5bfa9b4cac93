//! From BSON to a tree.

use std::collections::HashSet;

use super::evaluate::{Context, Node};
use super::operators::{self, NamedArguments, Syntax};
use super::{Datum, FieldPath, Result, check_field_name};
use crate::raw::{Doc, OwnedValue, Value, View};
use crate::script::Script;
use crate::{Code, Error, Scope, Variable, work};

/// The system variables that MongoDB has and dynaport refuses with `NotImplemented`.
pub const REFUSED_VARIABLES: &[&str] = &["USER_ROLES", "SEARCH_META"];

pub fn refused_variable(name: &str) -> Error {
    Error::not_implemented(format_args!("the variable $${name}"))
}

pub struct Parser<'a> {
    scope: &'a Scope,
    context: &'a Context,
    /// The names of the enclosing operators' variables, outermost first.
    frames: Vec<Vec<String>>,
    /// Set within an operand that no document can reach.
    is_unreachable: bool,
}

/// Checks the name of a variable that a user defines.
pub fn check_variable_name(name: &[u8]) -> Result<&str> {
    if name == b"CURRENT" { Ok("CURRENT") } else { variable_name(name, u8::is_ascii_lowercase) }
}

fn variable_name(name: &[u8], may_start: fn(&u8) -> bool) -> Result<&str> {
    let is_valid = name.first().is_some_and(|first| may_start(first) || !first.is_ascii())
        && name.iter().all(|&byte| byte.is_ascii_alphanumeric() || byte == b'_' || !byte.is_ascii());
    match str::from_utf8(name) {
        Ok(name) if is_valid => Ok(name),
        _ => fail!(Code::FailedToParse, "'{}' is not a valid name for a variable", name.escape_ascii()),
    }
}

impl<'a> Parser<'a> {
    pub fn new(scope: &'a Scope, context: &'a Context) -> Self {
        Self { scope, context, frames: Vec::new(), is_unreachable: false }
    }

    /// Whether MongoDB would optimize the expression: reorder its operands and fold its constants.
    pub fn optimizes(&self) -> bool {
        !self.scope.is_unoptimized && !self.is_unreachable
    }

    pub fn operand(&mut self, value: Value<'_>) -> Result<Node> {
        work::charge(value.as_bytes().len())?;
        match value.view() {
            View::String([b'$', b'$', variable @ ..]) => self.variable(variable),
            View::String(b"$") => fail!(16872, "'$' by itself is not a valid FieldPath"),
            View::String([b'$', path @ ..]) => self.variable(&[b"CURRENT.", path].concat()),
            View::Array(elements) => {
                let elements = self.operands(elements)?;
                self.folded(Node::Array(elements))
            }
            View::Document(doc) => match doc.fields().next() {
                Some((name @ [b'$', ..], argument)) if doc.fields().count() == 1 => self.call(name, argument),
                Some(([b'$', ..], _)) => {
                    fail!(15983, "an object that is an expression must have exactly one field")
                }
                _ => self.object(doc),
            },
            _ => Ok(Node::Constant(OwnedValue::from(value).into())),
        }
    }

    pub fn operands(&mut self, list: Doc<'_>) -> Result<Vec<Node>> {
        list.values().map(|value| self.operand(value)).collect()
    }

    /// The arguments of an operator that takes a list of them, or one on its own.
    pub fn list(&mut self, argument: Value<'_>) -> Result<Vec<Node>> {
        match argument.as_array() {
            Some(list) => self.operands(list),
            None => Ok(vec![self.operand(argument)?]),
        }
    }

    pub fn optional(&mut self, value: Option<Value<'_>>) -> Result<Node> {
        value.map_or(Ok(Node::Absent), |value| self.operand(value))
    }

    /// MongoDB drops an operand that cannot be reached, and so finds no fault in its constants.
    pub fn optional_if(&mut self, is_reachable: bool, value: Option<Value<'_>>) -> Result<Node> {
        let outer = self.is_unreachable;
        self.is_unreachable |= !is_reachable;
        let node = self.optional(value);
        self.is_unreachable = outer;
        node
    }

    pub fn named(
        &mut self,
        operator: &str,
        named: &NamedArguments,
        argument: Value<'_>,
    ) -> Result<Vec<Node>> {
        named.read(operator, argument)?.into_iter().map(|value| self.optional(value)).collect()
    }

    /// Parses an operand that may use more variables.
    pub fn with(&mut self, variables: Vec<String>, value: Option<Value<'_>>) -> Result<Node> {
        self.frames.push(variables);
        let node = self.optional(value);
        self.frames.pop();
        node
    }

    fn object(&mut self, doc: Doc<'_>) -> Result<Node> {
        let (mut fields, mut seen) = (Vec::new(), HashSet::new());
        for (name, value) in doc.fields() {
            if !seen.insert(name) {
                fail!(16406, "duplicate field name specified in object literal: {}", name.escape_ascii());
            }
            fields.push((check_field_name(name)?, self.operand(value)?));
        }
        self.folded(Node::Object(fields))
    }

    fn call(&mut self, name: &[u8], argument: Value<'_>) -> Result<Node> {
        if let b"$function" | b"$_map" | b"$_reduce" = name {
            return self.script(name, argument);
        } else if name == b"$meta" {
            return Ok(Node::Root(FieldPath(vec![self.scope.metadata.field(argument)?.into()])));
        }
        let operator = operators::find(&String::from_utf8_lossy(name))?;
        let name = operator.name;
        let arguments = match &operator.syntax {
            Syntax::List(counts) => {
                let arguments = self.list(argument)?;
                let (least, most, given) = (counts.start(), counts.end(), arguments.len());
                match counts.contains(&given) {
                    true => arguments,
                    false if least == most => {
                        fail!(
                            16020,
                            "Expression {name} takes exactly {least} arguments. {given} were passed in."
                        )
                    }
                    false => {
                        fail!(28667, "Expression {name} takes {least} to {most} arguments, not {given}.")
                    }
                }
            }
            Syntax::NamedArguments(named) => self.named(name, named, argument)?,
            Syntax::Own(parse) => parse(self, name, argument)?,
            Syntax::Deferred(parse) => return Ok(Node::Call(operator, parse(self, name, argument)?)),
        };
        self.folded(Node::Call(operator, arguments))
    }

    /// `$function`, or one of the two operators that `mapReduce` is spelled with.
    fn script(&mut self, name: &[u8], argument: Value<'_>) -> Result<Node> {
        const FUNCTION: NamedArguments =
            NamedArguments::new(31260, 40415, &[("body", 31261), ("args", 31263), ("lang", 31418)]);
        const INTERNAL: NamedArguments = NamedArguments::new(9, 9, &[("codes", 9), ("args", 9)]);
        let is_function = name == b"$function";
        if is_function && argument.as_document().is_some_and(|fields| fields.get("body").is_none()) {
            fail!(31261, "The body function must be specified.");
        }
        let given = Vec::from_iter(
            if is_function { FUNCTION } else { INTERNAL }.read("$function", argument)?.into_iter().flatten(),
        );
        let (script, values) = match is_function {
            true if given[2].as_str() != Some("js") => {
                fail!(31419, "Currently the only supported language specifier is 'js'.")
            }
            true => (Script::new("function", &given[..1], 31262, self.scope)?, vec![self.operand(given[1])?]),
            false => {
                let codes = Vec::from_iter(given[0].as_array().into_iter().flat_map(Doc::values));
                (
                    Script::new(if name == b"$_map" { "map" } else { "reduce" }, &codes, 2, self.scope)?,
                    self.list(given[1])?,
                )
            }
        };
        Ok(Node::Script(script.into(), values))
    }

    fn variable(&self, reference: &[u8]) -> Result<Node> {
        let dot = reference.iter().position(|&byte| byte == b'.');
        let name = variable_name(&reference[..dot.unwrap_or(reference.len())], u8::is_ascii_alphabetic)?;
        let path = || {
            dot.map_or(Ok(FieldPath::default()), |_| {
                Ok::<_, Error>(FieldPath(FieldPath::parse(reference)?.0.split_off(1)))
            })
        };
        let declared = self.scope.variables.len() + self.frames.iter().map(Vec::len).sum::<usize>();
        work::charge(declared.saturating_mul(name.len()))?;
        for (up, frame) in self.frames.iter().rev().enumerate() {
            if let Some(slot) = frame.iter().rposition(|local| local == name) {
                return Ok(Node::Local { up, slot, path: path()? });
            }
        }
        let constant = |value: &OwnedValue| self.context.keep(path()?.read(value.as_value())?.into_owned());
        match (self.scope.variables.iter().rfind(|(bound, _)| bound == name), name) {
            (Some((_, Variable::Value(value))), _) => constant(value),
            (Some((_, Variable::Unknown)), _) => path().map(|_| Node::Unknown),
            (Some((_, Variable::Missing)), _) | (_, "REMOVE") => {
                path().map(|_| Node::Constant(Datum::Missing))
            }
            (_, "ROOT" | "CURRENT") if dot.is_none() && self.scope.metadata.any() => {
                Ok(Node::Bare(if name == "ROOT" { Node::Root } else { Node::Field }(path()?).into()))
            }
            (_, "ROOT") => path().map(Node::Root),
            (_, "CURRENT") => path().map(Node::Field),
            (_, "NOW") => constant(&OwnedValue::date(self.scope.command_time.unwrap_or(self.scope.now))),
            (_, "CLUSTER_TIME") => {
                // As in `operationTime`, the increment counts microseconds.
                let millis = self.scope.command_time.unwrap_or(self.scope.now).unsigned_abs();
                constant(&OwnedValue::timestamp((millis / 1000) << 32 | (millis % 1000 * 1000).max(1)))
            }
            _ if REFUSED_VARIABLES.contains(&name) => Err(refused_variable(name)),
            _ => fail!(17276, "Use of undefined variable: {name}"),
        }
    }

    /// Computes a node whose parts are all constants.
    fn folded(&self, node: Node) -> Result<Node> {
        let is_constant = match &node {
            Node::Array(parts) | Node::Call(_, parts) => parts.iter().all(|part| part.constant().is_some()),
            Node::Object(fields) => fields.iter().all(|(_, part)| part.constant().is_some()),
            _ => false,
        };
        if !is_constant {
            return Ok(node);
        }
        match self.context.evaluate(&node, Doc::EMPTY, Doc::EMPTY).map(Datum::into_owned) {
            Err(error) if !self.optimizes() && !error.is_interruption() => Ok(node),
            constant => self.context.keep(constant?),
        }
    }
}
