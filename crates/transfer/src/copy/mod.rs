//! The copy: read, lay out, shuffle, write, and save checkpoints behind the writes.
//!
//! Every write is a whole item that depends only on its document, so writing one twice does no harm.
//! That is all it takes to resume after a crash or a lost reply.

mod ledger;
mod prepare;
mod rejects;

use std::collections::{BTreeSet, HashSet};
use std::path::PathBuf;
use std::time::Duration;

use dynaport_dynamo::{BulkOptions, BulkWriter, Catalog, CollectionTables, Setbacks, Settled, Write};
use dynaport_mongo::{Batch, Record};
use tokio::time::MissedTickBehavior;

pub(crate) use prepare::prepare;
pub use rejects::Reject;

use crate::job::Job;
use crate::state::{CopyState, Stage};
use crate::{Context, Error, Report, Tally};
use ledger::Ledger;
use rejects::Rejects;

/// Checkpoints are saved this often, and sooner whenever they have passed a shuffle's worth of documents.
const CHECKPOINT_INTERVAL: Duration = Duration::from_millis(250);

/// Reading pauses if one stuck write holds a checkpoint this many documents back.
const MAX_OPEN_DOCUMENTS: usize = 500_000;

#[derive(Clone, Debug)]
pub struct CopyOptions {
    /// A plan file, for the collections that the catalog has no plan for.
    pub plan: Option<PathBuf>,
    /// What the planner is told. Unset, a fresh plan is the default one, and there is no report.
    pub study: Option<dynaport_planner::Settings>,
    /// Delete the tables of an earlier copy of these collections first.
    pub start_over: bool,
    /// How many batches of writes may be in flight.
    pub concurrency: usize,
}

impl Default for CopyOptions {
    fn default() -> Self {
        Self { plan: None, study: None, start_over: false, concurrency: 32 }
    }
}

/// Names a document on its way through the writer.
#[derive(Clone, Copy)]
struct Ticket {
    lane: usize,
    document: u64,
}

/// One range of one collection.
struct Lane {
    collection: usize,
    ledger: Ledger,
}

struct Copier<'a> {
    context: &'a Context,
    job: &'a Job,
    tables: Vec<CollectionTables>,
    states: Vec<CopyState>,
    /// Ordered by collection.
    lanes: Vec<Lane>,
    writer: BulkWriter<Ticket>,
    rejects: Rejects,
    /// The collections whose state has moved since it was saved.
    unsaved: BTreeSet<usize>,
    unsaved_documents: u64,
    shuffle_length: usize,
    setbacks: Setbacks,
}

pub(crate) async fn run(
    context: &Context,
    job: &Job,
    catalog: &Catalog,
    states: Vec<CopyState>,
    options: &CopyOptions,
    report: &mut Report,
) -> Result<(), Error> {
    let before: Vec<Tally> = states.iter().map(|state| state.tally).collect();
    context.observer.begin("Copying", job.expected_documents(), before.iter().map(Tally::read).sum());

    let mut copier = Copier::new(context, job, states, options)?;
    if let Err(error) = copier.pump(catalog).await {
        // The work since the last checkpoint can be kept only if neither the target nor the rejects failed.
        if matches!(error, Error::Source(_)) {
            copier.save(catalog).await?;
        }
        return Err(error);
    }
    copier.save(catalog).await?;

    for ((collection, state), before) in report.collections.iter_mut().zip(&copier.states).zip(before) {
        collection.tally = state.tally;
        collection.written = state.tally.documents - before.documents;
    }
    let rejected = copier.states.iter().map(|state| state.tally.rejected).sum();
    report.rejects = copier.rejects.finish(rejected, &*context.observer);
    report.retries = context.dynamo.setbacks();
    Ok(())
}

impl<'a> Copier<'a> {
    fn new(
        context: &'a Context,
        job: &'a Job,
        states: Vec<CopyState>,
        options: &CopyOptions,
    ) -> Result<Self, Error> {
        let tables: Vec<_> =
            job.collections.iter().map(|collection| context.tables(collection.table.plan())).collect();
        let mut lanes = Vec::new();
        let (mut fresh, mut resumed) = (HashSet::new(), HashSet::new());
        for (collection, state) in states.iter().enumerate() {
            if let Stage::Copying { checkpoints } = &state.stage {
                lanes.extend(
                    checkpoints.iter().map(|from| Lane { collection, ledger: Ledger::new(from.clone()) }),
                );
            }
            let group = if state.tally.read() == 0 { &mut fresh } else { &mut resumed };
            group.insert(&*tables[collection].main);
        }
        // A longer shuffle spreads better, but a crash repeats a few of them.
        let shuffle_length = (job.expected_documents().unwrap_or(u64::MAX) / 32).clamp(250, 32_000) as usize;
        let bulk = BulkOptions { concurrency: options.concurrency, shuffle_length, seed: fastrand::u64(..) };
        Ok(Self {
            context,
            job,
            rejects: Rejects::open(&context.out, &fresh, &resumed)?,
            tables,
            states,
            lanes,
            writer: BulkWriter::new(&context.dynamo, bulk),
            unsaved: BTreeSet::new(),
            unsaved_documents: 0,
            shuffle_length,
            setbacks: context.dynamo.setbacks(),
        })
    }

