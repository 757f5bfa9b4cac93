//! `find`, `count`, `distinct` and `aggregate`.

use dynaport_mql::command::{Aggregate, Find};
use dynaport_mql::raw::{Builder, OwnedValue};
use dynaport_mql::{Namespace, Query};
use dynaport_store::Batches;

use crate::Result;
use crate::batch::Cursor;
use crate::reply::number;
use crate::request::Request;

/// How many documents a first batch has, unless the client says.
const FIRST_BATCH: u64 = 101;

pub async fn find(request: &Request<'_>, find: Find) -> Result<Builder> {
    let Find { namespace, query, batch_size, is_single_batch, has_no_timeout } = find;
    let (size, limit) = (batch_size.unwrap_or(FIRST_BATCH), query.limit.unwrap_or(u64::MAX));
    let batches = Batches::new(size);
    let documents = request.collection(namespace.clone()).in_batches(&batches).find(query).await?;
    let mut cursor = Cursor::new(namespace, documents).announcing(batches).at_most(limit);
    cursor.has_no_timeout = has_no_timeout;
    cursor.first_batch(request, size, is_single_batch).await
}

pub async fn count(request: &Request<'_>, namespace: Namespace, query: Query) -> Result<Builder> {
    Ok(Builder::new().with("n", number(request.collection(namespace).count(query).await?)))
}

pub async fn distinct(
    request: &Request<'_>,
    namespace: Namespace,
    key: String,
    query: Query,
) -> Result<Builder> {
    let values = request.collection(namespace).distinct(&key, query).await?;
    let mut reply = Builder::new();
    reply.push_array("values", values.iter().map(OwnedValue::as_value));
    Ok(reply)
}

pub async fn aggregate(request: &Request<'_>, aggregate: Aggregate) -> Result<Builder> {
    let Aggregate { namespace, aggregation, batch_size } = aggregate;
    let size = batch_size.unwrap_or(FIRST_BATCH);
    let batches = Batches::new(size);
    let documents = request.collection(namespace.clone()).in_batches(&batches).aggregate(aggregation).await?;
    Cursor::new(namespace, documents).announcing(batches).open(request, Some(size)).await
}
