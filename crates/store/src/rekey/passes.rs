//! The passes over whole tables, which workers share by segment: the copy, and the three of a verification.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use dynaport_catalog::share::{ClaimedPart, PartId, SharedJob};
use dynaport_catalog::{CatalogItem, Lease, Place, RekeyProgress, RekeyRound, RekeySuspects, WriteFence};
use dynaport_dynamo::{ScanPosition, Write};
use dynaport_layout::{Item, ItemKey, Observed, names};
use dynaport_mql::Namespace;
use futures::future::try_join_all;
use tokio::time::{Instant, sleep, sleep_until};

use super::mirror::{Keys, Mirror, Wanted, is_stored, old_row};
use super::{POLL, Pair, RekeyError, Rekeyer, Result};

/// How many segments a worker takes at a time, and how many transactions each has in flight.
const SEGMENT_CONCURRENCY: usize = 4;
const FENCE_WIDTH: usize = 4;
const PAGE_ITEMS: u32 = 1000;
/// A document with parts can have 16 MB, so few of those are in memory at once.
const LARGE_DOCUMENTS: usize = 4;
/// So many of the longest keys fit in a record.
const SUSPECTS_PER_RECORD: usize = 50;
/// More than a job has.
const PARTS_PER_ROUND: usize = 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Pass {
    Copy,
    /// Whether each document of the old table is in the new ones, with its entries and parts.
    Documents,
    /// Whether each item of the new table is such a document.
    Items,
    /// Whether each entry and part belongs to one.
    Side,
}

pub(super) const VERIFICATION: [Pass; 3] = [Pass::Documents, Pass::Items, Pass::Side];

/// One worker's share of a job.
struct Worker<'a> {
    rekeyer: &'a Rekeyer<'a>,
    pair: &'a Pair,
    /// Unset for the copy.
    round: Option<u32>,
    mirror: Mirror,
    rate: Option<NonZeroU32>,
    workers: AtomicUsize,
    /// The time up to which its share of the rate is spent.
    spent_until: Mutex<Instant>,
}

/// The parts of the copy, or of a round of verification.
pub(super) fn parts(pair: &Pair, round: Option<u32>, passes: &[Pass]) -> Vec<PartId> {
    let first = round.map_or(0, |round| (round as usize + 1) * PARTS_PER_ROUND);
    let numbers = first..first + passes.len() * usize::from(pair.segments());
    numbers.map(|number| PartId { namespace: pair.name().clone(), number }).collect()
}

impl Rekeyer<'_> {
    /// Returns once every part is done, by whichever worker.
    pub(super) async fn share(&self, pair: &Pair, round: Option<u32>, passes: &[Pass]) -> Result<()> {
        let job = SharedJob::<RekeyProgress>::join(self.catalog(), parts(pair, round, passes)).await?;
        let worker = Worker {
            rekeyer: self,
            pair,
            round,
            mirror: Mirror::new(&self.store.0.dynamo, pair),
            rate: if round.is_some() { self.options.compared_items } else { self.options.write_units },
            workers: AtomicUsize::new(1),
            spent_until: Instant::now().into(),
        };
        let work = (0..SEGMENT_CONCURRENCY).map(|_| worker.take_parts(&job, passes));
        let work = try_join_all(Vec::from_iter(work));
        let watch = async {
            let mut pause = POLL / 8;
            while let (status, _) = job.poll().await?
                && !status.is_finished()
            {
                worker.workers.store(status.busy_workers.max(1), Relaxed);
                sleep(pause).await;
                pause = (pause + POLL / 8).min(5 * POLL);
            }
            Ok(())
        };
        job.lease()
            .run(async {
                tokio::select! {
                    finished = watch => finished,
                    failed = work => failed.map(drop),
                }
            })
            .await
    }

    /// Takes part in each round that the leader begins. It returns only with an error.
    pub(super) async fn verify_each_round(&self, shadow: &Namespace) -> Result<()> {
        let mut verified = None;
        loop {
            let round = self.catalog().get::<RekeyRound>(shadow).await?;
            let Some(round) = round.filter(|round| verified != Some(round.number)) else {
                sleep(POLL).await;
                continue;
            };
            let pair = self.pair(shadow).await?;
            if pair.shadow.definition.version == round.version {
                match self.share(&pair, Some(round.number), &VERIFICATION).await {
                    Ok(()) | Err(RekeyError::Superseded) => {}
                    Err(error) => return Err(error),
                }
            }
            verified = Some(round.number);
        }
    }
}

