//! `insert`, `update`, `delete` and `findAndModify`.

use dynaport_mql::command::{DeleteStatement, FindAndModify, UpdateStatement, WriteBatch};
use dynaport_mql::raw::{Builder, DocBuf, Value};
use dynaport_store::{Collection, Found, Inserted, Updated};

use futures::FutureExt;

use crate::Result;
use crate::context::CommandContext;
use crate::reply::{at, number, with_list};
use crate::statements::Failures;

pub async fn insert(context: &CommandContext<'_>, batch: WriteBatch<DocBuf>) -> Result<Builder> {
    let WriteBatch { namespace, statements: documents, is_ordered } = batch;
    let (collection, mut failures) = (context.collection(namespace), Failures::new(context, is_ordered));
    let tried = if is_ordered { 1 } else { documents.len() };
    let inserted = collection.insert_many(documents, is_ordered).await.unwrap_or_else(|error| Inserted {
        count: 0,
        failures: (0..tried).map(|index| (index, error.clone())).collect(),
    });
    inserted.failures.into_iter().try_for_each(|(index, error)| failures.add(index, error))?;
    Ok(failures.report(Builder::new().with("n", number(inserted.count))))
}

pub async fn update(context: &CommandContext<'_>, batch: WriteBatch<UpdateStatement>) -> Result<Builder> {
    let collection = context.collection(batch.namespace).with_fixed_time();
    let mut failures = Failures::new(context, batch.is_ordered);
    let (mut matched, mut modified, mut upserted) = (0, 0, Vec::new());
    let run =
        |collection: Collection, statement| async move { run_update(&collection, statement).await }.boxed();
    let outcomes =
        failures.attempt_all(&collection, batch.statements, |it| (&it.query, Some(&it.modification)), run);
    for (index, updated) in outcomes.await? {
        (matched, modified) = (matched + updated.matched, modified + updated.modified);
        upserted.extend(updated.upserted.map(|id| at("index", index).with("_id", id).finish()));
    }
    let reply = Builder::new().with("n", number(matched + upserted.len() as u64));
    Ok(with_list(failures.report(reply), "upserted", &upserted).with("nModified", number(modified)))
}

pub async fn delete(context: &CommandContext<'_>, batch: WriteBatch<DeleteStatement>) -> Result<Builder> {
    let collection = context.collection(batch.namespace).with_fixed_time();
    let mut failures = Failures::new(context, batch.is_ordered);
    let run =
        |collection: Collection, statement| async move { run_delete(&collection, statement).await }.boxed();
    let outcomes = failures.attempt_all(&collection, batch.statements, |it| (&it.query, None), run).await?;
    let deleted = outcomes.into_iter().map(|(_, deleted)| deleted).sum();
    Ok(failures.report(Builder::new().with("n", number(deleted))))
}

pub async fn find_and_modify(context: &CommandContext<'_>, command: FindAndModify) -> Result<Builder> {
    let collection = context.collection(command.namespace);
    let (outcome, document) = match command.update {
        None => {
            let document = collection.find_and_delete(command.query).await?;
            (Builder::new().with("n", i32::from(document.is_some())), document)
        }
        Some((modification, version)) => {
            let Found { document, updated } =
                collection.find_and_update(command.query, modification, version).await?;
            let outcome = Builder::new()
                .with("n", i32::from(updated.matched > 0 || updated.upserted.is_some()))
                .with("updatedExisting", updated.matched > 0);
            (updated.upserted.into_iter().fold(outcome, |outcome, id| outcome.with("upserted", id)), document)
        }
    };
    let mut reply = Builder::new().with("lastErrorObject", outcome.finish());
    reply.push("value", document.as_ref().map_or(Value::NULL, |document| document.as_doc().into()));
    Ok(reply)
}

pub async fn run_update(collection: &Collection, statement: UpdateStatement) -> Result<Updated> {
    match statement.is_multi {
        true => collection.update_many(statement.query, statement.modification).await,
        false => collection.update_one(statement.query, statement.modification).await,
    }
}

pub async fn run_delete(collection: &Collection, statement: DeleteStatement) -> Result<u64> {
    match statement.is_multi {
        true => collection.delete_many(statement.query).await,
        false => collection.delete_one(statement.query).await,
    }
}
