//! `explain`, in MongoDB's shape. Each stage that reads has its DynamoDB requests under `dynamodb`.

use std::future::ready;
use std::time::Duration;

use dynaport_layout::Table;
use dynaport_mql::Statement;
use dynaport_mql::command::{Explain, Verbosity};
use dynaport_mql::raw::{Builder, DocBuf, OwnedValue};
use dynaport_query::route::{Access, Order, Via};
use dynaport_query::{AccessPlan, QueryPlan, ReadPlan};
use dynaport_store::Collection;
use futures::TryStreamExt;
use tokio::time::Instant;

use super::hello::version;
use crate::Result;
use crate::context::CommandContext;
use crate::reply::{array, number};

pub async fn run(context: &CommandContext<'_>, explain: Explain) -> Result<Builder> {
    let Explain { namespace, statement, verbosity, command, .. } = explain;
    if let Some(refusal) = statement.refusal() {
        return Err(refusal);
    }
    let collection = context.collection(namespace.clone());
    let (plan, table) = (collection.explain(&statement).await?, collection.table().await?);
    let winner = stages(&plan, table.as_ref());
    let filter = plan.read().and_then(|read| read.filter.written().first().cloned()).unwrap_or_default();
    let shape = plan.read().map(|read| read.operation.to_string()).unwrap_or_default();
    let shape_hash = hash(&shape);
    let planner = (Builder::new().with("namespace", &*namespace.to_string()).with("parsedQuery", filter))
        .with("indexFilterSet", false)
        .with("queryHash", &shape_hash[..8])
        .with("planCacheShapeHash", &shape_hash[..8])
        .with("winningPlan", winner.clone())
        .with("rejectedPlans", array(&[]));
    let mut cursor = Builder::new().with("queryPlanner", planner.finish());
    if verbosity != Verbosity::QueryPlanner {
        let (returned, time) = execute(&collection, &statement).await?;
        let [keys, documents] = context.trace.examined();
        let statistics = (Builder::new().with("executionSuccess", true).with("nReturned", number(returned)))
            .with("executionTimeMillis", number(time.as_millis() as u64))
            .with("totalKeysExamined", number(keys))
            .with("totalDocsExamined", number(documents))
            .with("executionStages", winner.with_field("nReturned", Some(number(returned).as_value())));
        let has_all = verbosity == Verbosity::AllPlansExecution;
        cursor = cursor.with(
            "executionStats",
            if has_all { statistics.with("allPlansExecution", array(&[])) } else { statistics }.finish(),
        );
    }
    let mut reply = Builder::new().with("explainVersion", "1");
    match later_stages(&plan) {
        later if later.is_empty() => reply.extend(cursor.finish().as_doc()),
        later => {
            reply = reply.with(
                "stages",
                array(&[vec![Builder::new().with("$cursor", cursor.finish()).finish()], later].concat()),
            )
        }
    }
    let server = Builder::new()
        .with("host", &*context.host())
        .with("port", context.client.socket.local_address().map_or(0, |address| i32::from(address.port())))
        .with("version", &*version());
    Ok((reply.with("dynamodb", &*plan.access().map(ToString::to_string).unwrap_or_default()))
        .with("dynamodbPlan", &*plan.to_string())
        .with("queryShapeHash", &*hash(&format!("{namespace} {shape} {:?}", later_stages(&plan))))
        .with("command", command)
        .with("serverInfo", server.finish()))
}

/// Runs what a statement reads, and nothing that it writes. Gives how many documents it returns.
async fn execute(collection: &Collection, statement: &Statement) -> Result<(u64, Duration)> {
    let began = Instant::now();
    let documents = match statement {
        Statement::Aggregate(aggregation) => {
            let mut reading = aggregation.clone();
            reading.pipeline.truncate(reading.pipeline.len() - usize::from(aggregation.writes()));
            collection.aggregate(reading).await?
        }
        Statement::Update { query, is_multi: false, .. }
        | Statement::Delete { query, is_multi: false }
        | Statement::FindAndUpdate { query, .. }
        | Statement::FindAndDelete(query) => collection.find(query.clone().limited(1)).await?,
        other => collection.find(other.query().cloned().unwrap_or_default()).await?,
    };
    let found = documents.try_fold(0, |count, _| ready(Ok(count + 1))).await?;
    let returns_none =
        matches!(statement, Statement::Count(_) | Statement::Update { .. } | Statement::Delete { .. });
    Ok((if returns_none { 0 } else { found }, began.elapsed()))
}

