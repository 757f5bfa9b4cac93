//! Follows collections, views and indexes as they come, change and go.
//!
//! As with documents, an event only names something, and the source's present listing says what it is to be.
//! Whatever that asks of the items, be it a new index's entries or a renamed collection's documents, is left
//! to the verification that the collection then needs.

use std::collections::BTreeSet;

use dynaport_catalog::WriteOwner;
use dynaport_layout::plan::{CollectionPlan, IndexPlan, Plan, Storage, ViewPlan};
use dynaport_mongo::{Collection, CollectionKind, Selection};
use dynaport_mql::{Namespace, options};
use dynaport_planner::{design, source_enforces};

use super::follower::Follower;
use super::pending::{PendingPlan, layout, meaning};
use crate::applier::Applier;
use crate::job::Job;
use crate::planning::compile;
use crate::state::{CopyState, Stage};
use crate::survey::live_fingerprint;
use crate::{Error, copy, verify};

#[derive(Default)]
pub(super) struct Redefinition {
    /// The plan is left as it is for every other index, since it may differ from the source on purpose.
    pub indexes: BTreeSet<String>,
    /// Whether its documents and indexes may have changed with no event for them.
    pub is_unaccounted: bool,
}

impl Follower<'_> {
    pub(super) async fn adapt_everything(&mut self) -> Result<(), Error> {
        let (replica, selection) = (&self.live.replica, self.state.selection());
        let offered =
            replica.collections(&selection).await?.into_iter().map(|collection| collection.namespace);
        let views =
            self.catalog.all::<ViewPlan>().await?.into_keys().filter(|view| replica.offers(view, &selection));
        for namespace in BTreeSet::from_iter(offered.chain(views).chain(self.appliers.keys().cloned())) {
            self.adapt(&namespace, Redefinition { is_unaccounted: true, ..Redefinition::default() }).await?;
        }
        self.state.needs_resync = false;
        self.save().await
    }

    pub(super) async fn adapt(&mut self, namespace: &Namespace, change: Redefinition) -> Result<(), Error> {
        let catalog = &self.catalog.clone();
        let found = self.live.replica.collections(&Selection::of([namespace.clone()])).await?.pop();
        let (view, collection) = match found {
            Some(view) if view.kind == CollectionKind::View => (design(&[&view], []).views.pop(), None),
            collection => (None, collection),
        };
        match view {
            Some(view) => catalog.save([(namespace, &view)]).await?,
            None => catalog.remove::<ViewPlan>(namespace).await?,
        }
        match collection {
            Some(collection) if self.appliers.contains_key(namespace) => {
                self.redefine(&collection, change).await?
            }
            Some(collection) => self.add(&collection, change).await?,
            None => self.remove(namespace).await?,
        }
        Ok(catalog.publish().await?)
    }

    /// Takes back a collection's verification, and any that is under way.
    pub(super) async fn doubt(
        &mut self,
        namespace: &Namespace,
        edit: impl FnOnce(&mut CopyState),
    ) -> Result<(), Error> {
        let catalog = &self.catalog;
        verify::abandon(catalog, namespace).await?;
        let mut state =
            catalog.get::<CopyState>(namespace).await?.ok_or_else(|| Error::NotCopied(namespace.clone()))?;
        state.stage = Stage::Copied;
        edit(&mut state);
        self.is_redefined = true;
        Ok(catalog.save([(namespace, &state)]).await?)
    }

    async fn add(&mut self, collection: &Collection, change: Redefinition) -> Result<(), Error> {
        let (context, catalog, namespace) = (self.live.context, &self.catalog.clone(), &collection.namespace);
        let plans = catalog.all::<CollectionPlan>().await?;
        let plan = match plans.get(namespace) {
            // An earlier attempt got this far.
            Some(plan) if catalog.write_owner(namespace).await? == WriteOwner::Following => plan.clone(),
            Some(_) => {
                return Err(unfollowable(
                    namespace,
                    "the target has a collection of that name from elsewhere",
                ));
            }
            None => planned(design(&[collection], plans.values().map(|plan| plan.table.as_str()))),
        };
        let table = compile(&plan)?.with_id_map();
        require_followable(&table, collection)?;
        catalog.save([(namespace, &WriteOwner::Following)]).await?;
        let source = self.live.replica.source(&Selection::of([namespace.clone()])).await?;
        if source.collections().is_empty() {
            return self.remove(namespace).await;
        }
        copy::prepare_empty(context, &Job::live(&source, vec![table.clone()]), catalog).await?;
        context
            .observer
            .warn(&format!("{namespace} is new in the source; it is followed too, keyed by `_id`"));
        self.appliers.insert(namespace.clone(), Applier::new(context, catalog, table));
        self.redefine(collection, Redefinition { is_unaccounted: true, ..change }).await
    }

    async fn redefine(&mut self, collection: &Collection, change: Redefinition) -> Result<(), Error> {
        let (context, catalog, namespace) = (self.live.context, &self.catalog.clone(), &collection.namespace);
        let fingerprint = live_fingerprint(collection);
        let is_replaced =
            catalog.get::<CopyState>(namespace).await?.is_some_and(|copy| copy.fingerprint != fingerprint);
        if is_replaced && !self.live.allow_drop && !self.state.needs_resync {
            return Err(Error::Dropped(namespace.clone()));
        }
        let before = self.appliers[namespace].table.plan().clone();
        let (declared, is_unaccounted) =
            (planned(design(&[collection], [])), is_replaced || change.is_unaccounted);
        let mut names = change.indexes;
        if is_unaccounted {
            let named = |plan: &CollectionPlan| {
                BTreeSet::from_iter(
                    plan.indexes.iter().filter(|index| !index.proposed).map(|index| index.name.clone()),
                )
            };
            let (planned, declared) = (named(&before), named(&declared));
            names.extend(if is_replaced { &planned | &declared } else { &planned ^ &declared });
        }
        let mut plan = CollectionPlan { options: declared.options.clone(), ..before.clone() };
        for name in &names {
            set_index(&mut plan, name, declared.indexes.iter().find(|index| index.name == *name))?;
        }
        let table = compile(&plan)?.with_id_map();
        let old = &self.appliers[namespace].table;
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
        if is_unaccounted || may_have_lapsed || plan.indexes != before.indexes {
            self.doubt(namespace, |copy| copy.fingerprint = fingerprint).await?;
        }
        if plan != before {
            PendingPlan::adopt(catalog, &plan).await?;
            context.observer.warn(&format!(
                "{namespace}: its indexes or options changed in the source, and the plan now has them"
            ));
            self.appliers.insert(namespace.clone(), Applier::new(context, catalog, table));
        }
        Ok(())
    }

    async fn remove(&mut self, namespace: &Namespace) -> Result<(), Error> {
        let (context, catalog) = (self.live.context, &self.catalog.clone());
        if catalog.write_owner(namespace).await? != WriteOwner::Following {
            return Ok(());
        }
        if self.appliers.contains_key(namespace) && !self.live.allow_drop {
            return Err(Error::Dropped(namespace.clone()));
        }
        let plan = catalog.get::<CollectionPlan>(namespace).await?;
        for table in plan.iter().flat_map(|plan| context.tables(plan).both().map(Clone::clone)) {
            context.dynamo.require_deletable(&table).await?;
        }
        self.appliers.remove(namespace);
        self.state.unstorable.retain(|document| document.namespace != *namespace);
        copy::erase(context, catalog, namespace, plan.as_ref()).await?;
        context.observer.warn(&format!("{namespace} is gone from the source, and its tables were deleted"));
        Ok(catalog.remove::<WriteOwner>(namespace).await?)
    }
}

