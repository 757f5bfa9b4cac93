//! The options of collections and indexes that change MongoDB's answers, and that dynaport cannot enforce.
//!
//! This is the one list of them. `create` and `createIndexes` refuse them, `plan`, `copy` and `follow` report
//! them, and a gateway refuses writes to a collection that has one all the same.

use std::fmt;

use crate::raw::Doc;
use crate::{Collation, Error, IndexDefinition, Matcher, Scope, options};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unenforced {
    pub option: &'static str,
    /// Whether refusing all writes keeps the answers right. Such a collection can be migrated as read-only.
    pub leaves_read_only: bool,
    reason: String,
}

impl Unenforced {
    pub fn of_collection(given: Doc<'_>) -> Vec<Self> {
        let encrypted = Self {
            leaves_read_only: true,
            ..Self::new("encryptedFields", "the gateway keeps no encrypted indexes")
        };
        let mut all = Vec::from_iter(options::flag(given, encrypted.option).then_some(encrypted));
        if let Ok(Some(validator)) = options::document(given, "validator")
            && options::text(given, "validationLevel") != Ok(Some("off"))
        {
            let scope =
                Scope { collation: Collation::in_options(given).unwrap_or_default(), ..Scope::default() };
            all.extend(Matcher::parse(validator, &scope).err().map(|cause| Self::new("validator", cause)));
        }
        all
    }

    /// An index that is neither unique nor expiring changes no answer, even if it cannot be built.
    pub fn of_index(definition: &IndexDefinition) -> Option<Self> {
        if options::flag(definition.as_doc(), "prepareUnique") && !definition.is_unique() {
            return Some(Self::new(
                "prepareUnique",
                "the index may still hold duplicates; make it unique first",
            ));
        }
        let cause = definition.spec().err()?;
        if definition.is_unique() {
            return Some(Self::new("unique", cause));
        }
        // MongoDB never expires through a compound index.
        let expires = definition.key_pattern().fields().count() == 1
            && definition.as_doc().get("expireAfterSeconds").is_some();
        expires.then(|| Self::new("expireAfterSeconds", cause))
    }

    pub fn new(option: &'static str, reason: impl fmt::Display) -> Self {
        Self { option, leaves_read_only: false, reason: reason.to_string() }
    }
}

impl fmt::Display for Unenforced {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the option `{}` ({})", self.option, self.reason)
    }
}

impl From<Unenforced> for Error {
    fn from(unenforced: Unenforced) -> Self {
        Self::not_implemented(unenforced)
    }
}
