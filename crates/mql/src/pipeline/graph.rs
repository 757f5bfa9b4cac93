//! `$graphLookup`: a breadth-first search, with one query for each level.

use std::sync::Arc;

use futures::TryStreamExt;

use super::equality::{one_of, test};
use super::lookup::{collection_name, values_at};
use super::memory::footprint;
use super::stage::path;
use super::{Execution, Stage};
use crate::expression::build::Array;
use crate::expression::{Datum, FieldPath, NamedArguments, OPTIONAL, Result, fail};
use crate::raw::{DocBuf, OwnedValue, Value};
use crate::set::Seen;
use crate::{Collation, Expression, Filter, Scope};

#[derive(Debug)]
pub struct GraphLookup {
    collection: String,
    start: Expression,
    from_field: FieldPath,
    to_field: String,
    into: FieldPath,
    max_depth: i64,
    depth_field: Option<FieldPath>,
    /// What a document must pass besides being connected.
    restriction: Filter,
}

impl GraphLookup {
    pub fn parse(argument: Value<'_>, scope: &Scope) -> Result<Self> {
        #[rustfmt::skip]
        const GRAPH: NamedArguments = NamedArguments::new(9, 40104, &[
            ("from", 9), ("startWith", 40105), ("connectFromField", 40105), ("connectToField", 40105), ("as", 40105),
            ("maxDepth", OPTIONAL), ("depthField", OPTIONAL), ("restrictSearchWithMatch", OPTIONAL),
        ]);
        let given = GRAPH.read("$graphLookup", argument)?;
        let required = |index: usize| given[index].unwrap_or(Value::NULL);
        let field = |index: usize| path(required(index), 40103, GRAPH.fields[index].0);
        let max_depth = match given[5].map(Datum::from).map(|depth| (depth.number(), depth.long())) {
            None => i64::MAX,
            Some((None, _)) => fail!(40100, "maxDepth must be numeric"),
            Some((_, Some(depth @ 0..))) => depth,
            Some((Some(depth), _)) => fail!(
                if depth.coerced().unwrap_or(depth.to_double() as i64) < 0 { 40101 } else { 40102 },
                "maxDepth must be a whole number that is not negative"
            ),
        };
        let restriction = match given[7].map(Value::as_document) {
            Some(Some(filter)) => Filter::parse(filter, scope)?,
            Some(None) => fail!(40185, "restrictSearchWithMatch must be an object"),
            None => Filter::default(),
        };
        let (collection, start) = (collection_name(required(0), 9)?, Expression::parse(required(1), scope)?);
        let (from_field, to_field) = (field(2)?, field(3)?.to_string());
        // Unlike in `$lookup`, null does not connect to a field that is missing.
        let is_present = Filter::parse(test(&to_field, "$exists", true).as_doc(), scope)?;
        Ok(Self {
            collection,
            start,
            from_field,
            to_field,
            into: field(4)?,
            max_depth,
            depth_field: given[6].map(|_| field(6)).transpose()?,
            restriction: Filter::all(&[is_present, restriction]),
        })
    }

    pub async fn search(self: Arc<Self>, doc: DocBuf, execution: Execution) -> Result<DocBuf> {
        let (mut asked, mut visited) = (Seen::new(&execution.scope.collation), Seen::new(&Collation::SIMPLE));
        let (mut found, mut held) = (Array::default(), execution.budget.hold("$graphLookup"));
        let mut unasked = |value: Value<'_>, path: &[String]| {
            let mut values = Vec::new();
            values_at(value, path, &mut values);
            Vec::from_iter(values.into_iter().filter(|value| asked.insert(*value)).map(OwnedValue::from))
        };
        let mut frontier =
            self.start.evaluate(doc.as_doc())?.get().map(|start| unasked(start, &[])).unwrap_or_default();
        for depth in 0..=self.max_depth {
            if frontier.is_empty() {
                break;
            }
            let keys = std::mem::take(&mut frontier);
            let connected = one_of(&self.to_field, keys.iter().map(OwnedValue::as_value), &execution.scope)?;
            let filter = Filter::all(&[connected, self.restriction.clone()]);
            let mut level =
                execution.read(Some(&self.collection), vec![Stage::Match(filter)], execution.scope.clone());
            while let Some(mut node) = level.try_next().await? {
                // A view's documents may have no `_id`.
                if visited.insert(node.get("_id").unwrap_or(node.as_doc().into())) {
                    held.grow(footprint(&node))?;
                    frontier.extend(unasked(node.as_doc().into(), &self.from_field.0));
                    if let Some(field) = &self.depth_field {
                        node = field.set(node.as_doc(), Datum::from(depth).get())?;
                    }
                    found.push(node.as_doc().into())?;
                }
            }
        }
        self.into.set(doc.as_doc(), Some(found.finish()?.as_value()))
    }
}
