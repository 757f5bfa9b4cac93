//! Moves a collection to a table with another key, while gateways read and write.
//!
//! 1. `begin` gives the new tables a hidden definition, the [`Shadow`].
//! 2. Workers share the segments of the old table, and copy them: see `passes`.
//! 3. Gateways begin to log the collection's changes. One process, the `leader`, follows them, and is from now on the
//!    only one that writes the new tables. It always copies what the old table has at that moment: see `mirror`.
//! 4. Meanwhile the workers compare the tables, in both directions, and hand the leader the keys that differ.
//! 5. Writes wait while the leader applies the last changes, and the two definitions trade plans.
//!
//! The way back is steps 3 to 5, into the old tables. Every write here is fenced, so none can land after the switch.

mod begin;
mod discard;
mod leader;
mod mirror;
mod passes;
mod survey;

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use dynaport_catalog::{Amendment, Catalog, Definition, Lease, Lifecycle, Shadow};
use dynaport_mql::{Error, Namespace};
use serde::Serialize;

pub use survey::Survey;

use crate::Store;
use crate::catalog_cache::{CatalogCache, CollectionMeta, Snapshot};
use passes::Pass;

type Result<T, E = RekeyError> = std::result::Result<T, E>;

const POLL: Duration = Duration::from_millis(200);

#[derive(Clone, Debug)]
pub struct RekeyOptions {
    /// The most write units that the copy may use in a second, for all workers together.
    pub write_units: Option<NonZeroU32>,
    /// Likewise the most items that the verification may compare.
    pub compared_items: Option<NonZeroU32>,
    /// Warm throughput to buy for the new tables, in write units a second.
    pub warm_write_units: Option<NonZeroU32>,
    /// For how long one attempt at the switch may hold a write up.
    pub max_pause: Duration,
    /// Lets it go on if the old table's stream may not be read. It then misses what an SDK writes during the verification.
    pub may_lack_stream: bool,
}

impl Default for RekeyOptions {
    fn default() -> Self {
        let max_pause = Duration::from_millis(1500);
        Self {
            write_units: None,
            compared_items: None,
            warm_write_units: None,
            max_pause,
            may_lack_stream: false,
        }
    }
}

/// Hears how a re-key is getting on. `()` ignores it all.
pub trait RekeyObserver: Send + Sync {
    /// With the number of documents, as DynamoDB last counted them.
    fn begin(&self, _stage: &'static str, _documents: Option<u64>) {}
    fn advance(&self, _documents: u64) {}
    /// Why it is not getting on.
    fn wait(&self, _reason: &str) {}
}

impl RekeyObserver for () {}

/// A document that the new key cannot hold.
#[derive(Clone, Debug, Serialize)]
pub struct Unfit {
    /// Its `_id` in Extended JSON, or if it cannot be read the key of its item.
    pub id: String,
    pub reason: String,
}

#[derive(Debug, thiserror::Error)]
pub enum RekeyError {
    #[error(transparent)]
    Catalog(#[from] dynaport_catalog::Error),
    #[error(transparent)]
    Store(#[from] Error),
    #[error("{0}")]
    Refused(String),
    #[error("the other key cannot hold the document {}: {}", .0.id, .0.reason)]
    Unfit(Unfit),
    /// Another process has moved the re-key on. No public function ends with this.
    #[error("the re-key has gone on without this process")]
    Superseded,
}

impl From<dynaport_dynamo::Error> for RekeyError {
    fn from(error: dynaport_dynamo::Error) -> Self {
        Self::Catalog(error.into())
    }
}

/// Any number of these may work on one re-key, in any processes, and any may be killed.
///
/// Open its store as [`read_only`](crate::Settings::read_only) if it serves nothing else. It then has no lease among the
/// gateways, so none waits for it.
pub struct Rekeyer<'a> {
    store: &'a Store,
    options: RekeyOptions,
    observer: &'a dyn RekeyObserver,
}

/// A collection and its shadow, as the catalog has them at one moment.
#[derive(Clone)]
struct Pair {
    live: Arc<CollectionMeta>,
    shadow: Arc<CollectionMeta>,
    role: Shadow,
}

impl<'a> Rekeyer<'a> {
    pub fn new(store: &'a Store, options: RekeyOptions, observer: &'a dyn RekeyObserver) -> Self {
        Self { store, options, observer }
    }

