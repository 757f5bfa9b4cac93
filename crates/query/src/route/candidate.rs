//! Tries the table's key and each index on one branch of a filter, and keeps the best.

use std::cmp::Reverse;

use dynaport_mql::raw::Value;
use dynaport_mql::{Collation, Condition, ID_INDEX, Operation, Path, Test, Verb};

use super::bound::{ConstrainedField, FieldConstraint, KeyProperties, narrow};
use super::implication::holds_every_match;
use super::{Access, Bound, KeyBounds, KeyMerge, Method, Order, Steering, Via, ranges};
use dynaport_layout::key::Part;
use dynaport_layout::plan::Storage;
use dynaport_layout::{Index, Key, Table};

/// What a partial or sparse index is worth for the documents that it leaves out; see [`ConstrainedField::weight`].
const PARTIAL_WEIGHT: u32 = 1;
/// Past this many shards, a Query for each would make a short read much dearer than a Scan does.
const MAX_INTERLEAVED_SHARDS: u64 = 64;

pub(super) struct RatedAccess {
    pub access: Access,
    /// How much of the collection the keys rule out, by a rule of thumb. Zero is nothing.
    pub selectivity: u32,
    merit: Merit,
    /// Whether its key has any field but `_id`.
    pub has_mutable_key: bool,
}

/// What speaks for an access, beside how much it rules out. The later the better.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Merit {
    None,
    /// MongoDB would walk this index, and so give the documents in its order.
    IsMongoDbsChoice,
    CountsCarriedEntries,
    CountsEntries,
    ListsValues,
}

pub(super) fn best(
    table: &Table,
    operation: &Operation,
    steering: &Steering,
    branch: &[&Condition],
) -> RatedAccess {
    let indexes = table.indexes().iter().filter(|index| match index.storage {
        _ if index.is_incomplete || index.is_hidden && !steering.uses_hidden_indexes => false,
        Storage::Entries | Storage::Lsi => true,
        Storage::Gsi => index.is_eventual || operation.accepts_lag,
        Storage::Key | Storage::None => false,
    });
    let (computed, indexes): (Vec<_>, Vec<_>) = indexes.partition(|index| index.spec.as_computed().is_some());
    let paths = || [None].into_iter().chain(indexes.iter().copied().map(Some));
    let is_hinted = |index: &Option<&Index>| {
        steering.index.as_deref() == Some(index.map_or(ID_INDEX, |index| &index.name))
    };
    let rank = |choice: &RatedAccess| {
        let access = &choice.access;
        Reverse((
            choice.selectivity,
            access.order != Order::InMemory,
            choice.merit,
            !access.fetches,
            Reverse(access.fan_out()),
        ))
    };
    let hinted = paths().filter(is_hinted).filter_map(|index| {
        Candidate {
            is_hinted: true,
            key_bounds: steering.key_bounds.as_deref(),
            ..Candidate::new(table, index, operation)
        }
        .try_on(branch)
    });
    let free = paths().filter(|index| !index.is_some_and(Index::is_insertion_order));
    let free = free.filter_map(|index| Candidate::new(table, index, operation).try_on(branch));
    let free = free.chain(
        computed
            .into_iter()
            .flat_map(|index| super::computed::accesses(table, index, operation, steering, branch)),
    );
    // Of equals the first wins, and the table comes first.
    hinted
        .min_by_key(rank)
        .or_else(|| free.min_by_key(rank))
        .unwrap_or_else(|| scan(table, operation, branch))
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
        is_backward: false,
        merge: KeyMerge::None,
        prefixes: Vec::new(),
        shards: 1,
        is_exact: branch.is_empty(),
        has_duplicates: false,
        has_moves: table.key().can_move(),
        lists_values: false,
        can_move: table.key().can_move(),
    };
    RatedAccess { access, selectivity: 0, merit: Merit::None, has_mutable_key: table.key().can_move() }
}

