//! Asks a server for its collections, their options and their indexes.

use std::collections::HashMap;

use bson::{Bson, Document, RawDocumentBuf, rawdoc};
use dynaport_mql::Namespace;

use super::{Server, failure};
use crate::catalog::CollectionList;
use crate::collection::CollectionSpec;
use crate::timeseries::BUCKETS_PREFIX;
use crate::{CollectionKind, Error, legacy};

impl Server {
    /// The database that the URI names, or else every one that the user may see.
    pub async fn databases(&self, named: Option<String>) -> Result<Vec<String>, Error> {
        // `/admin` in a URI says where the user is defined, not what to read.
        if let Some(name) = named.filter(|name| name != "admin") {
            return Ok(vec![name]);
        }
        let names = self.client.list_database_names().authorized_databases(true).await;
        names.map_err(|cause| failure::explain(&self.description, &cause))
    }

    pub async fn list(&self, database: Option<String>, catalog: &mut CollectionList) -> Result<(), Error> {
        let databases = self.databases(database).await?;
        for database in databases.iter().filter(|name| !matches!(name.as_str(), "config" | "local")) {
            self.list_database(database, catalog).await?;
        }
        Ok(())
    }

    async fn list_database(&self, database: &str, catalog: &mut CollectionList) -> Result<(), Error> {
        // Anyone may ask for the names. Options need a privilege, so only where something is selected.
        let names = rawdoc! { "listCollections": 1, "nameOnly": true, "authorizedCollections": true };
        let mut wanted = Vec::new();
        for name in self.collections_by_name(database, names).await?.into_keys() {
            let namespace = Namespace::new(database, name);
            if catalog.wants(&namespace) {
                wanted.push(namespace);
            } else if catalog.is_system_user_data(&namespace)
                && self.count(&namespace).await.is_ok_and(|count| count > 0)
            {
                catalog.warn_left_out(&namespace);
            }
        }
        if wanted.is_empty() {
            return Ok(());
        }
        wanted.sort();
        let listings = self.collections_by_name(database, rawdoc! { "listCollections": 1 }).await?;
        for namespace in wanted {
            let description = self.describe_collection(&namespace, &listings).await?;
            let count = match description.kind() {
                CollectionKind::Ordinary => Some(self.count(&namespace).await?),
                CollectionKind::View | CollectionKind::TimeSeries => None,
            };
            catalog.add(namespace, description).estimated_documents = count;
        }
        Ok(())
    }

    async fn describe_collection(
        &self,
        namespace: &Namespace,
        listings: &HashMap<String, Document>,
    ) -> Result<CollectionSpec, Error> {
        let subject = format!("{}, {namespace}", self.description);
        let listing = listings.get(&namespace.collection);
        let listing = listing.ok_or_else(|| Error::Failed(format!("{subject}: it was dropped just now")))?;
        let uuid = match listing.get_document("info").ok().and_then(|info| info.get("uuid")) {
            Some(Bson::Binary(uuid)) => Some(hex::encode(&uuid.bytes)),
            _ => None,
        };
        let options = listing.get_document("options").cloned().unwrap_or_default();
        let mut description = CollectionSpec { options, indexes: Vec::new(), uuid };
        if description.kind() != CollectionKind::View {
            let command = rawdoc! { "listIndexes": namespace.collection.as_str() };
            let indexes = self.fetch_parsed(&namespace.database, command).await;
            description.indexes = indexes.map_err(|cause| self.error_in(namespace, &cause))?;
        }
        match description.kind() {
            CollectionKind::Ordinary if !description.indexes.iter().any(legacy::is_id_index) => {
                Err(Error::at(
                    subject,
                    "with no `_id` index a read could not resume; migrate from a mongodump of it",
                ))
            }
            CollectionKind::TimeSeries => self.check_buckets(namespace, listings).await.map(|()| description),
            _ => Ok(description),
        }
    }

    /// Finds out before any copying whether the buckets of a time series can be read.
    async fn check_buckets(
        &self,
        series: &Namespace,
        listings: &HashMap<String, Document>,
    ) -> Result<(), Error> {
        let subject = format!("{}, {series}", self.description);
        let buckets = format!("{BUCKETS_PREFIX}{}", series.collection);
        // Reading buckets that are not there would look like reading an empty collection.
        if !listings.contains_key(&buckets) {
            let problem = "the server shows no buckets for this time series; export it with mongoexport";
            return Err(Error::at(subject, problem));
        }
        match self.fetch(&series.database, rawdoc! { "find": buckets, "limit": 1 }).await {
            Ok(_) => Ok(()),
            Err(cause) if failure::is_unauthorized(&cause) => Err(Error::Failed(format!(
                "{subject}: not authorized to read the buckets of this time series; use a user with the \
                 `readAnyDatabase` or `backup` role, or export it with mongoexport"
            ))),
            Err(cause) => Err(failure::explain(&subject, &cause)),
        }
    }

    pub async fn collections_by_name(
        &self,
        database: &str,
        command: RawDocumentBuf,
    ) -> Result<HashMap<String, Document>, Error> {
        let listings = self.fetch_parsed(database, command).await;
        let listings = listings.map_err(|cause| self.error_in(format!("database {database}"), &cause))?;
        Ok(listings
            .into_iter()
            .map(|listing| (listing.get_str("name").unwrap_or_default().into(), listing))
            .collect())
    }

    async fn fetch_parsed(
        &self,
        database: &str,
        command: RawDocumentBuf,
    ) -> mongodb::error::Result<Vec<Document>> {
        let listed = self.fetch_listing(database, command).await?;
        listed.into_iter().map(|raw| Ok(Document::try_from(raw)?)).collect()
    }

    async fn count(&self, namespace: &Namespace) -> Result<u64, Error> {
        let collection =
            self.client.database(&namespace.database).collection::<Document>(&namespace.collection);
        collection.estimated_document_count().await.map_err(|cause| self.error_in(namespace, &cause))
    }
}
