//! Switching the Region that takes writes.
//!
//! ```text
//! epoch n: A writes ──> n+1: nobody does ──> wait out the lease ──> n+2: B writes
//!                       planned: then wait until B has all that A had, or else reopen A
//!                       forced:  then repair what reached B in part
//! ```
//!
//! Each step is in the epoch, so the same command finishes a switch that was interrupted.

mod replication;

use std::pin::pin;
use std::time::Duration;

use dynaport_catalog::Catalog;
use dynaport_dynamo::{Dynamo, Epoch, EpochTable, Error as TargetError, RepairState, Switch};
use dynaport_mql::Namespace;
use serde::Serialize;
use tokio::time::{Instant, sleep, timeout};

use crate::state::RangeProgress;
use crate::{Advice, Context, Error, Repair, RepairOptions, follow, repair, share};
use replication::Replication;

#[derive(Clone, Debug)]
pub struct FailoverOptions {
    /// Switch without the active Region, and without its latest writes.
    pub force: bool,
    /// Do not switch: only repair the active Region.
    pub repair_only: bool,
    /// Delete large documents whose parts never arrived.
    pub discard_incomplete: bool,
    /// How long a planned switch may hold writes up while replication catches up.
    pub max_wait: Duration,
    /// While writes are stopped, compare only what the streams name. They cannot prove that they have named all.
    pub trust_streams: bool,
    /// Take writes while a long repair goes on. Reads can then miss documents, and unique values be taken twice.
    pub resume_unrepaired: bool,
}

impl Default for FailoverOptions {
    fn default() -> Self {
        Self {
            force: false,
            repair_only: false,
            discard_incomplete: false,
            max_wait: Duration::from_secs(15),
            trust_streams: false,
            resume_unrepaired: false,
        }
    }
}

/// The result of `failover`.
#[derive(Clone, Debug, Serialize)]
pub struct Failover {
    pub epoch: Epoch,
    /// Unset if it only repaired.
    pub switched: Option<Switched>,
    pub repair: Option<Repair>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Switched {
    pub from: String,
    pub is_forced: bool,
    /// For how long this command kept both Regions closed to writes.
    pub paused_seconds: f64,
    /// Recent writes that were found to have reached both Regions.
    pub compared: u64,
    /// For a forced switch: the last sign of a gateway's life that arrived. Later writes may be lost.
    pub last_heard: Option<String>,
    /// For a forced switch: the collections that have no replica in the Region that is now active.
    pub missing: Vec<Namespace>,
}

struct FailoverRun<'a> {
    /// The Region that is active at the start, and the other.
    old: Context,
    new: Context,
    options: &'a FailoverOptions,
}

impl Failover {
    pub fn is_clean(&self) -> bool {
        self.repair.as_ref().is_none_or(|repair| repair.damage.count == 0)
            && self.switched.as_ref().is_none_or(|switched| switched.missing.is_empty())
    }
}

/// Makes whichever of the two Regions is not active the active one.
pub async fn failover(
    context: &Context,
    standby: &Dynamo,
    options: &FailoverOptions,
) -> Result<Failover, Error> {
    let epoch = context.dynamo.epoch_with(standby, &context.prefix).await?;
    Catalog::announce_epoch(&context.dynamo, &context.prefix).await?;
    let mut regions =
        [&context.dynamo, standby].map(|dynamo| Context { dynamo: dynamo.clone(), ..context.clone() });
    regions.sort_by_key(|region| region.dynamo.region() != epoch.active);
    let [old, new] = regions;
    if old.dynamo.region() != epoch.active {
        return Err(
            refusal(format!("the active Region is {}", epoch.active)).advise(Advice::NameActiveRegion)
        );
    }
    let run = FailoverRun { old, new, options };
    // Running a forced switch again must finish its repair, not undo it.
    let is_unfinished = epoch.switch.is_none() && epoch.aftermath == RepairState::Unrepaired;
    if options.repair_only || is_unfinished && is_reachable(&run.old, &epoch).await {
        return run.repair_only(epoch).await;
    }
    match &epoch.switch {
        Some(switch) if !is_reachable(&run.new, &epoch).await => {
            Err(run.abandon(&epoch, refusal(format!("{} does not answer", switch.to))).await)
        }
        switch if options.force || switch.as_ref().is_some_and(|switch| switch.is_forced) => {
            run.forced(epoch).await
        }
        _ => run.planned(epoch).await,
    }
}

