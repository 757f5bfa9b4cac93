//! Starting over: removes an earlier copy, unless that would undo someone's work.

use std::collections::BTreeSet;

use dynaport_catalog::{Catalog, Definition, Expiry, LateBatches, Lifecycle, LooseParts, Written};
use dynaport_dynamo::{Presence, Segment};
use dynaport_layout::Revision;
use dynaport_layout::names::REVISION;
use dynaport_layout::plan::CollectionPlan;
use dynaport_mql::Namespace;
use futures::{StreamExt, TryStreamExt, stream};

use super::prepare::for_each;
use crate::job::Job;
use crate::state::{RangeProgress, utc_time};
use crate::{Context, CopyOptions, Error, follow, share, verify};

/// Leaves the job's collections without tables, and those that had a record in [`Lifecycle::Preparing`].
pub(super) async fn start_over(
    context: &Context,
    job: &Job,
    catalog: &Catalog,
    options: &CopyOptions,
) -> Result<(), Error> {
    let workers = share::leases::<RangeProgress>();
    if share::has_holders(context, catalog, &workers).await? {
        return Err(Error::WorkersRunning);
    }
    // The new tables have the same names, so a stalled worker's batch would put the earlier copy's items into them.
    let stalled_until =
        catalog.leases().stalls(&workers).await?.latest().filter(|until| *until >= context.now());
    if let Some(until) = stalled_until.filter(|_| !options.accept_late_batches) {
        return Err(Error::WorkerStalled { until: utc_time(until) });
    }
    let namespaces = Vec::from_iter(job.source.collections().iter().map(|collection| &collection.namespace));
    let read = async || {
        let mut definitions = catalog.definitions().await?;
        Ok::<_, Error>(Vec::from_iter(
            namespaces.iter().filter_map(|namespace| definitions.remove(*namespace)),
        ))
    };
    let require_unchanged = async |found: &Definition| {
        if options.discard_writes {
            return Ok(());
        }
        // Beside DynamoDB's TTL, the count cannot show the application's deletions.
        if found.lifecycle.copy().is_some_and(|copy| copy.expiry >= Expiry::Starting) {
            require_unwritten(catalog, &found.plan.namespace).await?;
        }
        require_as_copied(context, found, found.lifecycle.is_followed()).await
    };
    let reopen = async |names: Vec<&Namespace>| {
        catalog.transition(names, Lifecycle::resume).await?;
        catalog.publish().await
    };

    // First while gateways go on, so that a refusal disturbs nobody, and again once they have stopped.
    let old = read().await?;
    if let Err(error) = for_each(&old, &require_unchanged).await {
        // An earlier run may have been killed before it could open these again. The application has used them.
        let mut stranded = Vec::new();
        for found in old.iter().filter(|found| matches!(found.lifecycle, Lifecycle::Suspended(_))) {
            if found.lifecycle.is_created() || catalog.get::<Written>(&found.plan.namespace).await?.is_some()
            {
                stranded.push(&found.plan.namespace);
            }
        }
        if !stranded.is_empty() {
            reopen(stranded).await?;
        }
        return Err(error);
    }
    let is_open = |found: &&Definition| {
        matches!(found.lifecycle, Lifecycle::Serving(_) | Lifecycle::AwaitingLateBatches { .. })
    };
    let open = Vec::from_iter(old.iter().filter(is_open));
    let names = Vec::from_iter(open.iter().map(|found| &found.plan.namespace));
    catalog.transition(names.iter().copied(), Lifecycle::suspend).await?;
    catalog.publish().await?;
    let recheck = async {
        // A collection that was renamed meanwhile still has its tables, which must not be deleted.
        let identity =
            |found: &Definition| (found.plan.namespace.clone(), found.plan.table.clone(), found.incarnation);
        let [before, now] = [&old, &read().await?].map(|all| BTreeSet::from_iter(all.iter().map(identity)));
        if let Some((namespace, ..)) = before.symmetric_difference(&now).next() {
            return Err(Error::BeingRedefined(namespace.clone()));
        }
        for_each(&open, |found| require_unchanged(found)).await
    };
    if let Err(error) = recheck.await {
        reopen(names).await?;
        return Err(error);
    }
    if old.iter().any(|found| found.lifecycle.is_followed()) {
        follow::abandon(catalog).await?;
    }

    let restart = |namespace: &Namespace, found: Option<Definition>| match found {
        Some(found) if found.lifecycle.is_cut_over() => Err(Error::CopyAfterCutover(namespace.clone())),
        found => Ok(found.map(|found| Definition {
            incarnation: found.incarnation + 1,
            ..Definition::new(found.plan, Lifecycle::Preparing { stalled_until })
        })),
    };
    catalog.redefine(old.iter().map(|found| &found.plan.namespace), restart).await?;
    catalog.publish().await?;
    for_each(&old, |found| erase(context, catalog, &found.plan)).await?;
    for_each(&job.collections, |collection| erase(context, catalog, collection.table.plan())).await?;

    // A collection of the earlier copy may be a view now, or the other way round.
    let is_copied =
        |namespace: &&Namespace| job.collections.iter().any(|copied| copied.namespace() == *namespace);
    let views = namespaces.iter().copied().filter(|namespace| !is_copied(namespace));
    catalog.redefine(views, |_, _| Ok::<_, Error>(None)).await?;
    for view in catalog.contents().await?.views.keys().filter(|view| namespaces.contains(view)) {
        catalog.redefine_view(view, |_| Ok::<_, Error>(None)).await?;
    }
    Ok(())
}

