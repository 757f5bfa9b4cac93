//! The copy's batches that may land late. BatchWriteItem takes no condition, so no fence can stop one.
//!
//! A batch may still be on its way if it went unanswered, or if its worker was replaced without proof of its
//! death. AWS refuses a signature after [`LATEST_LANDING`], and until then such a batch can put a document back as
//! it was copied. So the documents are compared again before the collection takes writes, and from then on the
//! table's stream keeps the evidence, which a verification reads.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use dynaport_catalog::{Catalog, LATEST_LANDING, Record, WriteOwner, Written};
use dynaport_dynamo::{StreamPosition, StreamRecord};
use dynaport_layout::codec::decode;
use dynaport_layout::plan::CollectionPlan;
use dynaport_layout::{Item, Revision};
use dynaport_mql::Namespace;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::job::id_text;
use crate::{Context, Difference, Error, Problem};

/// A copy of this collection left batches unaccounted for. Times are in seconds since 1970.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct LateBatches {
    /// None can land after this.
    pub until: i64,
    /// Set once the collection takes writes.
    pub watch: Option<Watch>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Watch {
    opened_at: i64,
    stream: StreamPosition,
}

impl Record for LateBatches {
    const KIND: &'static str = "late batches";
}

/// The last moment at which a batch that has been sent by now can land.
pub(crate) fn latest_landing() -> i64 {
    now() + LATEST_LANDING.as_secs().cast_signed()
}

impl LateBatches {
    pub fn is_over(&self) -> bool {
        now() > self.until
    }

    /// For a collection that has just been compared again, and is about to take writes.
    pub async fn watch(
        self,
        context: &Context,
        catalog: &Catalog,
        plan: &CollectionPlan,
    ) -> Result<(), Error> {
        if self.is_over() {
            return Ok(catalog.remove::<Self>(&plan.namespace).await?);
        }
        let stream = context.dynamo.start_stream(&context.tables(plan).main).await?;
        let watched = Self { watch: Some(Watch { opened_at: now(), stream }), ..self };
        Ok(catalog.save([(&plan.namespace, &watched)]).await?)
    }

    /// After a repair, whose writes look like a late batch's in the stream.
    pub async fn pass_over_repair(catalog: &Catalog, namespace: &Namespace) -> Result<(), Error> {
        let Some(mut late) = catalog.get::<Self>(namespace).await? else { return Ok(()) };
        late.watch.iter_mut().for_each(|watch| watch.opened_at = now() + 1);
        Ok(catalog.save([(namespace, &late)]).await?)
    }

    /// The collections that still do not take writes.
    pub async fn unwatched(catalog: &Catalog) -> Result<BTreeMap<Namespace, Self>, Error> {
        let mut all = catalog.all::<Self>().await?;
        all.retain(|_, late| late.watch.is_none());
        Ok(all)
    }
}

/// Names the collections that take writes while a batch can still land.
pub(crate) async fn warn(context: &Context, catalog: &Catalog) -> Result<(), Error> {
    for (namespace, late) in catalog.all::<LateBatches>().await? {
        if late.watch.is_some() && !late.is_over() {
            context.observer.warn(&format!(
                "{namespace}: a batch of the copy is unaccounted for, and could land until {}. Start the \
                 application after that, or run `dynaport verify` then, which names any write that it undid",
                Timestamp::from_second(late.until).unwrap_or_default()
            ));
        }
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
    let Some(LateBatches { until, watch: Some(watch) }) = catalog.get(namespace).await? else {
        return Ok(undone);
    };
    let (began, opened_at) = (now(), Some(seconds(watch.opened_at)));
    let is_in_use = catalog.get::<Written>(namespace).await?.is_some()
        || catalog.write_owner(namespace).await? == WriteOwner::Target { cut_over: true };
    let mut reader = context.dynamo.read_stream(&context.tables(plan).main, watch.stream);
    let is_as_copied = |item: &Item| Revision::of(item) == Revision::copied();
    loop {
        let touches = match reader.next().await {
            Err(lost @ dynaport_dynamo::Error::StreamLost(_)) => {
                context.observer.warn(&format!("{namespace}: late batches can no longer be traced: {lost}"));
                break;
            }
            touches => touches?,
        };
        let has_caught_up = touches.iter().all(|touch| touch.made_at >= Some(seconds(began + 1)));
        for StreamRecord { before, after, made_at, .. } in touches {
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
        // Someone who may only read the target leaves the record for the next.
        catalog
            .remove::<LateBatches>(namespace)
            .await
            .or_else(|error| if error.is_denied() { Ok(()) } else { Err(error) })?;
    }
    Ok(undone)
}

fn now() -> i64 {
    Timestamp::now().as_second()
}

fn seconds(since_1970: i64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(since_1970.unsigned_abs())
}
