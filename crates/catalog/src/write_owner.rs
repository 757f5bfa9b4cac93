//! Who may change a collection: a copy, a follower, or the application.

use dynaport_mql::Namespace;
use serde::{Deserialize, Serialize};

use crate::{Catalog, Error, Record};

/// Gateways refuse writes and changes of definition unless it is [`WriteOwner::Target`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WriteOwner {
    Copying,
    Following,
    Target { cut_over: bool },
}

impl Record for WriteOwner {
    const KIND: &'static str = "custody";
}

impl Default for WriteOwner {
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

/// The application may have changed a copy. A gateway stores this before its first write to the collection,
/// because a deleted document leaves no other sign.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Written {}

impl Record for Written {
    const KIND: &'static str = "written";
}

/// As much of a copy's progress as a gateway needs.
#[derive(Serialize, Deserialize)]
struct CopyProgress {
    stage: CopyStage,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum CopyStage {
    Copying {},
    Copied,
    Verified {},
}

impl Record for CopyProgress {
    const KIND: &'static str = "copy";
}

impl Catalog {
    /// Whether a copy of the collection has begun and not finished.
    pub async fn is_being_copied(&self, namespace: &Namespace) -> Result<bool, Error> {
        Ok(matches!(self.get(namespace).await?, Some(CopyProgress { stage: CopyStage::Copying {} })))
    }

    pub async fn note_written(&self, namespace: &Namespace) -> Result<(), Error> {
        self.put(namespace, &Written {}).await
    }

    pub async fn write_owner(&self, namespace: &Namespace) -> Result<WriteOwner, Error> {
        Ok(self.get(namespace).await?.unwrap_or_default())
    }

    /// Saves the custody and publishes it. On return, every gateway obeys it.
    pub async fn set_write_owner<'n>(
        &self,
        namespaces: impl IntoIterator<Item = &'n Namespace>,
        write_owner: WriteOwner,
    ) -> Result<(), Error> {
        for namespace in Vec::from_iter(namespaces) {
            self.put(namespace, &write_owner).await?;
        }
        self.publish().await
    }

    async fn put<R: Record>(&self, namespace: &Namespace, record: &R) -> Result<(), Error> {
        self.save([(namespace, record)]).await
    }
}
