//! Records that the application writes to a copy, so that no repair from the source undoes those writes.

use dynaport_catalog::{CatalogItem, Lifecycle, Origin, Service, Written};

use super::{CatalogCache, CollectionMeta};
use crate::Result;
use crate::error::from_target;

impl CatalogCache {
    /// Must precede every write. It sends one request for each definition, and none after a cut-over.
    pub(super) async fn note_written(&self, meta: &CollectionMeta) -> Result<()> {
        let note = async || {
            if let Lifecycle::Serving(Service { origin: Origin::Copied(_), .. }) = meta.definition.lifecycle {
                let mut absent = CatalogItem::absent(&meta.namespace);
                self.catalog.swap(&mut absent, Some(Written {})).await.map_err(from_target)?;
            }
            Ok(())
        };
        meta.is_noted_as_written.get_or_try_init(|| Box::pin(note())).await.copied()
    }
}
