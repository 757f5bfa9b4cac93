//! `/api/env`, on the queue. Each version of a package is a job that runs once, and is then kept as its record.

use std::time::Duration;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use dynaport_queue::{Job, Options, Queue, Retry, State as JobState, Task};
use dynaport_store::{Namespace, Store};
use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::http::{self, Body, Name, Problem, Result};
use crate::{DATABASE, Failure};

const MAX_MODULES: usize = 100;
const AT_ONCE: usize = 16;
const RETRY: Retry =
    Retry { attempts: 3, first_pause: Duration::from_secs(1), longest_pause: Duration::from_secs(2) };

#[derive(Clone)]
pub struct Modules(Queue);

#[derive(Serialize, Deserialize)]
pub struct Module {
    pub environment: String,
    pub name: String,
    pub version: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Given {
    modules: Vec<Wanted>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Wanted {
    name: String,
    version: String,
}

impl Modules {
    pub async fn open(store: &Store, deployment: &str) -> std::result::Result<Self, Failure> {
        let options = Options { retention: None, ..Options::default() };
        Ok(Self(Queue::open(store, &Namespace::new(DATABASE, "modules"), deployment, options).await?))
    }

    pub fn routes(self) -> Router {
        Router::new()
            .route("/api/env/{environment}/modules", post(request))
            .route("/api/env/{environment}/modules/{*name}", get(versions))
            .with_state(self)
    }

    /// The build worker. What the step gives, or its error, goes into the module's history.
    pub async fn work<F>(&self, step: impl Fn(Module) -> F, stop: impl Future)
    where
        F: Future<Output = std::result::Result<String, Failure>>,
    {
        let step = &step;
        self.0.work(|job, _| async move { step(job.payload()?).await }, stop).await;
    }

    /// A version that is queued or available stays as it is. One that failed is tried again.
    async fn queue(&self, module: Module) -> Result<Value> {
        let slot = self.0.job(prefix(&module.environment, &module.name) + &module.version);
        match slot.add(Task::new(&module)?.retrying(RETRY)).await? {
            Some(job) => summary(&job),
            None => summary(&slot.resume().await?),
        }
    }

    async fn with_builds(&self, job: Job) -> Result<Value> {
        let mut shown = summary(&job)?;
        shown["builds"] = http::history(&self.0.job(job.name).history().await?);
        Ok(shown)
    }
}

/// What the names of a package's jobs begin with. No package's name has a space.
fn prefix(environment: &str, name: &str) -> String {
    format!("{environment}/{name} ")
}

/// These reach the build step as arguments, so none may pass for an option or climb out of a folder.
fn checked(what: &str, text: String, most: usize) -> Result<String> {
    let is_plain = |part: &str| {
        part.starts_with(|first: char| first.is_ascii_alphanumeric() || first == '@')
            && part.chars().all(|other| other.is_ascii_alphanumeric() || "@._-+".contains(other))
    };
    if text.len() <= most && text.split('/').all(is_plain) {
        return Ok(text);
    }
    let rule = format!(
        "at most {most} letters, digits and `@._-+/`, with a letter, a digit or `@` first in each part"
    );
    Err(Problem::bad_request(format!("bad {what} `{text:.most$}`: it must be {rule}")))
}

fn summary(job: &Job) -> Result<Value> {
    let Module { name, version, .. } = job.payload()?;
    let state = match job.state {
        JobState::Active | JobState::Paused => "queued",
        JobState::Done => "available",
        JobState::Dead | JobState::Expired => "failed",
    };
    Ok(json!({ "name": name, "version": version, "state": state }))
}

async fn request(
    State(app): State<Modules>,
    Path(environment): Path<Name>,
    Body(given): Body<Given>,
) -> Result<(StatusCode, Json<Vec<Value>>)> {
    if !(1..=MAX_MODULES).contains(&given.modules.len()) {
        return Err(Problem::bad_request(format!("`modules` must list from 1 to {MAX_MODULES}")));
    }
    let environment = checked("environment", environment.0, 64)?;
    let check = |Wanted { name, version }| {
        Ok(Module {
            environment: environment.clone(),
            name: checked("name", name, 214)?,
            version: checked("version", version, 64)?,
        })
    };
    let modules = given.modules.into_iter().map(check).collect::<Result<Vec<_>>>()?;
    let queued =
        stream::iter(modules).map(|module| app.queue(module)).buffered(AT_ONCE).try_collect().await?;
    Ok((StatusCode::ACCEPTED, Json(queued)))
}

async fn versions(
    State(app): State<Modules>,
    Path((environment, name)): Path<(Name, String)>,
) -> Result<Json<Vec<Value>>> {
    let jobs = app.0.list(&prefix(&environment.0, &name), None, u64::MAX).await?;
    if jobs.is_empty() {
        return Err(Problem::not_found());
    }
    Ok(Json(stream::iter(jobs).map(|job| app.with_builds(job)).buffered(AT_ONCE).try_collect().await?))
}
