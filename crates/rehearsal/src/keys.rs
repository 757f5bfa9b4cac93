//! Chooses the partition keys that are simulated one by one, the *followed* keys. The others are the *tail*, and
//! share their traffic evenly.

use dynaport_layout::partition::PARTITION_BYTES;

use crate::random::Random;
use crate::{HeavyKey, Keys, Resource};

/// A tail of so few keys cannot be taken to fall evenly on partitions.
const FEW_KEYS: f64 = 32.0;
/// How many keys of one resource are followed.
const MAX_FOLLOWED: usize = 48;

/// A partition key that is followed, or several alike that each have partitions of their own.
#[derive(Clone, Debug)]
pub(crate) struct FollowedKey {
    pub id: u64,
    pub label: String,
    /// Where it hashes to, from 0 to 1.
    pub position: f64,
    pub copies: f64,
    /// Whether a split by sort key divides its traffic.
    is_divisible: bool,
    stored_share: f64,
}

/// One distribution of traffic, in terms of the keys that are followed.
#[derive(Clone, Debug)]
pub(crate) struct KeyShares {
    /// A position among the followed keys, and that key's share.
    pub shares: Vec<(usize, f64)>,
    pub tail_share: f64,
    pub tail_keys: f64,
}

impl FollowedKey {
    fn new(resource: &Resource, heavy: &HeavyKey, seed: u64) -> FollowedKey {
        let stored = resource.keys.heaviest.iter().find(|stored| stored.id == heavy.id);
        let (stored_tail_share, stored_tail_keys) = tail(&resource.keys);
        FollowedKey {
            id: heavy.id,
            label: heavy.label.clone(),
            position: Random::new(seed, heavy.id).fraction(),
            copies: 1.0,
            is_divisible: !(heavy.is_one_item || resource.has_lsi || resource.has_rising_sort_key),
            stored_share: stored.map_or(stored_tail_share / stored_tail_keys, |stored| stored.share),
        }
    }

    /// A whole tail as one key, for when it is too small to reach every partition.
    pub fn for_tail(resource: &Resource, keys: f64, seed: u64) -> FollowedKey {
        let stand_in = unnamed(resource, keys.round() as u64, 1.0);
        FollowedKey { copies: keys.round(), ..FollowedKey::new(resource, &stand_in, seed) }
    }

    pub fn is_divisible(&self) -> bool {
        self.is_divisible
    }

    /// How many partitions share its traffic, when the resource holds so many bytes.
    pub fn span(&self, bytes: f64) -> f64 {
        let filled = (self.stored_share * bytes / PARTITION_BYTES).ceil().max(1.0);
        self.copies * if self.is_divisible { filled } else { 1.0 }
    }
}

impl KeyShares {
    /// Gives the keys of `keys` that are not followed to the tail.
    pub fn new(resource: &Resource, keys: &Keys, followed: &[FollowedKey]) -> KeyShares {
        let place = |heavy: &HeavyKey| followed.iter().position(|key| key.id == heavy.id);
        let shares: Vec<_> =
            listed(resource, keys).iter().filter_map(|heavy| Some((place(heavy)?, heavy.share))).collect();
        KeyShares {
            tail_share: (1.0 - shares.iter().map(|(_, share)| share).sum::<f64>()).max(0.0),
            tail_keys: (keys.distinct - shares.len() as f64).max(1.0),
            shares,
        }
    }
}

/// The heaviest keys of all the traffic to a resource. Each distribution comes with its weight.
pub(crate) fn heaviest<'a>(
    resource: &Resource,
    traffic: impl IntoIterator<Item = (&'a Keys, f64)>,
    least_share: f64,
    seed: u64,
) -> Vec<FollowedKey> {
    let mut weighed: Vec<(HeavyKey, f64)> = Vec::new();
    for (keys, weight) in traffic {
        for heavy in listed(resource, keys).into_iter().filter(|heavy| heavy.share >= least_share) {
            let weight = weight * heavy.share;
            match weighed.iter_mut().find(|(known, _)| known.id == heavy.id) {
                Some((known, total)) => {
                    known.is_one_item |= heavy.is_one_item;
                    *total += weight;
                }
                None => weighed.push((heavy, weight)),
            }
        }
    }
    weighed.sort_by(|(_, a), (_, b)| b.total_cmp(a));
    weighed.iter().take(MAX_FOLLOWED).map(|(heavy, _)| FollowedKey::new(resource, heavy, seed)).collect()
}

/// The heaviest keys, and all the others too if they are few. Estimated shares are scaled so that they add up to at
/// most 1, and to exactly 1 if there is no other key.
fn listed(resource: &Resource, keys: &Keys) -> Vec<HeavyKey> {
    let mut listed = keys.heaviest.clone();
    listed.retain(|heavy| heavy.share > 0.0);
    listed.sort_by(|a, b| b.share.total_cmp(&a.share));

    let total: f64 = listed.iter().map(|heavy| heavy.share).sum();
    let others = (keys.distinct - listed.len() as f64).round().max(if listed.is_empty() { 1.0 } else { 0.0 });
    if total >= 1.0 || others == 0.0 {
        listed.iter_mut().for_each(|heavy| heavy.share /= total);
    } else if others <= FEW_KEYS {
        listed.extend((0..others as u64).map(|rank| unnamed(resource, rank, (1.0 - total) / others)));
    }
    listed.truncate(MAX_FOLLOWED);
    listed
}

fn unnamed(resource: &Resource, number: u64, share: f64) -> HeavyKey {
    let is_one_item = resource.items <= resource.keys.distinct;
    HeavyKey { id: !number, label: "an ordinary key".to_owned(), share, is_one_item }
}

/// The share and the number of the keys that are not listed.
fn tail(keys: &Keys) -> (f64, f64) {
    let listed: f64 = keys.heaviest.iter().map(|heavy| heavy.share).sum();
    ((1.0 - listed).max(0.0), (keys.distinct - keys.heaviest.len() as f64).max(1.0))
}
