//! The table in which dynaport keeps what it knows: plans and checkpoints.
//!
//! A record is one item: its kind, the namespace that it is about, and its value as JSON.

use std::collections::BTreeMap;
use std::sync::Arc;

use dynaport_dynamo::{Dynamo, Presence, Write};
use dynaport_layout::names::{Prefix, SORT_KEY};
use dynaport_layout::plan::{CollectionPlan, Plan, ViewPlan};
use dynaport_layout::{Attribute, FORMAT_VERSION, Item, ItemKey, Schema, WireItem};
use dynaport_mql::Namespace;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::lease::ObservedLeases;
use crate::{Error, Slot, WriteFence, upgrade};

pub(crate) const VALUE: &str = "value";
pub(crate) const FORMAT: &str = "format";

/// Something that the catalog keeps, at most one for each namespace.
pub trait Record: Serialize + DeserializeOwned {
    const KIND: &'static str;
}

impl Record for CollectionPlan {
    const KIND: &'static str = "collection";
}

impl Record for ViewPlan {
    const KIND: &'static str = "view";
}

#[derive(Clone, Debug)]
pub struct Catalog {
    pub(crate) dynamo: Dynamo,
    pub(crate) table: Arc<str>,
    pub(crate) fence: Option<WriteFence>,
    pub(crate) observed_leases: Arc<ObservedLeases>,
}

impl Catalog {
    /// `None` if nothing was ever copied to this target under this prefix.
    pub async fn open(dynamo: &Dynamo, prefix: &Prefix) -> Result<Option<Self>, Error> {
        let catalog = Self::named(dynamo, prefix);
        match dynamo.inspect(&catalog.table, prefix).await? {
            Presence::Absent => Ok(None),
            Presence::Ours(schema) if schema.has_sort_key => Ok(Some(catalog)),
            Presence::Ours(_) => Err(dynaport_dynamo::Error::ForeignTable(catalog.table.to_string()).into()),
        }
    }

    pub async fn create(dynamo: &Dynamo, prefix: &Prefix) -> Result<Self, Error> {
        let catalog = Self::named(dynamo, prefix);
        dynamo.create_table(&catalog.table, &Schema::SORTED, prefix).await?;
        Ok(catalog)
    }

    /// If this connection has just created the epoch, returns once every running gateway obeys it. They look for
    /// an epoch whenever the catalog's version changes.
    pub async fn announce_epoch(dynamo: &Dynamo, prefix: &Prefix) -> Result<(), Error> {
        if dynamo.take_new_epoch()
            && let Some(catalog) = Self::open(dynamo, prefix).await?
        {
            catalog.publish().await?;
        }
        Ok(())
    }

    fn named(dynamo: &Dynamo, prefix: &Prefix) -> Self {
        Self {
            dynamo: dynamo.clone(),
            table: prefix.catalog().into(),
            fence: None,
            observed_leases: Arc::default(),
        }
    }

    pub async fn plan(&self) -> Result<Plan, Error> {
        Ok(Plan {
            collections: self.all().await?.into_values().collect(),
            views: self.all().await?.into_values().collect(),
        })
    }

    pub async fn get<R: Record>(&self, namespace: &Namespace) -> Result<Option<R>, Error> {
        self.item(&key::<R>(namespace)).await?.map(|item| Ok(parse(&item)?.1)).transpose()
    }

    pub async fn all<R: Record>(&self) -> Result<BTreeMap<Namespace, R>, Error> {
        self.items(R::KIND).await?.iter().map(parse).collect()
    }

    pub(crate) async fn item(&self, key: &ItemKey) -> Result<Option<Item>, Error> {
        Ok(self.dynamo.get_metadata(&self.table, key).await?)
    }

    pub(crate) async fn items(&self, kind: &str) -> Result<Vec<Item>, Error> {
        let mut items = self.dynamo.query_metadata(&self.table, kind, "").await?;
        // A marker of a later format stays, so that reading it fails.
        items.retain(|item| text(item, SORT_KEY) != upgrade::MARKER || !is_readable(text(item, FORMAT)));
        Ok(items)
    }

    /// Stores a record unless another is there, so that two processes cannot each go on with their own.
    pub async fn establish<R: Record>(&self, namespace: &Namespace, record: &R) -> Result<(), Error> {
        let mut slot = Slot::<R>::empty(namespace.to_string());
        if self.swap_json(&mut slot, to_json(record)).await? {
            return Ok(());
        }
        let problem = "was just written by another process, and differs; run the command again".into();
        Err(Error::Record { kind: R::KIND, name: slot.name, problem })
    }

    pub async fn save<'r, R: Record + 'r>(
        &self,
        records: impl IntoIterator<Item = (&'r Namespace, &'r R)>,
    ) -> Result<(), Error> {
        let item = |(namespace, record): (_, &R)| Self::item_of(namespace, record);
        let writes: Vec<_> =
            records.into_iter().map(|record| Write::put(&self.table, item(record))).collect();
        self.write(&writes).await
    }

    /// A record as [`save`](Self::save) writes it.
    pub fn item_of<R: Record>(namespace: &Namespace, record: &R) -> WireItem {
        WireItem::of_text(
            key::<R>(namespace),
            &[(FORMAT, &FORMAT_VERSION.to_string()), (VALUE, &to_json(record))],
        )
    }

    pub async fn remove<R: Record>(&self, namespace: &Namespace) -> Result<(), Error> {
        self.write(&[Write::delete(&self.table, key::<R>(namespace))]).await
    }
}

pub(crate) fn key<R: Record>(namespace: &Namespace) -> ItemKey {
    ItemKey { partition: R::KIND.into(), sort: Some(namespace.to_string()) }
}

pub(crate) fn to_json(record: &impl Serialize) -> String {
    serde_json::to_string(record).expect("records have only text for keys")
}

pub(crate) fn text<'i>(item: &'i Item, name: &str) -> &'i str {
    item.get(name).and_then(Attribute::as_text).unwrap_or_default()
}

pub(crate) fn parse<R: Record>(item: &Item) -> Result<(Namespace, R), Error> {
    let (name, record) = parse_named(item)?;
    Ok((name.parse().map_err(|cause| damaged(item, R::KIND, cause))?, record))
}

/// Each format has only added members to the records of the one before it.
pub(crate) fn is_readable(format: &str) -> bool {
    format.parse().is_ok_and(|format: u8| (1..=FORMAT_VERSION).contains(&format))
}

pub(crate) fn parse_named<R: Record>(item: &Item) -> Result<(&str, R), Error> {
    let format = text(item, FORMAT);
    if !is_readable(format) {
        let problem =
            format!("has format `{format}`, and this dynaport reads {FORMAT_VERSION}; upgrade dynaport");
        return Err(Error::Record { kind: R::KIND, name: text(item, SORT_KEY).into(), problem });
    }
    Ok((text(item, SORT_KEY), parse_attribute(item, R::KIND, VALUE)?))
}

pub(crate) fn parse_attribute<T: DeserializeOwned>(
    item: &Item,
    kind: &'static str,
    name: &str,
) -> Result<T, Error> {
    serde_json::from_str(text(item, name)).map_err(|cause| damaged(item, kind, cause))
}

pub(crate) fn damaged(item: &Item, kind: &'static str, cause: impl std::fmt::Display) -> Error {
    Error::Record { kind, name: text(item, SORT_KEY).into(), problem: format!("is damaged: {cause}") }
}
