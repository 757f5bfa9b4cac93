//! Which shards to read. A shard closes every few hours, and its items go on in one or two children.

use std::collections::{BTreeMap, HashSet};

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Reached {
    /// This sequence number.
    After(String),
    End,
}

/// The shards that a stream still has, each with its parent.
#[derive(Default)]
pub(super) struct Lineage {
    pub parents: BTreeMap<String, Option<String>>,
    /// Those that get no more records, and so have an end.
    pub closed: HashSet<String>,
}

impl Lineage {
    /// The unfinished shards whose parents are finished, or `None` if an unfinished one has been trimmed.
    ///
    /// A shard that has been begun vouches for its ancestors, so those are dropped from `reached`.
    pub fn readable(&self, reached: &mut BTreeMap<String, Reached>) -> Option<Vec<String>> {
        if reached
            .iter()
            .any(|(shard, how_far)| *how_far != Reached::End && !self.parents.contains_key(shard))
        {
            return None;
        }
        let mut ancestors = HashSet::new();
        for mut shard in reached.keys().map(String::as_str) {
            while let Some(parent) = self.parent(shard).filter(|parent| ancestors.insert(*parent)) {
                shard = parent;
            }
        }
        reached.retain(|shard, _| self.parents.contains_key(shard) && !ancestors.contains(shard.as_str()));
        let is_finished =
            |shard: &str| ancestors.contains(shard) || reached.get(shard) == Some(&Reached::End);
        let is_readable = |shard: &&String| !is_finished(shard) && self.parent(shard).is_none_or(is_finished);
        Some(self.parents.keys().filter(is_readable).cloned().collect())
    }

    /// Unset too if it has been trimmed.
    fn parent(&self, shard: &str) -> Option<&str> {
        self.parents.get(shard)?.as_deref().filter(|parent| self.parents.contains_key(*parent))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A shard's name is its parent's and one more letter.
    fn lineage(shards: &[&str]) -> Lineage {
        let parent = |shard: &str| (shard.len() > 1).then(|| shard[..shard.len() - 1].to_owned());
        let parents = shards.iter().map(|&shard| (shard.to_owned(), parent(shard))).collect();
        Lineage { parents, ..Lineage::default() }
    }

    #[test]
    fn parents_come_first_and_only_the_frontier_is_kept() {
        let (lineage, mut reached) = (lineage(&["a", "aa", "ab", "aaa", "xb"]), BTreeMap::new());
        let mut step = |shard: &str, how_far| {
            reached.insert(shard.to_owned(), how_far);
            (lineage.readable(&mut reached).unwrap().join(" "), reached.len())
        };
        assert_eq!(step("a", Reached::After("1".into())), ("a xb".into(), 1));
        assert_eq!(step("a", Reached::End), ("aa ab xb".into(), 1));
        assert_eq!(step("aa", Reached::End), ("aaa ab xb".into(), 1));
        assert_eq!(step("aaa", Reached::After("9".into())), ("aaa ab xb".into(), 1));
    }

    #[test]
    fn a_trimmed_shard_is_a_loss_unless_it_was_finished() {
        let readable = |how_far| lineage(&["aa"]).readable(&mut BTreeMap::from([("a".into(), how_far)]));
        assert_eq!(readable(Reached::End), Some(vec!["aa".into()]));
        assert_eq!(readable(Reached::After("1".into())), None);
    }
}
