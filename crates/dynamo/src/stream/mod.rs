//! A table's stream: which items have changed, and what they were before.

mod image;
mod lineage;

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, SystemTime};

use aws_sdk_dynamodb::types::{StreamSpecification, StreamViewType};
use aws_sdk_dynamodbstreams::Client;
use aws_sdk_dynamodbstreams::operation::get_shard_iterator::builders::GetShardIteratorFluentBuilder;
use aws_sdk_dynamodbstreams::types::{ShardIteratorType, StreamStatus};
use dynaport_layout::{Item, ItemKey};
use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::request::Operation;
use crate::retry::{Retries, RetryableError};
use crate::tables::{IN_USE, NOT_FOUND};
use crate::{Clock, Dynamo, Error};
use image::from_sdk;
use lineage::{Lineage, Reached};

/// A stream keeps 24 hours, and a shard that is read from its start does not say what it has lost.
const SURELY_KEPT_SECONDS: u64 = 23 * 3600;

const CLOCK_MARGIN_SECONDS: u64 = 5;

/// AWS takes ten DescribeStream requests a second.
const LISTING_INTERVAL: Duration = Duration::from_secs(10);

/// Each may answer with 1 MB.
const SHARD_CONCURRENCY: usize = 32;

/// AWS crosses a quiet stretch of a shard in empty pages, and does not say when it has reached the present.
/// An open shard is a few hours old at most, and is believed to have no more after so many in a row.
const EMPTY_PAGES: u32 = 500;
/// A record this young shows that too, so a busy shard needs no such run.
const FRESH_SECONDS: u64 = 30;

/// How far a stream has been read. It is saved in checkpoints.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StreamPosition {
    arn: String,
    shards: BTreeMap<String, Reached>,
    /// No change before this Unix time is unread.
    read_through: u64,
    /// If set, a shard that has not been begun is read from this Unix time, and not from its oldest record.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    not_before: Option<u64>,
}

/// One change to one item.
#[derive(Clone, Debug)]
pub struct StreamRecord {
    pub key: ItemKey,
    pub before: Option<Item>,
    pub after: Option<Item>,
    /// To the second.
    pub made_at: Option<SystemTime>,
}

/// Where the next page of a shard begins.
#[derive(Clone)]
struct ShardCursor {
    iterator: String,
    /// Once it has reached the present, an empty page means that there is nothing new.
    is_current: bool,
}

pub struct StreamReader {
    dynamo: Dynamo,
    client: Client,
    table: String,
    position: StreamPosition,
    lineage: Lineage,
    listed_at: Option<Instant>,
    cursors: HashMap<String, ShardCursor>,
    /// The shards that this pass has yet to ask, and the time that it has read through so far.
    pass: (Vec<String>, u64),
}

impl Dynamo {
    /// Switches the table's stream on, unless it is, and gives the position of its oldest record.
    pub async fn start_stream(&self, table: &str) -> Result<StreamPosition, Error> {
        let request = Operation::UpdateTable.on(table);
        let (mut retries, mut was_refused) = (Retries::new(self, request), false);
        loop {
            if let Some(position) = self.stream_start(table).await? {
                if self.read_stream(table, position.clone()).is_enabled().await? {
                    return Ok(position);
                }
            } else {
                let setting = StreamSpecification::builder()
                    .stream_enabled(true)
                    .stream_view_type(StreamViewType::NewAndOldImages);
                let update = self
                    .sdk()
                    .update_table()
                    .table_name(table)
                    .stream_specification(setting.build().expect("it is set"));
                match self.send(request, || update.clone().send()).await {
                    Ok(_) => {}
                    Err(error) if error.has_code(IN_USE) => {}
                    // DynamoDB refuses to switch it on twice, which is what a lost reply leads to.
                    Err(error) if error.has_code("ValidationException") && !was_refused => was_refused = true,
                    Err(error) => return Err(error),
                }
            }
            retries.wait(RetryableError::Conflict, "its stream is not enabled yet".into()).await?;
        }
    }

    /// The position of the oldest record, if the table has a stream.
    pub async fn stream_start(&self, table: &str) -> Result<Option<StreamPosition>, Error> {
        let start = |arn| StreamPosition {
            arn,
            shards: BTreeMap::new(),
            read_through: self.clock().unix_seconds(),
            not_before: None,
        };
        Ok(self.stream_of(table).await?.map(start))
    }

    /// The position just before the changes since `time`, if the table has a stream. Some earlier ones come too, which
    /// allows for a clock that is a few seconds ahead of DynamoDB's.
    pub async fn stream_since(&self, table: &str, time: SystemTime) -> Result<Option<StreamPosition>, Error> {
        let seconds = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs();
        let not_before = Some(seconds.saturating_sub(CLOCK_MARGIN_SECONDS));
        Ok(self.stream_start(table).await?.map(|start| StreamPosition { not_before, ..start }))
    }

