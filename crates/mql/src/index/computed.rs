//! Text, geospatial and wildcard indexes, whose keys are computed and are no values of the document.
//!
//! The fields of such an index's [`IndexSpec`](super::IndexSpec) are those of its keys, with names such as `$term`
//! that no filter can test. The router asks it which of those keys a query needs.

use std::sync::Arc;

use super::WildcardIndex;
use crate::geo::{Area, GeoIndex};
use crate::options::Unsupported;
use crate::raw::{Doc, Kind, OwnedValue};
use crate::text::{TextIndex, TextSearch};
use crate::{Comparison, Condition, Error, Path, Test, operand};

#[derive(Clone, Debug, PartialEq)]
pub enum ComputedIndex {
    Text(Arc<TextIndex>),
    Geo(Arc<GeoIndex>),
    Wildcard(Arc<WildcardIndex>),
}

/// What every match of a filter has, and a computed index can look for.
#[derive(Clone, Debug)]
pub enum Search {
    /// Unset stands for a search whose words are unknown.
    Text(Option<Arc<TextSearch>>),
    Area(Path, Area),
}

/// Ranges of keys that together hold every match. Each has one test for each field of the key.
pub type Lookups = Vec<Vec<Test>>;

impl ComputedIndex {
    /// `None` for an index of another kind.
    pub(super) fn parse(spec: Doc<'_>, key: Doc<'_>) -> Result<Option<Self>, Unsupported> {
        let wildcard = key.fields().find(|(name, _)| name.ends_with(b"$**"));
        Ok(match (key.values().find_map(|kind| kind.as_str()), wildcard) {
            (Some("text"), _) => Some(Self::Text(TextIndex::parse(spec, key)?.into())),
            (Some(plugin @ ("2d" | "2dsphere")), None) => {
                Some(Self::Geo(GeoIndex::parse(spec, key, plugin)?.into()))
            }
            (None, Some((field, _))) => {
                Some(Self::Wildcard(WildcardIndex::parse(spec, &operand::text(field))?.into()))
            }
            _ => None,
        })
    }

    pub(super) fn key_fields(&self) -> Vec<Path> {
        let named = |names: &[&str]| Vec::from_iter(names.iter().filter_map(|name| Path::parse(name).ok()));
        match self {
            Self::Text(index) => [index.prefix.clone(), named(&[TextIndex::KEY_FIELD])].concat(),
            Self::Geo(_) => named(&GeoIndex::KEY_FIELDS),
            Self::Wildcard(_) => named(&WildcardIndex::KEY_FIELDS),
        }
    }

    /// The fields that its keys are computed from. Unset if any may be.
    pub fn sources(&self) -> Option<Vec<Path>> {
        match self {
            Self::Text(index) => index.sources(),
            Self::Geo(index) => Some(index.paths.clone()),
            Self::Wildcard(_) => None,
        }
    }

    /// Gives MongoDB's error for a document that it would not put into such an index.
    pub fn validate(&self, doc: Doc<'_>) -> Result<(), Error> {
        match self {
            Self::Text(index) => index.validate(doc),
            Self::Geo(index) => index.validate(doc),
            Self::Wildcard(_) => Ok(()),
        }
    }

    /// A document that [`validate`](Self::validate) refuses may have none.
    pub fn keys(&self, doc: Doc<'_>) -> Vec<Vec<OwnedValue>> {
        match self {
            Self::Text(index) => index.keys(doc),
            Self::Geo(index) => index.keys(doc),
            Self::Wildcard(index) => index.keys(doc),
        }
    }

    /// The ways in which it can serve one branch of a filter that has these searches.
    pub fn choices(&self, branch: &[&Condition], searches: &[Search]) -> Vec<Lookups> {
        let serve = |search: &Search| match (self, search) {
            (Self::Geo(index), Search::Area(path, area)) if index.paths[0] == *path => index.lookups(*area),
            (Self::Text(index), Search::Text(search)) => {
                let terms = match search {
                    Some(search) => search.terms_in(index)?.iter().map(|term| term.as_str().into()).collect(),
                    None => [OwnedValue::from("word")].into(),
                };
                let prefix = index.prefix.iter().map(|path| equality(branch, path).cloned());
                Some(vec![prefix.chain([Some(Test::In(terms))]).collect::<Option<_>>()?])
            }
            _ => None,
        };
        match self {
            Self::Wildcard(index) => index.choices(branch).into_iter().map(|tests| vec![tests]).collect(),
            _ => searches.iter().filter_map(serve).collect(),
        }
    }
}

pub(crate) fn equality<'c>(branch: &[&'c Condition], field: &Path) -> Option<&'c Test> {
    branch.iter().find_map(|condition| match condition {
        Condition::Field(path, test @ Test::Compare(Comparison::Equal, value)) if path == field => {
            (value.as_value().kind() != Kind::Array).then_some(test)
        }
        _ => None,
    })
}

impl Search {
    /// Stand-ins for those of a query of which only the shape is known.
    pub fn nominal(filter: &Condition) -> Vec<Self> {
        let is_spatial =
            |operator: &str| ["$geo", "$near", "$within"].iter().any(|start| operator.starts_with(start));
        let search = |condition: &Condition| match condition {
            Condition::Other(operator) if operator == "$text" => Some(Self::Text(None)),
            Condition::Field(path, Test::Other(operator)) if is_spatial(operator) => {
                Some(Self::Area(path.clone(), Area::nominal()))
            }
            _ => None,
        };
        filter.conjuncts().into_iter().filter_map(search).collect()
    }
}
