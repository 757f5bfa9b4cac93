//! For one table key: adds the indexes that improve a shape's route or save money, and shards the hot ones.

use std::collections::BTreeSet;

use dynaport_layout::partition::PARTITION_WRITE_UNITS;
use dynaport_layout::plan::{CollectionPlan, CounterPlan, IndexPlan, KeyPart, Storage};
use dynaport_layout::{InvalidPlan, Table};
use dynaport_mql::{IndexSpec, Path};
use dynaport_query::route::Via;

use super::candidates::{self, CandidateKey};
use super::indexes::unplaced;
use super::rank::{COST_TIE, Criterion, penalties, rank};
use super::{SearchSpace, counters, indexes, kinds};
use crate::Waiver;
use crate::cost::Prices;
use crate::design::meaning;
use crate::estimate::{Estimate, Growth, ItemSizes, LimitViolation, ShapeEstimate, Statistics};
use crate::workload::Shape;

/// Shards are counted so that each runs at this share of a partition's limit.
const SHARD_LOAD: f64 = 0.7;

/// Another kind of entry must save this share of the bill.
const WORTH_A_KIND: f64 = 0.01;

pub(super) struct Search<'a> {
    pub space: &'a SearchSpace,
    pub stats: &'a Statistics<'a>,
    pub shapes: &'a [Shape],
    pub prices: &'a Prices,
    pub waivers: &'a [Waiver],
    pub tried: usize,
    /// How many times a shape has been routed.
    pub work: usize,
    /// Why the first design that could not be built was refused.
    pub first_error: Option<InvalidPlan>,
}

impl<'a> Search<'a> {
    pub fn new(
        space: &'a SearchSpace,
        stats: &'a Statistics<'a>,
        shapes: &'a [Shape],
        prices: &'a Prices,
        waivers: &'a [Waiver],
    ) -> Self {
        Self { space, stats, shapes, prices, waivers, tried: 0, work: 0, first_error: None }
    }

    fn is_pinned(&self, index: &IndexPlan) -> bool {
        self.stats.hints().indexes.iter().any(|pinned| pinned.name == index.name)
    }

    /// The best design with this key.
    pub fn under_key(&mut self, plan: CollectionPlan) -> Option<Estimate> {
        let with_required_indexes = self.estimate_with_shards(self.with_required_indexes(plan))?;
        let best = self.improved(with_required_indexes, |_| true);
        let best = self.without_needless_indexes(best);
        let best = self.with_cheapest_entries(best, |_| true);
        // A counter can make an index needless, and another kind of entry the cheapest.
        Some(self.with_counters(best, |search, design| {
            let design = search.without_needless_indexes(design);
            search.with_cheapest_entries(design, |_| true)
        }))
    }

    /// Adds the counters that are pinned or save money, once the rest of the design has been `adapted` to them.
    pub fn with_counters(
        &mut self,
        mut best: Estimate,
        adapted: impl Fn(&mut Self, Estimate) -> Estimate,
    ) -> Estimate {
        let mut plan = best.table.plan().clone();
        let is_new =
            |pinned: &&CounterPlan| plan.counters.iter().all(|counter| counter.fields != pinned.fields);
        let pinned = Vec::from_iter(self.stats.hints().counters.iter().filter(is_new).cloned());
        if !pinned.is_empty() {
            plan.counters.extend(pinned);
            best = self.estimate(plan).map_or(best, |design| adapted(self, design));
        }
        let candidates = counters::candidates(self.stats, self.shapes, &best);
        // The first counter bears the cost of making writes transactions, so several may pay where none does alone.
        for added in candidates.chunks(1).chain((candidates.len() > 1).then_some(&candidates[..])) {
            let mut plan = best.table.plan().clone();
            let new =
                Vec::from_iter(added.iter().filter(|counter| !plan.counters.contains(counter)).cloned());
            plan.counters.extend(new);
            if let Some(design) = self.estimate(plan) {
                let plan = adapted(self, design).table.plan().clone();
                best = self.cheaper(best, plan);
            }
        }
        best
    }

