//! The parsed tree, and walking it.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use super::build::{Array, Object};
use super::operators::{Operator, RegexCache};
use super::{Datum, FieldPath, Result};
use crate::raw::{Doc, OwnedValue};
use crate::{Code, Collation, Scope, work};

const MAX_CONSTANT_BYTES: usize = 256 * 1024 * 1024;

#[derive(Debug)]
pub enum Node {
    /// An optional argument that was left out.
    Absent,
    Constant(Datum<'static>),
    /// A variable whose value is not known yet. Such a tree is parsed only to be checked.
    Unknown,
    Field(FieldPath),
    Root(FieldPath),
    /// A variable of `$let`, `$map` and the like. It is number `slot` in the frame that is `up` levels out.
    Local {
        up: usize,
        slot: usize,
        path: FieldPath,
    },
    /// A whole document, without its [metadata](crate::metadata).
    Bare(Box<Node>),
    Script(Box<crate::script::Script>, Vec<Node>),
    Array(Vec<Node>),
    Object(Vec<(String, Node)>),
    Call(&'static Operator, Vec<Node>),
}

impl Node {
    pub fn constant(&self) -> Option<Datum<'_>> {
        match self {
            Self::Constant(datum) => Some(datum.get().into()),
            Self::Absent => Some(Datum::Missing),
            _ => None,
        }
    }

    pub fn required_equalities(&self) -> Vec<(String, OwnedValue)> {
        let Self::Call(operator, operands) = self else { return Vec::new() };
        match (operator.name, &operands[..]) {
            ("$and", all) => all.iter().flat_map(Self::required_equalities).collect(),
            ("$eq", [Self::Field(path), other] | [other, Self::Field(path)]) if !path.0.is_empty() => {
                Vec::from_iter(
                    other.constant().and_then(Datum::into_value).map(|value| (path.to_string(), value)),
                )
            }
            _ => Vec::new(),
        }
    }

    pub fn reads_document(&self) -> bool {
        match self {
            Self::Field(_) | Self::Root(_) | Self::Bare(_) => true,
            Self::Array(nodes) | Self::Call(_, nodes) | Self::Script(_, nodes) => {
                nodes.iter().any(Self::reads_document)
            }
            Self::Object(fields) => fields.iter().any(|(_, node)| node.reads_document()),
            _ => false,
        }
    }
}

/// What an expression keeps from one document to the next.
#[derive(Debug)]
pub struct Context {
    pub collation: Collation,
    rng: Mutex<fastrand::Rng>,
    is_nondeterministic: Arc<AtomicBool>,
    /// The bytes of this expression's constants, and of all the constants in its scope.
    constant_bytes: (AtomicUsize, Arc<AtomicUsize>),
    pub regexes: RegexCache,
}

impl Drop for Context {
    fn drop(&mut self) {
        let (own, all) = &self.constant_bytes;
        all.fetch_sub(own.load(Relaxed), Relaxed);
    }
}

impl Context {
    pub fn new(scope: &Scope) -> Self {
        Self {
            collation: scope.collation.clone(),
            rng: scope.rng().into(),
            constant_bytes: (AtomicUsize::default(), scope.constant_bytes.clone()),
            is_nondeterministic: scope.is_nondeterministic.clone(),
            regexes: RegexCache::default(),
        }
    }

    /// Charges a computed constant to the command's limit. A few bytes of a command can compute a large constant,
    /// and a command may have any number of them.
    pub fn keep(&self, constant: Datum<'static>) -> Result<Node> {
        let ((own, all), size) = (&self.constant_bytes, constant.size());
        own.fetch_add(size, Relaxed);
        if all.fetch_add(size, Relaxed) + size > MAX_CONSTANT_BYTES {
            fail!(
                Code::ExceededMemoryLimit,
                "the command's constants are larger than {} MiB",
                MAX_CONSTANT_BYTES >> 20
            );
        }
        Ok(Node::Constant(constant))
    }

    pub fn random_fraction(&self) -> f64 {
        self.is_nondeterministic.store(true, Relaxed);
        self.rng.lock().map_or(0.0, |mut rng| rng.f64())
    }

    pub fn evaluate<'a>(&self, node: &'a Node, root: Doc<'a>, current: Doc<'a>) -> Result<Datum<'a>> {
        Environment { root, current, frame: None }.evaluate(node, self)
    }
}

