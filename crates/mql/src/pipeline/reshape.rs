//! The stages that make one document of each, which are also those that an update may use.

use std::collections::HashSet;
use std::sync::LazyLock;

use super::stage::{self, split_stage};
use super::{Stage, fill};
use crate::expression::build::{Array, Object};
use crate::expression::{Datum, FieldPath, NamedArguments, Result, fail};
use crate::raw::{Builder, Doc, DocBuf, OwnedValue, Value, View};
use crate::{Code, Expression, Path, Projection, Scope, metadata};

/// In MongoDB, a field that is set to `$$REMOVE` or to a missing value keeps its place for a later stage that sets
/// it again. This value holds that place. It never leaves a [`Reshape`], and is random so that no document has it.
static PLACEHOLDER: LazyLock<OwnedValue> =
    LazyLock::new(|| OwnedValue::binary(0, &fastrand::u128(..).to_le_bytes()));

#[derive(Clone, Debug, Default)]
pub struct Reshape {
    steps: Vec<Step>,
    /// Those of the stages that it was parsed from.
    pub(super) names: Vec<String>,
    /// The top-level fields that they compute.
    computed: HashSet<Box<[u8]>>,
    /// Whether two steps compute one of those. If not, no place needs holding.
    recomputes: bool,
    /// Whether documents have [`metadata`] to pass on.
    keeps_metadata: bool,
}

#[derive(Clone, Debug)]
enum Step {
    Project(Projection),
    Replace(Expression),
    /// Unlike `$set` it does not go into arrays: whatever is on the way becomes a document.
    Put(FieldPath, Expression),
}

impl Reshape {
    /// The stages of a pipeline update, as the body of their array.
    pub fn parse(stages: Doc<'_>, scope: &Scope) -> Result<Self> {
        let (mut all, scope) = (Self::default(), Scope { is_unoptimized: true, ..scope.clone() });
        for stage in stages.values() {
            let (name, argument) = split_stage(stage)?;
            // A `$fill` with nothing but values is a `$set`.
            let filling = (name == "$fill").then(|| fill::parse(argument, &scope)).transpose()?;
            all.append(match filling.as_deref() {
                Some([Stage::Reshape(set)]) => set.clone(),
                _ => Self::parse_stage(&name, argument, &scope)?,
            });
        }
        Ok(all)
    }

    /// What `$geoNear` adds to each document from its metadata.
    pub(super) fn of_geo_near(fields: Vec<(FieldPath, Expression)>) -> Self {
        let steps = fields.into_iter().map(|(path, value)| Step::Put(path, value)).collect();
        Self { steps, names: vec!["$geoNear".into()], keeps_metadata: true, ..Self::default() }
    }

    pub fn append(&mut self, next: Self) {
        self.names.extend(next.names);
        self.steps.extend(next.steps);
        self.keeps_metadata |= next.keeps_metadata;
        for name in next.computed {
            self.recomputes |= !self.computed.insert(name);
        }
    }

    pub(super) fn parse_stage(name: &str, argument: Value<'_>, scope: &Scope) -> Result<Self> {
        let step = match (name, argument.as_document()) {
            ("$project", Some(spec)) if spec.is_empty() => {
                fail!(51272, "projection specification must have at least one field")
            }
            ("$project", Some(spec)) => Step::Project(Projection::parse_stage(spec, scope)?),
            ("$project", None) => fail!(15969, "$project specification must be an object"),
            ("$addFields" | "$set", Some(spec)) => Step::Project(Projection::parse_additions(spec, scope)?),
            ("$addFields" | "$set", None) => fail!(40272, "{name} specification stage must be an object"),
            ("$unset", _) => Step::Project(Projection::parse_stage(exclusion(argument)?.as_doc(), scope)?),
            ("$replaceWith", _) => Step::Replace(Expression::parse(argument, scope)?),
            ("$replaceRoot", Some(spec)) => Step::Replace(Expression::parse(new_root(spec)?, scope)?),
            ("$replaceRoot", None) => {
                fail!(40229, "expected an object as specification for $replaceRoot stage")
            }
            _ if !stage::exists(name) => fail!(40324, "Unrecognized pipeline stage name: '{name}'"),
            _ => fail!(Code::InvalidOptions, "{name} is not allowed to be used within an update"),
        };
        let computed = match &step {
            Step::Project(projection) => projection.computed().map(Box::from).collect(),
            Step::Replace(_) | Step::Put(..) => HashSet::new(),
        };
        Ok(Self {
            steps: vec![step],
            names: vec![name.into()],
            computed,
            recomputes: false,
            keeps_metadata: scope.metadata.any(),
        })
    }

