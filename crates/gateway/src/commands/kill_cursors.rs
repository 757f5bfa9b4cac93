//! `killCursors`.

use dynaport_mql::raw::{Builder, View};

use crate::arguments::Arguments;
use crate::request::Request;
use crate::{Access, Command, InTransaction, Options, Result};

pub const COMMAND: Command = Command {
    names: &["killCursors"],
    access: Access::Read,
    in_transaction: InTransaction::Allowed,
    options: Options { honoured: &["cursors"], ..Options::NONE },
    run: |request| Box::pin(run(request)),
};

async fn run(request: &Request<'_>) -> Result<Builder> {
    let (cursors, owner) = (&request.gateway.cursors, request.client.owner());
    let (killed, not_found): (Vec<_>, Vec<_>) =
        (request.arguments.required("cursors", Arguments::array)?.values())
            .partition(|id| matches!(id.view(), View::Int64(id) if cursors.kill(&owner, id)));
    let mut reply = Builder::new();
    reply.push_array("cursorsKilled", killed);
    reply.push_array("cursorsNotFound", not_found);
    reply.push_array("cursorsAlive", []);
    reply.push_array("cursorsUnknown", []);
    Ok(reply)
}
