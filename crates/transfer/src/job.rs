//! A source, and the table that each of its collections is stored in.

use std::path::Path;
use std::sync::Arc;

use dynaport_assess::survey::{Survey, survey};
use dynaport_layout::index::IndexEntry;
use dynaport_layout::{Stamp, Stored, Table, WireItem};
use dynaport_mongo::{Position, Range, Record, Slice, Source};
use dynaport_mql::Namespace;
use dynaport_mql::raw::{Doc, OwnedValue};

use crate::state::Checkpoint;
use crate::{Error, Observer};

/// A live collection gets a range for every so many documents, within these bounds.
const DOCUMENTS_PER_RANGE: u64 = 1_000_000;
const MIN_RANGES: u64 = 64;
const MAX_RANGES: u64 = 1024;

/// None of them is stored, since nothing says which the application means.
pub(crate) const DUPLICATE_ID: &str = "duplicate key: a document on another shard has the same _id";

pub(crate) struct Job {
    pub source: Source,
    pub collections: Vec<Arc<Surveyed>>,
}

pub(crate) struct Surveyed {
    pub table: Table,
    pub survey: Survey,
}

impl Job {
    pub async fn survey(
        source: &Source,
        tables: Vec<Table>,
        scratch: &Path,
        observer: &dyn Observer,
    ) -> Result<Self, Error> {
        let surveys = survey(source, &tables, scratch, observer).await?;
        let collections =
            tables.into_iter().zip(surveys).map(|(table, survey)| Arc::new(Surveyed { table, survey }));
        Ok(Self { source: source.clone(), collections: collections.collect() })
    }

    /// For a server that itself enforces all that the tables take to be unique, and so need not be read.
    pub fn live(source: &Source, tables: Vec<Table>) -> Self {
        let surveyed = |table: Table| {
            let listed =
                source.collections().iter().find(|listed| listed.namespace == table.plan().namespace);
            Some(Arc::new(Surveyed { survey: Survey::unread(listed?), table }))
        };
        Self { source: source.clone(), collections: tables.into_iter().filter_map(surveyed).collect() }
    }

    pub fn expected_documents(&self) -> Option<u64> {
        self.collections.iter().map(|collection| collection.survey.documents).sum()
    }

    /// The ranges that make up a collection. A server's are different each time.
    pub async fn ranges(&self, collection: &Surveyed) -> Result<Vec<Range>, Error> {
        if !self.source.is_live() {
            return Ok(Range::cut_at(&collection.survey.marks.taken));
        }
        let most =
            (collection.survey.documents.unwrap_or(0) / DOCUMENTS_PER_RANGE).clamp(MIN_RANGES, MAX_RANGES);
        Ok(self.source.split(collection.namespace(), most as usize).await?)
    }
}

impl Surveyed {
    pub fn namespace(&self) -> &Namespace {
        &self.table.plan().namespace
    }

    /// What is left of a range.
    pub fn slice(&self, Checkpoint { range, after }: Checkpoint) -> Slice {
        Slice { namespace: self.namespace().clone(), range, after }
    }

    /// The items for a document, or why it gets none. Copy and verify agree because both ask here.
    pub fn store(&self, record: &Record) -> Result<Stored, String> {
        match self.survey.duplicates.get(&record.position) {
            Some(reason) => Err(reason.clone()),
            None if matches!(record.position, Position::Duplicate { .. }) => Err(DUPLICATE_ID.into()),
            None => self.table.store(&record.bson, Stamp(record.number)).map_err(|reason| reason.to_string()),
        }
    }
}

pub(crate) fn side_items(stored: &Stored) -> impl Iterator<Item = WireItem> {
    stored.entries.iter().map(IndexEntry::to_wire).chain(stored.parts.iter().cloned())
}

pub(crate) fn id_in(bson: &[u8]) -> Option<OwnedValue> {
    Doc::parse(bson).ok()?.get("_id").map(OwnedValue::from)
}
