//! Creating, changing and removing one job.

use dynaport_store::Code;
use jiff::Timestamp;

use crate::queue::{check_name, document};
use crate::{Error, Job, Queue, Report, Result, Task, time};

type Condition<'q> = Box<dyn Fn(Option<&Job>) -> bool + Send + Sync + 'q>;

/// A handle on the job of one name, from [`Queue::job`]. Each change is atomic.
///
/// ```
/// use dynaport_queue::{Error, Queue, Task};
///
/// /// Replaces a job, unless somebody has since it had this version.
/// async fn edit(queue: &Queue, version: &str, task: Task) -> Result<String, Error> {
///     let handle = queue.job("nightly").only_if(|job| job.is_some_and(|job| job.version == version));
///     Ok(handle.put(task).await?.version)
/// }
/// ```
pub struct JobHandle<'q> {
    queue: &'q Queue,
    name: String,
    condition: Condition<'q>,
}

impl<'q> JobHandle<'q> {
    pub(crate) fn new(queue: &'q Queue, name: String) -> Self {
        Self { queue, name, condition: Box::new(|_| true) }
    }

    /// Makes changes fail with [`Error::ConditionFailed`] unless this holds of what is there.
    pub fn only_if(self, condition: impl Fn(Option<&Job>) -> bool + Send + Sync + 'q) -> Self {
        Self { condition: Box::new(condition), ..self }
    }

    pub async fn get(&self) -> Result<Option<Job>> {
        Ok(self.queue.read(&self.name).await?.map(|(job, _)| job))
    }

    /// The last 100 results, newest first.
    pub async fn history(&self) -> Result<Vec<Report>> {
        self.queue.history(&self.name).await
    }

    /// Creates the job, in one request. `None` if there is one already, in any state.
    pub async fn add(&self, task: Task) -> Result<Option<Job>> {
        check_name("job's name", &self.name)?;
        self.check(None)?;
        let job = Job::new(&self.queue.scope, &self.name, task, time::now());
        match self.queue.jobs.insert_one(document(&job)?).await {
            Ok(_) => Ok(Some(job)),
            Err(error) if error.code == Code::DuplicateKey => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    /// Creates the job, or gives it a new definition and lets it run again. It keeps its history, and an
    /// attempt that is under way keeps its lease.
    pub async fn put(&self, task: Task) -> Result<Job> {
        loop {
            match self.change(|job, now| job.redefine(task.clone(), now)).await {
                Err(Error::NotFound) => {}
                outcome => return outcome,
            }
            if let Some(job) = self.add(task.clone()).await? {
                return Ok(job);
            }
        }
    }

    /// Lets no further attempt start. It does nothing to a job that is not active.
    pub async fn pause(&self) -> Result<Job> {
        self.change(Job::pause).await
    }

    /// Makes a paused or a dead job active. It does nothing to any other.
    pub async fn resume(&self) -> Result<Job> {
        self.change(Job::resume).await
    }

    /// Deletes the job and its history. An attempt that is under way loses its lease.
    pub async fn remove(&self) -> Result<()> {
        loop {
            let seen = self.queue.find(&self.name).await?;
            // Even one that cannot be read can be removed.
            self.check(seen.as_ref().and_then(|seen| seen.document().deserialize().ok()).as_ref())?;
            if self.queue.delete(&seen.ok_or(Error::NotFound)?).await? {
                return Ok(());
            }
        }
    }

    async fn change(&self, step: impl Fn(&mut Job, Timestamp)) -> Result<Job> {
        loop {
            let found = self.queue.read(&self.name).await?;
            self.check(found.as_ref().map(|(job, _)| job))?;
            let (mut job, seen) = found.ok_or(Error::NotFound)?;
            step(&mut job, time::now());
            if self.queue.write(&seen, &job, None).await? {
                return Ok(job);
            }
        }
    }

    fn check(&self, job: Option<&Job>) -> Result<()> {
        if (self.condition)(job) { Ok(()) } else { Err(Error::ConditionFailed) }
    }
}
