//! Reads one slice from a server, in `_id` order.
//!
//! The bounds are `min` and `max` on the `_id` index. A filter such as `{_id: {$gt: last}}` would not do: it
//! matches only `_id`s of the same type as `last`, and skips the rest without a word.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use bson::{RawDocument, RawDocumentBuf, cstr, rawdoc};
use bytes::Bytes;
use dynaport_mql::raw::{Builder, Doc, Kind};
use futures::TryStreamExt;
use mongodb::options::{ReadConcern, ReadConcernLevel};
use mongodb::raw_batch_cursor::RawBatchCursor;

use super::duplicates::Duplicates;
use super::{Server, documents_in, failure};
use crate::record::Batcher;
use crate::source::{BatchSender, SliceRead};
use crate::timeseries::{BUCKETS_PREFIX, Measurements};
use crate::{Collection, CollectionKind, Error, Id, Position, Range, Record, RecordIds, RecordLocation};

/// How often a lost cursor is replaced without any progress in between.
const RETRIES: usize = 4;
const IDS_PER_QUERY: usize = 10_000;
const FIRST_PAUSE: Duration = Duration::from_millis(200);

pub struct Scan<'a> {
    server: &'a Server,
    collection: &'a Collection,
    range: &'a Range,
    sender: &'a BatchSender,
    batcher: Batcher,
    /// The latest record, of this run or an earlier one. A new cursor starts there.
    latest: Option<Position>,
    /// Those of the reply that is being taken.
    record_ids: RecordIds,
}

enum ScanError {
    Driver(mongodb::error::Error),
    Final(Error),
}

impl From<mongodb::error::Error> for ScanError {
    fn from(error: mongodb::error::Error) -> Self {
        Self::Driver(error)
    }
}

impl<'a> Scan<'a> {
    pub fn new(server: &'a Server, request: SliceRead<'a>, sender: &'a BatchSender) -> Result<Self, Error> {
        let SliceRead { index, slice, collection } = request;
        match (collection.kind, &slice.after) {
            _ if slice.range.from.is_some() || slice.range.until.is_some() => {
                return Err(Error::foreign_checkpoint(&slice.namespace));
            }
            (CollectionKind::Ordinary, None | Some(Position::Id(_) | Position::Duplicate { .. }))
            | (CollectionKind::View, None) => {}
            (CollectionKind::TimeSeries, None | Some(Position::Measurement { .. }))
                if slice.range == Range::default() => {}
            _ => return Err(Error::foreign_checkpoint(&slice.namespace)),
        }
        let (batcher, latest) = (Batcher::new(index), slice.after.clone());
        Ok(Self {
            server,
            collection,
            range: &slice.range,
            sender,
            batcher,
            latest,
            record_ids: RecordIds::default(),
        })
    }

    pub async fn run(mut self) -> Result<(), Error> {
        let schedule = ExponentialBuilder::new().with_min_delay(FIRST_PAUSE).with_max_times(RETRIES);
        let mut pauses = schedule.build();
        loop {
            let before = self.latest.clone();
            let cause = match self.read_on().await {
                Ok(()) => break,
                Err(ScanError::Final(error)) => return Err(error),
                Err(ScanError::Driver(cause)) => cause,
            };
            if self.latest != before {
                pauses = schedule.build();
            }
            // A dropped collection would read as finished, and only a follower would learn of the drop.
            let may_be_dropped =
                failure::has_code(&cause, failure::QUERY_PLAN_KILLED) && self.server.seen.load(Relaxed) == 0;
            let Some(pause) = pauses.next().filter(|_| failure::is_transient(&cause) && !may_be_dropped)
            else {
                return Err(self.server.error_in(&self.collection.namespace, &cause));
            };
            tracing::debug!(namespace = %self.collection.namespace, cause = %cause.kind, "resuming a lost cursor");
            tokio::time::sleep(pause).await;
        }
        // If the receiver is gone, the whole read is being cancelled.
        let _ = self.sender.send(Ok(self.batcher.finish())).await;
        Ok(())
    }

