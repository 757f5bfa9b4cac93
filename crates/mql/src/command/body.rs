//! A parsed command.

use super::change_stream::Watch;
use super::concerns::ReadOptions;
use super::connection::{Diagnostic, Hello, SaslStart};
use super::cursors::GetMore;
use super::definitions::{CreateIndexes, Rename};
use super::listings::Listing;
use super::reads::{Aggregate, Explain, Find};
use super::sessions::{SessionSet, TransactionRef};
use super::spec::{Access, CommandSpec};
use super::writes::{BulkWrite, DeleteStatement, FindAndModify, UpdateStatement, WriteBatch};
use super::{Administration, MapReduce, Report};
use crate::raw::{DocBuf, OwnedValue};
use crate::{Error, Namespace, Query, Statement};

/// ```
/// use dynaport_mql::raw::Doc;
/// use dynaport_mql::{Code, Command, Statement, json};
///
/// let find = json::parse_document("{find: 'orders', limit: 5, readConcern: {level: 'available'}}")?;
/// let statements = Command::parse("shop", Doc::parse(&find)?)?.statements();
/// assert!(matches!(&statements[..], [(_, Statement::Find(query))] if query.accepts_lag));
///
/// let refused = json::parse_document("{find: 'orders', returnKey: true}")?;
/// assert_eq!(Command::parse("shop", Doc::parse(&refused)?).unwrap_err().code, Code::NotImplemented);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Command {
    pub spec: &'static CommandSpec,
    pub options: CommonOptions,
    pub body: Body,
}

/// The options that several commands share.
#[derive(Clone, Debug, Default)]
pub struct CommonOptions {
    pub read: ReadOptions,
    pub in_transaction: bool,
    /// Why the write concern cannot be met. As in MongoDB, the command runs and then reports this.
    pub write_concern_error: Option<Error>,
    /// `allowDiskUse: false`.
    pub forbids_disk_use: bool,
    /// `bypassDocumentValidation`.
    pub bypasses_validation: bool,
    /// `bypassEmptyTsReplacement`.
    pub keeps_empty_timestamps: bool,
}

#[derive(Clone, Debug)]
pub enum Body {
    Find(Find),
    Count {
        namespace: Namespace,
        query: Query,
    },
    Distinct {
        namespace: Namespace,
        key: String,
        query: Query,
    },
    Aggregate(Aggregate),
    /// An `aggregate` that begins with one.
    Report(Report, Aggregate),
    MapReduce(MapReduce),
    Watch(Watch),
    /// Also an `aggregate` with `explain: true`.
    Explain(Explain),

    Insert(WriteBatch<DocBuf>),
    Update(WriteBatch<UpdateStatement>),
    Delete(WriteBatch<DeleteStatement>),
    FindAndModify(FindAndModify),
    BulkWrite(BulkWrite),

    GetMore(GetMore),
    KillCursors(Vec<i64>),

    /// The store checks the values of the options.
    Create {
        namespace: Namespace,
        options: DocBuf,
    },
    CollMod {
        namespace: Namespace,
        options: DocBuf,
    },
    ConvertToCapped {
        namespace: Namespace,
        bytes: u64,
    },
    CloneAsCapped {
        from: Namespace,
        to: Namespace,
        bytes: u64,
    },
    Rename(Rename),
    Drop(Namespace),
    DropDatabase,
    CreateIndexes(CreateIndexes),
    /// A name, a list of names, a key pattern or `*`.
    DropIndexes {
        namespace: Namespace,
        index: OwnedValue,
    },

    ListIndexes {
        namespace: Namespace,
        batch_size: Option<u64>,
    },
    ListCollections(Listing),
    ListDatabases(Listing),
    CollStats {
        namespace: Namespace,
        scale: u64,
    },
    DbStats {
        scale: u64,
    },

    CommitTransaction(TransactionRef),
    AbortTransaction(TransactionRef),
    StartSession,
    RefreshSessions(SessionSet),
    EndSessions(SessionSet),

    Hello(Hello),
    SaslStart(SaslStart),
    SaslContinue {
        payload: Vec<u8>,
    },
    Diagnostic(Diagnostic),
    Administration(Administration),
}

impl Command {
    /// What its user must be allowed. That is more than its [`CommandSpec::access`] if it holds a write.
    pub fn access(&self) -> Access {
        match &self.body {
            Body::Aggregate(aggregate) | Body::Report(_, aggregate) if aggregate.aggregation.writes() => {
                Access::Write
            }
            Body::MapReduce(command) if command.aggregation.writes() => Access::Write,
            Body::Administration(Administration::Profile(change)) if !change.is_empty() => Access::Write,
            Body::Explain(explain) => explain.access,
            _ => self.spec.access,
        }
    }

    /// A copy of the reads and writes that it asks for. The documents of an `insert` are one statement.
    pub fn statements(&self) -> Vec<(Namespace, Statement)> {
        let one = |namespace: &Namespace, statement| vec![(namespace.clone(), statement)];
        match &self.body {
            Body::Find(find) => one(&find.namespace, Statement::Find(find.query.clone())),
            Body::Count { namespace, query } => one(namespace, Statement::Count(query.clone())),
            Body::Distinct { namespace, key, query } => {
                one(namespace, Statement::Distinct { key: key.clone(), query: query.clone() })
            }
            Body::Aggregate(aggregate) => {
                one(&aggregate.namespace, Statement::Aggregate(aggregate.aggregation.clone()))
            }
            Body::MapReduce(command) => {
                one(&command.namespace, Statement::Aggregate(command.aggregation.clone()))
            }
            Body::Insert(batch) => one(&batch.namespace, Statement::Insert(batch.statements.clone())),
            Body::Update(batch) => batch.to_statements(),
            Body::Delete(batch) => batch.to_statements(),
            Body::FindAndModify(command) => one(&command.namespace, command.clone().into()),
            Body::BulkWrite(bulk) => bulk.to_statements(),
            _ => Vec::new(),
        }
    }
}
