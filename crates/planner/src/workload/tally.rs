//! Counts logged operations into shapes, in bounded memory.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use dynaport_mql::{Namespace, Operation, Statement};
use dynaport_query::Hint;
use dynaport_workload::Observed;

use super::refused::{RefusedQuery, obstacle};
use super::shape::{Asked, Origin, Shape, asked, signature};
use crate::reservoir::Reservoir;

/// An application that builds field names from its data has an unbounded number of shapes.
pub(super) const MAX_SHAPES: usize = 5_000;

/// How many executions' values are kept for each shape.
const SAMPLES: usize = 100;

/// A shorter workload counts as this long. Otherwise a test run of a few seconds would look like a very high rate.
pub(super) const MIN_SECONDS: f64 = 60.0;

/// The collection, the signature, the hint, and why the gateway would refuse the command, if it would.
type ShapeKey = (Namespace, String, Option<Hint>, Option<String>);

type ByNamespace<T> = Vec<(Namespace, T)>;

#[derive(Default)]
pub(super) struct ShapeTally {
    shapes: HashMap<ShapeKey, ShapeCounts>,
    /// For each database and each source, the first and the last millisecond seen.
    spans: BTreeMap<String, BTreeMap<usize, (i64, i64)>>,
    minutes: BTreeMap<Namespace, MinuteCounts>,
    /// The sources that say something about each collection.
    pub sources: BTreeMap<Namespace, BTreeSet<usize>>,
    pub uncounted: u64,
    pub unparsed: u64,
}

struct ShapeCounts {
    order: usize,
    /// Unset for a command that is no read or write, whose signature is its name.
    operation: Option<Operation>,
    executions: f64,
    /// Of those, the ones that fall in the database's span. The others bring their own rate.
    timed: f64,
    own_rate: f64,
    documents: Option<f64>,
    upserted: f64,
    samples: Reservoir<Asked>,
}

/// Finds the busiest minute of a log that is more or less in order.
#[derive(Default)]
struct MinuteCounts {
    recent: BTreeMap<i64, u64>,
    busiest: u64,
    total: u64,
}

impl ShapeTally {
    pub fn add(&mut self, source: usize, observed: Observed) {
        let Ok(interpretation) = observed.interpret() else {
            self.unparsed += observed.executions;
            return;
        };
        let operation = interpretation.operation();
        let signature = operation.as_ref().map_or_else(|| interpretation.name.clone(), signature);
        let hint = interpretation.statement.as_ref().and_then(Hint::of);
        let key = (observed.namespace.clone(), signature, hint, interpretation.refusal);
        let order = self.shapes.len();
        if order == MAX_SHAPES && !self.shapes.contains_key(&key) {
            self.uncounted += observed.executions;
            return;
        }
        if let Some(at) = observed.at.filter(|_| observed.seconds.is_none()) {
            let span =
                self.spans.entry(key.0.database.clone()).or_default().entry(source).or_insert((at, at));
            *span = (span.0.min(at), span.1.max(at));
            self.minutes.entry(key.0.clone()).or_default().add(at, observed.executions);
        }
        if operation.is_some() {
            self.sources.entry(observed.namespace).or_default().insert(source);
        }

        let counted = self.shapes.entry(key).or_insert_with(|| ShapeCounts {
            order,
            operation: operation.clone(),
            executions: 0.0,
            timed: 0.0,
            own_rate: 0.0,
            documents: None,
            upserted: 0.0,
            samples: Reservoir::new(SAMPLES),
        });
        let executions = observed.executions as f64;
        counted.executions += executions;
        counted.upserted += observed.upserted as f64;
        if let Some(documents) = observed.documents {
            // What a page skips is read all the same.
            let query =
                interpretation.statement.as_ref().and_then(Statement::query).filter(|_| documents > 0);
            let skipped = executions * query.map_or(0, |query| query.skip) as f64;
            *counted.documents.get_or_insert(0.0) += documents as f64 + skipped;
        }
        match observed.seconds {
            Some(seconds) => counted.own_rate += executions / seconds.max(MIN_SECONDS),
            None if executions > 0.0 => {
                counted.timed += executions;
                counted.samples.offer(|| operation.as_ref().map(asked).unwrap_or_default());
            }
            None => {}
        }
    }

    /// The time that a database's sources cover between them. Where they overlap, it counts once.
    pub fn seconds(&self, database: &str) -> Option<f64> {
        let mut spans: Vec<_> = self.spans.get(database)?.values().copied().collect();
        spans.sort_unstable();
        let (millis, _) = spans.into_iter().fold((0.0, f64::MIN), |(millis, reached), (first, last)| {
            (millis + (last as f64 - reached.max(first as f64)).max(0.0), reached.max(last as f64))
        });
        Some(millis / 1000.0)
    }

    /// How many times its mean a collection's busiest minute was.
    pub fn peak_factor(&self, namespace: &Namespace) -> f64 {
        let seconds = self.seconds(&namespace.database).unwrap_or(0.0).max(MIN_SECONDS);
        let minutes = self.minutes.get(namespace).filter(|minutes| minutes.total > 0);
        minutes.map_or(1.0, |minutes| {
            (minutes.busiest as f64 / 60.0 / (minutes.total as f64 / seconds)).max(1.0)
        })
    }

    /// The shapes, and the refused commands that have none. Both are in the order in which they first appeared.
    pub fn take_shapes(&mut self) -> (ByNamespace<Shape>, ByNamespace<RefusedQuery>) {
        let mut all: Vec<_> = std::mem::take(&mut self.shapes).into_iter().collect();
        all.sort_by_key(|(_, counted)| counted.order);
        let (mut shapes, mut commands) = (Vec::new(), Vec::new());
        for ((namespace, signature, hint, refusal), mut counted) in all {
            // Only its `getMore`s were recorded, so it ran at least once.
            if counted.executions == 0.0 {
                (counted.executions, counted.timed) = (1.0, 1.0);
            }
            let seconds = self.seconds(&namespace.database).unwrap_or(0.0).max(MIN_SECONDS);
            let (per_second, obstacle) =
                (counted.timed / seconds + counted.own_rate, refusal.as_deref().map(obstacle));
            let Some(operation) = counted.operation else {
                let (command, text) = (signature.clone(), signature);
                commands.extend(
                    obstacle
                        .map(|obstacle| (namespace, RefusedQuery { command, text, per_second, obstacle })),
                );
                continue;
            };
            let shape = Shape {
                documents: counted.documents.map(|documents| documents / counted.executions),
                upserted: counted.upserted / counted.executions,
                samples: counted.samples.into_vec(),
                obstacle,
                hint,
                ..Shape::new(operation, per_second, Origin::Observed)
            };
            shapes.push((namespace, shape));
        }
        (shapes, commands)
    }
}

impl MinuteCounts {
    fn add(&mut self, at: i64, executions: u64) {
        let minute = at.div_euclid(60_000);
        if self.recent.len() > 16 {
            self.recent.retain(|other, _| other.abs_diff(minute) < 4);
        }
        let count = self.recent.entry(minute).or_default();
        *count += executions;
        self.busiest = self.busiest.max(*count);
        self.total += executions;
    }
}
