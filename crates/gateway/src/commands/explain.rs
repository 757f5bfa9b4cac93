//! `explain`: the DynamoDB requests behind a command, under the names of MongoDB's stages that tools look for.

use std::future::ready;

use dynaport_mql::raw::{Builder, DocBuf};
use dynaport_mql::{Code, Error, Operation};
use dynaport_query::route::{Access as Path, Order, Route};
use dynaport_store::Query;
use futures::TryStreamExt;
use tokio::time::Instant;

use super::hello::version;
use super::{find, named};
use crate::arguments::Arguments;
use crate::request::Request;
use crate::statements::number;
use crate::{Access, Command, InTransaction, Options, Result, concerns};

pub const COMMAND: Command = Command {
    names: &["explain"],
    access: Access::Read,
    in_transaction: InTransaction::Refused,
    options: Options { honoured: &["verbosity"], ..Options::NONE },
    run: |request| Box::pin(run(request)),
};

async fn run(request: &Request<'_>) -> Result<Builder> {
    let body = request.arguments.required("explain", Arguments::document)?;
    let executes = match request.arguments.text("verbosity")? {
        Some("queryPlanner") => false,
        None | Some("executionStats" | "allPlansExecution") => true,
        Some(other) => return Err(Error::new(Code::BadValue, format!("`{other}` is not a verbosity"))),
    };
    let command = named(body)?;
    let arguments = Arguments::new(command.name(), body);
    let explained = Request::new(request.gateway, request.client, command, request.database, arguments)?;
    command.check(arguments)?;
    concerns::check(&explained)?;

    let reply = plan(&explained).await?;
    if !executes || command.name() != find::COMMAND.name() {
        return Ok(reply);
    }
    let started = Instant::now();
    let documents = explained.collection()?.find(find::query(&explained)?).await?;
    let returned = documents.try_fold(0, |count, _| ready(Ok(count + 1))).await?;
    let statistics = Builder::new()
        .with("executionSuccess", true)
        .with("nReturned", number(returned))
        .with("executionTimeMillis", number(started.elapsed().as_millis() as u64));
    Ok(reply.with("executionStats", statistics.finish()))
}

/// Describes a request without running it.
pub async fn plan(request: &Request<'_>) -> Result<Builder> {
    let statements = Operation::with_statements(request.arguments.body())?;
    let Ok([(mut operation, statement)]) = <[_; 1]>::try_from(statements) else {
        return Err(Error::new(Code::InvalidLength, "explained write batches must be of size 1"));
    };
    operation.accepts_lag = operation.change.is_none() && request.accepts_lag()?;
    let collection = request.collection()?;
    let statement = Arguments::new(request.command.name(), statement);
    let query =
        Query { sort: statement.owned_document("sort")?, hint: statement.hint()?, ..Query::default() };
    let route = collection.hinted_route(&operation, &query).await?;
    let winner = route.as_ref().map_or_else(|| stage("EOF").finish(), stages);
    let mut planner =
        Builder::new().with("namespace", &*collection.namespace().to_string()).with("winningPlan", winner);
    planner.push_array("rejectedPlans", []);
    let drawn = route.map_or_else(String::new, |route| route.to_string());
    Ok(Builder::new()
        .with("explainVersion", "1")
        .with("queryPlanner", planner.finish())
        .with("dynamodb", &*drawn)
        .with("serverInfo", Builder::new().with("version", &*version()).finish()))
}

fn stages(route: &Route) -> DocBuf {
    let inputs = Vec::from_iter(route.accesses.iter().map(input));
    let read = match &inputs[..] {
        [] => stage("EOF").finish(),
        [only] => only.clone(),
        _ => {
            let mut union = stage("OR");
            union.push_array("inputStages", inputs.iter().map(|input| input.as_doc().into()));
            union.finish()
        }
    };
    let sorts = route.accesses.iter().any(|path| path.order == Order::InMemory);
    if sorts { stage("SORT").with("inputStage", read).finish() } else { read }
}

fn input(path: &Path) -> DocBuf {
    if path.is_scan && matches!(path.order, Order::Any | Order::InMemory) {
        return stage("COLLSCAN").finish();
    }
    let fields =
        path.bound.iter().fold(Builder::new(), |fields, bound| fields.with(bound.path.to_string(), 1));
    let index = stage("IXSCAN")
        .with("keyPattern", fields.finish())
        .with("indexName", path.via.index().unwrap_or("table"));
    stage("FETCH").with("inputStage", index.finish()).finish()
}

fn stage(name: &str) -> Builder {
    Builder::new().with("stage", name)
}