#[derive(Clone, Copy)]
struct Environment<'a> {
    root: Doc<'a>,
    current: Doc<'a>,
    frame: Option<&'a Frame<'a>>,
}

struct Frame<'a> {
    values: &'a [Datum<'a>],
    outer: Option<&'a Frame<'a>>,
}

impl<'a> Environment<'a> {
    fn evaluate(self, node: &'a Node, context: &Context) -> Result<Datum<'a>> {
        let datum = match node {
            Node::Absent | Node::Unknown => Datum::Missing,
            Node::Constant(datum) => datum.get().into(),
            Node::Field(path) => path.read(self.current.into())?,
            Node::Root(path) => path.read(self.root.into())?,
            Node::Bare(whole) => {
                crate::metadata::without(self.evaluate(whole, context)?.document().unwrap_or(Doc::EMPTY))
                    .into()
            }
            Node::Local { up, slot, path } => {
                let frame = std::iter::successors(self.frame, |frame| frame.outer).nth(*up);
                let value = frame.and_then(|frame| frame.values[*slot].get());
                value.map_or(Ok(Datum::Missing), |value| path.read(value))?
            }
            Node::Script(script, values) => {
                let values =
                    values.iter().map(|value| self.evaluate(value, context)).collect::<Result<Vec<_>>>()?;
                script.call(values.iter().map(Datum::or_null))?
            }
            Node::Array(elements) => self.array(elements, context)?,
            Node::Object(fields) => self.object(fields, context)?,
            Node::Call(operator, arguments) => {
                (operator.evaluate)(&Call { name: operator.name, arguments, environment: self, context })?
            }
        };
        // Most operators make one pass over their arguments, so charging for each value covers their work.
        work::charge(datum.size())?;
        Ok(datum)
    }

    fn array(self, elements: &'a [Node], context: &Context) -> Result<Datum<'a>> {
        let mut array = Array::default();
        for element in elements {
            array.push(self.evaluate(element, context)?.or_null())?;
        }
        array.finish().map(Datum::from)
    }

    fn object(self, fields: &'a [(String, Node)], context: &Context) -> Result<Datum<'a>> {
        let mut object = Object::default();
        for (name, value) in fields {
            object.push(name, self.evaluate(value, context)?)?;
        }
        object.finish().map(Datum::from)
    }
}

/// An operator's view of its arguments, which are evaluated only when it asks for them.
pub struct Call<'a> {
    pub name: &'static str,
    arguments: &'a [Node],
    environment: Environment<'a>,
    context: &'a Context,
}

impl<'a> Call<'a> {
    pub fn count(&self) -> usize {
        self.arguments.len()
    }

    pub fn context(&self) -> &'a Context {
        self.context
    }

    pub fn collation(&self) -> &'a Collation {
        &self.context.collation
    }

    pub fn argument(&self, index: usize) -> Result<Datum<'a>> {
        self.environment.evaluate(&self.arguments[index], self.context)
    }

    /// `None` if it was left out, which differs from its being missing.
    pub fn optional(&self, index: usize) -> Result<Option<Datum<'a>>> {
        match self.arguments.get(index) {
            None | Some(Node::Absent) => Ok(None),
            Some(_) => self.argument(index).map(Some),
        }
    }

    pub fn first<const N: usize>(&self) -> Result<[Datum<'a>; N]> {
        let mut arguments = [const { Datum::Missing }; N];
        for (index, argument) in arguments.iter_mut().enumerate() {
            *argument = self.argument(index)?;
        }
        Ok(arguments)
    }

    pub fn each(&self) -> impl Iterator<Item = Result<Datum<'a>>> {
        (0..self.count()).map(|index| self.argument(index))
    }

    /// The arguments in a range, for an operator that must hold them all at once.
    pub fn hold(&self, range: std::ops::Range<usize>) -> Result<Vec<Datum<'a>>> {
        let mut bytes = 0;
        let held = range.map(|index| {
            let argument = self.argument(index)?;
            bytes += argument.size();
            super::build::check_size(bytes).map(|()| argument)
        });
        held.collect()
    }

    /// Evaluates an argument that was parsed with variables of its own.
    pub fn with(&self, index: usize, values: &[Datum<'_>]) -> Result<Datum<'static>> {
        let frame = Frame { values, outer: self.environment.frame };
        let environment = Environment { frame: Some(&frame), ..self.environment };
        environment.evaluate(&self.arguments[index], self.context).map(Datum::into_owned)
    }
}
