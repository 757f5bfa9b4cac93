//! `find`, `count`, `distinct` and `aggregate`.

use dynaport_mql::command::{Aggregate, Find};
use dynaport_mql::raw::{Builder, OwnedValue};
use dynaport_mql::{Namespace, Query};
use dynaport_store::Batches;

use crate::Result;
use crate::batch::Cursor;
use crate::context::CommandContext;
use crate::reply::number;

/// How many documents a first batch has, unless the client says.
const FIRST_BATCH: u64 = 101;

pub async fn find(context: &CommandContext<'_>, find: Find) -> Result<Builder> {
    let Find { namespace, query, batch_size, is_single_batch, has_no_timeout } = find;
    let (size, limit) = (batch_size.unwrap_or(FIRST_BATCH), query.limit.unwrap_or(u64::MAX));
    let batches = Batches::new(size);
    let documents = context.collection(namespace.clone()).in_batches(&batches).find(query).await?;
    let mut cursor = Cursor::new(namespace, documents).announcing(batches).at_most(limit);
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
    Ok(reply)
}

pub async fn aggregate(context: &CommandContext<'_>, aggregate: Aggregate) -> Result<Builder> {
    let Aggregate { namespace, aggregation, batch_size } = aggregate;
    let size = batch_size.unwrap_or(FIRST_BATCH);
    let batches = Batches::new(size);
    let documents = context.collection(namespace.clone()).in_batches(&batches).aggregate(aggregation).await?;
    Cursor::new(namespace, documents).announcing(batches).open(context, Some(size)).await
}
