//! Reading `$out` and `$merge`, and saying which write each document of a `$merge` comes to.

use super::equality::test;
use super::lookup::{collection_name, parse_variables};
use super::{Reshape, stage};
use crate::expression::{Datum, FieldPath, NamedArguments, OPTIONAL, Result, fail};
use crate::raw::{Builder, Doc, DocBuf, OwnedValue, Value, View};
use crate::{Code, Expression, Scope, Variable};

#[derive(Clone, Debug)]
pub enum Output {
    /// `$out`.
    Replace(Target),
    Merge(Merge),
}

#[derive(Clone, Debug)]
pub struct Target {
    /// Unset means the pipeline's own.
    pub database: Option<String>,
    pub collection: String,
    /// Those of `create`.
    pub options: DocBuf,
}

#[derive(Clone, Debug)]
pub struct Merge {
    pub into: Target,
    on: Vec<FieldPath>,
    variables: Vec<(String, Expression)>,
    pub when_matched: WhenMatched,
    pub when_not_matched: WhenNotMatched,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum WhenMatched {
    Replace,
    KeepExisting,
    Merge,
    Fail,
    /// An array of stages.
    Pipeline(OwnedValue),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WhenNotMatched {
    Insert,
    Discard,
    Fail,
}

impl Target {
    fn parse(value: Value<'_>, form: &NamedArguments, is_merge: bool) -> Result<Self> {
        let given =
            if value.as_str().is_some() { vec![None, Some(value)] } else { form.read("the output", value)? };
        let series = given.get(2).copied().flatten().filter(|series| *series != Value::NULL);
        let database = given[0].filter(|name| !is_merge || *name != Value::NULL && name.as_str() != Some(""));
        Ok(Self {
            options: DocBuf::default().with_field("timeseries", series),
            database: database.map(|name| collection_name(name, 14)).transpose()?,
            collection: collection_name(given[1].unwrap_or(Value::NULL), 14)?,
        })
    }
}

impl Output {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Replace(_) => "$out",
            Self::Merge(_) => "$merge",
        }
    }

    pub(super) fn parse_out(argument: Value<'_>) -> Result<Self> {
        const OUT: NamedArguments =
            NamedArguments::new(16990, 40415, &[("db", 40414), ("coll", 40414), ("timeseries", OPTIONAL)]);
        Target::parse(argument, &OUT, false).map(Self::Replace)
    }

    pub(super) fn parse_merge(argument: Value<'_>, scope: &Scope) -> Result<Self> {
        #[rustfmt::skip]
        const MERGE: NamedArguments = NamedArguments::new(14, 40415, &[
            ("into", 40414), ("on", OPTIONAL), ("let", OPTIONAL), ("whenMatched", OPTIONAL), ("whenNotMatched", OPTIONAL),
        ]);
        const INTO: NamedArguments = NamedArguments::new(51178, 40415, &[("db", OPTIONAL), ("coll", 73)]);
        let given = if argument.as_str().is_some() {
            vec![Some(argument), None, None, None, None]
        } else {
            MERGE.read("$merge", argument)?
        };
        let (when_matched, when_not_matched) = parse_modes(given[3], given[4])?;
        let definitions = given[2].filter(|definitions| *definitions != Value::NULL);
        let new = definitions.and_then(|definitions| definitions.as_document()?.get("new"));
        if new.is_some_and(|new| new.as_str() != Some("$$ROOT")) {
            fail!(51273, "'let' may not define a value for the reserved 'new' variable other than '$$ROOT'");
        }
        let mut variables = parse_variables(definitions, 14, scope)?;
        if let WhenMatched::Pipeline(stages) = &when_matched {
            if variables.iter().all(|(name, _)| name != "new") {
                variables
                    .push(("new".into(), Expression::parse(OwnedValue::from("$$ROOT").as_value(), scope)?));
            }
            let mut inner = scope.clone();
            inner.variables.extend(variables.iter().map(|(name, _)| (name.clone(), Variable::Unknown)));
            Reshape::parse(stages.as_value().as_array().unwrap_or(Doc::EMPTY), &inner)?;
        } else if definitions.is_some() {
            fail!(51199, "$merge can have 'let' only when 'whenMatched' is a pipeline");
        }
        let into = Target::parse(given[0].unwrap_or(Value::NULL), &INTO, true)?;
        Ok(Self::Merge(Merge { into, on: parse_on(given[1])?, variables, when_matched, when_not_matched }))
    }
}

