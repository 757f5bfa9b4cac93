//! From items that DynamoDB's TTL has deleted to the entries and parts that they had.

use dynaport_dynamo::Action;
use dynaport_layout::index::checked;
use dynaport_layout::side::Overflow;
use dynaport_layout::{Item, ItemKey};

use super::Scrubber;
use crate::maintain::build::MaintenanceError;
use crate::write::remove_entries;

impl Scrubber<'_> {
    /// `deleted` are the items as they last were. It does no harm to be given one twice, or late.
    pub async fn clear_after(&self, deleted: &[Item]) -> Result<(), MaintenanceError> {
        let (dynamo, tables) = (&self.catalog_cache.dynamo, &self.meta.tables);
        let keys = Vec::from_iter(deleted.iter().filter_map(ItemKey::of));
        let present = dynamo.get_all(&tables.main, &keys).await?;

        let (mut removals, mut doubtful, mut parts) = (Vec::new(), Vec::new(), Vec::new());
        for item in deleted {
            let found = self.examine(item).await?;
            let mut deletion = found.revision.clone();
            deletion.version += 1;
            for entry in found.wanted.iter().flat_map(|wanted| wanted.entries.iter()) {
                let is_checked = self.meta.write.index(&entry.index).is_some_and(|index| index.is_checked);
                if is_checked && !present.contains_key(&found.key) {
                    // As a gateway's own delete ends, at half the price of the scrubber's transaction.
                    let condition = checked::may_remove(entry, &deletion);
                    removals.push(Action::delete(&tables.side, entry.key.clone(), condition));
                } else {
                    doubtful.push((entry.key.clone(), found.key.clone()));
                }
            }
            if let Ok(Some(overflow)) = Overflow::of(item) {
                parts.extend(overflow.keys().map(|part| (part, found.key.clone())));
            }
        }
        self.catalog_cache.write_in_phase(self.meta, remove_entries(dynamo, &removals)).await?;
        self.scrub_entries(doubtful).await?;
        // Last, because a large document's entries are worked out from them.
        for (part, owner) in parts {
            self.scrub_part(part, &owner).await?;
        }
        Ok(())
    }
}
