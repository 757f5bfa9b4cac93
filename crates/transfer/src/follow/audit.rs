//! Reads back what has changed, so that a verification stays good however long following goes on.
//!
//! The follower does this whenever it has caught up, which leaves a cut-over only the last few seconds.

use std::collections::HashSet;

use dynaport_mongo::{Changes, ClusterTime, Feed};

use super::follower::{Follower, changed_ids};
use super::state::selection_of;
use crate::Error;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Rechecked {
    pub documents: u64,
    /// Those that differed, and were written again. While the source changes, most had only not arrived yet.
    pub mended: u64,
}

impl Follower<'_> {
    /// Compares the documents of all the changes up to this moment that have not been checked.
    pub async fn recheck_through(&mut self, moment: ClusterTime, total: &mut Rechecked) -> Result<(), Error> {
        self.audit_feed().hurry_past(moment);
        while !self.recheck(total).await?.reach(moment) {}
        Ok(())
    }

    /// Compares the documents of the next batch of changes that have not been checked.
    pub async fn recheck(&mut self, total: &mut Rechecked) -> Result<Changes, Error> {
        let changes = self.unchecked().await?;
        for (namespace, mut ids) in changed_ids(&changes.events) {
            let Some(applier) = self.appliers.get(namespace) else { continue };
            let mut seen = HashSet::new();
            ids.retain(|id| seen.insert(applier.locator(id.as_value())));
            total.documents += ids.len() as u64;
            let mut differing: Vec<_> =
                self.live.examine(applier, ids).await?.into_iter().map(|(id, _)| id).collect();
            differing.dedup();
            total.mended += differing.len() as u64;
            self.mend(namespace, differing).await?;
        }
        if self.state.checked != changes.position {
            self.state.checked = changes.position.clone();
            self.save().await?;
        }
        Ok(changes)
    }

    fn audit_feed(&mut self) -> &mut Feed {
        let (replica, state) = (&self.live.replica, &self.state);
        self.audit.get_or_insert_with(|| replica.feed(&selection_of(state), &state.checked))
    }

    async fn unchecked(&mut self) -> Result<Changes, Error> {
        loop {
            match self.audit_feed().next().await {
                Err(dynaport_mongo::Error::HistoryLost(_)) if self.state.checked < self.state.applied => {}
                outcome => return Ok(outcome?),
            }
            self.live.context.observer.warn(
                "the oplog no longer tells what changed since the last verification, so another is needed",
            );
            for namespace in Vec::from_iter(self.appliers.keys().cloned()) {
                self.invalidate_verification(&namespace).await?;
            }
            (self.state.checked, self.audit) = (self.state.applied.clone(), None);
        }
    }
}
