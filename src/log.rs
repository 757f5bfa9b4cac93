//! The log on stderr: lines for people, or one JSON object on each line.

use clap::ValueEnum;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum LogFormat {
    /// Lines for people, and a progress bar on a terminal
    #[default]
    Text,
    /// One object on each line, with a timestamp, a level and a message
    Json,
}

pub fn start(format: LogFormat, is_verbose: bool) {
    let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    let lines = match format {
        LogFormat::Text => lines.boxed(),
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    // Only our own events: the SDK's and the driver's can quote requests, and so credentials.
    let ours = Targets::new().with_target("dynaport", if is_verbose { Level::DEBUG } else { Level::INFO });
    tracing_subscriber::registry().with(lines.with_filter(ours)).init();
}
