//! What clients did and saw.
//!
//! Every document is a list, and every write appends an element that no other write appends. So a read shows
//! which writes came before it, and in which order. A document's indexed fields are those of its last element.

use std::fmt;
use std::ops::{Range, RangeInclusive};
use std::time::Duration;

/// A document's `_id`.
pub type Key = u32;

/// Filters and unique tokens range over a family of so many keys, which keeps transactions small.
pub const FAMILY_SIZE: u32 = 4;

pub fn family_of(key: Key) -> u32 {
    key / FAMILY_SIZE
}

pub fn keys_of(family: u32) -> Range<Key> {
    family * FAMILY_SIZE..(family + 1) * FAMILY_SIZE
}

/// In decimal: a serial number, one digit of rank, and one digit of token, which is 0 for none.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Element(pub u32);

impl Element {
    pub fn new(serial: u32, rank: u32, token: u32) -> Element {
        Element(serial * 100 + rank * 10 + token)
    }

    pub fn rank(self) -> u32 {
        self.0 / 10 % 10
    }

    /// No two documents of a family may hold one token at once.
    pub fn token(self) -> Option<u32> {
        Some(self.0 % 10).filter(|token| *token != 0)
    }
}

#[derive(Clone, Debug)]
pub enum Filter {
    Rank(RangeInclusive<u32>),
    Token(u32),
}

impl Filter {
    pub fn matches(&self, last: Element) -> bool {
        match self {
            Filter::Rank(ranks) => ranks.contains(&last.rank()),
            Filter::Token(token) => last.token() == Some(*token),
        }
    }

    /// The value of the field that it tests.
    pub fn field_of(&self, last: Element) -> Option<u32> {
        match self {
            Filter::Rank(_) => Some(last.rank()),
            Filter::Token(_) => last.token(),
        }
    }
}

#[derive(Clone, Debug)]
pub enum Step {
    Append(Key, Element),
    /// An empty list is a document that does not exist.
    Read(Key, Vec<Element>),
    /// A query with this filter did not return the document.
    Miss(Key, Filter),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Committed,
    /// None of its appends may ever show. What it read before it failed still counts.
    Aborted,
    /// It may take effect, once, at any time after it was invoked.
    Unknown,
    /// Its client hung up while DynamoDB refused every write, so it may show only if it was retried for nobody.
    Abandoned,
}

/// A command, or a transaction.
#[derive(Clone, Debug)]
pub struct Operation {
    pub gateway: usize,
    pub is_transaction: bool,
    pub invoked: Duration,
    pub completed: Duration,
    pub outcome: Outcome,
    pub steps: Vec<Step>,
}

impl Operation {
    pub fn appends(&self) -> impl Iterator<Item = (Key, Element)> {
        self.steps.iter().filter_map(|step| match step {
            Step::Append(key, element) => Some((*key, *element)),
            _ => None,
        })
    }
}

impl fmt::Debug for Element {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.0)
    }
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Operation { gateway, invoked, completed, outcome, steps, .. } = self;
        let kind = if self.is_transaction { "transaction" } else { "command" };
        let [from, to] = [invoked, completed].map(Duration::as_secs_f64);
        write!(f, "{from:.3}-{to:.3}s {kind} on gateway {gateway}, {outcome:?}: {steps:?}")
    }
}
