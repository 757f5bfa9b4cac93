//! Looks for an order of the operations: first for each document alone, and then for all together.
//!
//! For one document, real time binds every operation, which makes the order a linearization. Across documents it
//! binds only writes, and reads outside transactions are left out, since they promise no snapshot.

use std::collections::BTreeSet;

use super::graph::Event::{Commit, Snapshot};
use super::graph::{Closure, Edge, Graph, Reason};
use super::versions::{Observation, Versions};
use super::{Anomaly, Key, Kind, Operation, Outcome, family_of};

pub fn check(history: &[Operation], versions: &Versions, mut observations: Vec<Observation>) -> Vec<Anomaly> {
    let search = Search { history, versions };
    observations.retain(|observation| !search.is_excused(observation));
    observations.sort_by_key(|observation| observation.key);

    let (mut anomalies, mut keys) = (Vec::new(), Vec::new());
    for of_key in observations.chunk_by(|one, next| one.key == next.key) {
        let key = of_key[0].key;
        let readers = of_key.iter().map(|observation| observation.reader);
        let timed = readers.chain(search.writers(key)).collect();
        // On a copy: outside a transaction, a read may see one document of a commit before another.
        match search.order(&[key], &timed, &mut of_key.to_vec()) {
            Ok(_) => keys.push(key),
            Err(anomaly) => anomalies.push(anomaly),
        }
    }

    // The anomaly of one document would show again here, and hide any that spans several.
    observations.retain(|seen| keys.contains(&seen.key));
    let writers: BTreeSet<usize> = keys.iter().flat_map(|key| search.writers(*key)).collect();
    observations.retain(|seen| history[seen.reader].is_transaction || writers.contains(&seen.reader));
    match search.order(&keys, &writers, &mut observations) {
        Ok(closure) => anomalies.extend(search.shared_tokens(&keys, &closure)),
        Err(anomaly) => anomalies.push(anomaly),
    }
    anomalies
}

struct Search<'a> {
    history: &'a [Operation],
    versions: &'a Versions,
}

/// A document's hold on a token, from one operation's commit to another's, if it ever ended.
struct Holding {
    key: Key,
    token: u32,
    taker: usize,
    giver: Option<usize>,
}

