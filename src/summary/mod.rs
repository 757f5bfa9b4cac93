//! Results in words, each ending with what to do next.

mod comparison;
mod design;
mod live;
mod regions;
mod rekey;
mod repair;
mod s3;
mod table;

use std::fmt::Display;
use std::path::Path;
use std::time::Instant;

use dynaport_assess::PlanReport;
use dynaport_dynamo::Target;
use dynaport_mql::Namespace;
use dynaport_transfer::{Answers, CollectionReport, CollectionState, Export, Findings, Report, Status};
use indicatif::{BinaryBytes, HumanCount};

use crate::args::Common;
pub use design::rehearsal;
use table::table;

const SHOWN_FINDINGS: usize = 10;
const NUMERIC: &[&str] = &["Documents", "Indexes", "Entries", "Size", "Rejected"];

pub struct Summary<'a> {
    common: &'a Common,
    target: &'a Target,
    began: Instant,
}

impl<'a> Summary<'a> {
    pub fn new(common: &'a Common, target: &'a Target) -> Self {
        Self { common, target, began: Instant::now() }
    }

    pub fn plan(&self, report: &PlanReport, is_applied: bool) -> String {
        if !report.assessment.comparisons.is_empty() {
            return self.comparison(report, is_applied);
        }
        let rows = report.collections.iter().map(|row| {
            let documents = row.documents.map_or_else(|| "?".into(), number);
            [
                row.namespace.to_string(),
                row.table.clone(),
                documents,
                row.indexes.to_string(),
                number(row.rejected),
            ]
        });
        let path = report.plan.as_deref().map(quoted).unwrap_or_default();
        let rejected: u64 = report.collections.iter().map(|row| row.rejected).sum();
        let rejects = (rejected > 0).then(|| {
            format!("A copy would reject {}, and list each with its reason.\n", count(rejected, "document"))
        });
        paragraphs([
            format!("The plan is {path}, and the report {}.\n", quoted(&report.assessment.report)),
            table(["Collection", "Table", "Documents", "Indexes", "Rejected"], NUMERIC, rows)
                + &views(&report.views),
            design::findings(&report.assessment),
            design::blockers(&report.blockers) + &rejects.unwrap_or_default(),
            next([(
                format!("dynaport migrate SOURCE --plan {path}{}", self.options()),
                "once you have read or edited it",
            )]),
        ])
    }

    /// For `copy` and `migrate`.
    pub fn copy(&self, report: &Report) -> String {
        let total = |of: fn(&CollectionReport) -> u64| report.collections.iter().map(of).sum::<u64>();
        let (documents, written) = (total(|row| row.tally.documents), total(|row| row.written));
        let mut headline =
            format!("Copied {} to {} in {}.\n", count(written, "document"), self.target, self.elapsed());
        if written < documents {
            headline += &format!("Other runs or workers copied the other {}.\n", number(documents - written));
        }
        let plan = report.plan.as_deref().map(|plan| format!("The plan is {}.\n", quoted(plan)));
        let assessment = report.assessment.as_ref();
        let page = assessment.map(|assessment| format!("The report is {}.\n", quoted(&assessment.report)));
        paragraphs([
            assessment.map(design::findings).unwrap_or_default(),
            headline + &plan.unwrap_or_default() + &page.unwrap_or_default(),
            collections(report),
            verdict(report),
            changed(&report.changed),
            design::blockers(&report.blockers),
            self.next_steps(report),
        ])
    }

    pub fn verify(&self, report: &Report, answers: Option<&Answers>) -> String {
        let headline = format!("Compared {} with {} in {}.\n", report.source, self.target, self.elapsed());
        paragraphs([
            headline,
            collections(report),
            verdict(report),
            answers.map(replayed).unwrap_or_default(),
        ])
    }

