//! A collection's `validator`, with its level and its action.

use std::borrow::Cow;

use dynaport_dynamo::Host;
use dynaport_mql::raw::{Builder, Doc, DocBuf};
use dynaport_mql::{Code, Collation, Error, Matcher, Namespace, Scope, options};

use crate::Result;
use crate::exec::plain_scope;

const NOW: &[u8] = b"$$NOW";

pub(crate) struct Validator {
    matcher: Matcher,
    /// Kept if it mentions `$$NOW`. A matcher holds the time at which it was parsed, so each check parses it again.
    timed: Option<(DocBuf, Collation)>,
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
        let collation = Collation::in_options(options)?;
        let reads_time = filter.as_bytes().windows(NOW.len()).any(|bytes| bytes == NOW);
        Ok(Some(Self {
            matcher: parse(filter, &collation, Scope::default())?,
            timed: reads_time.then(|| (filter.into(), collation)),
            spares_invalid: level == Some("moderate"),
            only_warns: options::text(options, "validationAction")? == Some("warn"),
        }))
    }

    pub fn check(
        &self,
        namespace: &Namespace,
        before: Option<Doc<'_>>,
        after: Doc<'_>,
        host: &Host,
    ) -> Result<()> {
        let matcher = match &self.timed {
            Some((filter, collation)) => Cow::Owned(parse(filter.as_doc(), collation, plain_scope(host))?),
            None => Cow::Borrowed(&self.matcher),
        };
        // As in MongoDB, a document on which an `$expr` fails is invalid.
        let is_valid = |document| match matcher.matches(document) {
            Err(error) if error.is_interruption() => Err(error),
            outcome => Ok(outcome.unwrap_or(false)),
        };
        if is_valid(after)? || (self.spares_invalid && !before.map_or(Ok(true), is_valid)?) {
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

fn parse(filter: Doc<'_>, collation: &Collation, scope: Scope) -> Result<Matcher> {
    Matcher::parse(filter, &Scope { collation: collation.clone(), ..scope })
}
