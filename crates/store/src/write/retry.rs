//! What a retryable write leaves in its item, and what a retry can tell from that.

use dynaport_layout::WriteId;
use dynaport_mql::raw::{Builder, DocBuf, OwnedValue};
use dynaport_mql::{Query, Return, Statement};
use futures::{StreamExt, TryStreamExt};
use xxhash_rust::xxh3::xxh3_64;

use crate::catalog_cache::NamespaceEntry;
use crate::error::in_doubt;
use crate::exec::Row;
use crate::{Collection, Found, Result, TransactionKey, Updated};

/// How many matches of its filter are searched for a write that names no `_id`.
const MAX_CANDIDATES: usize = 1000;

impl Collection {
    /// The same collection, for the statements of a retryable write. Each leaves an id that depends only on the
    /// session, the number and the statement.
    pub fn retryable(self, write: TransactionKey) -> Self {
        Self { retryable: Some((write, 0)), ..self }
    }

    /// The same collection, for the statement at this position in its command.
    pub fn for_statement(self, position: usize) -> Self {
        Self { retryable: self.retryable.map(|(write, _)| (write, position)), ..self }
    }

    pub(super) fn write_id(&self) -> Option<WriteId> {
        let (TransactionKey { session, number }, position) = self.retryable?;
        let named = [session.0, number.cast_unsigned().into(), position as u128].map(u128::to_le_bytes);
        Some(WriteId::new(*xxh3_64(named.as_flattened()).to_le_bytes().first_chunk()?))
    }

    /// The outcome of a [retryable](Self::retryable) statement that may have been applied before, if its item shows
    /// that. Otherwise it fails: the first attempt may have been overwritten, or may yet land. It writes nothing.
    pub async fn earlier_outcome(&self, statement: &Statement) -> Result<Found> {
        let shown = match self.write_id().zip(self.entry().await?) {
            Some((id, NamespaceEntry::Collection(meta))) if let Some(query) = candidates(statement) => {
                let selection = self.select_current(Some(meta), query)?;
                let is_ours = |row: &Row| std::future::ready(row.revision.has(&id));
                let row = selection.rows().await?.take(MAX_CANDIDATES).try_filter(is_ours).try_next().await?;
                row.and_then(|row| outcome(statement, &id, row))
            }
            _ => None,
        };
        let Some(mut found) = shown else {
            return Err(in_doubt(
                "it is a retry, and its item does not show the outcome of the first attempt",
            ));
        };
        if let Some((document, query)) = found.document.take().zip(statement.query()) {
            let meta = self.store.0.catalog_cache.snapshot().meta(&self.namespace)?;
            found.document = Some(self.select_current(meta, query.clone())?.plan.project(document)?);
        }
        Ok(found)
    }
}

/// The query for the documents that the statement may have written. A deleted one shows nothing.
fn candidates(statement: &Statement) -> Option<Query> {
    let by_id = |id: OwnedValue| Builder::new().with("_id", id).finish();
    match statement {
        Statement::Insert(docs) => {
            let is_id = Builder::new().with("$eq", docs.first()?.get("_id")?).finish();
            Some(Query::matching(by_id(is_id.into())))
        }
        Statement::Update { query, .. } | Statement::FindAndUpdate { query, .. } => {
            // The write may have made the rest of the filter false.
            let filter: DocBuf = query.filter.get("_id").map_or(query.filter.clone(), |id| by_id(id.into()));
            Some(Query { filter, projection: DocBuf::default(), hint: None, ..query.clone() })
        }
        _ => None,
    }
}

fn outcome(statement: &Statement, id: &WriteId, row: Row) -> Option<Found> {
    let is_upsert =
        statement.modification().is_some_and(|update| update.upsert) && row.revision.begins_with(id)?;
    let updated = match is_upsert {
        true => Updated { upserted: Some(row.id().into()), ..Updated::default() },
        false => Updated { matched: 1, modified: 1, upserted: None },
    };
    let document = match statement {
        Statement::FindAndUpdate { version: Return::After, .. } => {
            Some(row.revision.ends_with(id).then_some(row.doc)?)
        }
        Statement::FindAndUpdate { .. } if !is_upsert => return None,
        _ => None,
    };
    Some(Found { document, updated })
}
