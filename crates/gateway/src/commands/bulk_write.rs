//! `bulkWrite`: inserts, updates and deletes on several collections, one after the other.

use dynaport_mql::command::{BulkOperation, BulkWrite};
use dynaport_mql::raw::Builder;
use dynaport_mql::{Namespace, Statement};
use dynaport_store::Collection;

use super::writes;
use crate::Result;
use crate::batch::Cursor;
use crate::context::CommandContext;
use crate::reply::{describe, number};
use crate::statements::Failures;

#[derive(Default)]
struct BulkCounts {
    inserted: u64,
    matched: u64,
    modified: u64,
    upserted: u64,
    deleted: u64,
}

pub async fn run(context: &CommandContext<'_>, bulk: BulkWrite) -> Result<Builder> {
    let BulkWrite { namespaces, operations, is_ordered, lists_only_errors, batch_size } = bulk;
    let collections = Vec::from_iter(namespaces.into_iter().map(|namespace| context.collection(namespace)));
    let (mut failures, mut totals, mut results) =
        (Failures::new(context, is_ordered), BulkCounts::default(), Vec::new());
    for (index, (position, operation)) in operations.into_iter().enumerate() {
        let result = |ok: f64| Builder::new().with("ok", ok).with("idx", index as i32);
        let work = run_one(context, (&collections[position], index), operation, &mut totals, result(1.0));
        match (failures.attempt(index, work).await?, failures.listed().last()) {
            (Some(success), _) => results.extend((!lists_only_errors).then(|| success.finish())),
            (None, Some((failed, error))) if *failed == index => {
                results.push(describe(result(0.0), error).with("n", 0).finish());
            }
            (None, _) => break,
        }
    }
    let results = Cursor::over(Namespace::new("admin", "$cmd.bulkWrite"), results);
    Ok((results.open(context, batch_size).await?)
        .with("nErrors", number(failures.listed().len() as u64))
        .with("nInserted", number(totals.inserted))
        .with("nMatched", number(totals.matched))
        .with("nModified", number(totals.modified))
        .with("nUpserted", number(totals.upserted))
        .with("nDeleted", number(totals.deleted)))
}

/// Adds the operation's counts to the totals and to its own result.
async fn run_one(
    context: &CommandContext<'_>,
    (collection, index): (&Collection, usize),
    operation: BulkOperation,
    totals: &mut BulkCounts,
    result: Builder,
) -> Result<Builder> {
    let run = |statement| writes::run(context, collection.clone(), index, statement);
    match operation {
        BulkOperation::Insert(document) => {
            run(Statement::Insert(vec![document])).await?;
            totals.inserted += 1;
            Ok(result.with("n", 1))
        }
        BulkOperation::Update(statement) => {
            let updated = run(statement.into()).await?.updated;
            let upserted = u64::from(updated.upserted.is_some());
            totals.matched += updated.matched;
            totals.modified += updated.modified;
            totals.upserted += upserted;
            let result = result
                .with("n", number(updated.matched + upserted))
                .with("nModified", number(updated.modified));
            Ok(match updated.upserted {
                Some(id) => result.with("upserted", Builder::new().with("_id", id).finish()),
                None => result,
            })
        }
        BulkOperation::Delete(statement) => {
            let deleted = run(statement.into()).await?.updated.matched;
            totals.deleted += deleted;
            Ok(result.with("n", number(deleted)))
        }
    }
}
