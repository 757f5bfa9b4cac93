//! Runs the nodes of a plan. `mql` runs the stages; this feeds them, and carries out what is above them.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use dynaport_mql::pipeline::{self, Execution, Output, Target};
use dynaport_mql::raw::{DocBuf, MAX_DOCUMENT_BYTES, OwnedValue, Value};
use dynaport_mql::{Code, Distinct, Error, Namespace, Path, Scope, Statement};
use dynaport_query::{QueryPlan, ReadPlan, statement_scope};
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};

use super::join::JoinedCollections;
use super::resolve::{NO_COLLECTION, ResolvedName};
use super::selection::Selection;
use crate::{Collection, Documents, Result};

/// For one statement, or for one read that a `$lookup` makes of another collection.
pub(super) struct Executor {
    pub resolved: ResolvedName,
    pub scope: Scope,
    pub accepts_lag: bool,
}

impl Executor {
    pub async fn prepare(collection: &Collection, statement: &Statement) -> Result<(Self, QueryPlan)> {
        let resolved = collection.resolve().await?;
        let scope = statement_scope(statement, collection.base_scope(resolved.default_collation()?))?;
        let views = resolved.parse_views(&scope)?;
        let plan = dynaport_query::plan(statement, &resolved.plan_context(&views), &scope)?;
        Ok((Self { resolved, scope, accepts_lag: statement.accepts_lag() }, plan))
    }

    /// The documents of a plan, for the client. In a transaction, none comes before its reads are validated.
    pub async fn answer(&self, plan: &QueryPlan) -> Result<Documents> {
        match plan {
            QueryPlan::Read(read) => self.selection(read).answer().await,
            _ => Ok(self.resolved.collection.isolated(self.within_limits(plan).await?, |doc| doc)),
        }
    }

    pub async fn distinct(&self, key: &str, input: &QueryPlan) -> Result<Vec<OwnedValue>> {
        let Collection { store, namespace, .. } = &self.resolved.collection;
        let mut values = Distinct::new(key, &self.scope.collation)?;
        let selection = input.as_read().map(|read| self.selection(read));
        let has_nulls = match (&selection, Path::parse(key)) {
            (Some(Selection { meta: Some(meta), plan, .. }), Ok(field)) => {
                plan.counts_missing_as_null(&meta.read, &field)
            }
            _ => false,
        };
        let mut documents = match selection {
            Some(selection)
                if selection.plan.access.as_ref().is_some_and(|access| access.counter.is_some()) =>
            {
                if let Some(values) = Box::pin(selection.counted_values(values.clone(), has_nulls)).await? {
                    return Ok(values.finish());
                }
                selection
                    .rerouted(selection.meta.clone(), |operation| operation.distinct = None)
                    .answer()
                    .await?
            }
            Some(selection) if Box::pin(selection.list_values(&mut values)).await? => {
                return Ok(values.finish());
            }
            _ => self.answer(input).await?,
        };
        let mut read = 0;
        while let Some(doc) = documents.try_next().await? {
            read += 1;
            store.admit_unreturned(namespace, read)?;
            values.add(doc.as_doc())?;
            if has_nulls && doc.as_doc().get(key).is_none() {
                values.add_value(Value::NULL)?;
            }
        }
        Ok(values.finish())
    }

    pub async fn output(&self, output: &Output, input: &QueryPlan) -> Result<Documents> {
        let (target, codes) = match output {
            Output::Replace(target) => (self.target(target), [17385, 31321]),
            Output::Merge(merge) => (self.target(&merge.into), [31319, 31320]),
        };
        if target.namespace.is_internal() {
            let code = codes[usize::from(!target.namespace.collection.starts_with("system."))];
            return Err(Error::new(
                Code(code),
                format!("{} cannot write to {}", output.name(), target.namespace),
            ));
        }
        let documents = self.within_limits(input).await?;
        match output {
            Output::Replace(Target { options, .. }) => target.replace_all(documents, options).await?,
            Output::Merge(merge) => target.merge_all(documents, merge, &self.scope).await?,
        }
        Ok(stream::empty().boxed())
    }

    /// What the stages of one command share: its scope, its memory and the other collections.
    fn execution(&self) -> Execution {
        let collection = &self.resolved.collection;
        let joined = JoinedCollections::new(collection, self.accepts_lag);
        Execution::new(self.scope.clone(), Arc::new(joined), collection.budget())
    }

