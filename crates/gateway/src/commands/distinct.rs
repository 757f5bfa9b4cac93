//! `distinct`.

use dynaport_mql::raw::{Builder, OwnedValue};

use crate::arguments::Arguments;
use crate::request::Request;
use crate::{Access, Command, InTransaction, Options, Result};

pub const COMMAND: Command = Command {
    names: &["distinct"],
    access: Access::Read,
    in_transaction: InTransaction::Allowed,
    options: Options { honoured: &["key", "query", "hint", "collation"], ..Options::NONE },
    run: |request| Box::pin(run(request)),
};

async fn run(request: &Request<'_>) -> Result<Builder> {
    let key = request.arguments.required("key", Arguments::text)?;
    let values = request.collection()?.distinct(key, request.read_query("query")?).await?;
    let mut reply = Builder::new();
    reply.push_array("values", values.iter().map(OwnedValue::as_value));
    Ok(reply)
}
