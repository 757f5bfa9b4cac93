//! Telling long reads that documents are moving from one key of a table to another.
//!
//! A MongoDB document stays where it is when its fields change, so a scan meets it exactly once. An item whose
//! key changes can jump to a place that a scan has passed. A second pass finds it, but costs as much as the
//! first, and in most collections no key ever changes. So a writer leaves a note in the catalog *before* it
//! moves an item, and a reader looks for one *after* its pass: any move that it can have missed has left one.

use std::collections::HashMap;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use dynaport_catalog::{KeysMoved, WriteOwner};
use dynaport_layout::Table;
use dynaport_mql::Namespace;
use dynaport_mql::raw::Doc;
use dynaport_query::route::Via;
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::Selection;
use super::row::Row;
use crate::catalog_cache::CollectionMeta;
use crate::error::from_target;
use crate::{Result, Store};

/// One note covers a store's moves for this long.
const RENEW_AFTER: Duration = Duration::from_secs(60);
/// How much older than a read a note can be and still count. That allows for the above, for a late write, and
/// for two clocks that are each as far off as AWS accepts.
const MARGIN: Duration = Duration::from_secs(3600);

/// When this store last left a note on each collection.
#[derive(Default)]
pub(crate) struct MoveNotes(Mutex<HashMap<Namespace, Instant>>);

impl Store {
    /// To be awaited before a row is replaced by this document.
    pub(crate) async fn announce_move(
        &self,
        namespace: &Namespace,
        before: &Row,
        after: Doc<'_>,
    ) -> Result<()> {
        let moves =
            |table: &Table| table.key().can_move() && table.key_of(after).is_ok_and(|key| key != before.key);
        if !self.0.catalog_cache.snapshot().meta(namespace)?.is_some_and(|meta| moves(&meta.write)) {
            return Ok(());
        }
        let mut notes = self.0.move_notes.0.lock().await;
        if notes.get(namespace).is_none_or(|left| left.elapsed() >= RENEW_AFTER) {
            let (began, note) = (Instant::now(), KeysMoved { at: self.host().clock.unix_seconds() });
            let catalog = &self.0.catalog_cache.catalog;
            Box::pin(catalog.update(namespace, |other: Option<KeysMoved>| {
                other.filter(|other| other.at >= note.at).or(Some(note))
            }))
            .await
            .map_err(from_target)?;
            notes.insert(namespace.clone(), began);
        }
        Ok(())
    }

    /// False only if no item has moved since then.
    pub(super) async fn may_have_moved(&self, meta: &CollectionMeta, since: SystemTime) -> Result<bool> {
        let (catalog_cache, namespace) = (&self.0.catalog_cache, &meta.namespace);
        if !meta.read.key().can_move() {
            return Ok(false);
        }
        // A follower leaves no notes.
        if catalog_cache.snapshot().write_owner(namespace) == WriteOwner::Following {
            return Ok(true);
        }
        let note = Box::pin(catalog_cache.catalog.get::<KeysMoved>(namespace)).await.map_err(from_target)?;
        Ok(note.is_some_and(|note| note.at.saturating_add(MARGIN.as_secs()) >= seconds(since)))
    }
}

impl Selection {
    /// Whether documents are known to change places in the table or the entries that it reads.
    pub(crate) async fn reads_moving_keys(&self) -> Result<bool> {
        let Some((meta, route)) = self.meta.as_ref().zip(self.route()) else { return Ok(false) };
        let has_moved = |name| {
            meta.read
                .index(name)
                .and_then(|index| index.history.as_ref())
                .is_none_or(|history| history.has_moved)
        };
        if route.accesses.iter().any(|access| matches!(&access.via, Via::Entries(name) if has_moved(name))) {
            return Ok(true);
        }
        let store = &self.collection.store;
        store.may_have_moved(meta, store.host().clock.now()).await
    }
}

fn seconds(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs()
}
