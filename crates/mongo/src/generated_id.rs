//! An `_id` for a document that has none.
//!
//! It is a hash, so that a resumed copy and a later verification arrive at the same one. These `_id`s end up
//! in users' tables: changing the recipe would make every such document look different.

use bytes::Bytes;
use dynaport_mql::Namespace;
use dynaport_mql::raw::{Doc, Kind};
use xxhash_rust::xxh3::Xxh3Default;

use crate::builder::DocumentBuilder;
use crate::position::starts_with_id;

/// `origin` tells identical documents of one collection apart. A malformed document is left as it is, for
/// the caller to reject.
#[inline]
pub fn ensure_id(document: Bytes, namespace: &Namespace, origin: &[u8]) -> Bytes {
    let lacks_id =
        !starts_with_id(&document) && Doc::parse(&document).is_ok_and(|doc| doc.get("_id").is_none());
    if lacks_id { prepend_id(&document, namespace, origin) } else { document }
}

fn prepend_id(document: &[u8], namespace: &Namespace, origin: &[u8]) -> Bytes {
    let mut hash = Xxh3Default::new();
    for part in
        [namespace.database.as_bytes(), b".", namespace.collection.as_bytes(), b"\0", origin, document]
    {
        hash.update(part);
    }
    let mut identified = DocumentBuilder::new();
    identified.field(b"_id", Kind::ObjectId, &hash.digest128().to_be_bytes()[..12]);
    identified.fields_of(document);
    identified.finish().into()
}
