//! The upgrade of a catalog from format 1 to format 2.
//!
//! A process of format 1 knows neither the fences nor the gateways' leases, so it must stop before anything relies
//! on them. It refuses a catalog in which any view has a later format, and the marker is stored among the views for
//! that reason. Once those processes have stopped, each collection's four records are rewritten as one.

use std::collections::BTreeMap;
use std::time::Duration;

use dynaport_dynamo::Action;
use dynaport_layout::names::Prefix;
use dynaport_layout::{Expression, Item, ItemKey};
use serde::{Deserialize, Serialize};

use crate::amend::MAX_DEFINITIONS;
use crate::format_1::{self, OldRecords};
use crate::record::record;
use crate::{Catalog, Error, Kind, LATEST_LANDING, item};

/// It has no dot, so no namespace has this name.
pub(crate) const MARKER: &str = "#format";

/// The kind under which a gateway of format 1 keeps its lease, and that lease's length.
const OLD_GATEWAYS: &str = "gateway";
const OLD_LEASE: Duration = Duration::from_secs(10);

#[derive(Serialize, Deserialize)]
struct FormatMarker {
    is_complete: bool,
    /// The name of the table that it was written in, which a restored or imported copy does not have.
    #[serde(default)]
    catalog: String,
}
record!(FormatMarker, View);

impl Catalog {
    /// Returns once no process of an earlier format can write. Whatever changes a collection calls this first.
    pub async fn upgrade(&self) -> Result<(), Error> {
        if self.is_upgraded().await? {
            return Ok(());
        }
        Box::pin(async {
            self.update(MARKER, |marker| marker.or(Some(self.marker(false)))).await?;
            let leases = self.leases();
            tokio::try_join!(self.stop_old_gateways(), leases.stop_old_holders())?;
            while !self.rewrite_old_records().await? {}
            self.put_marker().await
        })
        .await
    }

    /// Whether the table says that it is the catalog of this prefix.
    pub async fn names(&self, prefix: &Prefix) -> bool {
        matches!(self.get::<FormatMarker>(MARKER).await, Ok(Some(marker)) if marker.catalog == prefix.catalog())
    }

    /// Makes it say so of its own prefix. It must have been upgraded.
    pub async fn put_marker(&self) -> Result<(), Error> {
        self.update(MARKER, |_| Some(self.marker(true))).await
    }

    fn marker(&self, is_complete: bool) -> FormatMarker {
        FormatMarker { is_complete, catalog: self.table.to_string() }
    }

    /// Whether a gateway of format 1 may be running, which an [`upgrade`](Self::upgrade) would stop.
    pub async fn has_old_gateways(&self) -> Result<bool, Error> {
        // One that has been stopped goes on renewing its lease.
        if self.is_upgraded().await? {
            return Ok(false);
        }
        // A clock that is further out than this could not have signed the lease's renewal.
        let long_ago = self.dynamo.clock().unix_seconds().saturating_sub(2 * LATEST_LANDING.as_secs());
        let is_recent = |lease: &Item| item::number(lease, "expires") / 1000 > long_ago;
        Ok(self.items(OLD_GATEWAYS, "").await?.iter().any(is_recent))
    }

    async fn is_upgraded(&self) -> Result<bool, Error> {
        Ok(self.get::<FormatMarker>(MARKER).await?.is_some_and(|marker| marker.is_complete))
    }

    /// A new version makes them read the marker, and then they stop as their leases lapse.
    async fn stop_old_gateways(&self) -> Result<(), Error> {
        let has_old_gateways = self.has_old_gateways().await?;
        // Even if none seems to be running: a frozen one must find a new version when it wakes.
        self.raise_version().await?;
        if has_old_gateways {
            tracing::warn!("upgrading the catalog: gateways of the earlier release stop serving now");
            tokio::time::sleep(OLD_LEASE).await;
        }
        Ok(())
    }

    /// False if another process changed the catalog meanwhile.
    async fn rewrite_old_records(&self) -> Result<bool, Error> {
        let mut version = self.committed_version().await?;
        let (old, collections, gateways) = tokio::try_join!(
            OldRecords::read(self),
            self.items(Kind::Collection.name(), ""),
            self.items(OLD_GATEWAYS, "")
        )?;
        let delete = |key| Action::delete(&self.table, key, Expression::default());
        // By name, because a collection's item must be rewritten in the transaction that removes its other records.
        let mut writes = BTreeMap::<_, Vec<_>>::new();
        for name in old.names() {
            writes.entry(name).or_default().extend(old.keys(name).into_iter().map(delete));
        }
        for collection in collections.iter().filter(|collection| format_1::is_old(collection)) {
            let put = Action::put(&self.table, old.definition(collection)?.to_item(), Expression::default());
            writes.entry(item::name(collection)).or_default().push(put);
        }
        for gateway in &gateways {
            writes.entry(item::name(gateway)).or_default().extend(ItemKey::of(gateway).map(delete));
        }
        for some in Vec::from_iter(writes.into_values()).chunks(MAX_DEFINITIONS) {
            if !self.commit(version, some.concat()).await? {
                return Ok(false);
            }
            version += 1;
        }
        Ok(true)
    }
}
