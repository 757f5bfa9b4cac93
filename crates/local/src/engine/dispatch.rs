//! Sends each operation to dynoxide's action for it, or to the module that makes up for that action.

use dynoxide::{Result, actions};
use futures::executor::block_on;

use super::names::Names;
use super::request::Request;
use super::{Engine, backups, control, lag, paging, streams, to_json};
use crate::Operation;

pub(super) fn answer(
    engine: &Engine,
    operation: Operation,
    request: Request,
    names: &Names,
) -> Result<String> {
    let database = &mut *engine.lock()?;
    let storage = &database.storage;
    macro_rules! run {
        ($action:ident $(, $more:expr)?) => {
            request
                .typed()
                .and_then(|typed| block_on(actions::$action::execute(storage, typed $(, $more)?)))
                .and_then(|reply| to_json(&reply))
        };
    }
    let applied = |_: &String| engine.count_written(writes_in(&request));

    match operation {
        Operation::CreateTable => control::create(database, &request, names),
        Operation::DeleteTable => control::delete(database, &request),
        Operation::DescribeTable => control::describe(database, &request),
        Operation::ListTables => control::list(database, &request),
        Operation::UpdateTable => control::update(database, &request, names),
        Operation::DescribeTimeToLive => run!(describe_time_to_live),
        Operation::UpdateTimeToLive => run!(update_time_to_live),
        Operation::DescribeContinuousBackups => backups::describe(database, &request),
        Operation::UpdateContinuousBackups => backups::update(database, &request),
        Operation::RestoreTableToPointInTime => backups::restore(database, &request, names),
        Operation::DescribeLimits => control::limits(),
        Operation::ListTagsOfResource => run!(list_tags_of_resource),
        Operation::TagResource => database.write(|| run!(tag_resource)),
        Operation::UntagResource => database.write(|| run!(untag_resource)),

        Operation::GetItem if database.before_images.is_empty() => run!(get_item),
        Operation::GetItem => database.read(|| run!(get_item)),
        Operation::BatchGetItem => database.read(|| run!(batch_get_item)),
        Operation::TransactGetItems => database.read(|| run!(transact_get_items)),
        Operation::Query => lag::behind(database, request, paging::query),
        Operation::Scan => lag::behind(database, request, paging::scan),
        Operation::SearchVectors => run!(search_vectors, &database.vector_indexes),

        Operation::PutItem => run!(put_item).inspect(applied),
        Operation::UpdateItem => run!(update_item).inspect(applied),
        Operation::DeleteItem => run!(delete_item).inspect(applied),
        Operation::BatchWriteItem => run!(batch_write_item).inspect(applied),
        Operation::TransactWriteItems => {
            database.tokens.once(&request, || run!(transact_write_items).inspect(applied))
        }

        Operation::ExecuteStatement => run!(execute_statement),
        Operation::BatchExecuteStatement => run!(batch_execute_statement),
        Operation::ExecuteTransaction => database.tokens.once(&request, || run!(execute_transaction)),

        Operation::ListStreams => run!(list_streams),
        Operation::DescribeStream => streams::describe(database, &request),
        Operation::GetShardIterator => streams::shard_iterator(database, &request),
        Operation::GetRecords => run!(get_records),
    }
}

/// How many items a write request changes.
fn writes_in(request: &Request) -> usize {
    if let Some(tables) = request.get("RequestItems").as_object() {
        tables.values().filter_map(|writes| writes.as_array()).map(Vec::len).sum()
    } else if let Some(actions) = request.get("TransactItems").as_array() {
        actions.iter().filter(|action| action["ConditionCheck"].is_null()).count()
    } else {
        1
    }
}
