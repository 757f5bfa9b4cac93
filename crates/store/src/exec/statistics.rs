//! `$collStats`.

use dynaport_mql::raw::{Builder, DocBuf, OwnedValue};
use dynaport_mql::{Code, Error};

use super::resolve::ResolvedName;
use crate::{DataSize, Query, Result, Statistics};

impl ResolvedName {
    /// Counts and the data's size are exact. What the storage takes is DynamoDB's figure.
    pub async fn statistics(&self, count: bool, storage_scale: Option<i64>) -> Result<DocBuf> {
        let namespace = &self.collection.namespace;
        if self.meta.is_none() && (count || storage_scale.is_some()) {
            return Err(Error::new(Code::NamespaceNotFound, format!("Collection [{namespace}] not found.")));
        }
        let mut counted = None;
        let mut answer = Builder::new().with("ns", &*namespace.to_string());
        answer = answer.with("localTime", OwnedValue::date(self.collection.store.host().clock.unix_millis()));
        if let Some(scale) = storage_scale {
            let Statistics { bytes, side_bytes, indexes, cap, .. } = self.collection.statistics().await?;
            let DataSize { documents, bytes: data_bytes } = self.collection.data_size().await?;
            counted = Some(documents);
            let scaled = |bytes: u64| narrowed(bytes / scale.unsigned_abs());
            let mut storage =
                (Builder::new().with("size", scaled(data_bytes)).with("count", narrowed(documents)))
                    .with("avgObjSize", narrowed(data_bytes.checked_div(documents).unwrap_or(0)))
                    .with("storageSize", scaled(bytes))
                    .with("capped", cap.is_some());
            if let Some(cap) = cap {
                storage = storage
                    .with("max", narrowed(cap.documents.unwrap_or(0)))
                    .with("maxSize", scaled(cap.bytes));
            }
            let storage =
                (storage.with("nindexes", indexes as i32).with("totalIndexSize", scaled(side_bytes)))
                    .with("totalSize", scaled(bytes + side_bytes))
                    .with("scaleFactor", narrowed(scale.unsigned_abs()));
            answer = answer.with("storageStats", storage.finish());
        }
        if count {
            let documents = match counted {
                Some(documents) => documents,
                None => self.collection.count(Query::default()).await?,
            };
            answer = answer.with("count", narrowed(documents));
        }
        Ok(answer.finish())
    }
}

/// An int32 if it fits.
fn narrowed(number: u64) -> OwnedValue {
    i32::try_from(number).map_or_else(|_| number.cast_signed().into(), OwnedValue::from)
}
