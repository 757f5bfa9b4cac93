//! `serve`, and `user`, which writes the lines of its users file.

use std::io::IsTerminal;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::builder::RangedU64ValueParser;
use clap::{Args, ValueEnum, ValueHint};
use dynaport_dynamo::Target;
use dynaport_gateway::{Config, Limits, Recorder, Role, Server, Tls, Topology, User, Users, name_flags};
use dynaport_store::{CacheLimits, Scans, Settings, Store};
use dynaport_transfer::Observer;
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};

use crate::args::{Common, duration, socket_address};
use crate::monitor::MonitorArgs;
use crate::outcome::{Exit, Outcome};
use crate::progress::Progress;
use crate::regions::StandbyArgs;

const MEBIBYTE: usize = 1024 * 1024;

#[derive(Debug, Args)]
pub struct ServeArgs {
    /// The address and port; port 0 takes any that is free
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:27017", value_parser = socket_address)]
    listen: SocketAddr,

    /// Appear as the primary of this replica set, for URIs that name one, and not as a router
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    replica_set: Option<String>,

    /// The address at which drivers reach that primary, if it is not that of --listen
    #[arg(long, value_name = "HOST:PORT", requires = "replica_set", value_parser = host_and_port)]
    advertise: Option<String>,

    #[command(flatten)]
    regions: StandbyArgs,

    #[command(flatten)]
    monitor: MonitorArgs,

    /// Let clients drop or replace collections and databases that exist
    #[arg(long)]
    allow_drop: bool,

    /// Refuse `$where`, `$function`, `$accumulator` and `mapReduce`
    #[arg(long)]
    no_javascript: bool,

    /// What becomes of a query that no key or index can answer
    #[arg(long, default_value = "warn", ignore_case = true)]
    scans: ScanPolicy,

    /// Count the shapes of queries in this file, without their values, for `plan --workload`
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    record: Option<PathBuf>,

    /// Keep this much of the answers to reads that accept lag, and give them again
    #[arg(long, value_name = "MIB", value_parser = limit())]
    cache: Option<usize>,

    /// How long an answer is kept
    #[arg(long, value_name = "TIME", default_value = "1s", requires = "cache", value_parser = duration)]
    cache_age: Duration,

    /// Make clients log in as one of these users; `dynaport user` writes the file's lines
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    users: Option<PathBuf>,

    /// Listen beyond loopback without --users: anyone who can connect may read and write
    #[arg(long, conflicts_with = "users")]
    allow_anonymous: bool,

    /// Require TLS, with this chain of certificates in PEM form
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    tls_cert: Option<PathBuf>,

    /// Listen beyond loopback with --users and no TLS: the data crosses the network unencrypted
    #[arg(long, conflicts_with = "tls_cert")]
    allow_plaintext: bool,

    /// The certificate's private key, unless it is in the same file
    #[arg(long, value_name = "FILE", requires = "tls_cert", value_hint = ValueHint::FilePath)]
    tls_key: Option<PathBuf>,

    /// How many clients may be connected
    #[arg(long, value_name = "N", default_value_t = Limits::default().connections, value_parser = limit())]
    max_connections: usize,

    /// How many cursors may be open
    #[arg(long, value_name = "N", default_value_t = Limits::default().cursors, value_parser = limit())]
    max_cursors: usize,

    /// The memory for one sort, or one blocking stage of a pipeline
    #[arg(long, value_name = "MIB", default_value_t = Settings::default().sort_bytes / MEBIBYTE, value_parser = limit())]
    max_sort_memory: usize,

    /// The same for all sorts and groups together; past it they spill to temporary files
    #[arg(long, value_name = "MIB", default_value_t = Settings::default().shared_sort_bytes / MEBIBYTE, value_parser = limit())]
    max_total_sort_memory: usize,

    /// How many items one command may read without returning them
    #[arg(long, value_name = "N", default_value_t = Settings::default().scanned_items)]
    max_scanned_items: u64,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum ScanPolicy {
    /// Read the whole table, and log each query shape that does so once
    Warn,
    /// Refuse the query
    Deny,
}

#[derive(Debug, Args)]
pub struct UserArgs {
    /// The user's name; the password is the first line of standard input
    name: String,

    /// Let the user read, but not write
    #[arg(long)]
    read_only: bool,
}

impl ServeArgs {
    /// Prints its result, the address, as soon as it is ready, and then serves until it is signalled.
    pub async fn run(
        &self,
        common: &Common,
        target: &Target,
        progress: &Progress,
    ) -> Result<Outcome, Outcome> {
        let config = self.config(progress)?;
        let failed =
            |error| Outcome::failure(Exit::Failed, format!("cannot listen on {}: {error}", self.listen));
        // The usual limit of 1,024 open files is less than one application's connection pools take.
        if let Err(error) = rlimit::increase_nofile_limit(u64::MAX) {
            progress.warn(&format!("cannot raise the limit on open files: {error}"));
        }
        let (recorder, monitor) = (config.recorder.clone(), self.monitor.start(progress).await?);
        let server =
            Server::bind(self.listen, Config { metrics: monitor.0.clone(), ..config }).map_err(failed)?;
        let topology = self.topology(server.address().map_err(failed)?)?;
        let server = server.presenting(topology);
        let options = if self.tls_cert.is_some() { "/?tls=true" } else { "" };
        let address = format!("mongodb://{}{options}", server.address().map_err(failed)?);

        let dynamo = self.regions.connect(common, target, &monitor).await?;
        let store = Store::open(dynamo, common.prefix.clone(), self.settings()).await;
        let store = store.map_err(|error| Outcome::failure(Exit::Failed, error))?;
        if store.is_being_restored().await.map_err(|error| Outcome::failure(Exit::Failed, error))? {
            store.close().await;
            return Err(Outcome::failure(
                Exit::Failed,
                "these tables are being restored; run `dynaport restore` to its end",
            ));
        }
        if let Err(error) = store.prepare_log().await {
            progress.warn(&name_flags(&error.message));
        }
        let stop = stop_signal().map_err(failed)?;
        let result = json!({ "address": address, "target": target.to_string() });
        let _ =
            Outcome::finished(true, &result, format!("The gateway to {target} is listening on {address}\n"))
                .print(common.json, common.log, &progress.finish());
        let serving = server.serve(store.clone(), stop);
        match recorder {
            Some(recorder) => recorder.save_during(serving).await,
            None => serving.await,
        }
        store.close().await;
        Ok(Outcome::already_printed())
    }