    pub fn export(&self, export: &Export) -> String {
        let documents = export.collections.iter().map(|row| row.documents).sum();
        let rows = export
            .collections
            .iter()
            .map(|row| [row.namespace.to_string(), number(row.documents), size(row.bson_bytes)]);
        paragraphs([
            format!(
                "Exported {} to {} in {}.\n",
                count(documents, "document"),
                quoted(&export.path),
                self.elapsed()
            ),
            table(["Collection", "Documents", "Size"], NUMERIC, rows) + &views(&export.views),
            findings(&export.unreadable, "unreadable item"),
            changed(&export.changed),
            next([(format!("mongorestore {}", quoted(&export.path)), "load it into MongoDB")]),
        ])
    }

    pub fn status(&self, status: &Status) -> String {
        if status.collections.is_empty() && status.views.is_empty() {
            return format!("Nothing has been copied to {}.\n", self.target);
        }
        let rows = status.collections.iter().map(|row| {
            let state: String = match &row.state {
                CollectionState::Planned => "planned".into(),
                CollectionState::Created => "created through a gateway".into(),
                CollectionState::Copying { expected_documents: Some(total) } => {
                    format!(
                        "copying, {}% done",
                        (100 * (row.tally.documents + row.tally.rejected) / total.max(&1)).min(99)
                    )
                }
                CollectionState::Copying { .. } => "copying".into(),
                CollectionState::Copied => "copied, not verified".into(),
                CollectionState::Verified { at } => format!("verified at {at}"),
                CollectionState::Differs { at, differences } => {
                    format!("{} at {at}", count(*differences, "difference"))
                }
            };
            [
                row.namespace.to_string(),
                row.table.clone(),
                number(row.tally.documents),
                number(row.tally.rejected),
                state
                    + &row
                        .read_only_until
                        .as_ref()
                        .map(|until| format!(", read-only until {until}"))
                        .unwrap_or_default(),
            ]
        });
        let is_unfinished = status
            .collections
            .iter()
            .any(|row| matches!(row.state, CollectionState::Planned | CollectionState::Copying { .. }));
        paragraphs([
            format!("Target {}\n", self.target),
            table(["Collection", "Table", "Documents", "Rejected", "State"], NUMERIC, rows)
                + &views(&status.views),
            status.live.as_ref().map(live::status).unwrap_or_default(),
            rekey::status(&status.rekeys, &status.hot_keys),
            status.epoch.as_ref().map(regions::status).unwrap_or_default(),
            if is_unfinished {
                "If no copy is running, the command that began it will finish it.\n".into()
            } else {
                String::new()
            },
        ])
    }

    fn next_steps(&self, report: &Report) -> String {
        let options = self.options();
        if !report.is_clean() {
            return "Once the cause is mended, --start-over deletes these tables and copies again.\n".into();
        }
        if report.differences.is_none() {
            return next([(format!("dynaport verify SOURCE{options}"), "compare every document")]);
        }
        let export = (format!("dynaport export --format dump{options}"), "get the same bytes back");
        match self.target {
            Target::Local(path) => next([
                (format!("dynaport local {}", quoted(path)), "read the tables with any AWS SDK"),
                export,
                ("dynaport migrate SOURCE --target aws:REGION".into(), "do the same on AWS"),
            ]),
            _ => next([(format!("dynaport status{options}"), "see the tables"), export]),
        }
    }

    /// The options that a later command needs in order to mean the same tables.
    fn options(&self) -> String {
        let common = self.common;
        let given = [
            ("target", common.target_name().to_owned(), "local"),
            ("out", common.out.display().to_string(), "dynaport-out"),
            ("prefix", common.prefix.as_str().into(), ""),
        ];
        let given = given.iter().filter(|(_, value, default)| value != default);
        given.map(|(name, value, _)| format!(" --{name} {}", quoted(Path::new(value)))).collect()
    }

    fn elapsed(&self) -> String {
        format!("{:.1} s", self.began.elapsed().as_secs_f64())
    }
}

