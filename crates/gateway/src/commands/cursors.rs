//! `getMore` and `killCursors`.

use std::time::Duration;

use dynaport_mql::command::GetMore;
use dynaport_mql::raw::{Builder, OwnedValue};
use dynaport_mql::{Code, Error};
use dynaport_store::Activity;
use tokio::time::Instant;

use crate::context::CommandContext;
use crate::interrupt::until;
use crate::reply::with_labels;
use crate::{Result, batch};

/// Of a cursor that awaits data.
const DEFAULT_WAIT: Duration = Duration::from_secs(1);
const MAX_WAIT: Duration = Duration::from_secs(3600);

pub async fn get_more(context: &CommandContext<'_>, command: GetMore) -> Result<Builder> {
    let GetMore { cursor_id: id, namespace, batch_size, max_time } = command;
    let (mut cursor, guard) = context.gateway.cursors.check_out(context, id, &namespace)?;
    cursor.origin.iter().for_each(|origin| Activity::describe(|| origin.shape().into()));
    let (awaits_data, wait) = (cursor.awaits_data(), max_time.unwrap_or(DEFAULT_WAIT));
    let deadline = cursor.time_left.map(|left| Instant::now() + left);
    let limit = max_time.filter(|_| !awaits_data).and_then(|limit| Instant::now().checked_add(limit));
    let next = cursor.next_batch(batch_size.unwrap_or(u64::MAX), deadline, wait.min(MAX_WAIT));
    let batch = tokio::select! {
        biased;
        batch = until(deadline.into_iter().chain(limit).min(), next) => batch?,
        () = context.gateway.stopping.cancelled(), if awaits_data => {
            let error = Error::new(Code::InterruptedAtShutdown, "the gateway is stopping");
            return Err(with_labels(error, &["ResumableChangeStreamError"]));
        }
    };
    let description = cursor.description();
    let id = if cursor.is_exhausted() {
        0
    } else {
        guard.check_in(cursor);
        id
    };
    Ok(batch::reply("nextBatch", &batch, id, description))
}

pub async fn kill(context: &CommandContext<'_>, ids: Vec<i64>) -> Result<Builder> {
    let (cursors, owner) = (&context.gateway.cursors, context.client.owner());
    let (killed, not_found): (Vec<_>, Vec<_>) = ids.into_iter().partition(|&id| cursors.kill(&owner, id));
    let mut reply = Builder::new();
    for (name, ids) in [("cursorsKilled", killed), ("cursorsNotFound", not_found)] {
        let ids = Vec::from_iter(ids.into_iter().map(OwnedValue::from));
        reply.push_array(name, ids.iter().map(OwnedValue::as_value));
    }
    reply.push_array("cursorsAlive", []);
    reply.push_array("cursorsUnknown", []);
    Ok(reply)
}
