//! Ends the large transactions whose owner has died, or has given up on them.
//!
//! One that is pending is aborted, and one that has committed is rolled forward. Every write is conditional on a mark,
//! so it does no harm if the owner is still at work.

use std::sync::Weak;
use std::time::Duration;

use dynaport_catalog::log::{CommitRecord, CommitState, Log};
use dynaport_dynamo::Consistency;
use dynaport_layout::Mark;
use dynaport_mql::raw::DocBuf;
use tokio::time::sleep;

use super::each;
use super::steps::StagedStep;
use crate::error::from_target;
use crate::exec::Reader;
use crate::store::Shared;
use crate::{Result, Store};

const LOOK_EVERY: Duration = Duration::from_secs(1);

pub(crate) async fn finish_interrupted(shared: Weak<Shared>) {
    loop {
        let fleet_pause = shared.upgrade().map(|store| store.catalog_cache.catalog.fleet_pause());
        sleep(LOOK_EVERY.max(2 * fleet_pause.unwrap_or_default())).await;
        let Some(store) = shared.upgrade().map(Store) else { return };
        if let Err(error) = store.finish_abandoned(false).await {
            tracing::warn!(
                "an interrupted transaction could not be finished, and will be tried again: {}",
                error.code.name()
            );
        }
    }
}

/// Makes the large transactions in a restored log name the restored tables, and forget the others. No store
/// may be open on them yet.
pub async fn rename_staged_tables(log: &Log, rename: impl Fn(&str) -> Option<String>) -> Result<()> {
    for mut record in log.commits().await.map_err(from_target)?.records {
        let steps = log.read_blob(&record.steps).await.map_err(from_target)?;
        let steps =
            Vec::from_iter(steps.iter().filter_map(|step| StagedStep(step.as_doc()).in_table(&rename)));
        record.steps = log.stage_steps(&mut steps.into_iter()).await.map_err(from_target)?;
        record.tables = record.tables.iter().filter_map(|table| rename(table)).collect();
        log.rewrite_commit(&record).await.map_err(from_target)?;
    }
    Ok(())
}

impl Store {
    /// Returns once the large transactions that had begun have ended, so that the tables can be read without a store.
    /// An open store finishes the interrupted ones by itself.
    pub async fn finish_transactions(&self) -> Result<()> {
        let mut awaited = self.finish_abandoned(true).await?;
        while !awaited.is_empty() {
            sleep(LOOK_EVERY / 4).await;
            let left = self.finish_abandoned(true).await?;
            awaited.retain(|mark| left.contains(mark));
        }
        Ok(())
    }

    /// Gives those that are left. Unless it `is_urgent`, only the store whose name comes first ends those of the dead.
    async fn finish_abandoned(&self, is_urgent: bool) -> Result<Vec<Mark>> {
        let catalog_cache = &self.0.catalog_cache;
        let may_write = catalog_cache.has_lease && self.0.dynamo.is_writable();
        if !catalog_cache.snapshot().metas().any(|meta| meta.definition.observed.has_large_commits)
            || !may_write && !is_urgent
        {
            return Ok(Vec::new());
        }
        let mut left = Vec::new();
        for record in catalog_cache.target.log.commits().await.map_err(from_target)?.records {
            let attending = catalog_cache.commit_gate.attend(&record.mark).filter(|_| may_write);
            let is_abandoned = attending.is_some()
                && (record.owner == catalog_cache.name || {
                    let leases = catalog_cache.catalog.leases();
                    !leases.has_gateway(&record.owner).await.map_err(from_target)?
                        && (is_urgent || catalog_cache.has_upkeep().await?)
                });
            match is_abandoned {
                true => Box::pin(self.finish(record)).await?,
                false => left.push(record.mark),
            }
        }
        Ok(left)
    }

    async fn finish(&self, mut record: CommitRecord) -> Result<()> {
        let log = &self.0.catalog_cache.target.log;
        let Some(state) = log.decide_commit(&record.mark).await.map_err(from_target)? else { return Ok(()) };
        record.state = state;
        let steps = match log.read_blob(&record.steps).await {
            // Otherwise its collections could never be read again. Whoever meets one of its marks removes it.
            Err(dynaport_catalog::Error::Record { .. }) if !self.0.catalog_cache.awaits_replication() => {
                tracing::error!(
                    "a large transaction on {} has lost its staged documents, and may be partly applied",
                    record.tables.join(", ")
                );
                Vec::new()
            }
            steps => steps.map_err(from_target)?,
        };
        each(steps.len(), |number| self.finish_step(&record, &steps[number])).await?;
        log.end_commit(&record).await.map_err(from_target)
    }

    async fn finish_step(&self, record: &CommitRecord, step: &DocBuf) -> Result<()> {
        let (step, dynamo) = (StagedStep(step.as_doc()), self.0.dynamo.clone().showing_placeholders());
        let lock = step.lock(&record.mark);
        let CommitState::Committed { time } = record.state else { return lock.release(&dynamo).await };
        let meta = self.0.catalog_cache.snapshot().with_table(&lock.table).cloned();
        let Some(meta) = meta.filter(|_| !step.is_entry()) else { return Ok(()) };
        let item = dynamo.get(&lock.table, &lock.key, Consistency::Strong).await.map_err(from_target)?;
        if item.as_ref().and_then(Mark::on).as_ref() != Some(&record.mark) {
            return Ok(());
        }
        let before = Reader::consistent(&self.0.dynamo, &meta)
            .row(item.filter(|item| !Mark::is_placeholder(item)))
            .await?;
        self.roll_forward(&record.mark, (&lock.table, before.as_ref()), step.after(), time).await
    }
}
