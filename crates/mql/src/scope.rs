//! What a command's filters and expressions are evaluated in.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};

use crate::raw::{Builder, Doc, DocBuf, OwnedValue};
use crate::{Collation, Error};
use std::collections::BTreeMap;

/// Everything besides the document that an answer may depend on, including the time and the random seed.
#[derive(Clone, Debug, Default)]
pub struct Scope {
    pub collation: Collation,
    /// From `let`. Of two with one name, the later counts.
    pub variables: Vec<(String, Variable)>,
    /// In milliseconds since 1970.
    pub now: i64,
    /// `$$NOW`, if the command began before this statement of it. `$currentDate` is always `now`.
    pub command_time: Option<i64>,
    /// MongoDB does not optimize an update's pipeline. Its operands are evaluated in the order in which they are
    /// written, and a constant that cannot be computed fails only when a document reaches it.
    pub is_unoptimized: bool,
    /// Whether an empty timestamp is stored as it is, as a restore needs, and not as the time.
    pub keeps_empty_timestamps: bool,
    /// Set by `serve --no-javascript`.
    pub forbids_javascript: bool,
    /// The hidden fields that the documents have, for `$meta`.
    pub metadata: crate::metadata::Metadata,
    /// For `$sample` and `$rand`.
    pub seed: u64,
    /// How many generators this scope and its clones have handed out.
    pub generators: Arc<AtomicU64>,
    /// Set once a `$rand` has been evaluated in this scope or a clone.
    pub is_nondeterministic: Arc<AtomicBool>,
    /// The bytes of the constants that live expressions of this scope and its clones have computed.
    pub constant_bytes: Arc<AtomicUsize>,
}

#[derive(Clone, Debug)]
pub enum Variable {
    Value(OwnedValue),
    /// Defined as a field that the document lacks.
    Missing,
    /// Declared by a `$lookup` whose pipeline is being checked before any document is at hand.
    Unknown,
}

impl Scope {
    /// With a command's `collation`, unless that is unset or empty, and then with its `let`.
    pub fn with_options(mut self, collation: Option<&DocBuf>, variables: Doc<'_>) -> Result<Self, Error> {
        if let Some(named) = collation.filter(|named| !named.as_doc().is_empty()) {
            self.collation =
                Collation::in_options(Builder::new().with("collation", named.clone()).finish().as_doc())?;
        }
        self.bind(variables)?;
        Ok(self)
    }

    /// A command's `let` that binds the same variables.
    pub fn to_let(&self) -> DocBuf {
        let latest = BTreeMap::from_iter(self.variables.iter().map(|(name, variable)| (name, variable)));
        let define = |all: Builder, (name, variable): (&String, &Variable)| match variable {
            Variable::Value(value) => all.with(name, Builder::new().with("$literal", value.clone()).finish()),
            Variable::Missing | Variable::Unknown => all.with(name, "$$REMOVE"),
        };
        latest.into_iter().fold(Builder::new(), define).finish()
    }

    /// A new random generator, independent of the earlier ones, so that two `$rand` give different numbers.
    pub(crate) fn rng(&self) -> fastrand::Rng {
        let number = self.generators.fetch_add(1, Ordering::Relaxed);
        fastrand::Rng::with_seed(self.seed ^ fastrand::Rng::with_seed(number).u64(..))
    }
}
