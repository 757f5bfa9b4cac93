//! The workers that share a job.

use dynaport_catalog::Catalog;
pub use dynaport_catalog::share::*;
use dynaport_dynamo::Dynamo;
use tokio::time::{Instant, sleep};

use crate::{Context, Error};

/// Whether anyone holds a lease with this prefix. A holder that has died on another machine takes a lease's
/// length to tell from one that has not.
pub async fn has_holders(context: &Context, catalog: &Catalog, prefix: &str) -> Result<bool, Error> {
    let (lease, mut first_seen) = (context.dynamo.lease_length(), None);
    loop {
        let asked = Instant::now();
        if catalog.leases().holders(prefix).await?.is_empty() {
            return Ok(false);
        }
        if asked > *first_seen.get_or_insert_with(Instant::now) + lease {
            return Ok(true);
        }
        context.observer.throttle_reason("waiting for another worker's lease");
        sleep(lease.min(Dynamo::DEFAULT_LEASE_LENGTH) / 20).await;
    }
}
