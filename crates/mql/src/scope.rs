//! What a command's filters and expressions are evaluated in.

use crate::Collation;
use crate::raw::OwnedValue;

/// Everything but the document that an answer may depend on. Time and chance are passed in.
#[derive(Clone, Debug, Default)]
pub struct Scope {
    pub collation: Collation,
    /// From `let`. Of two with one name, the later counts.
    pub variables: Vec<(String, OwnedValue)>,
    /// `$$NOW` and `$currentDate`, in milliseconds since 1970.
    pub now: i64,
    /// For `$sample` and `$rand`.
    pub seed: u64,
}
