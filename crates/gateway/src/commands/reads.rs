//! `find`, `count`, `distinct` and `aggregate`, which also opens change streams.

use dynaport_mql::command::{Aggregate, Find, Watch};
use dynaport_mql::raw::{Builder, OwnedValue};
use dynaport_mql::{Namespace, Query};
use dynaport_store::Batches;

use crate::Result;
use crate::batch::{Cursor, Source};
use crate::context::CommandContext;
use crate::reply::number;

/// How many documents a first batch has, unless the client says.
const FIRST_BATCH: u64 = 101;

pub async fn find(context: &CommandContext<'_>, find: Find) -> Result<Builder> {
    let Find { namespace, query, batch_size, is_single_batch, has_no_timeout, tailing } = find;
    let (size, limit) = (batch_size.unwrap_or(FIRST_BATCH), query.limit.unwrap_or(u64::MAX));
    let (collection, batches) = (context.collection(namespace.clone()), Batches::new(size));
    let mut cursor = match tailing {
        None => Cursor::new(namespace, collection.in_batches(&batches).find(query).await?)
            .announcing(batches)
            .at_most(limit),
        Some(tailing) => match Box::pin(collection.tail(query)).await? {
            Some(tail) => Cursor::from_source(namespace, Source::Tail(tail.into(), tailing)).at_most(limit),
            None => Cursor::over(namespace, Vec::new()),
        },
    };
    cursor.has_no_timeout = has_no_timeout;
    cursor.first_batch(context, size, is_single_batch).await
}

pub async fn count(context: &CommandContext<'_>, namespace: Namespace, query: Query) -> Result<Builder> {
    Ok(Builder::new().with("n", number(context.collection(namespace).count(query).await?)))
}

pub async fn distinct(
    context: &CommandContext<'_>,
    namespace: Namespace,
    key: String,
    query: Query,
) -> Result<Builder> {
    let values = context.collection(namespace).distinct(&key, query).await?;
    let mut reply = Builder::new();
    reply.push_array("values", values.iter().map(OwnedValue::as_value));
    Ok(context.with_snapshot_time(reply))
}

pub async fn aggregate(context: &CommandContext<'_>, aggregate: Aggregate) -> Result<Builder> {
    aggregate_on(context, context.collection(aggregate.namespace.clone()), aggregate).await
}

/// The cursor has the command's namespace, whichever collection is read.
pub async fn aggregate_on(
    context: &CommandContext<'_>,
    collection: dynaport_store::Collection,
    aggregate: Aggregate,
) -> Result<Builder> {
    let Aggregate { namespace, aggregation, batch_size } = aggregate;
    let size = batch_size.unwrap_or(FIRST_BATCH);
    let batches = Batches::new(size);
    let documents = collection.in_batches(&batches).aggregate(aggregation).await?;
    Cursor::new(namespace, documents).announcing(batches).open(context, Some(size)).await
}

pub async fn map_reduce(
    context: &CommandContext<'_>,
    command: dynaport_mql::command::MapReduce,
) -> Result<Builder> {
    let mut documents = context.collection(command.namespace).aggregate(command.aggregation).await?;
    let (mut results, mut bytes) = (Vec::new(), 0);
    while let Some(result) = futures::TryStreamExt::try_next(&mut documents).await? {
        bytes += result.as_bytes().len();
        if bytes > dynaport_mql::raw::MAX_DOCUMENT_BYTES {
            return Err(dynaport_mql::Error::new(
                dynaport_mql::Code::BSONObjectTooLarge,
                "too much data for in memory map/reduce",
            ));
        }
        results.push(result);
    }
    Ok(match command.result {
        Some(name) => Builder::new().with("result", name),
        None => Builder::new().with("results", crate::reply::array(&results)),
    })
}

pub async fn watch(
    context: &CommandContext<'_>,
    Watch { namespace, options, batch_size }: Watch,
) -> Result<Builder> {
    let changes = Source::Changes(context.store().watch(&namespace, options).await?.into());
    Cursor::from_source(namespace, changes).open(context, Some(batch_size.unwrap_or(FIRST_BATCH))).await
}
