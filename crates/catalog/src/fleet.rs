//! What keeps the catalog's load bounded, however many gateways there are.
//!
//! They all poll one item, the version's. In a large fleet that item also says how many they are, by which each paces
//! itself, and which version they have all acknowledged, so that only the publisher has to read their leases.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use dynaport_dynamo::Action;
use dynaport_layout::{Attribute, Expression, Item};
use futures::FutureExt;

use crate::contents::{NUMBER, version_key};
use crate::{Catalog, Error, item};

/// Up to so many gateways, nothing here applies.
const SMALL: u64 = 16;
/// How many times a second a large fleet does any one thing. A partition takes 3,000 reads and 1,000 writes.
const RATE: u32 = 500;

const GATEWAYS: &str = "gateways";
const SETTLED: &str = "settled";

/// As the version's item last had them.
#[derive(Debug, Default)]
pub(crate) struct Fleet {
    size: AtomicU64,
    settled: AtomicU64,
    /// The last version that this process made.
    pub published: AtomicU64,
}

impl Fleet {
    pub fn learn(&self, version_item: &Item) {
        self.size.store(item::number(version_item, GATEWAYS), Relaxed);
        self.settled.fetch_max(item::number(version_item, SETTLED), Relaxed);
    }

    pub fn has_settled(&self, version: u64) -> bool {
        version <= self.settled.load(Relaxed)
    }
}

impl Catalog {
    pub fn has_large_fleet(&self) -> bool {
        self.fleet.size.load(Relaxed) > SMALL
    }

    /// The pause between two requests that every gateway makes. Zero in a small fleet.
    pub fn fleet_pause(&self) -> Duration {
        let size = if self.has_large_fleet() { self.fleet.size.load(Relaxed) } else { 0 };
        Duration::from_secs(size) / RATE
    }

    /// Whether this gateway should do what any one of them must. It is true for a few of a large fleet.
    pub fn is_volunteer(&self) -> bool {
        !self.has_large_fleet()
            || self.dynamo.random().u64() % self.fleet.size.load(Relaxed).max(1) < SMALL / 4
    }

    /// Tells the fleet what a reading of all its leases has shown, if that is news.
    pub(crate) async fn announce_fleet(&self, size: u64, settled: u64) -> Result<(), Error> {
        let known = self.fleet.size.load(Relaxed);
        if size.max(known) <= SMALL || size.abs_diff(known) <= known / 8 && self.fleet.has_settled(settled) {
            return Ok(());
        }
        // A late request can only lower `settled`, which makes others read the leases again.
        let mut update = Expression::default();
        let (number, zero) = (update.name(NUMBER), update.value(Attribute::integer(0)));
        update.set(&number, &format!("if_not_exists({number}, {zero})"));
        update.assign(GATEWAYS, Attribute::integer(size));
        update.assign(SETTLED, Attribute::integer(settled.max(self.fleet.settled.load(Relaxed))));
        match self
            .dynamo
            .unmetered()
            .apply(&[Action::update(&self.table, version_key(), update)])
            .boxed()
            .await
        {
            Err(error) if !error.is_denied() => return Err(error.into()),
            _ => self.fleet.size.store(size, Relaxed),
        }
        self.fleet.settled.fetch_max(settled, Relaxed);
        Ok(())
    }
}
