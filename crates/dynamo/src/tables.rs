//! Creating and deleting tables, and telling dynaport's from anyone else's.
//!
//! A table is dynaport's if it carries a tag that names the catalog. The tag is part of the CreateTable
//! request, so no crash can leave a table of ours without it.

use std::time::Duration;

use aws_sdk_dynamodb::types::{
    AttributeDefinition, BillingMode, GlobalSecondaryIndex, GlobalSecondaryIndexDescription, IndexStatus,
    KeySchemaElement, KeyType, LocalSecondaryIndex, Projection, ProjectionType, ScalarAttributeType,
    TableDescription, TableStatus, Tag, TimeToLiveSpecification, TimeToLiveStatus,
};
use dynaport_layout::names::{EXPIRY, OWNER_TAG, PARTITION_KEY, Prefix, SORT_KEY};
use dynaport_layout::{NativeIndex, Schema};
use tokio::time::Instant;

use crate::request::{Operation, RequestLabel};
use crate::retry::{Retries, RetryableError};
use crate::settings::Inherited;
use crate::{Backoff, Dynamo, Error};

pub(crate) const NOT_FOUND: &str = "ResourceNotFoundException";
pub(crate) const IN_USE: &str = "ResourceInUseException";
pub(crate) const MAX_WAIT: Duration = Duration::from_secs(600);
const FIRST_POLL: Duration = Duration::from_millis(100);
pub(crate) const MAX_POLL: Duration = Duration::from_secs(2);
const TAG_INTERVAL: Duration = Duration::from_millis(250);
pub(crate) const COMPLETE: &str = "every required member is set";

/// What was found under a table's name. Someone else's table is an error.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Presence {
    Absent,
    Ours(Schema),
}

/// As DynamoDB reports it. AWS brings it up to date about every six hours.
#[derive(Clone, Copy, Debug)]
pub struct TableSize {
    pub items: u64,
    pub bytes: u64,
}

/// The operations on whole tables: DynamoDB's control plane.
#[derive(Clone, Copy, Debug)]
pub struct Tables<'a> {
    pub(crate) dynamo: &'a Dynamo,
}

impl Dynamo {
    pub fn tables(&self) -> Tables<'_> {
        Tables { dynamo: self }
    }
}

