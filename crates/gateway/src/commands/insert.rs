//! `insert`.

use dynaport_mql::raw::{Builder, DocBuf};
use dynaport_store::Inserted;

use crate::request::Request;
use crate::statements::{Failures, number};
use crate::{Access, Command, InTransaction, Options, Result};

pub const COMMAND: Command = Command {
    names: &["insert"],
    access: Access::Write,
    in_transaction: InTransaction::Allowed,
    options: Options {
        honoured: &["documents", "ordered", "bypassDocumentValidation", "bypassEmptyTsReplacement"],
        ..Options::NONE
    },
    run: |request| Box::pin(run(request)),
};

async fn run(request: &Request<'_>) -> Result<Builder> {
    let (collection, mut failures) = (request.collection()?, Failures::new(request)?);
    let documents = Vec::from_iter(request.arguments.batch("documents")?.into_iter().map(DocBuf::from));
    let tried = if failures.is_ordered { 1 } else { documents.len() };
    let inserted = collection.insert_many(documents, failures.is_ordered).await.unwrap_or_else(|error| {
        Inserted { count: 0, failures: (0..tried).map(|index| (index, error.clone())).collect() }
    });
    inserted.failures.into_iter().try_for_each(|(index, error)| failures.add(index, error))?;
    Ok(failures.report(Builder::new().with("n", number(inserted.count))))
}
