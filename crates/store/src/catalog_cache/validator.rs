//! A collection's `validator`, with its level and its action.

use std::borrow::Cow;

use dynaport_dynamo::Host;
use dynaport_mql::raw::{Builder, Doc, DocBuf};
use dynaport_mql::{Code, Collation, Error, Matcher, Namespace, Scope, options};

use crate::Result;
use crate::exec::plain_scope;

const TIMES: [&[u8]; 2] = [b"$$NOW", b"$$CLUSTER_TIME"];

pub(crate) struct Validator {
    matcher: Matcher,
    filter: DocBuf,
    collation: Collation,
    /// Whether it mentions `$$NOW`. A matcher holds the time at which it was parsed, so each check then parses it again.
    reads_time: bool,
    /// Set for a time series, which has no other validator.
    time_field: Option<String>,
    /// Level `moderate`: a document that fails already may be changed in any way.
    spares_invalid: bool,
    only_warns: bool,
}

impl Validator {
    /// `None` if every document passes.
    pub fn in_options(options: Doc<'_>) -> Result<Option<Self>> {
        let level = options::text(options, "validationLevel")?;
        let filter =
            options::document(options, "validator")?.filter(|_| level != Some("off")).unwrap_or(Doc::EMPTY);
        let time_field =
            options::text(options::document(options, "timeseries")?.unwrap_or(Doc::EMPTY), "timeField")?;
        if filter.is_empty() && time_field.is_none() {
            return Ok(None);
        }
        let collation = Collation::in_options(options)?;
        let reads_time =
            TIMES.iter().any(|name| filter.as_bytes().windows(name.len()).any(|bytes| bytes == *name));
        Ok(Some(Self {
            matcher: parse(filter, &collation, Scope::default())?,
            filter: filter.into(),
            collation,
            reads_time,
            time_field: time_field.map(String::from),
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
        if let Some(name) = self
            .time_field
            .as_ref()
            .filter(|name| after.get(name).is_none_or(|time| time.kind() != dynaport_mql::raw::Kind::Date))
        {
            return Err(Error::new(
                Code::BadValue,
                format!("'{name}' must be present and contain a valid BSON UTC datetime value"),
            ));
        }
        let matcher = match self.reads_time {
            true => Cow::Owned(parse(self.filter.as_doc(), &self.collation, plain_scope(host))?),
            false => Cow::Borrowed(&self.matcher),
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
        let scope = Scope { collation: self.collation.clone(), ..plain_scope(host) };
        let info = info.with(
            "details",
            dynaport_mql::explain_failure(self.filter.as_doc(), after, &scope).unwrap_or_default(),
        );
        let details = Some(Builder::new().with("errInfo", info.finish()).finish());
        Err(Error { details, ..Error::new(Code::DocumentValidationFailure, "Document failed validation") })
    }
}

fn parse(filter: Doc<'_>, collation: &Collation, scope: Scope) -> Result<Matcher> {
    Matcher::parse(filter, &Scope { collation: collation.clone(), forbids_javascript: true, ..scope })
}
