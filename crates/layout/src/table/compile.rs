//! Checks a collection's plan against DynamoDB's limits and MongoDB's promises.

use std::collections::HashSet;

use dynaport_mql::raw::Doc;
use dynaport_mql::{Collation, ID_INDEX, IndexSpec, Namespace, Path, Unsupported, json};

use super::{Key, NativeIndex, Table};
use crate::index::{Carried, Index};
use crate::key::Part;
use crate::names;
use crate::plan::{CollectionPlan, CounterPlan, IndexPlan, KeyPart, Storage};
use crate::{Counter, Observed};

const MAX_LSIS: usize = 5;
const MAX_GSIS: usize = 20;
const MAX_PROJECTED: usize = 100;
const MAX_SHARDS: u32 = 10_000;
const MAX_COUNTERS: usize = 16;

/// A plan that cannot be carried out.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{namespace}: {problem}")]
pub struct InvalidPlan {
    pub namespace: Namespace,
    pub problem: String,
}

type Checked<T> = Result<T, Unsupported>;

fn require(holds: bool, problem: impl Into<String>) -> Checked<()> {
    if holds { Ok(()) } else { Err(Unsupported(problem.into())) }
}

impl Table {
    pub fn new(plan: &CollectionPlan) -> Result<Self, InvalidPlan> {
        compile(plan)
            .map_err(|Unsupported(problem)| InvalidPlan { namespace: plan.namespace.clone(), problem })
    }

    /// The table as it is until cut-over. A change event names only `_id`, so each document must be found by it,
    /// even where the plan keeps no index on `_id`.
    pub fn with_id_map(&self) -> Self {
        let mapped = compile(&CollectionPlan { index_id: true, ..self.plan.clone() });
        Self {
            plan: self.plan.clone(),
            ..mapped.expect("`index_id` has no bearing on whether a plan is valid")
        }
        .observing(&self.observed)
    }

    /// The entries that lead from `_id` to the item, where the table has them.
    pub fn id_map(&self) -> Option<&Index> {
        self.index(ID_INDEX)
    }
}

fn compile(plan: &CollectionPlan) -> Checked<Table> {
    require(
        names::is_valid_table(&plan.table),
        format!(
            "`{}` cannot name a table: use 3 to 255 letters, digits and `_.-`, not ending in --side",
            plan.table
        ),
    )?;
    require(!plan.partition_key.is_empty(), "`partition_key` needs at least one part")?;
    let collation = collation_of(plan)?;
    let mut key = compile_key(&plan.partition_key, &plan.sort_key)?;

    require(
        !key.parts().any(is_insertion),
        "`$natural` can only end the `sort_key` of entries that are not unique",
    )?;
    let mut names = HashSet::from([ID_INDEX, names::NATURAL]);
    let mut indexes = Vec::new();
    for index in &plan.indexes {
        require(
            !index.name.is_empty() && names.insert(&index.name),
            format!("index name `{}` is empty or taken", index.name),
        )?;
        indexes.extend(compile_index(index).map_err(|problem| in_index(&index.name, problem))?);
    }

    let on_id = IndexSpec::on_id(collation.clone());
    let applies_to_key = |spec: &IndexSpec| spec.is_total() && spec.collation == collation;
    let makes_key_unique = |spec: &IndexSpec| spec.unique && applies_to_key(spec) && key.covers(spec);
    if !makes_key_unique(&on_id) && !indexes.iter().any(|index| makes_key_unique(&index.spec)) {
        key.sort.push(id_part());
    }
    for index in &indexes {
        let is_enforced = applies_to_key(&index.spec) && key.enforces(&index.spec);
        check_against_key(index, &key, is_enforced).map_err(|problem| in_index(&index.name, problem))?;
    }
    check_counts(&indexes)?;

    if plan.index_id && !key.enforces(&on_id) {
        let key = Key { partition: vec![id_part()], sort: Vec::new() };
        indexes.push(Index::built_in(ID_INDEX, on_id.clone(), key, false));
    }
    if plan.index_insertion {
        require(
            key.is_only_sharded() && key.sort == [id_part()] && !key.can_move(),
            "`index_insertion` needs shards as the `partition_key`, and `_id` as the `sort_key`",
        )?;
        let key = Key {
            partition: key.partition.clone(),
            sort: vec![Part::Insertion { path: Path::id(), descending: false }],
        };
        indexes.push(Index::built_in(names::NATURAL, IndexSpec { unique: false, ..on_id }, key, true));
    }
    let mut counters = compile_counters(plan, &collation)?;
    // An expired document is gone before anything could count it out.
    counters.retain(|_| indexes.iter().all(|index| index.spec.expire_after_seconds.is_none()));
    Ok(Table { plan: plan.clone(), key, collation, indexes, counters, observed: Observed::default() })
}

