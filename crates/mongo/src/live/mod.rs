//! A running MongoDB, through the official driver.
//!
//! Documents stay raw from the socket on: the driver's own types refuse some of what a server stores.

pub mod checkup;
mod duplicates;
pub mod failure;
mod listing;
mod pace;
mod product;
mod scan;
mod split;
mod uri;
mod uri_options;

use std::collections::BTreeSet;
use std::fmt::Display;
use std::io;
use std::num::NonZeroU32;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock, PoisonError};

use bson::{Document, RawDocument, RawDocumentBuf, doc};
use futures::{StreamExt, TryStreamExt, stream};
use mongodb::Client;
use mongodb::action::Action;
use mongodb::options::{RunCursorCommandOptions, SelectionCriteria};
use mongodb::raw_batch_cursor::{RawBatch, RawBatchCursor};
use tokio::sync::OnceCell;

use self::pace::RateLimiter;
use self::product::Compatible;
use self::scan::Scan;
pub use self::uri::resembles_uri;
use crate::Error;
use crate::catalog::CollectionList;
use crate::source::{BatchSender, SliceRead};

/// How many cursors are open at once. Each may hold a reply of 16 MB.
const CONCURRENT_SCANS: usize = 4;

pub struct Server {
    pub(crate) client: Client,
    /// The URI without its credentials and options.
    description: String,
    /// The one that the URI names.
    pub(crate) database: Option<String>,
    pace: OnceLock<RateLimiter>,
    /// The first reply. Only what never changes is read from it.
    hello: OnceCell<Document>,
    /// Set if the URI's host is not MongoDB's.
    compatible: Option<Compatible>,
    /// The latest cluster time that a follower has been shown, or zero if the server is not followed. No
    /// read sees an earlier one, whichever member answers.
    pub(crate) seen: AtomicU64,
}

impl Server {
    pub async fn open(uri: &str, catalog: &mut CollectionList) -> Result<Self, Error> {
        let server = Self::connect(uri).await?;
        server.require_mongodb().await?;
        server.list(server.database.clone(), catalog).await?;
        Ok(server)
    }

    pub async fn connect(uri: &str) -> Result<Self, Error> {
        // One command may connect several times.
        static WARNED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
        let (server, ignored) = Self::connect_quietly(uri).await?;
        let mut warned = WARNED.lock().unwrap_or_else(PoisonError::into_inner);
        for name in ignored.into_iter().filter(|name| warned.insert(name.clone())) {
            tracing::warn!("the URI's option `{name}` is ignored: dynaport's driver does not support it");
        }
        Ok(server)
    }

    /// Also gives the names of the URI's options that are ignored.
    async fn connect_quietly(uri: &str) -> Result<(Self, Vec<String>), Error> {
        let uri::Parsed { description, options, ignored, compatible } = uri::parse(uri).await?;
        let database = options.default_database.clone();
        let client = Client::with_options(options).map_err(|cause| failure::explain(&description, &cause))?;
        let (pace, hello, seen) = (OnceLock::new(), OnceCell::new(), AtomicU64::new(0));
        Ok((Self { client, description, database, pace, hello, compatible, seen }, ignored))
    }

    /// Fails, with the remedy, if it is a service that only speaks MongoDB's protocol.
    pub async fn require_mongodb(&self) -> Result<(), Error> {
        let compatible = match self.compatible {
            None => Compatible::in_hello(self.hello().await.map_err(|cause| self.explain(&cause))?),
            named => named,
        };
        compatible.map_or(Ok(()), |product| Err(product.refusal(&self.description)))
    }

    pub fn describe(&self) -> &str {
        &self.description
    }

    /// Whether it is the router of a sharded cluster.
    pub async fn is_router(&self) -> mongodb::error::Result<bool> {
        Ok(self.hello().await?.get_str("msg").is_ok_and(|kind| kind == "isdbgrid"))
    }

    pub async fn hello(&self) -> mongodb::error::Result<&Document> {
        self.hello.get_or_try_init(|| self.run_on_admin(doc! { "isMaster": 1 })).await
    }

    /// Under the URI's read preference.
    async fn run_on_admin(&self, command: Document) -> mongodb::error::Result<Document> {
        let (admin, criteria) = (self.client.database("admin"), self.client.selection_criteria().cloned());
        admin.run_command(command).optional(criteria, |ask, it| ask.selection_criteria(it)).await
    }

    pub fn cap_reads(&self, per_second: NonZeroU32) {
        self.pace.get_or_init(|| RateLimiter::new(per_second));
    }

    pub async fn read(&self, requests: Vec<SliceRead<'_>>, sender: &BatchSender) -> Result<(), Error> {
        let scans = requests.into_iter().map(|request| Scan::new(self, request, sender));
        let scans = scans.collect::<Result<Vec<_>, _>>()?;
        stream::iter(scans).map(Ok).try_for_each_concurrent(CONCURRENT_SCANS, Scan::run).await
    }

    /// Opens a cursor under the URI's read preference, which the driver does not apply to a raw command.
    pub async fn cursor(
        &self,
        database: &str,
        command: RawDocumentBuf,
    ) -> mongodb::error::Result<RawBatchCursor> {
        self.cursor_on(self.client.selection_criteria().cloned(), database, command).await
    }

    /// With no criteria, the primary answers.
    async fn cursor_on(
        &self,
        criteria: Option<SelectionCriteria>,
        database: &str,
        command: RawDocumentBuf,
    ) -> mongodb::error::Result<RawBatchCursor> {
        let options = RunCursorCommandOptions::builder()
            .selection_criteria(criteria)
            .batch_size(self.pace.get().map(RateLimiter::batch_size))
            .build();
        self.client.database(database).run_raw_cursor_command(command).with_options(options).batch().await
    }

    /// Every result of a command that has few.
    pub async fn fetch(
        &self,
        database: &str,
        command: RawDocumentBuf,
    ) -> mongodb::error::Result<Vec<RawDocumentBuf>> {
        all_results(self.cursor(database, command).await?).await
    }

    /// The same for a listing. That cannot be told to wait for a cluster time, so a follower asks the primary.
    pub async fn fetch_listing(
        &self,
        database: &str,
        command: RawDocumentBuf,
    ) -> mongodb::error::Result<Vec<RawDocumentBuf>> {
        let is_followed = self.seen.load(Relaxed) > 0;
        let criteria = if is_followed { None } else { self.client.selection_criteria().cloned() };
        all_results(self.cursor_on(criteria, database, command).await?).await
    }

    pub fn explain(&self, cause: &mongodb::error::Error) -> Error {
        failure::explain(&self.description, cause)
    }

    pub fn error_in(&self, subject: impl Display, cause: &mongodb::error::Error) -> Error {
        failure::explain(&format!("{}, {subject}", self.description), cause)
    }
}

async fn all_results(mut cursor: RawBatchCursor) -> mongodb::error::Result<Vec<RawDocumentBuf>> {
    let mut documents = Vec::new();
    while let Some(reply) = cursor.try_next().await? {
        documents.extend(documents_in(&reply)?.into_iter().map(RawDocument::to_owned));
    }
    Ok(documents)
}

pub fn documents_in(reply: &RawBatch) -> mongodb::error::Result<Vec<&RawDocument>> {
    let not_a_document = || io::Error::new(io::ErrorKind::InvalidData, "a result is not a document");
    reply
        .doc_slices()?
        .into_iter()
        .map(|value| Ok(value?.as_document().ok_or_else(not_a_document)?))
        .collect()
}
