//! Which tables a collection moves to, and how that begins and ends.

use std::time::Duration;

use dynaport_catalog::{Definition, ExpiryStream, Lifecycle, Phase, Shadow};
use dynaport_dynamo::{CollectionTables, Presence};
use dynaport_layout::Table;
use dynaport_layout::plan::CollectionPlan;
use dynaport_mql::{Cap, Code, Error, Namespace};
use futures::FutureExt;
use futures::future::BoxFuture;

use super::{Pair, RekeyError, RekeyOptions, Rekeyer, Result};
use crate::Store;
use crate::catalog_cache::Snapshot;

/// A segment is the unit that workers share.
const ITEMS_PER_SEGMENT: u64 = 25_000;
const SEGMENTS: std::ops::RangeInclusive<u64> = 2..=256;

impl Rekeyer<'_> {
    /// The plan as the collection would have it: with the indexes that are declared now, and a table that is free.
    /// `None` if that needs no new table.
    pub async fn destination(&self, wanted: &CollectionPlan) -> Result<Option<CollectionPlan>> {
        let (snapshot, namespace) = (self.snapshot().await?, &wanted.namespace);
        let refuse = |why: &str| Err(RekeyError::Refused(format!("{namespace} {why}")));
        let Some(live) = snapshot.existing(namespace) else { return refuse("is not in the target") };
        compile(wanted)?;
        let wanted = declaring_as(&Definition::new(wanted.clone(), Lifecycle::CREATED), live)?;
        // A re-key adds no constraint of its own, and the `_id`s of a time series may repeat.
        let mut plan = wanted.freed_plan().unwrap_or(wanted.plan);
        plan.index_id &= live.plan.index_id || live.plan.options_document().get("timeseries").is_none();
        if has_same_table(&plan, &live.plan)? {
            return Ok(None);
        } else if !matches!(live.lifecycle, Lifecycle::Serving(_)) {
            return refuse("is still being migrated; re-key it once the application writes to it");
        } else if Cap::in_options(live.plan.options_document().as_doc()).is_some() {
            return refuse("is capped, and keeps the key that gives its order");
        }
        if let Some(shadow) = live.keying.shadow.as_ref().and_then(|name| snapshot.definition(name)) {
            return match shadow.as_shadow() {
                Some(Shadow::Filling { is_return: false, .. })
                    if has_same_table(&plan, &shadow.plan)? && plan.index_id == shadow.plan.index_id =>
                {
                    Ok(Some(CollectionPlan { namespace: namespace.clone(), ..shadow.plan.clone() }))
                }
                _ => refuse("has the tables of another re-key; finish or abort that first"),
            };
        }
        let is_number = |text: &str| text.parse::<u32>().is_ok();
        let base = plan.table.rsplit_once("-k").filter(|(_, number)| is_number(number));
        let base = base.map_or(&*plan.table, |(base, _)| base).to_owned();
        for number in 2.. {
            if self.is_free(&snapshot, &plan).await? {
                break;
            }
            plan.table = format!("{base:.240}-k{number}");
        }
        Ok(Some(plan))
    }

    /// Tables of that name will do if they are empty and fit, as those from a template are.
    async fn is_free(&self, snapshot: &Snapshot, plan: &CollectionPlan) -> Result<bool> {
        let (dynamo, prefix) = (&self.store.0.dynamo, &self.catalog_cache().prefix);
        let tables = CollectionTables::new(prefix, &plan.table);
        if is_taken(snapshot, &plan.table) {
            return Ok(false);
        }
        for (table, wanted) in
            [(&tables.main, compile(plan)?.schema()), (&tables.side, dynaport_layout::Schema::SORTED)]
        {
            match dynamo.tables().inspect(table, prefix).await {
                Ok(Presence::Absent) => {}
                Ok(Presence::Ours(schema)) if schema == wanted && dynamo.is_empty(table).await? => {}
                Ok(Presence::Ours(_)) | Err(dynaport_dynamo::Error::ForeignTable(_)) => return Ok(false),
                Err(error) => return Err(error.into()),
            }
        }
        Ok(true)
    }

    /// Begins to move a collection to its [`destination`](Self::destination), unless that has been begun. Gives the name
    /// of its shadow.
    pub async fn begin(&self, plan: &CollectionPlan) -> Result<Namespace> {
        let (dynamo, namespace) = (&self.store.0.dynamo, &plan.namespace);
        let changed = || RekeyError::Refused(format!("{namespace} has just been redefined; run this again"));
        self.catalog_cache().prepare_log().await?;
        let live = self.snapshot().await?.meta(namespace)?.ok_or_else(changed)?;
        let items = dynamo.tables().size(&live.tables.main).await?.items;
        let segments = (items / ITEMS_PER_SEGMENT).clamp(*SEGMENTS.start(), *SEGMENTS.end()) as u16;
        let shadow = Definition::new_shadow(plan.clone(), dynamo.random().u64(), segments);
        self.amend(|snapshot| {
            let mut found = snapshot.existing(namespace).ok_or_else(changed)?.clone();
            if found.keying.shadow.is_some() {
                return Ok(Vec::new());
            } else if is_taken(snapshot, &plan.table) || found.plan.table != live.definition.plan.table {
                return Err(changed());
            }
            found.keying.shadow = Some(shadow.plan.namespace.clone());
            Ok(vec![found, shadow.clone()])
        })
        .await?;
        self.snapshot()
            .await?
            .existing(namespace)
            .and_then(|found| found.keying.shadow.clone())
            .ok_or_else(changed)
    }

    pub(super) async fn create_tables(&self, pair: &Pair) -> Result<()> {
        self.observer.begin("Creating tables", None);
        self.catalog_cache().create_tables(&pair.shadow.definition.plan).await?;
        for (table, units) in pair
            .shadow
            .tables
            .both()
            .into_iter()
            .flat_map(|table| Some(table).zip(self.options.warm_write_units))
        {
            self.store.0.dynamo.tables().warm(table, units.get()).await?;
        }
        Ok(())
    }

    /// What follows the switch. Gateways let their writes go on by themselves if this is slow to.
    pub(super) async fn open(&self, pair: &Pair) -> Result<()> {
        let (dynamo, live) = (&self.store.0.dynamo, &pair.live);
        self.resume_writes(pair).await?;
        if dynamo.tables().require_deletable(&pair.shadow.tables.main).await.is_err() {
            for table in live.tables.both() {
                dynamo.tables().protect(table, true).await?;
            }
        }
        let is_streamed = self
            .catalog_cache()
            .snapshot()
            .contents
            .is_streamed(&live.namespace, dynamo.clock().unix_seconds());
        if live.write.suits_native_ttl() && live.definition.lifecycle.may_expire() && !is_streamed {
            ExpiryStream::start(self.catalog(), dynamo, &live.tables.main).await?;
            dynamo.tables().start_expiry(&live.tables.main).await?;
        }
        Ok(())
    }

    pub(super) async fn resume_writes(&self, pair: &Pair) -> Result<()> {
        let since = pair.live.definition.keying.since;
        self.catalog().leases().await_gateways(since, None).await?;
        self.change(pair.name(), |[live, shadow]| {
            // Any later opening is a rename's, which has more to do.
            let is_ours = live.version == since && *live.phase() == Phase::Opening;
            Ok([if is_ours { live.with_phase(Phase::Open) } else { live }, shadow])
        })
        .await
    }
}

