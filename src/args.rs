//! The command line.

use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use clap::{Args, Parser, Subcommand, ValueEnum, ValueHint};
use dynaport_dynamo::{Capabilities, Dynamo, Endpoint, Host, InvalidTarget, TableSettings, Target};
use dynaport_layout::names::Prefix;
use dynaport_local::{Conditions, Faults, Model};
use dynaport_transfer::{Context, CopyOptions, Error, Observer};

use crate::live::{CutoverArgs, FollowArgs};
use crate::log::LogFormat;
use crate::monitor::MonitorArgs;
use crate::planning::{PlanArgs, PlannerArgs, RehearseArgs};
use crate::regions::FailoverArgs;
use crate::serve::{ServeArgs, UserArgs};
use crate::status::StatusArgs;

const AFTER_HELP: &str = "\
Every option is also an environment variable: --max-wcu is DYNAPORT_MAX_WCU, and a source is
DYNAPORT_SOURCE.

Exit codes:
  0  done
  1  failed; the same command may work later
  2  bad usage or unreadable input
  3  finished, but with differences, rejected documents, unread files or blockers
  4  the history of changes is lost; use --resync, or copy again";

/// Moves data from MongoDB to DynamoDB, and proves that every byte arrived.
#[derive(Debug, Parser)]
#[command(name = "dynaport", version, after_help = AFTER_HELP, max_term_width = 100)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Common options")]
pub struct Common {
    /// local[:PATH] (the embedded DynamoDB; by default a file in --out), aws[:REGION], or an endpoint URL [default: local]
    #[arg(long, global = true, value_name = "TARGET")]
    pub target: Option<String>,

    /// The folder for the plan, report, rejects, differences and exports
    #[arg(long, global = true, default_value = "dynaport-out", value_name = "DIR", value_hint = ValueHint::DirPath)]
    pub out: PathBuf,

    /// Goes before every table's name, to keep several migrations apart
    #[arg(long, global = true, default_value = "", hide_default_value = true)]
    pub prefix: Prefix,

    /// Only the namespaces that match, such as 'shop.*'; may be repeated
    #[arg(long = "ns", global = true, value_name = "GLOB")]
    pub namespaces: Vec<String>,

    /// The most documents that this process reads from a MongoDB server in a second
    #[arg(long, global = true, value_name = "N")]
    pub max_reads: Option<NonZeroU32>,

    /// Which Extended JSON an export is in [default: as its values show, or else current]
    #[arg(long, global = true, value_name = "DIALECT", ignore_case = true, hide_short_help = true)]
    pub json_dialect: Option<JsonDialect>,

    #[command(flatten)]
    pub import: crate::import::ImportArgs,

    /// How long others wait for this process if it stalls or dies
    #[arg(long, global = true, default_value = "10s", value_name = "TIME", value_parser = lease_length)]
    #[arg(hide_short_help = true)]
    pub lease: Duration,

    /// The target's URL is an emulator's. Otherwise it is taken for AWS, unless it is `dynaport local`
    #[arg(long, global = true, hide_short_help = true)]
    pub emulator: bool,

    /// Send every request through the AWS SDK's whole pipeline, which takes more CPU
    #[arg(long, global = true, hide_short_help = true)]
    pub sdk_requests: bool,

    /// A tag for every table that is created, now or later; may be repeated
    #[arg(long = "tag", global = true, value_name = "KEY=VALUE", value_parser = tag, hide_short_help = true)]
    pub tags: Vec<(String, String)>,

    /// A KMS key of your own for every table that is created, now or later
    #[arg(long, global = true, value_name = "ARN", hide_short_help = true)]
    pub kms_key: Option<String>,

    /// The endpoint of DynamoDB Streams, if it is not the target's
    #[arg(long, global = true, value_name = "URL", value_parser = endpoint_url, hide_short_help = true)]
    pub streams_endpoint: Option<String>,

    /// Print the result as one JSON object, on failure too
    #[arg(long, global = true)]
    pub json: bool,

    /// The form of the log on stderr
    #[arg(long, global = true, value_name = "FORMAT", default_value = "text", ignore_case = true)]
    pub log: LogFormat,

