//! Changing the catalog, safely beside other gateways that do the same.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use dynaport_catalog::{Amendment, Definition, Lifecycle, Phase, WriteOwner};
use dynaport_layout::{Generation, Table};
use dynaport_mql::{Code, Error, Namespace};
use futures::FutureExt;
use tokio::sync::{Mutex, OwnedMutexGuard};

use super::{CatalogCache, Snapshot};
use crate::Result;
use crate::ddl::set_aside;
use crate::error::from_target;
use crate::maintain::build::only_removes_entries;

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const MAX_PAUSE: Duration = Duration::from_secs(1);
/// How long a command waits for what it has dropped to be deleted.
const EMPTYING_WAIT: Duration = Duration::from_secs(1);

/// A command's reply, and what has to change in the catalog for it to be true.
pub(crate) struct Decision<T> {
    pub amendments: Vec<Amendment>,
    pub reply: T,
}

impl<T> Decision<T> {
    pub fn unchanged(reply: T) -> Self {
        Self { amendments: Vec::new(), reply }
    }

    pub fn redefine(definition: Definition, reply: T) -> Self {
        Self { amendments: vec![amendment(definition)], reply }
    }

    pub fn and(mut self, definition: Definition) -> Self {
        self.amendments.push(amendment(definition));
        self
    }

    pub fn without(mut self, namespace: &Namespace) -> Self {
        self.amendments.push(Amendment::Collection(namespace.clone(), None));
        self
    }
}

fn amendment(definition: Definition) -> Amendment {
    Amendment::Collection(definition.plan.namespace.clone(), Some(definition.into()))
}

/// No gateway could serve a collection whose plan does not compile, nor change it again.
fn require_sound(definition: &Definition) -> Result<()> {
    for plan in [Some(&definition.plan), definition.write_plan().as_ref()].into_iter().flatten() {
        Table::new(plan)
            .map_err(|cause| Error::new(Code::InvalidOptions, format!("cannot change {cause}")))?;
    }
    Ok(())
}

impl CatalogCache {
    /// Runs a command that changes these namespaces, and the work that follows from it. Creating tables and emptying
    /// large ones, or large indexes, go on in the background.
    ///
    /// `decide` sees them at rest. It is asked again whenever the catalog changes under it.
    pub async fn define<T>(
        &self,
        namespaces: &[&Namespace],
        decide: impl Fn(&Snapshot) -> Result<Decision<T>>,
    ) -> Result<T> {
        let mut in_order = namespaces.to_vec();
        in_order.sort();
        in_order.dedup();
        let mut turns = Vec::new();
        for namespace in in_order {
            self.free_name(namespace).boxed().await?;
            turns.push((namespace, self.turn(namespace).lock_owned().await));
        }
        self.refresh().await?;

        let reply = loop {
            for namespace in namespaces {
                // If an earlier command's build fails, that is not this command's failure.
                self.bring_to_rest(namespace).await?;
            }
            let decide_at_rest = |snapshot: &Snapshot| {
                let mut definitions =
                    namespaces.iter().filter_map(|namespace| snapshot.definition(namespace));
                if !definitions.all(|found| found.is_at_rest() && found.version <= self.settled.load(Relaxed))
                {
                    return Ok(Decision::unchanged(None));
                }
                let Decision { amendments, reply } = decide(snapshot)?;
                let has_changed = !amendments.is_empty();
                Ok(Decision { amendments, reply: Some((reply, has_changed)) })
            };
            match self.amend(decide_at_rest).await? {
                Some((reply, true)) => break reply,
                Some((reply, false)) => return Ok(reply),
                None => {}
            }
        };
        self.settle(self.snapshot().contents.version).await?;
        for (namespace, turn) in turns {
            let phase = || self.snapshot().definition(namespace).map(|found| found.phase().clone());
            while matches!(phase(), Some(Phase::Retiring { .. })) {
                self.advance(namespace).await?;
            }
            let latest = self.snapshot();
            if latest.meta(namespace).ok().flatten().is_some_and(|meta| only_removes_entries(&meta)) {
                // No gateway may still enforce the index.
                self.settle(latest.contents.version).await?;
            } else if !matches!(phase(), Some(Phase::Provisioning | Phase::Dropping)) {
                self.bring_to_rest(namespace).await?.map_or(Ok(()), Err)?;
                continue;
            }
            self.announce_drop(namespace).await?;
            self.spawn(self.clone().finish(namespace.clone(), turn));
            self.await_end_of(namespace, |phase| matches!(phase, Phase::Dropping | Phase::Clearing { .. }))
                .await;
        }
        Ok(reply)
    }

