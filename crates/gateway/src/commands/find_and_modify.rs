//! `findAndModify`.

use dynaport_mql::raw::{Builder, DocBuf, Value};
use dynaport_mql::{Code, Error};
use dynaport_store::{Found, Modification, Query, Return};

use super::update::modification;
use crate::request::Request;
use crate::{Access, Command, InTransaction, Options, Result};

pub const COMMAND: Command = Command {
    names: &["findAndModify", "findandmodify"],
    access: Access::Write,
    in_transaction: InTransaction::Allowed,
    options: Options {
        honoured: &[
            "query",
            "sort",
            "fields",
            "update",
            "remove",
            "new",
            "upsert",
            "arrayFilters",
            "hint",
            "collation",
            "let",
            "bypassDocumentValidation",
            "bypassEmptyTsReplacement",
        ],
        ..Options::NONE
    },
    run: |request| Box::pin(run(request)),
};

async fn run(request: &Request<'_>) -> Result<Builder> {
    let (arguments, collection) = (request.arguments, request.collection()?);
    let query =
        Query { projection: arguments.owned_document("fields")?, ..request.query(arguments, "query")? };
    let version = if arguments.flag("new")? { Return::After } else { Return::Before };
    let needs_update =
        version == Return::After || arguments.flag("upsert")? || arguments.value("arrayFilters").is_some();
    let invalid = |message| Err(Error::new(Code::FailedToParse, message));

    match (modification(arguments, "update")?, arguments.flag("remove")?) {
        (None, false) => invalid("Either an update or remove=true must be specified"),
        (Some(_), true) => invalid("Cannot specify both an update and remove=true"),
        (None, true) if needs_update => {
            invalid("Cannot specify new, upsert or arrayFilters with remove=true")
        }
        (None, true) => {
            let document = collection.find_and_delete(query).await?;
            Ok(reply(Builder::new().with("n", i32::from(document.is_some())), document))
        }
        (Some(Modification { update, array_filters: Some(_), .. }), false)
            if update.as_value().as_array().is_some() =>
        {
            invalid("Cannot specify arrayFilters and a pipeline update")
        }
        (Some(modification), false) => {
            let Found { document, updated } =
                collection.find_and_update(query, modification, version).await?;
            let outcome = Builder::new()
                .with("n", i32::from(updated.matched > 0 || updated.upserted.is_some()))
                .with("updatedExisting", updated.matched > 0);
            Ok(reply(
                updated.upserted.into_iter().fold(outcome, |outcome, id| outcome.with("upserted", id)),
                document,
            ))
        }
    }
}

fn reply(outcome: Builder, document: Option<DocBuf>) -> Builder {
    let mut reply = Builder::new().with("lastErrorObject", outcome.finish());
    reply.push("value", document.as_ref().map_or(Value::NULL, |document| document.as_doc().into()));
    reply
}
