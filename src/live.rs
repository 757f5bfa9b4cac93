//! The commands of a live migration.

use std::time::Duration;

use clap::Args;
use dynaport_mongo::{Cluster, LiveSource, Replica, Selection};
use dynaport_transfer::{self as transfer, Context, Error, FollowOptions};

use crate::args::{Common, duration};
use crate::monitor::MonitorArgs;
use crate::outcome::{Exit, Outcome};
use crate::serve::stop_signal;
use crate::summary::Summary;

#[derive(Debug, Args)]
pub struct FollowArgs {
    /// The mongodb:// or mongodb+srv:// URI that `migrate --follow` was given
    uri: String,

    /// After the cut-over: write the target's changes to MongoDB, as a way back
    #[arg(long)]
    reverse: bool,

    /// End once caught up
    #[arg(long)]
    once: bool,

    /// Follow from now on, and mend all that differs from before; for lost history, or an earlier copy
    #[arg(long)]
    resync: bool,

    /// Delete from the target a collection that the source drops or renames, rather than stop
    #[arg(long, conflicts_with = "reverse")]
    allow_drop: bool,

    #[command(flatten)]
    pub monitor: MonitorArgs,
}

#[derive(Debug, Args)]
pub struct CutoverArgs {
    /// The mongodb:// or mongodb+srv:// URI that `migrate --follow` was given
    uri: String,

    /// How long the source must go without a change
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = quiet_time)]
    quiet_for: Duration,

    /// Go on in spite of this blocker of the plan, whose query will then fail; may be repeated
    #[arg(long = "accept", value_name = "NAME")]
    accepted: Vec<String>,

    /// Go on although a batch of a stalled copy worker could still overwrite the application's writes
    #[arg(long)]
    accept_late_batches: bool,
}

pub async fn follow(
    args: &FollowArgs,
    common: &Common,
    context: &Context,
    summary: &Summary<'_>,
) -> Result<Outcome, Outcome> {
    let stop = signalled()?;
    let cluster = connect(&args.uri, common).await?;
    let FollowArgs { once, resync, allow_drop, .. } = *args;
    let options = FollowOptions { selection: Selection::new(&common.namespaces), resync, allow_drop, once };
    if args.reverse {
        let report = transfer::follow_back(context, cluster, &options, stop).await?;
        return Ok(Outcome::finished(report.is_clean(), &report, summary.reversal(&report)));
    }
    let report = transfer::follow(context, Replica::new(cluster), &options, stop).await?;
    Ok(Outcome::finished(report.is_clean(), &report, summary.follow(&report)))
}

pub async fn cutover(
    args: &CutoverArgs,
    common: &Common,
    context: &Context,
    summary: &Summary<'_>,
) -> Result<Outcome, Outcome> {
    if !common.namespaces.is_empty() {
        return Err(Outcome::failure(
            Exit::Usage,
            "a cut-over takes in all that is followed; leave out --ns",
        ));
    }
    transfer::accept_blockers(context, &args.accepted).await?;
    if args.accept_late_batches {
        transfer::accept_late_batches(context).await?;
    }
    let report =
        transfer::cutover(context, Replica::new(connect(&args.uri, common).await?), args.quiet_for).await?;
    Ok(Outcome::finished(true, &report, summary.cutover(&report)))
}

async fn connect(uri: &str, common: &Common) -> Result<Cluster, Error> {
    let cluster = Cluster::connect(uri).await?;
    common.max_reads.into_iter().for_each(|most| cluster.cap_reads(most));
    Ok(cluster)
}

fn quiet_time(text: &str) -> Result<Duration, &'static str> {
    Some(duration(text)?).filter(|time| time.as_secs() <= 3600).ok_or("at most 1h")
}

pub fn signalled() -> Result<impl Future<Output = ()>, Outcome> {
    stop_signal().map_err(|error| Outcome::failure(Exit::Failed, format!("cannot wait for signals: {error}")))
}
