//! Catalog records that several processes compete for. Each changes only by compare-and-swap.

use aws_sdk_dynamodb::operation::query::builders::QueryFluentBuilder;
use aws_sdk_dynamodb::types::AttributeValue;
use dynaport_layout::names::SORT_KEY;
use dynaport_layout::{Expression, FORMAT_VERSION, ItemKey, WireItem};

use super::{FORMAT, VALUE, parse_named, text, to_json};
use crate::read::SdkItem;
use crate::retry::{Retries, RetryableError};
use crate::{Action, Catalog, Error, Outcome, Record, Write};

/// A record under a name of any kind, as it was last seen. `None` where there was no record.
///
/// A value must never recur under one name, or a swap that was long on its way could apply twice.
#[derive(Clone, Debug)]
pub struct Slot<R> {
    pub name: String,
    pub value: Option<R>,
    /// As it is stored. An earlier format may spell the same value in another way.
    json: Option<String>,
}

impl<R> Slot<R> {
    pub fn empty(name: impl Into<String>) -> Self {
        Self { name: name.into(), value: None, json: None }
    }
}

impl Catalog {
    pub async fn slot<R: Record>(&self, name: &str) -> Result<Slot<R>, Error> {
        self.item(&key::<R>(name)).await?.as_ref().map_or_else(|| Ok(Slot::empty(name)), slot_of)
    }

    /// Those whose names begin with `prefix`.
    pub async fn slots<R: Record>(&self, prefix: &str) -> Result<Vec<Slot<R>>, Error> {
        if prefix.is_empty() {
            return self.items(R::KIND).await?.iter().map(slot_of).collect();
        }
        let query = |query: QueryFluentBuilder| {
            (query.key_condition_expression("#kind = :kind AND begins_with(#name, :name)"))
                .expression_attribute_names("#name", SORT_KEY)
                .expression_attribute_values(":name", AttributeValue::S(prefix.into()))
        };
        self.query(R::KIND, query).await?.iter().map(slot_of).collect()
    }

    /// Stores the value, unless the record has changed since it was seen. Says whether it did.
    pub async fn swap<R: Record>(&self, slot: &mut Slot<R>, value: R) -> Result<bool, Error> {
        let (format, after) = (FORMAT_VERSION.to_string(), to_json(&value));
        let item = WireItem::of_text(key::<R>(&slot.name), &[(FORMAT, &format), (VALUE, &after)]);
        let put = Action::put(&self.table, item, Expression::default().and_text(VALUE, slot.json.as_deref()));
        let is_stored = self.compare_and_write(put, Some(&after)).await?;
        if is_stored {
            (slot.value, slot.json) = (Some(value), Some(after));
        }
        Ok(is_stored)
    }

    /// Removes the record, unless it has changed since it was seen. Says whether it is gone.
    pub async fn clear<R: Record>(&self, slot: &mut Slot<R>) -> Result<bool, Error> {
        let unchanged = Expression::default().and_text(VALUE, slot.json.as_deref());
        let is_gone = self
            .compare_and_write(Action::delete(&self.table, key::<R>(&slot.name), unchanged), None)
            .await?;
        if is_gone {
            (slot.value, slot.json) = (None, None);
        }
        Ok(is_gone)
    }

    /// For a transaction that must fail while there is a record of this kind and name.
    pub fn require_absent(&self, kind: &str, name: &str) -> Action {
        let key = ItemKey { partition: kind.into(), sort: Some(name.into()) };
        Action::check(&self.table, key, Expression::absent())
    }

    /// Says whether the record's value is now `after`.
    async fn compare_and_write(&self, write: Action, after: Option<&str>) -> Result<bool, Error> {
        let request = crate::request::Operation::PutItem.on(&self.table);
        let (write, mut retries) = ([write], Retries::new(&self.dynamo, request));
        loop {
            match self.dynamo.apply(&write).await? {
                Outcome::Applied(_) => return Ok(true),
                // Finding the new value there is what a lost reply looks like.
                Outcome::Refused(refusals) => {
                    let found = refusals.iter().find_map(|refusal| refusal.found.as_ref()?.get(VALUE));
                    return Ok(found.and_then(|found| found.as_text()) == after);
                }
                Outcome::Unknown { cause, .. } => retries.wait(RetryableError::Failed, cause).await?,
            }
        }
    }

    pub async fn remove_slots<R: Record>(&self, slots: &[Slot<R>]) -> Result<(), Error> {
        let delete = |slot: &Slot<R>| Write::delete(&self.table, key::<R>(&slot.name));
        self.write(&Vec::from_iter(slots.iter().map(delete))).await
    }
}

fn slot_of<R: Record>(item: &SdkItem) -> Result<Slot<R>, Error> {
    parse_named(item).map(|(name, value)| Slot {
        name: name.into(),
        value: Some(value),
        json: Some(text(item, VALUE).into()),
    })
}

fn key<R: Record>(name: &str) -> ItemKey {
    ItemKey { partition: R::KIND.into(), sort: Some(name.into()) }
}
