//! Conditional writes: one item, or several in a transaction.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use dynaport_layout::{Expression, Item, ItemKey, WireItem};
use serde::Serialize;

use crate::body::Body;
use crate::direct::{CancellationReason, Direct, ErrorDetails, Failure, Reply};
use crate::request::{Operation, RequestLabel};
use crate::retry::{Retries, RetryableError};
use crate::{Deadline, Dynamo, Error, Event};

/// How often a transaction that may fail is sent while other transactions hold its items.
pub(crate) const CONFLICT_ATTEMPTS: usize = 6;

/// A write to one item, and the condition on which it happens.
#[derive(Clone, Debug)]
pub struct Action {
    table: Arc<str>,
    verb: Verb,
    /// The new item, or else only the key.
    subject: WireItem,
    expression: Expression,
    returns_old: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Verb {
    Put,
    Update,
    Delete,
    ConditionCheck,
}

impl Verb {
    /// Its name in a TransactWriteItems request.
    fn member(self) -> &'static str {
        match self {
            Self::Put => "Put",
            Self::Update => "Update",
            Self::Delete => "Delete",
            Self::ConditionCheck => "ConditionCheck",
        }
    }

    /// The operation that carries it when it is sent alone.
    fn operation(self) -> Operation {
        match self {
            Self::Put => Operation::PutItem,
            Self::Update => Operation::UpdateItem,
            Self::Delete => Operation::DeleteItem,
            Self::ConditionCheck => Operation::TransactWriteItems,
        }
    }
}

#[derive(Debug)]
pub enum Outcome {
    /// With the item as it was before, if the action asked for that and was sent alone.
    Applied(Option<Item>),
    /// Not applied, because these conditions failed.
    Refused(Vec<Refusal>),
    /// It may have been applied. Unless it `has_ended` in a server's error, it may yet be.
    Unknown { cause: String, has_ended: bool },
}

#[derive(Debug)]
pub struct Refusal {
    /// The action's position among those sent.
    pub action: usize,
    /// The item that is there.
    pub found: Option<Item>,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Members<'a> {
    table_name: &'a str,
    #[serde(flatten)]
    expression: &'a Expression,
    return_values_on_condition_check_failure: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    return_values: Option<&'static str>,
}

impl Action {
    /// The most actions in one transaction.
    pub const MAX_TRANSACT_ITEMS: usize = 100;
    /// The most that the items of one transaction may add up to.
    pub const MAX_BYTES: usize = 4 * 1024 * 1024;

    pub fn put(table: &Arc<str>, item: WireItem, expression: Expression) -> Self {
        Self { table: table.clone(), verb: Verb::Put, subject: item, expression, returns_old: false }
    }

    /// Creates the item if it is missing, unless the condition forbids that.
    pub fn update(table: &Arc<str>, key: ItemKey, expression: Expression) -> Self {
        Self::on_key(Verb::Update, table, key, expression)
    }

    pub fn delete(table: &Arc<str>, key: ItemKey, expression: Expression) -> Self {
        Self::on_key(Verb::Delete, table, key, expression)
    }

    /// Writes nothing, but holds a transaction to the condition.
    pub fn check(table: &Arc<str>, key: ItemKey, expression: Expression) -> Self {
        Self::on_key(Verb::ConditionCheck, table, key, expression)
    }

    pub fn returning_old(self) -> Self {
        Self { returns_old: true, ..self }
    }

    /// What it counts towards [`MAX_BYTES`](Self::MAX_BYTES).
    pub fn bytes(&self) -> usize {
        self.subject.size
    }

    fn on_key(verb: Verb, table: &Arc<str>, key: ItemKey, expression: Expression) -> Self {
        Self { verb, ..Self::put(table, WireItem::of_text(key, &[]), expression) }
    }

    pub fn table(&self) -> &Arc<str> {
        &self.table
    }

    /// The item that a put leaves, or `Some(None)` for a delete.
    pub fn replacement(&self) -> Option<Option<&WireItem>> {
        match self.verb {
            Verb::Put => Some(Some(&self.subject)),
            Verb::Delete => Some(None),
            Verb::Update | Verb::ConditionCheck => None,
        }
    }

    /// That of the item which it acts on.
    pub fn key(&self) -> &ItemKey {
        &self.subject.key
    }

