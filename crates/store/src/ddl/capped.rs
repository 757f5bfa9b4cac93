//! `convertToCapped` and `cloneCollectionAsCapped`.

use dynaport_catalog::Phase;
use dynaport_dynamo::Remedy;
use dynaport_mql::raw::{Builder, DocBuf, OwnedValue};
use dynaport_mql::{Code, Namespace};
use futures::TryStreamExt;

use super::{normalize, options_of, read_definition, refuse, required};
use crate::catalog_cache::{Decision, Snapshot};
use crate::{Query, Result, Store};

impl Store {
    /// As in MongoDB, the collection loses its indexes, and the oldest documents that do not fit.
    pub async fn convert_to_capped(&self, namespace: &Namespace, bytes: u64) -> Result<()> {
        let catalog_cache = &self.0.catalog_cache;
        required(&*catalog_cache.trusted_snapshot().await?, namespace)?;
        if !self.settings().allow_drop {
            return refuse(
                Code::Unauthorized,
                format!("not authorized to cap {namespace}; {}", Remedy::AllowDrop),
            );
        }
        capped(DocBuf::default(), bytes)?;
        let collection = self.collection(namespace.clone());
        collection.drop_indexes(OwnedValue::from("*").as_value()).await?;
        let decide = |snapshot: &Snapshot| {
            let found = required(snapshot, namespace)?;
            let options = capped(read_definition(found.plan.options.as_deref())?, bytes)?;
            // Writes wait until every gateway knows, or one could add a document that has no place in the order.
            Ok(Decision::redefine(
                found.clone().with_options(options.as_doc()).with_phase(Phase::Opening),
                (),
            ))
        };
        catalog_cache.define(&[namespace], decide).await?;
        collection.trim().await
    }

    pub async fn clone_as_capped(&self, from: &Namespace, to: &Namespace, bytes: u64) -> Result<()> {
        let snapshot = self.0.catalog_cache.trusted_snapshot().await?;
        required(&snapshot, from)?;
        let options = capped(options_of(&snapshot, from)?.unwrap_or_default(), bytes)?;
        if self.0.catalog_cache.create(to, &options).await?.is_some() {
            return refuse(
                Code::NamespaceExists,
                format!("cloneCollectionAsCapped failed: {to} already exists"),
            );
        }
        let in_order = Query::default().sorted(Builder::new().with("$natural", 1).finish());
        let (mut documents, clone) =
            (self.collection(from.clone()).find(in_order).await?, self.collection(to.clone()));
        while let Some(document) = documents.try_next().await? {
            clone.clone().unvalidated().keeping_empty_timestamps().insert_one(document).await?;
        }
        Ok(())
    }
}

fn capped(options: DocBuf, bytes: u64) -> Result<DocBuf> {
    let mut capped = Builder::new().with("capped", true).with("size", bytes.cast_signed());
    capped.extend(
        ["capped", "size", "max"].iter().fold(options, |rest, name| rest.with_field(name, None)).as_doc(),
    );
    normalize("create", capped.finish().as_doc())
}
