//! Creating, dropping and listing a collection's indexes.

use dynaport_catalog::{Definition, Phase};
use dynaport_layout::Table;
use dynaport_layout::plan::{CounterPlan, IndexPlan};
use dynaport_mql::raw::{Builder, Doc, DocBuf, Value};
use dynaport_mql::{Code, Error, ID_INDEX, Namespace, json};

use super::specification::DeclaredIndex;
use super::{kinds, not_found, read_definition, refuse, required, wrong_type};
use crate::catalog_cache::{CatalogCache, Decision, NamespaceEntry, Snapshot, is_a_view};
use crate::{Collection, Result};

const MAX_INDEXES: usize = 64;

/// The counts include `_id_`, but for a time series or a clustered collection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IndexesCreated {
    pub before: usize,
    pub after: usize,
    pub created_collection: bool,
}

impl Collection {
    /// Builds the indexes that do not exist yet, while reads and writes go on. Either all of them come
    /// to exist, or none. An index without a `name` gets the one that drivers give it.
    pub async fn create_indexes(&self, specifications: Vec<DocBuf>) -> Result<IndexesCreated> {
        if specifications.is_empty() {
            return refuse(Code::BadValue, "Must specify at least one index to create");
        }
        let (catalog_cache, namespace) = (&self.store.0.catalog_cache, &self.namespace);
        if let Some(transaction) = &self.transaction {
            return transaction.create_indexes(namespace, &specifications).await;
        }
        let (mut created_collection, mut before) = (false, None);
        // Success is finding them there: another gateway may have taken the build over, and failed.
        loop {
            let snapshot = catalog_cache.trusted_snapshot().await?;
            let meta = match snapshot.entry(namespace)? {
                Some(NamespaceEntry::View(_)) => return Err(is_a_view(namespace)),
                Some(NamespaceEntry::Collection(meta)) => meta,
                None => {
                    missing(&specifications, &[DeclaredIndex::on_id(None)])?;
                    created_collection |=
                        catalog_cache.create(namespace, &DocBuf::default()).await?.is_none();
                    continue;
                }
            };
            let existing = DeclaredIndex::all_in(meta.read.plan())?;
            // A conflict with an index that is just being dropped is for the latest catalog to decide.
            if missing(&specifications, &existing).is_ok_and(|missing| missing.is_empty()) {
                let after = kinds::index_count(meta.read.plan())?;
                return Ok(IndexesCreated { before: before.unwrap_or(after), after, created_collection });
            }
            if let Some(existed) = catalog_cache.declare_before_tables(namespace, &specifications).await? {
                before = Some(existed);
                continue;
            }
            let decide = |snapshot: &Snapshot| match snapshot.existing(namespace) {
                Some(definition) => build(catalog_cache, definition, &specifications),
                None => Ok(Decision::unchanged(None)),
            };
            before = catalog_cache.define(&[namespace], decide).await?.or(before);
        }
    }

    /// As [`create_indexes`](Self::create_indexes), but passes over options that MongoDB does not know.
    pub async fn create_indexes_leniently(&self, specifications: Vec<DocBuf>) -> Result<IndexesCreated> {
        let known =
            specifications.iter().map(|specification| DeclaredIndex::known_options(specification.as_doc()));
        self.create_indexes(known.collect()).await
    }

    /// As [`create_indexes`](Self::create_indexes), for indexes of entries with the keys that a plan gives them.
    pub async fn build_planned(&self, indexes: &[IndexPlan]) -> Result<()> {
        let decide = |snapshot: &Snapshot| {
            let now = required(snapshot, &self.namespace)?;
            if indexes.iter().all(|index| now.plan.indexes.contains(index)) {
                return Ok(Decision::unchanged(true));
            }
            let next = indexes.iter().try_fold(now.clone(), |next, index| next.place_index(index))?;
            Ok(Decision::redefine(building(now, next), false))
        };
        while !self.store.0.catalog_cache.define(&[&self.namespace], decide).await? {}
        Ok(())
    }

    /// Builds the plan's counters, with these added, and returns once reads use them. Gateways would build the plan's own
    /// by themselves, in the background.
    pub async fn build_counters(&self, added: &[CounterPlan]) -> Result<()> {
        let decide = |snapshot: &Snapshot| {
            let mut next = required(snapshot, &self.namespace)?.clone();
            for counter in added {
                if !next.plan.counters.contains(counter) {
                    next.plan.counters.push(counter.clone());
                    next.forget_counts();
                }
            }
            Table::new(&next.plan).map_err(|cause| Error::new(Code::BadValue, cause.to_string()))?;
            Ok(self.store.0.catalog_cache.begin_counting(next))
        };
        self.store.0.catalog_cache.define(&[&self.namespace], decide).await
    }

