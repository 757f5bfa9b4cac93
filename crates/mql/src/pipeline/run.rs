//! Chaining stages into a stream.

use std::future::{Future, ready};
use std::sync::Arc;
use std::task::Poll;

use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};

use super::stage::Stage;
use super::{Budget, Documents, MAX_STAGES, check_nesting, whole};
use crate::expression::{Result, fail};
use crate::raw::{Doc, DocBuf};
use crate::{Expression, Scope, work};

/// How many documents pass before other tasks, and a command's time limit, get their turn.
const TURN: usize = 256;

/// The collections that `$lookup`, `$graphLookup` and `$unionWith` read.
pub trait Database: Send + Sync {
    /// Parses and runs a pipeline. One that starts with `$documents` has no collection.
    fn aggregate(&self, collection: Option<&str>, stages: Vec<DocBuf>, execution: Execution) -> Documents;
}

/// What one pipeline runs in.
#[derive(Clone)]
pub struct Execution {
    pub scope: Scope,
    pub budget: Budget,
    database: Arc<dyn Database>,
    nesting: usize,
    /// The stages of the enclosing pipelines. Each takes stack while this one runs.
    enclosing_stages: usize,
}

impl Execution {
    pub fn new(scope: Scope, database: Arc<dyn Database>, budget: Budget) -> Self {
        Self { scope, budget, database, nesting: 0, enclosing_stages: 0 }
    }

    /// Nesting is checked here as well as in parsing, because a view can join itself.
    pub(super) fn read(&self, collection: Option<&str>, stages: Vec<DocBuf>, scope: Scope) -> Documents {
        let inner = Self { scope, nesting: self.nesting + 1, ..self.clone() };
        later(ready(check_nesting(self.nesting).map(|()| self.database.aggregate(collection, stages, inner))))
    }
}

/// The documents that a future will give.
pub(super) fn later(documents: impl Future<Output = Result<Documents>> + Send + 'static) -> Documents {
    documents.try_flatten_stream().boxed()
}

pub(super) fn run(stages: &[Stage], input: Documents, execution: &Execution) -> Documents {
    let execution =
        Execution { enclosing_stages: execution.enclosing_stages + stages.len(), ..execution.clone() };
    if execution.enclosing_stages > MAX_STAGES {
        return later(async {
            fail!(7749501, "a pipeline and those inside it have more than {MAX_STAGES} stages")
        });
    }
    let attach = |input, (position, stage)| attach(stage, &stages[position + 1..], input, &execution);
    stages.iter().enumerate().fold(taking_turns(input), attach)
}

fn attach(stage: &Stage, following: &[Stage], input: Documents, execution: &Execution) -> Documents {
    let (execution, budget) = (execution.clone(), &execution.budget);
    match stage.clone() {
        Stage::Match(matcher, _) => each(input, move |doc| Ok(matcher.matches(doc.as_doc())?.then_some(doc))),
        Stage::Reshape(reshape) => each(input, move |doc| reshape.apply(doc.as_doc()).map(Some)),
        Stage::Redact(redact) => each(input, move |doc| redact.apply(doc.as_doc())),
        Stage::Skip(mut left) => each(input, move |doc| {
            let is_skipped = left > 0;
            left = left.saturating_sub(1);
            Ok((!is_skipped).then_some(doc))
        }),
        Stage::Limit(count) => input.take(count as usize).boxed(),
        Stage::Unwind(unwind) => taking_turns(input.map(move |doc| unwind.apply(doc?)).try_flatten().boxed()),
        Stage::Sort(sort, _) => later(whole::sort(sort, wanted(following), input, budget.hold("$sort"))),
        Stage::Sample(size) => {
            later(whole::sample(size, execution.scope.chance(), input, budget.hold("$sample")))
        }
        Stage::Group(group) => later(async move { group.run(input, execution.budget.hold("$group")).await }),
        Stage::Facet(facets) => stream::once(whole::facet(facets, input, execution)).boxed(),
        Stage::Lookup(lookup) => super::join::run(lookup, wanted(following), input, execution),
        Stage::GraphLookup(graph) => {
            input.and_then(move |doc| graph.clone().search(doc, execution.clone())).boxed()
        }
        Stage::UnionWith(foreign) => input
            .chain(execution.read(foreign.collection.as_deref(), foreign.stages, execution.scope.clone()))
            .boxed(),
        Stage::Documents(list) => later(ready(documents(&list))),
        Stage::Statistics { .. } | Stage::Output(_) => input,
    }
}

fn each(
    mut input: Documents,
    mut step: impl FnMut(DocBuf) -> Result<Option<DocBuf>> + Send + 'static,
) -> Documents {
    let poll = move |context: &mut std::task::Context<'_>| loop {
        let Some(doc) = std::task::ready!(input.as_mut().poll_next(context)) else {
            return Poll::Ready(None);
        };
        if let Some(output) = work::charge(0).and(doc).and_then(&mut step).transpose() {
            return Poll::Ready(Some(output));
        }
    };
    stream::poll_fn(poll).boxed()
}

fn taking_turns(mut input: Documents) -> Documents {
    let mut polls = 0;
    let poll = move |context: &mut std::task::Context<'_>| {
        polls += 1;
        if polls % TURN == 0 {
            context.waker().wake_by_ref();
            return Poll::Pending;
        }
        input.as_mut().poll_next(context)
    };
    stream::poll_fn(poll).boxed()
}

/// How many documents these stages will take at most.
fn wanted(stages: &[Stage]) -> usize {
    let mut skipped = 0u64;
    for stage in stages {
        match stage {
            Stage::Reshape(_) | Stage::Lookup(_) => {}
            Stage::Skip(count) => skipped = skipped.saturating_add(*count),
            Stage::Limit(count) => return skipped.saturating_add(*count) as usize,
            _ => break,
        }
    }
    usize::MAX
}

fn documents(list: &Expression) -> Result<Documents> {
    let list = list.evaluate(Doc::EMPTY)?;
    let Some(list) = list.array() else {
        fail!(5858203, "$documents needs an array, but found {}", list.type_name())
    };
    let document = |value: crate::raw::Value<'_>| match value.as_document() {
        Some(doc) => Ok(DocBuf::from(doc)),
        None => fail!(40228, "$documents needs objects, but found {}", value.kind().alias()),
    };
    Ok(stream::iter(Vec::from_iter(list.values().map(document))).boxed())
}
