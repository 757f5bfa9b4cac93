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
        // A sort by nothing but fixed fields still says in which direction MongoDB walks the index, and so meets ties.
        let is_backward = is_backward.or_else(|| {
            let (first, declared) = (&self.operation.sort[0], self.declared_fields(constrained));
            let declared = declared.iter().find(|field| field.path == first.path)?;
            Some((declared.descending != first.descending) != self.is_stored_reversed(constrained))
        });
        match (is_in_order && self.agrees_with(self.sort.1), is_backward) {
            (false, _) => Order::InMemory,
            (true, Some(true)) => Order::Backward,
            (true, _) => Order::Forward,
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
        let has_several_values = |path: &Path| {
            constrained
                .iter()
                .any(|field| field.path == path && field.values().is_some_and(|all| all.len() > 1))
        };
        match is_ordered {
            true if self.operation.sort.iter().any(|field| has_several_values(&field.path)) => KeyMerge::None,
            true => KeyMerge::AfterPrefix,
            false if self.is_sharded() => KeyMerge::WholeKey,
            false => KeyMerge::None,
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
