//! The workload: for each collection, what the application does to it and how often.

mod assumed;
mod hints;
mod matching;
mod refused;
mod shape;
mod tally;
mod written;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use dynaport_layout::Table;
use dynaport_layout::plan::Plan;
use dynaport_mql::raw::{DocBuf, Value};
use dynaport_mql::{Aggregation, Condition, ID_INDEX, Namespace, Operation, Statement, Verb};
use dynaport_query::{refusal_of_hint, shape_of};
use dynaport_workload::{Evidence, EvidenceKind, Reading};

pub(crate) use hints::Hints;
pub(crate) use refused::RefusedQuery;
pub(crate) use shape::{DateRange, Origin, Shape};

use crate::Error;
use crate::design::from_text;
use crate::words::{count, list};
use matching::Matches;
use tally::{MAX_SHAPES, MIN_SECONDS, ShapeTally};

pub(crate) struct Workload {
    pub collections: BTreeMap<Namespace, Demand>,
    pub evidence: Vec<Evidence>,
    pub written: Vec<String>,
    /// What the evidence lacks, and what stands in for it.
    pub assumptions: Vec<String>,
    /// What looks like a mistake in the inputs.
    pub doubts: Vec<String>,
}

/// What is asked of one collection.
#[derive(Clone, Debug, Default)]
pub(crate) struct Demand {
    /// The busiest first.
    pub shapes: Vec<Shape>,
    pub refused: Vec<RefusedQuery>,
    pub hints: Hints,
    /// The server's own count of each index's uses, a second.
    pub index_rates: BTreeMap<String, f64>,
    /// How many times the mean its busiest minute was.
    pub peak_factor: f64,
}

impl Demand {
    /// Whether anything was seen or written, as against assumed.
    pub fn has_evidence(&self) -> bool {
        self.shapes.iter().any(|shape| shape.origin != Origin::Assumed)
    }
}

