//! `plan --target`: the design in use beside the better ones.

use dynaport_assess::PlanReport;
use dynaport_planner::analysis::{Alternative, Comparison};
use dynaport_planner::words::{dollars, list};

use super::table::table;
use super::{Summary, design, paragraphs, quoted};

impl Summary<'_> {
    pub(super) fn comparison(&self, report: &PlanReport, is_applied: bool) -> String {
        let comparisons = &report.assessment.comparisons;
        let plan = report.plan.as_deref().map(quoted).unwrap_or_default();
        let (kept, changed): (Vec<_>, Vec<_>) =
            comparisons.iter().partition(|one| one.online.is_none() && one.rebuilt.is_none());
        let kept = (!kept.is_empty()).then(|| {
            format!(
                "The workload gives no reason to change {}.\n",
                list(kept.iter().map(|one| &one.namespace))
            )
        });
        let online = changed.iter().any(|one| one.online.is_some()).then_some(match is_applied {
            true => "The new indexes are built, and every gateway uses them.\n",
            false => "To build the new indexes while gateways serve, run this again with --build-indexes.\n",
        });
        let rebuilt = changed.iter().any(|one| one.rebuilt.is_some()).then(|| {
            let paybacks: String =
                changed.iter().filter_map(|one| one.payback.clone()).map(|line| line + "\n").collect();
            format!(
                "{paybacks}To move to the new keys while gateways serve: dynaport rekey --plan {plan}{}\n",
                self.options()
            )
        });
        paragraphs([
            format!(
                "Compared {} with {plan}, whose report is {}.\n",
                self.target,
                quoted(&report.assessment.report)
            ),
            Vec::from_iter(changed.iter().copied().map(side_by_side)).join("\n"),
            kept.unwrap_or_default() + &design::blockers(&report.blockers),
            online.unwrap_or_default().to_owned() + &rebuilt.unwrap_or_default(),
        ])
    }
}

fn side_by_side(Comparison { namespace, today, online, rebuilt, .. }: &Comparison) -> String {
    let named =
        [("Today", Some(today)), ("With new indexes", online.as_ref()), ("Re-keyed", rebuilt.as_ref())];
    let rows = named.into_iter().filter_map(|(name, alternative)| {
        let Alternative { design, growing_shapes, broken_limits, dollars_once } = alternative?;
        Some([
            name.to_owned(),
            design.partition_key.join(", "),
            design.sort_key.join(", "),
            design.indexes.join("; "),
            (growing_shapes.len() + broken_limits).to_string(),
            dollars(design.monthly_dollars),
            dollars(*dollars_once),
        ])
    });
    let heading = ["", "Partition key", "Sort key", "Indexes", "Problems", "A month", "Once"];
    let growing: String = today
        .growing_shapes
        .iter()
        .map(|shape| format!("  Reads grow with the data today: {shape}\n"))
        .collect();
    format!("{namespace}\n{}{growing}", table(heading, &heading[4..], rows))
}
