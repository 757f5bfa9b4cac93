//! Passes for statements that need little or nothing of each document.

use dynaport_mql::pipeline::Stage;
use dynaport_mql::{Path, Sort};

use super::Rewritten;
use crate::context::PlanContext;
use crate::plan::{CountMethod, QueryPlan, ReadPlan};
use crate::route::Via;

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
        // With the fields, whether the outcome depends on which documents a skip or a limit chooses.
        let (fields, tells_documents_apart) = match &node {
            QueryPlan::Count { .. } => (Some(Vec::new()), false),
            QueryPlan::Stage { stage: Stage::Group(group), .. } if !group.reads_documents() => {
                (Some(Vec::new()), false)
            }
            QueryPlan::Distinct { key, .. } => (Path::parse(key).ok().map(|path| vec![path]), true),
            QueryPlan::Write { .. } => (None, true),
            _ => return node,
        };
        if let Some(read) = node.input_mut().and_then(QueryPlan::as_read_mut) {
            if !tells_documents_apart {
                read.set_sort(Sort::by(Vec::new(), read.order.collation()));
            }
            read.operation.returns = fields.filter(|_| !read.is_projected());
            read.shows_order = tells_documents_apart && (read.skip > 0 || read.limit.is_some());
        }
        node
    }))
}

/// Has DynamoDB count the items, where every item of the table counts.
pub(super) fn count_items(plan: QueryPlan, context: &PlanContext<'_>) -> Rewritten {
    let every_item_is_a_document = context.collection.is_some_and(|collection| !collection.hides_expired);
    Ok(plan.rewrite(|node| match node {
        QueryPlan::Count { group, input, .. }
            if every_item_is_a_document && input.as_read().is_some_and(|read| reads_every_item(read)) =>
        {
            QueryPlan::Count { method: CountMethod::Items, group, input }
        }
        other => other,
    }))
}

fn reads_every_item(read: &ReadPlan) -> bool {
    read.filter.condition().conjuncts().is_empty()
        && read.subset.is_none()
        && read.order.is_empty()
        && read.limit.is_none()
        && !read.needs_current_items
        && read.access.iter().flat_map(|access| &access.route.accesses).all(|access| access.via == Via::Table)
}
