//! What one process knows of the Regions, and what it may therefore do.

use tokio::time::Instant;

use super::epoch::Epoch;
use crate::Remedy;

#[derive(Clone, Debug)]
pub(super) struct RegionView {
    /// The newest that has been read.
    pub epoch: Epoch,
    /// From the last reading that named an active Region.
    pub lease: Option<EpochLease>,
    pub names: Vec<String>,
    pub is_answering: Vec<bool>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct EpochLease {
    pub epoch: u64,
    pub region: usize,
    pub until: Instant,
}

/// Whether a write may begin, and whether a read sees every write.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum WritePermission {
    Given,
    /// A planned switch is worth waiting for.
    Soon,
    Refused,
}

impl RegionView {
    /// `asked_at` is when the request for the epoch was sent.
    pub fn learn(&mut self, epoch: Epoch, asked_at: Instant) {
        if epoch.number < self.epoch.number {
            return;
        }
        self.epoch = epoch;
        if let Some(region) = self.active().filter(|_| self.epoch.switch.is_none()) {
            let until = asked_at + self.epoch.usable_lease();
            let earlier = self.lease.filter(|lease| lease.region == region && lease.until > until);
            self.lease = Some(earlier.unwrap_or(EpochLease { epoch: self.epoch.number, region, until }));
        }
    }

    pub fn lease_on(&self, region: usize) -> Option<EpochLease> {
        self.lease.filter(|lease| lease.region == region && Instant::now() < lease.until)
    }

    /// The Region that requests go to.
    pub fn route(&self) -> usize {
        let preferred = self.active().into_iter().chain(0..self.names.len());
        preferred.clone().find(|&region| self.is_answering[region]).or(preferred.clone().next()).unwrap_or(0)
    }

    pub fn write_permission(&self) -> WritePermission {
        let route = self.route();
        match &self.epoch.switch {
            Some(switch) if !switch.is_forced => WritePermission::Soon,
            None if self.is_answering[route] && self.lease_on(route).is_some() => WritePermission::Given,
            _ => WritePermission::Refused,
        }
    }

    /// Why writes are not permitted.
    pub fn obstacle(&self) -> String {
        let active = &self.epoch.active;
        match (&self.epoch.switch, self.active()) {
            (Some(switch), _) => format!(
                "writing is being switched from {active} to {}; if no `dynaport failover` is running, run it again",
                switch.to
            ),
            (None, None) => {
                format!("the active Region is {active}, which was given as neither target nor standby")
            }
            (None, Some(region)) if !self.is_answering[region] => {
                format!("the active Region, {active}, does not answer; {}", Remedy::ForceFailover)
            }
            _ => "the epoch cannot be read, so another Region may have become the active one".into(),
        }
    }

    fn active(&self) -> Option<usize> {
        self.names.iter().position(|name| *name == self.epoch.active)
    }
}
