//! Counts the shapes of the commands that are served, and keeps them in a file for the planner.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use dynaport_mql::raw::{Doc, Value};
use dynaport_mql::{Code, Namespace, Number, Verb};
use dynaport_workload::recording::{Counts, MAX_TEXT_BYTES, Recording, masked};
use tokio::time::Instant;

use crate::arguments::Arguments;
use crate::wire::Message;

const SAVE_INTERVAL: Duration = Duration::from_secs(10);

/// Clones share it.
#[derive(Clone)]
pub struct Recorder(Arc<Shared>);

struct Shared {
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
        let recorder = Self(Arc::new(Shared { path, started: Instant::now(), recording }));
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
    pub(crate) fn note(
        &self,
        name: &'static str,
        message: &Message<'_>,
        reply: Doc<'_>,
        failure: Option<Code>,
    ) {
        if message.is_legacy || failure == Some(Code::Unauthorized) {
            return;
        }
        let arguments = Arguments::new(name, message.body).with_sequences(&message.sequences);
        let list = |name| arguments.documents(name).ok().flatten().unwrap_or_default();
        let in_transaction = arguments.value("autocommit").is_some();
        let count = |namespace: Namespace, verb, statement, documents: Option<u64>, upserted| {
            let command = masked(verb, &namespace.collection, statement, in_transaction);
            let (measured, documents) =
                documents.filter(|_| failure.is_none()).map_or((0, 0), |count| (1, count));
            let counts = Counts { executions: 1, measured, documents, upserted };
            self.0.recording.lock().unwrap_or_else(PoisonError::into_inner).add(namespace, command, counts);
        };

        if name == "bulkWrite" {
            let namespaces = list("nsInfo");
            for statement in list("ops") {
                if let Some((namespace, verb)) = bulk_subject(statement, &namespaces) {
                    count(namespace, verb, statement, (verb == Verb::Insert).then_some(1), 0);
                }
            }
            return;
        }
        let Some((verb, collection)) = Verb::named(name).zip(arguments.subject().as_str()) else { return };
        let statements = match verb {
            Verb::Update => list("updates"),
            Verb::Delete => list("deletes"),
            _ => vec![message.body],
        };
        // The reply to a batch does not say which statement did what.
        let (documents, upserted) = if statements.len() == 1 { effect(verb, reply) } else { (None, 0) };
        for statement in statements {
            count(Namespace::new(message.database, collection), verb, statement, documents, upserted);
        }
    }
}

fn bulk_subject(statement: Doc<'_>, namespaces: &[Doc<'_>]) -> Option<(Namespace, Verb)> {
    let (name, position) = statement.fields().next()?;
    let namespace = namespaces.get(number(position)? as usize)?.get("ns")?.as_str()?;
    Some((namespace.to_owned().try_into().ok()?, Verb::named(str::from_utf8(name).ok()?)?))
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
