//! Leaves part of a batch unprocessed.

use serde_json::{Map, Value};

use crate::Operation;
use crate::reply::Reply;

/// A batch, cut into a request to run and the entries to hand back.
pub(crate) struct Split {
    entries: usize,
    processed: String,
    unprocessed: Map<String, Value>,
    reply_member: &'static str,
}

impl Split {
    /// Withholds up to `count` entries from the end. `None` unless the request is a batch of several.
    pub fn new(operation: Operation, body: &[u8], count: usize) -> Option<Split> {
        Split::by(operation, body, |entry, total| {
            // One that is too long is left whole, so that it is still refused.
            entry == 0 || entry.saturating_add(count) < total || total > operation.max_entries()
        })
        .filter(|split| split.entries > 1)
    }

    /// Withholds all but the entries that `keep` picks by number. `None` if it picks none of a batch.
    pub fn keeping(operation: Operation, body: &[u8], keep: impl Fn(usize) -> bool) -> Option<Split> {
        Split::by(operation, body, |entry, _| keep(entry))
    }

    fn by(operation: Operation, body: &[u8], keep: impl Fn(usize, usize) -> bool) -> Option<Split> {
        // Where the list of entries is, within what the request holds for one table.
        let (list, reply_member) = match operation {
            Operation::BatchWriteItem => ("", "UnprocessedItems"),
            Operation::BatchGetItem => ("/Keys", "UnprocessedKeys"),
            _ => return None,
        };
        let count = |table: &Value| table.pointer(list).and_then(Value::as_array).map_or(0, Vec::len);

        let mut request: Value = serde_json::from_slice(body).ok()?;
        let tables = request.get_mut("RequestItems")?.as_object_mut()?;
        let entries = tables.values().map(count).sum();
        let mut unprocessed = tables.clone();
        for (part, is_kept) in [(&mut *tables, true), (&mut unprocessed, false)] {
            let mut wanted = (0..entries).map(|entry| keep(entry, entries) == is_kept);
            for table in part.values_mut() {
                table.pointer_mut(list)?.as_array_mut()?.retain(|_| wanted.next() == Some(true));
            }
            part.retain(|_, table| count(table) > 0);
        }
        (!tables.is_empty()).then(|| Split {
            entries,
            processed: request.to_string(),
            unprocessed,
            reply_member,
        })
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
