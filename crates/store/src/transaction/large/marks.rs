//! What readers and writers do when they meet a mark.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use dynaport_catalog::log::{CommitState, Log};
use dynaport_dynamo::{Action, Consistency, Deadline, Dynamo, Outcome, Refusal};
use dynaport_layout::{Item, ItemKey, Mark};

use crate::Result;
use crate::catalog_cache::CatalogCache;
use crate::error::from_target;

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const MAX_PAUSE: Duration = Duration::from_millis(500);

/// A mark on one item.
#[derive(Clone, Debug)]
pub(crate) struct Lock {
    pub table: Arc<str>,
    pub key: ItemKey,
    pub mark: Mark,
}

impl Lock {
    /// The first mark that one of the refused actions has met.
    pub fn among(actions: &[Action], refusals: &[Refusal]) -> Option<Self> {
        refusals.iter().find_map(|refusal| {
            let (action, mark) = (&actions[refusal.action], Mark::on(refusal.found.as_ref()?)?);
            Some(Self { table: action.table().clone(), key: action.key().clone(), mark })
        })
    }

    /// Returns once the item no longer has the mark.
    pub async fn outwait(&self, catalog_cache: &CatalogCache) -> Result<()> {
        let dynamo = catalog_cache.dynamo.clone().showing_placeholders();
        let mut backoff = dynamo.random().backoff(FIRST_PAUSE, MAX_PAUSE);
        while let Some(CommitState::Pending | CommitState::Committed { .. }) =
            catalog_cache.target.log.commit_state(&self.mark).await.map_err(from_target)?
        {
            backoff.wait().await;
            let item = dynamo.get(&self.table, &self.key, Consistency::Strong).await.map_err(from_target)?;
            if item.as_ref().and_then(Mark::on).as_ref() != Some(&self.mark) {
                return Ok(());
            }
        }
        self.release(&dynamo).await
    }

    /// Leaves the key as it was before the mark. The transaction must have aborted, or have ended.
    pub async fn release(&self, dynamo: &Dynamo) -> Result<()> {
        let mut action = Action::delete(&self.table, self.key.clone(), self.mark.is_reserved());
        loop {
            let Outcome::Refused(mut refusals) =
                dynamo.apply_idempotent(action).await.map_err(from_target)?
            else {
                // No reader can tell.
                Deadline::note_unapplied();
                return Ok(());
            };
            let Some(item) =
                refusals.remove(0).found.filter(|item| Mark::on(item).as_ref() == Some(&self.mark))
            else {
                return Ok(());
            };
            action = Action::update(&self.table, self.key.clone(), self.mark.unlock(&item));
        }
    }
}

/// Makes items that were read with their placeholders into what is committed at their keys.
pub(crate) async fn see_through_marks(
    dynamo: &Dynamo,
    log: &Log,
    table: &str,
    items: &mut BTreeMap<ItemKey, Item>,
) -> Result<()> {
    let mut backoff = dynamo.random().backoff(FIRST_PAUSE, MAX_PAUSE);
    // The marks whose transactions are known to have ended before the items were last read.
    let mut ended = Vec::new();
    loop {
        let (mut states, mut outdated) = (BTreeMap::new(), Vec::new());
        for (key, mark) in items
            .iter()
            .filter_map(|(key, item)| Some((key, Mark::on(item)?)))
            .filter(|(_, mark)| !ended.contains(mark))
        {
            if !states.contains_key(&mark) {
                states.insert(mark.clone(), log.commit_state(&mark).await.map_err(from_target)?);
            }
            outdated.extend(
                matches!(states[&mark], None | Some(CommitState::Committed { .. })).then(|| key.clone()),
            );
        }
        if outdated.is_empty() {
            items.retain(|_, item| !Mark::is_placeholder(item));
            return Ok(());
        }
        if states.values().any(|state| matches!(state, Some(CommitState::Committed { .. }))) {
            backoff.wait().await;
        }
        ended.extend(states.into_iter().filter(|(_, state)| state.is_none()).map(|(mark, _)| mark));
        outdated.iter().for_each(|key| drop(items.remove(key)));
        items.extend(dynamo.get_all(table, &outdated).await.map_err(from_target)?);
    }
}
