//! Hands a followed target over to the application.
//!
//! The application is stopped while this runs, so nothing before the hand-over depends on the size of a table.

use std::time::Duration;

use dynaport_catalog::{CopyInfo, LateBatches, Lifecycle};
use dynaport_dynamo::{Segment, Write};
use dynaport_layout::plan::CollectionPlan;
use dynaport_layout::side::is_entry_of;
use dynaport_layout::{Index, ItemKey, Table};
use dynaport_mongo::{Replica, Selection};
use dynaport_mql::Namespace;
use futures::{StreamExt, TryStreamExt, stream};
use serde::Serialize;
use tokio::time::Instant;

use crate::follow::{Follower, LiveMigration, Rechecked, followed, selection_of, stall_obstacle};
use crate::late_batches;
use crate::planning::compile;
use crate::state::timestamp;
use crate::{Context, Error, OnDifference, reverse, verify};

/// How often a late change may break the quiet. MongoDB's own TTL deletes once a minute.
const ATTEMPTS: usize = 3;

const TABLE_CONCURRENCY: usize = 8;

/// The result of `cutover`.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Cutover {
    pub source: String,
    pub at: String,
    /// True if an earlier run made it. This one then only finished what follows the hand-over.
    pub was_made_before: bool,
    pub collections: Vec<Namespace>,
    /// How many change events were still to be applied.
    pub drained: u64,
    /// How many recently changed documents were compared with the source, and how many of them were wrong.
    pub rechecked: u64,
    pub repaired: u64,
    /// How long no change came.
    pub quiet_seconds: f64,
    /// From the start of the command until gateways took writes.
    pub pause_seconds: f64,
}

/// Drains, rechecks, opens the way back and hands over, once no change has come for `quiet`.
pub async fn cutover(context: &Context, replica: Replica, quiet: Duration) -> Result<Cutover, Error> {
    let (began, context) = (Instant::now(), &context.heeding_epoch().await?);
    let live = LiveMigration::open(context, context.catalog().await?, replica, false).await?;
    let catalog = &live.catalog;
    let mut report = Cutover {
        source: live.replica.describe().into(),
        quiet_seconds: quiet.as_secs_f64(),
        ..Cutover::default()
    };
    context.observer.begin("Cutting over", None, 0);
    let decided = async {
        verify_late_batches(&live).await?;
        live.turn(async |follower| decide(follower, quiet, &mut report).await).await
    };
    match decided.await {
        Err(Error::AlreadyCutOver { at }) => {
            report = Cutover { at, was_made_before: true, quiet_seconds: 0.0, ..report }
        }
        outcome => outcome?,
    }
    catalog.transition(followed(catalog).await?.keys(), Lifecycle::cut_over).await?;
    catalog.publish().await?;
    report.pause_seconds = began.elapsed().as_secs_f64();
    late_batches::warn(context, catalog).await?;
    context.safeguard_tables(catalog).await?;

    for (namespace, found) in catalog.definitions().await? {
        let Some(copy) = found.lifecycle.copy().filter(|_| found.lifecycle.is_cut_over()) else { continue };
        let plan = &found.plan;
        let table = compile(plan)?;
        if let (None, Some(map)) = (table.id_map(), table.with_id_map().id_map()) {
            remove_id_map(context, plan, map, copy).await?;
        }
        verify::begin_expiry(context, catalog, &table).await?;
        report.collections.push(namespace);
    }
    Ok(report)
}

/// Verifies again the collections on which a batch of the copy may have landed since their verification.
async fn verify_late_batches(live: &LiveMigration<'_>) -> Result<(), Error> {
    let (mut late, followed) = (live.catalog.all::<LateBatches>().await?, followed(&live.catalog).await?);
    let stalls = followed.iter().filter_map(|(namespace, found)| {
        let until = found.lifecycle.copy()?.stalled_until.filter(|until| *until >= live.context.now())?;
        Some(stall_obstacle(namespace, until))
    });
    let stalls = Vec::from_iter(stalls);
    if !stalls.is_empty() {
        return Err(Error::NotReady(stalls));
    }
    late.retain(|namespace, _| followed.contains_key(namespace));
    if !late.is_empty() {
        Box::pin(verify::run_live(live, &Selection::of(late.into_keys()), OnDifference::Repair)).await?;
    }
    Ok(())
}

/// Everything up to the point of no return.
async fn decide(follower: &mut Follower<'_>, quiet: Duration, report: &mut Cutover) -> Result<(), Error> {
    let (live, catalog) = (follower.live, &follower.catalog.clone());
    live.replica.require_primary().await?;
    let mut rechecked = Rechecked::default();
    for _ in 0..ATTEMPTS {
        follower.catch_up(|_, _| {}).await?;
        let (events, drained_at) = (follower.events, Instant::now());
        let now = live.replica.now().await?;
        follower.recheck_through(now, &mut rechecked).await?;
        let obstacles = live.obstacles().await?;
        if !obstacles.is_empty() {
            return Err(Error::NotReady(obstacles));
        }
        let tables = live.tables().await?;
        let opened = stream::iter(followed(catalog).await?.into_values());
        let opened = opened.map(|found| reverse::open_way_back(live.context, catalog, found));
        opened.buffer_unordered(TABLE_CONCURRENCY).try_collect::<()>().await?;

        // Stream records are dated to the second, and none of the follower's may pass for a late batch's.
        if !catalog.all::<LateBatches>().await?.is_empty() {
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        tokio::time::sleep_until(drained_at + quiet).await;
        follower.catch_up(|_, _| {}).await?;
        if follower.events == events {
            (report.drained, report.rechecked, report.repaired) =
                (events, rechecked.documents, rechecked.mended);
            reverse::note_views(catalog, &live.replica, &selection_of(&follower.state)).await?;
            let mut late = catalog.all::<LateBatches>().await?;
            for plan in tables.iter().map(Table::plan) {
                if let Some(late) = late.remove(&plan.namespace) {
                    late_batches::watch(live.context, catalog, plan, late.until).await?;
                }
            }
            report.at = timestamp(live.context.dynamo.clock());
            follower.state.cut_over_at = Some(report.at.clone());
            return follower.save().await;
        }
    }
    Err(Error::StillChanging(follower.events))
}

/// Gateways neither read nor write these entries, so the application can run meanwhile.
async fn remove_id_map(
    context: &Context,
    plan: &CollectionPlan,
    map: &Index,
    copy: &CopyInfo,
) -> Result<(), Error> {
    context.observer.warn(&format!(
        "{}: it is cut over, and the application may start while its id map is removed",
        plan.namespace
    ));
    context.observer.begin("Removing the id map", Some(copy.tally.documents), 0);
    let (dynamo, side) = (&context.dynamo, &context.tables(plan).side);
    let pages = stream::select_all(
        Segment::covering(copy.tally.entries).map(|segment| dynamo.scan_keys(side, segment)),
    );
    let removed = pages.try_for_each_concurrent(TABLE_CONCURRENCY, async |page| {
        let keys = page.iter().filter_map(ItemKey::of).filter(|key| is_entry_of(key, &map.name));
        let deletes: Vec<_> = keys.map(|key| Write::delete(side, key)).collect();
        context.observer.advance(deletes.len() as u64);
        dynamo.write_all(&deletes).await
    });
    Ok(removed.await?)
}
