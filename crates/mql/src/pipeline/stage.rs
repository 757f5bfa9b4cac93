//! Reading stages.

use std::borrow::Cow;
use std::sync::Arc;

use super::bucket_auto::BucketAuto;
use super::densify::Densify;
use super::graph::GraphLookup;
use super::group::Group;
use super::lookup::{Foreign, Lookup};
use super::unwind::{Redact, Unwind};
use super::window::Window;
use super::{Output, PipelinePosition, Reshape, check_length, fill, geo_near, not_first, shorthand};
use crate::command::REPORT_STAGES;
use crate::expression::{Datum, FieldPath, NamedArguments, OPTIONAL, Result, fail};
use crate::metadata::{self, Metadata};
use crate::raw::{Builder, Doc, DocBuf, Value};
use crate::{Code, Error, Expression, Filter, Number, Scope, Sort};

#[rustfmt::skip]
pub const STAGES: &[&str] = &[
    "$addFields", "$bucket", "$bucketAuto", "$collStats", "$count", "$densify", "$documents", "$facet", "$fill", "$geoNear",
    "$graphLookup", "$group", "$limit", "$lookup", "$match", "$merge", "$out", "$project", "$redact", "$replaceRoot",
    "$replaceWith", "$sample", "$set", "$setWindowFields", "$skip", "$sort", "$sortByCount", "$unionWith", "$unset", "$unwind",
];

/// The stages that MongoDB has and dynaport refuses with `NotImplemented`.
#[rustfmt::skip]
pub const REFUSED_STAGES: &[&str] = &[
    "$listSampledQueries", "$listSessions", "$querySettings", "$queryStats", "$search", "$searchMeta",
    "$shardedDataDistribution", "$vectorSearch",
];

#[rustfmt::skip]
const NOT_UNDER_FACET: &[&str] = &[
    "$changeStream", "$changeStreamSplitLargeEvent", "$collStats", "$facet", "$geoNear", "$listSampledQueries",
    "$querySettings", "$queryStats",
];

#[derive(Clone, Debug)]
pub enum Stage {
    Match(Filter),
    Sort(Sort),
    Skip(u64),
    Limit(u64),
    Reshape(Reshape),
    Redact(Redact),
    Unwind(Unwind),
    Group(Arc<Group>),
    Window(Arc<Window>),
    Densify(Arc<Densify>),
    BucketAuto(Arc<BucketAuto>),
    /// Takes off the [`metadata`] that the stages before it pass on.
    DropMetadata,
    Sample(usize),
    Facet(Arc<[(String, Vec<Stage>)]>),
    Lookup(Arc<Lookup>),
    GraphLookup(Arc<GraphLookup>),
    UnionWith(Foreign),
    Documents(Expression),
    Statistics {
        count: bool,
        storage_scale: Option<i64>,
    },
    Output(Output),
    /// One that was refused. Its name is empty if the stage before it stands for it. See
    /// [`Pipeline::parse_leniently`](super::Pipeline::parse_leniently).
    Invalid(String, Error),
}

impl Stage {
    /// `$project`.
    pub fn project(projection: Doc<'_>, scope: &Scope) -> Result<Self> {
        Reshape::parse_stage("$project", projection.into(), scope).map(Self::Reshape)
    }

    /// The stages that it was parsed from. Adjacent ones that only reshape documents are parsed into one.
    pub fn names(&self) -> Vec<&str> {
        vec![match self {
            Self::Reshape(reshape) => return reshape.names.iter().map(String::as_str).collect(),
            Self::Match(_) => "$match",
            Self::Sort(_) => "$sort",
            Self::Skip(_) => "$skip",
            Self::Limit(_) => "$limit",
            Self::Redact(_) => "$redact",
            Self::Unwind(_) => "$unwind",
            Self::Group(group) => group.name,
            Self::Window(window) => window.name,
            Self::Densify(_) => "$densify",
            Self::BucketAuto(_) => "$bucketAuto",
            Self::DropMetadata => return Vec::new(),
            Self::Sample(_) => "$sample",
            Self::Facet(_) => "$facet",
            Self::Lookup(_) => "$lookup",
            Self::GraphLookup(_) => "$graphLookup",
            Self::UnionWith(_) => "$unionWith",
            Self::Documents(_) => "$documents",
            Self::Statistics { .. } => "$collStats",
            Self::Output(output) => output.name(),
            Self::Invalid(name, _) if name.is_empty() => return Vec::new(),
            Self::Invalid(name, _) => name,
        }]
    }

