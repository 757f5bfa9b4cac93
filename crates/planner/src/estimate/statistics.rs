//! A collection's statistics: its profile at the planned scale, with the user's overrides.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};

use dynaport_layout::Index;
use dynaport_layout::capacity::WRITE_UNIT_BYTES;
use dynaport_layout::partition::PARTITION_WRITE_UNITS;
use dynaport_mql::Path;
use dynaport_mql::raw::Doc;

use super::Coverage;
use crate::profile::{FieldGroup, FieldProfile, GroupProfile, Profile};
use crate::workload::{Demand, Hints};

/// A field with fewer distinct values than this is assumed to gain no more as the data grows.
const FEW_VALUES: f64 = 100.0;

/// A key with this many times the mean share is an outlier, such as the one huge customer.
const OUTLIER_FACTOR: f64 = 10.0;

/// A field that is null or missing more often than this would put too much under one partition key.
const MAX_NULL_SHARE: f64 = 0.2;

const NULL_TEXT: &str = "!&null";

/// What an empty collection is taken to hold, so that its queries still tell designs apart.
const NOMINAL_DOCUMENTS: f64 = 10_000.0;
const NOMINAL_ITEM_BYTES: f64 = 1000.0;

/// A table's default quota is 40 partitions' worth of writes.
const MAX_LOAD_SHARDS: f64 = 64.0;

pub(crate) struct Statistics<'a> {
    pub profile: &'a Profile,
    pub demand: &'a Demand,
    /// Fields that a unique index of their own makes different in every document.
    unique_fields: Vec<Path>,
    /// At the planned scale.
    pub documents: f64,
    /// How many times the profiled data that is.
    pub growth: f64,
    /// Sizes of items under the default key, evenly drawn, with the right mean.
    pub item_sizes: Vec<f64>,
    /// The share of the sample's bytes that each top-level field takes.
    pub field_shares: BTreeMap<&'a [u8], f64>,
    /// Cached by each index's name and fields, since the search asks for them repeatedly.
    coverages: RefCell<HashMap<String, Coverage>>,
}

impl<'a> Statistics<'a> {
    pub fn new(profile: &'a Profile, demand: &'a Demand, unique_fields: Vec<Path>, scale: f64) -> Self {
        let profiled = if profile.documents > 0.0 { profile.documents } else { NOMINAL_DOCUMENTS };
        let documents = (demand.hints.documents.unwrap_or(profiled) * scale).max(1.0);
        let (item_sizes, coverages) = (item_sizes(profile, &demand.hints), RefCell::default());
        Self {
            profile,
            demand,
            unique_fields,
            documents,
            growth: documents / profiled,
            item_sizes,
            field_shares: field_shares(profile),
            coverages,
        }
    }

