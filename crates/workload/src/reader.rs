//! Takes the entries of every input, and passes each operation on once.

use std::collections::BTreeSet;

use dynaport_mql::raw::{Builder, Doc, DocBuf};
use dynaport_mql::{Namespace, Verb};

use crate::action::{LoggedOperation, Skip};
use crate::command;
use crate::entry::{EntryKind, LogEntry};
use crate::evidence::{Evidence, EvidenceKind, Location};
use crate::line_header::Calendar;
use crate::observed::Observed;
use crate::repeats::{EchoFilter, OverlapFilter};
use crate::tally::{Coverage, EvidenceTally};

const MAX_PAUSE_MILLIS: i64 = 3_600_000;

pub struct Reader<'a> {
    visit: &'a mut dyn FnMut(usize, Observed),
    tallies: Vec<EvidenceTally>,
    echoes: EchoFilter,
    /// A single input cannot overlap another.
    overlaps: Option<OverlapFilter>,
    pub(crate) calendar: Calendar,
}

impl<'a> Reader<'a> {
    pub fn new(visit: &'a mut dyn FnMut(usize, Observed), inputs: usize) -> Self {
        Self {
            visit,
            tallies: Vec::new(),
            echoes: EchoFilter::default(),
            overlaps: (inputs > 1).then(OverlapFilter::new),
            calendar: Calendar::default(),
        }
    }

    /// For an input that turns out to be several.
    pub fn expect_overlaps(&mut self) {
        self.overlaps.get_or_insert_with(OverlapFilter::new);
    }

    /// How many sources of evidence have begun.
    pub fn sources(&self) -> usize {
        self.tallies.len()
    }

    /// Notes that the sources from this one on are parts of one record, as rotated logs are. What counts then is the
    /// time that they cover together, and not that each is short or that one is idle.
    pub fn join_since(&mut self, first: usize) {
        let parts = &mut self.tallies[first..];
        let Some(leader) = parts.iter().position(|part| part.evidence.first.is_some()) else { return };
        let mut spans =
            Vec::from_iter(parts.iter().filter_map(|part| part.evidence.first.zip(part.evidence.last)));
        spans.sort_unstable();
        let (mut millis, mut reached) = (0, i64::MIN);
        for (from, to) in spans {
            // The pause between two files is part of the record, unless it is so long that a file must be missing.
            let is_next = from.saturating_sub(reached) < MAX_PAUSE_MILLIS;
            millis += to.max(reached).abs_diff(if is_next { reached } else { from });
            reached = reached.max(to);
        }
        parts.iter_mut().for_each(|part| part.coverage = Coverage::WithOthers);
        parts[leader].coverage = Coverage::Joint { millis };
    }

    /// Starts on a source of evidence, and returns the index that stands for it.
    pub fn begin(&mut self, name: String, kind: EvidenceKind) -> usize {
        self.echoes = EchoFilter::default();
        self.tallies.push(EvidenceTally::new(Evidence::new(name, kind)));
        self.tallies.len() - 1
    }

    /// Notes the size of a profile's capped collection, which tells whether older entries were overwritten.
    pub fn set_cap(&mut self, source: usize, bytes: Option<u64>) {
        self.tallies[source].cap = bytes;
    }

    /// Notes that nothing could be read from this location on.
    pub fn cut_off(&mut self, source: usize, location: Location) {
        self.tallies[source].cut_off(location);
    }

    pub fn evidence(&mut self, source: usize) -> &mut Evidence {
        &mut self.tallies[source].evidence
    }

    pub(crate) fn tally(&mut self, source: usize) -> &mut EvidenceTally {
        &mut self.tallies[source]
    }

    /// Takes one document of `system.profile`.
    pub fn take_profiled(&mut self, source: usize, bson: &[u8], location: Location) {
        match Doc::parse(bson).ok().and_then(LogEntry::of_profile) {
            Some(entry) => self.take(source, &entry, location),
            None => self.tallies[source].unreadable(location, "it is not a document of the profiler"),
        }
    }

