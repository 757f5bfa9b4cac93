//! `repair`.

use std::num::NonZeroU32;

use clap::Args;
use dynaport_mongo::Selection;
use dynaport_transfer::{self as transfer, Context, RepairOptions};

use crate::outcome::Outcome;
use crate::summary::Summary;

#[derive(Debug, Args)]
pub struct RepairArgs {
    /// Only report what would be changed, and exit with 3 if anything would
    #[arg(long)]
    dry_run: bool,

    /// The most read units to use in a second
    #[arg(long, value_name = "UNITS", default_value = "3000")]
    max_rcu: NonZeroU32,

    /// Delete large documents that lack some of their parts
    #[arg(long)]
    discard_incomplete: bool,
}

impl RepairArgs {
    pub async fn run(
        &self,
        context: &Context,
        selection: &Selection,
        summary: &Summary<'_>,
    ) -> Result<Outcome, Outcome> {
        let options = RepairOptions {
            dry_run: self.dry_run,
            discard_incomplete: self.discard_incomplete,
            awaits_replication: false,
            read_units: Some(self.max_rcu),
            // The two modes have separate checkpoints, so that a discarding repair does not skip what the other has
            // passed.
            job: Some(if self.discard_incomplete { "repair, discarding" } else { "repair" }.into()),
        };
        let repair = transfer::repair(context, selection, options).await?;
        Ok(Outcome::finished(repair.is_clean(), &repair, summary.repair(&repair)))
    }
}
