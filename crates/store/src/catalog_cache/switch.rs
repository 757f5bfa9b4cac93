//! A gateway's part in the switch of a [re-key](crate::rekey): its writes wait, but not for long.

use std::sync::Arc;
use std::time::Duration;

use dynaport_catalog::RekeyStep;
use tokio::time::timeout;

use super::{CatalogCache, CollectionMeta, Decision, Snapshot};
use crate::Result;

impl CatalogCache {
    /// Returns once the collection has another definition. If that takes longer than `limit` it calls the switch off.
    /// Both are amendments of the same version, so only one of the two can be made.
    pub(super) async fn await_switch(&self, meta: &Arc<CollectionMeta>, limit: Duration) -> Result<()> {
        if timeout(limit, self.replacement_of(meta)).await.is_ok() {
            return Ok(());
        }
        let call_off = |snapshot: &Snapshot| {
            let mut definition = meta.definition.clone();
            definition.keying.step = Some(RekeyStep::Logging);
            Ok(if snapshot.has(meta) { Decision::redefine(definition, ()) } else { Decision::unchanged(()) })
        };
        self.amend(call_off).await
    }

    /// The collection as it is now, if it has moved to other tables since it had this definition.
    pub fn after_rekey(&self, meta: &CollectionMeta) -> Option<Arc<CollectionMeta>> {
        let (then, current) = (&meta.definition, self.snapshot().meta(&meta.namespace).ok()??);
        let has_moved = current.definition.incarnation == then.incarnation
            && current.definition.keying.since != then.keying.since;
        has_moved.then_some(current)
    }
}
