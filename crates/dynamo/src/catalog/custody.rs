//! Who may change a collection: a copy, a follower, or the application.

use dynaport_mql::Namespace;
use serde::{Deserialize, Serialize};

use super::{Catalog, Record, record_item};
use crate::Error;

/// Gateways refuse writes and changes of definition unless it is [`Custody::Target`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Custody {
    Copying,
    Following,
    Target { cut_over: bool },
}

impl Record for Custody {
    const KIND: &'static str = "custody";
}

impl Default for Custody {
    fn default() -> Self {
        Self::Target { cut_over: false }
    }
}

/// A verification has found no difference in the copy, so its documents may begin to expire.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Verified {}

impl Record for Verified {
    const KIND: &'static str = "verified";
}

impl Catalog {
    pub async fn custody(&self, namespace: &Namespace) -> Result<Custody, Error> {
        Ok(self.get(namespace).await?.unwrap_or_default())
    }

    /// Saves the custody and publishes it. On return, every gateway obeys it.
    pub async fn hand_over<'n>(
        &self,
        namespaces: impl IntoIterator<Item = &'n Namespace>,
        custody: Custody,
    ) -> Result<(), Error> {
        let request = format!("PutItem on {}", self.table);
        for item in Vec::from_iter(namespaces.into_iter().map(|namespace| record_item(namespace, &custody))) {
            let put = self.dynamo.sdk().put_item().table_name(&*self.table).set_item(Some(item));
            self.dynamo.send(&request, || put.clone().send()).await?;
        }
        self.publish().await
    }
}
