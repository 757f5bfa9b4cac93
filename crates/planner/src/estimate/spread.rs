//! How traffic spreads over the partition keys of a table or an index.

use std::collections::BTreeMap;

use dynaport_layout::key::Part;
use dynaport_layout::{Index, Table};
use dynaport_mql::{Path, Verb};
use dynaport_query::route::{Method, Route};

use super::statistics::has_null;
use super::{Coverage, Statistics};
use crate::profile::{FieldGroup, GroupProfile};
use crate::workload::Shape;

/// A value that turns up less often in a shape's sample may have done so by chance.
const MIN_SIGNIFICANT_COUNT: usize = 3;

/// A partition key: some fields, and perhaps shards beside them.
#[derive(Clone, Debug)]
pub(crate) struct Partitioning {
    pub group: FieldGroup,
    pub shards: f64,
    /// The fields that alone choose the shard, unless that is `_id`. All documents with one value are in one shard.
    hashed: Option<FieldGroup>,
    /// Set for a sparse or partial index.
    coverage: Option<Coverage>,
}

/// How something is shared among partition keys.
#[derive(Clone, Debug, Default)]
pub(crate) struct KeyDistribution {
    pub distinct: f64,
    /// The keys that stand out, heaviest first.
    pub heaviest: Vec<HeavyHitter>,
}

#[derive(Clone, Debug)]
pub(crate) struct HeavyHitter {
    /// It holds data values.
    pub key: String,
    /// For each of the key's shards.
    pub share: f64,
    /// Whether all its traffic goes to one item, which neither shards nor partition splits can divide.
    pub is_one_item: bool,
}

impl KeyDistribution {
    pub fn top_share(&self) -> f64 {
        self.heaviest.iter().map(|heavy| heavy.share).fold(1.0 / self.distinct, f64::max)
    }
}

impl Partitioning {
    /// That of the index, or else of the table.
    pub fn of(stats: &Statistics<'_>, table: &Table, index: Option<&Index>) -> Self {
        let parts = &index.map_or(table.key(), |index| &index.key).partition;
        let group = FieldGroup::of_parts(parts);
        let coverage =
            index.filter(|index| !index.spec.is_total()).map(|index| stats.coverage(index, &group));
        let shards = parts
            .iter()
            .map(|part| if let Part::Shard { count, .. } = part { f64::from(*count) } else { 1.0 });
        let hashed = match &parts[..] {
            [Part::Shard { of, .. }] if *of != [Path::id()] => Some(FieldGroup::of_fields(of)),
            _ => None,
        };
        Self { group, shards: shards.product(), hashed, coverage }
    }

    /// Each shard of each counter is a partition key.
    pub fn of_counters(table: &Table) -> Self {
        let shards = table.counters().iter().map(|counter| f64::from(counter.shards)).sum();
        Self { group: FieldGroup::of_parts(&[]), shards, hashed: None, coverage: None }
    }

    /// How the stored documents spread.
    pub fn stored(&self, stats: &Statistics<'_>) -> KeyDistribution {
        self.like_data(stats, &self.group)
    }

    /// How one shape's executions spread. `is_table` says that one document has one key here.
    pub fn traffic(
        &self,
        stats: &Statistics<'_>,
        shape: &Shape,
        route: &Route,
        is_table: bool,
    ) -> KeyDistribution {
        if shape.operation.verb == Verb::Insert {
            // The time buckets of a rising date are filled one at a time, so they do not spread the inserts.
            let is_open = |(path, bucket): &&(_, Option<_>)| {
                bucket.is_none() || !stats.field(path).is_some_and(|field| field.is_rising())
            };
            return self
                .like_data(stats, &FieldGroup::new(self.group.members().iter().filter(is_open).cloned()));
        }
        let stored = self.stored(stats);
        if route.accesses.iter().any(|access| access.method == Method::Scan) {
            return stored;
        }
        let is_one_item = is_table && route.accesses.iter().all(|access| access.is_unique);
        let asked = |group: &FieldGroup| self.asked(stats, shape, group);
        let mut spread =
            asked(&self.group).map_or(stored.clone(), |heaviest| KeyDistribution { heaviest, ..stored });
        if is_one_item {
            // Shards divide a key's documents, but not the traffic of any one of them.
            let identity = FieldGroup::of_fields(
                route.accesses.iter().flat_map(|access| &access.bound).map(|bound| &bound.path),
            );
            let item = asked(&identity).and_then(|items| items.into_iter().next());
            if let Some(item) =
                item.map(|item| HeavyHitter { share: item.share * self.shards, is_one_item: true, ..item })
                && item.share >= 0.9 * spread.top_share()
            {
                spread.heaviest = vec![item];
            }
        }
        self.with_stated_share(shape, is_one_item, spread)
    }

