//! Collections and indexes that a transaction creates. They are only planned until its commit.

use std::sync::Arc;

use dynaport_catalog::Definition;
use dynaport_mql::raw::{Doc, DocBuf};
use dynaport_mql::{Code, Error, Namespace};

use super::{Transaction, conflict, ended};
use crate::catalog_cache::CollectionMeta;
use crate::{IndexesCreated, Result, ddl};

impl Transaction {
    /// As [`Store::create`](crate::Store::create), but the collection exists for others only from the commit.
    pub async fn create(&self, namespace: &Namespace, options: Doc<'_>) -> Result<()> {
        let options = ddl::normalize("create", options)?;
        if options.get("viewOn").or(options.get("capped")).is_some() {
            return Err(unsupported("a view or a capped collection"));
        }
        let catalog_cache = &self.store.0.catalog_cache;
        let existing = match self.planned_collection(namespace) {
            Some(planned) => Some(planned.options.clone()),
            None => ddl::options_of(&*catalog_cache.trusted_snapshot().await?, namespace)?,
        };
        match existing {
            Some(existing) if self.losses.lock().left_behind.contains(namespace) => {
                ddl::require_same_options(namespace, &existing, &options)
            }
            Some(_) => {
                Err(Error::new(Code::NamespaceExists, format!("Collection {namespace} already exists.")))
            }
            None if options.get("timeseries").is_some() => Err(unsupported("a time series")),
            None => self
                .plan(catalog_cache.definition_if_created(namespace)?.with_options(options.as_doc()))
                .map(drop),
        }
    }

    /// As in MongoDB, a transaction builds no index over documents.
    pub(crate) async fn create_indexes(
        &self,
        namespace: &Namespace,
        specifications: &[DocBuf],
    ) -> Result<IndexesCreated> {
        let was_planned = self.planned_collection(namespace).is_some();
        let meta = self.layout_for_write(namespace, true).await?;
        let before = meta.declared_indexes().len();
        let created_collection = self.is_planned(&meta) && !was_planned;
        let Some(definition) = ddl::with_indexes(&meta.definition, specifications)? else {
            return Ok(IndexesCreated { before, after: before, created_collection });
        };
        if !self.is_planned(&meta)
            || self.writes.lock().await.as_ref().ok_or_else(ended)?.has_written(namespace)
        {
            return Err(unsupported("new indexes on a collection that exists or has documents"));
        }
        Ok(IndexesCreated {
            before,
            after: self.plan(definition)?.declared_indexes().len(),
            created_collection,
        })
    }

    /// A collection that does not exist is planned by its first insert.
    pub(crate) async fn layout_for_write(
        &self,
        namespace: &Namespace,
        is_insert: bool,
    ) -> Result<Arc<CollectionMeta>> {
        let catalog_cache = &self.store.0.catalog_cache;
        match (catalog_cache.writable(namespace, false).await?, self.planned_collection(namespace)) {
            (Some(permit), None) => Ok(permit.meta().clone()),
            (None, Some(planned)) => Ok(planned),
            (None, None) if is_insert => self.plan(catalog_cache.definition_if_created(namespace)?),
            // Another has created it, or dropped it, since the transaction used it.
            _ => Err(conflict()),
        }
    }

    fn plan(&self, definition: Definition) -> Result<Arc<CollectionMeta>> {
        let meta = Arc::new(self.store.0.catalog_cache.compile(&definition)?);
        self.reads().planned.insert(meta.namespace.clone(), meta.clone());
        Ok(meta)
    }

    pub(super) fn planned_collection(&self, namespace: &Namespace) -> Option<Arc<CollectionMeta>> {
        self.reads().planned.get(namespace).cloned()
    }

    pub(super) fn is_planned(&self, meta: &Arc<CollectionMeta>) -> bool {
        self.planned_collection(&meta.namespace).is_some_and(|planned| Arc::ptr_eq(&planned, meta))
    }

    /// If the commit then fails, they stay, empty. The transaction's next attempt takes them as they are.
    pub(super) async fn create_planned(&self) -> Result<()> {
        let planned = Vec::from_iter(self.reads().planned.values().cloned());
        for meta in planned {
            let existing = self.store.0.catalog_cache.create(&meta.namespace, &meta.options).await?;
            let created = self.store.0.catalog_cache.snapshot().meta(&meta.namespace)?;
            let is_as_planned = |created: Arc<CollectionMeta>| {
                created.tables.main == meta.tables.main && created.write.key() == meta.write.key()
            };
            if existing.is_some_and(|options| options != meta.options) || !created.is_some_and(is_as_planned)
            {
                return Err(conflict());
            }
            self.losses.lock().left_behind.insert(meta.namespace.clone());
            let indexes = meta.declared_indexes().split_off(1);
            if !indexes.is_empty() {
                self.store.collection(meta.namespace.clone()).create_indexes(indexes).await?;
            }
        }
        Ok(())
    }
}

fn unsupported(what: &str) -> Error {
    Error::new(
        Code::OperationNotSupportedInTransaction,
        format!("Cannot create {what} in a multi-document transaction"),
    )
}
