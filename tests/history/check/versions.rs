//! Each document's versions, in order, and the anomalies that show without ordering the operations.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::{Anomaly, Element, Filter, Key, Kind, Operation, Outcome, Step};

/// A list as one operation left it.
#[derive(Clone, Copy)]
pub struct Version {
    pub writer: usize,
    pub last: Element,
}

/// For each key, from the first write on. Version number n is at n - 1; number 0 is the document's absence.
pub struct Versions(BTreeMap<Key, Vec<Version>>);

/// What an operation learnt of a document from outside itself.
#[derive(Clone)]
pub struct Observation {
    pub reader: usize,
    pub key: Key,
    /// The numbers of the versions that it may have seen, in order: one for a read, several for a miss.
    pub candidates: Vec<usize>,
    pub missed_by: Option<Filter>,
}

/// A read, less the reader's own appends.
enum Seen<'a> {
    List(&'a [Element]),
    Miss(&'a Filter),
}

struct Recovery<'a> {
    history: &'a [Operation],
    writers: HashMap<(Key, Element), usize>,
    seen: Vec<(usize, Key, Seen<'a>)>,
    /// The longest list that was read at each key, and its reader.
    longest: BTreeMap<Key, (&'a [Element], usize)>,
    anomalies: Vec<Anomaly>,
}

impl Versions {
    /// Some anomalies leave the documents with no one sequence of versions.
    pub fn recover(history: &[Operation]) -> (Vec<Anomaly>, Option<(Versions, Vec<Observation>)>) {
        let (writers, seen, longest, anomalies) = Default::default();
        let mut recovery = Recovery { history, writers, seen, longest, anomalies };
        (0..history.len()).for_each(|number| recovery.take_steps(number));
        recovery.check_reads();
        recovery.check_elements();
        recovery.check_writes();
        let keeps_sequence = [Kind::Internal, Kind::LostWrite, Kind::PartialCommit, Kind::AbandonedWrite];
        if !recovery.anomalies.iter().all(|anomaly| keeps_sequence.contains(&anomaly.kind)) {
            return (recovery.anomalies, None);
        }
        let versions = recovery.versions();
        let observations =
            recovery.seen.iter().map(|(reader, key, seen)| versions.observe(*reader, *key, seen));
        let observations = observations.collect();
        (recovery.anomalies, Some((versions, observations)))
    }

    pub fn of(&self, key: Key) -> &[Version] {
        self.0.get(&key).map_or(&[], Vec::as_slice)
    }

    fn observe(&self, reader: usize, key: Key, seen: &Seen) -> Observation {
        let lasts = [None].into_iter().chain(self.of(key).iter().map(|version| Some(version.last)));
        let fits = |last: Option<Element>| match seen {
            Seen::List(list) => list.last().copied() == last,
            Seen::Miss(filter) => !last.is_some_and(|last| filter.matches(last)),
        };
        let candidates =
            lasts.enumerate().filter(|(_, last)| fits(*last)).map(|(number, _)| number).collect();
        let missed_by = if let Seen::Miss(filter) = seen { Some((*filter).clone()) } else { None };
        Observation { reader, key, candidates, missed_by }
    }
}

impl<'a> Recovery<'a> {
    fn take_steps(&mut self, number: usize) {
        let (history, mut appended) = (self.history, HashMap::<Key, Vec<Element>>::new());
        for step in &history[number].steps {
            let (Step::Append(key, _) | Step::Read(key, _) | Step::Miss(key, _)) = step;
            let own = appended.entry(*key).or_default();
            match (step, own.last()) {
                (Step::Append(_, element), _) => {
                    own.push(*element);
                    self.writers.insert((*key, *element), number);
                }
                (Step::Read(_, list), _) if list.ends_with(own) => {
                    let list = &list[..list.len() - own.len()];
                    self.seen.push((number, *key, Seen::List(list)));
                    if self.longest.get(key).is_none_or(|(longest, _)| longest.len() <= list.len()) {
                        self.longest.insert(*key, (list, number));
                    }
                }
                (Step::Miss(_, filter), None) => self.seen.push((number, *key, Seen::Miss(filter))),
                (Step::Miss(_, filter), Some(last)) if !filter.matches(*last) => {}
                _ => self.report(
                    Kind::Internal,
                    format!("{step:?} ignores the reader's own appends"),
                    &[number],
                ),
            }
        }
    }

    fn check_reads(&mut self) {
        for (reader, key, seen) in &self.seen {
            let Seen::List(list @ [.., last]) = seen else { continue };
            let (longest, other) = self.longest[key];
            let (kind, explanation, other) = if !longest.starts_with(list) {
                (Kind::IncompatibleOrder, format!("key {key} was read as {list:?} and as {longest:?}"), other)
            } else if let Some(&writer) = self.writers.get(&(*key, *last))
                && self.history[writer].appends().filter(|(to, _)| to == key).last() != Some((*key, *last))
            {
                (Kind::G1b, format!("#{reader} read key {key} before #{writer} had finished with it"), writer)
            } else {
                continue;
            };
            self.anomalies.push(Anomaly::among(kind, explanation, self.history, &[*reader, other]));
        }
    }

    fn check_elements(&mut self) {
        for (key, (list, reader)) in self.longest.clone() {
            let mut met = HashSet::new();
            for element in list {
                let Some(&writer) = self.writers.get(&(key, *element)) else {
                    self.report(
                        Kind::Garbage,
                        format!("nobody appended {element:?} to key {key}"),
                        &[reader],
                    );
                    continue;
                };
                let (kind, how) = match self.history[writer].outcome {
                    _ if !met.insert(element) => (Kind::DuplicateAppend, "twice"),
                    Outcome::Aborted => (Kind::G1a, "although its write failed"),
                    Outcome::Abandoned => (Kind::AbandonedWrite, "although its client had gone"),
                    Outcome::Committed | Outcome::Unknown => continue,
                };
                self.report(kind, format!("key {key} holds {element:?} {how}"), &[writer]);
            }
        }
    }

    fn check_writes(&mut self) {
        for (number, operation) in self.history.iter().enumerate() {
            let (kept, lost): (Vec<_>, Vec<_>) = operation.appends().partition(|(key, element)| {
                self.longest.get(key).is_some_and(|(list, _)| list.contains(element))
            });
            let kind = match operation.outcome {
                _ if lost.is_empty() => continue,
                Outcome::Committed => Kind::LostWrite,
                Outcome::Unknown if !kept.is_empty() => Kind::PartialCommit,
                _ => continue,
            };
            self.report(kind, format!("the lists lack the appends {lost:?}"), &[number]);
        }
    }

    fn versions(&self) -> Versions {
        let of_key = |(key, (list, _)): (&Key, &(&[Element], usize))| {
            let writer = |element: &Element| self.writers[&(*key, *element)];
            let writes = list.chunk_by(|one, next| writer(one) == writer(next));
            let lasts = writes.filter_map(|elements| elements.last());
            (*key, lasts.map(|last| Version { writer: writer(last), last: *last }).collect())
        };
        Versions(self.longest.iter().map(of_key).collect())
    }

    fn report(&mut self, kind: Kind, explanation: String, involved: &[usize]) {
        self.anomalies.push(Anomaly::among(kind, explanation, self.history, involved));
    }
}
