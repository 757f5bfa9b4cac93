//! `verify --workload`: a private gateway answers for the target, exactly as the application's would.

use dynaport_mongo::Source;
use dynaport_store::{Settings, Store};
use dynaport_transfer::{self as transfer, Answers, Context};

use crate::outcome::{Exit, Outcome};

pub struct WorkloadReplay<'a> {
    source: &'a Source,
    uri: &'a str,
    workloads: &'a [String],
}

impl<'a> WorkloadReplay<'a> {
    /// Refuses a source that cannot run queries, before any long work.
    pub fn of(source: &'a Source, uri: &'a str, workloads: &'a [String]) -> Result<Self, Outcome> {
        if !workloads.is_empty() && !source.is_live() {
            let problem = "--workload puts reads to the source, so that has to be a mongodb:// URI";
            return Err(Outcome::failure(Exit::Usage, problem));
        }
        Ok(Self { source, uri, workloads })
    }

    /// `None` without a workload.
    pub async fn run(self, context: &Context) -> Result<Option<Answers>, Outcome> {
        let Self { source, uri, workloads } = self;
        if workloads.is_empty() {
            return Ok(None);
        }
        let settings = Settings { read_only: true, ..Settings::default() };
        let store = Store::open(context.dynamo.clone(), context.prefix.clone(), settings).await;
        let store = store.map_err(|error| Outcome::failure(Exit::Failed, error))?;
        let replay =
            async |gateway: &str| transfer::verify_answers(context, source, [uri, gateway], workloads).await;
        match dynaport_gateway::serve_privately(store, replay).await {
            Ok(answers) => Ok(Some(answers?)),
            Err(error) => {
                Err(Outcome::failure(Exit::Failed, format!("cannot start a gateway on loopback: {error}")))
            }
        }
    }
}
