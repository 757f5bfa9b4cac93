//! The connection to Redis.

use std::sync::Arc;
use std::time::Duration;

use dynaport_layout::names::Prefix;
use dynaport_store::Namespace;
use redis::aio::{ConnectionManager, ConnectionManagerConfig};
use redis::{AsyncCommands, Client, InfoDict, RedisResult};

use crate::{Backlog, Error, Result};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const REPLY_TIMEOUT: Duration = Duration::from_secs(10);

/// The buffers of one target, in one Redis or Valkey. Clones share the connection.
#[derive(Clone)]
pub struct Redis {
    connection: ConnectionManager,
    address: Arc<str>,
    prefix: Prefix,
    allows_volatile: bool,
}

impl Redis {
    /// Connects at first use, and again after any failure. `prefix` is that of the target's tables.
    pub fn new(url: &str, prefix: &Prefix) -> Result<Self> {
        let client = Client::open(url).map_err(|_| Error::InvalidUrl)?;
        let address = client.get_connection_info().addr().to_string().into();
        // A producer has a client waiting, so an outage fails quickly and is not waited out.
        let config = ConnectionManagerConfig::new()
            .set_number_of_retries(0)
            .set_connection_timeout(Some(CONNECT_TIMEOUT))
            .set_response_timeout(Some(REPLY_TIMEOUT));
        let connection =
            ConnectionManager::new_lazy_with_config(client, config).map_err(|_| Error::InvalidUrl)?;
        Ok(Self { connection, address, prefix: prefix.clone(), allows_volatile: false })
    }

    /// Lets buffers be opened although the server has [risks](Self::risks), or does not reveal its settings.
    pub fn allow_volatile(self) -> Self {
        Self { allows_volatile: true, ..self }
    }

    /// The host and port, without credentials.
    pub fn address(&self) -> &str {
        &self.address
    }

    pub fn backlog(&self, namespace: &Namespace) -> Backlog {
        Backlog::new(self.clone(), namespace.clone())
    }

    /// Those of all collections that have ever been pushed to, in order of name.
    pub async fn backlogs(&self) -> Result<Vec<Backlog>> {
        let key = &self.key("collections");
        let mut names: Vec<String> = self.send(|mut redis| async move { redis.smembers(key).await }).await?;
        names.sort();
        Ok(names.iter().filter_map(|name| Some(self.backlog(&name.parse().ok()?))).collect())
    }

    /// The server's settings that could lose an accepted document, in words.
    pub async fn risks(&self) -> Result<Vec<&'static str>> {
        let info: InfoDict =
            self.send(|mut redis| async move { redis::cmd("INFO").query_async(&mut redis).await }).await?;
        let is = |name, value: &str| info.get::<String>(name).is_some_and(|found| found.starts_with(value));
        let risks = [
            is("aof_enabled", "0")
                .then_some("a restart of Redis loses buffered documents; set `appendonly yes`"),
            is("maxmemory_policy", "allkeys")
                .then_some("Redis may evict a whole buffer; set `maxmemory-policy noeviction`"),
        ];
        Ok(risks.into_iter().flatten().collect())
    }

    pub(crate) async fn require_durable(&self) -> Result<()> {
        let risks = if self.allows_volatile { Vec::new() } else { self.risks().await? };
        if risks.is_empty() {
            Ok(())
        } else {
            Err(Error::Volatile { address: self.address.to_string(), risks })
        }
    }

    pub(crate) fn key(&self, name: &str) -> String {
        format!("dynaport:{}:{name}", self.prefix.as_str())
    }

    /// A connection that broke while it was idle shows that only when it is used, so the request, which
    /// must be safe to repeat, gets a second try on a new one.
    pub(crate) async fn send<T, Reply>(&self, request: impl Fn(ConnectionManager) -> Reply) -> Result<T>
    where
        Reply: Future<Output = RedisResult<T>>,
    {
        let reply = match request(self.connection.clone()).await {
            Err(error) if error.is_unrecoverable_error() && !error.is_timeout() => {
                request(self.connection.clone()).await
            }
            reply => reply,
        };
        reply.map_err(|cause| Error::Unavailable { address: self.address.to_string(), cause })
    }
}
