//! A replica set or a sharded cluster: the source of a live migration, and the destination of the way back.

mod cursor;
mod definitions;
mod event;
mod feed;
mod live_source;
mod moves;
mod oplog;
mod shard_key;
mod sink;
mod token;
mod wake;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bson::{RawDocument, RawDocumentBuf, doc, rawdoc};
use dynaport_mql::Namespace;
use dynaport_mql::raw::{Builder, Doc, DocBuf, OwnedValue};
use futures::TryStreamExt;
use mongodb::error::{Error as DriverError, Result as DriverResult};
use tokio::time::{Instant, sleep};

pub use event::{Change, Event};
pub use sink::{Edit, Refusal};
pub use token::{ClusterTime, Token};

use crate::catalog::CollectionList;
use crate::live::{Server, documents_in, failure, resembles_uri};
use crate::{Collection, Error, FoundDocuments, LiveSource, Selection};

/// MongoDB 6.0, the first whose change streams tell of new collections and indexes.
const OLDEST_WIRE_VERSION: i32 = 17;

/// How long a failing command is tried again. An election takes about twelve seconds.
const RETRY_TIME: Duration = Duration::from_secs(120);
const RETRY_PAUSE: Duration = Duration::from_millis(200);

/// A listing fails if a collection is dropped, or the primary steps down, while it is under way.
const LISTING_ATTEMPTS: u32 = 5;

/// Clones share the connection.
#[derive(Clone)]
pub struct Cluster(Arc<Connected>);

struct Connected {
    server: Arc<Server>,
    /// The one that the URI names.
    database: Option<String>,
}

impl Cluster {
    /// Fails, with the remedy, unless the server has change streams.
    pub async fn connect(uri: &str) -> Result<Self, Error> {
        if !resembles_uri(uri) {
            return Err(Self::not_a_server(uri));
        }
        Self::on(Server::connect(uri).await?.into()).await
    }

    pub(crate) fn not_a_server(path: &str) -> Error {
        Error::at(path, "only a live server has changes to follow; give its mongodb:// URI")
    }

    pub(crate) async fn on(server: Arc<Server>) -> Result<Self, Error> {
        server.require_mongodb().await?;
        let hello = server.hello().await.map_err(|cause| server.explain(&cause))?;
        if !hello.contains_key("setName") && !hello.get_str("msg").is_ok_and(|kind| kind == "isdbgrid") {
            let problem = "a standalone server has no change streams; make it a replica set of one member \
                           (restart mongod with --replSet rs0, and run rs.initiate() in mongosh), or stop the \
                           application and migrate without --follow";
            return Err(Error::at(server.describe(), problem));
        }
        if hello.get_i32("maxWireVersion").unwrap_or(0) < OLDEST_WIRE_VERSION {
            let problem = "following needs MongoDB 6.0 or later; upgrade, or stop the application and \
                           migrate without --follow";
            return Err(Error::at(server.describe(), problem));
        }
        let database = server.database.clone().filter(|name| name != "admin");
        Ok(Self(Arc::new(Connected { server, database })))
    }

    /// The selected collections and views that exist now.
    async fn list(&self, selection: &Selection) -> Result<Vec<Collection>, Error> {
        let mut attempts = 1..LISTING_ATTEMPTS;
        loop {
            let mut catalog = CollectionList::new(selection.clone());
            match self.0.server.list(self.0.database.clone(), &mut catalog).await {
                Err(Error::Failed(_)) if attempts.next().is_some() => sleep(RETRY_PAUSE).await,
                outcome => return outcome.map(|()| catalog.into_collections()),
            }
        }
    }

    /// The [`Collection::uuid`] of whatever has this name now, in one request.
    async fn collection_uuid(&self, namespace: &Namespace) -> Result<Option<String>, Error> {
        let (server, database) = (&self.0.server, namespace.database.as_str());
        let list = rawdoc! { "listCollections": 1, "filter": { "name": namespace.collection.as_str() } };
        let listed = self.retrying(namespace, || server.fetch_listing(database, list.clone())).await?;
        Ok(listed.first().and_then(|listing| uuid_in(listing)))
    }

    async fn is_router(&self) -> Result<bool, Error> {
        self.retrying("its role", || self.0.server.is_router()).await
    }