    /// Log each retry, and each command that a gateway serves
    #[arg(short, long, global = true)]
    pub verbose: bool,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum JsonDialect {
    /// As mongoimport reads it: {"$regex": …, "$options": …} is a document
    Current,
    /// As tools before MongoDB 4.2 wrote it: that is a regular expression
    Legacy,
}

impl From<JsonDialect> for dynaport_mql::json::Dialect {
    fn from(dialect: JsonDialect) -> Self {
        match dialect {
            JsonDialect::Current => Self::Current,
            JsonDialect::Legacy => Self::Legacy,
        }
    }
}

impl Common {
    pub fn target_name(&self) -> &str {
        self.target.as_deref().unwrap_or("local")
    }

    /// Plain `local` is a file in `--out`.
    pub fn parse_target(&self, text: &str) -> Result<Target, InvalidTarget> {
        Target::parse(text, &self.out.join("local.db"))
    }

    pub async fn connect(&self, target: &Target) -> Result<Dynamo, Error> {
        let mut endpoint = Endpoint::resolve(target).await?;
        if self.emulator && matches!(target, Target::Endpoint(_)) {
            endpoint = endpoint.with_capabilities(Capabilities::EMULATOR);
        }
        // The standby's streams are in its own Region.
        if let Some(Ok(Target::Endpoint(url))) =
            self.streams_endpoint.as_deref().map(|url| self.parse_target(url))
            && self.parse_target(self.target_name()).is_ok_and(|own| own == *target)
        {
            endpoint = endpoint.with_streams_url(&url);
        }
        let settings =
            TableSettings { tags: self.tags.iter().cloned().collect(), kms_key: self.kms_key.clone() };
        let dynamo =
            Dynamo::new(endpoint, Host::system()).with_lease_length(self.lease).with_table_settings(settings);
        Ok(if self.sdk_requests { dynamo.with_sdk_requests() } else { dynamo })
    }

    pub async fn context(&self, target: &Target, observer: Arc<dyn Observer>) -> Result<Context, Error> {
        let dynamo = self.connect(target).await?;
        Ok(Context { dynamo, prefix: self.prefix.clone(), out: self.out.clone(), observer })
    }
}

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Plan, create the tables, copy, and verify every document
    Migrate {
        #[command(flatten)]
        copy: CopyArgs,
        #[command(flatten)]
        study: PlannerArgs,
        /// Copy a server that is in use, and go on applying its changes until `dynaport cutover`
        #[arg(long)]
        follow: bool,
        /// With --follow: end once the target has caught up and is verified
        #[arg(long, requires = "follow")]
        once: bool,
        #[command(flatten)]
        monitor: MonitorArgs,
    },
    /// Design the keys, and write plan.toml and report.html; with --target, compare with the design in use
    Plan(PlanArgs),
    /// Simulate a plan's load and workload on DynamoDB's partitions; needs no target
    Rehearse(RehearseArgs),
    /// Show the DynamoDB requests behind a MongoDB command, their cost, and boto3 code; needs no target
    Explain(crate::explain::ExplainArgs),
    /// Print CloudFormation, Terraform or an IAM policy for a plan's tables; needs no target
    Template(TemplateArgs),
    /// Create the tables and copy, or go on with a copy; run it on several machines to share the work
    Copy(CopyArgs),
    /// Compare every document and index entry, in both directions
    Verify {
        #[command(flatten)]
        from: SourceArg,
        /// Make the target as the source is, wherever they differ
        #[arg(long)]
        repair: bool,
        /// With --repair: go on even if that undoes what the application has written since the copy
        #[arg(long, requires = "repair")]
        discard_writes: bool,
        /// Also put this workload's reads to the source and to a gateway, and compare the answers; may be repeated
        #[arg(long = "workload", value_name = "FILE", value_hint = ValueHint::AnyPath)]
        workloads: Vec<String>,
    },
    /// Apply a server's changes, until signalled or cut over
    Follow(FollowArgs),
    /// With the application stopped: apply the last changes, check them, and let gateways write
    Cutover(CutoverArgs),
    /// Write the target's collections to a folder in --out
    Export(ExportArgs),
    /// Answer an application's MongoDB driver from the target
    Serve(ServeArgs),
    /// Make index entries and parts agree with the documents, beside working gateways
    Repair(crate::repair::RepairArgs),
    /// Move collections to tables with other keys, while gateways read and write
    Rekey(crate::rekey::RekeyArgs),
    /// Restore every table as it was at a time, under a new --prefix
    Restore(crate::restore::RestoreArgs),
    /// Check the credentials, permissions, endpoints, quotas and clock, and a source; changes nothing
    Doctor(crate::doctor::DoctorArgs),
    /// Make the other of two Regions the one that takes writes
    Failover(FailoverArgs),
    /// Print a line for the gateway's --users file, for a password on standard input
    User(UserArgs),
    /// Write the documents that wait in a Redis write buffer to the target
    Drain(crate::drain::DrainArgs),
    /// Show how far each collection has come
    Status(StatusArgs),
    /// Serve the embedded DynamoDB on a port, for any AWS SDK
    Local(LocalArgs),
    /// Print a shell's completion script
    Completions {
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
}

#[derive(Debug, Args)]
pub struct SourceArg {
    /// A mongodb:// or mongodb+srv:// URI, a mongodump folder, .bson file or archive, a JSON or CSV export, a zip or tar
    /// of these, or - for standard input
    #[arg(value_hint = ValueHint::AnyPath)]
    pub source: String,
}

#[derive(Debug, Args)]
pub struct CopyArgs {
    #[command(flatten)]
    pub from: SourceArg,

