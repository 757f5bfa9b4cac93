//! What a plan declares, and dynaport cannot enforce.

use dynaport_mql::raw::Doc;
use dynaport_mql::{Unenforced, json};

use crate::plan::CollectionPlan;

impl CollectionPlan {
    /// Each with the name of its index, unless it is an option of the collection.
    pub fn unenforced(&self) -> Vec<(Option<&str>, Unenforced)> {
        let of_collection = self.options.iter().filter_map(|text| judge(text, Unenforced::of_collection));
        let of_indexes = self.indexes.iter().filter(|index| !index.proposed).filter_map(|index| {
            Some((Some(index.name.as_str()), judge(&index.definition, Unenforced::of_index)??))
        });
        of_collection.flatten().map(|unenforced| (None, unenforced)).chain(of_indexes).collect()
    }

    /// Why the collection must not be migrated as it is declared, if it must not.
    pub fn unenforced_blocker(&self) -> Option<String> {
        let (index, unenforced) = self.unenforced().into_iter().find(|(_, found)| !found.leaves_read_only)?;
        let owner = index.map_or("the collection".into(), |name| format!("index `{name}`"));
        Some(format!("{owner} has {unenforced}, which dynaport cannot enforce"))
    }
}

/// `None` for invalid JSON, which compiling the plan reports.
fn judge<T>(text: &str, read: impl Fn(Doc<'_>) -> T) -> Option<T> {
    Doc::parse(&json::parse_document(text).ok()?).ok().map(read)
}
