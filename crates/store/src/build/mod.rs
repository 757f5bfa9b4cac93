//! Takes a collection from phase to phase, until it is at rest.
//!
//! Any gateway can do any phase's work, from its beginning. Every write of that work holds a permit for
//! the phase, and the next phase waits for those, so a worker that was given up for dead harms nothing.

mod backfill;

use std::sync::Arc;
use std::time::Duration;

use dynaport_dynamo::{Definition, Phase, Segment, Write};
use dynaport_layout::plan::{CollectionPlan, IndexPlan, Storage};
use dynaport_layout::{ItemKey, Table, side};
use dynaport_mql::{Error, Namespace};
use futures::{StreamExt, TryStreamExt, stream};

use crate::Result;
use crate::directory::{Decision, Directory, Layout};
use crate::error::from_target;

/// How often to look whether another gateway has finished.
const WATCH: Duration = Duration::from_millis(100);

const BATCH_WRITES: usize = 25;
const WRITES_AT_ONCE: usize = 16;

/// Why a phase's work stopped short.
enum Stop {
    /// The collection has moved on without this worker.
    Superseded,
    /// The documents do not allow the index.
    Impossible(Error),
    /// It may go better another time.
    Failed(Error),
}

impl From<dynaport_dynamo::Error> for Stop {
    fn from(error: dynaport_dynamo::Error) -> Self {
        Self::Failed(from_target(error))
    }
}

impl Directory {
    /// Gives the reason if a build had to be rolled back on the way.
    pub async fn bring_to_rest(&self, namespace: &Namespace) -> Result<Option<Error>> {
        let mut failure = None;
        while let Some(definition) = self.snapshot().definition(namespace) {
            if definition.is_at_rest() {
                self.settle(definition.state.version).await?;
                break;
            }
            failure = self.advance(namespace).await?.or(failure);
        }
        Ok(failure)
    }

    /// Does one phase's work, or waits a moment for the gateway that does.
    pub async fn advance(&self, namespace: &Namespace) -> Result<Option<Error>> {
        let Some(layout) =
            self.snapshot().layout(namespace)?.filter(|layout| !layout.definition.is_at_rest())
        else {
            return Ok(None);
        };
        let Definition { plan, state } = &layout.definition;
        if state.worker != self.name {
            if self.catalog.gateways().await.map_err(from_target)?.contains_key(&state.worker) {
                tokio::time::sleep(WATCH).await;
                self.refresh().await?;
            } else {
                self.replace(&layout, layout.definition.clone()).await?;
            }
            return Ok(None);
        }
        self.require_custody(&self.snapshot(), namespace)?;
        self.settle(state.version).await?;

        let mut next = layout.definition.clone();
        let mut failure = None;
        next.state.phase = match (self.work(&layout).await, &state.phase) {
            (Err(Stop::Superseded), _) => return Ok(None),
            (Err(Stop::Impossible(error)), Phase::Building { indexes }) => {
                failure = Some(error);
                Phase::Clearing { indexes: indexes.clone() }
            }
            (Err(Stop::Impossible(error) | Stop::Failed(error)), _) => return Err(error),
            (Ok(()), Phase::Announcing { indexes }) => Phase::Building { indexes: indexes.clone() },
            (Ok(()), Phase::Building { indexes }) => {
                next.plan = CollectionPlan { indexes: indexes.clone(), ..plan.clone() };
                Phase::Open
            }
            (Ok(()), Phase::Retiring { indexes }) => Phase::Clearing { indexes: indexes.clone() },
            (Ok(()), Phase::Dropping) => Phase::Dropped,
            (Ok(()), _) => Phase::Open,
        };
        self.replace(&layout, next).await.map(|()| failure)
    }

