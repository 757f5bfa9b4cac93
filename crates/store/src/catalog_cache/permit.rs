//! The right to write under one definition, and the deadline that goes with it.
//!
//! A store does not acknowledge a new definition while a permit for the old one is out, and nobody acts on a
//! definition until every lease acknowledges it. That fails only if the store loses its lease. Its permits for
//! replaced definitions are then void: their writes are no longer sent, and those that have left are late.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use dynaport_catalog::{LATEST_LANDING, PendingScrub};
use dynaport_dynamo::{Admission, Deadline};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};

use super::{CatalogCache, CollectionMeta, LeaseState, lapsed};
use crate::Result;
use crate::error::in_doubt;

/// Unanswered writes under one definition are noted in the catalog at most this often.
const NOTE_EVERY: Duration = Duration::from_secs(60);

pub(crate) struct Permit {
    catalog_cache: CatalogCache,
    meta: Arc<CollectionMeta>,
    _counted: watch::Receiver<()>,
}

/// What a definition knows of its permits.
#[derive(Default)]
pub(crate) struct Permits {
    /// Each permit holds a receiver.
    pub(super) out: watch::Sender<()>,
    pub(super) are_void: AtomicBool,
    unanswered_noted_at: std::sync::Mutex<Option<Instant>>,
}

/// How a write stood to its permits.
pub(crate) enum Covered<T> {
    /// It ended before anybody acted on a later definition.
    InTime(T),
    /// It may have landed after that, so the entries of newer indexes may not agree with it.
    Late(T),
    /// Nothing was or will be applied. It can be made again under new permits.
    Withheld,
}

impl Permit {
    /// Call this with the `LeaseState` borrowed, so that no permit is given for a definition that is being retired.
    pub(super) fn new(catalog_cache: &CatalogCache, meta: Arc<CollectionMeta>) -> Self {
        Self { catalog_cache: catalog_cache.clone(), _counted: meta.permits.out.subscribe(), meta }
    }

    pub fn meta(&self) -> &Arc<CollectionMeta> {
        &self.meta
    }

    /// Runs a write under a permit for each collection that it changes. There must be at least one.
    ///
    /// While the lease has lapsed, nothing is sent. A mere overload lapses a lease too, so the write goes on
    /// once the store has a lease again, unless one of the definitions was replaced meanwhile.
    pub async fn cover<T>(
        permits: &[&Self],
        write: impl Future<Output = Result<T>>,
    ) -> Result<Covered<Result<T>>> {
        let catalog_cache = &permits[0].catalog_cache;
        let metas: Arc<[_]> = permits.iter().map(|permit| permit.meta.clone()).collect();
        let deadline = Deadline::new({
            let (lease_state, metas) = (catalog_cache.lease_state.clone(), metas.clone());
            // In this order: permits are made void before the lease is trusted again.
            move || match (lease_state.borrow().is_trusted(), any_is_void(&metas)) {
                (_, true) => Admission::Expired,
                (true, false) => Admission::Open,
                (false, false) => Admission::Paused,
            }
        });
        let mut unanswered = Unanswered { permits, deadline: &deadline, is_resolved: false };
        let outcome = tokio::select! {
            biased;
            outcome = deadline.within(write) => Some(outcome),
            () = catalog_cache.lasting_lapse() => None,
        };
        deadline.cancel();
        unanswered.is_resolved = matches!(outcome, Some(Ok(_)));
        let Some(outcome) = outcome else {
            return Err(if deadline.may_have_written() { in_doubt(&lapsed().message) } else { lapsed() });
        };
        if !deadline.may_have_written() {
            return Ok(if any_is_void(&metas) { Covered::Withheld } else { Covered::InTime(outcome) });
        }
        // Only a store with a lease can tell whether a definition changed while the write was on its way.
        if !catalog_cache.lease_state.borrow().is_trusted() {
            Box::pin(catalog_cache.look(LeaseState::is_trusted, |_| ()))
                .await
                .map_err(|lapse| in_doubt(&lapse.message))?;
        }
        Ok(if any_is_void(&metas) { Covered::Late(outcome) } else { Covered::InTime(outcome) })
    }
}

fn any_is_void(metas: &[Arc<CollectionMeta>]) -> bool {
    metas.iter().any(|meta| meta.permits.are_void.load(SeqCst))
}

impl CatalogCache {
    /// Completes when the lease has lapsed and does not come back. With two Regions any lapse will do, since a
    /// write must not begin in one and go on in the other.
    async fn lasting_lapse(&self) {
        loop {
            let trusted_until = self.lease_state.borrow().trusted_until;
            if Instant::now() < trusted_until {
                sleep_until(trusted_until).await;
            } else if self.dynamo.has_regions()
                || Box::pin(self.look(LeaseState::is_trusted, |_| ())).await.is_err()
            {
                return;
            }
        }
    }
}

/// A write can end while its request is still on its way: it timed out, or its client has gone. An index build
/// that began then could miss it. So the permits stay out for as long as such a request usually takes, and a
/// scrub is scheduled for the rest.
struct Unanswered<'a> {
    permits: &'a [&'a Permit],
    deadline: &'a Deadline,
    /// The writer has found out what became of the request, or has made sure that it can do nothing more.
    is_resolved: bool,
}

impl Drop for Unanswered<'_> {
    fn drop(&mut self) {
        self.deadline.cancel();
        if !self.is_resolved
            && self.deadline.has_unanswered_writes()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            for Permit { catalog_cache, meta, .. } in self.permits {
                runtime.spawn(Permit::new(catalog_cache, meta.clone()).outwait_request());
            }
        }
    }
}

impl Permit {
    async fn outwait_request(self) {
        let Self { catalog_cache, meta, .. } = &self;
        let (table, version) = (&meta.tables.main, meta.definition.version);
        let noted_at = || meta.permits.unanswered_noted_at.lock().expect("no holder panics");
        let is_due = {
            let mut noted_at = noted_at();
            let is_due = noted_at.is_none_or(|noted_at| noted_at.elapsed() >= NOTE_EVERY);
            *noted_at = if is_due { Some(Instant::now()) } else { *noted_at };
            is_due
        };
        let note = async {
            let scrub = PendingScrub {
                table: Some(table.to_string()),
                seconds: (LATEST_LANDING + NOTE_EVERY).as_secs(),
                ..PendingScrub::for_late_writes(version, catalog_cache.dynamo.clock())
            };
            let name = format!("unanswered/{table}/{version}");
            if is_due && let Err(error) = scrub.schedule(&catalog_cache.catalog, &name).await {
                tracing::warn!("no scrub of {table} could be scheduled after an unanswered write: {error}");
                *noted_at() = None;
            }
        };
        tokio::join!(note, sleep(catalog_cache.dynamo.lease_length() / 4));
    }
}
