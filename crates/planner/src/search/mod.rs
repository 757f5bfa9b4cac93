//! The search over designs.
//!
//! Every promising layout is tried as the table's key. Under each, indexes are added one at a time, for
//! as long as one mends a shape or saves money. Hot keys get shards. The finished designs are then
//! ranked. No rule here knows a field by its name.

mod indexes;
mod layouts;
mod rank;

use std::collections::BTreeSet;

use dynaport_layout::partition::PARTITION_WRITE_UNITS;
use dynaport_layout::plan::{CollectionPlan, IndexPlan, KeyPart, Storage};
use dynaport_layout::route::Via;
use dynaport_layout::{InvalidPlan, Table};
use dynaport_mql::{Condition, IndexSpec, Path};

pub(crate) use rank::{Criterion, closest_first, rank};

use crate::cost::Prices;
use crate::design::meaning;
use crate::estimate::{Breach, Estimate, Facts, Growth};
use crate::profile::Group;
use crate::workload::{Demand, Shape};
use layouts::Layout;
use rank::{COST_TIE, soundness};

// These bound the time that a search takes, whatever the workload.
const MOST_SHAPES: usize = 48;
const MOST_KEYS: usize = 48;
const MOST_GROUPS: usize = 128;
const MOST_STEPS: usize = 12;
const SHAPES_PER_STEP: usize = 3;
const FINALISTS: usize = 4;

/// Shards are counted so that each runs at this share of a partition's limit.
const SHARD_LOAD: f64 = 0.7;

/// Past this, a document may be stored in parts, which DynamoDB's own TTL would leave behind.
const OVERFLOW_BYTES: usize = 300 * 1024;

/// What the search will try for one collection. It is known before the data is read.
pub(crate) struct Space {
    /// The default plan.
    base: CollectionPlan,
    declared: Vec<IndexSpec>,
    keys: Vec<Layout>,
    /// For each shape and each branch of it.
    for_shapes: Vec<Vec<Vec<Layout>>>,
}

pub(crate) struct Found {
    /// The best design under each key that was tried.
    pub designs: Vec<Estimate>,
    pub tried: usize,
}

impl Space {
    pub fn new(base: &CollectionPlan, demand: &Demand) -> Self {
        let declared: Vec<_> = base.indexes.iter().filter_map(meaning).collect();
        let for_shapes: Vec<_> =
            demand.shapes.iter().take(MOST_SHAPES).map(|shape| layouts::of_shape(shape, &declared)).collect();
        let mut keys = vec![Layout::by_id()];
        if demand.has_evidence() {
            let (unique, others): (Vec<_>, Vec<_>) =
                declared.iter().filter(|spec| spec.is_total()).partition(|spec| spec.unique);
            let suggested = unique
                .into_iter()
                .flat_map(layouts::of_index)
                .chain(for_shapes.iter().flatten().flatten().cloned());
            for layout in suggested.chain(others.into_iter().flat_map(layouts::of_index)) {
                let is_same = |other: &Layout| {
                    (other.partition_key(), other.sort_key()) == (layout.partition_key(), layout.sort_key())
                };
                if keys.len() < MOST_KEYS && !layout.partition_key().is_empty() && !keys.iter().any(is_same) {
                    keys.push(layout);
                }
            }
        }
        Self { base: base.clone(), declared, keys, for_shapes }
    }

    /// What to profile, so that every design here can be judged, and the plan as it stands too.
    pub fn groups(&self, demand: &Demand) -> BTreeSet<Group> {
        let pinned = Search::pinned(&self.base, demand);
        let mut groups = BTreeSet::new();
        for table in [&self.base, &pinned].into_iter().filter_map(|plan| Table::new(plan).ok()) {
            for key in table.indexes().iter().map(|index| &index.key).chain([table.key()]) {
                let partition = Group::of_parts(&key.partition);
                groups.extend([Group::of_fields(partition.fields()), partition]);
                groups
                    .extend(key.parts().flat_map(|part| part.inputs()).map(|path| Group::of_fields([path])));
            }
        }
        let indexed =
            self.declared.iter().map(|spec| Group::of_fields(spec.fields.iter().map(|field| &field.path)));
        let suggested =
            self.keys.iter().chain(self.for_shapes.iter().flatten().flatten()).flat_map(Layout::groups);
        let tested = demand.shapes.iter().flat_map(|shape| shape.operation.filter.leaves());
        let tested = tested.filter_map(|leaf| {
            if let Condition::Field(path, _) = leaf { Some(Group::of_fields([path])) } else { None }
        });
        for group in indexed.chain(suggested).chain(tested) {
            // Without a field's own profile, an array in it would go unnoticed.
            if groups.len() < MOST_GROUPS || (group.members().len() == 1 && groups.len() < 4 * MOST_GROUPS) {
                groups.insert(group);
            }
        }
        groups
    }