    pub fn read_stream(&self, table: &str, position: StreamPosition) -> StreamReader {
        StreamReader {
            dynamo: self.clone(),
            client: Client::from_conf(self.home.streams.clone()),
            table: table.into(),
            position,
            lineage: Lineage::default(),
            listed_at: None,
            cursors: HashMap::new(),
            pass: (Vec::new(), 0),
        }
    }

    async fn stream_of(&self, table: &str) -> Result<Option<String>, Error> {
        let Some(found) = self.tables().settled(table, false).await? else { return Ok(None) };
        match found
            .stream_specification
            .filter(|stream| stream.stream_enabled)
            .and_then(|stream| stream.stream_view_type)
        {
            None => Ok(None),
            Some(StreamViewType::NewAndOldImages | StreamViewType::OldImage) => Ok(found.latest_stream_arn),
            Some(_) => Err(Error::StreamTooThin(table.into())),
        }
    }
}

impl StreamPosition {
    /// How long ago the oldest unread change may have been made.
    pub fn lag_seconds(&self, clock: &Clock) -> u64 {
        clock.unix_seconds().saturating_sub(self.read_through)
    }
}

impl StreamReader {
    /// After all that [`next`](Self::next) has given.
    pub fn position(&self) -> &StreamPosition {
        &self.position
    }

    /// The next changes, those of one item in order. Empty only if no shard had any to give.
    pub async fn next(&mut self) -> Result<Vec<StreamRecord>, Error> {
        match self.advance().await {
            Err(error) if error.has_code("TrimmedDataAccessException") || error.has_code(NOT_FOUND) => {
                Err(self.lost())
            }
            outcome => outcome,
        }
    }

    async fn advance(&mut self) -> Result<Vec<StreamRecord>, Error> {
        let (mut changes, mut is_whole_pass) = (Vec::new(), false);
        // A shard that has ended leaves children to be read.
        while changes.is_empty() && !(is_whole_pass && self.pass.0.is_empty() && self.listed_at.is_some()) {
            if self.pass.0.is_empty() {
                self.begin_pass().await?;
                is_whole_pass = true;
            }
            let shards = self.pass.0.split_off(self.pass.0.len().saturating_sub(SHARD_CONCURRENCY));
            let pages = Vec::from_iter(shards.iter().map(|shard| self.page(shard)));
            let pages: Vec<_> = stream::iter(pages).buffered(SHARD_CONCURRENCY).try_collect().await?;
            for (shard, (records, cursor)) in shards.into_iter().zip(pages) {
                if let Some(last) = records.last() {
                    let made = last.approximate_creation_date_time.map(|time| time.secs().unsigned_abs());
                    self.pass.1 = self.pass.1.min(made.unwrap_or(u64::MAX));
                    self.position.shards.extend(
                        last.sequence_number.clone().map(|number| (shard.clone(), Reached::After(number))),
                    );
                }
                match cursor {
                    Some(cursor) => drop(self.cursors.insert(shard, cursor)),
                    None => {
                        self.cursors.remove(&shard);
                        self.position.shards.insert(shard, Reached::End);
                        self.listed_at = None;
                    }
                }
                changes.extend(records.into_iter().filter_map(|record| {
                    Some(StreamRecord {
                        key: ItemKey::of(&from_sdk(record.keys?))?,
                        before: record.old_image.map(from_sdk),
                        after: record.new_image.map(from_sdk),
                        made_at: record.approximate_creation_date_time.and_then(|time| time.try_into().ok()),
                    })
                }));
            }
            if self.pass.0.is_empty() && self.listed_at.is_some() {
                self.position.read_through = self.position.read_through.max(self.pass.1);
            }
        }
        Ok(changes)
    }

    async fn begin_pass(&mut self) -> Result<(), Error> {
        if self.listed_at.is_none_or(|at| at.elapsed() >= LISTING_INTERVAL) {
            let is_same = self.dynamo.stream_of(&self.table).await?.as_ref() == Some(&self.position.arn);
            if !is_same || self.position.lag_seconds(self.dynamo.clock()) > SURELY_KEPT_SECONDS {
                return Err(self.lost());
            }
            (self.lineage, self.listed_at) = (self.list().await?, Some(Instant::now()));
        }
        let readable = self.lineage.readable(&mut self.position.shards).ok_or_else(|| self.lost())?;
        self.pass = (readable, self.dynamo.clock().unix_seconds());
        Ok(())
    }

