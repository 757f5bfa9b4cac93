//! The way back: after the cut-over, keeps MongoDB equal to the target.
//!
//! It is following with the sides exchanged. A stream record only names an item, and what is written is that
//! item as it is now, so records may come twice and shards in any order.

mod carrier;

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::pin::pin;
use std::time::{Duration, SystemTime};

use dynaport_dynamo::{Catalog, Custody, Definition, Phase, Record, StreamPosition, StreamReader};
use dynaport_layout::plan::CollectionPlan;
use dynaport_mongo::{Collection, Replica, Selection};
use dynaport_mql::Namespace;
use dynaport_mql::raw::Builder;
use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use crate::follow::{Ending, FollowOptions, FollowState, is_due, take_seat};
use crate::planning::compile;
use crate::state::CopyState;
use crate::survey::live_fingerprint;
use crate::{Context, Error};
use carrier::Carrier;

const COLLECTIONS_AT_ONCE: usize = 8;
const IDLE_PAUSE: Duration = Duration::from_millis(200);

/// AWS may answer with no records while it has more, so `--once` ends only after so many such answers.
const IDLE_PASSES: u32 = 5;

/// An idle position is saved too, or it would come to look older than the stream.
const IDLE_SAVE_INTERVAL: Duration = Duration::from_secs(60);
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
}

/// How far one collection has been carried back.
#[derive(Clone, Serialize, Deserialize)]
struct WayBack {
    position: StreamPosition,
    /// Set while MongoDB may differ in ways that the stream does not tell.
    needs_sweep: bool,
}

impl Record for WayBack {
    const KIND: &'static str = "way back";
}

struct Lane<'a> {
    carrier: Carrier<'a>,
    reader: StreamReader,
    needs_sweep: bool,
    saved_at: Cell<Option<Instant>>,
    /// The names of the plan's indexes, as last compared with MongoDB's.
    indexes: Option<BTreeSet<String>>,
}

struct Run<'a> {
    context: &'a Context,
    catalog: &'a Catalog,
    replica: &'a Replica,
    options: &'a FollowOptions,
    selection: Selection,
    lanes: BTreeMap<Namespace, Lane<'a>>,
    records: u64,
}

/// Turns a table's stream on, at a moment when the table equals MongoDB.
pub(crate) async fn open_way_back(
    context: &Context,
    catalog: &Catalog,
    plan: &CollectionPlan,
) -> Result<(), Error> {
    let position = context.dynamo.start_stream(&context.tables(plan).main).await?;
    Ok(catalog.save([(&plan.namespace, &WayBack { position, needs_sweep: false })]).await?)
}

/// Writes the target's changes to MongoDB until `stop` completes.
pub async fn follow_back(
    context: &Context,
    replica: Replica,
    options: &FollowOptions,
    stop: impl Future<Output = ()>,
) -> Result<Reversal, Error> {
    let catalog = context.catalog().await?;
    let state = FollowState::load(&catalog).await?.filter(|state| state.cut_over_at.is_some());
    let state = state.ok_or(Error::NotCutOver)?;
    state.require_scope(&replica, &options.selection)?;
    let (selection, lanes) = (state.selection(), BTreeMap::new());
    let mut run =
        Run { context, catalog: &catalog, replica: &replica, options, selection, lanes, records: 0 };

    let mut stop = pin!(stop);
    let seat = tokio::select! {
        seat = take_seat(context, &catalog, "reverse") => seat?,
        () = &mut stop => return Ok(run.report(Ending::Stopped)),
    };
    let ended = tokio::select! {
        outcome = seat.guard(run.carry()) => outcome?,
        // A write may still be on its way, so the lease is left to run out.
        () = stop => return Ok(run.report(Ending::Stopped)),
    };
    match ended {
        Err(Error::Target(lost @ dynaport_dynamo::Error::StreamLost(_))) => Err(Error::WayBackLost(lost)),
        ended => {
            ended?;
            seat.release().await?;
            Ok(run.report(Ending::CaughtUp))
        }
    }
}

