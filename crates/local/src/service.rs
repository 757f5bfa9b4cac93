//! What lies between a transport and the engine: AWS as a client meets it, faults and all.

use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use tokio::task::{JoinError, spawn_blocking};

use crate::engine::{Engine, Sweep};
use crate::faults::{Injector, Split, tables_in};
use crate::reply::Reply;
use crate::{Clock, Conditions, Counters, Error, Fault, Faults, Operation, Regions};

pub(crate) const MAX_REQUEST_BYTES: usize = 16 * 1024 * 1024;

/// The transport must fail without answering the request, which may have been run.
#[derive(Debug, thiserror::Error)]
#[error("the connection closed before the reply (an injected fault)")]
pub(crate) struct ReplyLost;

pub(crate) struct Service {
    engine: Arc<Engine>,
    /// Set if the engine is one of two Regions, with its number.
    region: Option<(Regions, usize)>,
    /// Whether requests run on the caller's thread, and not in the blocking pool, whose timing no seed fixes.
    is_inline: bool,
    client_state: Mutex<ClientState>,
}

#[derive(Default)]
struct ClientState {
    conditions: Conditions,
    injector: Injector,
    counters: Counters,
    recorder: Option<Sender<(Operation, Vec<u8>)>>,
}

impl Service {
    pub fn new(engine: Arc<Engine>, region: Option<(Regions, usize)>) -> Service {
        Service { engine, region, is_inline: false, client_state: Mutex::default() }
    }

    pub fn inline(engine: Arc<Engine>, clock: Clock) -> Service {
        let service = Service { is_inline: true, ..Service::new(engine, None) };
        service.client_state().conditions.clock = clock;
        service
    }

    /// It shares the engine, and starts with these conditions and no faults.
    pub fn sibling(&self) -> Service {
        let sibling =
            Service { is_inline: self.is_inline, ..Service::new(self.engine.clone(), self.region.clone()) };
        sibling.client_state().conditions = self.client_state().conditions.clone();
        sibling
    }

    pub fn set_faults(&self, faults: Faults) {
        self.client_state().injector = Injector::new(faults);
    }

    pub fn set_conditions(&self, conditions: Conditions) -> Result<(), Error> {
        self.engine.set_conditions(&conditions).map_err(Error::storage)?;
        self.client_state().conditions = conditions;
        Ok(())
    }

    pub fn record_requests(&self) -> Receiver<(Operation, Vec<u8>)> {
        let (sender, receiver) = mpsc::channel();
        self.client_state().recorder = Some(sender);
        receiver
    }

    pub fn counters(&self) -> Counters {
        let (items_written, throttled) = (self.engine.items_written(), self.engine.throttled());
        Counters { items_written, throttled, ..self.client_state().counters.clone() }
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
        let (fault, transit) = self.admit(operation, &body);
        let held = if let Some(Fault::Hold(hold)) = &fault { Some(hold.enter()) } else { None };
        let (service, is_late) = (self.clone(), transit.is_some() || held.is_some());
        let landing = async move {
            if let Some(transit) = transit {
                transit.await;
            }
            if let Some(held) = &held {
                held.released().await;
            }
            service
                .blocking(move |service| service.run(operation, &body, fault))
                .await
                .unwrap_or_else(panicked)
        };
        // In a task of its own, a request lands even if its sender hangs up or dies meanwhile.
        let reply =
            if is_late { tokio::spawn(landing).await.unwrap_or_else(panicked) } else { landing.await };
        Ok(reply?.when_due().await)
    }

    /// Sweeps a stretch at a time, so that requests get their turn and shutdown need not wait.
    pub async fn delete_expired(self: &Arc<Self>) -> Result<u64, Error> {
        let mut sweep = Sweep::new(&self.client_state().conditions);
        while !sweep.is_finished() {
            let step = self.clone().blocking(move |service| service.engine.advance(sweep)).await;
            sweep = step.map_err(Error::storage)?.map_err(Error::storage)?;
        }
        Ok(sweep.deleted())
    }

    async fn blocking<T: Send + 'static>(
        self: Arc<Self>,
        work: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> Result<T, JoinError> {
        if self.is_inline { Ok(work(&self)) } else { spawn_blocking(move || work(&self)).await }
    }

    /// Counts a request and decides, in order of arrival, its fault and its time in transit.
    fn admit(
        &self,
        operation: Operation,
        body: &[u8],
    ) -> (Option<Fault>, Option<impl Future<Output = ()> + use<>>) {
        let mut client_state = self.client_state();
        let fault = client_state.injector.next(operation, body);
        *client_state.counters.requests.entry(operation).or_default() += 1;
        client_state.recorder.take_if(|recorder| recorder.send((operation, body.into())).is_err());
        client_state.counters.faults_injected += u64::from(fault.is_some());
        let Conditions { latency, clock, .. } = &client_state.conditions;
        let transit = match &fault {
            Some(Fault::Delay(delay)) => latency.saturating_add(*delay),
            _ => *latency,
        };
        (fault, (!transit.is_zero()).then(|| clock.sleep(transit)))
    }

    fn run(&self, operation: Operation, body: &[u8], fault: Option<Fault>) -> Result<Reply, ReplyLost> {
        Ok(match fault {
            None | Some(Fault::Delay(_) | Fault::Hold(_)) => self.execute(operation, body)?,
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

    fn client_state(&self) -> MutexGuard<'_, ClientState> {
        self.client_state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn panicked(panic: JoinError) -> Result<Reply, ReplyLost> {
    Ok(Reply::error(500, "InternalServerError", &panic.to_string()))
}

fn throttle(operation: Operation, body: &[u8]) -> Reply {
    let reason = if operation.reads_items() {
        "TableReadKeyRangeThroughputExceeded"
    } else {
        "TableWriteKeyRangeThroughputExceeded"
    };
    let request = serde_json::from_slice(body).unwrap_or_default();
    Reply::throttled(reason, &dynoxide::streams::table_arn(tables_in(&request).next().unwrap_or_default()))
}
