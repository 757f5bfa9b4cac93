//! The options of time-series and clustered collections. Each is an ordinary table, with one item for each measurement.

use dynaport_layout::plan::{CollectionPlan, IndexPlan};
use dynaport_mql::raw::{Builder, Doc, DocBuf, Kind, OwnedValue, Value, View};
use dynaport_mql::{Code, Error, Number, options};

use super::specification::{LIFETIME, default_name};
use super::{refuse, wrong_type};
use crate::Result;

pub(super) const TIMESERIES: &str = "timeseries";
pub(super) const CLUSTERED: &str = "clusteredIndex";
const SPAN: &str = "bucketMaxSpanSeconds";
const ROUNDING: &str = "bucketRoundingSeconds";
/// Each with the span of MongoDB's buckets. These are only listed.
const GRANULARITIES: [(&str, i32); 3] = [("seconds", 3600), ("minutes", 86_400), ("hours", 2_592_000)];

fn given<'d>(options: Doc<'d>, name: &str) -> Option<Value<'d>> {
    options.get(name).filter(|value| *value != Value::NULL)
}

fn fields<'d>(name: &str, value: Value<'d>, known: &[&str]) -> Result<Doc<'d>> {
    let fields = value.as_document().ok_or_else(|| wrong_type(name, "an object", value))?;
    match fields.fields().find(|(field, _)| !known.iter().any(|known| known.as_bytes() == *field)) {
        Some((field, _)) => refuse(
            Code::IDLUnknownField,
            format!("BSON field '{name}.{}' is an unknown field.", field.escape_ascii()),
        ),
        None => Ok(fields),
    }
}

fn text<'d>(options: Doc<'d>, name: &str) -> Result<Option<&'d str>> {
    given(options, name)
        .map(|value| value.as_str().ok_or_else(|| wrong_type(name, "a string", value)))
        .transpose()
}

fn integer(options: Doc<'_>, name: &str) -> Result<Option<i64>> {
    given(options, name)
        .map(|value| Number::whole(value).ok_or_else(|| wrong_type(name, "a number", value)))
        .transpose()
}

fn missing(name: &str) -> Error {
    Error::new(Code::IDLFailedToParse, format!("BSON field '{name}' is missing but a required field"))
}

/// What `listCollections` gives of `timeseries`, `clusteredIndex` and `expireAfterSeconds`.
pub(super) fn normalize(all: Doc<'_>) -> Result<DocBuf> {
    let is_off = |value: &Value<'_>| matches!(value.view(), View::Bool(false));
    let clustered = given(all, CLUSTERED).filter(|value| !is_off(value)).map(clustered).transpose()?;
    let (series, lifetime) = (given(all, TIMESERIES).map(timeseries).transpose()?, integer(all, LIFETIME)?);
    let conflicts = |names: &[&'static str]| {
        names.iter().copied().find(|name| given(all, name).is_some_and(|value| !is_off(&value)))
    };
    let of_series = [
        "capped",
        "size",
        "max",
        "validator",
        "validationLevel",
        "validationAction",
        "viewOn",
        "idIndex",
        CLUSTERED,
    ];
    match (&series, &clustered, conflicts(&["size", "max", "capped", "idIndex", "viewOn"])) {
        (Some(_), ..) if let Some(name) = conflicts(&of_series) => {
            return refuse(Code::InvalidOptions, format!("'timeseries' is not allowed with '{name}'"));
        }
        (_, Some(_), Some(name)) => {
            let code = [("size", 6049200), ("max", 6049204), ("capped", 6127800)]
                .into_iter()
                .find(|(known, _)| *known == name);
            return refuse(
                Code(code.map_or(72, |(_, code)| code)),
                format!("'clusteredIndex' is not allowed with '{name}'"),
            );
        }
        (None, None, _) if lifetime.is_some() => {
            return refuse(
                Code::InvalidOptions,
                "'expireAfterSeconds' is only supported on time-series or clustered collections",
            );
        }
        _ => {}
    }
    let lifetime = lifetime.map(checked_lifetime).transpose()?;
    let kept = [
        (CLUSTERED, clustered.map(OwnedValue::from)),
        (LIFETIME, lifetime),
        (TIMESERIES, series.map(OwnedValue::from)),
    ];
    Ok(kept
        .into_iter()
        .filter_map(|(name, value)| Some((name, value?)))
        .fold(Builder::new(), |all, (name, value)| all.with(name, value))
        .finish())
}

fn checked_lifetime(seconds: i64) -> Result<OwnedValue> {
    match i32::try_from(seconds) {
        Ok(0..) => Ok(seconds.into()),
        _ => refuse(Code::InvalidOptions, format!("'{LIFETIME}' must be from 0 to {}", i32::MAX)),
    }
}

