//! The loop that most workers want.

use std::convert::Infallible;
use std::fmt::Display;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::time::Duration;

use futures::FutureExt;
use tokio::time::{Instant, sleep, timeout_at};

use crate::{Claim, Error, Job, Outcome, Queue, Result, Run};

const SWEEP_EVERY: Duration = Duration::from_secs(60);

impl Queue {
    /// Runs due jobs, one at a time, until `stop` completes. The job in hand is finished first. For more at
    /// a time, call this several times over.
    ///
    /// What `handler` gives goes into the history; an error or a panic is a failure. Heartbeats are sent while
    /// it runs, so it must not block its thread. If the lease cannot be kept, its future is dropped before
    /// another worker can take the job. Trouble with DynamoDB is logged, and the loop goes on.
    ///
    /// ```
    /// # async fn send(_: &str) -> std::io::Result<()> { Ok(()) }
    /// # async fn example(queue: dynaport_queue::Queue) {
    /// let greet = async |job: dynaport_queue::Job, _run| {
    ///     send(&job.payload::<String>()?).await?;
    ///     Ok::<_, Box<dyn std::error::Error + Send + Sync>>("sent".to_owned())
    /// };
    /// queue.work(greet, tokio::signal::ctrl_c()).await;
    /// # }
    /// ```
    pub async fn work<E, F>(&self, handler: impl Fn(Job, Run) -> F, stop: impl Future)
    where
        F: Future<Output = Result<String, E>>,
        E: Display,
    {
        let mut stop = pin!(stop.map(drop));
        let serving = async {
            loop {
                let was_busy = self.work_once(&handler).await.unwrap_or_else(|error| {
                    tracing::warn!("a worker of {} met trouble: {error}", self.jobs.namespace());
                    matches!(error, Error::LeaseLost)
                });
                let pause = async {
                    if !was_busy {
                        sleep(self.options.poll.mul_f64(0.5 + fastrand::f64())).await;
                    }
                };
                tokio::select! {
                    biased;
                    () = &mut stop => return,
                    () = pause => {}
                }
            }
        };
        tokio::select! {
            () = serving => {}
            never = self.keep_sweeping() => match never {},
        }
    }

    /// Says whether there was a job.
    async fn work_once<E: Display, F>(&self, handler: &impl Fn(Job, Run) -> F) -> Result<bool>
    where
        F: Future<Output = Result<String, E>>,
    {
        let Some(mut claim) = self.claim().await? else { return Ok(false) };
        // If the reply was slow, too little of the lease may be left to start on the job.
        if claim.deadline() < Instant::now() + self.options.lease / 2 {
            claim.heartbeat().await?;
        }
        let (job, run) = (claim.job().clone(), claim.run());
        let attempt = async { handler(job, run).await.map_err(|error| error.to_string()) };
        let (outcome, message) = tokio::select! {
            biased;
            () = self.hold(&mut claim) => (Outcome::Abandoned, "the lease could not be extended".into()),
            ended = AssertUnwindSafe(attempt).catch_unwind() => match ended {
                Ok(Ok(message)) => (Outcome::Succeeded, message),
                Ok(Err(message)) => (Outcome::Failed, message),
                Err(_) => (Outcome::Failed, "the handler panicked".into()),
            },
        };
        claim.finish(outcome, &message).await.map(|()| true)
    }

    /// Sends heartbeats, and returns when work on the job has to stop.
    async fn hold(&self, claim: &mut Claim) {
        while Instant::now() < claim.deadline() {
            let deadline = claim.deadline();
            let beat = async {
                sleep(self.options.lease / 4).await;
                claim.heartbeat().await
            };
            match timeout_at(deadline, beat).await {
                Err(_) | Ok(Err(Error::LeaseLost)) => return,
                Ok(Err(error)) => {
                    tracing::warn!("a heartbeat for job {:?} failed: {error}", claim.job().name)
                }
                Ok(Ok(())) => {}
            }
        }
    }

    async fn keep_sweeping(&self) -> Infallible {
        loop {
            sleep(SWEEP_EVERY.mul_f64(0.5 + fastrand::f64())).await;
            let warn = |error: &Error| tracing::warn!("old jobs could not all be removed: {error}");
            while self.sweep().await.inspect_err(warn).is_ok_and(|removed| removed > 0) {}
        }
    }
}