    /// Whether a filter on this top-level field gives the same outcome before the stage as after it.
    pub fn preserves(&self, name: &[u8]) -> bool {
        match self {
            Self::Match(_) | Self::Sort(_) => true,
            Self::Reshape(reshape) => reshape.preserves(name),
            Self::Unwind(unwind) => unwind.preserves(name),
            Self::Lookup(lookup) => lookup.into.0[0].as_bytes() != name,
            _ => false,
        }
    }

    /// Whether it makes exactly one document of each.
    pub fn is_one_to_one(&self) -> bool {
        matches!(self, Self::Reshape(_) | Self::Lookup(_))
    }

    /// How many documents it takes at most, if no more than `wanted` of its own are taken. `None` is all.
    pub fn input_wanted(&self, wanted: Option<u64>) -> Option<u64> {
        match self {
            Self::Reshape(_) | Self::Lookup(_) | Self::DropMetadata => wanted,
            Self::Skip(count) => wanted.map(|wanted| wanted.saturating_add(*count)),
            Self::Limit(count) => Some(*count),
            _ => None,
        }
    }
}

pub fn exists(name: &str) -> bool {
    [STAGES, REPORT_STAGES, REFUSED_STAGES].iter().any(|names| names.contains(&name))
}

/// A stage's name and its argument.
pub fn split_stage(stage: Value<'_>) -> Result<(Cow<'_, str>, Value<'_>)> {
    let mut fields = as_stage(stage)?.fields();
    match (fields.next(), fields.next()) {
        (Some((name, argument)), None) => Ok((String::from_utf8_lossy(name), argument)),
        _ => fail!(40323, "A pipeline stage specification object must contain exactly one field."),
    }
}

