//! A server's record ids, which are the order in which it has stored a collection's documents.
//!
//! They are asked for apart from the documents. `showRecordId` has the server rewrite each document that it returns,
//! and would overwrite a field of its own name.

use std::collections::HashMap;

use dynaport_mql::raw::{Builder, Doc, OwnedValue, Value, View};

use crate::Id;

/// By `_id`.
#[derive(Default)]
pub struct RecordIds(HashMap<Id, u64>);

impl RecordIds {
    /// Zero if it is not known. A clustered collection has none, and a router's would be those of several servers.
    pub fn of(&self, id: &Id) -> u64 {
        self.0.get(id).copied().unwrap_or(0)
    }

    /// The options of a `find` that the `_id` index answers alone.
    pub(crate) fn query<'v>(ids: impl IntoIterator<Item = Value<'v>>) -> Builder {
        ids_among(ids).with("showRecordId", true)
    }

    pub(crate) fn add(&mut self, result: Doc<'_>) {
        if let (Some(id), Some(View::Int64(number))) =
            (result.get("_id"), result.get("$recordId").map(Value::view))
        {
            self.0.insert(id.into(), number.try_into().unwrap_or(0));
        }
    }
}

/// The options of a `find` for the documents with these `_id`s.
pub(crate) fn among<'v>(ids: impl IntoIterator<Item = Value<'v>>) -> Builder {
    let listed = Builder::new().with("$in", OwnedValue::array(ids));
    Builder::new().with("filter", Builder::new().with("_id", listed.finish()).finish())
}

/// The same, for nothing but their `_id`s.
pub(crate) fn ids_among<'v>(ids: impl IntoIterator<Item = Value<'v>>) -> Builder {
    among(ids).with("projection", Builder::new().with("_id", 1).finish())
}
