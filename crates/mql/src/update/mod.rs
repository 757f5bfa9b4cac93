//! What an update makes of a document.
//!
//! Operators are gathered into a [`tree`] by their paths, which finds conflicts and fixes the order of
//! new fields. [`apply`] walks it beside the document, and at each leaf an [`operator`] gives the new value.

mod apply;
mod container;
mod description;
mod filters;
mod operator;
mod pull;
mod push;
mod rename;
mod seed;
mod tree;

use apply::Application;
pub use description::describe_update;
use filters::ArrayFilters;
use tree::UpdateTree;

use crate::insert::{check_depth, check_id, stamped, with_id_first};
use crate::operand::{failed_to_parse, first_name, text};
use crate::order::compare;
use crate::pipeline::Reshape;
use crate::raw::{Doc, DocBuf, MAX_DOCUMENT_BYTES, OwnedValue, Value, View};
use crate::{Code, Collation, Error, Matcher, Scope};

/// Operators, a replacement or a pipeline, ready to be applied to documents.
///
/// ```
/// # use dynaport_mql::{Matcher, Scope, Update, json, raw::Doc};
/// let operators = json::parse_value("{$inc: {count: 1}}")?;
/// let update = Update::parse(operators.as_value(), None, &Scope::default())?;
/// let before = json::parse_document("{_id: 7, count: 1}")?;
/// let after = update.apply(Doc::parse(&before)?, &Matcher::default())?;
/// assert_eq!(after.as_bytes(), json::parse_document("{_id: 7, count: 2}")?);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Update {
    form: UpdateForm,
    scope: Scope,
    is_of_many: bool,
}

#[derive(Clone, Debug)]
enum UpdateForm {
    Operators { tree: UpdateTree, filters: ArrayFilters, is_positional: bool },
    Replacement(DocBuf),
    Pipeline(Reshape),
}

impl Update {
    /// `array_filters` is the body of the array.
    pub fn parse(update: Value<'_>, array_filters: Option<Doc<'_>>, scope: &Scope) -> Result<Self, Error> {
        let filters = ArrayFilters::parse(array_filters.unwrap_or(Doc::EMPTY), scope)?;
        let form = match update.view() {
            View::Document(operators) if first_name(operators).is_some_and(|name| name.starts_with(b"$")) => {
                let tree = UpdateTree::parse(operators, &filters, scope)?;
                UpdateForm::Operators { is_positional: tree.is_positional(), tree, filters }
            }
            View::Document(replacement) => UpdateForm::Replacement(stamped(replacement, scope)),
            View::Array(_) if !filters.is_empty() => {
                return Err(failed_to_parse("arrayFilters may not be specified for pipeline-style updates"));
            }
            View::Array(stages) => UpdateForm::Pipeline(Reshape::parse(stages, scope)?),
            _ => return Err(failed_to_parse("Update argument must be either an object or an array")),
        };
        Ok(Self { form, scope: scope.clone(), is_of_many: false })
    }

    /// The same update for many documents, each of which gets a timestamp of its own from `$currentDate`.
    /// Otherwise applying it twice to one document gives the same bytes.
    pub fn of_many(self) -> Self {
        Self { is_of_many: true, ..self }
    }

    pub fn is_replacement(&self) -> bool {
        matches!(self.form, UpdateForm::Replacement(_))
    }

    /// The document after the update; the same bytes if that changes nothing. `matcher` found the
    /// document, and says what `$` means.
    pub fn apply(&self, doc: Doc<'_>, matcher: &Matcher) -> Result<DocBuf, Error> {
        let changed = self.changed(doc, self.position(doc, matcher)?, false)?;
        if changed.as_doc() == doc { Ok(changed) } else { storable(changed, None) }
    }

    /// Whether MongoDB counts a document as modified though [`apply`](Self::apply) gave the same bytes, as
    /// after a `$push` that sorts what was in order.
    pub fn rewrites(&self, doc: Doc<'_>, matcher: &Matcher) -> Result<bool, Error> {
        Ok(match &self.form {
            UpdateForm::Operators { tree, filters, .. } => {
                let position = self.position(doc, matcher)?;
                self.pass(doc, filters, position, false).run(tree)?.is_some()
            }
            // It may have moved or dropped `_id`, which is put back.
            UpdateForm::Pipeline(stages) => stages.apply(doc)?.as_doc() != doc,
            // Only the very same bytes, or no field at all, change nothing.
            UpdateForm::Replacement(new) => new.as_doc() != doc && !new.as_doc().is_empty(),
        })
    }