    /// Logs the event of a drop, which cannot wait for the tables to be emptied.
    async fn announce_drop(&self, namespace: &Namespace) -> Result<()> {
        let is_unannounced =
            |found: &Definition| *found.phase() == Phase::Dropping && !found.events.is_empty();
        while self.snapshot().definition(namespace).is_some_and(is_unannounced) {
            self.advance(namespace).await?;
        }
        Ok(())
    }

    /// False if the collection is still in such a phase when the wait is over.
    async fn await_end_of(&self, namespace: &Namespace, is_busy: fn(&Phase) -> bool) -> bool {
        let has_ended =
            |snapshot: &Snapshot| snapshot.definition(namespace).is_none_or(|found| !is_busy(found.phase()));
        let ended = self.lease_state.wait_for(|lease_state| has_ended(&lease_state.snapshot));
        tokio::time::timeout(EMPTYING_WAIT, ended).await.is_ok()
    }

    /// Takes a name from tables that are slow to empty. That goes on under a hidden one.
    async fn free_name(&self, namespace: &Namespace) -> Result<()> {
        if self.await_end_of(namespace, |phase| *phase == Phase::Dropping).await {
            return Ok(());
        }
        self.announce_drop(namespace).await?;
        let is_in_the_way = |found: &&Definition| *found.phase() == Phase::Dropping && !found.is_staging();
        let decide = |snapshot: &Snapshot| {
            let Some(dropped) = snapshot.definition(namespace).filter(is_in_the_way) else {
                return Ok(Decision::unchanged(()));
            };
            Ok(Decision::redefine(set_aside(dropped), ()).without(namespace))
        };
        self.amend(decide).await
    }

    /// Writes what `decide` makes of the latest catalog. This store becomes the worker on all of it.
    pub async fn amend<T>(&self, decide: impl Fn(&Snapshot) -> Result<Decision<T>>) -> Result<T> {
        let mut backoff = self.dynamo.random().backoff(FIRST_PAUSE, MAX_PAUSE);
        loop {
            let reading = self.reading.lock().await;
            let snapshot = self.snapshot();
            let Decision { mut amendments, reply } = decide(&snapshot)?;
            if amendments.is_empty() {
                return Ok(reply);
            }
            for amendment in &mut amendments {
                if let Amendment::Collection(namespace, _) | Amendment::View(namespace, _) = amendment {
                    self.require_write_owner(&snapshot, namespace)?;
                }
                if let Amendment::Collection(_, Some(definition)) = amendment {
                    require_sound(definition)?;
                    definition.worker.clone_from(&self.name);
                    if snapshot.contents.watches.is_empty() {
                        definition.events.clear();
                    }
                }
            }
            if let Some(amended) =
                self.catalog.amend(&snapshot.contents, amendments).await.map_err(from_target)?
            {
                self.install(amended);
                return Ok(reply);
            }
            drop(reading);
            backoff.wait().await;
            let _reading = self.reading.lock().await;
            self.install(self.catalog.contents_after(&self.snapshot().contents).await.map_err(from_target)?);
        }
    }

    /// Waits until no gateway, this one included, acts on a version before this one.
    pub async fn settle(&self, version: u64) -> Result<()> {
        if version <= self.settled.load(Relaxed) {
            return Ok(());
        }
        let retired = self.lease_state.borrow().retired.clone();
        // A void permit admits no more requests, and its holder may be the caller, mending a late write.
        for (_, meta) in retired
            .iter()
            .filter(|(last_version, meta)| *last_version < version && !meta.permits.are_void.load(SeqCst))
        {
            meta.permits.out.closed().await;
        }
        self.catalog.leases().await_gateways(version, Some(&self.name)).await.map_err(from_target)?;
        self.settled.fetch_max(version, Relaxed);
        Ok(())
    }

