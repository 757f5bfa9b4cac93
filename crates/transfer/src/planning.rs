//! Which plan a command follows: the catalog's, then `--plan`, then a fresh one.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use dynaport_layout::Table;
use dynaport_layout::plan::{Plan, ViewPlan};
use dynaport_mongo::Source;
use dynaport_mql::Namespace;
use dynaport_planner::{design, file, review};

use crate::{Context, CopyOptions, Error, Observer};

pub(crate) const CATALOG_PLAN: &str = "the plan in the target's catalog";

/// The part of a plan that concerns one source.
pub(crate) struct Planned {
    pub tables: Vec<Table>,
    pub views: Vec<ViewPlan>,
    pub blockers: Vec<String>,
    pub file: Option<PathBuf>,
}

pub(crate) fn afresh(source: &Source, out: &Path, observer: &dyn Observer) -> Result<Planned, Error> {
    let plan = design(&Vec::from_iter(source.collections()), []);
    let file = write(&plan, out, observer)?;
    Ok(reviewed(source, &plan, Some(file), observer))
}

pub(crate) fn as_copied(source: &Source, cataloged: &Plan) -> Result<Planned, Error> {
    let known = namespaces(cataloged);
    if let Some(unknown) =
        source.collections().iter().find(|collection| !known.contains(&collection.namespace))
    {
        return Err(Error::NotCopied(unknown.namespace.clone()));
    }
    reviewed(source, cataloged, None, &()).unless_invalid(CATALOG_PLAN)
}

/// The catalog decides for the collections that it knows; a target can take more from other sources.
pub(crate) fn for_copy(
    context: &Context,
    source: &Source,
    mut plan: Plan,
    options: &CopyOptions,
) -> Result<Planned, Error> {
    let observer = &*context.observer;
    let wanted: HashSet<_> =
        source.collections().iter().map(|collection| collection.namespace.clone()).collect();
    if options.start_over {
        retain(&mut plan, |namespace| !wanted.contains(namespace));
    }
    let known = namespaces(&plan);

    if let Some(path) = &options.plan {
        let mut given = file::read(path)?;
        retain(&mut given, |namespace| wanted.contains(namespace));
        let tables = given
            .collections
            .iter()
            .filter(|given| !plan.collections.contains(given))
            .map(|given| &given.namespace);
        let views =
            given.views.iter().filter(|given| !plan.views.contains(given)).map(|given| &given.namespace);
        if let Some(namespace) = tables.chain(views).find(|namespace| known.contains(namespace)) {
            return Err(Error::OtherPlan { namespace: namespace.clone(), path: path.clone() });
        }
        retain(&mut given, |namespace| !known.contains(namespace));
        extend(&mut plan, given);
        return reviewed(source, &plan, Some(path.clone()), observer)
            .unless_invalid(&path.display().to_string());
    }

    let unknown: Vec<_> =
        source.collections().iter().filter(|collection| !known.contains(&collection.namespace)).collect();
    if unknown.is_empty() {
        return reviewed(source, &plan, None, observer).unless_invalid(CATALOG_PLAN);
    }
    let fresh = design(&unknown, plan.collections.iter().map(|planned| planned.table.as_str()));
    extend(&mut plan, fresh);
    let path = write(&plan, &context.out, observer)?;
    let planned = reviewed(source, &plan, Some(path.clone()), observer);
    if planned.blockers.is_empty() {
        Ok(planned)
    } else {
        Err(Error::Blocked { plan: path, blockers: planned.blockers })
    }
}

impl Planned {
    fn unless_invalid(self, origin: &str) -> Result<Self, Error> {
        if self.blockers.is_empty() {
            Ok(self)
        } else {
            Err(Error::InvalidPlan { origin: origin.into(), problems: self.blockers })
        }
    }
}

fn reviewed(source: &Source, plan: &Plan, file: Option<PathBuf>, observer: &dyn Observer) -> Planned {
    let review = review(plan, source.collections());
    source.warnings().iter().chain(&review.warnings).for_each(|warning| observer.warn(warning));
    let is_in_source = |view: &&ViewPlan| {
        source.collections().iter().any(|collection| collection.namespace == view.namespace)
    };
    let views = plan.views.iter().filter(is_in_source).cloned().collect();
    Planned { tables: review.tables, views, blockers: review.blockers, file }
}

fn write(plan: &Plan, out: &Path, observer: &dyn Observer) -> Result<PathBuf, Error> {
    let file::Written { path, spared } = file::write(plan, out)?;
    if let Some(edited) = spared {
        let (edited, fresh) = (edited.display(), path.display());
        observer.warn(&format!(
            "{edited} has your edits, and counts only when passed with --plan; this run's plan is {fresh}"
        ));
    }
    Ok(path)
}

fn namespaces(plan: &Plan) -> HashSet<Namespace> {
    let collections = plan.collections.iter().map(|collection| collection.namespace.clone());
    collections.chain(plan.views.iter().map(|view| view.namespace.clone())).collect()
}

pub(crate) fn retain(plan: &mut Plan, is_kept: impl Fn(&Namespace) -> bool) {
    plan.collections.retain(|collection| is_kept(&collection.namespace));
    plan.views.retain(|view| is_kept(&view.namespace));
}

fn extend(plan: &mut Plan, more: Plan) {
    plan.collections.extend(more.collections);
    plan.views.extend(more.views);
}
