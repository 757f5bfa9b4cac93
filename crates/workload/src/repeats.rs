//! Recognises an operation that is on record twice, in one log or in two inputs.

use std::collections::HashMap;
use std::hash::{Hash, Hasher};

use dynaport_mql::Verb;
use dynaport_mql::raw::{Doc, View};
use fastbloom::BloomFilter;
use xxhash_rust::xxh3::Xxh3Default;

use crate::action::{LoggedOperation, Skip};
use crate::entry::{EntryKind, LogEntry, child, number};
use crate::evidence::EvidenceKind;
use crate::observed::Observed;
use crate::tally::EvidenceTally;

/// More connections than a server has open. The old write operations, which no command follows, would
/// otherwise pile up.
const MAX_CONNECTIONS: usize = 100_000;

/// 32 MB. With ten million operations in it, one in 500 lookups finds what is not there.
const FILTER_BITS: usize = 1 << 28;
const FILTER_HASHES: u32 = 6;

/// How far apart the log and the profiler may stamp one operation.
const SLACK_MILLIS: i64 = 1000;

/// The text notation shortens longer strings and binary data.
const BYTES_COMPARED: usize = 64;

/// A log has a line for each statement of a write, and then one for the command that carried them.
#[derive(Default)]
pub struct EchoFilter {
    /// The connections whose last line was a statement.
    awaited: HashMap<String, Verb>,
}

impl EchoFilter {
    /// A command with no statements before it is no echo: together they were slow, but none was by itself.
    pub fn is_echo(&mut self, entry: &LogEntry, action: &Result<LoggedOperation, Skip>) -> bool {
        let write = action.as_ref().ok().and_then(|action| action.verb);
        let write = write.filter(|verb| matches!(verb, Verb::Insert | Verb::Update | Verb::Delete));
        let Some(connection) = entry.connection else {
            return write.is_some() && entry.op == EntryKind::Command;
        };
        let awaited = self.awaited.remove(connection);
        if entry.op == EntryKind::Command {
            // The command may be too large to have been recorded at all.
            return awaited.is_some() && (awaited == write || matches!(action, Err(Skip::Truncated)));
        }
        if self.awaited.len() == MAX_CONNECTIONS {
            self.awaited.clear();
        }
        self.awaited.extend(write.map(|verb| (connection.into(), verb)));
        false
    }
}

/// Remembers the operations of earlier inputs by their fingerprints.
///
/// A profile does not name its server, and an excerpt of a log does not either, so only their content can tell
/// two records of one server from the records of two. An input is asked only about the time that it covers,
/// so a filter that fills up does no harm to inputs that do not overlap.
pub struct OverlapFilter(BloomFilter);

#[derive(Hash)]
enum Fingerprint {
    /// Two profiles, or two logs, agree on the whole command and on the millisecond.
    Exact(u64, i64),
    /// A profile and a log truncate differently and read the clock apart, so they agree only on the filter and,
    /// give or take one, on the second.
    Rough(u64, i64),
}

impl OverlapFilter {
    pub fn new() -> Self {
        Self(BloomFilter::with_num_bits(FILTER_BITS).seed(&0).hashes(FILTER_HASHES))
    }

    /// Whether one of the `earlier` inputs had this operation. If not, it is noted under the next one.
    pub fn is_repeat(
        &mut self,
        observed: &Observed,
        entry: &LogEntry,
        kind: EvidenceKind,
        earlier: &[EvidenceTally],
    ) -> bool {
        let command = observed.command.as_doc();
        let whole = fingerprint(observed, entry, command);
        let filter = fingerprint(observed, entry, filter_of(command).unwrap_or(Doc::EMPTY));
        let at = observed.at.unwrap_or(0);
        let second = at.div_euclid(SLACK_MILLIS);
        let is_repeat = earlier.iter().enumerate().any(|(source, EvidenceTally { evidence, .. })| {
            let from = evidence.first.unwrap_or(0).saturating_sub(SLACK_MILLIS);
            let to = evidence.last.unwrap_or(0).saturating_add(SLACK_MILLIS);
            let had = |print| self.0.contains(&(source, print));
            match (from..=to).contains(&at) {
                false => false,
                true if is_profile(evidence.kind) == is_profile(kind) => had(Fingerprint::Exact(whole, at)),
                true => (second - 1..=second + 1).any(|second| had(Fingerprint::Rough(filter, second))),
            }
        });
        if !is_repeat {
            self.0.insert(&(earlier.len(), Fingerprint::Exact(whole, at)));
            self.0.insert(&(earlier.len(), Fingerprint::Rough(filter, second)));
        }
        is_repeat
    }
}

fn is_profile(kind: EvidenceKind) -> bool {
    kind == EvidenceKind::Profile
}

/// For a pipeline, its first stage.
fn filter_of(command: Doc<'_>) -> Option<Doc<'_>> {
    let first_of = |list| child(command.get(list)?.as_array()?, "0");
    let statement = first_of("updates").or_else(|| first_of("deletes")).unwrap_or(command);
    ["filter", "query", "q"]
        .into_iter()
        .find_map(|name| child(statement, name))
        .or_else(|| first_of("pipeline"))
}

fn fingerprint(observed: &Observed, entry: &LogEntry, values: Doc) -> u64 {
    let mut hasher = Xxh3Default::new();
    let Observed { namespace, executions, documents, examined, .. } = observed;
    (namespace, executions, documents, examined, entry.millis).hash(&mut hasher);
    hash_values(values, &mut hasher);
    hasher.finish()
}

/// Hashes names and values, leaving out what does not survive every notation.
fn hash_values(document: Doc, hasher: &mut impl Hasher) {
    for (name, value) in document.fields() {
        hasher.write(name);
        match value.view() {
            View::Document(inner) | View::Array(inner) => hash_values(inner, hasher),
            View::String(bytes) | View::Binary { data: bytes, .. } => {
                hasher.write(&bytes[..bytes.len().min(BYTES_COMPARED)])
            }
            View::ObjectId(_) | View::Date(_) => hasher.write(value.as_bytes()),
            _ => number(value).map(f64::to_bits).hash(hasher),
        }
    }
}
