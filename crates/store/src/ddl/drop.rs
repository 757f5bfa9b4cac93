//! Dropping and renaming collections.

use dynaport_catalog::{Amendment, Definition, Lifecycle, Origin, Phase};
use dynaport_mql::raw::{Builder, Doc, DocBuf};
use dynaport_mql::{Code, Namespace};
use futures::{StreamExt, TryStreamExt, stream};

use super::listing::uuid_of;
use super::{kinds, options, options_of, refuse, required};
use crate::catalog_cache::{Decision, Snapshot};
use crate::changes::definition_event;
use crate::{Result, Store};

const DROP_CONCURRENCY: usize = 8;

impl Store {
    /// Forgets a collection or a view. The tables are emptied, large ones in the background, and stay for when the
    /// collection is created again.
    ///
    /// Gives the number of indexes that it had, which for a view is none, or `None` if it did not exist.
    pub async fn drop(&self, namespace: &Namespace) -> Result<Option<usize>> {
        let decide = |snapshot: &Snapshot| {
            if snapshot.contents.views.contains_key(namespace) {
                return Ok(Decision {
                    amendments: vec![Amendment::View(namespace.clone(), None)],
                    reply: Some(0),
                });
            }
            let Some(found) = snapshot.existing(namespace) else { return Ok(Decision::unchanged(None)) };
            let dropped =
                self.0.catalog_cache.with_event(self.dropped(found)?, "drop", namespace, DocBuf::default());
            Ok(Decision::redefine(dropped, Some(kinds::index_count(&found.plan)?)))
        };
        let catalog_cache = &self.0.catalog_cache;
        catalog_cache.refresh().await?;
        // It would otherwise wait for the tables of an earlier drop.
        if catalog_cache
            .snapshot()
            .definition(namespace)
            .is_some_and(|found| *found.phase() == Phase::Dropping && found.events.is_empty())
        {
            return catalog_cache.settle(catalog_cache.snapshot().contents.version).await.map(|()| None);
        }
        catalog_cache.define(&[namespace], decide).await
    }

    /// Drops nothing unless it may drop everything.
    pub async fn drop_database(&self, database: &str) -> Result<()> {
        let catalog_cache = &self.0.catalog_cache;
        catalog_cache.refresh().await?;
        let snapshot = catalog_cache.snapshot();
        let mut selected = Vec::new();
        for namespace in snapshot.namespaces().filter(|namespace| namespace.database == database) {
            snapshot.existing(namespace).map(|found| self.dropped(found)).transpose()?;
            catalog_cache.require_write_owner(&snapshot, namespace)?;
            selected.push(namespace.clone());
        }
        let drop = |namespace| async move { self.drop(&namespace).await.map(drop) };
        let event = definition_event(
            "dropDatabase",
            &Namespace::without_collection(database),
            DocBuf::default(),
            self.host(),
        );
        let events = Vec::from_iter((!selected.is_empty()).then_some(event));
        stream::iter(selected).map(Ok).try_for_each_concurrent(DROP_CONCURRENCY, drop).await?;
        catalog_cache.log_alone(events, None).await
    }

    /// Renames a collection in one step. Its tables keep their names.
    pub async fn rename(&self, from: &Namespace, to: &Namespace, drop_target: bool) -> Result<()> {
        self.rename_expecting(from, to, drop_target, [None, None]).await
    }

    /// The same, but only if the two collections have these UUIDs.
    pub async fn rename_expecting(
        &self,
        from: &Namespace,
        to: &Namespace,
        drop_target: bool,
        uuids: [Option<[u8; 16]>; 2],
    ) -> Result<()> {
        options::check_name(to)?;
        let renamed = |mut definition: Definition, namespace: &Namespace| {
            definition.plan.namespace = namespace.clone();
            // A re-key follows the events of one name, so it has to verify again.
            definition.keying.step = None;
            let phase = definition.phase().clone();
            Definition { lifecycle: Lifecycle::serving(Origin::Created), ..definition }.with_phase(phase)
        };
        let decide = |snapshot: &Snapshot| {
            for (namespace, uuid) in [from, to].into_iter().zip(uuids) {
                if uuid.is_some() && uuid != snapshot.existing(namespace).map(uuid_of) {
                    return refuse(
                        Code(361),
                        format!("the UUID of {namespace} is not the one that was specified"),
                    );
                }
            }
            let is_series = |name| {
                options_of(snapshot, name)
                    .is_ok_and(|all| all.is_some_and(|all| all.get(kinds::TIMESERIES).is_some()))
            };
            let moved = renamed(required(snapshot, from)?.clone(), to).with_phase(Phase::Opening);
            let decision = Decision::redefine(self.with_rename_event(moved, from), ());
            // The tables that the new name had go to the old name, so none are left behind.
            match snapshot.definition(to) {
                _ if from == to => refuse(Code::IllegalOperation, "Can't rename a collection to itself"),
                _ if snapshot.contents.views.contains_key(to) => {
                    refuse(Code::NamespaceExists, format!("a view already exists with that name: {to}"))
                }
                Some(target) if !target.exists() => Ok(decision.and(renamed(target.clone(), from))),
                Some(target) if drop_target && !is_series(to) => {
                    Ok(decision.and(renamed(self.dropped(target)?, from)))
                }
                Some(_) => refuse(Code::NamespaceExists, "target namespace exists"),
                None => Ok(decision.without(from)),
            }
        };
        self.0.catalog_cache.define(&[from, to], decide).await
    }

    /// For a definition that has just been given its name.
    pub(super) fn with_rename_event(&self, definition: Definition, from: &Namespace) -> Definition {
        let description = Builder::new().with("to", &*definition.plan.namespace.to_string()).finish();
        self.0.catalog_cache.with_event(definition, "rename", from, description)
    }

    pub(super) fn dropped(&self, definition: &Definition) -> Result<Definition> {
        if !self.0.settings.allow_drop {
            let namespace = &definition.plan.namespace;
            let message =
                format!("not authorized to drop {namespace}; {}", dynaport_dynamo::Remedy::AllowDrop);
            return refuse(Code::Unauthorized, message);
        }
        emptied(definition)
    }
}

/// The definition that has a collection's tables emptied, and keeps only their design.
pub(super) fn emptied(definition: &Definition) -> Result<Definition> {
    let dropped = definition.drop_indexes(|_| true)?.with_options(Doc::EMPTY).with_phase(Phase::Dropping);
    let observed = dynaport_layout::Observed::of_empty(&dropped.plan);
    Ok(Definition { incarnation: dropped.incarnation + 1, observed, keying: Default::default(), ..dropped })
}
