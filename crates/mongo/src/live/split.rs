//! Cuts a collection into ranges of about equal size.

use bson::rawdoc;
use dynaport_mql::raw::Kind;

use super::Server;
use crate::{Collection, Error, Id, Range};

/// A smaller range is not worth a cursor and a checkpoint of its own.
const MIN_DOCUMENTS_PER_RANGE: u64 = 10_000;

/// Enough for even ranges, and far below the 5% of a collection at which `$sample` scans all of it.
const SAMPLES_PER_RANGE: usize = 64;

/// The ranges are saved in one item, which holds each boundary twice and in hex.
const BYTES_OF_ALL_CUTS: usize = 48 * 1024;

impl Server {
    pub async fn split(&self, collection: &Collection, most: usize) -> Result<Vec<Range>, Error> {
        let worthwhile = collection.estimated_documents.unwrap_or(0) / MIN_DOCUMENTS_PER_RANGE;
        let ranges = worthwhile.min(most as u64) as usize;
        if ranges <= 1 {
            return Ok(vec![Range::default()]);
        }
        // The server sorts, because only it knows the collation of the `_id` index.
        let namespace = &collection.namespace;
        let command = rawdoc! {
            "aggregate": namespace.collection.as_str(),
            "pipeline": [
                { "$sample": { "size": (ranges * SAMPLES_PER_RANGE) as i64 } },
                { "$project": { "_id": 1 } },
                { "$sort": { "_id": 1 } },
            ],
            "cursor": {},
        };
        let sample = self
            .fetch(&namespace.database, command)
            .await
            .map_err(|cause| self.error_in(namespace, &cause))?;
        let mut cuts: Vec<Id> = sample
            .iter()
            .step_by(SAMPLES_PER_RANGE)
            .skip(1)
            .filter_map(|document| Id::of(document))
            .collect();
        // The server refuses a range that is empty by definition.
        cuts.retain(|cut| !matches!(cut.kind(), Kind::MinKey | Kind::MaxKey));
        cuts.dedup();
        cuts.retain(|cut| cut.bytes() <= BYTES_OF_ALL_CUTS);
        while cuts.iter().map(Id::bytes).sum::<usize>() > BYTES_OF_ALL_CUTS {
            cuts = cuts.into_iter().skip(1).step_by(2).collect();
        }

        Ok(Range::between(cuts))
    }
}
