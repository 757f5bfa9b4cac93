//! What this process has found, for the report and for the files in `--out`.

use super::Remedy;
use crate::journal::{Findings, Journal};
use crate::{Context, Difference, Error, Observer, Reject, Report, VerifyTally};

pub(super) struct Account {
    /// How many documents of each collection were read here, rather than by another worker or run.
    pub read: Vec<u64>,
    pub rejects: Findings<Reject>,
    differences: Listing,
    repairs: Listing,
}

struct Listing {
    findings: Findings<Difference>,
    journal: Journal,
}

impl Account {
    pub fn open(context: &Context, collections: usize) -> Result<Self, Error> {
        let listing = |journal| Listing { findings: Findings::default(), journal };
        Ok(Self {
            read: vec![0; collections],
            rejects: Findings::default(),
            differences: listing(Journal::replacing(context.out.join("differences.jsonl"))?),
            // What was changed stays on record.
            repairs: listing(Journal::continuing(context.out.join("repairs.jsonl"))),
        })
    }

    /// Enters a difference that the remedy has been applied to.
    pub fn enter(
        &mut self,
        verdict: &mut VerifyTally,
        difference: Difference,
        remedy: Remedy,
    ) -> Result<(), Error> {
        let (count, listing) = match remedy {
            Remedy::Report => (&mut verdict.differences, &mut self.differences),
            Remedy::Repair | Remedy::RepairDiscardingWrites => (&mut verdict.repaired, &mut self.repairs),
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
        remedy: Remedy,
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
        report.repairs = remedy.repairs().then(|| self.repairs.close(repaired));
        Ok(())
    }
}

impl Listing {
    fn close(self, count: u64) -> Findings<Difference> {
        Findings { count, file: (self.findings.count > 0).then_some(self.journal.path), ..self.findings }
    }
}
