//! Passes that rearrange the stages of a pipeline.

use dynaport_mql::Filter;
use dynaport_mql::pipeline::Stage;

use super::Rewritten;
use crate::context::PlanContext;
use crate::plan::{QueryPlan, ReadPlan};

/// Replaces each view by its stages, so that later passes see one pipeline.
pub(super) fn inline_views(plan: QueryPlan, _: &PlanContext<'_>) -> Rewritten {
    Ok(plan.rewrite(|node| match node {
        QueryPlan::View { input, .. } => *input,
        // The parser joins adjacent stages of this kind, because a field that one removes keeps its place for the
        // next. The same must hold where a view ends.
        QueryPlan::Stage { stage: Stage::Reshape(next), wanted, mut input } => match &mut *input {
            QueryPlan::Stage { stage: Stage::Reshape(earlier), .. } => {
                earlier.append(next);
                *input
            }
            _ => QueryPlan::Stage { stage: Stage::Reshape(next), wanted, input },
        },
        other => other,
    }))
}

/// Moves the `$match`, `$sort`, `$skip` and `$limit` that begin a pipeline into its read, where keys can serve them.
pub(super) fn push_leading_stages(plan: QueryPlan, _: &PlanContext<'_>) -> Rewritten {
    let mut filters = Vec::new();
    let mut plan = plan.rewrite(|node| match node {
        QueryPlan::Stage { stage, wanted, mut input } => {
            match input.as_read_mut().is_some_and(|read| absorb(read, &stage, &mut filters)) {
                true => *input,
                false => QueryPlan::Stage { stage, wanted, input },
            }
        }
        other => other,
    });
    if let Some(read) = plan.read_mut().filter(|_| !filters.is_empty()) {
        filters.insert(0, read.filter.clone());
        read.set_filter(Filter::all(&filters));
    }
    Ok(plan)
}

/// A read filters, sorts, skips, limits and projects in that order, so it can take no stage that must come after
/// a later step. Filters are gathered, to be joined once.
fn absorb(read: &mut ReadPlan, stage: &Stage, filters: &mut Vec<Filter>) -> bool {
    match stage {
        _ if read.limit.is_some() || read.is_projected() => return false,
        Stage::Match(filter) if read.skip == 0 => filters.push(filter.clone()),
        Stage::Sort(sort) if read.skip == 0 => read.set_sort(sort.clone()),
        Stage::Skip(count) => read.set_page(read.skip.saturating_add(*count), None),
        Stage::Limit(count) => read.set_page(read.skip, Some(*count)),
        _ => return false,
    }
    true
}

/// Tells each `$sort` and `$lookup` of a `$limit` above it, so that it holds or joins no more documents than that.
pub(super) fn limit_sorts_and_lookups(mut plan: QueryPlan, _: &PlanContext<'_>) -> Rewritten {
    let (mut next, mut taken) = (Some(&mut plan), None);
    while let Some(node) = next {
        taken = match node {
            QueryPlan::Stage { stage, wanted, .. } => {
                *wanted = taken.filter(|_| matches!(stage, Stage::Sort(_) | Stage::Lookup(_)));
                stage.input_wanted(taken)
            }
            _ => None,
        };
        next = node.input_mut();
    }
    Ok(plan)
}