/// Gives the plan the index that the source now has under this name, or none.
fn set_index(plan: &mut CollectionPlan, name: &str, declared: Option<&IndexPlan>) -> Result<(), Error> {
    let Some(place) = plan.indexes.iter().position(|index| index.name == name) else {
        plan.indexes.extend(declared.cloned());
        return Ok(());
    };
    let index = &mut plan.indexes[place];
    // These change answers, and nothing that is stored.
    let flags = |index: &IndexPlan| {
        ["hidden", "prepareUnique"].map(|name| options::flag(index.definition.as_doc(), name))
    };
    let is_fixed = matches!(index.storage, Storage::Key | Storage::Lsi | Storage::Gsi);
    match declared {
        Some(declared) if layout(declared) == layout(index) => {
            let is_same = meaning(declared) == meaning(index) && flags(declared) == flags(index);
            if !is_same || meaning(index).is_none() {
                index.definition = declared.definition.clone();
            }
            index.proposed = false;
        }
        Some(declared) if !is_fixed => *index = declared.clone(),
        None if !is_fixed => drop(plan.indexes.remove(place)),
        None if meaning(index).is_some_and(|spec| !spec.unique && spec.expire_after_seconds.is_none()) => {
            index.proposed = true
        }
        _ => {
            return Err(unfollowable(
                &plan.namespace,
                &format!("its table is built on index `{name}`, which has changed"),
            ));
        }
    }
    Ok(())
}

/// A document displaces any other that has its key, which is right only if the source could not hold both.
pub(super) fn require_followable(
    table: &dynaport_layout::Table,
    collection: &Collection,
) -> Result<(), Error> {
    if let Some(blocker) = table.plan().unenforced_blocker() {
        let problem = format!("{blocker}; remove the option in MongoDB, and follow again");
        return Err(Error::Unfollowable { namespace: collection.namespace.clone(), problem });
    }
    let problem = match collection.kind {
        CollectionKind::TimeSeries => "a time series has no change stream; leave it out with --ns",
        _ if !source_enforces(table, collection) => {
            "the plan has a unique index or a collation that MongoDB does not enforce; make the two agree"
        }
        _ => return Ok(()),
    };
    Err(Error::Unfollowable { namespace: collection.namespace.clone(), problem: problem.into() })
}

fn unfollowable(namespace: &Namespace, problem: &str) -> Error {
    let problem = format!("{problem}; run `dynaport migrate URI --follow --start-over`");
    Error::Unfollowable { namespace: namespace.clone(), problem }
}

fn planned(mut plan: Plan) -> CollectionPlan {
    plan.collections.pop().expect("a collection that is no view gets a table")
}
