//! What must come before what.
//!
//! An operation is two events: it takes its snapshot, and it commits. A history has snapshot isolation exactly if
//! those events can be put in one order, so every cycle is an anomaly, and write skew makes none.

use std::collections::VecDeque;

use super::Key;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    Snapshot(usize),
    Commit(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    /// An operation's snapshot comes before its commit.
    Within,
    RealTime,
    WriteWrite(Key),
    WriteRead(Key),
    /// An anti-dependency: the reader did not see the write.
    ReadWrite(Key),
}

#[derive(Clone, Copy, Debug)]
pub struct Edge {
    pub from: Event,
    pub to: Event,
    pub reason: Reason,
}

/// The edges that leave each event.
pub struct Graph(Vec<Vec<Edge>>);

/// For each event, a bit for every event that must come after it.
pub struct Closure(Vec<Vec<u64>>);

impl Event {
    pub fn operation(self) -> usize {
        self.index() / 2
    }

    fn index(self) -> usize {
        match self {
            Event::Snapshot(operation) => 2 * operation,
            Event::Commit(operation) => 2 * operation + 1,
        }
    }
}

impl Graph {
    pub fn new(operations: usize) -> Graph {
        let mut graph = Graph(vec![Vec::new(); 2 * operations]);
        (0..operations).for_each(|operation| graph.add(operation, operation, Reason::Within));
        graph
    }

    pub fn add(&mut self, from: usize, to: usize, reason: Reason) {
        let (from, to) = match reason {
            Reason::Within | Reason::ReadWrite(_) => (Event::Snapshot(from), Event::Commit(to)),
            _ => (Event::Commit(from), Event::Snapshot(to)),
        };
        let edges = &mut self.0[from.index()];
        if edges.iter().all(|edge| edge.to != to) {
            edges.push(Edge { from, to, reason });
        }
    }

    /// Fails with a shortest cycle.
    pub fn closure(&self) -> Result<Closure, Vec<Edge>> {
        let events = self.0.len();
        let mut waiting_for = vec![0; events];
        self.0.iter().flatten().for_each(|edge| waiting_for[edge.to.index()] += 1);
        let mut ready = Vec::from_iter((0..events).filter(|&event| waiting_for[event] == 0));
        let mut sorted = Vec::new();
        while let Some(event) = ready.pop() {
            sorted.push(event);
            for next in self.0[event].iter().map(|edge| edge.to.index()) {
                waiting_for[next] -= 1;
                ready.extend((waiting_for[next] == 0).then_some(next));
            }
        }
        let unsorted = (0..events).filter(|&event| waiting_for[event] > 0);
        if let Some(cycle) = unsorted.filter_map(|event| self.cycle_through(event)).min_by_key(Vec::len) {
            return Err(cycle);
        }

        let mut later = vec![Vec::new(); events];
        for event in sorted.into_iter().rev() {
            let mut bits = vec![0; events.div_ceil(64)];
            for next in self.0[event].iter().map(|edge| edge.to.index()) {
                bits[next / 64] |= 1 << (next % 64);
                bits.iter_mut().zip(&later[next]).for_each(|(word, more): (_, &u64)| *word |= more);
            }
            later[event] = bits;
        }
        Ok(Closure(later))
    }

    fn cycle_through(&self, start: usize) -> Option<Vec<Edge>> {
        let mut reached_by: Vec<Option<Edge>> = vec![None; self.0.len()];
        let mut queue = VecDeque::from([start]);
        while reached_by[start].is_none() {
            for edge in &self.0[queue.pop_front()?] {
                if reached_by[edge.to.index()].is_none() {
                    reached_by[edge.to.index()] = Some(*edge);
                    queue.push_back(edge.to.index());
                }
            }
        }
        let before = |edge: &Edge| reached_by[edge.from.index()].filter(|_| edge.from.index() != start);
        let mut cycle = Vec::from_iter(std::iter::successors(reached_by[start], before));
        cycle.reverse();
        Some(cycle)
    }
}

impl Closure {
    pub fn precedes(&self, earlier: Event, later: Event) -> bool {
        self.0[earlier.index()][later.index() / 64] >> (later.index() % 64) & 1 == 1
    }
}