fn parse_modes(
    matched: Option<Value<'_>>,
    unmatched: Option<Value<'_>>,
) -> Result<(WhenMatched, WhenNotMatched)> {
    let when_matched = match matched.map(|mode| (mode, mode.view())) {
        None | Some((_, View::String(b"merge"))) => WhenMatched::Merge,
        Some((_, View::String(b"replace"))) => WhenMatched::Replace,
        Some((_, View::String(b"keepExisting"))) => WhenMatched::KeepExisting,
        Some((_, View::String(b"fail"))) => WhenMatched::Fail,
        Some((stages, View::Array(_))) => WhenMatched::Pipeline(stages.into()),
        Some((_, View::String(_))) => {
            fail!(Code::BadValue, "'whenMatched' must be merge, replace, keepExisting, fail or a pipeline")
        }
        Some(_) => fail!(51191, "'whenMatched' must be a string or an array"),
    };
    let when_not_matched = match unmatched.map(Value::view) {
        None | Some(View::Null | View::Undefined | View::String(b"insert")) => WhenNotMatched::Insert,
        Some(View::String(b"discard")) => WhenNotMatched::Discard,
        Some(View::String(b"fail")) => WhenNotMatched::Fail,
        Some(other) => fail!(
            if let View::String(_) = other { 2 } else { 14 },
            "'whenNotMatched' must be insert, discard or fail"
        ),
    };
    if matches!(when_matched, WhenMatched::KeepExisting | WhenMatched::Fail)
        && when_not_matched != WhenNotMatched::Insert
    {
        fail!(51181, "with that 'whenMatched', the 'whenNotMatched' of $merge must be insert");
    }
    Ok((when_matched, when_not_matched))
}

fn parse_on(on: Option<Value<'_>>) -> Result<Vec<FieldPath>> {
    match on.map(|on| (on, on.as_array())) {
        None => Ok(vec![FieldPath(vec!["_id".into()])]),
        Some((field, None)) => Ok(vec![stage::path(field, 51186, "on")?]),
        Some((_, Some(fields))) if fields.is_empty() => fail!(51187, "'on' must name at least one field"),
        Some((_, Some(fields))) => fields.values().map(|field| stage::path(field, 51134, "on")).collect(),
    }
}

impl Merge {
    /// The fields that identify a document.
    pub fn on(&self) -> Vec<String> {
        self.on.iter().map(FieldPath::to_string).collect()
    }

    /// Finds the document that this one merges with.
    pub fn filter(&self, doc: Doc<'_>) -> Result<DocBuf> {
        let mut filter = Builder::new();
        for path in &self.on {
            let value = Datum::from(path.get(doc));
            if value.is_nullish() || value.array().is_some() {
                fail!(
                    if value.is_nullish() { 51132 } else { 51185 },
                    "$merge: the 'on' field `{path}` cannot be missing, null or an array"
                );
            }
            filter.extend(test(&path.to_string(), "$eq", value.value()).as_doc());
        }
        Ok(filter.finish())
    }

    /// The variables of the `whenMatched` pipeline for this document.
    pub fn scope(&self, doc: Doc<'_>, outer: &Scope) -> Result<Scope> {
        let mut scope = outer.clone();
        for (name, definition) in &self.variables {
            scope.variables.push((name.clone(), definition.evaluate(doc)?.into()));
        }
        Ok(scope)
    }
}
