//! New tables that take a while to become active.

use std::collections::HashMap;
use std::time::Duration;

use dynoxide::DynoxideError;
use serde_json::Value;

use crate::faults::tables_in;
use crate::reply::Reply;
use crate::{Clock, Operation};

pub(super) struct Creations {
    time: Duration,
    clock: Clock,
    /// By table, on the clock.
    ready_at: HashMap<String, Duration>,
}

impl Creations {
    pub fn new(time: Duration, clock: &Clock) -> Self {
        Self { time, clock: clock.clone(), ready_at: HashMap::new() }
    }

    pub fn execute(&mut self, operation: Operation, body: &[u8], run: impl FnOnce() -> Reply) -> Reply {
        let now = self.clock.now();
        self.ready_at.retain(|_, ready_at| *ready_at > now);
        if self.ready_at.is_empty() && operation != Operation::CreateTable {
            return run();
        }
        let request: Value = serde_json::from_slice(body).unwrap_or_default();
        let is_early = tables_in(&request).any(|table| self.ready_at.contains_key(table));
        let as_creating = |reply: Reply| {
            reply.map_body(|body| body.replace(r#""TableStatus":"ACTIVE""#, r#""TableStatus":"CREATING""#))
        };
        match operation {
            Operation::CreateTable => {
                let reply = run();
                if reply.is_success() {
                    self.ready_at.extend(tables_in(&request).map(|table| (table.into(), now + self.time)));
                }
                as_creating(reply)
            }
            _ if !is_early => run(),
            Operation::DescribeTable => as_creating(run()),
            _ => Reply::from(DynoxideError::ResourceNotFoundException("Requested resource not found".into())),
        }
    }
}
