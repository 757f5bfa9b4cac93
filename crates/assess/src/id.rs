//! A document's `_id`, for messages and reports.

use dynaport_mql::json;
use dynaport_mql::raw::{Doc, Value};

/// Enough to recognise an `_id` by, without letting one flood a message.
const ID_CHARACTERS: usize = 2000;

/// A document's `_id` as Extended JSON, if it can be read.
pub fn id_text(bson: &[u8]) -> Option<String> {
    Doc::parse(bson).ok()?.get("_id").map(value_text)
}

pub fn value_text(id: Value<'_>) -> String {
    let mut text = json::to_text(id);
    if let Some((end, _)) = text.char_indices().nth(ID_CHARACTERS) {
        text.replace_range(end.., "…");
    }
    text
}
