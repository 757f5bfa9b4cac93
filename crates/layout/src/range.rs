//! The keys that one Query reads.

use crate::ItemKey;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct KeyRange {
    pub partition: String,
    pub sort: SortRange,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SortRange {
    All,
    BeginsWith(String),
    /// Both ends included.
    Between(String, String),
}

impl KeyRange {
    pub fn contains(&self, key: &ItemKey) -> bool {
        let sort = key.sort.as_deref().unwrap_or_default();
        key.partition == self.partition
            && match &self.sort {
                SortRange::All => true,
                SortRange::BeginsWith(prefix) => sort.starts_with(prefix),
                SortRange::Between(low, high) => (low.as_str()..=high.as_str()).contains(&sort),
            }
    }
}
