//! `$geoNear`: a `$match` that brings the nearest first, and a `$set` of the distance.

use super::{Stage, stage};
use crate::expression::{Datum, FieldPath, Result, fail};
use crate::geo::Near;
use crate::raw::{Builder, Doc, OwnedValue, Value};
use crate::{Code, Expression, Filter, Path, Scope, options};

#[rustfmt::skip]
const OPTIONS: [&str; 10] = [
    "near", "distanceField", "includeLocs", "key", "spherical", "minDistance", "maxDistance", "distanceMultiplier", "query",
    "uniqueDocs",
];

pub(super) fn parse(argument: Value<'_>, scope: &Scope) -> Result<[Stage; 2]> {
    let Some(given) = argument.as_document().or(argument.as_array()) else {
        fail!(10065, "$geoNear expects an object")
    };
    for (name, _) in given.fields() {
        match name {
            b"collation" => fail!(40227, "$geoNear does not accept the 'collation' parameter"),
            b"limit" => {
                fail!(50858, "$geoNear no longer supports the 'limit' parameter. Use a $limit stage instead.")
            }
            b"num" => {
                fail!(50857, "$geoNear no longer supports the 'num' parameter. Use a $limit stage instead.")
            }
            b"start" => fail!(50856, "$geoNear no longer supports the 'start' argument."),
            _ if OPTIONS.iter().any(|known| known.as_bytes() == name) => {}
            _ => fail!(Code::BadValue, "Unknown argument to $geoNear: {}", name.escape_ascii()),
        }
    }
    let constant = |name: &str, code: i32| {
        let computed = given.get(name).map(|value| match Expression::parse(value, scope)?.constant() {
            Some(constant) => Ok(OwnedValue::from(constant.or_null())),
            None => fail!(code, "$geoNear requires a constant `{name}`"),
        });
        computed.transpose()
    };
    let number = |name: &str, value: Option<Value<'_>>| {
        let read = value.map(|value| match Datum::from(value).number().map(|number| number.to_double()) {
            Some(number) if number >= 0.0 => Ok(number),
            Some(_) => fail!(Code::BadValue, "{name} must be nonnegative"),
            None => fail!(Code::TypeMismatch, "{name} must be a number"),
        });
        read.transpose()
    };
    let limit = |name, code| number(name, constant(name, code)?.as_ref().map(OwnedValue::as_value));
    let field = |name, code| given.get(name).map(|value| stage::path(value, code, name)).transpose();

    // A `$lookup` checks its pipeline before its variables have values.
    let is_checked_only = scope.variables.iter().any(|(_, value)| matches!(value, crate::Variable::Unknown));
    let Some(center) = constant("near", 5860402).or_else(|error| {
        let origin = OwnedValue::array([OwnedValue::from(0).as_value(); 2]);
        if is_checked_only { Ok(Some(origin)) } else { Err(error) }
    })?
    else {
        fail!(5860400, "$geoNear requires a 'near' argument")
    };
    let Some(distance_field) = field("distanceField", 16606)? else {
        fail!(16606, "$geoNear requires a 'distanceField'")
    };
    let limits =
        [("minDistance", 7555701, 0.0), ("maxDistance", 7555702, f64::MAX)].map(|(name, code, default)| {
            limit(name, code)
                .map(|limit| limit.unwrap_or(default))
                .or_else(|error| if is_checked_only { Ok(default) } else { Err(error) })
        });
    let ([least, most], factor) = (limits, number("distanceMultiplier", given.get("distanceMultiplier"))?);
    let (limits, locations) = ([least?, most?], field("includeLocs", 16607)?);
    let Some(query) = given.get("query").map_or(Some(Doc::EMPTY), Value::as_document) else {
        fail!(Code::TypeMismatch, "query must be an object")
    };
    if given.get("key").and_then(Value::as_str) == Some("") {
        fail!(Code::BadValue, "$geoNear parameter 'key' cannot be the empty string");
    }
    let key = field("key", 14)?.map(|key| Path::parse(&key.to_string())).transpose()?;
    if center.as_value().as_document().or(center.as_value().as_array()).is_none() {
        fail!(5860401, "$geoNear requires a point as its 'near' argument");
    }
    let near = Near::around(key, center.as_value(), options::flag(given, "spherical"), limits)?;

    let one = |name: &str, value: OwnedValue| OwnedValue::from(Builder::new().with(name, value).finish());
    let factors = [one("$meta", "geoNearDistance".into()), factor.unwrap_or(1.0).into()];
    let distance = one("$multiply", OwnedValue::array(factors.iter().map(OwnedValue::as_value)));
    let added = [(Some(distance_field), distance), (locations, one("$meta", "geoNearPoint".into()))];
    let parsed = |(path, value): (Option<FieldPath>, OwnedValue)| {
        path.map(|path| Ok((path, Expression::parse(value.as_value(), scope)?)))
    };
    let reshape = super::Reshape::of_geo_near(added.into_iter().filter_map(parsed).collect::<Result<_>>()?);
    let filter = stage::parse_match(query, scope)?;
    Ok([
        Stage::Match(Filter::all(&[filter, Filter::of_near(near, scope)]).carrying_metadata()),
        Stage::Reshape(reshape),
    ])
}
