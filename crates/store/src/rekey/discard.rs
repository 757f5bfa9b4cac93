//! The two ends of a re-key: deleting the old tables, or going back to them.

use std::time::{Duration, UNIX_EPOCH};

use dynaport_catalog::{Definition, ExpiryStream, Kind, Lifecycle, RekeyProgress, RekeyRound, Shadow, share};
use dynaport_mql::Namespace;

use super::begin::declaring_as;
use super::{RekeyError, Rekeyer, Result, scope};
use crate::catalog_cache::{CollectionMeta, Snapshot};

/// For this long after a switch, a read that began before it may still be at the old tables.
const GRACE: Duration = Duration::from_secs(3);
const RETURN_SEGMENTS: u16 = 8;

impl Rekeyer<'_> {
    /// Deletes the tables that the collection has left. Unless it `discards_writes`, it refuses if something has been
    /// written to them since.
    pub async fn finish(&self, shadow: &Namespace, discards_writes: bool) -> Result<()> {
        let Some(meta) = self.snapshot().await?.meta(shadow)? else { return Ok(()) };
        if let Some(Shadow::Retired { at, .. }) = meta.definition.as_shadow() {
            self.outwait_reads(at).await;
            if !discards_writes {
                self.require_untouched(&meta, at).await?;
            }
        }
        self.discard(shadow, |role, has_collection| match role {
            Shadow::Filling { is_return: false, .. } if has_collection => Err(RekeyError::Refused(
                "the re-key has not switched yet; run it to its end, or abort it".into(),
            )),
            _ => Ok(true),
        })
        .await
        .map(drop)
    }

    /// Leaves the collection in the tables that it had before the re-key, with every write, and deletes the others.
    /// Gives for how long writes waited, if this process switched back.
    pub async fn abort(&self, shadow: &Namespace) -> Result<Option<Duration>> {
        let mut pause = None;
        loop {
            let is_unused = |role, has_collection: bool| {
                Ok(!has_collection
                    || matches!(role, Shadow::Filling { is_return: false, .. } | Shadow::Discarding))
            };
            if self.discard(shadow, is_unused).await? {
                return Ok(pause);
            }
            let pair = self.pair(shadow).await?;
            match pair.role {
                Shadow::Retired { is_abandoned: true, .. } => {
                    self.open(&pair).await?;
                    return self.finish(shadow, false).await.map(|()| pause);
                }
                Shadow::Retired { at, .. } => {
                    self.resume_writes(&pair).await?;
                    declaring_as(&pair.shadow.definition, &pair.live.definition)?;
                    self.outwait_reads(at).await;
                    self.change(shadow, |definitions| Ok(turned_back(definitions))).await?;
                }
                // Nothing is written to the old tables until no gateway takes them for unchanged.
                _ => pause = self.run(shadow).await?,
            }
        }
    }

    async fn outwait_reads(&self, switched_at: u64) {
        let since = self.store.host().clock.since(UNIX_EPOCH + Duration::from_secs(switched_at));
        tokio::time::sleep(GRACE.saturating_sub(since)).await;
    }

    /// Code that uses an SDK may not have heard of the new table. A stream keeps a day.
    async fn require_untouched(&self, left: &CollectionMeta, switched_at: u64) -> Result<()> {
        let (dynamo, table) = (&self.store.0.dynamo, &left.tables.main);
        let after = UNIX_EPOCH + Duration::from_secs(switched_at + 1);
        let Some(position) = dynamo.stream_since(table, after.min(dynamo.clock().now())).await? else {
            return Ok(());
        };
        let mut reader = dynamo.read_stream(table, position);
        loop {
            let records = reader.next().await?;
            let is_write = |record: &&dynaport_dynamo::StreamRecord| {
                record.after.is_some() && record.made_at > Some(after)
            };
            if let Some(record) = records.iter().find(is_write) {
                return Err(RekeyError::Refused(format!(
                    "table {table} has been written since the collection left it, first at {}; move that code and its writes to the table in use, and then finish with those writes discarded",
                    record.key
                )));
            } else if records.is_empty() {
                return Ok(());
            }
        }
    }

    /// Deletes the shadow's tables and records, if `may` says so of its role and of whether its collection is there.
    async fn discard(&self, name: &Namespace, may: impl Fn(Shadow, bool) -> Result<bool>) -> Result<bool> {
        let (catalog, tables) = (self.catalog(), self.store.0.dynamo.tables());
        self.amend(|snapshot: &Snapshot| {
            let mut all = snapshot.contents.collections.values();
            let live = all.find(|found| found.keying.shadow.as_ref() == Some(name)).cloned();
            let Some((shadow, role)) =
                snapshot.definition(name).and_then(|found| Some((found, found.as_shadow()?)))
            else {
                return Ok(Vec::new());
            };
            if !may(role, live.is_some())? {
                return Ok(Vec::new());
            }
            let unlinked = live.map(|mut live| {
                (live.keying.shadow, live.keying.retired, live.keying.step) = (None, None, None);
                live
            });
            let discarding =
                Definition { lifecycle: Lifecycle::Shadow(Shadow::Discarding), ..shadow.clone() };
            Ok(unlinked.into_iter().chain([discarding]).collect())
        })
        .await?;
        let Some(shadow) = self.catalog_cache().snapshot().meta(name)? else { return Ok(true) };
        if shadow.definition.as_shadow() != Some(Shadow::Discarding) {
            return Ok(false);
        }
        self.observer.begin("Deleting tables", None);
        // Without its fences, no request of a worker can land in a later table of the same name.
        catalog.purge(Kind::Fence, &scope(name)).await?;
        catalog.publish().await?;
        for table in shadow.tables.both() {
            // Another process may have finished this, and the name may have been taken again.
            if self.snapshot().await?.definition(name).is_none() {
                return Ok(true);
            }
            tables.inspect(table, &self.catalog_cache().prefix).await?;
            tables.protect(table, false).await?;
            tables.delete(table, &self.catalog_cache().prefix).await?;
        }
        catalog.purge(Kind::RekeySuspects, &scope(name)).await?;
        catalog.purge(Kind::Lease, &scope(name)).await?;
        share::forget::<RekeyProgress>(catalog, name).await?;
        catalog.update::<RekeyRound>(name, |_| None).await?;
        catalog.update::<ExpiryStream>(&shadow.tables.main, |_| None).await?;
        catalog.redefine([name], |_, _| Ok::<_, RekeyError>(None)).await.map(|()| true)
    }
}

fn turned_back([mut live, mut shadow]: [Definition; 2]) -> [Definition; 2] {
    if let Some(Shadow::Retired { is_abandoned: false, .. }) = shadow.as_shadow() {
        live.keying.retired = None;
        shadow.lifecycle = Lifecycle::Shadow(Shadow::Filling {
            segments: RETURN_SEGMENTS,
            is_copied: true,
            is_return: true,
        });
    }
    [live, shadow]
}
