//! How a plan changes as indexes come and go. Its keys and its native indexes never do.
//!
//! An index that the tables rest on cannot go. Dropping it only makes it `proposed`: no longer listed,
//! and expiring nothing. Declaring it again takes it back, with no build.

use dynaport_catalog::Definition;
use dynaport_layout::Table;
use dynaport_layout::plan::{CollectionPlan, IndexPlan, KeyPart, Storage};
use dynaport_mql::raw::DocBuf;
use dynaport_mql::{Code, Error, IndexSpec};

use super::specification::{Declared, LIFETIME};
use super::write_definition;
use crate::Result;

/// The definition with one more index, in the best place that there is for it.
pub(super) fn declare(definition: &Definition, index: &Declared) -> Result<Definition> {
    let (mut next, table) = pinned(definition)?;
    let unplaced = IndexPlan::unplaced(index.name.clone(), index.definition.clone());
    let placed_like = |other: &IndexPlan| IndexPlan {
        name: unplaced.name.clone(),
        definition: unplaced.definition.clone(),
        proposed: false,
        ..other.clone()
    };
    let shape = shape_of(&unplaced);
    let is_unique = index.definition.is_unique();
    let is_alike = |other: &&IndexPlan| shape.is_some() && shape_of(other) == shape;

    let indexes = &mut next.plan.indexes;
    let twin = indexes.iter().filter(|other| other.proposed).find(is_alike).cloned();
    let mut places = Vec::new();
    match twin {
        // Entries and native indexes are stored under their names.
        Some(twin) if twin.name == index.name || twin.storage == Storage::Key => {
            indexes.retain(|other| *other != twin);
            places.push(placed_like(&twin));
        }
        Some(twin) if !is_unique && (twin.storage != Storage::Gsi || twin.eventual) => {
            places.push(unplaced.clone())
        }
        _ => {}
    }
    match indexes.iter_mut().find(|other| other.name == index.name) {
        Some(namesake) if namesake.storage == Storage::Key => namesake.name += " (the table's key)",
        Some(_) => {
            return Err(Error::not_implemented(format_args!(
                "this index under the name `{}`, which the plan of {} keeps for one with other keys or options; give it another name",
                index.name, next.plan.namespace
            )));
        }
        None => {}
    }
    places.extend(next.state.shelved.iter().filter(is_alike).map(placed_like));
    places.extend(is_unique.then(|| IndexPlan { storage: Storage::Key, ..unplaced.clone() }));
    places.extend([unplaced.clone().placed_by_default(), unplaced]);

    let with = |place| {
        let mut plan = next.plan.clone();
        plan.indexes.push(place);
        plan
    };
    let plan = places.into_iter().map(with).find(|plan| fits(plan, &table));
    let plan = plan.ok_or_else(|| {
        Error::not_implemented(format_args!("the unique index `{}` on this table", index.name))
    })?;
    Ok(Definition { plan, ..next })
}

/// The definition with an index of entries as a plan lays it out. It may stand for one that has no storage.
pub(super) fn place(definition: &Definition, index: &IndexPlan) -> Result<Definition> {
    let (mut next, table) = pinned(definition)?;
    let is_unbuilt =
        |other: &IndexPlan| other.storage == Storage::None && other.definition == index.definition;
    let problem = match next.plan.indexes.iter_mut().find(|other| other.name == index.name) {
        _ if index.storage != Storage::Entries => Some("only entries can be added to a table in use"),
        Some(namesake) if namesake != index && !is_unbuilt(namesake) => Some("another index has its name"),
        Some(namesake) => {
            namesake.clone_from(index);
            None
        }
        None => {
            next.plan.indexes.push(index.clone());
            None
        }
    };
    match problem.or((!fits(&next.plan, &table)).then_some("it does not fit the table")) {
        None => Ok(next),
        Some(problem) => Err(Error::new(
            Code::CannotCreateIndex,
            format!("cannot build index `{}`: {problem}", index.name),
        )),
    }
}

/// The definition without the declared indexes whose names are chosen.
pub(super) fn undeclare(definition: &Definition, is_chosen: impl Fn(&str) -> bool) -> Result<Definition> {
    let (mut next, table) = pinned(definition)?;
    for index in definition.plan.indexes.iter().filter(|index| !index.proposed && is_chosen(&index.name)) {
        let mut without = next.plan.clone();
        without.indexes.retain(|other| other.name != index.name);
        if fits(&without, &table) {
            next.plan = without;
            let unplaced = IndexPlan::unplaced(index.name.clone(), index.definition.clone());
            if index.storage != Storage::None && *index != unplaced.placed_by_default() {
                next.state.shelved.retain(|other| shape_of(other) != shape_of(index));
                next.state.shelved.push(index.clone());
            }
        } else {
            for kept in next.plan.indexes.iter_mut().filter(|other| other.name == index.name) {
                kept.proposed = true;
                kept.definition = kept.definition.with_option(LIFETIME, None);
            }
        }
    }
    Ok(next)
}

/// The plan of an empty collection, with other options.
pub(super) fn with_options(mut plan: CollectionPlan, options: &DocBuf) -> Result<CollectionPlan> {
    plan.options = (!options.as_doc().is_empty()).then(|| write_definition(options));
    // A key is made under the collection's collation, and so is the index that vouches for it.
    for index in plan.indexes.iter_mut().filter(|index| shape_of(index).is_some_and(|shape| shape.unique)) {
        index.definition = index.definition.with_option("collation", options.get("collation"));
    }
    Ok(plan)
}

/// Writes out the `_id` that ends a key only for want of a unique index, so that a new one cannot change the key.
fn pinned(definition: &Definition) -> Result<(Definition, Table)> {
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

/// All of an index that bears on its keys.
fn shape_of(index: &IndexPlan) -> Option<IndexSpec> {
    index.definition.key_spec()
}