    /// Fields that are different in every document.
    pub fn unique_fields(&self) -> Vec<Path> {
        let alone = self.declared.iter().filter(|spec| spec.unique && spec.fields.len() == 1);
        alone.map(|spec| spec.fields[0].path.clone()).chain([Path::id()]).collect()
    }

    pub fn search(&self, facts: &Facts<'_>, prices: &Prices) -> Result<Found, InvalidPlan> {
        let shapes = &facts.demand.shapes[..self.for_shapes.len()];
        let mut search = Search { space: self, facts, shapes, prices, tried: 0, objection: None };
        let is_pinned = facts.hints().partition_key.is_some();
        let start = Search::pinned(&self.base, facts.demand);
        let keys: Vec<_> = match is_pinned {
            true => vec![(start.partition_key.clone(), start.sort_key.clone())],
            false => self
                .keys
                .iter()
                .filter(|key| key.fields().all(|path| search.is_sure_scalar(path)))
                .map(|key| (key.partition_key(), key.sort_key()))
                .collect(),
        };

        let mut designs = Vec::new();
        for (mut partition_key, sort_key) in keys {
            // Shards change what the indexes are worth, so each count of them is a key of its own.
            for _ in 0..3 {
                let Some(design) = search.under_key(CollectionPlan {
                    partition_key: partition_key.clone(),
                    sort_key: sort_key.clone(),
                    ..start.clone()
                }) else {
                    break;
                };
                let (heat, unique_by) = (excess_heat(&design, &Via::Table), enforced_by_key(&design.table));
                designs.push(design);
                let Some(factor) = heat.filter(|_| !is_pinned && partition_key != [KeyPart::field("_id")])
                else {
                    break;
                };
                indexes::shard(&mut partition_key, unique_by, factor);
            }
        }
        if shapes.len() < facts.demand.shapes.len() {
            search.shapes = &facts.demand.shapes;
            let finalists = closest_first(&designs, &rank(&designs).1).into_iter().take(FINALISTS);
            designs =
                finalists.filter_map(|at| search.with_needed_indexes(designs[at].table.plan())).collect();
        }
        match search.objection.filter(|_| designs.is_empty()) {
            Some(objection) => Err(objection),
            None => Ok(Found { designs, tried: search.tried }),
        }
    }
}

struct Search<'a> {
    space: &'a Space,
    facts: &'a Facts<'a>,
    shapes: &'a [Shape],
    prices: &'a Prices,
    tried: usize,
    /// Why the first design that could not be built was refused.
    objection: Option<InvalidPlan>,
}

