//! The commands that create, change, rename and drop collections.

use dynaport_mql::Namespace;
use dynaport_mql::command::Rename;
use dynaport_mql::raw::{Builder, DocBuf};

use crate::Result;
use crate::reply::number;
use crate::request::Request;

pub async fn create(request: &Request<'_>, namespace: Namespace, options: DocBuf) -> Result<Builder> {
    request.store().create(&namespace, options.as_doc()).await?;
    Ok(Builder::new())
}

pub async fn modify(request: &Request<'_>, namespace: Namespace, options: DocBuf) -> Result<Builder> {
    let changed = request.store().modify(&namespace, options.as_doc()).await?;
    let mut reply = Builder::new();
    reply.extend(changed.as_doc());
    Ok(reply)
}

pub async fn rename(request: &Request<'_>, Rename { from, to, drops_target }: Rename) -> Result<Builder> {
    request.store().rename(&from, &to, drops_target).await?;
    Ok(Builder::new())
}

pub async fn drop_collection(request: &Request<'_>, namespace: Namespace) -> Result<Builder> {
    let reply = match request.store().drop(&namespace).await? {
        None => return Ok(Builder::new()),
        Some(0) => Builder::new(),
        Some(indexes) => Builder::new().with("nIndexesWas", number(indexes as u64)),
    };
    Ok(reply.with("ns", &*namespace.to_string()))
}

pub async fn drop_database(request: &Request<'_>) -> Result<Builder> {
    request.store().drop_database(request.database).await?;
    Ok(Builder::new())
}