    async fn read_on(&mut self) -> Result<(), ScanError> {
        match self.collection.kind {
            CollectionKind::View => Ok(()),
            CollectionKind::TimeSeries => self.drain(self.find_buckets()).await,
            CollectionKind::Ordinary => {
                if !self.is_at_max_key() {
                    self.drain(self.find_documents()).await?;
                }
                // Given only `min`, the server stops short of an `_id` of MaxKey.
                let is_past_max_key = self.is_at_max_key() && matches!(self.latest, Some(Position::Id(_)));
                if self.range.max.is_none() && !is_past_max_key {
                    let name = self.collection.namespace.collection.as_str();
                    self.drain(rawdoc! { "find": name, "filter": { "_id": bson::RawBson::MaxKey } }).await?;
                }
                Ok(())
            }
        }
    }

    fn is_at_max_key(&self) -> bool {
        self.latest_id().is_some_and(|id| id.kind() == Kind::MaxKey)
    }

    fn latest_id(&self) -> Option<&Id> {
        match &self.latest {
            Some(Position::Id(id) | Position::Duplicate { id, .. }) => Some(id),
            _ => None,
        }
    }

    fn find_documents(&self) -> RawDocumentBuf {
        // The index gives the order on one server. The sort makes a router merge its shards in that order.
        let name = self.collection.namespace.collection.as_str();
        let mut find = rawdoc! { "find": name, "hint": { "_id": 1 }, "sort": { "_id": 1 } };
        if let Some(min) = self.latest_id().or(self.range.min.as_ref()) {
            find.append(cstr!("min"), min.named("_id"));
        }
        if let Some(max) = &self.range.max {
            find.append(cstr!("max"), max.named("_id"));
        }
        find
    }

    /// Measurements have no order to resume by, but their buckets do: every bucket's `_id` is an ObjectId.
    fn find_buckets(&self) -> RawDocumentBuf {
        let name = format!("{BUCKETS_PREFIX}{}", self.collection.namespace.collection);
        let mut find = rawdoc! { "find": name, "sort": { "_id": 1 }, "allowDiskUse": true };
        if let Some(Position::Measurement { bucket, .. }) = &self.latest {
            find.append(cstr!("filter"), rawdoc! { "_id": bucket.named("$gte") });
        }
        find
    }

    async fn open(&self, mut find: RawDocumentBuf) -> mongodb::error::Result<RawBatchCursor> {
        if let seen @ 1.. = self.server.seen.load(Relaxed) {
            // Wait for the change stream's cluster time, or a lagging member could lack changes that the stream has
            // passed.
            let mut concern = rawdoc! { "level": "majority" };
            let time = bson::Timestamp { time: (seen >> 32) as u32, increment: seen as u32 };
            concern.append(cstr!("afterClusterTime"), time);
            find.append(cstr!("readConcern"), concern);
        } else if let Some(concern) = self.read_concern().await? {
            let concern =
                bson::serialize_to_raw_document_buf(&concern).map_err(mongodb::error::Error::from)?;
            find.append(cstr!("readConcern"), concern);
        }
        self.server.cursor(&self.collection.namespace.database, find).await
    }

    /// The URI's, unless that would have shards return the orphans which chunk moves leave behind. `available` does,
    /// and before MongoDB 5.0 it is the default on a secondary.
    async fn read_concern(&self) -> mongodb::error::Result<Option<ReadConcern>> {
        let asked = self.server.client.read_concern().cloned();
        let may_see_orphans = match &asked {
            Some(concern) => concern.level == ReadConcernLevel::Available,
            None => self.server.client.selection_criteria().is_some(),
        };
        Ok(if may_see_orphans && self.server.is_router().await? { Some(ReadConcern::local()) } else { asked })
    }

