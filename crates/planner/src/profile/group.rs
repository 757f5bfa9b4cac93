//! How documents spread over the values of some fields taken together: a possible partition key.

use datasketches::frequencies::{ErrorType, FrequentItemsSketch};
use datasketches::hll::{HllSketch, HllType};
use dynaport_layout::key::Part;
use dynaport_layout::plan::Bucket;
use dynaport_mql::Path;
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// 4 KB a sketch, and an error of about 1.6%.
const HLL_BITS: u8 = 12;

/// Finds any key with over about 1% of the documents.
const FREQUENT_SLOTS: usize = 256;
const HEAVIEST: usize = 8;
const BURST_SLOTS: usize = 1024;

/// Fields, or time buckets of fields, in no particular order.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct FieldGroup(Vec<(Path, Option<Bucket>)>);

impl FieldGroup {
    pub fn new(members: impl IntoIterator<Item = (Path, Option<Bucket>)>) -> Self {
        let mut members = Vec::from_iter(members);
        members.sort();
        members.dedup();
        Self(members)
    }

    pub fn of_fields<'p>(fields: impl IntoIterator<Item = &'p Path>) -> Self {
        Self::new(fields.into_iter().map(|path| (path.clone(), None)))
    }

    /// A partition key, without its shards.
    pub fn of_parts(parts: &[Part]) -> Self {
        Self::new(parts.iter().filter_map(|part| match part {
            Part::Bucket { path, bucket, .. } => Some((path.clone(), Some(*bucket))),
            Part::Shard { .. } => None,
            other => Some((other.inputs()[0].clone(), None)),
        }))
    }

    pub fn members(&self) -> &[(Path, Option<Bucket>)] {
        &self.0
    }

    pub fn fields(&self) -> impl Iterator<Item = &Path> {
        self.0.iter().filter(|(_, bucket)| bucket.is_none()).map(|(path, _)| path)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct GroupProfile {
    /// More than the documents, where a field is an array.
    pub entries: f64,
    pub distinct: f64,
    /// The key text and the share of entries, heaviest first, of the keys that are certainly well above the mean.
    pub heaviest: Vec<(String, f64)>,
    /// The most documents that one key got in one burst, and the mean.
    pub peak_burst: f64,
    pub mean_burst: f64,
    /// The mean number of consecutive documents with one key.
    pub run_length: f64,
}

pub(super) struct GroupSketch {
    keys: HllSketch,
    keys_by_burst: HllSketch,
    frequent: FrequentItemsSketch<String>,
    bursts: BurstCounter,
    entries: u64,
    entries_in_bursts: u64,
    runs: u64,
    previous: u64,
}

impl GroupSketch {
    pub fn new() -> Self {
        let distinct = || HllSketch::new(HLL_BITS, HllType::Hll8).expect("the size is in range");
        Self {
            keys: distinct(),
            keys_by_burst: distinct(),
            frequent: FrequentItemsSketch::new(FREQUENT_SLOTS).expect("the size is a power of two"),
            bursts: BurstCounter::default(),
            entries: 0,
            entries_in_bursts: 0,
            runs: 0,
            previous: 0,
        }
    }

    /// `burst` is the same for documents that were inserted together.
    pub fn add(&mut self, key: &str, burst: Option<u64>) {
        let hash = xxh3_64_with_seed(key.as_bytes(), 0);
        self.entries += 1;
        self.frequent.update_ref(key);
        if std::mem::replace(&mut self.previous, hash) != hash {
            self.runs += 1;
            self.keys.update(hash);
        }
        if let Some(burst) = burst {
            let pair = xxh3_64_with_seed(&hash.to_le_bytes(), burst);
            self.entries_in_bursts += 1;
            self.keys_by_burst.update(pair);
            self.bursts.add(burst, pair);
        }
    }

    pub fn finish(self) -> GroupProfile {
        let entries = self.entries.max(1) as f64;
        let rows = self.frequent.frequent_items(ErrorType::NoFalsePositives);
        let mut heaviest: Vec<_> =
            rows.iter().map(|row| (row.item().clone(), row.estimate() as f64 / entries)).collect();
        heaviest.sort_by(|a, b| b.1.total_cmp(&a.1).then_with(|| a.0.cmp(&b.0)));
        heaviest.truncate(HEAVIEST);
        let mean_burst = self.entries_in_bursts as f64 / self.keys_by_burst.estimate().max(1.0);
        GroupProfile {
            entries,
            distinct: self.keys.estimate().round().clamp(1.0, entries),
            heaviest,
            peak_burst: mean_burst.round().max(self.bursts.peak.into()),
            mean_burst,
            run_length: entries / self.runs.max(1) as f64,
        }
    }
}

/// Counts (burst, key) pairs in a hash table of fixed size. Sources come roughly in insertion order, so on a
/// collision a new burst replaces an earlier one. Within one burst, a collision decrements the count, as in the
/// Misra-Gries algorithm. So the peak is never overestimated.
#[derive(Default)]
struct BurstCounter {
    slots: Vec<BurstCount>,
    peak: u32,
}

#[derive(Clone, Copy, Default)]
struct BurstCount {
    burst: u64,
    pair: u64,
    count: u32,
}

impl BurstCounter {
    fn add(&mut self, burst: u64, pair: u64) {
        self.slots.resize(BURST_SLOTS, BurstCount::default());
        let slot = &mut self.slots[pair as usize % BURST_SLOTS];
        if slot.pair == pair {
            slot.count = slot.count.saturating_add(1);
        } else if slot.burst != burst || slot.count <= 1 {
            *slot = BurstCount { burst, pair, count: 1 };
        } else {
            slot.count -= 1;
        }
        self.peak = self.peak.max(slot.count);
    }
}