    pub fn hints(&self) -> &'a Hints {
        &self.demand.hints
    }

    /// Whether the size is made up, because there is no data.
    pub fn is_nominal(&self) -> bool {
        self.profile.documents == 0.0 && self.hints().documents.is_none()
    }

    pub fn field(&self, path: &Path) -> Option<&'a FieldProfile> {
        self.profile.fields.get(path)
    }

    pub fn group(&self, group: &FieldGroup) -> Option<&'a GroupProfile> {
        self.profile.groups.get(group).filter(|_| self.profile.documents > 0.0)
    }

    /// Over how many shards a rising key must spread for the load to end within an hour.
    pub fn shards_for_load(&self) -> u32 {
        let units = self.item_sizes.iter().map(|size| (size / WRITE_UNIT_BYTES).ceil()).sum::<f64>()
            / self.item_sizes.len() as f64;
        let shards = self.documents * units / 3600.0 / PARTITION_WRITE_UNITS;
        (shards.ceil().clamp(1.0, MAX_LOAD_SHARDS) as u32).next_power_of_two()
    }

    /// The most documents that were inserted together.
    pub fn largest_burst(&self) -> f64 {
        self.group(&FieldGroup::default()).map_or(0.0, |all| all.peak_burst)
    }

    /// Whether the field is known to hold one value. That is not known of a field that no document has.
    pub fn can_be_key(&self, path: &Path) -> bool {
        *path == Path::id()
            || self.field(path).is_some_and(|field| field.most_elements == 0 && field.null_share() < 1.0)
    }

    /// Whether nearly every document has a value there.
    pub fn is_usual(&self, path: &Path) -> bool {
        // A null `_id` is unique like any other, and `_id` must always be usable as the key.
        *path == Path::id() || self.field(path).is_none_or(|field| field.null_share() <= MAX_NULL_SHARE)
    }

    pub fn is_array(&self, path: &Path) -> bool {
        self.field(path).is_some_and(|field| field.most_elements > 0)
    }

    /// Whether more data brings new values of the field, rather than more documents for each value.
    pub fn is_growing(&self, path: &Path) -> bool {
        let is_listed = |fields: &[String]| !fields.is_empty() && fields.contains(&path.to_string());
        let has_many_values =
            || self.group(&FieldGroup::of_fields([path])).is_none_or(|group| group.distinct >= FEW_VALUES);
        is_listed(&self.hints().growing)
            || (!is_listed(&self.hints().fixed) && (self.unique_fields.contains(path) || has_many_values()))
    }

    /// The factor by which the group's keys multiply at the planned scale. Time buckets do not multiply.
    pub fn key_growth(&self, group: &FieldGroup) -> f64 {
        if self.growth != 1.0 && group.fields().any(|path| self.is_growing(path)) { self.growth } else { 1.0 }
    }

    /// The factor by which the keys that share the group's traffic multiply at the planned scale. A few documents
    /// with names for `_id`s are counters or settings: more users make those hotter, not more numerous.
    pub fn traffic_growth(&self, group: &FieldGroup) -> f64 {
        let is_handful =
            (1.0..FEW_VALUES).contains(&self.profile.documents) && !self.profile.has_only_object_ids();
        let is_overridden = self.hints().documents.is_some() || !self.hints().growing.is_empty();
        if is_handful && !is_overridden { 1.0 } else { self.key_growth(group).max(1.0) }
    }

    /// How many keys the group has at the planned scale.
    pub fn distinct(&self, group: &FieldGroup) -> f64 {
        let alone = |member: &(Path, _)| {
            let profile = self.group(&FieldGroup::new([member.clone()]));
            profile.map_or(FEW_VALUES, |profile| profile.distinct)
        };
        let profiled = match self.group(group) {
            Some(profile) => profile.distinct,
            None if group.fields().any(|path| self.unique_fields.contains(path)) => {
                self.documents / self.growth
            }
            // Fields that were not profiled together are taken to be independent.
            None => group.members().iter().map(alone).product::<f64>().min(self.documents / self.growth),
        };
        (profiled * self.key_growth(group)).max(1.0)
    }

    /// The keys that stand out at the planned scale, with their shares of the documents.
    pub fn heaviest(&self, group: &FieldGroup) -> Vec<(&'a str, f64)> {
        let growth = self.key_growth(group).max(1.0);
        let thinning = |key: &str| if self.keeps_its_share(group, key) { 1.0 } else { growth };
        let keys = self.group(group).into_iter().flat_map(|profile| &profile.heaviest);
        keys.map(|(key, share)| (key.as_str(), share / thinning(key))).collect()
    }

    /// Whether the key keeps its share of the documents as the data grows. An outlier does, and so does null.
    pub fn keeps_its_share(&self, group: &FieldGroup, key: &str) -> bool {
        let is_outlier = |profile: &GroupProfile| {
            profile
                .heaviest
                .iter()
                .any(|(heavy, share)| heavy == key && share * profile.distinct >= OUTLIER_FACTOR)
        };
        key.split('#').all(|part| part == NULL_TEXT) || self.group(group).is_some_and(is_outlier)
    }

    /// The expected share of the documents under the key that a query asks for. With many keys, each is assumed to
    /// be asked for in proportion to its size. With a few, such as states, all are asked for equally often.
    pub fn share_of_a_key(&self, group: &FieldGroup) -> f64 {
        let (distinct, present) = (self.distinct(group), self.present(group));
        let (unnamed, named): (Vec<_>, Vec<_>) =
            self.heaviest(group).into_iter().partition(|(key, _)| has_null(key));
        if !group.fields().any(|path| self.is_growing(path)) {
            return present / (distinct - unnamed.len() as f64).max(1.0);
        }
        let others = present - named.iter().map(|(_, share)| share).sum::<f64>();
        let of_heavy = named.iter().map(|(_, share)| share * share).sum::<f64>() / present;
        of_heavy + others.max(1.0 / distinct) / distinct
    }

    /// The share of the documents that have a value in each of the group's fields.
    pub fn present(&self, group: &FieldGroup) -> f64 {
        let fields = group.members().iter().filter_map(|(path, _)| self.field(path));
        fields.map(|field| 1.0 - field.null_share()).fold(1.0, f64::min).max(1.0 / self.documents)
    }

    /// The mean number of entries that a document has in the index.
    pub fn entries(&self, index: &Index) -> f64 {
        if index.is_insertion_order() {
            return 1.0 - self.profile.object_ids / self.profile.documents.max(1.0);
        }
        self.coverage(index, &FieldGroup::default()).with_values
    }

    pub fn coverage(&self, index: &Index, group: &FieldGroup) -> Coverage {
        let spec = &index.spec;
        if spec.as_computed().is_some() {
            let sample =
                self.profile.sample.iter().filter_map(|sampled| Doc::parse(sampled.bson.as_ref()?).ok());
            let counts = sample
                .map(|doc| index.entry_keys(doc, Default::default()).map_or(0.0, |keys| keys.len() as f64));
            return *self.coverages.borrow_mut().entry(format!("{spec:?}")).or_insert_with(|| {
                let counts = Vec::from_iter(counts);
                let mean =
                    if counts.is_empty() { 1.0 } else { counts.iter().sum::<f64>() / counts.len() as f64 };
                Coverage { with_values: mean, with_null: mean }
            });
        }
        let fan_out = spec
            .fields
            .iter()
            .filter_map(|field| self.field(&field.path))
            .map(FieldProfile::mean_values)
            .fold(1.0, f64::max);
        if spec.is_total() {
            return Coverage { with_values: fan_out, with_null: fan_out };
        }
        *self
            .coverages
            .borrow_mut()
            .entry(format!("{:?}{:?}{}{group:?}", spec.fields, spec.partial, spec.sparse))
            .or_insert_with(|| Coverage::sampled(self, spec, group, fan_out))
    }
}

