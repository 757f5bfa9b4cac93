//! Which statements of an unordered batch can run side by side, with the outcome that they have one after another.

use std::collections::HashSet;

use dynaport_layout::Table;
use dynaport_layout::key::push_value;
use dynaport_mql::raw::{Kind, Value};
use dynaport_mql::{Change, IndexSpec, Modification, Query};

use crate::catalog_cache::NamespaceEntry;
use crate::{Collection, Result};

impl Collection {
    /// How many of these updates or deletes, from the first, are independent of each other. Each names another
    /// document by the same unique key, and none can take or free a unique value that another needs.
    pub async fn independent_statements<'s>(
        &self,
        statements: impl Iterator<Item = (&'s Query, Option<&'s Modification>)>,
    ) -> Result<usize> {
        let Some(NamespaceEntry::Collection(meta)) =
            self.entry().await?.filter(|_| self.transaction.is_none())
        else {
            return Ok(0);
        };
        let (table, mut statements) = (&meta.read, statements.peekable());
        let on_id = IndexSpec::on_id(table.collation().clone());
        let is_single = |spec: &&IndexSpec| {
            let index = table.indexes().iter().find(|index| std::ptr::eq(&index.spec, *spec));
            spec.is_total()
                && spec.collation == on_id.collation
                && index.is_none_or(|index| spec.fields.iter().all(|field| index.is_scalar(&field.path)))
        };
        let Some(&(first, _)) = statements.peek() else { return Ok(0) };
        let mut keys = [&on_id].into_iter().chain(table.unique_indexes()).filter(is_single);
        let Some(key) = keys.find(|key| named_by(key, first).is_some()) else { return Ok(0) };
        let mut named = HashSet::new();
        let is_independent = |(query, modification): &(&Query, Option<&Modification>)| {
            modification.is_none_or(|modification| keeps_unique_values(&meta.write, key, query, modification))
                && named_by(key, query).is_some_and(|values| named.insert(values))
        };
        Ok(statements.take_while(is_independent).count())
    }
}

/// The values that the query gives the index's fields, as text that is the same if they are.
fn named_by(index: &IndexSpec, query: &Query) -> Option<String> {
    let is_plain = |value: &Value<'_>| !matches!(value.kind(), Kind::Document | Kind::Array | Kind::Regex);
    let mut values = String::new();
    for field in &index.fields {
        push_value(
            &mut values,
            query.filter.get(&field.path.to_string()).filter(is_plain)?,
            &index.collation,
        );
        values.push('#');
    }
    query.collation.is_none().then_some(values)
}

fn keeps_unique_values(table: &Table, key: &IndexSpec, query: &Query, modification: &Modification) -> bool {
    let change = Change::made_by(modification.update.as_value(), query.filter.as_doc());
    // What an upsert inserts has a value in every index, and may be given an `_id`.
    let inserts_only_its_key = || {
        let names_id = |doc: dynaport_mql::raw::Doc<'_>| doc.get("_id").is_some();
        let operators =
            modification.update.as_value().as_document().into_iter().flat_map(|update| update.values());
        let has_own_id =
            names_id(query.filter.as_doc()) || operators.filter_map(Value::as_document).any(names_id);
        table.unique_indexes().all(|other| other.fields == key.fields)
            && (table.unique_indexes().next().is_none() || !has_own_id)
    };
    !can_clash(table, &change) && (!modification.upsert || inserts_only_its_key())
}

/// Whether the change can take or free a unique value, so that the order of such writes decides which of them fails.
pub(super) fn can_clash(table: &Table, change: &Change) -> bool {
    let is_touched = |index: &IndexSpec| {
        index.partial.is_some() || index.fields.iter().any(|field| change.touches(&field.path))
    };
    *change != Change::Remove && table.unique_indexes().any(is_touched)
}
