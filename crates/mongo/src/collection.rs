//! A collection as its source describes it.

use bson::Document;
use dynaport_mql::Namespace;

use crate::legacy;

#[derive(Clone, Debug, PartialEq)]
pub struct Collection {
    pub namespace: Namespace,
    pub kind: CollectionKind,
    /// The options of MongoDB's `create` command.
    pub options: Document,
    /// MongoDB's index specifications, without `_id_`. Each has a `key` and a `name`. One with no
    /// `collation` compares bytes, even where the collection has a default collation.
    pub indexes: Vec<Document>,
    /// Only a live server knows it beforehand.
    pub estimated_documents: Option<u64>,
    /// In hex, as mongodump writes it.
    pub uuid: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CollectionKind {
    Ordinary,
    /// Only a definition: reading it yields no documents.
    View,
    /// Reading it yields measurements, not the buckets that hold them.
    TimeSeries,
}

/// A collection's options and indexes as a dump or a server gives them, in the form of any version of MongoDB.
#[derive(Clone, Debug, Default)]
pub(crate) struct CollectionSpec {
    pub options: Document,
    pub indexes: Vec<Document>,
    pub uuid: Option<String>,
}

impl CollectionSpec {
    pub fn kind(&self) -> CollectionKind {
        if self.options.contains_key("timeseries") {
            CollectionKind::TimeSeries
        } else if self.options.contains_key("viewOn") {
            CollectionKind::View
        } else {
            CollectionKind::Ordinary
        }
    }
}

impl Collection {
    pub(crate) fn new(namespace: Namespace, description: CollectionSpec, warnings: &mut Vec<String>) -> Self {
        let kind = description.kind();
        let mut warn = |change: String| warnings.push(format!("{namespace}: {change}"));
        let options = legacy::modern_options(description.options, &mut warn);
        let indexes = legacy::modern_indexes(description.indexes, &mut warn);
        Self { namespace, kind, options, indexes, estimated_documents: None, uuid: description.uuid }
    }
}
