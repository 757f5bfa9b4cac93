//! The filter of a partial index.

use crate::options::Unsupported;
use crate::raw::Doc;
use crate::{Collation, Condition, Filter, Scope, Test, work};

/// A filter that the router understands in full, and that cannot fail on any document. Other
/// operators are refused by name, never skipped.
#[derive(Clone, Debug)]
pub struct PartialFilter(Filter);

impl PartialFilter {
    pub fn parse(filter: Doc<'_>, collation: &Collation) -> Result<Self, Unsupported> {
        let scope = Scope { collation: collation.clone(), ..Scope::default() };
        let parsed = work::uninterrupted(|| Filter::parse(filter, &scope));
        // If the matcher refuses the filter, this still finds the operator to name.
        let condition =
            parsed.as_ref().map_or_else(|_| Condition::parse(filter), |parsed| parsed.condition().clone());
        let unknown = condition.leaves().into_iter().find_map(|leaf| match leaf {
            Condition::Other(operator) | Condition::Field(_, Test::Other(operator)) => {
                Some(format!("this use of `{operator}`"))
            }
            Condition::Field(_, Test::Regex { .. }) => Some("a regular expression".into()),
            _ => None,
        });
        match unknown {
            Some(what) => Err(Unsupported(format!("{what} is not supported in a filter"))),
            None => parsed.map(Self).map_err(|error| Unsupported(error.message)),
        }
    }

    pub fn condition(&self) -> &Condition {
        self.0.condition()
    }

    pub fn matches(&self, doc: Doc<'_>) -> bool {
        // The answer decides which index entries are written, so a time limit must not change it.
        work::uninterrupted(|| self.0.matches(doc)) == Ok(true)
    }
}

impl PartialEq for PartialFilter {
    fn eq(&self, other: &Self) -> bool {
        self.condition() == other.condition()
    }
}
