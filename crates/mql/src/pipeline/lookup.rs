//! Reading `$lookup` and `$unionWith`, and working out the key by which a document is joined.

use std::collections::HashMap;
use std::fmt::{self, Display, Formatter};

use super::PipelinePosition;
use super::equality::one_of;
use super::stage::{self, Stage, path};
use crate::expression::{FieldPath, NamedArguments, OPTIONAL, Result, check_variable_name, fail};
use crate::raw::{Builder, Doc, DocBuf, Kind, OwnedValue, Value, View};
use crate::{Code, Expression, Scope, Variable};

/// A pipeline over another collection.
#[derive(Clone, Debug)]
pub struct Foreign {
    /// Unset if it starts with `$documents`.
    pub collection: Option<String>,
    pub stages: Vec<Stage>,
}

#[derive(Debug)]
pub struct Lookup {
    pub foreign: Foreign,
    /// `localField` and `foreignField`.
    pub(super) on: Option<(FieldPath, String)>,
    variables: Vec<(String, Expression)>,
    /// The pipeline as it was written, if there are variables. Parsing computes whatever is constant, and a
    /// variable is a constant there, as in MongoDB. So the pipeline is parsed for each set of their values.
    template: Option<(Vec<DocBuf>, PipelinePosition)>,
    pub(super) into: FieldPath,
}

/// All that the joined documents depend on.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct JoinKey {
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
    pub(super) fn parse_union(argument: Value<'_>, scope: &Scope, place: PipelinePosition) -> Result<Self> {
        const UNION: NamedArguments =
            NamedArguments::new(9, 40415, &[("coll", OPTIONAL), ("pipeline", OPTIONAL)]);
        let given = if argument.as_str().is_some() {
            vec![Some(argument), None]
        } else {
            UNION.read("$unionWith", argument)?
        };
        let collection = given[0].map(|name| collection_name(name, 14)).transpose()?;
        let stages = given[1].map(stage::list).transpose()?.unwrap_or_default();
        Self::parse(collection, &stages, scope, place.inside("$unionWith")?)
    }

    fn parse(
        collection: Option<String>,
        stages: &[DocBuf],
        scope: &Scope,
        place: PipelinePosition,
    ) -> Result<Self> {
        let stages = stage::parse_all(stages, scope, place)?;
        let needs_none = matches!(stages.first(), Some(Stage::Documents(_)));
        if collection.is_none() && !needs_none {
            fail!(Code::FailedToParse, "a pipeline without a collection must start with $documents");
        }
        Ok(Self { collection: collection.filter(|_| !needs_none), stages })
    }
}

/// The collection, and the names of the stages.
impl Display for Foreign {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let names = Vec::from_iter(self.stages.iter().flat_map(Stage::names));
        let stages = (!names.is_empty()).then(|| format!("[{}]", names.join(", ")));
        f.write_str(&Vec::from_iter(self.collection.clone().into_iter().chain(stages)).join(" "))
    }
}

impl Lookup {
    pub(super) fn parse(argument: Value<'_>, scope: &Scope, place: PipelinePosition) -> Result<Self> {
        #[rustfmt::skip]
        const LOOKUP: NamedArguments = NamedArguments::new(9, 9, &[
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
        let place = place.inside("$lookup")?;
        let written = given[5].map(stage::list).transpose()?.unwrap_or_default();
        let foreign = Foreign::parse(collection, &written, &inner, place)?;
        let template = (!variables.is_empty()).then_some((written, place));
        Ok(Self { foreign, on, variables, template, into: path(given[1].unwrap_or(Value::NULL), 9, "as")? })
    }

    pub fn foreign_field(&self) -> Option<&str> {
        self.on.as_ref().map(|(_, field)| field.as_str())
    }

    pub(super) fn join_key(&self, doc: Doc<'_>) -> Result<JoinKey> {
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
        Ok(JoinKey { keys, variables: variables.finish() })
    }

    /// The pipeline that gives the documents for a key, and the scope for it.
    pub(super) fn pipeline(&self, join_key: &JoinKey, scope: &Scope) -> Result<(Vec<Stage>, Scope)> {
        let mut scope = scope.clone();
        let values: HashMap<_, _> = join_key.variables.as_doc().fields().collect();
        for (name, _) in &self.variables {
            let value =
                values.get(name.as_bytes()).map_or(Variable::Missing, |&value| Variable::Value(value.into()));
            scope.variables.push((name.clone(), value));
        }
        let mut stages = match &self.template {
            Some((written, place)) => stage::parse_all(written, &scope, *place)?,
            None => self.foreign.stages.clone(),
        };
        if let Some((_, field)) = &self.on {
            let after_documents = usize::from(self.foreign.collection.is_none());
            stages.insert(
                after_documents,
                Stage::Match(one_of(field, join_key.keys.as_doc().values(), &scope)?),
            );
        }
        Ok((stages, scope))
    }
}

impl JoinKey {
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
