//! The search over designs.
//!
//! Every promising candidate is tried as the table's key. Under each, indexes are added one at a time, for as long
//! as one improves a shape's route or saves money. Hot keys get shards. The finished designs are then ranked. No
//! rule here depends on a field's name.

mod candidates;
mod counters;
mod indexes;
mod kinds;
mod rank;
mod refine;

use std::collections::BTreeSet;

use dynaport_layout::partition::PARTITION_WRITE_UNITS;
use dynaport_layout::plan::{CollectionPlan, IndexPlan, KeyPart, Storage};
use dynaport_layout::{InvalidPlan, Table};
use dynaport_mql::{Condition, IndexSpec, Path};
use dynaport_query::route::{Via, counted_fields};

pub(crate) use rank::{Criterion, closest_first, rank};
pub(crate) use refine::{can_waive_id, is_improvement};

use crate::Waiver;
use crate::cost::Prices;
use crate::design::{meaning, with_shards};
use crate::estimate::{Estimate, Growth, Statistics};
use crate::profile::FieldGroup;
use crate::workload::Demand;
use candidates::CandidateKey;
use refine::{Search, enforced_by_key, shard_factor, with_index};

// These bound the time that a search takes, whatever the workload.
const MAX_SHAPES: usize = 48;
const MAX_KEYS: usize = 48;
const MAX_GROUPS: usize = 128;
/// Once shapes have been routed this often, no further key is tried. The most promising come first.
const MAX_WORK: usize = 200_000;
const FINALISTS: usize = 4;

/// What the search will try for one collection. It is known before the data is read.
pub(crate) struct SearchSpace {
    /// The default plan.
    base: CollectionPlan,
    declared: Vec<IndexSpec>,
    keys: Vec<CandidateKey>,
    /// For each shape and each branch of it.
    for_shapes: Vec<Vec<Vec<CandidateKey>>>,
}

pub(crate) struct SearchResult {
    /// The best design under each key that was tried.
    pub designs: Vec<Estimate>,
    pub tried: usize,
}

impl SearchSpace {
    pub fn new(base: &CollectionPlan, demand: &Demand) -> Self {
        let declared: Vec<_> = base.indexes.iter().filter_map(meaning).collect();
        let for_shapes: Vec<_> = demand
            .shapes
            .iter()
            .take(MAX_SHAPES)
            .map(|shape| candidates::of_shape(shape, &declared))
            .collect();
        let mut keys = vec![CandidateKey::by_id()];
        if demand.has_evidence() {
            let (unique, others): (Vec<_>, Vec<_>) =
                declared.iter().filter(|spec| spec.is_total()).partition(|spec| spec.unique);
            let suggested = unique
                .into_iter()
                .flat_map(candidates::of_index)
                .chain(for_shapes.iter().flatten().flatten().cloned());
            for candidate in suggested.chain(others.into_iter().flat_map(candidates::of_index)) {
                let is_same = |other: &CandidateKey| {
                    (other.partition_key(), other.sort_key())
                        == (candidate.partition_key(), candidate.sort_key())
                };
                if keys.len() < MAX_KEYS && !candidate.partition_key().is_empty() && !keys.iter().any(is_same)
                {
                    keys.push(candidate);
                }
            }
        }
        Self { base: base.clone(), declared, keys, for_shapes }
    }

