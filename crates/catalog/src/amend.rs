//! The one way to change a definition: in a transaction that raises the catalog's version by compare-and-swap.
//!
//! A change is decided on definitions that were read after the version. If the version is still the same when the
//! change arrives, so are they. The version never recurs, so a request that was long on its way is refused if
//! anything has been defined since.

use std::time::Duration;

use dynaport_dynamo::{Action, Outcome};
use dynaport_layout::plan::ViewPlan;
use dynaport_layout::{Attribute, Expression, Observed, WireItem};
use dynaport_mql::Namespace;
use futures::future::try_join_all;

use crate::contents::{NUMBER, changes_of, version_key};
use crate::{Catalog, Contents, Definition, Error, Kind, Lifecycle, Watch, WatchScope, item};

/// So many of the largest items fit in one transaction.
pub(crate) const MAX_DEFINITIONS: usize = 8;

const FIRST_BACKOFF: Duration = Duration::from_millis(10);
const MAX_BACKOFF: Duration = Duration::from_secs(1);

/// A record to write, or with `None` to remove.
#[derive(Clone, Debug)]
pub enum Amendment {
    Collection(Namespace, Option<Box<Definition>>),
    View(Namespace, Option<ViewPlan>),
    Watch(WatchScope, Option<Watch>),
}

impl Catalog {
    /// Makes all of the amendments or none, and gives the contents that result.
    ///
    /// `None` if the catalog is no longer what `base` says: read it again, and decide again.
    pub async fn amend(
        &self,
        base: &Contents,
        amendments: Vec<Amendment>,
    ) -> Result<Option<Contents>, Error> {
        let mut next = Contents { version: base.version + 1, ..base.clone() };
        let mut writes = Vec::new();
        for amendment in amendments {
            match amendment {
                Amendment::Collection(namespace, mut definition) => {
                    let old = next.collections.remove(&namespace);
                    if let Some(definition) = &mut definition {
                        definition.version = next.version;
                        definition.incarnation =
                            if old.is_none() { next.version } else { definition.incarnation };
                        if !definition.can_count() {
                            definition.forget_counts();
                        }
                        let unchanged = old.filter(|old| {
                            old.observed == definition.observed && old.generation == definition.generation
                        });
                        definition.observed_at = unchanged.map_or(next.version, |old| old.observed_at);
                    }
                    let item = definition.as_ref().map(|definition| definition.to_item());
                    writes.push(self.replacement(Kind::Collection, &namespace, item));
                    next.collections.extend(definition.map(|definition| (namespace, *definition)));
                }
                Amendment::View(namespace, view) => {
                    next.views.remove(&namespace);
                    writes.push(self.replacement(
                        Kind::View,
                        &namespace,
                        view.as_ref().map(Contents::view_item),
                    ));
                    next.views.extend(view.map(|view| (namespace, view)));
                }
                Amendment::Watch(scope, watch) => {
                    let key = item::key(Kind::Watch.name(), scope.name());
                    let item = watch
                        .as_ref()
                        .map(|watch| item::wire_item(key, &[(item::VALUE, &item::to_json(watch))]));
                    writes.push(self.replacement(Kind::Watch, scope.name(), item));
                    next.watches.remove(&scope);
                    next.watches.extend(watch.map(|watch| (scope, watch)));
                }
            }
        }
        Ok(self.commit(base.version, writes).await?.then_some(next))
    }

