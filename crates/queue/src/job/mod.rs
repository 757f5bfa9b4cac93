//! A job as it is stored, and every step that it can take. Nothing here reads a clock or a table.

#[cfg(test)]
mod tests;

use std::time::Duration;

use bson::oid::ObjectId;
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Outcome, Report, Result, Schedule, Task, time};

/// A job as it was when it was read.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    #[serde(rename = "_id")]
    pub(crate) id: ObjectId,
    pub(crate) scope: String,
    pub name: String,
    /// New whenever the job is put, paused or resumed, but not when it runs. It makes a good ETag.
    pub version: String,
    pub state: State,
    task: Task,
    /// The time or the tick that is running, or is to run next.
    #[serde(with = "time")]
    pub scheduled_at: Timestamp,
    /// Later than `scheduled_at` while it waits for a retry.
    #[serde(with = "time")]
    due_at: Timestamp,
    /// Those begun for `scheduled_at`.
    attempts: u32,
    /// The last fencing token that was issued.
    token: i64,
    pub(crate) reports: i64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    lease: Option<Lease>,
    /// When a worker may next take it. Only an active job has one, so only those are in the index.
    #[serde(default, skip_serializing_if = "Option::is_none", with = "time::optional")]
    pub next_available_at: Option<Timestamp>,
    /// When it became done or expired.
    #[serde(default, skip_serializing_if = "Option::is_none", with = "time::optional")]
    ended_at: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    /// Waiting or running.
    Active,
    Paused,
    Done,
    /// It was to run once, and every attempt failed. It stays until it is resumed, put again or removed.
    Dead,
    Expired,
}

/// One attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run {
    /// The same for every attempt at one tick, so with the job's name it makes an idempotency key.
    #[serde(with = "time")]
    pub scheduled_at: Timestamp,
    /// From 1.
    pub attempt: u32,
    /// The fencing token: greater than that of any earlier lease on the job. A resource that refuses a
    /// token below the greatest it has seen is safe even from a holder that was suspended.
    pub token: i64,
    #[serde(with = "time")]
    pub started_at: Timestamp,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Lease {
    run: Run,
    #[serde(with = "time")]
    until: Timestamp,
    /// The job was rescheduled during this run, so the run's outcome must not change its times.
    is_superseded: bool,
}

impl Job {
    pub fn payload<T: DeserializeOwned>(&self) -> Result<T> {
        self.task.payload()
    }

    pub fn schedule(&self) -> Option<&Schedule> {
        self.task.schedule.as_ref()
    }

    /// The attempt that has begun and not been reported on. Its worker may have died.
    pub fn run(&self) -> Option<Run> {
        self.lease.as_ref().map(|lease| lease.run)
    }

    pub(crate) fn new(scope: &str, name: &str, task: Task, now: Timestamp) -> Self {
        let mut job = Self {
            id: ObjectId::new(),
            scope: scope.into(),
            name: name.into(),
            version: new_version(),
            state: State::Active,
            task,
            scheduled_at: now,
            due_at: now,
            attempts: 0,
            token: 0,
            reports: 0,
            lease: None,
            next_available_at: None,
            ended_at: None,
        };
        job.move_to(job.task.first_time(now), now);
        job
    }

    /// A paused job stays so. One that keeps its schedule keeps its tick, so a redeployment skips none.
    pub(crate) fn redefine(&mut self, task: Task, now: Timestamp) {
        let keeps_tick = matches!(self.state, State::Active | State::Paused)
            && task.schedule.is_some()
            && (&task.schedule, task.starts_at) == (&self.task.schedule, self.task.starts_at);
        (self.task, self.version) = (task, new_version());
        if self.state != State::Paused {
            self.state = State::Active;
        }
        if keeps_tick {
            return self.reindex(now);
        }
        self.lease.iter_mut().for_each(|lease| lease.is_superseded = true);
        // The clock of the worker that began the running tick may be ahead of this one.
        let running = self.run().filter(|_| self.schedule().is_some());
        self.move_to(self.task.first_time(running.map_or(now, |run| run.scheduled_at.max(now))), now);
    }

