//! `explain`: the DynamoDB requests behind a command, under the names of MongoDB's stages that tools look for.

use std::future::ready;

use dynaport_mql::Statement;
use dynaport_mql::command::Explain;
use dynaport_mql::raw::{Builder, DocBuf};
use dynaport_query::AccessPlan;
use dynaport_query::route::{Access, Order};
use dynaport_store::Collection;
use futures::TryStreamExt;
use tokio::time::Instant;

use super::hello::version;
use crate::Result;
use crate::context::CommandContext;
use crate::reply::number;

pub async fn run(context: &CommandContext<'_>, explain: Explain) -> Result<Builder> {
    let collection = context.collection(explain.namespace);
    let reply = plan(&collection, &explain.statement).await?;
    let (Statement::Find(query), true) = (explain.statement, explain.executes) else { return Ok(reply) };
    let started = Instant::now();
    let documents = collection.find(query).await?;
    let returned = documents.try_fold(0, |count, _| ready(Ok(count + 1))).await?;
    let statistics = Builder::new()
        .with("executionSuccess", true)
        .with("nReturned", number(returned))
        .with("executionTimeMillis", number(started.elapsed().as_millis() as u64));
    Ok(reply.with("executionStats", statistics.finish()))
}

/// Describes a statement without running it.
async fn plan(collection: &Collection, statement: &Statement) -> Result<Builder> {
    if let Some(refusal) = statement.refusal() {
        return Err(refusal);
    }
    let plan = collection.explain(statement).await?;
    let winner = plan.access().map_or_else(|| stage("EOF").finish(), stages);
    let mut planner =
        Builder::new().with("namespace", &*collection.namespace().to_string()).with("winningPlan", winner);
    planner.push_array("rejectedPlans", []);
    let drawn = plan.access().map(ToString::to_string).unwrap_or_default();
    Ok(Builder::new()
        .with("explainVersion", "1")
        .with("queryPlanner", planner.finish())
        .with("dynamodb", &*drawn)
        .with("dynamodbPlan", &*plan.to_string())
        .with("serverInfo", Builder::new().with("version", &*version()).finish()))
}

fn stages(plan: &AccessPlan) -> DocBuf {
    let inputs = Vec::from_iter(plan.route.accesses.iter().map(input));
    let read = match &inputs[..] {
        [] if plan.counter.is_some() => stage("RECORD_STORE_FAST_COUNT").finish(),
        [] => stage("EOF").finish(),
        [only] => only.clone(),
        _ => {
            let mut union = stage("OR");
            union.push_array("inputStages", inputs.iter().map(|input| input.as_doc().into()));
            union.finish()
        }
    };
    let sorts = plan.sorting.reads_all_first();
    if sorts { stage("SORT").with("inputStage", read).finish() } else { read }
}

fn input(access: &Access) -> DocBuf {
    if access.is_scan && matches!(access.order, Order::Any | Order::InMemory) {
        return stage("COLLSCAN").finish();
    }
    let fields =
        access.bound.iter().fold(Builder::new(), |fields, bound| fields.with(bound.path.to_string(), 1));
    let index = stage("IXSCAN")
        .with("keyPattern", fields.finish())
        .with("indexName", access.via.index().unwrap_or("table"));
    stage("FETCH").with("inputStage", index.finish()).finish()
}

fn stage(name: &str) -> Builder {
    Builder::new().with("stage", name)
}
