//! `delete`.

use dynaport_mql::raw::{Builder, Doc};
use dynaport_mql::{Code, Error};
use dynaport_store::{Collection, Query};

use crate::arguments::Arguments;
use crate::request::Request;
use crate::statements::{Failures, number};
use crate::{Access, Command, InTransaction, Options, Result};

pub const COMMAND: Command = Command {
    names: &["delete"],
    access: Access::Write,
    in_transaction: InTransaction::Allowed,
    options: Options {
        honoured: &["deletes", "ordered", "let"],
        ignored: &["bypassDocumentValidation"],
        refused: &[],
        nested: &[("deletes", Options { honoured: &["q", "limit", "hint", "collation"], ..Options::NONE })],
    },
    run: |request| Box::pin(run(request)),
};

pub struct Statement {
    query: Query,
    is_multi: bool,
}

impl Statement {
    pub fn new(request: &Request<'_>, fields: Arguments<'_>, filter: &str, is_multi: bool) -> Result<Self> {
        fields.required(filter, Arguments::document)?;
        Ok(Self { query: request.query(fields, filter)?, is_multi })
    }

    fn parse(request: &Request<'_>, fields: Doc<'_>) -> Result<Self> {
        let fields = Arguments::new("delete.deletes", fields);
        match fields.required("limit", Arguments::exact_integer)? {
            limit @ (0 | 1) => Self::new(request, fields, "q", limit == 0),
            other => {
                let message = format!("The limit field in delete objects must be 0 or 1. Got {other}");
                Err(Error::new(Code::FailedToParse, message))
            }
        }
    }

    pub async fn run(self, collection: &Collection) -> Result<u64> {
        match self.is_multi {
            true => collection.delete_many(self.query).await,
            false => collection.delete_one(self.query).await,
        }
    }
}

async fn run(request: &Request<'_>) -> Result<Builder> {
    let (collection, mut failures) = (request.collection()?.with_fixed_time(), Failures::new(request)?);
    let parse = |fields| Statement::parse(request, fields);
    let statements: Vec<_> =
        request.arguments.batch("deletes")?.into_iter().map(parse).collect::<Result<_>>()?;

    let mut deleted = 0;
    for (index, statement) in statements.into_iter().enumerate() {
        deleted += failures.attempt(index, statement.run(&collection)).await?.unwrap_or(0);
    }
    Ok(failures.report(Builder::new().with("n", number(deleted))))
}