    pub fn apply(&self, doc: Doc<'_>) -> Result<DocBuf> {
        if self.keeps_metadata {
            let next =
                |last: DocBuf, step: &Step| Ok(metadata::carried(doc, step.apply(last.as_doc())?.as_doc()));
            return self.steps.iter().try_fold(doc.into(), next);
        } else if self.recomputes {
            return self.apply_keeping_places(doc);
        }
        let Some((first, rest)) = self.steps.split_first() else { return Ok(doc.into()) };
        rest.iter().try_fold(first.apply(doc)?, |doc, step| step.apply(doc.as_doc()))
    }

    pub(super) fn preserves(&self, name: &[u8]) -> bool {
        let preserves = |step: &Step| match step {
            Step::Project(projection) => projection.preserves(name),
            Step::Put(path, _) => path.0[0].as_bytes() != name,
            Step::Replace(_) => false,
        };
        metadata::is_hidden(name) || self.steps.iter().all(preserves)
    }

    /// The top-level fields of its input that it reads, if it begins by picking some.
    pub fn picked(&self) -> Option<Vec<Path>> {
        let Step::Project(first) = self.steps.first()? else { return None };
        first.picked()?.into_iter().map(|name| Path::parse(str::from_utf8(name).ok()?).ok()).collect()
    }

    /// The top-level fields of its input that it begins by dropping.
    pub fn dropped(&self) -> Vec<String> {
        let Some(Step::Project(first)) = self.steps.first() else { return Vec::new() };
        first.dropped().filter_map(|name| str::from_utf8(name).ok()).map(String::from).collect()
    }

    fn apply_keeping_places(&self, doc: Doc<'_>) -> Result<DocBuf> {
        let (mut doc, mut placed) = (DocBuf::from(doc), DocBuf::from(doc));
        for step in &self.steps {
            placed = match step {
                Step::Project(projection) => projection.reshape_keeping_places(
                    doc.as_doc(),
                    placed.as_doc(),
                    PLACEHOLDER.as_value(),
                )?,
                Step::Replace(_) | Step::Put(..) => step.apply(doc.as_doc())?,
            };
            doc = without_placeholders(placed.as_doc().into())?.document().unwrap_or(Doc::EMPTY).into();
        }
        Ok(doc)
    }
}

fn without_placeholders(value: Value<'_>) -> Result<Datum<'_>> {
    let placeholder = PLACEHOLDER.as_value();
    Ok(match value.view() {
        _ if value == placeholder => Datum::Missing,
        _ if memchr::memmem::find(value.as_bytes(), placeholder.as_bytes()).is_none() => value.into(),
        View::Document(doc) => {
            let mut kept = Object::default();
            doc.fields().try_for_each(|(name, value)| kept.push(name, without_placeholders(value)?))?;
            kept.finish()?.into()
        }
        View::Array(elements) => {
            let mut kept = Array::default();
            elements.values().try_for_each(|element| kept.push(without_placeholders(element)?.or_null()))?;
            kept.finish()?.into()
        }
        _ => value.into(),
    })
}

impl Step {
    fn apply(&self, doc: Doc<'_>) -> Result<DocBuf> {
        match self {
            Self::Project(projection) => projection.reshape(doc),
            Self::Put(path, expression) => path.set(doc, expression.evaluate(doc)?.get()),
            Self::Replace(expression) => {
                let root = expression.evaluate(doc)?;
                match root.document() {
                    Some(root) => Ok(root.into()),
                    None => {
                        fail!(40228, "the new root must evaluate to an object, but is {}", root.type_name())
                    }
                }
            }
        }
    }
}

/// The projection that `$unset` stands for.
fn exclusion(paths: Value<'_>) -> Result<DocBuf> {
    let paths = match paths.view() {
        View::String(_) => vec![paths],
        View::Array(paths) if paths.is_empty() => fail!(31119, "$unset must name at least one field"),
        View::Array(paths) => paths.values().collect(),
        _ => fail!(31002, "$unset specification must be a string or an array"),
    };
    let mut spec = Builder::new();
    for path in paths {
        match path.view() {
            View::String(path) if path.contains(&0) => {
                fail!(9527900, "a field's name cannot hold a zero byte")
            }
            View::String(path) => spec = spec.with(path, false),
            _ => fail!(
                31120,
                "$unset specification must be a string or an array containing only string values"
            ),
        }
    }
    Ok(spec.finish())
}

fn new_root(spec: Doc<'_>) -> Result<Value<'_>> {
    Ok(NamedArguments::new(40229, 40415, &[("newRoot", 40414)]).read("$replaceRoot", spec.into())?[0]
        .unwrap_or(Value::NULL))
}
