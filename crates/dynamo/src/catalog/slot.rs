//! Catalog records that several processes compete for. Each changes only by compare-and-swap.

use aws_sdk_dynamodb::operation::query::builders::QueryFluentBuilder;
use aws_sdk_dynamodb::types::AttributeValue;
use dynaport_layout::names::SORT_KEY;
use dynaport_layout::{Expression, FORMAT_VERSION, ItemKey, WireItem};

use super::{FORMAT, VALUE, parse_named, to_json};
use crate::read::SdkItem;
use crate::retry::{Backoff, Setback};
use crate::{Action, Catalog, Error, Outcome, Record, Write};

/// A record under a name of any kind, as it was last seen. `None` where there was no record.
///
/// A value must never recur under one name, or a swap that was long on its way could apply twice.
#[derive(Clone, Debug)]
pub struct Slot<R> {
    pub name: String,
    pub value: Option<R>,
}

impl<R> Slot<R> {
    pub fn empty(name: impl Into<String>) -> Self {
        Self { name: name.into(), value: None }
    }
}

impl Catalog {
    pub async fn slot<R: Record>(&self, name: &str) -> Result<Slot<R>, Error> {
        self.item(&key::<R>(name)).await?.as_ref().map_or_else(|| Ok(Slot::empty(name)), slot_of)
    }

    /// Those whose names begin with `prefix`, which may not be empty.
    pub async fn slots<R: Record>(&self, prefix: &str) -> Result<Vec<Slot<R>>, Error> {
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
        let before = slot.value.as_ref().map(to_json);
        let put = [Action::put(&self.table, item, Expression::default().and_text(VALUE, before.as_deref()))];
        let request = format!("PutItem on {}", self.table);
        let mut backoff = Backoff::new(&self.dynamo, &request);
        let is_stored = loop {
            match self.dynamo.apply(&put).await? {
                Outcome::Applied(_) => break true,
                // Finding the new value there is what a lost reply looks like.
                Outcome::Refused(refusals) => {
                    let mut found = refusals.iter().filter_map(|refusal| refusal.found.as_ref()?.get(VALUE));
                    break found.any(|found| found.as_text() == Some(&after));
                }
                Outcome::Unknown { cause, .. } => backoff.wait(Setback::Failed, cause).await?,
            }
        };
        if is_stored {
            slot.value = Some(value);
        }
        Ok(is_stored)
    }

    pub async fn remove_slots<R: Record>(&self, slots: &[Slot<R>]) -> Result<(), Error> {
        let delete = |slot: &Slot<R>| Write::delete(&self.table, key::<R>(&slot.name));
        self.write(&Vec::from_iter(slots.iter().map(delete))).await
    }
}

fn slot_of<R: Record>(item: &SdkItem) -> Result<Slot<R>, Error> {
    parse_named(item).map(|(name, value)| Slot { name: name.into(), value: Some(value) })
}

fn key<R: Record>(name: &str) -> ItemKey {
    ItemKey { partition: R::KIND.into(), sort: Some(name.into()) }
}
