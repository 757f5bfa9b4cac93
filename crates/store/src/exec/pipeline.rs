//! Pipelines and views.
//!
//! `mql` runs the stages. This module feeds them, through the router as far as the leading stages are a
//! `find`, and carries out a final `$out` or `$merge`.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use dynaport_mql::pipeline::{Budget, Database, Execution, Leading, Output, Pipeline, Source, Target};
use dynaport_mql::raw::{DocBuf, MAX_DOCUMENT_BYTES};
use dynaport_mql::{Code, Error, Namespace};
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryFutureExt, stream};

use super::view::Resolved;
use crate::exec::scope_of;
use crate::{Aggregation, Collection, Documents, Query, Result, Store};

/// The name that MongoDB gives the collection of a pipeline that has none.
const NO_COLLECTION: &str = "$cmd.aggregate";

impl Store {
    /// Stands in for the collection of a pipeline that starts with `$documents`.
    pub fn without_collection(&self, database: &str) -> Collection {
        self.collection(Namespace::new(database, NO_COLLECTION))
    }
}

impl Collection {
    /// Runs a pipeline as its answer is consumed. One that ends in `$out` or `$merge` has done its
    /// writes when this returns, and its answer is empty.
    ///
    /// Together, the stages that cannot stream may hold [`sort_bytes`](crate::Settings::sort_bytes).
    pub async fn aggregate(&self, aggregation: Aggregation) -> Result<Documents> {
        let Aggregation { pipeline, collation, variables, hint, accepts_lag } = aggregation;
        let resolved = self.resolve().await?;
        let collation = collation.as_ref().filter(|named| !named.as_doc().is_empty());
        let scope = match &resolved.view {
            Some(view) => scope_of(collation.or(view.collation.as_ref()), variables.as_doc(), None)?,
            None => scope_of(collation, variables.as_doc(), resolved.meta.as_deref())?,
        };
        let pipeline = resolved.parse(pipeline, &scope)?;
        self.admit(&pipeline)?;

        let neighbours = Neighbours { of: Self { batches: None, ..self.clone() }, accepts_lag };
        let execution =
            Execution::new(scope, Arc::new(neighbours), Budget::new(self.store.settings().sort_bytes));
        let reading = Query { hint, accepts_lag, ..Query::default() };
        let input = resolved.feed(&pipeline.source, reading, &execution).await?;
        let documents = self.run(&pipeline, input, &execution);
        match &pipeline.output {
            None => return Ok(self.isolated(documents, |doc| doc)),
            Some(Output::Replace(target)) => Box::pin(self.target(target).replace_all(documents)).await?,
            Some(Output::Merge(merge)) => {
                self.target(&merge.into).merge_all(documents, merge, &execution.scope).await?
            }
        }
        Ok(stream::empty().boxed())
    }

    /// Runs the stages, within the limits on a result's size and on reading what is not returned.
    fn run(&self, pipeline: &Pipeline, input: Documents, execution: &Execution) -> Documents {
        let returned = Arc::new(AtomicU64::new(0));
        let (collection, so_far) = (self.clone(), returned.clone());
        let admit = move |(doc, read): (Result<DocBuf>, u64)| {
            let unreturned = read.saturating_sub(so_far.load(Relaxed));
            collection.store.admit_unreturned(&collection.namespace, unreturned).and(doc)
        };
        let output = pipeline.run(input.zip(stream::iter(0..)).map(admit).boxed(), execution);
        output
            .inspect(move |_| _ = returned.fetch_add(1, Relaxed))
            .map(|doc| doc.and_then(within_size))
            .boxed()
    }

    fn admit(&self, pipeline: &Pipeline) -> Result<()> {
        let needs_none = matches!(pipeline.source, Source::Itself);
        if needs_none != (self.namespace.collection == NO_COLLECTION) {
            let message =
                "{aggregate: 1} is for the pipelines that start with $documents, and only for those";
            return Err(Error::new(Code::InvalidNamespace, message));
        }
        let stage = match (&pipeline.source, &pipeline.output) {
            _ if self.transaction.is_none() => return Ok(()),
            (Source::Statistics { .. }, _) => "$collStats",
            (_, Some(Output::Replace(_))) => "$out",
            (_, Some(Output::Merge(_))) => "$merge",
            (_, None) => return Ok(()),
        };
        Err(Error::new(
            Code::OperationNotSupportedInTransaction,
            format!("{stage} cannot be used in a transaction"),
        ))
    }

    fn target(&self, target: &Target) -> Self {
        let database = target.database.as_ref().unwrap_or(&self.namespace.database);
        Self { namespace: Namespace::new(database, &target.collection), ..self.clone() }
    }
}

impl Resolved {
    /// A pipeline's input. Boxed, because a `find` may in turn be a pipeline.
    fn feed<'a>(
        &'a self,
        source: &'a Source,
        reading: Query,
        execution: &Execution,
    ) -> BoxFuture<'a, Result<Documents>> {
        let (collection, scope) =
            (self.collection.clone().in_scope(execution.scope.clone()), execution.scope.clone());
        let query = move |leading: &Leading| {
            let Leading { filter, sort, skip, limit } = leading.clone().with_variables_as_keys(&scope);
            Query { filter, sort, skip, limit, ..reading }
        };
        let input = async move {
            Ok(match source {
                Source::Find(leading) => collection.find(query(leading)).await?,
                Source::Count(leading) => {
                    let count = collection.count(query(leading)).await?;
                    stream::iter(0..count).map(|_| Ok(DocBuf::default())).boxed()
                }
                &Source::Statistics { count, storage_scale } => {
                    stream::iter([self.statistics(count, storage_scale).await]).boxed()
                }
                Source::Itself => stream::empty().boxed(),
            })
        };
        input.boxed()
    }
}

/// The other collections of a pipeline's database, which it reads as it does its own.
struct Neighbours {
    of: Collection,
    accepts_lag: bool,
}

impl Database for Neighbours {
    fn aggregate(&self, collection: Option<&str>, stages: Vec<DocBuf>, execution: Execution) -> Documents {
        let collection = self.of.sibling(collection.unwrap_or(NO_COLLECTION));
        let reading = Query { accepts_lag: self.accepts_lag, ..Query::default() };
        let documents = async move {
            let resolved = collection.resolve().await?;
            let pipeline = resolved.parse(stages, &execution.scope)?;
            let input = resolved.feed(&pipeline.source, reading, &execution).await?;
            Ok(pipeline.run(input, &execution))
        };
        documents.try_flatten_stream().boxed()
    }
}

/// Between stages a document may be larger than it may be in the end.
fn within_size(doc: DocBuf) -> Result<DocBuf> {
    match doc.as_bytes().len() {
        ..=MAX_DOCUMENT_BYTES => Ok(doc),
        size => {
            let message = format!(
                "the pipeline gives a document of {size} bytes, and the limit is {MAX_DOCUMENT_BYTES}"
            );
            Err(Error::new(Code::BSONObjectTooLarge, message))
        }
    }
}
