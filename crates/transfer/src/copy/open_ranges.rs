//! The ranges that one worker has claimed, and the writes of their documents.

use std::collections::BTreeMap;

use dynaport_dynamo::{BulkWriter, Clock, CollectionTables, Settled, Write};
use dynaport_layout::index::IndexEntry;
use dynaport_mongo::Record;

use super::checkpoint::CheckpointTracker;
use super::{Reject, Rejects};
use crate::job::{Job, side_items};
use crate::late_batches::latest_landing;
use crate::observations::Observations;
use crate::share::ClaimedPart;
use crate::state::RangeProgress;
use crate::{Context, CopyTally, Error};

/// What a write takes in memory beyond its JSON: its key, its place in a queue, and spare capacity.
const WRITE_OVERHEAD: usize = 600;

/// Names a document on its way through the writer.
#[derive(Clone, Copy)]
pub(super) struct DocumentNumber {
    part: usize,
    document: u64,
}

/// One range of one collection.
pub(super) struct OpenRange {
    pub collection: usize,
    pub tracker: CheckpointTracker,
    /// Unset while a task is saving its checkpoint.
    pub claim: Option<ClaimedPart<RangeProgress>>,
}

pub(super) struct OpenRanges<'a> {
    job: &'a Job,
    clock: Clock,
    tables: Vec<CollectionTables>,
    /// By their numbers among the job's parts.
    pub open: BTreeMap<usize, OpenRange>,
    pub writer: BulkWriter<DocumentNumber>,
    pub rejects: &'a mut Rejects,
    /// For each collection.
    pub observations: Vec<Observations>,
    /// How many documents of each collection this worker has written.
    pub written: Vec<u64>,
    /// How many documents the checkpoints have passed since this was last taken.
    pub passed: u64,
    /// The writer's count of unanswered batches, when the checkpoints were last marked.
    unanswered: u64,
}

impl<'a> OpenRanges<'a> {
    pub fn new(
        context: &Context,
        job: &'a Job,
        mut writer: BulkWriter<DocumentNumber>,
        rejects: &'a mut Rejects,
    ) -> Self {
        let tables: Vec<_> =
            job.collections.iter().map(|collection| context.tables(collection.table.plan())).collect();
        for (collection, tables) in job.collections.iter().zip(&tables) {
            writer.count_indexes(&tables.main, collection.table.schema().indexes.len());
        }
        Self {
            job,
            clock: context.dynamo.clock().clone(),
            written: vec![0; tables.len()],
            observations: job
                .collections
                .iter()
                .map(|collection| Observations::new(&collection.table))
                .collect(),
            tables,
            open: BTreeMap::new(),
            unanswered: writer.unanswered(),
            writer,
            rejects,
            passed: 0,
        }
    }

    pub fn add(&mut self, collection: usize, claim: ClaimedPart<RangeProgress>) {
        let tracker = CheckpointTracker::new(claim.progress().clone());
        self.open.insert(claim.part, OpenRange { collection, tracker, claim: Some(claim) });
    }

    /// None for a range that is finished.
    pub fn open_bytes(&self, part: usize) -> usize {
        self.open.get(&part).map_or(0, |open_range| open_range.tracker.open_bytes())
    }

    pub fn all_open_bytes(&self) -> usize {
        self.open.values().map(|open_range| open_range.tracker.open_bytes()).sum()
    }

    pub fn take(&mut self, part: usize, record: Record) -> Result<(), Error> {
        let collection = self.open_range(part).collection;
        let stored = match self.job.collections[collection].store(&record) {
            Ok(stored) => stored,
            Err(reason) => {
                self.reject(collection, &record, reason)?;
                self.open_range(part).tracker.enter(record, 0, 0, CopyTally::REJECT);
                return Ok(());
            }
        };
        self.observations[collection].look_at(&self.job.collections[collection].table, &record.bson);
        let entries = Vec::from_iter(stored.entries.iter().map(IndexEntry::to_wire));
        let bytes = entries
            .iter()
            .chain(&stored.parts)
            .chain([&stored.item])
            .map(|item| item.json().len() + WRITE_OVERHEAD);
        let (bytes, tally) = (bytes.sum(), CopyTally::of(&record.bson, &stored));
        let document = self.open_range(part).tracker.enter(record, 1 + stored.entries.len(), bytes, tally);
        let (ticket, CollectionTables { main, side }) =
            (DocumentNumber { part, document }, &self.tables[collection]);
        for entry in entries {
            self.writer.push(ticket, Vec::new(), Write::put(side, entry));
        }
        let parts = stored.parts.into_iter().map(|part| Write::put(side, part)).collect();
        self.writer.push(ticket, parts, Write::put(main, stored.item));
        Ok(())
    }

    /// A batch of the range has been taken whole.
    pub fn end_batch(&mut self, part: usize, is_last: bool) {
        if is_last {
            self.open_range(part).tracker.end();
        }
        self.advance(part);
    }

    pub fn settle(&mut self, settled: Vec<Settled<DocumentNumber>>) -> Result<(), Error> {
        // Such a batch is counted before its writes settle, so its ranges are among those that are open.
        if std::mem::replace(&mut self.unanswered, self.writer.unanswered()) != self.unanswered {
            let until = latest_landing(&self.clock);
            self.open.values_mut().for_each(|open_range| open_range.tracker.note_unanswered(until));
        }
        for Settled { ticket, refusal } in settled {
            if let Some((record, reason)) =
                self.open_range(ticket.part).tracker.settle(ticket.document, refusal)
            {
                self.undo_document(ticket, &record, reason)?;
            }
            self.advance(ticket.part);
        }
        Ok(())
    }

    /// DynamoDB refused one of a document's items, so the others are deleted again.
    fn undo_document(
        &mut self,
        ticket: DocumentNumber,
        record: &Record,
        reason: String,
    ) -> Result<(), Error> {
        let collection = self.open_range(ticket.part).collection;
        self.reject(collection, record, reason)?;
        let stored = self.job.collections[collection].store(record).expect("it was stored this way before");
        let CollectionTables { main, side } = &self.tables[collection];
        let items = side_items(&stored).map(|item| (side, item)).chain([(main, stored.item.clone())]);
        let deletes: Vec<_> = items.map(|(table, item)| Write::delete(table, item.key)).collect();
        self.open_range(ticket.part).tracker.reopen(ticket.document, deletes.len());
        deletes.into_iter().for_each(|delete| self.writer.push(ticket, Vec::new(), delete));
        Ok(())
    }

    fn reject(&mut self, collection: usize, record: &Record, reason: String) -> Result<(), Error> {
        let namespace = self.job.collections[collection].namespace();
        self.rejects.add(collection, &Reject::new(&self.job.source, namespace, record, reason), record)
    }

    fn advance(&mut self, part: usize) {
        let open_range = self.open_range(part);
        let (collection, passed) = (open_range.collection, open_range.tracker.advance());
        self.written[collection] += passed.documents;
        self.passed += passed.read();
    }

    pub fn open_range(&mut self, part: usize) -> &mut OpenRange {
        self.open.get_mut(&part).expect("a range stays open until its last checkpoint is saved")
    }
}
