//! What a plan needs so that a statement does not scan. Nothing is advised that the router would not use.

use dynaport_mql::raw::Builder;
use dynaport_mql::{Comparison, Condition, IndexField, Operation, Path, Test};
use serde_json::json;

use super::statement::PlannedStatement;
use crate::plan::AccessPlan;
use crate::route::Route;
use dynaport_layout::Table;
use dynaport_layout::plan::{IndexPlan, KeyPart, Storage};

/// With no field to spread them by, entries would all go to one partition.
const SHARDS: u32 = 8;

pub(super) fn against_scan(statement: &PlannedStatement<'_>) -> Option<String> {
    let PlannedStatement { table, operation, access: AccessPlan { route, .. }, .. } = statement;
    if !route.scans() {
        return None;
    }
    let lagging = Route::new(table, &Operation { accepts_lag: true, ..operation.clone() });
    if let Some(gsi) =
        lagging.accesses.iter().find_map(|access| access.via.index()).filter(|_| !lagging.scans())
    {
        return Some(format!(
            "GSI {gsi} would serve this, but it lags. If that is acceptable, read from a secondary\n\
             or set `eventual = true` on the index."
        ));
    }
    let index = index_for(statement);
    let mut plan = table.plan().clone();
    plan.indexes.push(index.clone());
    let helps = !Route::new(&Table::new(&plan).ok()?, operation).scans();
    helps.then(|| format!("With this index in the plan, it would not scan:\n\n{}", to_toml(&index)))
}

/// Equalities, then the sort if a limit profits by it, then a range: MongoDB's own rule of thumb.
fn index_for(statement: &PlannedStatement<'_>) -> IndexPlan {
    let PlannedStatement { operation, body, .. } = statement;
    let tested = |wanted: fn(&Test) -> bool| {
        operation.filter.conjuncts().into_iter().filter_map(move |condition| match condition {
            Condition::Field(path, test) if wanted(test) => {
                Some(IndexField { path: path.clone(), descending: false })
            }
            _ => None,
        })
    };
    let equal = Vec::from_iter(tested(|test| test.values().is_some()).take(1));
    let range = tested(|test| match test {
        Test::Compare(comparison, _) => *comparison != Comparison::Equal,
        other => matches!(other, Test::Regex { prefix: Some(_) }),
    });
    let sorted = if operation.limit.is_some() { &operation.sort[..] } else { &[] };
    let mut fields: Vec<IndexField> = equal.clone();
    for field in sorted.iter().cloned().chain(range.take(1)) {
        if fields.iter().all(|earlier| earlier.path != field.path) {
            fields.push(field);
        }
    }
    let (partition, sort) = fields.split_at(equal.len());

    let direction = |field: &IndexField| if field.descending { -1 } else { 1 };
    let key =
        fields.iter().fold(Builder::new(), |key, field| key.with(field.path.to_string(), direction(field)));
    let mut definition = Builder::new().with("key", key.finish());
    body.collation()
        .into_iter()
        .for_each(|collation| definition.push("collation", collation.as_doc().into()));
    let name = fields.iter().map(|field| format!("{}_{}", field.path, direction(field)));
    IndexPlan {
        name: format!("by_{}", Vec::from_iter(name).join("_")),
        definition: definition.finish().into(),
        storage: Storage::Entries,
        partition_key: vec![
            partition.first().map_or(KeyPart::shards(SHARDS), |field| KeyPart::field(field.path.to_string())),
        ],
        sort_key: KeyPart::sorting(sort),
        projection: None,
        omit: None,
        checked: None,
        proposed: true,
        eventual: false,
        scalar: sort
            .iter()
            .filter(|field| field.path != Path::id())
            .map(|field| field.path.to_string())
            .collect(),
    }
}

/// TOML reads JSON's strings and lists.
fn to_toml(index: &IndexPlan) -> String {
    let key = |parts: &[KeyPart]| {
        let spell = |part: &KeyPart| match part {
            KeyPart::Shard { shards, .. } => format!("{{ shards = {shards} }}"),
            KeyPart::Field { field, descending: true, .. } => {
                format!("{{ field = {}, descending = true }}", json!(field))
            }
            KeyPart::Field { field, .. } => json!(field).to_string(),
        };
        Vec::from_iter(parts.iter().map(spell)).join(", ")
    };
    let mut lines = vec![
        "[[collection.index]]".to_owned(),
        format!("name = {}", json!(index.name)),
        format!("definition = {}", json!(index.definition)),
        "storage = \"entries\"".into(),
        "proposed = true".into(),
        format!("partition_key = [{}]", key(&index.partition_key)),
        format!("sort_key = [{}]", key(&index.sort_key)),
    ];
    if !index.scalar.is_empty() {
        lines.push(format!("scalar = {}  # an array there would be refused", json!(index.scalar)));
    }
    lines.join("\n")
}
