//! Makes a transaction that is sent again, with the same `ClientRequestToken`, apply only once.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use dynoxide::{DynoxideError, Result};
use serde_json::Value;
use tokio::time::Instant;
use xxhash_rust::xxh3::xxh3_128;

use super::request::Request;

const REMEMBERED_FOR: Duration = Duration::from_secs(600);

/// The transactions that this process applied in the last ten minutes.
#[derive(Default)]
pub(super) struct Tokens {
    applied: HashMap<String, Applied>,
    oldest_first: VecDeque<(Instant, String)>,
}

struct Applied {
    fingerprint: u128,
    reply: String,
}

impl Tokens {
    pub fn knows(&mut self, token: &str) -> bool {
        self.forget_expired();
        self.applied.contains_key(token)
    }

    /// Runs `apply`, unless the request's token has been seen: then it repeats that reply.
    pub fn once(&mut self, request: &Request, apply: impl FnOnce() -> Result<String>) -> Result<String> {
        let Some(token) = request.get("ClientRequestToken").as_str() else { return apply() };
        self.forget_expired();
        let fingerprint = fingerprint(request);
        match self.applied.get(token) {
            Some(applied) if applied.fingerprint == fingerprint => Ok(applied.reply.clone()),
            Some(_) => Err(DynoxideError::IdempotentParameterMismatchException(
                "The ClientRequestToken was already used for a different request".into(),
            )),
            None => {
                let reply = apply()?;
                self.applied.insert(token.to_owned(), Applied { fingerprint, reply: reply.clone() });
                self.oldest_first.push_back((Instant::now(), token.to_owned()));
                Ok(reply)
            }
        }
    }

    fn forget_expired(&mut self) {
        while let Some((_, expired)) = self.oldest_first.pop_front_if(|(at, _)| at.elapsed() > REMEMBERED_FOR)
        {
            self.applied.remove(&expired);
        }
    }
}

/// Ignores the order of attributes, which an SDK need not keep from one attempt to the next.
fn fingerprint(request: &Request) -> u128 {
    let mut actions =
        Value::from_iter(["TransactItems", "TransactStatements"].map(|list| request.get(list).clone()));
    actions.sort_all_objects();
    xxh3_128(actions.to_string().as_bytes())
}
