//! Whether a range of keys comes in the order that an operation asks for.

use dynaport_mql::{IndexField, Path};

use super::bound::ConstrainedField;
use super::candidate::Candidate;
use super::{KeyMerge, Order};
use dynaport_layout::key::Part;
use dynaport_layout::plan::Storage;

impl Candidate<'_> {
    pub fn order(&self, constrained: &[ConstrainedField<'_>], fixed_parts: usize) -> Order {
        // Within one range, a field that the key fixes has one value. A bucket does not fix its field.
        let is_constant = |path: &Path| {
            let mut fixed = self.partition.0.iter().chain(&self.sort.0[..fixed_parts]);
            self.is_scalar(path)
                && fixed.any(|part| part.spells(path))
                && constrained.iter().any(|field| field.path == path && field.values().is_some())
        };
        let wanted: Vec<&IndexField> =
            self.operation.sort.iter().filter(|field| !is_constant(&field.path)).collect();
        if self.operation.sort.is_empty() {
            return Order::Any;
        }
        // A bucket just before its own field changes nothing about the order.
        let parts = &self.sort.0[fixed_parts..];
        let is_redundant = |at: usize| match (&parts[at], parts.get(at + 1)) {
            (Part::Bucket { path, descending, .. }, Some(next)) => {
                *next == Part::Field { path: path.clone(), descending: *descending }
            }
            _ => false,
        };
        let mut stored = (0..parts.len()).filter(|&at| !is_redundant(at)).map(|at| &parts[at]);
        let mut is_backward = None;
        let is_in_order = wanted.iter().all(|field| match stored.next() {
            Some(Part::Field { path, descending }) if *path == field.path && self.is_scalar(path) => {
                let differs = *descending != field.descending;
                *is_backward.get_or_insert(differs) == differs
            }
            // Where every `_id` is an ObjectId, they are the order of insertion.
            Some(Part::Insertion { path, descending })
                if *path == field.path && self.has_only_object_ids() =>
            {
                let differs = *descending != field.descending;
                *is_backward.get_or_insert(differs) == differs
            }
            _ => false,
        });
        // A sort by a listed field says in which direction MongoDB walks the index, and so meets ties. One by fields
        // that have only one value says nothing.
        let is_backward = is_backward.unwrap_or_else(|| {
            let is_reversed = self
                .operation
                .sort
                .iter()
                .find(|field| has_several_values(constrained, &field.path))
                .is_some_and(|listed| {
                    let mut declared = self.declared_fields(constrained).iter();
                    declared.any(|field| field.path == listed.path && field.descending != listed.descending)
                });
            is_reversed != self.is_stored_reversed(constrained)
        });

        match (is_in_order && self.agrees_with(self.sort.1), is_backward) {
            (false, _) => Order::InMemory,
            (true, true) => Order::Backward,
            (true, false) => Order::Forward,
        }
    }

    /// Whether MongoDB's order of the index is the reverse of the stored one.
    pub fn is_stored_reversed(&self, constrained: &[ConstrainedField<'_>]) -> bool {
        let declared = self.declared_fields(constrained);
        let differs = |part: &Part| {
            Some(declared.iter().find(|field| part.spells(&field.path))?.descending != part.is_descending())
        };
        self.sort.0.iter().find_map(differs).unwrap_or(false)
    }

    pub fn merge(&self, constrained: &[ConstrainedField<'_>], is_ordered: bool) -> KeyMerge {
        let sort = &self.operation.sort;
        let is_listed =
            |field: &IndexField| constrained.iter().any(|it| *it.path == field.path && it.values().is_some());
        match is_ordered {
            true if sort.iter().any(|field| has_several_values(constrained, &field.path)) => KeyMerge::None,
            true if !(self.is_sharded() && sort.iter().all(is_listed)) => KeyMerge::AfterPrefix,
            _ if self.is_sharded() => KeyMerge::WholeKey,
            _ => KeyMerge::None,
        }
    }

    /// Those of the index that MongoDB would walk. The table's key can stand for several.
    fn declared_fields(&self, constrained: &[ConstrainedField<'_>]) -> &[IndexField] {
        let in_key = || {
            self.table.indexes().iter().find(|index| {
                index.storage == Storage::Key
                    && constrained.iter().any(|field| *field.path == index.spec.fields[0].path)
            })
        };
        self.index.or_else(in_key).map_or(&[], |index| &index.spec.fields)
    }

    fn has_only_object_ids(&self) -> bool {
        self.table.plan().index_insertion && !self.table.observed().has_other_ids
    }
}

fn has_several_values(constrained: &[ConstrainedField<'_>], path: &Path) -> bool {
    constrained.iter().any(|field| field.path == path && field.values().is_some_and(|all| all.len() > 1))
}
