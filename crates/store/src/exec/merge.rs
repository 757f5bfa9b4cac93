//! `$merge`: one ordinary write for each document.
//!
//! MongoDB gathers the documents into unordered batches. So a document that cannot be written keeps no other of
//! its batch from being written, and a pipeline that fails has written nothing of the batch that it was filling.

use std::collections::BTreeSet;
use std::iter::Peekable;
use std::vec;

use dynaport_mql::pipeline::{Merge, WhenMatched, WhenNotMatched};
use dynaport_mql::raw::{Builder, DocBuf, MAX_DOCUMENT_BYTES, OwnedValue};
use dynaport_mql::{Code, Error, IndexSpec, Scope, order};
use futures::TryStreamExt;
use futures::future::join_all;

use crate::write::WRITE_CONCURRENCY;
use crate::{Collection, Documents, Modification, Query, Result};

const BATCH_DOCUMENTS: usize = 100_000;

/// The filter that finds the document to merge with, and the document to merge.
type MergeWrite = (DocBuf, DocBuf);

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
            if unique.iter().all(|index| identifies(index, merge, scope)) { WRITE_CONCURRENCY } else { 1 };
        if merge.on() != ["_id"] && !unique.iter().any(|index| identifies(index, merge, scope)) {
            return Err(Error::new(
                Code(51183),
                "Cannot find index to verify that join fields will be unique",
            ));
        }
        let (mut batch, mut bytes) = (Vec::new(), 0);
        while let Some(doc) = documents.try_next().await? {
            let doc = identified(doc, merge, self.store.host());
            bytes += doc.as_bytes().len();
            if bytes > MAX_DOCUMENT_BYTES || batch.len() == BATCH_DOCUMENTS {
                self.merge_batch(std::mem::take(&mut batch), at_once, merge, scope).await?;
                bytes = doc.as_bytes().len();
            }
            batch.push((merge.filter(doc.as_doc())?, doc));
        }
        self.merge_batch(batch, at_once, merge, scope).await
    }

    /// Gives the first failure, once the other documents have been tried.
    async fn merge_batch(
        &self,
        batch: Vec<MergeWrite>,
        at_once: usize,
        merge: &Merge,
        scope: &Scope,
    ) -> Result<()> {
        let (mut batch, mut first_failure) = (batch.into_iter().peekable(), None);
        while batch.peek().is_some() {
            let round = next_round(&mut batch, at_once, scope);
            // New documents keep the pipeline's order, whichever is written first.
            let writes = round.into_iter().map(|(filter, doc)| {
                self.clone().reserving_place().merge_one(Query::matching(filter), doc, merge, scope)
            });
            for error in join_all(writes).await.into_iter().filter_map(Result::err) {
                if error.is_outage() || error.is_interruption() {
                    return Err(error);
                }
                first_failure.get_or_insert(error);
            }
        }
        first_failure.map_or(Ok(()), Err)
    }

    /// Besides that on `_id`. Fails if the collection takes no writes.
    async fn unique_indexes(&self) -> Result<Vec<IndexSpec>> {
        let permit = self.store.0.catalog_cache.writable(&self.namespace, false).await?;
        let declared = permit.iter().flat_map(|permit| permit.meta().read.plan().declared_indexes());
        Ok(declared
            .filter_map(|index| index.definition.spec().ok().cloned())
            .filter(|index| index.unique)
            .collect())
    }

    async fn merge_one(self, query: Query, doc: DocBuf, merge: &Merge, scope: &Scope) -> Result<()> {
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
                // Another writer has inserted it meanwhile.
                Err(error) if error.code == Code::DuplicateKey && update().await? => Ok(()),
                outcome => outcome.map(drop),
            },
        }
    }
}

/// The next statements that can be written side by side, since no two are for the same document.
fn next_round(
    batch: &mut Peekable<vec::IntoIter<MergeWrite>>,
    most: usize,
    scope: &Scope,
) -> Vec<MergeWrite> {
    let mut round = Vec::<MergeWrite>::new();
    let differ = |a: &DocBuf, b: &DocBuf| {
        order::compare(a.as_doc().into(), b.as_doc().into(), &scope.collation).is_ne()
    };
    while let Some(next) = batch
        .next_if(|(filter, _)| round.len() < most && round.iter().all(|(other, _)| differ(filter, other)))
    {
        round.push(next);
    }
    round
}

/// Whether the unique index is on exactly the fields that the merge matches by.
fn identifies(index: &IndexSpec, merge: &Merge, scope: &Scope) -> bool {
    let fields = BTreeSet::from_iter(index.fields.iter().map(|field| field.path.to_string()));
    index.partial.is_none() && index.collation == scope.collation && fields == BTreeSet::from_iter(merge.on())
}

/// A document that is matched by its `_id`, and has none, gets a new one.
fn identified(doc: DocBuf, merge: &Merge, host: &dynaport_dynamo::Host) -> DocBuf {
    if doc.get("_id").is_some() || !merge.on().iter().any(|field| field == "_id") {
        return doc;
    }
    let mut identified = Builder::new().with("_id", OwnedValue::object_id(host.object_id()));
    identified.extend(doc.as_doc());
    identified.finish()
}
