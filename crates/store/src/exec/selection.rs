//! A query, parsed and routed, and the rows that it selects. Reads and writes both start here.

use std::future::ready;
use std::sync::Arc;
use std::task::Poll;
use std::time::SystemTime;

use dynaport_mql::raw::{Builder, Doc, DocBuf, Kind, Value};
use dynaport_mql::{
    Change, Code, Collation, Condition, Error, IndexSpec, Matcher, Operation, Projection, Scope, Sort,
};
use dynaport_query::route::{Access, Method, Order, Route, Via};
use futures::{StreamExt, TryStreamExt, stream};

use super::hint::{Hinted, ImpliedOrder, OrderSource, natural_direction};
use super::order::Sorter;
use super::row::{Row, Rows};
use super::traversal::{Ordering, Traversal};
use crate::catalog_cache::{CatalogCache, CollectionMeta};
use crate::{Activity, Collection, Query, Result};

#[derive(Clone)]
pub(crate) struct Selection {
    pub collection: Collection,
    /// Unset if the collection does not exist.
    pub meta: Option<Arc<CollectionMeta>>,
    pub scope: Scope,
    pub criteria: Arc<Criteria>,
    pub sort: Arc<Sort>,
    pub operation: Operation,
    /// Told of each stored document that is read and does not match.
    pub on_rejected: Option<RowObserver>,
    /// Whether the filter calls `$rand`. Only a transaction asks.
    pub has_random_filter: bool,
    pub(super) skip: u64,
    /// Set if `sort` comes from a hint or from `$natural`.
    implied: Option<ImpliedOrder>,
}

type RowObserver = Arc<dyn Fn(&Row) -> Result<()> + Send + Sync>;

/// What a document has to pass, and what is shown of it.
pub(crate) struct Criteria {
    pub matcher: Matcher,
    projection: Projection,
    /// A hint at a sparse or partial index leaves out the documents that the index does.
    hinted: Option<IndexSpec>,
    /// Set if the table may hold documents that count as deleted.
    expiring: Option<Arc<CollectionMeta>>,
}

impl Criteria {
    pub fn project(&self, doc: Doc<'_>) -> Result<DocBuf> {
        self.projection.apply(doc, &self.matcher)
    }

    /// Whether a stored document matches, and does not count as deleted.
    pub fn admit(&self, doc: Doc<'_>) -> Result<bool> {
        Ok(!self.expiring.as_ref().is_some_and(|meta| meta.has_expired(doc)) && self.matches(doc)?)
    }

    pub fn matches(&self, doc: Doc<'_>) -> Result<bool> {
        let is_indexed = |index: &IndexSpec| index.keys(doc).is_ok_and(|keys| !keys.is_empty());
        Ok(self.hinted.as_ref().is_none_or(is_indexed) && self.matcher.matches(doc)?)
    }
}

/// The scope of a command that names no collation and no variables.
pub(crate) fn plain_scope() -> Scope {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64;
    Scope { now, seed: fastrand::u64(..), ..Scope::default() }
}

/// The scope of a command. Unless it names a collation, it has its collection's.
pub(crate) fn scope_of(
    collation: Option<&DocBuf>,
    variables: Doc<'_>,
    meta: Option<&CollectionMeta>,
) -> Result<Scope> {
    let collation = match collation.filter(|named| !named.as_doc().is_empty()) {
        Some(named) => {
            Collation::in_options(Builder::new().with("collation", named.clone()).finish().as_doc())?
        }
        None => meta.map(|meta| meta.read.collation().clone()).unwrap_or_default(),
    };
    let mut scope = Scope { collation, ..plain_scope() };
    scope.bind(variables)?;
    Ok(scope)
}

impl Collection {
    pub(crate) fn scope_for(&self, query: &Query, meta: Option<&CollectionMeta>) -> Result<Scope> {
        let scope = match &self.scope {
            Some(scope) => Scope::clone(scope),
            None => {
                let unbound = scope_of(query.collation.as_ref(), Doc::EMPTY, meta)?;
                let mut scope = Scope { command_time: self.command_time, ..unbound };
                scope.bind(query.variables.as_doc())?;
                scope
            }
        };
        Ok(Scope { keeps_empty_timestamps: self.keeps_empty_timestamps, ..scope })
    }
}

