//! Tells `verify --repair` that a copy is no longer only a copy.

use dynaport_catalog::WriteOwner;

use super::{CatalogCache, CollectionMeta};
use crate::Result;
use crate::error::from_target;

impl CatalogCache {
    /// Must precede every write. It sends one request for each layout, and none after a cut-over.
    pub(super) async fn note_written(&self, meta: &CollectionMeta) -> Result<()> {
        let note = async || {
            let write_owner = self.snapshot().contents.write_owner.get(&meta.namespace).copied();
            if write_owner == Some(WriteOwner::Target { cut_over: false })
                && !meta.definition.state.is_created
            {
                self.catalog.note_written(&meta.namespace).await.map_err(from_target)?;
            }
            Ok(())
        };
        meta.is_noted_as_written.get_or_try_init(|| Box::pin(note())).await.copied()
    }
}
