//! The parts of a filter that need, or can use, a text or a geospatial index.

use std::sync::Arc;

use crate::expression::{Result, fail};
use crate::geo::Near;
use crate::matcher::{FilterNode, ValueTest};
use crate::metadata::{self, Metadata};
use crate::raw::{Builder, Doc, DocBuf};
use crate::text::TextSearch;
use crate::{Code, ComputedIndex, Condition, Error, IndexSpec, Path, Search, index, operand};

#[derive(Clone, Debug, Default)]
pub struct Searches {
    /// Even if it is only in one branch of an `$or`.
    text: Option<Arc<TextSearch>>,
    near: Option<Arc<Near>>,
    /// What every match has, but for `near`.
    required: Vec<Search>,
}

impl Searches {
    pub(crate) fn of(root: &FilterNode) -> Result<Self> {
        let mut found = Self::default();
        for leaf in root.leaves() {
            match leaf {
                FilterNode::Text(text) if found.text.replace(text.clone()).is_some() => {
                    fail!(Code::BadValue, "Too many text expressions")
                }
                FilterNode::Near(near) if found.near.replace(near.clone()).is_some() => {
                    fail!(Code::BadValue, "Too many geoNear expressions")
                }
                _ => {}
            }
        }
        let mut is_near_required = false;
        for conjunct in root.conjuncts() {
            match conjunct {
                FilterNode::Text(text) => found.required.push(Search::Text(Some(text.clone()))),
                FilterNode::Near(_) => is_near_required = true,
                FilterNode::Field(path, ValueTest::Geo(test)) => {
                    found.required.extend(
                        Path::parse(&operand::text(path)).ok().map(|path| Search::Area(path, test.area())),
                    );
                }
                _ => {}
            }
        }
        match (&found.near, &found.text) {
            (Some(_), _) if !is_near_required => fail!(Code::BadValue, "geo $near must be top-level expr"),
            (Some(_), Some(_)) => fail!(Code::BadValue, "text and geoNear not allowed in same query"),
            _ => Ok(found),
        }
    }

    pub(crate) fn all<'s>(each: impl Iterator<Item = &'s Self>) -> Self {
        each.cloned().fold(Self::default(), |all, one| Self {
            text: all.text.or(one.text),
            near: all.near.or(one.near),
            required: [all.required, one.required].concat(),
        })
    }

    pub fn near(&self) -> Option<&Arc<Near>> {
        self.near.as_ref()
    }

    /// What they can tell of a match.
    pub fn metadata(&self) -> Metadata {
        Metadata { has_score: self.text.is_some(), has_distance: self.near.is_some() }
    }

    /// For the statements that cannot give documents in the order of their distance.
    pub fn refuse_near(&self) -> Result<()> {
        self.near.as_ref().map_or(Ok(()), |_| Err(near_not_allowed()))
    }

    /// Tells them the collection's indexes, without which they cannot be matched. Gives what every match has, with a
    /// `$near` last.
    pub fn bind(&self, indexes: &[&IndexSpec], filter: &Condition) -> Result<Vec<Search>> {
        let computed = || indexes.iter().filter_map(|index| index.as_computed());
        if let Some(text) = &self.text {
            let index = computed()
                .find_map(|index| if let ComputedIndex::Text(index) = index { Some(index) } else { None });
            let Some(index) = index else {
                fail!(Code::IndexNotFound, "text index required for $text query")
            };
            let has_prefix = |branch: &Vec<&Condition>| {
                index.prefix.iter().all(|field| index::equality(branch, field).is_some())
            };
            if !filter.branches(1000).iter().any(has_prefix) {
                fail!(
                    Code::NoQueryExecutionPlans,
                    "a $text query must name one value of each field before the text in its index"
                );
            }
            text.bind(index);
        }
        let mut required = self.required.clone();
        if let Some(near) = &self.near {
            near.bind(&Vec::from_iter(computed().filter_map(|index| {
                if let ComputedIndex::Geo(index) = index { Some(&**index) } else { None }
            })))?;
            required.extend(near.path().map(|path| Search::Area(path.clone(), near.area(f64::INFINITY))));
        }
        Ok(required)
    }

    /// A match with its [`metadata`].
    pub fn annotate(&self, doc: Doc<'_>) -> Result<DocBuf> {
        let mut found = Builder::new();
        // Under an `$or`, a match need not be one of the search's.
        if let Some(text) = &self.text
            && text.matches(doc)?
        {
            found = found.with(metadata::TEXT_SCORE, text.score(doc)?);
        }
        if let Some((distance, point)) = self.near.as_ref().and_then(|near| near.nearest(doc)) {
            found = found.with(metadata::DISTANCE, distance).with(metadata::POINT, point);
        }
        Ok(metadata::carried(found.finish().as_doc(), doc))
    }
}

pub(crate) fn near_not_allowed() -> Error {
    Error::new(
        Code(5626500),
        "$geoNear, $near, and $nearSphere are not allowed in this context, as they sort; use $geoWithin",
    )
}