impl Selection {
    /// `adjust` makes the find into the operation that is meant.
    pub fn new(
        collection: &Collection,
        meta: Option<Arc<CollectionMeta>>,
        query: &Query,
        adjust: impl FnOnce(&mut Operation),
    ) -> Result<Self> {
        let scope = collection.scope_for(query, meta.as_deref())?;
        Self::in_scope(collection, meta, query, scope, adjust)
    }

    pub fn in_scope(
        collection: &Collection,
        meta: Option<Arc<CollectionMeta>>,
        query: &Query,
        scope: Scope,
        adjust: impl FnOnce(&mut Operation),
    ) -> Result<Self> {
        let order = Some(query.sort.as_doc()).filter(|sort| natural_direction(*sort).is_none());
        let order = order.unwrap_or(Doc::EMPTY);
        let mut operation = Operation {
            limit: query.limit.map(|limit| limit.saturating_add(query.skip)),
            collation: Some(scope.collation.clone()),
            accepts_lag: query.accepts_lag,
            ..Operation::find(query.filter.as_doc(), order, query.projection.as_doc())
        };
        adjust(&mut operation);
        Activity::describe(|| operation.shape(&collection.namespace));
        let parse = if operation.upserts { Matcher::parse_for_upsert } else { Matcher::parse };
        let matcher = parse(query.filter.as_doc(), &scope)?;
        // In MongoDB's order, which decides the error of a query with two mistakes.
        let projection = Projection::parse(query.projection.as_doc(), &scope)?.paired_with(&matcher)?;
        let sort = Arc::new(Sort::parse(order, &scope.collation)?);
        let hinted = meta.as_ref().map(|meta| Hinted::new(meta, query, &operation, &scope.collation));
        let Hinted { subset: hinted, order: implied } = hinted.transpose()?.unwrap_or_default();
        if collection.transaction.is_some() {
            // A transaction checks what it read, so it needs each item whole and as it is now.
            operation.change.get_or_insert(Change::Whole);
        }
        operation.accepts_lag &= operation.change.is_none();
        let expiring = meta.clone().filter(|meta| meta.hides_expired() && !collection.sees_expired);
        operation.returns = operation.returns.filter(|_| hinted.is_none() && expiring.is_none());
        let criteria = Arc::new(Criteria { matcher, projection, hinted, expiring });
        let has_random_filter = collection.transaction.is_some() && calls_rand(query.filter.as_doc());
        let (collection, skip) = (collection.clone(), query.skip);
        let selection = Self {
            collection,
            meta,
            scope,
            criteria,
            sort,
            operation,
            on_rejected: None,
            has_random_filter,
            skip,
            implied: None,
        };
        match implied {
            Some(order) => selection.ordered_by(order),
            None => Ok(selection),
        }
    }

    fn ordered_by(mut self, order: ImpliedOrder) -> Result<Self> {
        if order.collation == self.scope.collation {
            self.operation.sort.clone_from(&order.fields);
        } else {
            // The router knows only the operation's collation, so no key can give this order.
            self.operation.returns = None;
        }
        Ok(Self { sort: Arc::new(order.sort()?), implied: Some(order), ..self })
    }

    /// Whether it selects every item that the table holds.
    pub fn is_everything(&self) -> bool {
        self.operation.filter.conjuncts().is_empty()
            && self.criteria.hinted.is_none()
            && self.criteria.expiring.is_none()
            && self.collection.transaction.is_none()
    }

    /// The matches, in order. Past the limit there may be more, for a writer that loses a race.
    pub async fn rows(&self) -> Result<Rows> {
        match &self.implied {
            Some(order @ ImpliedOrder { source: OrderSource::Natural, .. }) => {
                Box::pin(self.in_natural_order(order.clone())).await
            }
            _ => self.visible_rows().await,
        }
    }

    /// The stored rows, as a transaction has changed them.
    async fn visible_rows(&self) -> Result<Rows> {
        let Some(transaction) = &self.collection.transaction else { return self.stored_rows().await };
        let stored = Box::pin(transaction.read(self)).await?;
        let Some(meta) = &self.meta else { return Ok(stored) };
        let (stored, pending) = transaction.overlay(self, meta, stored).await?;
        self.with_pending(stored, pending)
    }

