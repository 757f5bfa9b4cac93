//! What the readers give.

use dynaport_mql::Namespace;
use dynaport_mql::raw::DocBuf;

use crate::evidence::Evidence;

/// One operation of the application, counted once.
#[derive(Clone, Debug, PartialEq)]
pub struct Observed {
    /// The collection, also where the source says `db.$cmd`, unless the command is on a whole database.
    pub namespace: Namespace,
    /// In today's form, whatever the source's age: a `find`, `aggregate`, `count`, `distinct` or
    /// `findAndModify`, an `update` or `delete` of one statement, or an `insert` without its documents.
    /// Of any other command, only the first field is kept, and only if it has a `refusal`.
    pub command: DocBuf,
    /// Why the gateway refuses it, where `command` may no longer show that.
    pub refusal: Option<String>,
    /// Milliseconds since 1970.
    pub at: Option<i64>,
    /// 1, or the count in `$queryStats` or a recording. A `getMore` has 0 and the command that opened its cursor.
    pub executions: u64,
    /// Returned, matched, inserted or deleted, by all the executions together.
    pub documents: Option<u64>,
    pub upserted: u64,
    pub examined: Option<u64>,
    /// The time over which such a count was taken.
    pub seconds: Option<f64>,
}

/// How often the server used an index, and for how long it has been counting.
#[derive(Clone, Debug, PartialEq)]
pub struct IndexUse {
    pub namespace: Namespace,
    pub index: String,
    pub operations: u64,
    pub seconds: f64,
}

#[derive(Clone, Debug, Default)]
pub struct Reading {
    /// One for each file; for a dump or a server, one for each database's profile and each kind of counter.
    pub evidence: Vec<Evidence>,
    pub index_uses: Vec<IndexUse>,
}