    /// Gives each index that may change the kind of entry that costs least.
    pub fn with_cheapest_entries(
        &mut self,
        mut best: Estimate,
        may_change: impl Fn(&IndexPlan) -> bool,
    ) -> Estimate {
        // One index's kind can decide another's: a write is spared its transaction only if no index needs one.
        for _ in 0..2 {
            let before = best.monthly_dollars;
            let is_open = |index: &&IndexPlan| {
                index.storage == Storage::Entries && may_change(index) && !self.is_pinned(index)
            };
            let open = Vec::from_iter(best.table.plan().indexes.iter().filter(is_open).cloned());
            for index in &open {
                let is_reader = |routed: &ShapeEstimate| {
                    routed.plan.route.accesses.iter().any(|access| access.via.index() == Some(&index.name))
                };
                let readers = Vec::from_iter(
                    self.shapes
                        .iter()
                        .zip(&best.shapes)
                        .filter(|(_, routed)| is_reader(routed))
                        .map(|(shape, _)| shape),
                );
                let plan = best.table.plan().clone();
                for variant in kinds::variants(self.stats, index, &readers) {
                    // Entries that carry fields are dear to count, so that is better left to an index of its own.
                    let is_counted = readers.iter().any(|shape| shape.counts_everything());
                    if variant.carries_fields()
                        && is_counted
                        && plan.indexes.iter().all(|other| other.name != indexes::FOR_COUNTING)
                    {
                        best = self.cheaper(
                            best,
                            with_index(with_index(plan.clone(), variant.clone()), indexes::for_counting()),
                        );
                    }
                    best = self.cheaper(best, with_index(plan.clone(), variant));
                }
            }
            let checked = open.iter().map(|index| IndexPlan {
                checked: Some(true),
                projection: None,
                omit: None,
                ..index.clone()
            });
            let all_checked = checked.fold(best.table.plan().clone(), with_index);
            best = if open.len() > 1 { self.cheaper(best, all_checked) } else { best };
            if best.monthly_dollars == before {
                break;
            }
        }
        best
    }

    fn cheaper(&mut self, best: Estimate, plan: CollectionPlan) -> Estimate {
        let saves = |other: &Estimate| {
            penalties(other) <= penalties(&best)
                && other.monthly_dollars < best.monthly_dollars - WORTH_A_KIND * best.keyed_dollars()
        };
        self.estimate_with_shards(plan).filter(saves).unwrap_or(best)
    }

    /// Gives each shape in turn the index that helps most, of those that leave the design allowed.
    pub fn improved(&mut self, mut best: Estimate, is_allowed: impl Fn(&Estimate) -> bool) -> Estimate {
        let mut visited = BTreeSet::new();
        while let Some(shape) =
            self.worst_shapes_first(&best).into_iter().find(|shape| !visited.contains(shape))
        {
            visited.insert(shape);
            let designs = self
                .helpful_changes(&best, shape)
                .into_iter()
                .filter_map(|plan| self.estimate_with_shards(plan));
            let mut better: Vec<_> =
                designs.filter(|design| is_allowed(design) && is_improvement(design, &best)).collect();
            if !better.is_empty() {
                best = better.swap_remove(rank(&better).0);
            }
        }
        best
    }

