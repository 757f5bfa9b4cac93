//! A collection's `validator`, with its level and its action.

use dynaport_mql::raw::{Builder, Doc};
use dynaport_mql::{Code, Collation, Error, Matcher, Namespace, Scope, options};

use crate::Result;

pub(crate) struct Validator {
    matcher: Matcher,
    /// Level `moderate`: a document that fails already may be changed in any way.
    spares_invalid: bool,
    only_warns: bool,
}

impl Validator {
    /// `None` if every document passes.
    pub fn in_options(options: Doc<'_>) -> Result<Option<Self>> {
        let level = options::text(options, "validationLevel")?;
        let filter = options::document(options, "validator")?;
        let Some(filter) = filter.filter(|filter| !filter.is_empty() && level != Some("off")) else {
            return Ok(None);
        };
        let scope = Scope { collation: Collation::in_options(options)?, ..Scope::default() };
        Ok(Some(Self {
            matcher: Matcher::parse(filter, &scope)?,
            spares_invalid: level == Some("moderate"),
            only_warns: options::text(options, "validationAction")? == Some("warn"),
        }))
    }

    pub fn check(&self, namespace: &Namespace, before: Option<Doc<'_>>, after: Doc<'_>) -> Result<()> {
        // As in MongoDB, a document on which an `$expr` fails is invalid.
        let is_valid = |document| self.matcher.matches(document).unwrap_or(false);
        if is_valid(after) || (self.spares_invalid && before.is_some_and(|before| !is_valid(before))) {
            return Ok(());
        }
        if self.only_warns {
            tracing::warn!("{namespace}: a document that fails validation was written");
            return Ok(());
        }
        let mut info = Builder::new();
        after.get("_id").into_iter().for_each(|id| info.push("failingDocumentId", id));
        let reason = Builder::new().with("reason", "the document does not match the collection's validator");
        let info = info.with("details", reason.finish());
        let details = Some(Builder::new().with("errInfo", info.finish()).finish());
        Err(Error { details, ..Error::new(Code::DocumentValidationFailure, "Document failed validation") })
    }
}
