//! The `profile` command. As on a member of a replica set, the level is this gateway's own, and ends with it.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use dynaport_mql::command::ProfileChange;
use dynaport_mql::raw::{Builder, Doc, DocBuf, OwnedValue};
use dynaport_mql::{Matcher, Namespace, Scope};
use dynaport_store::Store;
use dynaport_wire::Message;

use crate::Result;
use crate::client::Client;
use crate::operations::{BRIEF_BYTES, KINDS, kind_of, namespace_of, shortened};

const COLLECTION: &str = "system.profile";
const DEFAULT_BYTES: i32 = 1 << 20;

#[derive(Default)]
pub struct Profiler {
    databases: Mutex<HashMap<String, Settings>>,
    was_ever_on: AtomicBool,
}

#[derive(Clone)]
struct Settings {
    level: i32,
    slow_millis: i32,
    sample_rate: f64,
    filter: Option<DocBuf>,
}

impl Default for Settings {
    fn default() -> Self {
        Self { level: 0, slow_millis: 100, sample_rate: 1.0, filter: None }
    }
}

impl Profiler {
    /// Replies with the settings as they were.
    pub async fn change(&self, store: &Store, database: &str, change: ProfileChange) -> Result<Builder> {
        let namespace = Namespace::new(database, COLLECTION);
        if change.level > Some(0) && store.collection(namespace.clone()).table().await?.is_none() {
            let capped = Builder::new().with("capped", true).with("size", DEFAULT_BYTES).finish();
            store.create(&namespace, capped.as_doc()).await?;
        }
        self.was_ever_on.fetch_or(change.level > Some(0), Relaxed);
        let was = self.of(database);
        if !change.is_empty() {
            let settings = Settings {
                level: change.level.unwrap_or(was.level),
                slow_millis: change.slow_millis.unwrap_or(was.slow_millis),
                sample_rate: change.sample_rate.unwrap_or(was.sample_rate),
                filter: change.filter.unwrap_or(was.filter.clone()),
            };
            self.databases.lock().unwrap_or_else(PoisonError::into_inner).insert(database.into(), settings);
        }
        let reply = Builder::new()
            .with("was", was.level)
            .with("slowms", was.slow_millis)
            .with("sampleRate", was.sample_rate);
        Ok(was.filter.into_iter().fold(reply, |reply, filter| reply.with("filter", filter)))
    }

    fn of(&self, database: &str) -> Settings {
        self.databases
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .get(database)
            .cloned()
            .unwrap_or_default()
    }

    pub fn was_ever_on(&self) -> bool {
        self.was_ever_on.load(Relaxed)
    }

    /// Adds an entry for a command, if the settings ask for one. A failure to do so is not the command's.
    pub async fn note(
        &self,
        store: &Store,
        client: &Client,
        (name, message): (&str, &Message<'_>),
        reply: Doc<'_>,
        time: Duration,
    ) {
        let (settings, millis) = (self.of(message.database), time.as_millis() as i32);
        if settings.level == 0 {
            return;
        }
        let kind = KINDS[kind_of(name)];
        let mut entry = (Builder::new().with("op", if kind == "delete" { "remove" } else { kind }))
            .with("ns", &*namespace_of(message.database, message.body))
            .with(
                "command",
                shortened(name, message.body, BRIEF_BYTES).unwrap_or_else(|| message.body.into()),
            );
        let cursor = reply.get("cursor").and_then(|cursor| cursor.as_document()).unwrap_or(Doc::EMPTY);
        if let Some(batch) = cursor.values().find_map(|field| field.as_array()) {
            entry = entry.with("nreturned", batch.values().count() as i32);
        }
        let counted = [("insert", "ninserted"), ("update", "nMatched"), ("delete", "ndeleted")]
            .into_iter()
            .find(|(of, _)| *of == kind);
        for (from, to) in counted
            .map(|(_, name)| ("n", name))
            .into_iter()
            .chain([("nModified", "nModified"), ("code", "errCode")])
        {
            reply.get(from).into_iter().for_each(|value| entry.push(to, value));
        }
        let entry = (entry.with("responseLength", reply.as_bytes().len() as i32).with("millis", millis))
            .with("ts", OwnedValue::date(store.host().clock.unix_millis()))
            .with("client", &*client.address.ip().to_string())
            .with("user", client.owner().as_deref().unwrap_or_default())
            .finish();
        let is_wanted = match &settings.filter {
            _ if settings.level == 2 => true,
            Some(filter) => {
                Matcher::parse(filter.as_doc(), &Scope::default())
                    .and_then(|filter| filter.matches(entry.as_doc()))
                    == Ok(true)
            }
            None => millis >= settings.slow_millis && store.host().random.rng().f64() < settings.sample_rate,
        };
        let profile = store.collection(Namespace::new(message.database, COLLECTION));
        if is_wanted && let Err(error) = profile.insert_many(vec![entry], true).await {
            tracing::warn!("an entry of {} was lost: {}", profile.namespace(), error.code.name());
        }
    }
}
