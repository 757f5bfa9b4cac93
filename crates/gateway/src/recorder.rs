//! Counts the shapes of the commands that are served, and keeps them in a file for the planner.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use dynaport_mql::command::{Body, Envelope};
use dynaport_mql::raw::{Builder, Doc, DocBuf, Value};
use dynaport_mql::{Aggregation, Code, Command, Error, Number, Statement, Verb};
use dynaport_wire::Message;
use dynaport_workload::recording::{Counts, MAX_TEXT_BYTES, RecordedShape, Recording};

use tokio::time::Instant;

const SAVE_INTERVAL: Duration = Duration::from_secs(10);

/// Clones share it.
#[derive(Clone)]
pub struct Recorder(Arc<RecorderState>);

struct RecorderState {
    /// Locked for the length of a save.
    path: Mutex<PathBuf>,
    started: Instant,
    /// Its `seconds` are those of earlier runs.
    recording: Mutex<Recording>,
}

impl Recorder {
    /// Goes on with the recording in the file, if there is one. Any other file is refused and left alone.
    pub fn open(path: &Path) -> io::Result<Self> {
        let text = match File::open(path) {
            Ok(file) if file.metadata()?.is_file() => io::read_to_string(file.take(MAX_TEXT_BYTES))?,
            Ok(_) => return Err(io::Error::other("it is not a regular file")),
            Err(error) if error.kind() == io::ErrorKind::NotFound => String::new(),
            Err(error) => return Err(error),
        };
        let recording =
            if text.is_empty() { Recording::default() } else { text.parse().map_err(io::Error::other)? };
        let (path, recording) = (Mutex::new(path.into()), Mutex::new(recording));
        let recorder = Self(Arc::new(RecorderState { path, started: Instant::now(), recording }));
        recorder.write().map(|()| recorder)
    }

    /// Saves at intervals until `serving` ends, and once more then. A full disk does not stop the gateway.
    pub async fn save_during(&self, serving: impl Future<Output = ()>) {
        let saving = async {
            loop {
                tokio::time::sleep(SAVE_INTERVAL).await;
                self.save().await;
            }
        };
        tokio::select! {
            biased;
            () = serving => {}
            () = saving => {}
        }
        self.save().await;
    }

    async fn save(&self) {
        let recorder = self.clone();
        if let Ok(Err(error)) = tokio::task::spawn_blocking(move || recorder.write()).await {
            tracing::warn!("cannot save the recording: {error}");
        }
    }

    /// Readers find the old file or the new one, and never part of either.
    fn write(&self) -> io::Result<()> {
        let path = self.0.path.lock().unwrap_or_else(PoisonError::into_inner);
        let mut recording = self.0.recording.lock().unwrap_or_else(PoisonError::into_inner).clone();
        recording.seconds += self.0.started.elapsed().as_secs_f64();
        let mut draft = path.clone().into_os_string();
        draft.push(".tmp");
        let mut file = File::create(&draft)?;
        file.write_all(recording.to_string().as_bytes())?;
        file.sync_all()?;
        fs::rename(&draft, &*path)
    }

    /// Commands that failed count too: a scan that was denied is what the planner most needs to hear of.
    pub(crate) fn count(
        &self,
        PendingShapes(statements): PendingShapes,
        message: &Message<'_>,
        reply: Doc<'_>,
        failure: Option<Code>,
    ) {
        let add = |shape, counts| {
            self.0.recording.lock().unwrap_or_else(PoisonError::into_inner).add(shape, counts)
        };
        let refusal = refusal_in(reply);
        if statements.is_empty() && (refusal.is_some() || failure == Some(Code::CommandNotFound)) {
            let shape = RecordedShape::of_refused_command(message.database, message.body, refusal);
            return shape
                .into_iter()
                .for_each(|shape| add(shape, Counts { executions: 1, ..Counts::default() }));
        }
        let refusals = if failure.is_some() { refusals_of_statements(reply) } else { HashMap::new() };
        let (is_alone, is_bulk) = (statements.len() == 1, reply.get("nErrors").is_some());
        for (index, (verb, shape)) in statements.into_iter().enumerate() {
            // The documents of an `insert` are one statement here, and each has an index of its own in the reply.
            let own = if is_alone { refusals.values().min() } else { refusals.get(&index) };
            let shape = shape.refused_for(refusal.or(own.copied()));
            if shape.namespace.is_database() && shape.refusal.is_none() {
                continue;
            }
            // The reply to a batch does not say which statement did what.
            let (documents, upserted) = match verb {
                _ if is_bulk => ((verb == Verb::Insert).then_some(1), 0),
                _ if is_alone => effect(verb, reply),
                _ => (None, 0),
            };
            let (measured, documents) =
                documents.filter(|_| failure.is_none()).map_or((0, 0), |count| (1, count));
            add(shape, Counts { executions: 1, measured, documents, upserted });
        }
    }
}

