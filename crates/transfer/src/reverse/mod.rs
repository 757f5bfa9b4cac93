//! The way back: after the cut-over, keeps MongoDB equal to the target.
//!
//! It is following with the sides exchanged. A stream record only names an item, and what is written is that
//! item as it is now, so records may come twice and shards in any order.

mod collection;
mod definitions;
mod reverse_applier;
mod streams;

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::pin::pin;
use std::time::{Duration, SystemTime};

use dynaport_assess::survey::live_fingerprint;
use dynaport_catalog::{Catalog, CatalogItem, Definition, Lifecycle, Phase, WayBack, WriteOwner};
use dynaport_layout::plan::ViewPlan;
use dynaport_mongo::{Cluster, Collection, CollectionKind, LiveSource, Replica, Selection};
use dynaport_mql::Namespace;
use dynaport_mql::raw::Builder;
use futures::{StreamExt, TryStreamExt, stream};
use serde::Serialize;
use tokio::time::sleep;

use crate::follow::{
    Ending, FollowOptions, acquire_or_stand_by, is_due, load_state, require_scope, selection_of,
};
use crate::{Advice, Context, Error};
use collection::{LEASE, ReverseCollection};
pub(crate) use definitions::note_views;
use definitions::{carry_view, declared_in, drop_views, options_of};
use reverse_applier::ReverseApplier;
pub(crate) use streams::{open_way_back, switch_streams_on};

const COLLECTION_CONCURRENCY: usize = 8;
const IDLE_PAUSE: Duration = Duration::from_millis(200);

/// After so many answers with no records, `--once` compares the two sides.
const IDLE_PASSES: u32 = 5;

/// How often it goes back to the stream for what a comparison found missing.
const COMPARISONS: usize = 3;

const CATALOG_INTERVAL: Duration = Duration::from_secs(1);

/// The result of `follow --reverse`.
#[derive(Clone, Debug, Serialize)]
pub struct Reversal {
    pub destination: String,
    pub ended: Ending,
    /// How many stream records were read.
    pub records: u64,
    pub written: u64,
    pub deleted: u64,
    /// What the application has created in the target, and MongoDB does not get.
    pub left_out: BTreeSet<Namespace>,
}

impl Reversal {
    pub fn is_clean(&self) -> bool {
        self.ended != Ending::CaughtUp || self.left_out.is_empty()
    }
}

struct ReverseRun<'a> {
    context: &'a Context,
    catalog: &'a Catalog,
    replica: &'a Cluster,
    options: &'a FollowOptions,
    selection: Selection,
    /// Rounded down to the second, as the times of stream records are.
    cut_over_at: SystemTime,
    collections: BTreeMap<Namespace, ReverseCollection<'a>>,
    records: u64,
    left_out: BTreeSet<Namespace>,
}

/// Writes the target's changes to MongoDB until `stop` completes.
pub async fn follow_back(
    context: &Context,
    replica: Cluster,
    options: &FollowOptions,
    stop: impl Future<Output = ()>,
) -> Result<Reversal, Error> {
    let catalog = context.catalog().await?;
    let state = load_state(&catalog).await?.filter(|state| state.cut_over_at.is_some());
    let state = state.ok_or(Error::NotCutOver)?;
    require_scope(&state, &Replica::new(replica.clone()), &options.selection)?;
    let (selection, collections) = (selection_of(&state), BTreeMap::new());
    let cut_over_at = state.cut_over_at.and_then(|at| at.parse().ok()).map_or(0, jiff::Timestamp::as_second);
    let mut run = ReverseRun {
        context,
        catalog: &catalog,
        replica: &replica,
        options,
        selection,
        cut_over_at: SystemTime::UNIX_EPOCH + Duration::from_secs(cut_over_at.unsigned_abs()),
        collections,
        records: 0,
        left_out: BTreeSet::new(),
    };

    let mut stop = pin!(stop);
    let lease = tokio::select! {
        biased;
        lease = acquire_or_stand_by(context, &catalog, LEASE) => lease?,
        () = &mut stop => return Ok(run.report(Ending::Stopped)),
    };
    let ended = tokio::select! {
        biased;
        outcome = lease.run(run.carry()) => outcome,
        // A write may still be on its way, so the lease is left to run out.
        () = stop => return Ok(run.report(Ending::Stopped)),
    };
    match ended {
        Err(Error::Target(lost @ dynaport_dynamo::Error::StreamLost(_))) => Err(Error::WayBackLost(lost)),
        ended => ended.map(|()| run.report(Ending::CaughtUp)),
    }
}

