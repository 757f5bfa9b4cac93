//! One collection on its way back.

use std::cell::Cell;
use std::time::{Duration, SystemTime};

use dynaport_catalog::{Catalog, CatalogItem, DeclaredSchema, WayBack};
use dynaport_dynamo::{Clock, StreamReader};
use dynaport_layout::plan::CollectionPlan;
use dynaport_mongo::{Cluster, Collection};
use tokio::time::Instant;

use super::definitions::{add_constraints, declared_in, index_names, remove_constraints};
use super::reverse_applier::ReverseApplier;
use super::streams::is_followers;
use crate::follow::is_due;
use crate::planning::compile;
use crate::{Context, Error};

/// An idle position is saved too, or it would come to look older than the stream.
const IDLE_SAVE_INTERVAL: Duration = Duration::from_secs(60);

/// A unique index that MongoDB refused costs it a scan each time.
const INDEX_RETRY_INTERVAL: Duration = Duration::from_secs(10);

/// The lease of the process that carries changes back.
pub(super) const LEASE: &str = "reverse";

pub(super) struct ReverseCollection<'a> {
    pub reverse_applier: ReverseApplier<'a>,
    pub reader: StreamReader,
    replica: &'a Cluster,
    clock: &'a Clock,
    needs_sweep: bool,
    fingerprint: Option<String>,
    /// As the catalog has it.
    saved: CatalogItem<WayBack>,
    saved_at: Cell<Option<Instant>>,
    carried: DeclaredSchema,
    /// The target's definitions, until MongoDB has them all.
    wanted: Option<DeclaredSchema>,
    defined_at: Cell<Option<Instant>>,
}

impl<'a> ReverseCollection<'a> {
    pub fn open(
        context: &'a Context,
        replica: &'a Cluster,
        plan: &CollectionPlan,
        way_back: WayBack,
        saved: CatalogItem<WayBack>,
    ) -> Result<Self, Error> {
        Ok(Self {
            reverse_applier: ReverseApplier::new(context, replica, &compile(plan)?),
            clock: context.dynamo.clock(),
            reader: context.dynamo.read_stream(&context.tables(plan).main, way_back.position),
            replica,
            needs_sweep: way_back.needs_sweep,
            fingerprint: way_back.fingerprint,
            saved,
            saved_at: Cell::new(None),
            carried: way_back.declared.unwrap_or_else(|| declared_in(plan)),
            wanted: None,
            defined_at: Cell::new(None),
        })
    }

    /// MongoDB's indexes that the target does not have, and never had.
    pub fn foreign_indexes(&self, theirs: &Collection, plan: &CollectionPlan) -> Vec<String> {
        let ours = declared_in(plan);
        index_names(theirs)
            .filter(|name| !ours.indexes.contains_key(*name) && !self.carried.indexes.contains_key(*name))
            .map(String::from)
            .collect()
    }

    /// Takes note of the target's definitions, and removes from MongoDB what those no longer have.
    pub async fn redefine(&mut self, catalog: &Catalog, wanted: DeclaredSchema) -> Result<(), Error> {
        let before = self.carried.clone();
        remove_constraints(self.replica, self.reverse_applier.namespace(), &mut self.carried, &wanted)
            .await?;
        self.wanted = Some(wanted);
        self.defined_at.set(None);
        if self.carried == before { Ok(()) } else { self.save(catalog).await }
    }

    /// Gives MongoDB the definitions that it lacks. Names a unique index that it refuses, if there is one.
    pub async fn define(&mut self, catalog: &Catalog) -> Result<Option<String>, Error> {
        let Some(wanted) = &self.wanted else { return Ok(None) };
        let refused =
            add_constraints(self.replica, self.reverse_applier.namespace(), &mut self.carried, wanted)
                .await?;
        self.wanted.take_if(|_| refused.is_none());
        self.save(catalog).await.map(|()| refused)
    }

    /// Gives how many records it read.
    pub async fn step(&mut self, catalog: &Catalog, cut_over_at: SystemTime) -> Result<u64, Error> {
        let began = Some(self.clock.now() - Duration::from_secs(1));
        let mut records = self.reader.next().await?;
        // The sweep covers these, and a position among the oldest records would not outlast it.
        while self.needs_sweep && records.iter().any(|record| record.made_at < began) {
            records = self.reader.next().await?;
        }
        let (count, has_caught_up) =
            (records.len() as u64, records.iter().all(|record| record.made_at >= began));
        records.retain(|record| !is_followers(record, cut_over_at));
        let is_sweeping = !self.reverse_applier.apply_records(records).await? || self.needs_sweep;
        if is_sweeping {
            self.reverse_applier.sweep().await?;
            self.needs_sweep = false;
        }
        if is_due(&self.saved_at, IDLE_SAVE_INTERVAL) || is_sweeping || count > 0 {
            self.save(catalog).await?;
        }
        if has_caught_up && self.wanted.is_some() && is_due(&self.defined_at, INDEX_RETRY_INTERVAL) {
            self.define(catalog).await?;
        }
        Ok(count)
    }

    /// Fails if any other process has written the record since this one read it.
    async fn save(&mut self, catalog: &Catalog) -> Result<(), Error> {
        let (position, declared) = (self.reader.position().clone(), Some(self.carried.clone()));
        let way_back = WayBack {
            position,
            needs_sweep: self.needs_sweep,
            declared,
            fingerprint: self.fingerprint.clone(),
        };
        match catalog.swap(&mut self.saved, Some(way_back)).await? {
            true => Ok(()),
            false => Err(dynaport_catalog::Error::LeaseLost(LEASE.into()).into()),
        }
    }
}
