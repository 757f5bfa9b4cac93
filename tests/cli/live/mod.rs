//! Live migrations from a real replica set: follow, verify, cut over, and go back.

mod application;
mod changes;
mod cutover;
mod definitions;
mod elections;
mod late_writes;
mod oplog;
mod reverse;
mod schedules;
mod servers;
mod sharded;

use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, Weak};

use bson::Document;
use dynaport_testkit::Mongod;
use mongodb::{Client, Database};
use serde_json::Value;

use crate::support::*;

const PLAN: &str = include_str!("../../migrations/plan.toml");

/// A database of its own with the collections of [`PLAN`], and a target.
struct Migration {
    sandbox: Sandbox,
    uri: String,
    database: Database,
    /// Keeps a shared server running.
    _server: Option<Arc<Mongod>>,
}

/// A command in the background. Dropping it is `kill -9`.
struct Running(Option<Child>);

/// Tests that run at the same time share it.
fn shared_server() -> Arc<Mongod> {
    static SERVER: Mutex<Weak<Mongod>> = Mutex::new(Weak::new());
    let mut shared = SERVER.lock().unwrap();
    let server = shared.upgrade().unwrap_or_else(|| Arc::new(Mongod::replica_set(&[])));
    *shared = Arc::downgrade(&server);
    server
}

fn is_thorough() -> bool {
    std::env::var_os("DYNAPORT_TEST_THOROUGH").is_some()
}

impl Migration {
    fn new() -> Self {
        Self::on(shared_server())
    }

    fn on(server: Arc<Mongod>) -> Self {
        Self { _server: Some(server.clone()), ..Self::at(&server.uri()) }
    }

    fn at(server: &str) -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let name = format!("app{}", COUNT.fetch_add(1, Ordering::Relaxed));
        let (uri, client) = (format!("{server}/{name}"), block_on(Client::with_uri_str(server)).unwrap());
        let migration =
            Self { sandbox: Sandbox::new(), uri, database: client.database(&name), _server: None };
        migration.sandbox.write("plan.toml", PLAN.replace("DB", &name));
        migration.mongo(&[
            "{create: 'posts'}",
            "{create: 'notes'}",
            "{createIndexes: 'users', indexes: [{name: 'key', key: {org: 1, name: 1}, unique: true},
                {name: 'email', key: {email: 1}, unique: true}, {name: 'tags', key: {tags: 1}}]}",
        ]);
        migration
    }

    /// With three documents in each collection, copied and verified.
    fn followed(self) -> Self {
        for collection in ["users", "posts", "notes"] {
            let documents = [1, 2, 3]
                .map(|id| format!("{{_id: {id}, org: 'a', name: 'n{id}', email: 'e{id}', tags: [{id}]}}"));
            self.mongo(&[&format!("{{insert: '{collection}', documents: [{}]}}", documents.join(", "))]);
        }
        self.run("migrate", &["--follow", "--once", "--plan", "plan.toml"]).json(0);
        self
    }

    #[track_caller]
    fn mongo(&self, commands: &[&str]) {
        commands.iter().for_each(|command| drop(send(&self.database, command).unwrap()));
    }

    fn admin(&self) -> Database {
        self.database.client().database("admin")
    }

    fn through(&self, gateway: &Client) -> Database {
        gateway.database(self.database.name())
    }

    fn command(&self, name: &str, options: &[&str]) -> Command {
        self.sandbox.command(&[&[name, &self.uri], options].concat())
    }

    fn run(&self, name: &str, options: &[&str]) -> Run {
        self.command(name, options).finish()
    }

    fn spawn(&self, name: &str, options: &[&str]) -> Running {
        Running(Some(
            self.command(name, options).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap(),
        ))
    }

    #[track_caller]
    fn catch_up(&self) -> Value {
        self.run("follow", &["--once"]).json(0)
    }

    #[track_caller]
    fn wait_until_ready(&self, follower: &mut Running) {
        wait_until(|| {
            assert!(!follower.has_ended(), "{}", Running(follower.0.take()).result());
            std::thread::sleep(std::time::Duration::from_millis(300));
            let status = self.sandbox.bare(&["status", "--target", &self.sandbox.dynamo.url]).finish();
            status.stdout.contains("Ready for cutover")
        });
    }

    fn cut_over(&self) -> Run {
        self.run("cutover", &["--quiet-for", "0s"])
    }

    /// The catalog's records of one kind.
    fn records(&self, kind: &str) -> Vec<Value> {
        let query = (self
            .sandbox
            .dynamo
            .sdk
            .query()
            .table_name("dynaport-catalog")
            .key_condition_expression("#kind = :kind"))
        .expression_attribute_names("#kind", "$pk")
        .expression_attribute_values(":kind", text(kind));
        let items = block_on(query.send()).ok().and_then(|reply| reply.items).unwrap_or_default();
        items.iter().map(|item| serde_json::from_str(item["value"].as_s().unwrap()).unwrap()).collect()
    }

    /// Byte for byte by way of an export, and then with every index entry.
    #[track_caller]
    fn assert_equal(&self) {
        let (found, expected) = (self.sandbox.exported(), contents(&self.uri));
        assert_eq!(Vec::from_iter(found.keys()), Vec::from_iter(expected.keys()));
        expected.iter().for_each(|(namespace, documents)| assert_same(&found[namespace], documents));
        self.run("verify", &[]).json(0);
    }
}

/// Runs a command in the shell's notation. A statement that fails is an error too.
fn send(database: &Database, command: &str) -> Result<Document, String> {
    let reply = block_on(database.run_command(Document::from_reader(&bson(command)[..]).unwrap()));
    let reply = reply.map_err(|error| error.to_string())?;
    if reply.contains_key("writeErrors") { Err(reply.to_string()) } else { Ok(reply) }
}

impl Running {
    fn has_ended(&mut self) -> bool {
        self.0.as_mut().unwrap().try_wait().unwrap().is_some()
    }

    fn result(mut self) -> Value {
        serde_json::from_slice(&self.0.take().unwrap().wait_with_output().unwrap().stdout).unwrap()
    }

    fn terminate(self) -> Value {
        signal(self.0.as_ref().unwrap(), "TERM");
        self.result()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.0.iter_mut().for_each(|child| drop(child.kill().and_then(|()| child.wait())));
    }
}
