//! `restore`: all of an installation's tables as they were at one time, under another prefix.
//!
//! DynamoDB restores each table by itself, without its settings, and can cut a transaction in two. So the catalog comes
//! first and says which others there were. They are then given their settings, made whole, and scrubbed.

mod transactions;

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use dynaport_catalog::log::Log;
use dynaport_catalog::{Amendment, Catalog, Contents, Definition, ExpiryStream, Keying, Kind, Restoring};
use dynaport_dynamo::{Error as TargetError, Presence};
use dynaport_layout::names::Prefix;
use dynaport_mongo::Selection;
use dynaport_mql::Namespace;
use futures::{StreamExt, TryStreamExt, stream};
use serde::Serialize;

use crate::planning::compile;
use crate::{Context, Error, Repair, RepairOptions, repair};

/// DynamoDB restores up to 50 tables at a time.
const TABLE_CONCURRENCY: usize = 32;
/// A transaction that has begun to commit has ended this much later.
const COMMIT_TIME: Duration = Duration::from_secs(2);

/// These belong to processes, tables or streams that the restored tables have nothing to do with.
const LEFT_BEHIND: [Kind; 15] = [
    Kind::Lease,
    Kind::ExpiryStream,
    Kind::StagedParts,
    Kind::PendingScrub,
    Kind::ScrubCheckpoint,
    Kind::VerifyRound,
    Kind::VerifyPart,
    Kind::LateBatches,
    Kind::WayBack,
    Kind::RegionSwitch,
    Kind::HotKey,
    Kind::RekeyPart,
    Kind::RekeyRound,
    Kind::RekeySuspects,
    Kind::Fence,
];

/// The result of `restore`.
#[derive(Clone, Debug, Serialize)]
pub struct Restore {
    pub time: String,
    pub collections: Vec<Namespace>,
    /// Those that could not be restored, because their tables have been deleted since.
    pub lost: Vec<Namespace>,
    /// How many transactions had been cut in two, and were made whole.
    pub completed_transactions: u64,
    pub repair: Repair,
}

struct RestoreRun<'a> {
    /// With the new prefix, and with the old.
    context: &'a Context,
    source: Context,
    time: SystemTime,
}

/// Restores the tables with the prefix `from` under the context's. With no time, it takes the latest that it can.
pub async fn restore(
    context: &Context,
    from: &Prefix,
    time: Option<SystemTime>,
    selection: &Selection,
) -> Result<Restore, Error> {
    let source = Context { prefix: from.clone(), ..context.clone() };
    source.catalog().await?;
    if from.as_str() == context.prefix.as_str() {
        return Err(Error::CannotRestore(
            "DynamoDB restores into new tables, so they need another prefix".into(),
        ));
    }
    context.observer.begin("Restoring", None, 0);
    let (run, mut record) = RestoreRun::begin(context, source, time).await?;
    let catalog = Catalog::named(&context.dynamo, &context.prefix);
    if !record.has_claimed_names {
        record.lost.extend(run.find_lost(&catalog, selection).await?);
        record.lost.sort();
        record.lost.dedup();
        catalog.update(Restoring::NAME, |_| Some(record.clone())).await?;
        run.forget_the_old(&catalog, |name| selection.includes(name) && !record.lost.contains(name)).await?;
    }
    let (contents, tables) = (catalog.contents().await?, context.dynamo.tables());
    let names = run.names(&contents).await?;
    if !record.has_claimed_names {
        if let Err(error) = run.require_possible(&names).await {
            return tables
                .delete(&context.prefix.catalog(), &context.prefix)
                .await
                .map_err(Error::from)
                .and(Err(error));
        }
        record.has_claimed_names = true;
        catalog.update(Restoring::NAME, |_| Some(record.clone())).await?;
    }
    let restores = Vec::from_iter(names.iter().map(|(old, new)| run.restore_table(old, new, run.time)));
    stream::iter(restores).buffer_unordered(TABLE_CONCURRENCY).try_collect::<()>().await?;

    context.observer.begin("Settling transactions", None, 0);
    let mut completed_transactions = 0;
    if names.contains_key(&from.log()) {
        let log = Log::new(&context.dynamo, &context.prefix);
        completed_transactions = Box::pin(transactions::complete(&run, &names)).await?;
        // An interrupted run may have renamed them.
        let rename = |table: &str| names.get(table).or(names.values().find(|new| *new == table)).cloned();
        dynaport_store::rename_staged_tables(&log, rename).await?;
        log.prepare().await?;
        Box::pin(context.finish_transactions()).await?;
    }
    let repair = repair::run(context, None, RepairOptions::default()).await?;

    for found in contents.existing() {
        run.restart_expiry(&catalog, found).await?;
    }
    for (old, new) in names.into_iter().chain([(from.catalog(), context.prefix.catalog())]) {
        tables.safeguard_like(&old, &new).await?;
    }
    catalog.put_marker().await?;
    catalog.update::<Restoring>(Restoring::NAME, |_| None).await?;
    let collections = contents.existing().map(|found| found.plan.namespace.clone()).collect();
    Ok(Restore { time: shown(run.time), collections, lost: record.lost, completed_transactions, repair })
}

