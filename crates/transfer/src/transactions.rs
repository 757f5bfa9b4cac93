//! A gateway that dies in a large transaction leaves it half written. No job may take that for the data.

use dynaport_store::{Settings, Store};

use crate::{Context, Error};

impl Context {
    /// Returns once the large transactions that had begun are whole or absent. It finishes those of dead gateways.
    pub(crate) async fn finish_transactions(&self) -> Result<(), Error> {
        let definitions = self.catalog().await?.definitions().await?;
        if definitions.values().all(|found| !found.observed.has_large_commits) {
            return Ok(());
        }
        let store = Store::open(self.dynamo.clone(), self.prefix.clone(), Settings::default()).await?;
        let finished = Box::pin(store.finish_transactions()).await;
        store.close().await;
        Ok(finished?)
    }
}
