//! Creating collections and views.

use std::time::Duration;

use dynaport_catalog::{Amendment, Definition, Lifecycle, Origin, Phase};
use dynaport_layout::Observed;
use dynaport_layout::plan::{CollectionPlan, IndexPlan, KeyPart, Storage, ViewPlan};
use dynaport_mql::raw::{Builder, Doc, DocBuf};
use dynaport_mql::{Code, Collation, Namespace, order};

use super::kinds::with_first_index;
use super::specification::{DeclaredIndex, default_name};
use super::tables::NewCollection;
use super::{declared_indexes, options, read_definition, refuse, write_definition};
use crate::catalog_cache::{CatalogCache, CollectionMeta, Decision, Snapshot, View};
use crate::maintain::expiry::Deleter;
use crate::{Collection, Result, Store};

/// Long enough for DynamoDB to refuse a table. It takes seconds to make one, which only the first write waits for.
const TABLE_WAIT: Duration = Duration::from_millis(300);

/// The keys of a new collection's table. The members mean what they do in `plan.toml`.
#[derive(Clone, Debug)]
pub struct Design {
    pub partition_key: Vec<KeyPart>,
    pub sort_key: Vec<KeyPart>,
    /// Whether `_id` gets a unique index where the key is something else.
    pub index_id: bool,
    pub indexes: Vec<IndexPlan>,
}

impl Design {
    /// Keyed by these fields, which a unique index declares to name one document. `_id` is unique too, unless
    /// you [waive](Self::waive_id) that.
    pub fn keyed_by(partition: &[&str], sort: &[&str]) -> Self {
        let key =
            [partition, sort].concat().into_iter().fold(Builder::new(), |key, field| key.with(field, 1));
        let key = key.finish();
        let name = default_name(key.as_doc());
        let definition = Builder::new().with("key", key).with("unique", true).finish().into();
        let parts = |fields: &[&str]| fields.iter().copied().map(KeyPart::field).collect();
        Self {
            partition_key: parts(partition),
            sort_key: parts(sort),
            index_id: true,
            indexes: vec![IndexPlan { storage: Storage::Key, ..IndexPlan::unplaced(name, definition) }],
        }
    }

    /// Leaves `_id` unchecked: a second document with the same `_id` and another key is accepted. An insert
    /// is then one PutItem rather than a transaction. It is safe if the store makes every `_id`.
    pub fn waive_id(self) -> Self {
        Self { index_id: false, ..self }
    }

    pub(super) fn applied_to(&self, plan: CollectionPlan) -> CollectionPlan {
        let Self { partition_key, sort_key, index_id, indexes } = self.clone();
        CollectionPlan { partition_key, sort_key, index_id, indexes, index_insertion: false, ..plan }
    }
}

impl Store {
    /// Creates a collection with keys of your choice, where [`create`](Self::create) keys it by `_id`.
    ///
    /// A collection that exists keeps its keys and its `index_id`. It gets those of the indexes that it lacks.
    pub async fn create_designed(&self, namespace: &Namespace, design: &Design) -> Result<Collection> {
        let indexes = declared_indexes(&design.applied_to(CollectionPlan::by_id(namespace, |_| false)))?;
        let collection = self.collection(namespace.clone());
        if collection.entry().await?.is_none() {
            Box::pin(self.0.catalog_cache.create_as(namespace, &DocBuf::default(), Some(design))).await?;
        }
        Box::pin(collection.create_indexes(indexes)).await.map(|_| collection)
    }

    /// Creates a collection, or with `viewOn` a view. One that exists with the same options will do.
    pub async fn create(&self, namespace: &Namespace, options: Doc<'_>) -> Result<()> {
        let catalog_cache = &self.0.catalog_cache;
        let options = options::normalize("create", options)?;
        let existing = match options.get("viewOn") {
            Some(_) => catalog_cache.create_view(namespace, &options).await?,
            None => catalog_cache.create(namespace, &options).await?,
        };
        existing.map_or(Ok(()), |existing| require_same_options(namespace, &existing, &options))
    }
}

pub(crate) fn require_same_options(namespace: &Namespace, existing: &DocBuf, wanted: &DocBuf) -> Result<()> {
    if have_the_same_fields(existing.as_doc(), wanted.as_doc()) {
        return Ok(());
    }
    refuse(
        Code::NamespaceExists,
        format!("namespace {namespace} already exists, but with different options: {existing:?}"),
    )
}

impl CatalogCache {
    /// Creates a collection. If the name is taken it changes nothing, and gives the options of what has it.
    pub async fn create(&self, namespace: &Namespace, options: &DocBuf) -> Result<Option<DocBuf>> {
        self.create_as(namespace, options, None).await
    }

    /// The definition that a first write would give a collection that does not exist.
    pub fn definition_if_created(&self, namespace: &Namespace) -> Result<Definition> {
        options::check_name(namespace)?;
        let new = NewCollection::new(&self.snapshot(), namespace, &DocBuf::default(), None);
        Ok(Definition::new(new.definition.plan, Lifecycle::serving(Origin::Created)))
    }