/// The shapes of a command's statements, taken before it runs and counted once its reply is known.
#[derive(Default)]
pub(crate) struct PendingShapes(Vec<(Verb, RecordedShape)>);

impl PendingShapes {
    /// A command that is refused has its shapes too. One that MongoDB would not take either has none.
    pub fn of(envelope: &Envelope<'_>, command: Result<&Command, &Error>) -> Self {
        let shapes = |command: &Command| {
            let mut statements = command.statements();
            if let Body::Watch(watch) = &command.body {
                let stage = Builder::new().with("$changeStream", DocBuf::default()).finish();
                statements.push((watch.namespace.clone(), Statement::Aggregate(Aggregation::new([stage]))));
            }
            let shape = |(namespace, statement): (_, Statement)| {
                (statement.verb(), RecordedShape::of_statement(namespace, &statement, &command.options))
            };
            Self(statements.into_iter().map(shape).collect())
        };
        match command {
            Ok(command) => shapes(command),
            Err(error) if error.code == Code::NotImplemented => {
                envelope.read_unchecked().as_ref().map(shapes).unwrap_or_default()
            }
            Err(_) => Self::default(),
        }
    }
}

/// The message of a reply, or of a statement's part of one, if it says that something is not supported.
fn refusal_in(outcome: Doc<'_>) -> Option<&str> {
    let is_refusal = outcome.get("code").and_then(Number::whole) == Some(Code::NotImplemented.0.into());
    outcome.get("errmsg")?.as_str().filter(|message| is_refusal && !message.is_empty())
}

/// By the statement's position in its command.
fn refusals_of_statements(reply: Doc<'_>) -> HashMap<usize, &str> {
    let of_bulk = || reply.get("cursor")?.as_document()?.get("firstBatch");
    let outcomes = reply.get("writeErrors").or_else(of_bulk).and_then(Value::as_array).unwrap_or(Doc::EMPTY);
    let refusals = outcomes.values().filter_map(Value::as_document).filter_map(|outcome| {
        Some((number(outcome.get("index").or(outcome.get("idx"))?)? as usize, refusal_in(outcome)?))
    });
    refusals.collect()
}

/// The documents that were returned, matched or inserted, if the reply tells, and those that were upserted.
fn effect(verb: Verb, reply: Doc<'_>) -> (Option<u64>, u64) {
    let child = |name| reply.get(name).and_then(Value::as_document).unwrap_or(Doc::EMPTY);
    if matches!(verb, Verb::Find | Verb::Aggregate) {
        let cursor = child("cursor");
        let whole = cursor.get("firstBatch").filter(|_| cursor.get("id").and_then(number) == Some(0));
        return (whole.and_then(Value::as_array).map(|batch| batch.values().count() as u64), 0);
    }
    let counters = if verb == Verb::FindAndModify { child("lastErrorObject") } else { reply };
    let upserted = u64::from(counters.get("upserted").is_some());
    let written = counters.get("n").and_then(number).filter(|_| verb != Verb::Count);
    (written.map(|written| written.saturating_sub(upserted)), upserted)
}

fn number(value: Value<'_>) -> Option<u64> {
    Number::of(value.view())?.truncated().try_into().ok()
}
