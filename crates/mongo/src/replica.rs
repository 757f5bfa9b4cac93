//! A source that is in use, as a live migration needs it: it can be read by ranges, and it tells what changes.
//!
//! A [`Feed`] only names what has changed, and [`LiveSource::lookup`] reads those documents as they are now.
//! So no event is too large for the stream, a document that changed a thousand times is read once, and
//! replaying old events never brings an old version back.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU32;
use std::ops::Deref;
use std::sync::Arc;

use dynaport_mql::Namespace;
use dynaport_mql::raw::{DocBuf, OwnedValue};
use futures::future::BoxFuture;

use crate::{
    BatchSender, ClusterTime, Collection, Error, Event, Range, RecordIds, Selection, SliceRead, Source, Token,
};

/// What a copy and a follower ask of a source. A MongoDB [`Cluster`](crate::Cluster) is one.
///
/// Reads never go back in time: each sees every write up to the latest moment or position that was given out before
/// it began, and none that could be rolled back.
pub trait LiveSource: Send + Sync {
    /// For messages and records. It holds no credentials.
    fn describe(&self) -> &str;

    /// The only database that is seen, if there is such a limit.
    fn database(&self) -> Option<&str>;

    /// See [`Source::cap_reads`]. It caps the reading of whole collections, and never holds up a change.
    fn cap_reads(&self, per_second: NonZeroU32);

    /// The selected collections and views that exist now, sorted by namespace.
    fn collections<'a>(&'a self, selection: &'a Selection) -> BoxFuture<'a, Result<Vec<Collection>, Error>>;

    /// See [`Source::split`].
    fn split<'a>(
        &'a self,
        collection: &'a Collection,
        max: usize,
    ) -> BoxFuture<'a, Result<Vec<Range>, Error>>;

    /// Sends each slice's documents in the order of their `_id`s, and ends each slice with a last batch.
    fn read<'a>(
        &'a self,
        reads: Vec<SliceRead<'a>>,
        sender: &'a BatchSender,
    ) -> BoxFuture<'a, Result<(), Error>>;

    /// The documents with these `_id`s, as they are now.
    fn lookup<'a>(
        &'a self,
        namespace: &'a Namespace,
        ids: &'a [OwnedValue],
    ) -> BoxFuture<'a, Result<FoundDocuments, Error>>;

    /// A moment no earlier than any write that has been acknowledged.
    fn now(&self) -> BoxFuture<'_, Result<ClusterTime, Error>>;

    /// A position before every change that a read begun later could miss.
    fn position(&self) -> BoxFuture<'_, Result<Token, Error>>;

    /// The changes to the selected collections after a position.
    fn feed(&self, selection: &Selection, after: &Token) -> Feed;

    /// As [`lookup`](Self::lookup), but it may leave out everything except the `_id`s.
    fn existing<'a>(
        &'a self,
        namespace: &'a Namespace,
        ids: &'a [OwnedValue],
    ) -> BoxFuture<'a, Result<FoundDocuments, Error>> {
        self.lookup(namespace, ids)
    }

    /// The record ids of those documents, if the source has any.
    fn record_ids<'a>(
        &'a self,
        _: &'a Namespace,
        _: &'a [OwnedValue],
    ) -> BoxFuture<'a, Result<RecordIds, Error>> {
        Box::pin(async { Ok(RecordIds::default()) })
    }

    /// The [`Collection::uuid`] of whatever has this name now.
    fn uuid<'a>(&'a self, namespace: &'a Namespace) -> BoxFuture<'a, Result<Option<String>, Error>> {
        Box::pin(async move {
            let listed = self.collections(&Selection::of([namespace.clone()])).await?;

            Ok(listed.into_iter().next().and_then(|collection| collection.uuid))
        })
    }

    /// The UUIDs of the collections in these databases, if the source can change one without a drop or a rename.
    fn movable_uuids<'a>(
        &'a self,
        _databases: &'a BTreeSet<String>,
    ) -> BoxFuture<'a, Result<BTreeMap<Namespace, String>, Error>> {
        Box::pin(async { Ok(BTreeMap::new()) })
    }

    /// Whether the collection that was listed with this UUID is the one that had its name at the position `since`, and
    /// has only been resharded or moved to another shard.
    fn has_moved<'a>(
        &'a self,
        _: &'a Namespace,
        _uuid: &'a str,
        _since: &'a Token,
    ) -> BoxFuture<'a, Result<bool, Error>> {
        Box::pin(async { Ok(false) })
    }

    /// Fails if [`now`](Self::now) may be long past, as it can be on a secondary.
    fn require_primary(&self) -> BoxFuture<'_, Result<(), Error>> {
        Box::pin(async { Ok(()) })
    }

    /// About how much of the history's room the changes since this position take, if that is known. At 1 they begin
    /// to be overwritten.
    fn oplog_use<'a>(&'a self, _position: &'a Token) -> BoxFuture<'a, Option<f64>> {
        Box::pin(async { None })
    }

    /// Whether a migration of this selection takes the collection in.
    fn offers(&self, namespace: &Namespace, selection: &Selection) -> bool {
        self.database().is_none_or(|name| name == namespace.database)
            && !namespace.is_internal()
            && selection.includes(namespace)
    }
}

/// A source's changes, in the order in which they were made.
pub trait ChangeStream: Send {
    /// Waits only a moment for events. Dropping this future loses none.
    fn next(&mut self) -> BoxFuture<'_, Result<Changes, Error>>;

    /// Says that someone waits for the stream to [reach](Changes::reach) this moment, which an idle source may
    /// otherwise be slow to do.
    fn hurry_past(&mut self, _: ClusterTime) {}
}

pub type Feed = Box<dyn ChangeStream>;

/// Any [`LiveSource`]. Clones share it.
#[derive(Clone)]
pub struct Replica(Arc<dyn LiveSource>);

impl Replica {
    pub fn new(source: impl LiveSource + 'static) -> Self {
        Self(Arc::new(source))
    }

    /// The same source, for reading the selected collections whole. There may be none.
    pub async fn source(&self, selection: &Selection) -> Result<Source, Error> {
        Ok(Source::live(self.clone(), self.collections(selection).await?))
    }
}

impl Deref for Replica {
    type Target = dyn LiveSource;

    fn deref(&self) -> &Self::Target {
        &*self.0
    }
}

/// The documents that a query matched.
pub struct FoundDocuments {
    pub documents: Vec<DocBuf>,
    /// False if there are more than fit in one reply.
    pub is_complete: bool,
}

/// Consecutive events. A position comes even with none, so that an idle stream's does not age out.
pub struct Changes {
    pub events: Vec<Event>,
    pub position: Token,
    is_full: bool,
    ends_moment: bool,
}

impl Changes {
    /// `ends_moment` promises that no later event has the position's moment. The events of a transaction share one.
    pub fn new(events: Vec<Event>, position: Token, is_full: bool, ends_moment: bool) -> Self {
        Self { events, position, is_full, ends_moment }
    }

    /// Whether every event up to that moment has now come.
    pub fn reach(&self, moment: ClusterTime) -> bool {
        self.position.moment() > moment || self.position.moment() == moment && self.ends_moment
    }

    /// Whether more events were waiting than the batch could take.
    pub fn is_full(&self) -> bool {
        self.is_full
    }
}