fn collections(report: &Report) -> String {
    let rows = report.collections.iter().map(|row| {
        let differences = row.verdict.map_or(0, |verdict| verdict.differences);
        let notes = [
            (row.tally.rejected > 0).then(|| format!("{} rejected", number(row.tally.rejected))),
            (differences > 0).then(|| count(differences, "difference")),
            row.verdict
                .filter(|verdict| verdict.expired > 0)
                .map(|verdict| format!("{} expired", number(verdict.expired))),
            (row.verdict.filter(|verdict| verdict.changing > 0))
                .map(|verdict| format!("{} kept changing", number(verdict.changing))),
            (row.table != row.namespace.to_string()).then(|| format!("in table {}", row.table)),
        ];
        let notes = Vec::from_iter(notes.into_iter().flatten()).join(", ");
        [
            row.namespace.to_string(),
            number(row.tally.documents),
            number(row.tally.entries),
            size(row.tally.item_bytes),
            notes,
        ]
    });
    table(["Collection", "Documents", "Entries", "Size", ""], NUMERIC, rows) + &views(&report.views)
}

fn changed(namespaces: &[Namespace]) -> String {
    if namespaces.is_empty() {
        return String::new();
    }
    let names = Vec::from_iter(namespaces.iter().map(Namespace::to_string)).join(", ");
    format!("This is no snapshot, and may lack or repeat documents: {names} changed while it was read.\n")
}

fn verdict(report: &Report) -> String {
    let compared = match &report.differences {
        Some(differences) if differences.count > 0 => findings(differences, "difference"),
        Some(_) if report.rejects.count > 0 => {
            "Verified: all other documents are identical, and their tables hold nothing else.\n".into()
        }
        Some(_) => {
            "Verified: every document and index entry is identical, and their tables hold nothing else.\n"
                .into()
        }
        None => String::new(),
    };
    let repairs = report.repairs.as_ref().map(|repairs| findings(repairs, "repaired difference"));
    findings(&report.rejects, "rejected document") + &repairs.unwrap_or_default() + &compared
}

fn replayed(answers: &Answers) -> String {
    let (reads, shapes) = (count(answers.replayed, "read"), count(answers.shapes as u64, "shape"));
    let mut text = format!("Replayed {reads} of {shapes} on both sides");
    text += if answers.differences.count == 0 { ": no answer is wrong.\n" } else { ".\n" };
    if answers.skipped > 0 {
        text += &format!(
            "Skipped {} that are random or never end, or that the source refuses.\n",
            number(answers.skipped)
        );
    }
    if !answers.unordered.is_empty() {
        text += "These answers differ where MongoDB promises no order. Add a sort if the application relies on it:\n";
        text.extend(
            answers.unordered.iter().map(|(shape, reads)| format!("  {shape}: {}\n", count(*reads, "read"))),
        );
    }
    text + &findings(&answers.differences, "different answer")
}

fn findings(findings: &Findings<impl Display>, noun: &str) -> String {
    if findings.count == 0 {
        return String::new();
    }
    let file =
        findings.file.as_deref().map(|file| format!(", listed in {}", quoted(file))).unwrap_or_default();
    let shown = &findings.first[..findings.first.len().min(SHOWN_FINDINGS)];
    let lines: String = shown.iter().map(|finding| format!("  {finding}\n")).collect();
    let more = if (shown.len() as u64) < findings.count { "  …\n" } else { "" };
    format!("{}{file}:\n{lines}{more}", count(findings.count, noun))
}

fn views(views: &[impl Display]) -> String {
    views.iter().map(|view| format!("  {view} is a view; its definition is recorded.\n")).collect()
}

fn next<const N: usize>(steps: [(String, &str); N]) -> String {
    let width = steps.iter().map(|(command, _)| command.len()).max().unwrap_or(0).min(60);
    let steps: String =
        steps.iter().map(|(command, purpose)| format!("  {command:width$}  # {purpose}\n")).collect();
    format!("Next:\n{steps}")
}

fn paragraphs<const N: usize>(paragraphs: [String; N]) -> String {
    Vec::from_iter(paragraphs.into_iter().filter(|paragraph| !paragraph.is_empty())).join("\n")
}

fn count(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", number(count), if count == 1 { "" } else { "s" })
}

fn number(number: u64) -> String {
    HumanCount(number).to_string()
}

fn size(bytes: u64) -> String {
    BinaryBytes(bytes).to_string()
}

/// Safe to paste into a shell.
fn quoted(path: &Path) -> String {
    shell_words::quote(&path.to_string_lossy()).into_owned()
}
