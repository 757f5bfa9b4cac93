//! Follows collections, views and indexes as they are created, changed and dropped.
//!
//! As with documents, an event only names something, and the source's present listing says what it is to be.
//! Whatever that asks of the items, be it a new index's entries or a renamed collection's documents, is left
//! to the verification that the collection then needs.

use std::collections::BTreeSet;

use dynaport_assess::survey::live_fingerprint;
use dynaport_catalog::{Definition, Lifecycle};
use dynaport_layout::Table;
use dynaport_layout::plan::{CollectionPlan, Plan};
use dynaport_mongo::{Collection, CollectionKind, Selection};
use dynaport_mql::Namespace;
use dynaport_planner::{design, source_enforces};

use super::follower::Follower;
use super::moves;
use super::state::selection_of;
use crate::applier::Applier;
use crate::job::Job;
use crate::planning::compile;
use crate::state::new_copy;
use crate::{Advice, Error, copy, verify};

/// What the events of one batch say of a collection's definition.
#[derive(Default)]
pub(super) struct Redefinition {
    /// The plan is left as it is for every other index, since it may differ from the source on purpose.
    pub indexes: BTreeSet<String>,
    /// Whether its documents and indexes may have changed with no event for them.
    pub needs_resync: bool,
}

impl Follower<'_> {
    pub(super) async fn adapt_everything(&mut self) -> Result<(), Error> {
        let (replica, selection) = (&self.live.replica, selection_of(&self.state));
        let offered =
            replica.collections(&selection).await?.into_iter().map(|collection| collection.namespace);
        let views =
            self.catalog.contents().await?.views.into_keys().filter(|view| replica.offers(view, &selection));
        for namespace in BTreeSet::from_iter(offered.chain(views).chain(self.appliers.keys().cloned())) {
            self.adapt(&namespace, Redefinition { needs_resync: true, ..Redefinition::default() }).await?;
        }
        self.state.needs_resync = false;
        self.save().await
    }

    pub(super) async fn adapt(&mut self, namespace: &Namespace, change: Redefinition) -> Result<(), Error> {
        let found = self.live.replica.collections(&Selection::of([namespace.clone()])).await?.pop();
        let (view, collection) = match found {
            Some(view) if view.kind == CollectionKind::View => (design(&[&view], []).views.pop(), None),
            collection => (None, collection),
        };
        self.catalog.redefine_view(namespace, |_| Ok::<_, Error>(view.clone())).await?;
        match collection {
            Some(collection) if self.appliers.contains_key(namespace) => {
                self.redefine(&collection, change).await?
            }
            Some(collection) => self.add(&collection, change).await?,
            None => self.remove(namespace).await?,
        }
        Ok(self.catalog.publish().await?)
    }

    /// Takes back a collection's verification, and any that is under way.
    pub(super) async fn invalidate_verification(&mut self, namespace: &Namespace) -> Result<(), Error> {
        verify::abandon(&self.catalog, namespace).await?;
        self.needs_verification = true;
        Ok(self.catalog.transition([namespace], forget_verification).await?)
    }

    /// Deletes the tables and the record of a collection in [`Lifecycle::Deleting`].
    pub(super) async fn finish_deleting(&self, plan: &CollectionPlan) -> Result<(), Error> {
        // Gateways end their cursors on it before its tables go.
        self.catalog.publish().await?;
        copy::erase(self.live.context, &self.catalog, plan).await?;
        let is_kept = |found: &Definition| found.lifecycle != Lifecycle::Deleting;
        self.catalog.redefine([&plan.namespace], |_, found| Ok(found.filter(is_kept))).await
    }

    /// Its tables come before its record, as a gateway's do, so it is never seen unfinished.
    async fn add(&mut self, collection: &Collection, change: Redefinition) -> Result<(), Error> {
        let (context, catalog, namespace) = (self.live.context, &self.catalog.clone(), &collection.namespace);
        let is_taken = || unfollowable(namespace, "the target has a collection of that name from elsewhere");
        let definitions = catalog.definitions().await?;
        if definitions.contains_key(namespace) {
            return Err(is_taken());
        }
        let plan =
            only_plan(design(&[collection], definitions.values().map(|other| other.plan.table.as_str())));
        let table = compile(&plan)?.with_id_map();
        require_followable(&table, collection)?;
        let source = self.live.replica.source(&Selection::of([namespace.clone()])).await?;
        let job = Job::live(&source, vec![table.clone()]);
        // It has been dropped again.
        let Some(surveyed) = job.collections.first() else { return Ok(()) };
        copy::create_empty_tables(context, surveyed).await?;
        let copy = new_copy(&job, surveyed, context.dynamo.random());
        let definition = Definition::new(plan, Lifecycle::Following { copy, building: None });
        catalog
            .redefine([namespace], |_, found| found.map_or(Ok(Some(definition.clone())), |_| Err(is_taken())))
            .await?;

        context
            .observer
            .warn(&format!("{namespace} is new in the source; it is followed too, keyed by `_id`"));
        self.appliers.insert(namespace.clone(), Applier::new(context, catalog, table));
        self.redefine(collection, Redefinition { needs_resync: true, ..change }).await
    }

    async fn redefine(&mut self, collection: &Collection, change: Redefinition) -> Result<(), Error> {
        let (context, catalog, namespace) = (self.live.context, &self.catalog.clone(), &collection.namespace);
        if let Some(uuid) = &collection.uuid {
            moves::adopt(catalog, &self.live.replica, &self.state, namespace, uuid).await?;
        }
        let may_replace = self.live.allow_drop || self.state.needs_resync;
        let decide = |found: Option<Definition>| {
            redefined(
                found.ok_or_else(|| Error::NotCopied(namespace.clone()))?,
                collection,
                &change,
                may_replace,
            )
        };
        // A verification that is under way is abandoned first, or a crash could let it vouch for the new definition.
        let (next, needs_verification) = decide(catalog.definition(namespace).await?)?;
        if needs_verification {
            verify::abandon(catalog, namespace).await?;
            self.needs_verification = true;
        }
        catalog.redefine([namespace], |_, found| decide(found).map(|(next, _)| Some(next))).await?;

        let plan = next.write_plan().unwrap_or(next.plan);
        if plan != *self.appliers[namespace].table.plan() {
            context.observer.warn(&format!(
                "{namespace}: its indexes or options changed in the source, and the plan now has them"
            ));
            self.appliers
                .insert(namespace.clone(), Applier::new(context, catalog, compile(&plan)?.with_id_map()));
        }
        Ok(())
    }

    async fn remove(&mut self, namespace: &Namespace) -> Result<(), Error> {
        let context = self.live.context;
        let Some(plan) = self.appliers.get(namespace).map(|applier| applier.table.plan().clone()) else {
            return Ok(());
        };
        if !self.live.allow_drop {
            return Err(Error::Dropped(namespace.clone()));
        }
        for table in context.tables(&plan).both() {
            context.dynamo.tables().require_deletable(table).await?;
        }
        self.appliers.remove(namespace);
        self.state.unstorable.retain(|document| document.namespace != *namespace);
        self.save().await?;
        self.catalog.transition([namespace], Lifecycle::delete).await?;
        self.finish_deleting(&plan).await?;
        context.observer.warn(&format!("{namespace} is gone from the source, and its tables were deleted"));
        Ok(())
    }
}

