//! The one function that retries.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use aws_sdk_dynamodb::error::{ProvideErrorMetadata, SdkError};
use futures::FutureExt;
use futures::future::Either;
use tokio::time::Instant;

use crate::deadline::WriteAttempt;
use crate::regions::Fenced;
use crate::request::RequestLabel;
use crate::{Admission, Backoff, Deadline, Dynamo, Error, Event, throttling};

const FIRST_PAUSE: Duration = Duration::from_millis(20);
const MAX_PAUSE: Duration = Duration::from_secs(3);

/// How often a write whose deadline is paused asks again.
const WHILE_PAUSED: Duration = Duration::from_millis(20);

/// Credentials that have just expired are soon renewed, and a signature grows stale if its process was frozen.
const SIGNING_ATTEMPTS: u32 = 3;
const REQUEST_TIMEOUT_STATUS: u16 = 408;

/// How long a request is retried before it is given up.
#[derive(Clone, Copy, Debug)]
pub struct RetryPolicy {
    /// While nothing gets through. Splitting a hot partition or raising capacity takes minutes.
    pub throttled: Duration,
    /// Through server errors, conflicts and lost replies.
    pub failing: Duration,
    /// With a target that has never answered, which is most likely a typing mistake.
    pub unknown_target: Duration,
    /// With a table that has dynaport's keys and no tags. AWS shows a new table's tags a few seconds late.
    pub untagged: Duration,
}

impl Default for RetryPolicy {
    fn default() -> Self {
        let [throttled, failing, unknown_target, untagged] = [600, 45, 2, 5].map(Duration::from_secs);
        Self { throttled, failing, unknown_target, untagged }
    }
}

/// How a request failed, if trying again might help.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RetryableError {
    /// Not applied: DynamoDB wants less traffic.
    Throttled,
    /// Not applied: it met a transaction, or a write in another Region.
    Conflict,
    /// Perhaps applied: a server error.
    Failed,
    /// Perhaps applied, unless the request never left whole: no reply came.
    Unanswered,
}

/// How many requests had to be sent again, and why.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
pub struct RetryCounts {
    pub throttled: u64,
    pub failed: u64,
}

/// What a client has seen of its endpoint so far.
#[derive(Debug, Default)]
pub(crate) struct History {
    has_answered: AtomicBool,
    throttled: AtomicU64,
    failed: AtomicU64,
    pub throttled_keys: crate::hot_keys::ThrottledKeys,
}

impl History {
    pub fn note_answer(&self) {
        self.has_answered.store(true, Relaxed);
    }
}

impl Dynamo {
    pub fn with_retry_policy(self, retry_policy: RetryPolicy) -> Self {
        Self { retry_policy, ..self }
    }

    pub fn retry_counts(&self) -> RetryCounts {
        RetryCounts {
            throttled: self.history.throttled.load(Relaxed),
            failed: self.history.failed.load(Relaxed),
        }
    }

    /// For a caller that waits out throttling in its own way.
    pub(crate) fn count_throttle(&self) {
        self.history.throttled.fetch_add(1, Relaxed);
    }

    /// Sends a request until it succeeds, fails for good, or has failed for too long.
    ///
    /// The request must be safe to apply twice, because it is sent again when its outcome is unknown.
    pub(crate) async fn send<T, E, Reply>(
        &self,
        request: RequestLabel<'_>,
        attempt: impl Fn() -> Reply,
    ) -> Result<T, Error>
    where
        E: ProvideErrorMetadata + std::error::Error + 'static,
        Reply: Future<Output = Result<T, SdkError<E>>> + Send,
    {
        self.send_or(request, attempt, |_, _| None).await
    }

