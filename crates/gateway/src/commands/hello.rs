//! `hello`: the gateway as a standalone server with sessions.
//!
//! To such a server drivers send transactions, but never the same write twice. The reply names no
//! `topologyVersion`, so they poll instead of streaming, and no compressors.

use dynaport_mql::command::{Hello, MAX_WRITE_BATCH};
use dynaport_mql::raw::{Builder, MAX_DOCUMENT_BYTES, OwnedValue};

use crate::Result;
use crate::auth::MECHANISM;
use crate::context::CommandContext;
use crate::limits::MESSAGE_BYTES;

/// The MongoDB whose behaviour the gateway follows, and that version's number in the protocol.
pub const VERSION: [i32; 3] = [8, 0, 0];
pub const WIRE_VERSION: i32 = 25;

pub fn version() -> String {
    VERSION.map(|part| part.to_string()).join(".")
}

pub fn now(context: &CommandContext<'_>) -> OwnedValue {
    OwnedValue::date(context.gateway.store.host().clock.unix_millis())
}

pub async fn run(context: &CommandContext<'_>, hello: Hello) -> Result<Builder> {
    let mut reply = Builder::new();
    if hello.is_hello_ok {
        reply = reply.with("helloOk", true);
    }
    reply = reply
        .with(if hello.is_legacy { "ismaster" } else { "isWritablePrimary" }, true)
        .with("maxBsonObjectSize", MAX_DOCUMENT_BYTES as i32)
        .with("maxMessageSizeBytes", MESSAGE_BYTES as i32)
        .with("maxWriteBatchSize", MAX_WRITE_BATCH as i32)
        .with("localTime", now(context))
        .with("logicalSessionTimeoutMinutes", context.gateway.limits.session_minutes())
        .with("connectionId", context.client.id)
        .with("minWireVersion", 0)
        .with("maxWireVersion", WIRE_VERSION)
        .with("readOnly", false);
    // The driver then keeps each cursor and transaction on one connection, and sends its read preference.
    if hello.is_load_balanced {
        reply = reply.with("serviceId", OwnedValue::object_id(context.gateway.service_id));
    }
    if hello.asks_for_mechanisms {
        reply.push_array("saslSupportedMechs", [OwnedValue::from(MECHANISM).as_value()]);
    }
    Ok(reply)
}
