//! Claiming a job, and keeping its lease.
//!
//! A claim is one Query for the earliest jobs and one conditional write. Without contention a worker tries only the
//! first job. Each race that it loses widens the set from which it picks, and each that it wins narrows it, so that
//! competing workers spread out until about one write in ten is lost.

use std::sync::atomic::Ordering::Relaxed;

use bson::rawdoc;
use dynaport_store::{Builder, Query, Versioned};
use jiff::Timestamp;
use tokio::time::Instant;

use crate::queue::name_of;
use crate::{Error, Job, Outcome, Queue, Report, Result, Run, time};

/// The most jobs that a claim chooses among, and so the furthest that it strays from their order.
const MAX_CANDIDATES: u64 = 64;

/// A lease on a job. If it is dropped, the job comes due again once the lease has run out.
pub struct Claim {
    queue: Queue,
    job: Job,
    run: Run,
    /// From just before the request that took or extended the lease.
    renewed: Instant,
}

impl Queue {
    /// Takes the earliest due job, or one of the earliest 64 if other workers are after them too.
    /// `None` if none is due.
    pub async fn claim(&self) -> Result<Option<Claim>> {
        loop {
            let due =
                rawdoc! { "scope": &*self.scope, "next_available_at": { "$lte": time::date(time::now()) } };
            let earliest = Query::matching(due).sorted(rawdoc! { "next_available_at": 1 });
            let mut candidates =
                self.jobs.find_versioned(earliest.limited(self.spread.load(Relaxed))).await?;
            if candidates.is_empty() {
                return Ok(None);
            }
            fastrand::shuffle(&mut candidates);
            // After two losses the others are likely to be gone as well.
            for seen in candidates.iter().take(2) {
                if let Some(claim) = self.try_to_take(seen).await? {
                    return Ok(Some(claim));
                }
            }
        }
    }

    async fn try_to_take(&self, seen: &Versioned) -> Result<Option<Claim>> {
        let mut job: Job = match seen.document().deserialize() {
            Ok(job) => job,
            Err(cause) => return self.remove_from_index(seen, cause).await.map(|()| None),
        };
        let (renewed, now) = (Instant::now(), time::now());
        // This machine's clock may have been set back since the query.
        if job.next_available_at.is_none_or(|time| time > now) {
            return Ok(None);
        }
        let report = job.take(self.options.lease, now);
        let has_won = self.write(seen, &job, report.as_ref()).await?;
        let adapt = |spread: u64| if has_won { spread * 7 / 8 } else { spread * 4 }.clamp(1, MAX_CANDIDATES);
        self.spread.update(Relaxed, Relaxed, adapt);
        Ok(job.run().filter(|_| has_won).map(|run| Claim { queue: self.clone(), job, run, renewed }))
    }

    /// Takes a document that is not a valid job out of the index, where it would block all the jobs after it.
    async fn remove_from_index(&self, seen: &Versioned, cause: bson::error::Error) -> Result<()> {
        let mut dead = Builder::new();
        let kept = seen
            .document()
            .as_doc()
            .fields()
            .filter(|(name, _)| !matches!(*name, b"next_available_at" | b"state"));
        kept.for_each(|(name, value)| dead.push(name, value));
        if self.jobs.replace_if_unchanged(seen, dead.with("state", "dead").finish()).await? {
            tracing::warn!("job {:?} cannot be read, and is now dead: {cause}", name_of(seen));
        }
        Ok(())
    }
}

impl Claim {
    /// The job as it was when it was taken.
    pub fn job(&self) -> &Job {
        &self.job
    }

    pub fn run(&self) -> Run {
        self.run
    }

    /// When to have stopped work, unless a heartbeat has succeeded since. It is four fifths into the lease.
    pub fn deadline(&self) -> Instant {
        self.renewed + self.queue.options.lease * 4 / 5
    }

    /// Extends the lease to its full length from now, or fails with [`Error::LeaseLost`].
    pub async fn heartbeat(&mut self) -> Result<()> {
        let (renewed, lease) = (Instant::now(), self.queue.options.lease);
        let extend = |job: &mut Job, now| {
            job.extend(lease, now);
            None
        };
        self.change(extend).await.map(|()| self.renewed = renewed)
    }

    /// Records the result and lets go of the job. A holder that has been replaced gets
    /// [`Error::LeaseLost`], and changes nothing.
    pub async fn finish(self, outcome: Outcome, message: &str) -> Result<()> {
        self.change(|job, now| job.finish(outcome, message, now)).await
    }

    async fn change(&self, step: impl Fn(&mut Job, Timestamp) -> Option<Report>) -> Result<()> {
        loop {
            let found = self.queue.read(&self.job.name).await?;
            let is_held =
                |job: &Job| job.id == self.job.id && job.run().is_some_and(|run| run.token == self.run.token);
            let (mut job, seen) = found.filter(|(job, _)| is_held(job)).ok_or(Error::LeaseLost)?;
            let report = step(&mut job, time::now());
            if self.queue.write(&seen, &job, report.as_ref()).await? {
                return Ok(());
            }
        }
    }
}
