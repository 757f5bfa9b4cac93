//! Catalog records that several processes compete for. Each changes only by compare-and-swap.

use dynaport_dynamo::{Action, Outcome, Write};
use dynaport_layout::{Expression, FORMAT_VERSION, Item, ItemKey, WireItem};

use crate::catalog::{FORMAT, VALUE, parse_named, text, to_json};
use crate::{Catalog, Error, Record};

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
        self.dynamo.query_metadata(&self.table, R::KIND, prefix).await?.iter().map(slot_of).collect()
    }

    /// Stores the value, unless the record has changed since it was seen. Says whether it did.
    pub async fn swap<R: Record>(&self, slot: &mut Slot<R>, value: R) -> Result<bool, Error> {
        let is_stored = self.swap_json(slot, to_json(&value)).await?;
        if is_stored {
            slot.value = Some(value);
        }
        Ok(is_stored)
    }

    pub(crate) async fn swap_json<R: Record>(
        &self,
        slot: &mut Slot<R>,
        after: String,
    ) -> Result<bool, Error> {
        let format = FORMAT_VERSION.to_string();
        let item = WireItem::of_text(key::<R>(&slot.name), &[(FORMAT, &format), (VALUE, &after)]);
        let put = Action::put(&self.table, item, Expression::default().and_text(VALUE, slot.json.as_deref()));
        let is_stored = self.compare_and_write(put, Some(&after)).await?;
        if is_stored {
            slot.json = Some(after);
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
        let write = [write];
        let outcome = match self.dynamo.apply(&write).await? {
            // A transaction has a token, so the client may send it until it is answered.
            Outcome::Unknown { .. } => self.dynamo.transact(&write).await?,
            outcome => outcome,
        };
        // Finding the new value there is what a lost reply looks like.
        let Outcome::Refused(refusals) = outcome else { return Ok(true) };
        let found = refusals.iter().find_map(|refusal| refusal.found.as_ref()?.get(VALUE));
        Ok(found.and_then(|found| found.as_text()) == after)
    }

    pub async fn remove_slots<R: Record>(&self, slots: &[Slot<R>]) -> Result<(), Error> {
        let delete = |slot: &Slot<R>| Write::delete(&self.table, key::<R>(&slot.name));
        self.write(&Vec::from_iter(slots.iter().map(delete))).await
    }
}

fn slot_of<R: Record>(item: &Item) -> Result<Slot<R>, Error> {
    parse_named(item).map(|(name, value)| Slot {
        name: name.into(),
        value: Some(value),
        json: Some(text(item, VALUE).into()),
    })
}

fn key<R: Record>(name: &str) -> ItemKey {
    ItemKey { partition: R::KIND.into(), sort: Some(name.into()) }
}
