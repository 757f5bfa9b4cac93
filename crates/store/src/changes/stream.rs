//! The events of one scope, as MongoDB gives them.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use dynaport_catalog::WatchScope;
use dynaport_catalog::log::{Entry, Position, RETENTION};
use dynaport_mql::command::{Image, WatchOptions, WatchStart};
use dynaport_mql::pipeline::Stage;
use dynaport_mql::raw::{Builder, Doc, DocBuf, MAX_DOCUMENT_BYTES, OwnedValue, Value};
use dynaport_mql::{Code, Error, Filter, Namespace};
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout_at};

use super::event::{Event, namespace_field};
use super::reader::Entries;
use super::token::{Token, micros_of_timestamp, timestamp_of_micros};
use crate::catalog_cache::{NamespaceEntry, is_a_view};
use crate::exec::plain_scope;
use crate::{Query, Result, Store};

/// The kinds of event that only `showExpandedEvents` gives.
const EXPANDED: [&str; 4] = ["create", "createIndexes", "dropIndexes", "modify"];
/// Leaves room in a fragment for its token and its number.
const FRAGMENT_BYTES: usize = MAX_DOCUMENT_BYTES - 1024;
/// How long the first batch of a resumed stream may wait for the changes that were made before it was opened.
const BACKLOG_WAIT: Duration = Duration::from_secs(1);

/// Changes in one order, which is the same for every reader. Writes that an SDK makes are not among them.
pub struct ChangeStream {
    store: Store,
    scope: WatchScope,
    options: WatchOptions,
    stages: Vec<Stage>,
    /// What the leading `$match` stages ask of `operationType` and `ns`.
    outline_filters: Vec<Filter>,
    /// The last event that was handed out, or a later place with none before it.
    resume_point: Token,
    /// Events that have passed the pipeline.
    ready: VecDeque<(Token, DocBuf)>,
    /// Entries that have been read, the number of the first one's next event, and the position after them.
    unread: (VecDeque<Arc<Entry>>, usize, Position),
    /// A read of the log that has outlasted the last batch's wait.
    reading: Option<JoinHandle<Result<Entries>>>,
    is_invalidated: bool,
    /// Set until the first batch, if it begins in the past.
    has_backlog: bool,
}

impl Store {
    /// Watches a collection, a database ([`Namespace::without_collection`]), or with that of `admin` everything.
    ///
    /// From then until a day after the stream was last read, each write in that scope also writes to the log.
    pub async fn watch(&self, namespace: &Namespace, options: WatchOptions) -> Result<ChangeStream> {
        let catalog_cache = &self.0.catalog_cache;
        let scope = match &*namespace.database {
            _ if !namespace.is_database() => WatchScope::Collection(namespace.clone()),
            "admin" => WatchScope::Everything,
            database => WatchScope::Database(database.into()),
        };
        if let Some(NamespaceEntry::View(_)) = catalog_cache.entry(namespace).await? {
            return Err(is_a_view(namespace));
        }
        let given = &options.aggregation;
        let stages = options.stages(
            &plain_scope(self.host()).with_options(given.collation.as_ref(), given.variables.as_doc())?,
        )?;
        let start = match &options.start {
            WatchStart::Now => None,
            WatchStart::AtOperationTime(time) => {
                Some(Token::through(Position::through(micros_of_timestamp(*time).saturating_sub(1))))
            }
            WatchStart::StartAfter(token) => Some(Token::parse(token.as_doc())?),
            WatchStart::ResumeAfter(token) => match Token::parse(token.as_doc())? {
                Token { part: Token::INVALIDATION, .. } => {
                    let message = "Attempting to resume a change stream using 'resumeAfter' is not allowed from an invalidate notification";
                    return Err(Error::new(Code::InvalidResumeToken, message));
                }
                token => Some(token),
            },
        };
        let opening = start.is_none().then(|| catalog_cache.opening_streams.begin(&scope));
        Box::pin(catalog_cache.watch(&scope, RETENTION)).await?;
        let resume_point = match start {
            Some(token) => token,
            None if catalog_cache.has_lease => {
                Token::through(Position::through(catalog_cache.change_log.barrier().await?))
            }
            None => {
                let since = catalog_cache.logged_since(&scope).await?.unwrap_or(0);
                Token::through(Position::through(catalog_cache.change_log.latest().await?.max(since)))
            }
        };
        drop(opening);
        // The token's own entry may have more events.
        let Position { time, writer } = resume_point.position;
        let after = match writer.checked_sub(1) {
            _ if resume_point.event == u32::MAX => resume_point.position,
            Some(writer) => Position { time, writer },
            None => Position::through(time.saturating_sub(1)),
        };
        let (store, ready, unread) = (self.clone(), VecDeque::new(), (VecDeque::new(), 0, after));
        let stream = ChangeStream {
            store,
            scope,
            options,
            outline_filters: outline_filters(&stages),
            stages,
            resume_point,
            ready,
            unread,
            reading: None,
            is_invalidated: false,
            has_backlog: start.is_some(),
        };
        stream.require_history().await.map(|()| stream)
    }
}