/// Fails if a gateway has begun to write to the copy.
pub(crate) async fn require_unwritten(catalog: &Catalog, namespace: &Namespace) -> Result<(), Error> {
    let how = "the application has written to it since the copy".into();
    catalog
        .get::<Written>(namespace)
        .await?
        .map_or(Ok(()), |_| Err(Error::WrittenSince { namespace: namespace.clone(), how }))
}

/// Fails if the application has changed the collection. Every write through a gateway gives its item a new
/// revision, and deletions show in the count, unless the source may have deleted those documents too.
pub(crate) async fn require_as_copied(
    context: &Context,
    Definition { plan, lifecycle, .. }: &Definition,
    has_source_deleted: bool,
) -> Result<(), Error> {
    let table = context.tables(plan).main;
    let was_never_open = matches!(lifecycle, Lifecycle::Copying { .. });
    if was_never_open || context.dynamo.tables().inspect(&table, &context.prefix).await? == Presence::Absent {
        return Ok(());
    }
    let copied = lifecycle.copy().map_or(0, |copy| copy.tally.documents);
    let found = require_copied_revisions(context, plan, copied).await?;
    // DynamoDB's TTL deletes only what the source deletes too.
    let has_native_ttl = lifecycle.copy().is_some_and(|copy| copy.expiry >= Expiry::Starting);
    if found < copied && !has_source_deleted && !has_native_ttl {
        let how = format!("{} of its documents were deleted after the copy", copied - found);
        return Err(Error::WrittenSince { namespace: plan.namespace.clone(), how });
    }
    Ok(())
}

/// Fails if any of about so many items has another revision than a copy gives. Counts them.
pub(crate) async fn require_copied_revisions(
    context: &Context,
    plan: &CollectionPlan,
    items: u64,
) -> Result<u64, Error> {
    let table = context.tables(plan).main;
    let scans =
        Segment::covering(items).map(|segment| context.dynamo.scan_attribute(&table, segment, REVISION));
    let (mut pages, mut found) = (stream::iter(scans).flatten_unordered(None), 0);
    while let Some(page) = pages.try_next().await? {
        if page.iter().any(|item| !Revision::of(item).is_copied()) {
            let how = "it holds documents that were written after the copy".into();
            return Err(Error::WrittenSince { namespace: plan.namespace.clone(), how });
        }
        found += page.len() as u64;
    }
    Ok(found)
}

/// Removes a collection's tables, and the records about what they hold. Gateways must have been shut out.
pub(crate) async fn erase(context: &Context, catalog: &Catalog, plan: &CollectionPlan) -> Result<(), Error> {
    let namespace = &plan.namespace;
    verify::abandon(catalog, namespace).await?;
    catalog.update::<LateBatches>(namespace, |_| None).await?;
    catalog.update::<LooseParts>(namespace, |_| None).await?;
    catalog.update::<Written>(namespace, |_| None).await?;
    for table in context.tables(plan).both() {
        context.dynamo.tables().delete(table, &context.prefix).await?;
    }
    Ok(())
}