    /// Follow this plan instead of making one
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub plan: Option<PathBuf>,

    /// Delete the tables of an earlier copy of these collections, with all that they hold, and copy anew
    #[arg(long)]
    start_over: bool,

    /// With --start-over: go on even if the application has written to the tables since they were copied
    #[arg(long, requires = "start_over")]
    discard_writes: bool,

    /// Let gateways write at once, although a batch of a stalled worker could overwrite that for 15 minutes
    #[arg(long)]
    accept_late_batches: bool,

    /// The most write units to use in a second, for all workers together
    #[arg(long, value_name = "UNITS")]
    max_wcu: Option<NonZeroU32>,

    /// Buy this much warm throughput, in write units a second, for each on-demand table. AWS bills it
    #[arg(long, value_name = "UNITS")]
    warm_wcu: Option<NonZeroU32>,

    /// How many batches of writes may be in flight
    #[arg(
        long,
        value_name = "N",
        default_value_t = CopyOptions::default().concurrency,
        value_parser = clap::builder::RangedU64ValueParser::<usize>::new().range(1..=512),
    )]
    concurrency: usize,
}

impl CopyArgs {
    pub fn options(&self) -> CopyOptions {
        CopyOptions {
            plan: self.plan.clone(),
            study: None,
            start_over: self.start_over,
            discard_writes: self.discard_writes,
            accept_late_batches: self.accept_late_batches,
            max_wcu: self.max_wcu,
            warm_wcu: self.warm_wcu,
            concurrency: self.concurrency,
        }
    }
}

#[derive(Debug, Args)]
pub struct ExportArgs {
    #[arg(long, ignore_case = true)]
    pub format: Format,

    /// With --format s3: make the files straight from this source, and use no target
    #[arg(value_hint = ValueHint::AnyPath)]
    pub source: Option<String>,

    /// With a source: follow this plan instead of making one
    #[arg(long, value_name = "FILE", requires = "source", value_hint = ValueHint::FilePath)]
    pub plan: Option<PathBuf>,

    /// With a server for a source: note its position, from which `follow` goes on after the load
    #[arg(long, requires = "source")]
    pub follow: bool,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Format {
    /// A mongodump folder, for mongorestore
    Dump,
    /// Shuffled DynamoDB JSON for AWS's managed loaders, and a script that runs them
    S3,
}

#[derive(Debug, Args)]
pub struct TemplateArgs {
    /// The plan whose tables to describe
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub plan: PathBuf,

    #[arg(long, ignore_case = true)]
    pub format: TemplateFormat,

    /// Make global tables in two Regions, and the epoch table with a third as its witness
    #[arg(long, value_name = "A,B[,WITNESS]")]
    pub regions: Option<dynaport_template::Regions>,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum TemplateFormat {
    /// A template in JSON
    Cloudformation,
    /// A module of one file
    Terraform,
    /// A least-privilege policy for every command
    Iam,
    /// One for gateways and the application alone
    IamServing,
}

impl From<TemplateFormat> for dynaport_template::Format {
    fn from(format: TemplateFormat) -> Self {
        match format {
            TemplateFormat::Cloudformation => Self::CloudFormation,
            TemplateFormat::Terraform => Self::Terraform,
            TemplateFormat::Iam => Self::Iam,
            TemplateFormat::IamServing => Self::IamServing,
        }
    }
}

#[derive(Debug, Args)]
pub struct LocalArgs {
    /// The database file; without one, everything is in memory
    #[arg(value_hint = ValueHint::FilePath)]
    pub path: Option<PathBuf>,

    /// The address and port; port 0 takes any that is free
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8000", value_parser = socket_address)]
    pub listen: SocketAddr,

