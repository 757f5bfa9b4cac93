//! An index as MongoDB declares it: the document, its text and its meaning, each worked out once.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::IndexSpec;
use crate::options::{self, Unsupported};
use crate::raw::{Doc, DocBuf, Value};
use crate::{json, work};

/// What `createIndexes` takes for one index, without the name. Plans and the catalog hold it as Extended JSON.
///
/// It keeps options that dynaport does not act on, so that `listIndexes` and an export give them back. Two
/// definitions are equal if their documents are the same bytes. Clones share one copy.
#[derive(Clone)]
pub struct IndexDefinition(Arc<Parsed>);

struct Parsed {
    /// As it was written, so that a plan is printed the way that its author spelled it.
    text: String,
    document: DocBuf,
    spec: Result<IndexSpec, Unsupported>,
}

impl IndexDefinition {
    fn new(text: String, document: DocBuf) -> Self {
        // The outcome is kept, so it must not depend on one command's time limit.
        let spec = work::uninterrupted(|| IndexSpec::parse(document.as_doc()));
        Self(Arc::new(Parsed { text, document, spec }))
    }

    pub fn as_doc(&self) -> Doc<'_> {
        self.0.document.as_doc()
    }

    /// As Extended JSON.
    pub fn as_str(&self) -> &str {
        &self.0.text
    }

    /// What the index means, or why dynaport cannot build it.
    pub fn spec(&self) -> Result<&IndexSpec, &Unsupported> {
        self.0.spec.as_ref()
    }

    /// The part of [`spec`](Self::spec) that decides the index's keys, which is all of it but the lifetime. Two
    /// definitions that agree in this have the same entries.
    pub fn key_spec(&self) -> Option<IndexSpec> {
        Some(IndexSpec { expire_after_seconds: None, ..self.spec().ok()?.clone() })
    }

    /// The `key` document, such as `{a: 1, b: -1}`.
    pub fn key_pattern(&self) -> Doc<'_> {
        self.as_doc().get("key").and_then(Value::as_document).unwrap_or(Doc::EMPTY)
    }

    /// Whether it asks for uniqueness, even if it cannot be built.
    pub fn is_unique(&self) -> bool {
        options::flag(self.as_doc(), "unique")
    }

    /// A gateway builds an index with `prepareUnique` as a unique one. MongoDB takes only one of the two options.
    pub fn as_in_mongodb(&self) -> Self {
        let is_prepared = options::flag(self.as_doc(), "prepareUnique") && self.is_unique();
        if is_prepared { self.with_option("unique", None) } else { self.clone() }
    }

    pub fn is_hidden(&self) -> bool {
        options::flag(self.as_doc(), "hidden")
    }

    /// The definition with one option replaced, appended or, for `None`, removed.
    pub fn with_option(&self, name: &str, value: Option<Value<'_>>) -> Self {
        self.0.document.with_field(name, value).into()
    }
}

impl From<DocBuf> for IndexDefinition {
    fn from(document: DocBuf) -> Self {
        Self::new(json::to_text(document.as_doc().into()), document)
    }
}

impl FromStr for IndexDefinition {
    type Err = Unsupported;

    fn from_str(text: &str) -> Result<Self, Unsupported> {
        let invalid =
            |cause: &dyn fmt::Display| Unsupported(format!("`definition` is not valid JSON: {cause}"));
        let bson = json::parse_document(text).map_err(|cause| invalid(&cause))?;
        Ok(Self::new(text.into(), DocBuf::parse(bson).map_err(|cause| invalid(&cause))?))
    }
}

impl PartialEq for IndexDefinition {
    fn eq(&self, other: &Self) -> bool {
        self.0.document == other.0.document
    }
}

impl Eq for IndexDefinition {}

impl fmt::Debug for IndexDefinition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

impl Serialize for IndexDefinition {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

impl<'de> Deserialize<'de> for IndexDefinition {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}
