//! `$collStats`.

use dynaport_mql::raw::{Builder, DocBuf, OwnedValue};
use dynaport_mql::{Code, Error};

use super::Resolved;
use crate::read::plain_scope;
use crate::{Result, Statistics};

impl Resolved {
    /// The figures are DynamoDB's own, as [`Statistics`] describes them.
    pub async fn statistics(&self, count: bool, storage_scale: Option<i64>) -> Result<DocBuf> {
        let namespace = &self.collection.namespace;
        if self.view.is_some() {
            return Err(Error::new(Code::CommandNotSupportedOnView, "a view has no $collStats"));
        } else if self.layout.is_none() && (count || storage_scale.is_some()) {
            return Err(Error::new(Code::NamespaceNotFound, format!("Collection [{namespace}] not found.")));
        }
        let Statistics { documents, bytes, side_bytes, indexes } = self.collection.statistics().await?;
        let mut answer = Builder::new().with("ns", &*namespace.to_string());
        answer = answer.with("localTime", OwnedValue::date(plain_scope().now));
        if let Some(scale) = storage_scale {
            let scaled = |bytes: u64| bytes as i64 / scale;
            let storage = (Builder::new().with("size", scaled(bytes)))
                .with("count", documents as i64)
                .with("avgObjSize", bytes.checked_div(documents).unwrap_or(0) as i64)
                .with("storageSize", scaled(bytes))
                .with("nindexes", indexes as i32)
                .with("totalIndexSize", scaled(side_bytes))
                .with("totalSize", scaled(bytes + side_bytes))
                .with("scaleFactor", scale);
            answer = answer.with("storageStats", storage.finish());
        }
        Ok(if count { answer.with("count", documents as i64) } else { answer }.finish())
    }
}