    /// Puts the documents that a transaction has written among the stored ones.
    fn with_pending(&self, stored: Rows, pending: Rows) -> Result<Rows> {
        let mut sorter = self.sorter();
        if self.sort.is_empty() {
            let by_id = Builder::new().with("_id", 1).finish();
            sorter.sort = Arc::new(Sort::parse(by_id.as_doc(), &self.scope.collation)?);
        }
        Ok(sorter.merge(stored, sorter.sort(pending, None)))
    }

    /// [`Self::rows`] as DynamoDB has them, whatever a transaction has changed.
    pub async fn stored_rows(&self) -> Result<Rows> {
        let Some(meta) = &self.meta else { return Ok(stream::empty().boxed()) };
        self.collection.store.0.catalog_cache.require_whole(meta).await?;
        let route = Route::new(&meta.read, &self.operation);
        if self.collection.limits_scans && route.scans() {
            self.collection.store.admit_scan(&meta.namespace, &self.operation)?;
        }
        let read = |ordering| Traversal::rows(self, meta, route.clone(), ordering);
        let rows = if self.sort.is_empty() {
            read(Ordering::Stored)
        } else if !self.operation.sort.is_empty() && route.accesses.iter().all(keeps_order) {
            read(Ordering::Merged(self.sorter()))
        } else if route.limit.is_none() && self.implied.as_ref().is_some_and(ImpliedOrder::is_by_id) {
            // MongoDB needs no memory for this order, and tools read whole collections in it.
            let (selection, meta, route) = (self.clone(), meta.clone(), route.clone());
            let read = move || Traversal::rows(&selection, &meta, route.clone(), Ordering::SortedLater);
            self.sorter().sort_in_passes(read)
        } else {
            self.sorter().sort(read(Ordering::SortedLater), route.limit)
        };
        Ok(self.until_dropped(meta, &route, rows))
    }

    /// Whether a stored row is a match. Every row that is read passes through here.
    pub(super) fn admits(&self, row: &Row) -> Result<bool> {
        let is_match = self.criteria.admit(row.doc.as_doc())?;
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
        let has_id = Builder::new().with("_id", Builder::new().with("$eq", id).finish()).finish();
        let mut narrowed = self.clone();
        narrowed.operation.filter =
            Condition::All(vec![self.operation.filter.clone(), Condition::parse(has_id.as_doc())]);
        let mut rows = narrowed.stored_rows().await?;
        while let Some(row) = rows.try_next().await? {
            if row.id() == id {
                return Ok(Some(row));
            }
        }
        Ok(None)
    }

    fn sorter(&self) -> Sorter {
        let bounds = match &self.implied {
            Some(ImpliedOrder { source: OrderSource::Index(bounds), .. }) => Some(bounds.clone()),
            _ => None,
        };
        Sorter { sort: self.sort.clone(), bounds, most_bytes: self.collection.store.settings().sort_bytes }
    }

    /// The rows by `_id`, or an error unless there is only one or every `_id` is an ObjectId. Values sort by
    /// type first, so that is known from the two ends.
    async fn in_natural_order(&self, mut order: ImpliedOrder) -> Result<Rows> {
        order.fields[0].descending ^= true;
        let mut reversed = self.clone().ordered_by(order)?;
        reversed.operation.limit = Some(1);
        let Some(last) = reversed.visible_rows().await?.try_next().await? else {
            return Ok(stream::empty().boxed());
        };
        let check = move |row: Row| {
            let ids = [row.id(), last.id()];
            ready(match ids[0] == ids[1] || ids.iter().all(|id| id.kind() == Kind::ObjectId) {
                true => Ok(row),
                false => Err(Error::not_implemented(
                    "the order of insertion ($natural, or a capped collection) where an `_id` is not an ObjectId; add a sort",
                )),
            })
        };
        Ok(self.visible_rows().await?.and_then(check).boxed())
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
            if catalog_cache.snapshot().still_serves(&meta, &indexes) {
                return ready(row);
            }
            let message = format!("{} or its index was dropped or renamed during the read", meta.namespace);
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

fn calls_rand(expression: Doc<'_>) -> bool {
    expression.fields().any(|(name, value)| {
        name == b"$rand"
            || name != b"$literal" && value.as_document().or(value.as_array()).is_some_and(calls_rand)
    })
}

fn keeps_order(access: &Access) -> bool {
    match &access.method {
        Method::Get(keys) => keys.len() <= 1,
        _ => access.order != Order::InMemory,
    }
}
