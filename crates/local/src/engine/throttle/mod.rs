//! Throttles requests by the rules of [`dynaport_layout::partition`].
//!
//! A request's `demand` is worked out from the stored items, and checked against the `ledger` of each
//! table and GSI that it would reach. Only what they all have room for goes on to the engine.

mod demand;
mod ledger;
mod preview;
mod refusal;

use std::collections::HashMap;

use dynaport_layout::partition::{Capacity, Model, Units, partitions_for};
use dynoxide::Result;
use serde_json::Value;

use self::demand::{Demand, Entry, Resource};
use self::ledger::Ledger;
use self::preview::Preview;
use self::refusal::ThrottleRefusal;
use super::Engine;
use super::names::Names;
use super::request::Request;
use crate::faults::Split;
use crate::reply::Reply;
use crate::{Conditions, Operation};

const CAPACITY_WANTED: &str = "ReturnConsumedCapacity";

pub(super) struct Throttle {
    model: Model,
    conditions: Conditions,
    /// By ARN, with the definition that each was opened for.
    ledgers: HashMap<String, (Resource, Ledger)>,
    preview: Preview,
    /// When the request in hand arrived.
    now: f64,
}

impl Throttle {
    pub fn new(model: Model, conditions: &Conditions) -> Result<Throttle> {
        let preview = Preview::new()?;
        Ok(Throttle { model, conditions: conditions.clone(), ledgers: HashMap::new(), preview, now: 0.0 })
    }

    pub fn execute(&mut self, engine: &Engine, operation: Operation, body: &[u8]) -> Reply {
        self.now = self.conditions.clock.now().as_secs_f64();
        let mut names = Names::new(&engine.alias_prefix);
        let entries = Request::parse(body).ok().and_then(|mut request| {
            names.alias_all(&mut request);
            demand::entries(&*engine.lock().ok()?, &self.preview, operation, &request)
        });
        let Some(entries) = entries.filter(|entries| (1..=operation.max_entries()).contains(&entries.len()))
        else {
            return engine.execute_unthrottled(operation, body);
        };

        // The entries of a batch are let in one by one, so each must see what those before it took.
        let mut refusals = Vec::new();
        for entry in &entries {
            refusals.push(self.refusals(entry));
            if operation.is_batch() && refusals.last().is_some_and(Vec::is_empty) {
                entry.iter().for_each(|demand| self.charge(demand, demand.units));
            }
        }
        let refused = refusals.iter().filter(|refusals| !refusals.is_empty()).count();
        engine.count_throttled(refused);

        let refusal = match operation {
            _ if refused == 0 => return self.serve(engine, operation, body, &entries),
            Operation::TransactGetItems | Operation::TransactWriteItems => refusal::cancellation(&refusals),
            _ => match Split::keeping(operation, body, |entry| refusals[entry].is_empty()) {
                Some(split) => return split.report(engine.execute_unthrottled(operation, split.processed())),
                None => refusal::exception(&refusals),
            },
        };
        engine.restore(refusal, &names)
    }

    /// Runs a request that was let in whole, and charges what is still to be charged.
    fn serve(&mut self, engine: &Engine, operation: Operation, body: &[u8], entries: &[Entry]) -> Reply {
        if matches!(operation, Operation::Query | Operation::Scan) {
            let (reply, units) = read_page(engine, operation, body);
            self.charge(&entries[0][0], units);
            return reply;
        }
        let reply = engine.execute_unthrottled(operation, body);
        for entry in entries.iter().filter(|_| !operation.is_batch()) {
            if reply.is_success() {
                entry.iter().for_each(|demand| self.charge(demand, demand.units));
            } else if reply.body().contains("ConditionalCheckFailed") {
                // A failed condition is billed, but reaches no index.
                self.charge(&entry[0], entry[0].units);
            }
        }
        reply
    }

    fn refusals(&mut self, entry: &Entry) -> Vec<ThrottleRefusal> {
        let now = self.now;
        let refusal = |demand: &Demand| {
            let shortage = self.ledger(&demand.resource).shortage(demand.access, &demand.position, now)?;
            Some(ThrottleRefusal::new(demand, shortage))
        };
        entry.iter().filter_map(refusal).collect()
    }

    fn charge(&mut self, demand: &Demand, units: f64) {
        let now = self.now;
        self.ledger(&demand.resource).charge(demand.access, &demand.position, now, units);
    }

    /// A resource that is new, or whose throughput has changed, starts afresh.
    fn ledger(&mut self, resource: &Resource) -> &mut Ledger {
        if self.ledgers.get(&resource.arn).is_some_and(|(known, _)| known != resource) {
            self.ledgers.remove(&resource.arn);
        }
        let (_, ledger) = self.ledgers.entry(resource.arn.clone()).or_insert_with(|| {
            let Conditions { read_capacity, write_capacity, partitions, burst, .. } = self.conditions;
            let on_demand = Units { reads: read_capacity as f64, writes: write_capacity as f64 };
            let units = resource.provisioned.unwrap_or(on_demand);
            let capacity = Capacity::new(self.model, units, partitions_for(units, 0.0).max(partitions))
                .with_burst(burst.as_secs_f64());
            (resource.clone(), Ledger::new(capacity))
        });
        ledger
    }
}

/// Runs a Query or a Scan, and learns its cost even if the client did not ask for it.
fn read_page(engine: &Engine, operation: Operation, body: &[u8]) -> (Reply, f64) {
    let mut request: Value = serde_json::from_slice(body).unwrap_or_default();
    let is_unwanted = request[CAPACITY_WANTED].is_null() || request[CAPACITY_WANTED] == "NONE";
    if is_unwanted {
        request[CAPACITY_WANTED] = "TOTAL".into();
    }
    let reply = engine.execute_unthrottled(operation, request.to_string().as_bytes());
    let Ok(Value::Object(mut page)) = serde_json::from_str(reply.body()) else { return (reply, 0.0) };
    let consumed = page.remove("ConsumedCapacity").unwrap_or_default();
    let reply = if is_unwanted { reply.map_body(|_| Value::Object(page).to_string()) } else { reply };
    (reply, consumed["CapacityUnits"].as_f64().unwrap_or_default())
}
