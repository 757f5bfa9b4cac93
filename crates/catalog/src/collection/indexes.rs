//! How a definition changes as indexes are declared and dropped, by a gateway's command or in a followed source.
//!
//! A table's key and its native indexes never change, so an index that they are built on cannot be removed.
//! Dropping it only makes it `proposed`: no longer listed, expiring nothing and, if it is native, refusing nothing.
//! Declaring it again takes it back, with no build.

use dynaport_layout::Table;
use dynaport_layout::plan::{CollectionPlan, IndexPlan, KeyPart, Storage};
use dynaport_mql::raw::Doc;
use dynaport_mql::{Code, Error, IndexDefinition, json, options};

use super::{Definition, Lifecycle};

impl Definition {
    /// The definition with one more index, stored in the cheapest way that the table allows.
    pub fn declare_index(&self, name: &str, declared: &IndexDefinition) -> Result<Self, Error> {
        let (mut next, table) = pinned(self)?;
        let unplaced = IndexPlan::unplaced(name.into(), declared.clone());
        let placed_like = |other: &IndexPlan| IndexPlan {
            name: unplaced.name.clone(),
            definition: unplaced.definition.clone(),
            proposed: false,
            ..other.clone()
        };
        let key_spec = declared.key_spec();
        let is_unique = declared.is_unique();
        let is_alike = |other: &&IndexPlan| key_spec.is_some() && other.definition.key_spec() == key_spec;

        let indexes = &mut next.plan.indexes;
        let is_whole = |other: &&IndexPlan| other.proposed && !self.observed.incomplete.contains(&other.name);
        let twin = indexes.iter().filter(is_whole).find(is_alike).cloned();
        let mut places = Vec::new();
        match twin {
            // Entries and native indexes are stored under their names.
            Some(twin) if twin.name == name || twin.storage == Storage::Key => {
                indexes.retain(|other| *other != twin);
                places.push(placed_like(&twin));
            }
            Some(twin) if !is_unique && (twin.storage != Storage::Gsi || twin.eventual) => {
                places.push(unplaced.clone())
            }
            _ => {}
        }
        match indexes.iter_mut().find(|other| other.name == name) {
            Some(namesake) if namesake.storage == Storage::Key => namesake.name += " (the table's key)",
            Some(namesake)
                if namesake.proposed && matches!(namesake.storage, Storage::Lsi | Storage::Gsi) =>
            {
                namesake.name += IndexPlan::DROPPED;
                if next.observed.incomplete.remove(name) {
                    next.observed.incomplete.insert(namesake.name.clone());
                }
            }
            Some(_) => {
                return Err(Error::not_implemented(format_args!(
                    "this index under the name `{name}`, which the plan of {} keeps for one with other keys or options; give it another name",
                    next.plan.namespace
                )));
            }
            None => {}
        }
        places.extend(next.shelved.iter().filter(is_alike).map(placed_like));
        places.extend(is_unique.then(|| IndexPlan { storage: Storage::Key, ..unplaced.clone() }));
        places.extend([unplaced.clone().placed_by_default(), unplaced]);

        let with = |place| {
            let mut plan = next.plan.clone();
            plan.indexes.push(place);
            plan
        };
        let plan = places.into_iter().map(with).find(|plan| fits(plan, &table));
        let plan = plan
            .ok_or_else(|| Error::not_implemented(format_args!("the unique index `{name}` on this table")))?;
        let added = plan.indexes.last().expect("it was pushed last");
        // An index that is taken back has kept its entries, and so its history.
        let is_kept = |old: &IndexPlan| old.name == added.name && old.storage == added.storage;
        if !self.plan.indexes.iter().any(is_kept) {
            next.observed.begin_index(added, &plan);
        }
        Ok(Definition { plan, ..next })
    }

    /// The definition without the planner's own index of this name, if there is one that can go and that cannot stand
    /// for the declared one. Entries are stored under the name, so they must be removed before it is used again.
    pub fn without_namesake(&self, name: &str, declared: &IndexDefinition) -> Option<Self> {
        let mut next = self.clone();
        let namesake = next.plan.indexes.iter_mut().find(|other| other.name == name && other.proposed)?;
        let is_twin =
            namesake.definition.key_spec() == declared.key_spec() && !self.observed.incomplete.contains(name);
        if is_twin || !matches!(namesake.storage, Storage::Entries | Storage::None) {
            return None;
        }
        next.plan.indexes.retain(|other| other.name != name);
        Some(next)
    }

    /// The definition with an index of entries as a plan lays it out. It may stand for one that has no storage.
    pub fn place_index(&self, index: &IndexPlan) -> Result<Self, Error> {
        let (mut next, table) = pinned(self)?;
        let is_unbuilt =
            |other: &IndexPlan| other.storage == Storage::None && other.definition == index.definition;
        let problem = match next.plan.indexes.iter_mut().find(|other| other.name == index.name) {
            _ if index.storage != Storage::Entries => Some("only entries can be added to a table in use"),
            Some(namesake) if namesake != index && !is_unbuilt(namesake) => {
                Some("another index has its name")
            }
            Some(namesake) => {
                namesake.clone_from(index);
                None
            }
            None => {
                next.plan.indexes.push(index.clone());
                None
            }
        };
        if !self.plan.indexes.contains(index) {
            next.observed.begin_index(index, &next.plan);
        }
        match problem.or((!fits(&next.plan, &table)).then_some("it does not fit the table")) {
            None => Ok(next),
            Some(problem) => Err(Error::new(
                Code::CannotCreateIndex,
                format!("cannot build index `{}`: {problem}", index.name),
            )),
        }
    }