    /// The document to insert when `filter` has matched none. It gets `new_id` if it would have no `_id`.
    pub fn upsert(&self, filter: &Matcher, new_id: [u8; 12]) -> Result<DocBuf, Error> {
        let seed = if self.is_replacement() { seed::id(filter)? } else { seed::fields(filter)? };
        let changed = self.changed(seed.as_doc(), None, true)?;
        changed.get("_id").map_or(Ok(()), check_id)?;
        storable(changed, Some(OwnedValue::object_id(new_id).as_value()))
    }

    fn position(&self, doc: Doc<'_>, matcher: &Matcher) -> Result<Option<usize>, Error> {
        match self.form {
            UpdateForm::Operators { is_positional: true, .. } => matcher.position(doc),
            _ => Ok(None),
        }
    }

    fn pass<'a>(
        &'a self,
        root: Doc<'a>,
        filters: &'a ArrayFilters,
        position: Option<usize>,
        inserts: bool,
    ) -> Application<'a> {
        Application { root, filters, position, inserts, is_one_of_many: self.is_of_many, scope: &self.scope }
    }

    fn changed(&self, doc: Doc<'_>, position: Option<usize>, inserts: bool) -> Result<DocBuf, Error> {
        match &self.form {
            UpdateForm::Operators { tree, filters, .. } => {
                Ok(self.pass(doc, filters, position, inserts).run(tree)?.unwrap_or_else(|| doc.into()))
            }
            UpdateForm::Pipeline(stages) => replaced(doc, stages.apply(doc)?.as_doc()),
            UpdateForm::Replacement(replacement) if replacement.as_doc() == doc => Ok(doc.into()),
            UpdateForm::Replacement(replacement) => {
                replacement.as_doc().fields().try_for_each(|(name, _)| check_top_level_name(name))?;
                replaced(doc, replacement.as_doc())
            }
        }
    }
}

fn replaced(old: Doc<'_>, new: Doc<'_>) -> Result<DocBuf, Error> {
    new.get("_id").map_or(Ok(()), check_id)?;
    match (old.get("_id"), new.get("_id")) {
        (Some(old), Some(new)) if compare(old, new, &Collation::SIMPLE).is_ne() => Err(immutable_id()),
        (Some(id), None) => Ok(with_id_first(new, id)),
        (Some(_), Some(id)) => Ok(with_id_first(new, id)),
        (None, _) => Ok(new.into()),
    }
}

fn storable(doc: DocBuf, new_id: Option<Value<'_>>) -> Result<DocBuf, Error> {
    let doc = match doc.get("_id").or(new_id) {
        Some(id) if first_name(doc.as_doc()) != Some(b"_id") => with_id_first(doc.as_doc(), id),
        _ => doc,
    };
    check_depth(doc.as_doc())?;
    check_size(doc.as_bytes().len())?;
    Ok(doc)
}

fn check_size(bytes: usize) -> Result<(), Error> {
    if bytes <= MAX_DOCUMENT_BYTES {
        return Ok(());
    }
    let message = format!("Resulting document after update is larger than {MAX_DOCUMENT_BYTES}");
    Err(Error::new(Code::BSONObjectTooLarge, message))
}

fn check_top_level_name(name: &[u8]) -> Result<(), Error> {
    if !name.starts_with(b"$") {
        return Ok(());
    }
    let message = format!(
        "The dollar ($) prefixed field '{}' is not allowed in the context of an update's replacement \
         document. Consider using an aggregation pipeline with $replaceWith.",
        text(name)
    );
    Err(Error::new(Code::DollarPrefixedFieldName, message))
}

fn immutable_id() -> Error {
    Error::new(
        Code::ImmutableField,
        "Performing an update on the path '_id' would modify the immutable field '_id'",
    )
}