impl<'a> RestoreRun<'a> {
    /// Restores the catalog, or finds that an interrupted run has.
    async fn begin(
        context: &'a Context,
        source: Context,
        time: Option<SystemTime>,
    ) -> Result<(Self, Restoring), Error> {
        let (tables, prefix) = (context.dynamo.tables(), &context.prefix);
        let (old, new, catalog) =
            (source.prefix.catalog(), prefix.catalog(), Catalog::named(&context.dynamo, prefix));
        // To the millisecond, as DynamoDB takes it.
        let micros =
            |time: SystemTime| time.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64 * 1000;
        let run = |micros| Self {
            context,
            source: source.clone(),
            time: UNIX_EPOCH + Duration::from_micros(micros),
        };
        if tables.await_restore(&new).await? {
            match catalog.get::<Restoring>(Restoring::NAME).await? {
                Some(begun)
                    if begun.from == source.prefix.as_str()
                        && time.is_none_or(|time| micros(time) == begun.time) =>
                {
                    tables.adopt(&old, &new, prefix).await?;
                    return Ok((run(begun.time), begun));
                }
                Some(begun) => {
                    let time = shown(run(begun.time).time);
                    return Err(Error::CannotRestore(format!(
                        "this prefix has an unfinished restore to {time}"
                    )));
                }
                // The run that restored it ended before it could say to what time.
                None if catalog.names(&source.prefix).await => {
                    tables.adopt(&old, &new, prefix).await?;
                    tables.delete(&new, prefix).await?;
                }
                None => {
                    return Err(Error::CannotRestore(format!("table {new} exists; choose another prefix")));
                }
            }
        }
        let window = tables.restorable(&old).await?.ok_or_else(|| no_backups(&old))?;
        let time = micros(time.unwrap_or(*window.end() - 2 * COMMIT_TIME));
        let (run, from) = (run(time), source.prefix.as_str().into());
        run.require_restorable(&old).await?;
        tables.restore(&old, &new, run.time).await?;
        let record = Restoring { time, from, has_claimed_names: false, lost: Vec::new() };
        catalog.update(Restoring::NAME, |_| Some(record.clone())).await?;
        tables.adopt(&old, &new, prefix).await?;
        Ok((run, record))
    }

    /// The selected collections whose tables have been deleted since, as the end of a re-key does.
    async fn find_lost(&self, catalog: &Catalog, selection: &Selection) -> Result<Vec<Namespace>, Error> {
        let mut lost = Vec::new();
        for (namespace, found) in catalog.definitions().await? {
            if found.exists()
                && found.has_tables()
                && !found.is_staging()
                && selection.includes(&namespace)
                && self.context.dynamo.tables().schema(&self.source.tables(&found.plan).main).await?.is_none()
            {
                lost.push(namespace);
            }
        }
        Ok(lost)
    }

    /// Leaves the wanted collections that the application saw, with no work under way that needs other tables.
    async fn forget_the_old(
        &self,
        catalog: &Catalog,
        is_wanted: impl Fn(&Namespace) -> bool,
    ) -> Result<(), Error> {
        for kind in LEFT_BEHIND {
            catalog.purge(kind, "").await?;
        }
        catalog.upgrade().await?;
        let keep = |namespace: &Namespace, found: Option<Definition>| {
            let mut kept =
                found.filter(|found| found.exists() && !found.is_staging() && is_wanted(namespace));
            if let Some(found) = &mut kept {
                found.keying = Keying::default();
                found.events.clear();
                found.forget_counts();
            }
            Ok::<_, Error>(kept)
        };
        catalog.redefine(catalog.definitions().await?.keys(), keep).await?;
        // A resume token from after the restored time must not be taken for one of this history.
        while let contents = catalog.contents().await?
            && let Some(scope) = contents.watches.keys().next()
        {
            catalog.amend(&contents, vec![Amendment::Watch(scope.clone(), None)]).await?;
        }
        Ok(())
    }