/// Those of a pipeline that its read has not taken in. `dynamodbPlan` has their arguments.
fn later_stages(plan: &QueryPlan) -> Vec<DocBuf> {
    fn names(node: &QueryPlan) -> Vec<&str> {
        match node {
            QueryPlan::Stage { stage, .. } => stage.names(),
            QueryPlan::Output { output, .. } => vec![output.name()],
            _ => Vec::new(),
        }
    }
    let nodes = Vec::from_iter(plan.nodes());
    nodes
        .into_iter()
        .rev()
        .flat_map(names)
        .map(|name| Builder::new().with(name, DocBuf::default()).finish())
        .collect()
}

fn stages(plan: &QueryPlan, table: Option<&Table>) -> DocBuf {
    let Some((read, access)) = plan.read().zip(plan.access()) else { return stage("EOF").finish() };
    let input = reading(read, access, table);
    match plan {
        QueryPlan::Count { .. } if access.counter.is_none() => {
            stage("COUNT").with("inputStage", input).finish()
        }
        QueryPlan::Write { update, .. } => {
            stage(if update.is_some() { "UPDATE" } else { "DELETE" }).with("inputStage", input).finish()
        }
        _ => input,
    }
}

fn reading(read: &ReadPlan, plan: &AccessPlan, table: Option<&Table>) -> DocBuf {
    let inputs = Vec::from_iter(plan.route.accesses.iter().map(|access| input(access, table)));
    let found = match &inputs[..] {
        [] if plan.counter.is_some() => stage("RECORD_STORE_FAST_COUNT").finish(),
        [] => stage("EOF").finish(),
        [only] => only.clone(),
        // The table, and beside it the entries that keep the order of insertion.
        [first, ..] if plan.route.accesses.iter().all(|access| access.is_scan) => first.clone(),
        _ => stage("OR").with("inputStages", array(&inputs)).finish(),
    };
    let is_write = read.operation.change.is_some();
    let above = [
        read.filter.searches().metadata().has_score.then(|| stage("TEXT_MATCH")),
        plan.sorting.reads_all_first().then(|| stage("SORT")),
        (read.skip > 0).then(|| stage("SKIP").with("skipAmount", number(read.skip))),
        read.limit.filter(|_| !is_write).map(|limit| stage("LIMIT").with("limitAmount", number(limit))),
        read.is_projected().then(|| stage("PROJECTION_DEFAULT")),
    ];
    let found = found.with_field("dynamodb", Some(OwnedValue::from(&*plan.to_string()).as_value()));
    above.into_iter().flatten().fold(found, |input, stage| stage.with("inputStage", input).finish())
}

fn input(access: &Access, table: Option<&Table>) -> DocBuf {
    let direction = if access.is_backward { "backward" } else { "forward" };
    let is_ordered = matches!(access.order, Order::Forward | Order::Backward);
    if access.via.is_insertion_order() || access.is_scan && !is_ordered && access.via == Via::Table {
        return stage("COLLSCAN").with("direction", direction).finish();
    }
    let is_by_id = table.is_some_and(|table| !table.key().can_move());
    let name = access.via.index().unwrap_or(if is_by_id { dynaport_mql::ID_INDEX } else { "table" });
    let declared = table.and_then(|table| table.plan().indexes.iter().find(|index| index.name == name));
    let bound = access
        .bound
        .iter()
        .fold(Builder::new(), |fields, bound| fields.with(bound.path.to_string(), 1))
        .finish();
    let pattern = declared.map_or(bound, |index| index.definition.key_pattern().into());
    let mut scan = stage("IXSCAN").with("keyPattern", pattern).with("indexName", name);
    if let Some(index) = table.and_then(|table| table.index(name)) {
        scan = (scan.with("isMultiKey", index.spec.fields.iter().any(|field| !index.is_scalar(&field.path))))
            .with("isUnique", index.spec.unique)
            .with("isSparse", index.spec.sparse)
            .with("isPartial", index.spec.partial.is_some());
    }
    stage("FETCH").with("inputStage", scan.with("direction", direction).finish()).finish()
}

/// Of a query without its values. It is the gateway's own, and not the one that MongoDB gives the query.
fn hash(shape: &str) -> String {
    hex::encode_upper(aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, shape.as_bytes()))
}

fn stage(name: &str) -> Builder {
    Builder::new().with("stage", name)
}