impl Workload {
    /// Reads the inputs, and keeps what concerns the plan's collections. `assumed` are those of them whose database the
    /// source does not state.
    pub async fn read(
        inputs: &[String],
        plan: &Plan,
        assumed: &BTreeSet<Namespace>,
        scale: f64,
    ) -> Result<Self, Error> {
        let is_toml = |input: &String| {
            Path::new(input).extension().is_some_and(|ending| ending.eq_ignore_ascii_case("toml"))
        };
        let (mut written, logged): (Vec<_>, Vec<_>) = inputs.iter().cloned().partition(is_toml);
        let mut seen = BTreeSet::new();
        written.retain(|path| seen.insert(Path::new(path).canonicalize().unwrap_or_else(|_| path.into())));
        let mut files =
            written.iter().map(|path| written::read(Path::new(path))).collect::<Result<Vec<_>, _>>()?;
        let (mut tally, mut reading) = read_logged(&logged, &Matches::default()).await?;

        let written_for =
            files.iter_mut().flat_map(written::Written::namespaces).map(|namespace| namespace.clone());
        let matches =
            Matches::find(assumed, &written_for.chain(tally.sources.keys().cloned()).collect(), plan);
        if !matches.is_empty() {
            // Rates and peaks are counted by database, so the operations must go in under their new names.
            (tally, reading) = read_logged(&logged, &matches).await?;
            files
                .iter_mut()
                .flat_map(written::Written::namespaces)
                .for_each(|namespace| matches.apply(namespace));
        }

        let demands = plan.collections.iter().map(|collection| {
            (
                collection.namespace.clone(),
                Demand { peak_factor: tally.peak_factor(&collection.namespace), ..Demand::default() },
            )
        });
        let mut workload = Self {
            collections: demands.collect(),
            evidence: reading.evidence,
            written,
            assumptions: Vec::new(),
            doubts: matches.notes,
        };
        let mut unknown_namespaces = BTreeSet::new();
        let (mut shapes, mut refused) = tally.take_shapes();
        let is_stream = |(_, shape): &mut (Namespace, Shape)| shape.operation.is_change_stream();
        let mut watched =
            BTreeSet::from_iter(shapes.extract_if(.., is_stream).map(|(namespace, _)| namespace));
        let on_databases = shapes.extract_if(.., |(namespace, _)| namespace.is_database());
        refused.extend(on_databases.filter_map(|(namespace, shape)| Some((namespace, shape.refused()?))));
        for (namespace, mut refused) in refused {
            if namespace.is_database() {
                refused.text += &format!(" on all of {}", namespace.database);
            }
            match collection_for(plan, &namespace).and_then(|owner| workload.collections.get_mut(owner)) {
                Some(demand) => {
                    demand.refused.push(RefusedQuery { per_second: refused.per_second * scale, ..refused })
                }
                None => _ = unknown_namespaces.insert(namespace),
            }
        }
        let mut named = BTreeSet::new();
        for file in files {
            named.extend(file.shapes.iter().map(|(namespace, _)| namespace.clone()));
            named.extend(file.hints.iter().map(|(namespace, _)| namespace.clone()));
            shapes.extend(file.shapes);
            for (namespace, hints) in file.hints {
                match workload.collections.get_mut(&namespace) {
                    Some(demand) => demand.hints.extend(hints),
                    None => _ = unknown_namespaces.insert(namespace),
                }
            }
        }
        watched.extend(shapes.extract_if(.., is_stream).map(|(namespace, _)| namespace));
        for (namespace, shape) in
            shapes.into_iter().map(|shape| through_views(plan, shape)).flat_map(with_lookups)
        {
            match workload.collections.get_mut(&namespace) {
                Some(demand) => demand.shapes.push(shape),
                None => _ = unknown_namespaces.insert(namespace),
            }
        }
        for used in reading.index_uses {
            if let Some(demand) = workload.collections.get_mut(&used.namespace) {
                *demand.index_rates.entry(used.index).or_default() +=
                    used.operations as f64 / used.seconds.max(MIN_SECONDS);
            }
        }

        workload.refuse_hints(plan);
        workload.note_gaps(&tally);
        workload.note_unknown_namespaces(&unknown_namespaces, &named);
        workload.fill_in(plan, &tally);
        workload.note_watched(&watched);
        for Demand { shapes, refused, .. } in workload.collections.values_mut() {
            shapes.iter_mut().for_each(|shape| {
                (shape.per_second, shape.per_second_now) =
                    (shape.per_second * scale, shape.per_second_now * scale)
            });
            shapes.sort_by(|a, b| b.per_second.total_cmp(&a.per_second));
            let blocked = shapes.extract_if(.., |shape| shape.obstacle.is_some());
            refused.extend(blocked.filter_map(|shape| shape.refused()));
        }
        Ok(workload)
    }

    /// Has the writes of watched collections priced with their change events. A stream on `admin` watches everything.
    fn note_watched(&mut self, streams: &BTreeSet<Namespace>) {
        let mut watched = Vec::new();
        for (namespace, demand) in &mut self.collections {
            let [database, everything] = [&*namespace.database, "admin"].map(Namespace::without_collection);
            if [namespace, &database, &everything].iter().any(|stream| streams.contains(stream)) {
                demand.shapes.iter_mut().for_each(|shape| shape.operation.is_logged = true);
                watched.push(namespace);
            }
        }
        if !watched.is_empty() {
            let watched = some_of(&watched);
            self.assumptions.push(format!(
                "A change stream watches {watched}, so each write there is priced with its event."
            ));
        }
    }

    /// Whether a hint is refused depends on the declared indexes, which every design of a collection shares.
    fn refuse_hints(&mut self, plan: &Plan) {
        for collection in &plan.collections {
            let Ok(table) = Table::new(collection) else { continue };
            let demand =
                self.collections.get_mut(&collection.namespace).expect("every collection has a demand");
            for shape in demand.shapes.iter_mut().filter(|shape| shape.obstacle.is_none()) {
                let refusal =
                    shape.hint.as_ref().and_then(|hint| refusal_of_hint(&table, &shape.operation, hint));
                shape.obstacle = refusal.map(|refusal| refused::obstacle(&refusal.message));
            }
        }
    }

