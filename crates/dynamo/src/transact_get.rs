//! Reads several items as they are at one instant.

use aws_sdk_dynamodb::error::SdkError;
use aws_sdk_dynamodb::operation::transact_get_items::TransactGetItemsError;
use aws_sdk_dynamodb::types::{Get, TransactGetItem};
use dynaport_layout::{Item, ItemKey};

use crate::action::CONFLICT_ATTEMPTS;
use crate::read::{from_sdk, sdk_key};
use crate::request::Operation;
use crate::retry::{Retries, RetryableError};
use crate::{Dynamo, Error, Event};

impl Dynamo {
    /// What is at each of at most 100 distinct keys, each given with its table, at twice the price of a get.
    ///
    /// No other read can tell that a transaction has committed only some of its items. This one is cancelled
    /// then, and gives [`Error::Conflict`] if that keeps happening.
    pub async fn transact_get(&self, keys: &[(&str, &ItemKey)]) -> Result<Vec<Option<Item>>, Error> {
        let Some((first, _)) = keys.first() else { return Ok(Vec::new()) };
        let get = |&(table, key): &(&str, &ItemKey)| {
            self.observe(Event::of_item(table, key));
            let get = Get::builder().table_name(table).set_key(Some(sdk_key(key))).build();
            TransactGetItem::builder().get(get.expect("the table and the key are set")).build()
        };
        let (gets, request) = (Vec::from_iter(keys.iter().map(get)), Operation::TransactGetItems.on(first));
        let attempt = || async {
            let asked = self.sdk().transact_get_items().set_transact_items(Some(gets.clone()));
            match asked.set_return_consumed_capacity(self.capacity_wanted()).send().await {
                Ok(reply) => Ok(Ok(reply)),
                Err(error) => cancellation(&error).map(Err).ok_or(error),
            }
        };

        let (mut retries, mut conflicts) = (Retries::new(self, request), 0);
        loop {
            let code = match self.send_read(request, attempt).await? {
                Ok(reply) => {
                    self.record_read(reply.consumed_capacity());
                    let found = reply.responses.into_iter().flatten();
                    let items = found.map(|found| found.item.filter(|item| !item.is_empty()).map(from_sdk));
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
fn cancellation(error: &SdkError<TransactGetItemsError>) -> Option<String> {
    let TransactGetItemsError::TransactionCanceledException(cancelled) = error.as_service_error()? else {
        return None;
    };
    let mut codes = cancelled.cancellation_reasons().iter().filter_map(|reason| reason.code());
    codes.find(|code| *code != "None").map(String::from)
}
