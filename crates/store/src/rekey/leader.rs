//! The one process that follows the collection's changes, mends what verifications find, and makes the switch.
//!
//! Gateways' writes come from the change log, which can prove that it has given them all, and which shuts out a dead
//! gateway's. The table's stream adds what no gateway logs: an SDK's writes, expiries, and requests from before the log.

use std::time::{Duration, UNIX_EPOCH};

use dynaport_catalog::log::{Position, RETENTION};
use dynaport_catalog::{
    Catalog, CatalogItem, Lease, Place, RekeyProgress, RekeyRound, RekeyStep, RekeySuspects, Shadow, share,
};
use dynaport_dynamo::{Error as TargetError, StreamReader, StreamRecord};
use dynaport_layout::{ItemKey, Observed, Revision};
use dynaport_mql::Namespace;
use tokio::time::{Instant, sleep, timeout};

use super::begin::declaring_as;
use super::mirror::{Keys, Mirror};
use super::passes::{VERIFICATION, parts};
use super::{POLL, Pair, RekeyError, Rekeyer, Result};
use crate::changes::Event;

const FENCE_WIDTH: usize = 16;
const SAVE_EVERY: Duration = Duration::from_secs(2);
/// One batch of changes has at most so many keys, and bytes of documents.
const BATCH_KEYS: usize = 2000;
const BATCH_BYTES: usize = 32 * 1024 * 1024;
/// An attempt at the switch holds writes up, so the next does not follow at once.
const RETRY_PAUSE: Duration = Duration::from_secs(1);
/// While changes are slow to apply, one in so many chances to switch is taken all the same.
const DELAYS_PER_ATTEMPT: u32 = 3;

struct Leader<'a> {
    rekeyer: &'a Rekeyer<'a>,
    /// Its writes are fenced.
    catalog: &'a Catalog,
    pair: Pair,
    mirror: Mirror,
    round: RekeyRound,
    saved: CatalogItem<RekeyRound>,
    stream: Option<StreamReader>,
    delays: u32,
}

impl Rekeyer<'_> {
    pub(super) async fn lead(
        &self,
        shadow: &Namespace,
        lease: &Lease,
        pause: &mut Option<Duration>,
    ) -> Result<()> {
        let scope = format!("{}leader ", super::scope(shadow));
        let catalog = self.catalog().raise_fence_over(&scope, FENCE_WIDTH, lease).await?;
        loop {
            if !matches!(self.pair(shadow).await?.role, Shadow::Filling { .. }) {
                return Ok(());
            }
            let outcome = async { Leader::join(self, &catalog, shadow).await?.follow().await };
            match Box::pin(outcome).await {
                Ok(waited) => *pause = Some(waited),
                Err(RekeyError::Superseded) => {}
                Err(RekeyError::Catalog(dynaport_catalog::Error::Dynamo(TargetError::StreamLost(_)))) => {
                    catalog.update::<RekeyRound>(shadow, |_| None).await?
                }
                Err(obstacle @ (RekeyError::Unfit(_) | RekeyError::Refused(_))) => {
                    // The application should not pay for a log that nobody reads.
                    catalog.update::<RekeyRound>(shadow, |_| None).await?;
                    return self.set_step(shadow, None).await.and(Err(obstacle));
                }
                Err(error) => return Err(error),
            }
        }
    }

    async fn set_step(&self, shadow: &Namespace, step: Option<RekeyStep>) -> Result<()> {
        self.change(shadow, |[mut live, shadow]| {
            if !matches!(shadow.as_shadow(), Some(Shadow::Filling { .. })) {
                return Err(RekeyError::Superseded);
            }
            live.keying.step = step;
            Ok([live, shadow])
        })
        .await
    }

    /// Gateways go on at once, if they have not done so by themselves.
    async fn call_switch_off(&self, shadow: &Namespace) -> Result<()> {
        self.change(shadow, |[mut live, shadow]| {
            live.keying.step = live.keying.step.and(Some(RekeyStep::Logging));
            Ok([live, shadow])
        })
        .await
    }

    /// Every write that ends after this is in the log or in the stream. A verification finds all the earlier ones.
    async fn begin_round(&self, pair: &Pair) -> Result<RekeyRound> {
        let (dynamo, table) = (&self.store.0.dynamo, &pair.live.tables.main);
        let began = dynamo.clock().now();
        let stream = match dynamo.start_stream(table).await {
            Err(error) if error.is_denied() && self.options.may_lack_stream => None,
            started => {
                started?;
                dynamo.stream_since(table, began).await?
            }
        };
        share::forget::<RekeyProgress>(self.catalog(), pair.name()).await?;
        self.set_step(pair.name(), Some(RekeyStep::Logging)).await?;
        let logging = self.pair(pair.name()).await?.live;
        self.observer.wait("waiting for the gateways");
        self.catalog().leases().await_gateways(logging.definition.version, None).await?;
        // A large transaction that committed before the log was on has no events.
        self.catalog_cache().drain_commits(&self.pair(pair.name()).await?.live).await?;
        self.observer.wait("");
        let since = self.catalog_cache().change_log.barrier().await?;
        Ok(RekeyRound {
            number: dynamo.random().u64() as u32,
            version: pair.shadow.definition.version,
            since,
            applied: (since, u64::MAX),
            stream,
            observed: pair.shadow.definition.observed.clone(),
        })
    }
}

