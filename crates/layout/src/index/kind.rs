//! What differs between the kinds of index. Encoding, writing, backfill, scrubbing and verification are shared.

use dynaport_mql::raw::{Doc, OwnedValue, Value};
use dynaport_mql::{Code, ComputedIndex, Error, IndexSpec, IndexType};

use super::Index;
use crate::Unstorable;

/// Takes one key of a document: a value for each field of the index.
pub type KeyVisitor<'v> = dyn FnMut(&[Value<'_>]) -> Result<(), Unstorable> + 'v;

/// One kind of index.
pub trait IndexKind {
    /// Gives MongoDB's error for a document that it would not put into such an index.
    ///
    /// Only writes and index builds ask. A document that is already stored must keep its keys even if this
    /// refuses it, or its entries could never be removed.
    fn validate(&self, spec: &IndexSpec, doc: Doc<'_>) -> Result<(), Error>;

    /// Visits each of the document's keys. They may repeat, and their values need not occur in the document.
    /// The same document must give the same keys in every release, since its old entries are found that way.
    fn for_each_key(&self, index: &Index, doc: Doc<'_>, visit: &mut KeyVisitor<'_>)
    -> Result<(), Unstorable>;
}

pub(super) fn of(spec: &IndexSpec) -> &dyn IndexKind {
    match &spec.kind {
        IndexType::Computed(index) => index,
        IndexType::Ordinary => &Ordinary,
        IndexType::Hashed => &Hashed,
    }
}

/// The values of fields, with one key for each element of an array.
struct Ordinary;

impl IndexKind for Ordinary {
    fn validate(&self, spec: &IndexSpec, doc: Doc<'_>) -> Result<(), Error> {
        spec.check_positions(doc)
    }

    fn for_each_key(
        &self,
        index: &Index,
        doc: Doc<'_>,
        visit: &mut KeyVisitor<'_>,
    ) -> Result<(), Unstorable> {
        let keys = index.spec.keys(doc);
        let keys =
            keys.map_err(|cause| Unstorable::ParallelArrays { index: index.name.to_string(), cause })?;
        keys.iter().try_for_each(|values| visit(values))
    }
}

/// Stored by value like an ordinary index, because DynamoDB hashes partition keys by itself.
struct Hashed;

impl IndexKind for Hashed {
    /// MongoDB refuses an array on the path of any field, hashed or not.
    fn validate(&self, spec: &IndexSpec, doc: Doc<'_>) -> Result<(), Error> {
        match spec.fields.iter().find(|field| field.path.single(doc).is_err()) {
            Some(field) if spec.admits(doc) => {
                let message =
                    format!("a hashed index cannot hold arrays, and `{}` is or lies in one", field.path);
                Err(Error::new(Code(16766), message))
            }
            _ => Ok(()),
        }
    }

    fn for_each_key(
        &self,
        index: &Index,
        doc: Doc<'_>,
        visit: &mut KeyVisitor<'_>,
    ) -> Result<(), Unstorable> {
        Ordinary.for_each_key(index, doc, visit)
    }
}

impl IndexKind for ComputedIndex {
    fn validate(&self, spec: &IndexSpec, doc: Doc<'_>) -> Result<(), Error> {
        if spec.admits(doc) { self.validate(doc) } else { Ok(()) }
    }

    fn for_each_key(
        &self,
        index: &Index,
        doc: Doc<'_>,
        visit: &mut KeyVisitor<'_>,
    ) -> Result<(), Unstorable> {
        let keys = if index.spec.admits(doc) { self.keys(doc) } else { Vec::new() };
        keys.iter().try_for_each(|key| visit(&Vec::from_iter(key.iter().map(OwnedValue::as_value))))
    }
}
