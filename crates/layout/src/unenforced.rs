//! What a plan declares, and dynaport cannot enforce.

use dynaport_mql::raw::Doc;
use dynaport_mql::{Unenforced, json};

use crate::plan::CollectionPlan;

impl CollectionPlan {
    /// Each with the name of its index, unless it is an option of the collection.
    pub fn unenforced(&self) -> Vec<(Option<&str>, Unenforced)> {
        let of_collection = self.options.iter().filter_map(|text| {
            // Compiling the plan reports invalid JSON.
            Doc::parse(&json::parse_document(text).ok()?).ok().map(Unenforced::of_collection)
        });
        let of_indexes = self
            .declared_indexes()
            .filter_map(|index| Some((Some(index.name.as_str()), Unenforced::of_index(&index.definition)?)));
        let has_lifetime = self.options.as_ref().is_some_and(|text| text.contains("expireAfterSeconds"));
        let lifetime = (has_lifetime && self.clone().with_implied_expiry() != *self)
            .then(|| Unenforced::new("expireAfterSeconds", "the plan lacks its index; plan again"));
        of_collection
            .flatten()
            .chain(lifetime)
            .map(|unenforced| (None, unenforced))
            .chain(of_indexes)
            .collect()
    }

    /// Why the collection must not be migrated as it is declared, if it must not.
    pub fn unenforced_blocker(&self) -> Option<String> {
        let (index, unenforced) = self.unenforced().into_iter().find(|(_, found)| !found.leaves_read_only)?;
        let owner = index.map_or("the collection".into(), |name| format!("index `{name}`"));
        Some(format!("{owner} has {unenforced}, which dynaport cannot enforce"))
    }
}