impl Search<'_> {
    /// The default plan with the user's pins in place.
    fn pinned(base: &CollectionPlan, demand: &Demand) -> CollectionPlan {
        let hints = &demand.hints;
        let mut plan = base.clone();
        if let Some(partition_key) = &hints.partition_key {
            (plan.partition_key, plan.sort_key) =
                (partition_key.clone(), hints.sort_key.clone().unwrap_or_default());
        }
        hints.indexes.iter().fold(plan, |plan, index| with_index(plan, index.clone()))
    }

    fn is_sure_scalar(&self, path: &Path) -> bool {
        *path == Path::id() || self.facts.field(path).is_some_and(|field| field.most_elements == 0)
    }

    fn is_pinned(&self, index: &IndexPlan) -> bool {
        self.facts.hints().indexes.iter().any(|pinned| pinned.name == index.name)
    }

    /// The best design with this key.
    fn under_key(&mut self, plan: CollectionPlan) -> Option<Estimate> {
        let mut best = self.estimate(self.bare(plan))?;
        let mut hopeless = BTreeSet::new();
        for _ in 0..MOST_STEPS + self.space.declared.len() {
            let needy: Vec<_> = self
                .neediest(&best)
                .into_iter()
                .filter(|shape| !hopeless.contains(shape))
                .take(SHAPES_PER_STEP)
                .collect();
            if needy.is_empty() {
                break;
            }
            let changes: Vec<_> =
                needy.iter().flat_map(|&shape| self.changes_for(best.table.plan(), shape)).collect();
            let mut better: Vec<_> = changes
                .into_iter()
                .filter_map(|plan| self.estimate_cooled(plan))
                .filter(|design| is_gain(design, &best))
                .collect();
            if better.is_empty() {
                hopeless.extend(needy);
            } else {
                best = better.swap_remove(rank(&better).0);
            }
        }
        Some(self.without_needless_indexes(best))
    }

    /// The plan with no index but those that must be there: the unique and the pinned.
    fn bare(&self, mut plan: CollectionPlan) -> CollectionPlan {
        let uses_id = self.facts.demand.shapes.iter().any(|shape| shape.tests(&Path::id()));
        let is_keyed_by_id = plan.partition_key == [KeyPart::field("_id")];
        plan.index_id = self
            .facts
            .hints()
            .index_id
            .unwrap_or(is_keyed_by_id || uses_id || !self.facts.profile.has_only_object_ids);
        for at in 0..plan.indexes.len() {
            let index = plan.indexes[at].clone();
            let Some(spec) = meaning(&index).filter(|_| !self.is_pinned(&index)) else { continue };
            plan.indexes[at] = unplaced(&index, Storage::Key);
            let is_served_by_key =
                spec.is_total() && spec.expire_after_seconds.is_none() && fits_key(&plan, at);
            if !is_served_by_key {
                // All of its fields make the coolest partition key, until some shape wants a prefix.
                let whole = spec.fields.iter().map(|field| KeyPart::field(field.path.to_string())).collect();
                plan.indexes[at] = if spec.unique {
                    IndexPlan { partition_key: whole, ..unplaced(&index, Storage::Entries) }
                } else {
                    unplaced(&index, Storage::None)
                };
            }
        }
        plan
    }

    /// The shapes that an index might help, in order of how badly they do.
    fn neediest(&self, design: &Estimate) -> Vec<usize> {
        let cost =
            |at: usize| self.prices.monthly(design.shapes[at].units().times(self.shapes[at].per_second), 0.0);
        let is_needy = |&at: &usize| {
            let is_costly =
                cost(at) > COST_TIE * design.monthly_dollars && design.shapes[at].usage.read_units() > 0.0;
            is_costly || design.shapes[at].growth != Growth::WithAnswer
        };
        let mut needy: Vec<_> = (0..self.shapes.len()).filter(is_needy).collect();
        needy.sort_by(|&a, &b| {
            design.shapes[b].growth.cmp(&design.shapes[a].growth).then(cost(b).total_cmp(&cost(a)))
        });
        needy
    }

    /// The plan with each index that the shape suggests, and with one for every branch of it at once.
    fn changes_for(&self, plan: &CollectionPlan, at: usize) -> Vec<CollectionPlan> {
        let (shape, branches) = (&self.shapes[at], &self.space.for_shapes[at]);
        let indexes = |plan: &CollectionPlan, layout: &Layout| {
            let is_known = layout.fields().all(|path| self.facts.field(path).is_some());
            if is_known { indexes::for_layout(self.facts, plan, layout, shape) } else { Vec::new() }
        };
        let relevant = self.space.declared.iter().filter(|spec| shape.tests(&spec.fields[0].path));
        let layouts: Vec<_> =
            branches.iter().flatten().cloned().chain(relevant.flat_map(layouts::of_index)).collect();
        let mut changes: Vec<_> = layouts
            .iter()
            .flat_map(|layout| indexes(plan, layout))
            .map(|index| with_index(plan.clone(), index))
            .collect();
        if branches.len() > 1 {
            let serve = |plan: CollectionPlan, layouts: &Vec<Layout>| {
                indexes(&plan, &layouts[0]).into_iter().take(1).fold(plan, with_index)
            };
            changes.push(branches.iter().fold(plan.clone(), serve));
        }
        changes
    }

    /// Later indexes can make earlier ones idle.
    fn without_needless_indexes(&mut self, mut best: Estimate) -> Estimate {
        for index in best.table.plan().indexes.clone() {
            let is_optional =
                meaning(&index).is_some_and(|spec| !spec.unique && spec.expire_after_seconds.is_none());
            if !is_optional || self.is_pinned(&index) || matches!(index.storage, Storage::Key | Storage::None)
            {
                continue;
            }
            let mut plan = with_index(best.table.plan().clone(), unplaced(&index, Storage::None));
            plan.indexes.retain(|index| !(index.proposed && index.storage == Storage::None));
            best = self.estimate(plan).filter(|without| !is_gain(&best, without)).unwrap_or(best);
        }
        best
    }

    /// Brings back the declared indexes that shapes too rare to be searched for would miss.
    fn with_needed_indexes(&mut self, plan: &CollectionPlan) -> Option<Estimate> {
        let mut best = self.estimate(plan.clone())?;
        for default in &self.space.base.indexes {
            let is_dropped = |index: &IndexPlan| {
                index.name == default.name
                    && matches!(index.storage, Storage::Key | Storage::None)
                    && !self.is_pinned(index)
            };
            if plan.indexes.iter().any(is_dropped) {
                let restored = self.estimate_cooled(with_index(best.table.plan().clone(), default.clone()));
                best = restored.filter(|restored| is_gain(restored, &best)).unwrap_or(best);
            }
        }
        Some(best)
    }

    /// Estimates the plan, with shards for any of its indexes that would be hot.
    fn estimate_cooled(&mut self, plan: CollectionPlan) -> Option<Estimate> {
        let design = self.estimate(plan)?;
        let mut plan = design.table.plan().clone();
        for built in design.table.indexes().iter().filter(|built| built.via() != Via::Table) {
            let index =
                plan.indexes.iter_mut().find(|index| index.name == *built.name && !self.is_pinned(index));
            if let Some((index, factor)) = index.zip(excess_heat(&design, &built.via())) {
                indexes::shard(
                    &mut index.partition_key,
                    built.spec.unique.then(|| field_names(&built.spec)),
                    factor,
                );
            }
        }
        if plan == *design.table.plan() {
            return Some(design);
        }
        Some(self.estimate(plan).filter(|cooled| soundness(cooled) < soundness(&design)).unwrap_or(design))
    }

    fn estimate(&mut self, mut plan: CollectionPlan) -> Option<Estimate> {
        self.tried += 1;
        let mut compile = |plan: &CollectionPlan| {
            Table::new(plan).map_err(|objection| self.objection.get_or_insert(objection).clone()).ok()
        };
        let mut table = compile(&plan)?;
        // Where DynamoDB's own TTL cannot be used, expiry needs entries to find what is due.
        if table.expires() && (table.has_entries() || self.facts.profile.largest_bson_bytes > OVERFLOW_BYTES)
        {
            let is_idle = |index: &&mut IndexPlan| {
                index.storage == Storage::None
                    && meaning(index).is_some_and(|spec| spec.expire_after_seconds.is_some())
            };
            for index in plan
                .indexes
                .iter_mut()
                .filter(is_idle)
                .filter(|index| self.facts.hints().indexes.iter().all(|pinned| pinned.name != index.name))
            {
                index.clone_from(self.space.base.indexes.iter().find(|default| default.name == index.name)?);
            }
            table = compile(&plan)?;
        }
        Some(Estimate::new(table, self.facts, self.shapes, self.prices))
    }
}