    /// As [`send`](Self::send), but `if_unknown` may end it when an attempt has perhaps been applied.
    pub(crate) async fn send_or<T, E, Reply>(
        &self,
        request: RequestLabel<'_>,
        attempt: impl Fn() -> Reply,
        if_unknown: impl Fn(RetryableError, &str) -> Option<T>,
    ) -> Result<T, Error>
    where
        E: ProvideErrorMetadata + std::error::Error + 'static,
        Reply: Future<Output = Result<T, SdkError<E>>> + Send,
    {
        let (mut retries, mut is_in_doubt) = (Retries::new(self, request), false);
        let (mut timeout, mut signings) = (request.operation.first_timeout(), 1);
        loop {
            let write = request.operation.writes_items().then(WriteAttempt::new);
            match write.as_ref().map(WriteAttempt::admission) {
                None | Some(Admission::Open) => {}
                Some(Admission::Paused) => {
                    tokio::time::sleep(WHILE_PAUSED).await;
                    continue;
                }
                Some(Admission::Expired) if is_in_doubt => {
                    let cause = "its deadline passed before it could be sent again".into();
                    return Err(Error::InDoubt { request: request.to_string(), cause });
                }
                Some(Admission::Expired) => return Err(Error::Expired { request: request.to_string() }),
            }
            // The SDK's futures are large, and every caller's would otherwise hold one.
            let (began, reply) = (Instant::now(), attempt().boxed());
            let reply = match &write {
                Some(write) => Either::Left(write.make(reply)),
                None => Either::Right(reply),
            };
            let outcome = tokio::select! {
                biased;
                outcome = reply => outcome,
                () = self.region_lost() => Err(SdkError::timeout_error("its Region has stopped answering")),
                () = tokio::time::sleep(timeout.unwrap_or_default()), if timeout.is_some() => {
                    timeout = timeout.map(|timeout| 2 * timeout);
                    Err(SdkError::timeout_error("no reply came in time"))
                }
            };
            self.observe(Event::Attempted { operation: request.operation.name(), took: began.elapsed() });
            let response = outcome.as_ref().err().map(|error| error.raw_response().map(|raw| raw.status()));
            let is_answered = response.is_none_or(|status| status.is_some());
            if is_answered {
                self.history.note_answer();
            }
            // A server's error, or a proxy's, does not say that the write has come to its end.
            let is_unsettled = |status: u16| status >= 500 || status == REQUEST_TIMEOUT_STATUS;
            let is_settled =
                response.is_none_or(|status| status.is_some_and(|status| !is_unsettled(status.as_u16())));
            let has_left = write.map(|write| write.end(is_settled));
            if has_left == Some(true)
                && is_settled
                && response.flatten().is_some_and(|status| status.is_client_error())
            {
                Deadline::note_unapplied();
            }
            let classified = match outcome {
                Ok(reply) => return Ok(reply),
                Err(error) => match causes(&error).find_map(|cause| cause.downcast_ref()) {
                    Some(Fenced { reason, was_sent }) if *was_sent || is_in_doubt => {
                        return Err(Error::InDoubt { request: request.to_string(), cause: reason.clone() });
                    }
                    Some(Fenced { reason, .. }) => return Err(Error::NoActiveRegion(reason.clone())),
                    None => self.classify(request, &error),
                },
            };
            let (retryable, cause) = match classified {
                Err(error) if error.may_pass_with_a_new_signature() && signings < SIGNING_ATTEMPTS => {
                    signings += 1;
                    tokio::time::sleep(crate::direct::TEMPLATE_LIFETIME).await;
                    continue;
                }
                classified => classified?,
            };
            let is_unknown = matches!(retryable, RetryableError::Failed | RetryableError::Unanswered)
                && (is_answered || has_left != Some(false));
            is_in_doubt |= is_unknown;
            if is_unknown && let Some(answer) = if_unknown(retryable, &cause) {
                self.history.failed.fetch_add(1, Relaxed);
                self.observe(Event::Failed);
                return Ok(answer);
            }
            retries.wait(retryable, cause).await?;
        }
    }

    /// Tells a retryable error from a final error.
    fn classify<E>(
        &self,
        request: RequestLabel<'_>,
        error: &SdkError<E>,
    ) -> Result<(RetryableError, String), Error>
    where
        E: ProvideErrorMetadata + std::error::Error + 'static,
    {
        let target = self.name.to_string();
        let status = match error {
            SdkError::ServiceError(service) => service.raw().status().as_u16(),
            _ if is_about_credentials(error) => {
                return Err(Error::NoCredentials { target, cause: root_cause(error) });
            }
            SdkError::ConstructionFailure(_) => {
                return Err(Error::Refused {
                    request: request.to_string(),
                    code: "SDK".into(),
                    message: root_cause(error),
                });
            }
            _ => return Ok((RetryableError::Unanswered, root_cause(error))),
        };
        let says = |words: &str| error.message().is_some_and(|message| message.contains(words));
        let retryable = match (error.code(), status) {
            // The same code stands for too many tables being created at once, which passes.
            (Some("LimitExceededException"), _) if says("tables per") => return Err(Error::TableQuota),
            (Some("InvalidSignatureException"), _)
                if says("Signature expired") || says("not yet current") =>
            {
                return Err(Error::ClockSkew(target));
            }
            (Some("RequestExpired" | "RequestTimeTooSkewed"), _) => return Err(Error::ClockSkew(target)),
            (Some(code), _) if throttling::CODES.contains(&code) => RetryableError::Throttled,
            (Some("LimitExceededException"), _) | (None, 429) => RetryableError::Throttled,
            (Some("TransactionConflictException" | "ReplicatedWriteConflictException"), _) => {
                RetryableError::Conflict
            }
            (Some("TransactionInProgressException"), _) | (_, 500 | 503) => RetryableError::Failed,
            // A proxy has given up on it, but DynamoDB may not have.
            (_, REQUEST_TIMEOUT_STATUS | 502 | 504) => RetryableError::Unanswered,
            (
                Some(
                    code @ ("UnrecognizedClientException"
                    | "InvalidSignatureException"
                    | "IncompleteSignatureException"
                    | "MissingAuthenticationTokenException"
                    | "InvalidClientTokenId"
                    | "SignatureDoesNotMatch"
                    | "ExpiredTokenException"),
                ),
                _,
            ) => return Err(Error::WrongCredentials { target, code: code.into() }),
            (Some(code), _) => {
                let message = error.message().unwrap_or_default().into();
                return Err(Error::Refused { request: request.to_string(), code: code.into(), message });
            }
            (None, _) => return Err(Error::NotDynamoDb { target, status }),
        };
        if retryable == RetryableError::Throttled {
            let reason = error.raw_response().and_then(throttling::reason_in);
            self.observe(Event::Throttled {
                reason: reason.as_deref().or(error.code()).unwrap_or("HTTP 429"),
            });
        }
        let described = |code| format!("{code}: {}", error.message().unwrap_or_default());
        Ok((retryable, error.code().map_or_else(|| format!("HTTP {status}"), described)))
    }
}