fn compile_counters(plan: &CollectionPlan, collation: &Collation) -> Checked<Vec<Counter>> {
    require(plan.counters.len() <= MAX_COUNTERS, format!("a collection can have {MAX_COUNTERS} counters"))?;
    let field = |name: &String| {
        let path = Path::parse(name).ok().filter(|path| !path.has_position());
        path.ok_or_else(|| {
            Unsupported(format!(
                "a counter cannot go by `{name}`: give a field, with no position in an array"
            ))
        })
    };
    let compile = |(number, counter): (usize, &CounterPlan)| {
        require(
            (1..=MAX_SHARDS).contains(&counter.shards),
            format!("a counter's `shards` must be from 1 to {MAX_SHARDS}"),
        )?;
        let is_repeated =
            counter.fields.iter().enumerate().any(|(at, name)| counter.fields[..at].contains(name));
        require(!is_repeated, "a counter names one field twice")?;
        Ok(Counter::new(
            number,
            counter,
            counter.fields.iter().map(field).collect::<Checked<_>>()?,
            collation,
        ))
    };
    plan.counters.iter().enumerate().map(compile).collect()
}

/// `None` for an index that has no bearing on what is stored.
fn compile_index(plan: &IndexPlan) -> Checked<Option<Index>> {
    let (is_unique, spec) = (plan.definition.is_unique(), plan.definition.spec());
    let storage = plan.storage;
    if is_unique && !matches!(storage, Storage::Entries | Storage::Key) {
        let cause = spec.err().map_or("only \"entries\" or \"key\" can enforce it", |cause| &cause.0);
        return Err(Unsupported(format!(
            "it is unique, but {cause}; to give that up, write \"unique\": false"
        )));
    }
    let spec = match (spec, storage) {
        (Err(_), Storage::None) => return Ok(None),
        (spec, _) => {
            spec.map_err(|cause| Unsupported(format!("{cause}; its storage must be \"none\"")))?.clone()
        }
    };

    if spec.as_computed().is_some() && storage != Storage::None {
        let usual = IndexPlan::unplaced(plan.name.clone(), plan.definition.clone()).placed_by_default();
        let fields = |plan: &IndexPlan| {
            let parts = plan.partition_key.iter().chain(&plan.sort_key);
            Vec::from_iter(parts.filter(|part| !matches!(part, KeyPart::Shard { .. })).cloned())
        };
        require(
            storage == Storage::Entries && plan.checked == Some(true) && fields(plan) == fields(&usual),
            "a text, geospatial or wildcard index takes \"none\", or checked entries with the keys that `plan` gives it",
        )?;
    }
    let mut key = compile_key(&plan.partition_key, &plan.sort_key)?;
    let ends_with_insertion =
        storage == Storage::Entries && !is_unique && key.sort.last().is_some_and(is_insertion);
    require(
        key.parts().filter(|part| is_insertion(part)).count() == usize::from(ends_with_insertion),
        "`$natural` can only end the `sort_key` of entries that are not unique",
    )?;
    match storage {
        Storage::Entries if ends_with_insertion => {}
        Storage::Entries if is_unique => require(
            key.enforces(&spec),
            "to be unique, its keys must hold each of its fields and depend on no other",
        )?,
        Storage::Entries => {
            require(key.parts().next().is_some(), "it needs a `partition_key` or a `sort_key`")?;
            // Documents with equal values need entries of their own.
            if spec.collation != Collation::SIMPLE {
                key.sort.push(Part::TieBreak { path: Path::id() });
            } else if !key.parts().any(|part| part.spells(&Path::id())) {
                key.sort.push(id_part());
            }
        }
        Storage::Gsi => require(!key.partition.is_empty(), "a GSI needs a `partition_key`")?,
        Storage::Lsi => require(!key.sort.is_empty(), "an LSI needs a `sort_key`")?,
        Storage::Key | Storage::None => {}
    }
    let native = matches!(storage, Storage::Lsi | Storage::Gsi).then(|| native_index(plan));
    let carried = if storage == Storage::Entries {
        carried(plan, &spec)?
    } else {
        require(
            native.is_some() || plan.projection.is_none(),
            "only entries, an LSI or a GSI have a `projection`",
        )?;
        require(plan.omit.is_none() && plan.checked.is_none(), "only entries have `omit` or `checked`")?;
        None
    };
    require(storage == Storage::Gsi || !plan.eventual, "only a GSI can be `eventual`")?;
    let scalar = plan.scalar.iter().map(|field| Path::parse(field)).collect::<Checked<_>>()?;
    Ok(Some(Index {
        name: plan.name.as_str().into(),
        spec,
        storage,
        key,
        native,
        is_eventual: plan.eventual,
        scalar,
        is_checked: plan.checked == Some(true),
        carried,
        history: None,
        is_declared: !plan.proposed,
        is_hidden: !plan.proposed && plan.definition.is_hidden(),
        is_incomplete: false,
    }))
}