    /// Misbehave on a share of writes, as in throttle=0.05,unprocessed=0.05,error=0.03,lost=0.02,held=0.01,hold=2s,seed=7
    #[arg(long, value_name = "SPEC")]
    pub faults: Option<Faults>,

    /// Throttle as DynamoDB's partitions do: today (adaptive capacity, splits) or classic (even shares)
    #[arg(long, value_name = "MODEL")]
    pub partitions: Option<Model>,

    /// Give every table and global index at least this many partitions, as if it held 10 GB for each
    #[arg(long, value_name = "N", requires = "partitions", value_parser = at_least_one())]
    #[arg(default_value_t = Conditions::default().partitions)]
    pub min_partitions: u64,

    /// Read units a second for each on-demand table and global index
    #[arg(long, value_name = "UNITS", requires = "partitions", value_parser = at_least_one())]
    #[arg(default_value_t = Conditions::default().read_capacity)]
    pub read_capacity: u64,

    /// Write units a second for each on-demand table and global index
    #[arg(long, value_name = "UNITS", requires = "partitions", value_parser = at_least_one())]
    #[arg(default_value_t = Conditions::default().write_capacity)]
    pub write_capacity: u64,

    /// How long unused capacity keeps
    #[arg(long, value_name = "TIME", requires = "partitions", value_parser = duration, default_value = "300s")]
    pub burst: Duration,

    /// Make every request wait, as in 4ms
    #[arg(long, value_name = "TIME", value_parser = duration)]
    pub latency: Option<Duration>,

    /// Show a write in global indexes only after this long, as in 1s
    #[arg(long, value_name = "TIME", value_parser = duration)]
    pub index_lag: Option<Duration>,

    /// Make each transaction take this long, as in 20ms: overlapping ones conflict, and reads see part of one
    #[arg(long, value_name = "TIME", value_parser = duration)]
    pub transaction_time: Option<Duration>,

    /// Make each new table take this long to become active, as in 8s
    #[arg(long, value_name = "TIME", value_parser = duration)]
    pub table_time: Option<Duration>,

    /// Keep an expired item for this long, as in 48h
    #[arg(long, value_name = "TIME", value_parser = duration)]
    pub ttl_delay: Option<Duration>,
}

impl LocalArgs {
    pub fn conditions(&self) -> Conditions {
        Conditions {
            model: self.partitions,
            partitions: self.min_partitions,
            read_capacity: self.read_capacity,
            write_capacity: self.write_capacity,
            burst: self.burst,
            latency: self.latency.unwrap_or_default(),
            index_lag: self.index_lag.unwrap_or_default(),
            transaction_time: self.transaction_time.unwrap_or_default(),
            table_time: self.table_time.unwrap_or_default(),
            ttl_delay: self.ttl_delay.unwrap_or_default(),
            ..Conditions::default()
        }
    }
}

fn at_least_one() -> clap::builder::RangedU64ValueParser {
    clap::value_parser!(u64).range(1..)
}

pub fn duration(text: &str) -> Result<Duration, &'static str> {
    let signed = text.parse::<jiff::SignedDuration>();
    signed
        .and_then(Duration::try_from)
        .map_err(|_| "write a length of time with its unit, such as 4ms or 1.5s")
}

fn tag(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("write it as KEY=VALUE")?;
    let is_reserved = key.starts_with("aws:") || key.starts_with("dynaport:");
    let fits = (1..=128).contains(&key.chars().count()) && value.chars().count() <= 256;
    (fits && !is_reserved).then(|| (key.into(), value.into())).ok_or(
        "a key has up to 128 characters and begins with neither aws: nor dynaport:, and a value has up to 256",
    )
}

fn endpoint_url(text: &str) -> Result<String, &'static str> {
    matches!(Target::parse(text, "".as_ref()), Ok(Target::Endpoint(_)))
        .then(|| text.into())
        .ok_or("give an http(s) URL without credentials")
}

fn lease_length(text: &str) -> Result<Duration, &'static str> {
    let bounds = Duration::from_millis(100)..=Duration::from_secs(3600);
    Some(duration(text)?).filter(|length| bounds.contains(length)).ok_or("a lease lasts from 100ms to 1h")
}

pub fn socket_address(text: &str) -> std::io::Result<SocketAddr> {
    std::net::ToSocketAddrs::to_socket_addrs(text)?
        .next()
        .ok_or_else(|| std::io::Error::other("it has no address"))
}