    async fn pump(&mut self, catalog: &Catalog) -> Result<(), Error> {
        let slice = |lane: &Lane| {
            Some(self.job.collections[lane.collection].slice(lane.ledger.checkpoint()?.clone()))
        };
        let mut batches = self.job.source.read(self.lanes.iter().filter_map(slice).collect());
        let mut current: Option<(Batch, std::vec::IntoIter<Record>)> = None;
        let mut is_read = false;
        let mut ticks = tokio::time::interval(CHECKPOINT_INTERVAL);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut is_far_behind = false;
        loop {
            // A batch is taken a document at a time, as the shuffle has room.
            while let Some((batch, records)) = current.as_mut().filter(|_| self.writer.has_room()) {
                match records.next() {
                    Some(record) => self.take(batch.slice, record)?,
                    None => {
                        if batch.is_last {
                            self.lanes[batch.slice].ledger.end();
                        }
                        self.advance(batch.slice);
                        current = None;
                    }
                }
            }
            let is_writing = self.writer.dispatch();
            if is_read && !is_writing {
                return Ok(());
            }
            if self.unsaved_documents >= self.shuffle_length as u64 {
                self.save(catalog).await?;
            }
            if current.is_some() && self.writer.has_room() {
                continue;
            }
            tokio::select! {
                batch = batches.recv(), if current.is_none() && !is_read && !(is_far_behind && is_writing) => {
                    match batch.transpose()? {
                        Some(mut batch) => {
                            let records = std::mem::take(&mut batch.records).into_iter();
                            current = Some((batch, records));
                        }
                        None => {
                            is_read = true;
                            self.writer.close();
                        }
                    }
                }
                settled = self.writer.settled(), if is_writing => self.settle(settled?)?,
                _ = ticks.tick() => {
                    self.save(catalog).await?;
                    self.explain_slowness();
                    is_far_behind = self.lanes.iter().any(|lane| lane.ledger.open_documents() > MAX_OPEN_DOCUMENTS);
                }
            }
        }
    }

    fn take(&mut self, lane: usize, record: Record) -> Result<(), Error> {
        let collection = self.lanes[lane].collection;
        let stored = match self.job.collections[collection].store(&record) {
            Ok(stored) => stored,
            Err(reason) => {
                self.reject(collection, &record, reason)?;
                self.lanes[lane].ledger.enter(record, 0, Tally::REJECT);
                return Ok(());
            }
        };
        let tally = Tally::of(&record.bson, &stored);
        let ticket =
            Ticket { lane, document: self.lanes[lane].ledger.enter(record, 1 + stored.entries.len(), tally) };
        let CollectionTables { main, side } = &self.tables[collection];
        for (_, entry) in stored.entries {
            self.writer.push(ticket, Vec::new(), Write::put(side, entry));
        }
        let parts = stored.parts.into_iter().map(|part| Write::put(side, part)).collect();
        self.writer.push(ticket, parts, Write::put(main, stored.item));
        Ok(())
    }

    fn settle(&mut self, settled: Vec<Settled<Ticket>>) -> Result<(), Error> {
        for Settled { ticket, refusal } in settled {
            let lane = &mut self.lanes[ticket.lane];
            let collection = lane.collection;
            if let Some((record, reason)) =
                lane.ledger.settle(ticket.document, refusal.is_some()).zip(refusal)
            {
                self.reject(collection, &record, reason)?;
            }
            self.advance(ticket.lane);
        }
        Ok(())
    }

    fn reject(&mut self, collection: usize, record: &Record, reason: String) -> Result<(), Error> {
        let namespace = self.job.collections[collection].namespace();
        let reject = Reject::new(&self.job.source, namespace, record, reason);
        self.rejects.add(&self.tables[collection].main, reject, record)
    }

    fn advance(&mut self, lane: usize) {
        let Lane { collection, ledger } = &mut self.lanes[lane];
        let passed = ledger.advance();
        if passed.read() > 0 || ledger.checkpoint().is_none() {
            self.states[*collection].tally += passed;
            self.unsaved.insert(*collection);
            self.unsaved_documents += passed.read();
            self.context.observer.advance(passed.read());
        }
    }

    async fn save(&mut self, catalog: &Catalog) -> Result<(), Error> {
        // Rejects first: once a checkpoint has passed one, this file is the only word of it.
        self.rejects.sync()?;
        let unsaved = std::mem::take(&mut self.unsaved);
        self.unsaved_documents = 0;
        for &collection in &unsaved {
            let lanes = self.lanes.iter().filter(|lane| lane.collection == collection);
            let checkpoints: Vec<_> = lanes.filter_map(|lane| lane.ledger.checkpoint().cloned()).collect();
            self.states[collection].stage =
                if checkpoints.is_empty() { Stage::Copied } else { Stage::Copying { checkpoints } };
        }
        let records = unsaved
            .iter()
            .map(|&collection| (self.job.collections[collection].namespace(), &self.states[collection]));
        Ok(catalog.save(records).await?)
    }

    fn explain_slowness(&mut self) {
        let now = self.context.dynamo.setbacks();
        let before = std::mem::replace(&mut self.setbacks, now);
        self.context.observer.hindrance(
            match (now.throttled > before.throttled, now.failed > before.failed) {
                (true, _) => "throttled by DynamoDB",
                (_, true) => "retrying failed requests",
                _ => "",
            },
        );
    }
}
