//! One attempt at a commit: with its events, in one request or as a large transaction, and past what blocks it.

use dynaport_catalog::log::{RedoStep, TransactionKey};
use dynaport_dynamo::Action;
use dynaport_mql::raw::DocBuf;

use super::capped::{self, Head};
use super::commit::{Commit, Edit, Precondition, Terms};
use super::send::{Attempt, CommitOutcome, Obstacle};
use crate::catalog_cache::Permit;
use crate::error::from_target;
use crate::{Result, Store, Trace};

/// All that is to be applied together.
#[derive(Clone, Copy, Default)]
pub(crate) struct CommitRequest<'a> {
    pub edits: &'a [Edit],
    /// For the change log. Empty unless one of the collections is watched.
    pub events: &'a [DocBuf],
    /// Whether it is a client's transaction, which gives way to others, and whose outcome must be known.
    pub is_transaction: bool,
    /// Set if other gateways may be asked for that outcome.
    pub transaction: Option<TransactionKey>,
    /// For an insert into a capped collection: its head as it was read.
    pub capped_head: Option<&'a Head>,
    pub trace: Option<&'a Trace>,
}

impl Store {
    /// `None` if nothing was written, and the edits are to be made again under new permits.
    pub(crate) async fn attempt(
        &self,
        permits: Vec<Permit>,
        request: CommitRequest<'_>,
    ) -> Result<Option<CommitOutcome>> {
        let mut attempt = match request.edits.len() {
            ..=Action::MAX_TRANSACT_ITEMS => self.send_whole(&permits, request).await?,
            _ => Attempt::Blocked(Obstacle::TooLarge),
        };
        // A large transaction drops the permits once it has committed. Whatever an obstacle waits for may wait for them.
        match attempt {
            Attempt::Blocked(Obstacle::TooLarge) => {
                attempt = Box::pin(self.commit_large(permits, request)).await?
            }
            _ => drop(permits),
        }
        match attempt {
            Attempt::Done(outcome) => Ok(Some(outcome)),
            Attempt::Blocked(obstacle) => Box::pin(self.overcome(obstacle)).await.map(|()| None),
        }
    }

    pub(crate) async fn overcome(&self, obstacle: Obstacle) -> Result<()> {
        let catalog_cache = &self.0.catalog_cache;
        match obstacle {
            Obstacle::News(all) => {
                for (namespace, news) in &all {
                    catalog_cache.observe(namespace, news).await?;
                }
                Ok(())
            }
            Obstacle::Lock(lock) => lock.outwait(catalog_cache).await,
            Obstacle::Overtaken | Obstacle::Fenced | Obstacle::TooLarge => Ok(()),
        }
    }

    async fn send_whole(&self, permits: &[Permit], request: CommitRequest<'_>) -> Result<Attempt> {
        if request.events.is_empty() {
            return self.send_with(permits, request, None, |_| {}).await;
        }
        Box::pin(self.send_logged(permits, request)).await
    }

    async fn send_logged(&self, permits: &[Permit], request: CommitRequest<'_>) -> Result<Attempt> {
        let (log, change_log) = (&self.0.catalog_cache.target.log, &self.0.catalog_cache.change_log);
        let payload = log.pack_events(request.events).await.map_err(from_target)?;
        self.observe_versions(request.edits);
        let mut ticket = change_log.ticket().await?;
        let (fence, time) = (ticket.fence, ticket.time);
        let add_entry = |commit: &mut Commit| {
            let claims = commit
                .claims()
                .map(|claim| log.require_freed_before(claim.table(request.edits), &claim.key, time));
            for check in Vec::from_iter(claims) {
                commit.push(check, Precondition::FreedEarlier);
            }
            for (table, key) in std::mem::take(&mut commit.freed) {
                commit.push(log.note_freed(&table, &key, time), Precondition::None);
            }
            log.append(fence, time, &payload)
                .into_iter()
                .for_each(|action| commit.push(action, Precondition::Fence));
        };
        let attempt = ticket.deadline.within(self.send_with(permits, request, Some(time), add_entry)).await?;
        match attempt {
            Attempt::Done(CommitOutcome::Applied) => {
                ticket.is_applied = true;
                request.trace.iter().for_each(|trace| trace.note_commit(time));
            }
            Attempt::Blocked(Obstacle::Fenced) => change_log.note_fenced(fence),
            _ => {}
        }
        Ok(attempt)
    }