    /// The new name of each table but the catalog, by its old one.
    async fn names(&self, contents: &Contents) -> Result<BTreeMap<String, String>, Error> {
        let mut plan = contents.existing_plan();
        plan.collections.retain(|plan| contents.collections[&plan.namespace].has_tables());
        let both = self.source.all_tables(&plan).into_iter().zip(self.context.all_tables(&plan));
        let (mut names, log) = (BTreeMap::from_iter(both.skip(1)), self.source.prefix.log());
        let tables = self.context.dynamo.tables();
        // The first gateway makes the log, and has it backed up before it serves.
        if tables.schema(&log).await?.is_none()
            || tables.restorable(&log).await?.is_some_and(|window| self.time < *window.start())
        {
            names.remove(&log);
        }
        Ok(names)
    }

    async fn require_possible(&self, names: &BTreeMap<String, String>) -> Result<(), Error> {
        for (old, new) in names {
            self.require_restorable(old).await?;
            if self.context.dynamo.tables().inspect(new, &self.context.prefix).await? != Presence::Absent {
                return Err(Error::CannotRestore(format!("table {new} exists; choose another prefix")));
            }
        }
        Ok(())
    }

    /// The time just after the wanted one must be there too, for the transactions that were being committed.
    async fn require_restorable(&self, table: &str) -> Result<(), Error> {
        let tables = self.context.dynamo.tables();
        if tables.schema(table).await?.is_none() {
            return Err(Error::CannotRestore(format!("table {table} was in use then, and has been deleted")));
        }
        let window = tables.restorable(table).await?.ok_or_else(|| no_backups(table))?;
        if window.contains(&self.time) && window.contains(&(self.time + COMMIT_TIME)) {
            return Ok(());
        }
        let [first, last] = [*window.start(), *window.end() - COMMIT_TIME].map(shown);
        Err(Error::CannotRestore(format!("table {table} can be restored to a time from {first} to {last}")))
    }

    async fn restore_table(&self, old: &str, new: &str, time: SystemTime) -> Result<(), Error> {
        let (tables, prefix) = (self.context.dynamo.tables(), &self.context.prefix);
        tables.restore(old, new, time).await?;
        tables.adopt(old, new, prefix).await?;
        Ok(tables.inspect(new, prefix).await.map(drop)?)
    }

    /// Does some work on a table as it was just after the restored time.
    async fn just_after<T>(
        &self,
        old: &str,
        work: impl AsyncFnOnce(&str) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let (tables, prefix) = (self.context.dynamo.tables(), &self.context.prefix);
        let millis = self.time.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis();
        // No one else would choose this name, so a table that has it is from an interrupted run.
        let scratch = prefix.main(&format!("dynaport-restore-{millis}-{old}"));
        self.restore_table(old, &scratch, self.time + COMMIT_TIME).await?;
        let outcome = work(&scratch).await?;
        tables.delete(&scratch, prefix).await?;
        Ok(outcome)
    }

    async fn restart_expiry(&self, catalog: &Catalog, found: &Definition) -> Result<(), Error> {
        let (dynamo, table) = (&self.context.dynamo, self.context.tables(&found.plan).main);
        let was_on = match dynamo.tables().is_expiring(&self.source.tables(&found.plan).main).await {
            Err(TargetError::Refused { .. }) if !found.has_tables() => false,
            was_on => was_on?,
        };
        if was_on && compile(&found.plan)?.observing(&found.observed).suits_native_ttl() {
            ExpiryStream::start(catalog, dynamo, &table).await?;
            dynamo.tables().start_expiry(&table).await?;
        }
        Ok(())
    }
}

fn no_backups(table: &str) -> Error {
    Error::CannotRestore(format!("table {table} has no point-in-time recovery"))
}

fn shown(time: SystemTime) -> String {
    jiff::Timestamp::try_from(time).map(|time| format!("{time:.3}")).unwrap_or_default()
}