impl Tables<'_> {
    /// Waits out a table that is being created or deleted.
    pub async fn inspect(self, table: &str, prefix: &Prefix) -> Result<Presence, Error> {
        let request = Operation::ListTagsOfResource.on(table);
        let mut retries = Retries::new(self.dynamo, request);
        let mut first_asked = None;
        while let Some(description) = self.settled(table, false).await? {
            let may_lag =
                first_asked.get_or_insert_with(Instant::now).elapsed() < self.dynamo.retry_policy.untagged;
            match self.tags(request, description.table_arn().unwrap_or(table)).await {
                Ok(tags) if has_our_keys(&description) && tags.contains(&owner_tag(prefix)) => {
                    return Ok(Presence::Ours(schema_of(&description)));
                }
                Ok(tags) if has_our_keys(&description) && tags.is_empty() && may_lag => {
                    tokio::time::sleep(TAG_INTERVAL).await;
                }
                Ok(_) => return Err(Error::ForeignTable(table.into())),
                // Descriptions and tags both lag, so they can disagree about a table that just came or went.
                Err(error) if error.has_code(NOT_FOUND) => {
                    retries.wait(RetryableError::Failed, NOT_FOUND.into()).await?
                }
                Err(error) => return Err(error),
            }
        }
        Ok(Presence::Absent)
    }

    /// The schema of a table that has dynaport's keys, whoever's it is. It asks for no tags.
    pub async fn schema(self, table: &str) -> Result<Option<Schema>, Error> {
        match self.settled(table, false).await? {
            Some(found) if !has_our_keys(&found) => Err(Error::ForeignTable(table.into())),
            found => Ok(found.as_ref().map(schema_of)),
        }
    }

    /// Creates an on-demand table and waits until it takes writes. One of ours that matches will do.
    ///
    /// It gets point-in-time recovery, and the catalog's tags, KMS key and replicas.
    pub async fn create(self, table: &str, schema: &Schema, prefix: &Prefix) -> Result<(), Error> {
        let settings = Inherited { is_protected: false, ..self.inherited(prefix).await? };
        Box::pin(self.create_with(table, schema, prefix, &settings)).await
    }

    /// As [`create`](Self::create), for a table that the application writes from the start. It also has deletion
    /// protection if the catalog has.
    pub async fn create_for_serving(
        self,
        table: &str,
        schema: &Schema,
        prefix: &Prefix,
    ) -> Result<(), Error> {
        Box::pin(self.create_with(table, schema, prefix, &self.inherited(prefix).await?)).await
    }

    async fn create_with(
        self,
        table: &str,
        schema: &Schema,
        prefix: &Prefix,
        settings: &Inherited,
    ) -> Result<(), Error> {
        let keys = key_schema(PARTITION_KEY, schema.has_sort_key.then_some(SORT_KEY));
        let mut attributes: Vec<_> = keys.iter().map(|key| key.attribute_name.clone()).collect();
        let mut create = self
            .dynamo
            .sdk()
            .create_table()
            .table_name(table)
            .billing_mode(BillingMode::PayPerRequest)
            .set_key_schema(Some(keys))
            .set_tags(Some(settings.tags(prefix)))
            .set_sse_specification(settings.encryption())
            .set_deletion_protection_enabled(settings.is_protected.then_some(true));
        for index in &schema.indexes {
            let keys = Some(key_schema(&index.partition_attribute, index.sort_attribute.as_deref()));
            let kind = if index.projection.is_some() { ProjectionType::Include } else { ProjectionType::All };
            let projection =
                Projection::builder().projection_type(kind).set_non_key_attributes(index.projection.clone());
            attributes.extend(index.sort_attribute.clone());
            create = if index.is_local {
                let built = LocalSecondaryIndex::builder().index_name(&index.name).set_key_schema(keys);
                create.local_secondary_indexes(built.projection(projection.build()).build().expect(COMPLETE))
            } else {
                attributes.push(index.partition_attribute.clone());
                let built = GlobalSecondaryIndex::builder().index_name(&index.name).set_key_schema(keys);
                create.global_secondary_indexes(built.projection(projection.build()).build().expect(COMPLETE))
            };
        }
        for name in attributes {
            let definition =
                AttributeDefinition::builder().attribute_name(name).attribute_type(ScalarAttributeType::S);
            create = create.attribute_definitions(definition.build().expect(COMPLETE));
        }

        match self.dynamo.send(Operation::CreateTable.on(table), || create.clone().send()).await {
            Ok(_) => drop(self.settled(table, true).await?),
            // Our own request whose reply was lost, or another process of ours, or a stranger.
            Err(error) if error.has_code(IN_USE) => {
                self.settled(table, true).await?;
                if self.inspect(table, prefix).await? != Presence::Ours(schema.clone()) {
                    return Err(Error::OtherSchema(table.into()));
                }
            }
            Err(error) => return Err(error),
        }
        self.start_backups(table).await?;
        self.replicate(table, settings).await?;
        self.dynamo.require_replica(table).await
    }

    /// Deletes a table if it is ours, and waits until it is gone.
    pub async fn delete(self, table: &str, prefix: &Prefix) -> Result<(), Error> {
        let request = Operation::DeleteTable.on(table);
        let mut retries = Retries::new(self.dynamo, request);
        while self.inspect(table, prefix).await? != Presence::Absent {
            match self
                .dynamo
                .send(request, || self.dynamo.sdk().delete_table().table_name(table).send())
                .await
            {
                // It is being changed, or deleted by a request of ours whose reply was lost.
                Err(error) if error.has_code(IN_USE) => {
                    retries.wait(RetryableError::Failed, IN_USE.into()).await?
                }
                Err(error) if !error.has_code(NOT_FOUND) => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }

    /// Lets DynamoDB delete the table's items once their expiry attribute has passed.
    pub async fn start_expiry(self, table: &str) -> Result<(), Error> {
        self.switch_expiry(table, true).await
    }

    /// Undoes [`start_expiry`](Self::start_expiry). AWS refuses within an hour of the last switch.
    pub async fn stop_expiry(self, table: &str) -> Result<(), Error> {
        if self.is_expiring(table).await? { self.switch_expiry(table, false).await } else { Ok(()) }
    }

    /// Whether DynamoDB deletes the table's items by dynaport's expiry attribute.
    pub async fn is_expiring(self, table: &str) -> Result<bool, Error> {
        Ok(self.expiry_attribute(table).await?.as_deref() == Some(EXPIRY))
    }

    async fn switch_expiry(self, table: &str, is_on: bool) -> Result<(), Error> {
        let setting =
            TimeToLiveSpecification::builder().enabled(is_on).attribute_name(EXPIRY).build().expect(COMPLETE);
        let update =
            self.dynamo.sdk().update_time_to_live().table_name(table).time_to_live_specification(setting);
        let Err(refusal) =
            self.dynamo.send(Operation::UpdateTimeToLive.on(table), || update.clone().send()).await
        else {
            return Ok(());
        };
        // DynamoDB refuses to switch it the same way twice.
        if self.is_expiring(table).await? == is_on { Ok(()) } else { Err(refusal) }
    }

    /// The attribute by which DynamoDB deletes the table's items, if its TTL is on.
    pub async fn expiry_attribute(self, table: &str) -> Result<Option<String>, Error> {
        let describe = || self.dynamo.sdk().describe_time_to_live().table_name(table).send();
        let state = self
            .dynamo
            .send(Operation::DescribeTimeToLive.on(table), describe)
            .await?
            .time_to_live_description;
        let on = state.filter(|state| {
            matches!(state.time_to_live_status, Some(TimeToLiveStatus::Enabled | TimeToLiveStatus::Enabling))
        });
        Ok(on.and_then(|state| state.attribute_name))
    }

    pub async fn size(self, table: &str) -> Result<TableSize, Error> {
        let found = self.settled(table, false).await?;
        let figure = |of: fn(&TableDescription) -> Option<i64>| {
            found.as_ref().and_then(of).map_or(0, i64::unsigned_abs)
        };
        Ok(TableSize {
            items: figure(TableDescription::item_count),
            bytes: figure(TableDescription::table_size_bytes),
        })
    }

    /// Tells a table from those of its name at other endpoints, and in other Regions and accounts.
    pub async fn locate(self, table: &str) -> Result<String, Error> {
        let arn = self.settled(table, true).await?.and_then(|found| found.table_arn);
        let endpoint = if self.dynamo.home.aws_region.is_some() { "aws" } else { &self.dynamo.name };
        Ok(format!("{endpoint} {}", arn.as_deref().unwrap_or(table)))
    }

    /// Fails if the table has deletion protection, as those from a template do.
    pub async fn require_deletable(self, table: &str) -> Result<(), Error> {
        match self.settled(table, false).await?.and_then(|found| found.deletion_protection_enabled) {
            Some(true) => Err(Error::Protected(table.into())),
            _ => Ok(()),
        }
    }

    pub(crate) async fn tags(self, request: RequestLabel<'_>, arn: &str) -> Result<Vec<Tag>, Error> {
        let ask = self.dynamo.sdk().list_tags_of_resource().resource_arn(arn);
        let (mut tags, mut page) = (Vec::new(), None);
        loop {
            let reply = self.dynamo.send(request, || ask.clone().set_next_token(page.clone()).send()).await?;
            tags.extend(reply.tags.into_iter().flatten());
            page = reply.next_token;
            if page.is_none() {
                return Ok(tags);
            }
        }
    }

    pub(crate) async fn describe(self, table: &str) -> Result<Option<TableDescription>, Error> {
        let describe = || self.dynamo.sdk().describe_table().table_name(table).send();
        match self.dynamo.send(Operation::DescribeTable.on(table), describe).await {
            Ok(reply) => Ok(reply.table),
            Err(error) if error.has_code(NOT_FOUND) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// The table once it is usable, or `None` once it is gone. A new table may at first be "not found".
    pub(crate) async fn settled(
        self,
        table: &str,
        must_exist: bool,
    ) -> Result<Option<TableDescription>, Error> {
        let (began, mut pauses) = (Instant::now(), Backoff::without_jitter(FIRST_POLL, MAX_POLL));
        loop {
            let description = self.describe(table).await?;
            let is_building = |table: &TableDescription| {
                (table.global_secondary_indexes().iter())
                    .any(|index| index.index_status == Some(IndexStatus::Creating) && is_ours(index))
            };
            let status = description.as_ref().and_then(TableDescription::table_status);
            let will_change = match status {
                None if !must_exist => return Ok(None),
                Some(TableStatus::Active | TableStatus::Updating)
                    if !description.as_ref().is_some_and(is_building) =>
                {
                    return Ok(description);
                }
                None
                | Some(
                    TableStatus::Creating
                    | TableStatus::Deleting
                    | TableStatus::Active
                    | TableStatus::Updating,
                ) => true,
                Some(_) => false,
            };
            if !will_change || began.elapsed() > MAX_WAIT {
                let state = status.map_or("missing", TableStatus::as_str).into();
                return Err(Error::NotActive { table: table.into(), state });
            }
            tokio::time::sleep(pauses.next().unwrap_or(MAX_POLL)).await;
        }
    }
}

pub(crate) fn owner_tag(prefix: &Prefix) -> Tag {
    Tag::builder().key(OWNER_TAG).value(prefix.catalog()).build().expect(COMPLETE)
}

pub(crate) fn key_schema(partition: &str, sort: Option<&str>) -> Vec<KeySchemaElement> {
    let element =
        |name, role| KeySchemaElement::builder().attribute_name(name).key_type(role).build().expect(COMPLETE);
    [element(partition, KeyType::Hash)]
        .into_iter()
        .chain(sort.map(|sort| element(sort, KeyType::Range)))
        .collect()
}

/// What a [`Schema`] takes for granted. Anyone can copy the tag, but no plan gives other keys than these.
fn has_our_keys(table: &TableDescription) -> bool {
    let sort = (table.key_schema().len() > 1).then_some(SORT_KEY);
    let mut ours = table.attribute_definitions().iter().filter(|key| key.attribute_name.starts_with('$'));
    key_schema(PARTITION_KEY, sort).iter().all(|key| table.key_schema().contains(key))
        && ours.all(|key| key.attribute_type == ScalarAttributeType::S)
}

/// An operator may add a GSI of their own, on the documents' attributes. Nothing here reads it or waits for it.
fn is_ours(index: &GlobalSecondaryIndexDescription) -> bool {
    index.key_schema().iter().all(|key| key.attribute_name.starts_with('$'))
}

fn schema_of(table: &TableDescription) -> Schema {
    let attribute = |keys: &[KeySchemaElement], role| {
        keys.iter().find(|key| key.key_type == role).map(|key| key.attribute_name.clone())
    };
    let index = |name: Option<&str>, keys: &[KeySchemaElement], projection: Option<&Projection>, is_local| {
        NativeIndex {
            name: name.unwrap_or_default().into(),
            is_local,
            partition_attribute: attribute(keys, KeyType::Hash).unwrap_or_default(),
            sort_attribute: attribute(keys, KeyType::Range),
            projection: projection
                .filter(|projection| projection.projection_type != Some(ProjectionType::All))
                .map(|projection| {
                    let mut attributes = projection.non_key_attributes().to_vec();
                    attributes.sort();
                    attributes
                }),
        }
    };
    let local = table
        .local_secondary_indexes()
        .iter()
        .map(|lsi| index(lsi.index_name(), lsi.key_schema(), lsi.projection(), true));
    let global = table
        .global_secondary_indexes()
        .iter()
        .filter(|gsi| is_ours(gsi))
        .map(|gsi| index(gsi.index_name(), gsi.key_schema(), gsi.projection(), false));
    let mut indexes: Vec<_> = local.chain(global).collect();
    indexes.sort();
    Schema { has_sort_key: attribute(table.key_schema(), KeyType::Range).is_some(), indexes }
}