    /// Makes the next time in the change log later than those of the documents that are replaced.
    pub(crate) fn observe_versions(&self, edits: &[Edit]) {
        edits
            .iter()
            .flat_map(|edit| &edit.before)
            .for_each(|row| self.host().observe_micros(row.revision.version));
    }

    async fn send_with(
        &self,
        permits: &[Permit],
        request: CommitRequest<'_>,
        time: Option<u64>,
        add_entry: impl FnOnce(&mut Commit),
    ) -> Result<Attempt> {
        let edits = request.edits;
        let mut commit = Commit::on_terms(edits, &self.host().random, Terms { time, mark: None })?;
        if !commit.news.is_empty() {
            return Ok(Attempt::Blocked(Obstacle::News(commit.news)));
        }
        commit.needs_token = request.is_transaction;
        capped::keep_order(&mut commit, edits, request.capped_head)?;
        if request.is_transaction || request.transaction.is_some() || moves_an_item(edits, &commit) {
            Box::pin(self.record(&mut commit, request)).await?;
        }
        add_entry(&mut commit);
        let revision = commit.new_parts.is_empty().then(|| commit.revision_after(0).clone());
        let attempt = self.committer().commit(&Vec::from_iter(permits), edits, commit).await?;
        if let (Attempt::Done(CommitOutcome::Applied), Some(revision), [edit @ Edit { after: Some(doc), .. }]) =
            (&attempt, revision, edits)
            && let Some(key) = edit.key_after()?
        {
            self.0.shape_cache.note(&edit.meta, key, doc.clone(), revision, true);
        }
        Ok(attempt)
    }

    /// Adds the outcome that other gateways may ask for, and what a restore needs to make the commit whole.
    async fn record(&self, commit: &mut Commit, request: CommitRequest<'_>) -> Result<()> {
        let (log, steps) = (&self.0.catalog_cache.target.log, redo_steps(request.edits, commit));
        // One item is restored whole or not at all.
        let redo = match steps.len() > 1 && log.is_prepared() {
            true => Some(log.pack_redo(&steps).await.map_err(from_target)?),
            false => None,
        };
        match (request.transaction, redo) {
            (Some(key), redo) => commit.push(log.record_commit(key, redo.as_ref()), Precondition::Undecided),
            (None, Some(redo)) => commit.push(log.record_redo(&redo), Precondition::None),
            (None, None) => {}
        }
        Ok(())
    }
}

fn moves_an_item(edits: &[Edit], commit: &Commit) -> bool {
    let is_deleted = |edit: &Edit, key| {
        let mut actions = commit.actions.iter().filter(|action| matches!(action.replacement(), Some(None)));
        actions.any(|action| action.key() == key && *action.table() == edit.meta.tables.main)
    };
    edits.iter().any(|edit| {
        edit.after.is_some() && edit.before.as_ref().is_some_and(|row| is_deleted(edit, &row.key))
    })
}

/// The commit's writes to documents' items. A restore gets their entries from those.
fn redo_steps(edits: &[Edit], commit: &Commit) -> Vec<RedoStep> {
    let step = |action: &Action| {
        let mut of_table = edits.iter().filter(|edit| edit.meta.tables.main == *action.table()).peekable();
        of_table.peek()?;
        let before = of_table.filter_map(|edit| edit.before.as_ref()).find(|row| row.key == *action.key());
        Some(RedoStep {
            table: action.table().to_string(),
            key: action.key().clone(),
            before: before.map(|row| (row.revision.last_write().into(), row.revision.stamp)),
            after: action.replacement()?.cloned(),
        })
    };
    commit.actions.iter().filter_map(step).collect()
}
