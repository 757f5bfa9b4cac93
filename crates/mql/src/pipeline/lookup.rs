//! Reading `$lookup` and `$unionWith`, and working out what a document asks of the other collection.

use std::collections::HashMap;

use super::leading::{junction, test};
use super::stage::{self, path};
use super::{Pipeline, Place, Source};
use crate::expression::{FieldPath, Named, OPTIONAL, Result, check_variable_name, fail};
use crate::raw::{Builder, Doc, DocBuf, Kind, OwnedValue, Value, View};
use crate::{Code, Expression, Scope, Variable};

/// A pipeline over another collection. It is kept as written, since a view's stages may come before it.
#[derive(Clone, Debug)]
pub struct Foreign {
    pub collection: Option<String>,
    pub stages: Vec<DocBuf>,
}

#[derive(Debug)]
pub struct Lookup {
    pub foreign: Foreign,
    /// `localField` and `foreignField`.
    pub on: Option<(FieldPath, String)>,
    variables: Vec<(String, Expression)>,
    pub into: FieldPath,
}

/// All that the joined documents depend on.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Question {
    /// An array's body: the values that the foreign field must have one of.
    pub keys: DocBuf,
    /// The variables that are not missing.
    variables: DocBuf,
}

pub fn collection_name(name: Value<'_>, code: i32) -> Result<String> {
    match name.as_str() {
        Some("") => fail!(Code::InvalidNamespace, "a collection's name cannot be empty"),
        Some(name) if name.contains('\0') => {
            fail!(Code::InvalidNamespace, "a collection's name cannot hold a zero byte")
        }
        Some(name) => Ok(name.into()),
        None => fail!(code, "a collection must be named by a string, not by {}", name.kind().alias()),
    }
}

impl Foreign {
    pub(super) fn parse_union(argument: Value<'_>, scope: &Scope, place: Place) -> Result<Self> {
        const UNION: Named = Named::new(9, 40415, &[("coll", OPTIONAL), ("pipeline", OPTIONAL)]);
        let given = if argument.as_str().is_some() {
            vec![Some(argument), None]
        } else {
            UNION.read("$unionWith", argument)?
        };
        let collection = given[0].map(|name| collection_name(name, 14)).transpose()?;
        Self::parse(collection, given[1], scope, place.inside("$unionWith")?)
    }

    fn parse(
        collection: Option<String>,
        pipeline: Option<Value<'_>>,
        scope: &Scope,
        place: Place,
    ) -> Result<Self> {
        let stages = pipeline.map(stage::list).transpose()?.unwrap_or_default();
        let needs_none = matches!(Pipeline::parse_at(&stages, scope, place)?.source, Source::Itself);
        if collection.is_none() && !needs_none {
            fail!(Code::FailedToParse, "a pipeline without a collection must start with $documents");
        }
        Ok(Self { collection: collection.filter(|_| !needs_none), stages })
    }
}

impl Lookup {
    pub(super) fn parse(argument: Value<'_>, scope: &Scope, place: Place) -> Result<Self> {
        #[rustfmt::skip]
        const LOOKUP: Named = Named::new(9, 9, &[
            ("from", OPTIONAL), ("as", 9), ("localField", OPTIONAL), ("foreignField", OPTIONAL), ("let", OPTIONAL),
            ("pipeline", OPTIONAL),
        ]);
        let given = LOOKUP.read("$lookup", argument)?;
        if given[1..4].iter().flatten().any(|field| field.as_str() == Some("")) {
            fail!(9, "'as', 'localField' and 'foreignField' of $lookup cannot be empty");
        }
        let on = match (given[2], given[3], given[4], given[5]) {
            (_, _, Some(_), None) => fail!(9, "$lookup with a 'let' argument must also specify 'pipeline'"),
            (Some(local), Some(foreign), ..) => {
                Some((path(local, 9, "localField")?, path(foreign, 9, "foreignField")?.to_string()))
            }
            (None, None, _, Some(_)) => None,
            _ => fail!(9, "$lookup requires either 'pipeline' or both 'localField' and 'foreignField'"),
        };
        let variables = parse_variables(given[4], 9, scope)?;
        let mut inner = scope.clone();
        inner.variables.extend(variables.iter().map(|(name, _)| (name.clone(), Variable::Unknown)));
        let collection = given[0].map(|name| collection_name(name, 9)).transpose()?;
        let foreign = Foreign::parse(collection, given[5], &inner, place.inside("$lookup")?)?;
        Ok(Self { foreign, on, variables, into: path(given[1].unwrap_or(Value::NULL), 9, "as")? })
    }