impl<'a> Leader<'a> {
    /// Goes on with the last round if no change can have been missed since, and otherwise begins another.
    async fn join(rekeyer: &'a Rekeyer<'a>, catalog: &'a Catalog, shadow: &Namespace) -> Result<Self> {
        rekeyer.call_switch_off(shadow).await?;
        rekeyer
            .change(shadow, |[live, shadow]| match shadow.as_shadow() {
                Some(Shadow::Filling { is_return, .. }) => {
                    let shadow = declaring_as(&shadow, &live)?;
                    if let Some(index) = shadow.undeclared_key().filter(|_| !is_return) {
                        return Err(RekeyError::Refused(format!(
                            "the index {} that the new key rests on has been dropped; abort, and begin again",
                            index.name
                        )));
                    }
                    Ok([live, shadow])
                }
                _ => Err(RekeyError::Superseded),
            })
            .await?;
        let (pair, dynamo) = (rekeyer.pair(shadow).await?, &rekeyer.store.0.dynamo);
        let mut saved = catalog.read::<RekeyRound>(shadow).await?;
        let last = saved.value.clone().filter(|round| {
            round.version == pair.shadow.definition.version
                && pair.live.definition.keying.step.is_some()
                && dynamo.clock().since(UNIX_EPOCH + Duration::from_micros(round.applied.0))
                    < RETENTION.mul_f64(0.9)
        });
        let round = match last {
            Some(round) => round,
            None => {
                if !catalog.swap(&mut saved, None).await? {
                    return Err(RekeyError::Superseded);
                }
                rekeyer.begin_round(&pair).await?
            }
        };
        let stream =
            round.stream.clone().map(|position| dynamo.read_stream(&pair.live.tables.main, position));
        let mut leader = Self {
            rekeyer,
            catalog,
            mirror: Mirror::new(dynamo, &pair),
            pair,
            round,
            saved,
            stream,
            delays: 0,
        };
        leader.save().await.map(|()| leader)
    }

    /// Gives for how long writes waited at the switch.
    async fn follow(mut self) -> Result<Duration> {
        let (mut saved_at, mut next_attempt) = (Instant::now(), Instant::now());
        loop {
            let began = Instant::now();
            self.require_same(&self.rekeyer.pair(self.pair.name()).await?)?;
            // Before the suspects are read: a worker hands those in, and only then saves its progress.
            let verified = self.verified().await?;
            let is_idle =
                self.apply_log().await? & self.apply_stream().await? & self.apply_suspects().await?;
            if let Some(observed) = verified.filter(|_| Instant::now() >= next_attempt) {
                if let Some(waited) = Box::pin(self.try_switch(observed)).await? {
                    return Ok(waited);
                }
                next_attempt = Instant::now() + RETRY_PAUSE;
            }
            if saved_at.elapsed() >= SAVE_EVERY {
                self.save().await?;
                saved_at = Instant::now();
            }
            if is_idle {
                sleep(POLL.saturating_sub(began.elapsed())).await;
            }
        }
    }

