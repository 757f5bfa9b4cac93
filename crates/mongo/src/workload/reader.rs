//! Takes the entries of every input, and passes each operation on once.

use std::collections::BTreeSet;

use dynaport_mql::raw::{Doc, Kind};
use dynaport_mql::{Namespace, Verb};

use super::Observed;
use super::action::{Action, Skip};
use super::command;
use super::entry::{Entry, Op};
use super::evidence::{Evidence, EvidenceKind};
use super::repeats::{Echoes, Overlaps};
use super::tally::Tally;
use crate::Place;
use crate::builder::DocumentBuilder;

pub struct Reader<'a> {
    visit: &'a mut dyn FnMut(usize, Observed),
    tallies: Vec<Tally>,
    echoes: Echoes,
    /// A single input cannot overlap another.
    overlaps: Option<Overlaps>,
}

impl<'a> Reader<'a> {
    pub fn new(visit: &'a mut dyn FnMut(usize, Observed), inputs: usize) -> Self {
        Self {
            visit,
            tallies: Vec::new(),
            echoes: Echoes::default(),
            overlaps: (inputs > 1).then(Overlaps::new),
        }
    }

    /// Starts on a source of evidence, and returns the index that stands for it.
    pub fn begin(&mut self, name: String, kind: EvidenceKind) -> usize {
        self.echoes = Echoes::default();
        self.tallies.push(Tally::new(Evidence::new(name, kind)));
        self.tallies.len() - 1
    }

    pub fn tally(&mut self, source: usize) -> &mut Tally {
        &mut self.tallies[source]
    }

    pub fn take_profiled(&mut self, source: usize, bson: &[u8], place: Place) {
        match Doc::parse(bson).ok().and_then(Entry::of_profile) {
            Some(entry) => self.take(source, &entry, place),
            None => self.tallies[source].unreadable(place, "it is not a document of the profiler"),
        }
    }

    pub fn take(&mut self, source: usize, entry: &Entry, place: Place) {
        let tally = &mut self.tallies[source];
        tally.logged(entry);
        let action = command::action(entry);
        let is_echo = self.echoes.is_echo(entry, &action);
        if let Ok(Action { verb: Verb::Update | Verb::Delete, commands, .. }) = &action {
            if entry.op != Op::Command {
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
            Ok(action) => self.take_action(source, entry, action, place),
            Err(Skip::Truncated) => tally.truncated(place, false),
            Err(Skip::Reordered) => {
                tally.unreadable(place, "a tool has changed the order of the command's fields")
            }
            Err(skip) => {
                tally.evidence.ignored += 1;
                tally.obsolete += u64::from(matches!(skip, Skip::Obsolete));
            }
        }
    }

    fn take_action(&mut self, source: usize, entry: &Entry, action: Action, place: Place) {
        let tally = &mut self.tallies[source];
        tally.acted(&action.namespace, entry);
        if action.is_truncated {
            tally.truncated(place, !action.commands.is_empty());
        }
        // The other commands keep their own `autocommit`.
        let needs_mark = matches!(action.verb, Verb::Insert | Verb::Update | Verb::Delete)
            && entry.is_in_transaction(tally.times_oplog);
        // The counters of a batch do not say which statement they belong to.
        let is_alone = action.commands.len() == 1;
        for command in action.commands {
            let observed = Observed {
                namespace: action.namespace.clone(),
                command,
                at: entry.at,
                executions: u64::from(!action.is_get_more),
                documents: documents(action.verb, entry).filter(|_| is_alone),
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

    pub fn pass_on(&mut self, source: usize, observed: Observed) {
        self.tallies[source].evidence.operations += observed.executions;
        (self.visit)(source, observed);
    }

    /// The collections for which a profile or a log holds the fast operations too.
    pub fn fully_recorded(&self) -> BTreeSet<Namespace> {
        let complete = self.tallies.iter().filter(|tally| !tally.is_slow_only());
        complete.flat_map(|tally| tally.collections.iter().cloned()).collect()
    }

    pub fn finish(self) -> Vec<Evidence> {
        self.tallies.into_iter().map(Tally::finish).collect()
    }
}

fn in_transaction(command: &[u8]) -> Vec<u8> {
    let mut marked = DocumentBuilder::new();
    marked.fields_of(command);
    marked.field(b"autocommit", Kind::Bool, &[0]);
    marked.finish()
}

fn documents(verb: Verb, entry: &Entry) -> Option<u64> {
    match verb {
        Verb::Find | Verb::Aggregate => entry.counter(&["nreturned"]),
        // Their `nreturned`, where there is one, is the reply itself.
        Verb::Count | Verb::Distinct => None,
        Verb::Insert => entry.counter(&["ninserted"]),
        Verb::Update | Verb::FindAndModify | Verb::Delete => entry.matched().or(entry.deleted()),
    }
}
