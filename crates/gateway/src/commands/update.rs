//! `update`.

use dynaport_mql::raw::{Builder, DocBuf, Kind};
use dynaport_mql::{Code, Error};
use dynaport_store::{Collection, Modification, Query, Updated};

use crate::arguments::Arguments;
use crate::request::Request;
use crate::statements::{Failures, at, number, with_list};
use crate::{Access, Command, InTransaction, Options, Result};

pub const COMMAND: Command = Command {
    names: &["update"],
    access: Access::Write,
    in_transaction: InTransaction::Allowed,
    options: Options {
        honoured: &["updates", "ordered", "let", "bypassDocumentValidation", "bypassEmptyTsReplacement"],
        ignored: &[],
        refused: &[],
        nested: &[(
            "updates",
            Options {
                honoured: &["q", "u", "upsert", "multi", "arrayFilters", "sort", "hint", "collation"],
                refused: dynaport_mql::refused::OF_UPDATE_STATEMENT,
                ..Options::NONE
            },
        )],
    },
    run: |request| Box::pin(run(request)),
};

pub struct Statement {
    query: Query,
    modification: Modification,
    is_multi: bool,
}

impl Statement {
    /// `bulkWrite` has other names for the filter and the update.
    pub fn parse(request: &Request<'_>, fields: Arguments<'_>, filter: &str, update: &str) -> Result<Self> {
        fields.required(filter, Arguments::document)?;
        let modification = modification(fields, update)?.ok_or_else(|| fields.missing(update))?;
        let (query, is_multi) = (request.query(fields, filter)?, fields.flag("multi")?);
        if is_multi && fields.value("sort").is_some() {
            return Err(Error::new(Code::FailedToParse, "Cannot specify sort with multi=true"));
        }
        Ok(Self { query, modification, is_multi })
    }

    pub async fn run(self, collection: &Collection) -> Result<Updated> {
        match self.is_multi {
            false => collection.update_one(self.query, self.modification).await,
            true => collection.update_many(self.query, self.modification).await,
        }
    }
}

/// The update in the field of this name, with the options that go with it.
pub fn modification(fields: Arguments<'_>, name: &str) -> Result<Option<Modification>> {
    let Some(update) = fields.value(name) else { return Ok(None) };
    if !matches!(update.kind(), Kind::Document | Kind::Array) {
        return Err(Error::new(Code::FailedToParse, "Update argument must be either an object or an array"));
    }
    fields.documents("arrayFilters")?;
    let array_filters = fields.array("arrayFilters")?.map(DocBuf::from);
    Ok(Some(Modification { update: update.into(), array_filters, upsert: fields.flag("upsert")? }))
}

async fn run(request: &Request<'_>) -> Result<Builder> {
    let (collection, mut failures) = (request.collection()?.with_fixed_time(), Failures::new(request)?);
    let parse = |fields| Statement::parse(request, Arguments::new("update.updates", fields), "q", "u");
    let statements: Vec<_> =
        request.arguments.batch("updates")?.into_iter().map(parse).collect::<Result<_>>()?;

    let (mut matched, mut modified, mut upserted) = (0, 0, Vec::new());
    for (index, statement) in statements.into_iter().enumerate() {
        if let Some(updated) = failures.attempt(index, statement.run(&collection)).await? {
            (matched, modified) = (matched + updated.matched, modified + updated.modified);
            upserted.extend(updated.upserted.map(|id| at("index", index).with("_id", id).finish()));
        }
    }
    let reply = Builder::new().with("n", number(matched + upserted.len() as u64));
    Ok(with_list(failures.report(reply), "upserted", &upserted).with("nModified", number(modified)))
}