    /// An attempt that is under way goes on.
    pub(crate) fn pause(&mut self, now: Timestamp) {
        if self.state == State::Active {
            (self.state, self.version) = (State::Paused, new_version());
            self.reindex(now);
        }
    }

    /// The ticks of the pause do not count as missed. A dead job gets all its attempts again.
    pub(crate) fn resume(&mut self, now: Timestamp) {
        let was = self.state;
        if !matches!(was, State::Paused | State::Dead) {
            return;
        }
        (self.state, self.version) = (State::Active, new_version());
        if was == State::Dead {
            self.move_to(Some(self.scheduled_at), now);
        } else if self.schedule().is_some() && self.lease.is_none() && self.scheduled_at < now {
            self.move_to(self.task.first_time(now), now);
        } else {
            self.reindex(now);
        }
    }

    /// Takes a job that the index shows to be available. This starts a [run](Self::run), unless the job turns out
    /// to be dead or expired, or to have missed its tick. Returns the report of an earlier attempt whose lease ran
    /// out.
    pub(crate) fn take(&mut self, lease: Duration, now: Timestamp) -> Option<Report> {
        let report = self.finish(Outcome::Abandoned, "the lease ran out", now);
        if self.state == State::Active && self.task.expires_at.is_some_and(|time| time <= now) {
            self.state = State::Expired;
        }
        if let Some(schedule) = self.schedule()
            && (self.state, self.attempts) == (State::Active, 0)
            && self.due_at <= now
        {
            self.move_to(schedule.catch_up(self.scheduled_at, now), now);
        }
        if self.state == State::Active && self.due_at <= now {
            // With the time in it, a token also exceeds those of an earlier job of this name.
            (self.attempts, self.token) = (self.attempts + 1, now.as_microsecond().max(self.token + 1));
            let run = Run {
                scheduled_at: self.scheduled_at,
                attempt: self.attempts,
                token: self.token,
                started_at: now,
            };
            self.lease = Some(Lease { run, until: time::later(now, lease), is_superseded: false });
        }
        self.reindex(now);
        report
    }

    pub(crate) fn extend(&mut self, lease: Duration, now: Timestamp) {
        self.lease.iter_mut().for_each(|held| held.until = held.until.max(time::later(now, lease)));
        self.reindex(now);
    }

    /// Ends the run, if there is one.
    pub(crate) fn finish(&mut self, outcome: Outcome, message: &str, now: Timestamp) -> Option<Report> {
        let Lease { run, is_superseded, .. } = self.lease.take()?;
        let may_retry = self.attempts < self.task.retry.attempts;
        match (outcome, self.schedule()) {
            _ if is_superseded => {}
            (Outcome::Failed, _) if may_retry => {
                self.due_at = time::later(now, self.task.retry.pause_after(self.attempts))
            }
            (Outcome::Abandoned, _) if may_retry => {}
            (_, Some(schedule)) => self.move_to(schedule.next_after(self.scheduled_at), now),
            (Outcome::Succeeded, None) => self.state = State::Done,
            (_, None) => self.state = State::Dead,
        }
        self.reports += 1;
        self.reindex(now);
        Some(Report::new(self, run, outcome, message, now))
    }

    /// Makes this the time to run, with no attempt made yet. With none, the job is done.
    fn move_to(&mut self, time: Option<Timestamp>, now: Timestamp) {
        match time {
            Some(time) => (self.scheduled_at, self.due_at, self.attempts) = (time, time, 0),
            None => self.state = State::Done,
        }
        self.reindex(now);
    }

    /// Works out the two indexed times. Every step ends with it.
    fn reindex(&mut self, now: Timestamp) {
        let due = self.task.expires_at.map_or(self.due_at, |expiry| expiry.min(self.due_at));
        let free = self.lease.as_ref().map_or(due, |lease| lease.until);
        self.next_available_at = (self.state == State::Active).then_some(free);
        self.ended_at =
            matches!(self.state, State::Done | State::Expired).then(|| self.ended_at.unwrap_or(now));
    }
}

fn new_version() -> String {
    ObjectId::new().to_hex()
}
