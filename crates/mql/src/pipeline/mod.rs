//! Aggregation pipelines. They stream, and reach other collections only through a [`Database`].

mod graph;
mod group;
mod join;
mod leading;
mod lookup;
mod memory;
mod output;
mod reshape;
mod run;
mod shorthand;
mod stage;
mod unwind;
mod whole;

use futures::stream::BoxStream;
pub use group::{ACCUMULATORS, REFUSED_ACCUMULATORS};
pub use leading::Leading;
pub use memory::{Budget, Held};
pub use output::{Merge, Output, Target, WhenMatched, WhenNotMatched};
pub(crate) use reshape::Reshape;
pub use run::{Database, Execution};
use stage::Stage;
pub use stage::{REFUSED_STAGES, STAGES};

use crate::Scope;
use crate::expression::{Result, fail};
use crate::raw::DocBuf;

pub type Documents = BoxStream<'static, Result<DocBuf>>;

/// MongoDB's limits on a pipeline's length, and on pipelines inside pipelines.
const MAX_STAGES: usize = 1000;
const MAX_NESTING: usize = 20;

#[derive(Debug)]
pub struct Pipeline {
    pub source: Source,
    stages: Vec<Stage>,
    /// A final `$out` or `$merge`, which the caller carries out.
    pub output: Option<Output>,
}

/// What the caller must feed to [`Pipeline::run`].
#[derive(Debug)]
pub enum Source {
    /// The documents that the leading stages select.
    Find(Leading),
    /// As many empty documents as they select, since the rest only counts.
    Count(Leading),
    /// `$collStats`, with the parts that it asks for.
    Statistics { count: bool, storage_scale: Option<i64> },
    /// Nothing: the pipeline starts with `$documents`.
    Itself,
}

/// Where a list of stages stands.
#[derive(Clone, Copy, Debug, Default)]
struct Place {
    /// The stage that holds it, if any.
    within: Option<&'static str>,
    nesting: usize,
}

impl Place {
    fn inside(self, stage: &'static str) -> Result<Self> {
        check_nesting(self.nesting)?;
        Ok(Self { within: Some(stage), nesting: self.nesting + 1 })
    }
}

fn check_nesting(nesting: usize) -> Result<()> {
    if nesting >= MAX_NESTING {
        fail!(232, "Maximum number of nested sub-pipelines exceeded. Limit is {MAX_NESTING}");
    }
    Ok(())
}

impl Pipeline {
    pub fn parse(stages: &[DocBuf], scope: &Scope) -> Result<Self> {
        Self::parse_at(stages, scope, Place::default())
    }

    fn parse_at(written: &[DocBuf], scope: &Scope, place: Place) -> Result<Self> {
        let mut stages = stage::parse_all(written, scope, place)?;
        let output = match stages.pop_if(|last| matches!(last, Stage::Output(_))) {
            Some(Stage::Output(output)) => Some(output),
            _ => None,
        };
        let source = match stages.first() {
            Some(Stage::Documents(_)) => Source::Itself,
            Some(&Stage::Statistics { count, storage_scale }) => Source::Statistics { count, storage_scale },
            _ => {
                let leading = Leading::take(&mut stages);
                let only_counts =
                    matches!(stages.first(), Some(Stage::Group(group)) if !group.reads_documents());
                if only_counts { Source::Count(leading) } else { Source::Find(leading) }
            }
        };
        Ok(Self { source, stages, output })
    }

    /// Runs the stages between the source and the output.
    pub fn run(&self, input: Documents, execution: &Execution) -> Documents {
        run::run(&self.stages, input, execution)
    }
}
