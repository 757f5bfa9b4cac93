//! What there is, and how large.

use std::collections::BTreeSet;

use dynaport_layout::Table;
use dynaport_mql::Cap;
use dynaport_mql::raw::{Builder, DocBuf};
use futures::TryStreamExt;

use super::create::options_of;
use super::specification::DeclaredIndex;
use crate::catalog_cache::{NamespaceEntry, is_a_view};
use crate::error::from_target;
use crate::{Collection, Query, Result, Store};

/// DynamoDB's own figures, which cost nothing to read. AWS brings them up to date about every six hours.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Statistics {
    pub documents: u64,
    /// Of the collection's table.
    pub bytes: u64,
    /// Of its side table: index entries, and the parts of large documents.
    pub side_bytes: u64,
    pub indexes: usize,
    pub cap: Option<Cap>,
}

/// What a collection holds now.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DataSize {
    pub documents: u64,
    /// Of their BSON.
    pub bytes: u64,
}

impl Store {
    /// The names of the databases that have a collection or a view.
    pub async fn databases(&self) -> Result<Vec<String>> {
        let snapshot = self.0.catalog_cache.trusted_snapshot().await?;
        Ok(Vec::from_iter(BTreeSet::from_iter(
            snapshot.namespaces().map(|namespace| namespace.database.clone()),
        )))
    }

    /// A database's collections and views, as `listCollections` gives them.
    pub async fn collections(&self, database: &str) -> Result<Vec<DocBuf>> {
        let snapshot = self.0.catalog_cache.trusted_snapshot().await?;
        let describe = |namespace| {
            let options = options_of(&snapshot, namespace)?.unwrap_or_default();
            let is_view = snapshot.contents.views.contains_key(namespace);
            let on_id = DeclaredIndex::on_id(options.get("collation")).listed();
            let listed = (Builder::new().with("name", &*namespace.collection))
                .with("type", if is_view { "view" } else { "collection" })
                .with("options", options)
                .with("info", Builder::new().with("readOnly", is_view).finish());
            Ok(if is_view { listed } else { listed.with("idIndex", on_id) }.finish())
        };
        snapshot.namespaces().filter(|namespace| namespace.database == database).map(describe).collect()
    }
}

impl Collection {
    /// Its keys, and the indexes that a write keeps up. `None` unless this is a collection that exists.
    pub async fn table(&self) -> Result<Option<Table>> {
        Ok(match self.entry().await? {
            Some(NamespaceEntry::Collection(meta)) => Some(meta.write.clone()),
            _ => None,
        })
    }

    /// Reads the whole collection, within the settings' limits on scans.
    pub async fn data_size(&self) -> Result<DataSize> {
        let (mut documents, mut size) = (self.find(Query::default()).await?, DataSize::default());
        while let Some(document) = documents.try_next().await? {
            size.documents += 1;
            size.bytes += document.as_bytes().len() as u64;
            self.store.admit_unreturned(&self.namespace, size.documents)?;
        }
        Ok(size)
    }

    /// All zero if the collection does not exist.
    pub async fn statistics(&self) -> Result<Statistics> {
        let catalog_cache = &self.store.0.catalog_cache;
        let meta = match catalog_cache.entry(&self.namespace).await? {
            Some(NamespaceEntry::Collection(meta)) => meta,
            Some(NamespaceEntry::View(_)) => return Err(is_a_view(&self.namespace)),
            None => return Ok(Statistics::default()),
        };
        let [main, side] = meta.tables.both().map(|table| catalog_cache.dynamo.tables().size(table));
        let (main, side) = tokio::try_join!(main, side).map_err(from_target)?;
        let indexes = meta.declared_indexes().len();
        Ok(Statistics {
            documents: main.items,
            bytes: main.bytes,
            side_bytes: side.bytes,
            indexes,
            cap: meta.cap,
        })
    }
}
