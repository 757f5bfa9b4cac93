//! One statement, checked and routed, with the parts of it that an [`Operation`] does not keep.

use dynaport_mql::raw::{Doc, Value};
use dynaport_mql::{Collation, Matcher, Number, Operation, Scope, Unsupported, Verb, refused};

use crate::route::{Access, Order, Route};
use dynaport_layout::names::Prefix;
use dynaport_layout::{Index, Stored, Table};

pub(super) struct Statement<'a> {
    pub table: &'a Table,
    pub table_name: String,
    pub side_name: String,
    pub operation: Operation,
    pub body: Doc<'a>,
    pub route: Route,
}

impl<'a> Statement<'a> {
    pub fn new(
        table: &'a Table,
        prefix: &Prefix,
        mut operation: Operation,
        body: Doc<'a>,
    ) -> Result<Self, Unsupported> {
        if let Some(refusal) = refused::first_in(operation.verb, body) {
            return Err(Unsupported(refusal.message));
        }
        // Only the whole item is sure to say when it expires.
        operation.returns = operation.returns.filter(|_| !expires_natively(table));
        let (name, route) = (&table.plan().table, Route::new(table, &operation));
        let statement = Self {
            table,
            table_name: prefix.main(name),
            side_name: prefix.side(name),
            operation,
            body,
            route,
        };
        // The router takes any filter. One that MongoDB refuses should not get a route that looks right.
        let invalid = |error: dynaport_mql::Error| Unsupported(error.to_string());
        for filter in statement.filters() {
            // What `$expr` makes of variables and of the clock is of no concern here.
            if !statement.operation.filter.leaves().iter().any(|leaf| leaf.to_string() == "$expr") {
                Matcher::parse(filter, &Scope::default()).map_err(invalid)?;
            }
        }
        Ok(statement)
    }

    /// A pipeline may have several.
    pub fn filters(&self) -> Vec<Doc<'a>> {
        let name = match self.operation.verb {
            Verb::Aggregate => "$match",
            verb => verb.filter_name(),
        };
        self.options(name).filter_map(Value::as_document).collect()
    }

    pub fn skip(&self) -> u64 {
        let name = if self.operation.verb == Verb::Aggregate { "$skip" } else { "skip" };
        let counts = self.options(name).filter_map(Number::whole);
        counts.fold(0, |sum, count| sum.saturating_add(count.unsigned_abs()))
    }

    /// An option of the statement, or those of the stages that the route takes care of.
    fn options(&self, name: &str) -> impl Iterator<Item = Value<'a>> {
        let mut owners = vec![self.body];
        if self.operation.verb == Verb::Aggregate {
            owners = self.list("pipeline").filter(|stage| !stage.is_empty()).collect();
            owners.truncate(owners.len() - self.operation.stages.len());
        }
        owners.into_iter().filter_map(move |owner| owner.get(name))
    }

    fn list(&self, name: &str) -> impl Iterator<Item = Doc<'a>> + use<'a> {
        self.body
            .get(name)
            .and_then(Value::as_array)
            .into_iter()
            .flat_map(Doc::values)
            .filter_map(Value::as_document)
    }

    /// The items of each document that it inserts, or why there are none.
    pub fn inserted(&self) -> Vec<Result<Stored, dynaport_layout::Unstorable>> {
        self.list("documents").map(|document| self.table.store(document.as_bytes())).collect()
    }

    /// Whether a hint or a `$natural` sort may bear on the answer: by its order, or by leaving documents out.
    pub fn is_hinted(&self) -> bool {
        let sort = self.body.get("sort").and_then(Value::as_document);
        let has_hint = self.body.get("hint").is_some_and(|hint| hint != Doc::EMPTY.into());
        let is_total = self.table.indexes().iter().all(|index| index.spec.is_total());
        sort.is_some_and(|sort| sort.get("$natural").is_some())
            || (has_hint && (self.operation.sort.is_empty() || !is_total))
    }

    pub fn is_collated(&self) -> bool {
        *self.operation.collation.as_ref().unwrap_or(self.table.collation()) != Collation::SIMPLE
    }

    pub fn index(&self, access: &Access) -> Option<&'a Index> {
        self.table.indexes().iter().find(|index| Some(&*index.name) == access.via.index())
    }

    /// After how many matches a range need not be read further.
    pub fn enough(&self, access: &Access) -> Option<u64> {
        self.route.limit.filter(|_| access.order != Order::InMemory)
    }

    /// The same, where all that is read is expected to match.
    pub fn page_limit(&self, access: &Access) -> Option<u64> {
        self.enough(access).filter(|_| access.residual.is_empty())
    }
}

/// Whether DynamoDB's TTL deletes the table's items, which it does late. A reader passes over them meanwhile.
pub(super) fn expires_natively(table: &Table) -> bool {
    table.expires() && !table.has_entries()
}