    /// A moment no earlier than any write that has been acknowledged.
    async fn cluster_time(&self) -> Result<ClusterTime, Error> {
        let server = &self.0.server;
        let is_router = self.is_router().await?;
        // A router knows nothing of what went through other routers. Listing the databases asks every shard,
        // and each reply moves the router's cluster time up to that shard's.
        let ask = match is_router {
            true => doc! { "listDatabases": 1, "nameOnly": true },
            false => doc! { "ping": 1 },
        };
        let admin = server.client.database("admin");
        let reply = self.retrying("the clock", || admin.run_command(ask.clone()).into_future()).await?;
        let time = match is_router {
            true => reply.get_document("$clusterTime").and_then(|time| time.get_timestamp("clusterTime")),
            false => reply.get_timestamp("operationTime"),
        };
        let time =
            time.map_err(|_| Error::at(self.describe(), "the server does not tell its cluster time"))?;
        Ok(self.note_seen(time.into()))
    }

    /// Fails if the URI connects directly to a secondary, whose cluster time may be long past.
    async fn refuse_secondary(&self) -> Result<(), Error> {
        let admin = self.0.server.client.database("admin");
        let hello =
            self.retrying("its role", || admin.run_command(doc! { "hello": 1 }).into_future()).await?;
        if hello.get_bool("isWritablePrimary").unwrap_or(false) {
            return Ok(());
        }
        let problem = "this member is not the primary, and may lack the last writes; leave directConnection \
                       out of the URI, or name the primary";
        Err(Error::at(self.describe(), problem))
    }

    /// What a query matches, as the majority has it now. `query` holds the options of `find`.
    pub async fn find(&self, namespace: &Namespace, query: Builder) -> Result<FoundDocuments, Error> {
        let mut concern = Builder::new().with("level", "majority");
        if let seen @ 1.. = self.0.server.seen.load(Relaxed) {
            concern = concern.with("afterClusterTime", OwnedValue::timestamp(seen));
        }
        let mut find = (Builder::new().with("find", namespace.collection.as_str()))
            .with("batchSize", i32::MAX)
            .with("readConcern", concern.finish());
        find.extend(query.finish().as_doc());
        let find = command(find);

        let attempt = async || {
            let mut cursor = self.0.server.cursor(&namespace.database, find.clone()).await?;
            let reply = cursor.try_next().await?.ok_or_else(|| malformed("a query has no first batch"))?;
            let documents =
                documents_in(&reply)?.into_iter().map(|raw| Doc::parse(raw.as_bytes()).map(DocBuf::from));
            let documents = documents.collect::<Result<_, _>>().map_err(malformed)?;
            let reply = reply.as_raw_document();
            self.note_seen(reply.get_timestamp("operationTime")?.into());
            Ok(FoundDocuments { documents, is_complete: reply.get_document("cursor")?.get_i64("id")? == 0 })
        };
        self.retrying(namespace, attempt).await
    }

    fn note_seen(&self, moment: ClusterTime) -> ClusterTime {
        self.0.server.seen.fetch_max(moment.0, Relaxed);
        moment
    }

    /// Tries again across step-downs and broken connections. The attempt must be safe to repeat.
    async fn retrying<T, Attempt: Future<Output = DriverResult<T>>>(
        &self,
        subject: impl std::fmt::Display,
        attempt: impl Fn() -> Attempt,
    ) -> Result<T, Error> {
        let began = Instant::now();
        loop {
            match attempt().await {
                Ok(result) => return Ok(result),
                Err(cause) => self.pause_or_fail(&subject, &cause, began).await?,
            }
        }
    }

    async fn pause_or_fail(
        &self,
        subject: impl std::fmt::Display,
        cause: &DriverError,
        since: Instant,
    ) -> Result<(), Error> {
        if !failure::is_transient(cause) || since.elapsed() > RETRY_TIME {
            return Err(self.0.server.error_in(subject, cause));
        }
        tracing::debug!(cause = %cause.kind, "trying {subject} again");
        sleep(RETRY_PAUSE).await;
        Ok(())
    }
}

/// In hex, from one result of `listCollections`.
fn uuid_in(listing: &RawDocument) -> Option<String> {
    Some(hex::encode(listing.get_document("info").ok()?.get_binary("uuid").ok()?.bytes))
}

fn command(fields: Builder) -> RawDocumentBuf {
    RawDocumentBuf::from_bytes(fields.finish().into_bytes()).expect("the builder frames its documents")
}

fn malformed(problem: impl ToString) -> DriverError {
    DriverError::custom(problem.to_string())
}
