//! `hello`. A driver's monitor waits in it, and so hears at once that the gateway is stopping.

use std::time::Duration;

use dynaport_mql::command::{Hello, MAX_WRITE_BATCH};
use dynaport_mql::raw::{Builder, MAX_DOCUMENT_BYTES, OwnedValue};
use dynaport_mql::{Code, Error};
use dynaport_wire::Compressor;
use tokio::time::timeout;

use crate::Result;
use crate::auth::MECHANISM;
use crate::context::CommandContext;
use crate::limits::MESSAGE_BYTES;

/// The MongoDB whose behaviour the gateway follows, and that version's number in the protocol.
pub const VERSION: [i32; 3] = [8, 0, 0];
pub const WIRE_VERSION: i32 = 25;

/// Keeps a connection that has not logged in from being held for long.
const MAX_AWAIT: Duration = Duration::from_secs(60);

pub fn version() -> String {
    VERSION.map(|part| part.to_string()).join(".")
}

pub fn now(context: &CommandContext<'_>) -> OwnedValue {
    OwnedValue::date(context.gateway.store.host().clock.unix_millis())
}

pub async fn run(context: &CommandContext<'_>, hello: Hello) -> Result<Builder> {
    let gateway = context.gateway;
    let version = Builder::new()
        .with("processId", OwnedValue::object_id(gateway.service_id))
        .with("counter", 0_i64)
        .finish();
    if let Some((known, wait)) = &hello.awaits
        && known.get("processId") == version.get("processId")
        && timeout(MAX_AWAIT.min(*wait), gateway.stopping.cancelled()).await.is_ok()
    {
        return Err(Error::new(Code::ShutdownInProgress, "the gateway is stopping"));
    }
    let mut reply = Builder::new();
    if hello.is_hello_ok {
        reply = reply.with("helloOk", true);
    }
    reply = (gateway
        .topology
        .describe(reply.with(if hello.is_legacy { "ismaster" } else { "isWritablePrimary" }, true)))
    .with("topologyVersion", version)
    .with("maxBsonObjectSize", MAX_DOCUMENT_BYTES as i32)
    .with("maxMessageSizeBytes", MESSAGE_BYTES as i32)
    .with("maxWriteBatchSize", MAX_WRITE_BATCH as i32)
    .with("localTime", now(context))
    .with("logicalSessionTimeoutMinutes", context.gateway.limits.session_minutes())
    .with("connectionId", context.client.id)
    .with("minWireVersion", 0)
    .with("maxWireVersion", WIRE_VERSION)
    .with("readOnly", false);
    // The driver then keeps each cursor and transaction on one connection.
    if hello.is_load_balanced {
        context.client.pinned_transaction.get_or_init(Default::default);
        reply = reply.with("serviceId", OwnedValue::object_id(context.gateway.service_id));
    }
    if let Some(mut offered) = hello.compressors {
        offered.retain(|name| Compressor::ALL.iter().any(|known| known.name() == name));
        let names = Vec::from_iter(offered.iter().map(|name| OwnedValue::from(&**name)));
        reply.push_array("compression", names.iter().map(OwnedValue::as_value));
    }
    if hello.asks_for_mechanisms {
        reply.push_array("saslSupportedMechs", [OwnedValue::from(MECHANISM).as_value()]);
    }
    Ok(reply)
}
