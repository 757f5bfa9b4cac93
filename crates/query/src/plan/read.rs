//! The leaf that reads a collection, with all that has been pushed into it.

use std::borrow::Cow;
use std::sync::Arc;

use dynaport_layout::key::Part;
use dynaport_layout::{Index, Table};
use dynaport_mql::raw::{Doc, DocBuf};
use dynaport_mql::{
    Change, Collation, ComputedIndex, Error, Filter, IndexField, IndexSpec, IndexType, Namespace, Operation,
    Path, Projection, Query, Scope, Search, Sort, metadata,
};

use super::hint::without_natural;
use super::{AccessPlan, Hint, OrderSource, RowOrder, Sorting};
use crate::context::PlanContext;
use crate::route::{Access, KeyMerge, Steering, Via};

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
    /// As they were written. An empty one is no bound.
    pub(super) min_and_max: [DocBuf; 2],
    /// What the hint and those bounds say of the route.
    pub steering: Steering,
    /// See [`PlanContext::needs_current_items`].
    pub needs_current_items: bool,
    /// False if an entry can lead to a document that the filter admits, and that is still no match.
    pub(crate) trusts_entries: bool,
    /// Unset before `choose_access`, and if the collection does not exist.
    pub access: Option<Arc<AccessPlan>>,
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
    carries_metadata: bool,
    skip: u64,
    limit: Option<u64>,
    projection: Option<DocBuf>,
    returns: Option<Vec<Path>>,
    omits: Vec<String>,
    ignores_order: bool,
    hint: Option<Hint>,
    min_and_max: [DocBuf; 2],
}

