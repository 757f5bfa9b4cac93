//! `aggregate`.

use dynaport_mql::raw::{Builder, Doc, DocBuf};
use dynaport_mql::{Code, Error};
use dynaport_store::{Aggregation, Batches};

use super::explain;
use crate::arguments::Arguments;
use crate::batch::{Cursor, FIRST_BATCH, first_size};
use crate::request::Request;
use crate::{Access, Command, InTransaction, Options, Result, concerns};

pub const COMMAND: Command = Command {
    names: &["aggregate"],
    access: Access::Read,
    in_transaction: InTransaction::Allowed,
    options: Options {
        honoured: &[
            "pipeline",
            "cursor",
            "hint",
            "collation",
            "let",
            "explain",
            "bypassDocumentValidation",
            "allowDiskUse",
        ],
        ignored: &[],
        refused: &[],
        nested: &[("cursor", Options { honoured: &["batchSize"], ..Options::NONE })],
    },
    run: |request| Box::pin(run(request)),
};

async fn run(request: &Request<'_>) -> Result<Builder> {
    let arguments = request.arguments;
    let stages = arguments.required("pipeline", Arguments::documents)?;
    if stages.iter().any(writes) {
        request.authorize(Access::Write)?;
        if concerns::is_linearizable(request)? {
            let message = "$out and $merge cannot be used with a 'linearizable' read concern level";
            return Err(Error::new(Code::InvalidOptions, message));
        }
    }
    if arguments.flag("explain")? {
        return explain::plan(request).await;
    }
    if arguments.document("cursor")?.is_none() {
        let message = "The 'cursor' option is required, except for aggregate with the explain argument";
        return Err(Error::new(Code::FailedToParse, message));
    }
    let collection = match arguments.integer("aggregate") {
        Ok(Some(1)) => {
            request.open(request.store().without_collection(request.database).namespace().clone())?
        }
        _ => request.collection()?,
    };
    let aggregation = Aggregation {
        pipeline: stages.into_iter().map(DocBuf::from).collect(),
        collation: arguments.collation()?,
        variables: arguments.owned_document("let")?,
        hint: arguments.hint()?,
        accepts_lag: request.accepts_lag()?,
    };
    let (namespace, batches) =
        (collection.namespace().clone(), Batches::new(first_size(request, FIRST_BATCH)?));
    let documents = collection.in_batches(&batches).aggregate(aggregation).await?;
    Cursor::new(namespace, documents).announcing(batches).open(request, FIRST_BATCH).await
}

/// No pipeline within a stage may write, so only the outermost needs a look.
fn writes(stage: &Doc<'_>) -> bool {
    stage.get("$out").or(stage.get("$merge")).is_some()
}