impl ReverseRun<'_> {
    /// A stream cannot say that it has no more, so only a comparison shows that MongoDB has everything.
    async fn carry(&mut self) -> Result<(), Error> {
        let mut comparisons = 1..COMPARISONS;
        loop {
            Box::pin(self.context.finish_transactions()).await?;
            self.context.observer.begin("Carrying back", None, self.records);
            self.read_streams().await?;
            self.context.observer.begin("Comparing", None, 0);
            let compared = stream::iter(self.collections.values_mut())
                .map(|collection| collection.reverse_applier.require_equal());
            let compared: Result<(), _> =
                compared.buffer_unordered(COLLECTION_CONCURRENCY).try_collect().await;
            match compared {
                Err(Error::NotCarriedBack { .. }) if comparisons.next().is_some() => {}
                outcome => break outcome?,
            }
        }
        for (namespace, collection) in &mut self.collections {
            if let Some(index) = collection.define(self.catalog).await? {
                let problem = format!("MongoDB's documents violate the unique index `{index}`");
                return Err(Error::NoWayBack { namespace: namespace.clone(), problem });
            }
        }
        Ok(())
    }

    /// For ever or, with `--once`, until they seem to have no more.
    async fn read_streams(&mut self) -> Result<(), Error> {
        let (looked_at, mut version, mut idle_passes) = (Cell::new(None), None, 0);
        while !self.options.once || idle_passes < IDLE_PASSES {
            if is_due(&looked_at, CATALOG_INTERVAL) {
                let current = self.catalog.version().await?;
                if version.replace(current) != Some(current) {
                    self.sync_definitions().await?;
                }
                let lag = self
                    .collections
                    .values()
                    .map(|collection| collection.reader.position().lag_seconds(self.context.dynamo.clock()))
                    .max()
                    .unwrap_or(0);
                self.context.observer.throttle_reason(&format!("lag {lag} s"));
                self.context.observer.lag(Duration::from_secs(lag));
            }
            let steps = stream::iter(self.collections.values_mut())
                .map(|collection| collection.step(self.catalog, self.cut_over_at));
            let records: Vec<u64> = steps.buffer_unordered(COLLECTION_CONCURRENCY).try_collect().await?;
            let records = records.into_iter().sum();
            self.context.observer.advance(records);
            self.records += records;
            idle_passes = if records == 0 { idle_passes.saturating_add(1) } else { 0 };
            if records == 0 {
                sleep(IDLE_PAUSE).await;
            }
        }
        Ok(())
    }

    /// Begins to carry back each collection that was cut over, or that the application has created since.
    async fn sync_definitions(&mut self) -> Result<(), Error> {
        let contents = self.catalog.contents().await?;
        // First, because a collection may have taken such a view's name.
        drop_views(self.catalog, self.replica, |view| contents.views.contains_key(view)).await?;
        let listed = self.replica.collections(&self.selection).await?;
        // A rename gives a table to another name, and its changes would go on being written to the old one.
        for (namespace, collection) in &self.collections {
            let table = contents.collections.get(namespace).map(|found| found.plan.table.as_str());
            if table != Some(collection.reverse_applier.table_name()) {
                let problem = "a gateway has renamed it, or replaced it by a rename or $out".into();
                return Err(Error::NoWayBack { namespace: namespace.clone(), problem }
                    .advise(Advice::ResyncAfterRename));
            }
        }
        let listed_here = contents.collections.iter().filter(|(_, found)| !found.is_staging());
        for (namespace, found @ Definition { plan, lifecycle, .. }) in listed_here {
            let is_ours = match lifecycle.write_owner() {
                WriteOwner::Target { cut_over } => cut_over || lifecycle.is_created(),
                // The cut-over has been committed, and not yet rolled forward.
                WriteOwner::Following => lifecycle.is_whole(),
                WriteOwner::Copying => false,
            };
            let is_outside = !self.replica.offers(namespace, &self.selection);
            if lifecycle.is_created()
                && *found.phase() != Phase::Dropped
                && is_outside
                && self.left_out.insert(namespace.clone())
            {
                self.context.observer.warn(&format!(
                    "{namespace} is new in the target and lies outside the URI or --ns, so it is not carried back"
                ));
            }
            if !is_ours || found.is_opening() || is_outside {
                continue;
            }
            let theirs = listed.iter().find(|collection| collection.namespace == *namespace);
            if !self.collections.contains_key(namespace) {
                let (way_back, saved) = self.way_back(found, theirs).await?;
                self.collections.insert(
                    namespace.clone(),
                    ReverseCollection::open(self.context, self.replica, plan, way_back, saved)?,
                );
            }
            let collection = self.collections.get_mut(namespace).expect("it has just been opened");
            for name in theirs.into_iter().flat_map(|theirs| collection.foreign_indexes(theirs, plan)) {
                self.context
                    .observer
                    .warn(&format!("{namespace}: only MongoDB has index `{name}`, and keeps it"));
            }
            collection.redefine(self.catalog, declared_in(plan)).await?;
        }
        self.carry_views(&contents.views, &listed).await
    }

    async fn carry_views(
        &mut self,
        views: &BTreeMap<Namespace, ViewPlan>,
        listed: &[Collection],
    ) -> Result<(), Error> {
        for (namespace, view) in views.iter().filter(|(name, _)| self.replica.offers(name, &self.selection)) {
            let theirs = listed.iter().find(|collection| collection.namespace == *namespace);
            if !carry_view(self.catalog, self.replica, view, theirs).await?
                && self.left_out.insert(namespace.clone())
            {
                self.context
                    .observer
                    .warn(&format!("{namespace} is a view in the target, and a collection in MongoDB"));
            }
        }
        let is_lone = |theirs: &&Collection| {
            theirs.kind == CollectionKind::View && !views.contains_key(&theirs.namespace)
        };
        for Collection { namespace, .. } in listed.iter().filter(is_lone) {
            self.context.observer.warn(&format!("only MongoDB has the view {namespace}, and keeps it"));
        }
        Ok(())
    }

    /// Only a resync may write to another collection than the one that was cut over, or to one that the application
    /// never had. Gives the record both as a value and as it was saved.
    async fn way_back(
        &self,
        Definition { plan, lifecycle, .. }: &Definition,
        theirs: Option<&Collection>,
    ) -> Result<(WayBack, CatalogItem<WayBack>), Error> {
        let (namespace, mut declared) = (&plan.namespace, declared_in(plan));
        let options = options_of(&declared, namespace)?;
        let mut saved = self.catalog.read::<WayBack>(namespace).await?;
        if !self.options.resync {
            let copied = lifecycle.copy().map(|copy| &copy.fingerprint);
            let is_other =
                match saved.value.as_ref().and_then(|way_back| way_back.fingerprint.as_ref()).or(copied) {
                    Some(fingerprint) => theirs.map(live_fingerprint).as_ref() != Some(fingerprint),
                    None if saved.value.is_some() => false,
                    None => !self
                        .replica
                        .find(namespace, Builder::new().with("limit", 1))
                        .await?
                        .documents
                        .is_empty(),
                };
            if is_other {
                let problem = "MongoDB's collection of that name is not the one that was cut over".into();
                return Err(
                    Error::NoWayBack { namespace: namespace.clone(), problem }.advise(Advice::ResyncOver)
                );
            }
            if let Some(way_back) = saved.value.clone() {
                return Ok((way_back, saved));
            }
            self.context.observer.warn(&format!("{namespace} is new in the target, and is carried back too"));
        } else if let Some(way_back) = saved.value.clone().filter(|_| theirs.is_some()) {
            declared = way_back.declared.unwrap_or(declared);
        }
        let fingerprint = live_fingerprint(&self.replica.ensure(namespace, options.as_doc()).await?);
        // So that a later verification against MongoDB is known to be about this copy.
        let adopt = |lifecycle: &mut Lifecycle| {
            lifecycle.copy_mut().into_iter().for_each(|copy| copy.fingerprint.clone_from(&fingerprint));
        };
        if lifecycle.copy().is_some_and(|copy| copy.fingerprint != fingerprint) {
            let catalog = self.context.heeding_epoch().await?.catalog().await?;
            catalog.upgrade().await?;
            catalog.transition([namespace], adopt).await?;
        }
        let position = self.context.dynamo.start_stream(&self.context.tables(plan).main).await?;
        let way_back =
            WayBack { position, needs_sweep: true, declared: Some(declared), fingerprint: Some(fingerprint) };
        if !self.catalog.swap(&mut saved, Some(way_back.clone())).await? {
            return Err(dynaport_catalog::Error::LeaseLost(LEASE.into()).into());
        }
        Ok((way_back, saved))
    }

    fn report(&self, ended: Ending) -> Reversal {
        let total = |of: fn(&ReverseApplier<'_>) -> u64| {
            self.collections.values().map(|collection| of(&collection.reverse_applier)).sum()
        };
        let (written, deleted) = (
            total(|reverse_applier| reverse_applier.written),
            total(|reverse_applier| reverse_applier.deleted),
        );
        Reversal {
            destination: self.replica.describe().into(),
            ended,
            records: self.records,
            written,
            deleted,
            left_out: self.left_out.clone(),
        }
    }
}
