//! Counts what an input holds, and words what it lacks.

use std::collections::BTreeSet;

use bson::Document;
use dynaport_mql::Namespace;
use dynaport_mql::raw::Doc;

use super::entry::{Entry, count};
use super::{Evidence, EvidenceKind};
use crate::Place;

/// How many namespaces are counted by name. Some applications make collections without end.
const MOST_NAMESPACES: usize = 10_000;

/// The size of `system.profile` unless someone enlarged it.
const DEFAULT_CAP: u64 = 1024 * 1024;

/// Any real workload has operations faster than this, and hardly any `slowms` but 0 is lower.
const FAST_MILLIS: u64 = 10;
/// A server logs a few operations whatever they took.
const SLOW_ONLY_BELOW: f64 = 0.02;

const DAY_SECONDS: f64 = 86_400.0;

/// Evidence that is still being gathered.
pub struct Tally {
    pub evidence: Evidence,
    /// Those that the application used.
    pub collections: BTreeSet<Namespace>,
    /// How many bytes a profile holds, and how many it could.
    pub bytes: u64,
    pub cap: Option<u64>,
    pub seen_elsewhere: u64,
    pub obsolete: u64,
    without_filter: u64,
    timed: u64,
    fast: u64,
    first_truncated: Option<Place>,
    first_unreadable: Option<(Place, &'static str)>,
    cut_off_at: Option<Place>,
}

impl Tally {
    pub fn new(evidence: Evidence) -> Self {
        Self {
            evidence,
            collections: BTreeSet::new(),
            bytes: 0,
            cap: None,
            seen_elsewhere: 0,
            obsolete: 0,
            without_filter: 0,
            timed: 0,
            fast: 0,
            first_truncated: None,
            first_unreadable: None,
            cut_off_at: None,
        }
    }

    pub fn logged(&mut self, entry: &Entry) {
        self.evidence.slow_operations += 1;
        self.bytes += entry.fields.as_bytes().len() as u64;
        let namespaces = &mut self.evidence.logged_namespaces;
        if let Some(count) = namespaces.get_mut(entry.namespace) {
            *count += 1;
        } else if namespaces.len() < MOST_NAMESPACES {
            namespaces.insert(entry.namespace.into(), 1);
        }
    }

    /// Only the application's operations count here: a dump made a week later must not dilute the rates.
    pub fn acted(&mut self, namespace: &Namespace, entry: &Entry) {
        if self.collections.len() < MOST_NAMESPACES && !self.collections.contains(namespace) {
            self.collections.insert(namespace.clone());
        }
        if let Some(at) = entry.at {
            self.evidence.first = Some(self.evidence.first.map_or(at, |first| first.min(at)));
            self.evidence.last = self.evidence.last.max(Some(at));
        }
        if let Some(millis) = entry.millis {
            self.timed += 1;
            self.fast += u64::from(millis < FAST_MILLIS);
        }
    }

    pub fn truncated(&mut self, place: Place, is_kept: bool) {
        self.evidence.truncated += 1;
        self.without_filter += u64::from(!is_kept);
        self.first_truncated.get_or_insert(place);
    }

    /// The cause must not quote the input: gaps go into reports, where values are masked.
    pub fn unreadable(&mut self, place: Place, cause: &'static str) {
        self.evidence.unreadable += 1;
        self.first_unreadable.get_or_insert((place, cause));
    }

    /// There is no reading on from here.
    pub fn cut_off(&mut self, place: Place) {
        self.evidence.unreadable += 1;
        self.cut_off_at = Some(place);
    }

    pub fn is_slow_only(&self) -> bool {
        (self.fast as f64) < SLOW_ONLY_BELOW * self.timed as f64
    }

    pub fn finish(self) -> Evidence {
        let is_recording = !matches!(self.evidence.kind, EvidenceKind::QueryStats | EvidenceKind::IndexStats);
        let found = [
            self.coverage(),
            self.slow_only(),
            self.full(),
            self.cut(),
            self.damage(),
            self.early_end(),
            self.left_out(),
            self.overlap(),
        ];
        let mut gaps: Vec<String> = found.into_iter().flatten().filter(|_| is_recording).collect();
        let is_slow_only = self.is_slow_only();
        gaps.extend(self.evidence.gaps);
        Evidence { is_slow_only, gaps, ..self.evidence }
    }

    fn how_to_record_all(&self) -> &'static str {
        match self.evidence.kind {
            EvidenceKind::Profile => "`db.setProfilingLevel(2)`",
            _ => "`db.setProfilingLevel(0, 0)`, which sets `slowms` to 0,",
        }
    }

    fn coverage(&self) -> Option<String> {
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
        let seconds = last.abs_diff(first) as f64 / 1000.0;
        (seconds < DAY_SECONDS).then(|| {
            format!(
                "It covers {}, so daily peaks and nightly jobs may be missing; record a whole day.",
                duration(seconds)
            )
        })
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

    fn damage(&self) -> Option<String> {
        let (place, cause) = self.first_unreadable.as_ref()?;
        Some(format!(
            "{} could not be read, the first{}, where {cause}; if that is many, copy or export it again.",
            entries(self.evidence.unreadable),
            at(*place),
        ))
    }

    fn early_end(&self) -> Option<String> {
        Some(format!(
            "It is cut off or damaged{}, and nothing after that could be read; copy or export it again.",
            at(self.cut_off_at?)
        ))
    }

    fn left_out(&self) -> Option<String> {
        (self.obsolete > 0).then(|| {
            format!(
                "It has {} for `mapReduce`, `group` or `geoNear`, which are left out; rewrite those as aggregations.",
                entries(self.obsolete)
            )
        })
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

/// The size of a capped collection, from its options.
pub fn cap_in(options: &Document) -> Option<u64> {
    count(Doc::parse(&options.to_vec().ok()?).ok()?, "size")
}

fn entries(count: u64) -> String {
    format!("{count} {}", if count == 1 { "entry" } else { "entries" })
}

fn at(place: Place) -> String {
    match place {
        Place::Line(line) => format!(" at line {line}"),
        Place::Byte(offset) => format!(" at byte {offset}"),
        Place::Server => " on the server".into(),
    }
}

pub fn duration(seconds: f64) -> String {
    match seconds {
        ..120.0 => format!("{seconds:.1} seconds"),
        ..7200.0 => format!("{:.0} minutes", seconds / 60.0),
        ..172_800.0 => format!("{:.1} hours", seconds / 3600.0),
        _ => format!("{:.0} days", seconds / DAY_SECONDS),
    }
}