    async fn work(&self, layout: &Arc<Layout>) -> Result<(), Stop> {
        let tables = &layout.tables;
        match &layout.definition.state.phase {
            Phase::Building { .. } => {
                let added = entries_beyond(&layout.write.plan().indexes, &layout.read.plan().indexes);
                if !added.is_empty() {
                    // DynamoDB's TTL deletes an item and nothing else.
                    let stop = self.dynamo.stop_expiry(&tables.main).await;
                    stop.map_err(|error| Stop::Impossible(from_target(error)))?;
                }
                if !added.is_empty() || !expires_alike(&layout.write, &layout.read) {
                    backfill::run(self, layout, &added).await?;
                }
            }
            Phase::Clearing { indexes } => {
                let removed = entries_beyond(indexes, &layout.write.plan().indexes);
                if !removed.is_empty() {
                    let is_removed =
                        |key: &ItemKey| removed.iter().any(|index| side::is_entry_of(key, index));
                    self.delete_where(layout, &tables.side, is_removed).await?;
                }
                let former =
                    Table::new(&CollectionPlan { indexes: indexes.clone(), ..layout.write.plan().clone() });
                if !former.is_ok_and(|former| expires_alike(&former, &layout.write)) {
                    backfill::run(self, layout, &[]).await?;
                }
            }
            Phase::Dropping => {
                let empty = |table| self.delete_where(layout, table, |_| true);
                tokio::try_join!(empty(&tables.main), empty(&tables.side))?;
            }
            Phase::Opening
            | Phase::Announcing { .. }
            | Phase::Retiring { .. }
            | Phase::Open
            | Phase::Dropped => {}
        }
        Ok(())
    }

    async fn delete_where(
        &self,
        layout: &Arc<Layout>,
        table: &Arc<str>,
        is_doomed: impl Fn(&ItemKey) -> bool,
    ) -> Result<(), Stop> {
        let mut pages = self.dynamo.scan_keys(table, Segment::WHOLE);
        while let Some(page) = pages.try_next().await? {
            let doomed = page.iter().filter_map(ItemKey::of).filter(&is_doomed);
            let mut deletes: Vec<_> = doomed.map(|key| Write::delete(table, key)).collect();
            // Neighbours in a scan share a partition.
            fastrand::shuffle(&mut deletes);
            let batches = stream::iter(deletes).chunks(BATCH_WRITES).map(Ok);
            let delete =
                |batch: Vec<Write>| async move { self.fenced(layout, self.dynamo.write_all(&batch)).await };
            batches.try_for_each_concurrent(WRITES_AT_ONCE, delete).await?;
        }
        Ok(())
    }

    /// Makes a write only while the collection is in this layout's phase.
    async fn fenced<T>(
        &self,
        layout: &Arc<Layout>,
        write: impl Future<Output = Result<T, dynaport_dynamo::Error>>,
    ) -> Result<T, Stop> {
        let permit = self.permit_for(layout).await.map_err(Stop::Failed)?.ok_or(Stop::Superseded)?;
        Ok(permit.cover(write).await.map_err(Stop::Failed)??)
    }

    /// Writes the next definition, unless the layout's own has been replaced meanwhile.
    async fn replace(&self, layout: &Arc<Layout>, next: Definition) -> Result<()> {
        self.amend(|snapshot| {
            Ok(if snapshot.has(layout) {
                Decision::redefine(next.clone(), ())
            } else {
                Decision::unchanged(())
            })
        })
        .await
    }
}

/// The names of the indexes that keep entries in one list, and do not in the other.
fn entries_beyond(indexes: &[IndexPlan], others: &[IndexPlan]) -> Vec<String> {
    let with_entries = |indexes: &[IndexPlan]| -> Vec<String> {
        indexes
            .iter()
            .filter(|index| index.storage == Storage::Entries)
            .map(|index| index.name.clone())
            .collect()
    };
    let (mut beyond, others) = (with_entries(indexes), with_entries(others));
    beyond.retain(|name| !others.contains(name));
    beyond
}

fn expires_alike(a: &Table, b: &Table) -> bool {
    let [a, b] = [a, b].map(|table| {
        table.indexes().iter().map(|index| &index.spec).filter(|spec| spec.expire_after_seconds.is_some())
    });
    a.eq(b)
}