impl FailoverRun<'_> {
    async fn planned(&self, epoch: Epoch) -> Result<Failover, Error> {
        if !is_reachable(&self.old, &epoch).await {
            let active = &epoch.active;
            return Err(refusal(format!("{active} does not answer")).advise(Advice::ForceSwitch));
        }
        if epoch.switch.is_none() {
            self.prepare_writers(&epoch).await?;
        }
        let needs_repair = epoch.aftermath != RepairState::None;
        let mut replication = Replication::between(&self.old, &self.new, needs_repair).await?;
        let FailoverOptions { max_wait, trust_streams, .. } = *self.options;
        if trust_streams {
            replication.compare_tables().await?;
        } else if epoch.switch.is_none() {
            // A trial, so that writes are not stopped for a comparison that cannot end in time.
            replication.compare_tables_within(max_wait).await?;
        }
        replication.catch_up().await?;

        let (began, closed) = (Instant::now(), self.close(epoch, false).await?);
        if let Err(error) = replication.finish(closed.number, max_wait, trust_streams).await {
            return Err(self.abandon(&closed, error).await);
        }
        let switched = Switched { compared: replication.compared, ..self.switched(false) };
        self.open(closed, switched, began, needs_repair.then_some(RepairState::None)).await
    }

    /// Makes sure that whoever writes heeds the epoch, even if it started before there was one.
    async fn prepare_writers(&self, epoch: &Epoch) -> Result<(), Error> {
        let catalog = self.old.catalog().await?;
        for leases in [share::leases::<RangeProgress>().as_str(), follow::TURN] {
            if share::has_holders(&self.old, &catalog, leases).await? {
                return Err(refusal("a copy or a follower is writing to this target; stop it first".into()));
            }
        }
        // Whoever created the epoch may have died before it told the gateways.
        if epoch.number == 1 {
            catalog.publish().await?;
        }
        Ok(())
    }

    async fn forced(&self, epoch: Epoch) -> Result<Failover, Error> {
        let catalog = self.new.catalog().await?;
        let mut missing = Vec::new();
        for plan in catalog.contents().await?.existing_plan().collections {
            if let Err(error) = self.new.require(&plan.namespace, &self.new.tables(&plan)).await {
                self.new.observer.warn(&format!("{} is not in the standby: {error}", plan.namespace));
                missing.push(plan.namespace);
            }
        }
        let (began, closed) = (Instant::now(), self.close(epoch, true).await?);
        let last_heard = catalog
            .leases()
            .last_gateway_renewal()
            .await?
            .and_then(|time| jiff::Timestamp::try_from(time).ok());
        let switched = Switched {
            last_heard: last_heard.map(|time| format!("{time:.0}")),
            missing,
            ..self.switched(true)
        };
        self.open(closed, switched, began, Some(RepairState::Unreconciled)).await
    }

    async fn repair_only(&self, epoch: Epoch) -> Result<Failover, Error> {
        if epoch.switch.is_some() {
            return Err(refusal("a switch is unfinished".into()).advise(Advice::FinishSwitch));
        }
        let may_change = epoch.aftermath != RepairState::None
            && !(self.options.repair_only && self.reconciles(&epoch).await?);
        let repair = self.repair(&self.old).await?;
        let aftermath = if may_change { RepairState::Unreconciled } else { RepairState::None };
        let epoch = match epoch.aftermath == aftermath {
            true => epoch,
            false => advance(&self.old, Epoch { aftermath, ..epoch.next() }).await?,
        };
        Ok(Failover { epoch, switched: None, repair: Some(repair) })
    }

    /// Whether the Region that was lost is back, and all that it held has arrived.
    async fn reconciles(&self, epoch: &Epoch) -> Result<bool, Error> {
        if !is_reachable(&self.new, epoch).await {
            return Ok(false);
        }
        let mut replication = Replication::between(&self.new, &self.old, false).await?;
        replication.compare_tables().await?;
        replication.catch_up().await?;
        replication.settle(self.options.max_wait).await.map(|()| true)
    }

    /// Returns once nobody writes. Even if it was closed before, there is no telling how long ago.
    async fn close(&self, epoch: Epoch, is_forced: bool) -> Result<Epoch, Error> {
        let switch = Some(Switch { to: self.new.dynamo.region(), is_forced });
        let closed = advance(&self.new, Epoch { switch, ..epoch.next() }).await?;
        self.new.observer.begin("Waiting for the gateways' leases to run out", None, 0);
        sleep(closed.lease()).await;
        Ok(closed)
    }

    /// With `repaired`, what will be left after a repair. Writes resume when that has ended.
    async fn open(
        &self,
        closed: Epoch,
        mut switched: Switched,
        began: Instant,
        repaired: Option<RepairState>,
    ) -> Result<Failover, Error> {
        let mut open = async |aftermath| {
            let opened = Epoch { active: self.new.dynamo.region(), switch: None, aftermath, ..closed.next() };
            let opened = advance(&self.new, opened).await;
            switched.paused_seconds = began.elapsed().as_secs_f64();
            opened
        };
        let Some(aftermath) = repaired else {
            return Ok(Failover {
                epoch: open(RepairState::None).await?,
                switched: Some(switched),
                repair: None,
            });
        };
        let mut repair = pin!(self.repair(&self.new));
        if !self.options.resume_unrepaired {
            let unfinished = |cause| {
                refusal(format!("no Region takes writes; run this again to finish the repair: {cause}"))
            };
            let repair = repair.await.map_err(unfinished)?;
            return Ok(Failover {
                epoch: open(aftermath).await?,
                switched: Some(switched),
                repair: Some(repair),
            });
        }
        let (epoch, repair) = match timeout(closed.lease(), &mut repair).await {
            Ok(Ok(repair)) => (open(aftermath).await?, repair),
            Ok(Err(error)) => return open(RepairState::Unrepaired).await.and(Err(error)),
            Err(_) => {
                let (opened, repair) = tokio::join!(open(RepairState::Unrepaired), repair);
                let (opened, repair) = (opened?, repair?);
                (advance(&self.new, Epoch { aftermath, ..opened.next() }).await?, repair)
            }
        };
        Ok(Failover { epoch, switched: Some(switched), repair: Some(repair) })
    }

    /// Unpaced, since writes may be waiting, and from the beginning, since more may have arrived.
    async fn repair(&self, region: &Context) -> Result<Repair, Error> {
        let options = RepairOptions {
            discard_incomplete: self.options.discard_incomplete,
            awaits_replication: true,
            ..RepairOptions::default()
        };
        repair::run(region, None, options).await
    }

    /// Opens the old Region again, and words the reason.
    async fn abandon(&self, closed: &Epoch, cause: Error) -> Error {
        let active = &closed.active;
        let reopened = format!("nothing was switched, and {active} takes writes again");
        let is_reopened = advance(&self.old, Epoch { switch: None, ..closed.next() }).await.is_ok();
        match (is_reopened, cause) {
            (true, Error::Advised { error, advice }) => {
                refusal(format!("{reopened}: {error}")).advise(advice)
            }
            (true, cause) => refusal(format!("{reopened}: {cause}")),
            (false, cause) => {
                refusal(format!("no Region takes writes ({cause}), and {active} could not be opened again"))
                    .advise(Advice::RetryOrForce)
            }
        }
    }

    fn switched(&self, is_forced: bool) -> Switched {
        let from = self.old.dynamo.region();
        Switched { from, is_forced, paused_seconds: 0.0, compared: 0, last_heard: None, missing: Vec::new() }
    }
}

async fn advance(region: &Context, next: Epoch) -> Result<Epoch, Error> {
    match EpochTable::new(&region.dynamo, &region.prefix).advance(&next).await? {
        true => Ok(next),
        false => Err(refusal("another failover has changed the epoch meanwhile".into())),
    }
}

async fn is_reachable(region: &Context, epoch: &Epoch) -> bool {
    let table = EpochTable::new(&region.dynamo, &region.prefix);
    matches!(timeout(epoch.lease() / 2, table.read()).await, Ok(Ok(_)))
}

fn refusal(message: String) -> Error {
    TargetError::Regions(message).into()
}
