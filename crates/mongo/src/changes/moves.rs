//! Tells a collection that a sharded cluster has moved from another that has taken its name.
//!
//! `reshardCollection`, `moveCollection` and `movePrimary` keep the documents and change the UUID. An event names the
//! new UUID, but it can come long before or after a listing shows it, so the change stream is searched for it.

use std::collections::{BTreeMap, BTreeSet};

use bson::{RawDocument, RawDocumentBuf, rawdoc};
use dynaport_mql::Namespace;

use super::cursor::{EventCursor, StreamStart};
use super::{Cluster, ClusterTime, Token, uuid_in};
use crate::live::documents_in;
use crate::{Error, LiveSource};

/// `movePrimary` names the new UUID before it copies the documents, which can take days. Each search begins so many
/// seconds before the follower's position, since a long one costs the shards a long read of their oplogs.
const LOOK_BACK_SECONDS: [u64; 7] = [0, 60, 600, 3600, 6 * 3600, 24 * 3600, 7 * 24 * 3600];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Evidence {
    None,
    /// An event gave the name this UUID.
    Announced,
    /// The name was dropped, or a rename took it or gave it, since the follower's position.
    Removed,
}

impl Cluster {
    /// The UUIDs of the collections in these databases. Empty unless it is a sharded cluster.
    pub(super) async fn sharded_uuids(
        &self,
        databases: &BTreeSet<String>,
    ) -> Result<BTreeMap<Namespace, String>, Error> {
        let (server, mut uuids) = (&self.0.server, BTreeMap::new());
        if !self.is_router().await? {
            return Ok(uuids);
        }
        for database in databases {
            let list = || server.fetch_listing(database, rawdoc! { "listCollections": 1 });
            let named = |listing: &RawDocumentBuf| {
                Some((Namespace::new(database, listing.get_str("name").ok()?), uuid_in(listing)?))
            };
            uuids.extend(self.retrying(database, list).await?.iter().filter_map(named));
        }
        Ok(uuids)
    }

    /// See [`LiveSource::has_moved`].
    pub(super) async fn find_move(
        &self,
        namespace: &Namespace,
        uuid: &str,
        since: &Token,
    ) -> Result<bool, Error> {
        if !self.is_router().await? {
            return Ok(false);
        }
        for seconds in LOOK_BACK_SECONDS {
            match self.search(namespace, uuid, since.moment(), seconds).await {
                Ok(Evidence::None) => {}
                Ok(evidence) => return Ok(evidence == Evidence::Announced),
                Err(Error::HistoryLost(_)) if seconds > 0 => break,
                Err(error) => return Err(error),
            }
        }
        Ok(false)
    }

    /// Reads the name's history from `seconds` before `since` until now.
    async fn search(
        &self,
        namespace: &Namespace,
        uuid: &str,
        since: ClusterTime,
        seconds: u64,
    ) -> Result<Evidence, Error> {
        let (database, name) = (namespace.database.as_str(), namespace.collection.as_str());
        let filter = rawdoc! { "$match": { "$or": [
            {
                "operationType": { "$in": ["create", "reshardCollection", "drop", "rename"] },
                "ns.db": database,
                "ns.coll": name,
            },
            { "operationType": "rename", "to.db": database, "to.coll": name },
            { "operationType": "dropDatabase", "ns.db": database },
            { "operationType": "invalidate" },
        ] } };
        // Not after a token: a stream that leaves out the token's own event cannot resume from it.
        let mut cursor = EventCursor::new(self, StreamStart::At(since.before(seconds)), filter);
        let (now, mut evidence) = (self.cluster_time().await?, Evidence::None);
        cursor.hurry_past(now);
        loop {
            let (reply, position) = cursor.next().await?;
            for event in documents_in(&reply).map_err(|cause| Error::at(self.describe(), cause))? {
                evidence = evidence.after(event, uuid, since);
            }
            if evidence == Evidence::Removed || position.moment() > now {
                return Ok(evidence);
            }
        }
    }
}

impl Evidence {
    fn after(self, event: &RawDocument, uuid: &str, since: ClusterTime) -> Self {
        let announced = match event.get_str("operationType") {
            _ if self == Self::Removed => return self,
            Ok("invalidate") => return self,
            Ok("create") => event.get_binary("collectionUUID"),
            Ok("reshardCollection") => {
                event.get_document("operationDescription").and_then(|it| it.get_binary("reshardUUID"))
            }
            // The follower has dealt with this one.
            _ if event.get_timestamp("clusterTime").is_ok_and(|time| since > time.into()) => {
                return Self::None;
            }
            _ => return Self::Removed,
        };
        if announced.is_ok_and(|new| hex::encode(new.bytes) == uuid) { Self::Announced } else { self }
    }
}
