//! A running MongoDB, through the official driver.
//!
//! Documents stay raw from the socket on: the driver's own types refuse some of what a server stores.

mod duplicates;
pub mod failure;
mod listing;
mod pace;
mod scan;
mod split;
mod uri;

use std::fmt::Display;
use std::io;
use std::num::NonZeroU32;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bson::{RawDocument, RawDocumentBuf, doc};
use futures::{StreamExt, TryStreamExt, stream};
use mongodb::Client;
use mongodb::action::Action;
use mongodb::options::{RunCursorCommandOptions, SelectionCriteria};
use mongodb::raw_batch_cursor::{RawBatch, RawBatchCursor};
use tokio::sync::OnceCell;

use self::pace::RateLimiter;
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
    is_router: OnceCell<bool>,
    /// The latest cluster time that a follower has been shown, or zero if the server is not followed. No
    /// read sees an earlier one, whichever member answers.
    pub(crate) seen: AtomicU64,
}

impl Server {
    pub async fn open(uri: &str, catalog: &mut CollectionList) -> Result<Self, Error> {
        let server = Self::connect(uri).await?;
        server.list(server.database.clone(), catalog).await?;
        Ok(server)
    }

    pub async fn connect(uri: &str) -> Result<Self, Error> {
        let (description, options) = uri::parse(uri).await?;
        let database = options.default_database.clone();
        let client = Client::with_options(options).map_err(|cause| failure::explain(&description, &cause))?;
        let (pace, is_router) = (OnceLock::new(), OnceCell::new());
        Ok(Self { client, description, database, pace, is_router, seen: AtomicU64::new(0) })
    }

    pub fn describe(&self) -> &str {
        &self.description
    }

    /// Whether it is the router of a sharded cluster.
    pub async fn is_router(&self) -> mongodb::error::Result<bool> {
        let ask = async || {
            let (admin, criteria) =
                (self.client.database("admin"), self.client.selection_criteria().cloned());
            let hello = admin
                .run_command(doc! { "isMaster": 1 })
                .optional(criteria, |ask, it| ask.selection_criteria(it));
            Ok(hello.await?.get_str("msg").is_ok_and(|kind| kind == "isdbgrid"))
        };
        self.is_router.get_or_try_init(ask).await.copied()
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
