//! The copy's batches that may land late. BatchWriteItem takes no condition, so no fence can stop one.
//!
//! AWS refuses a signature after [`LATEST_LANDING`], and until then such a batch can put a document back as it was
//! copied. There are two causes:
//!
//! - A worker was replaced without proof of its death. It may still have requests on open connections, so the
//!   collection takes no writes and is not cut over until that time has passed, unless the user accepts the risk.
//! - A batch went unanswered, and its worker closed the connection and sent it again.
//!
//! In both cases the documents are compared again at the end of the copy. From then on the table's stream keeps the
//! evidence, which a verification reads.

use std::time::{Duration, SystemTime};

use dynaport_assess::id::id_text;
use dynaport_catalog::{Catalog, Definition, LATEST_LANDING, LateBatches, Lifecycle, StreamWatch, Written};
use dynaport_dynamo::{Clock, StreamRecord};
use dynaport_layout::codec::decode;
use dynaport_layout::plan::CollectionPlan;
use dynaport_layout::{Item, Revision};
use dynaport_mql::Namespace;

use crate::follow::followed;
use crate::state::utc_time;
use crate::{Context, Difference, Error, Problem};

/// The last moment at which a batch that has been sent by now can land, in seconds since 1970.
pub(crate) fn latest_landing(clock: &Clock) -> u64 {
    clock.unix_seconds() + LATEST_LANDING.as_secs()
}

/// Lets the cut-over go ahead although a stalled worker's batch could still overwrite the application's writes.
pub async fn accept_late_batches(context: &Context) -> Result<(), Error> {
    let catalog = context.heeding_epoch().await?.catalog().await?;
    Ok(catalog.transition(followed(&catalog).await?.keys(), accept).await?)
}

pub(crate) fn accept(lifecycle: &mut Lifecycle) {
    lifecycle.copy_mut().into_iter().for_each(|copy| copy.stalled_until = None);
}

/// For a collection that has just been compared again, and may take writes before `until`.
pub(crate) async fn watch(
    context: &Context,
    catalog: &Catalog,
    plan: &CollectionPlan,
    until: u64,
) -> Result<(), Error> {
    let mut watched = None;
    if context.now() <= until {
        let stream = context.dynamo.start_stream(&context.tables(plan).main).await?;
        watched = Some(LateBatches { until, watch: Some(StreamWatch { opened_at: context.now(), stream }) });
    }
    Ok(catalog.update(&plan.namespace, |_| watched.clone()).await?)
}

/// After a repair, whose writes look like a late batch's in the stream.
pub(crate) async fn pass_over_repair(
    context: &Context,
    catalog: &Catalog,
    namespace: &Namespace,
) -> Result<(), Error> {
    let pass_over = |mut late: LateBatches| {
        late.watch.iter_mut().for_each(|watch| watch.opened_at = context.now() + 1);
        late
    };
    Ok(catalog.update(namespace, |late| late.map(pass_over)).await?)
}

/// Names the collections that are held back, and those that take writes while a batch can still land.
pub(crate) async fn warn(context: &Context, catalog: &Catalog) -> Result<(), Error> {
    for (namespace, late) in catalog.all::<LateBatches>().await? {
        if late.watch.is_none() || context.now() > late.until {
            continue;
        }
        let advice = match catalog.definition(&namespace).await?.map(|found| found.lifecycle) {
            Some(Lifecycle::AwaitingLateBatches { copy }) => format!(
                "Its worker stalled, so gateways refuse writes to the collection until {}",
                utc_time(copy.stalled_until.unwrap_or_default())
            ),
            _ => "Start the application after that, or run `dynaport verify` then, which names any write that it undid".into(),
        };
        context.observer.warn(&format!(
            "{namespace}: a batch of the copy is unaccounted for, and could land until {}. {advice}",
            utc_time(late.until)
        ));
    }
    Ok(())
}

/// The writes that a late batch has undone. A comparison cannot find them: such a document equals the source's.
pub(crate) async fn undone_writes(
    context: &Context,
    catalog: &Catalog,
    plan: &CollectionPlan,
) -> Result<Vec<Difference>, Error> {
    let (namespace, mut undone) = (&plan.namespace, Vec::new());
    let mut item = catalog.read::<LateBatches>(namespace).await?;
    let Some(LateBatches { until, watch: Some(watch) }) = item.value.clone() else { return Ok(undone) };
    let (began, opened_at) = (context.now(), Some(system_time(watch.opened_at)));
    let is_cut_over = |found: Definition| found.lifecycle.is_cut_over();
    let is_in_use = catalog.get::<Written>(namespace).await?.is_some()
        || catalog.definition(namespace).await?.is_some_and(is_cut_over);
    let mut reader = context.dynamo.read_stream(&context.tables(plan).main, watch.stream);
    let is_as_copied = |item: &Item| Revision::of(item).is_copied();
    loop {
        let records = match reader.next().await {
            Err(lost @ dynaport_dynamo::Error::StreamLost(_)) => {
                context.observer.warn(&format!("{namespace}: late batches can no longer be traced: {lost}"));
                break;
            }
            records => records?,
        };
        let has_caught_up = records.iter().all(|record| record.made_at >= Some(system_time(began + 1)));
        for StreamRecord { before, after, made_at, .. } in records {
            // Only a copy writes that revision.
            let Some(after) = after.filter(|after| is_as_copied(after) && before.as_ref() != Some(after))
            else {
                continue;
            };
            if is_in_use && made_at >= opened_at || before.is_some_and(|before| !is_as_copied(&before)) {
                let id = decode(&after).ok().and_then(|bson| id_text(&bson));
                undone.push(Difference { namespace: namespace.clone(), id, problem: Problem::Overwritten });
            }
        }
        if has_caught_up {
            break;
        }
    }
    if began > until && undone.is_empty() {
        match catalog.swap(&mut item, None).await {
            // Someone who may only read the target leaves the record for the next.
            Err(error) if error.is_denied() => {}
            removed => _ = removed?,
        }
    }
    Ok(undone)
}

fn system_time(seconds_since_1970: u64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(seconds_since_1970)
}