/// Whether a key of the profile stands for documents that lack one of its fields.
pub(super) fn has_null(key: &str) -> bool {
    key.split('#').any(|part| part == NULL_TEXT)
}

fn field_shares(profile: &Profile) -> BTreeMap<&[u8], f64> {
    let sample = profile.sample.iter().filter_map(|sampled| Doc::parse(sampled.bson.as_ref()?).ok());
    let mut bytes = BTreeMap::<_, f64>::new();
    for (name, value) in sample.flat_map(Doc::fields) {
        *bytes.entry(name).or_default() += (name.len() + value.as_bytes().len()) as f64;
    }
    let total: f64 = bytes.values().sum();
    bytes.into_iter().map(|(name, bytes)| (name, bytes / total)).collect()
}

/// The sample gives the spread of sizes, and the whole collection their mean.
fn item_sizes(profile: &Profile, hints: &Hints) -> Vec<f64> {
    const KEPT: usize = 32;
    let mut sizes: Vec<_> = profile.sample.iter().map(|sampled| sampled.item_bytes as f64).collect();
    if sizes.is_empty() {
        return vec![hints.item_bytes.unwrap_or(NOMINAL_ITEM_BYTES)];
    }
    let sampled_bson: f64 = profile.sample.iter().map(|sampled| sampled.bson_bytes as f64).sum();
    let mean = hints
        .item_bytes
        .unwrap_or(profile.bson_bytes / profile.documents * sizes.iter().sum::<f64>() / sampled_bson);
    sizes.sort_by(f64::total_cmp);
    let quantiles: Vec<_> =
        sizes.chunks(sizes.len().div_ceil(KEPT)).map(|chunk| chunk[chunk.len() / 2]).collect();
    let factor = mean * quantiles.len() as f64 / quantiles.iter().sum::<f64>();
    quantiles.into_iter().map(|size| size * factor).collect()
}
