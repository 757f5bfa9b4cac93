//! A query's filter, parsed once for both of its uses: testing documents, and choosing keys.

use std::sync::Arc;

use crate::geo::Near;
use crate::matcher::{FilterNode, Parser};
use crate::raw::{Builder, Doc, DocBuf, Value};
use crate::searches::Searches;
use crate::{Condition, Error, Matcher, Scope};

/// Cheap to clone. The default matches every document.
///
/// ```
/// # use dynaport_mql::{Filter, Scope, json, raw::Doc};
/// let written = json::parse_document("{total: {$gt: 5}, state: {$ne: 'paid'}}")?;
/// let filter = Filter::parse(Doc::parse(&written)?, &Scope::default())?;
/// assert_eq!(filter.condition().to_string(), "state $ne ?, total > ?");
/// assert!(filter.matches(Doc::parse(&json::parse_document("{total: 6}")?)?)?);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Filter(Arc<ParsedFilter>);

#[derive(Clone, Debug, Default)]
struct ParsedFilter {
    matcher: Matcher,
    condition: Condition,
    written: Vec<DocBuf>,
    searches: Searches,
    carries_metadata: bool,
}

impl Filter {
    pub fn parse(filter: Doc<'_>, scope: &Scope) -> Result<Self, Error> {
        Self::parse_with(Parser::for_query(scope), filter, scope)
    }

    /// Refuses `$expr`, as MongoDB does in an upsert whether or not a document matches.
    pub fn parse_for_upsert(filter: Doc<'_>, scope: &Scope) -> Result<Self, Error> {
        Self::parse_with(Parser::for_upsert(scope), filter, scope)
    }

    fn parse_with(parser: Parser<'_>, filter: Doc<'_>, scope: &Scope) -> Result<Self, Error> {
        Self::of_tree(parser.filter(filter)?, filter, scope)
    }

    /// That of a `$geoNear`.
    pub(crate) fn of_near(near: Near, scope: &Scope) -> Self {
        let written = Builder::new().with("$geoNear", &*format!("{near:?}")).finish();
        Self::of_tree(FilterNode::Near(near.into()), written.as_doc(), scope).expect("it has one search")
    }

    fn of_tree(root: FilterNode, filter: Doc<'_>, scope: &Scope) -> Result<Self, Error> {
        let searches = Searches::of(&root)?;
        // Taken before the tree is simplified, so that a query's shape does not depend on its values.
        let condition = root.condition();
        let written = Vec::from_iter((!filter.is_empty()).then(|| filter.into()));
        Ok(Self(Arc::new(ParsedFilter {
            matcher: Matcher::new(root, scope),
            condition,
            written,
            searches,
            carries_metadata: false,
        })))
    }

    /// Like [`parse`](Self::parse), but a filter that is refused fails only when a document is tested. Its condition
    /// is that of [`Condition::parse`].
    pub(crate) fn parse_leniently(filter: Doc<'_>, scope: &Scope) -> Self {
        Self::parse(filter, scope).unwrap_or_else(|error| {
            let matcher = Matcher::new(FilterNode::Invalid(error.into()), scope);
            Self(Arc::new(ParsedFilter {
                matcher,
                condition: Condition::parse(filter),
                written: vec![filter.into()],
                ..ParsedFilter::default()
            }))
        })
    }

    /// The filter that matches what all of these do. They must have been parsed with one collation.
    pub fn all(filters: &[Self]) -> Self {
        let filters = Vec::from_iter(filters.iter().filter(|filter| !filter.is_empty()));
        if filters.len() <= 1 {
            return filters.first().copied().cloned().unwrap_or_default();
        }
        let conjuncts = filters.iter().flat_map(|filter| filter.condition().conjuncts());
        Self(Arc::new(ParsedFilter {
            matcher: Matcher::all(&Vec::from_iter(filters.iter().map(|filter| filter.matcher()))),
            condition: Condition::All(conjuncts.cloned().collect()),
            written: filters.iter().flat_map(|filter| filter.written()).cloned().collect(),
            searches: Searches::all(filters.iter().map(|filter| filter.searches())),
            carries_metadata: filters.iter().any(|filter| filter.carries_metadata()),
        }))
    }

    pub fn searches(&self) -> &Searches {
        &self.0.searches
    }

    /// The same, for a read that adds [metadata](crate::metadata) to its documents.
    pub fn carrying_metadata(mut self) -> Self {
        Arc::make_mut(&mut self.0).carries_metadata = true;
        self
    }

    pub fn carries_metadata(&self) -> bool {
        self.0.carries_metadata
    }

    /// Whether it looks at nothing but top-level fields that `is_chosen` accepts.
    pub fn reads_only(&self, is_chosen: &dyn Fn(&[u8]) -> bool) -> bool {
        self.written()
            .iter()
            .flat_map(|filter| filter.as_doc().fields())
            .all(|(name, value)| reads_only(name, value, is_chosen))
    }

    /// A weaker filter, made of those of its conditions that look only at the chosen top-level fields.
    pub fn restricted_to(&self, is_chosen: &dyn Fn(&[u8]) -> bool) -> Self {
        let scope = Scope { collation: self.matcher().collation().clone(), ..Scope::default() };
        let conditions = self.written().iter().flat_map(|filter| filter.as_doc().fields());
        let kept = conditions.filter(|(name, value)| reads_only(name, *value, is_chosen));
        let kept = kept.fold(Builder::new(), |kept, (name, value)| kept.with(name, value)).finish();
        Self::parse(kept.as_doc(), &scope).unwrap_or_default()
    }

    /// Whether it is `{}`.
    pub fn is_empty(&self) -> bool {
        self.0.written.is_empty()
    }

    pub fn matches(&self, doc: Doc<'_>) -> Result<bool, Error> {
        self.0.matcher.matches(doc)
    }

    pub fn matcher(&self) -> &Matcher {
        &self.0.matcher
    }

    /// What keys and indexes can use of it. Every document that matches meets this condition.
    pub fn condition(&self) -> &Condition {
        &self.0.condition
    }

    /// The documents that it was parsed from, all of which must hold.
    pub fn written(&self) -> &[DocBuf] {
        &self.0.written
    }

    /// Whether it calls `$rand`, and so may judge one document differently each time.
    pub fn is_random(&self) -> bool {
        self.written().iter().any(|filter| calls_rand(filter.as_doc()))
    }
}

fn calls_rand(expression: Doc<'_>) -> bool {
    expression.fields().any(|(name, value)| {
        matches!(name, b"$rand" | b"$sampleRate")
            || name != b"$literal" && value.as_document().or(value.as_array()).is_some_and(calls_rand)
    })
}

fn reads_only(name: &[u8], value: Value<'_>, is_chosen: &dyn Fn(&[u8]) -> bool) -> bool {
    match name {
        b"$and" | b"$or" | b"$nor" => {
            let branches = value.as_array().into_iter().flat_map(Doc::values).filter_map(Value::as_document);
            branches.flat_map(Doc::fields).all(|(name, value)| reads_only(name, value, is_chosen))
        }
        [b'$', ..] => false,
        path => is_chosen(crate::path::split_first(path).0),
    }
}
