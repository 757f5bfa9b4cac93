//! What a profile or a log lacks, in sentences that end with the remedy.

use crate::evidence::{Evidence, EvidenceKind, Location};
use crate::tally::{Coverage, EvidenceTally};

/// The size of `system.profile` unless someone enlarged it.
const DEFAULT_CAP: u64 = 1024 * 1024;

const DAY_SECONDS: f64 = 86_400.0;

impl EvidenceTally {
    /// Those that the counts reveal, and then those that were noted while reading.
    pub fn gaps(&self) -> Vec<String> {
        let noted = self.evidence.gaps.iter().cloned();
        if matches!(
            self.evidence.kind,
            EvidenceKind::QueryStats | EvidenceKind::IndexStats | EvidenceKind::Recording
        ) {
            return noted.collect();
        }
        let checks = [
            Self::coverage,
            Self::slow_only,
            Self::full,
            Self::cut,
            Self::batches,
            Self::damage,
            Self::early_end,
            Self::overlap,
        ];
        checks.iter().filter_map(|check| check(self)).chain(noted).collect()
    }

    fn how_to_record_all(&self) -> &'static str {
        match self.evidence.kind {
            EvidenceKind::Profile => "`db.setProfilingLevel(2)`",
            _ => "`db.setProfilingLevel(0, 0)`, which sets `slowms` to 0,",
        }
    }

    fn coverage(&self) -> Option<String> {
        match self.coverage {
            Coverage::Own => {}
            Coverage::Joint { millis } => return shortness(millis as f64 / 1000.0),
            Coverage::WithOthers => return None,
        }
        let Evidence { first, last, operations, repeated, .. } = self.evidence;
        let Some((first, last)) = first.zip(last) else {
            return self.evidence.gaps.is_empty().then(|| if operations + repeated > 0 {
                "Its entries have no times, so it gives no rates; keep their timestamps when you export it."
                    .into()
            } else {
                format!(
                    "It holds no reads or writes by an application; run {} and use the application.",
                    self.how_to_record_all()
                )
            });
        };
        shortness(last.abs_diff(first) as f64 / 1000.0)
    }

    fn slow_only(&self) -> Option<String> {
        self.is_slow_only().then(|| {
            format!(
                "It holds only slow operations, so the fast queries that run most often are absent; run {} and \
                 record again.",
                self.how_to_record_all()
            )
        })
    }

    /// An export does not say what its cap was, and its numbers may have shrunk on the way through JSON.
    fn full(&self) -> Option<String> {
        let cap = self.cap.unwrap_or(DEFAULT_CAP);
        let is_full = (0.85..1.1).contains(&(self.bytes as f64 / cap as f64));
        (is_full && self.evidence.kind == EvidenceKind::Profile).then(|| {
            format!(
                "The profile {} full at its cap of {} KB, so older operations were overwritten; turn profiling \
                 off, create `system.profile` again as a larger capped collection, and record again.",
                if self.cap.is_some() { "is" } else { "seems to be" },
                cap / 1024
            )
        })
    }

    fn cut(&self) -> Option<String> {
        let remedy = match self.evidence.kind {
            EvidenceKind::Profile => "describe the largest queries in a workload file",
            _ => "raise `maxLogSizeKB`, or use the profiler",
        };
        Some(format!(
            "The server recorded only part of {}, the first{}, and {} of them had to be skipped for lack of a filter; {remedy}.",
            entries(self.evidence.truncated),
            at(self.first_truncated?),
            self.without_filter,
        ))
    }

    fn batches(&self) -> Option<String> {
        (self.lost_batches() > 0).then(|| {
            format!(
                "It has {} for batches of updates or deletes whose statements were too fast to be logged; run {} \
                 and record again.",
                entries(self.lost_batches()),
                self.how_to_record_all()
            )
        })
    }

    fn damage(&self) -> Option<String> {
        let (location, cause) = self.first_unreadable.as_ref()?;
        Some(format!(
            "{} could not be read, the first{}, where {cause}; if that is many, copy or export it again.",
            entries(self.evidence.unreadable),
            at(*location),
        ))
    }

    fn early_end(&self) -> Option<String> {
        Some(format!(
            "It is cut off or damaged{}, and nothing after that could be read; copy or export it again.",
            at(self.cut_off_at?)
        ))
    }

    fn overlap(&self) -> Option<String> {
        (self.seen_elsewhere > 0).then(|| {
            format!(
                "It shares {} with an earlier input, and each is counted only there.",
                entries(self.seen_elsewhere)
            )
        })
    }
}

pub fn shortness(seconds: f64) -> Option<String> {
    (seconds < DAY_SECONDS).then(|| {
        format!(
            "It covers {}, so daily peaks and nightly jobs may be missing; record a whole day.",
            duration(seconds)
        )
    })
}

fn entries(count: u64) -> String {
    format!("{count} {}", if count == 1 { "entry" } else { "entries" })
}

fn at(location: Location) -> String {
    match location {
        Location::Line(line) => format!(" at line {line}"),
        Location::Byte(offset) => format!(" at byte {offset}"),
        Location::Server => " on the server".into(),
    }
}

pub fn duration(seconds: f64) -> String {
    match seconds {
        ..1.0 => "less than a second".into(),
        ..120.0 => format!("{seconds:.1} seconds"),
        ..7200.0 => format!("{:.0} minutes", seconds / 60.0),
        ..172_800.0 => format!("{:.1} hours", seconds / 3600.0),
        _ => format!("{:.0} days", seconds / DAY_SECONDS),
    }
}