    /// The groups of fields to profile, so that every design here, and the plan as it stands, can be estimated.
    pub fn groups(&self, demand: &Demand) -> BTreeSet<FieldGroup> {
        let pinned = pinned(&self.base, demand);
        let mut groups: BTreeSet<_> =
            demand.hints.fields().map(|path| FieldGroup::of_fields([&path])).collect();
        for table in [&self.base, &pinned].into_iter().filter_map(|plan| Table::new(plan).ok()) {
            for key in table.indexes().iter().map(|index| &index.key).chain([table.key()]) {
                let partition = FieldGroup::of_parts(&key.partition);
                groups.extend([FieldGroup::of_fields(partition.fields()), partition]);
                groups.extend(
                    key.parts().flat_map(|part| part.inputs()).map(|path| FieldGroup::of_fields([path])),
                );
            }
        }
        let indexed = self
            .declared
            .iter()
            .map(|spec| FieldGroup::of_fields(spec.fields.iter().map(|field| &field.path)));
        let suggested =
            self.keys.iter().chain(self.for_shapes.iter().flatten().flatten()).flat_map(CandidateKey::groups);
        let tested = demand.shapes.iter().flat_map(|shape| shape.operation.filter.leaves());
        let tested = tested.filter_map(|leaf| {
            if let Condition::Field(path, _) = leaf { Some(FieldGroup::of_fields([path])) } else { None }
        });
        let sorted = demand.shapes.iter().flat_map(|shape| &shape.operation.sort);
        let sorted = sorted.map(|field| FieldGroup::of_fields([&field.path]));
        let counted = demand.shapes.iter().filter_map(|shape| counted_fields(&shape.operation));
        let counted = counted.map(|fields| FieldGroup::of_fields(fields.into_iter().map(|(path, _)| path)));
        for group in indexed.chain(suggested).chain(tested).chain(sorted).chain(counted) {
            // Without a field's own profile, an array in it would go unnoticed.
            if groups.len() < MAX_GROUPS || (group.members().len() == 1 && groups.len() < 4 * MAX_GROUPS) {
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

    pub fn search(
        &self,
        stats: &Statistics<'_>,
        prices: &Prices,
        waivers: &[Waiver],
    ) -> Result<SearchResult, InvalidPlan> {
        let shapes = &stats.demand.shapes[..self.for_shapes.len()];
        let mut search = Search::new(self, stats, shapes, prices, waivers);
        let is_pinned = stats.hints().partition_key.is_some();
        let mut start = pinned(&self.base, stats.demand);
        start.eventual |= waivers.contains(&Waiver::Consistency);
        let keys = if is_pinned { vec![start] } else { self.table_keys(stats, start) };
        let mut designs = Vec::new();
        for mut plan in keys {
            if search.work > MAX_WORK {
                break;
            }
            // Shards change which indexes pay off, so the search is repeated for each shard count.
            for _ in 0..3 {
                let Some(design) = search.under_key(plan.clone()) else {
                    break;
                };
                // Entries double the table's writes, so an index may have been rejected only because it would make
                // the key hot.
                let lacks_headroom = design.count(Growth::WithData) > 0
                    && 2.0 * design.key_spaces[0].peak.writes > PARTITION_WRITE_UNITS;
                let heat = shard_factor(&design, &Via::Table).or(lacks_headroom.then_some(2.0));
                let unique_by = enforced_by_key(&design.table);
                designs.push(design);
                let Some(factor) =
                    heat.filter(|_| !is_pinned && plan.partition_key != [KeyPart::field("_id")])
                else {
                    break;
                };
                indexes::shard(&mut plan.partition_key, unique_by, factor);
            }
        }
        if shapes.len() < stats.demand.shapes.len() {
            search.shapes = &stats.demand.shapes;
            let finalists = closest_first(&designs, &rank(&designs).1).into_iter().take(FINALISTS);
            designs =
                finalists.filter_map(|at| search.with_needed_indexes(designs[at].table.plan())).collect();
        }
        match search.first_error.filter(|_| designs.is_empty()) {
            Some(first_error) => Err(first_error),
            None => Ok(SearchResult { designs, tried: search.tried }),
        }
    }

    /// The default plan under each key that is worth trying, the plain `_id` first.
    fn table_keys(&self, stats: &Statistics<'_>, default: CollectionPlan) -> Vec<CollectionPlan> {
        let fits = |key: &&CandidateKey| {
            key.fields().all(|path| stats.can_be_key(path))
                && key.partition.iter().all(|path| stats.is_usual(path))
        };
        let keyed = |key: &CandidateKey| CollectionPlan {
            partition_key: key.partition_key(),
            sort_key: key.sort_key(),
            index_insertion: false,
            ..default.clone()
        };
        let mut keys = Vec::from_iter(self.keys.iter().filter(fits).map(keyed));
        let ordered = with_shards(default.in_id_order(), stats.shards_for_load());
        // Only `_id`s that are no ObjectIds pay for the order of insertion.
        if stats.profile.object_ids < stats.profile.documents {
            keys.insert(1, CollectionPlan { index_insertion: false, ..ordered.clone() });
        }
        keys.insert(1, ordered);
        keys
    }

    /// The design after the one change to its indexes that saves most on a shape. `None` for a rare shape.
    pub fn best_change_for(
        &self,
        design: &Estimate,
        shape: usize,
        stats: &Statistics<'_>,
        prices: &Prices,
    ) -> Option<Estimate> {
        let mut search = Search::new(self, stats, &stats.demand.shapes, prices, &[]);
        self.for_shapes.get(shape).and_then(|_| search.best_change_for(design, shape))
    }

    /// The best design that can be reached from the one in use by building indexes online.
    pub fn extend(&self, today: &Estimate, stats: &Statistics<'_>, prices: &Prices) -> Estimate {
        let shapes = &stats.demand.shapes[..self.for_shapes.len()];
        let mut search = Search::new(self, stats, shapes, prices, &[]);
        let start = Estimate::new(today.table.clone(), stats, shapes, prices);
        let best =
            search.improved(start, |design| additions(today.table.plan(), design.table.plan()).is_some());
        let best = search.with_cheapest_entries(best, |index| !today.table.plan().indexes.contains(index));
        let best = search.with_counters(best, |_, design| design);
        Estimate::new(best.table, stats, &stats.demand.shapes, prices)
    }
}

/// The indexes that `next` has beyond `today`. `None` unless gateways can build them all, and no other changes.
pub(crate) fn additions(today: &CollectionPlan, next: &CollectionPlan) -> Option<Vec<IndexPlan>> {
    let added: Vec<_> = next.indexes.iter().filter(|index| !today.indexes.contains(index)).cloned().collect();
    let keeps_all =
        today.indexes.iter().all(|index| index.storage == Storage::None || next.indexes.contains(index));
    (keeps_all && added.iter().all(|index| index.storage == Storage::Entries)).then_some(added)
}

/// The default plan with the user's pins in place.
fn pinned(base: &CollectionPlan, demand: &Demand) -> CollectionPlan {
    let hints = &demand.hints;
    let mut plan = base.clone();
    if let Some(partition_key) = &hints.partition_key {
        (plan.partition_key, plan.sort_key) =
            (partition_key.clone(), hints.sort_key.clone().unwrap_or_default());
        plan.index_insertion &= plan.sort_key == base.sort_key
            && matches!(&partition_key[..], [KeyPart::Shard { of, .. }] if *of == ["_id"]);
    }
    hints.indexes.iter().fold(plan, |plan, index| with_index(plan, index.clone()))
}