fn clustered(value: Value<'_>) -> Result<DocBuf> {
    if value.kind() == Kind::Bool {
        return refuse(Code(5979703), "'clusteredIndex' must be an object with a key");
    }
    let index = fields(CLUSTERED, value, &["key", "unique", "name", "v"])?;
    let key = given(index, "key").ok_or_else(|| missing("key"))?;
    let key = key.as_document().ok_or_else(|| wrong_type("key", "an object", key))?;
    let (unique, name) = (given(index, "unique").ok_or_else(|| missing("unique"))?, text(index, "name")?);
    if unique.kind() != Kind::Bool && Number::of(unique.view()).is_none() {
        Err(wrong_type("unique", "a boolean", unique))
    } else if !options::is_true(unique) {
        refuse(Code(5979700), "The clusteredIndex option requires unique: true to be specified")
    } else if key.fields().count() != 1 || key.get("_id").and_then(Number::exact) != Some(1) {
        refuse(
            Code::InvalidIndexSpecificationOption,
            "The clusteredIndex option is only supported for key: {_id: 1}",
        )
    } else if integer(index, "v")?.is_some_and(|version| version != 2) {
        refuse(Code(5979704), "The clusteredIndex option has only version 2")
    } else {
        Ok(Builder::new()
            .with("v", 2)
            .with("key", DocBuf::from(key))
            .with("name", name.unwrap_or("_id_"))
            .with("unique", true)
            .finish())
    }
}

fn timeseries(value: Value<'_>) -> Result<DocBuf> {
    let series = fields(TIMESERIES, value, &["timeField", "metaField", "granularity", SPAN, ROUNDING])?;
    let (time, meta) =
        (text(series, "timeField")?.ok_or_else(|| missing("timeField"))?, text(series, "metaField")?);
    let [span, rounding] = [integer(series, SPAN)?, integer(series, ROUNDING)?];
    let granularity =
        text(series, "granularity")?.map(|name| GRANULARITIES.into_iter().find(|(known, _)| *known == name));
    let mut names = [time].into_iter().chain(meta);
    if granularity == Some(None)
        || span.iter().chain(&rounding).any(|seconds| !(1..=31_536_000).contains(seconds))
    {
        return refuse(
            Code::BadValue,
            "the granularity is seconds, minutes or hours, and a bucket from a second to a year",
        );
    } else if names.clone().any(|name| name.starts_with('$') || name.contains('\0')) {
        return refuse(Code::BadValue, "'timeField' and 'metaField' must be names of fields");
    } else if names.any(|name| name.contains('.')) || meta == Some(time) || meta == Some("_id") {
        return refuse(
            Code::InvalidOptions,
            "'timeField' and 'metaField' must be two top-level fields, and 'metaField' not _id",
        );
    }
    let kept = meta
        .into_iter()
        .fold(Builder::new().with("timeField", time), |kept, meta| kept.with("metaField", meta));
    Ok(match (granularity.flatten(), span, rounding) {
        (None, Some(span), Some(rounding)) if span == rounding => {
            kept.with(ROUNDING, span as i32).with(SPAN, span as i32)
        }
        (None, None, None) => kept.with("granularity", GRANULARITIES[0].0).with(SPAN, GRANULARITIES[0].1),
        (Some((name, usual)), span, None) if span.is_none_or(|span| span == i64::from(usual)) => {
            kept.with("granularity", name).with(SPAN, usual)
        }
        _ => {
            return refuse(
                Code::InvalidOptions,
                format!("give either 'granularity', or equal '{SPAN}' and '{ROUNDING}'"),
            );
        }
    }
    .finish())
}

/// The options after a `collMod` of `timeseries` or `expireAfterSeconds`.
pub(super) fn modified(old: &DocBuf, name: &str, value: Value<'_>) -> Result<DocBuf> {
    let series = old.get(TIMESERIES).and_then(Value::as_document);
    let new = match (name, series) {
        _ if value == Value::NULL => return Ok(old.clone()),
        (LIFETIME, _) if value.as_str().is_none() && Number::of(value.view()).is_none() => {
            return Err(wrong_type(name, "a number", value));
        }
        (LIFETIME, _) if series.is_some() || old.get(CLUSTERED).is_some() => match Number::whole(value) {
            Some(seconds) => Some(checked_lifetime(seconds)?),
            None if value.as_str() == Some("off") => None,
            None => return refuse(Code::InvalidOptions, format!("'{LIFETIME}' must be a number, or 'off'")),
        },
        (TIMESERIES, Some(series)) => {
            let (change, mut next) =
                (fields(name, value, &["granularity", SPAN, ROUNDING])?, DocBuf::from(series));
            if change.values().any(|value| value != Value::NULL) {
                next = ["granularity", SPAN, ROUNDING]
                    .into_iter()
                    .fold(next, |next, name| next.with_field(name, given(change, name)));
            }
            let next = timeseries(next.as_doc().into())?;
            if integer(next.as_doc(), SPAN)? < integer(series, SPAN)? {
                return refuse(Code::InvalidOptions, "the buckets of a time series can only grow");
            }
            Some(next.into())
        }
        (TIMESERIES, _) if value.as_document().is_none() => return Err(wrong_type(name, "an object", value)),
        _ => {
            return refuse(
                Code::InvalidOptions,
                format!("'{name}' is not supported on this kind of collection"),
            );
        }
    };
    Ok(old.with_field(name, new.as_ref().map(OwnedValue::as_value)))
}