impl ChangeStream {
    /// Up to so many events, within the size of a reply. If there is none, it waits so long for one.
    /// As in MongoDB, the first batch of a resumed stream has the events that are there already.
    ///
    /// After an error or a cancellation, open another stream from the [`resume_token`](Self::resume_token).
    pub async fn next_batch(&mut self, size: usize, wait: Duration) -> Result<Vec<DocBuf>> {
        Box::pin(self.store.0.catalog_cache.watch(&self.scope, RETENTION)).await?;
        let (deadline, mut batch, mut bytes) = (Instant::now() + wait, Vec::new(), 0);
        let (backlog_deadline, mut backlog_end) = (deadline.max(Instant::now() + BACKLOG_WAIT), None);
        if size > 0 && std::mem::take(&mut self.has_backlog) {
            let latest =
                timeout_at(backlog_deadline, Box::pin(self.store.0.catalog_cache.change_log.latest()));
            backlog_end = latest.await.ok().transpose()?.map(Position::through);
        }
        while batch.len() < size {
            if let Some((token, event)) = self.ready.front() {
                bytes += event.as_bytes().len() + 16;
                if bytes > MAX_DOCUMENT_BYTES && !batch.is_empty() {
                    break;
                }
                self.resume_point = *token;
                batch.extend(self.ready.pop_front().map(|(_, event)| event));
            } else if self.is_invalidated {
                break;
            } else if let Some(entry) = self.unread.0.front().cloned() {
                match self.prepare_next(&entry).await {
                    // The events before it are handed out first.
                    Err(_) if !batch.is_empty() => break,
                    prepared => prepared?,
                }
            } else {
                self.resume_point = self.resume_point.max(Token::through(self.unread.2));
                let is_behind = backlog_end.is_some_and(|end| self.unread.2 < end);
                let deadline = if is_behind { backlog_deadline } else { deadline };
                if !batch.is_empty() && !is_behind || !self.read_more(deadline).await? {
                    break;
                }
            }
        }
        Ok(batch)
    }

    /// Where another stream can go on from, after the last batch.
    pub fn resume_token(&self) -> DocBuf {
        self.resume_point.to_doc()
    }

    /// Whether it has given its `invalidate` event.
    pub fn has_ended(&self) -> bool {
        self.is_invalidated && self.ready.is_empty()
    }

    /// False if the time is up.
    async fn read_more(&mut self, deadline: Instant) -> Result<bool> {
        // In a task of its own, so that a client whose waits are shorter than a read still gets on.
        let (store, after) = (self.store.clone(), self.unread.2);
        let read = self.reading.get_or_insert_with(|| {
            tokio::spawn(async move { store.0.catalog_cache.change_log.read(after).await })
        });
        let Ok(read) = timeout_at(deadline, read).await else { return Ok(false) };
        self.reading = None;
        let (entries, reached) = read.expect("it does not panic")?;
        self.require_history().await?;
        self.unread = (entries.into(), 0, reached);
        Ok(true)
    }

