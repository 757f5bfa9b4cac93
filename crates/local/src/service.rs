//! What lies between a transport and the engine: AWS as a client meets it, faults and all.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use serde_json::Value;
use tokio::task::spawn_blocking;

use crate::engine::{Engine, Sweep};
use crate::faults::{Injector, Split};
use crate::reply::Reply;
use crate::{Conditions, Counters, Error, Fault, Faults, Operation, Regions};

pub(crate) const MAX_REQUEST_BYTES: usize = 16 * 1024 * 1024;

/// The transport must fail without answering the request, which may have been run.
#[derive(Debug, thiserror::Error)]
#[error("the connection closed before the reply (an injected fault)")]
pub(crate) struct ReplyLost;

pub(crate) struct Service {
    engine: Arc<Engine>,
    /// Set if the engine is one of two Regions, with its number.
    region: Option<(Regions, usize)>,
    front: Mutex<Front>,
}

#[derive(Default)]
struct Front {
    conditions: Conditions,
    injector: Injector,
    counters: Counters,
}

impl Service {
    pub fn new(engine: Arc<Engine>, region: Option<(Regions, usize)>) -> Service {
        Service { engine, region, front: Mutex::default() }
    }

    pub fn set_faults(&self, faults: Faults) {
        self.front().injector = Injector::new(faults);
    }

    pub fn set_conditions(&self, conditions: Conditions) -> Result<(), Error> {
        self.engine.set_conditions(&conditions).map_err(Error::storage)?;
        self.front().conditions = conditions;
        Ok(())
    }

    pub fn counters(&self) -> Counters {
        let (items_written, throttled) = (self.engine.items_written(), self.engine.throttled());
        Counters { items_written, throttled, ..self.front().counters.clone() }
    }

    /// Answers one request, given its `X-Amz-Target` header and its body.
    pub async fn respond(self: &Arc<Self>, target: &str, body: Bytes) -> Result<Reply, ReplyLost> {
        let Some(operation) = Operation::from_target(target) else {
            return Ok(Reply::error(
                400,
                "UnknownOperationException",
                &format!("Unknown operation: {target}"),
            ));
        };
        if body.len() > MAX_REQUEST_BYTES {
            return Ok(Reply::error(413, "RequestEntityTooLarge", "The request is larger than 16 MB"));
        }
        let (fault, latency) = self.admit(operation);
        if let Some(latency) = latency {
            latency.await;
        }
        let (service, delay) = (self.clone(), fault.as_ref().and_then(Fault::delay));
        let run = move || {
            // On this thread, so that the request still arrives if its sender gives up.
            delay.into_iter().for_each(std::thread::sleep);
            service.run(operation, &body, fault)
        };
        spawn_blocking(run)
            .await
            .unwrap_or_else(|panic| Ok(Reply::error(500, "InternalServerError", &panic.to_string())))
    }

    /// Sweeps a stretch at a time, so that requests get their turn and shutdown need not wait.
    pub async fn delete_expired(self: &Arc<Self>) -> Result<u64, Error> {
        let mut sweep = Sweep::default();
        while !sweep.is_finished() {
            let service = self.clone();
            let step = spawn_blocking(move || service.engine.advance(sweep)).await;
            sweep = step.map_err(Error::storage)?.map_err(Error::storage)?;
        }
        Ok(sweep.deleted())
    }

    /// Counts a request and settles its fate, in order of arrival.
    fn admit(&self, operation: Operation) -> (Option<Fault>, Option<impl Future<Output = ()> + use<>>) {
        let mut front = self.front();
        let fault = front.injector.next(operation);
        *front.counters.requests.entry(operation).or_default() += 1;
        front.counters.faults_injected += u64::from(fault.is_some());
        let Conditions { latency, clock, .. } = &front.conditions;
        (fault, (!latency.is_zero()).then(|| clock.sleep(*latency)))
    }

    fn run(&self, operation: Operation, body: &[u8], fault: Option<Fault>) -> Result<Reply, ReplyLost> {
        Ok(match fault {
            None | Some(Fault::Delay(_)) => self.execute(operation, body)?,
            Some(Fault::LoseRequest) => return Err(ReplyLost),
            Some(Fault::Throttle) => throttle(operation, body),
            Some(Fault::Unprocessed(count)) => match Split::new(operation, body, count) {
                Some(split) => split.report(self.execute(operation, split.processed())?),
                None => throttle(operation, body),
            },
            Some(Fault::Error) => {
                Reply::error(500, "InternalServerError", "Internal error (an injected fault)")
            }
            Some(Fault::Refuse { code, message }) => Reply::error(400, &code, &message),
            Some(Fault::LoseReply) => {
                self.execute(operation, body)?;
                return Err(ReplyLost);
            }
        })
    }

    fn execute(&self, operation: Operation, body: &[u8]) -> Result<Reply, ReplyLost> {
        match &self.region {
            Some((regions, region)) => regions.execute(*region, operation, body).ok_or(ReplyLost),
            None => Ok(self.engine.execute(operation, body)),
        }
    }

    fn front(&self) -> MutexGuard<'_, Front> {
        self.front.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn throttle(operation: Operation, body: &[u8]) -> Reply {
    let reason = if operation.reads_items() {
        "TableReadKeyRangeThroughputExceeded"
    } else {
        "TableWriteKeyRangeThroughputExceeded"
    };
    let request = serde_json::from_slice(body).unwrap_or_default();
    Reply::throttled(reason, &dynoxide::streams::table_arn(first_table(&request).unwrap_or_default()))
}

fn first_table(request: &Value) -> Option<&str> {
    if let Some(tables) = request["RequestItems"].as_object() {
        return tables.keys().next().map(String::as_str);
    }
    let action = request["TransactItems"][0].as_object().and_then(|actions| actions.values().next());
    action.unwrap_or(request)["TableName"].as_str()
}
