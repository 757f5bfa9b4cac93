//! Has idle shards move on, by reading only.
//!
//! A router gives an event only once every shard has passed it, and an idle shard moves on every ten seconds. But a
//! shard that is asked to read after a later time than its own moves on at once, by a no-op in its oplog.

use std::error::Error;
use std::time::Duration;

use bson::{Document, doc, rawdoc};
use dynaport_mql::Namespace;
use mongodb::options::{ReadConcern, ReadPreference, WriteConcern};
use tokio::time::timeout;

use super::cursor::{StreamStart, change_stream, open};
use super::{Cluster, ClusterTime};

const TIME_LIMIT: Duration = Duration::from_secs(2);

/// It need not exist.
const ANY_COLLECTION: &str = "dynaport";

type Attempt = Result<(), Box<dyn Error + Send + Sync>>;

impl Cluster {
    /// Takes every shard past the present cluster time. If it fails, they still get there in their own time.
    pub(super) async fn wake_shards(&self) {
        if let Err(cause) =
            timeout(TIME_LIMIT, self.try_waking()).await.unwrap_or_else(|late| Err(late.into()))
        {
            tracing::debug!(%cause, "idle shards were not woken");
        }
    }

    /// The first read takes the shards that are behind past the latest one, and the second takes that one on.
    async fn try_waking(&self) -> Attempt {
        let first = self.cluster_time().await?;
        self.read_everywhere_after(first).await?;
        let mut second = self.cluster_time().await?;
        // None was behind, as after one write to all of them, and no read may ask for a time that is yet to come.
        if second == first {
            self.advance_one_shard().await?;
            second = self.cluster_time().await?;
        }
        self.read_everywhere_after(second).await
    }

    /// Opening a change stream reaches every shard and the config servers, whichever hold data, and needs no further
    /// privilege.
    async fn read_everywhere_after(&self, time: ClusterTime) -> Attempt {
        let aggregate = rawdoc! {
            "aggregate": 1,
            "pipeline": [change_stream(self, &StreamStart::At(time))],
            "cursor": { "batchSize": 0 },
            "readConcern": { "level": "majority", "afterClusterTime": bson::Timestamp::from(time) },
            "maxTimeMS": TIME_LIMIT.as_millis() as i64,
        };
        Ok(open(self, aggregate).await.map(drop)?)
    }

    /// A shard commits a transaction that has only read by waiting for a majority to have a no-op.
    async fn advance_one_shard(&self) -> Attempt {
        let (client, databases) =
            (&self.0.server.client, self.0.server.databases(self.0.database.clone()).await?);
        let database = databases.iter().find(|name| !Namespace::new(*name, "").is_internal());
        let collection =
            client.database(database.ok_or("there is no database")?).collection::<Document>(ANY_COLLECTION);
        let mut session = client.start_session().await?;
        (session.start_transaction())
            .selection_criteria(ReadPreference::Primary.into())
            .read_concern(ReadConcern::local())
            .write_concern(WriteConcern::majority())
            .await?;
        collection.find_one(doc! { "_id": 0 }).session(&mut session).await?;
        Ok(session.commit_transaction().await?)
    }
}
