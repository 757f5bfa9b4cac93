//! Writes collections out as files: a mongodump folder, or items for AWS's loaders.

mod dump;
mod folder;
mod objects;
mod s3;
mod shuffler;
mod snapshot;

use dynaport_catalog::{Catalog, WriteOwner};
use dynaport_layout::plan::{CollectionPlan, ViewPlan};
use dynaport_mongo::Selection;
use dynaport_mql::Namespace;

pub use dump::{Export, Exported, export_dump};
pub use s3::{S3Export, S3Table, export_s3, export_source_to_s3};

use crate::planning::retain;
use crate::state::{CopyState, Stage};
use crate::{Context, Error};

/// A collection that the target holds whole.
struct Held {
    plan: CollectionPlan,
    write_owner: WriteOwner,
    /// Unset for one that a gateway created.
    copy: Option<CopyState>,
    /// Roughly how many documents it has.
    size: u64,
}

async fn selected(
    context: &Context,
    catalog: &Catalog,
    selection: &Selection,
) -> Result<(Vec<Held>, Vec<ViewPlan>), Error> {
    let (mut plan, mut states) = (catalog.existing().await?, catalog.all::<CopyState>().await?);
    let write_owner = catalog.all::<WriteOwner>().await?;
    retain(&mut plan, |namespace| selection.includes(namespace));
    if plan.collections.is_empty() && plan.views.is_empty() {
        return Err(Error::NothingSelected);
    }
    let mut held = Vec::new();
    for plan in plan.collections {
        let (namespace, tables) = (&plan.namespace, context.tables(&plan));
        let (copy, write_owner) =
            (states.remove(namespace), write_owner.get(namespace).copied().unwrap_or_default());
        let is_whole = match &copy {
            Some(copy) => !matches!(copy.stage, Stage::Copying { .. }),
            None => matches!(write_owner, WriteOwner::Target { .. }),
        };
        if !is_whole {
            return Err(Error::Unfinished(namespace.clone()));
        }
        copy.iter().for_each(|copy| warn_of_gaps(context, namespace, copy));
        context.require(namespace, &tables).await?;
        let copied = copy.as_ref().map_or(0, |copy| copy.tally.documents);
        let size = copied.max(context.dynamo.table_size(&tables.main).await?.items);
        held.push(Held { plan, write_owner, copy, size });
    }
    Ok((held, plan.views))
}

/// An export may be taken for a backup of the source, so it says where it is known not to be one.
fn warn_of_gaps(context: &Context, namespace: &Namespace, state: &CopyState) {
    let warn = |gap: String| context.observer.warn(&format!("{namespace}: {gap}"));
    if let rejected @ 1.. = state.tally.rejected {
        warn(format!("the copy rejected {rejected} of the source's documents, so the export lacks them"));
    }
    if let Stage::Verified { at, differences: 1.. } = &state.stage {
        warn(format!("it differed from the source when it was verified at {at}"));
    }
}