    /// Adds assumed shapes wherever the evidence is known to miss some.
    fn fill_in(&mut self, plan: &Plan, tally: &ShapeTally) {
        let (mut unseen, mut partly_seen, mut unused) = (Vec::new(), Vec::new(), Vec::new());
        for collection in &plan.collections {
            let namespace = &collection.namespace;
            let demand = self.collections.get_mut(namespace).expect("every collection has a demand");
            let sees_all = |&source: &usize| {
                !self.evidence[source].is_slow_only && self.evidence[source].kind != EvidenceKind::QueryStats
            };
            let is_complete = demand.shapes.iter().any(|shape| shape.origin == Origin::Written)
                || tally.sources.get(namespace).is_some_and(|sources| sources.iter().any(sees_all));
            // An operation that a full record of the database lacks runs less than once in the time that it covers.
            let mut neighbours =
                tally.sources.iter().filter(|(other, _)| other.database == namespace.database);
            let recorded = tally
                .seconds(&namespace.database)
                .filter(|_| neighbours.any(|(_, sources)| sources.iter().any(sees_all)));
            let guess = recorded.map_or(assumed::UNKNOWN_RATE, |seconds| 1.0 / seconds.max(MIN_SECONDS));
            if !is_complete {
                if demand.shapes.is_empty() { &mut unseen } else { &mut partly_seen }.push(namespace);
                if demand.shapes.iter().all(|shape| shape.operation.verb != Verb::Insert) {
                    demand.shapes.push(assumed::inserts(guess));
                }
            }
            demand.shapes.extend(assumed::index_reads(
                collection,
                &demand.shapes,
                &demand.index_rates,
                is_complete,
                guess,
            ));
            let idle = demand.index_rates.iter().filter(|(name, rate)| **rate == 0.0 && *name != ID_INDEX);
            unused.extend(idle.map(|(name, _)| format!("`{name}` of {namespace}")));
        }
        let stand_ins = "inserts, lookups by `_id` and a read through each declared index are assumed";
        if !unseen.is_empty() {
            self.assumptions.push(format!(
                "No workload shows {}, so `_id` stays the key, and {stand_ins}.",
                some_of(&unseen)
            ));
        }
        if !partly_seen.is_empty() {
            self.assumptions.push(format!(
                "Only some of the operations on {} were recorded, so {stand_ins}.",
                some_of(&partly_seen)
            ));
        }
        if !unused.is_empty() {
            self.assumptions
                .push(format!("By the server's counters, nobody has used index {}.", some_of(&unused)));
        }
    }

    /// A server's log names other collections as a matter of course. A hand-written workload that does is probably
    /// mistaken.
    fn note_unknown_namespaces(
        &mut self,
        unknown_namespaces: &BTreeSet<Namespace>,
        named_by_hand: &BTreeSet<Namespace>,
    ) {
        if unknown_namespaces.is_empty() {
            return;
        }
        let is_beside_the_point = !self.collections.values().any(Demand::has_evidence);
        let is_doubtful = is_beside_the_point || !unknown_namespaces.is_disjoint(named_by_hand);
        let notes = if is_doubtful { &mut self.doubts } else { &mut self.assumptions };
        notes.push(format!(
            "The workload names {}, which the source does not have or --ns leaves out.",
            some_of(&Vec::from_iter(unknown_namespaces))
        ));
    }