/// With the index that MongoDB gives a new time series that has a `metaField`. It serves what the key cannot: a
/// source's measurements with no bound in time.
pub(super) fn with_first_index(mut plan: CollectionPlan, options: &DocBuf) -> CollectionPlan {
    let field = |name| options.get(TIMESERIES)?.as_document()?.get(name)?.as_str();
    if let Some((meta, time)) = field("metaField").zip(field("timeField")) {
        let key = Builder::new().with(meta, 1).with(time, 1).finish();
        let (name, definition) =
            (default_name(key.as_doc()), Builder::new().with("v", 2).with("key", key).finish());
        plan.indexes.push(IndexPlan {
            checked: Some(true),
            ..IndexPlan::unplaced(name, definition.into()).placed_by_default()
        });
    }
    plan
}

/// A new measurement as MongoDB stores it, with the fields of its `metaField` in order. `None` if that is no object.
pub(crate) fn with_sorted_source(options: &DocBuf, measurement: &DocBuf) -> Option<DocBuf> {
    fn sorted(value: Value<'_>) -> OwnedValue {
        match value.view() {
            View::Document(doc) => {
                let mut fields = Vec::from_iter(doc.fields());
                fields.sort_by_key(|(name, _)| *name);
                fields
                    .into_iter()
                    .fold(Builder::new(), |all, (name, value)| all.with(name, sorted(value)))
                    .finish()
                    .into()
            }
            View::Array(list) => {
                OwnedValue::array(Vec::from_iter(list.values().map(sorted)).iter().map(OwnedValue::as_value))
            }
            _ => value.into(),
        }
    }
    let name = options.get(TIMESERIES)?.as_document()?.get("metaField")?.as_str()?;
    let source = measurement.get(name).filter(|source| source.kind() == Kind::Document)?;
    Some(measurement.with_field(name, Some(sorted(source).as_value())))
}

/// Refuses the indexes that MongoDB's buckets cannot have.
pub(super) fn check_index(options: &DocBuf, index: Doc<'_>) -> Result<()> {
    let Some(series) = options.get(TIMESERIES).and_then(Value::as_document) else { return Ok(()) };
    let key = index.get("key").and_then(Value::as_document).unwrap_or(Doc::EMPTY);
    let is_among = |field: &[u8], name| {
        let root = field.split(|&byte| byte == b'.').next();
        series.get(name).and_then(Value::as_str).map(str::as_bytes) == root
    };
    let mut measured =
        key.fields().filter(|(field, _)| !is_among(field, "metaField") && !is_among(field, "timeField"));
    let what = if options::flag(index, "unique") || options::flag(index, "prepareUnique") {
        "a unique index"
    } else if key.values().any(|kind| kind.as_str() == Some("text")) {
        "a text index"
    } else if options::flag(index, "sparse") && measured.clone().next().is_some() {
        "a sparse index on its measurements"
    } else if index.get(LIFETIME).is_some() && index.get("partialFilterExpression").is_none() {
        "a TTL index without a partialFilterExpression"
    } else if measured.clone().any(|(field, _)| field.ends_with(b"$**")) {
        return refuse(Code(7246201), "the measurements of a time series cannot have a wildcard index");
    } else if measured.any(|(_, kind)| matches!(kind.as_str(), Some("hashed" | "2d"))) {
        return refuse(
            Code::CannotCreateIndex,
            "the measurements of a time series cannot have this kind of index",
        );
    } else {
        return Ok(());
    };
    refuse(Code::InvalidOptions, format!("a time series cannot have {what}"))
}

/// As `listIndexes` gives them, from the list that begins with `_id_`.
pub(super) fn listed_indexes(options: &DocBuf, mut indexes: Vec<DocBuf>) -> Vec<DocBuf> {
    if options.get(TIMESERIES).is_some() {
        indexes.remove(0);
    } else if let Some(clustered) = options.get(CLUSTERED).and_then(Value::as_document) {
        let lifetime =
            options.get(LIFETIME).and_then(Number::whole).map(|seconds| OwnedValue::from(seconds as i32));
        let listed = DocBuf::from(clustered).with_field("collation", options.get("collation"));
        indexes[0] = listed
            .with_field(LIFETIME, lifetime.as_ref().map(OwnedValue::as_value))
            .with_field("clustered", Some(OwnedValue::from(true).as_value()));
    }
    indexes
}

/// As MongoDB's replies give it. A collection that is stored in the order of `_id` has no index on that.
pub(super) fn index_count(plan: &CollectionPlan) -> Result<usize> {
    let options = super::read_definition(plan.options.as_deref())?;
    let has_id_index = [TIMESERIES, CLUSTERED].iter().all(|kind| options.get(kind).is_none());
    Ok(plan.declared_indexes().count() + usize::from(has_id_index))
}
