//! Queries of the workload that the gateway would refuse, as `plan.toml` and the catalog keep them.

use std::fmt;

use dynaport_mql::Namespace;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::workload::RefusedQuery;

/// It stops a cut-over until it is removed from the plan, or accepted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Blocker {
    /// Such as `aggregate-3f9a1c`. The same query gets the same name in every plan.
    pub name: String,
    pub namespace: Namespace,
    pub reason: String,
    /// Whether the user has agreed that the query will fail after the move.
    #[serde(default)]
    pub accepted: bool,
}

impl Blocker {
    pub(crate) fn new(
        namespace: &Namespace,
        RefusedQuery { command, text, obstacle, .. }: &RefusedQuery,
    ) -> Self {
        let reason = format!("`{text}` cannot be served: {obstacle}");
        let digest = Sha256::digest(format!("{namespace}: {reason}"));
        let name = format!("{command}-{}", hex::encode(&digest[..3]));
        Self { name, namespace: namespace.clone(), reason, accepted: false }
    }

    /// Adds those that are not listed yet. One that is listed stays as it is, accepted or not.
    pub fn merge(listed: &mut Vec<Self>, found: impl IntoIterator<Item = Self>) {
        for blocker in found {
            if !listed.iter().any(|other| other.name == blocker.name && other.namespace == blocker.namespace)
            {
                listed.push(blocker);
            }
        }
    }
}

impl fmt::Display for Blocker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.namespace, self.reason)
    }
}
