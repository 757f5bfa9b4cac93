//! `createIndexes`, `dropIndexes` and `listIndexes`.

use dynaport_mql::raw::{Builder, DocBuf};
use dynaport_store::IndexesCreated;

use crate::arguments::Arguments;
use crate::batch::Cursor;
use crate::request::Request;
use crate::statements::number;
use crate::{Access, Command, InTransaction, Options, Result, concerns};

pub const CREATE: Command = Command {
    names: &["createIndexes"],
    access: Access::Write,
    in_transaction: InTransaction::Refused,
    options: Options {
        honoured: &["indexes", "commitQuorum", "ignoreUnknownIndexOptions"],
        ignored: &["v"],
        ..Options::NONE
    },
    run: |request| Box::pin(create(request)),
};

pub const DROP: Command = Command {
    names: &["dropIndexes", "deleteIndexes"],
    access: Access::Write,
    in_transaction: InTransaction::Refused,
    options: Options { honoured: &["index"], ..Options::NONE },
    run: |request| Box::pin(drop_indexes(request)),
};

pub const LIST: Command = Command {
    names: &["listIndexes"],
    access: Access::Read,
    in_transaction: InTransaction::Refused,
    options: Options {
        honoured: &["cursor"],
        refused: &["includeBuildUUIDs", "includeIndexBuildInfo"],
        ..Options::NONE
    },
    run: |request| Box::pin(list(request)),
};

async fn create(request: &Request<'_>) -> Result<Builder> {
    let specifications = request.arguments.required("indexes", Arguments::documents)?;
    let (asked, specifications) =
        (specifications.len(), specifications.into_iter().map(DocBuf::from).collect());
    concerns::check_commit_quorum(request.arguments)?;
    let collection = request.collection()?;
    let IndexesCreated { before, after, created_collection } =
        match request.arguments.flag("ignoreUnknownIndexOptions")? {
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

async fn drop_indexes(request: &Request<'_>) -> Result<Builder> {
    let which = request.arguments.value("index").ok_or_else(|| request.arguments.missing("index"))?;
    let reply =
        Builder::new().with("nIndexesWas", number(request.collection()?.drop_indexes(which).await? as u64));
    Ok(if which.as_str() == Some("*") {
        reply.with("msg", "non-_id indexes dropped for collection")
    } else {
        reply
    })
}

async fn list(request: &Request<'_>) -> Result<Builder> {
    let collection = request.collection()?;
    Cursor::over(collection.namespace().clone(), collection.indexes().await?).open(request, u64::MAX).await
}
