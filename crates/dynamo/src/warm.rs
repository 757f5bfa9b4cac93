//! Warm throughput: what an on-demand table can take before it has seen any traffic.

use aws_sdk_dynamodb::types::{
    BillingMode, GlobalSecondaryIndexUpdate, UpdateGlobalSecondaryIndexAction, WarmThroughput,
};

use crate::request::Operation;
use crate::retry::{Retries, RetryableError};
use crate::{Error, Tables};

impl Tables<'_> {
    /// Asks for so many write units a second on a table and its global indexes, where they have less. AWS
    /// bills the rise, and takes a while over it; the table stays usable.
    ///
    /// False if the table is provisioned, which leaves it as it is.
    pub async fn warm(self, table: &str, write_units: u32) -> Result<bool, Error> {
        let request = Operation::UpdateTable.on(table);
        let mut retries = Retries::new(self.dynamo, request);
        let warmth = WarmThroughput::builder().write_units_per_second(write_units.into()).build();
        let is_cold = |units: Option<i64>| units.is_none_or(|units| units < write_units.into());
        loop {
            let describe = || self.dynamo.sdk().describe_table().table_name(table).send();
            let found = self.dynamo.send(Operation::DescribeTable.on(table), describe).await?.table;
            let Some(found) = found.filter(|found| {
                found.billing_mode_summary().and_then(|summary| summary.billing_mode())
                    == Some(&BillingMode::PayPerRequest)
            }) else {
                return Ok(false);
            };

            let mut update = self.dynamo.sdk().update_table().table_name(table);
            if is_cold(found.warm_throughput().and_then(|warm| warm.write_units_per_second)) {
                update = update.warm_throughput(warmth.clone());
            }
            for index in found.global_secondary_indexes() {
                if is_cold(index.warm_throughput().and_then(|warm| warm.write_units_per_second)) {
                    let action = UpdateGlobalSecondaryIndexAction::builder()
                        .set_index_name(index.index_name.clone())
                        .warm_throughput(warmth.clone());
                    let action = action.build().expect("an index has a name");
                    update = update.global_secondary_index_updates(
                        GlobalSecondaryIndexUpdate::builder().update(action).build(),
                    );
                }
            }
            if update.get_warm_throughput().is_none() && update.get_global_secondary_index_updates().is_none()
            {
                return Ok(true);
            }
            match self.dynamo.send(request, || update.clone().send()).await {
                // Perhaps by this very request, whose reply was lost.
                Err(error) if error.has_code("ResourceInUseException") => {
                    retries.wait(RetryableError::Throttled, "the table is being updated".into()).await?;
                }
                outcome => return outcome.map(|_| true),
            }
        }
    }
}
