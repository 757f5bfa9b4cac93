//! Counting the capacity that DynamoDB says it consumed.

use std::sync::Mutex;

use crate::{Event, RequestObserver};

/// Requests for items, and their capacity units.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Consumed {
    pub requests: u64,
    pub read_units: f64,
    pub write_units: f64,
}

/// The simplest observer for [`Dynamo::metered`](crate::Dynamo::metered).
#[derive(Debug, Default)]
pub struct Meter(Mutex<Consumed>);

impl Meter {
    /// What has been consumed since the last call.
    pub fn take(&self) -> Consumed {
        std::mem::take(&mut self.0.lock().expect("adding cannot panic"))
    }
}

impl RequestObserver for Meter {
    fn see(&self, event: Event<'_>) {
        let mut consumed = self.0.lock().expect("adding cannot panic");
        match event {
            Event::Read { units } => consumed.read_units += units,
            Event::Wrote { units } => consumed.write_units += units,
            _ => return,
        }
        consumed.requests += 1;
    }
}
