//! Accesses through text, geospatial and wildcard indexes. The index says which keys to read, as tests on its own fields.

use dynaport_layout::{Index, Table};
use dynaport_mql::{Collation, ComputedIndex, Condition, Operation, Test};

use super::candidate::{Candidate, RatedAccess};
use super::implication::holds_every_match;
use super::{KeyMerge, MAX_RANGES, Method, Order, Steering};

pub(super) fn accesses(
    table: &Table,
    index: &Index,
    operation: &Operation,
    steering: &Steering,
    branch: &[&Condition],
) -> Vec<RatedAccess> {
    let is_simple = *operation.collation.as_ref().unwrap_or(table.collation()) == Collation::SIMPLE;
    let Some(computed) = index.spec.as_computed().filter(|_| holds_every_match(&index.spec, branch, None))
    else {
        return Vec::new();
    };
    // Strings of the document stand in its keys as they are.
    let has_values = match computed {
        ComputedIndex::Text(text) => !text.prefix.is_empty(),
        ComputedIndex::Geo(_) => false,
        ComputedIndex::Wildcard(_) => true,
    };
    if has_values && !is_simple {
        return Vec::new();
    }
    let of_keys = Operation {
        collation: Some(Collation::SIMPLE),
        accepts_lag: operation.accepts_lag,
        ..Operation::new(operation.verb)
    };
    let candidate = Candidate::new(table, Some(index), &of_keys);
    let candidate = Candidate { is_hinted: true, ..candidate };
    let look_up = |tests: Vec<Test>| {
        let tests = index
            .spec
            .fields
            .iter()
            .zip(tests)
            .map(|(field, test)| Condition::Field(field.path.clone(), test));
        candidate.try_on(&Vec::from_iter(&Vec::from_iter(tests)))
    };
    let join = |lookups: Vec<Vec<Test>>| {
        let mut parts = lookups.into_iter().map(look_up);
        let mut whole = parts.next()??;
        let access = &mut whole.access;
        for part in parts {
            let (Method::Query(all), Method::Query(more)) = (&mut access.method, part?.access.method) else {
                return None;
            };
            all.extend(more);
            access.merge = KeyMerge::None;
        }
        access.prefixes.resize(access.fan_out(), 0);
        access.residual = branch.iter().copied().cloned().collect();
        access.order = if operation.sort.is_empty() { Order::Any } else { Order::InMemory };
        (access.is_exact, access.has_duplicates, access.can_move, access.has_moves) =
            (false, true, true, true);
        // The first field of the key only names a region or a path, which is no sign of a narrow read.
        if !matches!(computed, ComputedIndex::Text(_)) {
            whole.selectivity = whole.selectivity.saturating_sub(5).max(1);
        }
        (whole.access.fan_out() <= MAX_RANGES).then_some(whole)
    };
    computed.choices(branch, &steering.searches).into_iter().filter_map(join).collect()
}