    /// Drops the indexes that a name, an array of names, a key pattern or `"*"` selects. Their entries are removed,
    /// after a second in the background. Gives the number of indexes that there were.
    pub async fn drop_indexes(&self, which: Value<'_>) -> Result<usize> {
        let decide = |snapshot: &Snapshot| {
            let definition = required(snapshot, &self.namespace)?;
            let existing = DeclaredIndex::all_in(&definition.plan)?;
            let (chosen, count) = (select(&existing, which)?, kinds::index_count(&definition.plan)?);
            if chosen.contains(&ID_INDEX) {
                return refuse(Code::InvalidOptions, "cannot drop _id index");
            } else if chosen.is_empty() {
                return Ok(Decision::unchanged(count));
            }
            let retiring = Phase::Retiring { indexes: definition.plan.indexes.clone() };
            let mut next = definition.drop_indexes(|name| chosen.contains(&name))?.with_phase(retiring);
            for index in existing.chunks(1).filter(|index| chosen.contains(&&*index[0].name)) {
                next = self.store.0.catalog_cache.with_event(
                    next,
                    "dropIndexes",
                    &self.namespace,
                    described(index),
                );
            }
            Ok(Decision::redefine(next, count))
        };
        let catalog_cache = &self.store.0.catalog_cache;
        let before = catalog_cache.snapshot();
        let count = catalog_cache.define(&[&self.namespace], decide).await?;
        self.store.free_key(&self.namespace, &before).await.map(|()| count)
    }

    /// As `listIndexes` gives them, `_id_` first.
    pub async fn indexes(&self) -> Result<Vec<DocBuf>> {
        match self.store.0.catalog_cache.entry(&self.namespace).await? {
            Some(NamespaceEntry::Collection(meta)) => {
                let listed = kinds::listed_indexes(&meta.options, meta.declared_indexes());
                Ok(listed.into_iter().map(super::index_kinds::as_listed).collect())
            }
            Some(NamespaceEntry::View(_)) => Err(is_a_view(&self.namespace)),
            None => Err(not_found(&self.namespace)),
        }
    }
}

impl CatalogCache {
    /// Gives the number of indexes before, if it adds any. Until a collection has tables there is nothing to build.
    async fn declare_before_tables(
        &self,
        namespace: &Namespace,
        specifications: &[DocBuf],
    ) -> Result<Option<usize>> {
        let decide = |snapshot: &Snapshot| {
            let Some(found) = snapshot.existing(namespace).filter(|found| !found.has_tables()) else {
                return Ok(Decision::unchanged(None));
            };
            let existing = DeclaredIndex::all_in(&found.plan)?;
            let missing = missing(specifications, &existing)?;
            let declared =
                self.with_event(declaring(found, &missing)?, "createIndexes", namespace, described(&missing));
            Ok(if missing.is_empty() {
                Decision::unchanged(None)
            } else {
                Decision::redefine(declared, Some(kinds::index_count(&found.plan)?))
            })
        };
        let existed = self.amend(decide).await?;
        if existed.is_some() {
            self.settle(self.snapshot().contents.version).await?;
        }
        Ok(existed)
    }
}

/// Replies with the number of indexes before, if it adds any.
fn build(
    catalog_cache: &CatalogCache,
    definition: &Definition,
    specifications: &[DocBuf],
) -> Result<Decision<Option<usize>>> {
    let existing = DeclaredIndex::all_in(&definition.plan)?;
    let missing = missing(specifications, &existing)?;
    if missing.is_empty() {
        return Ok(Decision::unchanged(None));
    }
    if let Some(next) =
        missing.iter().find_map(|index| definition.without_namesake(&index.name, &index.definition))
    {
        let retiring = Phase::Retiring { indexes: definition.plan.indexes.clone() };
        return Ok(Decision::redefine(next.with_phase(retiring), None));
    }
    let built = building(definition, declaring(definition, &missing)?);
    let built =
        catalog_cache.with_event(built, "createIndexes", &definition.plan.namespace, described(&missing));
    Ok(Decision::redefine(built, Some(kinds::index_count(&definition.plan)?)))
}

