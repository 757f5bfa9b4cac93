//! A design in brief: its keys, its fields, and what it asks of the application.

use std::collections::BTreeSet;

use dynaport_layout::Index;
use dynaport_layout::key::Part;
use dynaport_layout::plan::Storage;
use dynaport_mql::Path;

use crate::Waiver;
use crate::analysis::{DesignSummary, FieldAnalysis};
use crate::design::meaning;
use crate::estimate::{Estimate, Statistics};
use crate::profile::FieldGroup;
use crate::review::UNCHECKED_ID;
use crate::words::{list, quoted};

pub(super) fn summary(design: &Estimate, stats: &Statistics<'_>) -> DesignSummary {
    let (key, keys) = (design.table.key(), design.key_spaces[0].keys);
    DesignSummary {
        partition_key: spell(&key.partition),
        sort_key: spell(&key.sort),
        indexes: design
            .table
            .indexes()
            .iter()
            .filter_map(index_in_brief)
            .chain(design.table.counters().iter().map(ToString::to_string))
            .collect(),
        monthly_dollars: design.monthly_dollars,
        partition_keys: if stats.is_nominal() { 0.0 } else { keys },
        items_per_key: if stats.is_nominal() { 0.0 } else { (stats.documents / keys).max(1.0) },
        peak_key_writes: design.peak_key_writes(),
    }
}

pub(super) fn spell(parts: &[Part]) -> Vec<String> {
    parts.iter().map(Part::to_string).collect()
}

pub(super) fn index_in_brief(index: &Index) -> Option<String> {
    let fields = list(index.spec.fields.iter().map(|field| &field.path));
    match index.storage {
        Storage::Lsi => Some(format!("LSI on {}", list(spell(&index.key.sort)))),
        Storage::Gsi => Some(format!("GSI on {fields}")),
        Storage::Entries if index.is_insertion_order() => Some("entries in the order of insertion".into()),
        Storage::Entries if index.is_checked => Some(format!("checked entries on {fields}")),
        Storage::Entries if index.carried.is_some() => Some(format!("covering entries on {fields}")),
        Storage::Entries => Some(format!("entries on {fields}")),
        Storage::Key | Storage::None => None,
    }
}

pub(super) fn fields(stats: &Statistics<'_>) -> Vec<FieldAnalysis> {
    let analyse = |(path, field): (&Path, &crate::profile::FieldProfile)| {
        let group = stats.group(&FieldGroup::of_fields([path]))?;
        Some(FieldAnalysis {
            path: path.to_string(),
            types: field.types(),
            distinct: group.distinct,
            is_growing: stats.is_growing(path),
            null_or_missing_share: field.null_share(),
            heaviest_value_share: group.heaviest.first().map_or(1.0 / group.distinct, |(_, share)| *share),
            most_elements: field.most_elements,
        })
    };
    stats.profile.fields.iter().filter_map(analyse).collect()
}

/// What this design changes for the application, beyond what the review of any plan says.
pub(super) fn differences(design: &Estimate) -> Vec<String> {
    let (table, plan) = (&design.table, design.table.plan());
    let native = table.indexes().iter().filter(|index| index.native.is_some()).map(|index| &index.key);
    let in_keys =
        native.chain([table.key()]).flat_map(|key| key.parts()).flat_map(Part::inputs).map(Path::to_string);
    let mut single: BTreeSet<_> =
        in_keys.chain(plan.indexes.iter().flat_map(|index| index.scalar.clone())).collect();
    single.remove("_id");
    let is_buildable = |index| meaning(index).is_some_and(|spec| spec.expire_after_seconds.is_none());
    let dropped: Vec<_> = plan
        .indexes
        .iter()
        .filter(|index| index.storage == Storage::None && is_buildable(*index))
        .map(|index| &index.name)
        .collect();
    let differences = [
        (!plan.index_id).then(|| UNCHECKED_ID.into()),
        plan.eventual.then(|| Waiver::Consistency.consequence().into()),
        (!single.is_empty()).then(|| {
            format!(
                "a write that makes an array of {} is refused, because keys hold one value",
                quoted(&single, "or")
            )
        }),
        (!dropped.is_empty()).then(|| {
            format!(
                "only the definition of index {} is kept, so a new query that needs it may scan",
                quoted(dropped, "and")
            )
        }),
    ];
    differences.into_iter().flatten().collect()
}