    fn note_gaps(&mut self, tally: &ShapeTally) {
        let databases: BTreeSet<_> = self.collections.keys().map(|namespace| &namespace.database).collect();
        let request: Vec<_> = databases
            .into_iter()
            .filter(|database| tally.seconds(database).is_some_and(|seconds| seconds < MIN_SECONDS))
            .collect();
        let notes = [
            (!request.is_empty()).then(|| format!("The evidence for {} covers under a minute; its rates are those of one minute that held all of it.", some_of(&request))),
            (tally.uncounted > 0).then(|| format!("Past {MAX_SHAPES} shapes, {} of further shapes went uncounted.", count(tally.uncounted as f64, "operation"))),
            (tally.unparsed > 0).then(|| format!("{} had options that could not be read, and went uncounted.", count(tally.unparsed as f64, "operation"))),
        ];
        self.assumptions.extend(notes.into_iter().flatten());
    }
}

async fn read_logged(inputs: &[String], matches: &Matches) -> Result<(ShapeTally, Reading), Error> {
    let mut tally = ShapeTally::default();
    let mut reading = dynaport_mongo::workload::read(inputs, &mut |source, mut observed| {
        matches.apply(&mut observed.namespace);
        tally.add(source, observed);
    })
    .await?;
    reading.index_uses.iter_mut().for_each(|used| matches.apply(&mut used.namespace));
    Ok((tally, reading))
}

/// The collection that a blocker is kept with. A command on a whole database has its first, and one on `admin`, which
/// is a change stream on the whole cluster, has the first of all.
fn collection_for<'p>(plan: &'p Plan, namespace: &Namespace) -> Option<&'p Namespace> {
    let is_covered = |planned: &&Namespace| match namespace.is_database() {
        true => namespace.is_internal() || planned.database == namespace.database,
        false => *planned == namespace,
    };
    plan.collections.iter().map(|collection| &collection.namespace).filter(is_covered).min()
}

/// A read of a view is a read of its collection: the view's pipeline first, and the reader's filter too
/// if the pipeline only selects.
fn through_views(plan: &Plan, (mut namespace, mut shape): (Namespace, Shape)) -> (Namespace, Shape) {
    // MongoDB allows views on views twenty deep.
    for _ in 0..20 {
        let view = plan.views.iter().find(|view| view.namespace == namespace);
        let Some((collection, statement)) = view.and_then(|view| read_view(&view.options)) else { break };
        let pipeline = shape_of(&statement, false);
        shape.obstacle = shape.obstacle.or_else(|| Some(refused::obstacle(&statement.refusal()?.message)));
        namespace.collection = collection;
        // A stage may change what the reader's filter tests, so no key is counted on for it.
        if pipeline.stages.is_empty() && pipeline.limit.is_none() {
            shape.operation.filter = Condition::All(vec![pipeline.filter, shape.operation.filter]);
        } else {
            (shape.operation, shape.documents) =
                (Operation { accepts_lag: shape.operation.accepts_lag, ..pipeline }, None);
        }
    }
    (namespace, shape)
}

/// The collection that a view is on, and its pipeline.
fn read_view(options: &str) -> Option<(String, Statement)> {
    let options = DocBuf::parse(from_text(options)?.to_vec().ok()?).ok()?;
    let stages = options.get("pipeline")?.as_array()?.values().filter_map(Value::as_document);
    Some((options.get("viewOn")?.as_str()?.into(), Statement::Aggregate(Aggregation::new(stages))))
}

fn with_lookups((namespace, shape): (Namespace, Shape)) -> Vec<(Namespace, Shape)> {
    let per_second = shape.per_second * shape.documents.unwrap_or(1.0).max(1.0);
    let lookup = |(collection, field): &(String, _)| {
        (Namespace::new(&namespace.database, collection), assumed::lookup(field, per_second))
    };
    let mut shapes: Vec<_> = shape.operation.lookups.iter().map(lookup).collect();
    shapes.push((namespace, shape));
    shapes
}

fn some_of(names: &[impl ToString]) -> String {
    const SHOWN: usize = 8;
    let more = if names.len() > SHOWN { format!(" and {} more", names.len() - SHOWN) } else { String::new() };
    list(names.iter().take(SHOWN).map(ToString::to_string)) + &more
}
