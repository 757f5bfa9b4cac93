//! What commands have to say when they end. With `--json`, these are printed as they stand.

use std::path::PathBuf;

use dynaport_assess::{Assessment, index_count};
use dynaport_dynamo::RetryCounts;
use dynaport_layout::plan::ViewPlan;
use dynaport_mql::Namespace;
use serde::Serialize;

use crate::job::Job;
use crate::{Context, CopyTally, Difference, Findings, Reject, VerifyTally};

/// The result of `migrate`, `copy` or `verify`.
#[derive(Clone, Debug, Serialize)]
pub struct Report {
    pub source: String,
    /// Unset if the plan came from the catalog.
    pub plan: Option<PathBuf>,
    /// Unset but for `migrate`.
    #[serde(flatten)]
    pub assessment: Option<Assessment>,
    pub collections: Vec<CollectionReport>,
    pub views: Vec<Namespace>,
    pub rejects: Findings<Reject>,
    /// Collections that changed on the server while `copy` read them. There may be more than these.
    pub changed: Vec<Namespace>,
    /// Unset if nothing was verified.
    pub differences: Option<Findings<Difference>>,
    /// The differences that were mended. Unset unless that was asked for.
    pub repairs: Option<Findings<Difference>>,
    /// The plan's blockers that have not been accepted. They do not stop a copy.
    pub blockers: Vec<String>,
    pub retries: RetryCounts,
}

#[derive(Clone, Debug, Serialize)]
pub struct CollectionReport {
    pub namespace: Namespace,
    pub table: String,
    /// Counted as MongoDB does, with the one on `_id`.
    pub indexes: usize,
    #[serde(flatten)]
    pub tally: CopyTally,
    /// How many of the documents this run wrote; an earlier one wrote the rest.
    pub written: u64,
    #[serde(flatten)]
    pub verdict: Option<VerifyTally>,
}

impl Report {
    pub(crate) fn new(context: &Context, job: &Job, views: Vec<ViewPlan>, plan: Option<PathBuf>) -> Self {
        let collections =
            job.collections.iter().map(|collection| collection.table.plan()).map(|plan| CollectionReport {
                namespace: plan.namespace.clone(),
                table: context.tables(plan).main.to_string(),
                indexes: index_count(plan),
                tally: CopyTally::default(),
                written: 0,
                verdict: None,
            });
        Self {
            source: job.source.describe().into(),
            plan,
            assessment: None,
            collections: collections.collect(),
            views: views.into_iter().map(|view| view.namespace).collect(),
            rejects: Findings::default(),
            changed: Vec::new(),
            differences: None,
            repairs: None,
            blockers: Vec::new(),
            retries: RetryCounts::default(),
        }
    }

    pub(crate) fn with(self, assessment: Option<Assessment>) -> Self {
        Self { assessment, ..self }
    }

    /// Whether every document of the source is in the target, as far as the command looked.
    pub fn is_clean(&self) -> bool {
        self.rejects.count == 0
            && self.changed.is_empty()
            && self.differences.as_ref().is_none_or(|differences| differences.count == 0)
    }
}
