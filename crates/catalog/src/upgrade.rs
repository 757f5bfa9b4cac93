//! The migration of a catalog from format 1 to format 2.
//!
//! Items and records stay as they are. What changes is who may write: a process of format 1 knows neither the
//! fences nor the gateways' leases, so it must stop before anything relies on them. It refuses a catalog in
//! which any view has a later format, and the marker is stored among the views for that reason.

use std::time::Duration;

use dynaport_dynamo::Write;
use dynaport_layout::ItemKey;
use dynaport_layout::names::SORT_KEY;
use dynaport_layout::plan::ViewPlan;
use serde::{Deserialize, Serialize};

use super::version::number;
use crate::catalog::{FORMAT, text};
use crate::lease::{LeaseRecord, unix_millis};
use crate::{Catalog, Error, LATEST_LANDING, Record};

/// It has no dot, so no namespace has this name.
pub(super) const MARKER: &str = "#format";

/// The kind under which a gateway of format 1 keeps its lease, and that lease's length.
const OLD_GATEWAYS: &str = "gateway";
const OLD_LEASE: Duration = Duration::from_secs(10);

#[derive(Serialize, Deserialize)]
struct Marker {
    /// Whether every process of format 1 has stopped.
    is_complete: bool,
}

impl Record for Marker {
    const KIND: &'static str = ViewPlan::KIND;
}

impl Catalog {
    /// Returns once no process of an earlier format can write. Whatever changes a collection calls this first.
    pub async fn upgrade(&self) -> Result<(), Error> {
        let mut marker = self.slot::<Marker>(MARKER).await?;
        match marker.value {
            Some(Marker { is_complete: true }) => return Ok(()),
            Some(_) => {}
            // Whoever wins, the marker is there afterwards.
            None => _ = self.swap(&mut marker, Marker { is_complete: false }).await?,
        }
        tokio::try_join!(self.stop_old_gateways(), self.stop_old_lease_holders())?;
        self.swap(&mut self.slot(MARKER).await?, Marker { is_complete: true }).await.map(drop)
    }

    /// A new version makes them read the marker, and then they stop as their leases lapse.
    async fn stop_old_gateways(&self) -> Result<(), Error> {
        let leases = self.items(OLD_GATEWAYS).await?;
        // Even if none seems to be running: a frozen one must find a new version when it wakes.
        self.raise_version().await?;
        // A clock that is further out than this could not have signed the lease's renewal.
        let long_ago = unix_millis().saturating_sub(2 * LATEST_LANDING.as_millis() as u64);
        if leases.iter().any(|lease| number(lease, "expires") > long_ago) {
            tracing::warn!("upgrading the catalog: gateways of the earlier release stop serving now");
            tokio::time::sleep(OLD_LEASE).await;
        }
        let removal = |lease| {
            let key = ItemKey { partition: OLD_GATEWAYS.into(), sort: Some(text(lease, SORT_KEY).into()) };
            Write::delete(&self.table, key)
        };
        Ok(self.dynamo.write_all(&Vec::from_iter(leases.iter().map(removal))).await?)
    }

    /// Rewrites the leases of followers and workers. Their next renewal fails, and the lease runs out as usual.
    async fn stop_old_lease_holders(&self) -> Result<(), Error> {
        for lease in self.items(LeaseRecord::KIND).await?.iter().filter(|lease| text(lease, FORMAT) == "1") {
            loop {
                let mut slot = self.slot::<LeaseRecord>(text(lease, SORT_KEY)).await?;
                let Some(title) = slot.value else { break };
                if self.swap(&mut slot, title).await? {
                    break;
                }
            }
        }
        Ok(())
    }
}