    /// Fails unless the log has every change after what has been read of it.
    async fn require_history(&self) -> Result<()> {
        let since = self.store.0.catalog_cache.logged_since(&self.scope).await?;
        let kept_from =
            self.store.host().clock.unix_seconds().saturating_sub(RETENTION.as_secs()) * 1_000_000;
        if since.is_some_and(|since| Position::through(since.max(kept_from)) <= self.unread.2) {
            return Ok(());
        }
        let message = "Resume of change stream was not possible, as the resume point is not in the log. \
                       That begins when a stream is first opened, and keeps 24 hours";
        Err(Error::new(Code::ChangeStreamHistoryLost, message))
    }

    /// Takes the entry's next event through the pipeline.
    async fn prepare_next(&mut self, entry: &Entry) -> Result<()> {
        tokio::task::coop::consume_budget().await;
        let number = self.unread.1;
        let Some(event) = entry.events.get(number).map(|event| Event(event.as_doc())) else {
            self.unread.0.pop_front();
            self.unread.1 = 0;
            return Ok(());
        };
        let token = Token { position: entry.position, event: number as u32, part: Token::WHOLE };
        if event.concerns(&self.scope) {
            let is_hidden = !self.options.is_expanded && EXPANDED.contains(&event.kind())
                || matches!((&self.scope, event.kind()), (WatchScope::Collection(_), "dropDatabase"));
            if !is_hidden && token > self.resume_point {
                let header = Event(entry.events[0].as_doc()).transaction();
                if !self.is_filtered_out(event, token)? {
                    let spelled = self.spell(event, token, header).await?;
                    self.pass_on(token, spelled)?;
                }
            }
            let token = Token { part: Token::INVALIDATION, ..token };
            if event.invalidates(&self.scope) && token > self.resume_point {
                self.pass_on(token, begin(token, "invalidate").finish())?;
                self.is_invalidated = true;
            }
        }
        self.unread.1 += 1;
        Ok(())
    }