impl ReadPlan {
    /// Every document. `operation` says what they are read for.
    pub(super) fn everything(mut operation: Operation, context: &PlanContext<'_>, scope: &Scope) -> Self {
        operation.collation = Some(scope.collation.clone());
        operation.accepts_lag &= !context.needs_current_items;
        operation.is_logged |= context.collection.as_ref().is_some_and(|collection| collection.is_watched);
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
            min_and_max: Default::default(),
            steering: Steering::default(),
            needs_current_items: context.needs_current_items,
            trusts_entries: true,
            access: None,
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
        let filter = parse(query.filter.as_doc(), scope)?;
        let mut scope = Cow::Borrowed(scope);
        let [projects, sorts] =
            [&query.projection, &query.sort].map(|part| metadata::is_mentioned(part.as_doc()));
        if projects || sorts {
            scope.to_mut().metadata = filter.searches().metadata();
        }
        let scope = &*scope;
        read.set_filter(if projects { filter.carrying_metadata() } else { filter });
        if !query.projection.as_doc().is_empty() {
            let projection =
                Projection::parse(query.projection.as_doc(), scope)?.paired_with(read.filter.matcher())?;
            read.projection = Some(Arc::new((projection, query.projection.clone())));
            read.operation.returns = Operation::fields_returned_by(query.projection.as_doc());
            read.operation.omits = Operation::fields_omitted_by(query.projection.as_doc());
        }
        if !query.sort.as_doc().is_empty() {
            read.set_sort(Sort::parse(without_natural(query.sort.as_doc()), scope)?);
        }
        read.set_page(query.skip, query.limit);
        read.min_and_max = [query.min.clone(), query.max.clone()];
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
        read.steering.searches = Search::nominal(&shape.filter);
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
            self.operation.sort.clear();
            self.need_whole_documents();
        }
        self.order = order;
    }

    pub(crate) fn set_page(&mut self, skip: u64, limit: Option<u64>) {
        (self.skip, self.limit) = (skip, limit);
        self.operation.limit = limit.map(|limit| limit.saturating_add(skip));
    }

    /// Rules out an answer from an index alone.
    pub(crate) fn need_whole_documents(&mut self) {
        let Operation { returns, omits, only_counts, distinct, sampled, .. } = &mut self.operation;
        (*returns, *omits, *only_counts, *distinct, *sampled) = Default::default();
        self.trusts_entries = false;
    }

    /// Chooses how the table is read.
    pub(crate) fn route(&mut self, table: Option<&Table>) {
        let mut operation = Cow::Borrowed(&self.operation);
        // The router fetches the current item only for a write.
        if self.needs_current_items && operation.change.is_none() {
            operation.to_mut().change = Some(Change::Whole);
        }
        if operation.change.is_none() && table.is_some_and(|table| table.plan().eventual) {
            operation.to_mut().accepts_lag = true;
        }
        // No key has this order, so the rows are sorted in whatever order they come.
        if self.order.is_implied() && operation.sort.is_empty() {
            operation.to_mut().ignores_order = true;
        }
        self.access = table.map(|table| AccessPlan::new(table, self, &operation).into());
    }

    /// The order in which the documents come: the plan's, or else that of the route, as far as their fields tell.
    pub fn visible_order(&self, table: &Table) -> RowOrder {
        if !self.order.is_empty() {
            return self.order.clone();
        }
        let (fields, collation) = match self.access.as_ref().map(|access| &access.route.accesses[..]) {
            Some([only]) if only.via == Via::Table && !only.bound.is_empty() => {
                (IndexSpec::on_id(Default::default()).fields, table.collation())
            }
            Some([only])
                if let Some(index) =
                    only.via.index().and_then(|name| table.index(name)).filter(|index| {
                        !index.is_insertion_order() && index.spec.as_computed().is_none()
                    }) =>
            {
                (index.spec.fields.clone(), &index.spec.collation)
            }
            _ => (Vec::new(), table.collation()),
        };
        RowOrder::new(Sort::by(fields, collation), OrderSource::Sort).breaking_ties(table)
    }

    /// The order that an access's sort keys would have if none were cut for its length. `None` if any will do.
    pub fn order_of_cut_keys(&self, table: &Table, access: &Access) -> Option<RowOrder> {
        let plan = self.access.as_ref()?;
        let shows_key_order =
            plan.route.accesses.len() == 1 && access.merge != KeyMerge::None && !self.operation.ignores_order;
        match plan.sorting {
            Sorting::ByKeys if self.order.is_implied() => return Some(self.order.clone()),
            Sorting::ByKeys => {}
            Sorting::Unsorted if shows_key_order => {}
            _ => return None,
        }
        let index = access.via.index().and_then(|name| table.index(name));
        let (key, collation) =
            index.map_or((table.key(), table.collation()), |index| (&index.key, &index.spec.collation));
        let (mut fields, mut is_newest_first) = (self.order.fields().to_vec(), false);
        for part in &key.sort {
            let descending = part.is_descending() != access.is_backward;
            match part {
                Part::Field { path, .. } if index.is_none_or(|index| index.is_scalar(path)) => {
                    fields.push(IndexField { path: path.clone(), descending });
                }
                Part::Insertion { descending, .. } => is_newest_first = *descending != access.is_backward,
                _ => {}
            }
        }
        let collation = if self.order.is_empty() { collation } else { self.order.collation() };
        Some(
            RowOrder::new(Sort::by(fields, collation), OrderSource::Sort)
                .breaking_ties_towards(is_newest_first),
        )
    }

    /// Whether MongoDB takes the distinct values of this field from an index's keys, where a missing field is null. It
    /// does whatever the plan stores of that index.
    pub fn counts_missing_as_null(&self, table: &Table, field: &Path) -> bool {
        let is_walked = |index: &Index| {
            let IndexSpec { fields, collation, kind, .. } = &index.spec;
            let has_plain_keys = *kind == IndexType::Ordinary && *collation == Collation::SIMPLE;
            index.is_declared && index.spec.is_total() && has_plain_keys && fields[0].path == *field
        };
        self.filter.is_empty()
            && self.hint.is_none()
            && field.names().len() == 1
            && table.indexes().iter().any(is_walked)
    }

    /// The same read routed again, for another version of the table or after `adjust` has narrowed its keys or
    /// raised its limit. Which documents match stays as it was.
    pub fn rerouted(&self, table: Option<&Table>, adjust: impl FnOnce(&mut Operation)) -> Self {
        let mut read = self.clone();
        adjust(&mut read.operation);
        read.route(table);
        read
    }

    /// For a `$near` that a geospatial index serves and that may stop early: the same read within each of some growing
    /// distances.
    pub fn rings(&self, table: &Table) -> Option<Vec<(f64, Self)>> {
        let (near, [access]) = (self.filter.searches().near()?, &self.access.as_ref()?.route.accesses[..])
        else {
            return None;
        };
        let ComputedIndex::Geo(index) = table.index(access.via.index()?)?.spec.as_computed()? else {
            return None;
        };
        let is_by_distance = matches!(self.order.fields(), [IndexField { path, descending: false }] if path.names() == [metadata::DISTANCE]);
        let within = |distance: f64| {
            let mut read = self.clone();
            read.steering.searches = vec![Search::Area(near.path()?.clone(), near.area(distance))];
            read.steering.is_ring = true;
            // The nearer ones come up again, and would use up a limit.
            Some((distance, read.rerouted(Some(table), |operation| operation.limit = None)))
        };
        (is_by_distance && !self.steering.is_ring)
            .then(|| near.steps(index).into_iter().map(within).collect())?
    }

    pub fn matches(&self, doc: Doc<'_>) -> Result<bool, Error> {
        let is_within_bounds = self.steering.key_bounds.as_ref().is_none_or(|bounds| bounds.has_key_of(doc));
        Ok(self.subset.as_ref().is_none_or(|index| index.holds(doc))
            && is_within_bounds
            && self.filter.matches(doc)?)
    }

    pub fn is_projected(&self) -> bool {
        self.projection.is_some()
    }

    pub fn project(&self, doc: DocBuf) -> Result<DocBuf, Error> {
        let is_annotated = self.filter.carries_metadata();
        let doc = if is_annotated { self.filter.searches().annotate(doc.as_doc())? } else { doc };
        match self.projection.as_deref() {
            Some((projection, _)) if is_annotated => projection
                .apply(doc.as_doc(), self.filter.matcher())
                .map(|doc| metadata::without(doc.as_doc())),
            Some((projection, _)) => projection.apply(doc.as_doc(), self.filter.matcher()),
            None => Ok(doc),
        }
    }

    /// Whether it reads the whole collection.
    pub fn scans(&self) -> bool {
        self.access.as_ref().is_some_and(|access| access.scans())
    }

    pub fn key(&self) -> ReadKey {
        ReadKey {
            namespace: self.namespace.clone(),
            filter: self.filter.written().to_vec(),
            order: self.order.fields().iter().map(|field| (field.path.clone(), field.descending)).collect(),
            is_order_implied: self.order.is_implied(),
            carries_metadata: self.filter.carries_metadata(),
            skip: self.skip,
            limit: self.limit,
            projection: self.projection.as_deref().map(|(_, written)| written.clone()),
            returns: self.operation.returns.clone(),
            omits: self.operation.omits.clone(),
            ignores_order: self.operation.ignores_order,
            hint: self.hint.clone(),
            min_and_max: self.min_and_max.clone(),
        }
    }
}

impl ReadKey {
    /// About how many bytes of memory it takes.
    pub fn size(&self) -> usize {
        let documents = self
            .filter
            .iter()
            .chain(&self.projection)
            .chain(&self.min_and_max)
            .map(|doc| doc.as_bytes().len());
        let paths = self.order.iter().map(|(path, _)| path).chain(self.returns.iter().flatten());
        let names = paths.flat_map(Path::names).map(|name| size_of::<String>() + name.len());
        size_of::<Self>() + documents.chain(names).sum::<usize>()
    }
}
