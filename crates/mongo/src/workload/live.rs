//! What a running server knows of its own workload. A part that it refuses to show is a gap, not an error.

use bson::{Document, RawDocumentBuf, rawdoc};
use dynaport_mql::Namespace;
use dynaport_workload::{EvidenceKind, IndexStats, Location, QueryStats, Reader};
use futures::TryStreamExt;
use mongodb::error::{Error as DriverError, ErrorKind};

use super::{PROFILE, cap_in};
use crate::Error;
use crate::live::{Server, documents_in, failure};

pub struct Live {
    server: Server,
    databases: Vec<String>,
    collections: Vec<Namespace>,
}

impl Live {
    pub async fn open(uri: &str) -> Result<Self, Error> {
        let server = Server::connect(uri).await?;
        let database = server.database.clone();
        let mut databases = server.databases(database).await?;
        databases.retain(|database| !database.is_empty() && !Namespace::new(database, "").is_internal());
        databases.sort();
        let mut collections = Vec::new();
        for database in &databases {
            let names = rawdoc! { "listCollections": 1, "nameOnly": true, "authorizedCollections": true };
            for (name, listing) in server.collections_by_name(database, names).await? {
                let namespace = Namespace::new(database, name);
                if !namespace.is_internal() && !matches!(listing.get_str("type"), Ok("view")) {
                    collections.push(namespace);
                }
            }
        }
        collections.sort();
        Ok(Self { server, databases, collections })
    }

    pub async fn read_profiles(&self, reader: &mut Reader<'_>) -> Result<(), Error> {
        let mut is_any_found = false;
        for database in &self.databases {
            is_any_found |= self.read_profile(database, reader).await?;
        }
        if !is_any_found {
            reader.begin(self.name(PROFILE), EvidenceKind::Profile);
        }
        Ok(())
    }

    /// Whether there was anything to say about this database.
    async fn read_profile(&self, database: &str, reader: &mut Reader<'_>) -> Result<bool, Error> {
        let name = self.name(&format!("{database}.{PROFILE}"));
        let begin = |reader: &mut Reader| reader.begin(name.clone(), EvidenceKind::Profile);
        let mut source = None;
        // A full profile is overwritten from its oldest end, so the fewer round trips the better.
        let find = rawdoc! { "find": PROFILE, "batchSize": i32::MAX };
        let refusal = self
            .each(&name, database, find, "dbAdmin", |bson| {
                let source = *source.get_or_insert_with(|| begin(reader));
                reader.take_profiled(source, bson, Location::Server);
            })
            .await?;
        let Some(source) = source.or_else(|| refusal.is_some().then(|| begin(reader))) else {
            return Ok(false);
        };
        let listing = rawdoc! { "listCollections": 1, "filter": { "name": PROFILE } };
        let listings = self.server.collections_by_name(database, listing).await.unwrap_or_default();
        let options =
            listings.get(PROFILE).and_then(|listing: &Document| listing.get_document("options").ok());
        reader.set_cap(source, options.and_then(cap_in));
        reader.evidence(source).gaps.extend(refusal);
        Ok(true)
    }

    pub async fn read_index_stats(
        &self,
        stats: &mut IndexStats,
        reader: &mut Reader<'_>,
    ) -> Result<(), Error> {
        let name = self.name("$indexStats");
        let mut rows = Vec::new();
        let mut refusals = Vec::new();
        for namespace in &self.collections {
            let command = rawdoc! {
                "aggregate": namespace.collection.as_str(),
                "pipeline": [{ "$indexStats": {} }, { "$set": { "now": "$$NOW" } }],
                "cursor": {},
            };
            let take = |row: &[u8]| rows.push((namespace, row.to_vec()));
            let refusal = self.each(&name, &namespace.database, command, "clusterMonitor", take).await?;
            refusals.extend(refusal.filter(|_| refusals.is_empty()));
        }
        let source = reader.begin(name, EvidenceKind::IndexStats);
        let evidence = reader.evidence(source);
        stats.take(&rows, evidence);
        evidence.gaps.extend(refusals);
        Ok(())
    }

    pub async fn read_query_stats(
        &self,
        stats: &mut QueryStats,
        reader: &mut Reader<'_>,
    ) -> Result<(), Error> {
        let name = self.name("$queryStats");
        let mut rows = stats.begin(name.clone(), &self.databases, reader);
        let command = rawdoc! {
            "aggregate": 1,
            "pipeline": [{ "$queryStats": {} }, { "$sort": { "metrics.firstSeenTimestamp": 1 } }],
            "cursor": {},
        };
        let refusal = self.each(&name, "admin", command, "clusterMonitor", |row| rows.take(row)).await?;
        rows.finish(refusal);
        Ok(())
    }

    fn name(&self, part: &str) -> String {
        format!("{}, {part}", self.server.describe())
    }

    /// Streams the results of a command that needs `role`. If the server refuses, that comes back as a sentence.
    async fn each(
        &self,
        name: &str,
        database: &str,
        command: RawDocumentBuf,
        role: &str,
        mut take: impl FnMut(&[u8]),
    ) -> Result<Option<String>, Error> {
        let stream = async {
            let mut cursor = self.server.cursor(database, command).await?;
            while let Some(reply) = cursor.try_next().await? {
                documents_in(&reply)?.into_iter().for_each(|document| take(document.as_bytes()));
            }
            Ok::<(), DriverError>(())
        };
        let Err(error) = stream.await else { return Ok(None) };
        match &*error.kind {
            _ if failure::is_unauthorized(&error) => {
                Ok(Some(format!("The user is not authorized to read it; grant the `{role}` role.")))
            }
            ErrorKind::Command(refusal) => Ok(Some(format!(
                "The server refused to give it ({}, code {}); use a log as well.",
                refusal.message, refusal.code
            ))),
            _ => Err(failure::explain(name, &error)),
        }
    }
}
