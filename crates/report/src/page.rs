//! What the templates are given: the analysis, its collections in reading order, and their drawings.

use std::collections::BTreeMap;

use dynaport_planner::analysis::{Analysis, CollectionAnalysis, ShapeVerdict};
use serde::Serialize;

use crate::heat;
use crate::rehearsal::{self, Panel};

/// Graphs are most of a collection's bytes. Past this many collections, rehearsals are given in figures.
const MAX_WITH_GRAPHS: usize = 12;

#[derive(Serialize)]
pub struct ReportPage<'a> {
    analysis: &'a Analysis,
    sections: Vec<Section<'a>>,
    differences: Vec<SharedDifference<'a>>,
    /// What the evidence lacks, and what was assumed for that.
    caveats: usize,
    most_with_graphs: usize,
    heat_levels: &'static [f64],
}

#[derive(Serialize)]
struct Section<'a> {
    /// Identifies the collection in anchors, since users' names are never put into attributes.
    number: usize,
    collection: &'a CollectionAnalysis,
    has_graphs: bool,
    workload: Vec<Panel<'a>>,
    load: Vec<Panel<'a>>,
}

/// One sentence, with all the collections of which it is true.
#[derive(Serialize)]
struct SharedDifference<'a> {
    sentence: &'a str,
    namespaces: Vec<&'a str>,
}

impl<'a> ReportPage<'a> {
    pub fn new(analysis: &'a Analysis) -> Self {
        let mut collections: Vec<_> = analysis.collections.iter().collect();
        let dollars = |collection: &CollectionAnalysis| collection.cost.on_demand.dollars;
        collections.sort_by(|a, b| urgency(b).cmp(&urgency(a)).then(dollars(b).total_cmp(&dollars(a))));
        let sections = collections.into_iter().zip(1..).map(Section::new).collect();
        let gaps: usize = analysis.evidence.iter().map(|input| input.gaps.len()).sum();
        Self {
            analysis,
            sections,
            differences: gathered(&analysis.differences),
            caveats: gaps + analysis.assumptions.len(),
            most_with_graphs: MAX_WITH_GRAPHS,
            heat_levels: &heat::LEVELS,
        }
    }
}

impl<'a> Section<'a> {
    fn new((collection, number): (&'a CollectionAnalysis, usize)) -> Self {
        let has_graphs = number <= MAX_WITH_GRAPHS;
        Self {
            number,
            collection,
            has_graphs,
            workload: rehearsal::panels(collection, |rehearsal| &rehearsal.workload, has_graphs),
            load: rehearsal::panels(collection, |rehearsal| &rehearsal.load, has_graphs),
        }
    }
}

/// Groups the planner's `namespace: sentence` lines by sentence, since most collections share the same ones.
fn gathered(differences: &[String]) -> Vec<SharedDifference<'_>> {
    let mut gathered = BTreeMap::<_, Vec<_>>::new();
    for difference in differences {
        let (namespace, sentence) = difference.split_once(": ").unzip();
        gathered.entry(sentence.unwrap_or(difference)).or_default().extend(namespace);
    }
    gathered.into_iter().map(|(sentence, namespaces)| SharedDifference { sentence, namespaces }).collect()
}

/// What a review should come to first: a query that cannot run, one that grows, then throttling.
fn urgency(collection: &CollectionAnalysis) -> [bool; 3] {
    let has = |verdict| collection.shapes.iter().any(|shape| shape.verdict == verdict);
    let [today, _] = &collection.rehearsal.workload;
    [has(ShapeVerdict::Unsupported), has(ShapeVerdict::Grows), today.throttled_share > 0.0]
}
