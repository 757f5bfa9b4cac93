//! An `_id` for a document that has none.
//!
//! It is a hash, so that a resumed copy and a later verification arrive at the same one. These `_id`s end up
//! in users' tables: changing the recipe would make every such document look different.

use bytes::Bytes;
use dynaport_mql::Namespace;
use dynaport_mql::raw::{Builder, Doc, OwnedValue};
use xxhash_rust::xxh3::Xxh3Default;

use crate::position::starts_with_id;

/// `origin` tells identical documents of one collection apart. A malformed document is left as it is, for
/// the caller to reject.
#[inline]
pub fn ensure_id(document: Bytes, namespace: &Namespace, origin: &[u8]) -> Bytes {
    if !starts_with_id(&document)
        && let Ok(doc) = Doc::parse(&document)
        && doc.get("_id").is_none()
    {
        return prepend_id(doc, namespace, origin);
    }
    document
}

fn prepend_id(doc: Doc<'_>, namespace: &Namespace, origin: &[u8]) -> Bytes {
    let mut hash = Xxh3Default::new();
    for part in
        [namespace.database.as_bytes(), b".", namespace.collection.as_bytes(), b"\0", origin, doc.as_bytes()]
    {
        hash.update(part);
    }
    let [id @ .., _, _, _, _] = hash.digest128().to_be_bytes();
    let mut identified = Builder::new().with("_id", OwnedValue::object_id(id));
    identified.extend(doc);
    identified.finish().into_bytes().into()
}
