//! Applies the change stream, a batch at a time. It exists only during a turn.

use std::collections::BTreeMap;

use dynaport_assess::survey::live_fingerprint;
use dynaport_catalog::{Catalog, CatalogItem, Definition, Lifecycle};
use dynaport_layout::Table;
use dynaport_mongo::{Change, Changes, Event, Feed, Replica};
use dynaport_mql::Namespace;
use dynaport_mql::raw::OwnedValue;
use futures::{StreamExt, TryStreamExt, stream};

use super::adapt::Redefinition;
use super::state::{FollowState, followed, load_state, require_covered, require_scope, selection_of};
use super::sync::ReadBack;
use super::turn::{TURN, in_turn};
use crate::applier::{Applier, sweep_loose_parts};
use crate::planning::compile;
use crate::{Context, Error};

const COLLECTION_CONCURRENCY: usize = 4;

/// A followed target and its source.
pub(crate) struct LiveMigration<'a> {
    pub context: &'a Context,
    pub catalog: Catalog,
    pub replica: Replica,
    /// Whether a collection that is gone from the source may be deleted from the target.
    pub allow_drop: bool,
}

pub(crate) struct Follower<'a> {
    pub live: &'a LiveMigration<'a>,
    /// Fenced for this turn. Every write goes through it.
    pub catalog: Catalog,
    pub state: FollowState,
    /// As the catalog has it.
    saved: CatalogItem<FollowState>,
    pub(super) appliers: BTreeMap<Namespace, Applier>,
    feed: Feed,
    /// Read while the batch before it was being written.
    ahead: Option<Changes>,
    /// Trails behind `feed`; see [`Self::recheck`].
    pub(super) audit: Option<Feed>,
    /// How many events this turn has applied.
    pub events: u64,
    /// Whether a collection may have come to need a verification since this was last cleared.
    pub needs_verification: bool,
}

impl<'a> LiveMigration<'a> {
    /// Fails unless the target is being followed from this very source.
    pub async fn open(
        context: &'a Context,
        catalog: Catalog,
        replica: Replica,
        allow_drop: bool,
    ) -> Result<Self, Error> {
        let state = load_state(&catalog).await?.ok_or(Error::NotFollowing)?;
        require_scope(&state, &replica, &Default::default())?;
        // The hosts in the URI may have changed, so the source is recognised by the UUID of a collection.
        if state.source != replica.describe() && state.cut_over_at.is_none() {
            let (copies, offered) =
                (followed(&catalog).await?, replica.collections(&selection_of(&state)).await?);
            let is_copied = |collection| {
                copies
                    .values()
                    .filter_map(|found| found.lifecycle.copy())
                    .any(|copy| copy.fingerprint == live_fingerprint(collection))
            };
            if !offered.iter().any(is_copied) {
                return Err(Error::OtherScope { origin: state.source, selection: Vec::new() });
            }
        }
        Ok(Self { context, catalog, replica, allow_drop })
    }

    /// Waits for a turn, and does the work as the follower.
    pub async fn turn<T>(
        &self,
        work: impl AsyncFnOnce(&mut Follower<'_>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        in_turn(&self.catalog, async |catalog| work(&mut Follower::resume(self, catalog).await?).await).await
    }

    /// The layout by which each followed collection is written. Their copies must be finished.
    pub async fn tables(&self) -> Result<Vec<Table>, Error> {
        let table = |(namespace, found): (Namespace, Definition)| match found.lifecycle.is_whole() {
            true => Ok(compile(&found.write_plan().unwrap_or(found.plan))?.with_id_map()),
            false => Err(Error::StillCopying(namespace)),
        };
        followed(&self.catalog).await?.into_iter().map(table).collect()
    }
}

impl<'a> Follower<'a> {
    async fn resume(live: &'a LiveMigration<'a>, catalog: &Catalog) -> Result<Self, Error> {
        let LiveMigration { context, replica, .. } = live;
        let saved = catalog.read::<FollowState>(FollowState::NAME).await?;
        let state = saved.value.clone().ok_or(Error::NotFollowing)?;
        if let Some(at) = state.cut_over_at {
            return Err(Error::AlreadyCutOver { at });
        }
        let applier = |table: Table| (table.plan().namespace.clone(), Applier::new(context, catalog, table));
        let appliers: BTreeMap<_, _> = live.tables().await?.into_iter().map(applier).collect();
        require_covered(replica, &selection_of(&state), appliers.keys())?;
        sweep_loose_parts(catalog, appliers.values()).await?;
        // No read of this turn may be older than one of the turn before.
        replica.now().await?;
        let feed = replica.feed(&selection_of(&state), &state.applied);
        let mut follower = Self {
            live,
            catalog: catalog.clone(),
            state,
            saved,
            appliers,
            feed,
            ahead: None,
            audit: None,
            events: 0,
            needs_verification: true,
        };
        for found in
            catalog.definitions().await?.values().filter(|found| found.lifecycle == Lifecycle::Deleting)
        {
            Box::pin(follower.finish_deleting(&found.plan)).await?;
        }
        if follower.state.needs_resync {
            follower.adapt_everything().await?;
        }
        Ok(follower)
    }

