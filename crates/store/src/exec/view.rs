//! A view is a collection with stages in front.

use std::sync::Arc;

use dynaport_mql::pipeline::Pipeline;
use dynaport_mql::raw::{Builder, Doc, DocBuf, OwnedValue};
use dynaport_mql::{Code, Error, Scope};

use crate::catalog_cache::{CollectionMeta, Entry, View};
use crate::exec::scope_of;
use crate::{Aggregation, Collection, Documents, Query, Result};

/// What a name comes to once its views are taken away.
pub(super) struct Resolved {
    pub collection: Collection,
    /// Unset if the collection does not exist.
    pub meta: Option<Arc<CollectionMeta>>,
    /// The view that was named, if it was one.
    pub view: Option<Arc<View>>,
    /// Those of all the views, the innermost's first.
    stages: Vec<DocBuf>,
}

impl Collection {
    pub(crate) async fn find_in_view(&self, query: Query) -> Result<Documents> {
        let Query { filter, sort, projection, variables, skip, limit, collation, hint, accepts_lag } = query;
        let count = |count: u64| OwnedValue::from(i64::try_from(count).unwrap_or(i64::MAX));
        let given = |spec: DocBuf| (!spec.as_doc().is_empty()).then(|| spec.into());
        let stages = [
            ("$match", given(filter)),
            ("$sort", given(sort)),
            ("$skip", (skip > 0).then(|| count(skip))),
            ("$limit", limit.map(count)),
            ("$project", given(projection)),
        ];
        let stages =
            stages.into_iter().filter_map(|(name, spec)| Some(Builder::new().with(name, spec?).finish()));
        self.aggregate(Aggregation { pipeline: stages.collect(), collation, variables, hint, accepts_lag })
            .await
    }

    pub(super) async fn resolve(&self) -> Result<Resolved> {
        let mut resolved = Resolved { collection: self.clone(), meta: None, view: None, stages: Vec::new() };
        for _ in 0..=View::MAX_DEPTH {
            match resolved.collection.entry().await? {
                Some(Entry::View(view)) => {
                    resolved.collection = self.sibling(&view.source.collection);
                    resolved.stages.splice(..0, view.pipeline.iter().cloned());
                    resolved.view.get_or_insert(view);
                }
                Some(Entry::Collection(meta)) => return Ok(Resolved { meta: Some(meta), ..resolved }),
                None => return Ok(resolved),
            }
        }
        let message = format!("{} rests on more than {} views", self.namespace, View::MAX_DEPTH);
        Err(Error::new(Code::ViewDepthLimitExceeded, message))
    }
}

impl Resolved {
    pub fn parse(&self, stages: Vec<DocBuf>, scope: &Scope) -> Result<Pipeline> {
        if let Some(view) = &self.view
            && scope_of(view.collation.as_ref(), Doc::EMPTY, None)?.collation != scope.collation
        {
            return Err(Error::new(
                Code::OptionNotSupportedOnView,
                "Cannot override a view's default collation",
            ));
        }
        Pipeline::parse(&[self.stages.clone(), stages].concat(), scope)
    }
}
