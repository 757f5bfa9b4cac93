//! `--standby`, and `failover`.

use std::time::Duration;

use clap::{Args, ValueEnum};
use dynaport_dynamo::{Dynamo, StaleReads, Target};
use dynaport_transfer::{self as transfer, Context, Error, FailoverOptions};

use crate::args::{Common, duration};
use crate::monitor::Monitor;
use crate::outcome::{Exit, Outcome};
use crate::summary::Summary;

/// For the commands that serve an application.
#[derive(Debug, Args)]
pub struct StandbyArgs {
    /// The other Region of the global tables, as for --target. Only the active one of the two is written to
    #[arg(long, value_name = "TARGET")]
    standby: Option<String>,

    /// What becomes of reads while the active Region does not answer
    #[arg(long, default_value = "refuse", ignore_case = true)]
    stale_reads: StalePolicy,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum StalePolicy {
    /// Read from the other Region, which may lack the latest writes
    Serve,
    /// Fail, as writes do
    Refuse,
}

#[derive(Debug, Args)]
pub struct FailoverArgs {
    /// The other Region of the global tables, as for --target. The one that is not active becomes so
    #[arg(long, value_name = "TARGET")]
    standby: String,

    /// Switch away from a Region that is lost, without the writes that it had yet to replicate
    #[arg(long)]
    force: bool,

    /// Do not switch: check the active Region's index entries, and mend them
    #[arg(long, conflicts_with = "force")]
    repair: bool,

    /// Delete large documents that have arrived without all their parts
    #[arg(long, requires = "repair")]
    discard_incomplete: bool,

    /// How long a planned switch waits for replication before it gives up and resumes writes
    #[arg(long, value_name = "TIME", default_value = "15s", value_parser = duration)]
    wait: Duration,

    /// For tables too large to compare within --wait: with writes stopped, compare only the items that their streams name
    #[arg(long, conflicts_with_all = ["force", "repair"])]
    trust_streams: bool,

    /// Take writes while a long repair goes on, though reads may miss documents and unique values be taken twice
    #[arg(long, conflicts_with = "repair")]
    resume_unrepaired: bool,
}

impl StandbyArgs {
    pub async fn connect(
        &self,
        common: &Common,
        target: &Target,
        monitor: &Monitor,
    ) -> Result<Dynamo, Outcome> {
        let dynamo = monitor.metered(common.connect(target).await?);
        let policy = match self.stale_reads {
            StalePolicy::Serve => StaleReads::Serve,
            StalePolicy::Refuse => StaleReads::Refuse,
        };
        let Some(standby) = &self.standby else {
            return Ok(dynamo.heeding_epoch_with(&common.prefix, policy).await.map_err(Error::from)?);
        };
        let standby = connect_standby(standby, common).await?;
        Ok(dynamo.with_standby(standby, &common.prefix, policy).await.map_err(Error::from)?)
    }
}

impl FailoverArgs {
    pub async fn run(
        &self,
        common: &Common,
        context: &Context,
        summary: &Summary<'_>,
    ) -> Result<Outcome, Outcome> {
        let options = FailoverOptions {
            force: self.force,
            repair_only: self.repair,
            discard_incomplete: self.discard_incomplete,
            max_wait: self.wait,
            trust_streams: self.trust_streams,
            resume_unrepaired: self.resume_unrepaired,
        };
        let report =
            transfer::failover(context, &connect_standby(&self.standby, common).await?, &options).await?;
        Ok(Outcome::finished(report.is_clean(), &report, summary.failover(&report, &self.standby)))
    }
}

async fn connect_standby(standby: &str, common: &Common) -> Result<Dynamo, Outcome> {
    let invalid = |error| Outcome::failure(Exit::Usage, format!("--standby {error}"));
    Ok(common.connect(&common.parse_target(standby).map_err(invalid)?).await?)
}
