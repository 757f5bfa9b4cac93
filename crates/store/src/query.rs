//! What reads and writes are asked, and what they answer.

use dynaport_mql::Error;
use dynaport_mql::raw::{DocBuf, OwnedValue};
use futures::stream::BoxStream;

use crate::Result;

/// Which documents, in which order. The default is all of them. Each member means what it does in MongoDB.
#[derive(Clone, Debug, Default)]
pub struct Query {
    pub filter: DocBuf,
    pub sort: DocBuf,
    pub projection: DocBuf,
    /// A command's `let`.
    pub variables: DocBuf,
    pub skip: u64,
    pub limit: Option<u64>,
    /// Unset means the collection's.
    pub collation: Option<DocBuf>,
    pub hint: Option<OwnedValue>,
    /// Lets a read miss the latest writes, at half the price. Writes and transactions ignore it.
    pub accepts_lag: bool,
}

impl Query {
    pub fn matching(filter: impl Into<DocBuf>) -> Self {
        Self { filter: filter.into(), ..Self::default() }
    }

    pub fn sorted(self, sort: impl Into<DocBuf>) -> Self {
        Self { sort: sort.into(), ..self }
    }

    pub fn projected(self, projection: impl Into<DocBuf>) -> Self {
        Self { projection: projection.into(), ..self }
    }

    pub fn limited(self, limit: u64) -> Self {
        Self { limit: Some(limit), ..self }
    }
}

/// What an update does.
#[derive(Clone, Debug)]
pub struct Modification {
    /// A document of operators, a replacement, or an array of stages.
    pub update: OwnedValue,
    pub array_filters: Option<DocBuf>,
    pub upsert: bool,
}

impl Modification {
    pub fn new(update: impl Into<DocBuf>) -> Self {
        Self { update: update.into().into(), array_filters: None, upsert: false }
    }

    /// Inserts a document if none matches.
    pub fn or_insert(self) -> Self {
        Self { upsert: true, ..self }
    }
}

/// Which version of a changed document to give back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Return {
    Before,
    After,
}

/// An answer that is read from DynamoDB as it is consumed.
pub type Documents = BoxStream<'static, Result<DocBuf>>;

#[derive(Debug, Default)]
pub struct Inserted {
    pub count: u64,
    /// Each with the document's position, in that order.
    pub failures: Vec<(usize, Error)>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Updated {
    pub matched: u64,
    pub modified: u64,
    /// The `_id` of the document that was inserted because none matched.
    pub upserted: Option<OwnedValue>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Found {
    pub document: Option<DocBuf>,
    pub updated: Updated,
}
