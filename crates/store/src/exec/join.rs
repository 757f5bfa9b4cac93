//! The reads that `$lookup`, `$graphLookup` and `$unionWith` make of other collections.
//!
//! Each is planned when it is asked for, since its keys come from the documents that are being joined.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use dynaport_mql::Scope;
use dynaport_mql::pipeline::{Database, Execution, Stage};
use dynaport_query::{QueryPlan, View, passes};
use futures::{StreamExt, TryFutureExt};

use super::executor::Executor;
use super::resolve::{NO_COLLECTION, ResolvedName};
use crate::{Collection, Documents, Result};

/// The collections of a pipeline's database, which it reads as it does its own.
pub(super) struct JoinedCollections {
    of: Collection,
    accepts_lag: bool,
    views: ParsedViews,
}

/// The views that the command has joined, each parsed once. As in MongoDB, a command keeps to the definition
/// that it first saw.
#[derive(Clone, Default)]
struct ParsedViews(Arc<Mutex<HashMap<String, ParsedView>>>);

#[derive(Clone)]
struct ParsedView {
    /// The collection under it.
    source: String,
    views: Arc<[View]>,
}

impl JoinedCollections {
    pub fn new(of: &Collection, accepts_lag: bool) -> Self {
        Self { of: Collection { batches: None, ..of.clone() }, accepts_lag, views: ParsedViews::default() }
    }
}

impl Database for JoinedCollections {
    fn aggregate(&self, collection: Option<&str>, stages: Vec<Stage>, execution: Execution) -> Documents {
        let collection = self.of.sibling(collection.unwrap_or(NO_COLLECTION));
        let (parsed, accepts_lag) = (self.views.clone(), self.accepts_lag);
        let documents = async move {
            let scope = execution.scope.clone();
            let (resolved, views) = parsed.resolve(&collection, &scope).await?;
            let context = resolved.plan_context(&views);
            let plan =
                passes::run(QueryPlan::pipeline(stages, None, accepts_lag, &context, &scope)?, &context)?;
            Executor { resolved, scope, accepts_lag }.documents(&plan, &execution).await
        };
        documents.try_flatten_stream().boxed()
    }
}

impl ParsedViews {
    async fn resolve(&self, named: &Collection, scope: &Scope) -> Result<(ResolvedName, Arc<[View]>)> {
        let name = &named.namespace.collection;
        let known = self.0.lock().unwrap_or_else(PoisonError::into_inner).get(name).cloned();
        if let Some(ParsedView { source, views }) = known {
            let resolved = named.sibling(&source).resolve().await?;
            // Otherwise a view has taken the place of the collection.
            if resolved.views.is_empty() {
                return Ok((resolved, views));
            }
        }
        let resolved = named.resolve().await?;
        let views: Arc<[View]> = resolved.parse_views(scope)?.into();
        if !views.is_empty() {
            let parsed =
                ParsedView { source: resolved.collection.namespace.collection.clone(), views: views.clone() };
            self.0.lock().unwrap_or_else(PoisonError::into_inner).insert(name.clone(), parsed);
        }
        Ok((resolved, views))
    }
}
