//! The rewrites that make a statement's plan into the one that runs. None changes the answer.
//!
//! Each has a transcript in `tests/scripts/passes`, under its name.

mod collection;
mod count;
mod stages;

use dynaport_mql::Error;

use crate::context::PlanContext;
use crate::plan::QueryPlan;

type Rewritten = Result<QueryPlan, Error>;

pub struct Pass {
    pub name: &'static str,
    pub rewrite: fn(QueryPlan, &PlanContext<'_>) -> Rewritten,
}

macro_rules! passes {
    ($($module:ident::$name:ident,)*) => {
        &[$(Pass { name: stringify!($name), rewrite: $module::$name }),*]
    };
}

/// In the order in which they run. The planner runs them too: on a workload's pipelines with no table, to find their
/// query shapes, and on the read of each shape with every design that it prices.
pub const PASSES: &[Pass] = passes![
    stages::inline_views,
    stages::move_filters_forward,
    stages::move_limits_forward,
    stages::push_leading_stages,
    stages::limit_sorts_and_lookups,
    count::count_groups,
    count::read_only_what_is_needed,
    // From here on, they do nothing unless the collection exists.
    collection::bind_searches,
    collection::apply_hint,
    collection::read_whole_documents,
    collection::choose_access,
    count::count_items,
];

pub fn run(plan: QueryPlan, context: &PlanContext<'_>) -> Rewritten {
    PASSES.iter().try_fold(plan, |plan, pass| (pass.rewrite)(plan, context))
}
