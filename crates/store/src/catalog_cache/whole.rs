//! Keeps reads from a copy that is not whole, which would answer as if the rest did not exist.

use dynaport_catalog::WriteOwner;
use dynaport_mql::{Code, Error};
use futures::FutureExt;

use super::{CatalogCache, CollectionMeta};
use crate::Result;
use crate::error::from_target;

impl CatalogCache {
    /// Must precede every read of items. It sends a request only until a copy has been found whole.
    pub async fn require_whole(&self, meta: &CollectionMeta) -> Result<()> {
        if meta.is_whole.initialized() {
            return Ok(());
        }
        let check = async || {
            let namespace = &meta.namespace;
            if matches!(self.snapshot().write_owner(namespace), WriteOwner::Target { .. })
                || !self.catalog.is_being_copied(namespace).await.map_err(from_target)?
            {
                return Ok(());
            }
            let message = format!("{namespace} cannot be read until its copy has finished");
            Err(Error::new(Code::IllegalOperation, message))
        };
        meta.is_whole.get_or_try_init(|| check().boxed()).await.copied()
    }
}
