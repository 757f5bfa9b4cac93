//! `--start-over`: removes an earlier copy, unless that would undo someone's work.

use dynaport_catalog::{Catalog, Verified, WriteOwner, Written};
use dynaport_dynamo::{Presence, Segment};
use dynaport_layout::Revision;
use dynaport_layout::names::REVISION;
use dynaport_layout::plan::{CollectionPlan, ViewPlan};
use dynaport_mql::Namespace;
use futures::{StreamExt, TryStreamExt, stream};

use super::prepare::for_each;
use crate::follow::PendingPlan;
use crate::job::Job;
use crate::late_batches::LateBatches;
use crate::state::{Copied, CopyState, Expiry, Stage};
use crate::{Context, Error, follow, share, verify};

pub(super) async fn start_over(
    context: &Context,
    job: &Job,
    catalog: &Catalog,
    discard_writes: bool,
) -> Result<(), Error> {
    if share::has_holders(context, catalog, &share::leases::<Copied>()).await? {
        return Err(Error::WorkersRunning);
    }
    let namespaces = Vec::from_iter(job.source.collections().iter().map(|collection| &collection.namespace));
    let (plans, states) = (catalog.all::<CollectionPlan>().await?, catalog.all::<CopyState>().await?);
    let write_owner = catalog.all::<WriteOwner>().await?;
    let write_owner = |namespace: &Namespace| write_owner.get(namespace).copied().unwrap_or_default();
    let require_unchanged = async |namespace: &Namespace| match plans.get(namespace) {
        Some(plan) if !discard_writes => {
            require_as_copied(context, plan, states.get(namespace), write_owner(namespace)).await
        }
        _ => Ok(()),
    };

    // First while gateways go on, so that a refusal disturbs nobody, and again once they have stopped.
    for_each(&namespaces, |namespace| require_unchanged(namespace)).await?;
    let is_open = |namespace: &&Namespace| {
        plans.contains_key(*namespace) && write_owner(namespace) == WriteOwner::default()
    };
    let open = Vec::from_iter(namespaces.iter().copied().filter(is_open));
    catalog.set_write_owner(open.iter().copied(), WriteOwner::Copying).await?;
    if let Err(error) = for_each(&open, |namespace| require_unchanged(namespace)).await {
        catalog.set_write_owner(open.iter().copied(), WriteOwner::default()).await?;
        return Err(error);
    }
    if namespaces.iter().any(|namespace| write_owner(namespace) == WriteOwner::Following) {
        follow::abandon(catalog).await?;
    }
    for_each(&namespaces, |namespace| erase(context, catalog, namespace, plans.get(*namespace))).await?;
    for_each(&job.collections, |collection| delete_tables(context, collection.table.plan())).await.map(drop)
}

/// Every write through a gateway gives its item a new revision, and deletions show in the count.
pub(crate) async fn require_as_copied(
    context: &Context,
    plan: &CollectionPlan,
    state: Option<&CopyState>,
    write_owner: WriteOwner,
) -> Result<(), Error> {
    let table = context.tables(plan).main;
    let was_never_open = state.is_some_and(|state| matches!(state.stage, Stage::Copying { .. }))
        && matches!(write_owner, WriteOwner::Copying | WriteOwner::Following);
    if was_never_open || context.dynamo.inspect(&table, &context.prefix).await? == Presence::Absent {
        return Ok(());
    }
    let copied = state.map_or(0, |state| state.tally.documents);
    let found = require_copied_revisions(context, plan, copied).await?;
    // A follower and DynamoDB's TTL delete only what the source deletes too.
    let may_shrink =
        write_owner == WriteOwner::Following || state.is_some_and(|state| state.expiry != Expiry::Off);
    if found < copied && !may_shrink {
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
        if page.iter().any(|item| Revision::of(item) != Revision::copied()) {
            let how = "it holds documents that were written after the copy".into();
            return Err(Error::WrittenSince { namespace: plan.namespace.clone(), how });
        }
        found += page.len() as u64;
    }
    Ok(found)
}

/// Removes a collection's tables and records, all but its custody.
pub(crate) async fn erase(
    context: &Context,
    catalog: &Catalog,
    namespace: &Namespace,
    plan: Option<&CollectionPlan>,
) -> Result<(), Error> {
    verify::abandon(catalog, namespace).await?;
    catalog.remove::<Verified>(namespace).await?;
    catalog.remove::<CopyState>(namespace).await?;
    catalog.remove::<PendingPlan>(namespace).await?;
    catalog.remove::<LateBatches>(namespace).await?;
    catalog.remove::<Written>(namespace).await?;
    if let Some(plan) = plan {
        delete_tables(context, plan).await?;
    }
    catalog.remove::<CollectionPlan>(namespace).await?;
    Ok(catalog.remove::<ViewPlan>(namespace).await?)
}

async fn delete_tables(context: &Context, plan: &CollectionPlan) -> Result<(), Error> {
    for table in context.tables(plan).both() {
        context.dynamo.delete_table(table, &context.prefix).await?;
    }
    Ok(())
}
