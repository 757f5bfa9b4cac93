//! Passes that fit a read to its collection's table and indexes.

use dynaport_mql::{Code, Error, IndexField, Path, Sort, metadata};

use super::Rewritten;
use crate::context::PlanContext;
use crate::plan::{self, Hint, QueryPlan};

/// Tells `$text` and `$near` the collection's indexes, and gives a `$near` its order.
pub(super) fn bind_searches(mut plan: QueryPlan, context: &PlanContext<'_>) -> Rewritten {
    let Some((read, collection)) = plan.read_mut().zip(context.collection) else { return Ok(plan) };
    let filter = read.filter.clone();
    let (searches, available) = (filter.searches(), filter.searches().metadata());
    let is_natural = matches!(read.hint, Some(Hint::Natural { .. }));
    if available.has_score && read.hint.is_some() || available.has_distance && is_natural {
        return Err(Error::new(Code::BadValue, "$text takes no hint, and $near no $natural order"));
    }
    let declared = collection
        .table
        .plan()
        .declared_indexes()
        .filter(|index| available.any() && !index.definition.is_hidden());
    let indexes = Vec::from_iter(declared.filter_map(|index| index.definition.spec().ok()));
    read.steering.searches.extend(searches.bind(&indexes, filter.condition())?);
    if available.has_distance && read.order.is_empty() && !read.operation.ignores_order {
        let nearest_first = vec![IndexField { path: Path::parse(metadata::DISTANCE)?, descending: false }];
        read.set_sort(Sort::by(nearest_first, read.order.collation()));
    }
    if available.any() {
        read.order.take_metadata_from(&filter);
        read.need_whole_documents();
    }
    Ok(plan)
}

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
