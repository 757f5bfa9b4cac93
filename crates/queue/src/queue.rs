//! A queue's two collections, and the reads and writes that the other modules share.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use bson::{RawDocumentBuf, rawdoc};
use dynaport_store::{
    Code, Collection, Design, DocBuf, IndexPlan, KeyPart, Namespace, Query, Storage, Store, Versioned,
};
use futures::TryStreamExt;
use serde::Serialize;

use crate::error::require;
use crate::{Error, Job, JobHandle, Report, Result, time};

/// With room to spare in a sort key, so that jobs are listed straight from the table.
const MAX_NAME_BYTES: usize = 512;

const SWEEP_CONCURRENCY: u64 = 100;

/// The jobs of one scope. Clones share it.
///
/// Any number of scopes may share a collection, and any number of processes a scope.
#[derive(Clone)]
pub struct Queue {
    store: Store,
    pub(crate) jobs: Collection,
    pub(crate) reports: Collection,
    pub(crate) scope: Arc<str>,
    pub(crate) options: Options,
    /// Among how many of the earliest jobs a claim chooses.
    pub(crate) spread: Arc<AtomicU64>,
}

#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// How long a claim or a heartbeat keeps a job from other workers. A fifth of it is the margin for the
    /// difference between their clocks.
    pub lease: Duration,
    /// How long an idle [worker](Queue::work) waits, on average, before it looks again.
    pub poll: Duration,
    /// How long a job that is done or expired is kept, with its results. `None` is for ever.
    pub retention: Option<Duration>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            lease: Duration::from_secs(30),
            poll: Duration::from_secs(1),
            retention: Some(Duration::from_secs(7 * 24 * 3600)),
        }
    }
}

impl Queue {
    /// Creates the collection, and one with `_results` after its name, if they do not exist.
    pub async fn open(store: &Store, namespace: &Namespace, scope: &str, options: Options) -> Result<Self> {
        check_name("scope", scope)?;
        let is_sane = |length: Duration| (1..=24 * 3600 * 1000).contains(&length.as_millis());
        require(is_sane(options.lease) && is_sane(options.poll), || {
            "`lease` and `poll` must be from a millisecond to a day".into()
        })?;
        // Jobs and results are known by their keys alone, and the store makes their `_id`s.
        let mut by_name = Design::keyed_by(&["scope"], &["name"]).waive_id();
        by_name.indexes.push(local_index("next_available_at"));
        by_name.indexes.push(IndexPlan { projection: Some(Vec::new()), ..local_index("ended_at") });
        let by_number = Design::keyed_by(&["scope", "name"], &["number"]).waive_id();
        let results = Namespace::new(&namespace.database, format!("{}_results", namespace.collection));
        let (jobs, reports) = tokio::try_join!(
            store.create_designed(namespace, &by_name),
            store.create_designed(&results, &by_number)
        )?;
        Ok(Self {
            store: store.clone(),
            jobs,
            reports,
            scope: scope.into(),
            options,
            spread: Arc::new(1.into()),
        })
    }

