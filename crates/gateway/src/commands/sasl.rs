//! `saslStart` and `saslContinue`: logging in. Users belong to no database, so any `authSource` will do.

use std::sync::PoisonError;

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use dynaport_mql::command::SaslStart;
use dynaport_mql::raw::{Builder, OwnedValue};
use dynaport_mql::{Code, Error};

use crate::Result;
use crate::auth::{Challenge, Login, MECHANISM, random};
use crate::context::CommandContext;

pub async fn start(context: &CommandContext<'_>, command: SaslStart) -> Result<Builder> {
    let SaslStart { mechanism, payload, skips_empty_exchange } = command;
    let Some(users) = &context.gateway.users else {
        let message =
            "this gateway has no users: connect without a name and password, or start it with --users";
        return Err(Error::new(Code::AuthenticationFailed, message));
    };
    if mechanism != MECHANISM {
        let message = format!("the mechanism {mechanism} is not offered; use {MECHANISM}");
        return Err(Error::new(Code::MechanismUnavailable, message));
    }
    let nonce = BASE64.encode(random::<24>());
    let (mut challenge, message) = Challenge::new(users, text(&payload)?, &nonce).ok_or_else(failed)?;
    challenge.skips_empty_exchange = skips_empty_exchange;
    swap_login(context, Some(Login::Challenged(challenge.into())));
    Ok(reply(&message, false))
}

pub async fn proceed(context: &CommandContext<'_>, payload: Vec<u8>) -> Result<Builder> {
    let challenge = match swap_login(context, None) {
        Some(Login::Challenged(challenge)) => challenge,
        Some(Login::Proved) => return Ok(reply("", true)),
        None => return Err(Error::new(Code::ProtocolError, "no login is under way on this connection")),
    };
    let Some((user, message)) = challenge.verify(text(&payload)?) else {
        // The name stays out of the log: it may be a password that was typed in the wrong place.
        tracing::warn!("a login from {} failed", context.client.address);
        return Err(failed());
    };
    if context.client.user.get_or_init(|| user.clone()).name != user.name {
        return Err(Error::new(Code::AuthenticationFailed, "this connection belongs to another user"));
    }
    swap_login(context, (!challenge.skips_empty_exchange).then_some(Login::Proved));
    Ok(reply(&message, challenge.skips_empty_exchange))
}

fn swap_login(context: &CommandContext<'_>, next: Option<Login>) -> Option<Login> {
    std::mem::replace(&mut context.client.login.lock().unwrap_or_else(PoisonError::into_inner), next)
}

fn text(payload: &[u8]) -> Result<&str> {
    str::from_utf8(payload).map_err(|_| failed())
}

fn reply(message: &str, is_done: bool) -> Builder {
    let payload = OwnedValue::binary(0, message.as_bytes());
    Builder::new().with("conversationId", 1).with("done", is_done).with("payload", payload)
}

fn failed() -> Error {
    Error::new(Code::AuthenticationFailed, "Authentication failed.")
}
