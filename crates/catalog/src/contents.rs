//! Reading the definitions of collections and views.

use std::collections::{BTreeMap, BTreeSet};

use dynaport_layout::plan::{Plan, ViewPlan};
use dynaport_layout::{Item, ItemKey, WireItem};
use dynaport_mql::Namespace;

use crate::collection::STATE;
use crate::format_1::{self, OldRecords};
use crate::item::{self, VALUE, to_json};
use crate::{Catalog, Definition, Error, Kind, Watch, WatchScope, upgrade};

/// The attribute of the version's item that has its number.
pub(crate) const NUMBER: &str = "number";
/// Of so many of the last versions, that item has the kind and the name of each record that was written.
const KNOWN_CHANGES: u64 = 4;

/// So many of the largest items fit in one transactional read.
const KEYS_PER_READ: usize = 10;

/// Every definition. They are at least as new as the version.
#[derive(Clone, Debug, Default)]
pub struct Contents {
    pub version: u64,
    pub collections: BTreeMap<Namespace, Definition>,
    pub views: BTreeMap<Namespace, ViewPlan>,
    pub watches: BTreeMap<WatchScope, Watch>,
}

impl Contents {
    /// The collections that an application sees.
    pub fn existing(&self) -> impl Iterator<Item = &Definition> {
        self.collections.values().filter(|found| found.exists() && !found.is_staging())
    }

    /// The views, and the collections that an application sees.
    pub fn existing_plan(&self) -> Plan {
        self.plan_of(self.existing())
    }

    /// The views, and every collection that has tables, dropped or not.
    pub fn whole_plan(&self) -> Plan {
        self.plan_of(self.collections.values())
    }

    /// A view's record as it is stored.
    pub fn view_item(view: &ViewPlan) -> WireItem {
        item::wire_item(item::key(Kind::View.name(), &view.namespace), &[(VALUE, &to_json(view))])
    }

    fn plan_of<'a>(&self, collections: impl Iterator<Item = &'a Definition>) -> Plan {
        let collections = collections.map(|definition| definition.plan.clone()).collect();
        Plan { collections, views: self.views.values().cloned().collect() }
    }
}

impl Catalog {
    /// Zero until something is defined.
    pub async fn version(&self) -> Result<u64, Error> {
        Ok(item::number(&self.version_item().await?, NUMBER))
    }

    async fn version_item(&self) -> Result<Item, Error> {
        let item = self.item(&version_key()).await?.unwrap_or_default();
        self.fleet.learn(&item);
        Ok(item)
    }

    /// The version, once all that was written with it can be read.
    ///
    /// DynamoDB commits a transaction's items one by one, so a get can show the new version while a Query still shows an
    /// old definition. Only a transactional read notices that, and is cancelled.
    pub(crate) async fn committed_version(&self) -> Result<u64, Error> {
        let item = self.version_item().await?;
        let version = item::number(&item, NUMBER);
        self.settled_items(&changed_keys(&item, version).unwrap_or_default()).await.map(|_| version)
    }

    async fn settled_items(&self, keys: &[ItemKey]) -> Result<Vec<Option<Item>>, Error> {
        let (dynamo, keys) =
            (self.dynamo.unmetered(), Vec::from_iter(keys.iter().map(|key| (&*self.table, key))));
        Ok(Box::pin(dynamo.get_settled(&keys)).await?)
    }

