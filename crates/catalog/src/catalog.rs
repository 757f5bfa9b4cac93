//! The catalog's table.

use std::sync::Arc;

use dynaport_dynamo::{Action, Dynamo, Outcome, Presence, Write};
use dynaport_layout::names::Prefix;
use dynaport_layout::{Item, ItemKey, Schema};
use futures::FutureExt;

use crate::fence::WriteFence;
use crate::fleet::Fleet;
use crate::lease::ObservedLeases;
use crate::{Error, Kind};

/// The catalog of one target and prefix. Clones share what has been observed of other processes' leases.
#[derive(Clone, Debug)]
pub struct Catalog {
    pub(crate) dynamo: Dynamo,
    pub(crate) table: Arc<str>,
    pub(crate) fence: Option<WriteFence>,
    pub(crate) observed_leases: Arc<ObservedLeases>,
    pub(crate) fleet: Arc<Fleet>,
}

impl Catalog {
    /// `None` if nothing was ever copied to this target under this prefix.
    pub async fn open(dynamo: &Dynamo, prefix: &Prefix) -> Result<Option<Self>, Error> {
        let catalog = Self::named(dynamo, prefix);
        match dynamo.tables().schema(&catalog.table).await? {
            None => return Ok(None),
            // An account may list tags ten times a second, which is too slow for a fleet that starts.
            Some(schema) if schema.has_sort_key && catalog.names(prefix).await => return Ok(Some(catalog)),
            Some(_) => {}
        }
        match dynamo.tables().inspect(&catalog.table, prefix).await? {
            Presence::Absent => Ok(None),
            Presence::Ours(schema) if schema.has_sort_key => Ok(Some(catalog)),
            Presence::Ours(_) => Err(dynaport_dynamo::Error::ForeignTable(catalog.table.to_string()).into()),
        }
    }

    pub async fn create(dynamo: &Dynamo, prefix: &Prefix) -> Result<Self, Error> {
        let catalog = Self::named(dynamo, prefix);
        dynamo.tables().create(&catalog.table, &Schema::SORTED, prefix).await?;
        Ok(catalog)
    }

    /// If this connection has just created the epoch, returns once every running gateway obeys it. They look for
    /// an epoch whenever the catalog's version changes.
    pub async fn announce_epoch(dynamo: &Dynamo, prefix: &Prefix) -> Result<(), Error> {
        if dynamo.take_new_epoch()
            && let Some(catalog) = Self::open(dynamo, prefix).await?
        {
            catalog.publish().await?;
        }
        Ok(())
    }

    /// Removes the records of a kind whose names begin with `prefix`. Nothing may be writing them.
    pub async fn purge(&self, kind: Kind, prefix: &str) -> Result<(), Error> {
        let keys = self.items(kind.name(), prefix).await?.iter().filter_map(ItemKey::of).collect::<Vec<_>>();
        let deletes = Vec::from_iter(keys.into_iter().map(|key| Write::delete(&self.table, key)));
        Ok(self.dynamo.write_all(&deletes).boxed().await?)
    }

    /// Whatever table has the catalog's name. Only `restore` has a use for one that is not dynaport's yet.
    pub fn named(dynamo: &Dynamo, prefix: &Prefix) -> Self {
        let table = prefix.catalog().into();
        Self {
            dynamo: dynamo.clone(),
            table,
            fence: None,
            observed_leases: Arc::default(),
            fleet: Arc::default(),
        }
    }

    pub(crate) async fn item(&self, key: &ItemKey) -> Result<Option<Item>, Error> {
        Ok(self.dynamo.get_metadata(&self.table, key).boxed().await?)
    }

    /// The items of one kind whose names begin with `prefix`.
    pub(crate) async fn items(&self, kind: &str, prefix: &str) -> Result<Vec<Item>, Error> {
        Ok(self.dynamo.query_metadata(&self.table, kind, prefix).boxed().await?)
    }

    /// Applies all of the writes or none, behind the fence if there is one. The outcome is never unknown.
    pub(crate) async fn transact(&self, actions: Vec<Action>) -> Result<Outcome, Error> {
        match &self.fence {
            Some(fence) => fence.transact(actions).boxed().await,
            None => Ok(self.dynamo.unmetered().transact(&actions).boxed().await?),
        }
    }
}
