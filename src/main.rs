//! The `dynaport` command: arguments, progress and exit codes. The work is in `crates/`.

mod answers;
mod args;
mod commands;
mod drain;
mod explain;
mod live;
mod outcome;
mod planning;
mod progress;
mod regions;
mod serve;
mod summary;

use std::process::ExitCode;
use std::sync::Arc;

use clap::Parser;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use args::Cli;
use outcome::Outcome;
use progress::Progress;

// A copy allocates on one thread and frees on another, which is the system allocator's slow case.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[tokio::main]
async fn main() -> ExitCode {
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(help) if !help.use_stderr() => help.exit(),
        Err(error) => {
            return Outcome::from_usage(&error).print(std::env::args_os().any(|arg| arg == "--json"), &[]);
        }
    };

    // Only our own events: the SDK's and the driver's can quote requests, and so credentials.
    let level = if cli.common.verbose { Level::DEBUG } else { Level::WARN };
    let log = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    tracing_subscriber::registry()
        .with(log.with_filter(Targets::new().with_target("dynaport", level)))
        .init();

    let progress = Arc::new(Progress::default());
    let outcome = commands::run(&cli, &progress).await.unwrap_or_else(|failure| failure);
    outcome.print(cli.common.json, &progress.finish())
}
