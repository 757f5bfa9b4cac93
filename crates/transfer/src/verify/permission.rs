//! Whether a repair may make a collection as a source that is not followed has it.
//!
//! It must undo nothing that the application did. A write shows in its item's revision, but a delete shows only
//! in the [`Written`] record that a gateway stores first. The repair's own writes are conditional on there being
//! no such record, so a gateway that begins meanwhile stops it.

use dynaport_catalog::{Catalog, Definition, WriteOwner, Written};

use super::{Remedy, Verification};
use crate::copy::{require_as_copied, require_copied_revisions};
use crate::follow::in_turn;
use crate::job::Surveyed;
use crate::late_batches::LateBatches;
use crate::state::{CopyState, Stage};
use crate::{Context, Error};

pub(super) async fn require_repairable(
    context: &Context,
    catalog: &Catalog,
    collection: &Surveyed,
    state: &CopyState,
    definition: Option<&Definition>,
    remedy: Remedy,
) -> Result<(), Error> {
    let namespace = collection.namespace();
    let refuse =
        |problem: &str| Err(Error::NoRepair { namespace: namespace.clone(), problem: problem.into() });
    let write_owner = require_write_owner(catalog, collection).await?;
    // A gateway of format 1 would not say that it writes.
    catalog.upgrade().await?;
    if definition.is_some_and(|found| !found.exists() || found.state.is_created) {
        return refuse("it was dropped or renamed through a gateway; use --start-over to copy it again");
    }
    if matches!(state.stage, Stage::Copying { .. }) {
        return refuse("its copy is not finished; finish that first");
    }
    if state.fingerprint != collection.survey.fingerprint {
        return refuse(&format!(
            "it was copied from other documents than these, those of {}; use --start-over to replace them",
            state.source
        ));
    }
    if remedy == Remedy::RepairDiscardingWrites {
        // In the table's stream, this repair will look like a late batch.
        return Ok(catalog.remove::<LateBatches>(namespace).await?);
    }
    let how = if catalog.get::<Written>(namespace).await?.is_some() {
        "the application has written to it since the copy".into()
    } else {
        // Where gateways would have left a record, a missing document is damage.
        let plan = collection.table.plan();
        let unchanged = match state.notes_writes {
            true => require_copied_revisions(context, plan, state.tally.documents).await.map(drop),
            false => require_as_copied(context, plan, Some(state), write_owner).await,
        };
        match unchanged {
            Err(Error::WrittenSince { how, .. }) => how,
            outcome => return outcome,
        }
    };
    refuse(&format!(
        "{how}, and --repair would undo that. `dynaport repair` mends its index entries and keeps its \
         documents; --discard-writes makes it as the source is"
    ))
}

async fn require_write_owner(catalog: &Catalog, collection: &Surveyed) -> Result<WriteOwner, Error> {
    let problem = match catalog.write_owner(collection.namespace()).await? {
        WriteOwner::Target { cut_over: true } => "it has been cut over, so the target is the newer side",
        WriteOwner::Following => "it follows a server; give that URI",
        write_owner => return Ok(write_owner),
    };
    Err(Error::NoRepair { namespace: collection.namespace().clone(), problem: problem.into() })
}

impl Verification<'_> {
    /// Does work that writes to one collection's tables, through the catalog that it is given.
    pub(super) async fn repairing(
        &self,
        collection: usize,
        work: impl AsyncFnOnce(&Catalog) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let collection = &self.subjects[collection].collection;
        let turn = in_turn(self.catalog, async |catalog| {
            // A cut-over since the last turn would have let the application in.
            require_write_owner(catalog, collection).await?;
            match self.remedy {
                Remedy::RepairDiscardingWrites => work(catalog).await?,
                _ => work(&catalog.while_unwritten(collection.namespace())).await?,
            }
            LateBatches::pass_over_repair(catalog, collection.namespace()).await
        });
        Box::pin(turn).await
    }
}
