//! What an index can answer by itself, with no look at the items.

use dynaport_layout::index::Carried;
use dynaport_layout::key::{MAX_PARTITION_BYTES, Part, WHOLE_SORT_BYTES, cut};
use dynaport_layout::{KeyRange, SortRange, names};
use dynaport_mql::order::Class;
use dynaport_mql::{Condition, Number, Path};

use super::Method;
use super::bound::{ConstrainedField, FieldConstraint};
use super::candidate::Candidate;

impl Candidate<'_> {
    /// Whether each item has to be read from the table too.
    pub fn fetches(&self) -> bool {
        let (Some(index), operation) = (self.index, self.operation) else { return false };
        // A write must start from the item as it is now, which a GSI may not have seen yet.
        let needs_item = operation.change.is_some();
        match (&index.native, &index.carried) {
            (Some(native), _) => match &native.projection {
                None => needs_item && !native.is_local,
                Some(projection) => {
                    let is_projected =
                        |name: &str| projection.iter().any(|held| *held == names::attribute_for(name, true));
                    needs_item || operation.returns.is_none() || !self.needs_only(is_projected)
                }
            },
            (None, Some(carried)) if index.is_exact() && !needs_item => {
                let is_omitted = |name| operation.omits.contains(name);
                let has_the_rest =
                    matches!(carried, Carried::AllBut(left_out) if left_out.iter().all(is_omitted));
                !((operation.returns.is_some() || has_the_rest)
                    && self.needs_only(|name| carried.holds(name.as_bytes())))
            }
            (None, _) => true,
        }
    }

    /// Whether every field that the operation names lies in a top-level one that is held.
    fn needs_only(&self, is_held: impl Fn(&str) -> bool) -> bool {
        let (operation, is_held) = (self.operation, |path: &Path| is_held(&path.names()[0]));
        operation.returns.iter().flatten().all(is_held)
            && operation.sort.iter().all(|field| is_held(&field.path))
            && operation
                .filter
                .leaves()
                .iter()
                .all(|leaf| matches!(leaf, Condition::Field(path, _) if is_held(path)))
    }

    /// Whether the keys that the method reads are exactly those whose values pass the constraints.
    pub fn has_exact_ranges(
        &self,
        constrained: &[ConstrainedField<'_>],
        fixed_parts: usize,
        method: &Method,
    ) -> bool {
        let is_exact = |field: &ConstrainedField<'_>| match &field.constraint {
            FieldConstraint::Values(_) => true,
            FieldConstraint::Prefix(_) => false,
            FieldConstraint::Range { low, high } => {
                let ends = || low.iter().chain(high).map(|end| end.value);
                let has_class = |class| ends().all(|end| Class::of(end) == class);
                // A Query includes both of its ends, so it can exclude a value only if more of the key follows.
                let is_followed = fixed_parts + 1 < self.sort.0.len();
                [Class::Number, Class::Text, Class::ObjectId, Class::Date].into_iter().any(has_class)
                    && ends().all(|end| Number::of(end.view()) != Some(Number::NaN))
                    && (is_followed || high.is_none_or(|end| end.is_included))
            }
        };
        let is_whole = |range: &KeyRange| {
            let longest = match &range.sort {
                SortRange::All => 0,
                SortRange::BeginsWith(prefix) => prefix.len(),
                SortRange::Between(low, high) => low.len().max(high.len()),
            };
            longest < WHOLE_SORT_BYTES && cut(&range.partition, MAX_PARTITION_BYTES).is_none()
        };
        self.index.is_none_or(|index| index.is_exact())
            && constrained.iter().all(is_exact)
            && matches!(method, Method::Query(ranges) if ranges.iter().all(is_whole))
    }

    /// Whether the field that `distinct` asks for comes next in the key, with all of each match's values. Only an index
    /// that MongoDB has too will do, because through an index MongoDB counts a missing field as null.
    pub fn lists_values(&self, constrained: &[ConstrainedField<'_>], fixed_parts: usize) -> bool {
        let (Some(index), Some(wanted)) = (self.index, &self.operation.distinct) else { return false };
        let is_next = matches!(self.sort.0.get(fixed_parts), Some(Part::Field { path, descending: false }) if path == wanted);
        let has_arrays = index.spec.fields.iter().any(|field| !index.is_scalar(&field.path));
        is_next
            && index.is_declared
            && index.native.is_none()
            && self.agrees_with(self.sort.1)
            && (!has_arrays || constrained.is_empty() && wanted.names().len() == 1)
    }
}
