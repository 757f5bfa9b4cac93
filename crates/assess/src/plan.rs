//! `plan`: designs the tables, and tries the design on the documents.

use std::path::{Path, PathBuf};

use dynaport_layout::Table;
use dynaport_layout::plan::{CollectionPlan, Plan};
use dynaport_mongo::Source;
use dynaport_mql::Namespace;
use dynaport_planner::{PlanRequest, Settings};
use serde::Serialize;

use crate::review::{completed, given, reviewed, write_plan};
use crate::study::{REPORT, assess};
use crate::survey::{Survey, survey};
use crate::{Assessment, Error, Observer};

/// The result of `plan`.
#[derive(Clone, Debug, Serialize)]
pub struct PlanReport {
    pub source: String,
    pub plan: Option<PathBuf>,
    #[serde(flatten)]
    pub assessment: Assessment,
    pub collections: Vec<PlannedCollection>,
    pub views: Vec<Namespace>,
    pub blockers: Vec<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct PlannedCollection {
    pub namespace: Namespace,
    pub table: String,
    pub indexes: usize,
    /// An estimate, for a live source.
    pub documents: Option<u64>,
    /// How many of them a copy would reject.
    pub rejected: u64,
}

impl PlanReport {
    pub fn is_clean(&self) -> bool {
        self.blockers.is_empty() && self.collections.iter().all(|collection| collection.rejected == 0)
    }
}

/// As MongoDB counts them, with the one on `_id`.
pub fn index_count(plan: &CollectionPlan) -> usize {
    1 + plan.indexes.iter().filter(|index| !index.proposed).count()
}

/// Designs a plan or takes the given one, reports on it, and tries it on the documents. Needs no target.
///
/// The outcome is compared with `today`, the designs that are in use.
pub async fn plan(
    source: &Source,
    given_plan: Option<&Path>,
    today: Plan,
    settings: &Settings,
    out: &Path,
    observer: &dyn Observer,
) -> Result<PlanReport, Error> {
    let (planned, file, assessment) = match given_plan {
        Some(path) => {
            let brief = PlanRequest { today, ..given(path, source)? };
            let planned =
                reviewed(source, &brief.plan, observer).unless_invalid(&path.display().to_string())?;
            (planned, path.to_owned(), assess(source, &brief, settings, out.join(REPORT), observer).await?.1)
        }
        None => {
            let brief = PlanRequest { today, ..completed(Plan::default(), source) };
            let (plan, assessment) = assess(source, &brief, settings, out.join(REPORT), observer).await?;
            let path = write_plan(&plan, Some(&assessment.analysis), out, observer)?;
            (reviewed(source, &plan, observer), path, assessment)
        }
    };
    let surveys = survey(source, &planned.tables, out, observer).await?;
    let collection = |(table, survey): (&Table, Survey)| PlannedCollection {
        namespace: table.plan().namespace.clone(),
        table: table.plan().table.clone(),
        indexes: index_count(table.plan()),
        documents: survey.documents,
        rejected: survey.unstorable + survey.duplicates.len() as u64,
    };
    Ok(PlanReport {
        source: source.describe().into(),
        plan: Some(file),
        collections: planned.tables.iter().zip(surveys).map(collection).collect(),
        views: planned.views.into_iter().map(|view| view.namespace).collect(),
        blockers: assessment.analysis.blockers.clone(),
        assessment,
    })
}
