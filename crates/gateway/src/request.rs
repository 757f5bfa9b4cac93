//! One command, as its module sees it.

use std::sync::OnceLock;
use std::time::Duration;

use dynaport_mql::{Code, Error, Namespace};
use dynaport_store::{Collection, Query, Store, Transaction};
use tokio::time::Instant;

use crate::arguments::Arguments;
use crate::client::Client;
use crate::gateway::Gateway;
use crate::sessions::{SessionId, TransactionId};
use crate::{Access, Command, Result, Role, concerns};

pub struct Request<'a> {
    pub gateway: &'a Gateway,
    pub client: &'a Client,
    pub command: &'static Command,
    pub database: &'a str,
    pub arguments: Arguments<'a>,
    pub session: Option<SessionId>,
    pub transaction_number: Option<i64>,
    /// Set once the command has joined it.
    pub transaction: Option<Transaction>,
    /// When `maxTimeMS` runs out.
    pub deadline: Option<Instant>,
    /// The first failure of a statement, which a write reports inside a reply that is `ok`.
    pub statement_failure: OnceLock<Code>,
}

impl<'a> Request<'a> {
    /// Checks all that does not depend on what the command does.
    pub fn new(
        gateway: &'a Gateway,
        client: &'a Client,
        command: &'static Command,
        database: &'a str,
        arguments: Arguments<'a>,
    ) -> Result<Self> {
        let mut request = Self {
            gateway,
            client,
            command,
            database,
            arguments,
            session: None,
            transaction_number: None,
            transaction: None,
            deadline: None,
            statement_failure: OnceLock::new(),
        };
        request.authorize(command.access)?;
        check_database(database)?;
        request.session =
            arguments.document("lsid")?.map(|lsid| SessionId::parse(client, lsid)).transpose()?;
        request.transaction_number = arguments.integer("txnNumber")?;
        let allowed = arguments.count("maxTimeMS")?.filter(|&millis| millis > 0);
        request.deadline =
            allowed.and_then(|millis| Instant::now().checked_add(Duration::from_millis(millis)));
        Ok(request)
    }

    pub fn store(&self) -> &'a Store {
        &self.gateway.store
    }

    pub fn authorize(&self, access: Access) -> Result<()> {
        let name = self.command.name();
        let message = match self.client.user.get() {
            None if self.gateway.users.is_some() && access > Access::Anyone => {
                format!("Command {name} requires authentication")
            }
            Some(user) if user.role == Role::ReadOnly && access == Access::Write => {
                format!(
                    "not authorized on {} to execute command {name}: `{}` may only read",
                    self.database, user.name
                )
            }
            _ => return Ok(()),
        };
        Err(Error::new(Code::Unauthorized, message))
    }

    pub fn require_admin_database(&self) -> Result<()> {
        if self.database == "admin" {
            return Ok(());
        }
        let message = format!("{} may only be run against the admin database.", self.command.name());
        Err(Error::new(Code::Unauthorized, message))
    }

    /// The collection that the command's first field names.
    pub fn namespace(&self) -> Result<Namespace> {
        let subject = self.arguments.subject();
        let name = subject.as_str().ok_or_else(|| {
            Error::new(
                Code::TypeMismatch,
                format!("collection name has invalid type {}", subject.kind().alias()),
            )
        })?;
        self.checked(Namespace::new(self.database, name))
    }

    /// A namespace that is written in full, as `database.collection`.
    pub fn parse_namespace(&self, text: &str) -> Result<Namespace> {
        let namespace: Namespace = text.parse().map_err(|_| invalid_namespace(text))?;
        check_database(&namespace.database)?;
        self.checked(namespace)
    }

    /// [`Self::namespace`], within the request's transaction.
    pub fn collection(&self) -> Result<Collection> {
        self.open(self.namespace()?)
    }

    pub fn open(&self, namespace: Namespace) -> Result<Collection> {
        let mut collection = self.store().collection(namespace);
        if let Some(transaction) = &self.transaction {
            collection = collection.within(transaction);
        }
        if self.arguments.flag("bypassDocumentValidation")? {
            collection = collection.unvalidated();
        }
        if self.arguments.flag("bypassEmptyTsReplacement")? {
            collection = collection.keeping_empty_timestamps();
        }
        Ok(collection)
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

    pub fn transaction_id(&self) -> Option<TransactionId> {
        Some(TransactionId { session: self.session.clone()?, number: self.transaction_number? })
    }

    /// Whether a read may miss the latest writes.
    pub fn accepts_lag(&self) -> Result<bool> {
        concerns::accepts_lag(self)
    }

    /// Unless the command forbids it, MongoDB goes on past its memory limit by spilling to disk.
    pub fn refuse_spilling(&self, error: Error) -> Error {
        let may_spill = self.arguments.boolean("allowDiskUse") != Ok(Some(false));
        match error.code {
            Code::QueryExceededMemoryLimitNoDiskUseAllowed if may_spill => {
                Error::not_implemented(format_args!("spilling to disk (`allowDiskUse`): {error}"))
            }
            _ => error,
        }
    }

    /// [`Self::query`] for a command that only reads.
    pub fn read_query(&self, filter: &str) -> Result<Query> {
        Ok(Query { accepts_lag: self.accepts_lag()?, ..self.query(self.arguments, filter)? })
    }

    fn checked(&self, namespace: Namespace) -> Result<Namespace> {
        let is_reserved = self.command.access == Access::Write && namespace.is_reserved();
        if namespace.has_valid_collection() && !is_reserved {
            Ok(namespace)
        } else {
            Err(invalid_namespace(namespace))
        }
    }
}

fn check_database(name: &str) -> Result<()> {
    if !Namespace::is_valid_database(name) && name != "$external" {
        return Err(Error::new(Code::InvalidNamespace, format!("Invalid database name: '{name:.100}'")));
    }
    Ok(())
}

fn invalid_namespace(name: impl std::fmt::Display) -> Error {
    Error::new(Code::InvalidNamespace, format!("Invalid namespace specified '{name:.300}'"))
}
