//! `rekey`.

use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgGroup, Args, ValueHint};
use dynaport_mongo::Selection;
use dynaport_transfer::{self as transfer, Context, Design, RekeyOptions};

use crate::args::duration;
use crate::outcome::Outcome;
use crate::planning::PlannerArgs;
use crate::summary::Summary;

/// With none of these it goes on with the re-keys that have been begun.
#[derive(Debug, Args)]
#[command(group(ArgGroup::new("action").args(["plan", "default_design", "finish", "abort"])))]
#[command(group(ArgGroup::new("design").args(["plan", "default_design"])))]
pub struct RekeyArgs {
    /// Move each collection whose key differs from this plan's; without it, go on with what has been begun
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    plan: Option<PathBuf>,

    /// Move them to the design for an unknown workload
    #[arg(long)]
    default_design: bool,

    /// Only give the cost, the documents that would not fit, and a rehearsal of both keys
    #[arg(long, requires = "design")]
    dry_run: bool,

    /// Delete the tables that the collections have left
    #[arg(long)]
    finish: bool,

    /// With --finish: go on even if something has written to those tables since the switch
    #[arg(long, requires = "finish")]
    discard_writes: bool,

    /// Return to the old tables with every write, before or after the switch, and delete the new ones
    #[arg(long)]
    abort: bool,

    /// The most write units for the copy in a second, for all workers together
    #[arg(long, value_name = "UNITS")]
    max_wcu: Option<NonZeroU32>,

    /// The most items to verify in a second, for all workers together
    #[arg(long, value_name = "N")]
    max_compared: Option<NonZeroU32>,

    /// Buy this much warm throughput, in write units a second, for each new table. AWS bills it
    #[arg(long, value_name = "UNITS")]
    warm_wcu: Option<NonZeroU32>,

    /// For how long an attempt at the switch may hold writes up
    #[arg(long, value_name = "TIME", default_value = "1.5s", value_parser = pause)]
    max_pause: Duration,

    #[command(flatten)]
    study: PlannerArgs,
}

impl RekeyArgs {
    pub async fn run(
        &self,
        context: &Context,
        selection: &Selection,
        summary: &Summary<'_>,
    ) -> Result<Outcome, Outcome> {
        let options = RekeyOptions {
            write_units: self.max_wcu,
            compared_items: self.max_compared,
            warm_write_units: self.warm_wcu,
            max_pause: self.max_pause,
            may_lack_stream: false,
        };
        let design = match &self.plan {
            Some(path) => Design::Plan(path),
            None if self.default_design => Design::Default,
            None => Design::Begun,
        };
        if self.dry_run {
            let trial =
                transfer::try_rekey(context, design, selection, options, &self.study.settings()).await?;
            Ok(Outcome::finished(trial.unfit.count == 0, &trial, summary.rekey_trial(&trial)))
        } else if self.finish || self.abort {
            let ended =
                transfer::end_rekey(context, selection, options, self.abort, self.discard_writes).await?;
            Ok(Outcome::finished(true, &ended, summary.rekey_end(&ended)))
        } else {
            let rekey = transfer::rekey(context, design, selection, options).await?;
            Ok(Outcome::finished(true, &rekey, summary.rekey(&rekey)))
        }
    }
}

fn pause(text: &str) -> Result<Duration, &'static str> {
    let bounds = Duration::from_millis(200)..=Duration::from_secs(60);
    Some(duration(text)?).filter(|pause| bounds.contains(pause)).ok_or("a pause lasts from 200ms to 60s")
}
