//! The indexes that could provide one candidate key.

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

/// Below this, carrying the whole item costs no more write units than carrying its keys.
const WORTH_PROJECTING_BYTES: f64 = 900.0;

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
        let is_unique = meaning(&definition).is_some_and(|spec| spec.unique);
        let eventual = stats.hints().allows_lag(&definition.name);
        let base = IndexPlan {
            partition_key: partition_key.clone(),
            sort_key: sort_key.clone(),
            projection: None,
            eventual: false,
            scalar: Vec::new(),
            ..definition
        };
        let may_be_native = arrays == 0 && !is_unique;
        if may_be_native && shares_partition && !is_sharded && !sort_key.is_empty() {
            indexes.extend(projected(
                stats,
                shape,
                IndexPlan { storage: Storage::Lsi, partition_key: Vec::new(), ..base.clone() },
            ));
        }
        if may_be_native && (eventual || shape.operation.accepts_lag) {
            let partition_key =
                if partition_key.is_empty() { vec![KeyPart::shards(1)] } else { partition_key.clone() };
            indexes.extend(projected(
                stats,
                shape,
                IndexPlan { storage: Storage::Gsi, partition_key, eventual, ..base.clone() },
            ));
        }
        indexes.push(IndexPlan {
            storage: Storage::Entries,
            scalar: scalar_fields(stats, candidate),
            ..base
        });
    }
    indexes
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
fn projected(stats: &Statistics<'_>, shape: &Shape, index: IndexPlan) -> Vec<IndexPlan> {
    let mut projections = vec![None];
    if stats.item_sizes.last().is_some_and(|&largest| largest > WORTH_PROJECTING_BYTES) {
        projections.push(Some(Vec::new()));
        projections.extend(shape.operation.returns.as_ref().map(|returned| {
            let tested = shape
                .operation
                .filter
                .leaves()
                .into_iter()
                .filter_map(|leaf| if let Condition::Field(path, _) = leaf { Some(path) } else { None });
            let needed =
                returned.iter().chain(tested).chain(shape.operation.sort.iter().map(|field| &field.path));
            Some(Vec::from_iter(std::collections::BTreeSet::from_iter(
                needed.map(|path| path.names()[0].clone()),
            )))
        }));
    }
    projections.into_iter().map(|projection| IndexPlan { projection, ..index.clone() }).collect()
}

/// The fields to declare as never arrays. That forbids arrays there later, so it is done only where a route gains.
fn scalar_fields(stats: &Statistics<'_>, candidate: &CandidateKey) -> Vec<String> {
    let has_sibling =
        |path: &&Path| candidate.fields().any(|other| other != *path && other.names()[0] == path.names()[0]);
    let ordered = candidate.ordered.iter().map(|field| &field.path);
    let wanted = candidate.partition.iter().chain(&candidate.named).filter(has_sibling).chain(ordered);
    wanted.filter(|path| !stats.is_array(path) && **path != Path::id()).map(Path::to_string).collect()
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