    pub(crate) fn take(&mut self, source: usize, entry: &LogEntry, location: Location) {
        let tally = &mut self.tallies[source];
        tally.logged(entry);
        let action = command::action(entry);
        let is_echo = self.echoes.is_echo(entry, &action);
        if let Ok(LoggedOperation { verb: Some(Verb::Update | Verb::Delete), commands, .. }) = &action {
            if entry.op != EntryKind::Command {
                tally.statements += 1;
            } else if commands.is_empty() {
                tally.bare_batches += 1;
                return;
            }
        }
        if is_echo {
            tally.evidence.repeated += 1;
            return;
        }
        match action {
            Ok(action) => self.take_action(source, entry, action, location),
            Err(Skip::Truncated) => tally.truncated(location, false),
            Err(Skip::Reordered) => {
                tally.unreadable(location, "a tool has changed the order of the command's fields")
            }
            Err(Skip::Ignored) => tally.evidence.ignored += 1,
        }
    }

    fn take_action(&mut self, source: usize, entry: &LogEntry, action: LoggedOperation, location: Location) {
        let tally = &mut self.tallies[source];
        tally.acted(&action.namespace, entry);
        if action.is_truncated {
            tally.truncated(location, !action.commands.is_empty());
        }
        // The other commands keep their own `autocommit`.
        let needs_mark = matches!(action.verb, Some(Verb::Insert | Verb::Update | Verb::Delete))
            && entry.is_in_transaction(tally.times_oplog);
        // The counters of a batch do not say which statement they belong to.
        let is_alone = action.commands.len() == 1;
        for command in action.commands {
            let observed = Observed {
                namespace: action.namespace.clone(),
                command,
                refusal: action.refusal.clone(),
                at: entry.at,
                executions: u64::from(!action.is_get_more),
                documents: action.verb.and_then(|verb| documents(verb, entry)).filter(|_| is_alone),
                upserted: if is_alone { entry.upserted() } else { 0 },
                examined: entry.examined().filter(|_| is_alone),
                seconds: None,
            };
            let (earlier, kind) = (&self.tallies[..source], self.tallies[source].evidence.kind);
            if self
                .overlaps
                .as_mut()
                .is_some_and(|overlaps| overlaps.is_repeat(&observed, entry, kind, earlier))
            {
                self.tallies[source].evidence.repeated += 1;
                self.tallies[source].seen_elsewhere += 1;
            } else if needs_mark {
                self.pass_on(source, Observed { command: in_transaction(&observed.command), ..observed });
            } else {
                self.pass_on(source, observed);
            }
        }
    }

    pub(crate) fn pass_on(&mut self, source: usize, observed: Observed) {
        self.tallies[source].evidence.operations += observed.executions;
        (self.visit)(source, observed);
    }

    /// The collections for which a profile or a log holds the fast operations too.
    pub fn fully_recorded(&self) -> BTreeSet<Namespace> {
        let complete = self.tallies.iter().filter(|tally| !tally.is_slow_only());
        complete.flat_map(|tally| tally.collections.iter().cloned()).collect()
    }

    pub fn finish(self) -> Vec<Evidence> {
        self.tallies.into_iter().map(EvidenceTally::finish).collect()
    }
}

fn in_transaction(command: &DocBuf) -> DocBuf {
    let mut marked = Builder::new();
    marked.extend(command.as_doc());
    marked.with("autocommit", false).finish()
}

fn documents(verb: Verb, entry: &LogEntry) -> Option<u64> {
    match verb {
        Verb::Find | Verb::Aggregate => entry.counter(&["nreturned"]),
        // Their `nreturned`, where there is one, is the reply itself.
        Verb::Count | Verb::Distinct => None,
        Verb::Insert => entry.counter(&["ninserted"]),
        Verb::Update | Verb::FindAndModify | Verb::Delete => entry.matched().or(entry.deleted()),
    }
}
