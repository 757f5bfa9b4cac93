//! Which collections the user asked for.

use dynaport_mql::Namespace;
use wildmatch::WildMatch;

/// Globs over `db.collection`, with `*` and `?`. No globs at all select everything.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    globs: Vec<WildMatch>,
}

impl Selection {
    pub fn new(globs: &[String]) -> Self {
        Self { globs: globs.iter().map(|glob| WildMatch::new(glob)).collect() }
    }

    pub fn includes(&self, namespace: &Namespace) -> bool {
        let name = namespace.to_string();
        self.globs.is_empty() || self.globs.iter().any(|glob| glob.matches(&name))
    }

    /// A glob that matches none of the namespaces, which is most likely a typing mistake.
    pub(crate) fn unmatched(&self, namespaces: &[String]) -> Option<String> {
        let unmatched = |glob: &&WildMatch| !namespaces.iter().any(|name| glob.matches(name));
        self.globs.iter().find(unmatched).map(WildMatch::pattern)
    }
}
