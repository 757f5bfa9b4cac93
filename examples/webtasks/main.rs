//! The storage of a serverless platform: code, CRON jobs and module builds. It stores code and does not run it.
//!
//! `cargo run --release --example webtasks` starts it on the embedded DynamoDB. See docs/guides/services.md.

mod build;
mod cron;
mod http;
mod modules;
mod secrets;
#[cfg(test)]
mod tests;
mod webtasks;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use clap::Parser;
use dynaport_dynamo::{Dynamo, Target};
use dynaport_store::{Scans, Settings, Store};
use futures::FutureExt;
use futures::future::join_all;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

use cron::Cron;
use modules::Modules;
use secrets::Vault;
use webtasks::Webtasks;

type Failure = Box<dyn std::error::Error + Send + Sync>;

const DATABASE: &str = "platform";
const CRON_WORKERS: usize = 4;

#[derive(Parser)]
#[command(
    about = "The storage of a serverless platform. WEBTASKS_KEY holds the key for secrets, as 64 hex digits."
)]
struct Args {
    /// local[:PATH], aws[:REGION] or an endpoint's URL
    #[arg(long, default_value = "local")]
    target: String,
    #[arg(long, default_value = "127.0.0.1:8721")]
    listen: SocketAddr,
    /// Deployments share the tables, and see nothing of each other
    #[arg(long, default_value = "default")]
    deployment: String,
    /// A host that CRON jobs may call, besides loopback
    #[arg(long, value_name = "HOST")]
    allow_host: Vec<String>,
    /// Builds a module. It is given the environment, the name and the version
    #[arg(long, value_name = "PROGRAM")]
    build: Option<PathBuf>,
}

#[tokio::main]
async fn main() -> ExitCode {
    tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).init();
    match start(Args::parse()).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

async fn start(args: Args) -> Result<(), Failure> {
    let is_loopback = args.listen.ip().is_loopback();
    let vault = Vault::new(std::env::var("WEBTASKS_KEY").ok().as_deref(), is_loopback)?;
    if !is_loopback {
        tracing::warn!("there is no authentication: whoever can reach {} can read every secret", args.listen);
    }
    let listener = TcpListener::bind(args.listen)
        .await
        .map_err(|cause| format!("cannot listen on {}: {cause}", args.listen))?;
    let dynamo = Dynamo::connect(&Target::parse(&args.target, Path::new("dynaport-out/local.db"))?).await?;
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let stop = async move {
        tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
    };
    serve(&args, dynamo, vault, listener, stop).await
}

/// Serves and works until `stop`, and then finishes the requests and the jobs in hand.
async fn serve(
    args: &Args,
    dynamo: Dynamo,
    vault: Vault,
    listener: TcpListener,
    stop: impl Future<Output = ()> + Send + 'static,
) -> Result<(), Failure> {
    let store =
        Store::open(dynamo, Default::default(), Settings { scans: Scans::Deny, ..Settings::default() })
            .await?;
    let (vault, stop) = (Arc::new(vault), stop.shared());
    let (webtasks, cron, modules) = tokio::try_join!(
        Webtasks::open(&store, &args.deployment, vault.clone()),
        Cron::open(&store, &args.deployment, vault, &args.allow_host),
        Modules::open(&store, &args.deployment),
    )?;
    let routes = webtasks.routes().merge(cron.clone().routes()).merge(modules.clone().routes());
    let build = async |module| match &args.build {
        Some(program) => build::with_program(program, &module).await,
        None => build::check_version(&module),
    };

    println!("Listening on http://{}", listener.local_addr()?);
    let (served, ..) = tokio::join!(
        axum::serve(listener, routes).with_graceful_shutdown(stop.clone()).into_future(),
        join_all((0..CRON_WORKERS).map(|_| cron.work(stop.clone()))),
        modules.work(build, stop.clone()),
    );
    store.close().await;
    Ok(served?)
}
