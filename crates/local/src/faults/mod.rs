//! Faults to inject: at random, for a share of requests, or by script, for chosen calls.

mod hold;
mod spec;
mod split;

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use serde_json::Value;

pub use self::hold::Hold;
pub use self::spec::ParseFaultsError;
pub(crate) use self::split::Split;
use crate::Operation;

/// What happens to one request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fault {
    /// `ProvisionedThroughputExceededException`; nothing is applied.
    Throttle,
    /// The last so many entries of a batch come back unprocessed. As on AWS, a reply never returns
    /// them all: the first is always processed, and anything but a batch of two or more is throttled.
    Unprocessed(usize),
    /// HTTP 500; nothing is applied.
    Error,
    /// The request is applied, and then the connection breaks.
    LoseReply,
    /// The connection breaks; nothing is applied.
    LoseRequest,
    /// The request is applied after this long, even if its sender has stopped waiting.
    Delay(Duration),
    /// The request is applied when the hold is released, even if its sender has stopped waiting.
    Hold(Hold),
    /// HTTP 400 with this error, such as `UnrecognizedClientException`; nothing is applied.
    Refuse { code: String, message: String },
}

impl Fault {
    pub fn refuse(code: &str, message: &str) -> Fault {
        Fault::Refuse { code: code.to_owned(), message: message.to_owned() }
    }
}

/// Which requests fail, and how. The default is none.
///
/// ```
/// use dynaport_local::{Fault, Faults, Operation};
///
/// let random: Faults = "throttle=0.05,lost=0.02,seed=7".parse()?;
/// let scripted = Faults::default()
///     .on(Operation::UpdateItem, 1, Fault::LoseReply)
///     .on(Operation::UpdateItem, 2, Fault::Throttle);
/// # Ok::<(), dynaport_local::ParseFaultsError>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Faults {
    throttle: f64,
    unprocessed: f64,
    error: f64,
    lost: f64,
    held: f64,
    /// The longest that a request is held at random.
    hold: Duration,
    reads: bool,
    tables: Vec<String>,
    seed: u64,
    script: Vec<ScriptedFault>,
}

#[derive(Clone, Debug, PartialEq)]
struct ScriptedFault {
    /// Unset for every operation.
    operation: Option<Operation>,
    calls: RangeInclusive<u64>,
    fault: Fault,
}

impl Faults {
    /// Gives a fault to every request.
    pub fn always(fault: Fault) -> Faults {
        Faults {
            script: vec![ScriptedFault { operation: None, calls: 1..=u64::MAX, fault }],
            ..Faults::default()
        }
    }

    /// Gives a fault to one call of an operation. The first call is number 1.
    #[must_use]
    pub fn on(mut self, operation: Operation, call: u64, fault: Fault) -> Faults {
        self.script.push(ScriptedFault { operation: Some(operation), calls: call..=call, fault });
        self
    }

    /// Gives a fault to one call of an operation and to all that follow. Earlier steps take precedence.
    #[must_use]
    pub fn starting_at(mut self, operation: Operation, call: u64, fault: Fault) -> Faults {
        self.script.push(ScriptedFault { operation: Some(operation), calls: call..=u64::MAX, fault });
        self
    }

    /// Gives faults only to requests that name this table, or one that was given before. Others are not counted as calls.
    #[must_use]
    pub fn in_table(mut self, table: &str) -> Faults {
        self.tables.push(table.to_owned());
        self
    }
}

/// The tables that a request names, in order.
pub(crate) fn tables_in(request: &Value) -> impl Iterator<Item = &str> {
    let batched = request["RequestItems"].as_object().into_iter().flatten().map(|(table, _)| table.as_str());
    let actions = request["TransactItems"].as_array().into_iter().flatten();
    let actions = actions.filter_map(|action| action.as_object()?.values().next());
    batched.chain(actions.chain([request]).filter_map(|named| named["TableName"].as_str()))
}

/// Deals out faults to requests as they arrive.
pub(crate) struct Injector {
    faults: Faults,
    calls: HashMap<Operation, u64>,
    rng: fastrand::Rng,
}

impl Default for Injector {
    fn default() -> Injector {
        Injector::new(Faults::default())
    }
}

impl Injector {
    pub fn new(faults: Faults) -> Injector {
        Injector { rng: fastrand::Rng::with_seed(faults.seed), faults, calls: HashMap::new() }
    }

    pub fn next(&mut self, operation: Operation, body: &[u8]) -> Option<Fault> {
        if !self.faults.tables.is_empty() {
            let request = serde_json::from_slice(body).unwrap_or_default();
            tables_in(&request).find(|table| self.faults.tables.iter().any(|only| only == table))?;
        }
        let call = self.calls.entry(operation).or_default();
        *call += 1;
        match self
            .faults
            .script
            .iter()
            .find(|step| step.operation.is_none_or(|only| only == operation) && step.calls.contains(call))
        {
            Some(step) => Some(step.fault.clone()),
            None => self.draw(operation),
        }
    }

    fn draw(&mut self, operation: Operation) -> Option<Fault> {
        let Faults { throttle, unprocessed, error, lost, held, hold, reads, .. } = self.faults;
        if !(operation.writes_items() || reads && operation.reads_items()) {
            return None;
        }
        let shares = [
            (throttle, Fault::Throttle),
            (if operation.is_batch() { unprocessed } else { 0.0 }, Fault::Unprocessed(self.rng.usize(1..25))),
            (error, Fault::Error),
            (lost, Fault::LoseReply),
        ];
        let mut point = self.rng.f64();
        let fault = shares.into_iter().find_map(|(share, fault)| {
            point -= share;
            (point < 0.0).then_some(fault)
        });
        fault.or_else(|| (point < held).then(|| Fault::Delay(hold.mul_f64(point / held))))
    }
}
