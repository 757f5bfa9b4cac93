//! `dynaport drain`: from the write buffer into DynamoDB.

use std::sync::Arc;

use clap::Args;
use clap::builder::RangedU64ValueParser;
use dynaport_buffer::{Depth, Drain, DrainTotals, Error, Redis};
use dynaport_dynamo::Target;
use dynaport_mongo::Selection;
use dynaport_store::{Namespace, Settings, Store};
use dynaport_transfer::Observer;
use serde::Serialize;

use crate::args::Common;
use crate::monitor::{DrainProbe, MonitorArgs};
use crate::outcome::{Exit, Outcome};
use crate::progress::Progress;
use crate::regions::StandbyArgs;
use crate::serve::stop_signal;

/// How many causes of dead letters are shown for each collection.
const CAUSES: u32 = 5;

#[derive(Debug, Args)]
pub struct DrainArgs {
    /// The Redis or Valkey that producers write to: redis://, rediss:// or unix://
    #[arg(long, value_name = "URL")]
    redis: String,

    /// Exit once the buffer is empty, or on a failure, instead of running until a signal
    #[arg(long)]
    until_empty: bool,

    /// First put the dead letters back, to be tried again
    #[arg(long)]
    revive: bool,

    /// Write with a plain PutItem, at a fraction of the cost; after a crash, a deleted document may come back
    #[arg(long)]
    no_receipts: bool,

    /// How many writes may be in flight for each collection
    #[arg(long, value_name = "N", default_value_t = Drain::DEFAULT_WINDOW)]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(1..=4096))]
    concurrency: usize,

    #[command(flatten)]
    regions: StandbyArgs,

    #[command(flatten)]
    monitor: MonitorArgs,
}

#[derive(Serialize)]
struct DrainReport {
    #[serde(flatten)]
    totals: DrainTotals,
    buffers: Vec<Remaining>,
}

/// What a buffer holds when the drain ends.
#[derive(Serialize)]
struct Remaining {
    namespace: Namespace,
    #[serde(flatten)]
    depth: Depth,
    causes: Vec<String>,
}

impl DrainArgs {
    pub async fn run(
        &self,
        common: &Common,
        target: &Target,
        progress: &Progress,
    ) -> Result<Outcome, Outcome> {
        let redis = Redis::new(&self.redis, &common.prefix)?;
        // This fails on a wrong address or password. Risky settings only get a warning: producers refuse such a
        // Redis, and draining is what saves the documents that it holds. A hosted Redis may not reveal its
        // settings.
        redis.backlogs().await?;
        redis.risks().await.unwrap_or_default().into_iter().for_each(|risk| progress.warn(risk));

        let monitor = self.monitor.start(progress).await?;
        let dynamo = self.regions.connect(common, target, &monitor).await?;
        let store =
            Store::open(dynamo, common.prefix.clone(), Settings::default()).await.map_err(Error::from)?;
        let selection = Selection::new(&common.namespaces);
        let drain = Drain::new(&redis, &store).with_window(self.concurrency);
        let drain = drain.only(move |namespace| selection.includes(namespace));
        let drain = if self.no_receipts { drain.without_receipts() } else { drain };
        let drain = Arc::new(if self.until_empty { drain.until_empty() } else { drain });
        monitor.watch(store.clone());
        monitor.watch(DrainProbe(drain.clone()));

        progress.note(&format!("Draining {} into {target}", redis.address()));
        let report = self.drive(&drain, progress).await;
        store.close().await;
        let report = report?;
        // A drain that is told to stop has done its job, whatever others have left in the buffer.
        let dead = if self.until_empty {
            report.buffers.iter().map(|left| left.depth.dead).sum()
        } else {
            report.totals.dead
        };
        Ok(Outcome::finished(dead == 0, &report, report.summary()))
    }

    async fn drive(&self, drain: &Drain, progress: &Progress) -> Result<DrainReport, Outcome> {
        let stop = stop_signal().map_err(|error| Outcome::failure(Exit::Failed, error))?;
        if self.revive {
            for backlog in drain.backlogs().await? {
                backlog.revive().await?;
            }
        }
        let show_progress = async {
            let (mut totals, mut shown) = (drain.tally(), 0);
            progress.begin("Draining", None, 0);
            while totals.changed().await.is_ok() {
                let written = totals.borrow().written;
                progress.advance(written - std::mem::replace(&mut shown, written));
            }
        };
        let stop = async {
            tokio::select! {
                () = stop => {}
                () = show_progress => {}
            }
        };
        let totals = drain.run(stop).await?;

        let mut buffers = Vec::new();
        for backlog in drain.backlogs().await? {
            let causes = backlog.dead_letters(CAUSES).await?.into_iter().map(|letter| letter.cause).collect();
            buffers.push(Remaining {
                namespace: backlog.namespace().clone(),
                depth: backlog.depth().await?,
                causes,
            });
        }
        Ok(DrainReport { totals, buffers })
    }
}

impl DrainReport {
    fn summary(&self) -> String {
        let DrainTotals { written, repeated, dead } = self.totals;
        let mut text = format!("Written: {written}. There already: {repeated}. New dead letters: {dead}.\n");
        for Remaining { namespace, depth, causes } in &self.buffers {
            text += &format!("  {namespace}: {} left to write, {} dead\n", depth.unwritten(), depth.dead);
            text.extend(causes.iter().map(|cause| format!("    {cause}\n")));
        }
        text
    }
}

impl From<Error> for Outcome {
    fn from(error: Error) -> Self {
        let is_usage = matches!(error, Error::InvalidUrl | Error::NoCollection(_));
        Self::failure(if is_usage { Exit::Usage } else { Exit::Failed }, error)
    }
}
