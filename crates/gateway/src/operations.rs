//! What each connection is doing, for `$currentOp`, `killOp` and `$listLocalSessions`. A user sees only their own.

use std::collections::{BTreeMap, HashMap};
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use dynaport_mql::command::{Activities, Envelope, SessionUuid};
use dynaport_mql::raw::{Builder, Doc, DocBuf, OwnedValue};
use futures::task::AtomicWaker;
use tokio::time::Instant;

use crate::client::{Client, Owner};
use crate::sessions::SessionId;

/// Of a longer command, the profiler and `truncateOps` show only the first field.
pub const BRIEF_BYTES: usize = 1024;
/// Of a longer one no more is kept.
const WHOLE_BYTES: usize = 1 << 20;
/// `$listLocalSessions` remembers so many sessions, each for as long as MongoDB does.
const MAX_SESSIONS: usize = 10_000;
const SESSION_LIFETIME: Duration = Duration::from_secs(30 * 60);
/// `serverStatus` counts commands under these names, and any other as the last.
pub const KINDS: [&str; 6] = ["insert", "query", "update", "delete", "getmore", "command"];

#[derive(Default)]
pub struct Operations {
    connections: Mutex<BTreeMap<i64, Weak<Slot>>>,
    last_id: AtomicI64,
    /// When each was last used that its connection has left for another.
    former_sessions: Mutex<HashMap<SessionId, Instant>>,
    pub counts: [AtomicU64; KINDS.len()],
}

/// One connection's latest command.
#[derive(Default)]
pub struct Slot {
    latest: Mutex<Option<Latest>>,
    is_killed: AtomicBool,
    waker: AtomicWaker,
}

struct Latest {
    id: i64,
    is_running: bool,
    began: Instant,
    kind: &'static str,
    address: SocketAddr,
    owner: Owner,
    session: Option<SessionUuid>,
    database: String,
    command: Vec<u8>,
}

/// Marks the command as ended when it is dropped.
pub struct Running<'a>(&'a Slot);

pub fn kind_of(command: &str) -> usize {
    ["insert", "find", "update", "delete", "getMore"]
        .iter()
        .position(|name| *name == command)
        .unwrap_or(KINDS.len() - 1)
}

/// The start of a command, if it is longer than `most` or may hold credentials.
pub fn shortened(name: &str, body: Doc<'_>, most: usize) -> Option<DocBuf> {
    let (first, value) = body
        .fields()
        .next()
        .filter(|_| body.as_bytes().len() > most || name.starts_with("sasl") || name == "hello")?;
    let start =
        if value.as_bytes().len() < BRIEF_BYTES { Builder::new().with(first, value) } else { Builder::new() };
    Some(start.with("$truncated", true).finish())
}

/// As `$currentOp` and the profiler give it.
pub fn namespace_of(database: &str, command: Doc<'_>) -> String {
    format!("{database}.{}", crate::dispatch::collection_of(command).unwrap_or("$cmd"))
}

impl Operations {
    pub fn connect(&self, client: &Client) {
        let mut connections = self.lock();
        if connections.len().is_power_of_two() {
            connections.retain(|_, slot| slot.strong_count() > 0);
        }
        connections.insert(client.id, Arc::downgrade(&client.slot));
    }

    pub fn connections_made(&self) -> i64 {
        self.lock().last_key_value().map_or(0, |(id, _)| *id)
    }

