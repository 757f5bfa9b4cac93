//! A stream of documents, handed out in batches.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use dynaport_mql::command::Tailing;
use dynaport_mql::raw::{Builder, DocBuf, MAX_DOCUMENT_BYTES, OwnedValue};
use dynaport_mql::{Code, Error, Namespace};
use dynaport_store::{Activity, Batches, ChangeStream, Documents, Tail};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use tokio::time::Instant;

use crate::Result;
use crate::context::CommandContext;
use crate::reply::with_labels;

/// The most that an array adds to an element: its type, and its position as a name.
const ELEMENT_OVERHEAD: usize = 9;

/// Between batches it holds at most one document, and what its stream has read ahead.
pub struct Cursor {
    pub namespace: Namespace,
    /// Whether it lives as long as a session, for `noCursorTimeout`.
    pub has_no_timeout: bool,
    /// What is left of `maxTimeMS`, which covers all of a cursor's batches.
    pub time_left: Option<Duration>,
    /// The command that opened it, if there are metrics.
    pub origin: Option<Activity>,
    source: Source,
    /// Read, but too large for the last batch.
    held: Option<DocBuf>,
    /// How many more it can give at most. Knowing this saves the client a `getMore`.
    remaining: u64,
    /// Set if the stream reads from a collection, and so has to be told when a batch begins.
    batches: Option<Batches>,
    /// How many documents the last batch had, and how many bytes. Unset before the first.
    last_batch: Option<(u64, u64)>,
}

pub enum Source {
    Documents(Documents),
    Changes(Box<ChangeStream>),
    Tail(Box<Tail>, Tailing),
}

impl Cursor {
    pub fn new(namespace: Namespace, documents: Documents) -> Self {
        Self::from_source(namespace, Source::Documents(documents))
    }

    pub fn from_source(namespace: Namespace, source: Source) -> Self {
        let origin = Activity::current();
        Self {
            namespace,
            has_no_timeout: false,
            time_left: None,
            origin,
            source,
            held: None,
            remaining: u64::MAX,
            batches: None,
            last_batch: None,
        }
    }

    /// For an answer that is already in memory, such as a listing.
    pub fn over(namespace: Namespace, documents: Vec<DocBuf>) -> Self {
        let count = documents.len() as u64;
        Self::new(namespace, stream::iter(documents).map(Ok).boxed()).at_most(count)
    }

    pub fn at_most(self, remaining: u64) -> Self {
        Self { remaining, ..self }
    }

    /// For a stream that was opened [`in_batches`](dynaport_store::Collection::in_batches).
    pub fn announcing(self, batches: Batches) -> Self {
        Self { batches: Some(batches), ..self }
    }

    /// As in MongoDB, a tailable cursor outlasts its limit.
    pub fn is_exhausted(&self) -> bool {
        self.remaining == 0 && !matches!(self.source, Source::Tail(..))
    }

    /// Whether a `getMore` waits for documents, as long as its `maxTimeMS` says.
    pub fn awaits_data(&self) -> bool {
        matches!(self.source, Source::Changes(_) | Source::Tail(_, Tailing::AwaitsData))
    }

    /// The fields of its reply's `cursor`, but for the batch and the id.
    pub fn description(&self) -> Builder {
        let fields = Builder::new().with("ns", &*self.namespace.to_string());
        match &self.source {
            Source::Changes(changes) => fields.with("postBatchResumeToken", changes.resume_token()),
            _ => fields,
        }
    }

    /// Replies with the first batch. With no size, that has as many documents as fit.
    pub async fn open(self, context: &CommandContext<'_>, size: Option<u64>) -> Result<Builder> {
        self.first_batch(context, size.unwrap_or(u64::MAX), false).await
    }

    /// Keeps the cursor for `getMore`, unless it is exhausted or one batch is all that is wanted.
    pub async fn first_batch(
        mut self,
        context: &CommandContext<'_>,
        size: u64,
        is_only: bool,
    ) -> Result<Builder> {
        let batch = self.next_batch(size, context.deadline, Duration::ZERO).await?;
        let description = context.with_snapshot_time(self.description());
        let id = if is_only || self.is_exhausted() {
            0
        } else {
            let id = context.gateway.cursors.register(context, self)?;
            context.opened_cursor.store(id, Relaxed);
            id
        };
        Ok(reply("firstBatch", &batch, id, description))
    }

    /// A cursor that [awaits data](Self::awaits_data) waits so long for its first document.
    pub async fn next_batch(
        &mut self,
        size: u64,
        deadline: Option<Instant>,
        wait: Duration,
    ) -> Result<Vec<DocBuf>> {
        let (most, wait) =
            (size.min(self.remaining) as usize, if self.awaits_data() { wait } else { Duration::ZERO });
        let batch = match &mut self.source {
            Source::Documents(_) => return self.next_documents(size, deadline).await,
            Source::Tail(..) if self.remaining == 0 => tokio::time::sleep(wait).map(|()| Vec::new()).await,
            Source::Tail(tail, _) => tail.next_batch(most, wait).await?,
            Source::Changes(changes) => {
                let batch = changes.next_batch(most, wait).await.map_err(with_resume_label)?;
                self.remaining = if changes.has_ended() { batch.len() as u64 } else { u64::MAX };
                batch
            }
        };
        self.remaining -= batch.len() as u64;
        Ok(batch)
    }

    async fn next_documents(&mut self, size: u64, deadline: Option<Instant>) -> Result<Vec<DocBuf>> {
        if let Some((batches, (documents, bytes))) = self.batches.as_ref().zip(self.last_batch) {
            let fitting = MAX_DOCUMENT_BYTES as u64 / bytes.checked_div(documents).unwrap_or(1);
            batches.begin(size.min(self.remaining).min(fitting + 1), documents);
        }
        let (mut batch, mut bytes) = (Vec::new(), 0);
        while (batch.len() as u64) < size && !self.is_exhausted() {
            let next = match (self.held.take(), &mut self.source) {
                (None, Source::Documents(documents)) => documents.try_next().await?,
                (held, _) => held,
            };
            let Some(document) = next else {
                self.remaining = 0;
                break;
            };
            bytes += document.as_bytes().len() + ELEMENT_OVERHEAD;
            if bytes > MAX_DOCUMENT_BYTES && !batch.is_empty() {
                self.held = Some(document);
                break;
            }
            batch.push(document);
            self.remaining -= 1;
            // A stream with all its documents in memory never waits, and so would keep the thread and miss its deadline.
            tokio::task::coop::consume_budget().await;
        }
        self.last_batch = Some((batch.len() as u64, bytes as u64));
        self.time_left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        Ok(batch)
    }
}

pub fn reply(name: &str, batch: &[DocBuf], id: i64, description: Builder) -> Builder {
    let mut reply = Builder::new();
    reply.push_document("cursor", |cursor| {
        cursor.push_array(name, batch.iter().map(|document| document.as_doc().into()));
        cursor.push("id", OwnedValue::from(id).as_value());
        cursor.extend(description.finish().as_doc());
    });
    reply
}

/// Tells a driver whether to open the change stream again, from its last token.
fn with_resume_label(error: Error) -> Error {
    match error.code {
        Code::ChangeStreamFatalError | Code::ChangeStreamHistoryLost => {
            with_labels(error, &["NonResumableChangeStreamError"])
        }
        _ if error.is_outage() || error.code == Code::QueryPlanKilled => {
            with_labels(error, &["ResumableChangeStreamError"])
        }
        _ => error,
    }
}