    /// Replaces each of these collections' definitions with what `decide` makes of it, a few at a time. `None` is
    /// no record. It is asked again whenever another process changes the catalog first.
    ///
    /// Gateways see the change soon. To wait until they obey it, [`publish`](Self::publish).
    pub async fn redefine<'n, E: From<Error>>(
        &self,
        namespaces: impl IntoIterator<Item = &'n Namespace>,
        mut decide: impl FnMut(&Namespace, Option<Definition>) -> Result<Option<Definition>, E>,
    ) -> Result<(), E> {
        let namespaces = Vec::from_iter(namespaces);
        for namespaces in namespaces.chunks(MAX_DEFINITIONS) {
            let mut backoff = self.dynamo.random().backoff(FIRST_BACKOFF, MAX_BACKOFF);
            loop {
                let (base, mut amendments) = (self.some_contents(namespaces).await?, Vec::new());
                for &namespace in namespaces {
                    let before = base.collections.get(namespace);
                    let after = decide(namespace, before.cloned())?;
                    if after.as_ref() != before {
                        amendments.push(Amendment::Collection(namespace.clone(), after.map(Box::new)));
                    }
                }
                if amendments.is_empty() || self.amend(&base, amendments).await?.is_some() {
                    break;
                }
                backoff.wait().await;
            }
        }
        Ok(())
    }

    /// As [`redefine`](Self::redefine), for a step in the lifecycle of those of the collections that have a record.
    pub async fn transition<'n>(
        &self,
        namespaces: impl IntoIterator<Item = &'n Namespace>,
        mut step: impl FnMut(&mut Lifecycle),
    ) -> Result<(), Error> {
        self.redefine(namespaces, |_, mut definition| {
            definition.iter_mut().for_each(|definition| step(&mut definition.lifecycle));
            Ok(definition)
        })
        .await
    }

    /// Adds to what is known of a collection's documents. Says whether any of it was new to the catalog.
    pub async fn observe(&self, namespace: &Namespace, news: &Observed) -> Result<bool, Error> {
        let mut is_new = false;
        self.redefine([namespace], |_, found| {
            let mut next = found.clone();
            next.iter_mut().for_each(|definition| definition.observed.merge(news));
            is_new = next != found;
            Ok::<_, Error>(next)
        })
        .await?;
        Ok(is_new)
    }

    /// Gives up a collection's counts, and returns once no gateway reads them.
    pub async fn forget_counts(&self, namespace: &Namespace) -> Result<(), Error> {
        let mut had_counts = false;
        self.redefine([namespace], |_, mut found| {
            had_counts = found.as_ref().is_some_and(|found| found.generation.is_some());
            found.iter_mut().for_each(Definition::forget_counts);
            Ok::<_, Error>(found)
        })
        .await?;
        if had_counts { self.publish().await } else { Ok(()) }
    }

    /// As [`redefine`](Self::redefine), for one view.
    pub async fn redefine_view<E: From<Error>>(
        &self,
        namespace: &Namespace,
        mut decide: impl FnMut(Option<ViewPlan>) -> Result<Option<ViewPlan>, E>,
    ) -> Result<(), E> {
        let (kind, mut backoff) =
            (Kind::View.name(), self.dynamo.random().backoff(FIRST_BACKOFF, MAX_BACKOFF));
        loop {
            let base = Contents { version: self.committed_version().await?, ..Contents::default() };
            let before = self.item(&item::key(kind, namespace)).await?;
            let before: Option<ViewPlan> =
                before.map(|view| item::parse(&view, kind, item::VALUE)).transpose()?;
            let after = decide(before.clone())?;
            if after == before
                || self.amend(&base, vec![Amendment::View(namespace.clone(), after)]).await?.is_some()
            {
                return Ok(());
            }
            backoff.wait().await;
        }
    }

    /// Makes gateways read the catalog again. Returns once each has done so and finished the writes that it began
    /// before, or has lost its lease.
    pub async fn publish(&self) -> Result<(), Error> {
        self.leases().await_gateways(self.raise_version().await?, None).await
    }

    /// Makes gateways read the catalog again, and does not wait for them.
    pub async fn raise_version(&self) -> Result<u64, Error> {
        let version = self.committed_version().await?;
        // If this is refused, another process has raised it since it was read, which does as well.
        self.commit(version, Vec::new()).await.map(|_| version + 1)
    }

    /// Applies the writes and raises the version by one, if it is still this. Says whether it did.
    pub(crate) async fn commit(&self, version: u64, mut writes: Vec<Action>) -> Result<bool, Error> {
        let mut raise = Expression::default();
        let name = raise.name(NUMBER);
        let [before, after] =
            [version, version + 1].map(|number| raise.value(Attribute::Number(number.to_string())));
        raise.require(format!("{name} = {before}"));
        raise.set(&name, &after);
        let changed = Vec::from_iter(writes.iter().map(|write| (&write.key().partition, &write.key().sort)));
        raise.assign(&changes_of(version + 1), Attribute::Text(item::to_json(&changed)));
        writes.push(Action::update(&self.table, version_key(), raise.or_absent()));
        let is_applied = matches!(self.transact(writes).await?, Outcome::Applied(_));
        if is_applied {
            self.fleet.published.fetch_max(version + 1, std::sync::atomic::Ordering::Relaxed);
        }
        Ok(is_applied)
    }

    async fn some_contents(&self, namespaces: &[&Namespace]) -> Result<Contents, Error> {
        let version = self.committed_version().await?;
        let reads = Vec::from_iter(namespaces.iter().map(|namespace| self.definition(namespace)));
        let found = try_join_all(reads).await?.into_iter().flatten();
        let collections = found.map(|definition| (definition.plan.namespace.clone(), definition)).collect();
        Ok(Contents { version, collections, ..Contents::default() })
    }

    fn replacement(&self, kind: Kind, name: impl std::fmt::Display, item: Option<WireItem>) -> Action {
        match item {
            Some(item) => Action::put(&self.table, item, Expression::default()),
            None => Action::delete(&self.table, item::key(kind.name(), name), Expression::default()),
        }
    }
}
