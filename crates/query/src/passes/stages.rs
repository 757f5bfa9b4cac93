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

/// Moves each `$match` to the front, past the stages that leave its fields alone. If they change some, a copy of its
/// other conditions goes there.
pub(super) fn move_filters_forward(plan: QueryPlan, _: &PlanContext<'_>) -> Rewritten {
    Ok(plan.rearrange_stages(|stages| {
        let (mut front, mut rest) = (Vec::new(), Vec::<Stage>::new());
        let mut changes_documents = false;
        for stage in stages {
            changes_documents |= !matches!(stage, Stage::Match(_) | Stage::Sort(_));
            if let (Stage::Match(filter), true) = (&stage, changes_documents) {
                let is_preserved = |name: &[u8]| rest.iter().all(|earlier| earlier.preserves(name));
                if !filter.is_empty() && filter.reads_only(&is_preserved) {
                    front.push(stage);
                    continue;
                }
                front.extend(
                    Some(filter.restricted_to(&is_preserved))
                        .filter(|weaker| !weaker.is_empty())
                        .map(Stage::Match),
                );
            }
            rest.push(stage);
        }
        front.into_iter().chain(rest).collect()
    }))
}

/// Moves `$sort`, `$skip` and `$limit` before the stages that make one document of each, so that those see fewer.
pub(super) fn move_limits_forward(plan: QueryPlan, _: &PlanContext<'_>) -> Rewritten {
    Ok(plan.rearrange_stages(|stages| {
        let mut arranged = Vec::<Stage>::new();
        for stage in stages {
            let can_pass = |earlier: &&Stage| {
                earlier.is_one_to_one()
                    && match &stage {
                        Stage::Skip(_) | Stage::Limit(_) => true,
                        Stage::Sort(sort) => sort
                            .fields()
                            .iter()
                            .all(|field| earlier.preserves(field.path.names()[0].as_bytes())),
                        _ => false,
                    }
            };
            let passed = arranged.iter().rev().take_while(can_pass).count();
            arranged.insert(arranged.len() - passed, stage);
        }
        arranged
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
