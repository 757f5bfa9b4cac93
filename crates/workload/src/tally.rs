//! Counts what an input holds, and what had to be left out of it.

use std::collections::BTreeSet;

use dynaport_mql::Namespace;

use crate::entry::LogEntry;
use crate::evidence::{Evidence, Location};

/// How many namespaces are counted by name. Some applications make collections without end.
const MAX_NAMESPACES: usize = 10_000;

/// Any real workload has operations faster than this, and hardly any `slowms` but 0 is lower.
const FAST_MILLIS: u64 = 10;
/// A server logs a few operations whatever they took.
const SLOW_ONLY_BELOW: f64 = 0.02;

/// Which time a warning that it is too short goes by.
#[derive(Clone, Copy)]
pub enum Coverage {
    Own,
    /// That of all the files in its folder.
    Joint {
        millis: u64,
    },
    /// Another file of its folder has the warning.
    WithOthers,
}

/// Evidence that is still being gathered.
pub struct EvidenceTally {
    pub evidence: Evidence,
    pub coverage: Coverage,
    /// Those that the application used.
    pub collections: BTreeSet<Namespace>,
    /// How many bytes a profile holds, and how many it could.
    pub bytes: u64,
    pub cap: Option<u64>,
    pub seen_elsewhere: u64,
    /// Updates and deletes that were logged singly, and commands that were logged without any. Only the totals
    /// are compared, because merging logs reorders the lines of one millisecond.
    pub statements: u64,
    pub bare_batches: u64,
    pub without_filter: u64,
    /// Whether any entry so far has timed its place in the oplog.
    pub times_oplog: bool,
    timed: u64,
    fast: u64,
    pub first_truncated: Option<Location>,
    pub first_unreadable: Option<(Location, &'static str)>,
    pub cut_off_at: Option<Location>,
}

impl EvidenceTally {
    pub fn new(evidence: Evidence) -> Self {
        Self {
            evidence,
            coverage: Coverage::Own,
            collections: BTreeSet::new(),
            bytes: 0,
            cap: None,
            seen_elsewhere: 0,
            statements: 0,
            bare_batches: 0,
            without_filter: 0,
            times_oplog: false,
            timed: 0,
            fast: 0,
            first_truncated: None,
            first_unreadable: None,
            cut_off_at: None,
        }
    }

    pub fn logged(&mut self, entry: &LogEntry) {
        self.evidence.slow_operations += 1;
        self.times_oplog |= entry.times_oplog();
        self.bytes += entry.fields.as_bytes().len() as u64;
        let namespaces = &mut self.evidence.logged_namespaces;
        if let Some(count) = namespaces.get_mut(entry.namespace) {
            *count += 1;
        } else if namespaces.len() < MAX_NAMESPACES {
            namespaces.insert(entry.namespace.into(), 1);
        }
    }

    /// Only the application's operations count here: a dump made a week later must not dilute the rates.
    pub fn acted(&mut self, namespace: &Namespace, entry: &LogEntry) {
        if self.collections.len() < MAX_NAMESPACES && !self.collections.contains(namespace) {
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

    pub fn truncated(&mut self, location: Location, is_kept: bool) {
        self.evidence.truncated += 1;
        self.without_filter += u64::from(!is_kept);
        self.first_truncated.get_or_insert(location);
    }

    /// The cause must not quote the input: gaps go into reports, where values are masked.
    pub fn unreadable(&mut self, location: Location, cause: &'static str) {
        self.evidence.unreadable += 1;
        self.first_unreadable.get_or_insert((location, cause));
    }

    /// There is no reading on from here.
    pub fn cut_off(&mut self, location: Location) {
        self.evidence.unreadable += 1;
        self.cut_off_at = Some(location);
    }

    pub fn is_slow_only(&self) -> bool {
        (self.fast as f64) < SLOW_ONLY_BELOW * self.timed as f64
    }

    /// Batches that were slow as a whole, though none of their statements was.
    pub fn lost_batches(&self) -> u64 {
        self.bare_batches.saturating_sub(self.statements)
    }

    pub fn finish(self) -> Evidence {
        let (gaps, is_slow_only, lost) = (self.gaps(), self.is_slow_only(), self.lost_batches());
        let repeated = self.evidence.repeated + self.bare_batches - lost;
        Evidence { gaps, is_slow_only, repeated, truncated: self.evidence.truncated + lost, ..self.evidence }
    }
}
