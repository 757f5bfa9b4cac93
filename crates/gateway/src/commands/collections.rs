//! The commands that create, change, rename and drop collections.

use dynaport_mql::Namespace;
use dynaport_mql::command::Rename;
use dynaport_mql::raw::{Builder, DocBuf};

use crate::Result;
use crate::context::CommandContext;
use crate::reply::number;

pub async fn create(context: &CommandContext<'_>, namespace: Namespace, options: DocBuf) -> Result<Builder> {
    match &context.transaction {
        Some(transaction) => transaction.create(&namespace, options.as_doc()).await?,
        None => context.store().create(&namespace, options.as_doc()).await?,
    }
    Ok(Builder::new())
}

pub async fn convert_to_capped(
    context: &CommandContext<'_>,
    namespace: Namespace,
    bytes: u64,
) -> Result<Builder> {
    context.store().convert_to_capped(&namespace, bytes).await.map(|()| Builder::new())
}

pub async fn clone_as_capped(
    context: &CommandContext<'_>,
    from: Namespace,
    to: Namespace,
    bytes: u64,
) -> Result<Builder> {
    context.store().clone_as_capped(&from, &to, bytes).await.map(|()| Builder::new())
}

pub async fn modify(context: &CommandContext<'_>, namespace: Namespace, options: DocBuf) -> Result<Builder> {
    let changed = context.store().modify(&namespace, options.as_doc()).await?;
    let mut reply = Builder::new();
    reply.extend(changed.as_doc());
    Ok(reply)
}

pub async fn rename(
    context: &CommandContext<'_>,
    Rename { from, to, drops_target, expected }: Rename,
) -> Result<Builder> {
    context.store().rename_expecting(&from, &to, drops_target, expected).await?;
    Ok(Builder::new())
}

pub async fn drop_collection(context: &CommandContext<'_>, namespace: Namespace) -> Result<Builder> {
    let reply = match context.store().drop(&namespace).await? {
        None => return Ok(Builder::new()),
        Some(0) => Builder::new(),
        Some(indexes) => Builder::new().with("nIndexesWas", number(indexes as u64)),
    };
    Ok(reply.with("ns", &*namespace.to_string()))
}

pub async fn drop_database(context: &CommandContext<'_>) -> Result<Builder> {
    context.store().drop_database(context.database).await?;
    Ok(Builder::new())
}
