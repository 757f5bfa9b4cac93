//! A query, parsed and routed, and the rows that it selects. Reads and writes both start here.

use std::collections::HashSet;
use std::future::ready;
use std::sync::Arc;
use std::time::SystemTime;

use dynaport_layout::route::{Access, Method, Order, Route, Via};
use dynaport_mql::raw::{Builder, Doc, DocBuf, Value};
use dynaport_mql::{
    Change, Code, Collation, Error, IndexSpec, Matcher, Operation, Projection, Scope, Sort, order,
};
use futures::{StreamExt, TryStreamExt, stream};

use super::access::{self, Appetite};
use super::order::{RANGES_AT_ONCE, Sorter, chain};
use super::row::{Reader, Row, Rows};
use crate::directory::Layout;
use crate::{Activity, Collection, Query, Result};

#[derive(Clone)]
pub(crate) struct Selection {
    pub collection: Collection,
    /// Unset if the collection does not exist.
    pub layout: Option<Arc<Layout>>,
    pub scope: Scope,
    pub criteria: Arc<Criteria>,
    pub sort: Arc<Sort>,
    pub operation: Operation,
    /// Told of each stored document that is read and does not match.
    pub on_rejected: Option<RowObserver>,
}

type RowObserver = Arc<dyn Fn(&Row) -> Result<()> + Send + Sync>;

/// What a document has to pass, and what is shown of it.
pub(crate) struct Criteria {
    pub matcher: Matcher,
    projection: Projection,
    /// A hint at a sparse or partial index leaves out the documents that the index does.
    hinted: Option<IndexSpec>,
}

impl Criteria {
    pub fn project(&self, doc: Doc<'_>) -> Result<DocBuf> {
        self.projection.apply(doc, &self.matcher)
    }

    pub fn admit(&self, doc: Doc<'_>) -> Result<bool> {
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
    layout: Option<&Layout>,
) -> Result<Scope> {
    let collation = match collation.filter(|named| !named.as_doc().is_empty()) {
        Some(named) => {
            Collation::in_options(Builder::new().with("collation", named.clone()).finish().as_doc())?
        }
        None => layout.map(|layout| layout.read.collation().clone()).unwrap_or_default(),
    };
    let mut scope = Scope { collation, ..plain_scope() };
    scope.bind(variables)?;
    Ok(scope)
}

impl Collection {
    pub(crate) fn scope_for(&self, query: &Query, layout: Option<&Layout>) -> Result<Scope> {
        let scope = match &self.scope {
            Some(scope) => Scope::clone(scope),
            None => scope_of(query.collation.as_ref(), query.variables.as_doc(), layout)?,
        };
        Ok(Scope { keeps_empty_timestamps: self.keeps_empty_timestamps, ..scope })
    }
}

impl Selection {
    /// `adjust` makes the find into the operation that is meant.
    pub fn new(
        collection: &Collection,
        layout: Option<Arc<Layout>>,
        query: &Query,
        adjust: impl FnOnce(&mut Operation),
    ) -> Result<Self> {
        let scope = collection.scope_for(query, layout.as_deref())?;
        Self::in_scope(collection, layout, query, scope, adjust)
    }

    pub fn in_scope(
        collection: &Collection,
        layout: Option<Arc<Layout>>,
        query: &Query,
        scope: Scope,
        adjust: impl FnOnce(&mut Operation),
    ) -> Result<Self> {
        let order = if is_natural(query.sort.as_doc())? { Doc::EMPTY } else { query.sort.as_doc() };
        let hinted =
            layout.as_ref().zip(query.hint.as_ref()).map(|(layout, hint)| hinted(layout, hint.as_value()));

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
        let hinted = hinted.transpose()?.flatten();
        if collection.transaction.is_some() {
            // A transaction checks what it read, so it needs each item whole and as it is now.
            operation.change.get_or_insert(Change::Whole);
        }
        operation.accepts_lag &= operation.change.is_none();
        operation.returns = operation.returns.filter(|_| hinted.is_none());
        let criteria = Arc::new(Criteria { matcher, projection, hinted });
        Ok(Self {
            collection: collection.clone(),
            layout,
            scope,
            criteria,
            sort,
            operation,
            on_rejected: None,
        })
    }

    /// Whether it selects every item that the table holds.
    pub fn is_everything(&self) -> bool {
        self.operation.filter.conjuncts().is_empty()
            && self.criteria.hinted.is_none()
            && self.collection.transaction.is_none()
    }

    /// The matches, in order. Past the limit there may be more, for a writer that loses a race.
    pub async fn rows(&self) -> Result<Rows> {
        let Some(transaction) = &self.collection.transaction else { return self.stored_rows().await };
        let stored = Box::pin(transaction.read(self)).await?;
        let Some(layout) = &self.layout else { return Ok(stored) };
        let (stored, pending) = transaction.overlay(layout, stored).await?;
        let by_id = Builder::new().with("_id", 1).finish();
        let sort = if self.sort.is_empty() {
            Arc::new(Sort::parse(by_id.as_doc(), &self.scope.collation)?)
        } else {
            self.sort.clone()
        };
        let sorter = Sorter { sort, most_bytes: self.collection.store.settings().sort_bytes };
        let pending = self.matching(pending, &layout.read.route(&self.operation));
        Ok(sorter.merge(vec![stored, sorter.sort(pending, None)]))
    }

