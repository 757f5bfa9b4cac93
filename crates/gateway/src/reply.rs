//! The parts that replies share: errors, counts and lists.

use dynaport_mql::Error;
use dynaport_mql::raw::{Builder, DocBuf, MAX_DOCUMENT_BYTES, OwnedValue};

/// A message may quote a value, and a value may be as large as a reply.
const MAX_ERROR_CHARACTERS: usize = 8 * 1024;

/// The reply to a command that failed.
pub fn error_reply(error: &Error) -> Builder {
    describe(Builder::new().with("ok", 0.0), error).with("codeName", &*error.code.name())
}

/// Adds what a failed command and a failed statement both say.
pub fn describe(fields: Builder, error: &Error) -> Builder {
    let message = format!("{:.MAX_ERROR_CHARACTERS$}", crate::flags::name_flags(&error.message));
    let mut fields = fields.with("code", error.code.0).with("errmsg", &*message);
    if let Some(details) =
        error.details.as_ref().filter(|details| details.as_bytes().len() < MAX_DOCUMENT_BYTES / 2)
    {
        fields.extend(details.as_doc());
    }
    fields
}

/// Drivers run a command or a transaction again by an error's labels, not by its code.
pub fn with_labels(error: Error, labels: &[&str]) -> Error {
    let (mut details, labels) =
        (Builder::new(), Vec::from_iter(labels.iter().copied().map(OwnedValue::from)));
    details.push_array("errorLabels", labels.iter().map(OwnedValue::as_value));
    Error { details: Some(details.finish()), ..error }
}

/// The start of what a reply says about one statement.
pub fn at(name: &str, index: usize) -> Builder {
    Builder::new().with(name, index as i32)
}

pub fn array(entries: &[DocBuf]) -> OwnedValue {
    OwnedValue::array(entries.iter().map(|entry| entry.as_doc().into()))
}

/// Replies leave an empty list out.
pub fn with_list(mut reply: Builder, name: &str, entries: &[DocBuf]) -> Builder {
    if !entries.is_empty() {
        reply.push_array(name, entries.iter().map(|entry| entry.as_doc().into()));
    }
    reply
}

/// A count, in the narrowest type that holds it.
pub fn number(count: u64) -> OwnedValue {
    i32::try_from(count).map_or_else(|_| (count as i64).into(), OwnedValue::from)
}
