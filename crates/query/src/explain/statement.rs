//! One statement with its plan, and the names of its tables.

use dynaport_layout::names::Prefix;
use dynaport_layout::{Index, Stamp, Stored, Table, Unstorable};
use dynaport_mql::raw::{Doc, DocBuf};
use dynaport_mql::{Collation, Error, Operation, Scope, Statement, Verb};

use crate::context::{CollectionInfo, PlanContext, statement_scope};
use crate::plan::{AccessPlan, QueryPlan};
use crate::route::Access;
use crate::shape::{plan_shape, shape_of};

pub(super) struct PlannedStatement<'a> {
    pub table: &'a Table,
    pub table_name: String,
    pub side_name: String,
    pub catalog_name: String,
    pub body: &'a Statement,
    /// As it was written.
    pub shape: Operation,
    /// As it was routed: with the order that a hint implies, for one.
    pub operation: Operation,
    pub plan: QueryPlan,
    /// That of the plan's read. It has no accesses if nothing is read.
    pub access: AccessPlan,
}

impl<'a> PlannedStatement<'a> {
    pub fn new(
        table: &'a Table,
        prefix: &Prefix,
        body: &'a Statement,
        in_transaction: bool,
    ) -> Result<Self, Error> {
        if let Some(refusal) = body.refusal() {
            return Err(refusal);
        }
        let scope =
            statement_scope(body, Scope { collation: table.collation().clone(), ..Scope::default() })?;
        let context = PlanContext {
            needs_current_items: in_transaction,
            ..PlanContext::of(CollectionInfo::designed(table))
        };
        let (plan, shape) = (crate::plan(body, &context, &scope)?, shape_of(body, in_transaction));
        let operation = plan.read().map_or(shape.clone(), |read| Operation {
            in_transaction: shape.in_transaction,
            // A field that is only restated moves no item and no entry, so it costs nothing.
            change: shape.change.clone(),
            ..read.operation.clone()
        });
        let access =
            plan.access().cloned().unwrap_or_else(|| plan_shape(table, &Operation::new(Verb::Insert), None));
        let name = &table.plan().table;
        let (table_name, side_name) = (prefix.main(name), prefix.side(name));
        Ok(Self {
            table,
            table_name,
            side_name,
            catalog_name: prefix.catalog(),
            body,
            shape,
            operation,
            plan,
            access,
        })
    }

    /// As they were written. A pipeline may have several.
    pub fn filters(&self) -> impl Iterator<Item = Doc<'_>> {
        self.plan.read().into_iter().flat_map(|read| read.filter.written()).map(DocBuf::as_doc)
    }

    pub fn skip(&self) -> u64 {
        self.plan.read().map_or(0, |read| read.skip)
    }

    /// The items of each document that it inserts, or why there are none.
    pub fn inserted(&self) -> Vec<Result<Stored, Unstorable>> {
        let Statement::Insert(documents) = self.body else { return Vec::new() };
        // An `insert` that was given without documents has an empty one in their place.
        let given = documents.iter().filter(|document| !document.as_doc().is_empty());
        given.map(|document| self.table.store(document.as_bytes(), Stamp::default())).collect()
    }

    /// Whether a hint, `$natural` or a capped collection bears on the answer: by its order, or by leaving documents
    /// out.
    pub fn is_hinted(&self) -> bool {
        self.plan.read().is_some_and(|read| {
            read.order.is_implied() || read.subset.is_some() || read.steering.key_bounds.is_some()
        })
    }

    pub fn is_collated(&self) -> bool {
        *self.operation.collation.as_ref().unwrap_or(self.table.collation()) != Collation::SIMPLE
    }

    pub fn index(&self, access: &Access) -> Option<&'a Index> {
        self.table.indexes().iter().find(|index| Some(&*index.name) == access.via.index())
    }

    /// After how many items a range need not be read further, where all that is read is expected to match.
    pub fn page_limit(&self, access: &Access) -> Option<u64> {
        self.access.stop_after().filter(|_| access.residual.is_empty()).map(|limit| access.first_page(limit))
    }
}

/// Whether DynamoDB's TTL deletes the table's items, which it does late. A reader passes over them meanwhile.
pub(super) fn expires_natively(table: &Table) -> bool {
    table.expires() && !table.has_entries()
}