    /// Applies the next batch, which is empty if no change comes within a moment.
    pub async fn step(&mut self) -> Result<Changes, Error> {
        let changes = match self.ahead.take() {
            Some(changes) => changes,
            None => self.feed.next().await?,
        };
        for (namespace, redefinition) in self.redefinitions(&changes.events) {
            Box::pin(self.adapt(&namespace, redefinition)).await?;
        }

        let (live, appliers, feed) = (self.live, &self.appliers, &mut self.feed);
        let syncs = changed_ids(&changes.events)
            .into_iter()
            .filter_map(|(namespace, ids)| Some((appliers.get(namespace)?, ids)));
        let syncs = stream::iter(syncs).map(|(applier, ids)| live.sync(applier, ids, ReadBack::No));
        let read_ahead = async { if changes.is_full() { Ok(Some(feed.next().await?)) } else { Ok(None) } };
        let synced: Vec<_>;
        (synced, self.ahead) =
            tokio::try_join!(syncs.buffer_unordered(COLLECTION_CONCURRENCY).try_collect(), read_ahead)?;
        synced.into_iter().try_for_each(|synced| self.note(synced))?;

        // An idle position is saved too, or the oplog would outgrow it. Once a second is enough for that.
        if !changes.events.is_empty()
            || changes.position.moment().seconds_since(self.state.applied.moment()) > 0
        {
            self.state.applied = changes.position.clone();
            self.save().await?;
        }
        self.events += changes.events.len() as u64;
        Ok(changes)
    }

    /// Applies every change that has been acknowledged by now, and shows each to `watch`.
    pub async fn catch_up(&mut self, mut watch: impl FnMut(&Self, &Event)) -> Result<(), Error> {
        let now = self.live.replica.now().await?;
        self.feed.hurry_past(now);
        loop {
            let changes = self.step().await?;
            changes.events.iter().for_each(|event| watch(self, event));
            if changes.reach(now) {
                return self.adapt_to_moves().await;
            }
        }
    }

    pub fn applier(&self, namespace: &Namespace) -> Option<&Applier> {
        self.appliers.get(namespace)
    }

    pub fn collections(&self) -> usize {
        self.appliers.len()
    }

    /// Fails if any other process has written the checkpoint since this turn began.
    pub async fn save(&mut self) -> Result<(), Error> {
        match self.catalog.swap(&mut self.saved, Some(self.state.clone())).await? {
            true => Ok(()),
            false => Err(dynaport_catalog::Error::LeaseLost(TURN.into()).into()),
        }
    }

    fn redefinitions(&self, events: &[Event]) -> BTreeMap<Namespace, Redefinition> {
        let mut all = BTreeMap::<_, Redefinition>::new();
        for Event { namespace, change } in events {
            if matches!(change, Change::Document(_)) && self.appliers.contains_key(namespace) {
                continue;
            }
            let redefinition = all.entry(namespace.clone()).or_default();
            match change {
                Change::Document(_) => {}
                Change::Definition { indexes } => redefinition.indexes.extend(indexes.iter().cloned()),
                Change::Renamed => redefinition.needs_resync = true,
            }
        }
        all
    }
}

pub(super) fn changed_ids(events: &[Event]) -> BTreeMap<&Namespace, Vec<OwnedValue>> {
    let mut ids = BTreeMap::<_, Vec<_>>::new();
    for event in events {
        if let Change::Document(id) = &event.change {
            ids.entry(&event.namespace).or_default().push(id.clone());
        }
    }
    ids
}
