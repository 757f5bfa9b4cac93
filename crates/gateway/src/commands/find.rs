//! `find`.

use dynaport_mql::raw::Builder;
use dynaport_store::{Batches, Query};

use crate::batch::{Cursor, FIRST_BATCH};
use crate::request::Request;
use crate::{Access, Command, InTransaction, Options, Result};

pub const COMMAND: Command = Command {
    names: &["find"],
    access: Access::Read,
    in_transaction: InTransaction::Allowed,
    options: Options {
        honoured: &[
            "filter",
            "sort",
            "projection",
            "skip",
            "limit",
            "hint",
            "collation",
            "let",
            "batchSize",
            "singleBatch",
            "noCursorTimeout",
            "allowDiskUse",
        ],
        ignored: &["allowPartialResults", "oplogReplay"],
        refused: dynaport_mql::refused::OF_FIND,
        nested: &[],
    },
    run: |request| Box::pin(run(request)),
};

async fn run(request: &Request<'_>) -> Result<Builder> {
    let (arguments, collection, query) = (request.arguments, request.collection()?, query(request)?);
    let (size, most) =
        (arguments.count("batchSize")?.unwrap_or(FIRST_BATCH), query.limit.unwrap_or(u64::MAX));
    let (namespace, batches) = (collection.namespace().clone(), Batches::new(size));
    let documents = collection.in_batches(&batches).find(query).await?;
    let mut cursor = Cursor::new(namespace, documents).announcing(batches).at_most(most);
    cursor.is_patient = arguments.flag("noCursorTimeout")?;
    cursor.first_batch(request, size, arguments.flag("singleBatch")?).await
}

pub fn query(request: &Request<'_>) -> Result<Query> {
    Ok(Query {
        projection: request.arguments.owned_document("projection")?,
        skip: request.arguments.count("skip")?.unwrap_or(0),
        limit: request.arguments.count("limit")?.filter(|&limit| limit > 0),
        ..request.read_query("filter")?
    })
}