/// The definition that follows the source's collection, and whether its items then need a verification.
fn redefined(
    current: Definition,
    collection: &Collection,
    change: &Redefinition,
    may_replace: bool,
) -> Result<(Definition, bool), Error> {
    let (namespace, fingerprint) = (&collection.namespace, live_fingerprint(collection));
    let is_replaced = current.lifecycle.copy().is_some_and(|copy| copy.fingerprint != fingerprint);
    if is_replaced && !may_replace {
        return Err(Error::Dropped(namespace.clone()));
    }
    let (before, declared) =
        (current.write_plan().unwrap_or(current.plan.clone()), only_plan(design(&[collection], [])));
    let (mut names, needs_resync) = (change.indexes.clone(), is_replaced || change.needs_resync);
    if needs_resync {
        let named = |plan: &CollectionPlan| {
            BTreeSet::from_iter(plan.declared_indexes().map(|index| index.name.clone()))
        };
        let (planned, declared) = (named(&before), named(&declared));
        names.extend(if is_replaced { &planned | &declared } else { &planned ^ &declared });
    }

    let plan = CollectionPlan { options: declared.options.clone(), ..before.clone() };
    let mut next = Definition { plan, ..current.clone() };
    for name in &names {
        let index = declared.indexes.iter().find(|index| index.name == *name).map(|index| &index.definition);
        let is_built_on =
            || unfollowable(namespace, &format!("its table is built on index `{name}`, which has changed"));
        next = next.reconcile_index(name, index).map_err(|_| is_built_on())?;
        // The table would go on enforcing it, and the source does not.
        if next
            .plan
            .indexes
            .iter()
            .any(|kept| kept.name == *name && kept.proposed && kept.definition.is_unique())
        {
            return Err(is_built_on());
        }
    }
    let (old, table) = (compile(&before)?, compile(&next.plan)?.with_id_map());
    if (table.key(), table.collation()) != (old.key(), old.collation()) {
        return Err(unfollowable(
            namespace,
            "its table's key rests on an index or a collation that has changed",
        ));
    }
    require_followable(&table, collection)?;

    // While a unique index was away, one document may have displaced another that never changed.
    let may_have_lapsed =
        before.indexes.iter().any(|index| names.contains(&index.name) && index.definition.is_unique());
    let needs_verification = needs_resync || may_have_lapsed || next.plan.indexes != before.indexes;
    if needs_verification {
        forget_verification(&mut next.lifecycle);
    }
    if let Some(copy) = next.lifecycle.copy_mut().filter(|_| is_replaced) {
        copy.fingerprint = fingerprint;
        next.incarnation += 1;
    }
    Ok((next.start_building(&current.plan.indexes), needs_verification))
}

fn forget_verification(lifecycle: &mut Lifecycle) {
    lifecycle.copy_mut().into_iter().for_each(|copy| copy.verification = None);
}

/// A document displaces any other that has its key, which is right only if the source could not hold both.
pub(super) fn require_followable(table: &Table, collection: &Collection) -> Result<(), Error> {
    let unfollowable = |problem| Error::Unfollowable { namespace: collection.namespace.clone(), problem };
    if let Some(blocker) = table.plan().unenforced_blocker() {
        Err(unfollowable(format!("{blocker}; remove the option in MongoDB, and follow again")))
    } else if collection.kind == CollectionKind::TimeSeries {
        Err(unfollowable("a time series has no change stream".into()).advise(Advice::Deselect))
    } else if !source_enforces(table, collection) {
        let problem =
            "the plan has a unique index or a collation that MongoDB does not enforce; make the two agree";
        Err(unfollowable(problem.into()))
    } else {
        Ok(())
    }
}

fn unfollowable(namespace: &Namespace, problem: &str) -> Error {
    Error::Unfollowable { namespace: namespace.clone(), problem: problem.into() }
        .advise(Advice::RestartFollowing)
}

fn only_plan(mut plan: Plan) -> CollectionPlan {
    plan.collections.pop().expect("a collection that is no view gets a table")
}
