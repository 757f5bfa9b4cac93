//! The order in which a read gives its documents.

use std::sync::Arc;

use dynaport_mql::raw::Doc;
use dynaport_mql::{Collation, Error, IndexField, Sort, SortKey};

use super::bounds::IndexBounds;

/// Cheap to clone.
#[derive(Clone, Debug)]
pub struct RowOrder {
    sort: Arc<Sort>,
    pub source: OrderSource,
}

#[derive(Clone, Debug)]
pub enum OrderSource {
    /// The statement's own sort, which may be empty.
    Sort,
    /// A hinted index.
    Index(Arc<IndexBounds>),
    /// `$natural`, or a capped collection. No order of insertion is stored, and only ObjectIds can stand for it.
    Insertion,
}

impl RowOrder {
    pub fn new(sort: Sort, source: OrderSource) -> Self {
        Self { sort: Arc::new(sort), source }
    }

    pub fn by_id(descending: bool, collation: &Collation, source: OrderSource) -> Self {
        Self::new(
            Sort::by(vec![IndexField { path: dynaport_mql::Path::id(), descending }], collation),
            source,
        )
    }

    /// Whether any order will do.
    pub fn is_empty(&self) -> bool {
        self.sort.is_empty()
    }

    /// Whether it comes from a hint, from `$natural` or from the kind of collection.
    pub fn is_implied(&self) -> bool {
        !matches!(self.source, OrderSource::Sort)
    }

    pub fn fields(&self) -> &[IndexField] {
        self.sort.fields()
    }

    pub fn collation(&self) -> &Collation {
        self.sort.collation()
    }

    /// The document with the lesser key comes first.
    pub fn key(&self, doc: Doc<'_>) -> Result<SortKey, Error> {
        match &self.source {
            OrderSource::Index(bounds) => bounds.first_key(&self.sort, doc),
            OrderSource::Sort | OrderSource::Insertion => self.sort.key(doc),
        }
    }
}