    fn config(&self, progress: &Progress) -> Result<Config, Outcome> {
        let users = self.users.as_deref().map(read_users).transpose()?;
        let read_tls = |chain| Tls::from_pem_files(chain, self.tls_key.as_deref().unwrap_or(chain));
        let tls = self.tls_cert.as_deref().map(read_tls).transpose().map_err(usage)?;
        if !self.listen.ip().to_canonical().is_loopback() {
            match (&users, &tls) {
                (None, _) if !self.allow_anonymous => {
                    return Err(usage(format!(
                        "anyone who can reach {} could read and change the data; give --users, or --allow-anonymous",
                        self.listen
                    )));
                }
                (None, _) => progress.warn("anyone who can reach this address can read and change the data"),
                (_, None) if !self.allow_plaintext => {
                    return Err(usage(format!(
                        "anyone on the way to {} could read the data, or take over a login; give --tls-cert, or --allow-plaintext",
                        self.listen
                    )));
                }
                (_, None) => progress.warn("without --tls-cert, the data crosses the network unencrypted"),
                _ => {}
            }
        }
        let limits =
            Limits { connections: self.max_connections, cursors: self.max_cursors, ..Limits::default() };
        let open = |path: &Path| {
            Recorder::open(path)
                .map_err(|error| usage(format!("cannot record in {}: {error}", path.display())))
        };
        let recorder = self.record.as_deref().map(open).transpose()?;
        Ok(Config { users, tls, limits, recorder, ..Config::default() })
    }

    fn topology(&self, bound: SocketAddr) -> Result<Topology, Outcome> {
        let Some(name) = self.replica_set.clone() else { return Ok(Topology::Router) };
        if self.advertise.is_none() && bound.ip().is_unspecified() {
            return Err(usage(format!(
                "drivers cannot connect to {bound}; say with --advertise how they reach this gateway"
            )));
        }
        Ok(Topology::ReplicaSet {
            name,
            address: self.advertise.clone().unwrap_or_else(|| bound.to_string()),
        })
    }

    fn settings(&self) -> Settings {
        Settings {
            scans: match self.scans {
                ScanPolicy::Warn => Scans::Warn,
                ScanPolicy::Deny => Scans::Deny,
            },
            sort_bytes: self.max_sort_memory.saturating_mul(MEBIBYTE),
            shared_sort_bytes: self.max_total_sort_memory.saturating_mul(MEBIBYTE),
            scanned_items: self.max_scanned_items,
            allow_drop: self.allow_drop,
            forbids_javascript: self.no_javascript,
            cache: self
                .cache
                .map(|size| CacheLimits { bytes: size.saturating_mul(MEBIBYTE) as u64, age: self.cache_age }),
            ..Settings::default()
        }
    }
}

impl UserArgs {
    pub fn run(&self) -> Result<Outcome, Outcome> {
        if std::io::stdin().is_terminal() {
            return Err(usage("pipe the password in, so that it is not shown as you type it"));
        }
        let password = std::io::stdin().lines().next().transpose();
        let password = password.map_err(|error| usage(format!("cannot read the password: {error}")))?;
        let role = if self.read_only { Role::ReadOnly } else { Role::ReadWrite };
        let user = User::new(&self.name, role, &password.unwrap_or_default()).map_err(usage)?;
        Ok(Outcome::finished(true, &json!({ "line": user.to_string() }), format!("{user}\n")))
    }
}

/// Completes at the first SIGTERM or SIGINT from now on.
pub fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

fn read_users(path: &Path) -> Result<Users, Outcome> {
    let text = std::fs::read_to_string(path);
    let text = text.map_err(|error| usage(format!("cannot read {}: {error}", path.display())))?;
    Users::parse(&text).map_err(|error| usage(format!("{}: {error}", path.display())))
}

/// Drivers compare addresses in lower case.
fn host_and_port(text: &str) -> Result<String, &'static str> {
    let is_host = |host: &str| !host.is_empty() && !host.contains(['/', ' ', ',', '@']);
    match text.rsplit_once(':') {
        Some((host, port)) if is_host(host) && port.parse::<std::num::NonZeroU16>().is_ok() => {
            Ok(text.to_ascii_lowercase())
        }
        _ => Err("write it as HOST:PORT, such as db.example.com:27017"),
    }
}

fn limit() -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=100_000_000)
}

fn usage(error: impl std::fmt::Display) -> Outcome {
    Outcome::failure(Exit::Usage, error)
}
