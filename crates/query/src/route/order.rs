//! Whether a range of keys comes in the order that an operation asks for.

use dynaport_mql::{IndexField, Path};

use super::Order;
use super::bound::ConstrainedField;
use super::candidate::Candidate;
use dynaport_layout::key::Part;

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
            _ => false,
        });
        match (is_in_order && self.agrees_with(self.sort.1), is_backward) {
            (false, _) => Order::InMemory,
            (true, Some(true)) => Order::Backward,
            (true, _) => Order::Forward,
        }
    }
}
