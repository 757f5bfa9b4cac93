//! A plan beside the source that it is for.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use dynaport_layout::Table;
use dynaport_layout::plan::{Plan, ViewPlan};
use dynaport_mongo::Source;
use dynaport_mql::Namespace;
use dynaport_planner::analysis::Analysis;
use dynaport_planner::{PlanRequest, design, file, review};

use crate::{Error, Observer};

/// The part of a plan that concerns one source.
pub struct ReviewedPlan {
    pub tables: Vec<Table>,
    pub views: Vec<ViewPlan>,
    /// Why the plan cannot be carried out.
    pub blockers: Vec<String>,
}

/// The part of a plan file that concerns the source.
pub fn given(path: &Path, source: &Source) -> Result<PlanRequest, Error> {
    let wanted: HashSet<_> = source.collections().iter().map(|collection| &collection.namespace).collect();
    let (mut plan, mut blockers) = file::read_with_blockers(path)?;
    retain(&mut plan, |namespace| wanted.contains(namespace));
    blockers.retain(|blocker| wanted.contains(&blocker.namespace));
    Ok(PlanRequest { plan, blockers, ..PlanRequest::default() })
}

/// The plan with the default design, left open, for whatever it lacks of the source.
pub fn completed(mut plan: Plan, source: &Source) -> PlanRequest {
    let known = namespaces(&plan);
    let unknown: Vec<_> =
        source.collections().iter().filter(|collection| !known.contains(&collection.namespace)).collect();
    let fresh = design(&unknown, plan.collections.iter().map(|planned| planned.table.as_str()));
    let open = namespaces(&fresh);
    extend(&mut plan, fresh);
    PlanRequest { plan, open, ..PlanRequest::default() }
}

pub fn has(source: &Source, namespace: &Namespace) -> bool {
    source.collections().iter().any(|collection| collection.namespace == *namespace)
}

impl ReviewedPlan {
    pub fn unless_invalid(self, origin: &str) -> Result<Self, Error> {
        if self.blockers.is_empty() {
            Ok(self)
        } else {
            Err(Error::InvalidPlan { origin: origin.into(), problems: self.blockers })
        }
    }
}

pub fn reviewed(source: &Source, plan: &Plan, observer: &dyn Observer) -> ReviewedPlan {
    let review = review(plan, source.collections());
    source.warnings().iter().chain(&review.warnings).for_each(|warning| observer.warn(warning));
    let views = plan.views.iter().filter(|view| has(source, &view.namespace)).cloned().collect();
    ReviewedPlan { tables: review.tables, views, blockers: review.blockers }
}

/// Writes the plan file, unless the one that is there has been edited. Gives its path.
pub fn write_plan(
    plan: &Plan,
    analysis: Option<&Analysis>,
    out: &Path,
    observer: &dyn Observer,
) -> Result<PathBuf, Error> {
    let file::Written { path, spared } = file::write(plan, analysis, out)?;
    if let Some(edited) = spared {
        let (edited, fresh) = (edited.display(), path.display());
        observer.warn(&format!(
            "{edited} has your edits, and counts only when passed with --plan; this run's plan is {fresh}"
        ));
    }
    Ok(path)
}

pub fn namespaces(plan: &Plan) -> HashSet<Namespace> {
    let collections = plan.collections.iter().map(|collection| collection.namespace.clone());
    collections.chain(plan.views.iter().map(|view| view.namespace.clone())).collect()
}

pub fn retain(plan: &mut Plan, is_kept: impl Fn(&Namespace) -> bool) {
    plan.collections.retain(|collection| is_kept(&collection.namespace));
    plan.views.retain(|view| is_kept(&view.namespace));
}

pub fn extend(plan: &mut Plan, more: Plan) {
    plan.collections.extend(more.collections);
    plan.views.extend(more.views);
}