impl Store {
    /// If the unique index that a table's key rests on has just been dropped, moves the collection to the same key
    /// followed by `_id`. Otherwise the table would go on refusing duplicates.
    pub(crate) fn free_key<'a>(
        &'a self,
        namespace: &'a Namespace,
        before: &Snapshot,
    ) -> BoxFuture<'a, crate::Result<()>> {
        let was_declared = |name: &str| {
            before
                .existing(namespace)
                .is_some_and(|old| old.plan.declared_indexes().any(|index| index.name == name))
        };
        let plan = self.0.catalog_cache.snapshot().existing(namespace).and_then(|found| {
            let is_due = was_declared(&found.undeclared_key()?.name) && found.keying.shadow.is_none();
            found.freed_plan().filter(|_| is_due)
        });
        let Some(plan) = plan else { return std::future::ready(Ok(())).boxed() };
        // It goes on if the client does not wait.
        let (store, (done, outcome)) = (self.clone(), tokio::sync::oneshot::channel());
        self.0.catalog_cache.spawn(async move {
            let options = RekeyOptions {
                max_pause: Duration::from_secs(5),
                may_lack_stream: true,
                ..RekeyOptions::default()
            };
            let moved = Rekeyer::new(&store, options, &()).move_to(&plan).await;
            // Their backups would go with them.
            if let Ok(Some(_)) = moved {
                tracing::warn!(
                    "{} has moved, and its old tables are kept until the re-key is finished",
                    plan.namespace
                );
            }
            _ = done.send(moved);
        });
        Box::pin(async move {
            let failed = |cause: &dyn std::fmt::Display| {
                let message = format!(
                    "the index is dropped, but {namespace} stays keyed by it until a re-key: {cause}"
                );
                Error::new(Code::OperationFailed, message)
            };
            outcome.await.map_err(|cause| failed(&cause))?.map(drop).map_err(|cause| failed(&cause))
        })
    }
}

impl Rekeyer<'_> {
    async fn move_to(&self, plan: &CollectionPlan) -> Result<Option<Namespace>> {
        let Some(plan) = self.destination(plan).await? else { return Ok(None) };
        let shadow = self.begin(&plan).await?;
        self.run(&shadow).await.map(|_| Some(shadow))
    }
}

/// The other tables, with what the application has declared on the collection.
pub(super) fn declaring_as(other: &Definition, live: &Definition) -> Result<Definition> {
    other.declaring_as(live).map_err(|cause| {
        let cause =
            cause.message.replace(&other.plan.namespace.to_string(), &format!("table {}", other.plan.table));
        RekeyError::Refused(format!("the other table cannot take the collection's indexes: {cause}"))
    })
}

pub(super) fn compile(plan: &CollectionPlan) -> Result<Table> {
    Table::new(plan).map_err(|invalid| RekeyError::Refused(invalid.to_string()))
}

fn has_same_table(a: &CollectionPlan, b: &CollectionPlan) -> Result<bool> {
    let (a, b) = (compile(a)?, compile(b)?);
    Ok(a.key() == b.key() && a.schema() == b.schema())
}

fn is_taken(snapshot: &Snapshot, table: &str) -> bool {
    snapshot.contents.collections.values().any(|other| other.plan.table.eq_ignore_ascii_case(table))
}