    /// As [`contents`](Self::contents). If those that are `known` are recent, it reads only what has changed since.
    pub async fn contents_after(&self, known: &Contents) -> Result<Contents, Error> {
        let item = self.version_item().await?;
        let version = item::number(&item, NUMBER);
        let changes =
            version.checked_sub(known.version).filter(|behind| *behind <= KNOWN_CHANGES).and_then(|_| {
                (known.version + 1..=version)
                    .map(|step| changed_keys(&item, step))
                    .collect::<Option<Vec<_>>>()
            });
        let keys = changes.map(|changes| Vec::from_iter(BTreeSet::from_iter(changes.concat())));
        let is_plain = |key: &ItemKey| key.partition == Kind::Collection.name();
        let Some(keys) = keys.filter(|keys| keys.len() <= KEYS_PER_READ && keys.iter().all(is_plain)) else {
            return self.contents().await;
        };
        let mut next = Contents { version, ..known.clone() };
        for (key, found) in keys.iter().zip(self.settled_items(&keys).await?) {
            let namespace = item::namespace(&key.to_item(), Kind::Collection.name())?;
            match found {
                Some(found) if format_1::is_old(&found) => return self.contents().await,
                Some(found) => drop(next.collections.insert(namespace, parse_definition(&found)?)),
                None => drop(next.collections.remove(&namespace)),
            }
        }
        self.dynamo.look_for_epoch().await?;
        Ok(next)
    }

    pub async fn contents(&self) -> Result<Contents, Error> {
        let version = self.committed_version().await?;
        let (collections, views, watches) =
            tokio::try_join!(self.definitions(), self.views(), self.watches())?;
        // The creator of an epoch raises the version, so no gateway acknowledges that without obeying the epoch.
        self.dynamo.look_for_epoch().await?;
        Ok(Contents { version, collections, views, watches })
    }

    pub async fn definition(&self, namespace: &Namespace) -> Result<Option<Definition>, Error> {
        match self.item(&item::key(Kind::Collection.name(), namespace)).await? {
            Some(item) if format_1::is_old(&item) => {
                Ok(Box::pin(self.definitions()).await?.remove(namespace))
            }
            item => item.as_ref().map(parse_definition).transpose(),
        }
    }

    pub async fn definitions(&self) -> Result<BTreeMap<Namespace, Definition>, Error> {
        let kind = Kind::Collection.name();
        let (mut items, mut old) = (self.items(kind, "").await?, OldRecords::default());
        if items.iter().any(format_1::is_old) {
            // An upgrade removes a collection's old records as it rewrites its item. So an item that is still old
            // when it is read again had all of them a moment before.
            old = Box::pin(OldRecords::read(self)).await?;
            items = self.items(kind, "").await?;
        }
        let parse = |item| {
            let definition =
                if format_1::is_old(item) { old.definition(item) } else { parse_definition(item) };
            Ok((item::namespace(item, kind)?, definition?))
        };
        items.iter().map(parse).collect()
    }

    async fn watches(&self) -> Result<BTreeMap<WatchScope, Watch>, Error> {
        let kind = Kind::Watch.name();
        let parse = |item| item::parse(item, kind, VALUE).map(|watch: Watch| (watch.scope.clone(), watch));
        self.items(kind, "").await?.iter().map(parse).collect()
    }

    async fn views(&self) -> Result<BTreeMap<Namespace, ViewPlan>, Error> {
        let (kind, mut views) = (Kind::View.name(), BTreeMap::new());
        for item in &self.items(kind, "").await? {
            // This is how a later format's marker shuts this process out.
            item::require_readable(item, kind)?;
            if item::name(item) != upgrade::MARKER {
                views.insert(item::namespace(item, kind)?, item::parse(item, kind, VALUE)?);
            }
        }
        Ok(views)
    }
}

pub(crate) fn version_key() -> ItemKey {
    item::key(Kind::Version.name(), "#")
}

/// The attribute for one version's changes. Later versions take it over.
pub(crate) fn changes_of(version: u64) -> String {
    format!("changed{}", version % KNOWN_CHANGES)
}

fn changed_keys(version_item: &Item, version: u64) -> Option<Vec<ItemKey>> {
    let changed: Vec<(String, String)> =
        serde_json::from_str(item::text(version_item, &changes_of(version))).ok()?;
    Some(changed.iter().map(|(kind, name)| item::key(kind, name)).collect())
}

fn parse_definition(item: &Item) -> Result<Definition, Error> {
    let kind = Kind::Collection.name();
    Ok(Definition { plan: item::parse(item, kind, VALUE)?, ..item::parse(item, kind, STATE)? })
}