    /// Into how many shards the documents of one of the heaviest keys are divided.
    pub fn shards_of_a_key(&self) -> f64 {
        if self.hashed.is_some() { 1.0 } else { self.shards }
    }

    /// The most documents that one key gets in one burst of inserts, and the mean.
    pub fn burst(&self, stats: &Statistics<'_>) -> (f64, f64) {
        let of = |documents: f64| if documents > 0.0 { (documents / self.shards).max(1.0) } else { 0.0 };
        stats.group(&self.group).map_or(
            (0.0, 0.0),
            |GroupProfile { peak_burst, mean_burst, heaviest, .. }| {
                // The peak burst is on the null key, which a sparse index leaves out, so use the mean.
                let omits_heaviest = self.coverage.is_some_and(|coverage| coverage.with_null == 0.0)
                    && heaviest.first().is_some_and(|(key, _)| has_null(key));
                (of(if omits_heaviest { *mean_burst } else { *peak_burst }), of(*mean_burst))
            },
        )
    }

    fn like_data(&self, stats: &Statistics<'_>, group: &FieldGroup) -> KeyDistribution {
        let distinct = (stats.distinct(group) * self.shards).min(stats.documents.max(stats.distinct(group)));
        let weight =
            |key| self.coverage.map_or(1.0, |coverage| coverage.weight(has_null(key), stats.present(group)));
        let mut heaviest = Vec::new();
        if let Some(hashed) = &self.hashed {
            let is_left_out =
                |key| has_null(key) && self.coverage.is_some_and(|coverage| coverage.with_null == 0.0);
            let shard_of = |(key, share): (&str, f64)| HeavyHitter {
                key: key.into(),
                share: share + (1.0 - share) / self.shards,
                is_one_item: false,
            };
            let heavy = stats.heaviest(hashed).into_iter().find(|(key, _)| !is_left_out(key)).map(shard_of);
            return KeyDistribution {
                distinct: distinct.min(stats.distinct(hashed)),
                heaviest: Vec::from_iter(heavy),
            };
        }
        for (key, share) in stats.heaviest(group) {
            let share = (share * weight(key)).min(1.0) / self.shards;
            heaviest.extend((share > 0.0).then(|| HeavyHitter {
                key: key.into(),
                share,
                is_one_item: false,
            }));
        }
        heaviest.sort_by(|a, b| b.share.total_cmp(&a.share));
        KeyDistribution { distinct, heaviest }
    }

    /// The keys that the shape's sample asks for most. `None` if it does not name the whole group.
    fn asked(&self, stats: &Statistics<'_>, shape: &Shape, group: &FieldGroup) -> Option<Vec<HeavyHitter>> {
        let mut counts = BTreeMap::<Vec<&str>, usize>::new();
        for sample in &shape.samples {
            let values = group
                .members()
                .iter()
                .map(|(path, bucket)| sample.get(path).filter(|_| bucket.is_none()).map(String::as_str));
            *counts.entry(values.collect::<Option<_>>()?).or_default() += 1;
        }
        let telling = counts.into_iter().filter(|(_, count)| *count >= MIN_SIGNIFICANT_COUNT);
        let mut heaviest: Vec<_> = telling
            .map(|(key, count)| {
                let key = key.join("#");
                let thinning =
                    if stats.keeps_its_share(group, &key) { 1.0 } else { stats.traffic_growth(group) };
                let share = count as f64 / (shape.samples.len() as f64 * thinning * self.shards);
                HeavyHitter { key, share, is_one_item: false }
            })
            .collect();
        heaviest.sort_by(|a, b| b.share.total_cmp(&a.share));
        (shape.samples.len() >= MIN_SIGNIFICANT_COUNT).then_some(heaviest)
    }

    fn with_stated_share(
        &self,
        shape: &Shape,
        is_one_item: bool,
        spread: KeyDistribution,
    ) -> KeyDistribution {
        let names_key = self.group.fields().all(|path| shape.tests(path));
        match shape.hottest_share.filter(|_| names_key || is_one_item) {
            Some(share) => {
                let share = if is_one_item { share } else { share / self.shards };
                KeyDistribution {
                    heaviest: vec![HeavyHitter { key: "the stated key".into(), share, is_one_item }],
                    ..spread
                }
            }
            None => spread,
        }
    }
}