    /// Works on a re-key until the collection is in the shadow's tables. Gives for how long writes waited, if this
    /// process made the switch.
    pub async fn run(&self, shadow: &Namespace) -> Result<Option<Duration>> {
        let mut pause = None;
        loop {
            let pair = self.pair(shadow).await?;
            let outcome = match pair.role {
                Shadow::Filling { is_copied: false, .. } => Box::pin(self.copy(&pair)).await,
                Shadow::Filling { .. } => Box::pin(self.verify_and_switch(&pair, &mut pause)).await,
                _ => return Box::pin(self.open(&pair)).await.map(|()| pause),
            };
            match outcome {
                Ok(()) | Err(RekeyError::Superseded) => {}
                Err(RekeyError::Catalog(dynaport_catalog::Error::LeaseLost(_))) => {
                    self.observer.wait("this process was taken for dead, and is joining again")
                }
                // An abort deletes the tables under the workers.
                Err(error) => return Err(self.pair(shadow).await.err().unwrap_or(error)),
            }
        }
    }

    async fn copy(&self, pair: &Pair) -> Result<()> {
        self.create_tables(pair).await?;
        self.observer.begin("Copying", Some(self.documents(pair).await?));
        self.share(pair, None, &[Pass::Copy]).await?;
        self.change(pair.name(), |mut pair| {
            if let Lifecycle::Shadow(Shadow::Filling { is_copied, .. }) = &mut pair[1].lifecycle {
                *is_copied = true;
            }
            Ok(pair)
        })
        .await
    }

    /// Every process verifies, and stands by to lead.
    async fn verify_and_switch(&self, pair: &Pair, pause: &mut Option<Duration>) -> Result<()> {
        self.observer.begin("Verifying", Some(self.documents(pair).await?));
        let lead = async {
            let lease = Lease::acquire(self.catalog(), &pair.scope()).await?;
            lease.run(self.lead(pair.name(), &lease, pause)).await
        };
        tokio::select! {
            outcome = lead => outcome,
            outcome = self.verify_each_round(pair.name()) => outcome,
        }
    }

    fn catalog_cache(&self) -> &CatalogCache {
        &self.store.0.catalog_cache
    }

    fn catalog(&self) -> &Catalog {
        &self.catalog_cache().catalog
    }

    async fn snapshot(&self) -> Result<Arc<Snapshot>> {
        self.catalog_cache().refresh().await?;
        Ok(self.catalog_cache().snapshot())
    }

    async fn documents(&self, pair: &Pair) -> Result<u64> {
        Ok(self.store.0.dynamo.tables().size(&pair.live.tables.main).await?.items)
    }

    async fn pair(&self, shadow: &Namespace) -> Result<Pair> {
        Pair::of(&*self.snapshot().await?, shadow)
    }

    /// Amends the collection's definition and the shadow's, in that order. `decide` is asked again whenever another
    /// process changes the catalog first.
    async fn change(
        &self,
        shadow: &Namespace,
        decide: impl Fn([Definition; 2]) -> Result<[Definition; 2]>,
    ) -> Result<()> {
        self.amend(|snapshot| {
            let Pair { live, shadow, .. } = Pair::of(snapshot, shadow)?;
            Ok(decide([live.definition.clone(), shadow.definition.clone()])?.into())
        })
        .await
    }

    async fn amend(&self, decide: impl Fn(&Snapshot) -> Result<Vec<Definition>>) -> Result<()> {
        loop {
            let snapshot = self.snapshot().await?;
            let changed = decide(&snapshot)?
                .into_iter()
                .filter(|new| snapshot.definition(&new.plan.namespace) != Some(new));
            let amendments = Vec::from_iter(
                changed.map(|new| Amendment::Collection(new.plan.namespace.clone(), Some(new.into()))),
            );
            if amendments.is_empty() || self.catalog().amend(&snapshot.contents, amendments).await?.is_some()
            {
                return self.snapshot().await.map(drop);
            }
        }
    }
}

impl Pair {
    fn of(snapshot: &Snapshot, name: &Namespace) -> Result<Self> {
        let shadow = snapshot.meta(name)?;
        let role = shadow.as_ref().and_then(|shadow| shadow.definition.as_shadow());
        let (Some(shadow), Some(role @ (Shadow::Filling { .. } | Shadow::Retired { .. }))) = (shadow, role)
        else {
            return Err(RekeyError::Refused("another process has ended the re-key".into()));
        };
        let live = snapshot.metas().find(|meta| meta.definition.keying.shadow.as_ref() == Some(name));
        let gone = "the collection has been dropped or replaced; finish or abort its own re-key, to delete the tables that are left";
        Ok(Self { live: live.ok_or_else(|| RekeyError::Refused(gone.into()))?.clone(), shadow, role })
    }

    fn name(&self) -> &Namespace {
        &self.shadow.namespace
    }

    /// The name of the leader's lease.
    fn scope(&self) -> String {
        scope(self.name())
    }

    fn segments(&self) -> u16 {
        if let Shadow::Filling { segments, .. } = self.role { segments } else { 0 }
    }
}

/// What the names of a re-key's records, lease and fences begin with.
fn scope(shadow: &Namespace) -> String {
    format!("rekey {shadow} ")
}
