//! Writes one buffered document.
//!
//! It is inserted on the condition that its key is free. BatchWriteItem takes no condition, so with it a resend
//! after a crash would undo whatever the application had since done to the document.

use dynaport_layout::key::Part;
use dynaport_mql::raw::{Builder, Value};
use dynaport_store::{Activity, Code, Collection, Doc, DocBuf, Query};

use super::receipts::Receipts;
use crate::backlog::Delivery;
use crate::{Error, Result};

/// Errors caused by the document itself. Any other may be transient, and is retried.
const PERMANENT_ERRORS: [Code; 10] = [
    Code::BadValue,
    Code::BSONObjectTooLarge,
    Code::CannotIndexParallelArrays,
    Code::DocumentValidationFailure,
    Code::DollarPrefixedFieldName,
    Code::InvalidBSON,
    Code::InvalidIdField,
    Code::NotSingleValueField,
    Code::Overflow,
    Code::TransactionTooLarge,
];

pub(super) enum WriteOutcome {
    Written,
    /// The very same document is there already, or was written by an earlier attempt.
    Repeated,
    Dead(String),
}

pub(super) async fn write(
    collection: &Collection,
    receipts: Option<&Receipts>,
    delivery: &Delivery,
) -> Result<WriteOutcome> {
    let member = &delivery.member[..];
    let document = match Doc::parse(member) {
        Ok(document) if document.get("_id").is_some() => document,
        Ok(_) => {
            return Ok(WriteOutcome::Dead(
                "it has no `_id`, so a second sending could not be noticed".into(),
            ));
        }
        Err(cause) => return Ok(WriteOutcome::Dead(format!("it is not BSON: {cause}"))),
    };
    let insert = async {
        // Otherwise the metrics would name the write after its receipt, which comes first.
        Activity::describe(|| format!("insert on {}", collection.namespace()));
        match receipts {
            Some(receipts) => receipts.insert_once(collection, document, delivery).await,
            None => Ok(collection.insert_one(document).await.map(|_| WriteOutcome::Written)?),
        }
    };
    match Activity::new("insert").carry_out(Box::pin(insert)).await {
        Err(Error::Store(error)) if error.code == Code::DuplicateKey => {
            Ok(match holder(collection, document).await? {
                Some(holder) if holder.as_bytes() == member => WriteOutcome::Repeated,
                _ => WriteOutcome::Dead(error.message),
            })
        }
        Err(Error::Store(error)) if PERMANENT_ERRORS.contains(&error.code) => {
            Ok(WriteOutcome::Dead(error.message))
        }
        outcome => outcome,
    }
}

/// The document that is stored under this one's key. It goes by the key's fields: `_id` may have no index.
async fn holder(collection: &Collection, document: Doc<'_>) -> Result<Option<DocBuf>> {
    let Some(table) = collection.table().await? else { return Ok(None) };
    let mut filter = Builder::new();
    for path in table.key().parts().flat_map(Part::inputs) {
        let mut equal = Builder::new();
        equal.push("$eq", path.single(document).ok().flatten().unwrap_or(Value::NULL));
        filter = filter.with(path.to_string(), equal.finish());
    }
    Ok(collection.find_one(Query::matching(filter.finish())).await?)
}
