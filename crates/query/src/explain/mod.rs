//! What stands behind one MongoDB command: its route, its price, and the same thing done with an AWS SDK.
//!
//! It rests on the plan alone and reads no data, so the command line and the gateway give one answer.

mod advice;
mod display;
mod estimate;
mod operand;
mod predicate;
mod program;
mod python;
mod request;
mod statement;
mod write;

use dynaport_mql::raw::Doc;
use dynaport_mql::{Code, Command, Error, Unsupported, Verb};
use serde::{Serialize, Serializer};

pub use estimate::{Assumptions, CapacityStep, Estimate};
pub use request::DynamoRequest;

use crate::plan::AccessPlan;
use crate::route::Via;
use dynaport_layout::Table;
use dynaport_layout::names::Prefix;
use statement::PlannedStatement;

/// One statement of a command. It prints as text for people, and serializes for programs.
#[derive(Clone, Debug, Serialize)]
pub struct Explanation {
    /// The statement, with `?` for its values.
    pub operation: String,
    pub table: String,
    #[serde(serialize_with = "as_text")]
    pub route: AccessPlan,
    /// The whole plan, as a tree.
    pub plan: String,
    /// How a plan could do without the Scan, if there is one.
    pub advice: Option<String>,
    pub is_consistent: bool,
    pub consistency: String,
    pub capacity: Estimate,
    /// The requests that find the documents. What they find may have to be fetched and filtered.
    pub reads: Vec<DynamoRequest>,
    /// A Python program that leaves the matching items in `items`, and writes if an SDK safely can.
    pub boto3: String,
    /// What the program leaves undone, and why.
    pub notes: Vec<String>,
}

/// Explains each statement of a command, which may leave out what only a driver would add.
pub fn explain(
    table: &Table,
    command: Doc<'_>,
    prefix: &Prefix,
    assumptions: Assumptions,
) -> Result<Vec<Explanation>, Unsupported> {
    let command = Command::parse_shorthand(&table.plan().namespace.database, command)
        .map_err(|error| Unsupported(error.message))?;
    let statements = command.statements();
    if statements.is_empty() {
        return Err(Unsupported(format!("`{}` neither reads nor writes documents", command.spec.name())));
    }
    let explain = |(_, body): &(_, _)| {
        let statement =
            PlannedStatement::new(table, prefix, body, command.options.in_transaction).map_err(refused)?;
        // Only gateways know whether the counters are built, so a program reads without them.
        let uncounted = statement.access.counter.as_ref().map(|_| table.clone().without_counters());
        let uncounted = uncounted
            .as_ref()
            .map(|table| PlannedStatement::new(table, prefix, body, command.options.in_transaction));
        let uncounted = uncounted.transpose().map_err(refused)?;
        let for_sdk = uncounted.as_ref().unwrap_or(&statement);
        let (boto3, notes) = program::write(for_sdk);
        let (is_consistent, consistency) = consistency(&statement);
        Ok(Explanation {
            operation: statement.shape.to_string(),
            plan: statement.plan.to_string(),
            table: statement.table_name.clone(),
            advice: advice::against_scan(&statement),
            is_consistent,
            consistency,
            capacity: estimate::of(&statement, assumptions),
            reads: for_sdk.access.route.accesses.iter().flat_map(|access| for_sdk.requests(access)).collect(),
            boto3,
            notes,
            route: statement.access,
        })
    };
    statements.iter().map(explain).collect()
}

/// A fault of the statement is given with MongoDB's code.
fn refused(error: Error) -> Unsupported {
    Unsupported(if error.code == Code::NotImplemented { error.message } else { error.to_string() })
}

fn consistency(statement: &PlannedStatement<'_>) -> (bool, String) {
    let PlannedStatement { operation, access: AccessPlan { route, .. }, .. } = statement;
    let lagging = route.accesses.iter().find(|access| matches!(access.via, Via::Gsi(_)));
    let words = match (lagging.and_then(|access| access.via.index()), &operation.change) {
        (Some(gsi), None) => format!("Eventual: GSI {gsi} may lack the latest writes."),
        (Some(gsi), Some(_)) => format!(
            "Eventual: GSI {gsi} may lack the latest writes, so a match can be missed. \
             What it finds is read again from the table and checked."
        ),
        (None, _) if operation.accepts_lag => {
            "Eventual, at half price: the read preference or the read concern allows it.".into()
        }
        (None, None) if operation.verb == Verb::Insert => "Strong: a duplicate key refuses the write.".into(),
        // A Query or a Scan is no snapshot: it can pass a document's new key before it is written, and the old after.
        (None, _) if route.accesses.iter().any(|access| access.can_move) => {
            "Strong, but no snapshot: a document can be missed if its key changes during the read.".into()
        }
        (None, None) => "Strong: it sees every write that was acknowledged before it began.".into(),
        (None, Some(_)) => "Strong: each document is written only if it still matches.".into(),
    };
    (statement.access.is_consistent(), words)
}

fn as_text<S: Serializer>(route: &AccessPlan, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(route)
}
