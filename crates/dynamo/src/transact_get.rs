//! Reads several items as they are at one instant.

use dynaport_layout::{Item, ItemKey};
use serde_json::json;

use crate::action::CONFLICT_ATTEMPTS;
use crate::direct::{ErrorDetails, Failure, Reply};
use crate::request::Operation;
use crate::retry::{Retries, RetryableError};
use crate::{Dynamo, Error, Event};

impl Dynamo {
    /// As [`transact_get`](Self::transact_get), but waits until no transaction is being committed at the keys.
    pub async fn get_settled(&self, keys: &[(&str, &ItemKey)]) -> Result<Vec<Option<Item>>, Error> {
        loop {
            match self.transact_get(keys).await {
                Err(Error::Conflict { .. }) => {}
                items => return items,
            }
        }
    }

    /// What is at each of at most 100 distinct keys, each given with its table, at twice the price of a get.
    ///
    /// No other read can tell that a transaction has committed only some of its items. This one is cancelled
    /// then, and gives [`Error::Conflict`] if that keeps happening.
    pub async fn transact_get(&self, keys: &[(&str, &ItemKey)]) -> Result<Vec<Option<Item>>, Error> {
        let Some((first, _)) = keys.first() else { return Ok(Vec::new()) };
        let get = |&(table, key): &(&str, &ItemKey)| {
            self.observe(Event::of_item(table, key));
            json!({"Get": {"TableName": table, "Key": key.to_item()}})
        };
        let body = self.metered_body(json!({"TransactItems": Vec::from_iter(keys.iter().map(get))}));
        let request = Operation::TransactGetItems.on(first);
        let attempt = || async {
            match self.routed().direct.attempt::<Vec<Option<Reply>>>(request, &body, self.sending).await {
                Ok(reply) => Ok(Ok(reply)),
                Err(failure) => cancellation(&failure).map(Err).ok_or(failure),
            }
        };

        let (mut retries, mut conflicts) = (Retries::new(self, request), 0);
        loop {
            let code = match self.send_read(request, attempt).await? {
                Ok(reply) => {
                    self.observe(Event::Read { units: reply.units() });
                    let found = reply.responses.into_iter().flatten();
                    let items =
                        found.map(|found| found?.item.filter(|item| !item.is_empty() && self.shows(item)));
                    return Ok(items.collect());
                }
                Err(code) => code,
            };
            let retryable = match &*code {
                "TransactionConflict" => RetryableError::Conflict,
                "ThrottlingError" | "ProvisionedThroughputExceeded" => {
                    self.observe(Event::Throttled { reason: &code });
                    RetryableError::Throttled
                }
                _ => {
                    return Err(Error::Refused {
                        request: request.to_string(),
                        code,
                        message: "it was cancelled".into(),
                    });
                }
            };
            conflicts += usize::from(retryable == RetryableError::Conflict);
            if conflicts == CONFLICT_ATTEMPTS {
                return Err(Error::Conflict { request: request.to_string() });
            }
            retries.wait(retryable, code).await?;
        }
    }
}

/// The first reason, if the error is a cancellation.
fn cancellation(failure: &Failure) -> Option<String> {
    let reasons = ErrorDetails::of(failure, "TransactionCanceledException")?.cancellation_reasons?;
    reasons.into_iter().filter_map(|reason| reason.code).find(|code| code != "None")
}
