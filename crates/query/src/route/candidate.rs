//! Tries the table's key and each index on one branch of a filter, and keeps the best.

use std::cmp::Reverse;

use dynaport_mql::raw::Value;
use dynaport_mql::{Collation, Condition, Operation, Path, Test};

use super::bound::{ConstrainedField, FieldConstraint, KeyProperties, narrow};
use super::implication::holds_every_match;
use super::{Access, Bound, Method, Order, Via, ranges};
use dynaport_layout::key::Part;
use dynaport_layout::plan::Storage;
use dynaport_layout::{Index, Key, Table, names};

/// What a partial or sparse index is worth for the documents that it leaves out; see [`ConstrainedField::weight`].
const PARTIAL_WEIGHT: u32 = 1;
/// Past this many shards, a Query for each would make a short read much dearer than a Scan does.
const MAX_INTERLEAVED_SHARDS: u32 = 64;

pub(super) struct RatedAccess {
    pub access: Access,
    /// How much of the collection the keys rule out, by a rule of thumb. Zero is nothing.
    pub selectivity: u32,
    /// Whether its key has any field but `_id`.
    pub has_mutable_key: bool,
}

pub(super) fn best(table: &Table, operation: &Operation, branch: &[&Condition]) -> RatedAccess {
    let indexes = table.indexes().iter().filter(|index| match index.storage {
        Storage::Entries | Storage::Lsi => true,
        Storage::Gsi => index.is_eventual || operation.accepts_lag,
        Storage::Key | Storage::None => false,
    });
    let paths = [None].into_iter().chain(indexes.map(Some));
    let choices = paths.filter_map(|index| Candidate::new(table, index, operation).try_on(branch));
    let merit = |choice: &RatedAccess| {
        let access = &choice.access;
        (choice.selectivity, access.order != Order::InMemory, !access.fetches, Reverse(access.fan_out()))
    };
    // Of equals the first wins, and the table comes first.
    choices.min_by_key(|choice| Reverse(merit(choice))).unwrap_or_else(|| scan(table, operation, branch))
}

fn scan(table: &Table, operation: &Operation, branch: &[&Condition]) -> RatedAccess {
    let access = Access {
        via: Via::Table,
        method: Method::Scan,
        bound: Vec::new(),
        residual: branch.iter().copied().cloned().collect(),
        order: if operation.sort.is_empty() { Order::Any } else { Order::InMemory },
        is_unique: false,
        fetches: false,
        is_consistent: !operation.accepts_lag,
        is_scan: true,
        is_interleaved: false,
        can_move: table.key().can_move(),
    };
    RatedAccess { access, selectivity: 0, has_mutable_key: table.key().can_move() }
}

/// The table's key or an index, as one operation sees it.
pub(super) struct Candidate<'a> {
    table: &'a Table,
    index: Option<&'a Index>,
    pub operation: &'a Operation,
    /// An LSI's partition key is the table's, and has the table's collation.
    pub partition: (&'a [Part], &'a Collation),
    pub sort: (&'a [Part], &'a Collation),
}

impl<'a> Candidate<'a> {
    fn new(table: &'a Table, index: Option<&'a Index>, operation: &'a Operation) -> Self {
        let of_table = (table.key(), table.collation());
        let own: (&Key, _) = index.map_or(of_table, |index| (&index.key, &index.spec.collation));
        let partition = if index.is_some_and(|index| index.storage == Storage::Lsi) { of_table } else { own };
        Self {
            table,
            index,
            operation,
            partition: (&partition.0.partition, partition.1),
            sort: (&own.0.sort, own.1),
        }
    }

    /// The name that opens an entry's partition key.
    pub fn entries_name(&self) -> Option<&str> {
        self.index.filter(|index| index.storage == Storage::Entries).map(|index| &*index.name)
    }

