//! `/api/cron`, on the queue. A deployment is a scope, and a job's name is `container/name`.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Path, Query as Parameters, State};
use axum::http::StatusCode;
use axum::routing::{get, put};
use axum::{Json, Router};
use bson::Binary;
use dynaport_queue::{Job, JobHandle, Options, Queue, Retry, Run, Schedule, State as JobState, Task};
use dynaport_store::{Namespace, Store};
use reqwest::{Client, Url, redirect};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::http::{self, Body, Name, Object, Page, Precondition, Problem, Result, tagged};
use crate::secrets::Vault;
use crate::{DATABASE, Failure};

const CALL_TIMEOUT: Duration = Duration::from_secs(30);
const RETRY: Retry =
    Retry { attempts: 3, first_pause: Duration::from_secs(1), longest_pause: Duration::from_secs(2) };

#[derive(Clone)]
pub struct Cron {
    queue: Queue,
    deployment: String,
    vault: Arc<Vault>,
    allowed_hosts: Vec<String>,
    client: Client,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Given {
    schedule: String,
    tz: Option<String>,
    url: String,
    #[serde(default)]
    code: String,
    #[serde(default)]
    secrets: Object,
    #[serde(default)]
    meta: Object,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct GivenState {
    state: Switch,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Switch {
    Active,
    Inactive,
}

#[derive(Serialize, Deserialize)]
struct Payload {
    container: String,
    name: String,
    url: String,
    code: String,
    secrets: Binary,
    meta: Object,
}

impl Cron {
    pub async fn open(
        store: &Store,
        deployment: &str,
        vault: Arc<Vault>,
        allowed_hosts: &[String],
    ) -> std::result::Result<Self, Failure> {
        let queue =
            Queue::open(store, &Namespace::new(DATABASE, "cron_jobs"), deployment, Options::default())
                .await?;
        // A redirect or a proxy could lead to a host that is not allowed.
        let client =
            Client::builder().redirect(redirect::Policy::none()).no_proxy().timeout(CALL_TIMEOUT).build()?;
        Ok(Self { queue, deployment: deployment.into(), vault, allowed_hosts: allowed_hosts.into(), client })
    }

    pub fn routes(self) -> Router {
        Router::new()
            .route("/api/cron/{container}", get(list))
            .route("/api/cron/{container}/{name}", get(read).put(define).delete(delete))
            .route("/api/cron/{container}/{name}/state", put(switch))
            .route("/api/cron/{container}/{name}/history", get(history))
            .with_state(self)
    }

    /// The daemon.
    pub async fn work(&self, stop: impl Future) {
        self.queue.work(|job, run| self.call(job, run), stop).await;
    }

    async fn call(&self, job: Job, run: Run) -> std::result::Result<String, Failure> {
        let Payload { container, name, url, code, meta, .. } = job.payload()?;
        let body = json!({
            "container": container, "name": name, "code": code, "meta": meta,
            "scheduled_at": run.scheduled_at.to_string(), "attempt": run.attempt, "token": run.token,
        });
        // Checked again, since the job may have been stored by an instance that allowed more.
        let sent = self.client.post(allowed(&url, &self.allowed_hosts)?).json(&body).send().await;
        let status = sent
            .map_err(
                |error| if error.is_timeout() { "no answer in time" } else { "the URL cannot be reached" },
            )?
            .status();
        if status.is_success() { Ok(status.to_string()) } else { Err(status.to_string().into()) }
    }

    fn job(&self, (container, name): &(Name, Name)) -> JobHandle<'_> {
        self.queue.job(format!("{}/{}", container.0, name.0))
    }

    fn job_if(&self, key: &(Name, Name), precondition: Precondition) -> JobHandle<'_> {
        self.job(key).only_if(move |job| precondition.holds(job.map(|job| &*job.version)))
    }

    fn owner<'a>(&'a self, (container, name): &'a (Name, Name)) -> [&'a str; 4] {
        ["cron", &self.deployment, &container.0, &name.0]
    }
}