    fn addressed(&self) -> Event<'_> {
        Event::of_item(&self.table, &self.subject.key)
    }

    /// Appends the action as a JSON object, which it leaves open.
    fn write_open(&self, body: &mut Vec<u8>, is_alone: bool) {
        let members = Members {
            table_name: &self.table,
            expression: &self.expression,
            return_values_on_condition_check_failure: "ALL_OLD",
            return_values: (is_alone && self.returns_old).then_some("ALL_OLD"),
        };
        serde_json::to_writer(&mut *body, &members).expect("dynaport's expressions hold no sets");
        body.pop();
        body.extend(if self.verb == Verb::Put { r#","Item":"# } else { r#","Key":"# }.bytes());
        body.extend(self.subject.json());
    }
}

impl Dynamo {
    /// Applies all of the actions or none, at most once. Throttling and conflicts are waited out.
    ///
    /// A lone write is sent as itself, at half the price of a transaction. It has no request token, so
    /// it alone can end as [`Outcome::Unknown`].
    pub async fn apply(&self, actions: &[Action]) -> Result<Outcome, Error> {
        let [action @ Action { verb: Verb::Put | Verb::Update | Verb::Delete, .. }] = actions else {
            return self.transact(actions).await;
        };
        let mut body = Vec::with_capacity(action.subject.json().len() + 512);
        action.write_open(&mut body, true);
        self.observe(action.addressed());
        let (body, request) =
            (self.close(body), action.verb.operation().on(&action.table).at(&action.key().partition));
        // A write keeps one Region for all its attempts.
        let direct = &self.routed().direct;
        let attempt = || async {
            Ok(match self.try_write(direct, request, &body, "ConditionalCheckFailedException").await? {
                Ok(reply) => Outcome::Applied(reply.item),
                Err(details) => Outcome::Refused(vec![Refusal { action: 0, found: details.item }]),
            })
        };
        self.send_or(request, attempt, unknown).await
    }

    /// As [`apply`](Self::apply), for a write that does no harm if it is applied again, or late. The outcome is never
    /// unknown, but a refusal may be the effect of an earlier attempt.
    pub async fn apply_idempotent(&self, action: Action) -> Result<Outcome, Error> {
        let actions = [action];
        match self.apply(&actions).await? {
            Outcome::Unknown { .. } => self.transact(&actions).await,
            known => Ok(known),
        }
    }

    /// As [`apply`](Self::apply), but always as a transaction. Its token makes it safe to send again, so
    /// the outcome is never unknown, short of an error.
    pub async fn transact(&self, actions: &[Action]) -> Result<Outcome, Error> {
        self.transact_within(actions, usize::MAX).await
    }

    /// As [`transact`](Self::transact), but gives [`Error::Conflict`] if others keep holding its items.
    pub async fn transact_or_conflict(&self, actions: &[Action]) -> Result<Outcome, Error> {
        self.transact_within(actions, CONFLICT_ATTEMPTS).await
    }

    fn transaction_body(&self, actions: &[Action]) -> Body {
        let mut body = format!(
            r#"{{"ClientRequestToken":"{:032x}","TransactItems":["#,
            u128::from_le_bytes(self.random().bytes())
        )
        .into_bytes();
        for action in actions {
            body.extend(format!(r#"{{"{}":"#, action.verb.member()).bytes());
            action.write_open(&mut body, false);
            body.extend(b"}},");
        }
        body.pop();
        body.push(b']');
        self.close(body)
    }

    /// AWS promises nothing about the token of a cancelled transaction, so the next attempt gets a new one.
    /// But once an attempt has gone unanswered it may still land. From then on the token stays, so that only
    /// one attempt can apply, and a conflict is no longer proof that nothing was applied.
    async fn transact_within(&self, actions: &[Action], mut conflicts_left: usize) -> Result<Outcome, Error> {
        let Some(first) = actions.first() else { return Ok(Outcome::Applied(None)) };
        actions.iter().for_each(|action| self.observe(action.addressed()));
        let (mut body, request) =
            (self.transaction_body(actions), Operation::TransactWriteItems.on(&first.table));

        let (direct, mut retries, may_land) =
            (&self.routed().direct, Retries::new(self, request), AtomicBool::default());
        let note_unknown = |_, _: &str| {
            may_land.store(true, Relaxed);
            None
        };
        loop {
            let attempt = || self.try_write(direct, request, &body, "TransactionCanceledException");
            let Err(details) = self.send_or(request, attempt, note_unknown).await? else {
                return Ok(Outcome::Applied(None));
            };
            let mut reasons = details.cancellation_reasons.unwrap_or_default();
            let has = |reason: &CancellationReason, code| reason.code.as_deref() == Some(code);
            let failed =
                reasons.iter_mut().enumerate().filter(|(_, reason)| has(reason, "ConditionalCheckFailed"));
            let refusals =
                Vec::from_iter(failed.map(|(action, reason)| Refusal { action, found: reason.item.take() }));
            if !refusals.is_empty() {
                return Ok(Outcome::Refused(refusals));
            }
            let reason = reasons.iter().find(|reason| !has(reason, "None"));
            let code =
                reason.and_then(|reason| reason.code.as_deref()).unwrap_or("TransactionCanceledException");
            let message = reason.and_then(|reason| reason.message.as_deref()).unwrap_or_default();
            let retryable = match code {
                "TransactionConflict" => RetryableError::Conflict,
                "ThrottlingError" | "ProvisionedThroughputExceeded" => {
                    self.observe(Event::Throttled { reason: code });
                    for (action, _) in actions.iter().zip(&reasons).filter(|(_, reason)| has(reason, code)) {
                        self.history.throttled_keys.note(&action.table, &action.key().partition);
                    }
                    RetryableError::Throttled
                }
                _ => {
                    return Err(Error::Refused {
                        request: request.to_string(),
                        code: code.into(),
                        message: message.into(),
                    });
                }
            };
            if !may_land.load(Relaxed) {
                conflicts_left -= usize::from(retryable == RetryableError::Conflict);
                if conflicts_left == 0 {
                    return Err(Error::Conflict { request: request.to_string() });
                }
                body = self.transaction_body(actions);
            }
            retries.wait(retryable, format!("{code}: {message}")).await?;
        }
    }

    /// One attempt. The inner error is DynamoDB's answer with the code `refusal`, which says that nothing was written.
    async fn try_write(
        &self,
        direct: &Direct,
        request: RequestLabel<'_>,
        body: &Body,
        refusal: &str,
    ) -> Result<Result<Reply, ErrorDetails>, Failure> {
        let answer = match direct.attempt(request, body, self.sending).await {
            Ok(reply) => Ok(reply),
            Err(failure) => Err(ErrorDetails::of(&failure, refusal).ok_or(failure)?),
        };
        self.observe(Event::Wrote { units: answer.as_ref().map_or(0.0, Reply::units) });
        if answer.is_err() {
            Deadline::note_unapplied();
        }
        Ok(answer)
    }
}

fn unknown(retryable: RetryableError, cause: &str) -> Option<Outcome> {
    Some(Outcome::Unknown { cause: cause.into(), has_ended: retryable == RetryableError::Failed })
}