/// The retries of one request: it backs off between attempts, and gives up as the [`RetryPolicy`] says.
pub(crate) struct Retries<'a> {
    dynamo: &'a Dynamo,
    request: RequestLabel<'a>,
    began: Instant,
    /// When the current run of errors other than throttling began. One attempt alone can take a minute.
    failing_since: Option<Instant>,
    backoff: Backoff,
}

impl<'a> Retries<'a> {
    pub fn new(dynamo: &'a Dynamo, request: RequestLabel<'a>) -> Self {
        let backoff = dynamo.random().backoff(FIRST_PAUSE, MAX_PAUSE);
        Self { dynamo, request, began: Instant::now(), failing_since: None, backoff }
    }

    pub async fn wait(&mut self, retryable: RetryableError, cause: String) -> Result<(), Error> {
        let Dynamo { history, retry_policy, .. } = self.dynamo;
        if let (RetryableError::Throttled, Some(partition)) = (retryable, self.request.partition) {
            history.throttled_keys.note(self.request.table, partition);
        }
        let longest = retry_policy.throttled.max(retry_policy.failing);
        self.failing_since =
            (retryable != RetryableError::Throttled).then(|| self.failing_since.unwrap_or_else(Instant::now));
        let (counter, limit, since) = match self.failing_since {
            None => (&history.throttled, retry_policy.throttled, self.began),
            Some(_) if retryable == RetryableError::Unanswered && !history.has_answered.load(Relaxed) => {
                (&history.failed, retry_policy.unknown_target, self.began)
            }
            Some(since) => (&history.failed, retry_policy.failing, since),
        };
        if since.elapsed() >= limit || self.began.elapsed() >= longest {
            return Err(match retryable {
                RetryableError::Unanswered => {
                    Error::Unreachable { target: self.dynamo.name.to_string(), cause }
                }
                _ => Error::GaveUp { request: self.request.to_string(), seconds: limit.as_secs(), cause },
            });
        }
        let throttled = self.began.elapsed();
        if retryable == RetryableError::Throttled
            && Deadline::current().is_some_and(|deadline| deadline.sheds(throttled))
        {
            return Err(Error::Overloaded {
                request: self.request.to_string(),
                seconds: throttled.as_secs(),
                cause,
            });
        }
        counter.fetch_add(1, Relaxed);
        if retryable != RetryableError::Throttled {
            self.dynamo.observe(Event::Failed);
        }
        tracing::debug!("retrying {}: {cause}", self.request);
        self.backoff.wait().await;
        Ok(())
    }

    /// Waits before resending what a batch left over. If some got through, the time limit and the backoff start again.
    pub async fn wait_for_leftovers(&mut self, left: usize, sent: usize) -> Result<(), Error> {
        if left < sent {
            (self.began, self.backoff) =
                (Instant::now(), self.dynamo.random().backoff(FIRST_PAUSE, MAX_PAUSE));
        }
        self.wait(RetryableError::Throttled, format!("{left} of {sent} items were left unprocessed")).await
    }
}

fn causes<'e>(
    error: &'e (dyn std::error::Error + 'static),
) -> impl Iterator<Item = &'e (dyn std::error::Error + 'static)> {
    std::iter::successors(Some(error), |error| error.source())
}

fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    causes(error).last().unwrap_or(error).to_string()
}

fn is_about_credentials(error: &(dyn std::error::Error + 'static)) -> bool {
    causes(error).any(|cause| cause.is::<aws_credential_types::provider::error::CredentialsError>())
}