impl Search<'_> {
    fn writers(&self, key: Key) -> impl Iterator<Item = usize> {
        self.versions.of(key).iter().map(|version| version.writer)
    }

    /// Outside a transaction, MongoDB lets a query miss a document that moves in the index while it runs.
    fn is_excused(&self, Observation { reader, key, missed_by, .. }: &Observation) -> bool {
        let (reader, versions) = (&self.history[*reader], self.versions.of(*key));
        let Some(filter) = missed_by.as_ref().filter(|_| !reader.is_transaction) else { return false };
        let field = |at: usize| filter.field_of(versions[at].last);
        (0..versions.len()).filter(|&at| field(at) != at.checked_sub(1).and_then(field)).any(|at| {
            // A write that was never acknowledged has ended by the time that a later one is.
            let mut writers = versions[at..].iter().map(|version| &self.history[version.writer]);
            let ended = writers.find(|writer| writer.outcome == Outcome::Committed);
            self.history[versions[at].writer].invoked < reader.completed
                && ended.is_none_or(|writer| writer.completed > reader.invoked)
        })
    }

    /// Orders the writes to `keys` and the observations, with real time binding the `timed` operations.
    ///
    /// A miss comes after the first version that it may have seen, and before the one that follows the last. The
    /// order so far rules more of those versions out, which adds to the order, until nothing changes.
    fn order(
        &self,
        keys: &[Key],
        timed: &BTreeSet<usize>,
        observations: &mut [Observation],
    ) -> Result<Closure, Anomaly> {
        let mut graph = Graph::new(self.history.len());
        for &key in keys {
            for pair in self.versions.of(key).windows(2) {
                graph.add(pair[0].writer, pair[1].writer, Reason::WriteWrite(key));
            }
        }
        self.add_real_time(&mut graph, timed);
        loop {
            for Observation { reader, key, candidates, .. } in &*observations {
                if let Some(writer) = self.writer_of(*key, candidates[0]) {
                    graph.add(writer, *reader, Reason::WriteRead(*key));
                }
                if let Some(writer) = self.writer_of(*key, candidates[candidates.len() - 1] + 1) {
                    graph.add(*reader, writer, Reason::ReadWrite(*key));
                }
            }
            let closure = graph.closure().map_err(|cycle| self.explain(cycle))?;
            let mut has_narrowed = false;
            for observation in &mut *observations {
                has_narrowed |= self.narrow(observation, &closure)?;
            }
            if !has_narrowed {
                return Ok(closure);
            }
        }
    }

    fn writer_of(&self, key: Key, version: usize) -> Option<usize> {
        Some(self.versions.of(key).get(version.checked_sub(1)?)?.writer)
    }

    /// Leaves out the edges that others imply.
    fn add_real_time(&self, graph: &mut Graph, timed: &BTreeSet<usize>) {
        for &later in timed {
            let earlier =
                timed.iter().map(|&number| (number, &self.history[number])).filter(|(_, earlier)| {
                    matches!(earlier.outcome, Outcome::Committed | Outcome::Aborted)
                        && earlier.completed < self.history[later].invoked
                });
            let last_invoked = earlier.clone().map(|(_, earlier)| earlier.invoked).max();
            for (number, _) in earlier.filter(|(_, earlier)| Some(earlier.completed) >= last_invoked) {
                graph.add(number, later, Reason::RealTime);
            }
        }
    }

    /// Drops the versions that came too late or went too early for the reader, and says whether there were any.
    fn narrow(&self, observation: &mut Observation, closure: &Closure) -> Result<bool, Anomaly> {
        let Observation { reader, key, candidates, missed_by } = observation;
        let (snapshot, count) = (Snapshot(*reader), candidates.len());
        let commit = |version| self.writer_of(*key, version).map(Commit);
        let has_gone = |version| commit(version + 1).is_some_and(|next| closure.precedes(next, snapshot));
        let is_to_come = |version| commit(version).is_some_and(|made| closure.precedes(snapshot, made));
        candidates.retain(|&version| !has_gone(version) && !is_to_come(version));
        let Some(filter) = missed_by.as_ref().filter(|_| candidates.is_empty()) else {
            return Ok(candidates.len() < count);
        };
        let possible = (1..=self.versions.of(*key).len()).filter(|&it| !has_gone(it) && !is_to_come(it));
        let involved =
            [*reader].into_iter().chain(possible.filter_map(|version| self.writer_of(*key, version)));
        let explanation =
            format!("#{reader} missed key {key}, but each version that it can have seen has {filter:?}");
        Err(Anomaly::among(Kind::MissedDocument, explanation, self.history, &Vec::from_iter(involved)))
    }

    fn shared_tokens(&self, keys: &[Key], closure: &Closure) -> Vec<Anomaly> {
        let mut holdings = Vec::new();
        for &key in keys {
            let versions = self.versions.of(key);
            let mut runs = versions.chunk_by(|one, next| one.last.token() == next.last.token()).peekable();
            while let Some(run) = runs.next() {
                let (taker, giver) = (run[0].writer, runs.peek().map(|next| next[0].writer));
                holdings.extend(run[0].last.token().map(|token| Holding { key, token, taker, giver }));
            }
        }
        let began_before_end = |one: &Holding, other: &Holding| {
            other.giver.is_none_or(|giver| closure.precedes(Commit(one.taker), Commit(giver)))
        };
        let pairs = holdings.iter().flat_map(|one| holdings.iter().map(move |other| (one, other)));
        pairs
            .filter(|(one, other)| one.key < other.key && family_of(one.key) == family_of(other.key))
            .filter(|(one, other)| one.token == other.token)
            .filter(|(one, other)| began_before_end(one, other) && began_before_end(other, one))
            .map(|(one, other)| {
                let explanation =
                    format!("keys {} and {} held token {} at once", one.key, other.key, one.token);
                let involved = [one.taker, other.taker].into_iter().chain(one.giver).chain(other.giver);
                Anomaly::among(Kind::Uniqueness, explanation, self.history, &Vec::from_iter(involved))
            })
            .collect()
    }

    fn explain(&self, mut cycle: Vec<Edge>) -> Anomaly {
        cycle.retain(|edge| edge.reason != Reason::Within);
        cycle.dedup_by(|next, edge| {
            let are_one = [edge.reason, next.reason] == [Reason::RealTime; 2];
            edge.to = if are_one { next.to } else { edge.to };
            are_one
        });
        let reasons = Vec::from_iter(cycle.iter().map(|edge| edge.reason));
        let unseen = reasons.iter().filter(|reason| matches!(reason, Reason::ReadWrite(_))).count();
        let kind = match (unseen, reasons.as_slice()) {
            (0, _) if reasons.contains(&Reason::RealTime) => Kind::RealTime,
            (0, _) if reasons.iter().all(|reason| matches!(reason, Reason::WriteWrite(_))) => Kind::G0,
            (0, _) => Kind::G1c,
            (
                _,
                [Reason::WriteWrite(a), Reason::ReadWrite(b)] | [Reason::ReadWrite(b), Reason::WriteWrite(a)],
            ) if a == b => Kind::LostUpdate,
            _ if reasons.contains(&Reason::RealTime) => Kind::StaleRead,
            (1, _) => Kind::GSingle,
            _ => Kind::GNonadjacent,
        };
        let sentence = |edge: &Edge| {
            let [from, to] = [edge.from, edge.to].map(|event| event.operation());
            match edge.reason {
                Reason::Within | Reason::RealTime => format!("#{from} ended before #{to} began"),
                Reason::WriteWrite(key) => format!("#{from} wrote key {key} before #{to}"),
                Reason::WriteRead(key) => format!("#{from}'s write of key {key} was seen by #{to}"),
                Reason::ReadWrite(key) => format!("#{from} did not see the write of key {key} by #{to}"),
            }
        };
        let explanation = Vec::from_iter(cycle.iter().map(sentence)).join("; ");
        let involved = Vec::from_iter(cycle.iter().map(|edge| edge.from.operation()));
        Anomaly::among(kind, explanation, self.history, &involved)
    }
}
