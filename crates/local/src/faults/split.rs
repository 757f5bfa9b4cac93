//! Leaves part of a batch unprocessed.

use serde_json::{Map, Value};

use crate::Operation;
use crate::reply::Reply;

/// A batch, cut into a request to run and the entries to hand back.
pub(crate) struct Split {
    processed: String,
    unprocessed: Map<String, Value>,
    reply_member: &'static str,
}

impl Split {
    /// Withholds up to `count` entries from the end. `None` unless the request is a batch of several.
    pub fn new(operation: Operation, body: &[u8], count: usize) -> Option<Split> {
        // Where the list of entries is, within what the request holds for one table.
        let (list, reply_member, max_entries) = match operation {
            Operation::BatchWriteItem => ("", "UnprocessedItems", 25),
            Operation::BatchGetItem => ("/Keys", "UnprocessedKeys", 100),
            _ => return None,
        };
        let entries = |table: &Value| table.pointer(list).and_then(Value::as_array).map_or(0, Vec::len);

        let mut request: Value = serde_json::from_slice(body).ok()?;
        let tables = request.get_mut("RequestItems")?.as_object_mut()?;
        let mut to_process = match tables.values().map(entries).sum() {
            0 | 1 => return None,
            // Left whole, so that it is still refused.
            total if total > max_entries => total,
            total => total.saturating_sub(count).max(1),
        };

        let mut unprocessed = tables.clone();
        for (kept, returned) in tables.values_mut().zip(unprocessed.values_mut()) {
            let cut = to_process.min(entries(kept));
            kept.pointer_mut(list)?.as_array_mut()?.truncate(cut);
            returned.pointer_mut(list)?.as_array_mut()?.drain(..cut);
            to_process -= cut;
        }
        tables.retain(|_, table| entries(table) > 0);
        unprocessed.retain(|_, table| entries(table) > 0);
        Some(Split { processed: request.to_string(), unprocessed, reply_member })
    }

    pub fn processed(&self) -> &[u8] {
        self.processed.as_bytes()
    }

    /// Adds the withheld entries to the reply to the rest.
    pub fn report(&self, reply: Reply) -> Reply {
        if !reply.is_success() {
            return reply;
        }
        reply.map_body(|body| {
            let mut body: Value = serde_json::from_str(&body).expect("the engine replies in JSON");
            for (table, withheld) in &self.unprocessed {
                let reported = &mut body[self.reply_member][table];
                // A read that reached 16 MB has unprocessed keys of its own.
                match (reported.get_mut("Keys"), &withheld["Keys"]) {
                    (Some(Value::Array(keys)), Value::Array(more)) => keys.extend_from_slice(more),
                    _ => *reported = withheld.clone(),
                }
            }
            body.to_string()
        })
    }
}