impl Worker<'_> {
    /// It returns only with an error.
    async fn take_parts(&self, job: &SharedJob<RekeyProgress>, passes: &[Pass]) -> Result<()> {
        let segments = usize::from(self.pair.segments());
        loop {
            match job.claim().await? {
                Some(part) => self.scan(passes[part.part / segments], part, job.lease()).await?,
                None => sleep(POLL / 8).await,
            }
        }
    }

    async fn scan(&self, pass: Pass, mut part: ClaimedPart<RekeyProgress>, lease: &Lease) -> Result<()> {
        let (Pair { live, shadow, .. }, segments) = (self.pair, self.pair.segments());
        let mut fence = None;
        if pass == Pass::Copy {
            let scope = format!("{}{} ", self.pair.scope(), part.part);
            fence =
                self.rekeyer.catalog().raise_fence_over(&scope, FENCE_WIDTH, lease).await?.fence().cloned();
        }
        let table = match pass {
            Pass::Copy | Pass::Documents => &live.tables.main,
            Pass::Items => &shadow.tables.main,
            Pass::Side => &shadow.tables.side,
        };
        let mut progress = part.progress().clone();
        let start = ScanPosition::starts(segments).swap_remove(part.part % usize::from(segments));
        let (mut next, mut observed) =
            (progress.position.take().or(Some(start)), shadow.definition.observed.clone());
        observed.merge(&progress.observed);
        let limit = self.rate.map_or(PAGE_ITEMS, |rate| rate.get() / 8).clamp(1, PAGE_ITEMS) as u16;
        while let Some(position) = next {
            self.require_current().await?;
            let (mut page, after) = self.mirror.dynamo.scan_from(table, &position, limit).await?;
            let documents = if *table == live.tables.main { page.len() as u64 } else { 0 };
            while !page.is_empty() {
                let large = page.iter().enumerate().filter(|(_, item)| item.contains_key(names::PARTS));
                let length = large.map(|(at, _)| at).nth(LARGE_DOCUMENTS).unwrap_or(page.len());
                let items = Vec::from_iter(page.drain(..length));
                match &fence {
                    Some(fence) => self.copy(items, fence).await?,
                    None => self.compare(pass, items, &mut observed).await?,
                }
            }
            (next, progress.documents) = (after, progress.documents + documents);
            let saved = RekeyProgress { position: next.clone(), observed: observed.clone(), ..progress };
            part.save(saved, next.is_none()).await?;
            self.rekeyer.observer.advance(documents);
        }
        Ok(())
    }

    async fn require_current(&self) -> Result<()> {
        let now = self.rekeyer.pair(self.pair.name()).await?;
        let mut is_current = now.shadow.definition.version == self.pair.shadow.definition.version;
        if is_current && self.round.is_some() {
            let round = self.rekeyer.catalog().get::<RekeyRound>(self.pair.name()).await?;
            is_current = round.map(|round| round.number) == self.round;
        }
        if is_current { Ok(()) } else { Err(RekeyError::Superseded) }
    }

    async fn pace(&self, units: usize) {
        let Some(rate) = self.rate else { return };
        let time =
            Duration::from_secs_f64((units * self.workers.load(Relaxed)) as f64 / f64::from(rate.get()));
        let begins = {
            let mut spent_until = self.spent_until.lock().expect("no holder panics");
            let begins = Instant::now().max(*spent_until);
            *spent_until = begins + time;
            begins
        };
        sleep_until(begins).await;
    }

    async fn copy(&self, items: Vec<Item>, fence: &WriteFence) -> Result<()> {
        let (tables, mut writes, mut units) = (&self.pair.shadow.tables, Vec::new(), 0);
        for item in items {
            let Some(row) = old_row(&self.mirror.old, item).await? else { continue };
            let Wanted { item, side, .. } = Wanted::new(self.mirror.table(), row)?;
            let side = side.into_iter().map(|(item, _)| (&tables.side, item));
            for (table, item) in side.chain([(&tables.main, item)]) {
                units += 2 * item.size.div_ceil(1024);
                writes.push(Write::put(table, item));
            }
        }
        // Neighbours in a scan often share a partition of the new table too.
        self.mirror.dynamo.random().shuffle(&mut writes);
        self.pace(units).await;
        Ok(fence.write(&writes).await?)
    }

    async fn compare(&self, pass: Pass, items: Vec<Item>, observed: &mut Observed) -> Result<()> {
        self.pace(items.len()).await;
        let suspects = match pass {
            Pass::Copy | Pass::Documents => self.lacking(items, observed).await?,
            Pass::Items => self.stray_items(items).await?,
            Pass::Side => self.stray_side_items(items).await?,
        };
        let suspects =
            Vec::from_iter(suspects.into_iter().map(|(place, key)| (place, key.partition, key.sort)));
        for suspects in suspects.chunks(SUSPECTS_PER_RECORD) {
            let name = format!("{}{}", self.pair.scope(), self.mirror.dynamo.host().unique_name());
            self.rekeyer
                .catalog()
                .swap(&mut CatalogItem::absent(name), Some(RekeySuspects(suspects.into())))
                .await?;
        }
        Ok(())
    }

    async fn lacking(&self, items: Vec<Item>, observed: &mut Observed) -> Result<Keys> {
        let (Mirror { dynamo, old, .. }, tables) = (&self.mirror, &self.pair.shadow.tables);
        let (mut wanted, mut suspects) = (Vec::new(), Keys::new());
        for item in items {
            let key = ItemKey::of(&item).unwrap_or_default();
            match old_row(old, item)
                .await
                .and_then(|row| row.map(|row| Wanted::new(self.mirror.table(), row)).transpose())
            {
                Ok(found) => wanted.extend(found),
                // The leader stops the re-key, if it is still so.
                Err(RekeyError::Unfit(_)) => _ = suspects.insert((Place::Old, key)),
                Err(error) => return Err(error),
            }
        }
        let item_keys = Vec::from_iter(wanted.iter().map(|wanted| &wanted.item.key));
        let side_keys =
            Vec::from_iter(wanted.iter().flat_map(|wanted| &wanted.side).map(|(item, _)| &item.key));
        let (items, side) = tokio::try_join!(
            dynamo.get_many(&tables.main, item_keys),
            dynamo.get_many(&tables.side, side_keys)
        )?;
        for wanted in &wanted {
            observed.learn(self.mirror.table(), wanted.row.doc.as_doc());
            let is_whole = is_stored(&wanted.item, items.get(&wanted.item.key))
                && wanted.side.iter().all(|(item, _)| is_stored(item, side.get(&item.key)));
            suspects.extend((!is_whole).then(|| (Place::Old, wanted.row.key.clone())));
        }
        Ok(suspects)
    }

    async fn stray_items(&self, items: Vec<Item>) -> Result<Keys> {
        let (mut suspects, mut origins) = (Keys::new(), Vec::new());
        for item in items {
            suspects.extend(ItemKey::of(&item).map(|key| (Place::New, key)));
            let row = self.mirror.new_row(item).await?;
            origins.extend(row.and_then(|row| self.pair.live.write.key_of(row.doc.as_doc()).ok()));
        }
        let rows = match self.mirror.old_rows(&origins).await {
            Err(RekeyError::Unfit(_)) => Vec::new(),
            rows => rows?,
        };
        for key in rows.iter().filter_map(|row| self.mirror.table().key_of(row.doc.as_doc()).ok()) {
            suspects.remove(&(Place::New, key));
        }
        Ok(suspects)
    }

    async fn stray_side_items(&self, side: Vec<Item>) -> Result<Keys> {
        let mut owners = BTreeMap::from_iter(
            side.iter().filter_map(|item| Some((ItemKey::of(item)?, self.mirror.owner_of(item)))),
        );
        let keys = Vec::from_iter(owners.values().flatten());
        for item in self.mirror.dynamo.get_many(&self.pair.shadow.tables.main, keys).await?.into_values() {
            let Some(row) = self.mirror.new_row(item).await? else { continue };
            for key in self.mirror.side_keys(&row) {
                if owners.get(&key).is_some_and(|owner| owner.as_ref() == Some(&row.key)) {
                    owners.remove(&key);
                }
            }
        }
        Ok(owners.into_keys().map(|key| (Place::NewSide, key)).collect())
    }
}