    pub fn begin<'a>(&self, client: &'a Client, envelope: &Envelope<'_>, body: Doc<'_>) -> Running<'a> {
        let (kind, cut) = (kind_of(envelope.spec.name()), shortened(envelope.spec.name(), body, WHOLE_BYTES));
        self.counts[kind].fetch_add(1, Relaxed);
        let mut latest = client.slot.lock();
        if let Some(old) = latest.as_ref()
            && let Some(uuid) = old.session.filter(|uuid| envelope.session.is_some_and(|next| next != *uuid))
        {
            let mut former = self.former_sessions();
            if former.len() < MAX_SESSIONS {
                former.insert(SessionId { owner: old.owner.clone(), uuid }, old.began);
            }
        }
        // The buffers are used again, so that a command allocates nothing here.
        let (mut database, mut command, session) =
            latest.take().map(|old| (old.database, old.command, old.session)).unwrap_or_default();
        envelope.database.clone_into(&mut database);
        cut.as_ref().map_or(body, DocBuf::as_doc).as_bytes().clone_into(&mut command);
        client.slot.is_killed.store(false, Relaxed);
        *latest = Some(Latest {
            id: self.last_id.fetch_add(1, Relaxed) % i64::from(i32::MAX) + 1,
            is_running: true,
            began: Instant::now(),
            kind: KINDS[kind],
            address: client.address,
            owner: client.owner(),
            session: envelope.session.or(session),
            database,
            command,
        });
        Running(&client.slot)
    }

    pub fn kill(&self, owner: &Owner, id: i64) {
        self.visit(owner, |_, slot, latest| {
            if latest.is_running && latest.id == id {
                slot.is_killed.store(true, Relaxed);
                slot.waker.wake();
            }
        });
    }

    pub fn describe(&self, owner: &Owner, shown: Activities, host: &str) -> Vec<DocBuf> {
        let mut all = Vec::new();
        self.visit(owner, |connection, slot, latest| {
            let described = (Builder::new()
                .with("type", "op")
                .with("host", host)
                .with("desc", &*format!("conn{connection}")))
            .with("connectionId", connection as i32)
            .with("client", &*latest.address.to_string())
            .with("active", latest.is_running);
            let (command, time) = (Doc::parse(&latest.command).unwrap_or(Doc::EMPTY), latest.began.elapsed());
            if latest.is_running {
                let cut = shortened("", command, BRIEF_BYTES).filter(|_| shown.is_brief);
                let mut described =
                    (described.with("opid", latest.id as i32).with("secs_running", time.as_secs() as i64))
                        .with("microsecs_running", time.as_micros() as i64)
                        .with("op", if latest.kind == "delete" { "remove" } else { latest.kind })
                        .with("ns", &*namespace_of(&latest.database, command))
                        .with("command", cut.unwrap_or_else(|| command.into()));
                if let Some(id) = command.get("getMore").filter(|_| latest.kind == "getmore") {
                    let cursor =
                        Builder::new().with("cursorId", id).with("operationUsingCursorId", latest.id);
                    described = described.with("cursor", cursor.finish());
                }
                all.push(
                    if slot.is_killed() { described.with("killPending", true) } else { described }.finish(),
                );
            } else if shown.idle_connections {
                all.push(described.finish());
            }
        });
        all
    }

    /// Those that the user has used lately.
    pub fn sessions(&self, owner: &Owner, now: i64) -> Vec<DocBuf> {
        let mut last_uses = BTreeMap::new();
        let mut note = |uuid, used: Instant| {
            let time = last_uses.entry(uuid).or_insert(i64::MIN);
            *time = (now - used.elapsed().as_millis() as i64).max(*time);
        };
        self.visit(owner, |_, _, latest| {
            latest.session.into_iter().for_each(|uuid| note(uuid, latest.began))
        });
        for (session, used) in self.former_sessions().iter().filter(|(session, _)| session.owner == *owner) {
            note(session.uuid, *used);
        }
        let describe = |(uuid, time)| {
            let id = SessionId { owner: owner.clone(), uuid }.to_doc();
            Builder::new().with("_id", id).with("lastUse", OwnedValue::date(time)).finish()
        };
        last_uses.into_iter().map(describe).collect()
    }

    pub fn sweep(&self) {
        self.former_sessions().retain(|_, used| used.elapsed() < SESSION_LIFETIME);
    }

    fn former_sessions(&self) -> MutexGuard<'_, HashMap<SessionId, Instant>> {
        self.former_sessions.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn visit(&self, owner: &Owner, mut visit: impl FnMut(i64, &Slot, &Latest)) {
        for (id, slot) in self.lock().iter().filter_map(|(id, slot)| Some((*id, slot.upgrade()?))) {
            slot.lock()
                .iter()
                .filter(|latest| latest.owner == *owner)
                .for_each(|latest| visit(id, &slot, latest));
        }
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<i64, Weak<Slot>>> {
        self.connections.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Slot {
    pub fn is_killed(&self) -> bool {
        self.is_killed.load(Relaxed)
    }

    /// Has the task woken if its command is killed.
    pub fn watch(&self, task: &std::task::Context<'_>) {
        self.waker.register(task.waker());
    }

    fn lock(&self) -> MutexGuard<'_, Option<Latest>> {
        self.latest.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        if let Some(latest) = self.0.lock().as_mut() {
            latest.is_running = false;
            latest.command.clear();
            latest.command.shrink_to(BRIEF_BYTES);
        }
    }
}
