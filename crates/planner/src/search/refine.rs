//! Under one key: adds the indexes that mend a shape or save money, and shards those that would be hot.

use std::collections::BTreeSet;

use dynaport_layout::partition::PARTITION_WRITE_UNITS;
use dynaport_layout::plan::{CollectionPlan, IndexPlan, KeyPart, Storage};
use dynaport_layout::{InvalidPlan, Table};
use dynaport_mql::{IndexSpec, Path};
use dynaport_query::route::Via;

use super::layouts::{self, Layout};
use super::rank::{COST_TIE, Criterion, rank, soundness};
use super::{Space, indexes};
use crate::Waiver;
use crate::cost::Prices;
use crate::design::meaning;
use crate::estimate::{Breach, Estimate, Facts, Growth, Measures, Routed};
use crate::workload::Shape;

/// Shards are counted so that each runs at this share of a partition's limit.
const SHARD_LOAD: f64 = 0.7;

pub(super) struct Search<'a> {
    pub space: &'a Space,
    pub facts: &'a Facts<'a>,
    pub shapes: &'a [Shape],
    pub prices: &'a Prices,
    pub waivers: &'a [Waiver],
    pub tried: usize,
    /// How many times a shape has been routed.
    pub work: usize,
    /// Why the first design that could not be built was refused.
    pub objection: Option<InvalidPlan>,
}

impl Search<'_> {
    fn is_pinned(&self, index: &IndexPlan) -> bool {
        self.facts.hints().indexes.iter().any(|pinned| pinned.name == index.name)
    }

    /// The best design with this key.
    pub fn under_key(&mut self, plan: CollectionPlan) -> Option<Estimate> {
        let bare = self.estimate_cooled(self.bare(plan))?;
        let best = self.improved(bare, |_| true);
        Some(self.without_needless_indexes(best))
    }

    /// Gives each shape in turn the index that helps most, of those that leave the design allowed.
    pub fn improved(&mut self, mut best: Estimate, is_allowed: impl Fn(&Estimate) -> bool) -> Estimate {
        let mut tended = BTreeSet::new();
        while let Some(shape) = self.neediest(&best).into_iter().find(|shape| !tended.contains(shape)) {
            tended.insert(shape);
            let designs = self.cures(&best, shape).into_iter().filter_map(|plan| self.estimate_cooled(plan));
            let mut better: Vec<_> =
                designs.filter(|design| is_allowed(design) && is_gain(design, &best)).collect();
            if !better.is_empty() {
                best = better.swap_remove(rank(&better).0);
            }
        }
        best
    }

    /// The plan with no index but those that must be there: the unique and the pinned.
    fn bare(&self, mut plan: CollectionPlan) -> CollectionPlan {
        let is_waived = self.waivers.contains(&Waiver::Id) && can_waive_id(self.facts);
        let is_keyed_by_id = plan.partition_key == [KeyPart::field("_id")];
        plan.index_id = self.facts.hints().index_id.unwrap_or(is_keyed_by_id || !is_waived);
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
                cost(at) > COST_TIE * design.keyed_dollars() && design.shapes[at].usage.read_units() > 0.0;
            is_costly || design.shapes[at].growth != Growth::WithAnswer
        };
        let mut needy: Vec<_> = (0..self.shapes.len()).filter(is_needy).collect();
        needy.sort_by(|&a, &b| {
            design.shapes[b].growth.cmp(&design.shapes[a].growth).then(cost(b).total_cmp(&cost(a)))
        });
        needy
    }

    /// The changes that help the shape itself. Only these are worth an estimate of the whole workload.
    fn cures(&mut self, design: &Estimate, at: usize) -> Vec<CollectionPlan> {
        let (shape, before) = (&self.shapes[at], &design.shapes[at]);
        let mut changes = self.changes_for(design.table.plan(), at);
        self.work += changes.len();
        changes.retain(|plan| {
            Table::new(plan).is_ok_and(|table| {
                let after = Routed::new(&table, self.facts, &Measures::new(self.facts, &table), shape);
                (after.growth, after.units().reads) < (before.growth, before.units().reads)
            })
        });
        changes
    }

    /// The plan with each index that the shape suggests, and with one for every branch of it at once.
    fn changes_for(&self, plan: &CollectionPlan, at: usize) -> Vec<CollectionPlan> {
        let (shape, branches) = (&self.shapes[at], &self.space.for_shapes[at]);
        let indexes = |plan: &CollectionPlan, layout: &Layout| {
            let is_known = layout.fields().all(|path| self.facts.field(path).is_some());
            if is_known { indexes::for_layout(self.facts, plan, layout, shape) } else { Vec::new() }
        };
        let relevant = self.space.declared.iter().filter(|spec| shape.tests(&spec.fields[0].path));
        let mut layouts = Vec::new();
        for layout in branches.iter().flatten().cloned().chain(relevant.flat_map(layouts::of_index)) {
            if !layouts.contains(&layout) {
                layouts.push(layout);
            }
        }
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
    pub fn with_needed_indexes(&mut self, plan: &CollectionPlan) -> Option<Estimate> {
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
        for built in design.table.indexes().iter().filter(|built| Via::of(built) != Via::Table) {
            let index =
                plan.indexes.iter_mut().find(|index| index.name == *built.name && !self.is_pinned(index));
            if let Some((index, factor)) = index.zip(excess_heat(&design, &Via::of(built))) {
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
        self.work += self.shapes.len();
        let mut compile = |plan: &CollectionPlan| {
            Table::new(plan).map_err(|objection| self.objection.get_or_insert(objection).clone()).ok()
        };
        let mut table = compile(&plan)?;
        // Where DynamoDB's own TTL cannot be used, expiry needs entries to find what is due.
        if self.facts.is_swept(&table) {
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

/// Whether the index on `_id` has no work but to refuse duplicates that are not expected: ObjectIds do not
/// collide by chance, and no query looks one up. A range of them, as in paging, has no use for the index.
pub(crate) fn can_waive_id(facts: &Facts<'_>) -> bool {
    facts.profile.has_only_object_ids && !facts.demand.shapes.iter().any(|shape| shape.looks_up(&Path::id()))
}

/// Sounder, or as sound and clearly cheaper.
pub(crate) fn is_gain(new: &Estimate, old: &Estimate) -> bool {
    let (new_soundness, old_soundness) = (soundness(new), soundness(old));
    new_soundness < old_soundness
        || (new_soundness == old_soundness && Criterion::Cost.tie_with(new) < old.monthly_dollars)
}

/// How many times more partition keys the place needs.
pub(super) fn excess_heat(design: &Estimate, place: &Via) -> Option<f64> {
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

pub(super) fn enforced_by_key(table: &Table) -> Option<Vec<String>> {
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
pub(super) fn with_index(mut plan: CollectionPlan, index: IndexPlan) -> CollectionPlan {
    match plan.indexes.iter_mut().find(|other| other.name == index.name) {
        Some(other) => *other = index,
        None => plan.indexes.push(index),
    }
    plan
}