fn carried(plan: &IndexPlan, spec: &IndexSpec) -> Checked<Option<Carried>> {
    require(plan.checked != Some(true) || !plan.carries_fields(), "checked entries cannot carry fields")?;
    let needed =
        Vec::from_iter(spec.fields.iter().map(|field| field.path.names()[0].clone()).chain(["_id".into()]));
    Ok(match (&plan.projection, &plan.omit) {
        (Some(_), Some(_)) => {
            return Err(Unsupported("it can have `projection` or `omit`, but not both".into()));
        }
        (Some(fields), None) => Some(Carried::Only([&fields[..], &needed].concat())),
        (None, Some(fields)) => {
            Some(Carried::AllBut(fields.iter().filter(|name| !needed.contains(name)).cloned().collect()))
        }
        (None, None) => None,
    })
}

fn is_insertion(part: &Part) -> bool {
    matches!(part, Part::Insertion { .. })
}

fn native_index(plan: &IndexPlan) -> NativeIndex {
    let name = names::native_index(plan.first_name());
    let is_local = plan.storage == Storage::Lsi;
    let projection = plan.projection.as_ref().map(|fields| {
        let fields = fields.iter().map(|field| names::attribute_for(field, true).into_owned());
        // Without these, what the index returns could not be decoded.
        let mut attributes: Vec<_> =
            fields.chain(["_id", names::SHAPE, names::PARTS].map(String::from)).collect();
        attributes.sort();
        attributes.dedup();
        attributes
    });
    NativeIndex {
        partition_attribute: if is_local {
            names::PARTITION_KEY.into()
        } else {
            format!("{}_{name}", names::PARTITION_KEY)
        },
        sort_attribute: (!plan.sort_key.is_empty()).then(|| format!("{}_{name}", names::SORT_KEY)),
        name,
        is_local,
        projection,
    }
}

fn check_against_key(index: &Index, key: &Key, is_enforced: bool) -> Checked<()> {
    match index.storage {
        Storage::Key if index.spec.unique => require(
            is_enforced,
            "the table's key enforces a unique index only if it is made of exactly that index's fields, \
             and the index is neither sparse nor partial; use \"entries\"",
        ),
        Storage::Key => require(key.covers(&index.spec), "the table's key does not hold all of its fields"),
        Storage::Lsi => {
            require(!key.sort.is_empty(), "DynamoDB allows an LSI only on a table with a sort key")?;
            let shares_partition = index.key.partition.is_empty() || index.key.partition == key.partition;
            require(shares_partition, "an LSI has the table's `partition_key`; leave its own out")
        }
        _ => Ok(()),
    }
}

fn check_counts(indexes: &[Index]) -> Checked<()> {
    let count = |storage| indexes.iter().filter(|index| index.storage == storage).count();
    require(count(Storage::Lsi) <= MAX_LSIS, format!("DynamoDB allows {MAX_LSIS} LSIs on a table"))?;
    require(count(Storage::Gsi) <= MAX_GSIS, format!("DynamoDB allows {MAX_GSIS} GSIs on a table"))?;
    let projected = indexes.iter().filter_map(|index| index.native.as_ref()?.projection.as_ref()).flatten();
    require(
        projected.count() <= MAX_PROJECTED,
        format!("DynamoDB allows {MAX_PROJECTED} projected attributes on a table"),
    )
}

fn compile_key(partition: &[KeyPart], sort: &[KeyPart]) -> Checked<Key> {
    let compile = |parts: &[KeyPart]| parts.iter().map(compile_part).collect::<Checked<_>>();
    Ok(Key { partition: compile(partition)?, sort: compile(sort)? })
}

fn compile_part(part: &KeyPart) -> Checked<Part> {
    Ok(match *part {
        KeyPart::Field { ref field, bucket: None, descending } if field == names::NATURAL => {
            Part::Insertion { path: Path::id(), descending }
        }
        KeyPart::Field { ref field, bucket, descending } => {
            let path = Path::parse(field)?;
            match bucket {
                Some(bucket) => Part::Bucket { path, bucket, descending },
                None => Part::Field { path, descending },
            }
        }
        KeyPart::Shard { shards, ref of } => {
            require((1..=MAX_SHARDS).contains(&shards), format!("`shards` must be from 1 to {MAX_SHARDS}"))?;
            require(!of.is_empty(), "`of` needs at least one field")?;
            Part::Shard {
                count: shards,
                of: of.iter().map(|field| Path::parse(field)).collect::<Checked<_>>()?,
            }
        }
    })
}

fn id_part() -> Part {
    Part::Field { path: Path::id(), descending: false }
}

fn in_index(name: &str, problem: Unsupported) -> Unsupported {
    Unsupported(format!("index `{name}`: {problem}"))
}

fn collation_of(plan: &CollectionPlan) -> Checked<Collation> {
    let invalid =
        |cause: &dyn std::fmt::Display| Unsupported(format!("`options` is not valid JSON: {cause}"));
    let bson =
        json::parse_document(plan.options.as_deref().unwrap_or("{}")).map_err(|cause| invalid(&cause))?;
    Collation::in_options(Doc::parse(&bson).map_err(|cause| invalid(&cause))?)
}
