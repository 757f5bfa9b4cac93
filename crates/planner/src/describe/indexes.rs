//! What each index costs, and why it is stored as it is.

use dynaport_layout::plan::{IndexPlan, KeyPart, Storage};
use dynaport_layout::{Index, Table, names};
use dynaport_query::route::Via;

use super::design::spell;
use super::{DesignOrigin, RankedDesigns};
use crate::analysis::IndexAnalysis;
use crate::cost::Units;
use crate::estimate::{Estimate, Growth, ItemSizes, ShapeEstimate, units_of};
use crate::words::{count, sentence};

pub(super) fn all(ranked: &RankedDesigns<'_>) -> Vec<IndexAnalysis> {
    let table = &ranked.chosen().table;
    let planned = |name: &str| table.plan().indexes.iter().find(|index| index.name == name);
    let built = table.indexes().iter().map(|index| analyse(ranked, index, planned(&index.name)));
    let unbuildable = table.plan().indexes.iter().filter_map(|index| {
        Some(idle(&index.name, Storage::None, sentence(&index.definition.spec().err()?.0)))
    });
    built.chain(unbuildable).collect()
}

fn idle(name: &str, storage: Storage, note: String) -> IndexAnalysis {
    IndexAnalysis {
        name: name.into(),
        storage,
        partition_key: Vec::new(),
        sort_key: Vec::new(),
        note,
        read_units_per_second: 0.0,
        write_units_per_second: 0.0,
        bytes: 0.0,
        monthly_dollars: 0.0,
        saving_as_gsi: None,
    }
}

/// `plan` is `None` for the id map and the order of insertion, which no plan lists.
fn analyse(ranked: &RankedDesigns<'_>, index: &Index, plan: Option<&IndexPlan>) -> IndexAnalysis {
    let (stats, design, via) = (ranked.stats, ranked.chosen(), Via::of(index));
    let described = idle(&index.name, index.storage, note(ranked, index, plan));
    if via == Via::Table {
        return described;
    }
    let load = |(shape, routed): (&crate::workload::Shape, &ShapeEstimate)| {
        units_of(routed.usage.charges.iter().filter(|charge| charge.on == via)).times(shape.per_second)
    };
    let units: Units = stats.demand.shapes.iter().zip(&design.shapes).map(load).sum();
    let bytes =
        if stats.is_nominal() { 0.0 } else { ItemSizes::new(stats, &design.table).stored_bytes(Some(index)) };
    let partition = if index.storage == Storage::Lsi { design.table.key() } else { &index.key };
    IndexAnalysis {
        partition_key: spell(&partition.partition),
        sort_key: spell(&index.key.sort),
        read_units_per_second: units.reads,
        write_units_per_second: units.writes,
        bytes,
        monthly_dollars: ranked.prices.monthly(units, bytes),
        saving_as_gsi: saving_as_gsi(ranked, index),
        ..described
    }
}

fn note(ranked: &RankedDesigns<'_>, index: &Index, plan: Option<&IndexPlan>) -> String {
    let (stats, spec) = (ranked.stats, &index.spec);
    let is_reader = |routed: &&ShapeEstimate| {
        routed.plan.route.accesses.iter().any(|access| access.via.index() == Some(&index.name))
    };
    let readers = ranked.chosen().shapes.iter().filter(is_reader).count();
    let is_pinned = ranked.basis != DesignOrigin::Given
        && stats.hints().indexes.iter().any(|pinned| pinned.name == *index.name);
    let shapes = stats.demand.shapes.iter().zip(&ranked.chosen().shapes);
    let worst =
        shapes.filter(|(shape, _)| shape.tests(&spec.fields[0].path)).map(|(_, routed)| routed.growth).max();

    let why = match index.storage {
        _ if index.is_insertion_order() => {
            "It keeps the documents whose `_id` is no ObjectId in the order of insertion."
        }
        _ if plan.is_none() => "It finds a document by `_id`, and keeps `_id` unique.",
        _ if is_pinned => "The workload file pins it.",
        Storage::Key => "The table's key holds its fields, so it costs nothing.",
        Storage::None if spec.expire_after_seconds.is_some() => "DynamoDB's own TTL does its work.",
        Storage::None if ranked.basis == DesignOrigin::Given => "The plan keeps only its definition.",

        Storage::None if worst == Some(Growth::WithData) => {
            "Its queries would grow with the data all the same, or it would break a limit, so only its definition is kept."
        }
        Storage::None if worst.is_some() => {
            "Its queries do as well without it, so only its definition is kept."
        }
        Storage::None => "No query of the workload uses it, so only its definition is kept.",
        Storage::Lsi => "It shares the table's partition key, so it is consistent without a transaction.",
        Storage::Gsi => "Its reads may lag, which spares writes a transaction.",
        Storage::Entries if spec.unique => "It is unique, which only entries can enforce beside the key.",
        Storage::Entries if spec.expire_after_seconds.is_some() => "Expiry reads it.",
        Storage::Entries if spec.fields.iter().any(|field| stats.is_array(&field.path)) => {
            "It indexes an array, which only entries can hold."
        }
        Storage::Entries => "Entries let its reads see the latest write.",
    };
    let notes = [
        plan.is_some_and(|plan| plan.proposed)
            .then(|| "MongoDB has no such index; the planner proposes it.".into()),
        Some(why.into()),
        (index.is_checked && plan.is_some()).then(|| {
            "Its entries are checked against their items when read, which spares writes a transaction.".into()
        }),
        index
            .carried
            .as_ref()
            .map(|_| "Its entries carry fields, so that reads need not fetch the items.".into()),
        (!spec.is_total() && Via::of(index) != Via::Table).then(|| {
            format!(
                "It has {} for every 100 documents.",
                count((100.0 * stats.entries(index)).round(), "item")
            )
        }),
        (readers > 0).then(|| format!("It serves {}.", count(readers as f64, "shape"))),
    ];
    Vec::from_iter(notes.into_iter().flatten()).join(" ")
}

fn saving_as_gsi(ranked: &RankedDesigns<'_>, index: &Index) -> Option<f64> {
    let (stats, design) = (ranked.stats, ranked.chosen());
    let needs_entries = index.spec.unique
        || index.spec.expire_after_seconds.is_some()
        || index.spec.fields.iter().any(|field| stats.is_array(&field.path));
    if needs_entries || index.storage == Storage::Gsi {
        return None;
    }
    let mut plan = design.table.plan().clone();
    let changed = plan.indexes.iter_mut().find(|planned| planned.name == *index.name)?;
    if changed.partition_key.is_empty() {
        changed.partition_key =
            if index.storage == Storage::Lsi { plan.partition_key.clone() } else { vec![KeyPart::shards(1)] };
    }
    changed.sort_key.pop_if(|part| matches!(part, KeyPart::Field { field, .. } if field == names::NATURAL));
    (changed.storage, changed.eventual, changed.scalar) = (Storage::Gsi, true, Vec::new());
    (changed.omit, changed.checked) = (None, None);
    let with_gsi = Estimate::new(Table::new(&plan).ok()?, stats, &stats.demand.shapes, ranked.prices);
    Some((design.monthly_dollars - with_gsi.monthly_dollars).max(0.0))
}
