//! With two Regions, a table that only one of them has would be lost with it.

use aws_sdk_dynamodb::operation::describe_table::DescribeTableError;
use tokio::time::timeout;

use crate::{Dynamo, Error};

impl Dynamo {
    /// Fails if this connection heeds an epoch, and the table is not in another Region too.
    pub(crate) async fn require_replica(&self, table: &str) -> Result<(), Error> {
        let Some(regions) = self.regions.get() else { return Ok(()) };
        if self.tables().settled(table, true).await?.is_some_and(|found| !found.replicas().is_empty()) {
            return Ok(());
        }
        // AWS lists a table's replicas. On an emulator, only the other Region can tell.
        let mut is_missing = self.capabilities().global_tables;
        let route = self.route();
        for (_, other) in regions.connections.iter().enumerate().filter(|(number, _)| *number != route) {
            let reply =
                timeout(self.lease_length / 5, other.sdk.describe_table().table_name(table).send()).await;
            let refusal = reply.ok().and_then(Result::err).map(|error| error.into_service_error());
            is_missing |= matches!(refusal, Some(DescribeTableError::ResourceNotFoundException(_)));
        }
        if is_missing {
            return Err(Error::Regions(format!(
                "table {table} is in one Region only, and a failover would lose it; add a replica in the other, \
                 and try again"
            )));
        }
        Ok(())
    }
}