fn as_stage(stage: Value<'_>) -> Result<Doc<'_>> {
    stage
        .as_document()
        .ok_or_else(|| Error::new(Code::TypeMismatch, "each stage of a pipeline must be an object"))
}

/// The stages of a pipeline inside another.
pub fn list(pipeline: Value<'_>) -> Result<Vec<DocBuf>> {
    let Some(stages) = pipeline.as_array() else { fail!(Code::TypeMismatch, "a pipeline must be an array") };
    stages.values().map(|stage| as_stage(stage).map(DocBuf::from)).collect()
}

pub(super) fn parse_all(written: &[DocBuf], scope: &Scope, place: PipelinePosition) -> Result<Vec<Stage>> {
    check_length(written.len())?;
    let (mut stages, mut scope) = (Vec::new(), Cow::Borrowed(scope));
    // Only a facet takes its documents from the pipeline around it.
    if scope.metadata.any() && place.within != Some("$facet") {
        scope.to_mut().metadata = Metadata::default();
    }
    for (position, stage) in written.iter().enumerate() {
        let (name, argument) = split_stage(stage.as_doc().into())?;
        let is_first = position == 0 && place.within != Some("$facet");
        if name == "$geoNear" {
            scope.to_mut().metadata.has_distance = true;
        } else if scope.metadata.any() && matches!(&*name, "$out" | "$merge") {
            stages.push(Stage::DropMetadata);
            scope.to_mut().metadata = Metadata::default();
        }
        let current = scope.clone();
        let (changeable, scope) = (&mut scope, &*current);
        match (&*name, place.within) {
            ("$out" | "$merge" | "$documents", Some("$facet")) => return Err(not_in_facet(&name)),
            _ if place.is_under_facet && [NOT_UNDER_FACET, REPORT_STAGES].concat().contains(&&*name) => {
                return Err(not_in_facet(&name));
            }
            _ if REPORT_STAGES.contains(&&*name) => return Err(not_first(&name)),
            ("$out" | "$merge", Some(outer)) => {
                fail!(if outer == "$lookup" { 51047 } else { 31441 }, "{name} is not allowed within {outer}")
            }
            ("$out" | "$merge", None) if position + 1 < written.len() => {
                fail!(40601, "{name} can only be the final stage in the pipeline")
            }
            // The command's parser has taken them from where they may stand.
            ("$changeStream", _) => return Err(not_first(&name)),
            ("$changeStreamSplitLargeEvent", _) => {
                fail!(Code::IllegalOperation, "{name} can only be the last stage of a $changeStream pipeline")
            }
            ("$collStats" | "$documents", _) if position > 0 => return Err(not_first(&name)),
            // MongoDB removes an empty `$match` before it looks.
            ("$geoNear", _)
                if written[..position].iter().any(|stage| stage.get("$match") != Some(Doc::EMPTY.into())) =>
            {
                fail!(40603, "$geoNear is only valid as the first stage in a pipeline")
            }
            ("$geoNear", _) => stages = geo_near::parse(argument, scope)?.into(),
            ("$match", _) if let Some(filter) = argument.as_document() => match parse_match(filter, scope)? {
                filter if !filter.searches().metadata().has_score => stages.push(Stage::Match(filter)),
                _ if !is_first => return Err(crate::text::not_first()),
                filter if written.iter().any(|stage| metadata::is_mentioned(stage.as_doc())) => {
                    changeable.to_mut().metadata.has_score = true;
                    stages.push(Stage::Match(filter.carrying_metadata()));
                }
                filter => stages.push(Stage::Match(filter)),
            },
            ("$setWindowFields", _) => stages.extend(Window::parse("$setWindowFields", argument, scope)?),
            ("$fill", _) => stages.extend(fill::parse(argument, scope)?),
            ("$count", _) => stages.extend(shorthand::count(argument, scope)?),
            ("$sortByCount", _) => stages.extend(shorthand::sort_by_count(argument, scope)?),
            ("$bucket", _) => stages.extend(shorthand::bucket(argument, scope)?),
            _ => match (parse(&name, argument, scope, place)?, stages.last_mut()) {
                (Stage::Reshape(next), Some(Stage::Reshape(earlier))) => earlier.append(next),
                (stage, _) => stages.push(stage),
            },
        }
    }
    stages.extend(scope.metadata.any().then_some(Stage::DropMetadata));
    Ok(stages)
}

fn not_in_facet(name: &str) -> Error {
    Error::new(Code(40600), format!("{name} is not allowed to be used within a $facet stage"))
}

pub(super) fn parse_match(filter: Doc<'_>, scope: &Scope) -> Result<Filter> {
    let filter = Filter::parse(filter, scope)?;
    if filter.condition().leaves().contains(&&crate::Condition::Other("$where".into())) {
        fail!(Code::BadValue, "$where is not allowed in this context");
    }
    filter.searches().refuse_near().map(|()| filter)
}

pub(super) fn parse_leniently(written: &DocBuf, scope: &Scope) -> Vec<Stage> {
    let Some((name, argument)) = written.as_doc().fields().next() else { return Vec::new() };
    let name = String::from_utf8_lossy(name);
    if let ("$match", Some(filter)) = (&*name, argument.as_document()) {
        return vec![Stage::Match(Filter::parse_leniently(filter, scope))];
    }
    parse_all(std::slice::from_ref(written), scope, PipelinePosition::default()).unwrap_or_else(|error| {
        // A `$lookup` whose own pipeline is refused still says what it joins on.
        let fields = argument.as_document().filter(|_| name == "$lookup").into_iter().flat_map(Doc::fields);
        let join = fields.filter(|(field, _)| !matches!(*field, b"let" | b"pipeline"));
        let join = join.fold(Builder::new(), |join, (field, value)| join.with(field, value)).finish();
        let join = Lookup::parse(join.as_doc().into(), scope, PipelinePosition::default()).ok();
        let refused = Stage::Invalid(if join.is_some() { String::new() } else { name.into() }, error);
        join.map(|join| Stage::Lookup(join.into())).into_iter().chain([refused]).collect()
    })
}

pub(super) fn parse(
    name: &str,
    argument: Value<'_>,
    scope: &Scope,
    place: PipelinePosition,
) -> Result<Stage> {
    Ok(match (name, argument.as_document()) {
        ("$match", Some(filter)) => Stage::Match(parse_match(filter, scope)?),
        ("$match", None) => fail!(15959, "the match filter must be an expression in an object"),
        ("$sort", Some(spec)) => Stage::Sort(parse_sort(spec, scope)?),
        ("$sort", None) => fail!(15973, "the $sort key specification must be an object"),
        ("$skip" | "$limit", _) => match (name, Datum::from(argument).long().map(u64::try_from)) {
            ("$skip", Some(Ok(count))) => Stage::Skip(count),
            (_, Some(Ok(0))) => fail!(15958, "the limit must be positive"),
            (_, Some(Ok(count))) => Stage::Limit(count),
            _ => fail!(
                if name == "$skip" { 5107200 } else { 5107201 },
                "{name} needs a whole number that is not negative"
            ),
        },
        ("$redact", _) => Stage::Redact(Redact::parse(argument, scope)?),
        ("$unwind", _) => Stage::Unwind(Unwind::parse(argument)?),
        ("$group", Some(spec)) => Stage::Group(Group::parse(spec, scope)?.into()),
        ("$group", None) => fail!(15947, "a group's fields must be specified in an object"),
        ("$densify", _) => Stage::Densify(Densify::parse(argument, scope)?.into()),
        ("$bucketAuto", _) => Stage::BucketAuto(BucketAuto::parse(argument, scope)?.into()),
        ("$sample", _) => parse_sample(argument)?,
        ("$facet", spec) => parse_facet(spec.unwrap_or(Doc::EMPTY), scope, place)?,
        ("$lookup", _) => Stage::Lookup(Lookup::parse(argument, scope, place)?.into()),
        ("$graphLookup", _) => Stage::GraphLookup(GraphLookup::parse(argument, scope)?.into()),
        ("$unionWith", _) => Stage::UnionWith(Foreign::parse_union(argument, scope, place)?),
        ("$documents", _) => Stage::Documents(Expression::parse(argument, scope)?),
        ("$collStats", _) => parse_statistics(argument)?,
        ("$out", _) => Stage::Output(Output::parse_out(argument)?),
        ("$merge", _) => Stage::Output(Output::parse_merge(argument, scope)?),
        _ if REFUSED_STAGES.contains(&name) => {
            return Err(Error::not_implemented(format_args!("the stage {name}")));
        }
        _ => Stage::Reshape(Reshape::parse_stage(name, argument, scope)?),
    })
}

pub fn parse_sort(spec: Doc<'_>, scope: &Scope) -> Result<Sort> {
    if spec.is_empty() {
        fail!(15976, "$sort stage must have at least one sort key");
    } else if spec.get("$natural").is_some() {
        fail!(16410, "a pipeline cannot sort by $natural");
    }
    Sort::parse(spec, scope)
}

fn parse_sample(argument: Value<'_>) -> Result<Stage> {
    let size = NamedArguments::new(28745, 28748, &[("size", 28749)]).read("$sample", argument)?[0];
    match size.and_then(Number::whole) {
        Some(..0) => fail!(28747, "size argument to $sample must not be negative"),
        Some(size) => Ok(Stage::Sample(size as usize)),
        None => fail!(28746, "size argument to $sample must be a number"),
    }
}

fn parse_facet(spec: Doc<'_>, scope: &Scope, place: PipelinePosition) -> Result<Stage> {
    if spec.is_empty() {
        fail!(40169, "the $facet specification must be a non-empty object");
    }
    let facet = |(name, pipeline): (&[u8], Value<'_>)| {
        let name = crate::expression::check_field_name(name)?;
        let code = if pipeline.as_array().is_some() { 40171 } else { 40170 };
        let stages = list(pipeline).map_err(|error| Error { code: Code(code), ..error })?;
        Ok((name, parse_all(&stages, scope, place.inside("$facet")?)?))
    };
    spec.fields().map(facet).collect::<Result<_>>().map(Stage::Facet)
}

fn parse_statistics(argument: Value<'_>) -> Result<Stage> {
    const PARTS: &[(&str, i32)] = &[
        ("count", OPTIONAL),
        ("storageStats", OPTIONAL),
        ("latencyStats", OPTIONAL),
        ("queryExecStats", OPTIONAL),
    ];
    let given = NamedArguments::new(5447000, 40415, PARTS).read("$collStats", argument)?;
    let given = Vec::from_iter(given.into_iter().map(|part| part.filter(|part| *part != Value::NULL)));
    if given.iter().flatten().any(|part| part.as_document().is_none()) {
        fail!(Code::TypeMismatch, "each option of $collStats must be an object");
    } else if given[0].is_some_and(|count| count != Doc::EMPTY.into()) {
        fail!(31170, "the 'count' of $collStats takes no options");
    } else if given[2].or(given[3]).is_some() {
        return Err(Error::not_implemented("latencyStats and queryExecStats in $collStats"));
    }
    let scale = |options: Value<'_>| match options.as_document().and_then(|options| options.get("scale")) {
        None | Some(Value::NULL) => Ok(1),
        Some(scale) => match Number::whole(scale) {
            Some(scale @ 1..) => Ok(scale.min(i32::MAX.into())),
            Some(_) => fail!(Code::BadValue, "the scale must be at least 1"),
            None => fail!(Code::TypeMismatch, "the scale must be a number"),
        },
    };
    Ok(Stage::Statistics { count: given[0].is_some(), storage_scale: given[1].map(scale).transpose()? })
}

/// An argument that names a field, without a `$`.
pub fn path(value: Value<'_>, code: i32, argument: &str) -> Result<FieldPath> {
    match Datum::from(value).text() {
        Some(path) => FieldPath::parse(path),
        None => fail!(code, "'{argument}' must be a string, not {}", value.kind().alias()),
    }
}
