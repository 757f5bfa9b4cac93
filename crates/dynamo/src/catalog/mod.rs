//! The table in which dynaport keeps what it knows: plans and checkpoints.
//!
//! A record is one item: its kind, the namespace that it is about, and its value as JSON.

mod definition;
mod fence;
mod pending_scrub;
mod slot;
mod upgrade;
mod version;
mod write_owner;

use std::collections::BTreeMap;
use std::sync::Arc;

use aws_sdk_dynamodb::operation::query::builders::QueryFluentBuilder;
use aws_sdk_dynamodb::types::AttributeValue;
use dynaport_layout::names::{PARTITION_KEY, Prefix, SORT_KEY};
use dynaport_layout::plan::{CollectionPlan, Plan, ViewPlan};
use dynaport_layout::{FORMAT_VERSION, ItemKey, Schema, WireItem};
use dynaport_mql::Namespace;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use definition::{Amendment, Contents, Definition, Phase, State};
pub use fence::WriteFence;
pub use pending_scrub::{LATEST_LANDING, PendingScrub};
pub use slot::Slot;
pub use write_owner::{Verified, WriteOwner, Written};

use crate::read::{SdkItem, sdk_key};
use crate::request::Operation;
use crate::{Dynamo, Error, Presence, Write};

const VALUE: &str = "value";
const FORMAT: &str = "format";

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
    fence: Option<WriteFence>,
}

impl Catalog {
    /// `None` if nothing was ever copied to this target under this prefix.
    pub async fn open(dynamo: &Dynamo, prefix: &Prefix) -> Result<Option<Self>, Error> {
        let catalog = Self::named(dynamo, prefix);
        match dynamo.inspect(&catalog.table, prefix).await? {
            Presence::Absent => Ok(None),
            Presence::Ours(schema) if schema.has_sort_key => Ok(Some(catalog)),
            Presence::Ours(_) => Err(Error::ForeignTable(catalog.table.to_string())),
        }
    }

    pub async fn create(dynamo: &Dynamo, prefix: &Prefix) -> Result<Self, Error> {
        let catalog = Self::named(dynamo, prefix);
        dynamo.create_table(&catalog.table, &Schema::SORTED, prefix).await.map(|()| catalog)
    }

    fn named(dynamo: &Dynamo, prefix: &Prefix) -> Self {
        Self { dynamo: dynamo.clone(), table: prefix.catalog().into(), fence: None }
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

    async fn item(&self, key: &ItemKey) -> Result<Option<SdkItem>, Error> {
        let get = || {
            let get = self.dynamo.sdk().get_item().table_name(&*self.table);
            get.set_key(Some(sdk_key(key))).consistent_read(true).send()
        };
        Ok(self.dynamo.send(Operation::GetItem.on(&self.table), get).await?.item)
    }

    async fn items(&self, kind: &str) -> Result<Vec<SdkItem>, Error> {
        let mut items = self.query(kind, |query| query.key_condition_expression("#kind = :kind")).await?;
        // A marker of a later format stays, so that reading it fails.
        items.retain(|item| text(item, SORT_KEY) != upgrade::MARKER || !is_readable(text(item, FORMAT)));
        Ok(items)
    }

    async fn query(
        &self,
        kind: &str,
        narrow: impl Fn(QueryFluentBuilder) -> QueryFluentBuilder,
    ) -> Result<Vec<SdkItem>, Error> {
        let query = || {
            narrow(self.dynamo.sdk().query().table_name(&*self.table).consistent_read(true).limit(1000))
                .expression_attribute_names("#kind", PARTITION_KEY)
                .expression_attribute_values(":kind", AttributeValue::S(kind.into()))
        };
        let (mut items, mut after) = (Vec::new(), None);
        loop {
            let page = || query().set_exclusive_start_key(after.clone()).send();
            let reply = self.dynamo.send(Operation::Query.on(&self.table), page).await?;
            items.extend(reply.items.into_iter().flatten());
            after = reply.last_evaluated_key.filter(|key| !key.is_empty());
            if after.is_none() {
                return Ok(items);
            }
        }
    }

    /// Stores a record unless another is there, so that two processes cannot each go on with their own.
    pub async fn establish<R: Record>(&self, namespace: &Namespace, record: &R) -> Result<(), Error> {
        let item = record_item(namespace, record);
        let value = item[VALUE].clone();
        let put = (self.dynamo.sdk().put_item().table_name(&*self.table).set_item(Some(item)))
            // Finding the same value there is what a lost reply looks like.
            .condition_expression("attribute_not_exists(#value) OR #value = :value")
            .expression_attribute_names("#value", VALUE)
            .expression_attribute_values(":value", value);
        match self.dynamo.send(Operation::PutItem.on(&self.table), || put.clone().send()).await {
            Err(error) if error.has_code("ConditionalCheckFailedException") => Err(Error::Catalog {
                kind: R::KIND,
                name: namespace.to_string(),
                problem: "was just written by another process, and differs; run the command again".into(),
            }),
            outcome => outcome.map(drop),
        }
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

fn key<R: Record>(namespace: &Namespace) -> ItemKey {
    ItemKey { partition: R::KIND.into(), sort: Some(namespace.to_string()) }
}

fn to_json(record: &impl Serialize) -> String {
    serde_json::to_string(record).expect("records have only text for keys")
}

fn record_item<R: Record>(namespace: &Namespace, record: &R) -> SdkItem {
    let mut item = sdk_key(&key::<R>(namespace));
    item.insert(FORMAT.into(), AttributeValue::S(FORMAT_VERSION.to_string()));
    item.insert(VALUE.into(), AttributeValue::S(to_json(record)));
    item
}

fn text<'i>(item: &'i SdkItem, name: &str) -> &'i str {
    item.get(name).and_then(|value| value.as_s().ok()).map_or("", String::as_str)
}

fn parse<R: Record>(item: &SdkItem) -> Result<(Namespace, R), Error> {
    let (name, record) = parse_named(item)?;
    Ok((name.parse().map_err(|cause| damaged(item, R::KIND, cause))?, record))
}

/// Each format has only added members to the records of the one before it.
fn is_readable(format: &str) -> bool {
    format.parse().is_ok_and(|format: u8| (1..=FORMAT_VERSION).contains(&format))
}

fn parse_named<R: Record>(item: &SdkItem) -> Result<(&str, R), Error> {
    let format = text(item, FORMAT);
    if !is_readable(format) {
        let problem =
            format!("has format `{format}`, and this dynaport reads {FORMAT_VERSION}; upgrade dynaport");
        return Err(Error::Catalog { kind: R::KIND, name: text(item, SORT_KEY).into(), problem });
    }
    Ok((text(item, SORT_KEY), parse_attribute(item, R::KIND, VALUE)?))
}

fn parse_attribute<T: DeserializeOwned>(item: &SdkItem, kind: &'static str, name: &str) -> Result<T, Error> {
    serde_json::from_str(text(item, name)).map_err(|cause| damaged(item, kind, cause))
}

fn damaged(item: &SdkItem, kind: &'static str, cause: impl std::fmt::Display) -> Error {
    Error::Catalog { kind, name: text(item, SORT_KEY).into(), problem: format!("is damaged: {cause}") }
}
