//! Executes query plans. `dynaport_query` has made every decision; nothing here routes, or chooses to merge or sort.
//!
//! `resolve` looks a name up and has the statement planned, and `executor` runs the plan's nodes. At the leaf,
//! `selection` gives the rows of a read: its `traversal` opens each `range` of the route, `combine`s them, and
//! applies the whole filter to every row, whatever the keys promised.

mod access;
mod batches;
mod cache;
mod combine;
mod count;
mod counters;
mod entries;
mod executor;
mod join;
mod merge;
mod merged;
mod moves;
mod nearest;
mod out;
mod pages;
mod range;
mod resolve;
mod row;
mod sample;
mod scans;
mod seen;
mod selection;
mod sort;
mod source;
mod statistics;
mod tail;
mod traversal;
mod values;

use dynaport_mql::raw::{DocBuf, OwnedValue};
use dynaport_mql::{Aggregation, Query, Statement};
use dynaport_query::QueryPlan;
use futures::TryStreamExt;

pub use batches::Batches;
pub(crate) use cache::ReadCache;
pub use cache::{CacheLimits, CacheUse};
pub(crate) use counters::read_counts;
use executor::Executor;
pub(crate) use moves::MoveNotes;
pub(crate) use resolve::plain_scope;
pub(crate) use row::{Reader, Row, Rows};
pub(crate) use scans::ScanLog;
pub(crate) use selection::Selection;
pub(crate) use sort::Sorter;
pub use tail::Tail;

use crate::{Collection, Documents, Result};

impl Collection {
    /// The documents that match. Without a sort they come in the order of the index that finds them, or else of
    /// insertion.
    pub async fn find(&self, query: Query) -> Result<Documents> {
        let (executor, plan) = Executor::prepare(self, &Statement::Find(query)).await?;
        executor.answer(&plan).await
    }

    pub async fn find_one(&self, query: Query) -> Result<Option<DocBuf>> {
        self.find(query.limited(1)).await?.try_next().await
    }

    pub async fn count(&self, query: Query) -> Result<u64> {
        let (executor, plan) = Executor::prepare(self, &Statement::Count(query)).await?;
        let QueryPlan::Count { method, input, .. } = &plan else { unreachable!("passes keep the root") };
        self.validated(executor.count(*method, input).await).await
    }

    /// The values of a field among the documents that match, with arrays taken apart.
    pub async fn distinct(&self, key: &str, query: Query) -> Result<Vec<OwnedValue>> {
        let (executor, plan) =
            Executor::prepare(self, &Statement::Distinct { key: key.into(), query }).await?;
        let QueryPlan::Distinct { key, input } = &plan else { unreachable!("passes keep the root") };
        executor.distinct(key, input).await
    }

    /// Runs a pipeline as its answer is consumed. One that ends in `$out` or `$merge` has done its
    /// writes when this returns, and its answer is empty.
    ///
    /// Together, the stages that cannot stream hold [`sort_bytes`](crate::Settings::sort_bytes) at most.
    pub async fn aggregate(&self, aggregation: Aggregation) -> Result<Documents> {
        let (executor, plan) = Executor::prepare(self, &Statement::Aggregate(aggregation)).await?;
        self.admit_pipeline(&plan)?;
        match &plan {
            QueryPlan::Output { output, input } => Box::pin(executor.output(output, input)).await,
            _ => executor.answer(&plan).await,
        }
    }

    /// The plan that a statement would run. Nothing is read or written.
    pub async fn explain(&self, statement: &Statement) -> Result<QueryPlan> {
        let (_, plan) = Executor::prepare(self, statement).await?;
        if let Statement::Aggregate(_) = statement {
            self.admit_pipeline(&plan)?;
        }
        Ok(plan)
    }
}
