//! Compares again the ranges whose batches [may land late](crate::late_batches), before gateways may write.

use dynaport_catalog::{Catalog, LateBatches, Lifecycle};
use dynaport_mongo::{Record, Slice};

use super::Prepared;
use crate::applier::Applier;
use crate::follow::in_turn;
use crate::job::{Job, Surveyed, id_in};
use crate::late_batches;
use crate::state::{Checkpoint, RangeProgress};
use crate::verify::compare_all;
use crate::{Context, Error, Problem};

/// For the worker that is about to conclude the copy.
pub(super) async fn recheck_ranges(
    context: &Context,
    job: &Job,
    catalog: &Catalog,
    prepared: &Prepared,
) -> Result<(), Error> {
    let (_, progress) = prepared.share.poll().await?;
    for (number, collection) in job.collections.iter().enumerate() {
        let until_of = |copied: &RangeProgress| copied.late_until.max(copied.stalled_until);
        let ranges = prepared.ranges.iter().zip(&progress);
        let ranges = ranges.filter(|((owner, _), copied)| *owner == number && until_of(copied).is_some());
        let ranges = Vec::from_iter(ranges.map(|((_, range), copied)| (range, copied)));
        let untils = ranges.iter().filter_map(|(_, copied)| until_of(copied));
        let Some(until) = untils.chain(prepared.copies[number].stalled_until).max() else { continue };

        let namespace = collection.namespace();
        let recheck = async |catalog: &Catalog| {
            let lifecycle = catalog.definition(namespace).await?.map(|found| found.lifecycle);
            let Some(Lifecycle::Copying { is_followed, .. }) = lifecycle else { return Ok(()) };
            // Its follower verifies all of it, and so does the cut-over if that comes first.
            if is_followed {
                return Ok(catalog.update(namespace, |_| Some(LateBatches { until, watch: None })).await?);
            }
            context.observer.begin("Verifying ranges again", None, 0);
            let whole = |range: &dynaport_mongo::Range| Checkpoint { range: range.clone(), after: None };
            for (range, copied) in &ranges {
                mend_range(context, job, catalog, collection, collection.slice(whole(range)), copied).await?;
            }
            late_batches::watch(context, catalog, collection.table.plan(), until).await
        };
        Box::pin(in_turn(catalog, recheck)).await?;
    }
    Ok(())
}

async fn mend_range(
    context: &Context,
    job: &Job,
    catalog: &Catalog,
    collection: &Surveyed,
    slice: Slice,
    copied: &RangeProgress,
) -> Result<(), Error> {
    let applier = Applier::new(context, catalog, collection.table.clone());
    // A document that DynamoDB refused is missing too, and would only be refused again.
    let is_wrong = |problems: &[Problem]| {
        !problems.is_empty() && (copied.tally.rejected == 0 || !problems.contains(&Problem::Missing))
    };
    let mut batches = job.source.read(vec![slice]);
    while let Some(batch) = batches.recv().await.transpose()? {
        let stored = |record: Record| Some((collection.store(&record).ok()?, record));
        let documents = Vec::from_iter(batch.records.into_iter().filter_map(stored));
        let expected = Vec::from_iter(documents.iter().map(|(stored, record)| (&record.bson[..], stored)));
        let compared = compare_all(&context.dynamo, &applier.table, &applier.tables, &expected).await?;
        context.observer.advance(documents.len() as u64);

        let wrong = documents.into_iter().zip(compared).filter(|(_, compared)| is_wrong(&compared.problems));
        let versions = Vec::from_iter(wrong.map(|((stored, record), _)| {
            let locator = id_in(&record.bson).and_then(|id| applier.locator(id.as_value()));
            applier.version(locator, Some((&record.bson, stored)))
        }));
        if !versions.is_empty() {
            applier.apply(versions, &[]).await?;
        }
    }
    Ok(())
}
