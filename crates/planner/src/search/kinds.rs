//! The other ways to keep an index's entries under the same keys: checked, exact or covering, or in fewer shards.

use std::collections::BTreeSet;

use dynaport_layout::plan::{IndexPlan, KeyPart};

use super::indexes::{fields_needed_by, fields_tested_by};
use crate::estimate::Statistics;
use crate::workload::Shape;

/// Of the reads that use an index, so many are given entries that cover them.
const MAX_COVERED: usize = 4;

/// `readers` are the shapes that go through it, the busiest first.
pub(super) fn variants(stats: &Statistics<'_>, index: &IndexPlan, readers: &[&Shape]) -> Vec<IndexPlan> {
    let bare = IndexPlan { projection: None, omit: None, checked: None, ..index.clone() };
    let mut variants =
        Vec::from([true, false].map(|checked| IndexPlan { checked: Some(checked), ..bare.clone() }));

    let is_covered = |shape: &&&Shape| shape.operation.change.is_none() && !shape.operation.only_counts;
    let reads = Vec::from_iter(readers.iter().filter(is_covered).copied().take(MAX_COVERED));
    let groups = reads.chunks(1).chain((reads.len() > 1).then_some(&reads[..]));
    variants.extend(groups.map(|shapes| covering(&bare, shapes)));

    if let [KeyPart::Shard { of, .. }] = &index.partition_key[..] {
        let fewest = KeyPart::Shard { shards: stats.shards_for_load(), of: of.clone() };
        variants.push(IndexPlan { partition_key: vec![fewest], ..index.clone() });
    }
    variants.retain(|variant| variant != index);
    variants
}

/// Entries with every field that these shapes need.
fn covering(bare: &IndexPlan, shapes: &[&Shape]) -> IndexPlan {
    let listed = shapes.iter().filter_map(|shape| fields_needed_by(shape)).flatten();
    let needed = BTreeSet::from_iter(listed.chain(shapes.iter().flat_map(|shape| fields_tested_by(shape))));
    let unlisted = Vec::from_iter(shapes.iter().filter(|shape| shape.operation.returns.is_none()));
    let Some(first) = unlisted.first() else {
        return IndexPlan { projection: Some(Vec::from_iter(needed)), ..bare.clone() };
    };
    let is_unwanted = |name: &&String| {
        !needed.contains(*name) && unlisted.iter().all(|shape| shape.operation.omits.contains(name))
    };
    IndexPlan {
        omit: Some(first.operation.omits.iter().filter(is_unwanted).cloned().collect()),
        ..bare.clone()
    }
}