    /// As in MongoDB, an event that is of no interest by its kind or its collection needs no image and no lookup.
    fn is_filtered_out(&self, event: Event<'_>, token: Token) -> Result<bool> {
        let namespace = namespace_field(&event.namespace().expect("it concerns the scope"));
        let outline = begin(token, event.kind()).with("ns", namespace).finish();
        for filter in &self.outline_filters {
            if !filter.matches(outline.as_doc())? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn spell(&self, event: Event<'_>, token: Token, transaction: Option<Doc<'_>>) -> Result<DocBuf> {
        let (kind, namespace) = (event.kind(), event.namespace().expect("it concerns the scope"));
        let mut fields = begin(token, kind);
        transaction.into_iter().for_each(|transaction| fields.extend(transaction));
        match (kind, self.options.full_document) {
            ("insert" | "replace", _) => {
                fields.push("fullDocument", event.after().map_or(Value::NULL, Value::from))
            }
            ("update", Image::Lookup) => {
                let has_id = Builder::new().with("$eq", event.id().unwrap_or(Value::NULL)).finish();
                let by_id = Query::matching(Builder::new().with("_id", has_id).finish());
                let now = Box::pin(self.store.collection(namespace.clone()).find_one(by_id)).await?;
                fields.push("fullDocument", now.as_ref().map_or(Value::NULL, |now| now.as_doc().into()));
            }
            ("update", mode) => {
                push_image(&mut fields, "fullDocument", mode, event.after().filter(|_| event.has_images()))?
            }
            _ => {}
        }
        fields = fields.with("ns", namespace_field(&namespace));
        let to = event.renamed_to().as_ref().map(namespace_field);
        to.iter().for_each(|to| fields.push("to", to.as_value()));
        event.id().into_iter().for_each(|id| fields.push_document("documentKey", |key| key.push("_id", id)));
        match event.description().filter(|description| !description.is_empty()).map(DocBuf::from) {
            Some(description) if kind == "update" && self.options.is_expanded => {
                fields = fields.with("updateDescription", description);
            }
            Some(description) if kind == "update" => {
                fields = fields.with("updateDescription", description.with_field("disambiguatedPaths", None));
            }
            Some(description) if self.options.is_expanded => {
                let description = description.with_field("to", to.as_ref().map(OwnedValue::as_value));
                fields = fields.with("operationDescription", description);
            }
            _ => {}
        }
        if kind == "create" {
            fields = fields.with("nsType", "collection");
        }
        if let Some(before) = event.before() {
            let mode = self.options.full_document_before_change;
            push_image(&mut fields, "fullDocumentBeforeChange", mode, event.has_images().then_some(before))?;
        }
        Ok(fields.finish())
    }

    fn pass_on(&mut self, token: Token, mut event: DocBuf) -> Result<()> {
        for stage in &self.stages {
            let passed = match stage {
                Stage::Match(filter) => filter.matches(event.as_doc())?.then_some(event),
                Stage::Reshape(reshape) => Some(reshape.apply(event.as_doc())?),
                Stage::Redact(redact) => redact.apply(event.as_doc())?,
                _ => unreachable!("the options admit no other stage"),
            };
            let Some(passed) = passed else { return Ok(()) };
            event = passed;
        }
        if event.get("_id") != Some(token.to_doc().as_doc().into()) {
            let message = "Encountered an event whose _id field, which contains the resume token, was modified by the pipeline";
            return Err(Error::new(Code::ChangeStreamFatalError, message));
        }
        match event.as_bytes().len() {
            ..=MAX_DOCUMENT_BYTES => self.ready.push_back((token, event)),
            _ if self.options.splits_events => {
                let resume_point = self.resume_point;
                self.ready.extend(
                    split(token, event.as_doc()).into_iter().filter(|(token, _)| *token > resume_point),
                );
            }
            size => {
                let message =
                    format!("an event has {size} bytes; end the pipeline with $changeStreamSplitLargeEvent");
                return Err(Error::new(Code::BSONObjectTooLarge, message));
            }
        }
        Ok(())
    }
}

fn outline_filters(stages: &[Stage]) -> Vec<Filter> {
    let leading =
        stages.iter().map_while(|stage| if let Stage::Match(filter) = stage { Some(filter) } else { None });
    leading.map(|filter| filter.restricted_to(&|name| matches!(name, b"operationType" | b"ns"))).collect()
}

fn begin(token: Token, kind: &str) -> Builder {
    let time = token.position.time;
    (Builder::new().with("_id", token.to_doc()).with("operationType", kind))
        .with("clusterTime", OwnedValue::timestamp(timestamp_of_micros(time)))
        .with("wallTime", OwnedValue::date((time / 1000).cast_signed()))
}

fn push_image(fields: &mut Builder, name: &str, mode: Image, image: Option<Doc<'_>>) -> Result<()> {
    match (mode, image) {
        (Image::Off, _) => {}
        (Image::Required, None) => {
            let message =
                format!("the stream requires {name}, but the collection had no changeStreamPreAndPostImages");
            return Err(Error::new(Code::NoMatchingDocument, message));
        }
        _ => fields.push(name, image.map_or(Value::NULL, Value::from)),
    }
    Ok(())
}

/// Each fragment has whole fields.
fn split(token: Token, event: Doc<'_>) -> Vec<(Token, DocBuf)> {
    let mut fragments = vec![Builder::new()];
    for (name, value) in event.fields().filter(|(name, _)| *name != b"_id") {
        let is_full =
            |last: &Builder| !last.is_empty() && last.size() + value.as_bytes().len() > FRAGMENT_BYTES;
        fragments.extend(fragments.last().is_some_and(is_full).then(Builder::new));
        fragments.last_mut().expect("there is one").push(name, value);
    }
    let count = fragments.len();
    let number = |(fields, number): (Builder, usize)| {
        let token = if number == count { token } else { Token { part: number as u8, ..token } };
        let place = Builder::new().with("fragment", number as i32).with("of", count as i32).finish();
        let mut fragment = Builder::new().with("_id", token.to_doc()).with("splitEvent", place);
        fragment.extend(fields.finish().as_doc());
        (token, fragment.finish())
    };
    fragments.into_iter().zip(1..).map(number).collect()
}
