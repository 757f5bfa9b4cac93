//! Choosing and computing a document's fields: `find`'s projection, `$project`, `$unset` and `$addFields`.

mod add_fields;
mod arrays;
mod parse;
mod tree;

pub(crate) use arrays::Slice;
use tree::{Application, Mode, Rule, Tree};

use crate::expression::{FieldPath, Result};
use crate::raw::{Doc, DocBuf, Value};
use crate::{Code, Error, Matcher, Scope};

#[derive(Clone, Debug)]
pub struct Projection {
    mode: Mode,
    tree: Tree,
    slices: Vec<(FieldPath, Slice)>,
    positional: Option<FieldPath>,
}

impl Projection {
    /// The projection of a `find`. An empty one keeps everything.
    pub fn parse(spec: Doc<'_>, scope: &Scope) -> Result<Self> {
        parse::parse(spec, scope, parse::Dialect::Find)
    }

    /// `$project`, which has none of `find`'s array operators.
    pub(crate) fn parse_stage(spec: Doc<'_>, scope: &Scope) -> Result<Self> {
        parse::parse(spec, scope, parse::Dialect::Stage)
    }

    /// Refuses a filter that cannot tell which element `$` means.
    pub fn paired_with(self, filter: &Matcher) -> Result<Self> {
        if self.positional.is_some() && filter.has_expression() {
            let message = "$expr is not allowed in the filter of a positional projection";
            return Err(Error::new(Code::QueryFeatureNotAllowed, message));
        }
        Ok(self)
    }

    /// `filter` is the one that found the document, and tells which element `$` means.
    pub fn apply(&self, doc: Doc<'_>, filter: &Matcher) -> Result<DocBuf> {
        let mut projected = self.reshape(doc)?;
        if let Some(path) = &self.positional {
            projected = arrays::positional(path, projected, filter.position(doc)?)?;
        }
        self.slices.iter().try_fold(projected, |doc, (path, slice)| slice.at(&path.0, doc.as_doc()))
    }

    pub(crate) fn reshape(&self, doc: Doc<'_>) -> Result<DocBuf> {
        self.tree.document(doc, Application { mode: self.mode, root: doc, placeholder: None })
    }

    /// [`reshape`](Self::reshape), with `placeholder` for each computed value that is missing. `placed` is the
    /// document with the placeholders of earlier stages.
    pub(crate) fn reshape_keeping_places(
        &self,
        doc: Doc<'_>,
        placed: Doc<'_>,
        placeholder: Value<'_>,
    ) -> Result<DocBuf> {
        let input = if self.mode == Mode::Amend { placed } else { doc };
        self.tree.document(input, Application { mode: self.mode, root: doc, placeholder: Some(placeholder) })
    }

    /// The top-level fields whose values it computes, or computes something within.
    pub(crate) fn computed(&self) -> impl Iterator<Item = &[u8]> {
        self.tree.computed()
    }

    /// Whether a top-level field comes out as it went in.
    pub(crate) fn preserves(&self, name: &[u8]) -> bool {
        matches!((self.tree.rule(name), self.mode), (Some(Rule::Keep), _) | (None, Mode::Amend))
    }

    /// The top-level fields that it reads, if it only picks some.
    pub(crate) fn picked(&self) -> Option<Vec<&[u8]>> {
        let named = self.tree.rules().filter(|(_, rule)| !matches!(rule, Rule::Drop)).map(|(name, _)| name);
        (self.mode == Mode::Include && !self.tree.computes()).then(|| named.collect())
    }

    /// The top-level fields that it drops unread, if it computes nothing.
    pub(crate) fn dropped(&self) -> impl Iterator<Item = &[u8]> {
        let dropped =
            self.tree.rules().filter(|(_, rule)| !self.tree.computes() && matches!(rule, Rule::Drop));
        dropped.map(|(name, _)| name)
    }

    fn new(mode: Mode) -> Self {
        Self { mode, tree: Tree::default(), slices: Vec::new(), positional: None }
    }
}