    async fn record_ids_of(&self, documents: &[&RawDocument]) -> mongodb::error::Result<RecordIds> {
        let mut record_ids = RecordIds::default();
        let ids = Vec::from_iter(documents.iter().filter_map(|document| Id::of(document)));
        for ids in ids.chunks(IDS_PER_QUERY) {
            let mut find = Builder::new()
                .with("find", self.collection.namespace.collection.as_str())
                .with("batchSize", i32::MAX);
            find.extend(RecordIds::query(ids.iter().filter_map(Id::value)).finish().as_doc());
            let mut cursor = match self.open(RawDocumentBuf::from_bytes(find.finish().into_bytes())?).await {
                // Other servers than MongoDB's own have no record ids.
                Err(cause) if failure::is_refusal(&cause) => break,
                opened => opened?,
            };
            while let Some(reply) = cursor.try_next().await? {
                let results =
                    documents_in(&reply)?.into_iter().filter_map(|result| Doc::parse(result.as_bytes()).ok());
                results.for_each(|result| record_ids.add(result));
            }
        }
        Ok(record_ids)
    }

    async fn drain(&mut self, mut find: RawDocumentBuf) -> Result<(), ScanError> {
        if let Some(pace) = self.server.pace.get() {
            find.append(cstr!("batchSize"), i64::from(pace.batch_size()));
        }
        let may_repeat_ids =
            self.collection.kind == CollectionKind::Ordinary && self.server.is_router().await?;
        let mut duplicates = may_repeat_ids.then(|| Duplicates::new(self.collection, self.latest.clone()));
        let mut cursor = self.open(find).await?;
        // Lower bounds are inclusive, so the first result may be one that was dealt with.
        let mut overlap = self.latest.clone();
        while let Some(reply) = cursor.try_next().await? {
            let documents = documents_in(&reply)?;
            if self.collection.kind == CollectionKind::Ordinary && !may_repeat_ids {
                self.record_ids = self.record_ids_of(&documents).await?;
            }
            for stored in &documents {
                self.take(stored, overlap.take(), &mut duplicates).await.map_err(ScanError::Final)?;
            }
            if let Some(pace) = self.server.pace.get() {
                // A batch that waited until it was full would hold back the checkpoint for long.
                if let Some(batch) = self.batcher.flush() {
                    let _ = self.sender.send(Ok(batch)).await;
                }
                pace.throttle(documents.len()).await;
            }
        }
        for (bson, position) in duplicates.as_mut().map(Duplicates::finish).unwrap_or_default() {
            self.emit(bson, position).await;
        }
        Ok(())
    }

    async fn take(
        &mut self,
        stored: &RawDocument,
        overlap: Option<Position>,
        duplicates: &mut Option<Duplicates>,
    ) -> Result<(), Error> {
        let (server, collection) = (self.server, self.collection);
        let subject = || format!("{}, {}", server.description, collection.namespace);
        let id = Id::of(stored).ok_or_else(|| Error::at(subject(), "a document has no readable `_id`"))?;
        if let Some(duplicates) = duplicates {
            for (bson, position) in duplicates.push(Bytes::copy_from_slice(stored.as_bytes()), id) {
                self.emit(bson, position).await;
            }
            return Ok(());
        }
        if collection.kind != CollectionKind::TimeSeries {
            let position = Position::Id(id);
            if overlap.as_ref() != Some(&position) {
                self.emit(Bytes::copy_from_slice(stored.as_bytes()), position).await;
            }
            return Ok(());
        }
        let first_row = match overlap {
            Some(Position::Measurement { bucket, row }) if bucket == id => row.saturating_add(1),
            _ => 0,
        };
        let refuse = |undecodable| Error::at(subject(), undecodable);
        for (row, measurement) in (0..).zip(Measurements::new(stored.as_bytes(), collection).map_err(refuse)?)
        {
            let measurement = measurement.map_err(refuse)?;
            if row >= first_row {
                self.emit(measurement, Position::Measurement { bucket: id.clone(), row }).await;
            }
        }
        Ok(())
    }

    async fn emit(&mut self, bson: Bytes, position: Position) {
        self.latest = Some(position.clone());
        let number = if let Position::Id(id) = &position { self.record_ids.of(id) } else { 0 };
        if let Some(batch) =
            self.batcher.push(Record { bson, position, location: RecordLocation::Server, number })
        {
            let _ = self.sender.send(Ok(batch)).await;
        }
    }
}