    /// [`Self::rows`] as DynamoDB has them, whatever a transaction has changed.
    pub async fn stored_rows(&self) -> Result<Rows> {
        let Some(layout) = &self.layout else { return Ok(stream::empty().boxed()) };
        let (store, route) = (&self.collection.store, layout.read.route(&self.operation));
        if self.collection.limits_scans && route.accesses.iter().any(|access| access.method == Method::Scan) {
            store.admit_scan(&layout.namespace, &self.operation)?;
        }
        let sorter = Sorter { sort: self.sort.clone(), most_bytes: store.settings().sort_bytes };
        let must_sort = !self.sort.is_empty() && !route.accesses.iter().all(keeps_order);
        let is_merged = !self.sort.is_empty() && !must_sort;

        let ranges = route.accesses.iter().map(Access::fan_out).sum::<usize>();
        let appetite = Appetite {
            limit: route.limit.filter(|_| !must_sort),
            open_ranges: if is_merged { ranges } else { ranges.min(RANGES_AT_ONCE) },
        };
        let reader = Reader::consistent(&store.0.dynamo, layout);
        let ranges = route.accesses.iter().flat_map(|access| access::open(&reader, access, appetite));
        let rows = if is_merged {
            sorter.merge(ranges.map(|range| sorter.mend(range)).collect())
        } else {
            chain(ranges.collect())
        };

        let rows = self.matching(self.until_dropped(layout, &route, rows), &route);
        Ok(if must_sort { sorter.sort(rows, route.limit) } else { rows })
    }

    /// Fails once what it reads is being emptied, as the answer would otherwise just end early.
    fn until_dropped(&self, layout: &Arc<Layout>, route: &Route, rows: Rows) -> Rows {
        let (directory, layout) = (self.collection.store.0.directory.clone(), layout.clone());
        let indexes = Vec::from_iter(route.accesses.iter().filter_map(|access| match &access.via {
            Via::Entries(name) => Some(name.clone()),
            _ => None,
        }));
        let check = move |row: Option<Result<Row>>| {
            if directory.snapshot().still_serves(&layout, &indexes) {
                return ready(row);
            }
            let message = format!("{} or its index was dropped or renamed during the read", layout.namespace);
            ready(Some(Err(Error::new(Code::QueryPlanKilled, message))))
        };
        // The `None` has the end checked too.
        rows.map(Some).chain(stream::iter([None])).filter_map(check).boxed()
    }

    /// Applies the whole filter, and lets no document through twice.
    fn matching(&self, rows: Rows, route: &Route) -> Rows {
        // A document can come up again in an index, and anywhere once a write has moved it.
        let may_return =
            self.operation.change.is_some() || route.accesses.iter().any(|access| access.via != Via::Table);
        let is_deduplicated = may_return || route.accesses.len() > 1;
        let (collection, criteria) = (self.collection.clone(), self.criteria.clone());
        let (mut seen, mut discarded, on_rejected) = (HashSet::new(), 0, self.on_rejected.clone());
        let mut admit = move |row: Row| {
            let digest =
                || xxhash_rust::xxh3::xxh3_128_with_seed(row.id().as_bytes(), row.id().kind() as u64);
            if !criteria.admit(row.doc.as_doc())? {
                on_rejected.iter().try_for_each(|observe| observe(&row))?;
            } else if !is_deduplicated || seen.insert(digest()) {
                return Ok(Some(row));
            }
            discarded += u64::from(collection.limits_scans);
            collection.store.admit_unreturned(&collection.namespace, discarded).map(|()| None)
        };
        rows.try_filter_map(move |row| ready(admit(row))).boxed()
    }
}

fn keeps_order(access: &Access) -> bool {
    match &access.method {
        Method::Get(keys) => keys.len() <= 1,
        _ => access.order != Order::InMemory,
    }
}

/// `{$natural: 1}` asks for no order in particular. Its reverse would need the order of insertion.
fn is_natural(pattern: Doc<'_>) -> Result<bool> {
    match pattern.get("$natural").map(|direction| dynaport_mql::Number::of(direction.view())) {
        Some(Some(direction)) if direction > dynaport_mql::Number::Zero => Ok(true),
        Some(_) => Err(Error::not_implemented("`$natural` in reverse: DynamoDB keeps no order of insertion")),
        None => Ok(false),
    }
}

/// The index that a hint names, if it leaves documents out. The route is the router's choice regardless.
fn hinted(layout: &Layout, hint: Value<'_>) -> Result<Option<IndexSpec>> {
    if let Some(pattern) = hint.as_document()
        && (pattern.is_empty() || is_natural(pattern)?)
    {
        return Ok(None);
    }
    let member = if hint.as_document().is_some() { "key" } else { "name" };
    let is_named = |index: &DocBuf| {
        index.get(member).is_some_and(|value| order::compare(value, hint, &Collation::SIMPLE).is_eq())
    };
    let index = layout.declared_indexes().into_iter().find(is_named);
    let index = index.ok_or_else(|| {
        Error::new(Code::BadValue, "hint provided does not correspond to an existing index")
    })?;
    Ok(IndexSpec::parse(index.as_doc()).ok().filter(|spec| !spec.is_total()))
}
