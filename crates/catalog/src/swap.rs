//! Reading records, and writing them by compare-and-swap.

use std::collections::BTreeMap;
use std::fmt::Display;

use dynaport_dynamo::{Action, Outcome};
use dynaport_layout::{Expression, Item, ItemKey};
use dynaport_mql::Namespace;
use futures::FutureExt;

use crate::item::{self, VALUE, to_json};
use crate::{Catalog, Error, Record};

/// A record as it was last read or written, which is what the next write compares with.
///
/// The comparison is by value. Where a value can recur under one name, a request that was long on its way can be
/// applied when it does. So such a record has a counter or a random number in it, or is written behind a fence.
#[derive(Clone, Debug)]
pub struct CatalogItem<R> {
    pub name: String,
    /// `None` if there was no record.
    pub value: Option<R>,
    /// The value as it is stored. An earlier format may spell it in another way than this one would.
    json: Option<String>,
}

impl<R: Record> CatalogItem<R> {
    /// For a write that must fail if there is a record of this name.
    pub fn absent(name: impl Display) -> Self {
        Self { name: name.to_string(), value: None, json: None }
    }

    pub fn key(&self) -> ItemKey {
        item::key(R::KIND.name(), &self.name)
    }

    fn parse(item: &Item) -> Result<Self, Error> {
        let value = Some(item::parse(item, R::KIND.name(), VALUE)?);
        Ok(Self { name: item::name(item).into(), value, json: Some(item::text(item, VALUE).into()) })
    }
}

impl Catalog {
    pub async fn get<R: Record>(&self, name: impl Display) -> Result<Option<R>, Error> {
        Ok(self.read(name).await?.value)
    }

    /// For a kind whose records are named by namespace.
    pub async fn all<R: Record>(&self) -> Result<BTreeMap<Namespace, R>, Error> {
        let kind = R::KIND.name();
        let parse = |item| Ok((item::namespace(item, kind)?, item::parse(item, kind, VALUE)?));
        self.items(kind, "").await?.iter().map(parse).collect()
    }

    /// As [`get`](Self::get), for a record that is to be written.
    pub async fn read<R: Record>(&self, name: impl Display) -> Result<CatalogItem<R>, Error> {
        let absent = CatalogItem::<R>::absent(name);
        self.item(&absent.key()).await?.as_ref().map_or(Ok(absent), CatalogItem::parse)
    }

    /// The records whose names begin with `prefix`.
    pub async fn list<R: Record>(&self, prefix: &str) -> Result<Vec<CatalogItem<R>>, Error> {
        self.items(R::KIND.name(), prefix).await?.iter().map(CatalogItem::parse).collect()
    }

    /// The first of those, and all if there are fewer than `limit`.
    pub(crate) async fn list_first<R: Record>(
        &self,
        prefix: &str,
        limit: u32,
    ) -> Result<Vec<CatalogItem<R>>, Error> {
        let items = self.dynamo.query_first_metadata(&self.table, (R::KIND.name(), prefix), limit);
        items.boxed().await?.iter().map(CatalogItem::parse).collect()
    }

    /// Stores the value, or removes the record for `None`, unless the record has changed since it was read.
    /// Says whether it did.
    pub async fn swap<R: Record>(&self, item: &mut CatalogItem<R>, value: Option<R>) -> Result<bool, Error> {
        let json = value.as_ref().map(to_json);
        let is_swapped = self.swap_json(item.key(), item.json.as_deref(), json.as_deref()).await?;
        if is_swapped {
            (item.value, item.json) = (value, json);
        }
        Ok(is_swapped)
    }

    /// Reads a record and swaps in what `change` makes of it. If another process writes first, it begins again.
    pub async fn update<R: Record>(
        &self,
        name: impl Display,
        mut change: impl FnMut(Option<R>) -> Option<R>,
    ) -> Result<(), Error> {
        let name = name.to_string();
        loop {
            let mut item = self.read::<R>(&name).await?;
            let value = change(item.value.take());
            if value.as_ref().map(to_json) == item.json || self.swap(&mut item, value).await? {
                return Ok(());
            }
        }
    }

    /// A condition for someone else's transaction, which then fails while there is such a record.
    pub fn require_absent<R: Record>(&self, name: impl Display) -> Action {
        Action::check(&self.table, item::key(R::KIND.name(), name), Expression::absent())
    }

    async fn swap_json(
        &self,
        key: ItemKey,
        before: Option<&str>,
        after: Option<&str>,
    ) -> Result<bool, Error> {
        let unchanged = Expression::default().and_text(VALUE, before);
        let write = vec![match after {
            Some(after) => Action::put(&self.table, item::wire_item(key, &[(VALUE, after)]), unchanged),
            None => Action::delete(&self.table, key, unchanged),
        }];
        // A plain write costs half of a transaction, but only a transaction can be sent until it is answered.
        let plain = match self.fence {
            Some(_) => None,
            None => Some(self.dynamo.unmetered().apply(&write).boxed().await?),
        };
        let outcome = match plain {
            None | Some(Outcome::Unknown { .. }) => self.transact(write).await?,
            Some(outcome) => outcome,
        };
        let Outcome::Refused(refusals) = outcome else { return Ok(true) };
        // If the new value is there, an earlier attempt stored it and its reply was lost.
        let found = refusals.iter().find_map(|refusal| refusal.found.as_ref()?.get(VALUE)?.as_text());
        Ok(found == after)
    }
}
