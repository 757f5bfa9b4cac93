//! Batches do not pass through the SDK's pipeline, and must heed the epoch all the same.

use std::time::Duration;

use dynaport_dynamo::{EpochTable, Error, StaleReads};
use dynaport_layout::names::Prefix;
use dynaport_local::Operation::BatchWriteItem;
use dynaport_local::{Fault, Faults};

use crate::support::*;

const LEASE: Duration = Duration::from_secs(5);

#[tokio::test]
async fn a_batch_reaches_only_the_active_region_and_counts_only_within_its_epoch() {
    let ((east_server, east), (west_server, west)) = (target_with_table().await, target_with_table().await);
    let [east, west] = [east.named("east"), west.named("west")].map(|region| region.with_lease_length(LEASE));
    let (prefix, write) = (Prefix::default(), put(numbered(1), "v"));
    let active = east.clone().with_standby(west.clone(), &prefix, StaleReads::Serve).await.unwrap();
    active.write_all([&write]).await.unwrap();
    assert_eq!(values(&east).await.len(), 1);

    let outcome = west.heeding_epoch(&prefix).await.unwrap().write_all([&write]).await;
    assert!(matches!(outcome, Err(Error::NoActiveRegion(_))), "{outcome:?}");
    assert_eq!(west_server.counters().requests_of(BatchWriteItem), 0);

    east_server.set_faults(Faults::default().on(BatchWriteItem, 1, Fault::Delay(LEASE / 2)));
    let table = EpochTable::new(&east, &prefix);
    let two_epochs_pass = async {
        while east_server.counters().requests_of(BatchWriteItem) < 2 {
            tokio::task::yield_now().await;
        }
        for _ in 0..2 {
            assert!(table.advance(&table.read().await.unwrap().unwrap().next()).await.unwrap());
        }
    };
    let (outcome, ()) = tokio::join!(active.write_all([&write]), two_epochs_pass);
    assert!(matches!(outcome, Err(Error::InDoubt { .. })), "{outcome:?}");
}
