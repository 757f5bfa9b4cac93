//! From a name to what the planner of a statement has to know: the collection, the views above it, and the scope.

use std::sync::Arc;

use dynaport_dynamo::Host;
use dynaport_mql::pipeline::Pipeline;
use dynaport_mql::raw::Doc;
use dynaport_mql::{Code, Collation, Error, Namespace, Scope};
use dynaport_query::{CollectionInfo, PlanContext};
use futures::FutureExt;

use crate::catalog_cache::{CollectionMeta, NamespaceEntry, View};
use crate::{Collection, Result, Store};

/// The name that MongoDB gives the collection of a pipeline that has none.
pub(super) const NO_COLLECTION: &str = "$cmd.aggregate";

/// The collection that a name stands for.
pub(super) struct ResolvedName {
    pub collection: Collection,
    /// Unset if the collection does not exist.
    pub meta: Option<Arc<CollectionMeta>>,
    /// The view that was named, if it was one, and then each that it rests on.
    pub views: Vec<(Namespace, Arc<View>)>,
}

/// The scope of a command that names no collation and no variables.
pub(crate) fn plain_scope(host: &Host) -> Scope {
    Scope { now: host.clock.unix_millis(), seed: host.random.rng().u64(..), ..Scope::default() }
}

impl Store {
    /// Stands in for the collection of a pipeline that starts with `$documents`.
    pub fn without_collection(&self, database: &str) -> Collection {
        self.collection(Namespace::new(database, NO_COLLECTION))
    }
}

impl Collection {
    /// It waits for the tables of a new collection.
    pub(crate) async fn entry(&self) -> Result<Option<NamespaceEntry>> {
        loop {
            match self.listed_entry().await? {
                Some(NamespaceEntry::Collection(meta)) if !meta.definition.has_tables() => {
                    self.store.0.catalog_cache.await_opening(&self.namespace).boxed().await?
                }
                entry => return Ok(entry),
            }
        }
    }

    async fn listed_entry(&self) -> Result<Option<NamespaceEntry>> {
        let entry = self.store.0.catalog_cache.entry(&self.namespace).await?;
        Ok(self.planned_layout().map(NamespaceEntry::Collection).or(entry))
    }

    /// A collection that has no tables yet is read as one that does not exist.
    pub(super) async fn resolve(&self) -> Result<ResolvedName> {
        let mut resolved = ResolvedName { collection: self.clone(), meta: None, views: Vec::new() };
        for _ in 0..=View::MAX_DEPTH {
            match resolved.collection.listed_entry().await? {
                Some(NamespaceEntry::View(view)) => {
                    let named =
                        std::mem::replace(&mut resolved.collection, self.sibling(&view.source.collection));
                    resolved.views.push((named.namespace, view));
                }
                Some(NamespaceEntry::Collection(meta)) if meta.definition.has_tables() => {
                    return Ok(ResolvedName { meta: Some(meta), ..resolved });
                }
                _ => return Ok(resolved),
            }
        }
        let message = format!("{} rests on more than {} views", self.namespace, View::MAX_DEPTH);
        Err(Error::new(Code::ViewDepthLimitExceeded, message))
    }

    /// The scope of a statement, before its own collation and `let`.
    pub(super) fn base_scope(&self, collation: Collation) -> Scope {
        let scope = match &self.scope {
            Some(of_pipeline) => Scope::clone(of_pipeline),
            None => Scope { collation, command_time: self.command_time, ..plain_scope(self.store.host()) },
        };
        let forbids_javascript = self.store.settings().forbids_javascript;
        Scope { keeps_empty_timestamps: self.keeps_empty_timestamps, forbids_javascript, ..scope }
    }

    pub(super) fn plan_context<'a>(&'a self, meta: Option<&'a CollectionMeta>) -> PlanContext<'a> {
        let info = |meta: &'a CollectionMeta| CollectionInfo {
            table: &meta.read,
            is_capped: meta.cap.is_some(),
            is_watched: meta.is_watched,
            uses_hidden_indexes: self.sees_expired,
            hides_expired: meta.hides_expired() && !self.sees_expired,
        };
        PlanContext {
            collection: meta.map(info),
            needs_current_items: self.transaction.is_some() || self.reads_items,
            ..PlanContext::absent(&self.namespace)
        }
    }
}

pub(super) fn collation_of(meta: Option<&CollectionMeta>) -> Collation {
    meta.map(|meta| meta.read.collation().clone()).unwrap_or_default()
}

impl ResolvedName {
    /// That of a statement which names none. A view does not inherit its collection's.
    pub fn default_collation(&self) -> Result<Collation> {
        match self.views.first() {
            Some((_, view)) => {
                Ok(Scope::default().with_options(view.collation.as_ref(), Doc::EMPTY)?.collation)
            }
            None => Ok(collation_of(self.meta.as_deref())),
        }
    }

    /// A view's pipeline is parsed for each command, whose `$$NOW` and seed it shares.
    pub fn parse_views(&self, scope: &Scope) -> Result<Vec<dynaport_query::View>> {
        if !self.views.is_empty() && self.default_collation()? != scope.collation {
            return Err(Error::new(
                Code::OptionNotSupportedOnView,
                "Cannot override a view's default collation",
            ));
        }
        let parse = |(namespace, view): &(Namespace, Arc<View>)| {
            let stages = Pipeline::parse(&view.pipeline, scope)?.stages;
            Ok(dynaport_query::View { namespace: namespace.clone(), stages })
        };
        self.views.iter().map(parse).collect()
    }

    pub fn plan_context<'a>(&'a self, views: &'a [dynaport_query::View]) -> PlanContext<'a> {
        PlanContext { views, ..self.collection.plan_context(self.meta.as_deref()) }
    }
}
