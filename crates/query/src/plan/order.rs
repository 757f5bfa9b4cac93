//! The order in which a read gives its documents.

use std::sync::Arc;

use dynaport_layout::{Stamp, Table};
use dynaport_mql::raw::{Doc, Kind, OwnedValue, Value};
use dynaport_mql::{Collation, Error, Filter, IndexField, Sort, SortKey, metadata};

use super::bounds::IndexBounds;
use crate::context::is_clustered;

/// Cheap to clone.
#[derive(Clone, Debug)]
pub struct RowOrder {
    sort: Arc<Sort>,
    pub source: OrderSource,
    /// If unset, they stay in the order of reading.
    ties: Option<Ties>,
    /// Set if it sorts by metadata, to the filter that gives those.
    annotator: Option<Filter>,
}

#[derive(Clone, Copy, Debug)]
enum Ties {
    ByInsertion { is_newest_first: bool },
    ById,
}

#[derive(Clone, Debug)]
pub enum OrderSource {
    /// The statement's own sort, which may be empty.
    Sort,
    /// A hinted index.
    Index(Arc<IndexBounds>),
    /// `$natural`, or a capped collection: by the stamps, even of documents with ObjectIds.
    Insertion { descending: bool },
}

impl RowOrder {
    pub fn new(sort: Sort, source: OrderSource) -> Self {
        Self { sort: Arc::new(sort), source, ties: None, annotator: None }
    }

    pub(crate) fn take_metadata_from(&mut self, filter: &Filter) {
        let has_metadata =
            self.fields().iter().any(|field| metadata::is_hidden(field.path.names()[0].as_bytes()));
        self.annotator = has_metadata.then(|| filter.clone());
    }

    /// With ties in the order in which MongoDB would scan this collection.
    pub fn breaking_ties(self, table: &Table) -> Self {
        if is_clustered(table) {
            Self { ties: Some(Ties::ById), ..self }
        } else {
            self.breaking_ties_towards(false)
        }
    }

    pub(super) fn breaking_ties_towards(self, is_newest_first: bool) -> Self {
        Self { ties: Some(Ties::ByInsertion { is_newest_first }), ..self }
    }

    /// Whether any order will do.
    pub fn is_empty(&self) -> bool {
        self.sort.is_empty() && !self.is_implied()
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
    pub fn key(&self, doc: Doc<'_>, stamp: Stamp) -> Result<SortKey, Error> {
        let id = || doc.get("_id").unwrap_or(Value::NULL);
        let then =
            |key: SortKey, value: Value<'_>, descending| key.then(value, descending, &Collation::SIMPLE);
        let key = match self.source {
            OrderSource::Sort if let Some(filter) = &self.annotator => {
                self.sort.key(filter.searches().annotate(doc)?.as_doc())?
            }
            OrderSource::Sort => self.sort.key(doc)?,
            OrderSource::Index(ref bounds) => bounds.first_key(&self.sort, doc)?,
            OrderSource::Insertion { .. } if stamp.is_unknown() && id().kind() != Kind::ObjectId => {
                return Err(Error::not_implemented(
                    "the order of insertion ($natural, or a capped collection) of a document that was stored without it; add a sort",
                ));
            }
            OrderSource::Insertion { descending } => {
                let stamp = OwnedValue::from(stamp.0.cast_signed());
                return Ok(then(then(SortKey::default(), stamp.as_value(), descending), id(), descending));
            }
        };
        let is_newest_first = match self.ties {
            None => return Ok(key),
            Some(Ties::ById) => return Ok(then(key, id(), false)),
            Some(Ties::ByInsertion { is_newest_first }) => is_newest_first,
        };
        let mut place = String::new();
        stamp.push_place(&mut place, id(), false);
        Ok(then(key, OwnedValue::from(place.as_str()).as_value(), is_newest_first))
    }
}
