//! The `operationTime` and `$clusterTime` of replies, from the store's hybrid clock.
//!
//! A causal session sends its time back as `afterClusterTime`. The gateway never waits for that: it reads with strong
//! consistency, which sees every acknowledged write of every gateway. The `$clusterTime` that drivers pass from one
//! gateway to the next keeps a client's change events in the order of its writes, whatever the gateways' clocks say.

use dynaport_dynamo::Host;
use dynaport_mql::raw::{Builder, OwnedValue};
use dynaport_store::{micros_of_timestamp, timestamp_of_micros};

/// AWS refuses the requests of a machine whose clock is further off.
const MAX_SKEW_SECONDS: u64 = 15 * 60;

pub fn timestamp(micros: u64) -> OwnedValue {
    OwnedValue::timestamp(timestamp_of_micros(micros))
}

/// The times are not signed, so one that is further ahead than a gateway's clock can be is passed over.
pub fn observe(host: &Host, cluster_time: u64) {
    if cluster_time >> 32 <= host.clock.unix_seconds() + MAX_SKEW_SECONDS {
        host.observe_micros(micros_of_timestamp(cluster_time));
    }
}

/// `operation_time` is that of a write's change event, if it has one.
pub fn with_times(mut reply: Builder, host: &Host, operation_time: Option<u64>) -> Builder {
    let now = host.next_micros();
    reply.push_document("$clusterTime", |gossip| {
        gossip.push("clusterTime", timestamp(now).as_value());
        gossip.push_document("signature", |signature| {
            signature.push("hash", OwnedValue::binary(0, &[0; 20]).as_value());
            signature.push("keyId", OwnedValue::from(0_i64).as_value());
        });
    });
    reply.with("operationTime", timestamp(operation_time.unwrap_or(now)))
}