    fn try_on(&self, branch: &[&Condition]) -> Option<RatedAccess> {
        let shared_collation = Some(self.sort.1).filter(|collation| self.agrees_with(collation));
        if self.index.is_some_and(|index| !holds_every_match(&index.spec, branch, shared_collation)) {
            return None;
        }
        // To a filter `a.0` is both an array's first element and a field of any element. Entries hold one.
        let is_ambiguous = |path: &Path| path.has_position() && !self.is_scalar(path);
        if self.index.is_some_and(|index| index.spec.fields.iter().any(|field| is_ambiguous(&field.path))) {
            return None;
        }
        // If the sort key's values make too many ranges, its last parts are left to the filter.
        let (constrained, fixed_parts, is_unique, method) =
            (0..=self.sort.0.len()).rev().find_map(|sort_parts| {
                let (constrained, fixed_parts) = self.narrow(branch, sort_parts)?;
                let is_whole_key = fixed_parts == self.sort.0.len()
                    && constrained.iter().all(|field| field.values().is_some());
                // A native index may repeat a key; the table and the side table cannot.
                let is_unique =
                    is_whole_key && self.index.is_none_or(|index| index.storage == Storage::Entries);
                let method = ranges::method(self, &constrained, fixed_parts, is_unique)?;
                Some((constrained, fixed_parts, is_unique, method))
            })?;

        let order = match &method {
            Method::Get(keys) if keys.len() <= 1 => Order::Any,
            _ => self.order(&constrained, fixed_parts),
        };
        let is_partial = self.index.is_some_and(|index| !index.spec.is_total());
        let weights = constrained.iter().map(ConstrainedField::weight).sum::<u32>()
            + if is_partial { PARTIAL_WEIGHT } else { 0 };
        let is_ordered = matches!(order, Order::Forward | Order::Backward);
        if weights == 0 && !is_ordered && !self.is_interleaved() {
            return None;
        }
        let is_pinned = |path: &Path| {
            constrained
                .iter()
                .any(|field| field.path == path && field.values().is_some_and(|all| all.len() <= 1))
        };
        let parts = self.partition.0.iter().chain(self.sort.0);
        let mutable = Vec::from_iter(parts.flat_map(Part::inputs).filter(|path| path.names() != ["_id"]));
        // An LSI or a GSI holds an item under the table's key as well as its own.
        let follows_item =
            self.index.is_some_and(|index| index.native.is_some()) && self.table.key().can_move();

        let bound = |field: &ConstrainedField<'_>| Bound {
            path: field.path.clone(),
            tests: field.tests.iter().copied().cloned().collect(),
        };
        let access = Access {
            via: self.index.map_or(Via::Table, Via::of),
            method,
            bound: constrained.iter().map(bound).collect(),
            residual: self.residual(branch, &constrained, fixed_parts),
            order,
            is_unique,
            fetches: self.fetches(),
            is_consistent: !self.operation.accepts_lag
                && self.index.is_none_or(|index| index.storage != Storage::Gsi),
            is_scan: weights == 0 && !(is_ordered && self.operation.limit.is_some()),
            is_interleaved: self.is_interleaved(),
            can_move: follows_item || !mutable.iter().all(|path| is_pinned(path)),
        };
        let has_mutable_key = !mutable.is_empty();
        Some(RatedAccess { access, selectivity: if is_unique { u32::MAX } else { weights }, has_mutable_key })
    }

    pub fn is_interleaved(&self) -> bool {
        self.index.is_none()
            && matches!(self.partition.0, [Part::Shard { count, .. }] if *count <= MAX_INTERLEAVED_SHARDS)
    }

    /// The fields that the branch pins in the key, and how many of the sort key's parts that fixes.
    fn narrow<'c>(
        &self,
        branch: &[&'c Condition],
        sort_parts: usize,
    ) -> Option<(Vec<ConstrainedField<'c>>, usize)> {
        let mut constrained: Vec<ConstrainedField<'c>> = Vec::new();
        let mut pin = |path: &Path, collation: &Collation, accepts: fn(&FieldConstraint<'_>) -> bool| {
            let is_scalar = self.is_scalar(path);
            let properties = KeyProperties {
                is_scalar,
                has_same_collation: self.agrees_with(collation),
                has_byte_order: *collation == Collation::SIMPLE,
                holds_every_null: is_scalar || self.index.is_none_or(|index| !index.spec.sparse),
            };
            // Two fields of one array's elements are paired in an index, but not in a filter.
            let shares_array = |other: &ConstrainedField<'_>| {
                other.path != path && !self.is_scalar(other.path) && other.path.names()[0] == path.names()[0]
            };
            let field = narrow(branch, path, properties).filter(|field| accepts(&field.constraint));
            let field = field.filter(|_| is_scalar || !constrained.iter().any(shares_array))?;
            let is_listed = field.values().is_some();
            if constrained.iter().all(|other| other.path != path) {
                constrained.push(field);
            }
            Some(is_listed)
        };
        let is_list = |constraint: &FieldConstraint<'_>| matches!(constraint, FieldConstraint::Values(_));
        let is_not_prefix =
            |constraint: &FieldConstraint<'_>| !matches!(constraint, FieldConstraint::Prefix(_));

        let (parts, collation) = self.partition;
        for part in parts {
            match part {
                Part::Field { path, .. } => _ = pin(path, collation, is_list)?,
                Part::Bucket { path, .. } => _ = pin(path, collation, is_not_prefix)?,
                // A shard that cannot be worked out is no obstacle: all of them are read.
                Part::Shard { of, .. } => of.iter().for_each(|path| _ = pin(path, collation, is_list)),
                Part::TieBreak { .. } => return None,
            }
        }
        let (parts, collation) = self.sort;
        let fixed = parts[..sort_parts].iter().take_while(|part| match part {
            Part::Field { path, descending: false } => pin(path, collation, |_| true) == Some(true),
            Part::Field { path, .. } | Part::Bucket { path, .. } => {
                pin(path, collation, is_not_prefix) == Some(true)
            }
            Part::Shard { of, .. } => of.iter().all(|path| pin(path, collation, is_list).is_some()),
            Part::TieBreak { .. } => false,
        });
        let fixed = fixed.count();
        Some((constrained, fixed))
    }

    fn residual(
        &self,
        branch: &[&Condition],
        constrained: &[ConstrainedField<'_>],
        fixed_parts: usize,
    ) -> Vec<Condition> {
        let partial = self.index.and_then(|index| index.spec.partial.as_ref());
        let guaranteed = partial.map(|filter| filter.condition().conjuncts()).unwrap_or_default();
        let is_settled = |path: &Path, test: &Test| {
            let mut parts = self.partition.0.iter().chain(self.sort.0.iter().take(fixed_parts + 1));
            // Null's key is also that of a missing field, and of an array whose elements are no documents.
            let finds_too_much = *test == Test::Exists(false)
                || (!self.is_scalar(path)
                    && test.values().is_some_and(|values| values.contains(&Value::NULL)));
            // A bucket or a shard holds other values too.
            parts.any(|part| part.spells(path))
                && constrained.iter().flat_map(|field| &field.tests).any(|used| std::ptr::eq(*used, test))
                && !finds_too_much
        };
        let is_left = |condition: &&Condition| {
            !guaranteed.contains(condition)
                && !matches!(condition, Condition::Field(path, test) if is_settled(path, test))
        };
        branch.iter().copied().filter(is_left).cloned().collect()
    }

    pub fn is_scalar(&self, path: &Path) -> bool {
        self.index.is_none_or(|index| index.is_scalar(path))
    }

    pub fn agrees_with(&self, collation: &Collation) -> bool {
        self.operation.collation.as_ref().unwrap_or(self.table.collation()) == collation
    }

    fn fetches(&self) -> bool {
        let Some(index) = self.index else { return false };
        let Some(native) = &index.native else { return true };
        let operation = self.operation;
        // A write must start from the item as it is now, which a GSI may not have seen yet.
        let needs_item = operation.change.is_some() && !native.is_local;
        let Some(projection) = &native.projection else { return needs_item };
        let is_projected =
            |path: &Path| projection.iter().any(|name| *name == names::attribute_for(&path.names()[0], true));
        let is_tested_there =
            |leaf: &&Condition| matches!(leaf, Condition::Field(path, _) if is_projected(path));
        !(operation.change.is_none()
            && operation.returns.as_ref().is_some_and(|paths| paths.iter().all(is_projected))
            && operation.sort.iter().all(|field| is_projected(&field.path))
            && operation.filter.leaves().iter().all(is_tested_there))
    }
}
