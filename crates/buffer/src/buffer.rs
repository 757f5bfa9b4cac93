//! The producer's side.

use std::sync::Arc;
use std::time::SystemTime;

use bson::oid::ObjectId;
use dynaport_layout::Table;
use dynaport_layout::plan::Storage;
use dynaport_mql::{Scope, prepare_insert};
use dynaport_store::{Collection, DocBuf};

use crate::backlog::Member;
use crate::{Backlog, Error, Redis, Result};

/// Takes documents for one collection. Once open it needs only Redis, so it outlasts an outage of DynamoDB.
#[derive(Clone)]
pub struct Buffer {
    backlog: Backlog,
    table: Arc<Table>,
    cap: u64,
}

impl Buffer {
    pub const DEFAULT_CAP: u64 = 1_000_000;
    /// With the drain's window, this bounds the drain's memory.
    pub const MAX_DOCUMENT_BYTES: usize = 1024 * 1024;

    /// The collection must exist, and have no unique index but that on `_id` and the table's own key. Redis
    /// must keep what it accepts, unless you [allow](Redis::allow_volatile) otherwise.
    pub async fn open(redis: &Redis, collection: &Collection) -> Result<Self> {
        let namespace = collection.namespace();
        let table = collection.table().await?.ok_or_else(|| Error::NoCollection(namespace.clone()))?;
        let mut unique = table
            .indexes()
            .iter()
            .filter(|index| index.spec.unique && &*index.name != dynaport_mql::ID_INDEX);
        if let Some(index) = unique.find(|index| index.storage != Storage::Key) {
            return Err(Error::UniqueIndex { namespace: namespace.clone(), index: index.name.to_string() });
        }
        redis.require_durable().await?;
        Ok(Self { backlog: redis.backlog(namespace), table: Arc::new(table), cap: Self::DEFAULT_CAP })
    }

    /// Refuses a push that would leave more unwritten documents than this, from all producers together.
    pub fn with_cap(self, cap: u64) -> Self {
        Self { cap, ..self }
    }

    pub fn backlog(&self) -> &Backlog {
        &self.backlog
    }

    /// Adds all of the documents or none, and says how many were not in the buffer already.
    ///
    /// A document with no `_id` gets one here, so that a drain can safely write it twice.
    ///
    /// ```no_run
    /// # use dynaport_buffer::{Buffer, Error};
    /// # async fn import(buffer: &Buffer, posts: Vec<dynaport_store::DocBuf>) -> Result<(), Error> {
    /// while let Err(error) = buffer.push(posts.clone()).await {
    ///     match error {
    ///         Error::Full { .. } => tokio::time::sleep(std::time::Duration::from_secs(1)).await,
    ///         _ => return Err(error),
    ///     }
    /// }
    /// # Ok(())
    /// # }
    /// ```
    pub async fn push(&self, documents: impl IntoIterator<Item = impl Into<DocBuf>>) -> Result<u64> {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64;
        let scope = Scope { now, ..Scope::default() };
        let members = documents.into_iter().enumerate().map(|(position, document)| {
            self.validate(position, &document.into(), &scope)
                .map_err(|cause| Error::InvalidDocument { position, cause })
        });
        let members: Vec<Member> = members.collect::<Result<_>>()?;
        self.backlog.push(&members, self.cap).await
    }

    /// Refuses a document that a drain would be sure to refuse, so that the producer gets the error.
    fn validate(&self, position: usize, document: &DocBuf, scope: &Scope) -> Result<Member, String> {
        if position as u64 >= self.cap {
            return Err(format!("the whole buffer holds only {} documents", self.cap));
        }
        let document = prepare_insert(document.as_doc(), ObjectId::new().bytes(), scope)
            .map_err(|error| error.message)?;
        let bytes = document.as_bytes().len();
        if bytes > Self::MAX_DOCUMENT_BYTES {
            return Err(format!("it has {bytes} bytes, and the limit is {}", Self::MAX_DOCUMENT_BYTES));
        }
        self.table.unique_values(document.as_bytes()).map_err(|cause| cause.to_string())?;
        Ok(document.into_bytes())
    }
}
