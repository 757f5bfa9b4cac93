//! Aggregation pipelines. They stream, and reach other collections only through a [`Database`].

mod blocking;
mod bucket_auto;
mod densify;
mod equality;
mod fill;
mod geo_near;
mod graph;
mod group;
mod grouping;
mod join;
mod lookup;
mod memory;
mod output;
mod reshape;
mod run;
mod shorthand;
mod spill;
mod stage;
mod unwind;
mod window;

use futures::stream::BoxStream;
pub use group::{ACCUMULATORS, Group};
pub use lookup::{Foreign, Lookup};
pub use memory::{Budget, MemoryPool, MemoryReservation};
pub use output::{Merge, Output, Target, WhenMatched, WhenNotMatched};
pub use reshape::Reshape;
pub use run::{Database, Execution, run};
pub use spill::{ExternalSort, SpillFile, Spillable};
pub use stage::{REFUSED_STAGES, STAGES, Stage};
pub use window::WINDOW_FUNCTIONS;

use crate::expression::{Result, fail};
use crate::raw::DocBuf;
use crate::{Code, Error, Scope};

pub type Documents = BoxStream<'static, Result<DocBuf>>;

/// MongoDB's limits on a pipeline's length, and on pipelines inside pipelines.
const MAX_STAGES: usize = 1000;
const MAX_NESTING: usize = 20;

/// The stages as they were written, with shorthands such as `$count` spelled out. `dynaport_query` plans them.
#[derive(Debug)]
pub struct Pipeline {
    pub stages: Vec<Stage>,
}

/// Where a list of stages stands.
#[derive(Clone, Copy, Debug, Default)]
struct PipelinePosition {
    /// The stage that holds it, if any.
    within: Option<&'static str>,
    nesting: usize,
    /// Whether a `$facet` holds it at any depth.
    is_under_facet: bool,
}

impl PipelinePosition {
    fn inside(self, stage: &'static str) -> Result<Self> {
        check_nesting(self.nesting)?;
        Ok(Self {
            within: Some(stage),
            nesting: self.nesting + 1,
            is_under_facet: self.is_under_facet || stage == "$facet",
        })
    }
}

fn check_nesting(nesting: usize) -> Result<()> {
    if nesting >= MAX_NESTING {
        fail!(232, "Maximum number of nested sub-pipelines exceeded. Limit is {MAX_NESTING}");
    }
    Ok(())
}

/// Fails if a pipeline, with the views under it or the pipelines around it, has too many stages.
pub fn check_length(stages: usize) -> Result<()> {
    if stages > MAX_STAGES {
        fail!(7749501, "Pipeline length must be no longer than {MAX_STAGES} stages.");
    }
    Ok(())
}

/// The error for a stage that makes its own documents, and has others before it.
pub fn not_first(stage: &str) -> Error {
    Error::new(Code(40602), format!("{stage} is only valid as the first stage in a pipeline"))
}

impl Pipeline {
    pub fn parse(stages: &[DocBuf], scope: &Scope) -> Result<Self> {
        Ok(Self { stages: stage::parse_all(stages, scope, PipelinePosition::default())? })
    }

    /// For a pipeline that need not be valid, such as one in a workload whose values were masked. A stage that
    /// is refused becomes one that fails when it is run.
    pub fn parse_leniently(stages: &[DocBuf], scope: &Scope) -> Self {
        Self { stages: stages.iter().flat_map(|stage| stage::parse_leniently(stage, scope)).collect() }
    }
}
