//! The indexes that could provide one candidate key.

use std::collections::BTreeSet;

use bson::{Document, doc};
use dynaport_layout::plan::{CollectionPlan, IndexPlan, KeyPart, Storage};
use dynaport_mql::raw::Kind;
use dynaport_mql::{Condition, Path, Test};

use super::candidates::CandidateKey;
use crate::design::{declared, from_text, meaning};
use crate::estimate::Statistics;
use crate::workload::Shape;

/// An index is made partial if that leaves out at least this share of the documents.
const WORTH_LEAVING_OUT: f64 = 0.2;

/// Every index by which `plan` could get the candidate key, to serve `shape`. Declared indexes come first.
pub(super) fn for_candidate(
    stats: &Statistics<'_>,
    plan: &CollectionPlan,
    candidate: &CandidateKey,
    shape: &Shape,
) -> Vec<IndexPlan> {
    let arrays = candidate.fields().filter(|path| stats.is_array(path)).count();
    let buckets_array = candidate.bucket.is_some() && stats.is_array(&candidate.ordered[0].path);
    if buckets_array {
        return Vec::new();
    }
    let mut definitions: Vec<_> =
        plan.indexes.iter().filter(|index| is_reusable(index, candidate)).cloned().collect();
    if arrays <= 1 && shape.operation.collation.is_none() {
        definitions.extend(proposals(stats, plan, candidate, shape));
    }
    definitions.retain(|index| stats.hints().indexes.iter().all(|pinned| pinned.name != index.name));

    let (partition_key, sort_key) = (candidate.partition_key(), candidate.sort_key());
    let is_sharded = plan.partition_key.iter().any(|part| matches!(part, KeyPart::Shard { .. }));
    let shares_partition = partition_key.len() == plan.partition_key.len()
        && partition_key.iter().all(|part| plan.partition_key.contains(part));
    let mut indexes = Vec::new();
    for definition in definitions {
        let Some(spec) = meaning(&definition) else { continue };
        let eventual = plan.eventual || stats.hints().allows_lag(&definition.name);
        let base = IndexPlan {
            partition_key: partition_key.clone(),
            sort_key: sort_key.clone(),
            ..unplaced(&definition, Storage::Entries)
        };
        let may_be_native = arrays == 0 && !spec.unique;
        if may_be_native && shares_partition && !is_sharded && !sort_key.is_empty() {
            indexes.extend(projected(
                shape,
                IndexPlan { storage: Storage::Lsi, partition_key: Vec::new(), ..base.clone() },
            ));
        }
        if may_be_native && (eventual || shape.operation.accepts_lag) {
            let partition_key =
                if partition_key.is_empty() { vec![KeyPart::shards(1)] } else { partition_key.clone() };
            indexes.extend(projected(
                shape,
                IndexPlan { storage: Storage::Gsi, partition_key, eventual, ..base.clone() },
            ));
        }
        // MongoDB meets ties oldest first when it walks the index in the direction that is declared.
        let first = spec
            .fields
            .iter()
            .position(|field| candidate.ordered.first().is_some_and(|first| first.path == field.path));
        let has_ties = !spec.unique && candidate.fields().all(|path| *path != Path::id());
        let ties = has_ties.then(|| KeyPart::ties(first.map_or(&[], |first| &spec.fields[first..])));
        indexes.push(IndexPlan { sort_key: sort_key.iter().cloned().chain(ties).collect(), ..base });
    }
    indexes
}

pub(super) const FOR_COUNTING: &str = "by_id";

/// The smallest entries that there can be, one for each document.
pub(super) fn for_counting() -> IndexPlan {
    let index = declared(&doc! { "name": FOR_COUNTING, "key": { "_id": 1 } });
    IndexPlan {
        proposed: true,
        storage: Storage::Entries,
        partition_key: vec![KeyPart::shards(1)],
        sort_key: vec![KeyPart::field("_id")],
        checked: Some(false),
        ..index
    }
}

/// A declared index on exactly these fields can be given the candidate key, unless it is needed as it is.
fn is_reusable(index: &IndexPlan, candidate: &CandidateKey) -> bool {
    meaning(index).is_some_and(|spec| {
        let has_same_fields = spec.fields.len() == candidate.fields().count()
            && spec.fields.iter().all(|field| candidate.fields().any(|path| *path == field.path));
        has_same_fields
            && !index.proposed
            && index.storage != Storage::Key
            && spec.expire_after_seconds.is_none()
    })
}