/// Sounder, or as sound and clearly cheaper.
fn is_gain(new: &Estimate, old: &Estimate) -> bool {
    let (new_soundness, old_soundness) = (soundness(new), soundness(old));
    new_soundness < old_soundness
        || (new_soundness == old_soundness && new.monthly_dollars * (1.0 + COST_TIE) < old.monthly_dollars)
}

/// How many times more partition keys the place needs.
fn excess_heat(design: &Estimate, place: &Via) -> Option<f64> {
    design.breaches.iter().find_map(|breach| match breach {
        Breach::HotKey { via, write_units } if via == place => {
            Some(write_units / (SHARD_LOAD * PARTITION_WRITE_UNITS))
        }
        _ => None,
    })
}

/// Whether the table's key can stand for this one index.
fn fits_key(plan: &CollectionPlan, at: usize) -> bool {
    Table::new(&CollectionPlan { indexes: vec![plan.indexes[at].clone()], ..plan.clone() }).is_ok()
}

fn enforced_by_key(table: &Table) -> Option<Vec<String>> {
    table
        .indexes()
        .iter()
        .find(|index| index.spec.unique && index.storage == Storage::Key)
        .map(|index| field_names(&index.spec))
}

fn field_names(spec: &IndexSpec) -> Vec<String> {
    spec.fields.iter().map(|field| field.path.to_string()).collect()
}

/// The index with this storage and no keys.
fn unplaced(index: &IndexPlan, storage: Storage) -> IndexPlan {
    let (partition_key, sort_key, scalar) = Default::default();
    IndexPlan { storage, partition_key, sort_key, scalar, projection: None, eventual: false, ..index.clone() }
}

/// Replaces the index of that name, or adds it.
fn with_index(mut plan: CollectionPlan, index: IndexPlan) -> CollectionPlan {
    match plan.indexes.iter_mut().find(|other| other.name == index.name) {
        Some(other) => *other = index,
        None => plan.indexes.push(index),
    }
    plan
}
