//! What gateways know of each other's sessions.

use dynaport_dynamo::Action;
use dynaport_layout::{Attribute, Expression, Item, ItemKey, Scalar};

use super::{DAY, Log, ONLY, Payload, refusal};
use crate::{Error, item};

const NUMBER: &str = "number";
const OWNER: &str = "owner";
const CLAIM: &str = "claim";
pub(super) const OUTCOME: &str = "outcome";
pub(super) const COMMITTED: &str = "committed";

/// A digest of a session's id and its user.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SessionKey(pub u128);

/// One transaction of a session.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TransactionKey {
    pub session: SessionKey,
    pub number: i64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SessionRecord {
    /// No write of a higher number has begun, except at the owner.
    pub number: i64,
    /// The gateway that takes the session's numbers without recording them.
    pub owner: Option<String>,
}

impl SessionKey {
    fn key(self, sort: impl std::fmt::Display) -> ItemKey {
        item::key(&format!("session/{:032x}", self.0), sort)
    }
}

impl TransactionKey {
    fn key(self) -> ItemKey {
        self.session.key(format_args!("transaction/{}", self.number))
    }
}

impl Log {
    /// Records that a write begins, and with an `owner` that the later ones will not be recorded. It is refused,
    /// with the record, if the session has an owner or has reached that number.
    pub async fn claim_write(
        &self,
        session: SessionKey,
        number: i64,
        owner: Option<&str>,
    ) -> Result<Result<(), SessionRecord>, Error> {
        let claim = format!("{:x}", self.dynamo.random().u64());
        let is_free =
            Expression::default().and_text(OWNER, None).and_below(NUMBER, Attribute::integer(number));
        let mut update = self.expiring(is_free, DAY);
        update.assign(NUMBER, Attribute::integer(number));
        update.assign(CLAIM, Attribute::Text(claim.clone()));
        owner.into_iter().for_each(|owner| update.assign(OWNER, Attribute::Text(owner.into())));
        // Without an owner there is one of these for each write, so it is part of the write's cost.
        let dynamo = if owner.is_some() { self.dynamo.unmetered() } else { self.dynamo.clone() };
        let outcome =
            Box::pin(dynamo.apply_idempotent(Action::update(&self.table, session.key(ONLY), update))).await?;
        Ok(match refusal(outcome) {
            Err(found) if item::text(&found, CLAIM) != claim || parse(&found).owner.as_deref() != owner => {
                Err(parse(&found))
            }
            _ => Ok(()),
        })
    }

    /// Takes back the last number of a session that has no owner, for a write that has changed nothing.
    pub async fn unclaim_write(&self, session: SessionKey, number: i64) -> Result<(), Error> {
        let Some(found) = self.get(&session.key(ONLY)).await?.filter(|found| parse(found).number == number)
        else {
            return Ok(());
        };
        let mut update = Expression::default()
            .and_text(OWNER, None)
            .and_text(CLAIM, found.get(CLAIM).and_then(Attribute::as_text));
        update.assign(NUMBER, Attribute::integer(number - 1));
        self.write(Action::update(&self.table, session.key(ONLY), update)).await.map(drop)
    }

    /// Ends an ownership, in which no write after `number` began. Says whether `owner` still had it.
    pub async fn release_session(
        &self,
        session: SessionKey,
        owner: &str,
        number: i64,
    ) -> Result<bool, Error> {
        // The second condition keeps a late request from ending the same gateway's next ownership.
        let mut update = Expression::default()
            .and_text(OWNER, Some(owner))
            .and_below(NUMBER, Attribute::integer(i128::from(number) + 1));
        update.assign(NUMBER, Attribute::integer(number));
        update.remove(OWNER);
        Ok(self.write(Action::update(&self.table, session.key(ONLY), update)).await?.is_ok())
    }

    pub async fn session(&self, session: SessionKey) -> Result<Option<SessionRecord>, Error> {
        Ok(self.get(&session.key(ONLY)).await?.as_ref().map(parse))
    }

    /// Asks a gateway to give up its sessions. It looks when the catalog's version next rises.
    pub async fn request_handover(&self, gateway: &str) -> Result<(), Error> {
        let request = self.item(handover_key(gateway), DAY, &[]);
        self.write(Action::put(&self.table, request, Expression::default())).await.map(drop)
    }

    /// Says whether there was such a request, and removes it.
    pub async fn take_handover_request(&self, gateway: &str) -> Result<bool, Error> {
        if self.get(&handover_key(gateway)).await?.is_none() {
            return Ok(false);
        }
        self.write(Action::delete(&self.table, handover_key(gateway), Expression::default()))
            .await
            .map(|_| true)
    }

    /// Part of a transaction's commit. It is refused once the transaction has been [settled](Self::settle_transaction).
    ///
    /// It carries the [`Redo`](super::Redo) record, if there is one.
    pub fn record_commit(&self, transaction: TransactionKey, redo: Option<&Payload>) -> Action {
        let Some(redo) = redo else { return self.outcome(transaction, COMMITTED) };
        let item = self.item_with(transaction.key(), DAY, &[(OUTCOME, Scalar::Text(COMMITTED))], redo);
        Action::put(&self.table, item, Expression::absent())
    }

    /// Says whether the transaction has committed. If not, it never will.
    pub async fn settle_transaction(&self, transaction: TransactionKey) -> Result<bool, Error> {
        let found = self.write(self.outcome(transaction, "aborted")).await?.err();
        Ok(found.is_some_and(|found| item::text(&found, OUTCOME) == COMMITTED))
    }

    fn outcome(&self, transaction: TransactionKey, outcome: &str) -> Action {
        let item = self.item(transaction.key(), DAY, &[(OUTCOME, Scalar::Text(outcome))]);
        Action::put(&self.table, item, Expression::absent())
    }
}

fn parse(item: &Item) -> SessionRecord {
    SessionRecord {
        number: item.get(NUMBER).and_then(Attribute::as_integer).unwrap_or(-1),
        owner: item.get(OWNER).and_then(Attribute::as_text).map(String::from),
    }
}

fn handover_key(gateway: &str) -> ItemKey {
    item::key(&format!("handover/{gateway}"), ONLY)
}
