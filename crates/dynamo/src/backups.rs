//! Point-in-time recovery, and restoring a table from it.

use std::ops::RangeInclusive;
use std::time::{Duration, SystemTime};

use aws_sdk_dynamodb::config::Region;
use aws_sdk_dynamodb::types::{
    BillingMode, PointInTimeRecoveryDescription, PointInTimeRecoverySpecification, PointInTimeRecoveryStatus,
    TableStatus,
};
use aws_sdk_dynamodb::{Client, Config};
use dynaport_layout::names::Prefix;

use crate::request::Operation;
use crate::retry::{Retries, RetryableError};
use crate::tables::{COMPLETE, IN_USE, MAX_POLL};
use crate::{Backoff, Error, Tables};

impl Tables<'_> {
    /// The times to which the table can be restored. `None` if it has no point-in-time recovery.
    pub async fn restorable(self, table: &str) -> Result<Option<RangeInclusive<SystemTime>>, Error> {
        Ok(self.recovery(self.dynamo.sdk(), table).await?.and_then(|recovery| {
            let earliest = recovery.earliest_restorable_date_time?.try_into().ok()?;
            Some(earliest..=recovery.latest_restorable_date_time?.try_into().ok()?)
        }))
    }

    /// Switches point-in-time recovery on, unless it is.
    pub async fn start_backups(self, table: &str) -> Result<(), Error> {
        self.start_backups_in(table, None).await
    }

    pub(crate) async fn start_backups_in(self, table: &str, region: Option<&str>) -> Result<(), Error> {
        let config: &Config = self.dynamo.sdk().config();
        let elsewhere =
            region.map(|region| config.to_builder().region(Region::new(region.to_owned())).build());
        let sdk = elsewhere.map_or_else(|| self.dynamo.sdk().clone(), Client::from_conf);
        match Box::pin(self.switch_recovery_on(&sdk, table)).await {
            // Other emulators have no backups.
            Err(error) if error.has_code("UnknownOperationException") => Ok(()),
            // A policy that lacks this right must not keep an application from creating collections.
            Err(error) if error.is_denied() => {
                tracing::warn!("table {table} may have no backups: {error}; apply the current IAM template");
                Ok(())
            }
            outcome => outcome,
        }
    }

    async fn switch_recovery_on(self, sdk: &Client, table: &str) -> Result<(), Error> {
        let request = Operation::UpdateContinuousBackups.on(table);
        let mut retries = Retries::new(self.dynamo, request);
        let on = PointInTimeRecoverySpecification::builder().point_in_time_recovery_enabled(true);
        let update = (sdk.update_continuous_backups().table_name(table))
            .point_in_time_recovery_specification(on.build().expect(COMPLETE));
        while self.recovery(sdk, table).await?.is_none() {
            match self.dynamo.send(request, || update.clone().send()).await {
                // A new table is not ready for it at once.
                Err(error) if error.has_code("ContinuousBackupsUnavailableException") => {
                    retries.wait(RetryableError::Throttled, error.to_string()).await?
                }
                outcome => return outcome.map(drop),
            }
        }
        Ok(())
    }

    async fn recovery(
        self,
        sdk: &Client,
        table: &str,
    ) -> Result<Option<PointInTimeRecoveryDescription>, Error> {
        let describe = || sdk.describe_continuous_backups().table_name(table).send();
        let reply = self.dynamo.send(Operation::DescribeContinuousBackups.on(table), describe).await?;
        let recovery =
            reply.continuous_backups_description.and_then(|all| all.point_in_time_recovery_description);
        Ok(recovery.filter(|it| it.point_in_time_recovery_status == Some(PointInTimeRecoveryStatus::Enabled)))
    }

    /// Restores `source` into a new on-demand table, and waits for that, which can take hours. The caller must know that
    /// any table of the new name comes from an earlier call.
    pub async fn restore(self, source: &str, target: &str, time: SystemTime) -> Result<(), Error> {
        if self.describe(target).await?.is_none() {
            let restore = (self.dynamo.sdk().restore_table_to_point_in_time())
                .source_table_name(source)
                .target_table_name(target)
                .restore_date_time(time.into())
                .billing_mode_override(BillingMode::PayPerRequest)
                .set_sse_specification_override(self.settings_of(source).await?.encryption());
            let request = Operation::RestoreTableToPointInTime.on(source);
            match self.dynamo.send(request, || restore.clone().send()).await {
                // By this very request, whose reply was lost.
                Err(error) if error.has_code("TableAlreadyExistsException") || error.has_code(IN_USE) => {}
                outcome => drop(outcome?),
            }
        }
        self.await_restore(target).await?;
        self.settled(target, true).await.map(drop)
    }

    /// Waits for as long as the table is being created. Says whether it exists.
    pub async fn await_restore(self, target: &str) -> Result<bool, Error> {
        let mut pauses = Backoff::without_jitter(Duration::from_millis(100), 5 * MAX_POLL);
        while self
            .describe(target)
            .await?
            .is_some_and(|found| found.table_status == Some(TableStatus::Creating))
        {
            tokio::time::sleep(pauses.next().unwrap_or(MAX_POLL)).await;
        }
        Ok(self.schema(target).await?.is_some())
    }

    /// Makes a restored table one of this prefix, with the tags that its source has.
    pub async fn adopt(self, source: &str, target: &str, prefix: &Prefix) -> Result<(), Error> {
        let arn = self.settled(target, true).await?.and_then(|found| found.table_arn);
        let tags = self.settings_of(source).await?.tags(prefix);
        let tag = self.dynamo.sdk().tag_resource().set_resource_arn(arn).set_tags(Some(tags));
        self.dynamo.send(Operation::TagResource.on(target), || tag.clone().send()).await.map(drop)
    }

    /// Gives a restored table recovery, and the deletion protection that its source has.
    pub async fn safeguard_like(self, source: &str, target: &str) -> Result<(), Error> {
        self.start_backups(target).await?;
        if self.settings_of(source).await?.is_protected { self.protect(target, true).await } else { Ok(()) }
    }
}
