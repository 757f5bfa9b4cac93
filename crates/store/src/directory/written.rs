//! Tells `verify --repair` that a copy is no longer only a copy.

use dynaport_dynamo::Custody;

use super::{Directory, Layout};
use crate::Result;
use crate::error::from_target;

impl Directory {
    /// Must precede every write. It sends one request for each layout, and none after a cut-over.
    pub(super) async fn note_written(&self, layout: &Layout) -> Result<()> {
        let note = async || {
            let custody = self.snapshot().contents.custody.get(&layout.namespace).copied();
            if custody == Some(Custody::Target { cut_over: false }) && !layout.definition.state.is_created {
                self.catalog.note_written(&layout.namespace).await.map_err(from_target)?;
            }
            Ok(())
        };
        layout.is_noted_as_written.get_or_try_init(|| Box::pin(note())).await.copied()
    }
}
