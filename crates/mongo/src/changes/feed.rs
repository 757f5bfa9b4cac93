//! A cluster's changes, as a follower takes them.

use dynaport_mql::raw::Doc;
use futures::future::BoxFuture;
use mongodb::raw_batch_cursor::RawBatch;

use super::cursor::{BATCH_EVENTS, EventCursor, StreamStart};
use super::{Cluster, ClusterTime, Event, Token, event};
use crate::live::documents_in;
use crate::{ChangeStream, Changes, Error, LiveSource, Selection};

pub(super) struct ClusterStream {
    cursor: EventCursor,
    selection: Selection,
}

impl ChangeStream for ClusterStream {
    fn next(&mut self) -> BoxFuture<'_, Result<Changes, Error>> {
        Box::pin(async {
            let (reply, position) = self.cursor.next().await?;
            self.parse(&reply, position).map_err(|problem| Error::at(self.cursor.cluster.describe(), problem))
        })
    }

    fn hurry_past(&mut self, moment: ClusterTime) {
        self.cursor.hurry_past(moment);
    }
}

impl ClusterStream {
    pub fn after(cluster: &Cluster, selection: &Selection, after: &Token) -> Self {
        Self::new(cluster, selection.clone(), StreamStart::After(after.clone()))
    }

    pub async fn position(cluster: &Cluster) -> Result<Token, Error> {
        // Left to itself, the server starts one tick in the future, which no read may ask to follow.
        let start = StreamStart::At(cluster.cluster_time().await?);
        Ok(Self::new(cluster, Selection::of([]), start).next().await?.position)
    }

    fn new(cluster: &Cluster, selection: Selection, start: StreamStart) -> Self {
        Self { cursor: EventCursor::new(cluster, start, event::projection()), selection }
    }

    fn parse(&self, reply: &RawBatch, position: Token) -> Result<Changes, Box<dyn std::error::Error>> {
        let (received, mut events) = (documents_in(reply)?, Vec::new());
        for raw in &received {
            event::parse(Doc::parse(raw.as_bytes())?, &mut events)?;
        }
        events.retain(|event| self.cursor.cluster.offers(&event.namespace, &self.selection));
        Ok(batch(events, position, received.len(), self.cursor.is_through_router))
    }
}

/// `received` counts the events outside the selection too.
fn batch(events: Vec<Event>, position: Token, received: usize, is_through_router: bool) -> Changes {
    // A transaction's events share their moment, and may go on in the next batch.
    // Two shards can share a moment too, and a router holds one's event back until the other has passed it.
    Changes::new(events, position, received == BATCH_EVENTS as usize, received == 0 && !is_through_router)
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
