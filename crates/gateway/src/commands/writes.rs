//! `insert`, `update`, `delete` and `findAndModify`.

use dynaport_mql::Statement;
use dynaport_mql::command::{DeleteStatement, FindAndModify, UpdateStatement, WriteBatch};
use dynaport_mql::raw::{Builder, DocBuf, Value};
use dynaport_store::{Collection, Found, Inserted, Updated};
use futures::FutureExt;
use futures::future::BoxFuture;

use crate::Result;
use crate::context::CommandContext;
use crate::reply::{at, number, with_list};
use crate::statements::Failures;

pub async fn insert(context: &CommandContext<'_>, batch: WriteBatch<DocBuf>) -> Result<Builder> {
    let WriteBatch { namespace, statements: documents, is_ordered } = batch;
    let (collection, mut failures) = (context.collection(namespace), Failures::new(context, is_ordered));
    let tried = if is_ordered { 1 } else { documents.len() };
    let together = match &context.retryable {
        None => Ok(collection.insert_many(documents, is_ordered).await),
        Some(retryable) => retryable.insert_first(&collection, documents, is_ordered).await,
    };
    let mut count = 0;
    match together {
        Ok(Ok(Inserted { count: inserted, failures: failed })) => {
            failed.into_iter().try_for_each(|(index, error)| failures.add(index, error))?;
            count = inserted;
        }
        Ok(Err(error)) => (0..tried).try_for_each(|index| failures.add(index, error.clone()))?,
        Err(documents) => {
            for (index, document) in documents.into_iter().enumerate() {
                let insert = run(context, collection.clone(), index, Statement::Insert(vec![document]));
                count += u64::from(failures.attempt(index, insert).await?.is_some());
            }
        }
    }
    Ok(failures.report(Builder::new().with("n", number(count))))
}

pub async fn update(context: &CommandContext<'_>, batch: WriteBatch<UpdateStatement>) -> Result<Builder> {
    let collection = context.collection(batch.namespace).with_fixed_time();
    let mut failures = Failures::new(context, batch.is_ordered);
    let (mut matched, mut modified, mut upserted) = (0, 0, Vec::new());
    let statements = batch.statements.into_iter().map(Statement::from).collect();
    for (index, Found { updated, .. }) in failures.attempt_all(&collection, statements).await? {
        (matched, modified) = (matched + updated.matched, modified + updated.modified);
        upserted.extend(updated.upserted.map(|id| at("index", index).with("_id", id).finish()));
    }
    let reply = Builder::new().with("n", number(matched + upserted.len() as u64));
    Ok(with_list(failures.report(reply), "upserted", &upserted).with("nModified", number(modified)))
}

pub async fn delete(context: &CommandContext<'_>, batch: WriteBatch<DeleteStatement>) -> Result<Builder> {
    let collection = context.collection(batch.namespace).with_fixed_time();
    let mut failures = Failures::new(context, batch.is_ordered);
    let outcomes = failures
        .attempt_all(&collection, batch.statements.into_iter().map(Statement::from).collect())
        .await?;
    let deleted = outcomes.into_iter().map(|(_, found)| found.updated.matched).sum();
    Ok(failures.report(Builder::new().with("n", number(deleted))))
}

pub async fn find_and_modify(context: &CommandContext<'_>, command: FindAndModify) -> Result<Builder> {
    let (collection, removes) = (context.collection(command.namespace.clone()), command.update.is_none());
    let Found { document, updated } = run(context, collection, 0, command.into()).await?;
    let mut outcome = Builder::new().with("n", i32::from(updated.matched > 0 || updated.upserted.is_some()));
    if !removes {
        outcome = outcome.with("updatedExisting", updated.matched > 0);
    }
    let outcome = updated.upserted.into_iter().fold(outcome, |outcome, id| outcome.with("upserted", id));
    let mut reply = Builder::new().with("lastErrorObject", outcome.finish());
    reply.push("value", document.as_ref().map_or(Value::NULL, |document| document.as_doc().into()));
    Ok(reply)
}

/// Runs the statement at this position in its command. A delete counts its documents as matched.
pub fn run<'a>(
    context: &'a CommandContext<'a>,
    collection: Collection,
    position: usize,
    statement: Statement,
) -> BoxFuture<'a, Result<Found>> {
    match &context.retryable {
        Some(retryable) => retryable.once((collection, position), statement, apply).boxed(),
        None => apply(collection, statement),
    }
}

/// Boxed, so that a statement takes only as much memory as its own kind needs.
fn apply(collection: Collection, statement: Statement) -> BoxFuture<'static, Result<Found>> {
    let updated = |updated| Found { document: None, updated };
    let deleted = move |matched| updated(Updated { matched, ..Updated::default() });
    match statement {
        Statement::Insert(mut documents) => {
            async move { collection.insert_one(documents.remove(0)).await.map(|_| Found::default()) }.boxed()
        }
        Statement::Update { query, modification, is_multi: true } => {
            async move { collection.update_many(query, modification).await.map(updated) }.boxed()
        }
        Statement::Update { query, modification, .. } => {
            async move { collection.update_one(query, modification).await.map(updated) }.boxed()
        }
        Statement::Delete { query, is_multi: true } => {
            async move { collection.delete_many(query).await.map(deleted) }.boxed()
        }
        Statement::Delete { query, .. } => {
            async move { collection.delete_one(query).await.map(deleted) }.boxed()
        }
        Statement::FindAndUpdate { query, modification, version } => {
            async move { collection.find_and_update(query, modification, version).await }.boxed()
        }
        Statement::FindAndDelete(query) => async move {
            let document = collection.find_and_delete(query).await?;
            Ok(Found { updated: deleted(document.is_some().into()).updated, document })
        }
        .boxed(),
        Statement::Find(_) | Statement::Count(_) | Statement::Distinct { .. } | Statement::Aggregate(_) => {
            unreachable!("it is no write")
        }
    }
}
