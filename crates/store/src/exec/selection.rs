//! The `Read` node: a [`ReadPlan`] bound to its collection, and the rows that it selects. Writes start here too.

use std::future::ready;
use std::sync::Arc;
use std::task::Poll;
use std::time::SystemTime;

use dynaport_mql::raw::{Doc, Value};
use dynaport_mql::{
    Code, Comparison, Condition, Error, Modification, Operation, Path, Query, Scope, Statement, Test, Update,
    Verb,
};
use dynaport_query::route::{Access, Method, Route, Via};
use dynaport_query::{PlanContext, QueryPlan, ReadPlan, Sorting, passes, statement_scope};
use futures::{StreamExt, TryStreamExt, stream};

use super::resolve::collation_of;
use super::row::{Row, Rows};
use super::sort::Sorter;
use super::traversal::Traversal;
use crate::catalog_cache::{CatalogCache, CollectionMeta};
use crate::{Activity, Collection, Documents, Result};

#[derive(Clone)]
pub(crate) struct Selection {
    pub collection: Collection,
    /// Unset if the collection does not exist. Change it only through [`Self::rerouted`].
    pub meta: Option<Arc<CollectionMeta>>,
    pub scope: Scope,
    pub plan: Arc<ReadPlan>,
    /// Told of each stored document that is read and does not match.
    pub on_rejected: Option<RowObserver>,
    /// Set if the table may hold documents that count as deleted.
    expiring: Option<Arc<CollectionMeta>>,
}

type RowObserver = Arc<dyn Fn(&Row) -> Result<()> + Send + Sync>;

impl Collection {
    /// The selection of a find on this collection, which is no view, with each item whole and as it is now.
    pub(crate) fn select_current(
        &self,
        meta: Option<Arc<CollectionMeta>>,
        query: Query,
    ) -> Result<Selection> {
        let statement = Statement::Find(query);
        let scope = statement_scope(&statement, self.base_scope(collation_of(meta.as_deref())))?;
        let context = PlanContext { needs_current_items: true, ..self.plan_context(meta.as_deref()) };
        let plan = dynaport_query::plan(&statement, &context, &scope)?;
        let read = plan.as_read().expect("a find on a collection is one read").clone();
        Ok(Selection::new(self, meta, scope, read))
    }

    /// The selection of an update, with the update parsed, or with no modification that of a delete.
    pub(crate) fn select_for_write(
        &self,
        meta: Option<Arc<CollectionMeta>>,
        verb: Verb,
        (query, modification): (&Query, Option<&Modification>),
        is_multi: bool,
    ) -> Result<(Selection, Option<Update>)> {
        let scope = self.base_scope(collation_of(meta.as_deref()));
        let scope = scope.with_options(query.collation.as_ref(), query.variables.as_doc())?;
        let context = self.plan_context(meta.as_deref());
        let plan =
            passes::run(QueryPlan::write(verb, query, modification, is_multi, &context, &scope)?, &context)?;
        let QueryPlan::Write { update, input } = plan else { unreachable!("passes keep the root") };
        let read = input.as_read().expect("a write's input is one read").clone();
        Ok((Selection::new(self, meta, scope, read), update.map(|update| *update)))
    }
}

impl Selection {
    pub(super) fn new(
        collection: &Collection,
        meta: Option<Arc<CollectionMeta>>,
        scope: Scope,
        plan: Arc<ReadPlan>,
    ) -> Self {
        Activity::describe(|| plan.operation.shape(&plan.namespace));
        let expiring = meta.clone().filter(|meta| meta.hides_expired() && !collection.sees_expired);
        Self { collection: collection.clone(), meta, scope, plan, on_rejected: None, expiring }
    }

    /// The same matches, planned again for this version of the collection; see [`ReadPlan::rerouted`].
    pub fn rerouted(&self, meta: Option<Arc<CollectionMeta>>, adjust: impl FnOnce(&mut Operation)) -> Self {
        let plan = self.plan.rerouted(meta.as_ref().map(|meta| &meta.read), adjust).into();
        Self { meta, plan, ..self.clone() }
    }

    /// `None` if the collection does not exist.
    pub fn route(&self) -> Option<&Route> {
        self.plan.access.as_ref().map(|access| &access.route)
    }

    /// Whether a stored document matches, and does not count as deleted.
    pub fn admits(&self, doc: Doc<'_>) -> Result<bool> {
        Ok(!self.expiring.as_ref().is_some_and(|meta| meta.has_expired(doc)) && self.plan.matches(doc)?)
    }

