//! Chaining stages into a stream.

use std::future::{Future, ready};
use std::sync::Arc;
use std::task::Poll;

use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};

use super::stage::Stage;
use super::{Budget, Documents, blocking, check_length, check_nesting};
use crate::expression::{Result, fail};
use crate::raw::{Doc, DocBuf};
use crate::{Expression, Scope, work};

/// How many documents pass before other tasks, and a command's time limit, get their turn.
const DOCUMENTS_PER_YIELD: usize = 256;

/// The collections that `$lookup`, `$graphLookup` and `$unionWith` read.
pub trait Database: Send + Sync {
    /// Plans and runs a pipeline. One that starts with `$documents` has no collection.
    fn aggregate(&self, collection: Option<&str>, stages: Vec<Stage>, execution: Execution) -> Documents;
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
    pub(super) fn read(&self, collection: Option<&str>, stages: Vec<Stage>, scope: Scope) -> Documents {
        let inner = Self { scope, nesting: self.nesting + 1, ..self.clone() };
        later(ready(check_nesting(self.nesting).map(|()| self.database.aggregate(collection, stages, inner))))
    }
}

/// The documents that a future will give.
pub(super) fn later(documents: impl Future<Output = Result<Documents>> + Send + 'static) -> Documents {
    documents.try_flatten_stream().boxed()
}

/// Runs stages, each with how many of its documents are wanted at most; see [`Stage::input_wanted`].
pub fn run(stages: Vec<(Stage, Option<u64>)>, input: Documents, execution: &Execution) -> Documents {
    let execution =
        Execution { enclosing_stages: execution.enclosing_stages + stages.len(), ..execution.clone() };
    if let Err(error) = check_length(execution.enclosing_stages) {
        return later(ready(Err(error)));
    }
    stages
        .into_iter()
        .fold(yielding(input), |input, (stage, wanted)| attach(stage, wanted, input, &execution))
}

/// Runs stages that have not been planned, such as those of a facet.
pub(super) fn run_as_written(stages: &[Stage], input: Documents, execution: &Execution) -> Documents {
    let mut taken = None;
    let mut stages = Vec::from_iter(stages.iter().rev().map(|stage| {
        let wanted = taken;
        taken = stage.input_wanted(wanted);
        (stage.clone(), wanted)
    }));
    stages.reverse();
    run(stages, input, execution)
}

fn attach(stage: Stage, wanted: Option<u64>, input: Documents, execution: &Execution) -> Documents {
    let (execution, budget) = (execution.clone(), &execution.budget);
    let wanted = wanted.and_then(|wanted| wanted.try_into().ok()).unwrap_or(usize::MAX);
    match stage {
        Stage::Match(filter) => each(input, move |doc| Ok(filter.matches(doc.as_doc())?.then_some(doc))),
        Stage::Reshape(reshape) => each(input, move |doc| reshape.apply(doc.as_doc()).map(Some)),
        Stage::Redact(redact) => each(input, move |doc| redact.apply(doc.as_doc())),
        Stage::Skip(mut left) => each(input, move |doc| {
            let is_skipped = left > 0;
            left = left.saturating_sub(1);
            Ok((!is_skipped).then_some(doc))
        }),
        Stage::Limit(count) => input.take(count as usize).boxed(),
        Stage::Unwind(unwind) => yielding(input.map(move |doc| unwind.apply(doc?)).try_flatten().boxed()),
        Stage::Sort(sort) => later(blocking::sort(sort, wanted, input, budget.hold("$sort"))),
        Stage::Sample(size) => {
            later(blocking::sample(size, execution.scope.rng(), input, budget.hold("$sample")))
        }
        Stage::Group(group) => later(super::grouping::run(group, input, budget.hold("$group"))),
        Stage::Window(window) => window.run(input, budget),
        Stage::Densify(densify) => later(densify.run(input, budget.hold("$densify"))),
        Stage::BucketAuto(buckets) => later(buckets.run(input, budget.hold("$bucketAuto"))),
        Stage::DropMetadata => each(input, |doc| Ok(Some(crate::metadata::without(doc.as_doc())))),
        Stage::Facet(facets) => stream::once(blocking::facet(facets, input, execution)).boxed(),
        Stage::Lookup(lookup) => super::join::run(lookup, wanted, input, execution),
        Stage::GraphLookup(graph) => {
            input.and_then(move |doc| graph.clone().search(doc, execution.clone())).boxed()
        }
        Stage::UnionWith(foreign) => input
            .chain(execution.read(foreign.collection.as_deref(), foreign.stages, execution.scope.clone()))
            .boxed(),
        Stage::Documents(list) => later(ready(documents(&list))),
        Stage::Statistics { .. } | Stage::Output(_) => input,
        Stage::Invalid(_, error) => later(ready(Err(error))),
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

fn yielding(mut input: Documents) -> Documents {
    let mut polls = 0;
    let poll = move |context: &mut std::task::Context<'_>| {
        polls += 1;
        if polls % DOCUMENTS_PER_YIELD == 0 {
            context.waker().wake_by_ref();
            return Poll::Pending;
        }
        input.as_mut().poll_next(context)
    };
    stream::poll_fn(poll).boxed()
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