    /// Fails unless the round still holds: changes have been logged throughout, and no index has come or gone.
    fn require_same(&self, now: &Pair) -> Result<()> {
        let (live, shadow) = (&now.live.definition, &now.shadow.definition);
        let is_same = shadow.version == self.round.version
            && live.keying.step.is_some()
            && live.plan.namespace == self.pair.live.namespace
            && shadow.declaring_as(live).is_ok_and(|now| now.plan == shadow.plan);
        if is_same { Ok(()) } else { Err(RekeyError::Superseded) }
    }

    async fn save(&mut self) -> Result<()> {
        self.round.stream = self.stream.as_ref().map(|reader| reader.position().clone());
        let is_saved = self.catalog.swap(&mut self.saved, Some(self.round.clone())).await?;
        if is_saved { Ok(()) } else { Err(RekeyError::Superseded) }
    }

    /// What the verification has observed, once it has ended.
    async fn verified(&self) -> Result<Option<Observed>> {
        let parts = parts(&self.pair, Some(self.round.number), &VERIFICATION);
        Ok(share::results::<RekeyProgress>(self.catalog, &parts).await?.map(|results| {
            let mut observed = self.pair.shadow.definition.observed.clone();
            results.iter().for_each(|part| observed.merge(&part.observed));
            observed
        }))
    }

    async fn apply(&mut self, keys: &mut Keys) -> Result<()> {
        let fence = self.catalog.fence().expect("the leader has raised it");
        Box::pin(self.mirror.apply(&std::mem::take(keys), fence, &mut self.round.observed)).await
    }

    /// Each of these three says whether it had little to do.
    async fn apply_log(&mut self) -> Result<bool> {
        let (time, writer) = self.round.applied;
        let (entries, reached) =
            self.rekeyer.catalog_cache().change_log.read(Position { time, writer }).await?;
        let (mut keys, mut bytes) = (Keys::new(), 0);
        for event in entries.iter().flat_map(|entry| &entry.events) {
            let (size, event) = (event.as_bytes().len(), Event(event.as_doc()));
            if event.namespace().as_ref() == Some(&self.pair.live.namespace) {
                [event.before(), event.after()]
                    .into_iter()
                    .flatten()
                    .for_each(|doc| self.mirror.locate(doc, &mut keys));
                bytes += size;
            }
            if keys.len() >= BATCH_KEYS || bytes >= BATCH_BYTES {
                self.apply(&mut keys).await?;
                bytes = 0;
            }
        }
        self.apply(&mut keys).await?;
        self.round.applied = (reached.time, reached.writer);
        Ok(entries.len() < 100)
    }

    async fn apply_stream(&mut self) -> Result<bool> {
        let Some(stream) = &mut self.stream else { return Ok(true) };
        let (records, mut keys) = (stream.next().await?, Keys::new());
        let is_idle = records.len() < 100;
        for record in records {
            if self.is_logged(&record) {
                continue;
            }
            for row in [record.before, record.after]
                .into_iter()
                .flatten()
                .flat_map(|item| self.mirror.old.preview(item))
            {
                self.mirror.locate(row.doc.as_doc(), &mut keys);
            }
            keys.insert((Place::Old, record.key));
            if keys.len() >= BATCH_KEYS {
                self.apply(&mut keys).await?;
            }
        }
        self.apply(&mut keys).await.map(|()| is_idle)
    }

    /// A logged write gives the item its time in the log.
    fn is_logged(&self, record: &StreamRecord) -> bool {
        let [before, after] = [&record.before, &record.after]
            .map(|item| item.as_ref().map_or(0, |item| Revision::of(item).version));
        // A write with checked entries has a time too, and may be from before the log by a clock that is ahead.
        let margin =
            if self.pair.live.write.indexes().iter().any(|index| index.is_checked) { u64::MAX } else { 0 };
        after != before && after > self.round.since.saturating_add(margin)
    }

    async fn apply_suspects(&mut self) -> Result<bool> {
        let mut records = self.catalog.list::<RekeySuspects>(&self.pair.scope()).await?;
        for records in records.chunks_mut(20) {
            let suspects =
                records.iter().flat_map(|record| record.value.clone()).flat_map(|suspects| suspects.0);
            let mut keys = Keys::from_iter(
                suspects.map(|(place, partition, sort)| (place, ItemKey { partition, sort })),
            );
            self.apply(&mut keys).await?;
            for record in records {
                self.rekeyer.catalog().swap(record, None).await?;
            }
        }
        Ok(records.is_empty())
    }