    /// The documents of the plan, for the client. In a transaction, none comes before its reads are validated.
    pub(super) async fn answer(&self) -> Result<Documents> {
        let Some(transaction) = &self.collection.transaction else { return self.documents().await };
        let mut rows = self.collection.isolated(self.page().await?, |row| &row.doc);
        if self.collection.batches.is_some() {
            rows = Box::pin(transaction.up_to_date(self, rows)).await?;
        }
        Ok(self.projected(rows))
    }

    /// The documents of the plan, for another node.
    pub(super) async fn documents(&self) -> Result<Documents> {
        self.cached_documents(async { Ok(self.projected(self.page().await?)) }).await
    }

    /// The rows after the skip, and up to the limit.
    pub async fn page(&self) -> Result<Rows> {
        let mut to_skip =
            self.plan.skip - self.plan.access.as_ref().map_or(0, |access| access.skipped_entries);
        let rows = self.rows().await?.try_skip_while(move |_| {
            let is_skipped = to_skip > 0;
            to_skip = to_skip.saturating_sub(1);
            ready(Ok(is_skipped))
        });
        Ok(rows.take(self.plan.limit.and_then(|limit| limit.try_into().ok()).unwrap_or(usize::MAX)).boxed())
    }

    fn projected(&self, rows: Rows) -> Documents {
        // The first document is the likeliest to be updated next. One from a projected index is not whole.
        let is_from_items = |access: &Access| access.fetches || access.via == Via::Table;
        let is_whole = self.route().is_some_and(|route| route.accesses.iter().all(is_from_items))
            && self.collection.transaction.is_none();
        let mut to_remember = self.meta.clone().filter(|_| is_whole);
        let (store, plan) = (self.collection.store.clone(), self.plan.clone());
        let project = move |row: Result<Row>| {
            let row = row?;
            to_remember.take().iter().for_each(|meta| store.0.shape_cache.remember(meta, &row));
            plan.project(row.doc)
        };
        rows.map(project).boxed()
    }

    /// The matches, in order, from the first. Past the limit there may be more, for a writer that loses a race.
    pub async fn rows(&self) -> Result<Rows> {
        match &self.collection.transaction {
            Some(transaction) => Box::pin(transaction.rows(self)).await,
            None => self.stored_rows().await,
        }
    }

    /// [`Self::rows`] as DynamoDB has them, whatever a transaction has changed.
    pub async fn stored_rows(&self) -> Result<Rows> {
        let Some((meta, access)) = self.meta.as_ref().zip(self.plan.access.as_ref()) else {
            return Ok(stream::empty().boxed());
        };
        meta.index_uses.note(&access.route);
        // A lone item shows by its mark whether a large transaction concerns it.
        let is_one_lookup = matches!(&access.route.accesses[..],
            [Access { method: Method::Get(keys), via, fetches, .. }] if keys.len() == 1 && (*fetches || *via == Via::Table));
        if is_one_lookup {
            meta.require_whole()?
        } else {
            self.await_commits(meta).await?
        }
        if self.collection.limits_scans && access.scans() {
            self.collection.store.admit_scan(&meta.namespace, &self.plan.operation)?;
        }
        let rows = match access.sorting {
            _ if let Some(rings) = self.plan.rings(&meta.read) => super::nearest::rows(self, rings),
            _ if let Some(sampling) = access.sampling => super::sample::rows(
                &self.collection.store.0.dynamo,
                meta,
                &access.route.accesses[0],
                sampling,
            ),
            Sorting::Unsorted | Sorting::ByKeys => Traversal::rows(self, meta, access),
            Sorting::InMemory => {
                let order = if access.breaks_ties {
                    self.plan.order.clone().breaking_ties(&meta.read)
                } else {
                    self.plan.order.clone()
                };
                Sorter { order, ..self.sorter() }
                    .sort(Traversal::rows(self, meta, access), access.route.limit)
            }
        };
        Ok(self.until_dropped(meta, &access.route, rows))
    }

