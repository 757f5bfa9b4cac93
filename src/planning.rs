//! `plan`, and the arguments of `rehearse` and `migrate` that concern the planner.

use std::path::PathBuf;

use clap::{Args, ValueHint};
use dynaport_catalog::Catalog;
use dynaport_dynamo::{Dynamo, Target};
use dynaport_layout::plan::Plan;
use dynaport_mongo::Source;
use dynaport_planner::analysis::Comparison;
use dynaport_planner::{Settings, Waiver};
use dynaport_store::Store;
use dynaport_transfer::{self as transfer, Error, Observer};

use crate::args::{Common, SourceArg};
use crate::outcome::{Exit, Outcome};
use crate::summary::Summary;

#[derive(Debug, Args)]
#[command(next_help_heading = "Planning")]
pub struct StudyArgs {
    /// How the application uses the data: a profile, a log, a URI or a .toml of queries; may be repeated
    #[arg(long = "workload", value_name = "FILE", value_hint = ValueHint::AnyPath)]
    workloads: Vec<String>,

    /// Guarantees that a cheaper design may go without, with commas between: `id`, that `_id` is unique
    #[arg(long = "waive", value_name = "LIST", value_delimiter = ',')]
    waivers: Vec<Waiver>,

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
    plan: Option<PathBuf>,

    /// Build the new indexes that the comparison with --target finds worth having, while gateways serve
    #[arg(long, requires = "workloads")]
    build_indexes: bool,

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

impl PlanArgs {
    /// The target is looked at only if it was named.
    pub async fn run(
        &self,
        source: &Source,
        common: &Common,
        target: &Target,
        observer: &dyn Observer,
        summary: &Summary<'_>,
    ) -> Result<Outcome, Outcome> {
        let is_compared = common.target.is_some() && !self.study.workloads.is_empty() && !target.is_absent();
        let dynamo = if is_compared { Some(common.connect(target).await?) } else { None };
        let today = match &dynamo {
            Some(dynamo) => in_use(dynamo, common).await?,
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
            transfer::plan(source, self.plan.as_deref(), today, &settings, &common.out, observer).await?;
        if let Some(dynamo) = dynamo.filter(|_| self.build_indexes) {
            observer.begin("Building indexes", None, 0);
            let built = build(dynamo, common, &report.assessment.comparisons).await;
            built.map_err(|error| Outcome::failure(Exit::Failed, error))?;
        }
        Ok(Outcome::finished(report.is_clean(), &report, summary.plan(&report, self.build_indexes)))
    }
}

async fn in_use(dynamo: &Dynamo, common: &Common) -> Result<Plan, Error> {
    match Catalog::open(dynamo, &common.prefix).await? {
        Some(catalog) => Ok(catalog.contents().await?.existing_plan()),
        None => Ok(Plan::default()),
    }
}

/// It joins the gateways as one of them, so any of those finishes a build that is interrupted.
async fn build(dynamo: Dynamo, common: &Common, comparisons: &[Comparison]) -> dynaport_store::Result<()> {
    let store = Store::open(dynamo, common.prefix.clone(), dynaport_store::Settings::default()).await?;
    let building = async {
        for Comparison { namespace, new_indexes, .. } in comparisons.iter().filter(|one| one.online.is_some())
        {
            store.collection(namespace.clone()).build_planned(new_indexes).await?;
        }
        Ok(())
    };
    let outcome = building.await;
    store.close().await;
    outcome
}

impl StudyArgs {
    pub fn settings(&self) -> Settings {
        Settings {
            workloads: self.workloads.clone(),
            scale: self.scale,
            prices: self.prices.clone(),
            shows_values: self.show_values,
            seed: self.seed,
            waivers: self.waivers.clone(),
        }
    }
}

fn scale(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|scale| (1e-6..=1e12).contains(scale)).ok_or("give a number from 1e-6 to 1e12")
}
