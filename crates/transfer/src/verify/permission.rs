//! Whether a repair may make a collection as a source that is not followed has it.
//!
//! It must undo nothing that the application did. A write shows in its item's revision, but a delete shows only
//! in the [`Written`] record that a gateway stores first. The repair's own writes are conditional on there being
//! no such record, so a gateway that begins meanwhile stops it.

use dynaport_catalog::{Catalog, Definition, LateBatches, Lifecycle, Written};
use dynaport_mql::Namespace;

use super::{OnDifference, Verifier};
use crate::copy::{require_as_copied, require_copied_revisions};
use crate::follow::in_turn;
use crate::job::Surveyed;
use crate::late_batches;
use crate::{Advice, Context, Error};

pub(super) async fn require_repairable(
    context: &Context,
    catalog: &Catalog,
    collection: &Surveyed,
    definition: &Definition,
    on_difference: OnDifference,
) -> Result<(), Error> {
    let namespace = collection.namespace();
    let refusal = |problem: &str| Error::NoRepair { namespace: namespace.clone(), problem: problem.into() };
    require_unfollowed(namespace, &definition.lifecycle)?;
    // A gateway of format 1 would not say that it writes.
    catalog.upgrade().await?;
    let Some(copy) = definition.lifecycle.copy().filter(|_| definition.exists()) else {
        let problem = "it was created, dropped or renamed through a gateway";
        return Err(refusal(problem).advise(Advice::StartOver));
    };
    if !definition.lifecycle.is_whole() {
        return Err(refusal("its copy is not finished; finish that first"));
    }
    if copy.fingerprint != collection.survey.fingerprint {
        let problem = format!("it was copied from other documents than these, those of {}", copy.source);
        return Err(refusal(&problem).advise(Advice::StartOver));
    }
    if on_difference == OnDifference::RepairDiscardingWrites {
        // In the table's stream, this repair will look like a late batch.
        return Ok(catalog.update::<LateBatches>(namespace, |_| None).await?);
    }
    let how = if catalog.get::<Written>(namespace).await?.is_some() {
        "the application has written to it since the copy".into()
    } else {
        // Where gateways would have left a record, a missing document is damage.
        let plan = collection.table.plan();
        let unchanged = match copy.has_unrecorded_writes {
            false => require_copied_revisions(context, plan, copy.tally.documents).await.map(drop),
            true => require_as_copied(context, definition, false).await,
        };
        match unchanged {
            Err(Error::WrittenSince { how, .. }) => how,
            outcome => return outcome,
        }
    };
    Err(refusal(&format!("{how}, and a repair would undo that")).advise(Advice::DiscardWrites))
}

fn require_unfollowed(namespace: &Namespace, lifecycle: &Lifecycle) -> Result<(), Error> {
    let problem = match lifecycle {
        _ if lifecycle.is_cut_over() => "it has been cut over, so the target is the newer side",
        _ if lifecycle.is_followed() => "it follows a server; give that URI",
        _ => return Ok(()),
    };
    Err(Error::NoRepair { namespace: namespace.clone(), problem: problem.into() })
}

impl Verifier<'_> {
    /// Does work that writes to one collection's tables, through the catalog that it is given.
    pub(super) async fn repairing(
        &self,
        collection: usize,
        work: impl AsyncFnOnce(&Catalog) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let collection = &self.compared[collection].collection;
        let turn = in_turn(self.catalog, async |catalog| {
            // A cut-over since the last turn would have let the application in.
            let namespace = collection.namespace();
            let found =
                catalog.definition(namespace).await?.ok_or_else(|| Error::NotCopied(namespace.clone()))?;
            require_unfollowed(namespace, &found.lifecycle)?;
            // These writes keep no counters, and a gateway may begin to build them again meanwhile.
            let has_counters = !found.plan.counters.is_empty();
            let forget_counts =
                async || if has_counters { self.catalog.forget_counts(namespace).await } else { Ok(()) };
            forget_counts().await?;
            let outcome = match self.on_difference {
                OnDifference::RepairDiscardingWrites => work(catalog).await,
                _ => work(&catalog.while_unwritten(collection.namespace())).await,
            };
            forget_counts().await?;
            outcome?;
            late_batches::pass_over_repair(self.context, catalog, collection.namespace()).await
        });
        Box::pin(turn).await
    }
}
