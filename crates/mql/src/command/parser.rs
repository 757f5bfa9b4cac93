//! What the parsers of all commands share.

use std::time::Duration;

use super::Result;
use super::arguments::Arguments;
use super::concerns::ReadOptions;
use super::sessions::TransactionRef;
use super::spec::{Access, CommandSpec};
use crate::{Code, Error, Namespace, Query};

/// One command's fields, and what is known of it from its envelope.
pub(super) struct CommandParser<'a> {
    pub spec: &'static CommandSpec,
    pub database: &'a str,
    pub arguments: Arguments<'a>,
    pub transaction: Option<TransactionRef>,
    pub read: ReadOptions,
    pub cache_age: Option<Duration>,
    /// Whether it stands inside an `explain`.
    pub is_explained: bool,
}

impl CommandParser<'_> {
    /// The collection that the command's first field names.
    pub fn namespace(&self) -> Result<Namespace> {
        let subject = self.arguments.subject();
        let name = subject.as_str().ok_or_else(|| {
            let message = format!("collection name has invalid type {}", subject.kind().alias());
            // MongoDB's commands differ in this, by their age.
            let is_old = matches!(self.spec.name(), "count" | "distinct" | "validate" | "convertToCapped")
                || self.spec.name().starts_with("planCache");
            Error::new(if is_old { Code::InvalidNamespace } else { Code::TypeMismatch }, message)
        })?;
        self.checked(Namespace::new(self.database, name))
    }

    /// A namespace that is written in full, as `database.collection`.
    pub fn full_namespace(&self, text: &str) -> Result<Namespace> {
        let namespace: Namespace = text.parse().map_err(|_| invalid_namespace(text))?;
        check_database(&namespace.database)?;
        self.checked(namespace)
    }

    pub fn require_admin_database(&self) -> Result<()> {
        if self.database == "admin" {
            return Ok(());
        }
        let message = format!("{} may only be run against the admin database.", self.spec.name());
        Err(Error::new(Code::Unauthorized, message))
    }

    /// What every statement that chooses documents may have: a filter of this name, a sort, a hint and a collation.
    pub fn query(&self, statement: Arguments<'_>, filter: &str) -> Result<Query> {
        Ok(Query {
            filter: statement.owned_document(filter)?,
            sort: statement.owned_document("sort")?,
            hint: statement.hint()?,
            collation: statement.collation()?,
            variables: self.arguments.owned_document("let")?,
            ..Query::default()
        })
    }

    /// [`Self::query`] for a command that only reads.
    pub fn read_query(&self, filter: &str) -> Result<Query> {
        Ok(Query { accepts_lag: self.accepts_lag(), ..self.query(self.arguments, filter)? })
    }

    pub fn accepts_lag(&self) -> bool {
        self.read.accepts_lag(self.transaction.is_some(), self.cache_age)
    }

    /// The size in `cursor: {batchSize}`.
    pub fn first_batch_size(&self) -> Result<Option<u64>> {
        let cursor = self.arguments.document("cursor")?;
        cursor.map_or(Ok(None), |cursor| Arguments::new("cursor", cursor).count("batchSize"))
    }

    fn checked(&self, namespace: Namespace) -> Result<Namespace> {
        let is_reserved = self.spec.access == Access::Write && namespace.is_reserved();
        if namespace.has_valid_collection() && !is_reserved {
            Ok(namespace)
        } else {
            Err(invalid_namespace(namespace))
        }
    }
}

pub(super) fn check_database(name: &str) -> Result<()> {
    if !Namespace::is_valid_database(name) && name != "$external" {
        return Err(Error::new(Code::InvalidNamespace, format!("Invalid database name: '{name:.100}'")));
    }
    Ok(())
}

fn invalid_namespace(name: impl std::fmt::Display) -> Error {
    Error::new(Code::InvalidNamespace, format!("Invalid namespace specified '{name:.300}'"))
}
