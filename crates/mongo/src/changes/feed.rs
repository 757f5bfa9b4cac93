//! A change stream that outlives its cursors.

use std::time::Duration;

use bson::{cstr, rawdoc};
use dynaport_mql::raw::Doc;
use futures::TryStreamExt;
use futures::future::BoxFuture;
use mongodb::error::Result as DriverResult;
use mongodb::options::RunCursorCommandOptions;
use mongodb::raw_batch_cursor::{RawBatch, RawBatchCursor};
use tokio::time::Instant;

use super::{Cluster, ClusterTime, Event, Token, event};
use crate::live::{documents_in, failure};
use crate::{ChangeStream, Changes, Error, LiveSource, Selection};

const BATCH_EVENTS: u32 = 4000;

/// How long the server waits for an event before it answers with none.
const IDLE_WAIT: Duration = Duration::from_millis(100);

const HISTORY_LOST: i32 = 286;
/// The oplog reaches back to the token's time and lacks its event.
const TOKEN_NOT_FOUND: i32 = 280;

pub(super) struct ClusterStream {
    cluster: Cluster,
    selection: Selection,
    start: StreamStart,
    cursor: Option<RawBatchCursor>,
    /// Learnt as each cursor opens.
    is_through_router: bool,
}

/// Where a new cursor starts.
enum StreamStart {
    At(ClusterTime),
    After(Token),
}

impl ChangeStream for ClusterStream {
    fn next(&mut self) -> BoxFuture<'_, Result<Changes, Error>> {
        Box::pin(self.next_batch())
    }
}

impl ClusterStream {
    pub fn after(cluster: &Cluster, selection: &Selection, after: &Token) -> Self {
        Self::new(cluster, selection.clone(), StreamStart::After(after.clone()))
    }

    pub async fn position(cluster: &Cluster) -> Result<Token, Error> {
        // Left to itself, the server starts one tick in the future, which no read may ask to follow.
        let start = StreamStart::At(cluster.cluster_time().await?);
        Ok(Self::new(cluster, Selection::of([]), start).next_batch().await?.position)
    }

    fn new(cluster: &Cluster, selection: Selection, start: StreamStart) -> Self {
        Self { cluster: cluster.clone(), selection, start, cursor: None, is_through_router: false }
    }

    async fn next_batch(&mut self) -> Result<Changes, Error> {
        let began = Instant::now();
        loop {
            match self.reply().await {
                Ok(Some(reply)) => {
                    let changes =
                        self.parse(&reply).map_err(|problem| Error::at(self.cluster.describe(), problem))?;
                    self.cluster.note_seen(changes.position.moment());
                    self.start = StreamStart::After(changes.position.clone());
                    return Ok(changes);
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
                none.insert(open(&self.cluster, &self.start).await?)
            }
        };
        cursor.try_next().await
    }

    fn parse(&self, reply: &RawBatch) -> Result<Changes, Box<dyn std::error::Error>> {
        let (received, mut events) = (documents_in(reply)?, Vec::new());
        for raw in &received {
            event::parse(Doc::parse(raw.as_bytes())?, &mut events)?;
        }
        events.retain(|event| self.cluster.offers(&event.namespace, &self.selection));
        let token = reply.as_raw_document().get_document("cursor")?.get_document("postBatchResumeToken")?;
        let position = token.get_str("_data")?.to_owned().try_into()?;
        Ok(batch(events, position, received.len(), self.is_through_router))
    }
}

/// `received` counts the events outside the selection too.
fn batch(events: Vec<Event>, position: Token, received: usize, is_through_router: bool) -> Changes {
    // A transaction's events share their moment, and may go on in the next batch.
    // Two shards can share a moment too, and a router holds one's event back until the other has passed it.
    Changes::new(events, position, received == BATCH_EVENTS as usize, received == 0 && !is_through_router)
}

async fn open(cluster: &Cluster, start: &StreamStart) -> DriverResult<RawBatchCursor> {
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
    let aggregate = rawdoc! {
        "aggregate": 1,
        "pipeline": [{ "$changeStream": stream }, event::projection()],
        "cursor": { "batchSize": BATCH_EVENTS as i32 },
    };
    let client = &cluster.0.server.client;
    let options = (RunCursorCommandOptions::builder()
        .selection_criteria(client.selection_criteria().cloned()))
    .batch_size(BATCH_EVENTS)
    .max_time(IDLE_WAIT);
    let database = client.database(cluster.database().unwrap_or("admin"));
    database.run_raw_cursor_command(aggregate).with_options(options.build()).batch().await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_empty_batch_at_a_moment_has_reached_it_only_on_a_replica_set() {
        let position = Token::try_from("820000000500000001".to_owned()).unwrap();
        let (moment, earlier) = (position.moment(), ClusterTime(position.moment().0 - 1));
        for is_through_router in [false, true] {
            let changes = batch(Vec::new(), position.clone(), 0, is_through_router);
            assert_eq!([changes.reach(earlier), changes.reach(moment)], [true, !is_through_router]);
        }
    }
}