impl Run<'_> {
    async fn carry(&mut self) -> Result<(), Error> {
        let (looked_at, mut version, mut idle_passes) = (Cell::new(None), None, 0);
        self.context.observer.begin("Carrying back", None, 0);
        while !self.options.once || idle_passes < IDLE_PASSES {
            if is_due(&looked_at, CATALOG_INTERVAL) {
                let current = self.catalog.version().await?;
                if version.replace(current) != Some(current) {
                    self.take_stock().await?;
                }
                let lag =
                    self.lanes.values().map(|lane| lane.reader.position().lag_seconds()).max().unwrap_or(0);
                self.context.observer.hindrance(&format!("lag {lag} s"));
                self.context.observer.lag(Duration::from_secs(lag));
            }
            let steps = stream::iter(self.lanes.values_mut()).map(|lane| lane.step(self.catalog));
            let records: Vec<u64> = steps.buffer_unordered(COLLECTIONS_AT_ONCE).try_collect().await?;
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

    /// Opens a lane for each collection that was cut over, or that the application has created since.
    async fn take_stock(&mut self) -> Result<(), Error> {
        let (contents, listed) =
            (self.catalog.contents().await?, self.replica.collections(&self.selection).await?);
        // A rename gives a table to another name, and its lane would go on writing to the old one.
        for (namespace, lane) in &self.lanes {
            let table = contents.collections.get(namespace).map(|found| found.plan.table.as_str());
            if table != Some(lane.carrier.table_name()) {
                let problem = "a gateway has renamed it, or replaced it by a rename or $out. Go on with \
                               --resync, and drop from MongoDB any name that the target no longer has";
                return Err(Error::NoWayBack { namespace: namespace.clone(), problem: problem.into() });
            }
        }
        let collections = contents.collections.iter().filter(|(_, found)| !found.is_staging());
        for (namespace, Definition { plan, state }) in collections {
            let custody = contents.custody.get(namespace).copied().unwrap_or_default();
            let is_ours = state.is_created || custody != Custody::default();
            if state.is_created && !self.replica.offers(namespace, &self.selection) {
                self.context.observer.warn(&format!(
                    "{namespace} is new in the target and lies outside the URI or --ns, so it is not carried back"
                ));
            }
            if !is_ours
                || custody == Custody::Copying
                || state.phase == Phase::Opening
                || !self.replica.offers(namespace, &self.selection)
            {
                continue;
            }
            let theirs = listed.iter().find(|collection| collection.namespace == *namespace);
            if !self.lanes.contains_key(namespace) {
                let way = self.way_back(plan, theirs).await?;
                let carrier = Carrier::new(self.context, self.replica, &compile(plan)?);
                let reader = self.context.dynamo.read_stream(&self.context.tables(plan).main, way.position);
                let lane = Lane {
                    carrier,
                    reader,
                    needs_sweep: way.needs_sweep,
                    saved_at: Cell::new(None),
                    indexes: None,
                };
                self.lanes.insert(namespace.clone(), lane);
            }
            let lane = self.lanes.get_mut(namespace).expect("it has just been opened");
            let ours = BTreeSet::from_iter(
                plan.indexes.iter().filter(|index| !index.proposed).map(|index| index.name.clone()),
            );
            if lane.indexes.replace(ours.clone()).as_ref() != Some(&ours) {
                let theirs = theirs.iter().flat_map(|collection| &collection.indexes);
                let theirs = BTreeSet::from_iter(
                    theirs.filter_map(|index| index.get_str("name").ok()).map(String::from),
                );
                for name in ours.symmetric_difference(&theirs) {
                    let (has, lacks) = if ours.contains(name) {
                        ("the target", "MongoDB")
                    } else {
                        ("MongoDB", "the target")
                    };
                    self.context.observer.warn(&format!("{namespace}: {has} has index `{name}` and {lacks} does not; only documents are carried back"));
                }
            }
        }
        Ok(())
    }

    /// Only `--resync` may write to another collection than the one that was cut over, or to a stranger's.
    async fn way_back(&self, plan: &CollectionPlan, theirs: Option<&Collection>) -> Result<WayBack, Error> {
        let namespace = &plan.namespace;
        if !self.options.resync {
            let (saved, copy) = tokio::try_join!(
                self.catalog.get::<WayBack>(namespace),
                self.catalog.get::<CopyState>(namespace)
            )?;
            let is_other = match (&saved, copy) {
                (_, Some(copy)) => theirs.map(live_fingerprint) != Some(copy.fingerprint),
                (Some(_), None) => false,
                (None, None) => {
                    !self.replica.find(namespace, Builder::new().with("limit", 1)).await?.documents.is_empty()
                }
            };
            if is_other {
                let problem = "MongoDB's collection of that name is not the one that was cut over. Check the URI; \
                               --resync makes it equal to the target, whatever it holds";
                return Err(Error::NoWayBack { namespace: namespace.clone(), problem: problem.into() });
            }
            if let Some(saved) = saved {
                return Ok(saved);
            }
            self.context.observer.warn(&format!(
                "{namespace} is new in the target; its documents are carried back, but not its options"
            ));
        } else if let Some(copy) = self.catalog.get::<CopyState>(namespace).await? {
            let fingerprint = live_fingerprint(&self.replica.ensure(namespace).await?);
            self.catalog.save([(namespace, &CopyState { fingerprint, ..copy })]).await?;
        }
        let position = self.context.dynamo.start_stream(&self.context.tables(plan).main).await?;
        let way = WayBack { position, needs_sweep: true };
        self.catalog.save([(namespace, &way)]).await?;
        Ok(way)
    }

    fn report(&self, ended: Ending) -> Reversal {
        let total = |of: fn(&Carrier<'_>) -> u64| self.lanes.values().map(|lane| of(&lane.carrier)).sum();
        let (written, deleted) = (total(|carrier| carrier.written), total(|carrier| carrier.deleted));
        Reversal {
            destination: self.replica.describe().into(),
            ended,
            records: self.records,
            written,
            deleted,
        }
    }
}

impl Lane<'_> {
    /// Gives how many records it carried.
    async fn step(&mut self, catalog: &Catalog) -> Result<u64, Error> {
        let began = Some(SystemTime::now() - Duration::from_secs(1));
        let mut touches = self.reader.next().await?;
        // The sweep covers these, and a position among the oldest records would not outlast it.
        while self.needs_sweep && touches.iter().any(|touch| touch.made_at < began) {
            touches = self.reader.next().await?;
        }
        let records = touches.len() as u64;
        let is_sweeping = !self.carrier.carry_touched(touches).await? || self.needs_sweep;
        if is_sweeping {
            self.carrier.sweep().await?;
            self.needs_sweep = false;
        }
        if is_due(&self.saved_at, IDLE_SAVE_INTERVAL) || is_sweeping || records > 0 {
            let way = WayBack { position: self.reader.position().clone(), needs_sweep: false };
            catalog.save([(self.carrier.namespace(), &way)]).await?;
        }
        Ok(records)
    }
}
