//! Two simulated Regions, in which every table is a global table unless a test says otherwise.
//!
//! Ordinary tables are eventually consistent: each written item reaches the other Region by itself, after a
//! random delay, and the later of two writes wins. The epoch table is strongly consistent, with a witness in a
//! third Region, so it works in either Region that is not cut off.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use dynaport_layout::names::EPOCH;
use serde_json::{Value, json};

use crate::engine::Engine;
use crate::reply::Reply;
use crate::service::Service;
use crate::{Clock, Error, Local, Operation};

/// Clones share the Regions, which are numbered 0 and 1.
///
/// ```
/// use std::time::Duration;
/// use dynaport_local::{Health, Regions};
///
/// let regions = Regions::in_memory(Duration::from_secs(1), 7)?;
/// let (east, west) = (regions.connect(0), regions.connect(1));
/// regions.set_health(0, Health::Down);
/// # Ok::<(), dynaport_local::Error>(())
/// ```
#[derive(Clone)]
pub struct Regions(Arc<Shared>);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Health {
    #[default]
    Up,
    /// It neither sends nor receives replicated items.
    Partitioned,
    /// Nor can it reach the witness, so its epoch table serves only eventually consistent reads.
    CutOff,
    /// Nor does it answer clients. It keeps its data.
    Down,
}

struct Shared {
    engines: [Arc<Engine>; 2],
    /// Held through each request, so that writes have one order across both Regions.
    state: Mutex<Replication>,
}

struct Replication {
    clock: Clock,
    lag: Duration,
    random: fastrand::Rng,
    health: [Health; 2],
    /// The names of each table's key attributes.
    keys: HashMap<String, Vec<String>>,
    /// Set once new tables have no replica until UpdateTable adds one. It has the CreateTable of each that has none.
    regional: Option<HashMap<String, Vec<u8>>>,
    observer: Option<Box<Observer>>,
    writes: u64,
    /// For each Region, the number of the write that each item comes from.
    winners: [HashMap<String, u64>; 2],
    /// By the time at which they fall due, and their number.
    in_transit: BTreeMap<(Duration, u64), ReplicatedItem>,
}

type Observer = dyn FnMut(usize, &str, &Value) + Send;

struct ReplicatedItem {
    to: usize,
    table: String,
    key: Value,
    /// Null for a delete.
    item: Value,
}

impl Regions {
    /// Each item takes up to `lag` to arrive, as `seed` decides.
    pub fn in_memory(lag: Duration, seed: u64) -> Result<Self, Error> {
        let engine = || Engine::in_memory(Clock::default()).map(Arc::new).map_err(Error::storage);
        let state = Replication {
            clock: Clock::default(),
            lag,
            random: fastrand::Rng::with_seed(seed),
            health: Default::default(),
            keys: HashMap::new(),
            regional: None,
            observer: None,
            writes: 0,
            winners: Default::default(),
            in_transit: BTreeMap::new(),
        };
        Ok(Self(Arc::new(Shared { engines: [engine()?, engine()?], state: Mutex::new(state) })))
    }

    /// One client's way to a Region. Its faults and its count of requests are its own.
    pub fn connect(&self, region: usize) -> Local {
        let service = Service::new(self.0.engines[region].clone(), Some((self.clone(), region)));
        Local { service: Arc::new(service) }
    }

    pub fn set_health(&self, region: usize, health: Health) {
        self.state().health[region] = health;
    }

    /// From now on a new table is in one Region only until a replica is added, as on AWS.
    pub fn create_tables_in_one_region(&self) {
        self.state().regional.get_or_insert_default();
    }

    /// Tells `observer` of each write that a client makes, in order: the Region, the table, and the write's JSON.
    pub fn on_write(&self, observer: impl FnMut(usize, &str, &Value) + Send + 'static) {
        self.state().observer = Some(Box::new(observer));
    }

    /// How many written items have yet to reach the other Region.
    pub fn backlog(&self) -> usize {
        self.state().in_transit.len()
    }