/// Whether MongoDB would walk an index that begins with this field, though a key here may not narrow it.
pub(super) fn bounds_field(branch: &[&Condition], field: &Path) -> bool {
    branch.iter().any(|condition| match condition {
        Condition::Field(path, Test::Other(operator)) => {
            path == field && ["$ne", "$nin", "$in", "$mod", "$not"].contains(&operator.as_str())
        }
        Condition::Field(path, _) => path == field,
        _ => false,
    })
}

/// The table's key or an index, as one operation sees it.
pub(super) struct Candidate<'a> {
    pub table: &'a Table,
    pub index: Option<&'a Index>,
    pub operation: &'a Operation,
    pub is_hinted: bool,
    pub key_bounds: Option<&'a KeyBounds>,
    /// An LSI's partition key is the table's, and has the table's collation.
    pub partition: (&'a [Part], &'a Collation),
    pub sort: (&'a [Part], &'a Collation),
}

impl<'a> Candidate<'a> {
    pub fn new(table: &'a Table, index: Option<&'a Index>, operation: &'a Operation) -> Self {
        let of_table = (table.key(), table.collation());
        let own: (&Key, _) = index.map_or(of_table, |index| (&index.key, &index.spec.collation));
        let partition = if index.is_some_and(|index| index.storage == Storage::Lsi) { of_table } else { own };
        Self {
            table,
            index,
            operation,
            is_hinted: false,
            key_bounds: None,
            partition: (&partition.0.partition, partition.1),
            sort: (&own.0.sort, own.1),
        }
    }

    /// The name that opens an entry's partition key.
    pub fn entries_name(&self) -> Option<&str> {
        self.index.filter(|index| index.storage == Storage::Entries).map(|index| &*index.name)
    }

