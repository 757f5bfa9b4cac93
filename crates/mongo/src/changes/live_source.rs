//! A cluster as the source of a live migration.

use std::num::NonZeroU32;

use dynaport_mql::Namespace;
use dynaport_mql::raw::{Builder, OwnedValue};
use futures::future::BoxFuture;

use super::feed::ClusterStream;
use super::{Cluster, ClusterTime, Token};
use crate::{BatchSender, Collection, Error, Feed, FoundDocuments, LiveSource, Range, Selection, SliceRead};

impl LiveSource for Cluster {
    fn describe(&self) -> &str {
        self.0.server.describe()
    }

    fn database(&self) -> Option<&str> {
        self.0.database.as_deref()
    }

    fn cap_reads(&self, per_second: NonZeroU32) {
        self.0.server.cap_reads(per_second);
    }

    fn collections<'a>(&'a self, selection: &'a Selection) -> BoxFuture<'a, Result<Vec<Collection>, Error>> {
        Box::pin(self.list(selection))
    }

    fn split<'a>(
        &'a self,
        collection: &'a Collection,
        max: usize,
    ) -> BoxFuture<'a, Result<Vec<Range>, Error>> {
        Box::pin(self.0.server.split(collection, max))
    }

    fn read<'a>(
        &'a self,
        reads: Vec<SliceRead<'a>>,
        sender: &'a BatchSender,
    ) -> BoxFuture<'a, Result<(), Error>> {
        Box::pin(self.0.server.read(reads, sender))
    }

    fn lookup<'a>(
        &'a self,
        namespace: &'a Namespace,
        ids: &'a [OwnedValue],
    ) -> BoxFuture<'a, Result<FoundDocuments, Error>> {
        Box::pin(self.find(namespace, among(ids)))
    }

    fn existing<'a>(
        &'a self,
        namespace: &'a Namespace,
        ids: &'a [OwnedValue],
    ) -> BoxFuture<'a, Result<FoundDocuments, Error>> {
        Box::pin(self.find(namespace, among(ids).with("projection", Builder::new().with("_id", 1).finish())))
    }

    fn now(&self) -> BoxFuture<'_, Result<ClusterTime, Error>> {
        Box::pin(self.cluster_time())
    }

    fn position(&self) -> BoxFuture<'_, Result<Token, Error>> {
        Box::pin(ClusterStream::position(self))
    }

    fn feed(&self, selection: &Selection, after: &Token) -> Feed {
        Box::new(ClusterStream::after(self, selection, after))
    }

    fn uuid<'a>(&'a self, namespace: &'a Namespace) -> BoxFuture<'a, Result<Option<String>, Error>> {
        Box::pin(self.collection_uuid(namespace))
    }

    fn require_primary(&self) -> BoxFuture<'_, Result<(), Error>> {
        Box::pin(self.refuse_secondary())
    }

    fn oplog_use<'a>(&'a self, position: &'a Token) -> BoxFuture<'a, Option<f64>> {
        Box::pin(self.oplog_share(position))
    }
}

fn among(ids: &[OwnedValue]) -> Builder {
    let listed = Builder::new().with("$in", OwnedValue::array(ids.iter().map(OwnedValue::as_value)));
    Builder::new().with("filter", Builder::new().with("_id", listed.finish()).finish())
}