    /// For a definition that is not in the catalog.
    pub fn compile(&self, definition: &Definition) -> Result<CollectionMeta> {
        let is_watched = self.snapshot().contents.is_watched(&definition.plan.namespace);
        CollectionMeta::new(definition, &self.target, Deleter::Sweeper, is_watched)
    }

    async fn create_as(
        &self,
        namespace: &Namespace,
        options: &DocBuf,
        design: Option<&Design>,
    ) -> Result<Option<DocBuf>> {
        options::check_name(namespace)?;
        // DynamoDB is asked for the tables before the catalog names them, so it may take two tries.
        let mut requested: Option<(CollectionPlan, Phase)> = None;
        loop {
            let decide = |snapshot: &Snapshot| {
                if let Some(existing) = options_of(snapshot, namespace)? {
                    return Ok(Decision::unchanged(Ok(Some(existing))));
                }
                self.require_write_owner(snapshot, namespace)?;
                let NewCollection { definition, has_tables, set_aside, spare } =
                    NewCollection::new(snapshot, namespace, options, design);
                let plan = with_first_index(definition.plan.clone(), options);
                let definition = match plan == definition.plan {
                    true => definition,
                    false => Definition { observed: Observed::of_empty(&plan), plan, ..definition },
                };
                let definition = match &requested {
                    _ if has_tables => definition,
                    Some((plan, phase)) if *plan == definition.plan => definition.with_phase(phase.clone()),
                    _ => return Ok(Decision::unchanged(Err(definition.plan))),
                };
                let id_index = DeclaredIndex::on_id(options.get("collation")).listed();
                let description = options.with_field("idIndex", Some(id_index.as_doc().into()));
                let created = Decision::redefine(
                    self.with_event(definition, "create", namespace, description),
                    Ok(None),
                );
                Ok(spare.iter().fold(set_aside.into_iter().fold(created, Decision::and), Decision::without))
            };
            match self.define(&[namespace], decide).await? {
                Ok(existing) => return Ok(existing),
                Err(plan) => requested = Some((plan.clone(), self.request_tables(&plan).await?)),
            }
        }
    }

    /// Gives the phase that the collection begins in.
    async fn request_tables(&self, plan: &CollectionPlan) -> Result<Phase> {
        self.require_free_tables(plan).await?;
        // With a standby Region the tables may prove to have no replica, and the client has to hear that.
        let wait = if self.dynamo.has_regions() { Duration::MAX } else { TABLE_WAIT };
        match tokio::time::timeout(wait, self.create_tables(plan)).await {
            Ok(created) => created.map(|()| Phase::Opening),
            Err(_) => Ok(Phase::Provisioning),
        }
    }

    async fn create_view(&self, namespace: &Namespace, options: &DocBuf) -> Result<Option<DocBuf>> {
        options::check_name(namespace)?;
        self.define(&[namespace], |snapshot| match options_of(snapshot, namespace)? {
            None => define_view(snapshot, namespace, options, None),
            existing => Ok(Decision::unchanged(existing)),
        })
        .await
    }
}

pub(super) fn define_view<T>(
    snapshot: &Snapshot,
    namespace: &Namespace,
    options: &DocBuf,
    reply: T,
) -> Result<Decision<T>> {
    let plan = ViewPlan { namespace: namespace.clone(), options: write_definition(options) };
    let mut source = View::new(&plan)?.source;
    for _ in 0..View::MAX_DEPTH {
        if source == *namespace {
            return refuse(
                Code::GraphContainsCycle,
                format!("View cycle detected: {namespace} would rest on itself"),
            );
        }
        match snapshot.contents.views.get(&source) {
            Some(below) => source = View::new(below)?.source,
            None => {
                return Ok(Decision {
                    amendments: vec![Amendment::View(namespace.clone(), Some(plan))],
                    reply,
                });
            }
        }
    }
    refuse(
        Code::ViewDepthLimitExceeded,
        format!("View depth limit exceeded; maximum depth is {}", View::MAX_DEPTH),
    )
}

/// Those of the collection or the view, if there is one.
pub(crate) fn options_of(snapshot: &Snapshot, namespace: &Namespace) -> Result<Option<DocBuf>> {
    let of_view = snapshot.contents.views.get(namespace).map(|view| Some(&*view.options));
    let of_collection = snapshot.existing(namespace).map(|found| found.plan.options.as_deref());
    of_view.or(of_collection).map(read_definition).transpose()
}

/// In any order, and with numbers compared by value.
pub(super) fn have_the_same_fields(a: Doc<'_>, b: Doc<'_>) -> bool {
    let is_in_b = |(name, ours)| {
        b.fields()
            .any(|(other, theirs)| name == other && order::compare(ours, theirs, &Collation::SIMPLE).is_eq())
    };
    a.fields().count() == b.fields().count() && a.fields().all(is_in_b)
}
