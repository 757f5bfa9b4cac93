//! Parts that a killed or failed writer left behind.
//!
//! A part's id begins with the time at which it was made, and its writer gives up ten minutes later. So
//! once a part is older than that, an item that does not point to it never will.

use std::sync::Arc;

use dynaport_dynamo::{Consistency, Segment, Write};
use dynaport_layout::ItemKey;
use dynaport_layout::side::{self, Overflow};
use futures::TryStreamExt;

use super::since_1970;
use crate::directory::Layout;
use crate::error::from_target;
use crate::{Result, Store};

/// A writer's ten minutes, and ample room for its retries and its clock.
const LEAST_AGE_SECONDS: u64 = 3600;

impl Store {
    /// Deletes the parts of large documents that nothing has pointed to for an hour since they were
    /// written, and says how many. An open store does this by itself once a day.
    pub async fn remove_orphans(&self) -> Result<u64> {
        let snapshot = self.0.directory.trusted_snapshot().await?;
        let mut outcomes = Vec::new();
        for layout in self.writable_layouts(&snapshot) {
            outcomes.push(self.remove_orphans_of(&layout).await);
        }
        outcomes.into_iter().sum()
    }

    async fn remove_orphans_of(&self, layout: &Arc<Layout>) -> Result<u64> {
        let (dynamo, tables) = (&self.0.dynamo, &layout.tables);
        let latest = since_1970().as_secs().saturating_sub(LEAST_AGE_SECONDS);
        let mut removed = 0;
        let mut pages = dynamo.scan(&tables.side, Segment::WHOLE);
        while let Some(page) = pages.try_next().await.map_err(from_target)? {
            for part in &page {
                let Some((key, owner)) = ItemKey::of(part).zip(side::owner(part)) else { continue };
                if side::made_at(&key).is_none_or(|seconds| seconds > latest) {
                    continue;
                }
                let item =
                    dynamo.get(&tables.main, &owner, Consistency::Strong).await.map_err(from_target)?;
                let is_orphan = match item.as_ref().map(Overflow::of) {
                    None | Some(Ok(None)) => true,
                    Some(Ok(Some(overflow))) => overflow.keys().all(|kept| kept != key),
                    // Its parts may be all that is left of a damaged item's document.
                    Some(Err(_)) => false,
                };
                if is_orphan {
                    dynamo.write_all([&Write::delete(&tables.side, key)]).await.map_err(from_target)?;
                    removed += 1;
                }
            }
        }
        Ok(removed)
    }
}
