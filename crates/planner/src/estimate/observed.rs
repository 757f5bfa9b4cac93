//! What the catalog would come to know of a collection under one design, once it is copied and in use.

use dynaport_layout::{Index, Observed, Table};
use dynaport_mql::Change;

use super::{MAX_ENTRIES, Statistics};

impl Statistics<'_> {
    pub fn observing(&self, table: Table) -> Table {
        let mut observed = Observed::of_empty(table.plan());
        table.plan().sizing.iter().for_each(|sizing| observed.merge(&sizing.observed));
        if table.plan().index_insertion {
            observed.has_other_ids |= self.profile.object_ids < self.profile.documents;
            observed.has_object_ids |= self.profile.object_ids > 0.0 || !observed.has_other_ids;
        }
        for index in table.entry_indexes() {
            let Some(history) = observed.indexes.get_mut(&*index.name) else { continue };
            let paths = index.spec.fields.iter().map(|field| &field.path);
            history.arrays.extend(paths.filter(|path| self.is_array(path)).map(ToString::to_string));
            history.has_moved |= self
                .demand
                .shapes
                .iter()
                .filter_map(|shape| shape.operation.change.as_ref())
                .any(|change| moves_in(change, index));
            if self.most_entries(index) > MAX_ENTRIES {
                observed.checked.insert(index.name.to_string());
            }
        }
        table.observing(&observed)
    }

    /// Of any one document.
    pub fn most_entries(&self, index: &Index) -> u64 {
        let fields = index.spec.fields.iter().filter_map(|field| self.field(&field.path));
        fields.map(|field| field.most_elements).fold(1, u64::max)
    }
}

/// An element that is added to an array takes none away.
fn moves_in(change: &Change, index: &Index) -> bool {
    index.spec.fields.iter().any(|field| match change {
        Change::Remove => false,
        Change::Fields { added_to, .. } if added_to.contains(&field.path) => false,
        change => change.touches(&field.path),
    })
}
