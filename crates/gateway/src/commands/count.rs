//! `count`.

use dynaport_mql::raw::Builder;
use dynaport_store::Query;

use crate::request::Request;
use crate::statements::number;
use crate::{Access, Command, InTransaction, Options, Result};

pub const COMMAND: Command = Command {
    names: &["count"],
    access: Access::Read,
    in_transaction: InTransaction::Refused,
    options: Options {
        honoured: &["query", "skip", "limit", "hint", "collation"],
        ignored: &["fields"],
        ..Options::NONE
    },
    run: |request| Box::pin(run(request)),
};

async fn run(request: &Request<'_>) -> Result<Builder> {
    let query = Query {
        skip: request.arguments.count("skip")?.unwrap_or(0),
        limit: request.arguments.exact_integer("limit")?.map(i64::unsigned_abs).filter(|&limit| limit > 0),
        ..request.read_query("query")?
    };
    Ok(Builder::new().with("n", number(request.collection()?.count(query).await?)))
}
