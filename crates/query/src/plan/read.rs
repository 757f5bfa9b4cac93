//! The leaf that reads a collection, with all that has been pushed into it.

use std::sync::Arc;

use dynaport_layout::Table;
use dynaport_mql::raw::{Doc, DocBuf};
use dynaport_mql::{
    Change, Error, Filter, IndexSpec, Namespace, Operation, Path, Projection, Query, Scope, Sort, Verb,
};

use super::hint::without_natural;
use super::{AccessPlan, Hint, OrderSource, RowOrder};
use crate::context::PlanContext;

/// The documents that match the filter, in order, less those skipped, up to the limit, and then projected.
#[derive(Clone, Debug)]
pub struct ReadPlan {
    pub namespace: Namespace,
    /// What the router is told. The setters below keep its filter, sort and limit in step with this plan's.
    pub operation: Operation,
    /// It is applied to every item that is read, whatever the keys promise.
    pub filter: Filter,
    pub order: RowOrder,
    pub skip: u64,
    pub limit: Option<u64>,
    /// With the document that it was parsed from.
    projection: Option<Arc<(Projection, DocBuf)>>,
    pub hint: Option<Hint>,
    /// A hinted sparse or partial index. The documents that it leaves out do not match.
    pub subset: Option<Arc<IndexSpec>>,
    /// False if the outcome is the same in any order, so that a hint need not impose one.
    pub shows_order: bool,
    /// See [`PlanContext::needs_current_items`].
    pub needs_current_items: bool,
    /// Unset before `choose_access`, and if the collection does not exist.
    pub access: Option<Arc<AccessPlan>>,
    /// In the order of insertion, the read of the last match. That order is known only if every `_id` is an
    /// ObjectId, and since values sort by type first, the first and the last match tell.
    pub last_match: Option<Arc<ReadPlan>>,
}

/// All that the answer of a read depends on, but for its scope and the data.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct ReadKey {
    namespace: Namespace,
    filter: Vec<DocBuf>,
    /// Each field, and whether it descends.
    order: Vec<(Path, bool)>,
    /// An index's order and a sort by its fields can differ, in arrays and in collation.
    is_order_implied: bool,
    skip: u64,
    limit: Option<u64>,
    projection: Option<DocBuf>,
    returns: Option<Vec<Path>>,
    hint: Option<Hint>,
}

impl ReadPlan {
    /// Every document. `operation` says what they are read for.
    pub(super) fn everything(mut operation: Operation, context: &PlanContext<'_>, scope: &Scope) -> Self {
        operation.collation = Some(scope.collation.clone());
        operation.accepts_lag &= !context.needs_current_items;
        Self {
            namespace: context.namespace.clone(),
            operation,
            filter: Filter::default(),
            order: RowOrder::new(Sort::by(Vec::new(), &scope.collation), OrderSource::Sort),
            skip: 0,
            limit: None,
            projection: None,
            hint: None,
            subset: None,
            shows_order: true,
            needs_current_items: context.needs_current_items,
            access: None,
            last_match: None,
        }
    }

    pub(super) fn of_query(
        operation: Operation,
        query: &Query,
        context: &PlanContext<'_>,
        scope: &Scope,
    ) -> Result<Self, Error> {
        let parse = if operation.upserts { Filter::parse_for_upsert } else { Filter::parse };
        let mut read = Self::everything(operation, context, scope);
        read.set_filter(parse(query.filter.as_doc(), scope)?);
        if !query.projection.as_doc().is_empty() {
            let projection =
                Projection::parse(query.projection.as_doc(), scope)?.paired_with(read.filter.matcher())?;
            read.projection = Some(Arc::new((projection, query.projection.clone())));
            read.operation.returns = Operation::fields_returned_by(query.projection.as_doc());
        }
        if !query.sort.as_doc().is_empty() {
            read.set_sort(Sort::parse(without_natural(query.sort.as_doc()), &scope.collation)?);
        }
        read.set_page(query.skip, query.limit);
        read.hint = Hint::parse(query.hint.as_ref(), query.sort.as_doc())?;
        Ok(read)
    }

