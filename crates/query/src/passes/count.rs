//! Passes for statements that need little or nothing of each document.

use dynaport_mql::pipeline::Stage;
use dynaport_mql::{Path, Sort};

use super::Rewritten;
use crate::context::PlanContext;
use crate::plan::{CountMethod, QueryPlan};

/// Makes a count of a `$group` that only counts what is read: `$count`, and what drivers send for `countDocuments`.
pub(super) fn count_groups(plan: QueryPlan, _: &PlanContext<'_>) -> Rewritten {
    Ok(plan.rewrite(|node| match node {
        QueryPlan::Stage { stage: Stage::Group(group), input, .. }
            if group.only_counts() && input.as_read().is_some() =>
        {
            QueryPlan::Count { method: CountMethod::Documents, group: Some(group), input }
        }
        other => other,
    }))
}

/// Tells a read which fields the node above it looks at, and whether it can see their order. An index that holds
/// those fields then needs no fetch, and a count or a hint no sort.
pub(super) fn read_only_what_is_needed(plan: QueryPlan, _: &PlanContext<'_>) -> Rewritten {
    Ok(plan.rewrite(|mut node| {
        if let Some(needs) = Needs::of(&node)
            && let Some(read) = node.input_mut().and_then(QueryPlan::as_read_mut)
        {
            if needs.only_their_number {
                read.set_sort(Sort::by(Vec::new(), read.order.collation()));
            }
            let is_paged = read.skip > 0 || read.limit.is_some();
            let is_projected = read.is_projected();
            let is_everything =
                !is_paged && read.filter.is_empty() && read.order.is_empty() && read.hint.is_none();
            let operation = &mut read.operation;
            operation.sampled = needs.sampled.filter(|_| is_everything);
            operation.ignores_order =
                needs.only_their_number || needs.ignores_order && !is_paged && operation.sort.is_empty();
            if !is_projected || operation.change.is_some() {
                (operation.returns, operation.omits) = (needs.fields, needs.omits);
            }
            operation.only_counts = needs.only_counts;
            operation.distinct = needs.distinct.filter(|_| operation.ignores_order);
        }
        node
    }))
}

/// What a node takes from the read under it. The default is every document, whole and in order.
#[derive(Default)]
struct Needs {
    fields: Option<Vec<Path>>,
    omits: Vec<String>,
    ignores_order: bool,
    /// Whether it cannot even tell which documents a skip or a limit has chosen.
    only_their_number: bool,
    only_counts: bool,
    distinct: Option<Path>,
    sampled: Option<u64>,
}

impl Needs {
    fn of(node: &QueryPlan) -> Option<Self> {
        let nothing = || Self { fields: Some(Vec::new()), only_their_number: true, ..Self::default() };
        Some(match node {
            QueryPlan::Count { .. } => Self { only_counts: true, ..nothing() },
            QueryPlan::Stage { stage: Stage::Group(group), .. } if !group.reads_documents() => nothing(),
            QueryPlan::Stage { stage: Stage::Group(group), .. } => {
                Self { ignores_order: !group.depends_on_order(), ..Self::default() }
            }
            QueryPlan::Stage { stage: Stage::Sample(size), .. } => {
                Self { ignores_order: true, sampled: Some(*size as u64), ..Self::default() }
            }
            QueryPlan::Stage { stage: Stage::Reshape(reshape), .. } => {
                Self { fields: reshape.picked(), omits: reshape.dropped(), ..Self::default() }
            }
            QueryPlan::Distinct { key, .. } => {
                let distinct = Path::parse(key).ok();
                Self {
                    fields: distinct.clone().map(|path| vec![path]),
                    ignores_order: true,
                    distinct,
                    ..Self::default()
                }
            }
            // An update stops at the first document that it cannot be applied to.
            QueryPlan::Write { update, .. } => Self { ignores_order: update.is_none(), ..Self::default() },
            _ => return None,
        })
    }
}

/// Counts entries or items in place of documents, where each of those is a match.
pub(super) fn count_items(plan: QueryPlan, _: &PlanContext<'_>) -> Rewritten {
    Ok(plan.rewrite(|node| match node {
        QueryPlan::Count { group, input, .. } => {
            let access = input.as_read().and_then(|read| read.access.as_ref());
            QueryPlan::Count {
                method: access.map_or(CountMethod::Documents, |access| access.count_method),
                group,
                input,
            }
        }
        other => other,
    }))
}
