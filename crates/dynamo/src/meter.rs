//! Counting the capacity that DynamoDB says it consumed.

use std::sync::{Arc, Mutex};

use aws_sdk_dynamodb::types::{ConsumedCapacity, ReturnConsumedCapacity};

use crate::Dynamo;

/// Requests for items, and their capacity units. DynamoDB reports none for a condition that fails.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Consumed {
    pub requests: u64,
    pub read_units: f64,
    pub write_units: f64,
}

#[derive(Debug, Default)]
pub struct Meter(Mutex<Consumed>);

impl Meter {
    /// What has been consumed since the last call.
    pub fn take(&self) -> Consumed {
        std::mem::take(&mut self.0.lock().expect("adding cannot panic"))
    }
}

impl Dynamo {
    /// The same connection, with its reads by key, its pages and its actions counted on `meter`.
    pub fn metered(&self, meter: Arc<Meter>) -> Self {
        Self { meter: Some(meter), ..self.clone() }
    }

    pub(crate) fn capacity_wanted(&self) -> Option<ReturnConsumedCapacity> {
        self.meter.as_ref().map(|_| ReturnConsumedCapacity::Total)
    }

    pub(crate) fn record_read<'c>(&self, reported: impl IntoIterator<Item = &'c ConsumedCapacity>) {
        self.record(|consumed| consumed.read_units += units(reported));
    }

    pub(crate) fn record_write<'c>(&self, reported: impl IntoIterator<Item = &'c ConsumedCapacity>) {
        self.record(|consumed| consumed.write_units += units(reported));
    }

    fn record(&self, add: impl FnOnce(&mut Consumed)) {
        if let Some(meter) = &self.meter {
            let mut consumed = meter.0.lock().expect("adding cannot panic");
            consumed.requests += 1;
            add(&mut consumed);
        }
    }
}

fn units<'c>(reported: impl IntoIterator<Item = &'c ConsumedCapacity>) -> f64 {
    reported.into_iter().filter_map(|capacity| capacity.capacity_units).sum()
}
