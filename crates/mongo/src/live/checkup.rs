//! A few seconds' check of a server before a migration. It only reads.
//!
//! Each check tries what a migration would do, since custom roles and proxies make anything else a guess. A check
//! fails only if no migration could succeed; what depends on `--ns` or on time is a warning.

use std::sync::Arc;
use std::time::Duration;

use bson::{Bson, Document, doc, rawdoc};
use dynaport_mql::Namespace;
use futures::{StreamExt, stream};
use tokio::time::timeout;

use super::{Server, failure};
use crate::{Cluster, Error, LiveSource};

/// For each check after the first, which waits as long as a migration would.
const TIME_LIMIT: Duration = Duration::from_secs(5);

const MAX_DATABASES: usize = 32;
const DATABASE_CONCURRENCY: usize = 8;

/// A copy, and a night in which nobody restarts the follower.
const COMFORTABLE_WINDOW: Duration = Duration::from_secs(12 * 3600);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Check {
    pub name: &'static str,
    pub verdict: Verdict,
    /// It never holds credentials.
    pub finding: String,
    /// Set unless it passed.
    pub remedy: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Pass,
    Warn,
    Fail,
}

/// What a check found, and what to do about it.
enum Outcome {
    Pass(String),
    Warn(String, &'static str),
}

/// Checks the server at `uri`. A check that an earlier failure makes pointless is left out.
pub async fn checkup(uri: &str, is_followed: bool) -> Vec<Check> {
    let (server, ignored) = match Server::connect_quietly(uri).await {
        Ok((server, ignored)) => (Arc::new(server), ignored),
        Err(error) => return vec![Check::of("connection", Err(error))],
    };
    let mut checks = Vec::new();
    // A service that is known by its host name need not answer: its own certificate authority may be missing.
    if server.compatible.is_none() {
        let answers = Outcome::Pass(format!("{} answers", server.description));
        match server.hello().await {
            Ok(_) => checks.push(Check::of("connection", Ok(answers))),
            Err(cause) => return vec![Check::of("connection", Err(server.explain(&cause)))],
        }
    }
    if let Err(error) = server.require_mongodb().await {
        checks.push(Check::of("version", Err(error)));
        return checks;
    }
    if !ignored.is_empty() {
        let finding = format!("these options of the URI are ignored: {}", ignored.join(", "));
        let remedy = "check their spelling; those of other drivers do no harm";
        checks.push(Check::of("options", Ok(Outcome::Warn(finding, remedy))));
    }
    let (version, privileges, topology, following) = tokio::join!(
        Check::run("version", version(&server)),
        Check::run("privileges", privileges(&server)),
        Check::run("topology", topology(&server, is_followed)),
        async { if is_followed { following(&server).await } else { Vec::new() } },
    );
    checks.extend([version, privileges, topology].into_iter().chain(following));
    checks
}

impl Check {
    async fn run(name: &'static str, check: impl Future<Output = Result<Outcome, Error>>) -> Self {
        let late = || {
            let finding = format!("no answer came within {} s", TIME_LIMIT.as_secs());
            Outcome::Warn(finding, "check that the server has a primary and is not overloaded")
        };
        Self::of(name, timeout(TIME_LIMIT, check).await.unwrap_or_else(|_| Ok(late())))
    }