    /// Applies every change up to the present.
    async fn drain(&mut self) -> Result<()> {
        let now = Position::through(self.rekeyer.catalog_cache().change_log.barrier().await?);
        while self.round.applied < (now.time, now.writer) {
            self.apply_log().await?;
        }
        while !self.apply_stream().await? {}
        Ok(())
    }

    async fn has_large_commit(&self) -> Result<bool> {
        let records = self.rekeyer.catalog_cache().target.log.commits().await?.records;
        Ok(records
            .iter()
            .flat_map(|record| &record.tables)
            .any(|table| **table == *self.pair.live.tables.main))
    }

    /// `None` if it is not the moment.
    async fn try_switch(&mut self, observed: Observed) -> Result<Option<Duration>> {
        let (rekeyer, name) = (self.rekeyer, &self.pair.name().clone());
        let (limit, put_off) = (rekeyer.options.max_pause, |reason| rekeyer.observer.wait(reason));
        self.drain().await?;
        // A lost gateway's lease runs out here, while writes go on. The others now look at the catalog more often.
        rekeyer.catalog().publish().await?;
        let began = Instant::now();
        self.drain().await?;
        let now = rekeyer.pair(name).await?;
        self.require_same(&now)?;
        self.delays += 1;
        // With writes held, the last changes take less time. Gateways end an attempt that takes too long.
        if began.elapsed() > limit && !self.delays.is_multiple_of(DELAYS_PER_ATTEMPT) {
            put_off("changes take longer to apply than the longest pause");
            return Ok(None);
        } else if !now.live.definition.is_at_rest() || self.has_large_commit().await? {
            put_off("the switch waits for an index build or a large transaction");
            return Ok(None);
        }

        let (began, step) = (Instant::now(), Some(RekeyStep::Switching { millis: limit.as_millis() as u64 }));
        let pause = |[mut live, shadow]: [dynaport_catalog::Definition; 2]| {
            live.keying.step = if live == now.live.definition { step } else { live.keying.step };
            Ok([live, shadow])
        };
        rekeyer.change(name, pause).await?;
        let paused = Pair::of(&rekeyer.catalog_cache().snapshot(), name)?;
        if paused.live.definition.keying.step == step && Box::pin(self.switch(&paused, observed)).await? {
            rekeyer.resume_writes(&rekeyer.pair(name).await?).await?;
            return Ok(Some(began.elapsed()));
        }
        put_off("a gateway or a write was too slow for the switch, which will be tried again");
        rekeyer.call_switch_off(name).await.map(|()| None)
    }

    /// Says whether it was made.
    async fn switch(&mut self, paused: &Pair, mut observed: Observed) -> Result<bool> {
        let (rekeyer, version) = (self.rekeyer, paused.live.definition.version);
        self.require_same(paused)?;
        let acknowledged =
            timeout(rekeyer.options.max_pause, rekeyer.catalog().leases().await_gateways(version, None));
        if acknowledged.await.ok().transpose()?.is_none()
            || self.has_large_commit().await?
            || !paused.live.definition.is_at_rest()
        {
            return Ok(false);
        }
        self.drain().await?;
        observed.merge(&self.round.observed);
        let is_abandoned = matches!(paused.role, Shadow::Filling { is_return: true, .. });
        let retired = Shadow::Retired { at: rekeyer.store.host().clock.unix_seconds(), is_abandoned };
        let switch = |snapshot: &crate::catalog_cache::Snapshot| {
            let is_still = snapshot.has(&paused.live) && snapshot.has(&paused.shadow);
            let (live, next) = (&paused.live.definition, snapshot.contents.version + 1);
            Ok(Vec::from_iter(
                is_still
                    .then(|| live.switched(&paused.shadow.definition, observed.clone(), next, retired))
                    .into_iter()
                    .flatten(),
            ))
        };
        rekeyer.amend(switch).await?;
        Ok(matches!(
            Pair::of(&rekeyer.catalog_cache().snapshot(), paused.name())?.role,
            Shadow::Retired { .. }
        ))
    }
}
