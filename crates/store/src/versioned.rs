//! Compare-and-swap, for a program that decides in its own code what a document is to become.

use dynaport_mql::raw::DocBuf;
use dynaport_mql::{Code, Error, Namespace, prepare_insert};
use futures::TryStreamExt;

use crate::catalog_cache::{NamespaceEntry, is_a_view};
use crate::exec::{Row, plain_scope};
use crate::write::CommitOutcome;
use crate::{Collection, Query, Result};

/// A document as it was read. It stays good for one write, until anybody writes the document.
#[derive(Clone, Debug)]
pub struct Versioned {
    namespace: Namespace,
    /// Tells which of the collection's tables the row is of.
    keyed_since: u64,
    row: Row,
}

impl Versioned {
    pub fn document(&self) -> &DocBuf {
        &self.row.doc
    }
}

impl Collection {
    /// Like [`find`](Self::find), but each document can then be written with no further read. They come
    /// whole and up to date, whatever the query says of projection and lag.
    pub async fn find_versioned(&self, query: Query) -> Result<Vec<Versioned>> {
        let meta = match self.entry().await? {
            Some(NamespaceEntry::View(_)) => return Err(is_a_view(&self.namespace)),
            Some(NamespaceEntry::Collection(meta)) => Some(meta),
            None => None,
        };
        let keyed_since = meta.as_ref().map_or(0, |meta| meta.definition.keying.since);
        let selection = self.select_current(meta, query)?;
        let rows: Vec<_> = self.validated(selection.page().await?.try_collect().await).await?;
        Ok(rows
            .into_iter()
            .map(|row| Versioned { namespace: self.namespace.clone(), keyed_since, row })
            .collect())
    }

    /// Replaces the document, unless it has been written since it was read. Says whether it did.
    /// The replacement keeps the `_id`. In a transaction, it is the commit that finds out.
    pub async fn replace_if_unchanged(
        &self,
        seen: &Versioned,
        replacement: impl Into<DocBuf>,
    ) -> Result<bool> {
        let replacement = replacement.into();
        if replacement.get("_id") != Some(seen.row.id()) {
            return Err(Error::new(Code::ImmutableField, "a replacement must have the document's `_id`"));
        }
        self.swap(
            seen,
            Some(&prepare_insert(replacement.as_doc(), Default::default(), &plain_scope(self.store.host()))?),
        )
        .await
    }

    /// Deletes the document, unless it has been written since it was read. Says whether it did.
    pub async fn delete_if_unchanged(&self, seen: &Versioned) -> Result<bool> {
        self.swap(seen, None).await
    }

    async fn swap(&self, seen: &Versioned, after: Option<&DocBuf>) -> Result<bool> {
        if seen.namespace != self.namespace {
            let message = format!("the document was read from {}, not {}", seen.namespace, self.namespace);
            return Err(Error::new(Code::InvalidNamespace, message));
        }
        match Box::pin(self.write(Some((seen.keyed_since, &seen.row)), after, None)).await? {
            CommitOutcome::Applied => Ok(true),
            CommitOutcome::Outdated(_) => Ok(false),
            CommitOutcome::Duplicate(duplicate) => Err(duplicate.error),
        }
    }
}
