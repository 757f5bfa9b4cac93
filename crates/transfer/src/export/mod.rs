//! Writes collections out as files: a mongodump folder, or items for AWS's loaders.

mod dump;
mod folder;
mod objects;
mod s3;
mod shuffler;
mod snapshot;

use dynaport_catalog::{Catalog, CopyInfo, Lifecycle, Verification};
use dynaport_layout::plan::{CollectionPlan, ViewPlan};
use dynaport_mongo::Selection;
use dynaport_mql::Namespace;

pub(crate) use dump::as_in_mongodb;
pub use dump::{Export, Exported, export_dump};
pub use s3::{S3Export, S3Table, export_s3, export_source_to_s3};

use crate::{Context, Error};

/// A collection that the target holds whole.
struct WholeCollection {
    plan: CollectionPlan,
    lifecycle: Lifecycle,
    /// Roughly how many documents it has.
    size: u64,
}

async fn selected(
    context: &Context,
    catalog: &Catalog,
    selection: &Selection,
) -> Result<(Vec<WholeCollection>, Vec<ViewPlan>), Error> {
    let contents = catalog.contents().await?;
    let views =
        Vec::from_iter(contents.views.values().filter(|view| selection.includes(&view.namespace)).cloned());
    let mut whole = Vec::new();
    for found in contents.existing().filter(|found| selection.includes(&found.plan.namespace)) {
        let (namespace, tables, copy) =
            (&found.plan.namespace, context.tables(&found.plan), found.lifecycle.copy());
        if !found.lifecycle.is_whole() {
            return Err(Error::Unfinished(namespace.clone()));
        }
        copy.iter().for_each(|copy| warn_of_gaps(context, namespace, copy));
        context.require(namespace, &tables).await?;
        let copied = copy.map_or(0, |copy| copy.tally.documents);
        let size = copied.max(context.dynamo.tables().size(&tables.main).await?.items);
        whole.push(WholeCollection { plan: found.plan.clone(), lifecycle: found.lifecycle.clone(), size });
    }
    if whole.is_empty() && views.is_empty() {
        return Err(Error::NothingSelected);
    }
    Ok((whole, views))
}

/// An export may be taken for a backup of the source, so it says where it is known not to be one.
fn warn_of_gaps(context: &Context, namespace: &Namespace, copy: &CopyInfo) {
    let warn = |gap: String| context.observer.warn(&format!("{namespace}: {gap}"));
    if let rejected @ 1.. = copy.tally.rejected {
        warn(format!("the copy rejected {rejected} of the source's documents, so the export lacks them"));
    }
    if let Some(Verification { at, differences: 1.. }) = &copy.verification {
        warn(format!("it differed from the source when it was verified at {at}"));
    }
}