    pub fn question(&self, doc: Doc<'_>) -> Result<Question> {
        let mut keys = Vec::new();
        if let Some((local, _)) = &self.on {
            values_at(doc.into(), &local.0, &mut keys);
            keys.extend(keys.is_empty().then_some(Value::NULL));
        }
        let mut variables = Builder::new();
        for (name, definition) in &self.variables {
            definition.evaluate(doc)?.get().inspect(|value| variables.push(name, *value));
            crate::expression::build::check_size(variables.size())?;
        }
        let keys = OwnedValue::array(keys).as_value().as_array().map(DocBuf::from).unwrap_or_default();
        Ok(Question { keys, variables: variables.finish() })
    }

    /// The pipeline that answers a question, and the scope for it.
    pub fn pipeline(&self, question: &Question, scope: &Scope) -> (Vec<DocBuf>, Scope) {
        let (mut stages, mut scope) = (self.foreign.stages.clone(), scope.clone());
        if let Some((_, field)) = &self.on {
            let after_documents = usize::from(self.foreign.collection.is_none());
            stages.insert(after_documents, matching(one_of(field, question.keys.as_doc().values())));
        }
        let values: HashMap<_, _> = question.variables.as_doc().fields().collect();
        for (name, _) in &self.variables {
            let value =
                values.get(name.as_bytes()).map_or(Variable::Missing, |&value| Variable::Value(value.into()));
            scope.variables.push((name.clone(), value));
        }
        (stages, scope)
    }
}

impl Question {
    pub fn size(&self) -> usize {
        size_of::<Self>() + self.keys.as_bytes().len() + self.variables.as_bytes().len()
    }
}

pub fn parse_variables(
    given: Option<Value<'_>>,
    code: i32,
    scope: &Scope,
) -> Result<Vec<(String, Expression)>> {
    let Some(variables) = given.map_or(Some(Doc::EMPTY), Value::as_document) else {
        fail!(code, "'let' must be an object")
    };
    let parse =
        |(name, definition)| Ok((check_variable_name(name)?.into(), Expression::parse(definition, scope)?));
    variables.fields().map(parse).collect()
}

pub fn matching(filter: DocBuf) -> DocBuf {
    Builder::new().with("$match", filter).finish()
}

/// A filter for a field that equals one of these, each taken as a value and never as a pattern or an operator.
pub fn one_of<'a>(field: &str, values: impl Iterator<Item = Value<'a>>) -> DocBuf {
    let is_plain = |value: &Value<'_>| {
        value.kind() != Kind::Regex
            && !value.as_document().is_some_and(|doc| doc.fields().any(|(name, _)| name.starts_with(b"$")))
    };
    let values = values.map(|value| if value == Value::UNDEFINED { Value::NULL } else { value });
    let (plain, odd): (Vec<_>, Vec<_>) = values.partition(is_plain);
    let mut tests = Vec::from_iter(odd.into_iter().map(|value| test(field, "$eq", value)));
    if !plain.is_empty() || tests.is_empty() {
        tests.push(test(field, "$in", OwnedValue::array(plain)));
    }
    junction("$or", tests)
}

/// Every value at a path, with arrays opened. Here a number in the path does pick an element.
pub fn values_at<'a>(value: Value<'a>, path: &[String], found: &mut Vec<Value<'a>>) {
    match (path.split_first(), value.view()) {
        (None, View::Array(elements)) => found.extend(elements.values()),
        (None, _) => found.push(value),
        (Some((name, _)), View::Array(elements)) if name.parse::<usize>().is_err() => {
            elements
                .values()
                .filter(|element| element.kind() == Kind::Document)
                .for_each(|element| values_at(element, path, found));
        }
        (Some((name, rest)), View::Document(doc) | View::Array(doc)) => {
            doc.get(name).into_iter().for_each(|child| values_at(child, rest, found));
        }
        _ => {}
    }
}
