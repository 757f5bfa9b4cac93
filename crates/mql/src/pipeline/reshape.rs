//! The stages that make one document of each, which are also those that an update may use.

use super::stage::{self, split_stage};
use crate::expression::{Named, Result, fail};
use crate::raw::{Builder, Doc, DocBuf, Value, View};
use crate::{Code, Expression, Projection, Scope};

#[derive(Clone, Debug)]
pub struct Reshape(Vec<Step>);

#[derive(Clone, Debug)]
enum Step {
    Project(Projection),
    Replace(Expression),
}

impl Reshape {
    /// The stages of a pipeline update, as the body of their array.
    pub fn parse(stages: Doc<'_>, scope: &Scope) -> Result<Self> {
        let mut steps = Vec::new();
        for stage in stages.values() {
            let (name, argument) = split_stage(stage)?;
            steps.extend(Self::parse_stage(&name, argument, scope)?.0);
        }
        Ok(Self(steps))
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
        Ok(Self(vec![step]))
    }

    pub fn apply(&self, doc: Doc<'_>) -> Result<DocBuf> {
        let Some((first, rest)) = self.0.split_first() else { return Ok(doc.into()) };
        rest.iter().try_fold(first.apply(doc)?, |doc, step| step.apply(doc.as_doc()))
    }
}

impl Step {
    fn apply(&self, doc: Doc<'_>) -> Result<DocBuf> {
        match self {
            Self::Project(projection) => projection.reshape(doc),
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
    Ok(Named::new(40229, 40415, &[("newRoot", 40414)]).read("$replaceRoot", spec.into())?[0]
        .unwrap_or(Value::NULL))
}
