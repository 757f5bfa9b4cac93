//! A scan that can be stopped after any page, and taken up by another process.

use dynaport_layout::{Item, ItemKey};
use serde::{Deserialize, Serialize};

use crate::{Dynamo, Error, Segment};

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
        let after = position.after.clone().map(|(partition, sort)| ItemKey { partition, sort }.to_item());
        let scan = Segment::new(position.segment, position.segments).scan(table, limit);
        let (items, last_key) = self.scan_page(table, scan, after).await?;
        let last = last_key.as_ref().and_then(ItemKey::of);
        Ok((items, last.map(|key| ScanPosition { after: Some((key.partition, key.sort)), ..*position })))
    }
}