    /// For a read within a read.
    pub(super) fn boxed_rows(&self) -> futures::future::BoxFuture<'_, Result<Rows>> {
        Box::pin(self.stored_rows())
    }

    /// Must precede every read of a range, which would otherwise see a part of a copy or of a large transaction.
    pub(super) async fn await_commits(&self, meta: &Arc<CollectionMeta>) -> Result<()> {
        meta.require_whole()?;
        let last = self.collection.store.0.catalog_cache.await_commits(meta).await?;
        self.collection.trace.iter().for_each(|trace| trace.note_range(meta, last.clone()));
        Ok(())
    }

    /// Whether a stored row is a match. Every row that is read passes through here.
    pub(super) fn admits_row(&self, row: &Row) -> Result<bool> {
        let is_keyed = || self.route().is_some_and(|route| !route.scans());
        self.collection.trace.iter().for_each(|trace| trace.note_examined(is_keyed()));
        let is_match = self.admits(row.doc.as_doc())?;
        self.on_rejected.iter().filter(|_| !is_match).try_for_each(|observe| observe(row))?;
        Ok(is_match)
    }

    /// The match with this `_id`, if it may have moved to another key since `read_at`.
    pub async fn follow_move(&self, id: Value<'_>, read_at: SystemTime) -> Result<Option<Row>> {
        let meta = self.meta.as_ref().filter(|_| self.collection.transaction.is_none());
        let Some(meta) = meta else { return Ok(None) };
        if !self.collection.store.may_have_moved(meta, read_at).await? {
            return Ok(None);
        }
        self.match_with_id(id).await
    }

    pub async fn match_with_id(&self, id: Value<'_>) -> Result<Option<Row>> {
        let has_id = Condition::Field(Path::id(), Test::Compare(Comparison::Equal, id.into()));
        let narrowed = self.rerouted(self.meta.clone(), |operation| {
            operation.filter = Condition::All(vec![std::mem::take(&mut operation.filter), has_id]);
        });
        let mut rows = narrowed.stored_rows().await?;
        while let Some(row) = rows.try_next().await? {
            if row.id() == id {
                return Ok(Some(row));
            }
        }
        Ok(None)
    }

    pub fn sorter(&self) -> Sorter {
        Sorter { order: self.plan.order.clone(), budget: self.collection.budget() }
    }

    /// The collection's definition now, if more has been [observed](dynaport_layout::Observed) of it since the read was
    /// planned. The plan may then rest on something that no longer holds.
    pub fn better_informed(&self) -> Result<Option<Arc<CollectionMeta>>> {
        let Some(planned) = &self.meta else { return Ok(None) };
        let current = self.collection.store.0.catalog_cache.snapshot().meta(&planned.namespace)?;
        let is_same_collection = |current: &CollectionMeta| {
            current.definition.incarnation == planned.definition.incarnation
                && current.definition.keying.since == planned.definition.keying.since
        };
        Ok(current.filter(|current| {
            is_same_collection(current) && current.read.observed() != planned.read.observed()
        }))
    }

    /// For what has been read past the rows: fails unless the collection and the route's indexes were whole throughout.
    pub(super) async fn require_undropped(&self) -> Result<()> {
        let Some((meta, route)) = self.meta.as_ref().zip(self.route()) else { return Ok(()) };
        self.collection.store.0.catalog_cache.catch_up().await?;
        self.until_dropped(meta, route, stream::empty().boxed()).try_next().await.map(drop)
    }

    /// Fails once what it reads is being emptied, as the answer would otherwise just end early.
    fn until_dropped(&self, meta: &Arc<CollectionMeta>, route: &Route, rows: Rows) -> Rows {
        let (catalog_cache, meta) = (self.collection.store.0.catalog_cache.clone(), meta.clone());
        let indexes = Vec::from_iter(route.accesses.iter().filter_map(|access| match &access.via {
            Via::Entries(name) => Some(name.clone()),
            _ => None,
        }));
        // One item is there or not, whatever else is being removed.
        let is_one_item = matches!(&route.accesses[..], [Access { via: Via::Table, method: Method::Get(keys), .. }] if keys.len() <= 1);
        let rows = if is_one_item { rows } else { with_current_catalog(catalog_cache.clone(), rows) };
        let check = move |row: Option<Result<Row>>| {
            let snapshot = catalog_cache.snapshot();
            if snapshot.still_serves(&meta, &indexes) || snapshot.has_retired(&meta) {
                return ready(row);
            }
            let message = match catalog_cache.after_rekey(&meta) {
                Some(_) => {
                    format!("{} was re-keyed during the read, and its old table is gone", meta.namespace)
                }
                None => format!("{} or its index was dropped or renamed during the read", meta.namespace),
            };
            ready(Some(Err(Error::new(Code::QueryPlanKilled, message))))
        };
        // The `None` has the end checked too.
        rows.map(Some).chain(stream::iter([None])).filter_map(check).boxed()
    }
}

/// Whatever has come from DynamoDB passes only once the snapshot has every change that was made before it was
/// read. A store that has no lease, or was frozen for longer than its own, may not have heard of a drop.
fn with_current_catalog(catalog_cache: CatalogCache, rows: Rows) -> Rows {
    let next = async |(catalog_cache, mut rows): (CatalogCache, Rows)| {
        let (row, has_waited) = match futures::poll!(rows.next()) {
            Poll::Ready(row) => (row, false),
            Poll::Pending => (rows.next().await, true),
        };
        if has_waited || catalog_cache.has_lease {
            catalog_cache.catch_up().await?;
        }
        Ok(row.transpose()?.map(|row| (row, (catalog_cache, rows))))
    };
    stream::try_unfold((catalog_cache, rows), next).boxed()
}
