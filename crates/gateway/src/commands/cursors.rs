//! `getMore` and `killCursors`.

use dynaport_mql::command::GetMore;
use dynaport_mql::raw::{Builder, OwnedValue, View};
use dynaport_store::Activity;
use tokio::time::Instant;

use crate::context::CommandContext;
use crate::interrupt::until;
use crate::{Result, batch};

pub async fn get_more(context: &CommandContext<'_>, command: GetMore) -> Result<Builder> {
    let GetMore { cursor_id: id, namespace, batch_size } = command;
    let (mut cursor, guard) = context.gateway.cursors.check_out(context, id, &namespace)?;
    cursor.origin.iter().for_each(|origin| Activity::describe(|| origin.shape().into()));
    let deadline = cursor.time_left.map(|left| Instant::now() + left);
    let batch = until(deadline, cursor.next_batch(batch_size.unwrap_or(u64::MAX), deadline)).await?;
    let id = if cursor.is_exhausted() {
        0
    } else {
        guard.check_in(cursor);
        id
    };
    Ok(batch::reply("nextBatch", &batch, id, &namespace.to_string()))
}

pub async fn kill(context: &CommandContext<'_>, ids: Vec<OwnedValue>) -> Result<Builder> {
    let (cursors, owner) = (&context.gateway.cursors, context.client.owner());
    let (killed, not_found): (Vec<_>, Vec<_>) = (ids.iter().map(OwnedValue::as_value))
        .partition(|id| matches!(id.view(), View::Int64(id) if cursors.kill(&owner, id)));
    let mut reply = Builder::new();
    reply.push_array("cursorsKilled", killed);
    reply.push_array("cursorsNotFound", not_found);
    reply.push_array("cursorsAlive", []);
    reply.push_array("cursorsUnknown", []);
    Ok(reply)
}
