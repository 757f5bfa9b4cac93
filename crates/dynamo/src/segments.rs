//! A scan that can be stopped after any page, and taken up by another process.

use dynaport_layout::{Item, ItemKey};
use serde::{Deserialize, Serialize};

use crate::read::{from_sdk, sdk_key};
use crate::request::Operation;
use crate::{Dynamo, Error};

/// How far one segment of a parallel Scan has come.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ScanPosition {
    segment: u16,
    segments: u16,
    /// The partition key and the sort key of the last item that was read.
    after: Option<(String, Option<String>)>,
}

impl ScanPosition {
    /// The start of each segment.
    pub fn starts(segments: u16) -> Vec<Self> {
        (0..segments).map(|segment| Self { segment, segments, after: None }).collect()
    }
}

impl Dynamo {
    /// Reads up to `limit` items consistently. Gives them, and the next position unless the segment has ended.
    pub async fn scan_from(
        &self,
        table: &str,
        position: &ScanPosition,
        limit: u16,
    ) -> Result<(Vec<Item>, Option<ScanPosition>), Error> {
        let after = position.after.clone().map(|(partition, sort)| sdk_key(&ItemKey { partition, sort }));
        let mut scan = (self.sdk().scan().table_name(table).consistent_read(true).limit(limit.into()))
            .set_exclusive_start_key(after)
            .set_return_consumed_capacity(self.capacity_wanted());
        if position.segments > 1 {
            scan = scan.segment(position.segment.into()).total_segments(position.segments.into());
        }
        let reply = self.send(Operation::Scan.on(table), || scan.clone().send()).await?;
        self.record_read(&reply.consumed_capacity);
        let last = reply.last_evaluated_key.and_then(|key| ItemKey::of(&from_sdk(key)));
        let next = last.map(|key| ScanPosition { after: Some((key.partition, key.sort)), ..*position });
        Ok((reply.items.into_iter().flatten().map(from_sdk).collect(), next))
    }
}
