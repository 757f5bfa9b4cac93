//! `$collStats`.

use dynaport_mql::raw::{Builder, DocBuf, OwnedValue};
use dynaport_mql::{Code, Error};

use super::resolve::ResolvedName;
use crate::ddl::narrowed;
use crate::{Query, Result};

impl ResolvedName {
    pub async fn statistics(&self, count: bool, storage_scale: Option<i64>) -> Result<DocBuf> {
        let namespace = &self.collection.namespace;
        if self.meta.is_none() && (count || storage_scale.is_some()) {
            return Err(Error::new(Code::NamespaceNotFound, format!("Collection [{namespace}] not found.")));
        }
        let now = OwnedValue::date(self.collection.store.host().clock.unix_millis());
        let mut answer = Builder::new().with("ns", &*namespace.to_string()).with("localTime", now);
        let mut counted = None;
        if let Some(scale) = storage_scale {
            let storage = self.collection.storage_statistics(scale.unsigned_abs()).await?;
            counted = storage.get("count").map(OwnedValue::from);
            answer = answer.with("storageStats", storage);
        }
        if count {
            let documents = match counted {
                Some(documents) => documents,
                None => narrowed(self.collection.count(Query::default()).await?),
            };
            answer = answer.with("count", documents);
        }
        Ok(answer.finish())
    }
}
