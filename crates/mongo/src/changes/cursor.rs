//! A change stream that outlives its cursors.

use std::time::Duration;

use bson::{RawDocumentBuf, cstr, rawdoc};
use futures::TryStreamExt;
use mongodb::error::Result as DriverResult;
use mongodb::options::RunCursorCommandOptions;
use mongodb::raw_batch_cursor::{RawBatch, RawBatchCursor};
use tokio::time::Instant;

use super::{Cluster, ClusterTime, Token};
use crate::live::{documents_in, failure};
use crate::{Error, LiveSource};

pub(super) const BATCH_EVENTS: u32 = 4000;

/// How long the server waits for an event before it answers with none.
const IDLE_WAIT: Duration = Duration::from_millis(100);

const HISTORY_LOST: i32 = 286;
/// The oplog reaches back to the token's time and lacks its event.
const TOKEN_NOT_FOUND: i32 = 280;

pub(super) struct EventCursor {
    pub cluster: Cluster,
    /// Learnt as each cursor opens.
    pub is_through_router: bool,
    /// Follows `$changeStream` in the pipeline.
    stage: RawDocumentBuf,
    start: StreamStart,
    cursor: Option<RawBatchCursor>,
    /// Someone waits for the stream to pass this moment.
    awaited: Option<ClusterTime>,
    /// Whether the last reply had no events.
    is_idle: bool,
}

/// Where a new cursor starts.
pub(super) enum StreamStart {
    At(ClusterTime),
    After(Token),
}

impl EventCursor {
    pub fn new(cluster: &Cluster, start: StreamStart, stage: RawDocumentBuf) -> Self {
        let cluster = cluster.clone();
        Self { cluster, is_through_router: false, stage, start, cursor: None, awaited: None, is_idle: true }
    }

    pub fn hurry_past(&mut self, moment: ClusterTime) {
        self.awaited = self.awaited.max(Some(moment));
    }

    /// The next reply, and the position after it. Dropping this future loses no event.
    pub async fn next(&mut self) -> Result<(RawBatch, Token), Error> {
        if self.awaited.is_some() && self.is_idle && self.cluster.is_router().await? {
            self.cluster.wake_shards().await;
        }
        let began = Instant::now();
        loop {
            match self.reply().await {
                Ok(Some(reply)) => {
                    let position = position_after(&reply)
                        .map_err(|problem| Error::at(self.cluster.describe(), problem))?;
                    self.cluster.note_seen(position.moment());
                    self.awaited.take_if(|awaited| position.moment() > *awaited);
                    self.is_idle = documents_in(&reply).is_ok_and(|events| events.is_empty());
                    self.start = StreamStart::After(position.clone());
                    return Ok((reply, position));
                }
                // Dropping a database ends its stream.
                Ok(None) => self.cursor = None,
                Err(cause)
                    if [HISTORY_LOST, TOKEN_NOT_FOUND]
                        .iter()
                        .any(|&code| failure::has_code(&cause, code)) =>
                {
                    return Err(Error::HistoryLost(self.cluster.describe().into()));
                }
                Err(cause) if failure::is_unauthorized(&cause) && self.cluster.database().is_none() => {
                    return Err(Error::Failed(format!(
                        "{}: not authorized to follow every database; name one in the URI, or use a user with \
                         the `readAnyDatabase` role",
                        self.cluster.describe()
                    )));
                }
                Err(cause) => {
                    self.cursor = None;
                    self.cluster.pause_or_fail("the change stream", &cause, began).await?;
                }
            }
        }
    }

    async fn reply(&mut self) -> DriverResult<Option<RawBatch>> {
        let cursor = match &mut self.cursor {
            Some(cursor) => cursor,
            none => {
                self.is_through_router = self.cluster.0.server.is_router().await?;
                let aggregate = rawdoc! {
                    "aggregate": 1,
                    "pipeline": [change_stream(&self.cluster, &self.start), self.stage.clone()],
                    "cursor": { "batchSize": BATCH_EVENTS as i32 },
                };
                none.insert(open(&self.cluster, aggregate).await?)
            }
        };
        cursor.try_next().await
    }
}

fn position_after(reply: &RawBatch) -> Result<Token, Box<dyn std::error::Error>> {
    let token = reply.as_raw_document().get_document("cursor")?.get_document("postBatchResumeToken")?;
    Ok(token.get_str("_data")?.to_owned().try_into()?)
}

pub(super) fn change_stream(cluster: &Cluster, start: &StreamStart) -> RawDocumentBuf {
    let mut stream = rawdoc! { "showExpandedEvents": true };
    if cluster.database().is_none() {
        stream.append(cstr!("allChangesForCluster"), true);
    }
    match start {
        StreamStart::At(moment) => {
            stream.append(cstr!("startAtOperationTime"), bson::Timestamp::from(*moment))
        }
        // Unlike `resumeAfter`, this passes the event that ends a dropped database's stream.
        StreamStart::After(token) => {
            stream.append(cstr!("startAfter"), rawdoc! { "_data": token.data.as_str() })
        }
    }
    rawdoc! { "$changeStream": stream }
}

pub(super) async fn open(cluster: &Cluster, aggregate: RawDocumentBuf) -> DriverResult<RawBatchCursor> {
    let client = &cluster.0.server.client;
    let options = (RunCursorCommandOptions::builder()
        .selection_criteria(client.selection_criteria().cloned()))
    .batch_size(BATCH_EVENTS)
    .max_time(IDLE_WAIT);
    let database = client.database(cluster.database().unwrap_or("admin"));
    database.run_raw_cursor_command(aggregate).with_options(options.build()).batch().await
}
