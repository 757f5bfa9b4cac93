//! One collection's documents in Redis. Each change to them is one script of `scripts/`, and so atomic.

use std::sync::LazyLock;
use std::time::Duration;

use bson::oid::ObjectId;
use dynaport_store::Namespace;
use redis::{FromRedisValue, Script, ToRedisArgs};
use serde::Serialize;

use crate::{Error, Redis, Result};

/// A document's BSON, unless something else was put into the set.
pub(crate) type Member = Vec<u8>;

/// A member from when it is first taken until it is acknowledged, however many drains take it meanwhile.
#[derive(Clone)]
pub(crate) struct Delivery {
    pub member: Member,
    /// `SLOT ID`. No other delivery ever has the id, and none has the slot until this one is acknowledged.
    pub label: String,
}

impl Delivery {
    pub fn slot(&self) -> &str {
        self.label.split(' ').next().unwrap_or_default()
    }
}

macro_rules! script {
    ($file:literal) => {{
        static SCRIPT: LazyLock<Script> = LazyLock::new(|| {
            Script::new(concat!(
                include_str!("scripts/prelude.lua"),
                include_str!(concat!("scripts/", $file))
            ))
        });
        &*SCRIPT
    }};
}

/// What an operator can see of, and do to, the buffer of one collection.
#[derive(Clone)]
pub struct Backlog {
    redis: Redis,
    namespace: Namespace,
}

/// How many documents are in each state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Depth {
    pub waiting: u64,
    /// Being written by a drain, or left by one that died moments ago.
    pub taken: u64,
    pub dead: u64,
}

/// A member of the set that can never be written as it is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeadLetter {
    pub bson: Vec<u8>,
    pub cause: String,
}

impl Depth {
    /// What counts towards the cap.
    pub fn unwritten(&self) -> u64 {
        self.waiting + self.taken
    }
}

impl Backlog {
    pub(crate) fn new(redis: Redis, namespace: Namespace) -> Self {
        Self { redis, namespace }
    }

    pub fn namespace(&self) -> &Namespace {
        &self.namespace
    }

    pub async fn depth(&self) -> Result<Depth> {
        let (waiting, taken, dead) = self.run(script!("depth.lua"), None::<u8>).await?;
        Ok(Depth { waiting, taken, dead })
    }

    /// At most so many, drawn at random. They stay where they are.
    pub async fn dead_letters(&self, most: u32) -> Result<Vec<DeadLetter>> {
        let letters: Vec<(Member, String)> = self.run(script!("dead_letters.lua"), most).await?;
        Ok(letters.into_iter().map(|(bson, cause)| DeadLetter { bson, cause }).collect())
    }

    /// Has every dead letter tried again, and says how many there were.
    pub async fn revive(&self) -> Result<u64> {
        self.run(script!("revive.lua"), None::<u8>).await
    }

    pub(crate) async fn push(&self, members: &[Member], cap: u64) -> Result<u64> {
        let full = |limit| Error::Full { namespace: self.namespace.clone(), limit };
        match self.run::<Option<u64>>(script!("push.lua"), (self.namespace.to_string(), cap, members)).await {
            Err(Error::Unavailable { cause, .. }) if cause.code() == Some("OOM") => {
                Err(full("Redis's maxmemory".into()))
            }
            added => added?.ok_or_else(|| full(format!("its cap of {cap} documents"))),
        }
    }

    /// Draws members at random. No other drain gets them until the hold has run out.
    pub(crate) async fn take(&self, most: usize, hold: Duration) -> Result<Vec<Delivery>> {
        let arguments = (most, hold.as_millis() as u64, ObjectId::new().to_hex());
        let taken: Vec<(Member, String)> = self.run(script!("take.lua"), arguments).await?;
        Ok(taken.into_iter().map(|(member, label)| Delivery { member, label }).collect())
    }

    /// False once any drain has acknowledged it.
    pub(crate) async fn is_open(&self, delivery: &Delivery) -> Result<bool> {
        self.run(script!("is_open.lua"), (&delivery.member, &delivery.label)).await
    }

    /// Sets the hold of taken members anew. Zero gives them back.
    pub(crate) async fn hold(&self, members: &[&Member], hold: Duration) -> Result<()> {
        self.run(script!("hold.lua"), (hold.as_millis() as u64, members)).await
    }

    /// Removes members from Redis. One whose cause is not empty becomes a dead letter.
    pub(crate) async fn acknowledge(&self, ended: &[(Delivery, String)]) -> Result<()> {
        let arguments = ended.iter().map(|(delivery, cause)| (&delivery.member, &delivery.label, cause));
        self.run(script!("acknowledge.lua"), Vec::from_iter(arguments)).await
    }

    async fn run<T: FromRedisValue>(&self, script: &Script, arguments: impl ToRedisArgs) -> Result<T> {
        let own = ["waiting", "taken", "dead", "causes", "deliveries", "slots"]
            .map(|set| self.redis.key(&format!("{set}:{}", self.namespace)));
        let mut call = script.prepare_invoke();
        let call = &*call.key(&own[..]).key(self.redis.key("collections")).arg(arguments);
        self.redis.send(|mut redis| async move { call.invoke_async(&mut redis).await }).await
    }
}