    /// `None` if the Region is down.
    pub(crate) fn execute(&self, region: usize, operation: Operation, body: &[u8]) -> Option<Reply> {
        let mut state = self.state();
        let (here, there) = (&self.0.engines[region], &self.0.engines[1 - region]);
        let mut request: Value = serde_json::from_slice(body).unwrap_or_default();
        let is_strong = request["TableName"].as_str().is_some_and(|table| table.ends_with(EPOCH));
        let needs_quorum = is_strong && (operation.writes_items() || request["ConsistentRead"] == true);
        match state.health[region] {
            Health::Down => return None,
            Health::CutOff if needs_quorum => {
                return Some(Reply::error(500, "InternalServerError", "The Region cannot reach a quorum"));
            }
            _ => {}
        }
        // Replication runs on Streams, so AWS switches them on.
        if operation == Operation::CreateTable && !is_strong && request.is_object() {
            request["StreamSpecification"] =
                json!({"StreamEnabled": true, "StreamViewType": "NEW_AND_OLD_IMAGES"});
        }
        let rewritten = (operation == Operation::CreateTable).then(|| request.to_string());
        let body = rewritten.as_ref().map_or(body, |rewritten| rewritten.as_bytes());
        let table = request["TableName"].as_str().unwrap_or_default();
        if let Some(regional) = &mut state.regional {
            if request["ReplicaUpdates"].is_array()
                && let Some(create) = regional.remove(table)
            {
                there.execute_unthrottled(Operation::CreateTable, &create);
                state.note_definition(Operation::CreateTable, &serde_json::from_slice(&create).ok()?);
                return Some(here.execute(Operation::DescribeTable, body));
            } else if operation == Operation::CreateTable || regional.contains_key(table) {
                let reply = here.execute(operation, body);
                if operation == Operation::CreateTable && reply.is_success() {
                    regional.insert(table.into(), body.into());
                }
                return Some(reply);
            }
        }
        let mut reply = here.execute(operation, body);
        if operation == Operation::DescribeTable {
            let replicas =
                json!([{"RegionName": format!("region-{}", 1 - region), "ReplicaStatus": "ACTIVE"}]);
            let with_replicas = format!(r#"{{"Table":{{"Replicas":{replicas},"#);
            reply = reply.map_body(|body| body.replacen(r#"{"Table":{"#, &with_replicas, 1));
        }
        if let Some(observer) =
            state.observer.as_mut().filter(|_| reply.is_success() && operation.writes_items())
        {
            writes_in(&request).into_iter().for_each(|(table, write)| observer(region, table, write));
        }
        if reply.is_success() && (operation.defines_tables() || is_strong && operation.writes_items()) {
            there.execute_unthrottled(operation, body);
            state.note_definition(operation, &request);
        } else if reply.is_success() && operation.writes_items() {
            state.send(here, region, &request);
        }
        Some(reply)
    }

    /// The state, with all that has fallen due delivered.
    fn state(&self) -> MutexGuard<'_, Replication> {
        let mut state = self.0.state.lock().unwrap_or_else(PoisonError::into_inner);
        let now = state.clock.now();
        while state.health == [Health::Up; 2]
            && let Some(first) = state.in_transit.first_entry().filter(|first| first.key().0 <= now)
        {
            let ((_, number), ReplicatedItem { to, table, key, item }) = first.remove_entry();
            let winner = state.winners[to].entry(address(&table, &key)).or_default();
            if *winner < number {
                *winner = number;
                let (operation, request) = match item {
                    Value::Null => (Operation::DeleteItem, json!({"TableName": table, "Key": key})),
                    item => (Operation::PutItem, json!({"TableName": table, "Item": item})),
                };
                self.0.engines[to].execute_unthrottled(operation, request.to_string().as_bytes());
            }
        }
        // What piled up behind a partition does not all arrive at once when it ends.
        if state.health != [Health::Up; 2] {
            state.postpone_overdue(now);
        }
        state
    }
}

impl Replication {
    fn note_definition(&mut self, operation: Operation, request: &Value) {
        let table = request["TableName"].as_str().unwrap_or_default();
        if operation == Operation::CreateTable {
            let names = list(&request["KeySchema"]).filter_map(|key| key["AttributeName"].as_str());
            self.keys.insert(table.into(), names.map(String::from).collect());
        } else if operation == Operation::DeleteTable {
            self.in_transit.retain(|_, replica| replica.table != table);
        }
    }

    /// Sends each item that a request wrote on its way, as it now is.
    fn send(&mut self, engine: &Engine, region: usize, request: &Value) {
        for (table, write) in writes_in(request) {
            let subject = write.get("Item").unwrap_or(&write["Key"]);
            let names = self.keys.get(table).into_iter().flatten();
            let key = Value::from_iter(names.map(|name| (name.clone(), subject[name].clone())));
            let read = json!({"TableName": table, "Key": key}).to_string();
            let found = engine.execute_unthrottled(Operation::GetItem, read.as_bytes());
            let item = serde_json::from_str::<Value>(found.body()).unwrap_or_default()["Item"].take();

            self.writes += 1;
            self.winners[region].insert(address(table, &key), self.writes);
            let due = self.clock.now() + self.delay();
            self.in_transit.insert(
                (due, self.writes),
                ReplicatedItem { to: 1 - region, table: table.into(), key, item },
            );
        }
    }

    fn postpone_overdue(&mut self, now: Duration) {
        let later = self.in_transit.split_off(&(now, 0));
        for ((_, number), replica) in std::mem::replace(&mut self.in_transit, later) {
            let due = now + self.delay();
            self.in_transit.insert((due, number), replica);
        }
    }

    fn delay(&mut self) -> Duration {
        self.lag.mul_f64(self.random.f64())
    }
}

/// Each put, update or delete, with its table.
fn writes_in(request: &Value) -> Vec<(&str, &Value)> {
    fn named(write: &Value) -> Option<(&str, &Value)> {
        Some((write["TableName"].as_str()?, write))
    }
    let batched = request["RequestItems"].as_object().into_iter().flatten().flat_map(|(table, writes)| {
        list(writes)
            .map(move |write| (table.as_str(), write.get("PutRequest").unwrap_or(&write["DeleteRequest"])))
    });
    let actions = list(&request["TransactItems"]);
    let transacted = actions.flat_map(|action| ["Put", "Update", "Delete"].map(|verb| named(&action[verb])));
    named(request).into_iter().chain(batched).chain(transacted.flatten()).collect()
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn address(table: &str, key: &Value) -> String {
    format!("{table} {key}")
}
