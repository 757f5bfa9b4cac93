//! `getMore`.

use dynaport_mql::Namespace;
use dynaport_mql::raw::Builder;
use dynaport_store::Activity;
use tokio::time::Instant;

use crate::arguments::Arguments;
use crate::interrupt::until;
use crate::request::Request;
use crate::{Access, Command, InTransaction, Options, Result, batch};

pub const COMMAND: Command = Command {
    names: &["getMore"],
    access: Access::Read,
    in_transaction: InTransaction::Allowed,
    options: Options { honoured: &["collection", "batchSize"], ..Options::NONE },
    run: |request| Box::pin(run(request)),
};

async fn run(request: &Request<'_>) -> Result<Builder> {
    let arguments = request.arguments;
    let id = arguments.required("getMore", Arguments::integer)?;
    let namespace = Namespace::new(request.database, arguments.required("collection", Arguments::text)?);
    let size = arguments.count("batchSize")?.filter(|&size| size > 0).unwrap_or(u64::MAX);

    let (mut cursor, loan) = request.gateway.cursors.borrow(request, id, &namespace)?;
    cursor.origin.iter().for_each(|origin| Activity::describe(|| origin.shape().into()));
    let deadline = cursor.time_left.map(|left| Instant::now() + left);
    let batch = until(deadline, cursor.next_batch(size, deadline)).await?;
    let id = if cursor.is_exhausted() {
        0
    } else {
        loan.give_back(cursor);
        id
    };
    Ok(batch::reply("nextBatch", &batch, id, &namespace.to_string()))
}
