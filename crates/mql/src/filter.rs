//! The filter of a partial index.

use crate::options::Unsupported;
use crate::raw::Doc;
use crate::{Collation, Condition, Matcher, Scope, Test, work};

/// A filter that the router understands in full, and that cannot fail on any document. Other
/// operators are refused by name, never skipped.
#[derive(Clone, Debug)]
pub struct Filter {
    condition: Condition,
    matcher: Matcher,
}

impl Filter {
    pub fn parse(filter: Doc<'_>, collation: &Collation) -> Result<Self, Unsupported> {
        let condition = Condition::parse(filter);
        let unknown = condition.leaves().into_iter().find_map(|leaf| match leaf {
            Condition::Other(operator) | Condition::Field(_, Test::Other(operator)) => {
                Some(format!("this use of `{operator}`"))
            }
            Condition::Field(_, Test::Regex { .. }) => Some("a regular expression".into()),
            _ => None,
        });
        if let Some(what) = unknown {
            return Err(Unsupported(format!("{what} is not supported in a filter")));
        }
        let scope = Scope { collation: collation.clone(), ..Scope::default() };
        let matcher = work::uninterrupted(|| Matcher::parse(filter, &scope))
            .map_err(|error| Unsupported(error.message))?;
        Ok(Self { condition, matcher })
    }

    pub fn condition(&self) -> &Condition {
        &self.condition
    }

    pub fn matches(&self, doc: Doc<'_>) -> bool {
        // The answer decides which index entries are written.
        work::uninterrupted(|| self.matcher.matches(doc)) == Ok(true)
    }
}

impl PartialEq for Filter {
    fn eq(&self, other: &Self) -> bool {
        self.condition == other.condition
    }
}