    pub fn selection(&self, read: &Arc<ReadPlan>) -> Selection {
        let ResolvedName { collection, meta, .. } = &self.resolved;
        Selection::new(collection, meta.clone(), self.scope.clone(), read.clone())
    }

    /// The documents of a plan, for another node.
    pub async fn documents(&self, plan: &QueryPlan, execution: &Execution) -> Result<Documents> {
        let (source, stages) = split_stages(plan);
        Ok(pipeline::run(stages, self.source(source, execution).await?, execution))
    }

    /// The same, within the limits on a result's size and on reading what is not returned.
    pub async fn within_limits(&self, plan: &QueryPlan) -> Result<Documents> {
        let ((source, stages), execution) = (split_stages(plan), self.execution());
        let returned = Arc::new(AtomicU64::new(0));
        let (collection, so_far) = (self.resolved.collection.clone(), returned.clone());
        let admit = move |(doc, read): (Result<DocBuf>, u64)| {
            let unreturned = read.saturating_sub(so_far.load(Relaxed));
            collection.store.admit_unreturned(&collection.namespace, unreturned).and(doc)
        };
        let input = self.source(source, &execution).await?.zip(stream::iter(0..)).map(admit).boxed();
        let output =
            pipeline::run(stages, input, &execution).inspect(move |_| _ = returned.fetch_add(1, Relaxed));
        Ok(output.map(|doc| doc.and_then(within_size)).boxed())
    }

    /// The input of the first stage. Boxed, because a count's input may in turn be stages.
    fn source<'a>(
        &'a self,
        plan: &'a QueryPlan,
        execution: &'a Execution,
    ) -> BoxFuture<'a, Result<Documents>> {
        let documents = async move {
            Ok(match plan {
                QueryPlan::Empty => stream::empty().boxed(),
                QueryPlan::Read(read) => self.selection(read).documents().await?,
                &QueryPlan::CollectionStats { count, storage_scale } => {
                    stream::iter([self.resolved.statistics(count, storage_scale).await]).boxed()
                }
                QueryPlan::Count { method, group: Some(group), input } => {
                    stream::iter(group.of_count(self.count(*method, input).await?).transpose()).boxed()
                }
                QueryPlan::View { input, .. } => self.documents(input, execution).await?,
                QueryPlan::Stage { .. } => self.documents(plan, execution).await?,
                QueryPlan::Count { group: None, .. }
                | QueryPlan::Distinct { .. }
                | QueryPlan::Output { .. }
                | QueryPlan::Write { .. }
                | QueryPlan::Insert { .. } => {
                    unreachable!("it stands only at the root, and gives no documents")
                }
            })
        };
        documents.boxed()
    }

    fn target(&self, target: &Target) -> Collection {
        let collection = &self.resolved.collection;
        let database = target.database.as_ref().unwrap_or(&collection.namespace.database);
        Collection { namespace: Namespace::new(database, &target.collection), ..collection.clone() }
    }
}

/// The stages at the top of a plan in the order in which they run, each with its `wanted`, and the node under them.
fn split_stages(mut plan: &QueryPlan) -> (&QueryPlan, Vec<(pipeline::Stage, Option<u64>)>) {
    let mut stages = Vec::new();
    while let QueryPlan::Stage { stage, wanted, input } = plan {
        stages.push((stage.clone(), *wanted));
        plan = input;
    }
    stages.reverse();
    (plan, stages)
}

impl Collection {
    pub(super) fn admit_pipeline(&self, plan: &QueryPlan) -> Result<()> {
        let leaf = plan.nodes().last();
        if matches!(leaf, Some(QueryPlan::Empty)) != (self.namespace.collection == NO_COLLECTION) {
            let message =
                "{aggregate: 1} is for the pipelines that start with $documents, and only for those";
            return Err(Error::new(Code::InvalidNamespace, message));
        }
        let stage = match (leaf, plan) {
            _ if self.transaction.is_none() => return Ok(()),
            (Some(QueryPlan::CollectionStats { .. }), _) => "$collStats",
            (_, QueryPlan::Output { output: Output::Replace(_), .. }) => "$out",
            (_, QueryPlan::Output { output: Output::Merge(_), .. }) => "$merge",
            _ => return Ok(()),
        };
        Err(Error::new(
            Code::OperationNotSupportedInTransaction,
            format!("{stage} cannot be used in a transaction"),
        ))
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