    /// The definition without the declared indexes whose names are chosen.
    pub fn drop_indexes(&self, is_chosen: impl Fn(&str) -> bool) -> Result<Self, Error> {
        let (mut next, table) = pinned(self)?;
        for index in self.plan.declared_indexes().filter(|index| is_chosen(&index.name)) {
            let mut without = next.plan.clone();
            without.indexes.retain(|other| other.name != index.name);
            if fits(&without, &table) {
                next.plan = without;
                let unplaced = IndexPlan::unplaced(index.name.clone(), index.definition.clone());
                if index.storage != Storage::None && *index != unplaced.placed_by_default() {
                    next.shelved.retain(|other| other.definition.key_spec() != index.definition.key_spec());
                    next.shelved.push(index.clone());
                }
            } else {
                for kept in next.plan.indexes.iter_mut().filter(|other| other.name == index.name) {
                    kept.proposed = true;
                    kept.definition = kept.definition.with_option("expireAfterSeconds", None);
                }
            }
        }
        Ok(next)
    }

    /// The definition of an empty collection, with other options.
    pub fn with_options(mut self, options: Doc<'_>) -> Self {
        self.plan.options = (!options.is_empty()).then(|| json::to_text(options.into()));
        // A key is made under the collection's collation, and so is the unique index that it is built on.
        for index in
            self.plan.indexes.iter_mut().filter(|index| index.definition.spec().is_ok_and(|spec| spec.unique))
        {
            index.definition = index.definition.with_option("collation", options.get("collation"));
        }
        Self { plan: self.plan.with_implied_expiry(), ..self }
    }

    /// The definition with the index that a source now has under this name, or with none.
    pub fn reconcile_index(&self, name: &str, declared: Option<&IndexDefinition>) -> Result<Self, Error> {
        let mut next = self.clone();
        let Some(namesake) = next.plan.indexes.iter_mut().find(|index| index.name == name) else {
            return declared.map_or(Ok(next), |declared| self.declare_index(name, declared));
        };
        if let Some(declared) =
            declared.filter(|declared| declared.key_spec() == namesake.definition.key_spec())
        {
            // Its entries stay. The plan's own wording stays too, unless the source's changes answers.
            let flags =
                |index: &IndexDefinition| (index.is_hidden(), options::flag(index.as_doc(), "prepareUnique"));
            let is_same =
                declared.spec().is_ok_and(|spec| namesake.definition.spec().is_ok_and(|old| old == spec));
            if !is_same || flags(declared) != flags(&namesake.definition) {
                namesake.definition = declared.clone();
            }
            namesake.proposed = false;
            return Ok(next);
        }
        // An index that the planner proposed gives up its name too.
        namesake.proposed = false;
        let next = next.drop_indexes(|other| other == name)?;
        declared.map_or(Ok(next.clone()), |declared| next.declare_index(name, declared))
    }

    /// For a followed collection, whose plan has all of the source's indexes: keeps from readers those that have
    /// entries and are not among the `ready` ones.
    pub fn start_building(mut self, ready: &[IndexPlan]) -> Self {
        if let Lifecycle::Following { building, .. } = &mut self.lifecycle {
            let identity =
                |index: &IndexPlan| (index.name.clone(), index.storage, index.definition.key_spec());
            let all = self.plan.indexes.clone();
            self.plan.indexes.retain(|index| {
                index.storage != Storage::Entries || ready.iter().any(|old| identity(old) == identity(index))
            });
            *building = (self.plan.indexes != all).then_some(all);
        }
        self
    }

    /// Lets readers use the follower's indexes, once a verification has found their entries. False if there were none.
    pub fn finish_building(&mut self) -> bool {
        let Lifecycle::Following { building, .. } = &mut self.lifecycle else { return false };
        building.take().map(|indexes| self.plan.indexes = indexes).is_some()
    }
}

/// Writes out the `_id` that ends a key only for want of a unique index, so that a new one cannot change the key.
fn pinned(definition: &Definition) -> Result<(Definition, Table), Error> {
    let table =
        Table::new(&definition.plan).map_err(|cause| Error::new(Code::OperationFailed, cause.to_string()))?;
    let mut pinned = definition.clone();
    if table.key().sort.len() > pinned.plan.sort_key.len() {
        pinned.plan.sort_key.push(KeyPart::field("_id"));
    }
    Ok((pinned, table))
}

/// Whether the plan is valid, and is for the same DynamoDB table.
fn fits(plan: &CollectionPlan, table: &Table) -> bool {
    Table::new(plan).is_ok_and(|other| other.key() == table.key() && other.schema() == table.schema())
}
