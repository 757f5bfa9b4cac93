//! The planner's study of a source, and the page that reports it.

use std::path::{Path, PathBuf};

use dynaport_layout::plan::Plan;
use dynaport_mongo::Source;
use dynaport_planner::analysis::{Analysis, Comparison};
use dynaport_planner::{PlanRequest, PlanResult, Settings, plan_and_analyse};
use serde::Serialize;

use crate::review::{given, reviewed};
use crate::{Error, Observer};

pub(crate) const REPORT: &str = "report.html";
const MIGRATION: &str = "migration.html";
const REHEARSAL: &str = "rehearsal.html";

/// The result of `rehearse`, and part of that of `plan` and `migrate`.
#[derive(Clone, Debug, Serialize)]
pub struct Assessment {
    pub report: PathBuf,
    pub analysis: Analysis,
    /// With the designs in a target, if `plan` was given one.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub comparisons: Vec<Comparison>,
}

/// Simulates a plan, and perhaps another beside it. Needs no target.
pub async fn rehearse(
    source: &Source,
    plan: &Path,
    versus: Option<&Path>,
    settings: &Settings,
    out: &Path,
    observer: &dyn Observer,
) -> Result<Assessment, Error> {
    let read = |path: &Path, observer: &dyn Observer| {
        let brief = given(path, source)?;
        reviewed(source, &brief.plan, observer).unless_invalid(&path.display().to_string()).map(|_| brief)
    };
    let brief = read(plan, observer)?;
    let brief = PlanRequest {
        versus: versus.map(|path| read(path, &())).transpose()?.unwrap_or_default().plan,
        ..brief
    };
    Ok(assess(source, &brief, settings, out.join(REHEARSAL), observer).await?.1)
}

/// Where `migrate` writes its page. It never writes over `report.html`, which someone may have reviewed.
///
/// A new plan takes that name for its own report, so the earlier one becomes `report-1.html`, and so on.
pub fn report_of_migration(out: &Path, makes_plan: bool) -> Result<PathBuf, Error> {
    let report = out.join(REPORT);
    if !report.exists() {
        return Ok(report);
    }
    if !makes_plan {
        return Ok(out.join(MIGRATION));
    }
    let mut others = (1..).map(|number| out.join(format!("report-{number}.html")));
    let free = others.find(|path| !path.exists()).expect("the names never end");
    match std::fs::rename(&report, &free) {
        // Another worker with the same folder may have moved it just now.
        Err(cause) if cause.kind() != std::io::ErrorKind::NotFound => Err(Error::output(&free)(cause)),
        _ => Ok(report),
    }
}

/// Gives the plan with its open collections designed, and writes the page.
pub async fn assess(
    source: &Source,
    brief: &PlanRequest,
    settings: &Settings,
    report: PathBuf,
    observer: &dyn Observer,
) -> Result<(Plan, Assessment), Error> {
    observer.begin("Profiling", None, 0);
    let PlanResult { plan, analysis, comparisons, doubts } =
        plan_and_analyse(source, brief, settings, &|count| observer.advance(count)).await?;
    for evidence in &analysis.evidence {
        evidence.gaps.iter().for_each(|gap| observer.warn(&format!("{}: {gap}", evidence.name)));
    }
    doubts.iter().for_each(|invalidate_verification| observer.warn(invalidate_verification));
    report
        .parent()
        .map_or(Ok(()), std::fs::create_dir_all)
        .and_then(|()| std::fs::write(&report, dynaport_report::render(&analysis)))
        .map_err(Error::output(&report))?;
    Ok((plan, Assessment { report, analysis, comparisons }))
}