    fn of(name: &'static str, outcome: Result<Outcome, Error>) -> Self {
        let (verdict, finding, remedy) = match outcome {
            Ok(Outcome::Pass(finding)) => (Verdict::Pass, finding, None),
            Ok(Outcome::Warn(finding, remedy)) => (Verdict::Warn, finding, Some(remedy.into())),
            Err(error) => {
                // This crate's errors end with their remedy, after a semicolon.
                let message = error.to_string();
                let (finding, remedy) =
                    message.rsplit_once("; ").unwrap_or((&message, "try the same URI in mongosh"));
                (Verdict::Fail, finding.into(), Some(remedy.into()))
            }
        };
        Self { name, verdict, finding, remedy }
    }
}

/// The reply to a command that a migration can do without.
async fn ask(server: &Server, command: Document) -> Option<Document> {
    server.run_on_admin(command).await.ok()
}

/// The driver has already refused a server that is too old.
async fn version(server: &Server) -> Result<Outcome, Error> {
    let build = ask(server, doc! { "buildInfo": 1 }).await.unwrap_or_default();
    Ok(Outcome::Pass(format!("MongoDB {}", build.get_str("version").unwrap_or("of an unknown version"))))
}

async fn privileges(server: &Server) -> Result<Outcome, Error> {
    let who = roles(&ask(server, doc! { "connectionStatus": 1 }).await.unwrap_or_default());
    let mut databases = server.databases(server.database.clone()).await?;
    databases.retain(|database| !Namespace::new(database, "").is_internal());
    let is_partial = databases.len() > MAX_DATABASES;
    databases.truncate(MAX_DATABASES);
    let tries = Vec::from_iter(databases.iter().map(|database| try_reading(server, database)));
    let tries: Vec<_> = stream::iter(tries).buffered(DATABASE_CONCURRENCY).collect().await;

    let (mut readable, mut refused, mut first_error) = (0, Vec::new(), None);
    for (database, outcome) in databases.iter().zip(tries) {
        match outcome {
            Ok(has_collections) => readable += usize::from(has_collections),
            Err(error) => {
                refused.push(database.as_str());
                first_error.get_or_insert(error);
            }
        }
    }
    match first_error {
        Some(error) if refused.len() == databases.len() && !is_partial => Err(error),
        Some(_) => Ok(Outcome::Warn(
            format!("{who} cannot read {}", refused.join(", ")),
            "grant the `read` role on those, or leave them out with --ns",
        )),
        None if readable == 0 => Ok(Outcome::Warn(
            format!("{who} sees no collection"),
            "check the database in the URI, and that the user has the `read` role on it",
        )),
        None => {
            let plural = if readable == 1 { "" } else { "s" };
            let more = if is_partial { ", and the rest were not tried" } else { "" };
            Ok(Outcome::Pass(format!("{who} can read {readable} database{plural}{more}")))
        }
    }
}

/// The subject of a sentence, from the reply to `connectionStatus`.
fn roles(status: &Document) -> String {
    let held = status.get_document("authInfo").and_then(|info| info.get_array("authenticatedUserRoles"));
    let name = |role: &Document| Some(format!("{}@{}", role.get_str("role").ok()?, role.get_str("db").ok()?));
    let names = Vec::from_iter(held.into_iter().flatten().filter_map(Bson::as_document).filter_map(name));
    if names.is_empty() {
        "a client with no role".into()
    } else {
        format!("a user with {}", names.join(", "))
    }
}

/// Lists the database's collections and reads from one. False if it has none.
async fn try_reading(server: &Server, database: &str) -> Result<bool, Error> {
    let names = rawdoc! { "listCollections": 1, "nameOnly": true, "authorizedCollections": true };
    let mut listed = server.collections_by_name(database, names).await?;
    listed.retain(|name, listing| {
        !Namespace::new(database, name).is_internal() && matches!(listing.get_str("type"), Ok("collection"))
    });
    let Some(name) = listed.keys().min() else { return Ok(false) };
    let commands = [
        rawdoc! { "listCollections": 1, "filter": { "name": name.as_str() } },
        rawdoc! { "listIndexes": name.as_str() },
        rawdoc! { "find": name.as_str(), "limit": 1, "projection": { "_id": 1 } },
    ];
    for command in commands {
        match server.fetch(database, command).await {
            Err(cause) if failure::is_unauthorized(&cause) => {
                return Err(server.error_in(format!("database {database}"), &cause));
            }
            // A migration tries again after anything that passes, such as an election.
            _ => {}
        }
    }
    Ok(true)
}

async fn topology(server: &Server, is_followed: bool) -> Result<Outcome, Error> {
    let hello = server.hello().await.map_err(|cause| server.explain(&cause))?;
    if server.is_router().await.unwrap_or(false) {
        let listed = ask(server, doc! { "listShards": 1 }).await.unwrap_or_default();
        let count = listed.get_array("shards").map(|shards| format!(" of {} shards", shards.len()));
        return Ok(Outcome::Pass(format!("a sharded cluster{}", count.unwrap_or_default())));
    }
    let Ok(name) = hello.get_str("setName") else { return Ok(Outcome::Pass("a standalone server".into())) };
    let sharding = ask(server, doc! { "shardingState": 1 }).await.unwrap_or_default();
    if sharding.get_bool("enabled").unwrap_or(false) || hello.contains_key("configsvr") {
        return Ok(Outcome::Warn(
            format!(
                "`{name}` is one shard, which holds only part of the data and may hold orphaned documents"
            ),
            "give the URI of the cluster's routers (mongos)",
        ));
    }
    if is_followed && hello.get_bool("secondary").unwrap_or(false) && ask_primary(server).await == Some(false)
    {
        return Ok(Outcome::Warn(
            format!("a secondary of `{name}`, which can be followed but not cut over"),
            "leave directConnection out of the URI that `cutover` gets",
        ));
    }
    let members: usize =
        ["hosts", "passives"].iter().map(|list| hello.get_array(list).map_or(0, Vec::len)).sum();
    let plural = if members == 1 { "" } else { "s" };
    Ok(Outcome::Pass(format!("the replica set `{name}`, with {members} member{plural}")))
}

/// Whether a command that is meant for the primary reaches it.
async fn ask_primary(server: &Server) -> Option<bool> {
    server.client.database("admin").run_command(doc! { "isMaster": 1 }).await.ok()?.get_bool("ismaster").ok()
}

async fn following(server: &Arc<Server>) -> Vec<Check> {
    let mut cluster = None;
    let streams = Check::run("change streams", async {
        let followed = Cluster::on(server.clone()).await?;
        followed.position().await?;
        let scope = followed.database().map_or("every database".into(), |name| format!("database {name}"));
        cluster = Some(followed);
        Ok(Outcome::Pass(format!("{scope} can be followed")))
    });
    let mut checks = vec![streams.await];
    if let Some(cluster) = cluster {
        checks.push(Check::run("oplog window", async { Ok(window(cluster.oplog_window().await)) }).await);
    }
    checks
}

fn window(length: Option<Duration>) -> Outcome {
    let Some(length) = length else {
        return Outcome::Warn(
            "it is not known, because of a router or a user who may not read `local`".into(),
            "run rs.printReplicationInfo() on each replica set, and see that the oplog will outlast the copy",
        );
    };
    let finding = match length.as_secs() / 60 {
        minutes @ ..120 => format!("the oplog holds about {minutes} minutes of changes"),
        minutes @ ..10_080 => format!("the oplog holds about {} hours of changes", minutes / 60),
        _ => "the oplog holds over a week of changes".into(),
    };
    match length < COMFORTABLE_WINDOW {
        true => Outcome::Warn(finding, "unless the copy takes far less, enlarge it with replSetResizeOplog"),
        false => Outcome::Pass(finding),
    }
}