    async fn is_enabled(&self) -> Result<bool, Error> {
        let describe = || self.client.describe_stream().stream_arn(&self.position.arn).limit(1).send();
        match self.dynamo.send(Operation::DescribeStream.on(&self.table), describe).await {
            Ok(reply) => Ok(reply.stream_description.and_then(|stream| stream.stream_status)
                == Some(StreamStatus::Enabled)),
            Err(error) if error.has_code(NOT_FOUND) => Ok(false),
            Err(error) => Err(error),
        }
    }

    async fn list(&self) -> Result<Lineage, Error> {
        let (mut lineage, mut after) = (Lineage::default(), None);
        loop {
            let describe = || {
                self.client
                    .describe_stream()
                    .stream_arn(&self.position.arn)
                    .set_exclusive_start_shard_id(after.clone())
                    .send()
            };
            let reply = self.dynamo.send(Operation::DescribeStream.on(&self.table), describe).await?;
            let Some(stream) = reply.stream_description else { return Ok(lineage) };
            for shard in stream.shards.into_iter().flatten() {
                let Some(id) = shard.shard_id else { continue };
                let end = shard.sequence_number_range.and_then(|range| range.ending_sequence_number);
                lineage.closed.extend(end.map(|_| id.clone()));
                lineage.parents.insert(id, shard.parent_shard_id);
            }
            after = stream.last_evaluated_shard_id;
            if after.is_none() {
                return Ok(lineage);
            }
        }
    }

    /// A shard's next records, and the cursor after them unless it has ended.
    async fn page(
        &self,
        shard: &str,
    ) -> Result<(Vec<aws_sdk_dynamodbstreams::types::StreamRecord>, Option<ShardCursor>), Error> {
        let (mut known, mut empty_pages) = (self.cursors.get(shard).cloned(), 0);
        loop {
            let cursor = match known.take() {
                None => self
                    .iterator(shard)
                    .await?
                    .map(|iterator| ShardCursor { iterator, is_current: !self.is_sparse() }),
                known => known,
            };
            let Some(ShardCursor { iterator, is_current }) = cursor else { return Ok((Vec::new(), None)) };
            let get = || self.client.get_records().shard_iterator(&iterator).send();
            let reply = match self.dynamo.send(Operation::GetRecords.on(&self.table), get).await {
                Err(error) if error.has_code("ExpiredIteratorException") => continue,
                reply => reply?,
            };
            let records =
                Vec::from_iter(reply.records.into_iter().flatten().filter_map(|record| record.dynamodb));
            empty_pages += u32::from(records.is_empty());
            let made = records.last().and_then(|record| record.approximate_creation_date_time);
            let is_fresh = made.is_some_and(|time| {
                time.secs().unsigned_abs() + FRESH_SECONDS >= self.dynamo.clock().unix_seconds()
            });
            let has_end = self.is_sparse() && self.lineage.closed.contains(shard);
            let is_current = (is_current || is_fresh || empty_pages >= EMPTY_PAGES) && !has_end;
            known = reply.next_shard_iterator.map(|iterator| ShardCursor { iterator, is_current });
            if !records.is_empty() || is_current || known.is_none() {
                return Ok((records, known));
            }
        }
    }

    async fn iterator(&self, shard: &str) -> Result<Option<String>, Error> {
        let ask = self.client.get_shard_iterator().stream_arn(&self.position.arn).shard_id(shard);
        let ask = match self.position.shards.get(shard) {
            Some(Reached::After(number)) => {
                ask.shard_iterator_type(ShardIteratorType::AfterSequenceNumber).sequence_number(number)
            }
            _ if let Some(seconds) = self.position.not_before => {
                let time = aws_smithy_types::DateTime::from_secs(seconds.cast_signed());
                match self
                    .ask_iterator(
                        ask.clone().shard_iterator_type(ShardIteratorType::AtTimestamp).timestamp(time),
                    )
                    .await
                {
                    // An endpoint that lacks this kind, or whose clock is behind. More is read, and nothing missed.
                    Err(error) if error.has_code("ValidationException") => {
                        ask.shard_iterator_type(ShardIteratorType::TrimHorizon)
                    }
                    outcome => return outcome,
                }
            }
            _ => ask.shard_iterator_type(ShardIteratorType::TrimHorizon),
        };
        self.ask_iterator(ask).await
    }

    async fn ask_iterator(&self, ask: GetShardIteratorFluentBuilder) -> Result<Option<String>, Error> {
        Ok(self
            .dynamo
            .send(Operation::GetShardIterator.on(&self.table), || ask.clone().send())
            .await?
            .shard_iterator)
    }

    fn is_sparse(&self) -> bool {
        self.dynamo.home.capabilities.get().sparse_streams
    }

    fn lost(&self) -> Error {
        Error::StreamLost(self.table.clone())
    }
}