    /// The plan with no index but those that must be there: the unique and the pinned.
    fn with_required_indexes(&self, mut plan: CollectionPlan) -> CollectionPlan {
        let is_waived = self.waivers.contains(&Waiver::Id) && can_waive_id(self.stats);
        let by_id = [KeyPart::field("_id")];
        let is_keyed_by_id = plan.partition_key == by_id
            || plan.sort_key == by_id && matches!(plan.partition_key[..], [KeyPart::Shard { .. }]);
        plan.index_id = self.stats.hints().index_id.unwrap_or(is_keyed_by_id || !is_waived);
        for at in 0..plan.indexes.len() {
            let index = plan.indexes[at].clone();
            let Some(spec) = meaning(&index).filter(|_| !self.is_pinned(&index)) else { continue };
            plan.indexes[at] = unplaced(&index, Storage::Key);
            let is_served_by_key =
                spec.is_total() && spec.expire_after_seconds.is_none() && fits_key(&plan, at);
            if !is_served_by_key {
                // Partitioning by all its fields spreads the writes best. A shape that needs a prefix changes that
                // later.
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

    /// The shapes that an index might help, the worst first.
    fn worst_shapes_first(&self, design: &Estimate) -> Vec<usize> {
        let cost =
            |at: usize| self.prices.monthly(design.shapes[at].units().times(self.shapes[at].per_second), 0.0);
        let could_gain = |&at: &usize| {
            let is_costly =
                cost(at) > COST_TIE * design.keyed_dollars() && design.shapes[at].usage.read_units() > 0.0;
            is_costly || design.shapes[at].growth != Growth::WithAnswer
        };
        let mut improvable: Vec<_> = (0..self.shapes.len()).filter(could_gain).collect();
        improvable.sort_by(|&a, &b| {
            design.shapes[b].growth.cmp(&design.shapes[a].growth).then(cost(b).total_cmp(&cost(a)))
        });
        improvable
    }

    /// The changes that help the shape itself. Only these are worth an estimate of the whole workload.
    fn helpful_changes(&mut self, design: &Estimate, at: usize) -> Vec<CollectionPlan> {
        let (shape, before) = (&self.shapes[at], &design.shapes[at]);
        let mut changes = self.changes_for(design.table.plan(), at);
        self.work += changes.len();
        changes.retain(|plan| {
            Table::new(plan).is_ok_and(|table| {
                let table = self.stats.observing(table);
                let after =
                    ShapeEstimate::new(&table, self.stats, &ItemSizes::new(self.stats, &table), shape);
                (after.growth, after.units().reads) < (before.growth, before.units().reads)
            })
        });
        changes
    }

    /// The plan with each index that the shape suggests, and with one for every branch of it at once.
    fn changes_for(&self, plan: &CollectionPlan, at: usize) -> Vec<CollectionPlan> {
        let (shape, branches) = (&self.shapes[at], &self.space.for_shapes[at]);
        let indexes = |plan: &CollectionPlan, candidate: &CandidateKey| {
            let is_known = candidate.fields().all(|path| self.stats.field(path).is_some());
            if is_known { indexes::for_candidate(self.stats, plan, candidate, shape) } else { Vec::new() }
        };
        let relevant = self.space.declared.iter().filter(|spec| shape.tests(&spec.fields[0].path));
        let mut candidates = Vec::new();
        for candidate in branches.iter().flatten().cloned().chain(relevant.flat_map(candidates::of_index)) {
            if !candidates.contains(&candidate) {
                candidates.push(candidate);
            }
        }
        let mut changes: Vec<_> = candidates
            .iter()
            .flat_map(|candidate| indexes(plan, candidate))
            .map(|index| with_index(plan.clone(), index))
            .collect();
        // The default placement also gives an index's own order, its values, and a count of everything.
        let operation = &shape.operation;
        let is_of_use = |index: &&IndexPlan| {
            let first = meaning(index).map(|mut spec| spec.fields.swap_remove(0).path);
            let is_wanted = |first: Path| {
                shape.tests(&first)
                    || operation.distinct.as_ref() == Some(&first)
                    || shape.counts_everything()
            };
            index.storage == Storage::Entries && !self.is_pinned(index) && first.is_some_and(is_wanted)
        };
        changes.extend(
            self.space
                .base
                .indexes
                .iter()
                .filter(is_of_use)
                .map(|index| with_index(plan.clone(), index.clone())),
        );
        if shape.counts_everything() && plan.indexes.iter().all(|other| other.name != indexes::FOR_COUNTING) {
            changes.push(with_index(plan.clone(), indexes::for_counting()));
        }
        if branches.len() > 1 {
            let serve = |plan: CollectionPlan, candidates: &Vec<CandidateKey>| {
                indexes(&plan, &candidates[0]).into_iter().take(1).fold(plan, with_index)
            };
            changes.push(branches.iter().fold(plan.clone(), serve));
        }
        changes
    }

    /// Drops the indexes that later ones have made unnecessary.
    fn without_needless_indexes(&mut self, mut best: Estimate) -> Estimate {
        for index in best.table.plan().indexes.clone() {
            let is_optional =
                index.definition.spec().is_ok_and(|spec| !spec.unique && spec.expire_after_seconds.is_none());
            if !is_optional || self.is_pinned(&index) || matches!(index.storage, Storage::Key | Storage::None)
            {
                continue;
            }
            let mut plan = with_index(best.table.plan().clone(), unplaced(&index, Storage::None));
            plan.indexes.retain(|index| !(index.proposed && index.storage == Storage::None));
            best = self.estimate(plan).filter(|without| !is_improvement(&best, without)).unwrap_or(best);
        }
        best
    }

    /// The design after whichever new or changed index saves most on this shape, if one does.
    pub fn best_change_for(&mut self, design: &Estimate, at: usize) -> Option<Estimate> {
        let changed = self.helpful_changes(design, at).into_iter().chain([design.table.plan().clone()]);
        let designs = Vec::from_iter(
            changed
                .filter_map(|plan| self.estimate_with_shards(plan))
                .filter(|other| penalties(other) <= penalties(design)),
        );
        let best = designs.into_iter().min_by(|a, b| a.monthly_dollars.total_cmp(&b.monthly_dollars))?;
        let used = Vec::from_iter(
            best.shapes[at]
                .plan
                .route
                .accesses
                .iter()
                .filter_map(|access| access.via.index().map(String::from)),
        );
        Some(self.with_cheapest_entries(best, |index| used.contains(&index.name)))
    }

    /// Restores the declared indexes that help the rare shapes which the search left out.
    pub fn with_needed_indexes(&mut self, plan: &CollectionPlan) -> Option<Estimate> {
        let mut best = self.estimate(plan.clone())?;
        for default in &self.space.base.indexes {
            let is_dropped = |index: &IndexPlan| {
                index.name == default.name
                    && matches!(index.storage, Storage::Key | Storage::None)
                    && !self.is_pinned(index)
            };
            if plan.indexes.iter().any(is_dropped) {
                let restored =
                    self.estimate_with_shards(with_index(best.table.plan().clone(), default.clone()));
                best = restored.filter(|restored| is_improvement(restored, &best)).unwrap_or(best);
            }
        }
        Some(best)
    }

    /// Estimates the plan, with shards for any of its indexes that would be hot.
    fn estimate_with_shards(&mut self, plan: CollectionPlan) -> Option<Estimate> {
        let design = self.estimate(plan)?;
        let mut plan = design.table.plan().clone();
        for built in design.table.indexes().iter().filter(|built| Via::of(built) != Via::Table) {
            let index =
                plan.indexes.iter_mut().find(|index| index.name == *built.name && !self.is_pinned(index));
            if let Some((index, factor)) = index.zip(shard_factor(&design, &Via::of(built))) {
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
        Some(self.estimate(plan).filter(|sharded| penalties(sharded) < penalties(&design)).unwrap_or(design))
    }

    fn estimate(&mut self, mut plan: CollectionPlan) -> Option<Estimate> {
        self.tried += 1;
        self.work += self.shapes.len();
        let mut compile = |plan: &CollectionPlan| {
            Table::new(plan).map_err(|first_error| self.first_error.get_or_insert(first_error).clone()).ok()
        };
        let mut table = self.stats.observing(compile(&plan)?);
        // Where DynamoDB's own TTL cannot be used, expiry needs entries to find what is due.
        if table.expires() && !table.suits_native_ttl() {
            let is_idle = |index: &&mut IndexPlan| {
                index.storage == Storage::None
                    && meaning(index).is_some_and(|spec| spec.expire_after_seconds.is_some())
            };
            for index in plan
                .indexes
                .iter_mut()
                .filter(is_idle)
                .filter(|index| self.stats.hints().indexes.iter().all(|pinned| pinned.name != index.name))
            {
                index.clone_from(self.space.base.indexes.iter().find(|default| default.name == index.name)?);
            }
            table = self.stats.observing(compile(&plan)?);
        }
        Some(Estimate::new(table, self.stats, self.shapes, self.prices))
    }
}

/// Whether the id map would only refuse duplicates that are not expected: ObjectIds do not collide by chance, and
/// no query looks one up. A range of `_id`s, as in paging, cannot use the id map.
pub(crate) fn can_waive_id(stats: &Statistics<'_>) -> bool {
    stats.profile.has_only_object_ids()
        && !stats.demand.shapes.iter().any(|shape| shape.looks_up(&Path::id()))
}

/// Whether `new` is better on the criteria that outrank cost, or equal on those and clearly cheaper.
pub(crate) fn is_improvement(new: &Estimate, old: &Estimate) -> bool {
    let (new_penalties, old_penalties) = (penalties(new), penalties(old));
    new_penalties < old_penalties
        || (new_penalties == old_penalties && Criterion::Cost.tie_with(new) < old.monthly_dollars)
}

/// If the table or index has a hot key, the factor by which its partition keys must multiply.
pub(super) fn shard_factor(design: &Estimate, key_space: &Via) -> Option<f64> {
    design.violations.iter().find_map(|violation| match violation {
        LimitViolation::HotKey { via, write_units } if via == key_space => {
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

/// Replaces the index of that name, or adds it.
pub(super) fn with_index(mut plan: CollectionPlan, index: IndexPlan) -> CollectionPlan {
    match plan.indexes.iter_mut().find(|other| other.name == index.name) {
        Some(other) => *other = index,
        None => plan.indexes.push(index),
    }
    plan
}
