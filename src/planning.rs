//! The arguments of `plan`, `rehearse` and `migrate` that concern the planner.

use std::path::PathBuf;

use clap::{Args, ValueHint};
use dynaport_planner::Settings;

use crate::args::SourceArg;

#[derive(Debug, Args)]
#[command(next_help_heading = "Planning")]
pub struct StudyArgs {
    /// How the application uses the data: a profile, a log, a URI or a .toml of queries; may be repeated
    #[arg(long = "workload", value_name = "FILE", value_hint = ValueHint::AnyPath)]
    workloads: Vec<String>,

    /// Plan for this many times the data and the traffic
    #[arg(long, value_name = "N", default_value_t = Settings::default().scale, value_parser = scale)]
    scale: f64,

    /// A .toml of prices that differ from the built-in list
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    prices: Option<PathBuf>,

    /// Name the busiest keys by their values, which are otherwise masked
    #[arg(long)]
    show_values: bool,

    /// Draw other random bursts in the simulation
    #[arg(long, value_name = "N", default_value_t = Settings::default().seed)]
    seed: u64,
}

#[derive(Debug, Args)]
pub struct PlanArgs {
    #[command(flatten)]
    pub from: SourceArg,

    /// Report on this plan instead of making one
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub plan: Option<PathBuf>,

    #[command(flatten)]
    pub study: StudyArgs,
}

#[derive(Debug, Args)]
pub struct RehearseArgs {
    #[command(flatten)]
    pub from: SourceArg,

    /// The plan to rehearse
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub plan: PathBuf,

    /// Another plan, to rehearse beside it
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub versus: Option<PathBuf>,

    #[command(flatten)]
    pub study: StudyArgs,
}

impl StudyArgs {
    pub fn settings(&self) -> Settings {
        Settings {
            workloads: self.workloads.clone(),
            scale: self.scale,
            prices: self.prices.clone(),
            shows_values: self.show_values,
            seed: self.seed,
        }
    }
}

fn scale(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|scale| (1e-6..=1e12).contains(scale)).ok_or("give a number from 1e-6 to 1e12")
}