    /// A read that can be routed but not run, since a shape's filter is only a condition.
    pub(crate) fn of_shape(
        shape: &Operation,
        hint: Option<&Hint>,
        context: &PlanContext<'_>,
        scope: &Scope,
    ) -> Self {
        let mut read = Self::everything(shape.clone(), context, scope);
        read.order = RowOrder::new(Sort::by(shape.sort.clone(), &scope.collation), OrderSource::Sort);
        (read.limit, read.hint) = (shape.limit, hint.cloned());
        read.shows_order = match shape.verb {
            Verb::Find | Verb::FindAndModify => true,
            Verb::Aggregate => shape.returns.is_none(),
            Verb::Update | Verb::Delete => shape.limit.is_some(),
            Verb::Count | Verb::Distinct | Verb::Insert => false,
        };
        read
    }

    pub(crate) fn set_filter(&mut self, filter: Filter) {
        self.operation.filter = filter.condition().clone();
        self.filter = filter;
    }

    pub(crate) fn set_sort(&mut self, sort: Sort) {
        self.set_order(RowOrder::new(sort, OrderSource::Sort));
    }

    pub(crate) fn set_order(&mut self, order: RowOrder) {
        if self.operation.collation.as_ref() == Some(order.collation()) {
            self.operation.sort = order.fields().to_vec();
        } else {
            // The router knows only the operation's collation, so no key can give this order. The sort that does
            // needs fields which the router is not told of.
            (self.operation.sort, self.operation.returns) = (Vec::new(), None);
        }
        self.order = order;
    }

    pub(crate) fn set_page(&mut self, skip: u64, limit: Option<u64>) {
        (self.skip, self.limit) = (skip, limit);
        self.operation.limit = limit.map(|limit| limit.saturating_add(skip));
    }

    /// Chooses how the table is read.
    pub(crate) fn route(&mut self, table: Option<&Table>) {
        // The router fetches the current item only for a write.
        let as_write = (self.needs_current_items && self.operation.change.is_none())
            .then(|| Operation { change: Some(Change::Whole), ..self.operation.clone() });
        let operation = as_write.as_ref().unwrap_or(&self.operation);
        self.access = table.map(|table| AccessPlan::new(table, operation, &self.order).into());
    }

    /// The same read routed again, for another version of the table or after `adjust` has narrowed its keys or
    /// raised its limit. Which documents match stays as it was.
    pub fn rerouted(&self, table: Option<&Table>, adjust: impl FnOnce(&mut Operation)) -> Self {
        let mut read = self.clone();
        adjust(&mut read.operation);
        read.route(table);
        read
    }

    pub fn matches(&self, doc: Doc<'_>) -> Result<bool, Error> {
        let is_indexed = |index: &Arc<IndexSpec>| index.keys(doc).is_ok_and(|keys| !keys.is_empty());
        Ok(self.subset.as_ref().is_none_or(is_indexed) && self.filter.matches(doc)?)
    }

    pub fn is_projected(&self) -> bool {
        self.projection.is_some()
    }

    pub fn project(&self, doc: DocBuf) -> Result<DocBuf, Error> {
        match self.projection.as_deref() {
            Some((projection, _)) => projection.apply(doc.as_doc(), self.filter.matcher()),
            None => Ok(doc),
        }
    }

    /// Whether it reads the whole collection.
    pub fn scans(&self) -> bool {
        self.access.as_ref().is_some_and(|access| access.route.scans())
    }

    pub fn key(&self) -> ReadKey {
        ReadKey {
            namespace: self.namespace.clone(),
            filter: self.filter.written().to_vec(),
            order: self.order.fields().iter().map(|field| (field.path.clone(), field.descending)).collect(),
            is_order_implied: self.order.is_implied(),
            skip: self.skip,
            limit: self.limit,
            projection: self.projection.as_deref().map(|(_, written)| written.clone()),
            returns: self.operation.returns.clone(),
            hint: self.hint.clone(),
        }
    }
}

impl ReadKey {
    /// About how many bytes of memory it takes.
    pub fn size(&self) -> usize {
        let documents = self.filter.iter().chain(&self.projection).map(|doc| doc.as_bytes().len());
        let paths = self.order.iter().map(|(path, _)| path).chain(self.returns.iter().flatten());
        let names = paths.flat_map(Path::names).map(|name| size_of::<String>() + name.len());
        size_of::<Self>() + documents.chain(names).sum::<usize>()
    }
}
