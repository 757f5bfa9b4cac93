//! What every table of an installation has alike: tags, a KMS key, replicas and deletion protection.
//!
//! A new table takes them from the catalog's table. So they are said once, and hold for the collections that an
//! application creates years later.

use std::collections::BTreeMap;

use aws_sdk_dynamodb::types::{
    CreateReplicationGroupMemberAction, ReplicaDescription, ReplicaStatus, ReplicationGroupUpdate,
    SseSpecification, SseType, TableDescription, Tag,
};
use dynaport_layout::names::{OWNER_TAG, Prefix};
use tokio::time::{Instant, sleep};

use crate::request::Operation;
use crate::retry::{Retries, RetryableError};
use crate::tables::{COMPLETE, IN_USE, MAX_POLL, MAX_WAIT, NOT_FOUND, owner_tag};
use crate::{Dynamo, Error, Tables};

/// A user's own settings for the tables that a client creates. They win over the catalog's.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TableSettings {
    pub tags: BTreeMap<String, String>,
    /// An id, an alias or an ARN.
    pub kms_key: Option<String>,
}

#[derive(Default)]
pub(crate) struct Inherited {
    pub own: TableSettings,
    pub replicas: Vec<ReplicaDescription>,
    pub is_protected: bool,
}

impl Inherited {
    pub fn tags(&self, prefix: &Prefix) -> Vec<Tag> {
        let tag = |(key, value)| Tag::builder().key(key).value(value).build().expect(COMPLETE);
        // AWS keeps its own, such as CloudFormation's, to itself.
        let own = self.own.tags.iter().filter(|(key, _)| *key != OWNER_TAG && !key.starts_with("aws:"));
        [owner_tag(prefix)].into_iter().chain(own.map(tag)).collect()
    }

    pub fn encryption(&self) -> Option<SseSpecification> {
        let key = self.own.kms_key.as_ref()?;
        Some(SseSpecification::builder().enabled(true).sse_type(SseType::Kms).kms_master_key_id(key).build())
    }
}

impl Dynamo {
    pub fn with_table_settings(self, settings: TableSettings) -> Self {
        Self { table_settings: settings.into(), ..self }
    }
}

impl Tables<'_> {
    pub(crate) async fn inherited(self, prefix: &Prefix) -> Result<Inherited, Error> {
        self.settings_of(&prefix.catalog()).await
    }

    /// Those of a table, if it exists, with the user's own laid over them.
    pub(crate) async fn settings_of(self, table: &str) -> Result<Inherited, Error> {
        let mut own = TableSettings::clone(&self.dynamo.table_settings);
        let Some(found) = self.describe(table).await? else {
            return Ok(Inherited { own, ..Inherited::default() });
        };
        let request = Operation::ListTagsOfResource.on(table);
        let tags = match self.tags(request, found.table_arn().unwrap_or(table)).await {
            // Another process is creating it at this moment.
            Err(error) if error.has_code(NOT_FOUND) => Vec::new(),
            tags => tags?,
        };
        tags.into_iter().for_each(|tag| _ = own.tags.entry(tag.key).or_insert(tag.value));
        own.kms_key = own.kms_key.or(found.sse_description.and_then(|sse| sse.kms_master_key_arn));
        let is_protected = found.deletion_protection_enabled == Some(true);
        Ok(Inherited { own, replicas: found.replicas.unwrap_or_default(), is_protected })
    }

    /// Switches deletion protection on or off, unless it is so or the table is gone.
    pub async fn protect(self, table: &str, is_on: bool) -> Result<(), Error> {
        let request = Operation::UpdateTable.on(table);
        let mut retries = Retries::new(self.dynamo, request);
        let differs = |found: TableDescription| found.deletion_protection_enabled.unwrap_or(false) != is_on;
        while self.settled(table, false).await?.is_some_and(differs) {
            let update =
                self.dynamo.sdk().update_table().table_name(table).deletion_protection_enabled(is_on);
            match self.dynamo.send(request, || update.clone().send()).await {
                Err(error) if error.has_code(IN_USE) => {
                    retries.wait(RetryableError::Throttled, IN_USE.into()).await?
                }
                outcome => return outcome.map(drop),
            }
        }
        Ok(())
    }

    /// Gives a table the replicas that it lacks, one at a time as DynamoDB demands, and waits until they are active.
    pub(crate) async fn replicate(self, table: &str, settings: &Inherited) -> Result<(), Error> {
        let began = Instant::now();
        for wanted in &settings.replicas {
            let region = wanted.region_name().unwrap_or_default();
            let mut was_asked = false;
            loop {
                let replicas = self.settled(table, true).await?.and_then(|found| found.replicas);
                let found = replicas.into_iter().flatten().find(|found| found.region_name() == Some(region));
                match found.map(|found| found.replica_status) {
                    Some(Some(ReplicaStatus::Active)) => break,
                    None if !std::mem::replace(&mut was_asked, true) => {
                        was_asked = self.add_replica(table, wanted).await?
                    }
                    _ if began.elapsed() < MAX_WAIT => sleep(MAX_POLL).await,
                    _ => {
                        let state = format!("still being replicated to {region}");
                        return Err(Error::NotActive { table: table.into(), state });
                    }
                }
            }
            // Each Region has its own backups.
            if self.dynamo.home.aws_region.is_some() {
                self.start_backups_in(table, Some(region)).await?;
            }
        }
        Ok(())
    }

    /// False if the table is busy with another change.
    async fn add_replica(self, table: &str, like: &ReplicaDescription) -> Result<bool, Error> {
        // Replication runs on the table's stream.
        Box::pin(self.dynamo.start_stream(table)).await?;
        let create = CreateReplicationGroupMemberAction::builder()
            .set_region_name(like.region_name.clone())
            .set_kms_master_key_id(like.kms_master_key_id.clone());
        let change = ReplicationGroupUpdate::builder().create(create.build().expect(COMPLETE)).build();
        let update = self.dynamo.sdk().update_table().table_name(table).replica_updates(change);
        match self.dynamo.send(Operation::UpdateTable.on(table), || update.clone().send()).await {
            Err(error) if error.has_code(IN_USE) => {
                sleep(MAX_POLL).await;
                Ok(false)
            }
            outcome => outcome.map(|_| true),
        }
    }
}
