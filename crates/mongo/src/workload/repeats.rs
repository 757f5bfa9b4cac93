//! Recognises an operation that is on record twice, in one log or in two inputs.

use std::collections::HashMap;
use std::hash::{Hash, Hasher};

use dynaport_mql::raw::{Doc, View};
use fastbloom::BloomFilter;
use xxhash_rust::xxh3::Xxh3Default;

use super::Observed;
use super::command::Verb;
use super::entry::{Entry, Op, number};
use super::evidence::{EvidenceKind, Tally};

/// More connections than a server has open. The old write operations, which no command follows, would
/// otherwise pile up.
const MOST_CONNECTIONS: usize = 100_000;

/// 32 MB. With ten million operations in it, one in 500 lookups finds what is not there.
const FILTER_BITS: usize = 1 << 28;
const FILTER_HASHES: u32 = 6;

/// How far apart the log and the profiler may stamp one operation.
const SLACK_MILLIS: i64 = 1000;

/// A log and a profile truncate at different lengths, so only this much of a command identifies it.
const VALUES_COMPARED: usize = 16;
const BYTES_COMPARED: usize = 64;

/// A log has a line for each statement of a write, and then one for the command that carried them.
#[derive(Default)]
pub struct Echoes {
    /// The connections whose last line was a statement.
    awaited: HashMap<String, Verb>,
}

impl Echoes {
    /// A command with no statements before it is no echo: together they were slow, but none was by itself.
    pub fn is_echo(&mut self, entry: &Entry, verb: Option<Verb>) -> bool {
        let is_write = matches!(verb, Some(Verb::Insert | Verb::Update | Verb::Delete));
        let Some(connection) = entry.connection else { return is_write && entry.op == Op::Command };
        let awaited = self.awaited.remove(connection);
        match verb {
            Some(verb) if is_write && entry.op != Op::Command => {
                if self.awaited.len() == MOST_CONNECTIONS {
                    self.awaited.clear();
                }
                self.awaited.insert(connection.into(), verb);
                false
            }
            // The command may be too large to have been recorded at all.
            None => awaited.is_some() && entry.op == Op::Command && entry.namespace.ends_with(".$cmd"),
            verb => awaited == verb,
        }
    }
}

/// Remembers the operations of earlier inputs by their fingerprints.
///
/// A profile does not name its server, and an excerpt of a log does not either, so only their content can tell
/// two records of one server from the records of two. An input is asked only about the time that it covers,
/// so a filter that fills up does no harm to inputs that do not overlap.
pub struct Overlaps(BloomFilter);

#[derive(Hash)]
enum Time {
    /// Two profiles, or two logs, agree to the millisecond.
    Exact(i64),
    Rough(i64),
}

impl Overlaps {
    pub fn new() -> Self {
        Self(BloomFilter::with_num_bits(FILTER_BITS).seed(&0).hashes(FILTER_HASHES))
    }

    /// Whether one of the `earlier` inputs had this operation. If not, it is noted under the next one.
    pub fn is_repeat(
        &mut self,
        observed: &Observed,
        entry: &Entry,
        kind: EvidenceKind,
        earlier: &[Tally],
    ) -> bool {
        let print = fingerprint(observed, entry);
        let at = observed.at.unwrap_or(0);
        let tick = at.div_euclid(SLACK_MILLIS);
        let is_repeat = earlier.iter().map(|tally| &tally.evidence).enumerate().any(|(source, evidence)| {
            let from = evidence.first.unwrap_or(0).saturating_sub(SLACK_MILLIS);
            let to = evidence.last.unwrap_or(0).saturating_add(SLACK_MILLIS);
            let had = |time| self.0.contains(&(source, print, time));
            match (from..=to).contains(&at) {
                false => false,
                true if evidence.kind == kind => had(Time::Exact(at)),
                true => (tick - 1..=tick + 1).map(Time::Rough).any(had),
            }
        });
        if !is_repeat {
            self.0.insert(&(earlier.len(), print, Time::Exact(at)));
            self.0.insert(&(earlier.len(), print, Time::Rough(tick)));
        }
        is_repeat
    }
}

fn fingerprint(observed: &Observed, entry: &Entry) -> u64 {
    let mut hasher = Xxh3Default::new();
    (&observed.namespace, observed.executions, observed.documents, observed.examined, entry.millis)
        .hash(&mut hasher);
    hash_values(Doc::parse(&observed.command).unwrap_or(Doc::EMPTY), &mut { VALUES_COMPARED }, &mut hasher);
    hasher.finish()
}

/// Hashes names and values, leaving out what does not survive every notation.
fn hash_values(document: Doc, left: &mut usize, hasher: &mut impl Hasher) {
    for (name, value) in document.fields() {
        let Some(fewer) = left.checked_sub(1) else { return };
        *left = fewer;
        hasher.write(name);
        match value.view() {
            View::Document(inner) | View::Array(inner) => hash_values(inner, left, hasher),
            View::String(bytes) | View::Binary { data: bytes, .. } => {
                hasher.write(&bytes[..bytes.len().min(BYTES_COMPARED)])
            }
            View::ObjectId(_) | View::Date(_) => hasher.write(value.as_bytes()),
            // A text log rounds doubles.
            _ => number(value).map(|number| (number as f32).to_bits()).hash(hasher),
        }
    }
}