    /// A handle on the job of this name, whether or not it exists.
    pub fn job(&self, name: impl Into<String>) -> JobHandle<'_> {
        JobHandle::new(self, name.into())
    }

    /// The jobs whose names begin with `prefix`, in the order of their names. For the next page, give the
    /// last name as `after`.
    pub async fn list(&self, prefix: &str, after: Option<&str>, limit: u64) -> Result<Vec<Job>> {
        let mut range = match after.filter(|after| *after >= prefix) {
            Some(after) => rawdoc! { "$gt": after },
            None => rawdoc! { "$gte": prefix },
        };
        if let Some(end) = first_beyond(prefix) {
            range.append(bson::raw::cstr!("$lt"), end);
        }
        let query = Query::matching(rawdoc! { "scope": &*self.scope, "name": range });
        let found = self.jobs.find(query.sorted(rawdoc! { "name": 1 }).limited(limit)).await?;
        found.try_collect::<Vec<_>>().await?.iter().map(|job| Ok(job.deserialize()?)).collect()
    }

    /// Removes up to 100 jobs that have outlived [`Options::retention`], and says how many.
    /// [Workers](Self::work) do this by themselves.
    pub async fn sweep(&self) -> Result<u64> {
        let cutoff = self.options.retention.and_then(|retention| time::now().checked_sub(retention).ok());
        let Some(cutoff) = cutoff else { return Ok(0) };
        let ended = rawdoc! { "scope": &*self.scope, "ended_at": { "$lte": time::date(cutoff) } };
        let mut removed = 0;
        for seen in self.jobs.find_versioned(Query::matching(ended).limited(SWEEP_CONCURRENCY)).await? {
            removed += u64::from(self.delete(&seen).await?);
        }
        Ok(removed)
    }

    pub(crate) fn named(&self, name: &str) -> RawDocumentBuf {
        rawdoc! { "scope": &*self.scope, "name": name }
    }

    pub(crate) async fn find(&self, name: &str) -> Result<Option<Versioned>> {
        Ok(self.jobs.find_versioned(Query::matching(self.named(name)).limited(1)).await?.pop())
    }

    pub(crate) async fn read(&self, name: &str) -> Result<Option<(Job, Versioned)>> {
        self.find(name).await?.map(|seen| Ok((seen.document().deserialize()?, seen))).transpose()
    }

    /// Writes the job and its report together, unless the job has changed since it was seen.
    pub(crate) async fn write(&self, seen: &Versioned, job: &Job, report: Option<&Report>) -> Result<bool> {
        let Some(report) = report else {
            return Ok(self.jobs.replace_if_unchanged(seen, document(job)?).await?);
        };
        let (job, stored, transaction) = (document(job)?, document(report)?, self.store.begin());
        let both = async {
            self.jobs.clone().within(&transaction).replace_if_unchanged(seen, job).await?;
            self.reports.clone().within(&transaction).insert_one(stored).await?;
            transaction.commit().await
        };
        match both.await {
            Ok(()) => self.trim_history(report).await,
            Err(error) if error.code == Code::WriteConflict => return Ok(false),
            Err(error) if error.code == Code::DuplicateKey => {
                return self.clear_number(seen, report).await.map(|()| false);
            }
            Err(error) => return Err(error.into()),
        }
        Ok(true)
    }

    /// Handles a report number that is taken. If the job has changed too, another worker wrote that report. If not,
    /// it is left from an earlier job of this name that was deleted outside the queue, and is removed.
    async fn clear_number(&self, seen: &Versioned, report: &Report) -> Result<()> {
        let name = name_of(seen);
        let from_here = rawdoc! { "scope": &*self.scope, "name": name, "number": { "$gte": report.number } };
        let strays = self.reports.find_versioned(Query::matching(from_here)).await?;
        if self.read(name).await?.is_some_and(|(_, now)| now.document() == seen.document()) {
            for stray in &strays {
                self.reports.delete_if_unchanged(stray).await?;
            }
        }
        Ok(())
    }

    /// Deletes the job before its results, so that a job which survives keeps them. Results that a crash leaves
    /// behind are cleared by the first report of the next job with this name.
    pub(crate) async fn delete(&self, seen: &Versioned) -> Result<bool> {
        let reports = self.reports.find_versioned(Query::matching(self.named(name_of(seen)))).await?;
        let is_deleted = self.jobs.delete_if_unchanged(seen).await?;
        if is_deleted {
            futures::future::try_join_all(
                reports.iter().map(|report| self.reports.delete_if_unchanged(report)),
            )
            .await?;
        }
        Ok(is_deleted)
    }
}

pub(crate) fn document(value: &impl Serialize) -> Result<DocBuf> {
    let invalid =
        |cause: &dyn std::fmt::Display| Error::Invalid(format!("the job cannot be stored: {cause}"));
    DocBuf::parse(bson::serialize_to_vec(value).map_err(|cause| invalid(&cause))?)
        .map_err(|cause| invalid(&cause))
}

pub(crate) fn check_name(what: &str, name: &str) -> Result<()> {
    require((1..=MAX_NAME_BYTES).contains(&name.len()), || {
        format!("a {what} must have from 1 to {MAX_NAME_BYTES} bytes")
    })
}

/// It holds only the jobs that have the field, and is consistent with the table.
fn local_index(field: &str) -> IndexPlan {
    let definition = format!(
        r#"{{"key": {{"scope": 1, "{field}": 1}}, "partialFilterExpression": {{"{field}": {{"$exists": true}}}}}}"#
    );
    IndexPlan {
        storage: Storage::Lsi,
        sort_key: vec![KeyPart::field(field)],
        ..IndexPlan::unplaced(field.into(), definition.parse().expect("the definition is valid JSON"))
    }
}

/// The least text that comes after all those which begin with `prefix`.
fn first_beyond(prefix: &str) -> Option<String> {
    let next = |(at, last): (usize, char)| Some(format!("{}{}", &prefix[..at], (last..=char::MAX).nth(1)?));
    prefix.char_indices().rev().find_map(next)
}

pub(crate) fn name_of(job: &Versioned) -> &str {
    job.document().get("name").and_then(|name| name.as_str()).unwrap_or_default()
}
