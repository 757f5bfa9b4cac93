//! The tables' streams: switched on while following, and read from the cut-over.
//!
//! Switching one on takes AWS a while, and its endpoint may be out of reach, so neither is left for the pause. A stream
//! then also holds the follower's own writes.

use std::time::{Duration, SystemTime};

use dynaport_catalog::{Catalog, Definition, WayBack};
use dynaport_dynamo::StreamRecord;
use dynaport_layout::Revision;
use futures::{StreamExt, TryStreamExt, stream};

use super::definitions::declared_in;
use crate::{Context, Error};

const TABLE_CONCURRENCY: usize = 8;

/// The way back begins so long before the cut-over. AWS refuses a client whose clock is further ahead than this, so no
/// write of the application can be dated earlier.
const CLOCK_TOLERANCE: Duration = Duration::from_secs(15 * 60);

/// Returns once each table's stream is on, and has answered DescribeStream.
pub(crate) async fn switch_streams_on(
    context: &Context,
    catalog: &Catalog,
    definitions: Vec<&Definition>,
) -> Result<(), Error> {
    let started = stream::iter(definitions).map(|Definition { plan, .. }| async move {
        let Err(error) = context.dynamo.start_stream(&context.tables(plan).main).await else { return Ok(()) };
        // The follower may have deleted the table meanwhile.
        let found = catalog.definition(&plan.namespace).await?;
        if found.is_some_and(|found| found.lifecycle.is_followed()) { Err(error.into()) } else { Ok(()) }
    });
    started.buffer_unordered(TABLE_CONCURRENCY).try_collect().await
}

/// Notes where the way back begins, at a moment when the table equals MongoDB.
pub(crate) async fn open_way_back(
    context: &Context,
    catalog: &Catalog,
    Definition { plan, lifecycle, .. }: Definition,
) -> Result<(), Error> {
    let (dynamo, table) = (&context.dynamo, &context.tables(&plan).main);
    let position = match dynamo.stream_since(table, dynamo.clock().now() - CLOCK_TOLERANCE).await? {
        Some(position) => position,
        None => dynamo.start_stream(table).await?,
    };
    let fingerprint = lifecycle.copy().map(|copy| copy.fingerprint.clone());
    let way_back = WayBack { position, needs_sweep: false, declared: Some(declared_in(&plan)), fingerprint };
    Ok(catalog.update(&plan.namespace, |_| Some(way_back.clone())).await?)
}

/// Whether the follower wrote this. Carrying it back would undo any write that MongoDB has taken since the cut-over.
///
/// The time alone would not do, since clocks differ, nor the revision, which an SDK's update leaves as it is.
pub(super) fn is_followers(record: &StreamRecord, cut_over_at: SystemTime) -> bool {
    record.made_at.is_some_and(|made_at| made_at < cut_over_at)
        && record.after.as_ref().is_some_and(|item| Revision::of(item).is_copied())
}
