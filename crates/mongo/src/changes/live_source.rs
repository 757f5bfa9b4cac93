//! A cluster as the source of a live migration.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU32;

use dynaport_mql::Namespace;
use dynaport_mql::raw::OwnedValue;
use futures::future::BoxFuture;

use super::feed::ClusterStream;
use super::{Cluster, ClusterTime, Token};
use crate::record_ids::{among, ids_among};
use crate::{
    BatchSender, Collection, Error, Feed, FoundDocuments, LiveSource, Range, RecordIds, Selection, SliceRead,
};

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
        Box::pin(self.find(namespace, among(ids.iter().map(OwnedValue::as_value))))
    }

    fn existing<'a>(
        &'a self,
        namespace: &'a Namespace,
        ids: &'a [OwnedValue],
    ) -> BoxFuture<'a, Result<FoundDocuments, Error>> {
        Box::pin(self.find(namespace, ids_among(ids.iter().map(OwnedValue::as_value))))
    }

    fn record_ids<'a>(
        &'a self,
        namespace: &'a Namespace,
        ids: &'a [OwnedValue],
    ) -> BoxFuture<'a, Result<RecordIds, Error>> {
        Box::pin(async move {
            let mut record_ids = RecordIds::default();
            if !self.is_router().await? {
                let found =
                    self.find(namespace, RecordIds::query(ids.iter().map(OwnedValue::as_value))).await?;
                found.documents.iter().for_each(|result| record_ids.add(result.as_doc()));
            }
            Ok(record_ids)
        })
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

    fn movable_uuids<'a>(
        &'a self,
        databases: &'a BTreeSet<String>,
    ) -> BoxFuture<'a, Result<BTreeMap<Namespace, String>, Error>> {
        Box::pin(self.sharded_uuids(databases))
    }

    fn has_moved<'a>(
        &'a self,
        namespace: &'a Namespace,
        uuid: &'a str,
        since: &'a Token,
    ) -> BoxFuture<'a, Result<bool, Error>> {
        Box::pin(self.find_move(namespace, uuid, since))
    }

    fn require_primary(&self) -> BoxFuture<'_, Result<(), Error>> {
        Box::pin(self.refuse_secondary())
    }

    fn oplog_use<'a>(&'a self, position: &'a Token) -> BoxFuture<'a, Option<f64>> {
        Box::pin(self.oplog_share(position))
    }
}
