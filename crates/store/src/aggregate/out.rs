//! `$out`.
//!
//! MongoDB fills a new collection and renames it. A table cannot be renamed, and its name, key design and
//! stream must outlast this. So the whole result is computed and checked first, and the collection is
//! then brought into line with it, document by document.

use std::collections::{HashMap, HashSet};

use dynaport_mql::pipeline::Budget;
use dynaport_mql::raw::{DocBuf, Value};
use dynaport_mql::{Change, Code, Error, IndexSpec, prepare_insert};
use futures::{StreamExt, TryStreamExt};

use crate::directory::Layout;
use crate::error::unstorable;
use crate::read::{Row, Rows, Selection, plain_scope};
use crate::write::{Sent, WRITES_AT_ONCE, new_id};
use crate::{Collection, Documents, Query, Result};

impl Collection {
    pub(super) async fn replace_all(&self, documents: Documents, budget: &Budget) -> Result<()> {
        let directory = &self.store.0.directory;
        let exists = directory.writable(&self.namespace, false).await?.is_some();
        if exists && !self.store.settings().allow_drop {
            let message = format!(
                "not authorized to replace {} by $out; start the gateway with --allow-drop",
                self.namespace
            );
            return Err(Error::new(Code::Unauthorized, message));
        }
        let prepared = documents.map(|doc| prepare_insert(doc?.as_doc(), new_id(), &plain_scope()));
        let mut held = budget.hold("$out");
        let result = held.collect(prepared.boxed()).await?;
        if let Some(permit) = directory.writable(&self.namespace, true).await? {
            self.check_all(permit.layout(), &result)?;
        }
        if exists { self.become_only(&result).await } else { self.insert_all(result).await }
    }

    /// Whatever would make a write fail, before the first is made.
    fn check_all(&self, layout: &Layout, result: &[DocBuf]) -> Result<()> {
        let mut claimed = HashSet::new();
        for doc in result {
            if self.validates {
                layout.validate(None, doc.as_doc())?;
            }
            let claims = layout.write.claims(doc.as_bytes()).map_err(unstorable)?;
            if let Some(taken) = claims.iter().find(|claim| !claimed.insert(claim.digest)) {
                let on_id = IndexSpec::on_id(layout.write.collation().clone());
                let index = layout.write.indexes().iter().find(|index| &*index.name == taken.index);
                let spec = index.map_or(&on_id, |index| &index.spec);
                let values = spec.keys(doc.as_doc()).ok().and_then(|keys| keys.into_iter().next());
                return Err(layout.duplicate_key(taken.index, spec, &values.unwrap_or_default()));
            }
        }
        Ok(())
    }

    /// Deletes last, so that a run which is cut short has lost as little as can be. Only a document whose
    /// unique value an old one still holds has to wait for that.
    async fn become_only(&self, result: &[DocBuf]) -> Result<()> {
        let mut missing: HashMap<_, _> = result.iter().map(|doc| (identity(doc), doc)).collect();
        let replacements = self.all_rows().await?.try_filter_map(|row| {
            let doc = missing.remove(&identity(&row.doc)).filter(|doc| **doc != row.doc);
            std::future::ready(Ok(doc.map(|doc| self.replace(row, doc.clone()))))
        });
        let refused: Vec<_> = replacements.boxed().try_buffer_unordered(WRITES_AT_ONCE).try_collect().await?;
        let mut waiting = Vec::from_iter(refused.into_iter().flatten());

        let new = Vec::from_iter(result.iter().filter(|doc| missing.contains_key(&identity(doc))).cloned());
        for (position, error) in self.insert_many(new.clone(), false).await?.failures {
            match error.code {
                Code::DuplicateKey => waiting.push(new[position].clone()),
                _ => return Err(error),
            }
        }

        let mut kept: HashSet<_> = result.iter().map(identity).collect();
        waiting.iter().for_each(|doc| _ = kept.remove(&identity(doc)));
        let stale =
            self.all_rows().await?.try_filter(|row| std::future::ready(!kept.contains(&identity(&row.doc))));
        let delete = |row: Row| async move { self.write(Some(&row), None).await.map(drop) };
        stale.boxed().try_for_each_concurrent(WRITES_AT_ONCE, delete).await?;
        self.insert_all(waiting).await
    }

    /// Gives the document back if it could not take the row's place.
    async fn replace(&self, row: Row, doc: DocBuf) -> Result<Option<DocBuf>> {
        let is_applied = matches!(self.write(Some(&row), Some(&doc)).await?, Sent::Applied);
        Ok((!is_applied).then_some(doc))
    }

    async fn insert_all(&self, documents: Vec<DocBuf>) -> Result<()> {
        let inserted = self.insert_many(documents, false).await?;
        inserted.failures.into_iter().next().map_or(Ok(()), |(_, error)| Err(error))
    }

    async fn all_rows(&self) -> Result<Rows> {
        let layout = self.resolve().await?.layout;
        let selection =
            Selection::new(self, layout, &Query::default(), |read| read.change = Some(Change::Whole))?;
        selection.rows().await
    }
}

/// The `_id`, to the byte.
fn identity(doc: &DocBuf) -> (u8, Vec<u8>) {
    let id = doc.get("_id").unwrap_or(Value::NULL);
    (id.kind() as u8, id.as_bytes().into())
}
