//! One statement, checked and routed, with the parts of it that an [`Operation`] does not keep.

use dynaport_mql::raw::{Doc, DocBuf, Value};
use dynaport_mql::{Collation, Matcher, Number, Operation, Scope, Statement as Body, Unsupported};

use crate::route::{Access, Order, Route};
use dynaport_layout::names::Prefix;
use dynaport_layout::{Index, Stored, Table};

pub(super) struct Statement<'a> {
    pub table: &'a Table,
    pub table_name: String,
    pub side_name: String,
    pub operation: Operation,
    pub body: &'a Body,
    pub route: Route,
}

impl<'a> Statement<'a> {
    pub fn new(
        table: &'a Table,
        prefix: &Prefix,
        body: &'a Body,
        in_transaction: bool,
    ) -> Result<Self, Unsupported> {
        let mut operation = Operation::of(body, in_transaction);
        if let Some(refusal) = body.refusal() {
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
        let own = self.body.query().map(|query| query.filter.as_doc());
        own.into_iter().chain(self.leading("$match").filter_map(Value::as_document)).collect()
    }

    pub fn skip(&self) -> u64 {
        let counts = self.leading("$skip").filter_map(Number::whole);
        let own = self.body.query().map_or(0, |query| query.skip);
        counts.fold(own, |sum, count| sum.saturating_add(count.unsigned_abs()))
    }

    /// The arguments of the stages of this name that the route takes care of.
    fn leading(&self, name: &str) -> impl Iterator<Item = Value<'a>> {
        let mut stages: Vec<&'a DocBuf> = match self.body {
            Body::Aggregate(aggregation) => {
                aggregation.pipeline.iter().filter(|stage| !stage.as_doc().is_empty()).collect()
            }
            _ => Vec::new(),
        };
        stages.truncate(stages.len() - self.operation.stages.len());
        stages.into_iter().filter_map(move |stage| stage.get(name))
    }

    /// The items of each document that it inserts, or why there are none.
    pub fn inserted(&self) -> Vec<Result<Stored, dynaport_layout::Unstorable>> {
        let Body::Insert(documents) = self.body else { return Vec::new() };
        // An `insert` that was given without documents has an empty one in their place.
        let given = documents.iter().filter(|document| !document.as_doc().is_empty());
        given.map(|document| self.table.store(document.as_bytes())).collect()
    }

    /// Whether a hint or a `$natural` sort may bear on the answer: by its order, or by leaving documents out.
    pub fn is_hinted(&self) -> bool {
        let has_hint = match self.body {
            Body::Aggregate(aggregation) => aggregation.hint.is_some(),
            other => other.query().is_some_and(|query| query.hint.is_some()),
        };
        let is_total = self.table.indexes().iter().all(|index| index.spec.is_total());
        self.body.query().is_some_and(|query| query.sort.get("$natural").is_some())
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
