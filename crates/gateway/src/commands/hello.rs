//! `hello`: the gateway as a standalone server with sessions.
//!
//! To such a server drivers send transactions, but never the same write twice. The reply names no
//! `topologyVersion`, so they poll instead of streaming, and no compressors.

use dynaport_mql::raw::{Builder, MAX_DOCUMENT_BYTES, OwnedValue};

use crate::auth::MECHANISM;
use crate::limits::{MESSAGE_BYTES, WRITE_BATCH};
use crate::request::Request;
use crate::{Access, Command, InTransaction, Options, Result};

pub const COMMAND: Command = Command {
    names: &["hello", "isMaster", "ismaster"],
    access: Access::Anyone,
    in_transaction: InTransaction::Allowed,
    // Drivers offer features here, and use only those that the reply takes up.
    options: Options {
        honoured: &["helloOk", "loadBalanced", "saslSupportedMechs"],
        ignored: &["*"],
        ..Options::NONE
    },
    run: |request| Box::pin(run(request)),
};

/// The MongoDB whose behaviour the gateway follows, and that version's number in the protocol.
pub const VERSION: [i32; 3] = [8, 0, 0];
pub const WIRE_VERSION: i32 = 25;

pub fn version() -> String {
    VERSION.map(|part| part.to_string()).join(".")
}

pub fn now(request: &Request<'_>) -> OwnedValue {
    OwnedValue::date(request.gateway.store.host().clock.unix_millis())
}

async fn run(request: &Request<'_>) -> Result<Builder> {
    let arguments = request.arguments;
    let mut reply = Builder::new();
    if arguments.flag("helloOk")? {
        reply = reply.with("helloOk", true);
    }
    reply = reply
        .with(if arguments.body().get("hello").is_some() { "isWritablePrimary" } else { "ismaster" }, true)
        .with("maxBsonObjectSize", MAX_DOCUMENT_BYTES as i32)
        .with("maxMessageSizeBytes", MESSAGE_BYTES as i32)
        .with("maxWriteBatchSize", WRITE_BATCH as i32)
        .with("localTime", now(request))
        .with("logicalSessionTimeoutMinutes", request.gateway.limits.session_minutes())
        .with("connectionId", request.client.id)
        .with("minWireVersion", 0)
        .with("maxWireVersion", WIRE_VERSION)
        .with("readOnly", false);
    // The driver then keeps each cursor and transaction on one connection, and sends its read preference.
    if arguments.flag("loadBalanced")? {
        reply = reply.with("serviceId", OwnedValue::object_id(request.gateway.service_id));
    }
    if arguments.value("saslSupportedMechs").is_some() {
        reply.push_array("saslSupportedMechs", [OwnedValue::from(MECHANISM).as_value()]);
    }
    Ok(reply)
}