/// It looks only at the text, and resolves no name.
pub fn allowed(url: &str, hosts: &[String]) -> std::result::Result<Url, String> {
    let url = Url::parse(url).map_err(|cause| format!("bad `url`: {cause}"))?;
    let host = url.host_str().filter(|_| matches!(url.scheme(), "http" | "https"));
    let host = host.ok_or("bad `url`: it must begin with http:// or https://")?.trim_matches(['[', ']']);
    let is_loopback = host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback());
    if !url.username().is_empty() || url.password().is_some() {
        Err("bad `url`: it is not encrypted at rest, so it may not hold credentials".into())
    } else if is_loopback || hosts.iter().any(|listed| listed.eq_ignore_ascii_case(host)) {
        Ok(url)
    } else {
        Err(format!("bad `url`: {host} is not loopback, and no --allow-host lists it"))
    }
}

fn summary(job: &Job) -> Result<Value> {
    let Payload { container, name, url, meta, .. } = job.payload()?;
    Ok(json!({
        "container": container, "name": name, "url": url, "meta": meta,
        "schedule": job.schedule().map(Schedule::expression),
        "tz": job.schedule().map(Schedule::zone),
        "state": if job.state == JobState::Active { Switch::Active } else { Switch::Inactive },
        "next_available_at": job.next_available_at.map(|time| time.to_string()),
    }))
}

async fn read(State(app): State<Cron>, Path(key): Path<(Name, Name)>) -> Result {
    let job = app.job(&key).get().await?.ok_or_else(Problem::not_found)?;
    let (mut body, Payload { code, secrets, .. }) = (summary(&job)?, job.payload()?);
    body["secrets"] = app.vault.open(app.owner(&key), &secrets)?.into();
    body["code"] = code.into();
    Ok(tagged(&job.version, body))
}

async fn define(
    State(app): State<Cron>,
    Path(key): Path<(Name, Name)>,
    precondition: Precondition,
    Body(given): Body<Given>,
) -> Result {
    let Given { schedule, tz, url, code, secrets, meta } = given;
    let schedule = Schedule::new(&schedule, tz.as_deref().unwrap_or("UTC"))?;
    allowed(&url, &app.allowed_hosts).map_err(Problem::bad_request)?;
    let secrets = app.vault.seal(app.owner(&key), &secrets)?;
    let payload = Payload { container: key.0.0.clone(), name: key.1.0.clone(), url, code, secrets, meta };
    let job = app.job_if(&key, precondition).put(Task::new(&payload)?.on(schedule).retrying(RETRY)).await?;
    Ok(tagged(&job.version, summary(&job)?))
}

async fn delete(
    State(app): State<Cron>,
    Path(key): Path<(Name, Name)>,
    precondition: Precondition,
) -> Result<StatusCode> {
    app.job_if(&key, precondition).remove().await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn switch(
    State(app): State<Cron>,
    Path(key): Path<(Name, Name)>,
    precondition: Precondition,
    Body(given): Body<GivenState>,
) -> Result {
    let slot = app.job_if(&key, precondition);
    let job = match given.state {
        Switch::Active => slot.resume().await?,
        Switch::Inactive => slot.pause().await?,
    };
    Ok(tagged(&job.version, summary(&job)?))
}

async fn history(State(app): State<Cron>, Path(key): Path<(Name, Name)>) -> Result<Json<Value>> {
    let slot = app.job(&key);
    let (job, reports) = tokio::try_join!(slot.get(), slot.history())?;
    job.map(|_| Json(http::history(&reports))).ok_or_else(Problem::not_found)
}

async fn list(
    State(app): State<Cron>,
    Path(container): Path<Name>,
    Parameters(page): Parameters<Page>,
) -> Result {
    let prefix = format!("{}/", container.0);
    let jobs = app.queue.list(&prefix, Some(&format!("{prefix}{}", page.after)), page.to_read()?).await?;
    page.reply(jobs.iter().map(summary).collect::<Result<_>>()?)
}
