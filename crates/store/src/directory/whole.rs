//! Keeps reads from a copy that is not whole, which would answer as if the rest did not exist.

use dynaport_dynamo::Custody;
use dynaport_mql::{Code, Error};
use futures::FutureExt;

use super::{Directory, Layout};
use crate::Result;
use crate::error::from_target;

impl Directory {
    /// Must precede every read of items. It sends a request only until a copy has been found whole.
    pub async fn require_whole(&self, layout: &Layout) -> Result<()> {
        if layout.is_whole.initialized() {
            return Ok(());
        }
        let check = async || {
            let namespace = &layout.namespace;
            if matches!(self.snapshot().custody(namespace), Custody::Target { .. })
                || !self.catalog.is_being_copied(namespace).await.map_err(from_target)?
            {
                return Ok(());
            }
            let message = format!("{namespace} cannot be read until its copy has finished");
            Err(Error::new(Code::IllegalOperation, message))
        };
        layout.is_whole.get_or_try_init(|| check().boxed()).await.copied()
    }
}