    pub fn require_write_owner(&self, snapshot: &Snapshot, namespace: &Namespace) -> Result<()> {
        let lifecycle = snapshot.definition(namespace).map(|found| &found.lifecycle);
        let reason = match snapshot.write_owner(namespace) {
            _ if matches!(lifecycle, Some(Lifecycle::AwaitingLateBatches { .. })) => {
                "a stalled worker of its copy could still overwrite a write; `dynaport status` says until when"
            }
            WriteOwner::Target { .. } if self.has_lease => return Ok(()),
            WriteOwner::Target { .. } => "this store, or its AWS credentials, may only read",
            WriteOwner::Copying => "it is being copied; it takes writes once `dynaport copy` has finished",
            WriteOwner::Following => "it follows MongoDB; it takes writes after `dynaport cutover`",
        };
        Err(Error::new(Code::IllegalOperation, format!("{namespace} is read-only, because {reason}")))
    }

    /// Waits until a new collection takes writes, but not for any work on it after that.
    pub async fn await_opening(&self, namespace: &Namespace) -> Result<()> {
        let is_opening =
            |snapshot: &Snapshot| snapshot.definition(namespace).is_some_and(Definition::is_opening);
        let opened = self.lease_state.wait_for(|lease_state| !is_opening(&lease_state.snapshot));
        let turn = tokio::select! {
            biased;
            _ = opened => None,
            turn = self.turn(namespace).lock_owned() => Some(turn),
        };
        while turn.is_some() && is_opening(&self.snapshot()) {
            self.advance(namespace).await?;
        }
        Ok(())
    }

    /// Takes up work that no command of this store is attending to: a dead gateway's, or a cancelled command's. It
    /// also builds counters, and opens the copies whose late batches can no longer land.
    pub(super) fn adopt_unfinished(&self) {
        let snapshot = self.snapshot();
        for (namespace, definition) in &snapshot.contents.collections {
            if (!definition.is_at_rest() || definition.awaits_counting())
                && (definition.worker == self.name || self.catalog.is_volunteer())
                && self.dynamo.is_writable()
                && self.require_write_owner(&snapshot, namespace).is_ok()
                && let Ok(turn) = self.turn(namespace).try_lock_owned()
            {
                self.spawn(self.clone().finish(namespace.clone(), turn));
            } else if definition.lifecycle.has_waited_enough(self.dynamo.clock().unix_seconds())
                && self.has_lease
                && self.dynamo.is_writable()
                && let Ok(turn) = self.turn(namespace).try_lock_owned()
            {
                self.spawn(self.clone().end_wait(namespace.clone(), turn));
            }
        }
    }

    /// For a collection at rest: has its counters built, unless they are or cannot be.
    pub fn begin_counting(&self, definition: Definition) -> Decision<()> {
        if !definition.awaits_counting() {
            return Decision::unchanged(());
        }
        let generation = Generation::new(self.dynamo.random().u64() as u32).unwrap_or(Generation::MIN);
        Decision::redefine(definition.start_counting(generation), ())
    }

    async fn end_wait(self, namespace: Namespace, _turn: OwnedMutexGuard<()>) {
        let now = self.dynamo.clock().unix_seconds();
        let end_wait = |lifecycle: &mut Lifecycle| lifecycle.end_wait(now);
        if let Err(error) = self.catalog.transition([&namespace], end_wait).await {
            tracing::warn!("{namespace} could not be opened to writes: {error}");
        }
    }

    async fn finish(self, namespace: Namespace, _turn: OwnedMutexGuard<()>) {
        let begin = |snapshot: &Snapshot| {
            let at_rest = snapshot.definition(&namespace).filter(|found| found.is_at_rest());
            Ok(at_rest.map_or(Decision::unchanged(()), |found| self.begin_counting(found.clone())))
        };
        let finish = async {
            self.amend(begin).await?;
            self.bring_to_rest(&namespace).await
        };
        if let Ok(Some(error)) | Err(error) = finish.await {
            // The message may quote a duplicate value.
            tracing::warn!("{namespace}: an interrupted change could not be finished: {}", error.code.name());
        }
    }

    /// Keeps this store's own commands from competing. Correctness rests on the catalog's compare-and-swap, not on this.
    fn turn(&self, namespace: &Namespace) -> Arc<Mutex<()>> {
        let mut turns = self.turns.lock().expect("no holder panics");
        turns.retain(|_, turn| turn.strong_count() > 0);
        let turn = turns.get(namespace).and_then(std::sync::Weak::upgrade).unwrap_or_default();
        turns.insert(namespace.clone(), Arc::downgrade(&turn));
        turn
    }
}
