//! What reads and writes answer.

use dynaport_mql::Error;
use dynaport_mql::raw::{DocBuf, OwnedValue};
use futures::stream::BoxStream;

use crate::Result;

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