/// For a collection with no documents. `None` if it has all of the indexes.
pub(crate) fn with_indexes(definition: &Definition, specifications: &[DocBuf]) -> Result<Option<Definition>> {
    let missing = missing(specifications, &DeclaredIndex::all_in(&definition.plan)?)?;
    (!missing.is_empty()).then(|| declaring(definition, &missing)).transpose()
}

fn declaring(definition: &Definition, indexes: &[DeclaredIndex]) -> Result<Definition> {
    let options = read_definition(definition.plan.options.as_deref())?;
    indexes.iter().try_for_each(|index| kinds::check_index(&options, index.definition.as_doc()))?;
    indexes
        .iter()
        .try_fold(definition.clone(), |next, index| next.declare_index(&index.name, &index.definition))
}

/// A change event's `operationDescription`.
fn described(indexes: &[DeclaredIndex]) -> DocBuf {
    let (mut description, listed) =
        (Builder::new(), Vec::from_iter(indexes.iter().map(DeclaredIndex::listed)));
    description.push_array("indexes", listed.iter().map(|index| index.as_doc().into()));
    description.finish()
}

/// The definition that takes a collection from the indexes of `now` to those of `next`.
pub(crate) fn building(now: &Definition, mut next: Definition) -> Definition {
    let indexes = std::mem::replace(&mut next.plan.indexes, now.plan.indexes.clone());
    next.with_phase(Phase::Announcing { indexes })
}

/// The specified indexes that do not exist.
fn missing(specifications: &[DocBuf], existing: &[DeclaredIndex]) -> Result<Vec<DeclaredIndex>> {
    let mut missing = Vec::new();
    for specification in specifications {
        let index = DeclaredIndex::parse(specification.as_doc(), &existing[0]).map_err(|error| Error {
            message: format!("Error in specification {specification:?} :: caused by :: {error}"),
            ..error
        })?;
        if index.is_among(existing)? {
            continue;
        } else if index.is_among(&missing)? {
            return refuse(
                Code::OperationFailed,
                format!("Cannot build two identical indexes: {}", index.name),
            );
        } else if let Some(other) =
            existing.iter().chain(&missing).find(|other| index.is_text() && other.is_text())
        {
            let code = if other.has_key(index.definition.key_pattern().into()) {
                Code::IndexOptionsConflict
            } else {
                Code::CannotCreateIndex
            };
            return refuse(
                code,
                format!(
                    "only one text index per collection allowed, found existing text index \"{}\"",
                    other.name
                ),
            );
        } else if existing.len() + missing.len() >= MAX_INDEXES {
            return refuse(
                Code::CannotCreateIndex,
                format!("add index fails, too many indexes: the limit is {MAX_INDEXES}"),
            );
        }
        missing.push(index);
    }
    Ok(missing)
}

fn select<'a>(existing: &'a [DeclaredIndex], which: Value<'_>) -> Result<Vec<&'a str>> {
    let names = match (which.as_str(), which.as_array()) {
        (Some("*"), _) => return Ok(existing[1..].iter().map(|index| &*index.name).collect()),
        (_, Some(names)) => Doc::values(names).collect(),
        _ => vec![which],
    };
    let mut chosen = Vec::new();
    for which in names {
        let name = &*find(existing, which)?.name;
        if chosen.contains(&name) {
            return refuse(Code::IndexNotFound, format!("the index [{name}] is named twice"));
        }
        chosen.push(name);
    }
    Ok(chosen)
}

/// The one index with this name or this key pattern.
pub(super) fn find<'a>(existing: &'a [DeclaredIndex], which: Value<'_>) -> Result<&'a DeclaredIndex> {
    if let Some(name) = which.as_str() {
        let found = existing.iter().find(|index| index.name == name);
        return found
            .ok_or_else(|| Error::new(Code::IndexNotFound, format!("index not found with name [{name}]")));
    }
    which.as_document().ok_or_else(|| wrong_type("index", "a name or a key pattern", which))?;
    let key = json::to_text(which);
    match existing.iter().filter(|index| index.has_key(which)).collect::<Vec<_>>()[..] {
        [index] => Ok(index),
        [] => refuse(Code::IndexNotFound, format!("can't find index with key: {key}")),
        _ => refuse(
            Code::AmbiguousIndexKeyPattern,
            format!("several indexes found for key: {key}, identify by name instead"),
        ),
    }
}
