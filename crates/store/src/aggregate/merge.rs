//! `$merge`: one ordinary write for each document.

use std::collections::BTreeSet;

use dynaport_mql::pipeline::{Merge, WhenMatched, WhenNotMatched};
use dynaport_mql::raw::{Builder, DocBuf, OwnedValue};
use dynaport_mql::{Code, Error, IndexSpec, Scope, order};
use futures::TryStreamExt;
use futures::future::join_all;

use crate::write::{WRITES_AT_ONCE, new_id};
use crate::{Collection, Documents, Modification, Query, Result};

impl Collection {
    pub(super) async fn merge_all(
        &self,
        mut documents: Documents,
        merge: &Merge,
        scope: &Scope,
    ) -> Result<()> {
        // Where one document's write can refuse another's, the order matters.
        let unique = self.unique_indexes().await?;
        let at_once =
            if unique.iter().all(|index| identifies(index, merge, scope)) { WRITES_AT_ONCE } else { 1 };
        if merge.on() != ["_id"] && !unique.iter().any(|index| identifies(index, merge, scope)) {
            return Err(Error::new(
                Code(51183),
                "Cannot find index to verify that join fields will be unique",
            ));
        }
        let mut batch: Vec<(DocBuf, DocBuf)> = Vec::new();
        while let Some(doc) = documents.try_next().await? {
            let doc = identified(doc, merge);
            let filter = merge.filter(doc.as_doc())?;
            let is_the_same = |(other, _): &(DocBuf, DocBuf)| {
                order::compare(other.as_doc().into(), filter.as_doc().into(), &scope.collation).is_eq()
            };
            if batch.len() == at_once || batch.iter().any(is_the_same) {
                self.merge_together(std::mem::take(&mut batch), merge, scope).await?;
            }
            batch.push((filter, doc));
        }
        self.merge_together(batch, merge, scope).await
    }

    /// Besides that on `_id`. Fails if the collection takes no writes.
    async fn unique_indexes(&self) -> Result<Vec<IndexSpec>> {
        let permit = self.store.0.directory.writable(&self.namespace, false).await?;
        let declared = permit.iter().flat_map(|permit| permit.layout().declared_indexes()).skip(1);
        Ok(declared
            .filter_map(|index| IndexSpec::parse(index.as_doc()).ok())
            .filter(|index| index.unique)
            .collect())
    }

    async fn merge_together(&self, batch: Vec<(DocBuf, DocBuf)>, merge: &Merge, scope: &Scope) -> Result<()> {
        let writes =
            batch.into_iter().map(|(filter, doc)| self.merge_one(Query::matching(filter), doc, merge, scope));
        join_all(writes).await.into_iter().collect()
    }

    async fn merge_one(&self, query: Query, doc: DocBuf, merge: &Merge, scope: &Scope) -> Result<()> {
        let by = |operator| Builder::new().with(operator, doc.clone()).finish().into();
        let inserts = merge.when_not_matched == WhenNotMatched::Insert;
        let (update, upsert) = match &merge.when_matched {
            WhenMatched::Fail => return self.insert_one(doc).await.map(drop),
            WhenMatched::Replace => (doc.clone().into(), inserts),
            WhenMatched::Merge => (by("$set"), inserts),
            WhenMatched::KeepExisting => (by("$setOnInsert"), inserts),
            // What is inserted is the document itself, and not what the stages would make of it.
            WhenMatched::Pipeline(stages) => (stages.clone(), false),
        };
        let target = self.clone().in_scope(merge.scope(doc.as_doc(), scope)?);
        let modification = Modification { update, array_filters: None, upsert };
        let update = async || {
            let updated = target.update_one(query.clone(), modification.clone()).await?;
            Ok::<_, Error>(updated.matched > 0 || updated.upserted.is_some())
        };
        match merge.when_not_matched {
            _ if update().await? => Ok(()),
            WhenNotMatched::Discard => Ok(()),
            WhenNotMatched::Fail => Err(Error::new(
                Code::MergeStageNoMatchingDocument,
                "$merge could not find a matching document in the target collection",
            )),
            WhenNotMatched::Insert => match self.insert_one(doc).await {
                // A rival has inserted it meanwhile.
                Err(error) if error.code == Code::DuplicateKey && update().await? => Ok(()),
                outcome => outcome.map(drop),
            },
        }
    }
}

/// Whether the unique index is on exactly the fields that the merge matches by.
fn identifies(index: &IndexSpec, merge: &Merge, scope: &Scope) -> bool {
    let fields = BTreeSet::from_iter(index.fields.iter().map(|field| field.path.to_string()));
    index.partial.is_none() && index.collation == scope.collation && fields == BTreeSet::from_iter(merge.on())
}

/// A document that is matched by its `_id`, and has none, gets a new one.
fn identified(doc: DocBuf, merge: &Merge) -> DocBuf {
    if doc.get("_id").is_some() || !merge.on().iter().any(|field| field == "_id") {
        return doc;
    }
    let mut identified = Builder::new().with("_id", OwnedValue::object_id(new_id()));
    identified.extend(doc.as_doc());
    identified.finish()
}
