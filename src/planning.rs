//! `plan`, and the arguments of `rehearse` and `migrate` that concern the planner.

use std::path::PathBuf;
use std::sync::Arc;

use clap::{Args, ValueHint};
use dynaport_dynamo::Target;
use dynaport_layout::plan::Plan;
use dynaport_mongo::Source;
use dynaport_planner::{Settings, Waiver};
use dynaport_transfer::{self as transfer, Observer};

use crate::args::{Common, SourceArg};
use crate::outcome::{Exit, Outcome};
use crate::summary::Summary;

#[derive(Debug, Args)]
#[command(next_help_heading = "Planning")]
pub struct PlannerArgs {
    /// How the application uses the data: a profile, a log, a URI or a .toml of queries; may be repeated
    #[arg(long = "workload", value_name = "FILE", value_hint = ValueHint::AnyPath)]
    workloads: Vec<String>,

    /// Guarantees that a cheaper design may go without, with commas between: `id`, that `_id` is unique, and
    /// `consistency`, that a read sees the latest write
    #[arg(long = "waive", value_name = "LIST", value_delimiter = ',')]
    waivers: Vec<Waiver>,

    /// Plan for this many times the data and the traffic
    #[arg(long, value_name = "N", default_value_t = Settings::default().scale, value_parser = scale)]
    scale: f64,

    /// A .toml of prices that differ from the built-in list
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    prices: Option<PathBuf>,

    /// Put a second Region on the bill
    #[arg(long)]
    two_regions: bool,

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
    plan: Option<PathBuf>,

    /// Build the new indexes that the comparison with --target finds worth having, while gateways serve
    #[arg(long, requires = "workloads")]
    build_indexes: bool,

    #[command(flatten)]
    pub study: PlannerArgs,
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
    pub study: PlannerArgs,
}

impl PlanArgs {
    /// The target is looked at only if it was named.
    pub async fn run(
        &self,
        source: &Source,
        common: &Common,
        target: &Target,
        observer: Arc<dyn Observer>,
        summary: &Summary<'_>,
    ) -> Result<Outcome, Outcome> {
        let is_compared = common.target.is_some() && !self.study.workloads.is_empty() && !target.is_absent();
        let context = if is_compared { Some(common.context(target, observer.clone()).await?) } else { None };
        let today = match &context {
            Some(context) => transfer::designs_in_use(context).await?,
            None => Plan::default(),
        };
        if self.build_indexes && today.collections.is_empty() {
            return Err(Outcome::failure(
                Exit::Usage,
                "--build-indexes needs a --target that holds collections",
            ));
        }
        let settings = self.study.settings();
        let report =
            dynaport_assess::plan(source, self.plan.as_deref(), today, &settings, &common.out, &*observer)
                .await?;
        if let Some(context) = context.filter(|_| self.build_indexes) {
            transfer::build_indexes(&context, &report.assessment.comparisons).await?;
        }
        Ok(Outcome::finished(report.is_clean(), &report, summary.plan(&report, self.build_indexes)))
    }
}

impl PlannerArgs {
    pub fn settings(&self) -> Settings {
        Settings {
            workloads: self.workloads.clone(),
            scale: self.scale,
            prices: self.prices.clone(),
            shows_values: self.show_values,
            seed: self.seed,
            has_standby: self.two_regions,
            waivers: self.waivers.clone(),
        }
    }
}

fn scale(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|scale| (1e-6..=1e12).contains(scale)).ok_or("give a number from 1e-6 to 1e12")
}