    pub fn try_on(&self, branch: &[&Condition]) -> Option<RatedAccess> {
        let shared_collation = Some(self.sort.1).filter(|collation| self.agrees_with(collation));
        // What a hinted index leaves out is no match.
        if !self.is_hinted
            && self.index.is_some_and(|index| !holds_every_match(&index.spec, branch, shared_collation))
        {
            return None;
        }
        // To a filter `a.0` is both an array's first element and a field of any element. Entries hold one.
        let is_ambiguous = |path: &Path| path.has_position() && !self.is_scalar(path);
        if self.index.is_some_and(|index| index.spec.fields.iter().any(|field| is_ambiguous(&field.path))) {
            return None;
        }
        // If the sort key's values make too many ranges, its last parts are left to the filter.
        let narrowing = if self.key_bounds.is_some() { &[] } else { branch };
        let (constrained, fixed_parts, is_unique, (method, prefixes)) =
            (0..=self.sort.0.len()).rev().find_map(|sort_parts| {
                let (constrained, fixed_parts) = self.narrow(narrowing, sort_parts)?;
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
        // MongoDB does not walk an index merely because it is partial, and would give the order of insertion.
        let is_partial = self.index.is_some_and(|index| {
            let is_passed_over =
                index.is_declared && self.shows_order() && !bounds_field(branch, &index.spec.fields[0].path);
            !index.spec.is_total() && !is_passed_over
        });
        let weights = constrained.iter().map(ConstrainedField::weight).sum::<u32>()
            + if is_partial { PARTIAL_WEIGHT } else { 0 }
            + u32::from(self.key_bounds.is_some());
        let is_ordered = matches!(order, Order::Forward | Order::Backward);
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
        let residual = self.residual(branch, &constrained, fixed_parts);
        let is_exact = residual.is_empty()
            && self.key_bounds.is_none()
            && self.has_exact_ranges(&constrained, fixed_parts, &method);
        let lists_values = is_exact && self.lists_values(&constrained, fixed_parts);
        let can_move = follows_item || !mutable.iter().all(|path| is_pinned(path));
        let has_never_moved =
            self.index.and_then(|index| index.history.as_ref()).is_some_and(|history| !history.has_moved);
        let mut fields = self.index.iter().flat_map(|index| &index.spec.fields);
        let access = Access {
            via: self.index.map_or(Via::Table, Via::of),
            bound: constrained.iter().map(bound).collect(),
            residual,
            order,
            is_unique,
            fetches: self.fetches(),
            is_consistent: !self.operation.accepts_lag
                && self.index.is_none_or(|index| index.storage != Storage::Gsi),
            is_scan: weights == 0 && !lists_values && !(is_ordered && self.operation.limit.is_some()),
            is_backward: if is_ordered {
                order == Order::Backward
            } else {
                self.is_stored_reversed(&constrained)
            },
            merge: self.merge(&constrained, is_ordered),
            shards: if is_unique { 1 } else { self.shards(&constrained) },
            has_duplicates: fields.any(|field| !self.is_scalar(&field.path) && !is_pinned(&field.path)),
            has_moves: can_move && !has_never_moved,
            method,
            prefixes,
            is_exact,
            lists_values,
            can_move,
        };
        let merit = self.merit(&access, weights, branch);
        let is_whole_table = self.index.is_none() && self.is_sharded();
        (weights > 0 || is_ordered || is_whole_table || self.is_hinted || merit > Merit::None).then(|| {
            let selectivity = if is_unique { u32::MAX } else { weights };
            RatedAccess { access, selectivity, merit, has_mutable_key: !mutable.is_empty() }
        })
    }

    fn merit(&self, access: &Access, weights: u32, branch: &[&Condition]) -> Merit {
        let (Some(index), operation) = (self.index, self.operation) else { return Merit::None };
        // A count of the whole collection must not miss a document that moves. `count` itself gives only an estimate.
        let misses_none =
            weights > 0 || !access.has_duplicates && (!access.has_moves || operation.verb == Verb::Count);

        if access.lists_values {
            Merit::ListsValues
        } else if operation.only_counts && access.is_exact && misses_none {
            if index.carried.is_some() || index.native.is_some() {
                Merit::CountsCarriedEntries
            } else {
                Merit::CountsEntries
            }
        } else if weights == 0
            && index.is_declared
            && self.shows_order()
            && bounds_field(branch, &index.spec.fields[0].path)
        {
            Merit::IsMongoDbsChoice
        } else {
            Merit::None
        }
    }

    /// Whether the answer comes in its order, which can then be MongoDB's.
    fn shows_order(&self) -> bool {
        self.is_sharded() && !self.operation.ignores_order && self.operation.sort.is_empty()
    }

    /// Whether its partition key is nothing but a few shards.
    pub fn is_sharded(&self) -> bool {
        self.partition.0.iter().all(|part| matches!(part, Part::Shard { .. }))
            && self.shards(&[]) <= MAX_INTERLEAVED_SHARDS
    }

    /// How many shards must be read for each value, since the filter does not tell which one has it.
    fn shards(&self, constrained: &[ConstrainedField<'_>]) -> u64 {
        let is_listed =
            |path: &Path| constrained.iter().any(|field| field.path == path && field.values().is_some());
        let count = |part: &Part| match part {
            Part::Shard { count, of } if !of.iter().all(is_listed) => u64::from(*count),
            _ => 1,
        };
        self.partition.0.iter().map(count).fold(1, u64::saturating_mul)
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
                Part::TieBreak { .. } | Part::Insertion { .. } => return None,
            }
        }
        let (parts, collation) = self.sort;
        let fixed = parts[..sort_parts].iter().take_while(|part| match part {
            Part::Field { path, descending: false } => pin(path, collation, |_| true) == Some(true),
            Part::Field { path, .. } | Part::Bucket { path, .. } => {
                pin(path, collation, is_not_prefix) == Some(true)
            }
            Part::Shard { of, .. } => of.iter().all(|path| pin(path, collation, is_list).is_some()),
            Part::TieBreak { .. } | Part::Insertion { .. } => false,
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
}
