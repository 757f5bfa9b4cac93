//! `dynaport explain`: the DynamoDB requests behind one MongoDB command.

use std::path::PathBuf;

use clap::{Args, ValueHint};
use dynaport_layout::plan::Plan;
use dynaport_layout::{Observed, Table};
use dynaport_mql::raw::Doc;
use dynaport_mql::{Namespace, json};
use dynaport_query::explain::{Assumptions, explain};
use dynaport_transfer::Error;

use crate::args::Common;
use crate::outcome::{Exit, Outcome};

/// An unknown namespace is answered with at most so many of the known ones.
const LISTED: usize = 10;

#[derive(Debug, Args)]
pub struct ExplainArgs {
    /// The plan whose keys and indexes to route by
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    plan: PathBuf,

    /// The collection, as database.collection
    namespace: Namespace,

    /// In Extended JSON or the shell's notation, such as '{find: "orders", filter: {total: {$gt: 5}}}'
    #[arg(value_name = "COMMAND_JSON")]
    command: String,

    /// Assume that each Query or Scan reads this many items or entries; with 0, an upsert inserts [default: its limit, or 100]
    #[arg(long, value_name = "N")]
    items: Option<u64>,

    /// Assume items of this size [default: the plan's mean, or 1000]
    #[arg(long, value_name = "BYTES", value_parser = clap::value_parser!(u64).range(1..=400 * 1024))]
    item_bytes: Option<u64>,

    /// Print only the boto3 program
    #[arg(long)]
    boto3: bool,
}

pub fn run(args: &ExplainArgs, common: &Common) -> Result<Outcome, Outcome> {
    let plan = dynaport_planner::file::read(&args.plan).map_err(Error::from)?;
    let table = table_in(&plan, args)?;
    let bson = json::parse_document(&args.command).map_err(refused)?;
    let command = Doc::parse(&bson).map_err(refused)?;
    let assumptions = Assumptions { items: args.items, item_bytes: args.item_bytes };
    let statements = explain(&table, command, &common.prefix, assumptions).map_err(refused)?;
    let named = command.values().next().and_then(|name| name.as_str());
    if let Some(other) = named.filter(|name| *name != args.namespace.collection) {
        return Err(refused(format!("it is for `{other}`, but the namespace is {}", args.namespace)));
    }

    let texts = statements.iter().map(|statement| match args.boto3 {
        // A note can quote a field's name, and Python ends a comment at any kind of line break.
        true => {
            let notes =
                statement.notes.iter().map(|note| format!("# {}\n", note.replace(char::is_control, " ")));
            String::from_iter(notes) + &statement.boto3
        }
        false => statement.to_string(),
    });
    let text = Vec::from_iter(texts).join("\n");
    Ok(Outcome::finished(
        true,
        &serde_json::json!({"namespace": args.namespace, "statements": statements}),
        text,
    ))
}

fn table_in(plan: &Plan, ExplainArgs { plan: path, namespace, .. }: &ExplainArgs) -> Result<Table, Outcome> {
    let origin = path.display().to_string();
    if let Some(planned) = plan.collections.iter().find(|planned| planned.namespace == *namespace) {
        let invalid = |problem: String| Outcome::from(Error::InvalidPlan { origin, problems: vec![problem] });
        let table = Table::new(planned).map_err(|problem| invalid(problem.to_string()))?;
        let observed = planned
            .sizing
            .as_ref()
            .map(|sizing| sizing.observed.clone())
            .filter(|observed| !observed.is_empty());
        return Ok(table.observing(&observed.unwrap_or_else(|| Observed::of_empty(planned))));
    }
    let problem = if plan.views.iter().any(|view| view.namespace == *namespace) {
        format!("{namespace} is a view; explain its pipeline as an aggregate on the collection that it reads")
    } else {
        let known = plan.collections.iter().take(LISTED).map(|planned| planned.namespace.to_string());
        let more = if plan.collections.len() > LISTED { " and more" } else { "" };
        format!("{origin} has no collection {namespace}; it has [{}]{more}", Vec::from_iter(known).join(", "))
    };
    Err(Outcome::failure(Exit::Usage, problem))
}

fn refused(cause: impl std::fmt::Display) -> Outcome {
    Outcome::failure(Exit::Usage, format!("cannot explain the command: {cause}"))
}
