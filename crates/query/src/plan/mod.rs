//! The plan of one statement.
//!
//! `build` makes it as the statement was written, and the passes rewrite it. Every decision is then in the value:
//! the executor and the display only read it.

mod access;
mod bounds;
mod build;
mod display;
mod hint;
mod order;
mod read;
mod sample;

use std::mem;
use std::sync::Arc;

use dynaport_mql::pipeline::{Group, Output, Stage};
use dynaport_mql::{Namespace, Update};

pub use access::{AccessPlan, Combine, Sorting};
pub use hint::Hint;
pub(crate) use hint::apply_hint;
pub use order::{OrderSource, RowOrder};
pub use read::{ReadKey, ReadPlan};
pub use sample::Sampling;

/// Documents flow from the leaf to the root. It prints as a tree, with `?` for values.
#[derive(Debug, Default)]
pub enum QueryPlan {
    /// No documents: the input of `$documents`.
    #[default]
    Empty,
    /// Documents of one collection.
    Read(Arc<ReadPlan>),
    /// `$collStats`, with the parts that it asks for.
    CollectionStats { count: bool, storage_scale: Option<i64> },
    /// A view, above its own stages.
    View { namespace: Namespace, input: Box<Self> },
    /// A stage that `mql` runs on a stream of documents, such as `$group` or `$lookup`.
    Stage {
        stage: Stage,
        /// How many of its documents the stages above it take at most. A sort holds no more than that.
        wanted: Option<u64>,
        input: Box<Self>,
    },
    /// How many documents the input has.
    Count {
        method: CountMethod,
        /// The `$group` whose one document reports the number. Unset for the `count` command, where this is the root.
        group: Option<Arc<Group>>,
        input: Box<Self>,
    },
    /// The different values of a field. Only at the root.
    Distinct { key: String, input: Box<Self> },
    /// `$out` or `$merge`. Only at the root.
    Output { output: Output, input: Box<Self> },
    /// Updates each document of a `Read`, or with no update deletes it. Only at the root.
    Write { update: Option<Box<Update>>, input: Box<Self> },
    /// Inserts so many documents. Only at the root.
    Insert { documents: usize },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CountMethod {
    /// Reads the documents.
    Documents,
    /// The input is a `Read` whose every item or entry is another match. DynamoDB counts them without sending them.
    Items,
    /// The same, but a document can come up twice. The entries are read, and their different owners counted.
    Keys,
    /// Adds up the shards of a counter.
    Counter,
}

impl QueryPlan {
    pub fn input(&self) -> Option<&Self> {
        match self {
            Self::Empty | Self::Read(_) | Self::CollectionStats { .. } | Self::Insert { .. } => None,
            Self::View { input, .. }
            | Self::Stage { input, .. }
            | Self::Count { input, .. }
            | Self::Distinct { input, .. }
            | Self::Output { input, .. }
            | Self::Write { input, .. } => Some(input),
        }
    }

    pub(crate) fn input_mut(&mut self) -> Option<&mut Self> {
        match self {
            Self::Empty | Self::Read(_) | Self::CollectionStats { .. } | Self::Insert { .. } => None,
            Self::View { input, .. }
            | Self::Stage { input, .. }
            | Self::Count { input, .. }
            | Self::Distinct { input, .. }
            | Self::Output { input, .. }
            | Self::Write { input, .. } => Some(input),
        }
    }

    /// From the root to the leaf.
    pub fn nodes(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |node| node.input())
    }

    /// The leaf, if it reads a collection.
    pub fn read(&self) -> Option<&Arc<ReadPlan>> {
        self.nodes().last()?.as_read()
    }

    /// How the table is read, if one is.
    pub fn access(&self) -> Option<&AccessPlan> {
        self.read()?.access.as_deref()
    }

    pub(crate) fn read_mut(&mut self) -> Option<&mut ReadPlan> {
        let mut node = self;
        while node.input().is_some() {
            node = node.input_mut()?;
        }
        node.as_read_mut()
    }

    pub fn as_read(&self) -> Option<&Arc<ReadPlan>> {
        if let Self::Read(read) = self { Some(read) } else { None }
    }

    pub(crate) fn as_read_mut(&mut self) -> Option<&mut ReadPlan> {
        if let Self::Read(read) = self { Some(Arc::make_mut(read)) } else { None }
    }

    /// Lets `rule` rearrange the stages that follow the leaf, which it gets in the order in which they run.
    pub(crate) fn rearrange_stages(mut self, rule: impl FnOnce(Vec<Stage>) -> Vec<Stage>) -> Self {
        let mut top = &mut self;
        while !matches!(top, Self::Stage { .. }) && top.input().is_some() {
            top = top.input_mut().expect("it has one");
        }
        let (mut node, mut stages) = (mem::take(top), Vec::new());
        while let Self::Stage { stage, input, .. } = node {
            stages.push(stage);
            node = *input;
        }
        stages.reverse();
        let stages = if matches!(node, Self::Read(_)) { rule(stages) } else { stages };
        *top = stages.into_iter().fold(node, |input, stage| Self::Stage {
            stage,
            wanted: None,
            input: input.into(),
        });
        self
    }

    /// Replaces each node by what `rule` makes of it, from the leaf to the root.
    pub(crate) fn rewrite(mut self, mut rule: impl FnMut(Self) -> Self) -> Self {
        // A pipeline can have a thousand stages, so this does not recurse.
        let mut above = Vec::new();
        while let Some(input) = self.input_mut().map(mem::take) {
            above.push(mem::replace(&mut self, input));
        }
        above.into_iter().rev().fold(rule(self), |input, mut node| {
            *node.input_mut().expect("its input was taken above") = input;
            rule(node)
        })
    }
}
