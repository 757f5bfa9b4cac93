//! `createIndexes`, `dropIndexes` and `listIndexes`.

use dynaport_mql::Namespace;
use dynaport_mql::command::CreateIndexes;
use dynaport_mql::raw::{Builder, OwnedValue};
use dynaport_store::IndexesCreated;

use crate::Result;
use crate::batch::Cursor;
use crate::context::CommandContext;
use crate::reply::number;

pub async fn create(context: &CommandContext<'_>, command: CreateIndexes) -> Result<Builder> {
    let CreateIndexes { namespace, specifications, ignores_unknown_options } = command;
    let (collection, asked) = (context.collection(namespace), specifications.len());
    let IndexesCreated { before, after, created_collection } = match ignores_unknown_options {
        true => collection.create_indexes_leniently(specifications).await?,
        false => collection.create_indexes(specifications).await?,
    };
    let mut reply = Builder::new()
        .with("numIndexesBefore", number(before as u64))
        .with("numIndexesAfter", number(after as u64));
    if created_collection || after > before {
        reply = reply.with("createdCollectionAutomatically", created_collection);
    }
    Ok(match after.saturating_sub(before) {
        0 => reply.with("note", "all indexes already exist"),
        built if built < asked => reply.with("note", "index already exists"),
        _ => reply,
    })
}

pub async fn drop_indexes(
    context: &CommandContext<'_>,
    namespace: Namespace,
    index: OwnedValue,
) -> Result<Builder> {
    let which = index.as_value();
    let reply = Builder::new()
        .with("nIndexesWas", number(context.collection(namespace).drop_indexes(which).await? as u64));
    Ok(if which.as_str() == Some("*") {
        reply.with("msg", "non-_id indexes dropped for collection")
    } else {
        reply
    })
}

pub async fn list(
    context: &CommandContext<'_>,
    namespace: Namespace,
    batch_size: Option<u64>,
) -> Result<Builder> {
    let collection = context.collection(namespace);
    Cursor::over(collection.namespace().clone(), collection.indexes().await?).open(context, batch_size).await
}
