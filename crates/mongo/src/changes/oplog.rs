//! How much history a replica set's oplog has room for.

use std::time::Duration;

use bson::{Bson, doc, rawdoc};

use super::{Cluster, ClusterTime, Token};

/// The oplog as it is now.
struct Oplog {
    now: ClusterTime,
    /// Since its oldest entry.
    seconds: f64,
    /// The part of its room that is in use, up to 1.
    fullness: f64,
}

impl Cluster {
    /// About how much of the oplog's room the changes since this position take: at 1 they begin to be overwritten.
    pub(super) async fn oplog_share(&self, position: &Token) -> Option<f64> {
        let oplog = self.oplog().await?;
        Some(oplog.now.seconds_since(position.moment()) as f64 / oplog.seconds * oplog.fullness)
    }

    /// How long an entry lasts, if writes go on at their average rate.
    pub(crate) async fn oplog_window(&self) -> Option<Duration> {
        let oplog = self.oplog().await?;
        Some(Duration::try_from_secs_f64(oplog.seconds / oplog.fullness).unwrap_or(Duration::MAX))
    }

    /// `None` if the user may not read it, or a router stands before it.
    async fn oplog(&self) -> Option<Oplog> {
        let server = &self.0.server;
        let oldest = rawdoc! { "find": "oplog.rs", "limit": 1, "projection": { "ts": 1 } };
        let oldest =
            ClusterTime::from(server.fetch("local", oldest).await.ok()?.first()?.get_timestamp("ts").ok()?);
        let sizes =
            server.client.database("local").run_command(doc! { "collStats": "oplog.rs" }).await.ok()?;
        let bytes = |name| match sizes.get(name)? {
            Bson::Int32(bytes) => Some(f64::from(*bytes)),
            Bson::Int64(bytes) => Some(*bytes as f64),
            other => other.as_f64(),
        };
        let now = self.cluster_time().await.ok()?;
        let fullness = (bytes("size")? / bytes("maxSize")?).min(1.0);
        Some(Oplog { now, seconds: now.seconds_since(oldest).max(1) as f64, fullness })
    }
}
