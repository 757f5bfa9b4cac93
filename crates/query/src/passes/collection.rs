//! Passes that fit a read to its collection's table and indexes.

use super::Rewritten;
use crate::context::PlanContext;
use crate::plan::{self, QueryPlan};

/// Gives the read the order and the subset that a hint, `$natural` or a capped collection implies.
pub(super) fn apply_hint(mut plan: QueryPlan, context: &PlanContext<'_>) -> Rewritten {
    if let Some((read, collection)) = plan.read_mut().zip(context.collection) {
        plan::apply_hint(read, collection)?;
    }
    Ok(plan)
}

/// Rules out an index's projection where the reader must look at other fields than the statement does: to tell
/// whether a document has expired or is in a hinted index, or to check it again later.
pub(super) fn read_whole_documents(mut plan: QueryPlan, context: &PlanContext<'_>) -> Rewritten {
    if let Some((read, collection)) = plan.read_mut().zip(context.collection)
        && (collection.hides_expired
            || read.subset.is_some()
            || read.steering.key_bounds.is_some()
            || read.needs_current_items)
    {
        read.need_whole_documents();
    }
    Ok(plan)
}

/// Routes the read, and decides how its ranges are merged, sorted and deduplicated.
pub(super) fn choose_access(mut plan: QueryPlan, context: &PlanContext<'_>) -> Rewritten {
    if let Some((read, collection)) = plan.read_mut().zip(context.collection) {
        read.route(Some(collection.table));
    }
    Ok(plan)
}
