//! Warnings about names in a workload file or a plan that match nothing, and so are probably misspelled.

use std::collections::BTreeSet;

use dynaport_layout::key::Part;
use dynaport_mql::{Condition, Path};

use super::RankedDesigns;
use crate::words::quoted;
use crate::workload::Origin;

pub(super) fn all(ranked: &RankedDesigns<'_>) -> Vec<String> {
    let (stats, table) = (ranked.stats, &ranked.chosen().table);
    let is_absent = |path: &&Path| stats.field(path).is_some_and(|field| field.null_share() == 1.0);

    let in_key: BTreeSet<_> = table.key().parts().flat_map(Part::inputs).filter(is_absent).collect();
    let written = stats.demand.shapes.iter().filter(|shape| shape.origin == Origin::Written);
    let queried = written.flat_map(|shape| {
        let tested = shape.operation.filter.leaves().into_iter().filter_map(|leaf| match leaf {
            Condition::Field(path, _) => Some(path),
            _ => None,
        });
        tested.chain(shape.operation.sort.iter().map(|field| &field.path))
    });
    let hinted = Vec::from_iter(stats.hints().fields());
    let named: BTreeSet<_> = queried.chain(&hinted).filter(is_absent).collect();
    let is_index =
        |name: &String| name == "*" || table.plan().indexes.iter().any(|index| index.name == *name);
    let no_indexes = Vec::from_iter(stats.hints().eventual.iter().filter(|name| !is_index(name)));

    let doubts = [
        (!in_key.is_empty()).then(|| {
            format!("no document has a value for {}, which the key is made of.", quoted(in_key, "or"))
        }),
        (!named.is_empty()).then(|| {
            format!("no document has a value for {}, which the workload file names.", quoted(named, "or"))
        }),
        (!no_indexes.is_empty()).then(|| {
            format!("`eventual` names {}, and the plan has no such index.", quoted(no_indexes, "and"))
        }),
    ];
    doubts.into_iter().flatten().collect()
}