/// New indexes to propose: a complete one, and a partial one without the documents that the shape can never match.
fn proposals(
    stats: &Statistics<'_>,
    plan: &CollectionPlan,
    candidate: &CandidateKey,
    shape: &Shape,
) -> Vec<IndexPlan> {
    let direction = |path: &Path| {
        if candidate.ordered.iter().any(|field| field.path == *path && field.descending) { -1 } else { 1 }
    };
    let key: Document = candidate.fields().map(|path| (path.to_string(), direction(path).into())).collect();
    let stem =
        format!("by_{}", Vec::from_iter(key.keys().map(|field| field.trim_start_matches('_'))).join("_"));
    let names = [stem.clone()].into_iter().chain((2..).map(|number| format!("{stem}_{number}")));
    let name = names
        .into_iter()
        .find(|name| plan.indexes.iter().all(|index| index.name != *name))
        .expect("the names never end");

    let mut whole = doc! { "name": name, "key": key };
    // An index follows its collection's collation only if it says so.
    whole.extend(
        plan.options
            .as_deref()
            .and_then(from_text)
            .and_then(|options| Some(("collation".into(), options.get("collation")?.clone()))),
    );
    let is_sparse =
        |path: &&Path| stats.field(path).is_some_and(|field| field.null_share() >= WORTH_LEAVING_OUT);
    let presence: Document = candidate
        .fields()
        .filter(is_sparse)
        .filter_map(|path| Some((path.to_string(), presence(shape, path)?.into())))
        .collect();
    let mut partial = whole.clone();
    let has_partial = !presence.is_empty();
    partial.insert("partialFilterExpression", presence);
    let specs = has_partial.then_some(partial).into_iter().chain([whole]);
    specs.map(|spec| IndexPlan { proposed: true, ..declared(&spec) }).collect()
}

/// A filter on the field that the shape's own test implies, and that holds no value of the data.
fn presence(shape: &Shape, field: &Path) -> Option<Document> {
    shape.operation.filter.leaves().into_iter().find_map(|leaf| match leaf {
        Condition::Field(path, Test::Compare(_, value)) if path == field => match value.as_value().kind() {
            Kind::Null => None,
            // This leaves out the nulls too.
            kind @ (Kind::Date | Kind::ObjectId) => Some(doc! { "$type": kind.alias() }),
            _ => Some(doc! { "$exists": true }),
        },
        _ => None,
    })
}

/// The index with each useful projection: all attributes, only the keys, or the fields that the shape returns.
fn projected(shape: &Shape, index: IndexPlan) -> Vec<IndexPlan> {
    let returned = fields_needed_by(shape).map(|fields| Some(Vec::from_iter(fields)));
    [None, Some(Vec::new())]
        .into_iter()
        .chain(returned)
        .map(|projection| IndexPlan { projection, ..index.clone() })
        .collect()
}

/// The top-level fields that the shape tests or sorts by.
pub(super) fn fields_tested_by(shape: &Shape) -> impl Iterator<Item = String> {
    let leaves = shape.operation.filter.leaves().into_iter();
    let tested =
        leaves.filter_map(|leaf| if let Condition::Field(path, _) = leaf { Some(path) } else { None });
    tested.chain(shape.operation.sort.iter().map(|field| &field.path)).map(|path| path.names()[0].clone())
}

/// With those that it returns, if it lists them.
pub(super) fn fields_needed_by(shape: &Shape) -> Option<BTreeSet<String>> {
    let returned = shape.operation.returns.as_ref()?.iter().map(|path| path.names()[0].clone());
    Some(returned.chain(fields_tested_by(shape)).collect())
}

/// The index with this storage and no keys.
pub(super) fn unplaced(index: &IndexPlan, storage: Storage) -> IndexPlan {
    IndexPlan {
        storage,
        proposed: index.proposed,
        ..IndexPlan::unplaced(index.name.clone(), index.definition.clone())
    }
}

/// Spreads a key over `factor` times as many partition keys. A unique key's shard may hash only its own fields.
pub(super) fn shard(partition: &mut Vec<KeyPart>, unique_by: Option<Vec<String>>, factor: f64) {
    const MAX_SHARDS: f64 = 4096.0;
    let before = partition.pop_if(|part| matches!(part, KeyPart::Shard { .. }));
    let count =
        factor * if let Some(KeyPart::Shard { shards, .. }) = before { f64::from(shards) } else { 1.0 };
    let shards = (count.clamp(2.0, MAX_SHARDS).ceil() as u32).next_power_of_two();
    partition.push(unique_by.map_or_else(|| KeyPart::shards(shards), |of| KeyPart::Shard { shards, of }));
}
