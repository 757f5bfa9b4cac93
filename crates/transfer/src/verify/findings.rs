//! What this process has found, for the report and for the files in `--out`.

use super::OnDifference;
use crate::journal::{Findings, Journal};
use crate::{Context, Difference, Error, Observer, Reject, Report, VerifyTally};

pub(super) struct VerifyFindings {
    /// How many documents of each collection were read here, rather than by another worker or run.
    pub read: Vec<u64>,
    pub rejects: Findings<Reject>,
    differences: FindingsFile,
    repairs: FindingsFile,
}

struct FindingsFile {
    findings: Findings<Difference>,
    journal: Journal,
}

impl VerifyFindings {
    pub fn open(context: &Context, collections: usize) -> Result<Self, Error> {
        let listing = |journal| FindingsFile { findings: Findings::default(), journal };
        Ok(Self {
            read: vec![0; collections],
            rejects: Findings::default(),
            differences: listing(Journal::replacing(context.out.join("differences.jsonl"))?),
            // What was changed stays on record.
            repairs: listing(Journal::continuing(context.out.join("repairs.jsonl"))),
        })
    }

    /// Records a difference, as repaired or as left.
    pub fn enter(
        &mut self,
        verdict: &mut VerifyTally,
        difference: Difference,
        on_difference: OnDifference,
    ) -> Result<(), Error> {
        let (count, listing) = match on_difference {
            OnDifference::Report => (&mut verdict.differences, &mut self.differences),
            OnDifference::Repair | OnDifference::RepairDiscardingWrites => {
                (&mut verdict.repaired, &mut self.repairs)
            }
        };
        *count += 1;
        listing.journal.append(&difference)?;
        listing.findings.note(difference);
        Ok(())
    }

    pub fn sync(&mut self) -> Result<(), Error> {
        self.differences.journal.sync().and(self.repairs.journal.sync())
    }

    /// The report's verdicts have the true counts, since they cover every worker.
    pub fn close(
        mut self,
        report: &mut Report,
        on_difference: OnDifference,
        observer: &dyn Observer,
    ) -> Result<(), Error> {
        self.sync()?;
        let total = |of: fn(VerifyTally) -> u64| {
            report.collections.iter().filter_map(|row| row.verdict).map(of).sum()
        };
        let (differences, repaired) =
            (total(|verdict| verdict.differences), total(|verdict| verdict.repaired));
        if self.differences.findings.count < differences {
            let elsewhere = differences - self.differences.findings.count;
            observer.warn(&format!(
                "{elsewhere} of the {differences} differences are listed in other workers' --out"
            ));
        }
        if report.rejects.count == 0 {
            report.rejects = Findings {
                count: report.collections.iter().map(|row| row.tally.rejected).sum(),
                ..self.rejects
            };
        }
        report.differences = Some(self.differences.close(differences));
        report.repairs = on_difference.repairs().then(|| self.repairs.close(repaired));
        Ok(())
    }
}

impl FindingsFile {
    fn close(self, count: u64) -> Findings<Difference> {
        Findings { count, file: (self.findings.count > 0).then_some(self.journal.path), ..self.findings }
    }
}
