//! How large items and entries are under one design.

use dynaport_layout::key::Part;
use dynaport_layout::plan::Storage;
use dynaport_layout::{Index, Key, Table};
use dynaport_mql::Path;
use dynaport_query::capacity::Sizes;

use super::Statistics;

/// For a field of which nothing is known.
const NOMINAL_FIELD_BYTES: f64 = 24.0;

/// The names of an entry's four attributes.
const ENTRY_NAME_BYTES: f64 = 24.0;

/// DynamoDB bills this much more for each item and each index entry that it stores.
const STORAGE_OVERHEAD: f64 = 100.0;

pub(crate) struct ItemSizes<'a> {
    stats: &'a Statistics<'a>,
    table_key_bytes: f64,
    /// What the design's keys add to an item under the default key.
    extra_bytes: f64,
}

impl<'a> ItemSizes<'a> {
    pub fn new(stats: &'a Statistics<'a>, table: &Table) -> Self {
        let table_key_bytes = key_bytes(stats, table.key());
        let native = table.indexes().iter().filter(|index| index.native.is_some());
        let native_key_bytes: f64 = native
            .map(|index| {
                stats.entries(index) * (key_bytes(stats, &index.key) + index.name.len() as f64 + 4.0)
            })
            .sum();
        // A size that the user gave is that of the finished item.
        let is_given = stats.hints().item_bytes.is_some();
        let extra_bytes =
            if is_given { 0.0 } else { table_key_bytes - field_bytes(stats, &Path::id()) + native_key_bytes };
        Self { stats, table_key_bytes, extra_bytes }
    }

    /// What the table, or one of its indexes, is billed for storing.
    pub fn stored_bytes(&self, index: Option<&Index>) -> f64 {
        self.stats.documents
            * match index {
                None => self.item_bytes() + STORAGE_OVERHEAD,
                Some(index) if matches!(index.storage, Storage::Key | Storage::None) => 0.0,
                Some(index) => self.entries(index) * (self.entry_bytes(index) + STORAGE_OVERHEAD),
            }
    }

    fn mean(&self, of: impl Fn(f64) -> f64) -> f64 {
        let sizes = &self.stats.item_sizes;
        sizes.iter().map(|size| of((size + self.extra_bytes).max(1.0))).sum::<f64>() / sizes.len() as f64
    }
}

impl Sizes for ItemSizes<'_> {
    fn item_bytes(&self) -> f64 {
        self.mean(|size| size)
    }

    fn item_units(&self, unit_bytes: f64) -> f64 {
        self.mean(|size| (size / unit_bytes).ceil())
    }

    fn entry_bytes(&self, index: &Index) -> f64 {
        let keys = key_bytes(self.stats, &index.key)
            + self.table_key_bytes
            + index.name.len() as f64
            + ENTRY_NAME_BYTES;
        match index.native.as_ref().map(|native| &native.projection) {
            None => {
                let is_held = |name: &[u8]| index.carried.as_ref().is_some_and(|carried| carried.holds(name));
                let held = self
                    .stats
                    .field_shares
                    .iter()
                    .filter(|(name, _)| is_held(name))
                    .fold(0.0, |sum, (_, share)| sum + share);
                let is_unknown = index.carried.is_some() && self.stats.field_shares.is_empty();
                keys + self.item_bytes() * if is_unknown { 1.0 } else { held }
            }
            Some(None) => self.item_bytes(),
            Some(Some(names)) => {
                let carried = names.iter().map(|name| {
                    name.len() as f64 + Path::parse(name).map_or(0.0, |path| field_bytes(self.stats, &path))
                });
                self.item_bytes().min(keys + carried.sum::<f64>())
            }
        }
    }

    fn counts(&self, counter: &dynaport_layout::Counter) -> f64 {
        let group = self.stats.group(&crate::profile::FieldGroup::of_fields(&counter.fields));
        group
            .filter(|_| !counter.fields.is_empty())
            .map_or(1.0, |group| group.entries / self.stats.profile.documents.max(1.0))
    }

    fn entries(&self, index: &Index) -> f64 {
        self.stats.entries(index)
    }
}

fn key_bytes(stats: &Statistics<'_>, key: &Key) -> f64 {
    let part_bytes = |part: &Part| match part {
        Part::Shard { .. } => 2.0,
        Part::Bucket { .. } => 12.0,
        Part::Insertion { .. } => 26.0,
        field => field_bytes(stats, &field.inputs()[0]) * if field.is_descending() { 2.0 } else { 1.0 },
    };
    key.parts().map(|part| part_bytes(part) + 1.0).sum()
}

fn field_bytes(stats: &Statistics<'_>, path: &Path) -> f64 {
    stats
        .field(path)
        .map(|field| field.mean_key_bytes())
        .filter(|&bytes| bytes > 0.0)
        .unwrap_or(NOMINAL_FIELD_BYTES)
}
