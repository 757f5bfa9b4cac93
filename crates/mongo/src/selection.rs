//! Which collections the user asked for.

use std::collections::BTreeSet;

use dynaport_mql::Namespace;
use wildmatch::WildMatch;

/// Globs over `db.collection`, with `*` and `?`. No globs at all select everything.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    globs: Vec<WildMatch>,
    only: Option<BTreeSet<Namespace>>,
}

impl Selection {
    pub fn new(globs: &[String]) -> Self {
        Self { globs: globs.iter().map(|glob| WildMatch::new(glob)).collect(), only: None }
    }

    /// Exactly these, whatever characters their names hold.
    pub fn of(namespaces: impl IntoIterator<Item = Namespace>) -> Self {
        Self { globs: Vec::new(), only: Some(namespaces.into_iter().collect()) }
    }

    pub fn globs(&self) -> Vec<String> {
        self.globs.iter().map(WildMatch::pattern).collect()
    }

    pub fn includes(&self, namespace: &Namespace) -> bool {
        let name = namespace.to_string();
        (self.globs.is_empty() || self.globs.iter().any(|glob| glob.matches(&name)))
            && self.only.as_ref().is_none_or(|only| only.contains(namespace))
    }

    /// A glob that matches none of the namespaces, which is most likely a typing mistake.
    pub(crate) fn unmatched(&self, namespaces: &[String]) -> Option<String> {
        let unmatched = |glob: &&WildMatch| !namespaces.iter().any(|name| glob.matches(name));
        self.globs.iter().find(unmatched).map(WildMatch::pattern)
    }
}
