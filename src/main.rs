//! The `dynaport` command: arguments, progress and exit codes. The work is in `crates/`.

mod advice;
mod answers;
mod args;
mod commands;
mod doctor;
mod drain;
mod environment;
mod explain;
mod import;
mod live;
mod log;
mod monitor;
mod outcome;
mod planning;
mod progress;
mod regions;
mod rekey;
mod repair;
mod restore;
mod secrets;
mod serve;
mod status;
mod summary;

use std::process::ExitCode;
use std::sync::Arc;

use clap::{CommandFactory, FromArgMatches};

use args::Cli;
use log::LogFormat;
use outcome::Outcome;
use progress::Progress;

// A copy allocates on one thread and frees on another, which is the system allocator's slow case. A gateway
// gains from one that reuses the block freed last, which is still in the processor's cache.
#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

#[tokio::main]
async fn main() -> ExitCode {
    let mut command = environment::with_env_fallbacks(Cli::command());
    let variables = environment::variables_of(&command);
    let parsed = command.try_get_matches_from_mut(std::env::args_os());
    let parsed = parsed.and_then(|matches| secrets::refuse_misplaced(&command, &matches).map(|()| matches));
    let cli = match parsed.and_then(|matches| Cli::from_arg_matches(&matches)) {
        Ok(cli) => cli,
        Err(help) if !help.use_stderr() => help.exit(),
        Err(error) => {
            let as_json = std::env::args_os().any(|arg| arg == "--json")
                || variables.iter().any(|name| name == "DYNAPORT_JSON");
            return Outcome::from_usage(error, &variables).print(as_json, LogFormat::Text, &[]);
        }
    };
    log::start(cli.common.log, cli.common.verbose);

    let progress = Arc::new(Progress::new(cli.common.log));
    let outcome = commands::run(&cli, &progress).await.unwrap_or_else(|failure| failure);
    outcome.print(cli.common.json, cli.common.log, &progress.finish())
}
