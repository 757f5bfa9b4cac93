//! How large a collection and its indexes are.

use dynaport_mql::Cap;
use dynaport_mql::raw::{Builder, DocBuf, OwnedValue, Value};
use futures::TryStreamExt;

use crate::error::from_target;
use crate::{Collection, Query, Result};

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
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DataSize {
    pub documents: u64,
    /// Of their BSON.
    pub bytes: u64,
    /// The bytes of each listed index. One that the table's own key serves has none.
    pub indexes: Vec<(String, u64)>,
}

impl DataSize {
    pub fn index_bytes(&self) -> u64 {
        self.indexes.iter().map(|(_, bytes)| bytes).sum()
    }
}

impl Collection {
    /// Reads the whole collection, within the settings' limits on scans.
    pub async fn data_size(&self) -> Result<DataSize> {
        let Some(meta) = self.existing().await? else { return Ok(DataSize::default()) };
        let name_of = |index: DocBuf| Some((index.get("name").and_then(Value::as_str)?.to_owned(), 0));
        let indexes = self.indexes().await?.into_iter().filter_map(name_of).collect();
        let (mut documents, mut size) =
            (self.find(Query::default()).await?, DataSize { indexes, ..DataSize::default() });
        while let Some(document) = documents.try_next().await? {
            size.documents += 1;
            size.bytes += document.as_bytes().len() as u64;
            let owner = meta.read.key_of(document.as_doc()).unwrap_or_default();
            for (name, bytes) in &mut size.indexes {
                *bytes += meta.read.index(name).map_or(0, |index| index.bytes_for(document.as_doc(), &owner));
            }
            self.store.admit_unreturned(&self.namespace, size.documents)?;
        }
        Ok(size)
    }

    /// All zero if the collection does not exist.
    pub async fn statistics(&self) -> Result<Statistics> {
        let catalog_cache = &self.store.0.catalog_cache;
        let Some(meta) = self.existing().await? else { return Ok(Statistics::default()) };
        let [main, side] = meta.tables.both().map(|table| catalog_cache.dynamo.tables().size(table));
        let (main, side) = tokio::try_join!(main, side).map_err(from_target)?;
        Ok(Statistics {
            documents: main.items,
            bytes: main.bytes,
            side_bytes: side.bytes,
            indexes: self.indexes().await?.len(),
            cap: meta.cap,
        })
    }

    /// The fields of `collStats`, with sizes in units of `scale` bytes. Only `storageSize` is DynamoDB's figure.
    pub async fn storage_statistics(&self, scale: u64) -> Result<DocBuf> {
        let (Statistics { bytes, indexes, cap, .. }, data) =
            (self.statistics().await?, self.data_size().await?);
        let scaled = |bytes: u64| narrowed(bytes / scale);
        let mut fields =
            Builder::new().with("size", scaled(data.bytes)).with("count", narrowed(data.documents));
        if let Some(mean) = data.bytes.checked_div(data.documents) {
            fields = fields.with("avgObjSize", narrowed(mean));
        }
        if self.existing().await?.is_some() {
            fields = fields.with("capped", cap.is_some());
        }
        if let Some(cap) = cap {
            fields =
                fields.with("max", narrowed(cap.documents.unwrap_or(0))).with("maxSize", scaled(cap.bytes));
        }
        let sizes =
            data.indexes.iter().fold(Builder::new(), |all, (name, bytes)| all.with(name, scaled(*bytes)));
        Ok((fields.with("storageSize", scaled(bytes)).with("nindexes", narrowed(indexes as u64)))
            .with("totalIndexSize", scaled(data.index_bytes()))
            .with("totalSize", scaled(bytes + data.index_bytes()))
            .with("indexSizes", sizes.finish())
            .with("scaleFactor", narrowed(scale))
            .finish())
    }
}

/// An int32 if it fits.
pub(crate) fn narrowed(number: u64) -> OwnedValue {
    i32::try_from(number).map_or_else(|_| number.cast_signed().into(), OwnedValue::from)
}
