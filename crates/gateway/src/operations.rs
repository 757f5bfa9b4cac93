//! What each connection is doing, for `$currentOp`, `killOp` and `$listLocalSessions`. A user sees only their own.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use dynaport_mql::command::{Envelope, SessionUuid};
use dynaport_mql::raw::{Builder, Doc, DocBuf, OwnedValue};
use futures::task::AtomicWaker;
use tokio::time::Instant;

use crate::client::{Client, Owner};
use crate::sessions::SessionId;

/// Of a longer command only the first field is kept.
const MAX_COMMAND_BYTES: usize = 1024;
/// `serverStatus` counts commands under these names, and any other as the last.
pub const KINDS: [&str; 6] = ["insert", "query", "update", "delete", "getmore", "command"];

#[derive(Default)]
pub struct Operations {
    connections: Mutex<BTreeMap<i64, Weak<Slot>>>,
    last_id: AtomicI64,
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

/// The command, or the start of one that is long or holds credentials.
pub fn shown(name: &str, body: Doc<'_>) -> Option<DocBuf> {
    let (first, value) = body.fields().next().filter(|_| {
        body.as_bytes().len() > MAX_COMMAND_BYTES || name.starts_with("sasl") || name == "hello"
    })?;
    let start = if value.as_bytes().len() < MAX_COMMAND_BYTES {
        Builder::new().with(first, value)
    } else {
        Builder::new()
    };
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
        let (kind, cut) = (kind_of(envelope.spec.name()), shown(envelope.spec.name(), body));
        self.counts[kind].fetch_add(1, Relaxed);
        let mut latest = client.slot.lock();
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

    pub fn describe(&self, owner: &Owner, shows_idle: bool, host: &str) -> Vec<DocBuf> {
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
                let described =
                    (described.with("opid", latest.id as i32).with("secs_running", time.as_secs() as i64))
                        .with("microsecs_running", time.as_micros() as i64)
                        .with("op", if latest.kind == "delete" { "remove" } else { latest.kind })
                        .with("ns", &*namespace_of(&latest.database, command))
                        .with("command", DocBuf::from(command));
                all.push(
                    if slot.is_killed() { described.with("killPending", true) } else { described }.finish(),
                );
            } else if shows_idle {
                all.push(described.finish());
            }
        });
        all
    }

    /// The latest session of each connection.
    pub fn sessions(&self, owner: &Owner, now: i64) -> Vec<DocBuf> {
        let mut last_uses = BTreeMap::new();
        self.visit(owner, |_, _, latest| {
            let last_use = latest.session.map(|uuid| last_uses.entry(uuid).or_insert(i64::MIN));
            last_use
                .into_iter()
                .for_each(|time| *time = (now - latest.began.elapsed().as_millis() as i64).max(*time));
        });
        let describe = |(uuid, time)| {
            let id = SessionId { owner: owner.clone(), uuid }.to_doc();
            Builder::new().with("_id", id).with("lastUse", OwnedValue::date(time)).finish()
        };
        last_uses.into_iter().map(describe).collect()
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
        self.0.lock().iter_mut().for_each(|latest| latest.is_running = false);
    }
}
