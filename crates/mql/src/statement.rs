//! One read or write of one collection, as a command or the Rust API asks for it.
//!
//! Filters, sorts, projections, updates and pipelines are still BSON here. Compiling them takes the collection's
//! collation, and MongoDB reports a fault in one of them as the failure of that statement alone.

use crate::raw::{DocBuf, OwnedValue};

#[derive(Clone, Debug)]
pub enum Statement {
    Find(Query),
    Count(Query),
    Distinct { key: String, query: Query },
    Aggregate(Aggregation),
    Insert(Vec<DocBuf>),
    Update { query: Query, modification: Modification, is_multi: bool },
    Delete { query: Query, is_multi: bool },
    FindAndUpdate { query: Query, modification: Modification, version: Return },
    FindAndDelete(Query),
}

/// The command that a statement comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Find,
    Count,
    Distinct,
    Aggregate,
    Insert,
    Update,
    Delete,
    FindAndModify,
}

impl Verb {
    const ALL: [Self; 8] = [
        Self::Find,
        Self::Count,
        Self::Distinct,
        Self::Aggregate,
        Self::Insert,
        Self::Update,
        Self::Delete,
        Self::FindAndModify,
    ];

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|verb| verb.name().eq_ignore_ascii_case(name))
    }

    pub fn name(self) -> &'static str {
        ["find", "count", "distinct", "aggregate", "insert", "update", "delete", "findAndModify"]
            [self as usize]
    }
}

impl Statement {
    pub fn verb(&self) -> Verb {
        match self {
            Self::Find(_) => Verb::Find,
            Self::Count(_) => Verb::Count,
            Self::Distinct { .. } => Verb::Distinct,
            Self::Aggregate(_) => Verb::Aggregate,
            Self::Insert(_) => Verb::Insert,
            Self::Update { .. } => Verb::Update,
            Self::Delete { .. } => Verb::Delete,
            Self::FindAndUpdate { .. } | Self::FindAndDelete(_) => Verb::FindAndModify,
        }
    }

    /// `None` for an insert and for a pipeline.
    pub fn query(&self) -> Option<&Query> {
        match self {
            Self::Find(query)
            | Self::Count(query)
            | Self::Distinct { query, .. }
            | Self::Update { query, .. }
            | Self::Delete { query, .. }
            | Self::FindAndUpdate { query, .. }
            | Self::FindAndDelete(query) => Some(query),
            Self::Aggregate(_) | Self::Insert(_) => None,
        }
    }

    /// Unset means the collection's.
    pub fn collation(&self) -> Option<&DocBuf> {
        match self {
            Self::Aggregate(aggregation) => aggregation.collation.as_ref(),
            other => other.query()?.collation.as_ref(),
        }
    }

    /// Whether it may miss the latest writes.
    pub fn accepts_lag(&self) -> bool {
        match self {
            Self::Find(query) | Self::Count(query) | Self::Distinct { query, .. } => query.accepts_lag,
            Self::Aggregate(aggregation) => aggregation.accepts_lag,
            _ => false,
        }
    }

    pub fn modification(&self) -> Option<&Modification> {
        match self {
            Self::Update { modification, .. } | Self::FindAndUpdate { modification, .. } => {
                Some(modification)
            }
            _ => None,
        }
    }
}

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
    /// The least key of the hinted index to read, and the key to stop before. Empty means no bound.
    pub min: DocBuf,
    pub max: DocBuf,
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

/// A pipeline and its options. Each member means what it does in MongoDB.
#[derive(Clone, Debug, Default)]
pub struct Aggregation {
    pub pipeline: Vec<DocBuf>,
    /// Unset means the collection's.
    pub collation: Option<DocBuf>,
    /// A command's `let`.
    pub variables: DocBuf,
    pub hint: Option<OwnedValue>,
    /// Lets it miss the latest writes, at half the price.
    pub accepts_lag: bool,
}

impl Aggregation {
    /// Whether it has an `$out` or a `$merge`. No pipeline within a stage may have one.
    pub fn writes(&self) -> bool {
        self.pipeline.iter().any(|stage| stage.get("$out").or(stage.get("$merge")).is_some())
    }

    pub fn new(stages: impl IntoIterator<Item = impl Into<DocBuf>>) -> Self {
        Self { pipeline: stages.into_iter().map(Into::into).collect(), ..Self::default() }
    }
}
